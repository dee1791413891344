/* Sessions and token transfers at an even pace, with cancels and killed clients. Memory must
 * stay flat. */
#include "soak.h"
#include <inttypes.h>

/* Each client is a principal. Two more, one of each kind, are in processes that are killed. */
#define SESSION_CLIENTS 4
#define TOKEN_CLIENTS 2
#define LOCAL_CLIENTS (SESSION_CLIENTS + TOKEN_CLIENTS)
#define PRINCIPALS (LOCAL_CLIENTS + 2)
/* The retired ring fills for 60 s, and is collected a second later. */
#define RING_SECONDS 65

struct traffic {
    uint64_t wanted;
    atomic_uint_least64_t begun, checked, kills;
};

static rc_server *server;
static struct client clients[LOCAL_CLIENTS];
static struct traffic sessions, tokens;
static double start, spread;
static atomic_uint_least64_t ended, ended_whole, streamed;

static bool running(void) { return ended < sessions.wanted; }

static void count_end(void *ctx, const char *id, int outcome, uint64_t bytes) {
    (void)ctx, (void)id, (void)bytes;
    ended_whole += outcome == RC_READY_OK;
    ended++;
}

/* Waits for the next one's turn. Most are small, so that a million fit in minutes. */
static struct object next_object(struct traffic *traffic, uint64_t *dice, unsigned owner) {
    double early = start + spread * (double)traffic->begun++ / (double)traffic->wanted - seconds();
    if (early > 0.002) {
        pause_us((uint64_t)(early * 1e6));
    }
    return roll_object(dice, owner, one_in(dice, 256) ? MIB : 32 * KIB);
}

/* A quarter of the GETs are streamed. */
static int move_by_session(rc_queue *queue, struct client *client, struct object object,
                           uint64_t *dice) {
    if (object.op == RC_OP_PUT || !one_in(dice, 4)) {
        return move_object(server, client, object);
    }
    int status = stream_object(server, queue, client, object);
    streamed += status == RC_OK;
    return status;
}

static void *run_local(void *number) {
    unsigned owner = (uintptr_t)number;
    struct client *client = &clients[owner - 1];
    struct traffic *traffic = owner <= SESSION_CLIENTS ? &sessions : &tokens;
    rc_queue *queue;
    OK(rc_queue_create(&queue));
    for (uint64_t dice = owner; running();) {
        struct object object = next_object(traffic, &dice, owner);
        int status = traffic == &tokens ? move_by_token(server, client, object, &dice)
                                        : move_by_session(queue, client, object, &dice);
        CHECK(status == RC_OK || is_cancelled(status));
        traffic->checked += status == RC_OK;
    }
    rc_queue_destroy(queue);
    return NULL;
}

static void *kill_later(void *remote) {
    uint64_t dice = sessions.kills + tokens.kills;
    pause_us(roll(&dice, 500000));
    EXPECT(kill(((struct remote *)remote)->pid, SIGKILL), 0);
    return NULL;
}

/* One client process after another, each until it is killed. Only timers end the sessions that
 * they leave. */
static void *run_remotes(void *kind) {
    struct traffic *traffic = kind;
    bool by_token = traffic == &tokens;
    rc_prepare_opts brief = {.struct_size = sizeof brief, .t_prep_ms = 1000, .t_exec_ms = 250};
    for (uint64_t dice = 0; running(); traffic->kills++) {
        struct remote remote = by_token ? start_remote_as(TOKEN_REMOTE) : start_remote();
        pthread_t killer = start_thread(kill_later, &remote);
        int status;
        do {
            struct object object = next_object(traffic, &dice, LOCAL_CLIENTS + 1 + by_token);
            status = by_token ? move_remote_by_token(server, remote, object, &dice)
                              : move_remote(server, remote, object, &brief);
            traffic->checked += status == RC_OK;
        } while ((status == RC_OK || (by_token && status == RC_E_STALE)) && running());
        CHECK(status != RC_E_INTERNAL && status != RC_E_LIMIT);
        join_thread(killer);
        end_remote(remote);
    }
    return NULL;
}

