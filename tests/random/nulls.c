/* Null pointers in every place that needs a real one. */
#include "world.h"

#define REFUSED(call) ALLOW(call, RC_E_ARG)

static const rc_str_in id = {"0123456789abcdef0123456789abcdef", 32}, broken = {NULL, 32};
static const rc_principal_id who = {{1}};

static void on_devices(struct actor *actor, void *some) {
    rc_device *device = actor->world->client_device;
    rc_client *client = actor->client.handle;
    REFUSED(rc_config_create(NULL));
    REFUSED(rc_config_set(NULL, "spin_us", "1"));
    REFUSED(rc_device_create(NULL, NULL));
    REFUSED(rc_device_list(NULL, 0, NULL));
    REFUSED(rc_device_set_log_sink(NULL, NULL, NULL));
    REFUSED(rc_device_info(NULL, NULL, 0, some));
    REFUSED(rc_device_info(device, NULL, 1, some));
    REFUSED(rc_device_info(device, NULL, 0, NULL));
    REFUSED(rc_region_create(NULL, some, 8, 0, some));
    REFUSED(rc_region_create(device, NULL, 8, 0, some));
    REFUSED(rc_region_create(device, some, 8, 0, NULL));
    REFUSED(rc_region_flags(NULL, some));
    REFUSED(rc_region_create_dmabuf(device, -1, 0, 8, 0, some));
    REFUSED(rc_client_create(NULL, actor->client.region, some));
    REFUSED(rc_client_create(device, NULL, some));
    REFUSED(rc_client_create(device, actor->client.region, NULL));
    REFUSED(rc_client_create(actor->world->server_device, actor->client.region, some));
    REFUSED(rc_client_set_server(NULL, NULL));
    REFUSED(rc_client_begin(NULL, RC_OP_GET, 0, 1, some, some));
    REFUSED(rc_client_begin(client, RC_OP_GET, 0, 1, NULL, some));
    REFUSED(rc_client_begin(client, RC_OP_GET, 0, 1, some, NULL));
    REFUSED(rc_client_begin(client, RC_OP_GET, UINT64_MAX, 2, some, some));
    REFUSED(rc_client_connect(NULL, some, some));
    REFUSED(rc_client_finish(NULL, some, NULL, 0));
    REFUSED(rc_client_finish_ex(NULL, some, NULL, 0, 0, some));
    REFUSED(rc_client_finish_start(NULL, some, NULL, 0, 0, NULL, 0));
    REFUSED(rc_queue_create(NULL));
    REFUSED(rc_queue_fd(NULL, some));
    REFUSED(rc_queue_wake(NULL));
    REFUSED(rc_queue_wait(NULL, 0, some, 1, some));
}

/* Either the server is null and the rest is there, or the other way round. */
static void on_server(rc_server *server, void *some) {
    rc_prepare_req request = {.size = 1};
    rc_str_in name = server ? broken : id;
    REFUSED(rc_prepare(server, &request, some));
    REFUSED(rc_prepare_ex(server, some ? &request : NULL, NULL, some));
    REFUSED(rc_prepare_start(server, &request, NULL));
    REFUSED(rc_borrow_staging(server, id, some));
    REFUSED(rc_finish_prepare(server, name, 1));
    REFUSED(rc_ready_transfer(server, some, some));
    REFUSED(rc_ready_start(server, &(rc_ready_req){.session_id = id}, NULL, 0));
    REFUSED(rc_session_write(server, id, some, 1));
    REFUSED(rc_session_write_start(server, id, some, 1, NULL, 0));
    REFUSED(rc_get_put_data(server, id, some));
    REFUSED(rc_finish_final(server, name));
    REFUSED(rc_cancel(server, name, who));
    REFUSED(rc_session_info(server, id, who, some));
    REFUSED(rc_session_info_ex(server, id, who, some));
    REFUSED(rc_session_checksum(server, id, some));
    REFUSED(rc_server_sessions_snapshot(server, NULL, NULL));
    REFUSED(rc_server_size_limit(server, who, some));
    REFUSED(rc_server_stats(server, some));
    REFUSED(rc_server_metrics(server, some, 8, some));
}

