/* Token transfers on either wire, for a client on this thread or in a process of its own. */
#include "soak.h"

#define WINDOW (64 * KIB)

struct token_order {
    struct object object;
    uint32_t wire;
};

struct token_text {
    char text[128];
};

static void keep_token(void *token, const char *name, const char *value) {
    (void)name;
    CHECK(strlen(value) < sizeof(struct token_text));
    strcpy(token, value);
}

static rc_client_token *expose(struct client *client, struct token_order order,
                               struct token_text *text) {
    rc_client_token *token;
    load_client(client, order.object);
    OK(rc_client_expose(client->handle, order.wire, order.object.op, 0, order.object.size, &token));
    OK(rc_client_token_write(token, keep_token, text));
    return token;
}

static void take_back(struct client *client, struct object object, rc_client_token *token,
                      bool moved) {
    rc_client_token_destroy(token);
    CHECK(!moved || is_object(client->bytes, object.size, object.key));
}

/* Window by window, through one borrowed buffer. */
static int move_windows(rc_token_transfer *transfer, struct object object, uint8_t *buffer) {
    int status = RC_OK;
    for (size_t offset = 0; offset < object.size && status == RC_OK; offset += WINDOW) {
        size_t left = object.size - offset, len = left < WINDOW ? left : WINDOW;
        rc_window window = {offset, len, .staged = buffer};
        /* A PUT's buffer starts as some other object's bytes. */
        uint64_t key = object.key + offset;
        fill_lease((rc_staging_lease){.buf = buffer, .capacity = len},
                   object.op == RC_OP_GET ? key : key + 16);
        status = (len == left ? rc_token_finish : rc_token_move)(transfer, &window, 1);
        CHECK(status != RC_OK || is_object(buffer, len, key));
    }
    return status;
}

/* Drops the transfer with a window under way, as a gateway does whose HTTP client has hung up. */
static int abandon(rc_token_transfer *transfer, rc_window window) {
    rc_queue *queue;
    OK(rc_queue_create(&queue));
    int status = rc_token_move_start(transfer, &window, 1, queue, 0);
    rc_token_destroy(transfer);
    if (status == RC_OK) {
        EXPECT(wait_for_event(queue).kind, RC_EVENT_TOKEN);
    }
    rc_queue_destroy(queue);
    return RC_E_STALE;
}

static int serve(rc_server *server, struct object object, const char *token, uint64_t timeout_ms,
                 bool abandons) {
    rc_token_req request = {sizeof request, owner_of(object.key), object.op,
                            .token = {token, (uint32_t)strlen(token)}, .http_peer = {"::1", 3},
                            .size = object.size, .timeout_ms = timeout_ms};
    size_t len = object.size < WINDOW ? object.size : WINDOW;
    rc_token_transfer *transfer = NULL;
    void *buffer;
    int status = rc_token_open(server, &request, &transfer);
    if (status == RC_OK && (status = rc_token_borrow(transfer, len, &buffer)) == RC_OK) {
        if (abandons) {
            return abandon(transfer, (rc_window){.len = len, .staged = buffer});
        }
        status = move_windows(transfer, object, buffer);
    }
    rc_token_destroy(transfer);
    return status;
}

int move_by_token(rc_server *server, struct client *client, struct object object, uint64_t *dice) {
    struct token_text text;
    rc_client_token *token = expose(client, (struct token_order){object, roll_wire(dice)}, &text);
    int status = serve(server, object, text.text, 0, one_in(dice, 128));
    take_back(client, object, token, status == RC_OK);
    return status;
}

void be_token_remote_if_asked(int argc, char **argv) {
    if (argc != 2 || strcmp(argv[1], TOKEN_REMOTE) != 0) {
        return;
    }
    struct client client = open_lone_client(REMOTE_BYTES);
    struct token_order order;
    while (hear(STDIN_FILENO, &order, sizeof order)) {
        struct token_text text = {0};
        rc_client_token *token = expose(&client, order, &text);
        int status;
        tell(STDIN_FILENO, &text, sizeof text);
        bool moved = hear(STDIN_FILENO, &status, sizeof status) && status == RC_OK;
        take_back(&client, order.object, token, moved);
    }
    close_client(&client);
    exit(0);
}

int move_remote_by_token(rc_server *server, struct remote remote, struct object object,
                         uint64_t *dice) {
    struct token_order order = {object, roll_wire(dice)};
    struct token_text text;
    if (!tell(remote.socket, &order, sizeof order) || !hear(remote.socket, &text, sizeof text)) {
        return RC_E_WIRE;
    }
    /* A kill at a random time nearly always finds the client idle. */
    if (one_in(dice, 64)) {
        EXPECT(kill(remote.pid, SIGKILL), 0);
    }
    int status = serve(server, object, text.text, 250, false);
    tell(remote.socket, &status, sizeof status);
    return status;
}
