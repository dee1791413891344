/* The time that a gateway's thread spends in the library for a session, on Soft-RoCE. rcgate and
 * the baselines take turns, and the figures are medians.
 *
 * The client uses plain verbs and a new QP each time. For a PUT it writes as soon as it has sent
 * READY. Soft-RoCE sends inside the client's own call, so a large PUT's total omits part of
 * the transfer. */
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../tests/check.h"
#include "../report.h"
#include "verbs.h"
#include "baseline.h"

enum { KIB = 1 << 10, MIB = 1 << 20, LARGEST = 4 * MIB, MAX_ROUNDS = 61 };
enum { OURS, PER_SESSION, FLOOR, CONTENDERS };

/* SET_UP is every call but READY. VERBS are the calling thread's kernel control calls, which on a
 * NIC are firmware commands. WITH_BACKGROUND adds the CPU time of the library's own threads. */
enum figure { TOTAL, SET_UP, VERBS, WITH_BACKGROUND, FIGURES };

static struct contender contenders[CONTENDERS];
static struct adapter client;
static double samples[CONTENDERS][FIGURES][MAX_ROUNDS];
static _Thread_local unsigned verb_count;

/* Stands in for libc's, to count libibverbs' calls. */
int ioctl(int fd, unsigned long request, ...) {
    enum { RDMA_IOCTL_MAGIC = 0x1b };
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    verb_count += _IOC_TYPE(request) == RDMA_IOCTL_MAGIC;
    return (int)syscall(SYS_ioctl, fd, request, argument);
}

/* Makes one of the contender's calls, and adds what it took to `cost`. */
#define TIMED(call, ...)                                                                           \
    do {                                                                                           \
        verb_count = 0;                                                                            \
        double start = now_us();                                                                   \
        EXPECT(gateway->call(gateway->server, __VA_ARGS__), RC_OK);                                \
        cost[TOTAL] += now_us() - start;                                                           \
        cost[VERBS] += verb_count;                                                                 \
    } while (0)

static uint8_t pattern(size_t at, uint32_t seed) {
    return (uint8_t)((at * 2654435761u + seed) >> 13);
}

static void fill(uint8_t *bytes, const rc_prepare_req *request) {
    for (size_t at = 0; at < request->size; at++) {
        bytes[at] = pattern(at, request->cookie);
    }
}

static void verify(const uint8_t *bytes, const rc_prepare_req *request) {
    for (size_t at = 0; at < request->size; at++) {
        EXPECT(bytes[at], pattern(at, request->cookie));
    }
}

/* Runs one session and adds its figures to `cost`. A PSN of 0 in the request means a random one. */
static void run_session(struct contender *gateway, rc_prepare_req request, double cost[FIGURES]) {
    const rc_str_in none = {0};
    const bool get = request.op == RC_OP_GET;
    struct queues queues = new_queues(&client, false);
    char token[89];
    write_token(token, &queues);
    request.client_token = (rc_str_in){token, 88};
    request.target = (rc_str_in){"/bucket/key?versionId=7", 23};
    request.cookie = 1 + (uint32_t)random();
    request.client_psn = request.client_psn ? request.client_psn : 1 + random() % 0xffffff;

    double at_start = cost[TOTAL];
    rc_prepare_resp reply;
    TIMED(prepare, &request, &reply);
    rc_str_in id = {reply.session_id, reply.session_len};
    if (get) {
        rc_staging_lease lease;
        TIMED(borrow_staging, id, &lease);
        fill(lease.buf, &request);
        TIMED(finish_staging, lease, 1, request.size, none, none);
    } else {
        fill(client.region->addr, &request);
    }
    TIMED(finish_prepare, id, 1);

    uint32_t qpn;
    union ibv_gid server_gid;
    read_token(reply.reply_token, &qpn, &server_gid);
    to_rtr(&queues, server_gid, reply.server_qpn, reply.server_psn);
    to_rts(&queues, request.client_psn);
    if (get) {
        post_receive(&queues);
    } else {
        post_write(&queues, client.region, request.size, reply.staging_addr, reply.staging_rkey,
                   request.cookie);
    }
    rc_ready_req ready = {request.principal, id, request.cookie, queues.qp->qp_num,
                          (uintptr_t)client.region->addr, client.region->rkey};
    rc_ready_resp final;
    double before_ready = cost[TOTAL];
    TIMED(ready_transfer, &ready, &final);
    double wire = cost[TOTAL] - before_ready;
    await_success(&queues, 50);

    if (get) {
        verify(client.region->addr, &request);
        TIMED(finish_final, id);
    } else {
        rc_put_view view;
        TIMED(get_put_data, id, &view);
        verify(view.buf, &request);
        TIMED(finish_put, view, 1, none, none);
    }
    cost[SET_UP] += cost[TOTAL] - at_start - wire;
    free_queues(&queues);
}

static void keep(int contender, int round, const double cost[FIGURES], int sessions) {
    for (int figure = 0; figure < FIGURES; figure++) {
        samples[contender][figure][round] = cost[figure] / sessions;
    }
}

static void report_time(const char *load, const char *what, enum figure figure, int rounds,
                        int baseline, double target) {
    char name[100];
    snprintf(name, sizeof name, "%s: %s", load, what);
    report(name, "us", median(samples[OURS][figure], rounds),
           median(samples[baseline][figure], rounds), LESS_IS_BETTER, target);
}

static void report_totals(const char *load, int rounds, double target) {
    char name[100];
    report_time(load, "total", TOTAL, rounds, PER_SESSION, target);
    report_time(load, "total, against the floor", TOTAL, rounds, FLOOR, 0);
    snprintf(name, sizeof name, "%s: on the calling thread", load);
    report(name, "verbs", median(samples[OURS][VERBS], rounds), 2, LESS_IS_BETTER, 1);
}

