#include "connection.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <deque>
#include <thread>

namespace asio = boost::asio;
using asio::ip::tcp;

namespace {

constexpr unsigned MAX_NETWORK_THREADS = 16;
constexpr auto TICK = std::chrono::milliseconds(250);

// A connection stays on one of these, so its code needs no lock.
struct NetworkThread {
    asio::io_context io{1};
    std::thread thread;
};

Task<> sleep_one_tick() {
    asio::steady_timer timer(co_await asio::this_coro::executor, TICK);
    co_await timer.async_wait(asio::use_awaitable);
}

} // namespace

struct HttpServer::State {
    State(Disk &disk, std::chrono::seconds timeout)
        : context{disk, timeout, {}, {}},
          threads(std::clamp(std::thread::hardware_concurrency(), 1u, MAX_NETWORK_THREADS)),
          acceptor(threads[0].io) {}

    Task<> accept_connections() {
        for (size_t next = 0; !context.sockets.is_stopping; next = (next + 1) % threads.size()) {
            boost::system::error_code ignored;
            co_await acceptor.async_wait(acceptor.wait_read,
                                         asio::redirect_error(asio::use_awaitable, ignored));
            if (!accept_one(next)) {
                co_await sleep_one_tick();
            }
        }
    }

    // Returns false if the process is out of descriptors, when trying again at once would spin.
    bool accept_one(size_t thread) {
        tcp::socket socket(threads[thread].io);
        boost::system::error_code error;
        acceptor.accept(socket, error);
        if (!error) {
            asio::any_io_executor executor = socket.get_executor();
            co_spawn(executor, serve_connection(context, std::move(socket), thread), asio::detached);
        }
        return !error || error == asio::error::would_block;
    }

    Task<> enforce_deadlines() {
        while (true) {
            co_await sleep_one_tick();
            context.sockets.end_overdue();
        }
    }

    HttpContext context;
    std::deque<NetworkThread> threads;
    tcp::acceptor acceptor;
};

HttpServer::HttpServer(Disk &disk, std::chrono::seconds timeout)
    : state_(std::make_unique<State>(disk, timeout)) {}

HttpServer::~HttpServer() = default;

std::vector<asio::any_io_executor> HttpServer::executors() const {
    std::vector<asio::any_io_executor> executors;
    for (NetworkThread &thread : state_->threads) {
        executors.push_back(thread.io.get_executor());
    }
    return executors;
}

int HttpServer::start(const std::string &host, int port, Handler handler) {
    asio::any_io_executor first = state_->acceptor.get_executor();
    try {
        auto addresses = tcp::resolver(first).resolve(host, std::to_string(port));
        state_->acceptor = tcp::acceptor(first, addresses.begin()->endpoint());
    } catch (const boost::system::system_error &failure) {
        throw std::runtime_error("cannot listen on " + host + ':' + std::to_string(port) + ": " +
                                 failure.code().message());
    }
    state_->acceptor.non_blocking(true);
    port = state_->acceptor.local_endpoint().port();
    state_->context.handler = std::move(handler);
    co_spawn(first, state_->accept_connections(), asio::detached);
    co_spawn(first, state_->enforce_deadlines(), asio::detached);
    for (NetworkThread &each : state_->threads) {
        each.thread = std::thread([&io = each.io] {
            auto stay = asio::make_work_guard(io);
            io.run();
        });
    }
    return port;
}

void HttpServer::stop() {
    shutdown(state_->acceptor.native_handle(), SHUT_RDWR);
    state_->context.sockets.end_all(OpenSockets::Clock::now() + state_->context.timeout);
    for (NetworkThread &each : state_->threads) {
        each.io.stop();
        each.thread.join();
    }
}
