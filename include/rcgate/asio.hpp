// rcgate's started calls as Boost.Asio operations. It needs C++17 and Boost 1.81 or later.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
//     rcgate::asio::Queue queue(executor);
//     rcgate::Ready ready = co_await async_ready(queue, server, request, use_awaitable);
//
// Each operation takes any completion token, and completes as `void(std::exception_ptr, Result)`,
// or with no Result. A failure is an rcgate::Error, which co_await throws. Strings and ranges are
// copied when the operation starts, which for a lazy token is when it is awaited.
//
// Terminal cancellation ends the session or the token transfer. The operation then fails with
// RC_E_STALE, once the library has let go of whatever it was given.
//
// Declare the server before the io_context, whose handlers may own sessions, and the Queue after it.

#ifndef RCGATE_ASIO_HPP
#define RCGATE_ASIO_HPP

#include "../rcgate.hpp"

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <variant>

namespace rcgate::detail {

/// No operation has this tag, so its events are dropped.
constexpr uint64_t UNAWAITED = 0;

/// Hands each of a queue's events to whoever awaits its tag. It watches the descriptor only while
/// someone does, so that an idle io_context can run out of work.
class EventDispatcher : public std::enable_shared_from_this<EventDispatcher> {
  public:
    using Receiver = std::function<void(const rc_event &)>;

    explicit EventDispatcher(const boost::asio::any_io_executor &executor)
        : queue_(make<QueueHandle>(rc_queue_create)),
          descriptor_(executor, get<int>(rc_queue_fd, queue_.get())) {}
    ~EventDispatcher() { descriptor_.release(); }

    boost::asio::any_io_executor executor() { return descriptor_.get_executor(); }
    rc_queue *queue() const { return queue_.get(); }

    /// Calls `start(queue, tag)` with a new tag. No event is delivered meanwhile.
    template <class Start> void start(Start start_call, Receiver receiver) {
        std::lock_guard lock(mutex_);
        auto entry = receivers_.emplace(++last_tag_, std::move(receiver)).first;
        try {
            start_call(queue_.get(), last_tag_);
        } catch (...) {
            receivers_.erase(entry);
            throw;
        }
        watch();
    }

    /// From a receiver: awaits more events with its tag, for as long as `receive` asks for them.
    template <class Receive> void await_later(uint64_t tag, Receive receive) {
        std::lock_guard lock(mutex_);
        receivers_.emplace(tag, [this, receive](const rc_event &event) {
            if (receive(event)) await_later(event.tag, receive);
        });
    }

  private:
    void watch() {
        if (is_watching_ || receivers_.empty()) return;
        descriptor_.async_wait(descriptor_.wait_read,
                               [self = shared_from_this()](boost::system::error_code) {
                                   self->deliver();
                               });
        is_watching_ = true;
    }

    void deliver() {
        rc_event events[64];
        size_t count = 0;
        check(rc_queue_wait(queue_.get(), 0, events, std::size(events), &count));
        for (size_t index = 0; index < count; index++) {
            std::unique_lock lock(mutex_);
            auto entry = receivers_.extract(events[index].tag);
            lock.unlock();
            if (entry) entry.mapped()(events[index]);
        }
        std::lock_guard lock(mutex_);
        is_watching_ = false;
        watch();
    }

    QueueHandle queue_;
    boost::asio::posix::stream_descriptor descriptor_;
    std::mutex mutex_;
    std::unordered_map<uint64_t, Receiver> receivers_;
    uint64_t last_tag_ = UNAWAITED;
    bool is_watching_ = false;
};

/// One started call, and the handler that awaits it.
template <class Result, class Handler>
class Operation : public std::enable_shared_from_this<Operation<Result, Handler>> {
  public:
    Operation(Handler handler, const boost::asio::any_io_executor &fallback)
        : handler_(std::move(handler)),
          work_(boost::asio::get_associated_executor(handler_, fallback)) {}

