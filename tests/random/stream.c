#include "stream.h"

enum { MAX_WINDOWS = 8 };

struct stream open_stream(struct actor *actor, rc_str_in id, struct object object,
                          rc_region *region) {
    struct stream stream = {&actor->dice, actor->world->server, id, object, .region = region};
    OK(rc_queue_create(&stream.queue));
    int status = rc_borrow_staging(stream.server, id, &stream.lease);
    if (ALLOW(status, RC_OK, RC_E_STATE, RC_E_DOUBLE, GONE) == RC_OK) {
        EXPECT(stream.lease.capacity, object.size);
        fill_lease(stream.lease, object.key);
    }
    return stream;
}

static void write_window(struct stream *stream, size_t start, size_t end, bool may_block) {
    rc_window window = {start, end - start, stream->region, start, NULL};
    if (stream->lease.buf && one_in(stream->dice, 2)) {
        window = (rc_window){start, end - start, .staged = stream->lease.buf + start};
    }
    if (may_block && one_in(stream->dice, 3)) {
        ALLOW(rc_session_write(stream->server, stream->id, &window, 1), RC_OK, GONE);
        return;
    }
    int status = rc_session_write_start(stream->server, stream->id, &window, 1, stream->queue,
                                        stream->started);
    stream->started += ALLOW(status, RC_OK, GONE) == RC_OK;
}

void write_stream(struct stream *stream, bool may_block, bool withholds) {
    size_t size = stream->object.size;
    size_t count = 1 + roll(stream->dice, size < MAX_WINDOWS ? size : MAX_WINDOWS);
    size_t first = roll(stream->dice, count);
    rc_window past_the_end = {1, size, stream->region, 0, NULL};
    ALLOW(rc_session_write(stream->server, stream->id, &past_the_end, 1), RC_E_ARG, GONE);
    for (size_t turn = withholds; turn < count; turn++) {
        size_t place = (first + turn) % count;
        write_window(stream, size * place / count, size * (place + 1) / count, may_block);
    }
    if (withholds) {
        ALLOW(rc_cancel(stream->server, stream->id, owner_of(stream->object.key)), RC_OK, GONE);
    }
}

void return_lease(struct stream *stream) {
    if (stream->lease.buf) {
        OK(rc_finish_staging(stream->server, stream->lease, 1, stream->lease.capacity, NO_TEXT,
                             NO_TEXT));
        stream->lease.buf = NULL;
    }
}

void close_stream(struct stream *stream, bool served) {
    bool failed = false;
    for (uint64_t tag = 0; tag < stream->started; tag++) {
        rc_event event = next_event(stream->queue);
        CHECK(event.kind == RC_EVENT_WRITTEN && event.tag == tag);
        CHECK(event.status == RC_OK ? !failed : event.status == RC_E_STALE && !served);
        failed = event.status != RC_OK;
    }
    rc_queue_destroy(stream->queue);
}
