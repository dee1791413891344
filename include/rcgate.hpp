// rcgate for C++17: owning handles, and the session table with lambdas and string views.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Each member is the C function of the same name; rcgate.h says what it does. A member that
// returns int gives the status, since refusals are part of a gateway's day. Constructors, and
// members that return a value, throw rcgate::Error instead.

#ifndef RCGATE_HPP
#define RCGATE_HPP

#include "rcgate.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rcgate {

/// A failed call. what() is its rc_last_error().
class Error : public std::runtime_error {
  public:
    explicit Error(int status) : std::runtime_error(rc_last_error()), status_(status) {}
    int status() const noexcept { return status_; }

  private:
    int status_;
};

/// Throws unless `status` is RC_OK.
inline void check(int status) {
    if (status != RC_OK) throw Error(status);
}

/// Borrows `text` for a call. Text too long for rc_str_in stays too long for every function.
inline rc_str_in str(std::string_view text) noexcept {
    return {text.data(), static_cast<uint32_t>(std::min<size_t>(text.size(), UINT32_MAX))};
}

inline std::string_view view(rc_str_in text) noexcept { return {text.ptr, text.len}; }

/// A struct that can grow, with its size set and every other field at its default.
template <class Struct> Struct sized() noexcept {
    Struct value{};
    value.struct_size = sizeof value;
    return value;
}

namespace detail {

template <auto destroy> struct Deleter {
    template <class T> void operator()(T *handle) const noexcept { destroy(handle); }
};

/// Calls a function whose last argument is an output, and returns that.
template <class Out, class Function, class... In> Out get(Function function, In... inputs) {
    Out out{};
    check(function(inputs..., &out));
    return out;
}

/// Carries an exception around the library, which none may pass through.
template <class Function> struct Callback {
    Function &function;
    std::exception_ptr thrown;

    template <class... Args> static bool run(void *self, Args &&...args) noexcept {
        Callback &callback = *static_cast<Callback *>(self);
        try {
            if (!callback.thrown) callback.function(std::forward<Args>(args)...);
        } catch (...) {
            callback.thrown = std::current_exception();
        }
        return !callback.thrown;
    }

    int finish(int status) const {
        if (thrown) std::rethrow_exception(thrown);
        return status;
    }
};

/// A time that has passed counts as 0.
inline uint64_t ms(std::chrono::milliseconds time) noexcept {
    return time.count() < 0 ? 0 : static_cast<uint64_t>(time.count());
}

} // namespace detail

/// Owns a handle. Pass get() to the C functions. Declare each after those that it uses, so that it
/// goes first: a region that is still in use refuses to be destroyed, and stays registered.
template <class T, auto destroy> using Handle = std::unique_ptr<T, detail::Deleter<destroy>>;

using ApplicantHandle = Handle<rc_applicant, rc_applicant_destroy>;
using BatchHandle = Handle<rc_batch, rc_batch_destroy>;
using BlockServerHandle = Handle<rc_block_server, rc_block_server_destroy>;
using ClientHandle = Handle<rc_client, rc_client_destroy>;
using ClientTransferHandle = Handle<rc_client_transfer, rc_client_transfer_destroy>;
using ConfigHandle = Handle<rc_config, rc_config_destroy>;
using DeviceHandle = Handle<rc_device, rc_device_destroy>;
using LayoutHandle = Handle<rc_layout, rc_layout_destroy>;
using LinkHandle = Handle<rc_link, rc_link_destroy>;
using ListenerHandle = Handle<rc_listener, rc_listener_destroy>;
using MessageHandle = Handle<rc_message, rc_message_destroy>;
using QueueHandle = Handle<rc_queue, rc_queue_destroy>;
using RegionHandle = Handle<rc_region, rc_region_destroy>;
using RemoteHandle = Handle<rc_remote, rc_remote_destroy>;
using RingHandle = Handle<rc_ring, rc_ring_destroy>;
using ServerHandle = Handle<rc_server, rc_server_destroy>;
using TableHandle = Handle<rc_table, rc_table_destroy>;

/// Calls a function whose last argument is a new handle, and owns the result:
///
///     auto ring = rcgate::make<rcgate::RingHandle>(rc_ring_create, nullptr);
template <class Owner, class Function, class... In> Owner make(Function create, In... inputs) {
    return Owner(detail::get<typename Owner::pointer>(create, inputs...));
}

/// The retired ring.
class Ring {
  public:
    explicit Ring(const rc_ring_opts &opts = sized<rc_ring_opts>())
        : handle_(make<RingHandle>(rc_ring_create, &opts)) {}
    explicit Ring(RingHandle handle) noexcept : handle_(std::move(handle)) {}

    rc_ring *get() const noexcept { return handle_.get(); }

    /// 0 if the ring is full.
    [[nodiscard]] uint64_t reserve() noexcept {
        uint64_t reservation = 0;
        rc_ring_reserve(get(), &reservation);
        return reservation;
    }
    int unreserve(uint64_t reservation) noexcept { return rc_ring_unreserve(get(), reservation); }
    int record(uint64_t reservation, uint32_t qpn, uint32_t psn, uint32_t count = 1) noexcept {
        return rc_ring_record_run(get(), reservation, qpn, psn, count);
    }
    bool contains(uint32_t qpn, uint32_t psn, uint32_t count = 1) const {
        return detail::get<int>(rc_ring_contains_run, get(), qpn, psn, count) != 0;
    }
    size_t collect_expired() { return detail::get<size_t>(rc_ring_collect_expired, get()); }
    rc_ring_counts counts() const {
        auto counts = sized<rc_ring_counts>();
        check(rc_ring_get_counts(get(), &counts));
        return counts;
    }

