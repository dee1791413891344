/* The process that is written to, echoes messages and serves blocks. */
#include <string.h>
#include <unistd.h>

#include "ends.h"

struct end open_end(const char *device, size_t bytes) {
    struct end end = {.memory = aligned_alloc(4096, (bytes + 4095) / 4096 * 4096), .bytes = bytes};
    rc_config *config;
    CHECK(end.memory);
    memset(end.memory, 1, bytes);
    OK(rc_config_create(&config));
    OK(rc_config_set(config, "devices", device));
    OK(rc_device_create(config, &end.device));
    rc_config_destroy(config);
    OK(rc_queue_create(&end.queue));
    OK(rc_region_create(end.device, end.memory, bytes, 0, &end.region));
    return end;
}

const rc_event *next_event(struct end *end) {
    static rc_event events[64];
    static size_t count, next;
    if (next == count) {
        OK(rc_queue_wait(end->queue, 60000, events, 64, &count));
        CHECK(count > 0);
        next = 0;
    }
    if (events[next].status != RC_OK) {
        fprintf(stderr, "bench-link: %s\n", events[next].message);
        exit(1);
    }
    return &events[next++];
}

void send_bytes(struct end *end, rc_link *link, enum message_id id, size_t size) {
    rc_buffer data = {.region = end->region, .len = size};
    rc_outgoing message = {.struct_size = sizeof message, .id = id, .data = &data, .data_count = 1};
    OK(rc_link_send(link, &message, id));
}

static void offer_region(struct end *end, rc_link *link) {
    rc_descriptor descriptor;
    OK(rc_link_expose(link, end->region, RC_ACCESS_READ | RC_ACCESS_WRITE, &descriptor));
    OK(rc_link_tell(link, DESCRIPTOR, (rc_bytes){&descriptor, sizeof descriptor}));
}

static void take_message(struct end *end, rc_link *link, const rc_message_info *message) {
    if (message->id == TOLD) {
        OK(rc_link_tell(link, TOLD, message->header));
    } else if (message->data) {
        memcpy(end->memory, message->data, message->len);
    } else {
        rc_buffer into = {.region = end->region, .len = message->len};
        OK(rc_message_receive(message->message, &into, 1, 0, 0));
    }
    if (message->id == PING) {
        send_bytes(end, link, PING, message->len);
    }
    rc_message_destroy(message->message);
}

static rc_range stored(struct end *end, const rc_batch_info *batch, uint32_t index) {
    uint32_t number;
    memcpy(&number, batch->keys[index].start, sizeof number);
    return (rc_range){end->region, number * batch->len, batch->len};
}

static void answer(struct end *end, const rc_batch_info *batch) {
    static rc_answer answers[RC_MAX_KEYS];
    for (uint32_t index = 0; index < batch->count; index++) {
        answers[index] = (rc_answer){.index = index, .verdict = RC_KEY_DONE};
        if (batch->verb == RC_BLOCKS_GET) {
            answers[index].source = stored(end, batch, index);
        }
    }
    OK(rc_batch_answer(batch->batch, answers, batch->count, 0));
    rc_batch_destroy(batch->batch);
}

static void fetch(struct end *end, const rc_batch_info *batch) {
    static rc_fetch fetches[RC_MAX_KEYS];
    for (uint32_t index = 0; index < batch->count; index++) {
        fetches[index] = (rc_fetch){index, stored(end, batch, index)};
    }
    OK(rc_batch_fetch(batch->batch, fetches, batch->count, (uintptr_t)batch));
}

void serve(struct end *end, int pipe) {
    rc_listener *listener;
    const char *address;
    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES};
    OK(rc_block_server_create(end->device, NULL, &opts.block_server));
    OK(rc_listener_create(end->device, end->queue, NULL, NULL, 0, &listener));
    OK(rc_listener_address(listener, &address));
    CHECK(write(pipe, address, strlen(address)) > 0);
    for (size_t accepted = 0, closed = 0; accepted == 0 || closed < accepted;) {
        const rc_event *event = next_event(end);
        const rc_event_detail detail = event->detail;
        if (event->kind == RC_EVENT_MESSAGE) {
            take_message(end, end->links[event->tag], detail.message);
        } else if (event->kind == RC_EVENT_BATCH) {
            (detail.batch->verb == RC_BLOCKS_PUT ? fetch : answer)(end, detail.batch);
        } else if (event->kind == RC_EVENT_APPLICANT) {
            rc_applicant *applicant = detail.applicant->applicant;
            OK(rc_applicant_accept(applicant, end->queue, &opts, accepted, &end->links[accepted]));
            rc_applicant_destroy(applicant);
            accepted++;
        } else if (event->kind == RC_EVENT_LINK_CLOSED) {
            closed++;
        } else if (event->kind == RC_EVENT_LINK_OPENED) {
            offer_region(end, end->links[event->tag]);
        } else if (detail.completion->operation == RC_OPERATION_FETCH) {
            answer(end, (const rc_batch_info *)(uintptr_t)event->tag);
        }
    }
}
