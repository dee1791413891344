/* bench-gateway-tokens URL: GETs from a running gateway, by a DC token and over plain HTTP, in turns.
 * The client exposes its buffer once, as cuObject's do. Each figure is from the median. */
#include "../../tests/check.h"
#include "../report.h"
#include "url.h"
#include "worker.h"
#include <string.h>

enum { LARGEST = 8 << 20, MAX_ROUNDS = 10000, BUDGET_US = 1000000 };

static Worker worker;

static double time_token(const Piece *piece, rc_client_token *token) {
    Http *http = &worker.http;
    double start = now_us();
    EXPECT(rc_client_token_write(token, http_add_header, http), RC_OK);
    ask_for_range(&worker, piece);
    CHECK(http_send(http, "GET", piece->target.text, NULL, 0));
    EXPECT(atoll(http_header(http, "x-amz-rdma-bytes-transferred")), piece->size);
    return now_us() - start;
}

static double time_plain(Piece *piece) {
    double start = now_us();
    CHECK(move_by_http(&worker, piece) == DONE);
    return now_us() - start;
}

static void compare(Piece *piece, const char *figure, const char *unit, double scale, double target) {
    static double by_token[MAX_ROUNDS], plain[MAX_ROUNDS];
    rc_client_token *token;
    EXPECT(rc_client_expose(worker.client, RC_TOKEN_DC, RC_OP_GET, 0, piece->size, &token), RC_OK);
    memset(worker.buffer, 'x', piece->size);
    piece->op = RC_OP_PUT;
    time_plain(piece);
    piece->op = RC_OP_GET;
    memset(worker.buffer, 0, piece->size);
    time_token(piece, token);
    CHECK(!memchr(worker.buffer, 0, piece->size));

    size_t rounds = 0;
    for (double start = now_us(); rounds < MAX_ROUNDS && now_us() - start < BUDGET_US; rounds++) {
        by_token[rounds] = time_token(piece, token);
        plain[rounds] = time_plain(piece);
    }
    report(figure, unit, scale / median(by_token, rounds), scale / median(plain, rounds),
           MORE_IS_BETTER, target);
    rc_client_token_destroy(token);
}

int main(int argc, char **argv) {
    static Url url;
    Piece piece = {0};
    CHECK(argc == 2 && read_url(argv[1], &url) == NULL);
    EXPECT(rc_wire_write_target(&url.target, &piece.target), RC_OK);
    rc_device *device = open_device(client_device());
    CHECK(device && worker_open(&worker, url.origin, device, LARGEST, 0));
    piece.size = 4 << 10;
    compare(&piece, "GET 4 KiB by a DC token, against plain HTTP", "obj/s", 1e6, 0.85);
    piece.size = LARGEST;
    compare(&piece, "GET 8 MiB by a DC token, against plain HTTP", "MB/s", LARGEST, 1.5);
    worker_close(&worker);
    rc_device_destroy(device);
    return 0;
}