  private:
    RingHandle handle_;
};

enum class State : uint8_t {
    Prepared = RC_STATE_PREPARED,
    Publishing = RC_STATE_PUBLISHING,
    Transferring = RC_STATE_TRANSFERRING,
    Completing = RC_STATE_COMPLETING,
    Reaping = RC_STATE_REAPING,
};

/// The session table.
class Table {
  public:
    using Id = std::string_view;
    using Time = std::chrono::milliseconds;

    explicit Table(const rc_table_opts &opts = sized<rc_table_opts>())
        : handle_(make<TableHandle>(rc_table_create, &opts)),
          ring_(make<RingHandle>(rc_table_ring, get())) {}

    rc_table *get() const noexcept { return handle_.get(); }
    Ring &ring() noexcept { return ring_; }
    uint64_t now() const { return detail::get<uint64_t>(rc_table_now, get()); }
    size_t size() const { return detail::get<size_t>(rc_table_size, get()); }

    [[nodiscard]] int insert(Id id, const rc_table_session &session) noexcept {
        return rc_table_insert(get(), str(id), &session);
    }

    /// Calls `visit(const rc_table_status &, rc_table_session &)`. If it throws, its changes are
    /// dropped and the exception reaches the caller.
    template <class Visit> int with_session(Id id, Visit visit) {
        detail::Callback<Visit> callback{visit, nullptr};
        auto relay = [](void *ctx, const rc_table_status *status, rc_table_session *session) {
            rc_table_session changed = *session;
            if (detail::Callback<Visit>::run(ctx, *status, changed)) *session = changed;
        };
        return callback.finish(rc_table_with_session(get(), str(id), relay, &callback));
    }

    int begin_publishing(Id id) noexcept { return rc_table_begin_publishing(get(), str(id)); }
    int finish_publishing(Id id, Time prepare) noexcept {
        return rc_table_finish_publishing(get(), str(id), detail::ms(prepare));
    }
    [[nodiscard]] int begin_transferring(Id id, Time execute) noexcept {
        return rc_table_begin_transferring(get(), str(id), detail::ms(execute));
    }
    [[nodiscard]] int claim_ready(Id id, std::string_view owner, uint32_t cookie,
                                  Time execute) noexcept {
        return rc_table_claim_ready(get(), str(id), str(owner), cookie, detail::ms(execute));
    }
    int begin_completing(Id id) noexcept { return rc_table_begin_completing(get(), str(id)); }
    int return_to_prepared(Id id, Time prepare) noexcept {
        return rc_table_return_to_prepared(get(), str(id), detail::ms(prepare));
    }
    int to_reaping(Id id, int *changed = nullptr) noexcept {
        return rc_table_to_reaping(get(), str(id), changed);
    }

    State state_of(Id id) const {
        return static_cast<State>(detail::get<uint8_t>(rc_table_state_of, get(), str(id)));
    }
    State await_not_publishing(Id id, uint64_t deadline_ms) const {
        return static_cast<State>(
            detail::get<uint8_t>(rc_table_await_not_publishing, get(), str(id), deadline_ms));
    }

    [[nodiscard]] int acquire_io(Id id) noexcept { return rc_table_acquire_io(get(), str(id)); }
    int release_io(Id id, uint32_t *left = nullptr) noexcept {
        return rc_table_release_io(get(), str(id), left);
    }

    [[nodiscard]] int claim_destroy(Id id, rc_table_transport *transport = nullptr) noexcept {
        return rc_table_claim_destroy(get(), str(id), transport);
    }
    int commit_destroy(Id id, bool qp_gone, bool cq_gone, int *erased = nullptr) noexcept {
        return rc_table_commit_destroy(get(), str(id), qp_gone, cq_gone, erased);
    }
    int erase(Id id) noexcept { return rc_table_erase(get(), str(id)); }

    std::vector<std::string> ids() const {
        std::vector<std::string> ids;
        auto add = [&](Id id) { ids.emplace_back(id); };
        detail::Callback<decltype(add)> callback{add, nullptr};
        check(callback.finish(rc_table_ids(get(), relay_id<decltype(add)>, &callback)));
        return ids;
    }

    /// Calls `each(std::string_view id)` for what was due, and returns the next deadline. If it
    /// throws, it is not called for the rest, which are Reaping all the same.
    template <class Each> uint64_t expire(Each each) {
        detail::Callback<Each> callback{each, nullptr};
        uint64_t next_ms = RC_NEVER;
        check(callback.finish(rc_table_expire(get(), relay_id<Each>, &callback, &next_ms)));
        return next_ms;
    }

  private:
    template <class Each> static void relay_id(void *ctx, const char *id) {
        detail::Callback<Each>::run(ctx, Id(id));
    }

    TableHandle handle_;
    Ring ring_;
};

} // namespace rcgate

#endif // RCGATE_HPP
