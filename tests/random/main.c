/* Drives the whole C API at random from several threads, rightly and wrongly.
 *
 *   transfer-random [SEED [SECONDS]]
 *
 * Each round has new devices, settings and limits, and must give back all that it took. The seed
 * fixes each thread's dice, but not how the threads interleave.
 */
#include "world.h"
#include <inttypes.h>
#include <poll.h>

#define ACTIONS 200
/* A round that takes this long has hung, and SIGALRM ends it. */
#define ROUND_SECONDS 240

static const struct {
    void (*act)(struct actor *);
    unsigned weight;
} actions[] = {
    {play_session, 70}, {meddle, 60},   {operate, 20},   {use_table, 20},
    {use_ring, 10},     {use_wire, 10}, {pass_nulls, 1}, {race_destroy, 1},
    {play_link, 3},     {play_token, 30}, {use_handles, 5},
};

int allow(int status, const int *allowed, const char *call, const char *file, int line) {
    while (*allowed != status && *allowed >= 0) {
        allowed++;
    }
    if (*allowed < 0 || (status != RC_OK && !*rc_last_error())) {
        fprintf(stderr, "%s:%d: %s gave %d (%s)\n", file, line, call, status, rc_last_error());
        exit(1);
    }
    return status;
}

/* Relaxed, so that counting orders nothing and hides no race. */
void count_id(atomic_uint_least64_t *total, const char *id) {
    uint64_t hash;
    OK(rc_wire_checksum(id, 32, &hash));
    atomic_fetch_add_explicit(total, scramble(hash), memory_order_relaxed);
}

/* Waits as an event loop does. */
rc_event next_event(rc_queue *queue) {
    struct pollfd readable = {.events = POLLIN};
    rc_event event;
    size_t count;
    OK(rc_queue_fd(queue, &readable.fd));
    EXPECT(poll(&readable, 1, 60000), 1);
    OK(rc_queue_wait(queue, 0, &event, 1, &count));
    EXPECT(count, 1);
    CHECK(event.status == RC_OK || *event.message);
    return event;
}

static void count_end(void *world, const char *id, int outcome, uint64_t bytes) {
    CHECK(outcome == RC_READY_OK || bytes == 0);
    count_id(&((struct world *)world)->ended, id);
}

static void read_line(void *ctx, int level, const char *text, const char *file, int line) {
    (void)ctx;
    CHECK(*text && *file && line > 0);
    /* Clients, gateways and links' peers that misbehave cause these, and no other error. */
    const char *const expected[] = {"rcgate ", "GET ", "PUT ", "PREPARE refused",
                                    "rc_server_destroy", "the link from ", "a new link ",
                                    "a hello from ", "a server's call was refused"};
    int is_expected = 0;
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
        is_expected |= strncmp(text, expected[i], strlen(expected[i])) == 0;
    }
    if (level == 0 && !is_expected) {
        fprintf(stderr, "the library logged an error: %s\n", text);
        exit(1);
    }
}

static void *run_actor(void *self) {
    struct actor *actor = self;
    unsigned total = 0;
    for (size_t place = 0; place < COUNT(actions); place++) {
        total += actions[place].weight;
    }
    for (int turn = 0; turn < ACTIONS; turn++) {
        size_t place = 0;
        for (uint64_t pick = roll(&actor->dice, total); pick >= actions[place].weight; place++) {
            pick -= actions[place].weight;
        }
        actions[place].act(actor);
    }
    return NULL;
}

static rc_device *roll_device(uint64_t *dice, const char *name, bool splits_gets) {
    static const char *const choices[][3] = {
        {"cautious_verbs", "off", "on"}, {"pool_size", "1024", "0"}, {"pool_warm", "2", "0"},
        {"pool_idle_ms", "50", "1"},     {"spin_us", "0", "200"},
    };
    const char *settings[2 * COUNT(choices) + 3] = {"split_gets", splits_gets ? "on" : "off"};
    for (size_t place = 0; place < COUNT(choices); place++) {
        settings[2 + 2 * place] = choices[place][0];
        settings[3 + 2 * place] = choices[place][1 + one_in(dice, 3)];
    }
    rc_device *device = open_device(name, settings);
    OK(rc_device_set_log_sink(device, read_line, NULL));
    return device;
}

