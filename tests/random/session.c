/* One session from start to end, in the blocking or the event-loop form.
 *
 * A calm session may be refused or cancelled, but may not fail. A rough one is known to the other
 * threads, has short timers, takes wrong steps, and may be dropped anywhere.
 */
#include "stream.h"

#define MOST_RANGES 40

struct play {
    struct actor *actor;
    uint64_t *dice;
    rc_server *server;
    struct object object;
    bool rough, on_loop, streamed;
    rc_queue *queue;
    /* If a GET is served from the gateway's own memory. */
    rc_region *source;
    struct stream stream;
    rc_client_transfer *transfer;
    rc_prepare_req request;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_ready_resp final;
    bool opened, served;
};

static struct notice notice_of(const struct play *play) {
    struct notice notice = {.cookie = play->request.cookie, .object = play->object};
    memcpy(notice.id, play->prepared.session_id, sizeof notice.id);
    return notice;
}

static bool strays(struct play *play) { return play->rough && one_in(play->dice, 12); }

/* The notice of an abort may come before any other event. */
static rc_event result_of(struct play *play, uint32_t kind) {
    rc_event event = next_event(play->queue);
    if (play->streamed && event.kind == RC_EVENT_SESSION_ABORTED) {
        event = next_event(play->queue);
    }
    CHECK(event.kind == kind && event.tag == play->object.key);
    return event;
}

static void make_source(struct play *play) {
    struct actor *actor = play->actor;
    size_t size = play->object.size;
    write_object(actor->spare_bytes, size, play->object.key);
    OK(rc_region_create(actor->world->server_device, actor->spare_bytes, size,
                        RC_REGION_READ_ONLY, &play->source));
}

static size_t cut_source(struct play *play, rc_range *ranges) {
    size_t size = play->object.size;
    size_t count = 1 + roll(play->dice, play->actor->world->splits_gets ? MOST_RANGES : 16);
    for (size_t place = 0; place < count; place++) {
        uint64_t start = size * place / count, end = size * (place + 1) / count;
        ranges[place] = (rc_range){play->source, start, end - start};
    }
    return count;
}

static bool prepare(struct play *play) {
    rc_range ranges[MOST_RANGES];
    rc_prepare_opts opts = {.struct_size = sizeof opts, .tag = play->object.key};
    opts.queue = play->queue;
    if (play->rough) {
        opts.t_prep_ms = roll_size(play->dice, 1024);
        opts.t_exec_ms = roll_size(play->dice, 64);
    }
    if (play->queue && play->object.op == RC_OP_GET && !one_in(play->dice, 3)) {
        make_source(play);
        play->streamed = one_in(play->dice, 2);
    }
    if (play->streamed) {
        opts.flags = RC_PREPARE_STREAM | (one_in(play->dice, 2) ? RC_PREPARE_REPORT_ABORT : 0);
        opts.stream_buffer = one_in(play->dice, 2) ? play->object.size : 0;
    } else if (play->source) {
        opts.source = ranges;
        opts.source_count = cut_source(play, ranges);
    }
    play->transfer = begin_transfer(&play->actor->client, play->object, &play->request);
    rc_prepare_req request = play->request;
    request.target = (rc_str_in){"/bucket/key", 11};
    int status;
    if (!play->on_loop) {
        status = rc_prepare_ex(play->server, &request, &opts, &play->prepared);
    } else if ((status = rc_prepare_start(play->server, &request, &opts)) == RC_OK) {
        rc_event event = result_of(play, RC_EVENT_PREPARED);
        if (event.status != RC_OK) {
            EXPECT(event.status, RC_E_LIMIT);
            return false;
        }
        play->prepared = *event.detail.prepared;
    }
    if (ALLOW(status, RC_OK, RC_E_LIMIT) != RC_OK) {
        return false;
    }
    count_id(&play->actor->world->opened, play->prepared.session_id);
    play->actor->sessions++;
    if (play->rough) {
        post_notice(play->actor, notice_of(play));
    }
    if (play->streamed) {
        play->stream = open_stream(play->actor, id_of(&play->prepared), play->object, play->source);
    }
    return play->opened = true;
}

