/* The windows of one streamed GET, which lie in a region or in the session's own buffer. */
#pragma once
#include "world.h"

struct stream {
    uint64_t *dice;
    rc_server *server;
    rc_str_in id;
    struct object object;
    rc_region *region;
    rc_staging_lease lease;
    /* For the windows' events alone. Each one's tag is the number of its call. */
    rc_queue *queue;
    uint64_t started;
};

/* `region` holds the object. Another thread may have taken the lease, or the session have none. */
struct stream open_stream(struct actor *actor, rc_str_in id, struct object object,
                          rc_region *region);
/* Hands over the windows, from any one on. A call may block only if READY is under way. If one
 * window is withheld the session is cancelled, since READY would wait for it for ever. */
void write_stream(struct stream *stream, bool may_block, bool withholds);
void return_lease(struct stream *stream);
/* For a session that has ended. If it was served, no window may have failed. */
void close_stream(struct stream *stream, bool served);