/* Sessions of two principals, with a pause after each. */
static void spaced(const char *load, uint8_t op, size_t size, int rounds, double total_target,
                   double set_up_target) {
    enum { WARM_UP = 3 };
    for (int round = -WARM_UP; round < rounds; round++) {
        for (int contender = 0; contender < CONTENDERS; contender++) {
            double cost[FIGURES] = {0};
            rc_prepare_req request = {.principal = {{1 + (round & 1)}}, .op = op, .size = size};
            run_session(&contenders[contender], request, cost);
            keep(contender, round < 0 ? 0 : round, cost, 1);
            usleep(3000);
        }
    }
    report_totals(load, rounds, total_target);
    report_time(load, "set-up", SET_UP, rounds, PER_SESSION, set_up_target);
}

/* Each session is a byte over a size class that nothing has used, so no buffer is ready unless the
 * gateway has warmed that size. */
static void cold(const char *load, uint8_t op, bool is_warmed) {
    int round = 0;
    for (size_t class = 80 * KIB; class < MIB; round++) {
        if (is_warmed) {
            EXPECT(rc_server_warm(contenders[OURS].server, op, class + 1, 1), RC_OK);
            usleep(10000);
        }
        for (int contender = OURS; contender <= PER_SESSION; contender++) {
            double cost[FIGURES] = {0};
            run_session(&contenders[contender], (rc_prepare_req){.op = op, .size = class + 1}, cost);
            keep(contender, round, cost, 1);
            usleep(10000);
        }
        class += ((size_t)1 << (63 - __builtin_clzll(class))) / 4;
    }
    report_time(load, "total", TOTAL, round, PER_SESSION, 1);
    /* The baseline pairs in READY, so its set-up leaves out a verb or two that ours has. */
    report_time(load, "set-up", SET_UP, round, PER_SESSION, 0);
}

static double background_cpu_us(void) {
    struct timespec all, own;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    return (double)(all.tv_sec - own.tv_sec) * 1e6 + (double)(all.tv_nsec - own.tv_nsec) / 1e3;
}

/* 4 KiB GETs with no pause, each for another principal. */
static void back_to_back(const char *load, uint32_t psn, double target, double background_target) {
    enum { ROUNDS = 7, PRINCIPALS = 100 };
    for (int round = 0; round < ROUNDS; round++) {
        for (int contender = 0; contender < CONTENDERS; contender++) {
            double cost[FIGURES] = {0}, start = background_cpu_us();
            for (uint8_t owner = 0; owner < PRINCIPALS; owner++) {
                rc_prepare_req request = {
                    .principal = {{owner}}, .op = RC_OP_GET, .size = 4 * KIB, .client_psn = psn};
                run_session(&contenders[contender], request, cost);
            }
            usleep(50000); /* Work that was put off still counts. */
            cost[WITH_BACKGROUND] = cost[TOTAL] + background_cpu_us() - start;
            keep(contender, round, cost, PRINCIPALS);
        }
    }
    report_totals(load, ROUNDS, target);
    report_time(load, "with background CPU", WITH_BACKGROUND, ROUNDS, PER_SESSION,
                background_target);
}

static void time_a_warm_pool(void) {
    spaced("4 KiB GET", RC_OP_GET, 4 * KIB, MAX_ROUNDS, 1.8, 0);
    spaced("64 KiB GET", RC_OP_GET, 64 * KIB, 31, 0, 0);
    spaced("4 MiB GET", RC_OP_GET, LARGEST, 5, 0, 10);
    spaced("4 KiB PUT", RC_OP_PUT, 4 * KIB, 15, 20, 0);
    spaced("4 MiB PUT", RC_OP_PUT, LARGEST, 5, 0, 10);
    back_to_back("back to back, random PSNs", 0, 2, 1.5);
    back_to_back("back to back, fixed PSN", 1, 1, 0);
}

static void time_a_cold_pool(bool is_warmed) {
    /* The baseline has then used its heap, as a gateway that is running has. */
    for (int contender = OURS; contender <= PER_SESSION; contender++) {
        for (int turn = 0; turn < 2; turn++) {
            rc_prepare_req request = {.op = RC_OP_GET, .size = LARGEST};
            run_session(&contenders[contender], request, (double[FIGURES]){0});
        }
    }
    cold(is_warmed ? "first GETs, warmed" : "first GETs", RC_OP_GET, is_warmed);
    cold(is_warmed ? "first PUTs, warmed" : "first PUTs", RC_OP_PUT, is_warmed);
}

int main(int argc, char **argv) {
    rc_device_opts opts;
    rc_server *server;
    EXPECT(rc_device_opts_init(&opts), RC_OK);
    opts.dev_name = server_device();
    opts.gid_index = GID_INDEX;
    EXPECT(rc_server_init(&opts, &server), RC_OK);
    contenders[OURS] = (struct contender){server,            rc_prepare,        rc_borrow_staging,
                                          rc_finish_staging, rc_finish_prepare, rc_ready_transfer,
                                          rc_get_put_data,   rc_finish_put,     rc_finish_final};
    contenders[PER_SESSION] = per_session_baseline(server_device());
    contenders[FLOOR] = floor_baseline(server_device(), LARGEST);
    client = open_adapter(client_device(), LARGEST);

    if (argc > 1) {
        time_a_cold_pool(!strcmp(argv[1], "warmed"));
    } else {
        time_a_warm_pool();
    }
    rc_server_destroy(server);
}