static bool stage(struct play *play) {
    rc_staging_lease lease;
    if (play->object.op == RC_OP_PUT || play->source ||
        ALLOW(rc_borrow_staging(play->server, id_of(&play->prepared), &lease), RC_OK, RC_E_DOUBLE,
              GONE) != RC_OK) {
        return true;
    }
    EXPECT(lease.capacity, play->object.size);
    if (strays(play)) {
        meddle_with(play->actor, notice_of(play));
    }
    fill_lease(lease, play->object.key);
    size_t missing = strays(play);
    EXPECT(rc_finish_staging(play->server, lease, 1, lease.capacity - missing, NO_TEXT, NO_TEXT),
           missing ? RC_E_SHORT : RC_OK);
    post_spent(play->actor, lease.handle);
    return true;
}

static bool commit(struct play *play) {
    int status = rc_finish_prepare(play->server, id_of(&play->prepared), 1);
    return ALLOW(status, RC_OK, GONE, play->rough ? RC_E_STATE : RC_OK) == RC_OK;
}

static bool connect_client(struct play *play) {
    if (strays(play)) {
        EXPECT(rc_client_finish(play->transfer, &play->final, NULL, 0), RC_E_STATE);
    }
    OK(rc_client_connect(play->transfer, &play->prepared, &play->ready));
    if (strays(play)) {
        EXPECT(rc_client_connect(play->transfer, &play->prepared, &play->ready), RC_E_STATE);
    }
    play->ready.session_id = id_of(&play->prepared);
    play->ready.principal = play->request.principal;
    if (strays(play)) {
        rc_client_transfer_destroy(play->transfer);
        play->transfer = NULL;
    }
    return true;
}

static bool ready(struct play *play) {
    bool writes_first = !play->on_loop || one_in(play->dice, 2);
    if (play->streamed && writes_first) {
        write_stream(&play->stream, false, strays(play));
    }
    int status;
    if (!play->on_loop) {
        status = rc_ready_transfer(play->server, &play->ready, &play->final);
    } else if (!(status = rc_ready_start(play->server, &play->ready, play->queue,
                                         play->object.key))) {
        if (strays(play)) {
            meddle_with(play->actor, notice_of(play));
        }
        if (play->streamed && !writes_first) {
            write_stream(&play->stream, true, strays(play));
        }
        rc_event event = result_of(play, RC_EVENT_READY);
        if (event.status != RC_OK) {
            CHECK(event.status == RC_E_STALE || (play->rough && event.status == RC_E_WIRE));
            return false;
        }
        play->final = *event.detail.ready;
    }
    if (ALLOW(status, RC_OK, RC_E_LIMIT, GONE, play->rough ? RC_E_WIRE : RC_OK) != RC_OK) {
        return false;
    }
    EXPECT(play->final.outcome, RC_READY_OK);
    EXPECT(play->final.bytes_transferred, play->object.size);
    if (strays(play)) {
        ALLOW(rc_ready_transfer(play->server, &play->ready, &play->final), RC_E_STATE, RC_E_LIMIT,
              GONE);
    }
    return play->served = true;
}

static bool store(struct play *play) {
    rc_put_view view;
    if (play->object.op == RC_OP_PUT &&
        ALLOW(rc_get_put_data(play->server, id_of(&play->prepared), &view), RC_OK, RC_E_DOUBLE,
              GONE) == RC_OK) {
        if (strays(play)) {
            meddle_with(play->actor, notice_of(play));
        }
        CHECK(view.len == play->object.size && is_object(view.buf, view.len, play->object.key));
        OK(rc_finish_put(play->server, view, !strays(play), NO_TEXT, NO_TEXT));
        post_spent(play->actor, view.handle);
    }
    return true;
}

