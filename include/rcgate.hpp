// rcgate for C++17: owners for handles, a session's steps and token transfers; the session table.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Each member is the C function of the same name, or says which it calls; rcgate.h says what that
// does. A member that returns int gives the status. The others throw rcgate::Error.

#ifndef RCGATE_HPP
#define RCGATE_HPP

#include "rcgate.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <forward_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace rcgate {

/// A failed call. what() is its rc_last_error(), or its event's message.
class Error : public std::runtime_error {
  public:
    explicit Error(int status) : std::runtime_error(rc_last_error()), status_(status) {}
    Error(int status, const char *message) : std::runtime_error(message), status_(status) {}
    /// The failure of a started call.
    explicit Error(const rc_event &event) : Error(event.status, event.message) {}

    int status() const noexcept { return status_; }

  private:
    int status_;
};

/// Throws unless `status` is RC_OK.
inline void check(int status) {
    if (status != RC_OK) throw Error(status);
}

/// Throws unless the event's status is RC_OK.
inline void check(const rc_event &event) {
    if (event.status != RC_OK) throw Error(event);
}

namespace detail {

/// Keeps the strings that a table's visitor makes, since the table reads them after it returns.
class VisitorStrings {
  public:
    VisitorStrings() noexcept : outer_(std::exchange(current, this)) {}
    VisitorStrings(const VisitorStrings &) = delete;
    ~VisitorStrings() { current = outer_; }

    /// With no memory it gives null, which every function refuses.
    const char *keep(std::string_view text) noexcept {
        try {
            return copies_.emplace_front(text).data();
        } catch (...) {
            return nullptr;
        }
    }

    static inline thread_local VisitorStrings *current = nullptr;

  private:
    VisitorStrings *outer_;
    std::forward_list<std::string> copies_;
};

} // namespace detail

