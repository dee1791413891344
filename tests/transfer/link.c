/* The C API of links: what each struct carries, what is refused, and who frees what. */
#include "links.h"
#include <poll.h>
#include <sys/wait.h>

static struct link_end near, far;

static void credentials_and_refusals_cross_a_socket(void) {
    rc_listener *listener;
    const char *address;
    rc_link_opts opts = {.struct_size = sizeof opts, .credentials = BYTES("let\0me in")};
    rc_link *link;
    OK(rc_listener_create(far.device, far.queue, NULL, NULL, LISTENER_TAG, &listener));
    OK(rc_listener_address(listener, &address));
    CHECK(strncmp(address, "127.0.0.1:", 10) == 0);
    OK(rc_link_create(near.device, near.queue, strchr(address, ':') + 1, &opts, 1, &link));
    const rc_applicant_info *peer =
        expect_event(&far, RC_EVENT_APPLICANT, LISTENER_TAG, RC_OK).detail.applicant;
    CHECK(peer->credentials.len == 9 && memcmp(peer->credentials.start, "let\0me in", 9) == 0);
    CHECK(strncmp(peer->address, "127.0.0.1:", 10) == 0 && *peer->gid);
    OK(rc_applicant_refuse(peer->applicant, "not today"));
    rc_applicant_destroy(peer->applicant);
    CHECK(strstr(expect_event(&near, RC_EVENT_LINK_CLOSED, 1, RC_E_SESSION).message, "not today"));
    rc_link_destroy(link);
    rc_listener_stats stats = {.struct_size = sizeof stats};
    OK(rc_listener_get_stats(listener, &stats));
    CHECK(stats.applicants == 1 && stats.refused == 1 && stats.accepted == 0 && stats.pending == 0);

    REFUSED(rc_listener_create(far.device, far.queue, address, NULL, 0, &listener), RC_E_INTERNAL,
            "in use");
    REFUSED(rc_listener_create(far.device, far.queue, "70000", NULL, 0, &listener), RC_E_ARG,
            "PORT");
    opts.flags = 2;
    REFUSED(rc_link_create(near.device, near.queue, address, &opts, 1, &link), RC_E_ARG, "flags");
    opts = (rc_link_opts){.struct_size = sizeof opts, .message_window = 1};
    REFUSED(rc_link_create(near.device, near.queue, address, &opts, 1, &link), RC_E_ARG, "window");
    REFUSED(rc_link_create(near.device, NULL, address, NULL, 1, &link), RC_E_ARG, "queue");
    rc_listener_destroy(listener);
}

static void a_forked_child_does_not_keep_a_destroyed_listeners_port(void) {
    rc_listener *listener;
    const char *text;
    char address[64];
    int lifeline[2];
    OK(rc_listener_create(far.device, far.queue, NULL, NULL, 0, &listener));
    OK(rc_listener_address(listener, &text));
    snprintf(address, sizeof address, "%s", text);
    CHECK(pipe(lifeline) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        close(lifeline[1]);
        _exit(read(lifeline[0], address, 1) != 0);
    }
    rc_listener_destroy(listener);
    OK(rc_listener_create(far.device, far.queue, address, NULL, 0, &listener));
    rc_listener_destroy(listener);
    close(lifeline[0]);
    close(lifeline[1]);
    EXPECT(waitpid(child, NULL, 0), child);
}

static void a_wake_ends_one_wait_and_shows_on_the_descriptor(void) {
    rc_queue *queue;
    rc_event event;
    size_t count;
    struct pollfd watched = {.events = POLLIN};
    OK(rc_queue_create(&queue));
    OK(rc_queue_fd(queue, &watched.fd));
    OK(rc_queue_wake(queue));
    EXPECT(poll(&watched, 1, 0), 1);
    OK(rc_queue_wait(queue, -1, &event, 1, &count));
    EXPECT(count, 0);
    EXPECT(poll(&watched, 1, 0), 0);
    rc_queue_destroy(queue);
}

