/* An event loop beside blocking threads, and a GET from a region beside a staged one. */
#include "../tests/rig.h"
#include "report.h"
#include <pthread.h>

enum { AT_ONCE = 1000, THREADS = 16, SMALL = 4096, LARGE = 4 << 20, ROUNDS = 15 };

static struct rig rig;
static rc_queue *queue;
static uint8_t object[LARGE];
static struct flow flows[AT_ONCE];

static void *serve_blocking(void *first) {
    for (struct flow *flow = first; flow < flows + AT_ONCE; flow += THREADS) {
        rc_ready_resp final;
        *flow = flow_begin(&rig, RC_OP_GET, (size_t)(flow - flows) * SMALL, SMALL);
        OK(rc_prepare(rig.server, &flow->request, &flow->reply));
        flow_publish(&rig, flow, object);
        flow_connect(flow);
        OK(rc_ready_transfer(rig.server, &flow->ready, &final));
        OK(rc_finish_final(rig.server, id_of(flow)));
        flow_finish(flow, &final);
    }
    return NULL;
}

static void on_blocking_threads(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&threads[i], NULL, serve_blocking, &flows[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void on_one_loop(void) {
    for (size_t tag = 0; tag < AT_ONCE; tag++) {
        rc_prepare_opts opts = {.struct_size = sizeof opts, .tag = tag, .queue = queue};
        flows[tag] = flow_begin(&rig, RC_OP_GET, tag * SMALL, SMALL);
        OK(rc_prepare_start(rig.server, &flows[tag].request, &opts));
    }
    for (size_t ended = 0, count; ended < AT_ONCE;) {
        rc_event events[256];
        OK(rc_queue_wait(queue, -1, events, 256, &count));
        for (rc_event *event = events; event < events + count; event++) {
            struct flow *flow = &flows[event->tag];
            OK(event->status);
            if (event->kind == RC_EVENT_PREPARED) {
                flow->reply = *event->detail.prepared;
                flow_publish(&rig, flow, object);
                flow_connect(flow);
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

static double sessions_a_second(void (*run)(void)) {
    double start = now_us();
    run();
    return AT_ONCE * 1e6 / (now_us() - start);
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

int main(void) {
    rig = rig_open(roomy_opts(), LARGE);
    memset(object, 7, sizeof object);
    rc_region *cache;
    OK(rc_region_create(rig.device, object, LARGE, RC_REGION_READ_ONLY, &cache));
    OK(rc_queue_create(&queue));
    for (int i = 0; i < ROUNDS; i++) {
        double loop = sessions_a_second(on_one_loop);
        double threads = sessions_a_second(on_blocking_threads);
        report("1,000 GETs at once on one loop / 16 blocking threads", "1/s", loop, threads,
               MORE_IS_BETTER, 1);
    }
    for (int i = 0; i < ROUNDS; i++) {
        double direct = time_outside_the_transfer(cache);
        double staged = time_outside_the_transfer(NULL);
        report("4 MiB GET outside the transfer: from a region / staged", "us", direct, staged,
               LESS_IS_BETTER, 5);
    }
    CHECK(!memcmp(rig.bytes, object, LARGE));
    OK(rc_region_destroy(cache));
    rig_close(&rig);
    rc_queue_destroy(queue);
    return 0;
}
