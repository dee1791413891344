/* Times one load on links between two processes, and prints the microseconds for each item.
 *
 *   bench-link LOAD SIZE BATCH ROUNDS [IN_FLIGHT [LINKS [BUSY]]]
 *
 * A round is one operation on BATCH items of SIZE bytes, and IN_FLIGHT rounds overlap. LOAD is
 * write, read, send, has, get or put; or ping or tell, for half of a message's round trip with or
 * without send completions. A batch runs backwards through memory, so each item is a work request
 * of its own.
 *
 * LINKS are open, with one listener and one queue at each end. The rounds take turns on BUSY of
 * them, which is all by default. */
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../report.h"
#include "ends.h"

static struct end end;
static size_t size, batch, links, busy;
static rc_remote *remotes[MAX_LINKS];
static rc_transfer transfers[RC_MAX_KEYS];
static rc_range ranges[RC_MAX_KEYS];
static rc_bytes keys[RC_MAX_KEYS];
static uint32_t ids[RC_MAX_KEYS];
static rc_layout *layout;

static const rc_transfer *transfers_on(size_t link) {
    for (size_t at = 0; at < batch && transfers[at].remote != remotes[link]; at++) {
        transfers[at].remote = remotes[link];
    }
    return transfers;
}

static void start_write(size_t link) {
    OK(rc_link_write(end.links[link], transfers_on(link), batch, NULL, 0));
}

static void start_read(size_t link) {
    OK(rc_link_read(end.links[link], transfers_on(link), batch, NULL, 0));
}

static void start_send(size_t link) { send_bytes(&end, end.links[link], STREAM, size); }
static void start_ping(size_t link) { send_bytes(&end, end.links[link], PING, size); }

static void start_tell(size_t link) {
    OK(rc_link_tell(end.links[link], TOLD, (rc_bytes){end.memory, size}));
}

static void start_has(size_t link) { OK(rc_blocks_has(end.links[link], keys, batch, NULL, 0)); }

static void start_get(size_t link) {
    OK(rc_blocks_get(end.links[link], keys, layout, ids, batch, NULL, 0));
}

static void start_put(size_t link) {
    OK(rc_blocks_put(end.links[link], keys, layout, ids, batch, NULL, 0));
}

static const struct load {
    const char *name;
    void (*start)(size_t link);
    uint32_t ends_with;
} loads[] = {
    {"write", start_write, RC_EVENT_COMPLETED}, {"read", start_read, RC_EVENT_COMPLETED},
    {"send", start_send, RC_EVENT_COMPLETED},   {"ping", start_ping, RC_EVENT_MESSAGE},
    {"has", start_has, RC_EVENT_BLOCKS_DONE},   {"get", start_get, RC_EVENT_BLOCKS_DONE},
    {"put", start_put, RC_EVENT_BLOCKS_DONE},   {"tell", start_tell, RC_EVENT_MESSAGE},
};

static const rc_event *await(uint32_t kind) {
    const rc_event *event;
    while ((event = next_event(&end))->kind != kind) {
    }
    return event;
}

static void open_link(const char *address, size_t link) {
    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES};
    OK(rc_link_create(end.device, end.queue, address, &opts, link, &end.links[link]));
    const rc_message_info *offer = await(RC_EVENT_MESSAGE)->detail.message;
    OK(rc_link_import(end.links[link], offer->header, &remotes[link]));
    rc_message_destroy(offer->message);
    OK(rc_layout_expose(layout, end.links[link], RC_ACCESS_READ | RC_ACCESS_WRITE));
}

static void connect_to(const char *address) {
    rc_layout_shape shape = {.struct_size = sizeof shape, .blocks = batch, .layer_bytes = size};
    OK(rc_layout_create(&shape, &(rc_range){end.region, 0, end.bytes}, 1, &layout));
    for (size_t link = 0; link < links; link++) {
        open_link(address, link);
    }
    for (size_t at = 0; at < batch; at++) {
        ids[at] = batch - 1 - at;
        keys[at] = (rc_bytes){&ids[at], sizeof *ids};
        ranges[at] = (rc_range){end.region, ids[at] * size, size};
        transfers[at] = (rc_transfer){&ranges[at], 1, NULL, ids[at] * size};
    }
}

static void run(const struct load *load, size_t rounds, size_t in_flight) {
    for (size_t started = 0, ended = 0; ended < rounds; ended++) {
        for (; started < rounds && started < ended + in_flight; started++) {
            load->start(started % busy);
        }
        const rc_event *event = await(load->ends_with);
        if (event->kind == RC_EVENT_MESSAGE) {
            rc_message_destroy(event->detail.message->message);
        }
        for (size_t at = 0; event->kind == RC_EVENT_BLOCKS_DONE && at < batch; at++) {
            EXPECT(event->detail.blocks->keys[at].verdict, RC_KEY_DONE);
        }
    }
}

static double time_link(const struct load *load, size_t rounds, size_t in_flight) {
    int pipe_ends[2];
    CHECK(pipe(pipe_ends) == 0);
    bool is_peer = fork() == 0;
    end = open_end(is_peer ? server_device() : client_device(), size * batch);
    if (is_peer) {
        serve(&end, pipe_ends[1]);
        _exit(0);
    }
    char address[64] = {0};
    close(pipe_ends[1]);
    CHECK(read(pipe_ends[0], address, sizeof address - 1) > 0);
    connect_to(address);
    run(load, rounds / 10 + busy, in_flight);
    double start = now_us();
    run(load, rounds, in_flight);
    double took = now_us() - start;
    for (size_t link = 0; link < links; link++) {
        OK(rc_link_close(end.links[link], 0));
        await(RC_EVENT_LINK_CLOSED);
    }
    return load->ends_with == RC_EVENT_MESSAGE ? took / 2 : took;
}

int main(int argc, char **argv) {
    CHECK(argc >= 5 && argc <= 8);
    size = strtoul(argv[2], NULL, 10);
    batch = strtoul(argv[3], NULL, 10);
    size_t rounds = strtoul(argv[4], NULL, 10);
    size_t in_flight = argc > 5 ? strtoul(argv[5], NULL, 10) : 1;
    CHECK(size > 0 && batch > 0 && batch <= RC_MAX_KEYS && rounds > 0 && in_flight > 0);
    links = argc > 6 ? strtoul(argv[6], NULL, 10) : 1;
    busy = argc > 7 ? strtoul(argv[7], NULL, 10) : links;
    CHECK(busy > 0 && busy <= links && links <= MAX_LINKS);
    double took = 0;
    for (size_t at = 0; at < sizeof loads / sizeof *loads; at++) {
        if (strcmp(argv[1], loads[at].name) == 0) {
            took = time_link(&loads[at], rounds, in_flight);
        }
    }
    int status;
    CHECK(took > 0 && wait(&status) > 0 && status == 0);
    printf("%g\n", took / (double)(rounds * batch));
}
