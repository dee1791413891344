/* The table and the ring, with every thread on the same few ids. */
#include "world.h"

#define ANY_STATE RC_OK, RC_E_STATE, GONE

static const rc_str_in owner = {"owner", 5};

static void visit(void *table, const rc_table_status *status, rc_table_session *session) {
    size_t size;
    EXPECT(rc_table_size(table, &size), RC_E_STATE);
    CHECK(status->state <= RC_STATE_REAPING && !(status->destroy_claimed && status->io_count));
    CHECK(session->size == session->offset && session->owner.len == owner.len);
    session->offset = ++session->size;
    session->target = session->size % 2 ? owner : NO_TEXT;
}

static void look_up(void *table, const char *id) {
    uint8_t state;
    OK(rc_table_state_of(table, (rc_str_in){id, 32}, &state));
}

static void insert(struct world *world, rc_str_in id) {
    rc_table_session session = {.struct_size = sizeof session, .cookie = 7, .owner = owner};
    session.transport.qp = session.transport.cq = world;
    if (ALLOW(rc_table_insert(world->table, id, &session), RC_OK, RC_E_DOUBLE) == RC_OK) {
        world->table_size++;
    }
}

static void destroy(struct actor *actor, rc_str_in id, atomic_bool *claimed) {
    rc_table *table = actor->world->table;
    rc_table_transport left;
    if (ALLOW(rc_table_claim_destroy(table, id, &left), ANY_STATE, RC_E_DOUBLE) != RC_OK) {
        return;
    }
    CHECK(!atomic_exchange(claimed, true) && (left.qp || left.cq));
    EXPECT(rc_table_acquire_io(table, id), RC_E_STALE);
    int qp_gone = !one_in(&actor->dice, 4), cq_gone = !one_in(&actor->dice, 4), erased;
    *claimed = false;
    OK(rc_table_commit_destroy(table, id, qp_gone, cq_gone, &erased));
    EXPECT(erased, (qp_gone || !left.qp) && (cq_gone || !left.cq));
    actor->world->table_size -= erased;
}

static void take_step(struct actor *actor) {
    struct world *world = actor->world;
    rc_table *table = world->table;
    unsigned place = (unsigned)roll(&actor->dice, COUNT(world->claimed));
    char text[33];
    snprintf(text, sizeof text, one_in(&actor->dice, 2) ? "%032x" : "%032X", place);
    rc_str_in id = {text, 32};
    uint64_t ms = one_in(&actor->dice, 2) ? RC_NEVER : roll(&actor->dice, 8), now;
    uint8_t state;
    OK(rc_table_now(table, &now));
    switch (roll(&actor->dice, 18)) {
    case 0: insert(world, id); break;
    case 1: ALLOW(rc_table_with_session(table, id, visit, table), RC_OK, RC_E_NO_SESSION); break;
    case 2: ALLOW(rc_table_begin_publishing(table, id), ANY_STATE); break;
    case 3: ALLOW(rc_table_finish_publishing(table, id, ms), ANY_STATE); break;
    case 4: ALLOW(rc_table_begin_transferring(table, id, ms), ANY_STATE); break;
    case 5: ALLOW(rc_table_claim_ready(table, id, owner, 7, ms), ANY_STATE); break;
    case 6: ALLOW(rc_table_claim_ready(table, id, NO_TEXT, 7, ms), RC_E_SESSION, GONE); break;
    case 7: ALLOW(rc_table_begin_completing(table, id), ANY_STATE); break;
    case 8: ALLOW(rc_table_return_to_prepared(table, id, ms), ANY_STATE); break;
    case 9: ALLOW(rc_table_to_reaping(table, id, NULL), RC_OK, RC_E_NO_SESSION); break;
    case 10: ALLOW(rc_table_acquire_io(table, id), RC_OK, GONE); break;
    case 11: ALLOW(rc_table_erase(table, id), RC_E_STATE, RC_E_NO_SESSION); break;
    case 12: OK(rc_table_expire(table, look_up, table, &now)); break;
    case 13: OK(rc_table_ids(table, look_up, table)); break;
    case 14: OK(rc_table_await_not_publishing(table, id, now + (ms == 0), &state)); break;
    default:
        ALLOW(rc_table_release_io(table, id, NULL), ANY_STATE);
        destroy(actor, id, &world->claimed[place]);
    }
}

void use_table(struct actor *actor) {
    for (int step = 0; step < 32; step++) {
        take_step(actor);
    }
}

void use_ring(struct actor *actor) {
    rc_table *table = actor->world->table;
    rc_ring *lasting, *small = actor->world->small_ring;
    uint32_t qpn = 2 + (uint32_t)roll(&actor->dice, 4), psn = (uint32_t)roll(&actor->dice, 1 << 24);
    uint32_t count = (uint32_t)roll_size(&actor->dice, 1 << 24);
    uint32_t within = (psn + (uint32_t)roll(&actor->dice, count)) % (1 << 24);
    uint64_t reservation;
    int found;
    OK(rc_table_ring(table, &lasting));
    OK(rc_table_ring_reserve(table, &reservation));
    EXPECT(rc_ring_unreserve(small, reservation), RC_E_STALE);
    OK(rc_ring_record_run(lasting, reservation, qpn, psn, count));
    OK(rc_ring_contains(lasting, qpn, within, &found));
    CHECK(found);
    OK(rc_ring_contains_run(lasting, qpn + 4, psn, count, &found));
    CHECK(!found);
    EXPECT(rc_table_ring_record(table, reservation, qpn, psn), RC_E_STALE);
    EXPECT(rc_table_ring_unreserve(table, reservation), RC_E_STALE);
    rc_ring_destroy(lasting);

    size_t collected;
    if (ALLOW(rc_ring_reserve(small, &reservation), RC_OK, RC_E_LIMIT) == RC_OK) {
        OK(one_in(&actor->dice, 2) ? rc_ring_record(small, reservation, qpn, psn)
                                   : rc_ring_unreserve(small, reservation));
    } else {
        OK(rc_ring_collect_expired(small, &collected));
        OK(rc_table_ring_collect_expired(table, &collected));
    }
    EXPECT(rc_ring_unreserve(small, reservation), RC_E_STALE);
}
