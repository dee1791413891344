/* One principal prepares and cancels the largest sessions that it may, in changing sizes. Another's
 * small GETs must not wait while that memory is mapped and unmapped. */
#include "soak.h"

enum { LARGE_SESSIONS = 24 };

static rc_server *server;
static atomic_bool is_churning;
static uint64_t most_pinned;

static void *run_churn(void *dice) {
    uint64_t half = default_limits().max_user_staging_bytes / 2;
    for (int turn = 0; turn < LARGE_SESSIONS; turn++) {
        rc_prepare_req request = {.principal = owner_of(2), .op = turn % 2, .cookie = 1};
        request.size = half + roll(dice, half);
        request.client_psn = (uint32_t)roll(dice, 1 << 24);
        rc_prepare_resp prepared;
        OK(rc_prepare(server, &request, &prepared));
        uint64_t pinned = stats_of(server).pinned_bytes;
        most_pinned = pinned > most_pinned ? pinned : most_pinned;
        OK(rc_cancel(server, id_of(&prepared), request.principal));
    }
    is_churning = false;
    return NULL;
}

void soak_churn(void) {
    puts("4 KiB GETs beside a principal that prepares and cancels 512 MiB to 1 GiB");
    server = open_server(default_limits(), NULL);
    struct client client = open_lone_client(4 * KIB);
    uint64_t dice = 1, churn_dice = 2;
    double worst = 0;
    is_churning = true;
    pthread_t churn = start_thread(run_churn, &churn_dice);
    while (is_churning) {
        double start = seconds();
        OK(move_object(server, &client, (struct object){RC_OP_GET, client.size, roll_key(&dice, 1)}));
        double took = seconds() - start;
        worst = took > worst ? took : worst;
        pause_us(200);
    }
    join_thread(churn);
    judge("the slowest GET, in milliseconds", worst * 1e3, 100);
    judge("pinned memory, as a multiple of that principal's quota",
          (double)most_pinned / (double)default_limits().max_user_staging_bytes, 1.25);
    close_client(&client);
    rc_server_destroy(server);
}