static void *run_canceller(void *unused) {
    for (uint64_t dice = 0; running(); pause_us(roll(&dice, 2000))) {
        OK(rc_cancel_principal(server, owner_of(1 + roll(&dice, PRINCIPALS)), NULL));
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
        } else if (age > RING_SECONDS && ended > sessions.wanted / 10 * 9) {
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

static double descriptors(void) { return (double)entries_in("/proc/self/fd"); }

/* With the server and the clients still open, the rings and the pools empty by themselves. */
static void check_nothing_stays(double heap_before, double descriptors_before) {
    pause_us(RING_SECONDS * 1000000);
    EVENTUALLY(stats_of(server).retired_runs + stats_of(server).pinned_bytes == 0);
    EVENTUALLY(stats_of(server).token_kept_connections == 0);
    judge("heap left once idle, MiB", (heap_bytes() - heap_before) / MIB, 1);
    /* A client that is open keeps what it listens on for v3. */
    judge("descriptors left once idle, for each open client",
          (descriptors() - descriptors_before) / LOCAL_CLIENTS, 3);
}

static void check_counts(void) {
    rc_stats stats = stats_of(server);
    printf("  %" PRIu64 " sessions ended in %.0f s: %" PRIu64 " checked (%" PRIu64
           " streamed), %" PRIu64 " cancelled, %" PRIu64 " clients killed, %.1f GiB moved\n",
           ended, seconds() - start, sessions.checked, streamed, stats.ended[RC_END_CANCELLED],
           sessions.kills, (double)sum(stats.bytes, COUNT(stats.bytes)) / (1 << 30));
    printf("  by token: %" PRIu64 " checked, %" PRIu64 " cancelled, %" PRIu64 " failed, %" PRIu64
           " clients killed, %" PRIu64 " dials, %.1f GiB moved\n",
           tokens.checked, stats.tokens_cancelled, stats.tokens_failed, tokens.kills,
           stats.token_dials, (double)sum(stats.token_bytes, COUNT(stats.token_bytes)) / (1 << 30));
    EXPECT(ended, sum(stats.ended, COUNT(stats.ended)));
    CHECK(sessions.checked <= ended_whole && sessions.checked >= ended / 2 && streamed > 0);
    EXPECT(tokens.checked, stats.tokens_done);
    CHECK(tokens.checked >= tokens.begun / 2 && stats.tokens_failed <= tokens.kills);
    CHECK(stats.tokens_failed > 0 || tokens.kills < 50);
}

void soak_endurance(uint64_t session_count, double spread_seconds) {
    sessions.wanted = session_count, tokens.wanted = session_count / 4, spread = spread_seconds;
    printf("%" PRIu64 " sessions and %" PRIu64 " token transfers from %d principals\n",
           sessions.wanted, tokens.wanted, PRINCIPALS);
    server = open_server(default_limits(), NULL);
    rc_server_set_terminal_notify(server, count_end, NULL);
    for (int place = 0; place < LOCAL_CLIENTS; place++) {
        clients[place] = open_lone_client(MIB);
    }
    double heap_before = heap_bytes(), descriptors_before = descriptors();
    start = seconds();
    pthread_t threads[LOCAL_CLIENTS + 3] = {start_thread(run_remotes, &sessions),
                                            start_thread(run_remotes, &tokens),
                                            start_thread(run_canceller, NULL)};
    for (uintptr_t owner = 1; owner <= LOCAL_CLIENTS; owner++) {
        threads[owner + 2] = start_thread(run_local, (void *)owner);
    }
    watch_memory();
    for (size_t place = 0; place < COUNT(threads); place++) {
        join_thread(threads[place]);
    }
    EVENTUALLY(is_idle(server));
    check_counts();
    check_nothing_stays(heap_before, descriptors_before);
    for (int place = 0; place < LOCAL_CLIENTS; place++) {
        close_client(&clients[place]);
    }
    rc_server_destroy(server);
}
