// rc_table and rc_ring through the C API and the C++ layer.
#include <rcgate.hpp>

#include <atomic>
#include <cstring>
#include <thread>

#include "check.h"

using namespace std::literals;
using rcgate::State;
using rcgate::str;

static const std::string id = "0123456789abcdef0123456789abcdef";
static std::atomic<uint64_t> now;
static int qp, cq, device, staging, region;

static rcgate::Table timed_table() {
    now = 1000;
    auto opts = rcgate::sized<rc_table_opts>();
    opts.clock = [](void *) { return now.load(); };
    opts.ring_capacity = 2;
    opts.ring_lifetime_ms = 50;
    return rcgate::Table(opts);
}

static rc_table_session sample() {
    auto session = rcgate::sized<rc_table_session>();
    session.op = RC_OP_PUT;
    session.cookie = 7;
    session.size = 10;
    session.offset = 1ull << 40;
    session.target = str({"a\0b", 3});
    session.user_data = &now;
    session.owner = str("ann");
    session.authorization = str("AWS4-HMAC-SHA256 Credential=AKID/20270102/eu/s3/aws4_request");
    session.transport = {&qp, &cq, &device, &staging, &region, 5, 6, 7};
    session.client = {8, 9, {0xfe, 0x80}, 0x1000, 11};
    return session;
}

static rc_table_status status_of(rcgate::Table &table) {
    rc_table_status copy{};
    EXPECT(table.with_session(id, [&](auto &status, auto &) { copy = status; }), RC_OK);
    return copy;
}

static void publish(rcgate::Table &table, const std::string &name = id) {
    EXPECT(table.insert(name, sample()), RC_OK);
    EXPECT(table.begin_publishing(name), RC_OK);
    EXPECT(table.finish_publishing(name, 100ms), RC_OK);
    EXPECT(table.release_io(name), RC_OK);
}

static bool last_error_has(const char *text) { return strstr(rc_last_error(), text) != nullptr; }

static void a_visitor_sees_every_field_and_can_change_it() {
    auto table = timed_table();
    rc_table_session given = sample();
    EXPECT(table.insert(id, given), RC_OK);
    auto check_and_change = [&](const rc_table_status &status, rc_table_session &session) {
        CHECK(status.id == id && status.state == RC_STATE_PREPARED && status.io_count == 1);
        CHECK(session.op == RC_OP_PUT && session.cookie == 7 && !session.published);
        CHECK(session.size == 10 && session.offset == given.offset);
        CHECK(rcgate::view(session.target) == rcgate::view(given.target));
        CHECK(rcgate::view(session.authorization) == rcgate::view(given.authorization));
        CHECK(memcmp(&session.transport, &given.transport, sizeof given.transport) == 0);
        CHECK(session.client.qpn == 8 && session.client.psn == 9 && session.client.gid[1] == 0x80);
        CHECK(session.client.addr == 0x1000 && session.client.rkey == 11);
        std::swap(session.owner, session.authorization);
        session.client_deadline_ms = 1500;
    };
    EXPECT(table.with_session(id, check_and_change), RC_OK);
    auto check_swapped = [&](auto &, rc_table_session &session) {
        CHECK(rcgate::view(session.authorization) == "ann");
        CHECK(rcgate::view(session.owner) == rcgate::view(given.authorization));
    };
    EXPECT(table.with_session(id, check_swapped), RC_OK);

    auto swap_user_data = [](auto &, auto &session) {
        CHECK(std::exchange(session.user_data, &qp) == &now);
    };
    EXPECT(table.with_session(id, swap_user_data), RC_OK);
    EXPECT(table.with_session(id, [](auto &, auto &session) { CHECK(session.user_data == &qp); }),
           RC_OK);

    auto reuse_a_local = [](auto &, rc_table_session &session) {
        std::string local(100, 't');
        session.target = str(local);
        session.owner = str(local.assign(100, 'o'));
    };
    auto check_kept = [](auto &, auto &session) {
        CHECK(rcgate::view(session.target) == std::string(100, 't'));
        CHECK(rcgate::view(session.owner) == std::string(100, 'o'));
    };
    EXPECT(table.with_session(id, reuse_a_local), RC_OK);
    EXPECT(table.with_session(id, check_kept), RC_OK);
    EXPECT(table.expire([](auto) {}), 1500);
}

