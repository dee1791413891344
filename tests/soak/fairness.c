/* One principal stays at all its limits, with every session stalled in READY, and keeps asking for
 * more. Another's sessions must all succeed, and take about as long as they do alone. */
#include "soak.h"
#include <inttypes.h>

/* Turns alone and beside the hog alternate, so that the host's other load falls on both. */
enum { TURNS = 6, SESSIONS_A_TURN = 2000, SAMPLES = TURNS * SESSIONS_A_TURN };

static rc_server *server;
static atomic_bool hog_wanted, hog_is_full;

/* A PUT from this adapter's own address, which nobody ever writes. */
static int stall_one(rc_queue *queue, uint64_t *dice, rc_prepare_resp *prepared) {
    rc_device_opts limits = default_limits();
    rc_prepare_req request = {.principal = owner_of(2), .op = RC_OP_PUT, .cookie = 1};
    request.size = limits.max_user_staging_bytes / limits.max_user_qps;
    request.client_psn = (uint32_t)roll(dice, 1 << 24);
    int status = rc_prepare(server, &request, prepared);
    if (status == RC_OK) {
        rc_ready_req ready = {request.principal, id_of(prepared), 1, .client_qpn = 0xfffffe};
        OK(rc_finish_prepare(server, ready.session_id, 1));
        OK(rc_ready_start(server, &ready, queue, 0));
    }
    return status;
}

static void *run_hog(void *dice) {
    rc_queue *queue;
    rc_prepare_resp newest;
    OK(rc_queue_create(&queue));
    for (unsigned refusals = 0; hog_wanted;) {
        int status = stall_one(queue, dice, &newest);
        if (status != RC_OK) {
            EXPECT(status, RC_E_LIMIT);
            hog_is_full = true;
            if (++refusals % 16 == 0) {
                rc_cancel(server, id_of(&newest), owner_of(2));
            }
            pause_us(100);
        }
    }
    OK(rc_cancel_principal(server, owner_of(2), NULL));
    rc_queue_destroy(queue);
    return NULL;
}

static void time_sessions(struct client *client, uint64_t *dice, double *times) {
    for (int session = 0; session < SESSIONS_A_TURN; session++) {
        struct object object = {session % 2, client->size, roll_key(dice, 1)};
        double start = seconds();
        OK(move_object(server, client, object));
        times[session] = (seconds() - start) * 1e6;
    }
}

static int compare(const void *one, const void *other) {
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

static void sort_and_print(const char *when, double *times) {
    qsort(times, SAMPLES, sizeof *times, compare);
    printf("  %s: median %.0f us, 99th percentile %.0f us\n", when, times[SAMPLES / 2],
           times[SAMPLES / 100 * 99]);
}

void soak_fairness(void) {
    static double alone[SAMPLES], beside[SAMPLES];
    puts("4 KiB sessions beside a principal at its limits");
    server = open_server(default_limits(), NULL);
    struct client client = open_lone_client(4 * KIB);
    uint64_t dice = 1, hog_dice = 2;
    for (int turn = 0; turn < TURNS; turn++) {
        time_sessions(&client, &dice, alone + turn * SESSIONS_A_TURN);
        hog_wanted = true;
        hog_is_full = false;
        pthread_t hog = start_thread(run_hog, &hog_dice);
        EVENTUALLY(hog_is_full);
        time_sessions(&client, &dice, beside + turn * SESSIONS_A_TURN);
        hog_wanted = false;
        join_thread(hog);
        EVENTUALLY(is_idle(server));
    }
    printf("  the hog was refused %" PRIu64 " times, and the other never\n",
           stats_of(server).refusals.max_user_qps);
    sort_and_print("alone ", alone);
    sort_and_print("beside", beside);
    judge("median, as a multiple of that alone", beside[SAMPLES / 2] / alone[SAMPLES / 2], 1.5);
    close_client(&client);
    rc_server_destroy(server);
}
