/* Both ends of a link, driven by one thread. */
#pragma once
#include "ends.h"

#define BYTES(text) ((rc_bytes){text, sizeof text - 1})

/* The call fails with this status, and its message has `naming` in it. */
#define REFUSED(call, status, naming)                                                              \
    do {                                                                                           \
        EXPECT(call, status);                                                                      \
        CHECK(strstr(rc_last_error(), naming));                                                    \
    } while (0)

enum { NEAR_TAG = 100, FAR_TAG, LISTENER_TAG, LINK_MEMORY = 1 << 20 };

struct link_end {
    rc_device *device;
    rc_queue *queue;
    rc_link *link;
    rc_region *region;
    char *memory;
};

static inline rc_event expect_event(struct link_end *end, uint32_t kind, uint64_t tag, int status) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(end->queue, 60000, &event, 1, &count));
    EXPECT(count, 1);
    if (event.kind != kind || event.tag != tag || event.status != status) {
        fprintf(stderr, "waited for kind %u, tag %zu and status %d; got %u, %zu and %d (%s)\n",
                kind, (size_t)tag, status, event.kind, (size_t)event.tag, event.status,
                event.message);
        exit(1);
    }
    return event;
}

static inline rc_completion completed(struct link_end *end, uint64_t tag, uint32_t operation) {
    rc_completion done = *expect_event(end, RC_EVENT_COMPLETED, tag, RC_OK).detail.completion;
    EXPECT(done.operation, operation);
    EXPECT(done.work_status, RC_WC_SUCCESS);
    return done;
}

static inline struct link_end open_link_end(const char *device) {
    struct link_end end = {.device = open_device(device, NULL), .memory = calloc(1, LINK_MEMORY)};
    OK(rc_queue_create(&end.queue));
    OK(rc_region_create(end.device, end.memory, LINK_MEMORY, 0, &end.region));
    return end;
}

/* Swaps blobs. */
static inline void join_with(struct link_end *near, const rc_link_opts *near_opts,
                             struct link_end *far, const rc_link_opts *far_opts) {
    rc_listener_opts no_socket = {.struct_size = sizeof no_socket, .flags = RC_LISTENER_NO_SOCKET};
    rc_listener *listener;
    OK(rc_listener_create(far->device, far->queue, NULL, &no_socket, 0, &listener));
    OK(rc_link_create(near->device, near->queue, NULL, near_opts, NEAR_TAG, &near->link));
    rc_event event = expect_event(near, RC_EVENT_GREETING, NEAR_TAG, RC_OK);
    OK(rc_listener_take_hello(listener, *event.detail.greeting, LISTENER_TAG));
    event = expect_event(far, RC_EVENT_APPLICANT, LISTENER_TAG, RC_OK);
    rc_applicant *applicant = event.detail.applicant->applicant;
    OK(rc_applicant_accept(applicant, far->queue, far_opts, FAR_TAG, &far->link));
    rc_applicant_destroy(applicant);
    rc_listener_destroy(listener);
    event = expect_event(far, RC_EVENT_GREETING, LISTENER_TAG, RC_OK);
    OK(rc_link_take_answer(near->link, *event.detail.greeting));
    CHECK(expect_event(near, RC_EVENT_LINK_OPENED, NEAR_TAG, RC_OK).detail.opened->mtu >= 256);
    expect_event(far, RC_EVENT_LINK_OPENED, FAR_TAG, RC_OK);
}

/* The near end may expose regions. */
static inline void join(struct link_end *near, struct link_end *far, const rc_link_opts *far_opts) {
    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES};
    join_with(near, &opts, far, far_opts);
}

/* The device goes first, since what was made from it must keep it open. */
static inline void close_link_end(struct link_end *end) {
    rc_device_destroy(end->device);
    rc_link_destroy(end->link);
    rc_queue_destroy(end->queue);
    OK(rc_region_destroy(end->region));
    free(end->memory);
}
