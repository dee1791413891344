/* A link from its hello to its end. Each operation must complete exactly once. */
#include "link.h"

#define OPERATIONS 24
#define MAX_PATHS 3
#define LINK_TAG UINT64_MAX

struct slot *free_slot(struct side *side) {
    for (struct slot *slot = side->slots; slot < side->slots + SLOTS; slot++) {
        if (slot->tag == 0) {
            return slot;
        }
    }
    return NULL;
}

uint64_t occupy(struct slot *slot, void (*on_done)(struct slot *, const rc_event *)) {
    slot->on_done = on_done;
    return slot->tag = ++slot->side->tags * SLOTS + (uint64_t)(slot - slot->side->slots);
}

bool succeeded(struct side *side, int status) {
    OK(side->rough ? RC_OK : status);
    return ALLOW(status, RC_OK, RC_E_STALE, RC_E_STATE, RC_E_WIRE) == RC_OK;
}

bool completed(struct side *side, const rc_event *event) {
    bool was_cut = side->rough && (event->status == RC_E_STALE || event->status == RC_E_WIRE);
    if (event->status != RC_OK && !was_cut) {
        fprintf(stderr, "an event of kind %u has status %d: %s\n", event->kind, event->status,
                event->message);
        exit(1);
    }
    return event->status == RC_OK;
}

bool started(struct slot *slot, int status) {
    if (!succeeded(slot->side, status)) {
        slot->tag = 0;
    }
    return status == RC_OK;
}

uint64_t roll_timeout(struct side *side) {
    return side->rough && one_in(&side->dice, 4) ? roll_size(&side->dice, 16) : RC_NEVER;
}

static bool is_busy(const struct side *side) {
    bool busy = false;
    for (int place = 0; place < SLOTS; place++) {
        busy |= side->slots[place].tag != 0;
    }
    return busy;
}

static void take_event(struct side *side, const rc_event *event) {
    struct slot *slot = &side->slots[event->tag % SLOTS];
    if (event->kind == RC_EVENT_COMPLETED || event->kind == RC_EVENT_BLOCKS_DONE) {
        EXPECT(event->tag, slot->tag);
        slot->tag = 0;
        slot->on_done(slot, event);
        return;
    }
    CHECK(event->tag == LINK_TAG && !side->closed);
    switch (event->kind) {
    case RC_EVENT_MESSAGE: take_message(side, event->detail.message); break;
    case RC_EVENT_BATCH: take_batch(side, event->detail.batch); break;
    case RC_EVENT_LANDED: EXPECT(event->detail.completion->immediate, SPURNED); break;
    default:
        EXPECT(event->kind, RC_EVENT_LINK_CLOSED);
        completed(side, event);
        side->closed = true;
    }
}

static void revoke_memory(struct side *side) {
    bool by_layout = one_in(&side->dice, 2);
    if (side->group) {
        OK(by_layout ? rc_layout_revoke_from_group(side->layout, side->group)
                     : rc_link_group_revoke(side->group, side->region));
    } else {
        OK(by_layout ? rc_layout_revoke(side->layout, side->link)
                     : rc_link_revoke(side->link, side->region));
    }
}

static void observe(struct side *side, rc_link *link) {
    rc_link_stats stats = {.struct_size = sizeof stats};
    rc_block_server_stats served = {.struct_size = sizeof served};
    OK(rc_link_get_stats(link, &stats));
    CHECK(stats.paths_open <= MAX_PATHS);
    OK(rc_block_server_get_stats(side->block_server, &served));
    EXPECT(served.bad_requests, 0);
}

/* Only the accepting end destroys its link early, so it alone may call the other's. */
static void disturb(struct side *side, bool accepted) {
    rc_link *link = accepted && one_in(&side->dice, 2) ? side->peer->link : side->link;
    uint64_t tag = (side->tags - roll(&side->dice, 3)) * SLOTS + roll(&side->dice, SLOTS);
    switch (roll(&side->dice, 64)) {
    case 0: OK(rc_link_abort(link)); break;
    case 1: succeeded(side, rc_link_close(link, roll(&side->dice, 2) * 5)); break;
    case 2: revoke_memory(side); break;
    case 3:
        if (accepted) {
            rc_link_destroy(side->link);
            side->link = NULL;
        }
        break;
    case 4: observe(side, link); break;
    default: ALLOW(rc_link_cancel(link, tag), RC_OK, RC_E_STALE);
    }
}