static void a_completion_carries_tag_operation_length_and_immediate(void) {
    rc_descriptor descriptor;
    rc_remote *remote;
    uint64_t size;
    REFUSED(rc_link_expose(far.link, far.region, RC_ACCESS_READ, &descriptor), RC_E_STATE,
            "RC_LINK_EXPOSES");
    REFUSED(rc_link_expose(near.link, near.region, 0, &descriptor), RC_E_ARG, "access");
    OK(rc_link_expose(near.link, near.region, RC_ACCESS_READ | RC_ACCESS_WRITE, &descriptor));
    EXPECT(rc_region_destroy(near.region), RC_E_STATE);
    REFUSED(rc_link_import(far.link, (rc_bytes){&descriptor, 33}, &remote), RC_E_ARG, "cut short");
    OK(rc_link_import(far.link, (rc_bytes){&descriptor, sizeof descriptor}, &remote));
    OK(rc_remote_size(remote, &size));
    EXPECT(size, LINK_MEMORY);

    memcpy(far.memory, "world, hello ", 13);
    rc_range pieces[] = {{far.region, 7, 6}, {far.region, 0, 5}};
    rc_transfer transfer = {pieces, 2, remote, 100};
    rc_transfer_opts opts = {.struct_size = sizeof opts, .notify = 1, .immediate = 0xfeedbeef};
    OK(rc_link_write(far.link, &transfer, 1, &opts, UINT64_MAX));
    const rc_completion *landed =
        expect_event(&near, RC_EVENT_LANDED, NEAR_TAG, RC_OK).detail.completion;
    CHECK(landed->len == 11 && landed->immediate == 0xfeedbeef);
    CHECK(memcmp(near.memory + 100, "hello world", 11) == 0);
    rc_completion done = completed(&far, UINT64_MAX, RC_OPERATION_WRITE);
    CHECK(done.len == 11 && done.immediate == 0xfeedbeef && !done.reply);

    REFUSED(rc_link_read(far.link, NULL, 1, NULL, 2), RC_E_ARG, "null");
    OK(rc_link_read(far.link, NULL, 0, NULL, 2));
    EXPECT(completed(&far, 2, RC_OPERATION_READ).len, 0);
    rc_link_stats stats = {.struct_size = sizeof stats};
    OK(rc_link_get_stats(far.link, &stats));
    CHECK(stats.operations_done == 2 && stats.bytes_written == 11 && stats.bytes_read == 0);
    OK(rc_link_read(far.link, &transfer, 1, &opts, 2));
    landed = expect_event(&near, RC_EVENT_LANDED, NEAR_TAG, RC_OK).detail.completion;
    CHECK(landed->operation == RC_OPERATION_READ && landed->len == 11);
    EXPECT(completed(&far, 2, RC_OPERATION_READ).len, 11);
    OK(rc_link_revoke(near.link, near.region));
    rc_remote_destroy(remote);
    CHECK(strcmp(rc_work_status_name(RC_WC_TM_RNDV_INCOMPLETE), "IBV_WC_TM_RNDV_INCOMPLETE") == 0);
    CHECK(strcmp(rc_work_status_name(99), "unknown status") == 0);
}

