/* Streamed GETs, the notice of an abort, and the client's started and short finishes. */
#include "../rig.h"

enum { STRIPE = 20000, SIZE = 4 * STRIPE, ASKED = SIZE + 1000 };

static uint8_t object[SIZE];
static rc_queue *queue;

static rc_event next_event(uint32_t kind, int status) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(queue, 60000, &event, 1, &count));
    CHECK(count == 1);
    EXPECT(event.kind, kind);
    EXPECT(event.status, status);
    return event;
}

/* The client asks for more than there is, and the gateway cuts the GET at the object's end. */
static struct flow prepare_cut(struct rig *rig, rc_prepare_opts opts) {
    struct flow flow = flow_begin(rig, RC_OP_GET, 0, ASKED);
    opts.struct_size = sizeof opts, opts.queue = queue, flow.request.size = SIZE;
    memset(rig->bytes, 0xee, ASKED);
    OK(rc_prepare_ex(rig->server, &flow.request, &opts, &flow.reply));
    return flow;
}

static rc_ready_resp stream(struct rig *rig, struct flow *flow) {
    rc_staging_lease lease;
    *flow = prepare_cut(rig, (rc_prepare_opts){.flags = RC_PREPARE_STREAM, .stream_buffer = STRIPE, .etag = text("e1")});
    flow_publish(rig, flow, NULL);
    flow_connect(flow);
    OK(rc_ready_start(rig->server, &flow->ready, queue, 0));
    OK(rc_borrow_staging(rig->server, id_of(flow), &lease));
    for (size_t offset = 0; offset < SIZE; offset += STRIPE) {
        rc_window window = {.offset = offset, .len = STRIPE, .staged = memcpy(lease.buf, object + offset, STRIPE)};
        if (offset == 0) {
            OK(rc_session_write(rig->server, id_of(flow), &window, 1));
        } else {
            OK(rc_session_write_start(rig->server, id_of(flow), &window, 1, queue, offset));
            EXPECT(next_event(RC_EVENT_WRITTEN, RC_OK).tag, offset);
        }
    }
    rc_ready_resp final = *next_event(RC_EVENT_READY, RC_OK).detail.ready;
    OK(rc_finish_staging(rig->server, lease, 1, STRIPE, NO_TEXT, NO_TEXT));
    OK(rc_finish_final(rig->server, id_of(flow)));
    EXPECT(next_event(RC_EVENT_SESSION_ENDED, RC_OK).detail.ended->reason, RC_END_DONE);
    CHECK(!strcmp(final.etag, "e1") && !memcmp(rig->bytes, object, SIZE) && rig->bytes[SIZE] == 0xee);
    return final;
}

static void a_cut_get_is_short_unless_that_is_allowed(struct rig *rig) {
    struct flow flow;
    uint64_t sum, bytes;
    OK(rc_wire_checksum(object, SIZE, &sum));
    for (int way = 0; way < 4; way++) {
        rc_ready_resp final = stream(rig, &flow);
        REFUSED(rc_client_finish_ex(flow.transfer, &final, NULL, 0, 2, &bytes), RC_E_ARG, "flags");
        if (way == 0) {
            REFUSED(rc_client_finish(flow.transfer, &final, &sum, 30000), RC_E_SHORT, "not 81000");
        } else if (way == 1) {
            OK(rc_client_finish_ex(flow.transfer, &final, &sum, 30000, RC_FINISH_ALLOW_SHORT, &bytes));
            EXPECT(bytes, SIZE);
        } else {
            uint32_t flags = way == 2 ? RC_FINISH_ALLOW_SHORT : 0;
            OK(rc_client_finish_start(flow.transfer, &final, &sum, 30000, flags, queue, 0));
            EXPECT(next_event(RC_EVENT_CLIENT_FINISHED, flags ? RC_OK : RC_E_SHORT).detail.bytes, flags ? SIZE : 0);
        }
        EXPECT(rc_client_finish_start(flow.transfer, &final, NULL, 0, 0, queue, 0), RC_E_STATE);
        rc_client_transfer_destroy(flow.transfer);
    }
}

/* Its write never comes, so the finish ends by its timeout or because the transfer is destroyed. */
static void an_abort_is_reported_and_a_started_finish_ends(struct rig *rig, int timeout_ms) {
    rc_staging_lease lease;
    struct flow flow = prepare_cut(rig, (rc_prepare_opts){.flags = RC_PREPARE_REPORT_ABORT});
    OK(rc_borrow_staging(rig->server, id_of(&flow), &lease));
    flow_connect(&flow);
    OK(rc_cancel(rig->server, id_of(&flow), flow.request.principal));
    EXPECT(next_event(RC_EVENT_SESSION_ABORTED, RC_OK).detail.ended->reason, RC_END_CANCELLED);
    OK(rc_finish_staging(rig->server, lease, 0, 0, NO_TEXT, NO_TEXT));
    next_event(RC_EVENT_SESSION_ENDED, RC_OK);

    rc_ready_resp claimed = {.bytes_transferred = ASKED, .cookie_echo = flow.ready.cookie, .outcome = RC_READY_OK};
    OK(rc_client_finish_start(flow.transfer, &claimed, NULL, timeout_ms, 0, queue, 0));
    if (timeout_ms < 0) rc_client_transfer_destroy(flow.transfer);
    next_event(RC_EVENT_CLIENT_FINISHED, RC_E_WIRE);
    if (timeout_ms >= 0) rc_client_transfer_destroy(flow.transfer);
}

static void bad_options_are_refused(struct rig *rig) {
    rc_prepare_req request = {.op = RC_OP_GET, .size = 1};
    rc_prepare_resp reply;
    rc_prepare_opts opts = {.struct_size = sizeof opts, .flags = 4};
    REFUSED(rc_prepare_ex(rig->server, &request, &opts, &reply), RC_E_ARG, "flags");
    opts.flags = RC_PREPARE_REPORT_ABORT;
    REFUSED(rc_prepare_ex(rig->server, &request, &opts, &reply), RC_E_ARG, "needs a queue");
    opts.flags = 0, opts.stream_buffer = 1;
    REFUSED(rc_prepare_ex(rig->server, &request, &opts, &reply), RC_E_ARG, "RC_PREPARE_STREAM");
}

int main(void) {
    struct rig rig = rig_open(roomy_opts(), ASKED);
    OK(rc_queue_create(&queue));
    for (size_t i = 0; i < SIZE; i++) {
        object[i] = (uint8_t)rand();
    }
    a_cut_get_is_short_unless_that_is_allowed(&rig);
    for (int timeout_ms = -20; timeout_ms <= 20; timeout_ms += 20) {
        an_abort_is_reported_and_a_started_finish_ends(&rig, timeout_ms);
    }
    bad_options_are_refused(&rig);
    rig_close(&rig);
    rc_queue_destroy(queue);
    return 0;
}
