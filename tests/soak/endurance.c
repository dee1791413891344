/* Many sessions at an even pace, with cancels and killed clients. Memory must stay flat. */
#include "soak.h"
#include <inttypes.h>

#define LOCAL_PRINCIPALS 4
/* The retired ring fills for 60 s, and is collected a second later. */
#define RING_SECONDS 65

static rc_server *server;
static struct client clients[LOCAL_PRINCIPALS];
static uint64_t wanted;
static double start, spread;
static atomic_uint_least64_t begun, checked, ended, ended_whole, kills;

static bool running(void) { return ended < wanted; }

static void count_end(void *ctx, const char *id, int outcome, uint64_t bytes) {
    (void)ctx, (void)id, (void)bytes;
    ended_whole += outcome == RC_READY_OK;
    ended++;
}

/* Waits for the next session's turn. Most are small, so that a million fit in minutes. */
static struct object next_object(uint64_t *dice, unsigned owner) {
    double early = start + spread * (double)begun++ / (double)wanted - seconds();
    if (early > 0.002) {
        pause_us((uint64_t)(early * 1e6));
    }
    return roll_object(dice, owner, one_in(dice, 256) ? MIB : 32 * KIB);
}

static void *run_local(void *owner) {
    struct client *client = &clients[(uintptr_t)owner - 1];
    for (uint64_t dice = (uintptr_t)owner; running();) {
        int status = move_object(server, client, next_object(&dice, (uintptr_t)owner));
        CHECK(status == RC_OK || status == RC_E_STALE || status == RC_E_NO_SESSION);
        checked += status == RC_OK;
    }
    return NULL;
}

static void *kill_later(void *remote) {
    uint64_t dice = kills;
    pause_us(roll(&dice, 500000));
    EXPECT(kill(((struct remote *)remote)->pid, SIGKILL), 0);
    return NULL;
}

/* One client process after another, each until it is killed. Only timers end what they leave. */
static void *run_remotes(void *unused) {
    rc_prepare_opts brief = {.struct_size = sizeof brief, .t_prep_ms = 1000, .t_exec_ms = 250};
    for (uint64_t dice = 0; running(); kills++) {
        struct remote remote = start_remote();
        pthread_t killer = start_thread(kill_later, &remote);
        int status;
        do {
            status = move_remote(server, remote, next_object(&dice, LOCAL_PRINCIPALS + 1), &brief);
            checked += status == RC_OK;
        } while (status == RC_OK && running());
        CHECK(status != RC_E_INTERNAL && status != RC_E_LIMIT);
        join_thread(killer);
        end_remote(remote);
    }
    return unused;
}

static void *run_canceller(void *unused) {
    for (uint64_t dice = 0; running(); pause_us(roll(&dice, 2000))) {
        OK(rc_cancel_principal(server, owner_of(1 + roll(&dice, LOCAL_PRINCIPALS + 1)), NULL));
    }
    return unused;
}

/* Sums of samples. The resident size leaves out pooled buffers, which have their own limit. */
struct memory {
    double samples, heap, resident, retired_runs;
};

static void add_sample(struct memory *memory) {
    rc_stats stats = stats_of(server);
    memory->samples++;
    memory->heap += heap_bytes();
    memory->resident += (double)process_bytes("RssAnon:") - (double)stats.pinned_bytes;
    memory->retired_runs += (double)stats.retired_runs;
}

static struct memory mean(const char *when, struct memory sums) {
    struct memory mean = {1, sums.heap / sums.samples, sums.resident / sums.samples,
                          sums.retired_runs / sums.samples};
    printf("  %s: heap %.1f MiB, resident %.1f MiB, %.0f retired runs\n", when, mean.heap / MIB,
           mean.resident / MIB, mean.retired_runs);
    return mean;
}

/* Compares the first 20 s after the ring has filled with the last tenth of the sessions. */
static void watch_memory(void) {
    struct memory early = {0}, late = {0};
    for (; running(); pause_us(250000)) {
        double age = seconds() - start;
        if (age > RING_SECONDS && age < RING_SECONDS + 20) {
            add_sample(&early);
        } else if (age > RING_SECONDS && ended > wanted / 10 * 9) {
            add_sample(&late);
        }
    }
    if (late.samples == 0) {
        printf("  memory was not judged: that takes over %d s\n", RING_SECONDS + 20);
        return;
    }
    early = mean("early", early);
    late = mean("late ", late);
    /* Nearly all of it is the rings. Their blocks thin out a little as they settle, and malloc's
     * arenas fragment, so these limits are loose. `check_nothing_stays` is the sharp test. */
    double more_runs = late.retired_runs / early.retired_runs, load = more_runs > 1 ? more_runs : 1;
    judge("late heap, as a multiple of the early", late.heap / early.heap / load, 1.2);
    judge("late resident size, as a multiple of the early", late.resident / early.resident / load,
          1.5);
}

/* With the server and the clients still open, the rings and the pools empty by themselves. */
static void check_nothing_stays(double heap_before) {
    pause_us(RING_SECONDS * 1000000);
    EVENTUALLY(stats_of(server).retired_runs + stats_of(server).pinned_bytes == 0);
    judge("heap left once idle, MiB", (heap_bytes() - heap_before) / MIB, 1);
}

void soak_endurance(uint64_t sessions, double spread_seconds) {
    printf("%" PRIu64 " sessions from %d principals\n", sessions, LOCAL_PRINCIPALS + 1);
    server = open_server(default_limits(), NULL);
    rc_server_set_terminal_notify(server, count_end, NULL);
    for (int place = 0; place < LOCAL_PRINCIPALS; place++) {
        clients[place] = open_lone_client(MIB);
    }
    double heap_before = heap_bytes();
    wanted = sessions, spread = spread_seconds, start = seconds();
    pthread_t threads[LOCAL_PRINCIPALS + 2] = {start_thread(run_remotes, NULL),
                                               start_thread(run_canceller, NULL)};
    for (uintptr_t owner = 1; owner <= LOCAL_PRINCIPALS; owner++) {
        threads[owner + 1] = start_thread(run_local, (void *)owner);
    }
    watch_memory();
    for (size_t place = 0; place < COUNT(threads); place++) {
        join_thread(threads[place]);
    }
    EVENTUALLY(is_idle(server));
    rc_stats stats = stats_of(server);
    printf("  %" PRIu64 " ended in %.0f s: %" PRIu64 " checked, %" PRIu64 " cancelled, %" PRIu64
           " clients killed, %.1f GiB moved\n",
           ended, seconds() - start, checked, stats.ended[RC_END_CANCELLED], kills,
           (double)sum(stats.bytes, COUNT(stats.bytes)) / (1 << 30));
    EXPECT(ended, sum(stats.ended, COUNT(stats.ended)));
    CHECK(checked <= ended_whole && checked >= ended / 2);
    check_nothing_stays(heap_before);
    for (int place = 0; place < LOCAL_PRINCIPALS; place++) {
        close_client(&clients[place]);
    }
    rc_server_destroy(server);
}
