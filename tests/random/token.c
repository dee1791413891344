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

/* Its event keeps no order with the others, so it has a queue of its own. */
static void *borrow(struct token_play *play, size_t size) {
    void *buffer = NULL;
    if (one_in(play->dice, 2)) {
        ALLOW(rc_token_borrow(play->transfer, size, &buffer), RC_OK, ENDED);
        return buffer;
    }
    rc_queue *queue;
    OK(rc_queue_create(&queue));
    if (ALLOW(rc_token_borrow_start(play->transfer, size, queue, 0), RC_OK, ENDED) == RC_OK) {
        rc_event event = next_event(queue);
        EXPECT(event.kind, RC_EVENT_TOKEN);
        CHECK(event.status == RC_OK || event.status == RC_E_STALE || event.status == RC_E_LIMIT);
        buffer = event.status == RC_OK ? event.detail.buffer : NULL;
    }
    rc_queue_destroy(queue);
    return buffer;
}

static void cancel(struct token_play *play) {
    if (one_in(play->dice, 2)) {
        OK(rc_token_cancel(play->transfer));
        return;
    }
    OK(rc_token_cancel_start(play->transfer, play->queue, play->started));
    collect(play);
    rc_event event = next_event(play->queue);
    CHECK(event.kind == RC_EVENT_TOKEN && event.tag == play->started && event.status == RC_OK);
}

static bool serve_windows(struct actor *actor, struct token_play *play, rc_window whole,
                          struct object object) {
    uint8_t *bytes = actor->spare_bytes;
    if (one_in(play->dice, 2) && (whole.staged = borrow(play, object.size))) {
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
        cancel(play);
    }
    return moved;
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

/* The gateway's reply to a token of either wire, as the client reads it. */
static void finish_client(rc_client_token *token, const char *text, size_t size, bool moved) {
    struct message reply = {0};
    uint64_t bytes;
    if (moved) {
        uint32_t wire = strchr(text, ':') - text == 32 ? RC_TOKEN_V3 : RC_TOKEN_DC;
        OK(rc_wire_write_token_reply(wire, 200, size, add_header, &reply));
        OK(rc_client_token_finish(token, 200, reply.headers, reply.count, &bytes));
        EXPECT(bytes, size);
    } else {
        OK(rc_wire_write_decline(add_header, &reply));
        EXPECT(rc_client_token_finish(token, 501, reply.headers, reply.count, &bytes),
               RC_E_DECLINED);
    }
    discard_message(&reply);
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
    if (one_in(play.dice, 2)) {
        finish_client(token, text, object.size, moved);
    }
    rc_client_token_destroy(token);
    CHECK(!moved || is_object(actor->client.bytes, object.size, object.key));
    actor->token_transfers += moved;
    rc_queue_destroy(play.queue);
}