static uint64_t finish_client_from_loop(struct play *play, uint32_t flags) {
    rc_queue *queue;
    OK(rc_queue_create(&queue));
    OK(rc_client_finish_start(play->transfer, &play->final, NULL, 60000, flags, queue, 1));
    bool dropped = strays(play);
    if (dropped) {
        rc_client_transfer_destroy(play->transfer);
        play->transfer = NULL;
    }
    rc_event event = next_event(queue);
    CHECK(event.kind == RC_EVENT_CLIENT_FINISHED && event.tag == 1);
    CHECK(event.status == RC_OK || (dropped && event.status == RC_E_WIRE));
    rc_queue_destroy(queue);
    return event.status == RC_OK ? event.detail.bytes : 0;
}

static void check_client(struct play *play) {
    struct client *client = &play->actor->client;
    uint32_t flags = one_in(play->dice, 2) ? RC_FINISH_ALLOW_SHORT : 0;
    uint64_t bytes = play->object.size;
    switch (roll(play->dice, 3)) {
    case 0: finish_transfer(client, play->object, play->transfer, &play->final); break;
    case 1: OK(rc_client_finish_ex(play->transfer, &play->final, NULL, -1, flags, &bytes)); break;
    default: bytes = finish_client_from_loop(play, flags);
    }
    if (play->transfer || bytes > 0) {
        CHECK(bytes == play->object.size && is_object(client->bytes, bytes, play->object.key));
        play->actor->transfers++;
        play->actor->streams += play->streamed;
    }
}

static bool finish_client(struct play *play) {
    if (play->transfer && strays(play)) {
        uint64_t wrong_checksum = play->object.key;
        EXPECT(rc_client_finish(play->transfer, &play->final, &wrong_checksum, -1), RC_E_WIRE);
    } else if (play->transfer) {
        check_client(play);
    }
    return true;
}

static void end_on_server(struct play *play) {
    rc_str_in id = id_of(&play->prepared);
    return_lease(&play->stream);
    if (play->served) {
        ALLOW(rc_finish_final(play->server, id), RC_OK, RC_E_NO_SESSION);
    } else if (play->queue || !strays(play)) {
        ALLOW(rc_cancel(play->server, id, play->request.principal), RC_OK, RC_E_NO_SESSION);
    }
    if (play->queue && (play->source || !strays(play))) {
        rc_event event = result_of(play, RC_EVENT_SESSION_ENDED);
        size_t more;
        CHECK(strcmp(event.detail.ended->session_id, play->prepared.session_id) == 0);
        CHECK(!play->served || event.detail.ended->bytes == play->object.size);
        CHECK(play->served || event.detail.ended->reason != RC_END_DONE);
        OK(rc_queue_wait(play->queue, 0, &event, 1, &more));
        EXPECT(more, 0);
    }
}

void play_session(struct actor *actor) {
    static bool (*const steps[])(struct play *) = {
        stage, commit, connect_client, ready, store, finish_client,
    };
    uint64_t *dice = &actor->dice;
    struct play play = {.actor = actor, .dice = dice, .server = actor->world->server};
    play.object = roll_object(dice, 1 + (unsigned)roll(dice, PRINCIPALS), LARGEST);
    play.rough = one_in(dice, 2);
    play.on_loop = one_in(dice, 2);
    if (play.on_loop || one_in(dice, 2)) {
        OK(rc_queue_create(&play.queue));
    }
    bool going = prepare(&play);
    for (size_t step = 0; going && step < COUNT(steps); step++) {
        if (strays(&play)) {
            meddle_with(actor, notice_of(&play));
        }
        going = !(strays(&play) && one_in(dice, 2)) && steps[step](&play);
    }
    if (one_in(dice, 2)) {
        rc_client_transfer_destroy(play.transfer);
        play.transfer = NULL;
    }
    if (play.opened) {
        end_on_server(&play);
    }
    rc_client_transfer_destroy(play.transfer);
    OK(rc_region_destroy(play.source));
    close_stream(&play.stream, play.served);
    rc_queue_destroy(play.queue);
}
