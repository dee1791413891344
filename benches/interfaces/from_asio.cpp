// rcgate/asio.hpp, with a coroutine for each client.
#include "ends.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <rcgate/asio.hpp>

using namespace rcgate;
using boost::asio::use_awaitable;

static boost::asio::awaitable<void> serve_client(Ends &ends, asio::Queue &queue, Client &client,
                                                 size_t count) {
    rc_server *server = ends.server.get();
    while (count--) {
        if (ends.load.wire) {
            TokenTransfer transfer = queue.open(server, client.token_request());
            uint8_t *buffer = co_await async_borrow(queue, transfer, ends.load.size, use_awaitable);
            std::vector<rc_window> whole{ends.fill_window(buffer)};
            co_await async_finish(queue, transfer, std::move(whole), use_awaitable);
        } else {
            rc_prepare_req request = client.begin();
            Session session = co_await async_prepare(queue, server, request, use_awaitable);
            rc_prepare_resp reply = publish(ends, std::move(session));
            rc_ready_req ready = client.connect(reply);
            Ready moved = co_await async_ready(queue, server, ready, use_awaitable);
            client.finish(finish_session(ends, std::move(moved)));
        }
    }
}

void serve_from_asio(Ends &ends, size_t count) {
    boost::asio::io_context io(1);
    asio::Queue queue(io.get_executor());
    for (Client &client : ends.clients) {
        co_spawn(io, serve_client(ends, queue, client, count), [](std::exception_ptr failure) {
            if (failure) std::rethrow_exception(failure);
        });
    }
    io.run();
}
