// rcgate/asio.hpp, with coroutines and with callbacks.
#include "rig.hpp"
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <rcgate/asio.hpp>

namespace net = boost::asio;
using net::use_awaitable;

struct Loop : Rig {
    net::io_context io;
    asio::Queue queue{io.get_executor()};
    net::cancellation_signal signal;
};

// A handler that `loop.signal` cancels, and that expects a failure.
static auto fails_with(Loop &loop, int status, int &calls) {
    return net::bind_cancellation_slot(
        loop.signal.slot(), [status, &calls](std::exception_ptr failure, auto result) {
            EXPECT(status_of([&] { rethrow(failure); }), status);
            CHECK(!result);
            calls++;
        });
}

static net::awaitable<void> get_repeatedly(Loop &loop, size_t offset, int rounds) {
    for (int round = 0; round < rounds; round++) {
        memset(&loop.bytes[offset], 0, SIZE);
        Flow flow = loop.begin(RC_OP_GET, offset);
        Session session = co_await async_prepare(loop.queue, loop.server, flow.request, use_awaitable);
        rc_ready_req request = flow.connect(stage(std::move(session)));
        Ready ready = co_await async_ready(loop.queue, loop.server, request, use_awaitable);
        flow.finish(ready.reply());
        CHECK(!strcmp(&loop.bytes[offset], OBJECT));
    }
}

static void coroutines_on_two_threads_share_a_queue() {
    Loop loop;
    for (size_t index = 0; index < 8; index++) {
        co_spawn(net::make_strand(loop.io), get_repeatedly(loop, index * SIZE, 10), rethrow);
    }
    std::thread other([&] { loop.io.run(); });
    loop.io.run();
    other.join();
    loop.expect_ended(80, 0);
}

static void a_refusal_completes_later_like_any_result() {
    Loop loop;
    int calls = 0;
    async_prepare(loop.queue, loop.server, rc_prepare_req{}, fails_with(loop, RC_E_ARG, calls));
    EXPECT(calls, 0);
    loop.io.run();
    EXPECT(calls, 1);
}

static void cancelling_a_prepare_ends_its_session() {
    Loop loop;
    int calls = 0;
    Flow flow = loop.begin(RC_OP_GET);
    async_prepare(loop.queue, loop.server, flow.request, fails_with(loop, RC_E_STALE, calls));
    loop.signal.emit(net::cancellation_type::terminal);
    loop.io.run();
    EXPECT(calls, 1);
    loop.expect_ended(0, 1);
}

// The client has not connected, so the PUT's bytes never come.
static rc_ready_req endless_put(Loop &loop, Flow &flow, rc_prepare_resp &reply) {
    reply = Session(loop.server, flow.request).commit();
    uint32_t qpn = detail::get<rc_wire_token>(rc_wire_read_token, flow.request.client_token).qpn;
    return {{}, str(reply.session_id), flow.request.cookie, qpn, 0, 0};
}

static void cancelling_a_ready_stops_its_transfer() {
    Loop loop;
    int calls = 0;
    rc_prepare_resp reply;
    Flow flow = loop.begin(RC_OP_PUT);
    async_ready(loop.queue, loop.server, endless_put(loop, flow, reply),
                fails_with(loop, RC_E_STALE, calls));
    loop.signal.emit(net::cancellation_type::total);
    loop.io.run_for(std::chrono::milliseconds(20));
    EXPECT(calls, 0);
    loop.signal.emit(net::cancellation_type::terminal);
    loop.io.run();
    EXPECT(calls, 1);
    loop.expect_ended(0, 1);
}

static void a_result_that_no_handler_takes_holds_nothing() {
    Rig rig;
    Flow flow = rig.begin(RC_OP_GET);
    {
        net::io_context io;
        asio::Queue queue(io.get_executor());
        async_prepare(queue, rig.server, flow.request, [](auto, Session) { CHECK(false); });
        io.run_one();
    }
    rig.expect_ended(0, 1);
}

static void the_end_of_a_get_from_a_region_is_reported() {
    Loop loop;
    std::string cache(OBJECT, SIZE);
    auto region = make<RegionHandle>(rc_region_create, loop.device.get(), cache.data(), SIZE, 0);
    rc_range source{region.get(), 0, SIZE};
    auto opts = sized<rc_prepare_opts>();
    opts.source = &source, opts.source_count = 1;
    Flow flow = loop.begin(RC_OP_GET);
    uint64_t moved = 0;
    auto on_end = [&](const rc_session_end &end) { moved += end.bytes; };
    async_prepare(loop.queue, loop.server, flow.request, opts, on_end, nullptr, [&](auto, Session session) {
        flow.finish(Ready(loop.server, flow.connect(session.commit())).reply());
    });
    loop.io.run();
    CHECK(moved == SIZE && !strcmp(loop.bytes.data(), OBJECT));
}

static net::awaitable<void> stream_in_halves(Loop &loop) {
    auto opts = sized<rc_prepare_opts>();
    opts.flags = RC_PREPARE_STREAM;
    opts.stream_buffer = SIZE / 2;
    Flow flow = loop.begin(RC_OP_GET);
    Session session =
        co_await async_prepare(loop.queue, loop.server, flow.request, opts, nullptr, nullptr, use_awaitable);
    Lease lease = session.borrow_staging();
    rc_ready_req request = flow.connect(session.commit());
    async_ready(loop.queue, loop.server, request, [&loop, client = flow.transfer.release()](auto failure, Ready ready) {
        rethrow(failure);
        async_client_finish(loop.queue, client, ready.reply(), {}, 30000, 0, [client](auto late, uint64_t bytes) {
            rethrow(late);
            EXPECT(bytes, SIZE);
            rc_client_transfer_destroy(client);
        });
    });
    for (size_t offset : {SIZE / 2, size_t{0}}) {
        std::vector half{window(offset, SIZE / 2, memcpy(lease.data(), OBJECT + offset, SIZE / 2))};
        co_await async_write_windows(loop.queue, loop.server, session.id(), half, use_awaitable);
    }
    lease.commit();
}

static void a_get_is_streamed() {
    Loop loop;
    co_spawn(loop.io, stream_in_halves(loop), rethrow);
    loop.io.run();
    CHECK(!strcmp(loop.bytes.data(), OBJECT));
    loop.expect_ended(1, 0);
}

static void an_abort_is_reported_before_the_end() {
    Loop loop;
    Flow flow = loop.begin(RC_OP_GET);
    Lease lease;
    bool has_ended = false;
    auto on_abort = [&](const rc_session_end &) { lease = Lease(); };
    auto on_end = [&](const rc_session_end &end) { has_ended = !lease && end.reason == RC_END_CANCELLED; };
    async_prepare(loop.queue, loop.server, flow.request, sized<rc_prepare_opts>(), on_end, on_abort,
                  [&](auto, Session session) { lease = session.borrow_staging(); });
    loop.io.run();
    CHECK(has_ended);
}

int main() {
    a_get_is_streamed();
    an_abort_is_reported_before_the_end();
    coroutines_on_two_threads_share_a_queue();
    a_refusal_completes_later_like_any_result();
    cancelling_a_prepare_ends_its_session();
    cancelling_a_ready_stops_its_transfer();
    a_result_that_no_handler_takes_holds_nothing();
    the_end_of_a_get_from_a_region_is_reported();
}