static void a_visitor_that_fails_changes_nothing() {
    auto table = timed_table();
    publish(table);
    auto out_of_range = [](auto &, auto &session) { session.cookie = session.client.psn = ~0u; };
    EXPECT(table.with_session(id, out_of_range), RC_E_ARG);
    try {
        table.with_session(id, [](auto &, auto &session) { throw session.cookie = 9; });
        CHECK(!"the exception is lost");
    } catch (uint32_t thrown) {
        EXPECT(thrown, 9);
    }
    EXPECT(table.claim_ready(id, "ann", 7, 1s), RC_OK);
}

static void a_visitor_that_calls_back_is_refused() {
    auto table = timed_table(), other = timed_table();
    publish(table);
    auto call_back = [&](auto &, auto &) {
        uint64_t number;
        size_t size;
        EXPECT(table.to_reaping(id), RC_E_STATE);
        CHECK(last_error_has("visitor"));
        EXPECT(table.with_session(id, [](auto &, auto &) {}), RC_E_STATE);
        EXPECT(other.insert(id, sample()), RC_E_STATE);
        EXPECT(rc_table_size(table.get(), &size), RC_E_STATE);
        EXPECT(rc_table_expire(table.get(), nullptr, nullptr, &number), RC_E_STATE);
        EXPECT(rc_table_ring_reserve(table.get(), &number), RC_E_STATE);
        rc_table_destroy(table.get());
    };
    EXPECT(table.with_session(id, call_back), RC_OK);
    CHECK(table.state_of(id) == State::Prepared);
}

static void bad_input_is_refused_by_name() {
    auto table = timed_table();
    EXPECT(table.insert(" 0123456789ABCDEF0123456789abcdef\r\n", sample()), RC_OK);
    EXPECT(table.insert(id, sample()), RC_E_DOUBLE);
    CHECK(table.ids() == std::vector<std::string>{id});
    for (const std::string &bad : {""s, id + "0", id.substr(1) + "g", "0x" + id.substr(2)}) {
        EXPECT(table.insert(bad, sample()), RC_E_ARG);
        EXPECT(rc_table_begin_publishing(table.get(), str(bad)), RC_E_ARG);
        EXPECT(table.begin_publishing(bad), RC_E_NO_SESSION);
        EXPECT(table.claim_ready(bad, "owner", 1, 1s), RC_E_NO_SESSION);
        EXPECT(table.with_session(bad, [](auto &, auto &) {}), RC_E_NO_SESSION);
        CHECK(table.state_of(bad) == State::Reaping);
        CHECK(table.await_not_publishing(bad, 0) == State::Reaping);
        CHECK(last_error_has("32 hex digits"));
    }
    const std::string fresh(32, 'f'), huge(RC_TABLE_MAX_STRING + 1, 'x');
    auto insert_after = [&](auto spoil) {
        rc_table_session session = sample();
        spoil(session);
        return table.insert(fresh, session);
    };
    EXPECT(insert_after([](auto &session) { session.struct_size = 0; }), RC_E_ARG);
    EXPECT(insert_after([](auto &session) { session.op = 2; }), RC_E_ARG);
    EXPECT(insert_after([](auto &session) { session.transport.qpn = 1 << 24; }), RC_E_ARG);
    EXPECT(insert_after([](auto &session) { session.owner = {nullptr, 1}; }), RC_E_ARG);
    EXPECT(insert_after([&](auto &session) { session.target = str(huge); }), RC_E_TRUNC);
    EXPECT(rc_table_insert(table.get(), str(fresh), nullptr), RC_E_ARG);
    EXPECT(rc_table_insert(nullptr, str(fresh), nullptr), RC_E_ARG);
    EXPECT(rc_table_with_session(table.get(), str(id), nullptr, nullptr), RC_E_ARG);
    EXPECT(rc_table_ids(table.get(), nullptr, nullptr), RC_E_ARG);
    EXPECT(rc_table_state_of(table.get(), str(id), nullptr), RC_E_ARG);
    EXPECT(table.acquire_io(fresh), RC_E_NO_SESSION);
    CHECK(table.state_of(fresh) == State::Reaping);
    EXPECT(table.size(), 1);
    rc_table_destroy(nullptr);
}