static void run_side(struct side *side, bool accepted) {
    static void (*const starters[])(struct slot *) = {start_write_or_read, start_message,
                                                      start_blocks, tell_peer};
    bool closing = false;
    for (int left = OPERATIONS; !side->closed || is_busy(side);) {
        struct slot *slot = free_slot(side);
        bool starting = left > 0 && side->link && !side->closed && slot && !one_in(&side->dice, 3);
        if (starting) {
            left--;
            slot->key = roll_key(&side->dice, 1);
            slot->key &= one_in(&side->dice, 3) ? UINT64_MAX : ~(uint64_t)SPURNED;
            slot->size = roll_size(&side->dice, SLOT_BYTES);
            starters[roll(&side->dice, COUNT(starters))](slot);
        }
        if (side->rough && side->link && left > 0) {
            disturb(side, accepted);
        }
        side->is_done = left == 0 && !is_busy(side);
        if (!accepted && !closing && side->is_done && side->peer->is_done) {
            closing = true;
            succeeded(side, rc_link_close(side->link, 0));
        }
        rc_event events[4];
        size_t count;
        OK(rc_queue_wait(side->queue, !starting, events, COUNT(events), &count));
        for (size_t place = 0; place < count; place++) {
            take_event(side, &events[place]);
        }
    }
}

static void *run_accepting_side(void *side) {
    run_side(side, true);
    return NULL;
}

static rc_link_opts open_side(struct side *side) {
    rc_layout_shape shape = {.struct_size = sizeof shape, .blocks = 2 * SLOTS * BLOCKS_A_SLOT};
    shape.layers = 2;
    shape.layer_bytes = BLOCK_BYTES / 2;
    side->bytes = map_bytes(2 * WINDOW_OFFSET);
    OK(rc_queue_create(&side->queue));
    OK(rc_region_create(side->device, side->bytes, 2 * WINDOW_OFFSET, 0, &side->region));
    OK(rc_layout_create(&shape, &(rc_range){side->region, 0, 2 * WINDOW_OFFSET}, 1, &side->layout));
    OK(rc_block_server_create(side->device, NULL, &side->block_server));
    uint64_t staging_bytes = 64 * MIB;
    OK(rc_block_server_set_limit(side->block_server, owner_of(0),
                                 one_in(&side->dice, 2) ? &staging_bytes : NULL));
    if (one_in(&side->dice, 3)) {
        OK(rc_link_group_create(side->device, &side->group));
    }
    for (size_t place = 0; place < SLOTS; place++) {
        side->slots[place] = (struct slot){.side = side, .offset = place * SLOT_BYTES};
        side->slots[place].bytes = side->bytes + place * SLOT_BYTES;
    }
    return (rc_link_opts){sizeof(rc_link_opts), RC_LINK_EXPOSES, .connect_timeout_ms = 60000,
                          .message_window = 64 * KIB, .block_server = side->block_server,
                          .group = side->group,
                          .qps_per_port = 1 + (uint32_t)roll(&side->dice, MAX_PATHS)};
}

/* A link that has closed holds no memory, even before its handle is destroyed. */
static void close_side(struct side *side) {
    uint64_t staged;
    rc_event event;
    size_t count;
    rc_link_group_destroy(side->group);
    rc_layout_destroy(side->layout);
    rc_layout_destroy(side->peer_layout);
    rc_remote_destroy(side->window);
    OK(rc_region_destroy(side->region));
    munmap(side->bytes, 2 * WINDOW_OFFSET);
    rc_link_destroy(side->link);
    EVENTUALLY(rc_block_server_staged_bytes(side->block_server, &staged) == RC_OK && staged == 0);
    rc_block_server_destroy(side->block_server);
    OK(rc_queue_wait(side->queue, 0, &event, 1, &count));
    EXPECT(count, 0);
    rc_queue_destroy(side->queue);
}

/* Unlike next_event it leaves the descriptor alone, so that the queue's waiter drives the link. */
static rc_event expect_event(struct side *side, uint32_t kind) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(side->queue, -1, &event, 1, &count));
    EXPECT(event.kind, kind);
    return event;
}

