/* versitygw's other two ABIs, beside the baselines of the calls under them.
 *
 *   bench-versitygw dc|v3 SIZE */
#include "tokens.h"

#include "../../tests/versitygw/abis.h"

enum { TURNS = 15, PROTO = 1001, PATIENCE_MS = 60000, IDLE_US = 10000 };

typedef void Mover(const struct gateway *, uint8_t op, unsigned count);

/* A channel is taken for each request, as versitygw does. */
static void move_by_cuobj(const struct gateway *gateway, uint8_t op, unsigned count) {
    static cuobj_server *server;
    static cuobj_buffer *buffer;
    if (!server) {
        CHECK((server = cuobj_server_create("127.0.0.1", 0, PROTO)));
        CHECK((buffer = cuobj_server_register_buffer(server, gateway->bytes, gateway->size)));
    }
    const char *token = gateway->tokens[op];
    uint64_t remote = strtoull(token, NULL, 16);
    while (count--) {
        uint16_t channel = cuobj_server_allocate_channel(server);
        EXPECT((op == RC_OP_GET ? cuobj_server_handle_get : cuobj_server_handle_put)(
                   server, "key", buffer, remote, gateway->size, token, channel),
               gateway->size);
        cuobj_server_free_channel(server, channel);
    }
}

/* With the gateway's copy into staging or out of it, which the baseline does not make. */
static void move_by_rdial(const struct gateway *gateway, uint8_t op, unsigned count) {
    struct v3_token to = read_v3_token(gateway->tokens[op]);
    const char *ip = inet_ntoa(to.address.sin_addr);
    while (count--) {
        rdial_conn *conn;
        void *staging;
        EXPECT(rdial_dial(ip, be16toh(to.address.sin_port), PATIENCE_MS, &conn), 0);
        if (op == RC_OP_GET) {
            CHECK((staging = rdial_alloc(to.size)));
            memcpy(staging, gateway->bytes, to.size);
            EXPECT(rdial_write(conn, staging, to.rkey, to.remote, to.size, PATIENCE_MS), to.size);
        } else {
            EXPECT(rdial_read(conn, to.rkey, to.remote, to.size, PATIENCE_MS, &staging), to.size);
            memcpy(gateway->bytes, staging, to.size);
        }
        rdial_free(staging);
        rdial_close(conn, 0);
    }
}

static void move_without_rcgate(const struct gateway *gateway, uint8_t op, unsigned count) {
    (gateway->wire == RC_TOKEN_DC ? move_on_one_initiator : dial_for_each)(gateway->tokens[op], op,
                                                                           gateway->bytes, count);
}

static double time_each(Mover *move, const struct gateway *gateway, uint8_t op, unsigned count) {
    pause_us(IDLE_US);
    double start = now_us();
    move(gateway, op, count);
    return (now_us() - start) / count;
}

static void compare(const struct gateway *gateway, uint8_t op, unsigned count, double target) {
    bool is_dc = gateway->wire == RC_TOKEN_DC;
    char figure[100];
    snprintf(figure, sizeof figure, "%s %s of %zu B, %u in a row, against %s",
             is_dc ? "cuobj" : "rdial", op == RC_OP_GET ? "GET" : "PUT", gateway->size, count,
             is_dc ? "a bare loop" : "dialling");
    for (int turn = -1; turn < TURNS; turn++) {
        double ours = time_each(is_dc ? move_by_cuobj : move_by_rdial, gateway, op, count);
        if (turn < 0) {
            check_client_has(gateway, 1);
        }
        double baseline = time_each(move_without_rcgate, gateway, op, count);
        if (turn >= 0) {
            report(figure, "us", ours, baseline, LESS_IS_BETTER, target);
        }
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    bool is_dc = !strcmp(argv[1], "dc");
    size_t size = argument(argc, argv, 2, 0);
    bool is_small = size <= 64 * KIB;
    EXPECT(setenv("RCGATE_DEVICES", server_device(), 1), 0);
    struct gateway gateway = open_gateway(is_dc ? RC_TOKEN_DC : RC_TOKEN_V3, size);
    write_object(gateway.bytes, size, 1);
    for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT; op++) {
        if (is_dc) {
            compare(&gateway, op, is_small ? 8000 : 200, 0);
            continue;
        }
        compare(&gateway, op, 1, is_small ? 12 : 1.1);
        if (is_small) {
            compare(&gateway, op, 20, 12);
        }
    }
    return 0;
}
