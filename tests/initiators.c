/* A DC client on the software device keeps nothing of the initiators of a gateway that has gone. */
#include "transfer/ends.h"
#include <malloc.h>

enum { INITIATORS = 2000 };

static void keep_token(void *token, const char *name, const char *value) {
    (void)name;
    *(char **)token = strdup(value);
}

/* With no pool, each transfer has an initiator of its own. */
static void be_a_gateway(const char *token, int transfers) {
    rc_server *server = open_server(default_limits(), (const char *[]){"pool_size", "0", NULL});
    rc_token_req request = {sizeof request, .op = RC_OP_PUT, .http_peer = {"::1", 3},
                            .token = {token, (uint32_t)strlen(token)}};
    while (transfers-- > 0) {
        rc_token_transfer *transfer;
        rc_window window = {.len = 1};
        OK(rc_token_open(server, &request, &transfer));
        OK(rc_token_borrow(transfer, 1, &window.staged));
        OK(rc_token_finish(transfer, &window, 1));
        rc_token_destroy(transfer);
    }
    rc_server_destroy(server);
}

int main(void) {
    struct client client = open_lone_client(1);
    rc_client_token *exposed;
    char *token;
    OK(rc_client_expose(client.handle, RC_TOKEN_DC, RC_OP_PUT, 0, 1, &exposed));
    OK(rc_client_token_write(exposed, keep_token, &token));
    be_a_gateway(token, 1);
    size_t before = mallinfo2().uordblks;
    be_a_gateway(token, INITIATORS);
    EVENTUALLY(mallinfo2().uordblks < before + INITIATORS * 200);
    free(token);
    rc_client_token_destroy(exposed);
    close_client(&client);
}