static void a_message_mixes_plain_and_registered_memory(uint8_t mode) {
    char head[3], plain[] = "plain ";
    memcpy(near.memory, "registered", 10);
    rc_buffer data[] = {{.start = plain, .len = 6}, {0}, {.region = near.region, .len = 10}};
    rc_outgoing out = {sizeof out, 65535, mode, 1, BYTES("head"), data, 3, RC_NEVER};
    OK(rc_link_send(near.link, &out, 1));
    const rc_message_info *in = expect_event(&far, RC_EVENT_MESSAGE, FAR_TAG, RC_OK).detail.message;
    CHECK(in->id == 65535 && in->wants_reply && in->len == 16 && in->link_tag == FAR_TAG);
    EXPECT(in->data != NULL, mode != RC_MODE_RENDEZVOUS);

    rc_buffer into[] = {{.start = head, .len = 3}, {.region = far.region, .offset = 50, .len = 99}};
    REFUSED(rc_message_receive(in->message, into, 1, 0, 2), RC_E_SHORT, "16 bytes");
    OK(rc_message_receive(in->message, into, 2, 0, 2));
    EXPECT(completed(&far, 2, RC_OPERATION_RECEIVE).len, 16);
    CHECK(memcmp(head, "pla", 3) == 0 && memcmp(far.memory + 50, "in registered", 13) == 0);
    CHECK(in->header.len == 4 && memcmp(in->header.start, "head", 4) == 0);

    OK(rc_message_reply(in->message, &(rc_outgoing){.struct_size = sizeof out, .id = 9}, 3));
    rc_message_destroy(in->message);
    completed(&far, 3, RC_OPERATION_SEND);
    const rc_message_info *reply = completed(&near, 1, RC_OPERATION_REQUEST).reply;
    CHECK(reply->id == 9 && reply->link_tag == NEAR_TAG);
    rc_message_destroy(reply->message);
}

static void bad_messages_are_refused(void) {
    rc_buffer both = {.start = near.memory, .region = near.region, .len = 1};
    rc_outgoing out = {.struct_size = sizeof out, .data = &both, .data_count = 1};
    REFUSED(rc_link_send(near.link, &out, 0), RC_E_ARG, "either a start");
    out.mode = 3;
    REFUSED(rc_link_send(near.link, &out, 0), RC_E_ARG, "mode 3");
    REFUSED(rc_link_send(near.link, &(rc_outgoing){0}, 0), RC_E_ARG, "struct_size");
    REFUSED(rc_link_send(near.link, NULL, 0), RC_E_ARG, "null");
    REFUSED(rc_link_send(NULL, &out, 0), RC_E_ARG, "null");
}

/* The last two messages are still in the far end's queue when that is destroyed. */
static void a_message_outlives_its_link_its_queue_and_its_device(void) {
    rc_outgoing out = {.struct_size = sizeof out, .wants_reply = 1, .timeout_ms = 50};
    OK(rc_link_send(near.link, &out, 1));
    rc_event late = expect_event(&near, RC_EVENT_COMPLETED, 1, RC_E_WIRE);
    CHECK(late.detail.completion->work_status == RC_WC_RESP_TIMEOUT_ERR);
    const rc_message_info *in = expect_event(&far, RC_EVENT_MESSAGE, FAR_TAG, RC_OK).detail.message;
    OK(rc_link_tell(near.link, 1, BYTES("unread")));
    OK(rc_link_send(near.link, &(rc_outgoing){.struct_size = sizeof out}, 2));
    completed(&near, 2, RC_OPERATION_SEND);
    close_link_end(&far);
    REFUSED(rc_message_reply(in->message, &out, 0), RC_E_STALE, "ended");
    rc_message_destroy(in->message);
    expect_event(&near, RC_EVENT_LINK_CLOSED, NEAR_TAG, RC_E_WIRE);
    close_link_end(&near);
}

int main(void) {
    near = open_link_end(client_device());
    far = open_link_end(server_device());
    credentials_and_refusals_cross_a_socket();
    a_forked_child_does_not_keep_a_destroyed_listeners_port();
    a_wake_ends_one_wait_and_shows_on_the_descriptor();
    join(&near, &far, NULL);
    a_completion_carries_tag_operation_length_and_immediate();
    for (uint8_t mode = RC_MODE_AUTOMATIC; mode <= RC_MODE_RENDEZVOUS; mode++) {
        a_message_mixes_plain_and_registered_memory(mode);
    }
    bad_messages_are_refused();
    a_message_outlives_its_link_its_queue_and_its_device();
}
