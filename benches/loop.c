/* An event loop beside blocking threads, and a GET from a region beside a staged or streamed one. */
#include "../tests/rig.h"
#include "report.h"
#include <poll.h>
#include <pthread.h>

enum { SESSIONS = 1000, MAX_THREADS = 16, SMALL = 4096, LARGE = 4 << 20, ROUNDS = 15 };

static struct rig rig;
static rc_queue *queue;
static uint8_t object[LARGE];
static struct flow flows[SESSIONS];

/* The sessions of one measurement. */
static uint8_t op;
static size_t threads;

static void begin(size_t place) { flows[place] = flow_begin(&rig, op, place * SMALL, SMALL); }

static void publish(struct flow *flow) {
    flow_publish(&rig, flow, op == RC_OP_GET ? object : NULL);
    flow_connect(flow);
}

static void *serve_blocking(void *first) {
    for (struct flow *flow = first; flow < flows + SESSIONS; flow += threads) {
        rc_ready_resp final;
        begin((size_t)(flow - flows));
        OK(rc_prepare(rig.server, &flow->request, &flow->reply));
        publish(flow);
        OK(rc_ready_transfer(rig.server, &flow->ready, &final));
        OK(rc_finish_final(rig.server, id_of(flow)));
        flow_finish(flow, &final);
    }
    return NULL;
}

static void on_blocking_threads(size_t count) {
    pthread_t started[MAX_THREADS];
    threads = count;
    for (size_t i = 0; i < threads; i++) {
        CHECK(pthread_create(&started[i], NULL, serve_blocking, &flows[i]) == 0);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(started[i], NULL);
    }
}

/* It sleeps on the queue's descriptor, as a gateway's loop does. */
static void on_one_loop(size_t in_flight) {
    struct pollfd watched = {.events = POLLIN};
    OK(rc_queue_fd(queue, &watched.fd));
    for (size_t begun = 0, ended = 0, count; ended < SESSIONS;) {
        for (; begun < SESSIONS && begun - ended < in_flight; begun++) {
            rc_prepare_opts opts = {.struct_size = sizeof opts, .tag = begun, .queue = queue};
            begin(begun);
            OK(rc_prepare_start(rig.server, &flows[begun].request, &opts));
        }
        rc_event events[256];
        CHECK(poll(&watched, 1, -1) == 1);
        OK(rc_queue_wait(queue, 0, events, 256, &count));
        for (rc_event *event = events; event < events + count; event++) {
            struct flow *flow = &flows[event->tag];
            OK(event->status);
            if (event->kind == RC_EVENT_PREPARED) {
                flow->reply = *event->detail.prepared;
                publish(flow);
                OK(rc_ready_start(rig.server, &flow->ready, queue, event->tag));
            } else if (event->kind == RC_EVENT_READY) {
                OK(rc_finish_final(rig.server, id_of(flow)));
                flow_finish(flow, event->detail.ready);
            } else {
                ended++;
            }
        }
    }
}

static double sessions_a_second(void (*run)(size_t), size_t at_once) {
    double start = now_us();
    run(at_once);
    return SESSIONS * 1e6 / (now_us() - start);
}

static void compare_loop(size_t in_flight, size_t thread_count, double target) {
    char figure[100];
    snprintf(figure, sizeof figure, "4 KiB %s: one loop with %zu in flight / %zu blocking",
             op == RC_OP_GET ? "GETs" : "PUTs", in_flight, thread_count);
    for (int i = 0; i < ROUNDS; i++) {
        double loop = sessions_a_second(on_one_loop, in_flight);
        double blocking = sessions_a_second(on_blocking_threads, thread_count);
        report(figure, "1/s", loop, blocking, MORE_IS_BETTER, target);
    }
}

