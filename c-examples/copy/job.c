#include "job.h"

#include <pthread.h>
#include <unistd.h>

enum { LANES = 4, BUSY_TRIES = 9, FIRST_PAUSE_US = 20000 };

atomic_bool interrupted;

uint64_t count_pieces(const Job *job) {
    return job->size == 0 ? 1 : (job->size - 1) / job->piece_bytes + 1;
}

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

bool move_piece(Job *job, Lane *lane, Piece *piece) {
    if (job->device && !job->fell_back) {
        Result result = DECLINED;
        for (int try = 0; piece->size > 0 && try < BUSY_TRIES; try++) {
            if (try > 0) {
                usleep(FIRST_PAUSE_US << (try - 1));
            }
            result = move_by_rdma(lane, piece);
            if (result != FAILED || lane->http.code != 429 || interrupted) {
                break;
            }
        }
        if (result != DECLINED) {
            return result == DONE;
        }
        if (!atomic_exchange(&job->fell_back, true)) {
            fprintf(stderr, "rcgate-copy: %s, so it goes over plain HTTP\n",
                    piece->size ? "the server declined RDMA for this object"
                                : "the object is empty");
        }
    }
    return move_by_http(lane, piece) == DONE;
}

static void show_progress(const Job *job, uint64_t done) {
    if (job->size <= job->piece_bytes || !isatty(STDERR_FILENO)) {
        return;
    }
    fprintf(stderr, "\r%3.0f%%  %.0f of %.0f MB\033[K\r", 100.0 * done / job->size, done / 1e6,
            job->size / 1e6);
}

static void *run_lane(void *context) {
    Job *job = context;
    Lane lane = {0};
    size_t capacity = job->size ? smaller(job->size, job->piece_bytes) : 1;
    bool well = lane_open(&lane, job->url.origin, job->device, capacity);
    for (uint64_t index; well && !job->failed && (index = job->next_piece++) < count_pieces(job);) {
        uint64_t offset = index * job->piece_bytes;
        uint64_t size = smaller(job->size - offset, job->piece_bytes);
        well = interrupted ? fail(&lane.http, "interrupted")
                           : job->move(job, &lane, index, offset, size);
        if (well) {
            show_progress(job, atomic_fetch_add(&job->bytes_done, size) + size);
        }
    }
    if (!well && !atomic_exchange(&job->failed, true)) {
        fail(&job->http, "%s", lane.http.error);
    }
    lane_close(&lane);
    return NULL;
}

bool run_pieces(Job *job) {
    pthread_t helpers[LANES - 1];
    size_t started = 0;
    while (started + 1 < smaller(LANES, count_pieces(job)) &&
           pthread_create(&helpers[started], NULL, run_lane, job) == 0) {
        started++;
    }
    run_lane(job);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    if (isatty(STDERR_FILENO)) {
        fputs("\033[K", stderr);
    }
    return !job->failed;
}
