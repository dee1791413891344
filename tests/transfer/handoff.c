/* One thread starts a call, and another takes its event and frees what the call was given, before
 * the call has returned. A region's refusal shows here, and a use after free under a sanitizer. */
#include "links.h"
#include <sched.h>

enum { ROUNDS = 8, SIZE = 4096, TAG = 1 };

static struct link_end near, far;
static rc_region *region;
static uint8_t memory[SIZE];

static void (*started_call)(void);

/* On one core, any thread that this one wakes runs before it does again. */
static void *call_when_idle(void *unused) {
    EXPECT(pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0}), 0);
    pause_us(1000);
    started_call();
    return unused;
}

static pthread_t start_elsewhere(void (*call)(void)) {
    started_call = call;
    return start_thread(call_when_idle, NULL);
}

static rc_token_transfer *transfer;

static rc_server *server;
static rc_token_req request;

static void open_token(void) { OK(rc_token_open_start(server, &request, far.queue, TAG, &transfer)); }

static void finish_token(void) {
    OK(rc_token_finish_start(transfer, &(rc_window){.len = SIZE, .region = region}, 1, far.queue, TAG));
}

static void keep_token(void *token, const char *name, const char *value) {
    (void)name;
    CHECK(snprintf(token, 256, "%s", value) < 256);
}

static void a_token_transfer_and_its_region(void) {
    rc_device_opts opts = default_limits();
    OK(rc_server_create(far.device, &opts, &server));
    struct client client = open_client(near.device, SIZE);
    for (uint64_t round = 0, dice = 0; round < ROUNDS; round++) {
        rc_client_token *token;
        char text[256];
        OK(rc_client_expose(client.handle, roll_wire(&dice), RC_OP_GET, 0, SIZE, &token));
        OK(rc_client_token_write(token, keep_token, text));
        request = (rc_token_req){.struct_size = sizeof request, .op = RC_OP_GET, .size = SIZE};
        request.token = (rc_str_in){text, (uint32_t)strlen(text)};
        request.http_peer = (rc_str_in){"127.0.0.1", 9};
        write_object(memory, SIZE, round);
        OK(rc_region_create(far.device, memory, SIZE, 0, &region));

        transfer = NULL;
        pthread_t caller = start_elsewhere(open_token);
        expect_event(&far, RC_EVENT_TOKEN, TAG, RC_OK);
        CHECK(transfer);
        join_thread(caller);

        caller = start_elsewhere(finish_token);
        expect_event(&far, RC_EVENT_TOKEN, TAG, RC_OK);
        rc_token_destroy(transfer);
        OK(rc_region_destroy(region));
        join_thread(caller);
        rc_client_token_destroy(token);
        CHECK(is_object(client.bytes, SIZE, round));
    }
    close_client(&client);
    rc_server_destroy(server);
}

static rc_remote *remote;

static void write_region(void) {
    rc_transfer whole = {&(rc_range){region, 0, SIZE}, 1, remote, 0};
    OK(rc_link_write(far.link, &whole, 1, NULL, TAG));
}

static void close_link(void) { OK(rc_link_close(far.link, 0)); }

static void a_link_and_its_region(void) {
    rc_descriptor descriptor;
    join(&near, &far, NULL);
    OK(rc_link_expose(near.link, near.region, RC_ACCESS_WRITE, &descriptor));
    OK(rc_link_import(far.link, (rc_bytes){&descriptor, sizeof descriptor}, &remote));
    OK(rc_region_create(far.device, memory, SIZE, 0, &region));

    pthread_t caller = start_elsewhere(write_region);
    completed(&far, TAG, RC_OPERATION_WRITE);
    rc_remote_destroy(remote);
    OK(rc_region_destroy(region));
    join_thread(caller);

    caller = start_elsewhere(close_link);
    expect_event(&far, RC_EVENT_LINK_CLOSED, FAR_TAG, RC_OK);
    rc_link_destroy(far.link);
    join_thread(caller);
    expect_event(&near, RC_EVENT_LINK_CLOSED, NEAR_TAG, RC_OK);
    rc_link_destroy(near.link);
    near.link = far.link = NULL;
}

static rc_batch *batch;

static void answer_batch(void) {
    OK(rc_batch_answer(batch, &(rc_answer){.verdict = RC_KEY_DONE, .size = 5}, 1, TAG));
}

static void a_batch_and_its_link(void) {
    rc_link_opts opts = {.struct_size = sizeof opts};
    OK(rc_block_server_create(far.device, NULL, &opts.block_server));
    join(&near, &far, &opts);
    rc_block_server_destroy(opts.block_server);
    OK(rc_blocks_has(near.link, &BYTES("key"), 1, NULL, TAG));
    batch = expect_event(&far, RC_EVENT_BATCH, FAR_TAG, RC_OK).detail.batch->batch;

    pthread_t caller = start_elsewhere(answer_batch);
    completed(&far, TAG, RC_OPERATION_ANSWER);
    rc_batch_destroy(batch);
    EXPECT(expect_event(&near, RC_EVENT_BLOCKS_DONE, TAG, RC_OK).detail.blocks->keys[0].size, 5);
    OK(rc_link_close(near.link, 0));
    expect_event(&near, RC_EVENT_LINK_CLOSED, NEAR_TAG, RC_OK);
    rc_link_destroy(far.link);
    join_thread(caller);
    rc_link_destroy(near.link);
    near.link = far.link = NULL;
    /* Its last event may report either the close or the destroy. */
    rc_queue_destroy(far.queue);
    OK(rc_queue_create(&far.queue));
}

static void create_link(void) {
    OK(rc_link_create(far.device, far.queue, NULL, NULL, FAR_TAG, &far.link));
}

static void a_new_link_and_its_queue(void) {
    pthread_t caller = start_elsewhere(create_link);
    expect_event(&far, RC_EVENT_GREETING, FAR_TAG, RC_OK);
    CHECK(far.link);
    rc_link_destroy(far.link);
    rc_queue_destroy(far.queue);
    join_thread(caller);
    far.link = NULL;
    OK(rc_queue_create(&far.queue));
}

static void wake_queue(void) { OK(rc_queue_wake(far.queue)); }

static void a_queue(void) {
    rc_event event;
    size_t count;
    pthread_t caller = start_elsewhere(wake_queue);
    OK(rc_queue_wait(far.queue, -1, &event, 1, &count));
    EXPECT(count, 0);
    rc_queue_destroy(far.queue);
    join_thread(caller);
    OK(rc_queue_create(&far.queue));
}

int main(void) {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    EXPECT(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    near = open_link_end(client_device());
    far = open_link_end(server_device());
    a_token_transfer_and_its_region();
    for (int round = 0; round < ROUNDS; round++) {
        a_link_and_its_region();
        a_batch_and_its_link();
        a_new_link_and_its_queue();
        a_queue();
    }
    close_link_end(&near);
    close_link_end(&far);
    return 0;
}
