#include "lane.h"

#include <inttypes.h>
#include <sys/mman.h>

rc_device *open_device(const char *name) {
    rc_config *config = NULL;
    rc_device *device = NULL;
    if (rc_config_create(&config) == RC_OK &&
        (!name || rc_config_set(config, "devices", name) == RC_OK)) {
        rc_device_create(config, &device);
    }
    rc_config_destroy(config);
    return device;
}

bool lane_open(Lane *lane, const char *origin, rc_device *device, size_t capacity) {
    Http *http = &lane->http;
    if (!http_open(http, origin)) {
        return false;
    }
    void *buffer = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        return fail(http, "cannot allocate %zu bytes: %m", capacity);
    }
    lane->buffer = buffer;
    lane->capacity = capacity;
    return !device || (ok(http, rc_region_create(device, buffer, capacity, 0, &lane->region)) &&
                       ok(http, rc_client_create(device, lane->region, &lane->client)));
}

void lane_close(Lane *lane) {
    rc_client_destroy(lane->client);
    /* Until the region is gone, the device may touch its memory. */
    if (rc_region_destroy(lane->region) == RC_OK && lane->buffer) {
        munmap(lane->buffer, lane->capacity);
    }
    http_close(&lane->http);
}

static bool get_range(Lane *lane, const Piece *piece) {
    Http *http = &lane->http;
    char range[64];
    snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, piece->offset,
             piece->offset + piece->size - 1);
    if (piece->size > 0) {
        http_add_header(http, "Range", range);
    }
    http->into = lane->buffer;
    http->room = piece->size;
    return http_send(http, "GET", piece->target.text, NULL, 0) &&
           (http->received == piece->size || fail(http, "the server sent too few bytes"));
}

Result move_by_http(Lane *lane, Piece *piece) {
    bool moved = piece->op == RC_OP_GET
                     ? get_range(lane, piece)
                     : http_send(&lane->http, "PUT", piece->target.text, lane->buffer, piece->size);
    snprintf(piece->etag, sizeof piece->etag, "%s", http_header(&lane->http, "ETag"));
    return moved ? DONE : FAILED;
}