    template <class Stop> void on_cancel(Stop stop, uint64_t tag) {
        auto slot = boost::asio::get_associated_cancellation_slot(handler_);
        if (!slot.is_connected()) return;
        slot.assign([weak = this->weak_from_this(), stop, tag](boost::asio::cancellation_type how) {
            auto self = weak.lock();
            if (!self || !(how & boost::asio::cancellation_type::terminal)) return;
            self->is_cancelled_ = true;
            stop(tag);
        });
    }

    void complete(std::exception_ptr failure, Result result) {
        failure_ = std::move(failure);
        result_ = std::move(result);
        boost::asio::post(work_.get_executor(), [self = this->shared_from_this()] { self->run(); });
    }

  private:
    void run() {
        boost::asio::get_associated_cancellation_slot(handler_).clear();
        if (is_cancelled_) {
            result_ = Result();
            failure_ = std::make_exception_ptr(Error(RC_E_STALE, "the operation was cancelled"));
        }
        work_.reset();
        Handler handler = std::move(handler_);
        if constexpr (std::is_same_v<Result, std::monostate>) {
            std::move(handler)(failure_);
        } else {
            std::move(handler)(failure_, std::move(result_));
        }
    }

    Handler handler_;
    boost::asio::executor_work_guard<
        boost::asio::associated_executor_t<Handler, boost::asio::any_io_executor>>
        work_;
    std::exception_ptr failure_;
    Result result_{};
    bool is_cancelled_ = false;
};

/// The `collect` of an operation that has no result.
inline std::monostate no_result(const rc_event &) { return {}; }

} // namespace rcgate::detail

namespace rcgate::asio {

/// An rc_queue that an executor watches. Any thread may start an operation on it, and those under
/// way still complete after it has been destroyed.
class Queue {
  public:
    explicit Queue(const boost::asio::any_io_executor &executor)
        : dispatcher_(std::make_shared<detail::EventDispatcher>(executor)) {}

    boost::asio::any_io_executor get_executor() const { return dispatcher_->executor(); }

    /// Makes an operation of any started call that has one event.
    ///
    ///     int start(rc_queue *, uint64_t tag)    makes the call, and returns its status
    ///     Result collect(const rc_event &)       turns an event of RC_OK into an owner or a value;
    ///                                            std::monostate is no result
    ///     void stop(uint64_t tag)                on cancellation, makes the event come soon
    template <class Start, class Collect, class Stop, class Token>
    auto async_call(Start start, Collect collect, Stop stop, Token &&token) {
        using Result = std::invoke_result_t<Collect, const rc_event &>;
        auto initiate = [dispatcher = dispatcher_, start, collect, stop](auto handler) {
            auto operation = std::make_shared<detail::Operation<Result, decltype(handler)>>(
                std::move(handler), dispatcher->executor());
            auto start_call = [&](rc_queue *queue, uint64_t tag) {
                check(start(queue, tag));
                operation->on_cancel(stop, tag);
            };
            auto receive = [operation, collect](const rc_event &event) {
                try {
                    check(event);
                    operation->complete(nullptr, collect(event));
                } catch (...) {
                    operation->complete(std::current_exception(), Result());
                }
            };
            try {
                dispatcher->start(start_call, receive);
            } catch (const Error &) {
                operation->complete(std::current_exception(), Result());
            }
        };
        using Signature = std::conditional_t<std::is_same_v<Result, std::monostate>,
                                             void(std::exception_ptr),
                                             void(std::exception_ptr, Result)>;
        return boost::asio::async_initiate<Token, Signature>(std::move(initiate), token);
    }

    /// rc_token_open_start, with nothing to await. If the client cannot be reached, or is declined
    /// later, the transfer's next operation says so.
    TokenTransfer open(rc_server *server, const rc_token_req &request) {
        return make<TokenTransfer>(rc_token_open_start, server, &request, dispatcher_->queue(),
                                   detail::UNAWAITED);
    }

    /// Returns a function for `stop` to call with a token transfer, which it cancels without waiting.
    auto token_canceller() const {
        return [weak = std::weak_ptr(dispatcher_)](rc_token_transfer *transfer) {
            auto dispatcher = weak.lock();
            if (!dispatcher || !transfer) return;
            rc_token_cancel_start(transfer, dispatcher->queue(), detail::UNAWAITED);
        };
    }

