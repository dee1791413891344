/* Token transfers through the C API, from the client's header to its verdict on the reply. */
#include "../rig.h"

enum { STEP = 30000, SIZE = 5 * STEP };

struct message {
    rc_wire_header headers[4];
    char text[4][2][128];
    size_t count;
};

static void add(void *ctx, const char *name, const char *value) {
    struct message *message = ctx;
    CHECK(message->count < 4 && strlen(name) < 128 && strlen(value) < 128);
    char(*kept)[128] = message->text[message->count];
    message->headers[message->count++] =
        (rc_wire_header){text(strcpy(kept[0], name)), text(strcpy(kept[1], value))};
}

static uint8_t object[SIZE], wanted[SIZE];
static rc_region *object_region;
static rc_queue *queue;

static rc_event next_event(uint64_t tag, int status) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(queue, 60000, &event, 1, &count));
    CHECK(count == 1 && event.kind == RC_EVENT_TOKEN);
    EXPECT(event.tag, tag);
    EXPECT(event.status, status);
    return event;
}

static void in_one_call(rc_server *server, const rc_token_req *request) {
    OK(rc_token_serve(server, request, &(rc_window){0, SIZE, object_region, 0, NULL}, 1));
}

static void in_one_started_call(rc_server *server, const rc_token_req *request) {
    rc_window halves[] = {{STEP, SIZE - STEP, object_region, STEP, NULL}, {0, STEP, object_region, 0, NULL}};
    REFUSED(rc_token_serve_start(server, request, halves, 1, queue, 1), RC_E_STATE, "byte 0");
    OK(rc_token_serve_start(server, request, halves, 2, queue, 2));
    next_event(2, RC_OK);
}

static void through_staging(rc_server *server, const rc_token_req *request) {
    rc_token_transfer *transfer;
    void *buffer;
    OK(rc_token_open(server, request, &transfer));
    OK(rc_token_borrow(transfer, STEP, &buffer));
    for (size_t offset = 0; offset < SIZE; offset += STEP) {
        memcpy(buffer, object + offset, STEP);
        OK(rc_token_move(transfer, &(rc_window){.offset = offset, .len = STEP, .staged = buffer}, 1));
        memcpy(object + offset, buffer, STEP);
    }
    REFUSED(rc_token_move(transfer, &(rc_window){.len = 1}, 1), RC_E_ARG, "either a region");
    OK(rc_token_finish(transfer, NULL, 0));
    OK(rc_token_release(transfer, buffer));
    OK(rc_token_cancel(transfer));
    rc_token_destroy(transfer);
}

static void from_an_event_loop(rc_server *server, const rc_token_req *request) {
    rc_token_transfer *transfer;
    OK(rc_token_open_start(server, request, queue, 1, &transfer));
    OK(rc_token_move_start(transfer, &(rc_window){STEP, SIZE - STEP, object_region, STEP, NULL}, 1, queue, 2));
    next_event(1, RC_OK);
    next_event(2, RC_OK);
    OK(rc_token_borrow_start(transfer, STEP, queue, 3));
    void *buffer = memcpy(next_event(3, RC_OK).detail.buffer, object, STEP);
    OK(rc_token_finish_start(transfer, &(rc_window){.len = STEP, .staged = buffer}, 1, queue, 4));
    next_event(4, RC_OK);
    memcpy(object, buffer, STEP);
    OK(rc_token_cancel_start(transfer, queue, 5));
    next_event(5, RC_OK);
    rc_token_destroy(transfer);
}

static void exchange(struct rig *rig, uint32_t wire, uint8_t op, void (*move)(rc_server *, const rc_token_req *)) {
    for (size_t i = 0; i < SIZE; i++) {
        wanted[i] = (uint8_t)rand();
    }
    memcpy(op == RC_OP_GET ? object : rig->bytes + 7, wanted, SIZE);
    rc_client_token *token;
    struct message request = {0}, reply = {0};
    OK(rc_client_expose(rig->client, wire, op, 7, SIZE, &token));
    OK(rc_client_token_write(token, add, &request));

    int route;
    rc_str_in method = text(op == RC_OP_GET ? "GET" : "PUT"), path = text("/bucket/key");
    rc_wire_offer offer = {.struct_size = sizeof offer};
    OK(rc_wire_route(method, path, request.headers, request.count, &route));
    EXPECT(route, RC_WIRE_DECLINE);
    OK(rc_wire_read_offer(method, path, request.headers, request.count, &offer));
    CHECK(offer.wire == wire && offer.op == op && offer.buffer_len == SIZE);
    CHECK(strcmp(offer.header, request.text[0][0]) == 0);
    rc_token_req req = {.struct_size = sizeof req, .op = op, .token = offer.token, .size = SIZE};
    req.http_peer = text("198.51.100.7");
    REFUSED(rc_token_serve(rig->server, &req, NULL, 0), RC_E_DECLINED, "token_networks");
    req.http_peer = text("127.0.0.1:50000");
    move(rig->server, &req);
    OK(rc_wire_write_token_reply(wire, 200, SIZE, add, &reply));

    uint64_t bytes;
    OK(rc_client_token_finish(token, 200, reply.headers, reply.count, &bytes));
    rc_client_token_destroy(token);
    CHECK(bytes == SIZE && !memcmp(object, wanted, SIZE) && !memcmp(rig->bytes + 7, wanted, SIZE));
}

static void keep_quiet(void *ctx, int level, const char *line, const char *file, int number) {
    (void)ctx, (void)level, (void)line, (void)file, (void)number;
}

int main(void) {
    struct rig rig = rig_open(roomy_opts(), SIZE + 7);
    rc_server_set_log_sink(rig.server, keep_quiet, NULL);
    OK(rc_region_create(rig.device, object, SIZE, 0, &object_region));
    OK(rc_queue_create(&queue));
    /* Soft-RoCE has no DC, and the simulated ConnectX has no RDMA CM. */
    uint32_t lacking = !strncmp(server_device(), "rxe", 3) ? RC_TOKEN_DC : !strncmp(server_device(), "mlx5", 4) ? RC_TOKEN_V3 : 0;
    uint64_t served = 0;
    for (uint32_t wire = RC_TOKEN_V3; wire <= RC_TOKEN_DC; wire++) {
        EXPECT(rc_server_check_token_wire(rig.server, wire), wire == lacking ? RC_E_DECLINED : RC_OK);
        for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT && wire != lacking; op++, served += 4) {
            exchange(&rig, wire, op, in_one_call);
            exchange(&rig, wire, op, in_one_started_call);
            exchange(&rig, wire, op, through_staging);
            exchange(&rig, wire, op, from_an_event_loop);
        }
    }
    rc_stats stats = {.struct_size = sizeof stats};
    OK(rc_server_stats(rig.server, &stats));
    CHECK(served > 0 && stats.tokens_done == served && stats.tokens_declined == served);
    CHECK(stats.token_transfers == 0 && stats.tokens_failed == 0 && stats.staged_bytes == 0);
    CHECK(rc_wire_token_http_code(RC_E_DECLINED) == 501 && rc_wire_token_http_code(RC_E_STALE) == 502);
    CHECK(strcmp(rc_wire_token_error_name(RC_E_SHORT), "InvalidRequest") == 0);
    REFUSED(rc_server_set_token_networks(rig.server, (rc_principal_id){{0}}, "10/8"), RC_E_ARG, "list");
    OK(rc_region_destroy(object_region));
    rc_queue_destroy(queue);
    rig_close(&rig);
    return 0;
}
