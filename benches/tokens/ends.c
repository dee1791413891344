#include "tokens.h"

#include <signal.h>
#include <sys/prctl.h>

static void keep_token(void *token, const char *name, const char *value) {
    (void)name;
    CHECK(strlen(value) < TOKEN_CHARS);
    strcpy(token, value);
}

static void run_client(struct gateway *gateway, int to_gateway) {
    EXPECT(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
    struct client client = open_lone_client(gateway->size);
    memset(client.bytes, 1, client.size);
    for (uint8_t op = RC_OP_GET; op <= RC_OP_PUT; op++) {
        rc_client_token *token;
        OK(rc_client_expose(client.handle, gateway->wire, op, 0, client.size, &token));
        OK(rc_client_token_write(token, keep_token, gateway->tokens[op]));
    }
    EXPECT(write(to_gateway, gateway->tokens, sizeof gateway->tokens), sizeof gateway->tokens);
    for (;;) {
        pause();
    }
}

struct gateway open_gateway(uint32_t wire, size_t size) {
    struct gateway gateway = {.wire = wire, .size = size};
    int ends[2];
    EXPECT(pipe(ends), 0);
    pid_t client = fork();
    CHECK(client >= 0);
    if (client == 0) {
        run_client(&gateway, ends[1]);
    }
    close(ends[1]);
    EXPECT(read(ends[0], gateway.tokens, sizeof gateway.tokens), sizeof gateway.tokens);

    rc_device *device = open_device(server_device(), NULL);
    rc_device_opts limits = default_limits();
    gateway.bytes = map_bytes(size);
    OK(rc_server_create(device, &limits, &gateway.server));
    OK(rc_region_create(device, gateway.bytes, size, 0, &gateway.region));
    OK(rc_queue_create(&gateway.queue));
    return gateway;
}

rc_token_req request_for(const struct gateway *gateway, uint8_t op) {
    const char *token = gateway->tokens[op];
    return (rc_token_req){.struct_size = sizeof(rc_token_req),
                          .op = op,
                          .token = {token, (uint32_t)strlen(token)},
                          .http_peer = {"127.0.0.1", 9},
                          .size = gateway->size};
}

void serve(const struct gateway *gateway, uint8_t op) {
    rc_token_req request = request_for(gateway, op);
    rc_window whole = {.len = gateway->size, .region = gateway->region};
    OK(rc_token_serve(gateway->server, &request, &whole, 1));
}

void check_client_has(const struct gateway *gateway, uint64_t key) {
    memset(gateway->bytes, 0, gateway->size);
    serve(gateway, RC_OP_PUT);
    CHECK(is_object(gateway->bytes, gateway->size, key));
}

void await_success(const struct gateway *gateway) {
    rc_event event;
    size_t count;
    OK(rc_queue_wait(gateway->queue, 60000, &event, 1, &count));
    EXPECT(count, 1);
    OK(event.status);
}
