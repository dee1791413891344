#include "job.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_WORKERS = 4, BUSY_TRIES = 9, SESSION_TRIES = 3, FIRST_PAUSE_US = 20000 };
/* The largest message that every device carries. */
enum { PIECE_BYTES = 8 << 20 };
enum { SMALL_PART_BYTES = 1 << 20, PAGE_BYTES = 4 << 10 };
/* Locked memory that is left for the device's queues. */
enum { QUEUE_BYTES = 2 << 20 };

uint64_t count_pieces(const Job *job) {
    return job->size == 0 ? 1 : (job->size - 1) / job->piece_bytes + 1;
}

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint64_t whole_pages(uint64_t bytes) { return bytes / PAGE_BYTES * PAGE_BYTES; }

/* The limit does not bind every process, so this asks the kernel. No page is touched. */
static bool may_lock(uint64_t bytes) {
    void *probe = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

/* How many bytes of buffers may be registered. */
static uint64_t registration_budget(uint64_t wanted) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
    return may_lock(wanted + QUEUE_BYTES) ? wanted
                                          : limit.rlim_cur - smaller(limit.rlim_cur / 2, QUEUE_BYTES);
}

static bool uses_rdma(const Job *job) { return job->device && !job->fell_back; }

void fall_back(Job *job, const char *reason) {
    if (!atomic_exchange(&job->fell_back, true)) {
        fprintf(stderr, "rcgate-copy: %s, so it goes over plain HTTP\n", reason);
    }
}

/* How many bytes the workers' buffers may have in all. */
static uint64_t buffer_budget(const Job *job, uint64_t wanted) {
    /* A buffer is registered as a region, again if it can be written, and again for a token. */
    uint64_t copies = 1 + (job->op == RC_OP_GET) + (job->token_wire != 0);
    return uses_rdma(job) ? registration_budget(copies * wanted) / copies : wanted;
}

void plan_pieces(Job *job, uint8_t op) {
    job->op = op;
    uint64_t fewest_bytes = op == RC_OP_PUT ? whole_pages(job->size / MAX_PARTS + PAGE_BYTES) : 0;
    uint64_t budget = buffer_budget(job, MAX_WORKERS * larger(PIECE_BYTES, fewest_bytes));
    uint64_t share = smaller(budget / MAX_WORKERS, PIECE_BYTES);
    /* Many gateways take parts below S3's least, so those are tried if no larger one fits. */
    uint64_t least = op == RC_OP_GET ? PAGE_BYTES
                                     : smaller(larger(budget, SMALL_PART_BYTES), MIN_PART_BYTES);
    job->piece_bytes = whole_pages(larger(share, least));
    if (job->piece_bytes < fewest_bytes && budget < fewest_bytes) {
        fall_back(job, "this file's parts are too large for `ulimit -l`");
        plan_pieces(job, op);
        return;
    }
    job->piece_bytes = larger(job->piece_bytes, fewest_bytes);
    job->workers = larger(smaller(budget / job->piece_bytes, MAX_WORKERS), 1);
}

/* Tries again while the server is busy, or if a session or a transfer was lost. */
static Result move_with_retries(const Job *job, Worker *worker, Piece *piece) {
    for (int try = 1;; try++) {
        Result result = job->token_wire ? move_by_token(worker, piece, job->token_wire)
                                        : move_by_rdma(worker, piece);
        bool is_busy = result == FAILED && worker->http.code == 429;
        if (try >= (is_busy ? BUSY_TRIES : result == SESSION_LOST ? SESSION_TRIES : 1) ||
            !carry_on(&worker->http)) {
            return result;
        }
        usleep(FIRST_PAUSE_US << (try - 1));
    }
}

bool move_piece(Job *job, Worker *worker, Piece *piece) {
    if (uses_rdma(job)) {
        Result result = piece->size > 0 ? move_with_retries(job, worker, piece) : DECLINED;
        if (result != DECLINED) {
            return result == DONE;
        }
        fall_back(job, piece->size ? "the server declined RDMA for this object"
                                   : "the object is empty");
    }
    return move_by_http(worker, piece) == DONE;
}

static void show_progress(const Job *job, uint64_t done) {
    if (job->size <= job->piece_bytes || !isatty(STDERR_FILENO)) {
        return;
    }
    fprintf(stderr, "\r%3.0f%%  %.0f of %.0f MB\033[K\r", 100.0 * done / job->size, done / 1e6,
            job->size / 1e6);
}

static void *run_worker(void *context) {
    Job *job = context;
    Worker worker = {0};
    size_t capacity = job->size ? smaller(job->size, job->piece_bytes) : 1;
    bool well = worker_open(&worker, job->url.origin, uses_rdma(job) ? job->device : NULL, capacity,
                            job->op == RC_OP_GET ? 0 : RC_REGION_READ_ONLY);
    for (uint64_t index; well && !job->failed && (index = job->next_piece++) < count_pieces(job);) {
        uint64_t offset = index * job->piece_bytes;
        uint64_t size = smaller(job->size - offset, job->piece_bytes);
        well = carry_on(&worker.http) && job->move(job, &worker, index, offset, size);
        if (well) {
            show_progress(job, atomic_fetch_add(&job->bytes_done, size) + size);
        }
    }
    if (!well && !atomic_exchange(&job->failed, true)) {
        fail(&job->http, "%s", worker.http.error);
    }
    worker_close(&worker);
    return NULL;
}

bool run_pieces(Job *job) {
    pthread_t helpers[MAX_WORKERS - 1];
    size_t started = 0;
    job->next_piece = job->bytes_done = 0;
    while (!job->is_in_order && started + 1 < smaller(job->workers, count_pieces(job)) &&
           pthread_create(&helpers[started], NULL, run_worker, job) == 0) {
        started++;
    }
    run_worker(job);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    if (isatty(STDERR_FILENO)) {
        fputs("\033[K", stderr);
    }
    return !job->failed;
}
