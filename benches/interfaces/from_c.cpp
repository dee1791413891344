// The C API: in blocking calls, and in started calls from a loop that sleeps on the descriptor.
#include "ends.h"

#include "../../tests/check.h"
#include <cstring>
#include <poll.h>

#define OK(call) EXPECT(call, RC_OK)

namespace {

rc_str_in id_of(const rc_prepare_resp &reply) { return {reply.session_id, reply.session_len}; }

void publish(Ends &ends, const rc_prepare_resp &reply) {
    if (ends.load.op == RC_OP_GET) {
        rc_staging_lease lease;
        OK(rc_borrow_staging(ends.server.get(), id_of(reply), &lease));
        memcpy(lease.buf, ends.object.data(), lease.capacity);
        OK(rc_finish_staging(ends.server.get(), lease, 1, lease.capacity, {}, {}));
    }
    OK(rc_finish_prepare(ends.server.get(), id_of(reply), 1));
}

void finish_session(Ends &ends, const rc_prepare_resp &reply) {
    if (ends.load.op == RC_OP_GET) {
        OK(rc_finish_final(ends.server.get(), id_of(reply)));
        return;
    }
    rc_put_view view;
    OK(rc_get_put_data(ends.server.get(), id_of(reply), &view));
    OK(rc_finish_put(ends.server.get(), view, 1, {}, {}));
}


void serve_session(Ends &ends, Client &client) {
    rc_prepare_req request = client.begin();
    rc_prepare_resp reply;
    rc_ready_resp final;
    OK(rc_prepare(ends.server.get(), &request, &reply));
    publish(ends, reply);
    rc_ready_req ready = client.connect(reply);
    OK(rc_ready_transfer(ends.server.get(), &ready, &final));
    finish_session(ends, reply);
    client.finish(final);
}

void serve_token(Ends &ends, Client &client) {
    rc_token_transfer *transfer;
    void *buffer;
    OK(rc_token_open(ends.server.get(), &client.token_request(), &transfer));
    OK(rc_token_borrow(transfer, ends.load.size, &buffer));
    rc_window whole = ends.fill_window(buffer);
    OK(rc_token_finish(transfer, &whole, 1));
    rc_token_destroy(transfer);
}

enum Tag : uint64_t { IGNORED, AWAITED };

// Sleeps until the awaited call's event comes. What that points to lasts until the next wait.
rc_event await_event(rc_queue *queue) {
    pollfd watched{-1, POLLIN, 0};
    OK(rc_queue_fd(queue, &watched.fd));
    while (true) {
        rc_event events[8];
        size_t count;
        CHECK(poll(&watched, 1, -1) == 1);
        OK(rc_queue_wait(queue, 0, events, std::size(events), &count));
        for (rc_event *event = events; event < events + count; event++) {
            if (event->tag == AWAITED && event->kind != RC_EVENT_SESSION_ENDED) {
                OK(event->status);
                return *event;
            }
        }
    }
}

void start_session(Ends &ends, Client &client, rc_queue *queue) {
    rc_prepare_req request = client.begin();
    auto opts = rcgate::sized<rc_prepare_opts>();
    opts.queue = queue;
    opts.tag = AWAITED;
    OK(rc_prepare_start(ends.server.get(), &request, &opts));
    rc_prepare_resp reply = *await_event(queue).detail.prepared;
    publish(ends, reply);
    rc_ready_req ready = client.connect(reply);
    OK(rc_ready_start(ends.server.get(), &ready, queue, AWAITED));
    rc_ready_resp final = *await_event(queue).detail.ready;
    finish_session(ends, reply);
    client.finish(final);
}

void start_token(Ends &ends, Client &client, rc_queue *queue) {
    rc_token_transfer *transfer;
    OK(rc_token_open_start(ends.server.get(), &client.token_request(), queue, IGNORED, &transfer));
    OK(rc_token_borrow_start(transfer, ends.load.size, queue, AWAITED));
    rc_window whole = ends.fill_window(await_event(queue).detail.buffer);
    OK(rc_token_finish_start(transfer, &whole, 1, queue, AWAITED));
    await_event(queue);
    rc_token_destroy(transfer);
}

} // namespace

void serve_from_c(Ends &ends, size_t count) {
    while (count--) {
        (ends.load.wire ? serve_token : serve_session)(ends, ends.clients[0]);
    }
}

void serve_from_c_loop(Ends &ends, size_t count) {
    auto queue = rcgate::make<rcgate::QueueHandle>(rc_queue_create);
    while (count--) {
        (ends.load.wire ? start_token : start_session)(ends, ends.clients[0], queue.get());
    }
}
