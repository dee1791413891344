/* Request and reply on a link. A server checks credentials, then counts the lines in what it is
 * sent: a small text that comes eagerly, and a large one that it receives into its own buffer.
 *
 *   example-request-reply [DEVICE]      "soft" by default
 */
#include <string.h>

#include "example.h"

enum message_id { COUNT_LINES = 1, LINES };

static const char password[] = "open sesame";
static rc_device *device;

/* A request whose text is on its way. Its address is the tag of the receive. */
struct job {
    const rc_message_info *request;
    char text[];
};

static rc_link *judge(rc_queue *queue, const rc_applicant_info *peer) {
    rc_link *link = NULL;
    if (peer->credentials.len == sizeof password &&
        memcmp(peer->credentials.start, password, sizeof password) == 0) {
        TRY(rc_applicant_accept(peer->applicant, queue, NULL, 0, &link));
    } else {
        TRY(rc_applicant_refuse(peer->applicant, "wrong password"));
    }
    rc_applicant_destroy(peer->applicant);
    return link;
}

static void begin(const rc_message_info *request) {
    struct job *job = request->len <= 16 << 20 ? malloc(sizeof *job + request->len) : NULL;
    if (!job) {
        rc_message_destroy(request->message); /* The sender learns that no reply will come. */
        return;
    }
    job->request = request;
    rc_buffer into = {.start = job->text, .len = request->len};
    TRY(rc_message_receive(request->message, &into, 1, 0, (uintptr_t)job));
}

static void finish(struct job *job) {
    uint64_t lines = 0;
    for (uint64_t at = 0; at < job->request->len; at++) {
        lines += job->text[at] == '\n';
    }
    rc_bytes header = {&lines, sizeof lines};
    rc_outgoing reply = {.struct_size = sizeof reply, .id = LINES, .header = header};
    TRY(rc_message_reply(job->request->message, &reply, 0));
    rc_message_destroy(job->request->message);
    free(job);
}

static void *serve(void *queue) {
    rc_link *link = NULL;
    while (!link) {
        link = judge(queue, await(queue, RC_EVENT_APPLICANT).detail.applicant);
    }
    for (rc_event event; (event = next_event(queue)).kind != RC_EVENT_LINK_CLOSED;) {
        if (event.kind == RC_EVENT_MESSAGE) {
            begin(event.detail.message);
        } else if (event.kind == RC_EVENT_COMPLETED &&
                   event.detail.completion->operation == RC_OPERATION_RECEIVE) {
            finish((struct job *)(uintptr_t)event.tag);
        }
    }
    rc_link_destroy(link);
    return NULL;
}

static void count_lines(rc_link *link, rc_queue *queue, char *text, size_t len, uint64_t expected) {
    rc_buffer data = {.start = text, .len = len};
    rc_outgoing request = {.struct_size = sizeof request,
                           .id = COUNT_LINES,
                           .wants_reply = 1,
                           .data = &data,
                           .data_count = 1,
                           .timeout_ms = 10000};
    TRY(rc_link_send(link, &request, 0));
    const rc_message_info *reply = await(queue, RC_EVENT_COMPLETED).detail.completion->reply;
    if (reply->header.len != sizeof expected ||
        memcmp(reply->header.start, &expected, sizeof expected) != 0) {
        fail("the reply", "its count is wrong");
    }
    printf("%zu bytes have %zu lines\n", len, (size_t)expected);
    rc_message_destroy(reply->message);
}

static void ask(rc_queue *queue, const char *address) {
    static char small[] = "one\ntwo\n", large[1 << 20];
    rc_link_opts opts = {.struct_size = sizeof opts, .credentials = {password, sizeof password}};
    rc_link *link;
    TRY(rc_link_create(device, queue, address, &opts, 0, &link));
    await(queue, RC_EVENT_LINK_OPENED);
    count_lines(link, queue, small, strlen(small), 2);
    count_lines(link, queue, memset(large, '\n', sizeof large), sizeof large, sizeof large);
    TRY(rc_link_close(link, 0));
    await(queue, RC_EVENT_LINK_CLOSED);
    rc_link_destroy(link);
}

int main(int argc, char **argv) {
    device = open_device(argc, argv);
    run_pair(device, serve, ask);
    rc_device_destroy(device);
}
