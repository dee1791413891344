/* What open sessions cost a server: 10,000 idle ones, and 64 READYs whose clients never write. */
#include <pthread.h>
#include <unistd.h>

#include "../../tests/check.h"
#include "../report.h"

enum { SIZE = 4096, IDLE = 10000, STALLED = 64, ROUNDS = 301 };

static rc_client *client;

static void open_client(void) {
    static uint8_t buffer[SIZE];
    rc_config *config;
    rc_device *device;
    rc_region *region;
    EXPECT(rc_config_create(&config), RC_OK);
    EXPECT(rc_config_set(config, "devices", client_device()), RC_OK);
    EXPECT(rc_device_create(config, &device), RC_OK);
    EXPECT(rc_region_create(device, buffer, SIZE, 0, &region), RC_OK);
    EXPECT(rc_client_create(device, region, &client), RC_OK);
    rc_config_destroy(config);
}

static rc_server *open_server(void) {
    rc_device_opts opts;
    rc_server *server;
    EXPECT(rc_device_opts_init(&opts), RC_OK);
    opts.dev_name = server_device();
    opts.max_sessions = opts.max_user_sessions = opts.max_qps = opts.max_user_qps = IDLE + 1;
    opts.t_prep_ms = 3600 * 1000;
    EXPECT(rc_server_init(&opts, &server), RC_OK);
    return server;
}

static rc_str_in publish(rc_server *server, const rc_prepare_req *request, rc_prepare_resp *reply) {
    EXPECT(rc_prepare(server, request, reply), RC_OK);
    rc_str_in id = {reply->session_id, reply->session_len}, none = {0};
    if (request->op == RC_OP_GET) {
        rc_staging_lease lease;
        EXPECT(rc_borrow_staging(server, id, &lease), RC_OK);
        EXPECT(rc_finish_staging(server, lease, 1, SIZE, none, none), RC_OK);
    }
    EXPECT(rc_finish_prepare(server, id, 1), RC_OK);
    return id;
}

/* The time in the server's calls. */
static double time_get(rc_server *server) {
    rc_client_transfer *transfer;
    rc_prepare_req request;
    rc_prepare_resp reply;
    rc_ready_req ready;
    rc_ready_resp final;
    EXPECT(rc_client_begin(client, RC_OP_GET, 0, SIZE, &transfer, &request), RC_OK);
    double start = now_us();
    rc_str_in id = publish(server, &request, &reply);
    double spent = now_us() - start;
    EXPECT(rc_client_connect(transfer, &reply, &ready), RC_OK);
    start = now_us();
    EXPECT(rc_ready_transfer(server, &ready, &final), RC_OK);
    EXPECT(rc_finish_final(server, id), RC_OK);
    spent += now_us() - start;
    EXPECT(rc_client_finish(transfer, &final, NULL, 30000), RC_OK);
    rc_client_transfer_destroy(transfer);
    return spent;
}

/* `absent` is the PREPARE of a client that will send nothing. */
static void idle_sessions(rc_prepare_req absent) {
    rc_server *crowded = open_server(), *empty = open_server();
    absent.op = RC_OP_GET;
    for (int i = 0; i < IDLE; i++) {
        publish(crowded, &absent, &(rc_prepare_resp){0});
    }
    double ours[ROUNDS], baseline[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = time_get(crowded);
        baseline[round] = time_get(empty);
    }
    char name[100];
    snprintf(name, sizeof name, "%s: GET among 10,000 idle / among none", server_device());
    report(name, "times", median(ours, ROUNDS) / median(baseline, ROUNDS), 1.2, LESS_IS_BETTER, 1);
    rc_server_destroy(crowded);
    rc_server_destroy(empty);
}

struct stall {
    rc_server *server;
    rc_prepare_resp reply;
    rc_ready_req ready;
    pthread_t thread;
    double ended_us;
};

static void *wait_in_ready(void *argument) {
    struct stall *stall = argument;
    CHECK(rc_ready_transfer(stall->server, &stall->ready, &(rc_ready_resp){0}) != RC_OK);
    stall->ended_us = now_us();
    return NULL;
}

static void stalled_readys(rc_prepare_req absent) {
    static struct stall stalls[STALLED];
    rc_server *server = open_server();
    for (struct stall *stall = stalls; stall < stalls + STALLED; stall++) {
        stall->server = server;
        stall->ready.session_id = publish(server, &absent, &stall->reply);
        stall->ready.cookie = absent.cookie;
        stall->ready.client_qpn = 0x123456;
        EXPECT(pthread_create(&stall->thread, NULL, wait_in_ready, stall), 0);
    }
    sleep(1);
    double start = now_us(), cpu_start = (double)clock();
    sleep(2);
    double cpu_us = ((double)clock() - cpu_start) * 1e6 / CLOCKS_PER_SEC, end = now_us();
    rc_cancel_all(server);
    for (struct stall *stall = stalls; stall < stalls + STALLED; stall++) {
        EXPECT(pthread_join(stall->thread, NULL), 0);
        CHECK(stall->ended_us >= end);
    }
    char name[100];
    snprintf(name, sizeof name, "%s: 64 stalled READYs", server_device());
    report(name, "% core", 100 * cpu_us / (end - start), 2, LESS_IS_BETTER, 1);
    rc_server_destroy(server);
}

int main(void) {
    rc_client_transfer *transfer;
    rc_prepare_req absent;
    open_client();
    EXPECT(rc_client_begin(client, RC_OP_PUT, 0, SIZE, &transfer, &absent), RC_OK);
    stalled_readys(absent);
    idle_sessions(absent);
    rc_client_transfer_destroy(transfer);
}
