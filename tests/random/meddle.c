/* Calls on sessions that are another thread's or have ended, and an operator's calls. */
#include "world.h"

void post_notice(struct actor *actor, struct notice notice) {
    struct world *world = actor->world;
    pthread_mutex_lock(&world->lock);
    world->notices[roll(&actor->dice, COUNT(world->notices))] = notice;
    pthread_mutex_unlock(&world->lock);
}

void post_spent(struct actor *actor, rc_handle handle) {
    struct world *world = actor->world;
    pthread_mutex_lock(&world->lock);
    world->spent[roll(&actor->dice, COUNT(world->spent))] = handle;
    pthread_mutex_unlock(&world->lock);
}

static void refuses_lease(rc_server *server, rc_handle handle) {
    rc_staging_lease lease = {.handle = handle};
    EXPECT(rc_finish_staging(server, lease, 1, 0, NO_TEXT, NO_TEXT), RC_E_STALE);
}

static void refuses_view(rc_server *server, rc_handle handle) {
    EXPECT(rc_finish_put(server, (rc_put_view){.handle = handle}, 1, NO_TEXT, NO_TEXT), RC_E_STALE);
}

static void take_lease(struct actor *actor, rc_str_in id, struct object object) {
    struct world *world = actor->world;
    rc_staging_lease lease;
    if (ALLOW(rc_borrow_staging(world->server, id, &lease), RC_OK, RC_E_STATE, RC_E_DOUBLE, GONE)) {
        return;
    }
    refuses_lease(world->stranger, lease.handle);
    refuses_view(world->server, lease.handle);
    if (object.op == RC_OP_GET) {
        fill_lease(lease, object.key);
    }
    OK(rc_finish_staging(world->server, lease, !one_in(&actor->dice, 4), lease.capacity, NO_TEXT,
                         NO_TEXT));
    refuses_lease(world->server, lease.handle);
}

static void take_view(struct actor *actor, rc_str_in id, struct object object) {
    struct world *world = actor->world;
    rc_put_view view;
    if (ALLOW(rc_get_put_data(world->server, id, &view), RC_OK, RC_E_STATE, RC_E_DOUBLE, GONE)) {
        return;
    }
    refuses_view(world->stranger, view.handle);
    refuses_lease(world->server, view.handle);
    CHECK(object.op == RC_OP_PUT && is_object(view.buf, object.size, object.key));
    OK(rc_finish_put(world->server, view, 1, NO_TEXT, NO_TEXT));
    refuses_view(world->server, view.handle);
}

static void read_session(rc_server *server, rc_str_in id, struct object object) {
    rc_session_details details = {.struct_size = sizeof details};
    if (!ALLOW(rc_session_info_ex(server, id, owner_of(object.key), &details), RC_OK, GONE)) {
        CHECK(details.info.op == object.op && details.size == object.size);
        CHECK(details.offset == object.key && details.tag == object.key);
    }
    uint64_t found, wanted, of_rest;
    if (ALLOW(rc_session_checksum(server, id, &found), RC_OK, RC_E_STATE, GONE) == RC_OK) {
        uint8_t *bytes = malloc(object.size);
        write_object(bytes, object.size, object.key);
        size_t half = object.size / 2, rest = object.size - half;
        OK(rc_wire_checksum(bytes, half, &wanted));
        OK(rc_wire_checksum(bytes + half, rest, &of_rest));
        OK(rc_checksum_combine(wanted, of_rest, rest, &wanted));
        EXPECT(found, wanted);
        free(bytes);
    }
}

static void impersonate(struct world *world, rc_str_in id, struct notice notice) {
    rc_principal_id other = {{PRINCIPALS + 1}}, owner = owner_of(notice.object.key);
    rc_session_info_resp info;
    rc_ready_resp final;
    ALLOW(rc_cancel(world->server, id, other), RC_E_SESSION, RC_E_NO_SESSION);
    ALLOW(rc_session_info(world->server, id, other, &info), RC_E_SESSION, RC_E_NO_SESSION);
    EXPECT(rc_cancel(world->stranger, id, owner), RC_E_NO_SESSION);

    rc_ready_req ready = {other, id, notice.cookie, .client_qpn = 2};
    ALLOW(rc_ready_transfer(world->server, &ready, &final), RC_E_SESSION, RC_E_NO_SESSION,
          RC_E_LIMIT);
    ready = (rc_ready_req){owner, id, ~notice.cookie, .client_qpn = 2};
    ALLOW(rc_ready_transfer(world->server, &ready, &final), RC_E_SESSION, RC_E_STATE, RC_E_LIMIT,
          GONE);
    ready = (rc_ready_req){owner, id, notice.cookie, .client_qpn = 1 << 24};
    ALLOW(rc_ready_transfer(world->server, &ready, &final), RC_E_ARG, RC_E_STATE, RC_E_LIMIT, GONE);
}

