// Times rc_table and rc_ring beside the baseline, in turns, and measures the ring's memory.
#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "../../tests/check.h"
#include "../report.h"
#include "baseline.h"

namespace {

constexpr size_t rounds = 15;
constexpr size_t lifecycles = 20000;
constexpr uint64_t prepare_ms = 100000, execute_ms = 30000;
const std::string target = "/photos/2026/holiday/0001.jpeg", owner(32, 'o');

std::mt19937_64 rng(1);

std::vector<std::string> random_ids(size_t count) {
    std::vector<std::string> ids(count, std::string(32, '0'));
    for (std::string &id : ids)
        for (char &digit : id) digit = "0123456789abcdef"[rng() % 16];
    return ids;
}

rc_str_in str(const std::string &text) { return {text.data(), uint32_t(text.size())}; }

// Each contender splits the eleven calls in two: PREPARE's four, and the rest.
struct Ours {
    rc_table *table = nullptr;

    Ours() { EXPECT(rc_table_create(nullptr, &table), RC_OK); }
    ~Ours() { rc_table_destroy(table); }

    void open(const std::string &text) {
        rc_str_in id = str(text);
        rc_table_session session{};
        session.struct_size = sizeof session;
        session.target = str(target);
        session.owner = str(owner);
        EXPECT(rc_table_insert(table, id, &session), RC_OK);
        EXPECT(rc_table_begin_publishing(table, id), RC_OK);
        EXPECT(rc_table_finish_publishing(table, id, prepare_ms), RC_OK);
        EXPECT(rc_table_release_io(table, id, nullptr), RC_OK);
    }

    void close(const std::string &text) {
        rc_str_in id = str(text);
        EXPECT(rc_table_acquire_io(table, id), RC_OK);
        EXPECT(rc_table_begin_transferring(table, id, execute_ms), RC_OK);
        EXPECT(rc_table_begin_completing(table, id), RC_OK);
        EXPECT(rc_table_to_reaping(table, id, nullptr), RC_OK);
        EXPECT(rc_table_release_io(table, id, nullptr), RC_OK);
        EXPECT(rc_table_claim_destroy(table, id, nullptr), RC_OK);
        EXPECT(rc_table_commit_destroy(table, id, 1, 1, nullptr), RC_OK);
    }
};

struct Baseline {
    baseline::Table table;

    void open(const std::string &id) {
        baseline::Session session;
        session.target = target;
        session.owner = owner;
        CHECK(table.insert(id, std::move(session)));
        CHECK(table.begin_publishing(id));
        CHECK(table.finish_publishing(id, prepare_ms));
        CHECK(table.release_io(id));
    }

    void close(const std::string &id) {
        CHECK(table.acquire_io(id));
        CHECK(table.begin_transferring(id, execute_ms));
        CHECK(table.begin_completing(id));
        CHECK(table.to_reaping(id));
        CHECK(table.release_io(id));
        CHECK(table.claim_destroy(id));
        CHECK(table.commit_destroy(id, true, true));
    }
};

// Two threads that shared a core would take turns, and never contend.
void move_to_core(size_t nth) {
    cpu_set_t allowed, chosen;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    nth %= CPU_COUNT(&allowed);
    CPU_ZERO(&chosen);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &chosen);
    CHECK(sched_setaffinity(0, sizeof chosen, &chosen) == 0);
}

// One thread's sessions, first in, first out: each step opens a session and closes the oldest.
template <class Contender> struct Fifo {
    Contender &table;
    std::vector<std::string> ids;
    size_t live, steps = 0;

    Fifo(Contender &table, size_t live) : table(table), ids(random_ids(live + lifecycles)), live(live) {
        for (size_t i = 0; i < live; i++) table.open(ids[i]);
    }

    void run(size_t count) {
        // Local, so that two threads do not write to one cache line.
        size_t step = steps;
        for (; step < steps + count; step++) {
            table.open(ids[(step + live) % ids.size()]);
            table.close(ids[step % ids.size()]);
        }
        steps = step;
    }
};

// The nanoseconds that a lifecycle takes each thread.
template <class Contender> double time_lifecycles(std::vector<Fifo<Contender>> &fifos) {
    std::vector<double> elapsed(fifos.size());
    std::atomic<size_t> ready{0};
    std::vector<std::thread> threads;
    for (size_t nth = 0; nth < fifos.size(); nth++) {
        threads.emplace_back([&, nth] {
            move_to_core(nth);
            for (ready++; ready < fifos.size();) std::this_thread::yield();
            double start = now_us();
            fifos[nth].run(lifecycles);
            elapsed[nth] = now_us() - start;
        });
    }
    for (std::thread &thread : threads) thread.join();
    return *std::max_element(elapsed.begin(), elapsed.end()) * 1e3 / lifecycles;
}

template <class TimeOurs, class TimeTheirs>
void compare(const char *figure, double target_ratio, TimeOurs ours, TimeTheirs theirs) {
    for (size_t round = 0; round < rounds; round++) {
        double our_time = ours(), their_time = theirs();
        report(figure, "ns", our_time, their_time, LESS_IS_BETTER, target_ratio);
    }
}

void bench_table(const char *figure, size_t live, size_t threads, double ratio) {
    Ours ours;
    Baseline theirs;
    std::vector<Fifo<Ours>> our_fifos;
    std::vector<Fifo<Baseline>> their_fifos;
    while (our_fifos.size() < threads) our_fifos.emplace_back(ours, live / threads);
    while (their_fifos.size() < threads) their_fifos.emplace_back(theirs, live / threads);
    compare(
        figure, ratio, [&] { return time_lifecycles(our_fifos); },
        [&] { return time_lifecycles(their_fifos); });
}

