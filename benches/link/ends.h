/* What the two processes of bench-link share. Failures end the program. */
#pragma once
#include "../../tests/check.h"

#define OK(call) EXPECT(call, RC_OK)

enum { MAX_LINKS = 1024 };
enum message_id { DESCRIPTOR, PING, TOLD, STREAM };

struct end {
    rc_device *device;
    rc_queue *queue;
    /* Each has its index as its tag. */
    rc_link *links[MAX_LINKS];
    rc_region *region;
    char *memory;
    size_t bytes;
};

/* Opens a device and a queue, and registers `bytes` of memory. */
struct end open_end(const char *device, size_t bytes);

/* The next event, which has not failed. */
const rc_event *next_event(struct end *end);

/* Sends the first `size` bytes of the end's memory. */
void send_bytes(struct end *end, rc_link *link, enum message_id id, size_t size);

/* Writes its listener's address to `pipe`, then serves links until all have closed. The key of a
 * block is its number in the end's memory, as a uint32_t. */
void serve(struct end *end, int pipe);
