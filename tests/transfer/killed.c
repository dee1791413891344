/* A client process is killed at each point of a session. The session ends by itself and leaves
 * nothing, a PUT is whole or fails, and another client is served throughout. */
#include "remote.h"

enum moment { BEFORE_CONNECTING, BEFORE_READY, DURING_READY, MOMENTS };

static rc_server *server;
static atomic_uint ended;
static atomic_bool done;

static void count_end(void *ctx, const char *id, int outcome, uint64_t bytes) {
    (void)ctx, (void)id;
    CHECK(outcome == RC_READY_OK || bytes == 0);
    ended++;
}

/* Counts its sessions in `*sessions`. */
static void *run_bystander(void *sessions) {
    struct client client = open_lone_client(16 * KIB);
    uint64_t dice = 1;
    do {
        OK(move_object(server, &client, roll_object(&dice, 2, client.size)));
        ++*(atomic_uint *)sessions;
        pause_us(10000);
    } while (!done);
    close_client(&client);
    return NULL;
}

static void *kill_soon(void *remote) {
    pause_us(500);
    EXPECT(kill(((struct remote *)remote)->pid, SIGKILL), 0);
    return NULL;
}

static void kill_and_wait(struct remote remote) {
    EXPECT(kill(remote.pid, SIGKILL), 0);
    EXPECT(waitid(P_PID, (id_t)remote.pid, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
}

/* Gives whether the session's bytes arrived. The gateway never cancels it. */
static bool lose_client(struct object object, enum moment moment) {
    struct remote remote = start_remote();
    rc_prepare_opts brief = {.struct_size = sizeof brief, .t_prep_ms = 2000, .t_exec_ms = 300};
    rc_prepare_resp prepared;
    rc_ready_req ready;
    int status = RC_E_WIRE;
    OK(move_remote(server, remote, (struct object){object.op, KIB, object.key}, NULL));
    OK(prepare_remote(server, remote, object, &brief, &prepared));
    if (moment == BEFORE_CONNECTING) {
        kill_and_wait(remote);
    } else if (moment == BEFORE_READY) {
        OK(connect_remote(remote, &prepared, &ready));
        kill_and_wait(remote);
        status = ready_remote(server, remote, object, ready);
        CHECK(status != RC_OK || object.op == RC_OP_PUT);
    } else {
        OK(connect_remote(remote, &prepared, &ready));
        pthread_t killer = start_thread(kill_soon, &remote);
        status = ready_remote(server, remote, object, ready);
        join_thread(killer);
    }
    CHECK(status != RC_E_INTERNAL);
    end_remote(remote);
    return status == RC_OK;
}

int main(int argc, char **argv) {
    be_remote_if_asked(argc, argv);
    size_t before = descriptors_and_threads();
    server = open_server(default_limits(), (const char *[]){"pool_idle_ms", "50", NULL});
    rc_server_set_terminal_notify(server, count_end, NULL);
    atomic_uint sessions = 0;
    pthread_t bystander = start_thread(run_bystander, &sessions);

    uint64_t dice = 2;
    unsigned arrived = 0;
    for (enum moment moment = 0; moment < MOMENTS; moment++) {
        for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT; op++) {
            arrived += lose_client((struct object){op, REMOTE_BYTES, roll_key(&dice, 1)}, moment);
            sessions += 2;
        }
    }
    struct remote successor = start_remote();
    for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT; op++, sessions++) {
        OK(move_remote(server, successor, (struct object){op, REMOTE_BYTES, roll_key(&dice, 3)},
                       NULL));
    }
    end_remote(successor);
    done = true;
    join_thread(bystander);

    EVENTUALLY(is_idle(server) && stats_of(server).pinned_bytes == 0);
    rc_server_destroy(server);
    EXPECT(ended, sessions);
    EVENTUALLY(descriptors_and_threads() == before);
    EXPECT(process_bytes("VmPin:"), 0);
    printf("%d clients killed; the bytes of %u had arrived\n", 2 * MOMENTS, arrived);
}