static void on_no_server(struct world *world, void *some) {
    REFUSED(rc_device_opts_init(NULL));
    REFUSED(rc_server_init(NULL, some));
    REFUSED(rc_server_init(&world->limits, NULL));
    REFUSED(rc_server_create(NULL, &world->limits, some));
    REFUSED(rc_server_create(world->server_device, NULL, some));
    REFUSED(rc_finish_staging(NULL, (rc_staging_lease){0}, 1, 0, NO_TEXT, NO_TEXT));
    REFUSED(rc_finish_put(NULL, (rc_put_view){0}, 1, NO_TEXT, NO_TEXT));
    REFUSED(rc_try_acquire_ready(NULL));
    REFUSED(rc_try_acquire_stage(NULL));
    REFUSED(rc_cancel_principal(NULL, who, NULL));
    REFUSED(rc_server_set_limits(NULL, who, NULL));
    REFUSED(rc_server_warm(NULL, RC_OP_GET, 1, 1));
    REFUSED(rc_server_set_accepting(NULL, 1));
    REFUSED(rc_server_drain(NULL, 0, NULL));
    rc_cancel_all(NULL);
    rc_release_ready(NULL);
    rc_release_stage(NULL);
    rc_server_set_log_sink(NULL, NULL, NULL);
    rc_server_set_terminal_notify(NULL, NULL, NULL);
}

static void on_no_table(void *some) {
    REFUSED(rc_table_create(NULL, NULL));
    REFUSED(rc_table_expire(NULL, NULL, NULL, some));
    REFUSED(rc_table_ring_record(NULL, 1, 2, 1));
    REFUSED(rc_table_ring_unreserve(NULL, 1));
    REFUSED(rc_table_ring_collect_expired(NULL, some));
    REFUSED(rc_ring_create(NULL, NULL));
    REFUSED(rc_ring_record(NULL, 1, 2, 1));
    REFUSED(rc_ring_record_run(NULL, 1, 2, 1, 1));
    REFUSED(rc_ring_unreserve(NULL, 1));
    REFUSED(rc_ring_collect_expired(NULL, some));
}

/* As on_server, for a table and a ring. */
static void on_table(rc_table *table, rc_ring *ring, void *some) {
    rc_str_in name = table ? broken : id;
    REFUSED(rc_table_now(table, some));
    REFUSED(rc_table_size(table, some));
    REFUSED(rc_table_insert(table, id, some));
    REFUSED(rc_table_with_session(table, id, NULL, NULL));
    REFUSED(rc_table_ids(table, NULL, NULL));
    REFUSED(rc_table_ring(table, some));
    REFUSED(rc_table_ring_reserve(table, some));
    REFUSED(rc_table_begin_publishing(table, name));
    REFUSED(rc_table_finish_publishing(table, name, 1));
    REFUSED(rc_table_begin_transferring(table, name, 1));
    REFUSED(rc_table_claim_ready(table, name, NO_TEXT, 1, 1));
    REFUSED(rc_table_begin_completing(table, name));
    REFUSED(rc_table_return_to_prepared(table, name, 1));
    REFUSED(rc_table_to_reaping(table, name, NULL));
    REFUSED(rc_table_state_of(table, id, some));
    REFUSED(rc_table_await_not_publishing(table, id, 0, some));
    REFUSED(rc_table_acquire_io(table, name));
    REFUSED(rc_table_release_io(table, name, NULL));
    REFUSED(rc_table_claim_destroy(table, name, NULL));
    REFUSED(rc_table_commit_destroy(table, name, 1, 1, NULL));
    REFUSED(rc_table_erase(table, name));
    REFUSED(rc_ring_reserve(ring, some));
    REFUSED(rc_ring_contains(ring, 2, 1, some));
    REFUSED(rc_ring_contains_run(ring, 2, 1, 1, some));
    REFUSED(rc_ring_get_counts(ring, some));
}

