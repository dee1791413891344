/* Token transfers through the C API: DC on the simulated ConnectX, and v3 on Soft-RoCE.
 *
 *   bench-tokens dc|v3 small|stream            prints rows
 *   bench-tokens dc|v3 write|read [STARTED]    prints the microseconds that a window of 1 MiB takes,
 *                                              in blocking calls or with that many started
 */
#include "tokens.h"

enum { TURNS = 9, WINDOWS = 4000 };

static const char *figure(const struct gateway *gateway, uint8_t op, const char *what) {
    static char text[128];
    snprintf(text, sizeof text, "%s %s: %s", gateway->wire == RC_TOKEN_DC ? "DC" : "v3",
             op == RC_OP_GET ? "GET" : "PUT", what);
    return text;
}

static double time_requests(const struct gateway *gateway, uint8_t op, unsigned count) {
    double start = now_us();
    for (unsigned done = 0; done < count; done++) {
        serve(gateway, op);
    }
    return (now_us() - start) / count;
}

/* Moves the whole buffer again and again in one transfer. With none in flight, the calls block. */
static double time_windows(const struct gateway *gateway, uint8_t op, unsigned count,
                           unsigned in_flight) {
    rc_token_req request = request_for(gateway, op);
    rc_window whole = {.len = gateway->size, .region = gateway->region};
    rc_token_transfer *transfer;
    OK(rc_token_open(gateway->server, &request, &transfer));
    double start = now_us();
    for (unsigned next = 0; next < count + in_flight; next++) {
        if (in_flight == 0) {
            OK(rc_token_move(transfer, &whole, 1));
            continue;
        }
        if (next >= in_flight) {
            await_success(gateway);
        }
        if (next < count) {
            OK(rc_token_move_start(transfer, &whole, 1, gateway->queue, next));
        }
    }
    double each = (now_us() - start) / count;
    OK(rc_token_finish(transfer, NULL, 0));
    rc_token_destroy(transfer);
    return each;
}

static void time_small(const struct gateway *gateway, uint8_t op) {
    bool is_dc = gateway->wire == RC_TOKEN_DC;
    void (*baseline)(const char *, uint8_t, uint8_t *, unsigned) =
        is_dc ? move_on_one_initiator : dial_for_each;
    unsigned ours_count = is_dc ? 20000 : 200, their_count = is_dc ? 20000 : 20, verbs = 0;
    baseline(gateway->tokens[op], op, gateway->bytes, 1);
    for (int turn = 0; turn < TURNS; turn++) {
        unsigned before = control_verbs();
        double ours = time_requests(gateway, op, ours_count);
        verbs += control_verbs() - before;
        double start = now_us();
        baseline(gateway->tokens[op], op, gateway->bytes, their_count);
        double theirs = (now_us() - start) / their_count;
        if (is_dc) {
            report(figure(gateway, op, "a 4 KiB request, against a bare loop"), "us", ours, theirs,
                   LESS_IS_BETTER, 1 / 1.5);
            report(figure(gateway, op, "a 4 KiB window, against a bare loop"), "us",
                   time_windows(gateway, op, ours_count, 0), theirs, LESS_IS_BETTER, 1 / 1.5);
        } else {
            report(figure(gateway, op, "a 4 KiB request, against dialling for each"), "us", ours,
                   theirs, LESS_IS_BETTER, 12);
        }
    }
    report(figure(gateway, op, "control verbs in all its warm requests"), "verbs", verbs, 0,
           LESS_IS_BETTER, 1);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    bool is_small = !strcmp(argv[2], "small"), is_stream = !strcmp(argv[2], "stream");
    uint32_t wire = !strcmp(argv[1], "dc") ? RC_TOKEN_DC : RC_TOKEN_V3;
    struct gateway gateway = open_gateway(wire, is_small ? 4 * KIB : is_stream ? 64 * MIB : MIB);
    /* Lets the server finish making the queue pairs that it keeps for sessions. */
    pause_us(is_small ? 500000 : 0);
    unsigned before = control_verbs();
    write_object(gateway.bytes, gateway.size, 1);
    serve(&gateway, RC_OP_GET);
    check_client_has(&gateway, 1);

    if (is_small) {
        /* A count of none means something only if the first request's were seen. */
        CHECK(control_verbs() > before);
        time_small(&gateway, RC_OP_GET);
        time_small(&gateway, RC_OP_PUT);
    } else if (is_stream) {
        for (int turn = 0; turn < (wire == RC_TOKEN_DC ? 2 * TURNS : 6); turn++) {
            uint8_t op = turn % 2 ? RC_OP_PUT : RC_OP_GET;
            time_streaming(&gateway, op, figure(&gateway, op, "64 MiB, against the wire or storage alone"));
            report(figure(&gateway, op, "pinned staging, against its limit"), "MiB",
                   (double)stats_of(gateway.server).pinned_bytes / MIB, 16, LESS_IS_BETTER, 1);
        }
        return 0;
    } else {
        uint8_t op = !strcmp(argv[2], "write") ? RC_OP_GET : RC_OP_PUT;
        printf("%g\n", time_windows(&gateway, op, WINDOWS, (unsigned)argument(argc, argv, 3, 0)));
    }
    check_client_has(&gateway, 1);
    return 0;
}