    /// Returns a function for `collect` to call with its event. `bool receive(const rc_event &)` then
    /// gets the next events with that tag, until it returns false. It must not throw.
    template <class Receive> auto follow_up(Receive receive) const {
        // A plain pointer, since only the dispatcher runs `collect`.
        return [dispatcher = dispatcher_.get(), receive](const rc_event &first) {
            dispatcher->await_later(first.tag, receive);
        };
    }

  private:
    std::shared_ptr<detail::EventDispatcher> dispatcher_;
};

/// Learns on the queue's executor how a session has ended.
using SessionEndHandler = std::function<void(const rc_session_end &)>;

/// rc_prepare_start, giving a Session. The queue, the tag and RC_PREPARE_REPORT_ABORT in `opts` are
/// not read, and either handler may be empty. `on_end` is called once if a session was made, even one
/// that was then cancelled, when its source is free. `on_abort` is called before that, and at once,
/// if the session ends while you hold its Lease.
template <class Token>
auto async_prepare(Queue &queue, rc_server *server, const rc_prepare_req &request,
                   const rc_prepare_opts &opts, SessionEndHandler on_end,
                   SessionEndHandler on_abort, Token &&token) {
    auto start = [=](rc_queue *events, uint64_t tag) {
        rc_prepare_opts tagged = opts;
        tagged.queue = events;
        tagged.tag = tag;
        tagged.flags &= ~uint64_t{RC_PREPARE_REPORT_ABORT};
        if (on_abort) tagged.flags |= RC_PREPARE_REPORT_ABORT;
        return rc_prepare_start(server, &request, &tagged);
    };
    auto await_end = queue.follow_up([=, executor = queue.get_executor()](const rc_event &event) {
        bool is_abort = event.kind == RC_EVENT_SESSION_ABORTED;
        if (const SessionEndHandler &handler = is_abort ? on_abort : on_end) {
            boost::asio::post(executor, [handler, end = *event.detail.ended] { handler(end); });
        }
        return is_abort;
    });
    auto collect = [server, await_end, wants_end = on_end || on_abort](const rc_event &event) {
        Session session(server, event);
        if (wants_end) await_end(event);
        return session;
    };
    // A PREPARE has no id to cancel until its event, and dropping its Session then ends it.
    return queue.async_call(start, collect, [](uint64_t) {}, std::forward<Token>(token));
}

/// The same with no options.
template <class Token>
auto async_prepare(Queue &queue, rc_server *server, const rc_prepare_req &request, Token &&token) {
    return async_prepare(queue, server, request, sized<rc_prepare_opts>(), nullptr, nullptr,
                         std::forward<Token>(token));
}

/// rc_ready_start, giving a Ready.
template <class Token>
auto async_ready(Queue &queue, rc_server *server, const rc_ready_req &request, Token &&token) {
    detail::SessionId id(request.session_id);
    return queue.async_call(
        [=](rc_queue *events, uint64_t tag) {
            return rc_ready_start(server, &request, events, tag);
        },
        [=](const rc_event &event) { return Ready(server, id.get(), event); },
        [=](uint64_t) { rc_cancel(server, id.get(), request.principal); },
        std::forward<Token>(token));
}

/// rc_session_write_start, for a streamed GET. Several may be under way, and they complete in order.
template <class Token>
auto async_write_windows(Queue &queue, rc_server *server, std::string_view session_id,
                         std::vector<rc_window> windows, Token &&token) {
    detail::SessionId id(str(session_id));
    auto start = [=, list = std::move(windows)](rc_queue *events, uint64_t tag) {
        return rc_session_write_start(server, id.get(), list.data(), list.size(), events, tag);
    };
    auto stop = [=](uint64_t) { rc_finish_final(server, id.get()); };
    return queue.async_call(std::move(start), detail::no_result, stop, std::forward<Token>(token));
}

/// rc_client_finish_start, giving how many bytes moved. Cancelling it does not shorten its wait;
/// destroying `transfer` does.
template <class Token>
auto async_client_finish(Queue &queue, rc_client_transfer *transfer, const rc_ready_resp &final,
                         std::optional<uint64_t> checksum, int timeout_ms, uint32_t flags,
                         Token &&token) {
    auto start = [=](rc_queue *events, uint64_t tag) {
        const uint64_t *sum = checksum ? &*checksum : nullptr;
        return rc_client_finish_start(transfer, &final, sum, timeout_ms, flags, events, tag);
    };
    auto collect = [](const rc_event &finished) { return finished.detail.bytes; };
    return queue.async_call(start, collect, [](uint64_t) {}, std::forward<Token>(token));
}

} // namespace rcgate::asio

