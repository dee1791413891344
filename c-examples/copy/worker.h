/* A worker moves one piece of an object at a time, between its buffer and a gateway. */
#pragma once
#include "http.h"

typedef struct {
    Http http;
    uint8_t *buffer;
    size_t capacity;
    /* NULL without a device. */
    rc_region *region;
    rc_client *client;
    /* Whether a request is sent from the address that its token names. */
    bool binds_to_token;
} Worker;

/* A range of an object to GET, or an object or part to PUT. */
typedef struct {
    uint8_t op;
    rc_wire_target_text target;
    bool is_part;
    uint64_t offset, size;
    /* Set when it has moved. */
    char etag[128];
} Piece;

/* After SESSION_LOST, as when this process was stopped for a while, another try may succeed. */
typedef enum { FAILED, DONE, DECLINED, SESSION_LOST } Result;

/* `name` may be NULL for the first RDMA device. On failure, rc_last_error() has the cause. */
rc_device *open_device(const char *name);

/* `worker` starts as zeros, and is closed even if this fails. `device` may be NULL. `flags` are
 * those of the buffer's region. */
bool worker_open(Worker *worker, const char *origin, rc_device *device, size_t capacity,
                 uint32_t flags);
void worker_close(Worker *worker);

/* For the next request, a GET: asks for the piece's range, and for any body to go to the buffer. */
void ask_for_range(Worker *worker, const Piece *piece);

Result move_by_rdma(Worker *worker, Piece *piece);
/* `wire` is an RC_TOKEN_* value. */
Result move_by_token(Worker *worker, Piece *piece, uint32_t wire);
Result move_by_http(Worker *worker, Piece *piece);
