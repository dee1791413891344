/* bench-gateway-crowd URL: small GETs from a running gateway by 160 clients at once, beside 16. Each
 * client has a thread and a connection. */
#include "../../tests/check.h"
#include "../report.h"
#include "url.h"
#include "worker.h"
#include <pthread.h>

enum { USUAL = 16, CROWD = 10 * USUAL, SIZE = 5003, REQUESTS = 20 * CROWD, TURNS = 5 };

static Worker workers[CROWD];
static Piece object = {.size = SIZE};
static Result (*move)(Worker *, Piece *);
static size_t clients;

static Result move_by_dc(Worker *worker, Piece *piece) {
    return move_by_token(worker, piece, RC_TOKEN_DC);
}

static void *get_repeatedly(void *worker) {
    Piece piece = object;
    for (size_t done = 0; done < REQUESTS / clients; done++) {
        if (move(worker, &piece) != DONE) {
            fprintf(stderr, "bench-gateway-crowd: %s\n", ((Worker *)worker)->http.error);
            exit(1);
        }
    }
    return NULL;
}

static double gets_a_second(size_t client_count) {
    pthread_t threads[CROWD];
    clients = client_count;
    double start = now_us();
    for (size_t at = 0; at < clients; at++) {
        EXPECT(pthread_create(&threads[at], NULL, get_repeatedly, &workers[at]), 0);
    }
    for (size_t at = 0; at < clients; at++) {
        EXPECT(pthread_join(threads[at], NULL), 0);
    }
    return REQUESTS * 1e6 / (now_us() - start);
}

static void compare(const char *figure, Result (*way)(Worker *, Piece *)) {
    move = way;
    gets_a_second(CROWD);
    for (int turn = 0; turn < TURNS; turn++) {
        double crowd = gets_a_second(CROWD);
        report(figure, "obj/s", crowd, gets_a_second(USUAL), MORE_IS_BETTER, 1 / 1.5);
    }
}

int main(int argc, char **argv) {
    static Url url;
    CHECK(argc == 2 && read_url(argv[1], &url) == NULL);
    EXPECT(rc_wire_write_target(&url.target, &object.target), RC_OK);
    rc_device *device = open_device(client_device());
    for (Worker *worker = workers; worker < workers + CROWD; worker++) {
        CHECK(device && worker_open(worker, url.origin, device, SIZE, 0));
    }
    object.op = RC_OP_PUT;
    CHECK(move_by_http(workers, &object) == DONE);
    object.op = RC_OP_GET;
    compare("GETs by a DC token, 160 clients against 16", move_by_dc);
    compare("GETs by a session, 160 clients against 16", move_by_rdma);
    compare("GETs by plain HTTP, 160 clients against 16", move_by_http);
    return 0;
}
