#include "worker.h"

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

bool worker_open(Worker *worker, const char *origin, rc_device *device, size_t capacity,
                 uint32_t flags) {
    Http *http = &worker->http;
    if (!http_open(http, origin)) {
        return false;
    }
    /* A page that is pinned read-only before its first write would be the shared page of zeros. */
    void *buffer = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (buffer == MAP_FAILED) {
        return fail(http, "cannot allocate %zu bytes: %m", capacity);
    }
    worker->buffer = buffer;
    worker->capacity = capacity;
    return !device ||
           (ok(http, rc_region_create(device, buffer, capacity, flags, &worker->region)) &&
            ok(http, rc_client_create(device, worker->region, &worker->client)));
}

void worker_close(Worker *worker) {
    rc_client_destroy(worker->client);
    /* Until the region is gone, the device may touch its memory. */
    if (rc_region_destroy(worker->region) == RC_OK && worker->buffer) {
        munmap(worker->buffer, worker->capacity);
    }
    http_close(&worker->http);
}

void ask_for_range(Worker *worker, const Piece *piece) {
    Http *http = &worker->http;
    char range[64];
    snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, piece->offset,
             piece->offset + piece->size - 1);
    if (piece->size > 0) {
        http_add_header(http, "Range", range);
    }
    http->into = worker->buffer;
    http->room = piece->size;
}

static bool get_range(Worker *worker, const Piece *piece) {
    Http *http = &worker->http;
    ask_for_range(worker, piece);
    return http_send(http, "GET", piece->target.text, NULL, 0) &&
           (http->received == piece->size || fail(http, "the server sent too few bytes"));
}

Result move_by_http(Worker *worker, Piece *piece) {
    bool moved = piece->op == RC_OP_GET
                     ? get_range(worker, piece)
                     : http_send(&worker->http, "PUT", piece->target.text, worker->buffer, piece->size);
    snprintf(piece->etag, sizeof piece->etag, "%s", http_header(&worker->http, "ETag"));
    return moved ? DONE : FAILED;
}
