/* A server is filled to its limits of sessions and transfers, at the defaults and at ten times
 * them. A session must cost about the same. Objects are small, as few hosts have 40 GiB. */
#include "soak.h"

#define OBJECT_BYTES (16 * KIB)
#define REPEATS 5

struct flow {
    struct object object;
    rc_client_transfer *transfer;
    rc_prepare_resp prepared;
};

struct load {
    rc_server *server;
    rc_queue *queue;
    struct client client;
    struct flow *flows;
};

/* For each session. The time is the CPU's, on all threads and at both ends. */
struct cost {
    double microseconds, kib;
};

static void open_flow(struct load *load, uint32_t place, uint64_t *dice) {
    struct flow *flow = &load->flows[place];
    rc_prepare_req request;
    flow->object = (struct object){place % 2, OBJECT_BYTES, roll_key(dice, 1)};
    if (flow->object.op == RC_OP_PUT) {
        write_object(load->client.bytes + place * OBJECT_BYTES, OBJECT_BYTES, flow->object.key);
    }
    OK(rc_client_begin(load->client.handle, flow->object.op, place * OBJECT_BYTES, OBJECT_BYTES,
                       &flow->transfer, &request));
    request.principal = owner_of(1);
    OK(rc_prepare(load->server, &request, &flow->prepared));
    OK(publish(load->server, id_of(&flow->prepared), flow->object));
}

static void start_flow(struct load *load, uint32_t place) {
    rc_ready_req ready;
    OK(rc_client_connect(load->flows[place].transfer, &load->flows[place].prepared, &ready));
    ready.principal = owner_of(1);
    OK(rc_ready_start(load->server, &ready, load->queue, place));
}

static void finish_next_flow(struct load *load) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(load->queue, -1, &event, 1, &count));
    OK(event.status);
    struct flow *flow = &load->flows[event.tag];
    struct client part = {.bytes = load->client.bytes + event.tag * OBJECT_BYTES};
    OK(store_and_finish(load->server, id_of(&flow->prepared), flow->object));
    finish_transfer(&part, flow->object, flow->transfer, event.detail.ready);
    rc_client_transfer_destroy(flow->transfer);
}

static struct cost measure(uint32_t times) {
    rc_device_opts limits = default_limits();
    limits.max_user_sessions = limits.max_sessions *= times;
    limits.max_user_qps = limits.max_qps *= times;
    limits.max_user_staging_bytes = limits.max_staging_bytes *= times;
    limits.max_ready_slots *= times;
    uint32_t sessions = limits.max_sessions, at_once = limits.max_ready_slots;
    struct load load = {open_server(limits, NULL), .flows = calloc(sessions, sizeof(struct flow))};
    load.client = open_lone_client(sessions * OBJECT_BYTES);
    OK(rc_queue_create(&load.queue));

    uint64_t dice = times;
    double heap = heap_bytes();
    clock_t start = clock();
    for (uint32_t place = 0; place < sessions; place++) {
        open_flow(&load, place, &dice);
    }
    double bytes = heap_bytes() - heap + (double)stats_of(load.server).pinned_bytes;
    rc_prepare_req one_more = {.size = 1};
    EXPECT(rc_prepare(load.server, &one_more, &(rc_prepare_resp){0}), RC_E_LIMIT);
    for (uint32_t place = 0; place < sessions + at_once; place++) {
        if (place >= at_once) {
            finish_next_flow(&load);
        }
        if (place < sessions) {
            start_flow(&load, place);
        }
    }
    CHECK(is_idle(load.server));
    rc_server_destroy(load.server);
    double cpu_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

    rc_queue_destroy(load.queue);
    close_client(&load.client);
    free(load.flows);
    return (struct cost){cpu_seconds * 1e6 / sessions, bytes / KIB / sessions};
}

void soak_scale(void) {
    puts("Ten times the default limits");
    struct cost best[2];
    for (int run = 0; run < 2 * REPEATS; run++) {
        struct cost cost = measure(run % 2 ? 10 : 1);
        if (run < 2 || cost.microseconds < best[run % 2].microseconds) {
            best[run % 2] = cost;
        }
    }
    printf("  a 16 KiB session takes %.0f us and %.1f KiB at the defaults, and %.0f us and %.1f KiB"
           " at ten times\n", best[0].microseconds, best[0].kib, best[1].microseconds, best[1].kib);
    judge("time for each, as a multiple", best[1].microseconds / best[0].microseconds, 1.5);
    judge("memory for each, as a multiple", best[1].kib / best[0].kib, 1.1);
}