namespace rcgate::detail {

/// An operation of `start(transfer, queue, tag)`, whose transfer's owner may move or go meanwhile.
template <class Start, class Collect, class Token>
auto async_token_call(asio::Queue &queue, const TokenTransfer &transfer, Start start,
                      Collect collect, Token &&token) {
    auto weak = transfer.weak();
    return queue.async_call(
        [=](rc_queue *events, uint64_t tag) { return start(weak.lock().get(), events, tag); },
        collect, [weak, cancel = queue.token_canceller()](uint64_t) { cancel(weak.lock().get()); },
        std::forward<Token>(token));
}

/// The same for a call that takes windows.
template <auto call, class Token>
auto async_windows_call(asio::Queue &queue, const TokenTransfer &transfer,
                        std::vector<rc_window> windows, Token &&token) {
    auto start = [list = std::move(windows)](auto *handle, rc_queue *events, uint64_t tag) {
        return call(handle, list.data(), list.size(), events, tag);
    };
    return async_token_call(queue, transfer, std::move(start), no_result,
                            std::forward<Token>(token));
}

} // namespace rcgate::detail

namespace rcgate::asio {

/// rc_token_open_start, giving a TokenTransfer once its client has been reached.
template <class Token>
auto async_open(Queue &queue, rc_server *server, const rc_token_req &request, Token &&token) {
    struct Opening {
        TokenTransfer owner;
        // `stop` and `collect` may run on two threads at once, so they share no field.
        std::weak_ptr<rc_token_transfer> weak;
    };
    auto opening = std::make_shared<Opening>();
    auto start = [=](rc_queue *events, uint64_t tag) {
        opening->owner = make<TokenTransfer>(rc_token_open_start, server, &request, events, tag);
        opening->weak = opening->owner.weak();
        return RC_OK;
    };
    return queue.async_call(
        start, [=](const rc_event &) { return std::move(opening->owner); },
        [=, cancel = queue.token_canceller()](uint64_t) { cancel(opening->weak.lock().get()); },
        std::forward<Token>(token));
}

/// rc_token_borrow_start, giving a `uint8_t *`.
template <class Token>
auto async_borrow(Queue &queue, const TokenTransfer &transfer, uint64_t len, Token &&token) {
    auto start = [len](auto *handle, rc_queue *events, uint64_t tag) {
        return rc_token_borrow_start(handle, len, events, tag);
    };
    auto collect = [](const rc_event &lent) { return static_cast<uint8_t *>(lent.detail.buffer); };
    return detail::async_token_call(queue, transfer, start, collect, std::forward<Token>(token));
}

/// rc_token_move_start. Several may be under way, and they complete in order.
template <class Token>
auto async_move(Queue &queue, const TokenTransfer &transfer, std::vector<rc_window> windows,
                Token &&token) {
    return detail::async_windows_call<rc_token_move_start>(queue, transfer, std::move(windows),
                                                           std::forward<Token>(token));
}

/// rc_token_finish_start. `windows` may be empty.
template <class Token>
auto async_finish(Queue &queue, const TokenTransfer &transfer, std::vector<rc_window> windows,
                  Token &&token) {
    return detail::async_windows_call<rc_token_finish_start>(queue, transfer, std::move(windows),
                                                             std::forward<Token>(token));
}

/// rc_token_cancel_start. After it, dropping the transfer does not hold up the thread.
template <class Token> auto async_cancel(Queue &queue, const TokenTransfer &transfer, Token &&token) {
    return detail::async_token_call(queue, transfer, rc_token_cancel_start, detail::no_result,
                                    std::forward<Token>(token));
}

} // namespace rcgate::asio

#endif // RCGATE_ASIO_HPP