static void ready_is_claimed_once_and_again_after_busy() {
    auto table = timed_table();
    publish(table);
    EXPECT(table.claim_ready(id, "bob", 7, 1s), RC_E_SESSION);
    EXPECT(table.claim_ready(id, "ann", 8, 1s), RC_E_SESSION);
    EXPECT(status_of(table).io_count, 0);
    EXPECT(table.claim_ready(id, "ann", 7, 1s), RC_OK);
    EXPECT(table.claim_ready(id, "ann", 7, 1s), RC_E_STATE);
    EXPECT(status_of(table).io_count, 1);
    EXPECT(table.return_to_prepared(id, 10ms), RC_OK);
    EXPECT(table.begin_transferring(id, 1s), RC_OK);
    EXPECT(table.begin_completing(id), RC_OK);
    EXPECT(status_of(table).send_deadline_ms, 6000);
    now = 1000000;
    EXPECT(table.expire([](auto) { CHECK(!"a Completing session expired"); }), RC_NEVER);
}

static void expiry_hands_over_what_is_due() {
    auto table = timed_table();
    publish(table);
    now += 10;
    publish(table, std::string(32, 'f'));
    now = 1100;
    std::vector<std::string> due;
    auto reap = [&](std::string_view expired) {
        due.emplace_back(expired);
        EXPECT(table.claim_destroy(expired), RC_OK);
    };
    EXPECT(table.expire(reap), 1110);
    CHECK(due == std::vector<std::string>{id});
}

static void a_failed_destroy_is_retried_and_frees_each_object_once() {
    auto table = timed_table();
    publish(table);
    int changed = -1, erased = -1;
    rc_table_transport left;
    EXPECT(table.erase(id), RC_E_STATE);
    EXPECT(table.claim_destroy(id), RC_E_STATE);
    CHECK(table.to_reaping(id, &changed) == RC_OK && changed == 1);
    CHECK(table.to_reaping(id, &changed) == RC_OK && changed == 0);
    EXPECT(table.commit_destroy(id, true, true), RC_E_STATE);
    CHECK(table.claim_destroy(id, &left) == RC_OK && left.qp == &qp && left.device == &device);
    EXPECT(table.claim_destroy(id), RC_E_DOUBLE);
    EXPECT(table.acquire_io(id), RC_E_STALE);
    CHECK(table.commit_destroy(id, true, false, &erased) == RC_OK && erased == 0);
    CHECK(status_of(table).poisoned && !status_of(table).destroy_claimed);
    EXPECT(table.claim_destroy(id, &left), RC_OK);
    CHECK(!left.qp && !left.device && left.cq == &cq && left.staging == &staging);
    CHECK(table.commit_destroy(id, false, true, &erased) == RC_OK && erased == 1);
    EXPECT(table.size(), 0);
}

static void a_waiter_wakes_for_a_change_an_erasure_or_its_deadline() {
    auto wait_while = [](rcgate::Table table, uint64_t deadline, auto act) {
        EXPECT(table.insert(id, rcgate::sized<rc_table_session>()), RC_OK);
        EXPECT(table.begin_publishing(id), RC_OK);
        std::thread other([&] {
            std::this_thread::sleep_for(10ms);
            act(table);
        });
        State state = table.await_not_publishing(id, deadline);
        other.join();
        return state;
    };
    auto finish = [](auto &table) { table.finish_publishing(id, 1s); };
    CHECK(wait_while(rcgate::Table(), RC_NEVER, finish) == State::Prepared);
    CHECK(wait_while(rcgate::Table(), RC_NEVER, [](auto &t) { t.erase(id); }) == State::Reaping);
    CHECK(wait_while(timed_table(), 1 << 30, [](auto &) { now = 1 << 30; }) == State::Publishing);
    CHECK(wait_while(rcgate::Table(), rcgate::Table().now() + 20, [](auto &) {}) ==
          State::Publishing);
}

