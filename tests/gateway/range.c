/* gateway-range URL OFFSET SIZE: GETs a range over RDMA, and prints it. */
#include "../check.h"
#include "worker.h"
#include "url.h"

int main(int argc, char **argv) {
    static Url url;
    static Worker worker;
    CHECK(argc == 4 && read_url(argv[1], &url) == NULL);
    Piece piece = {.op = RC_OP_GET, .offset = atoll(argv[2]), .size = atoll(argv[3])};
    EXPECT(rc_wire_write_target(&url.target, &piece.target), RC_OK);
    rc_device *device = open_device(client_device());
    CHECK(device && worker_open(&worker, url.origin, device, piece.size, 0));

    Result result = move_by_rdma(&worker, &piece);
    if (result == DONE) {
        fwrite(worker.buffer, 1, piece.size, stdout);
    } else {
        fprintf(stderr, "%s\n", worker.http.error);
    }
    worker_close(&worker);
    rc_device_destroy(device);
    return result != DONE;
}
