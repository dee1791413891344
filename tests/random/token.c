/* One token transfer, by blocking or started calls, which may be cancelled or dropped anywhere. */
#include "world.h"

enum { MAX_WINDOWS = 6 };

/* Another thread can cancel it or fill a quota at any time. */
#define ENDED RC_E_STALE, RC_E_LIMIT

struct token_play {
    uint64_t *dice;
    rc_queue *queue;
    rc_token_transfer *transfer;
    /* Started calls, and the events that have come for them. Each one's tag is its number. */
    uint64_t started, ended;
    /* Of the call that ended last. */
    int status;
};

static void keep_token(void *token, const char *name, const char *value) {
    CHECK(strstr(name, "rdma-token") && strlen(value) < TOKEN_CHARS);
    strcpy(token, value);
}

static void count_start(struct token_play *play, int status) {
    play->started += status == RC_OK;
}

/* The events must come in order, and no window may succeed after one has failed. */
static void collect(struct token_play *play) {
    while (play->ended < play->started) {
        rc_event event = next_event(play->queue);
        CHECK(event.kind == RC_EVENT_TOKEN && event.tag == play->ended++);
        CHECK(event.status == RC_OK ? play->status == RC_OK
                                    : event.status == RC_E_STALE || event.status == RC_E_LIMIT);
        play->status = event.status;
    }
}

static void move_window(struct token_play *play, const rc_window *window) {
    if (one_in(play->dice, 3)) {
        ALLOW(rc_token_move(play->transfer, window, 1), RC_OK, ENDED);
        return;
    }
    count_start(play, ALLOW(rc_token_move_start(play->transfer, window, 1, play->queue, play->started),
                            RC_OK, ENDED));
}

/* Says whether every byte moved. The last window is left to the finish. */
static bool move_all(struct token_play *play, rc_window whole) {
    size_t count = 1 + roll(play->dice, MAX_WINDOWS), first = roll(play->dice, count);
    rc_window window;
    for (size_t turn = 0; turn < count; turn++) {
        size_t place = (first + turn) % count, start = whole.len * place / count;
        window = (rc_window){start, whole.len * (place + 1) / count - start, whole.region, start,
                             whole.staged ? (uint8_t *)whole.staged + start : NULL};
        if (one_in(play->dice, 20)) {
            return false;
        }
        if (turn + 1 < count) {
            move_window(play, &window);
        }
    }
    whole.offset = 1;
    ALLOW(rc_token_move(play->transfer, &whole, 1), RC_E_ARG, ENDED);
    if (one_in(play->dice, 2)) {
        return ALLOW(rc_token_finish(play->transfer, &window, 1), RC_OK, ENDED) == RC_OK;
    }
    int status = rc_token_finish_start(play->transfer, &window, 1, play->queue, play->started);
    count_start(play, ALLOW(status, RC_OK, ENDED));
    collect(play);
    return status == RC_OK && play->status == RC_OK;
}

static bool serve_windows(struct actor *actor, struct token_play *play, rc_window whole,
                          struct object object) {
    uint8_t *bytes = actor->spare_bytes;
    if (one_in(play->dice, 2) &&
        ALLOW(rc_token_borrow(play->transfer, object.size, &whole.staged), RC_OK, ENDED) == RC_OK) {
        bytes = whole.staged;
        whole.region = NULL;
        fill_lease((rc_staging_lease){.buf = bytes, .capacity = object.size},
                   object.key + (object.op == RC_OP_PUT ? 16 : 0));
    }
    bool moved = move_all(play, whole);
    CHECK(!moved || is_object(bytes, object.size, object.key));
    if (whole.staged && one_in(play->dice, 2)) {
        OK(rc_token_release(play->transfer, bytes));
        ALLOW(rc_token_release(play->transfer, bytes), RC_E_ARG);
    }
    if (one_in(play->dice, 2)) {
        OK(rc_token_cancel(play->transfer));
    }
    return moved;
}

/* Soft-RoCE has no DC, and the simulated ConnectX has no RDMA CM. */
static uint32_t roll_wire(uint64_t *dice) {
    bool has_dc = strncmp(server_device(), "rxe", 3), has_v3 = strncmp(server_device(), "mlx5", 4);
    return has_dc && (!has_v3 || one_in(dice, 2)) ? RC_TOKEN_DC : RC_TOKEN_V3;
}

rc_token_req expose_object(struct actor *actor, struct object object, char text[TOKEN_CHARS],
                           rc_client_token **token) {
    uint32_t wire = roll_wire(&actor->dice);
    OK(rc_client_expose(actor->client.handle, wire, object.op, 0, object.size, token));
    OK(rc_client_token_write(*token, keep_token, text));
    return (rc_token_req){.struct_size = sizeof(rc_token_req),
                          .principal = owner_of(object.key),
                          .op = object.op,
                          .token = {text, (uint32_t)strlen(text)},
                          .http_peer = {"::1", 3},
                          .size = object.size,
                          .timeout_ms = 60000};
}

void play_token(struct actor *actor) {
    struct token_play play = {.dice = &actor->dice};
    struct object object = roll_object(play.dice, 1 + (unsigned)roll(play.dice, PRINCIPALS), LARGEST);
    bool is_get = object.op == RC_OP_GET, moved = false;
    write_object(is_get ? actor->spare_bytes : actor->client.bytes, object.size, object.key);
    memset(is_get ? actor->client.bytes : actor->spare_bytes, 0, object.size);

    char text[TOKEN_CHARS];
    rc_client_token *token;
    rc_token_req request = expose_object(actor, object, text, &token);
    rc_server *server = actor->world->server;
    rc_window whole = {.len = object.size};
    OK(rc_region_create(actor->world->server_device, actor->spare_bytes, object.size, 0, &whole.region));
    OK(rc_queue_create(&play.queue));

    switch (roll(play.dice, 4)) {
    case 0: moved = ALLOW(rc_token_serve(server, &request, &whole, 1), RC_OK, ENDED) == RC_OK; break;
    case 1:
        count_start(&play, ALLOW(rc_token_serve_start(server, &request, &whole, 1, play.queue, 0), RC_OK, ENDED));
        collect(&play);
        moved = play.started && play.status == RC_OK;
        break;
    case 2: ALLOW(rc_token_open(server, &request, &play.transfer), RC_OK, ENDED); break;
    default:
        count_start(&play, ALLOW(rc_token_open_start(server, &request, play.queue, 0, &play.transfer), RC_OK, ENDED));
    }
    if (play.transfer) {
        moved = serve_windows(actor, &play, whole, object);
        rc_token_destroy(play.transfer);
    } else {
        CHECK(!moved || is_object(actor->spare_bytes, object.size, object.key));
    }
    /* Once the last event has come, the region is free and no more bytes move. */
    collect(&play);
    OK(rc_region_destroy(whole.region));
    rc_client_token_destroy(token);
    CHECK(!moved || is_object(actor->client.bytes, object.size, object.key));
    actor->token_transfers += moved;
    rc_queue_destroy(play.queue);
}