void meddle_with(struct actor *actor, struct notice notice) {
    rc_server *server = actor->world->server;
    rc_str_in id = {notice.id, sizeof notice.id};
    switch (roll(&actor->dice, 7)) {
    case 0: take_lease(actor, id, notice.object); break;
    case 1: take_view(actor, id, notice.object); break;
    case 2: read_session(server, id, notice.object); break;
    case 3: impersonate(actor->world, id, notice); break;
    case 4: ALLOW(rc_finish_final(server, id), RC_OK, RC_E_NO_SESSION); break;
    case 5: ALLOW(rc_cancel(server, id, owner_of(notice.object.key)), RC_OK, GONE); break;
    case 6: ALLOW(rc_finish_prepare(server, id, one_in(&actor->dice, 2)), RC_OK, RC_E_STATE, GONE);
    }
}

void meddle(struct actor *actor) {
    struct world *world = actor->world;
    pthread_mutex_lock(&world->lock);
    struct notice notice = world->notices[roll(&actor->dice, COUNT(world->notices))];
    rc_handle spent = world->spent[roll(&actor->dice, COUNT(world->spent))];
    pthread_mutex_unlock(&world->lock);
    refuses_lease(world->server, spent);
    refuses_view(world->server, spent);
    for (int call = 0; call < 4; call++) {
        meddle_with(actor, notice);
    }
}

static void check_record(const rc_session_snapshot *record, void *ctx) {
    (void)ctx;
    CHECK(strlen(record->session_id) == 32 && strcmp(record->target, "/bucket/key") == 0);
    CHECK((record->state & ~RC_SNAPSHOT_REAP_PENDING) <= RC_STATE_REAPING);
}

static void observe(struct world *world) {
    const rc_device_opts *limits = &world->limits;
    rc_stats stats = stats_of(world->server);
    CHECK(stats.staged_bytes <= limits->max_staging_bytes);
    CHECK(stats.pinned_bytes <= limits->max_staging_bytes / 4 * 5 + limits->max_sessions * 4 * KIB);
    char text[RC_METRICS_BYTES];
    size_t count;
    OK(rc_server_metrics(world->server, text, sizeof text, &count));
    EXPECT(rc_server_metrics(world->server, text, count / 2, &count), RC_E_TRUNC);
    OK(rc_server_sessions_snapshot(world->server, check_record, NULL));
    rc_port_info port = {.struct_size = sizeof port};
    OK(rc_device_info(world->server_device, &port, 1, &count));
    CHECK(count == 1 && port.state == RC_PORT_ACTIVE);
}

/* It ends with a count of 0, so that the round can see every buffer returned. */
static void play_warm(struct actor *actor) {
    rc_server *server = actor->world->server;
    struct object object = roll_object(&actor->dice, 1, LARGEST);
    uint32_t count = 1 + (uint32_t)roll(&actor->dice, 4);
    ALLOW(rc_server_warm(server, object.op, object.size, count), RC_OK, RC_E_LIMIT);
    play_session(actor);
    play_token(actor);
    OK(rc_server_warm(server, object.op, object.size, 0));
}

void operate(struct actor *actor) {
    rc_server *server = actor->world->server;
    rc_principal_id who = {{1 + (uint8_t)roll(&actor->dice, PRINCIPALS)}};
    rc_principal_limits tight = {sizeof tight, .max_sessions = 1, .max_staging_bytes = 4 * KIB};
    switch (roll(&actor->dice, 16)) {
    case 0: rc_cancel_all(server); break;
    case 1: OK(rc_cancel_principal(server, who, NULL)); break;
    case 2:
        OK(rc_server_drain(server, roll(&actor->dice, 2), NULL));
        OK(rc_server_set_accepting(server, 1));
        break;
    case 3:
        OK(rc_server_set_limits(server, who, &tight));
        play_session(actor);
        OK(rc_server_set_limits(server, who, NULL));
        break;
    case 4:
        ALLOW(rc_try_acquire_ready(server), RC_OK, RC_E_LIMIT);
        ALLOW(rc_try_acquire_stage(server), RC_OK, RC_E_LIMIT);
        observe(actor->world);
        for (int surplus = 0; surplus < 2; surplus++) {
            rc_release_ready(server);
            rc_release_stage(server);
        }
        break;
    case 5: EXPECT(rc_region_destroy(actor->client.region), RC_E_STATE); break;
    case 6:
        OK(rc_server_set_token_networks(server, who, one_in(&actor->dice, 2) ? "fd00::/8" : NULL));
        OK(rc_server_check_token_wire(server, roll_wire(&actor->dice)));
        break;
    case 7: play_warm(actor); break;
    default: observe(actor->world);
    }
}
