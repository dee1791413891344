// TokenTransfer, blocking and as Asio operations.
#include "../../c-examples/gateway/windows.h"
#include "rig.hpp"
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <rcgate/asio.hpp>

namespace net = boost::asio;
using net::use_awaitable;

static_assert(!std::is_copy_constructible_v<TokenTransfer>);

// A client's buffer, and the request that names it.
struct Offer {
    Offer(rc_client *client, uint8_t op, uint64_t size = SIZE) {
        uint32_t wire = strncmp(client_device(), "rxe", 3) ? RC_TOKEN_DC : RC_TOKEN_V3;
        token = make<ClientTokenHandle>(rc_client_expose, client, wire, op, 0, size);
        auto keep = [](void *to, const char *, const char *value) {
            *static_cast<std::string *>(to) = value;
        };
        check(rc_client_token_write(token.get(), keep, &text));
        request.op = op, request.size = size;
        request.token = str(text), request.http_peer = str("127.0.0.1");
    }

    ClientTokenHandle token;
    std::string text;
    rc_token_req request = sized<rc_token_req>();
};

struct Loop : Rig {
    void expect_idle(uint64_t done) const {
        CHECK(stats().token_transfers == 0 && stats().staged_bytes == 0);
        EXPECT(stats().tokens_done, done);
    }

    // A handler that `signal` cancels.
    auto expecting(int status) {
        return net::bind_cancellation_slot(signal.slot(), [=, this](std::exception_ptr failure, auto...) {
            EXPECT(status_of([&] { rethrow(failure); }), status);
            calls++;
        });
    }

    net::io_context io;
    asio::Queue queue{io.get_executor()};
    net::cancellation_signal signal;
    int calls = 0;
};

static void an_owner_moves_windows_and_passes_its_transfer_on() {
    Loop loop;
    Offer get(loop.client.get(), RC_OP_GET);
    TokenTransfer first(loop.server, get.request), second(loop.server, get.request);
    uint8_t *buffer = first.borrow(SIZE);
    memcpy(buffer, OBJECT, SIZE);
    first.move({window(4, SIZE - 4, buffer + 4)});
    second = std::move(first);
    EXPECT(loop.stats().token_transfers, 1);
    CHECK(!first && status_of([&] { first.finish(); }) == RC_E_ARG);
    EXPECT(status_of([&] { second.finish(); }), RC_E_STATE);
    second.finish({window(0, 4, buffer)});
    second.release(buffer);
    CHECK(!strcmp(loop.bytes.data(), OBJECT));
    loop.expect_idle(1);
}

// The windows are long, so that they are still moving when the exception comes.
static void unwinding_waits_until_the_memory_is_free() {
    constexpr size_t LONG = 2 << 20;
    Loop loop;
    std::vector<char> theirs(LONG, 'x'), ours(LONG);
    auto far = make<RegionHandle>(rc_region_create, loop.far_device.get(), theirs.data(), LONG, 0);
    auto client = make<ClientHandle>(rc_client_create, loop.far_device.get(), far.get());
    Offer put(client.get(), RC_OP_PUT, LONG);
    auto *near = detail::get<rc_region *>(rc_region_create, loop.device.get(), ours.data(), LONG, 0);
    try {
        TokenTransfer transfer(loop.server, put.request);
        for (int round = 0; round < 64; round++) {
            async_move(loop.queue, transfer, {window(0, {near, 0, LONG})}, [&](auto) { loop.calls++; });
        }
        throw std::runtime_error("storage failed");
    } catch (const std::runtime_error &) {
        EXPECT(rc_region_destroy(near), RC_OK);
    }
    loop.io.run();
    EXPECT(loop.calls, 64);
    loop.expect_idle(0);
}

static net::awaitable<void> put_in_halves(Loop &loop, const rc_token_req &request) {
    TokenTransfer transfer = co_await async_open(loop.queue, loop.server, request, use_awaitable);
    uint8_t *buffer = co_await async_borrow(loop.queue, transfer, SIZE, use_awaitable);
    std::vector first{window(0, 8, buffer)}, last{window(8, 8, buffer + 8)};
    co_await async_move(loop.queue, transfer, first, use_awaitable);
    co_await async_finish(loop.queue, transfer, last, use_awaitable);
    co_await async_cancel(loop.queue, transfer, use_awaitable);
    CHECK(!memcmp(buffer, OBJECT, SIZE));
}

static void a_coroutine_awaits_each_call() {
    Loop loop;
    memcpy(loop.bytes.data(), OBJECT, SIZE);
    Offer put(loop.client.get(), RC_OP_PUT);
    co_spawn(loop.io, put_in_halves(loop, put.request), rethrow);
    async_open(loop.queue, loop.server, sized<rc_token_req>(), loop.expecting(RC_E_ARG));
    loop.io.run();
    EXPECT(loop.calls, 1);
    loop.expect_idle(1);
}

static void cancelling_an_open_ends_its_transfer() {
    Loop loop;
    Offer get(loop.client.get(), RC_OP_GET);
    async_open(loop.queue, loop.server, get.request, loop.expecting(RC_E_STALE));
    loop.signal.emit(net::cancellation_type::terminal);
    loop.io.run();
    EXPECT(loop.calls, 1);
    loop.expect_idle(0);
}

static void cancelling_a_move_ends_its_transfer(bool drops_owner_first) {
    Loop loop;
    Offer get(loop.client.get(), RC_OP_GET);
    TokenTransfer transfer = loop.queue.open(loop.server, get.request);
    async_move(loop.queue, transfer, {window(0, SIZE, transfer.borrow(SIZE))}, loop.expecting(RC_E_STALE));
    if (drops_owner_first) transfer = {};
    loop.signal.emit(net::cancellation_type::terminal);
    loop.io.run();
    EXPECT(loop.calls, 1);
    EXPECT(status_of([&] { transfer.finish(); }), drops_owner_first ? RC_E_ARG : RC_E_STALE);
    transfer = {};
    loop.expect_idle(0);
}

// The example gateway's stream, which gateways copy.
static void a_cancelled_stream_outlives_its_windows() {
    constexpr size_t LONG = 8 << 20;
    Loop loop;
    std::vector<char> theirs(LONG);
    auto far = make<RegionHandle>(rc_region_create, loop.far_device.get(), theirs.data(), LONG, 0);
    auto client = make<ClientHandle>(rc_client_create, loop.far_device.get(), far.get());
    Offer get(client.get(), RC_OP_GET, LONG);
    WindowStream::DiskStep fill = [&](uint64_t offset, uint8_t *, size_t) -> Task<> {
        if (offset > 0) loop.signal.emit(net::cancellation_type::terminal);
        co_return;
    };
    bool has_failed = false;
    auto on_end = [&](std::exception_ptr failure) {
        has_failed = bool(failure);
        loop.io.stop();
    };
    net::co_spawn(loop.io, WindowStream::run(loop.queue, loop.server, get.request, fill),
                  net::bind_cancellation_slot(loop.signal.slot(), on_end));
    loop.io.run();
    loop.io.restart();
    size_t late_handlers = loop.io.run();
    CHECK(has_failed && late_handlers == 0);
    loop.expect_idle(0);
}

int main() {
    an_owner_moves_windows_and_passes_its_transfer_on();
    unwinding_waits_until_the_memory_is_free();
    a_coroutine_awaits_each_call();
    cancelling_an_open_ends_its_transfer();
    cancelling_a_move_ends_its_transfer(false);
    cancelling_a_move_ends_its_transfer(true);
    a_cancelled_stream_outlives_its_windows();
}