/* The gateway's time for one large GET, in every call but READY. */
static double time_outside_the_transfer(rc_region *cache) {
    struct flow flow = flow_begin(&rig, RC_OP_GET, 0, LARGE);
    rc_range source = {cache, 0, LARGE};
    rc_prepare_opts opts = {
        .struct_size = sizeof opts, .queue = queue, .source = &source, .source_count = cache != NULL};
    rc_ready_resp final;
    rc_event ended;
    size_t count;
    double start = now_us();
    OK(rc_prepare_ex(rig.server, &flow.request, &opts, &flow.reply));
    flow_publish(&rig, &flow, cache ? NULL : object);
    double before = now_us() - start;
    flow_connect(&flow);
    OK(rc_ready_transfer(rig.server, &flow.ready, &final));
    start = now_us();
    OK(rc_finish_final(rig.server, id_of(&flow)));
    OK(rc_queue_wait(queue, -1, &ended, 1, &count));
    double after = now_us() - start;
    flow_finish(&flow, &final);
    return before + after;
}

/* The whole of one large GET from a region: in one write, or streamed in windows of this size. */
static double time_from_a_region(rc_region *cache, size_t window_size) {
    struct flow flow = flow_begin(&rig, RC_OP_GET, 0, LARGE);
    rc_range source = {cache, 0, LARGE};
    rc_prepare_opts opts = {.struct_size = sizeof opts, .queue = queue, .source = &source};
    opts.source_count = window_size == 0;
    opts.flags = window_size ? RC_PREPARE_STREAM : 0;
    double start = now_us();
    OK(rc_prepare_ex(rig.server, &flow.request, &opts, &flow.reply));
    flow_publish(&rig, &flow, NULL);
    flow_connect(&flow);
    OK(rc_ready_start(rig.server, &flow.ready, queue, 0));
    for (size_t offset = 0; window_size && offset < LARGE; offset += window_size) {
        size_t len = LARGE - offset < window_size ? LARGE - offset : window_size;
        rc_window window = {offset, len, cache, offset, NULL};
        OK(rc_session_write_start(rig.server, id_of(&flow), &window, 1, queue, 0));
    }
    for (rc_event event = {0}; event.kind != RC_EVENT_SESSION_ENDED;) {
        OK(rc_queue_wait(queue, -1, &event, 1, &(size_t){0}));
        OK(event.status);
        if (event.kind == RC_EVENT_READY) {
            OK(rc_finish_final(rig.server, id_of(&flow)));
            flow_finish(&flow, event.detail.ready);
        }
    }
    return now_us() - start;
}

int main(void) {
    rig = rig_open(roomy_opts(), LARGE);
    memset(object, 7, sizeof object);
    rc_region *cache;
    OK(rc_region_create(rig.device, object, LARGE, RC_REGION_READ_ONLY, &cache));
    OK(rc_queue_create(&queue));
    static const size_t in_flight[] = {1, 4, 16, 256};
    for (size_t i = 0; i < 8; i++) {
        op = i < 4 ? RC_OP_GET : RC_OP_PUT;
        compare_loop(in_flight[i % 4], 1, 0.8);
    }
    op = RC_OP_GET;
    compare_loop(SESSIONS, MAX_THREADS, 1);
    for (int i = 0; i < ROUNDS; i++) {
        double direct = time_outside_the_transfer(cache);
        double staged = time_outside_the_transfer(NULL);
        report("4 MiB GET outside the transfer: from a region / staged", "us", direct, staged,
               LESS_IS_BETTER, 5);
    }
    for (int i = 0; i < ROUNDS; i++) {
        double whole = time_from_a_region(cache, 0);
        report("4 MiB GET: streamed in windows of 1,000,003 B / whole", "us",
               time_from_a_region(cache, 1000003), whole, LESS_IS_BETTER, 0);
        report("4 MiB GET: streamed in windows of 70,001 B / whole", "us",
               time_from_a_region(cache, 70001), whole, LESS_IS_BETTER, 0);
    }
    CHECK(!memcmp(rig.bytes, object, LARGE));
    OK(rc_region_destroy(cache));
    rig_close(&rig);
    rc_queue_destroy(queue);
    return 0;
}