/// Borrows `text` for a call. In a visitor of Table::with_session it makes a copy, which lasts until
/// that call returns. Text too long for rc_str_in stays too long for every function.
inline rc_str_in str(std::string_view text) noexcept {
    detail::VisitorStrings *visitor = detail::VisitorStrings::current;
    return {visitor ? visitor->keep(text) : text.data(),
            static_cast<uint32_t>(std::min<size_t>(text.size(), UINT32_MAX))};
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

/// The memory is about to be freed or reused, so a refusal must be waited out.
template <> struct Deleter<rc_region_destroy> {
    void operator()(rc_region *region) const noexcept {
        constexpr int tries_before_notice = 1000;
        for (long tries = 1; rc_region_destroy(region) != RC_OK; tries++) {
            if (tries == tries_before_notice) {
                std::fprintf(stderr, "rcgate: waiting to destroy a region: %s\n", rc_last_error());
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(tries < 50 ? 1 : 10));
        }
    }
};

/// Holds something of a server's, and calls `State::give_back` unless it has been released.
template <class State> class Held {
  public:
    Held() noexcept = default;
    Held(rc_server *server, const State &state) noexcept : server_(server), state_(state) {}
    Held(Held &&other) noexcept : server_(other.release()), state_(other.state_) {}
    Held &operator=(Held &&other) noexcept {
        Held old(std::move(other));
        std::swap(server_, old.server_);
        std::swap(state_, old.state_);
        return *this;
    }
    ~Held() {
        if (server_) state_.give_back(server_);
    }

    /// Whether it still holds something.
    explicit operator bool() const noexcept { return server_ != nullptr; }

  protected:
    rc_server *release() noexcept { return std::exchange(server_, nullptr); }

    rc_server *server_ = nullptr;
    State state_{};
};

struct LeaseState : rc_staging_lease {
    void give_back(rc_server *server) const { rc_finish_staging(server, *this, 0, 0, {}, {}); }
};

struct ViewState : rc_put_view {
    void give_back(rc_server *server) const { rc_finish_put(server, *this, 0, {}, {}); }
};

struct SessionState : rc_prepare_resp {
    rc_str_in id() const { return {session_id, session_len}; }
    void give_back(rc_server *server) const { rc_finish_prepare(server, id(), 0); }
};

/// A session's id, copied out of the request that named it.
class SessionId {
  public:
    SessionId() noexcept = default;
    explicit SessionId(rc_str_in id) noexcept
        : len_(static_cast<uint32_t>(view(id).copy(text_, sizeof text_))) {}
    rc_str_in get() const noexcept { return {text_, len_}; }

  private:
    char text_[sizeof rc_prepare_resp::session_id] = {};
    uint32_t len_ = 0;
};

struct ReadyState : rc_ready_resp {
    SessionId id;
    void give_back(rc_server *server) const { rc_finish_final(server, id.get()); }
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
/// goes first: a region's owner waits until nothing uses the region and no device can reach it.
template <class T, auto destroy> using Handle = std::unique_ptr<T, detail::Deleter<destroy>>;

using ApplicantHandle = Handle<rc_applicant, rc_applicant_destroy>;
using BatchHandle = Handle<rc_batch, rc_batch_destroy>;
using BlockServerHandle = Handle<rc_block_server, rc_block_server_destroy>;
using ClientHandle = Handle<rc_client, rc_client_destroy>;
using ClientTokenHandle = Handle<rc_client_token, rc_client_token_destroy>;
using ClientTransferHandle = Handle<rc_client_transfer, rc_client_transfer_destroy>;
using ConfigHandle = Handle<rc_config, rc_config_destroy>;
using DeviceHandle = Handle<rc_device, rc_device_destroy>;
using LayoutHandle = Handle<rc_layout, rc_layout_destroy>;
using LinkGroupHandle = Handle<rc_link_group, rc_link_group_destroy>;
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

// The four owners below are move-only, and must not outlive their server. One that is empty, moved
// from or spent holds nothing, and its calls throw.

/// A GET's buffer, to be filled. Dropping it ends the session.
class Lease : public detail::Held<detail::LeaseState> {
  public:
    Lease() noexcept = default;
    /// rc_borrow_staging.
    Lease(rc_server *server, rc_str_in session_id)
        : Held(server, {detail::get<rc_staging_lease>(rc_borrow_staging, server, session_id)}) {}

    uint8_t *data() const noexcept { return *this ? state_.buf : nullptr; }
    size_t size() const noexcept { return *this ? state_.capacity : 0; }

    /// rc_finish_staging, for a buffer that is full, or that a streamed GET has done with.
    void commit(std::string_view etag = {}, std::string_view version_id = {}) {
        check(rc_finish_staging(release(), state_, 1, state_.capacity, str(etag), str(version_id)));
    }
};

/// A session whose PREPARE has not been answered. Dropping it ends the session.
class Session : public detail::Held<detail::SessionState> {
  public:
    Session() noexcept = default;
    /// rc_prepare_ex.
    Session(rc_server *server, const rc_prepare_req &request, const rc_prepare_opts *opts = nullptr)
        : Held(server, {detail::get<rc_prepare_resp>(rc_prepare_ex, server, &request, opts)}) {}
    /// Takes over from an RC_EVENT_PREPARED, or throws its failure.
    Session(rc_server *server, const rc_event &prepared) {
        check(prepared);
        state_ = {*prepared.detail.prepared};
        server_ = server;
    }

    std::string_view id() const noexcept { return view(state_.id()); }
    const rc_prepare_resp &reply() const noexcept { return state_; }

    [[nodiscard]] Lease borrow_staging() const { return {server_, state_.id()}; }

    /// rc_finish_prepare: allows READY, and leaves the session to its client and its timer.
    rc_prepare_resp commit() {
        check(rc_finish_prepare(server_, state_.id(), 1));
        release();
        return state_;
    }
};

/// A PUT's bytes, to be stored. Dropping it ends the session as not stored.
class PutView : public detail::Held<detail::ViewState> {
  public:
    PutView() noexcept = default;
    /// rc_get_put_data.
    PutView(rc_server *server, rc_str_in session_id)
        : Held(server, {detail::get<rc_put_view>(rc_get_put_data, server, session_id)}) {}

    const uint8_t *data() const noexcept { return *this ? state_.buf : nullptr; }
    size_t size() const noexcept { return *this ? state_.len : 0; }

    /// rc_finish_put, for bytes that have been stored.
    void commit() { check(rc_finish_put(release(), state_, 1, {}, {})); }
};

/// A READY whose bytes have moved. Dropping it ends the session, which for a GET is success. After
/// RC_READY_BUSY it holds nothing, and the session waits for another READY.
class Ready : public detail::Held<detail::ReadyState> {
  public:
    Ready() noexcept = default;
    /// rc_ready_transfer.
    Ready(rc_server *server, const rc_ready_req &request) {
        adopt(server, request.session_id,
              detail::get<rc_ready_resp>(rc_ready_transfer, server, &request));
    }
    /// Takes over from an RC_EVENT_READY, or throws its failure.
    Ready(rc_server *server, rc_str_in session_id, const rc_event &ready) {
        check(ready);
        adopt(server, session_id, *ready.detail.ready);
    }

    const rc_ready_resp &reply() const noexcept { return state_; }
    bool is_busy() const noexcept { return state_.outcome == RC_READY_BUSY; }

    /// rc_session_checksum.
    uint64_t checksum() const {
        return detail::get<uint64_t>(rc_session_checksum, server_, state_.id.get());
    }

    /// Passes the session on to the view.
    [[nodiscard]] PutView put_data() {
        PutView bytes(server_, state_.id.get());
        release();
        return bytes;
    }

  private:
    void adopt(rc_server *server, rc_str_in session_id, const rc_ready_resp &final) noexcept {
        state_ = {final, detail::SessionId(session_id)};
        server_ = is_busy() ? nullptr : server;
    }
};

/// A GET or a PUT whose client sent a token. It is move-only, and the calls of an empty one throw.
/// Dropping it cancels a transfer that has not ended, and waits until no device can touch the memory
/// of any window. So declare it after that memory, and drop it before you send an error.
class TokenTransfer {
  public:
    using pointer = rc_token_transfer *;

    TokenTransfer() noexcept = default;
    /// rc_token_open.
    TokenTransfer(rc_server *server, const rc_token_req &request)
        : TokenTransfer(detail::get<pointer>(rc_token_open, server, &request)) {}
    /// Takes over from rc_token_open_start.
    explicit TokenTransfer(rc_token_transfer *handle) : handle_(handle, rc_token_destroy) {}
    TokenTransfer(TokenTransfer &&) noexcept = default;
    TokenTransfer &operator=(TokenTransfer &&other) noexcept {
        TokenTransfer old(std::move(other));
        handle_.swap(old.handle_);
        return *this;
    }
    ~TokenTransfer() {
        if (handle_) rc_token_cancel(get());
    }

    explicit operator bool() const noexcept { return bool(handle_); }
    rc_token_transfer *get() const noexcept { return handle_.get(); }
    /// For code that may run after the owner has gone.
    std::weak_ptr<rc_token_transfer> weak() const noexcept { return handle_; }

    /// The buffer lasts until it is released, or this is dropped.
    [[nodiscard]] uint8_t *borrow(uint64_t len) {
        return static_cast<uint8_t *>(detail::get<void *>(rc_token_borrow, get(), len));
    }
    void release(void *buffer) { check(rc_token_release(get(), buffer)); }

    void move(const std::vector<rc_window> &windows) {
        check(rc_token_move(get(), windows.data(), windows.size()));
    }
    /// Send a 2xx reply only if this returns.
    void finish(const std::vector<rc_window> &windows = {}) {
        check(rc_token_finish(get(), windows.data(), windows.size()));
    }
    void cancel() { check(rc_token_cancel(get())); }

  private:
    std::shared_ptr<rc_token_transfer> handle_;
};

/// `len` bytes at `offset` in the client's buffer, whose other end is in a borrowed buffer.
inline rc_window window(uint64_t offset, uint64_t len, void *staged) noexcept {
    return {offset, len, nullptr, 0, staged};
}

/// The same, with the other end in a region.
inline rc_window window(uint64_t offset, const rc_range &range) noexcept {
    return {offset, range.len, range.region, range.offset, nullptr};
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

/// The session table. Ids come from clients, so except in insert() a malformed one is not found.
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
    /// dropped and the exception reaches the caller. A string that it sets with str() may be its own.
    template <class Visit> int with_session(Id id, Visit visit) {
        detail::Callback<Visit> callback{visit, nullptr};
        auto relay = [](void *ctx, const rc_table_status *status, rc_table_session *session) {
            rc_table_session changed = *session;
            if (detail::Callback<Visit>::run(ctx, *status, changed)) *session = changed;
        };
        rc_str_in key = str(id);
        detail::VisitorStrings strings;
        return callback.finish(found(id, rc_table_with_session(get(), key, relay, &callback)));
    }

    int begin_publishing(Id id) noexcept { return call(rc_table_begin_publishing, id); }
    int finish_publishing(Id id, Time prepare) noexcept {
        return call(rc_table_finish_publishing, id, detail::ms(prepare));
    }
    [[nodiscard]] int begin_transferring(Id id, Time execute) noexcept {
        return call(rc_table_begin_transferring, id, detail::ms(execute));
    }
    [[nodiscard]] int claim_ready(Id id, std::string_view owner, uint32_t cookie,
                                  Time execute) noexcept {
        return call(rc_table_claim_ready, id, str(owner), cookie, detail::ms(execute));
    }
    int begin_completing(Id id) noexcept { return call(rc_table_begin_completing, id); }
    int return_to_prepared(Id id, Time prepare) noexcept {
        return call(rc_table_return_to_prepared, id, detail::ms(prepare));
    }
    int to_reaping(Id id, int *changed = nullptr) noexcept {
        return call(rc_table_to_reaping, id, changed);
    }

    State state_of(Id id) const { return state(rc_table_state_of, id); }
    State await_not_publishing(Id id, uint64_t deadline_ms) const {
        return state(rc_table_await_not_publishing, id, deadline_ms);
    }

    [[nodiscard]] int acquire_io(Id id) noexcept { return call(rc_table_acquire_io, id); }
    int release_io(Id id, uint32_t *left = nullptr) noexcept {
        return call(rc_table_release_io, id, left);
    }

    [[nodiscard]] int claim_destroy(Id id, rc_table_transport *transport = nullptr) noexcept {
        return call(rc_table_claim_destroy, id, transport);
    }
    int commit_destroy(Id id, bool qp_gone, bool cq_gone, int *erased = nullptr) noexcept {
        return call(rc_table_commit_destroy, id, qp_gone, cq_gone, erased);
    }
    int erase(Id id) noexcept { return call(rc_table_erase, id); }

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
    static bool is_well_formed(Id id) noexcept {
        return id.size() == 32 && id.find_first_not_of("0123456789abcdefABCDEF") == Id::npos;
    }

    static int found(Id id, int status) noexcept {
        return status == RC_E_ARG && !is_well_formed(id) ? RC_E_NO_SESSION : status;
    }

    template <class Function, class... Rest>
    int call(Function function, Id id, Rest... rest) const noexcept {
        return found(id, function(get(), str(id), rest...));
    }

    template <class Function, class... In> State state(Function read, Id id, In... inputs) const {
        uint8_t value = RC_STATE_REAPING;
        int status = call(read, id, inputs..., &value);
        if (status != RC_E_NO_SESSION) check(status);
        return static_cast<State>(value);
    }

    template <class Each> static void relay_id(void *ctx, const char *id) {
        detail::Callback<Each>::run(ctx, Id(id));
    }

    TableHandle handle_;
    Ring ring_;
};

} // namespace rcgate

#endif // RCGATE_HPP