static void show_memory(struct side *side) {
    rc_descriptor descriptor;
    uint8_t metadata[256];
    rc_bytes exported = {metadata, 0}, bytes = {descriptor.bytes, sizeof descriptor.bytes};
    uint32_t access = RC_ACCESS_READ | RC_ACCESS_WRITE;
    if (side->group) {
        OK(rc_layout_expose_to_group(side->layout, side->group, access));
        OK(rc_link_group_expose(side->group, side->region, access, &descriptor));
        OK(rc_layout_export_to_group(side->layout, side->group, metadata, sizeof metadata,
                                     &exported.len));
    } else {
        OK(rc_layout_expose(side->layout, side->link, access));
        OK(rc_link_expose(side->link, side->region, access, &descriptor));
        OK(rc_layout_export(side->layout, side->link, metadata, sizeof metadata, &exported.len));
    }
    EXPECT(rc_link_import(side->link, bytes, &side->window), RC_E_ARG);
    OK(rc_link_import(side->peer->link, bytes, &side->peer->window));
    OK(rc_layout_import(exported, side->peer->layout, &side->peer->peer_layout));

    uint64_t size;
    rc_layout_shape shape = {.struct_size = sizeof shape};
    OK(rc_remote_size(side->peer->window, &size));
    OK(rc_layout_get_shape(side->peer->peer_layout, &shape));
    CHECK(size == 2 * WINDOW_OFFSET && size == shape.blocks * BLOCK_BYTES);
}

/* Gives false if the link was refused. */
static bool shake_hands(struct side *caller, struct side *callee) {
    rc_link_opts caller_opts = open_side(caller), callee_opts = open_side(callee);
    bool carried = one_in(&caller->dice, 2), refused = one_in(&caller->dice, 8);
    rc_listener_opts opts = {sizeof opts, carried ? RC_LISTENER_NO_SOCKET : 0,
                             .connect_timeout_ms = 60000};
    rc_listener *listener;
    const char *address = NULL;
    OK(rc_listener_create(callee->device, callee->queue, NULL, &opts, 0, &listener));
    OK(carried ? RC_OK : rc_listener_address(listener, &address));
    OK(rc_link_create(caller->device, caller->queue, address, &caller_opts, LINK_TAG,
                      &caller->link));
    EXPECT(rc_link_close(caller->link, 0), RC_E_STATE);
    if (carried) {
        rc_event hello = expect_event(caller, RC_EVENT_GREETING);
        EXPECT(rc_link_take_answer(caller->link, *hello.detail.greeting), RC_E_ARG);
        OK(rc_listener_take_hello(listener, *hello.detail.greeting, LINK_TAG));
    }
    rc_applicant *applicant = expect_event(callee, RC_EVENT_APPLICANT).detail.applicant->applicant;
    OK(refused ? rc_applicant_refuse(applicant, NULL)
               : rc_applicant_accept(applicant, callee->queue, &callee_opts, LINK_TAG,
                                     &callee->link));
    EXPECT(rc_applicant_refuse(applicant, "again"), RC_E_DOUBLE);
    rc_applicant_destroy(applicant);
    if (carried) {
        rc_event answer = expect_event(callee, RC_EVENT_GREETING);
        OK(rc_link_take_answer(caller->link, *answer.detail.greeting));
    }
    if (refused) {
        EXPECT(expect_event(caller, RC_EVENT_LINK_CLOSED).status, RC_E_SESSION);
    } else {
        expect_event(caller, RC_EVENT_LINK_OPENED);
        expect_event(callee, RC_EVENT_LINK_OPENED);
    }
    rc_listener_stats stats = {.struct_size = sizeof stats};
    OK(rc_listener_get_stats(listener, &stats));
    CHECK(stats.applicants == 1 && stats.refused == refused);
    rc_listener_destroy(listener);
    return !refused;
}

void play_link(struct actor *actor) {
    struct side sides[2];
    bool rough = one_in(&actor->dice, 2);
    for (int end = 0; end < 2; end++) {
        sides[end] = (struct side){roll(&actor->dice, UINT64_MAX), .rough = rough};
        sides[end].device = end ? actor->world->server_device : actor->world->client_device;
        sides[end].peer = &sides[!end];
    }
    if (shake_hands(&sides[0], &sides[1])) {
        show_memory(&sides[0]);
        show_memory(&sides[1]);
        pthread_t thread = start_thread(run_accepting_side, &sides[1]);
        run_side(&sides[0], false);
        join_thread(thread);
    }
    for (int end = 0; end < 2; end++) {
        close_side(&sides[end]);
        actor->link_operations += sides[end].checked;
    }
}
