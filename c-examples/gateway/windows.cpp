#include "windows.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/use_awaitable.hpp>

using boost::asio::use_awaitable;

WindowStream::WindowStream(rcgate::asio::Queue &queue, rcgate::TokenTransfer transfer, uint64_t size)
    : queue_(queue), transfer_(std::move(transfer)), size_(size),
      count_(size / WINDOW + (size % WINDOW > 0)),
      progress_(queue.get_executor(), boost::asio::steady_timer::time_point::max()) {}

Task<> WindowStream::run(rcgate::asio::Queue &queue, rc_server *server, const rc_token_req &request,
                         const DiskStep &step) {
    WindowStream stream(queue, queue.open(server, request), request.size);
    std::exception_ptr failure;
    try {
        if (request.size == 0) {
            co_return co_await async_finish(queue, stream.transfer_, {}, use_awaitable);
        }
        co_await stream.borrow_buffers();
        if (request.op == RC_OP_GET) {
            co_return co_await stream.write_to_client(step);
        }
        co_return co_await stream.read_from_client(step);
    } catch (...) {
        failure = std::current_exception();
    }
    // No window's handler may outlive the stream, even if this coroutine has been cancelled.
    co_await boost::asio::this_coro::throw_if_cancelled(false);
    co_await async_cancel(queue, stream.transfer_, as_tuple(use_awaitable));
    while (stream.ended_ < stream.started_) {
        co_await stream.progress_.async_wait(as_tuple(use_awaitable));
    }
    co_await boost::asio::this_coro::throw_if_cancelled(true);
    std::rethrow_exception(failure);
}

Task<> WindowStream::write_to_client(const DiskStep &fill) {
    while (started_ < count_) {
        if (started_ >= buffers_.size()) {
            co_await await_ended(started_ - buffers_.size() + 1);
        }
        co_await on_disk(fill, started_);
        start_next();
    }
    co_await await_ended(count_);
}

Task<> WindowStream::read_from_client(const DiskStep &empty) {
    for (uint64_t index = 0; index < count_; index++) {
        while (started_ < std::min(count_, index + buffers_.size())) {
            start_next();
        }
        co_await await_ended(index + 1);
        co_await on_disk(empty, index);
    }
}

// When memory is short, one buffer will do.
Task<> WindowStream::borrow_buffers() {
    try {
        while (buffers_.size() < std::min(count_, MAX_BUFFERS)) {
            uint64_t size = std::min(size_, WINDOW);
            buffers_.push_back(co_await async_borrow(queue_, transfer_, size, use_awaitable));
        }
    } catch (const rcgate::Error &) {
        if (buffers_.empty()) {
            throw;
        }
    }
}

rc_window WindowStream::window(uint64_t index) const {
    uint64_t offset = index * WINDOW;
    return rcgate::window(offset, std::min(size_ - offset, WINDOW), buffers_[index % buffers_.size()]);
}

Task<> WindowStream::on_disk(const DiskStep &step, uint64_t index) const {
    rc_window bytes = window(index);
    return step(bytes.offset, static_cast<uint8_t *>(bytes.staged), bytes.len);
}

void WindowStream::start_next() {
    auto on_end = [this](std::exception_ptr failure) {
        failure_ = failure_ ? failure_ : failure;
        ended_++;
        progress_.cancel();
    };
    rc_window next = window(started_++);
    if (started_ < count_) {
        async_move(queue_, transfer_, {next}, on_end);
    } else {
        async_finish(queue_, transfer_, {next}, on_end);
    }
}

Task<> WindowStream::await_ended(uint64_t count) {
    while (ended_ < count) {
        co_await progress_.async_wait(as_tuple(use_awaitable));
    }
    if (failure_) {
        std::rethrow_exception(failure_);
    }
}
