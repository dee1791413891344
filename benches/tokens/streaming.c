/* An object that passes through a few staged windows, between the client and storage. */
#include "tokens.h"

#include <sys/prctl.h>

#define WINDOW (2 * MIB)
enum { BUFFERS = 8 };

/* Storage is a sleep, since this machine has no core to spare for one that copies. */
static void use_storage(double us) {
    if (us > 0) {
        pause_us((uint64_t)us);
    }
}

/* Gives the time, with `storage_us` spent on each window before it is sent or after it has come. */
static double stream(const struct gateway *gateway, uint8_t op, double storage_us) {
    double start = now_us();
    rc_token_req request = request_for(gateway, op);
    rc_token_transfer *transfer;
    void *buffers[BUFFERS];
    OK(rc_token_open(gateway->server, &request, &transfer));
    size_t windows = gateway->size / WINDOW;
    for (size_t next = 0; next < windows + BUFFERS; next++) {
        if (next < BUFFERS) {
            OK(rc_token_borrow(transfer, WINDOW, &buffers[next]));
        } else {
            await_success(gateway);
            use_storage(op == RC_OP_PUT ? storage_us : 0);
        }
        if (next < windows) {
            use_storage(op == RC_OP_GET ? storage_us : 0);
            rc_window window = {next * WINDOW, WINDOW, .staged = buffers[next % BUFFERS]};
            OK(rc_token_move_start(transfer, &window, 1, gateway->queue, next));
        }
    }
    OK(rc_token_finish(transfer, NULL, 0));
    rc_token_destroy(transfer);
    return now_us() - start;
}

void time_streaming(const struct gateway *gateway, uint8_t op, const char *figure) {
    /* Or each sleep would be 50 us too long. */
    EXPECT(prctl(PR_SET_TIMERSLACK, 1), 0);
    /* The wire alone is one request from a region. */
    double start = now_us();
    serve(gateway, op);
    double wire = now_us() - start, windows = (double)(gateway->size / WINDOW);
    start = now_us();
    for (int window = 0; window < windows; window++) {
        use_storage(wire / windows);
    }
    double storage = now_us() - start, both = stream(gateway, op, wire / windows);
    report(figure, "ms", both / 1e3, (wire > storage ? wire : storage) / 1e3, LESS_IS_BETTER, 1 / 1.2);
}
