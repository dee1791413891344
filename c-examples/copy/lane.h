/* A lane moves one piece of an object at a time, between its buffer and a gateway. */
#pragma once
#include "http.h"

typedef struct {
    Http http;
    uint8_t *buffer;
    size_t capacity;
    /* NULL without a device. */
    rc_region *region;
    rc_client *client;
} Lane;

/* A range of an object to GET, or an object or part to PUT. */
typedef struct {
    uint8_t op;
    rc_wire_target_text target;
    bool is_part;
    uint64_t offset, size;
    /* Set when it has moved. */
    char etag[128];
} Piece;

typedef enum { FAILED, DONE, DECLINED } Result;

/* `name` may be NULL for the first RDMA device. On failure, rc_last_error() has the cause. */
rc_device *open_device(const char *name);

/* `lane` starts as zeros, and is closed even if this fails. `device` may be NULL. */
bool lane_open(Lane *lane, const char *origin, rc_device *device, size_t capacity);
void lane_close(Lane *lane);

Result move_by_rdma(Lane *lane, Piece *piece);
Result move_by_http(Lane *lane, Piece *piece);