static void on_links(rc_device *device, void *some) {
    rc_bytes bytes = {some, 8};
    REFUSED(rc_link_create(device, NULL, NULL, NULL, 0, some));
    REFUSED(rc_link_take_answer(NULL, bytes));
    REFUSED(rc_link_cancel(NULL, 0));
    REFUSED(rc_link_close(NULL, 0));
    REFUSED(rc_link_abort(NULL));
    REFUSED(rc_region_set_near_ports(NULL, ""));
    REFUSED(rc_link_send(NULL, some, 0));
    REFUSED(rc_link_tell(NULL, 0, bytes));
    REFUSED(rc_link_expose(NULL, NULL, RC_ACCESS_READ, some));
    REFUSED(rc_link_revoke(NULL, NULL));
    REFUSED(rc_link_group_create(NULL, some));
    REFUSED(rc_link_group_expose(NULL, NULL, RC_ACCESS_READ, some));
    REFUSED(rc_link_group_revoke(NULL, NULL));
    rc_link_group_destroy(NULL);
    REFUSED(rc_link_import(NULL, bytes, some));
    REFUSED(rc_link_write(NULL, some, 1, NULL, 0));
    REFUSED(rc_link_read(NULL, some, 1, NULL, 0));
    REFUSED(rc_remote_size(NULL, some));
    REFUSED(rc_listener_create(device, NULL, NULL, NULL, 0, some));
    REFUSED(rc_listener_address(NULL, some));
    REFUSED(rc_listener_get_stats(NULL, some));
    REFUSED(rc_link_get_stats(NULL, some));
    REFUSED(rc_listener_take_hello(NULL, bytes, 0));
    REFUSED(rc_applicant_accept(NULL, NULL, NULL, 0, some));
    REFUSED(rc_applicant_refuse(NULL, NULL));
    REFUSED(rc_message_receive(NULL, some, 1, 0, 0));
    REFUSED(rc_message_reply(NULL, some, 0));
    REFUSED(rc_layout_create(NULL, NULL, 1, some));
    REFUSED(rc_layout_get_shape(NULL, some));
    REFUSED(rc_layout_expose(NULL, NULL, RC_ACCESS_READ));
    REFUSED(rc_layout_revoke(NULL, NULL));
    REFUSED(rc_layout_export(NULL, NULL, some, 8, some));
    REFUSED(rc_layout_expose_to_group(NULL, NULL, RC_ACCESS_READ));
    REFUSED(rc_layout_revoke_from_group(NULL, NULL));
    REFUSED(rc_layout_export_to_group(NULL, NULL, some, 8, some));
    REFUSED(rc_layout_import((rc_bytes){NULL, 8}, NULL, some));
    REFUSED(rc_blocks_has(NULL, &bytes, 1, NULL, 0));
    REFUSED(rc_blocks_get(NULL, &bytes, NULL, some, 1, NULL, 0));
    REFUSED(rc_blocks_put(NULL, &bytes, NULL, some, 1, NULL, 0));
    REFUSED(rc_blocks_copy(device, NULL, NULL, some, NULL, some, 1, NULL, 0));
    REFUSED(rc_blocks_copy_peer(NULL, NULL, some, NULL, some, 1, NULL, 0));
    REFUSED(rc_block_server_create(device, NULL, NULL));
    REFUSED(rc_block_server_set_limit(NULL, who, NULL));
    REFUSED(rc_block_server_get_stats(NULL, some));
    REFUSED(rc_block_server_staged_bytes(NULL, some));
    REFUSED(rc_batch_staging(NULL, 0, some));
    REFUSED(rc_batch_fetch(NULL, some, 1, 0));
    REFUSED(rc_batch_answer(NULL, some, 1, 0));
}

/* Either the transfer is null and the rest is there, or the other way round. */
static void on_token_transfer(rc_token_transfer *transfer, void *some) {
    REFUSED(rc_token_borrow(transfer, 1, some));
    REFUSED(rc_token_borrow_start(transfer, 1, NULL, 0));
    REFUSED(rc_token_release(transfer, some));
    /* Another thread may have ended it, but the arguments are checked first. */
    REFUSED(rc_token_move(transfer, some, 1));
    REFUSED(rc_token_move_start(transfer, NULL, 0, NULL, 0));
    REFUSED(rc_token_finish(transfer, some, 1));
    REFUSED(rc_token_finish_start(transfer, NULL, 0, NULL, 0));
    REFUSED(rc_token_cancel_start(transfer, NULL, 0));
}

