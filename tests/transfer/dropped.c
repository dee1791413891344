/* A result that the gateway never collects holds nothing back. */
#include "../rig.h"
#include <poll.h>

static uint8_t object[100];

static void await_readable(rc_queue *queue) {
    struct pollfd watched = {.events = POLLIN};
    OK(rc_queue_fd(queue, &watched.fd));
    EXPECT(poll(&watched, 1, 30000), 1);
}

static uint64_t staged_bytes(rc_server *server) {
    rc_stats stats = {.struct_size = sizeof stats};
    OK(rc_server_stats(server, &stats));
    return stats.staged_bytes;
}

/* Leaves READY's result waiting in `queue`. */
static struct flow start_ready(struct rig *rig, uint8_t op, rc_queue *queue) {
    struct flow flow = flow_begin(rig, op, 0, sizeof object);
    OK(rc_prepare(rig->server, &flow.request, &flow.reply));
    flow_publish(rig, &flow, op == RC_OP_GET ? object : NULL);
    flow_connect(&flow);
    OK(rc_ready_start(rig->server, &flow.ready, queue, 7));
    await_readable(queue);
    return flow;
}

static void test_destroying_the_queue_ends_its_sessions(void) {
    rc_device_opts opts = roomy_opts();
    opts.t_prep_ms = 0;
    struct rig rig = rig_open(opts, sizeof object);
    for (int kind = 0; kind < 3; kind++) {
        rc_prepare_opts prepare = {.struct_size = sizeof prepare};
        OK(rc_queue_create(&prepare.queue));
        struct flow flow;
        if (kind < 2) {
            flow = start_ready(&rig, (uint8_t)kind, prepare.queue);
        } else {
            flow = flow_begin(&rig, RC_OP_PUT, 0, sizeof object);
            OK(rc_prepare_start(rig.server, &flow.request, &prepare));
            await_readable(prepare.queue);
        }
        EXPECT(staged_bytes(rig.server), sizeof object);
        rc_queue_destroy(prepare.queue);
        for (int tries = 0; staged_bytes(rig.server) > 0; tries++) {
            CHECK(tries < 30000 && poll(NULL, 0, 1) == 0);
        }
        rc_client_transfer_destroy(flow.transfer);
    }
    rig_close(&rig);
}

static void test_destroying_the_server_takes_back_a_result(void) {
    for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT; op++) {
        struct rig rig = rig_open(roomy_opts(), sizeof object);
        rc_queue *queue;
        OK(rc_queue_create(&queue));
        rc_client_transfer_destroy(start_ready(&rig, op, queue).transfer);
        rig_close(&rig);
        rc_event event;
        size_t count;
        OK(rc_queue_wait(queue, 0, &event, 1, &count));
        CHECK(count == 1 && event.kind == RC_EVENT_READY && event.tag == 7);
        CHECK(event.status == RC_E_STALE && !event.detail.ready);
        rc_queue_destroy(queue);
    }
}

static void test_a_prepare_is_not_reported_after_its_server_has_gone(void) {
    struct rig rig = rig_open(roomy_opts(), sizeof object);
    rc_prepare_opts opts = {.struct_size = sizeof opts};
    OK(rc_queue_create(&opts.queue));
    struct flow flow = flow_begin(&rig, RC_OP_GET, 0, sizeof object);
    OK(rc_prepare_start(rig.server, &flow.request, &opts));
    await_readable(opts.queue);
    rc_client_transfer_destroy(flow.transfer);
    rig_close(&rig);
    rc_event event;
    size_t count;
    OK(rc_queue_wait(opts.queue, 0, &event, 1, &count));
    CHECK(event.kind == RC_EVENT_PREPARED && event.status == RC_E_STALE && !event.detail.prepared);
    rc_queue_destroy(opts.queue);
}

int main(void) {
    test_a_prepare_is_not_reported_after_its_server_has_gone();
    test_destroying_the_queue_ends_its_sessions();
    test_destroying_the_server_takes_back_a_result();
    return 0;
}