// The calls that answer for the whole table must not cost more when it is fuller.
template <class Call> void bench_flat(const char *figure, Call call) {
    Ours full, sparse;
    for (const std::string &id : random_ids(100000)) full.open(id);
    for (const std::string &id : random_ids(1000)) sparse.open(id);
    auto time_calls = [&](rc_table *table) {
        double start = now_us();
        for (int i = 0; i < 1000; i++) EXPECT(call(table), RC_OK);
        return now_us() - start;
    };
    compare(
        figure, 0, [&] { return time_calls(full.table); },
        [&] { return time_calls(sparse.table); });
}

void retire(rc_ring *ring, uint32_t qpn, uint32_t psn, uint32_t count) {
    uint64_t reservation;
    int found;
    EXPECT(rc_ring_reserve(ring, &reservation), RC_OK);
    EXPECT(rc_ring_contains_run(ring, qpn, psn, count, &found), RC_OK);
    EXPECT(rc_ring_record_run(ring, reservation, qpn, psn, count), RC_OK);
}

// Fills a new ring of the baseline's size, with sessions that take `qps` QP numbers in turn.
void bench_ring(const char *figure, uint32_t qps, double ratio) {
    auto time_fill = [&](auto retire_one) {
        std::vector<uint32_t> psns(baseline::Ring::slots);
        for (uint32_t &psn : psns) psn = rng() & 0xffffff;
        double start = now_us();
        for (uint32_t i = 0; i < psns.size(); i++) retire_one(1 + i % qps, psns[i]);
        return (now_us() - start) * 1e3 / psns.size();
    };
    auto ours = [&] {
        rc_ring *ring;
        EXPECT(rc_ring_create(nullptr, &ring), RC_OK);
        double time = time_fill([&](uint32_t qpn, uint32_t psn) { retire(ring, qpn, psn, 1); });
        rc_ring_destroy(ring);
        return time;
    };
    auto theirs = [&] {
        auto ring = std::make_unique<baseline::Ring>();
        return time_fill([&](uint32_t qpn, uint32_t psn) {
            uint64_t reservation = ring->reserve();
            ring->contains(qpn, psn);
            CHECK(ring->record(reservation, qpn, psn));
        });
    };
    compare(figure, ratio, ours, theirs);
}

double allocated_bytes() {
    struct mallinfo2 heap = mallinfo2();
    return double(heap.uordblks + heap.hblkhd);
}

double resident_bytes() {
    double mapped, resident;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return resident * double(sysconf(_SC_PAGESIZE));
}

// Runs 50,000 sessions a second for 90 s of a supplied clock, so the last minute's are all held.
void measure_ring_memory(const std::string &name, uint32_t qps) {
    constexpr size_t per_ms = 50, held = 60000 * per_ms;
    uint64_t now = 0;
    rc_ring_opts opts{sizeof opts, 0, 0, [](void *ms) { return *(uint64_t *)ms; }, &now};
    // Or the ring would reuse pages that earlier rows left resident.
    malloc_trim(0);
    double resident = resident_bytes(), allocated = allocated_bytes();
    rc_ring *ring;
    EXPECT(rc_ring_create(&opts, &ring), RC_OK);
    size_t collected, sessions = 0;
    for (now = 0; now < 90000; now++) {
        EXPECT(rc_ring_collect_expired(ring, &collected), RC_OK);
        for (size_t i = 0; i < per_ms; i++)
            retire(ring, 1 + sessions++ % qps, rng() & 0xffffff, 4);
    }
    double full = resident_bytes() - resident;
    report(("ring, " + name + ": resident for each of 3M entries").c_str(), "bytes",
           full / held, 64, LESS_IS_BETTER, 1);
    now += 60000;
    EXPECT(rc_ring_collect_expired(ring, &collected), RC_OK);
    EXPECT(collected, held);
    report(("ring, " + name + ": allocated once they expire").c_str(), "KiB",
           (allocated_bytes() - allocated) / 1024, 1024, LESS_IS_BETTER, 1);
    report(("ring, " + name + ": resident once they expire, against full").c_str(), "MiB",
           (resident_bytes() - resident) / (1 << 20), full / (1 << 20), LESS_IS_BETTER, 0);
    rc_ring_destroy(ring);
}

void measure_empty_ring() {
    double before = allocated_bytes();
    rc_ring *ring;
    EXPECT(rc_ring_create(nullptr, &ring), RC_OK);
    report("ring, empty", "KiB", (allocated_bytes() - before) / 1024, 64, LESS_IS_BETTER, 1);
    rc_ring_destroy(ring);
}

} // namespace

int main() {
    bench_table("first in, first out, 1,000 live, one thread", 1000, 1, 3);
    bench_table("first in, first out, 100,000 live, one thread", 100000, 1, 3);
    bench_table("first in, first out, 1,000 live, two threads", 1000, 2, 8);
    bench_table("first in, first out, 100,000 live, two threads", 100000, 2, 8);
    bench_flat("expiry pass with nothing due, 100,000 live against 1,000", [](rc_table *table) {
        uint64_t next_deadline;
        return rc_table_expire(table, nullptr, nullptr, &next_deadline);
    });
    bench_flat("size, 100,000 live against 1,000", [](rc_table *table) {
        size_t size;
        return rc_table_size(table, &size);
    });
    // rc_server takes pooled QPs in turn, with random PSNs.
    bench_ring("ring: reserve + contains + record, 16 pooled QPs", 16, 15);
    bench_ring("ring: reserve + contains + record, new QPs", 0xffffff, 0);
    measure_empty_ring();
    measure_ring_memory("new QPs", 0xffffff);
    measure_ring_memory("16 pooled QPs", 16);
}