static void on_tokens(struct actor *actor, void *some) {
    rc_server *server = actor->world->server;
    char text[TOKEN_CHARS];
    rc_client_token *token;
    struct object object = {RC_OP_GET, 1, 1};
    rc_token_req request = expose_object(actor, object, text, &token), no_token = request, no_peer = request;
    no_token.token = no_peer.http_peer = broken;
    const rc_token_req *const bad_requests[] = {NULL, &no_token, &no_peer};
    for (size_t place = 0; place < COUNT(bad_requests); place++) {
        REFUSED(rc_token_serve(server, bad_requests[place], NULL, 0));
        REFUSED(rc_token_open(server, bad_requests[place], some));
    }
    REFUSED(rc_token_serve(NULL, &request, NULL, 0));
    REFUSED(rc_token_serve(server, &request, NULL, 1));
    REFUSED(rc_token_serve_start(NULL, &request, NULL, 0, NULL, 0));
    REFUSED(rc_token_serve_start(server, &request, NULL, 0, NULL, 0));
    REFUSED(rc_token_open(NULL, &request, some));
    REFUSED(rc_token_open(server, &request, NULL));
    REFUSED(rc_token_open_start(NULL, &request, NULL, 0, some));
    REFUSED(rc_token_open_start(server, &request, NULL, 0, some));
    REFUSED(rc_token_cancel(NULL));
    on_token_transfer(NULL, some);
    rc_token_transfer *transfer = NULL;
    ALLOW(rc_token_open(server, &request, &transfer), RC_OK, RC_E_STALE, RC_E_LIMIT);
    on_token_transfer(transfer, NULL);
    rc_token_destroy(transfer);

    REFUSED(rc_server_check_token_wire(NULL, RC_TOKEN_DC));
    REFUSED(rc_server_set_token_networks(NULL, who, NULL));
    REFUSED(rc_client_expose(NULL, RC_TOKEN_DC, RC_OP_GET, 0, 1, some));
    REFUSED(rc_client_expose(actor->client.handle, RC_TOKEN_DC, RC_OP_GET, 0, 1, NULL));
    REFUSED(rc_client_token_write(NULL, NULL, NULL));
    REFUSED(rc_client_token_write(token, NULL, NULL));
    REFUSED(rc_client_token_finish(NULL, 200, NULL, 0, some));
    REFUSED(rc_client_token_finish(token, 200, NULL, 1, some));
    REFUSED(rc_client_token_finish(token, 200, NULL, 0, NULL));
    rc_client_token_destroy(token);

    rc_wire_offer offer = {.struct_size = sizeof offer};
    REFUSED(rc_wire_read_offer(broken, id, NULL, 0, &offer));
    REFUSED(rc_wire_read_offer(id, broken, NULL, 0, &offer));
    REFUSED(rc_wire_read_offer(id, id, NULL, 1, &offer));
    REFUSED(rc_wire_read_offer(id, id, NULL, 0, NULL));
    REFUSED(rc_wire_write_token_reply(RC_TOKEN_DC, 200, 1, NULL, NULL));
}

static void on_wire(void *some) {
    REFUSED(rc_wire_write_prepare(NULL, NULL, NULL));
    REFUSED(rc_wire_write_prepared(NULL, NULL, NULL, NULL));
    REFUSED(rc_wire_write_ready(NULL, NULL, NULL));
    REFUSED(rc_wire_write_final(NULL, NULL, NULL, NULL));
    REFUSED(rc_wire_write_cancel(id, NULL, NULL));
    REFUSED(rc_wire_write_protocol(NULL, NULL));
    REFUSED(rc_wire_write_decline(NULL, NULL));
    REFUSED(rc_wire_write_fallback(broken, broken, NULL, 1, NULL, NULL));
    REFUSED(rc_wire_write_target(NULL, some));
    REFUSED(rc_wire_write_token(NULL, some));
    REFUSED(rc_wire_route(broken, broken, NULL, 0, some));
    REFUSED(rc_wire_read_prepare(NULL, 1, who, some));
    REFUSED(rc_wire_read_prepared(NULL, 1, some, NULL));
    REFUSED(rc_wire_read_ready(NULL, 1, who, some));
    REFUSED(rc_wire_read_final(NULL, 1, some, NULL));
    REFUSED(rc_wire_read_cancel(NULL, 1, some));
    REFUSED(rc_wire_read_decline(501, NULL, 1, some));
    REFUSED(rc_wire_read_target(broken, some));
    REFUSED(rc_wire_read_token(broken, some));
    REFUSED(rc_wire_checksum(NULL, 1, some));
    REFUSED(rc_checksum_combine(0, 0, 0, NULL));
}

void pass_nulls(struct actor *actor) {
    struct world *world = actor->world;
    /* Stands for any input or output. Every call fails, so it is never written. */
    static const uint64_t zeros[1024];
    uint64_t some[COUNT(zeros)] = {0};
    on_devices(actor, some);
    on_server(NULL, some);
    on_server(world->server, NULL);
    on_no_server(world, some);
    on_no_table(some);
    on_table(NULL, NULL, some);
    on_table(world->table, world->small_ring, NULL);
    on_links(world->server_device, some);
    on_tokens(actor, some);
    on_wire(some);
    CHECK(memcmp(some, zeros, sizeof zeros) == 0);

    rc_config_destroy(NULL);
    rc_device_destroy(NULL);
    rc_server_destroy(NULL);
    rc_client_destroy(NULL);
    rc_client_transfer_destroy(NULL);
    rc_client_token_destroy(NULL);
    rc_queue_destroy(NULL);
    OK(rc_region_destroy(NULL));
    rc_link_destroy(NULL);
    rc_remote_destroy(NULL);
    rc_layout_destroy(NULL);
    rc_token_destroy(NULL);
    rc_table_destroy(NULL);
    rc_ring_destroy(NULL);
    rc_listener_destroy(NULL);
    rc_applicant_destroy(NULL);
    rc_message_destroy(NULL);
    rc_batch_destroy(NULL);
    rc_block_server_destroy(NULL);
}
