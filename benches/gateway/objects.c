/* bench-gateway URL: one of the copier's workers against a running gateway, over RDMA on the software
 * device and over plain HTTP. The two take turns, and each figure is from the median. */
#include "../../tests/check.h"
#include "../report.h"
#include "worker.h"
#include "url.h"
#include <string.h>

enum { LARGEST = 8 << 20, MAX_ROUNDS = 1000, BUDGET_US = 700000, BATCH = 1000 };

static Worker worker;

static double time_move(Result (*move)(Worker *, Piece *), Piece *piece) {
    double start = now_us();
    if (move(&worker, piece) != DONE) {
        fprintf(stderr, "bench-gateway: %s\n", worker.http.error);
        exit(1);
    }
    return now_us() - start;
}

/* Returns the microseconds that one takes over RDMA. */
static double compare(Piece *piece) {
    static double rdma[MAX_ROUNDS], plain[MAX_ROUNDS];
    size_t rounds = 0;
    for (double start = now_us(); rounds < MAX_ROUNDS && now_us() - start < BUDGET_US; rounds++) {
        rdma[rounds] = time_move(move_by_rdma, piece);
        plain[rounds] = time_move(move_by_http, piece);
    }
    double ours = median(rdma, rounds), baseline = median(plain, rounds);
    bool small = piece->size < 1 << 20;
    double scale = small ? 1e6 : (double)piece->size;
    char figure[80];
    snprintf(figure, sizeof figure, "%s %d KiB, one at a time, against plain HTTP",
             piece->op == RC_OP_PUT ? "PUT" : "GET", (int)(piece->size >> 10));
    report(figure, small ? "obj/s" : "MB/s", scale / ours, scale / baseline, MORE_IS_BETTER, 0);
    return ours;
}

#define TEXT(literal) {literal, sizeof literal - 1}
#define TOKEN                                                                                      \
    "012a00000000000000000000000000000000000000efbeadde00100000007f00000010000000000000010000"

static const rc_wire_header PREPARE[] = {
    {TEXT("Accept"), TEXT("*/*")},
    {TEXT("Authorization"), TEXT("AWS4-HMAC-SHA256 Credential=...")},
    {TEXT("Content-Length"), TEXT("0")},
    {TEXT("Host"), TEXT("127.0.0.1:9000")},
    {TEXT("x-amz-content-sha256"), TEXT("UNSIGNED-PAYLOAD")},
    {TEXT("X-Amz-Date"), TEXT("20260101T000000Z")},
    {TEXT("x-amz-rdma-cookie"), TEXT("1badcafe")},
    {TEXT("x-amz-rdma-offset"), TEXT("0")},
    {TEXT("x-amz-rdma-op"), TEXT("PUT")},
    {TEXT("x-amz-rdma-protocol"), TEXT("hipobj-rc-v2")},
    {TEXT("x-amz-rdma-psn"), TEXT("abcdef")},
    {TEXT("x-amz-rdma-size"), TEXT("4096")},
    {TEXT("x-amz-rdma-target"), TEXT("/bucket/training/shard%20000123.bin")},
    {TEXT("x-amz-rdma-token"), TEXT(TOKEN)},
};

static void keep_header(void *end, const char *name, const char *value) {
    *(char **)end = stpcpy(stpcpy(*(char **)end, name), value);
}

/* Every rc_wire_* call that the gateway makes for one PREPARE. */
static void answer_prepare(void) {
    static const rc_prepare_resp resp = {
        "00112233445566778899aabbccddeeff", 32, 0x2a, 0x123456, 0x7f0000001000, 0xbeef, TOKEN, 88};
    static const rc_wire_extras extras = {sizeof extras, RC_WIRE_MULTIPART, 0, 0};
    const rc_str_in method = TEXT("POST"), path = TEXT("/.hipobj-rc/prepare");
    const size_t count = sizeof PREPARE / sizeof *PREPARE;
    int route;
    rc_prepare_req req;
    rc_wire_target target;
    char reply[1024], *end = reply;
    EXPECT(rc_wire_route(method, path, PREPARE, count, &route), RC_OK);
    EXPECT(rc_wire_read_prepare(PREPARE, count, (rc_principal_id){{0}}, &req), RC_OK);
    EXPECT(rc_wire_read_target(req.target, &target), RC_OK);
    EXPECT(rc_wire_write_prepared(&resp, &extras, keep_header, &end), RC_OK);
}

static double time_headers(void) {
    double batches[51];
    for (size_t batch = 0; batch < 51; batch++) {
        double start = now_us();
        for (int round = 0; round < BATCH; round++) {
            answer_prepare();
        }
        batches[batch] = (now_us() - start) / BATCH;
    }
    return median(batches, 51);
}

int main(int argc, char **argv) {
    static Url url;
    Piece piece = {0};
    CHECK(argc == 2 && read_url(argv[1], &url) == NULL);
    EXPECT(rc_wire_write_target(&url.target, &piece.target), RC_OK);
    rc_device *device = open_device("soft");
    CHECK(device && worker_open(&worker, url.origin, device, LARGEST, 0));
    memset(worker.buffer, 'x', LARGEST);

    const uint64_t sizes[] = {4 << 10, 64 << 10, 1 << 20, LARGEST};
    double small_get_us = 0;
    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
        piece.size = sizes[index];
        piece.op = RC_OP_PUT;
        compare(&piece);
        piece.op = RC_OP_GET;
        double get_us = compare(&piece);
        if (index == 0) {
            small_get_us = get_us;
        }
    }
    report("Read a PREPARE and write its reply, against 1% of a 4 KiB GET", "us", time_headers(),
           small_get_us / 100, LESS_IS_BETTER, 1);
    worker_close(&worker);
    rc_device_destroy(device);
    return 0;
}