static void threads_that_share_a_session_lose_no_change() {
    rcgate::Table table;
    publish(table);
    auto count = [&] {
        for (int i = 0; i < 20000; i++) {
            table.with_session(id, [&](auto &, auto &session) {
                if (i % 10000 == 0) std::this_thread::sleep_for(5ms);
                session.size++;
            });
        }
    };
    std::thread threads[] = {std::thread(count), std::thread(count), std::thread(count)};
    for (std::thread &thread : threads) thread.join();
    EXPECT(table.with_session(id, [](auto &, auto &session) { EXPECT(session.size, 60010); }), 0);
}

static void a_reservation_is_spent_once_on_its_own_ring() {
    rcgate::Ring ring, other;
    uint64_t reservation = ring.reserve();
    CHECK(reservation != 0 && other.reserve() != 0);
    EXPECT(other.unreserve(reservation), RC_E_STALE);
    EXPECT(ring.unreserve(0), RC_E_STALE);
    EXPECT(ring.record(reservation, 0, 1), RC_E_ARG);
    EXPECT(ring.record(reservation, 1, 1 << 24), RC_E_ARG);
    EXPECT(ring.record(reservation, 1, 1, 0), RC_E_ARG);
    EXPECT(ring.record(reservation, 1, 0xffffff, 2), RC_OK);
    CHECK(ring.reserve() != reservation);
    EXPECT(ring.record(reservation, 1, 5), RC_E_STALE);
    CHECK(ring.contains(1, 0) && !ring.contains(1, 1) && !ring.contains(2, 0));
    rc_ring_counts counts = ring.counts();
    CHECK(counts.capacity == 8000000 && counts.reserved == 1 && counts.recorded == 1);
}

static void the_tables_ring_fills_expires_and_outlives_it() {
    auto table = std::make_unique<rcgate::Table>(timed_table());
    rcgate::Ring ring(rcgate::make<rcgate::RingHandle>(rc_table_ring, table->get()));
    uint64_t first, second, third = 1;
    EXPECT(rc_table_ring_reserve(table->get(), &first), RC_OK);
    EXPECT(rc_table_ring_reserve(table->get(), &second), RC_OK);
    CHECK(rc_table_ring_reserve(table->get(), &third) == RC_E_LIMIT && third == 0);
    EXPECT(rc_table_ring_record(table->get(), first, 3, 4), RC_OK);
    EXPECT(rc_table_ring_unreserve(table->get(), second), RC_OK);
    EXPECT(ring.counts().next_expiry_ms, 1050);
    now = 1049;
    size_t collected;
    CHECK(rc_table_ring_collect_expired(table->get(), &collected) == RC_OK && collected == 0);
    table.reset();
    CHECK(ring.contains(3, 4));
    now = 1050;
    CHECK(!ring.contains(3, 4));
    EXPECT(ring.collect_expired(), 1);
}

int main() {
    a_visitor_sees_every_field_and_can_change_it();
    a_visitor_that_fails_changes_nothing();
    a_visitor_that_calls_back_is_refused();
    bad_input_is_refused_by_name();
    ready_is_claimed_once_and_again_after_busy();
    expiry_hands_over_what_is_due();
    a_failed_destroy_is_retried_and_frees_each_object_once();
    a_waiter_wakes_for_a_change_an_erasure_or_its_deadline();
    threads_that_share_a_session_lose_no_change();
    a_reservation_is_spent_once_on_its_own_ring();
    the_tables_ring_fills_expires_and_outlives_it();
}
