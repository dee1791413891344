/* Destroying a server while calls are in flight and pins are out. */
#include "world.h"

enum hold { NOTHING, LEASE, READY_PIN, VIEW, BLOCKED_READY, STARTED_READY, STARTED_PREPARE, HOLDS };

struct held {
    rc_server *server;
    enum hold hold;
    struct object object;
    rc_client_transfer *transfer;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_staging_lease lease;
    rc_put_view view;
    rc_queue *queue;
    pthread_t thread;
};

struct doomed {
    rc_server *server;
    atomic_bool gone;
    atomic_uint ended;
};

static void count_end(void *ctx, const char *id, int outcome, uint64_t bytes) {
    (void)id, (void)outcome, (void)bytes;
    struct doomed *doomed = ctx;
    CHECK(!doomed->gone);
    doomed->ended++;
}

static void *destroy_server(void *ctx) {
    struct doomed *doomed = ctx;
    rc_server_destroy(doomed->server);
    doomed->gone = true;
    return NULL;
}

static void *wait_for_put(void *ctx) {
    struct held *held = ctx;
    rc_ready_resp final;
    EXPECT(rc_ready_transfer(held->server, &held->ready, &final), RC_E_STALE);
    return NULL;
}

/* A PUT whose client never connects keeps its READY waiting. */
static void stall(struct held *held, const rc_prepare_req *request) {
    rc_wire_token token;
    OK(rc_wire_read_token(request->client_token, &token));
    held->ready = (rc_ready_req){request->principal, id_of(&held->prepared), request->cookie,
                                 .client_qpn = token.qpn};
    if (held->hold == STARTED_READY) {
        OK(rc_ready_start(held->server, &held->ready, held->queue, 0));
        return;
    }
    uint64_t before = stats_of(held->server).sessions[RC_STATE_TRANSFERRING];
    held->thread = start_thread(wait_for_put, held);
    EVENTUALLY(stats_of(held->server).sessions[RC_STATE_TRANSFERRING] > before);
}

static void take_hold(struct held *held, struct client *client) {
    rc_prepare_req request;
    rc_ready_resp final;
    rc_prepare_opts opts = {.struct_size = sizeof opts, .queue = held->queue};
    held->transfer = begin_transfer(client, held->object, &request);
    if (held->hold == STARTED_PREPARE) {
        OK(rc_prepare_start(held->server, &request, &opts));
        return;
    }
    OK(rc_prepare(held->server, &request, &held->prepared));
    rc_str_in id = id_of(&held->prepared);
    if (held->hold == LEASE) {
        OK(rc_borrow_staging(held->server, id, &held->lease));
        return;
    }
    OK(publish(held->server, id, held->object));
    if (held->hold == BLOCKED_READY || held->hold == STARTED_READY) {
        stall(held, &request);
    } else if (held->hold != NOTHING) {
        OK(rc_client_connect(held->transfer, &held->prepared, &held->ready));
        held->ready.principal = request.principal;
        OK(rc_ready_transfer(held->server, &held->ready, &final));
        finish_transfer(client, held->object, held->transfer, &final);
    }
    if (held->hold == VIEW) {
        OK(rc_get_put_data(held->server, id, &held->view));
    }
}

/* The server is called only while a pin keeps it alive. Gives whether the session had opened. */
static bool let_go(struct held *held, struct doomed *doomed) {
    CHECK(!doomed->gone || (held->hold != LEASE && held->hold != READY_PIN && held->hold != VIEW));
    switch (held->hold) {
    case LEASE:
        fill_lease(held->lease, held->object.key);
        OK(rc_finish_staging(held->server, held->lease, 1, held->object.size, NO_TEXT, NO_TEXT));
        break;
    case VIEW:
        CHECK(is_object(held->view.buf, held->object.size, held->object.key));
        OK(rc_finish_put(held->server, held->view, 1, NO_TEXT, NO_TEXT));
        break;
    case READY_PIN: OK(rc_finish_final(held->server, id_of(&held->prepared))); break;
    case BLOCKED_READY: join_thread(held->thread); break;
    case STARTED_READY:
        /* Either the result is read, or the queue goes while it may still be on its way. */
        CHECK(held->object.key & 16 || next_event(held->queue).status == RC_E_STALE);
        break;
    case STARTED_PREPARE: {
        rc_event event = next_event(held->queue);
        return event.status == RC_OK || strstr(event.message, "before this result was collected");
    }
    default: break;
    }
    return true;
}

void race_destroy(struct actor *actor) {
    rc_device_opts opts = default_limits();
    struct doomed doomed = {0};
    opts.dev_name = server_device();
    opts.t_exec_ms = opts.t_prep_ms;
    /* With a device of its own, the server takes the threads with it. */
    OK(one_in(&actor->dice, 2)
           ? rc_server_init(&opts, &doomed.server)
           : rc_server_create(actor->world->server_device, &opts, &doomed.server));
    rc_server_set_terminal_notify(doomed.server, count_end, &doomed);

    struct held holds[6];
    for (struct held *held = holds; held < holds + COUNT(holds); held++) {
        *held = (struct held){doomed.server, .hold = (enum hold)roll(&actor->dice, HOLDS)};
        held->object = roll_object(&actor->dice, 1, 16 * KIB);
        if (held->hold == VIEW || held->hold == BLOCKED_READY || held->hold == STARTED_READY) {
            held->object.op = RC_OP_PUT;
        }
        OK(rc_queue_create(&held->queue));
        take_hold(held, &actor->client);
    }
    unsigned opened = 0;
    pthread_t destroyer = start_thread(destroy_server, &doomed);
    for (struct held *held = holds; held < holds + COUNT(holds); held++) {
        pause_us(roll(&actor->dice, 200));
        opened += let_go(held, &doomed);
        rc_queue_destroy(held->queue);
        rc_client_transfer_destroy(held->transfer);
    }
    join_thread(destroyer);
    EXPECT(doomed.ended, opened);
}