static void open_world(struct world *world, uint64_t *dice) {
    world->splits_gets = one_in(dice, 2);
    world->server_device = roll_device(dice, server_device(), world->splits_gets);
    world->client_device = roll_device(dice, client_device(), false);
    world->limits = default_limits();
    if (one_in(dice, 2)) {
        world->limits.max_sessions = 4 + (uint32_t)roll(dice, 8);
        world->limits.max_staging_bytes = LARGEST + roll(dice, LARGEST);
        world->limits.max_ready_slots = 2 + (uint32_t)roll(dice, 3);
    }
    OK(rc_server_create(world->server_device, &world->limits, &world->server));
    OK(rc_server_create(world->server_device, &world->limits, &world->stranger));
    rc_server_set_terminal_notify(world->server, count_end, world);
    rc_server_set_log_sink(world->server, read_line, NULL);
    OK(rc_table_create(NULL, &world->table));
    rc_ring_opts small = {.struct_size = sizeof small, .capacity = 8, .lifetime_ms = 5};
    OK(rc_ring_create(&small, &world->small_ring));
}

static void check_all_is_back(struct world *world) {
    rc_cancel_all(world->server);
    EVENTUALLY(is_idle(world->server) && stats_of(world->server).pinned_bytes == 0);
    for (uint32_t slot = 0; slot < world->limits.max_ready_slots; slot++) {
        OK(rc_try_acquire_ready(world->server));
    }
    EXPECT(rc_try_acquire_ready(world->server), RC_E_LIMIT);

    size_t size;
    rc_ring_counts counts = {.struct_size = sizeof counts};
    OK(rc_table_size(world->table, &size));
    EXPECT(size, world->table_size);
    OK(rc_ring_get_counts(world->small_ring, &counts));
    EXPECT(counts.reserved, 0);
}

/* The devices' handles go first: what was made from them keeps them open. */
static void close_world(struct world *world) {
    rc_device_destroy(world->server_device);
    rc_device_destroy(world->client_device);
    check_all_is_back(world);
    rc_server_destroy(world->server);
    rc_server_destroy(world->stranger);
    rc_table_destroy(world->table);
    rc_ring_destroy(world->small_ring);
    EXPECT(world->ended, world->opened);
}

static void play_round(uint64_t *dice, struct actor *totals) {
    struct world world = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct actor actors[ACTORS];
    pthread_t threads[ACTORS];
    open_world(&world, dice);
    for (int place = 0; place < ACTORS; place++) {
        actors[place] = (struct actor){.world = &world, .dice = roll(dice, UINT64_MAX)};
        actors[place].client = open_client(world.client_device, LARGEST);
        actors[place].spare_bytes = map_bytes(LARGEST);
        threads[place] = start_thread(run_actor, &actors[place]);
    }
    for (int place = 0; place < ACTORS; place++) {
        join_thread(threads[place]);
        close_client(&actors[place].client);
        munmap(actors[place].spare_bytes, LARGEST);
        totals->sessions += actors[place].sessions;
        totals->transfers += actors[place].transfers;
        totals->streams += actors[place].streams;
        totals->token_transfers += actors[place].token_transfers;
        totals->link_operations += actors[place].link_operations;
    }
    close_world(&world);
}

int main(int argc, char **argv) {
    uint64_t seed = argument(argc, argv, 1, 1), dice = seed;
    double until = seconds() + (double)argument(argc, argv, 2, 3);
    printf("seed %" PRIu64 "\n", seed);
    fflush(stdout);

    struct actor totals = {0};
    /* librdmacm never closes a device that it has used, so its descriptors belong to the baseline. */
    if (!strncmp(server_device(), "rxe", 3)) {
        alarm(ROUND_SECONDS);
        play_round(&dice, &totals);
    }
    size_t before = descriptors_and_threads();
    unsigned rounds = 0;
    for (; rounds == 0 || seconds() < until; rounds++) {
        alarm(ROUND_SECONDS);
        play_round(&dice, &totals);
        EVENTUALLY(descriptors_and_threads() == before);
        EXPECT(process_bytes("VmPin:"), 0);
    }
    printf("%u rounds, %u actions, %u sessions, %u transfers (%u streamed), %u by token and "
           "%u link operations checked\n",
           rounds, rounds * ACTORS * ACTIONS, totals.sessions, totals.transfers, totals.streams,
           totals.token_transfers, totals.link_operations);
    CHECK(totals.transfers > totals.streams && totals.streams > 0);
    CHECK(totals.token_transfers > 0 && totals.link_operations > 0);
}
