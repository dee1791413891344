/* One copy: an object cut into pieces, which several workers move at once. */
#pragma once
#include "worker.h"
#include "url.h"
#include <stdatomic.h>

/* S3's limits. */
enum { MAX_PARTS = 10000, MIN_PART_BYTES = 5 << 20 };

typedef struct Job Job;
struct Job {
    Url url;
    /* NULL for plain HTTP. */
    rc_device *device;
    /* An RC_TOKEN_* value, or 0 for hipobj-rc-v2. */
    uint32_t token_wire;
    /* For the requests before and after the pieces. Its `error` is the job's. */
    Http http;

    int fd;
    uint64_t size, piece_bytes;
    uint8_t op;
    unsigned workers;
    /* For a file that cannot seek. */
    bool is_in_order;
    bool fills_standard_output;
    /* Moves the piece with this index, whose range in the file is given. Runs on many threads. */
    bool (*move)(Job *, Worker *, uint64_t index, uint64_t offset, uint64_t size);
    void *context;

    atomic_uint_fast64_t next_piece, bytes_done;
    atomic_bool failed, fell_back;
};

/* Chooses `piece_bytes` and `workers`, to suit `size` and the memory that may be locked. */
void plan_pieces(Job *job, uint8_t op);
uint64_t count_pieces(const Job *job);
/* Sends every later piece over plain HTTP, and says why, once. */
void fall_back(Job *job, const char *reason);
/* Calls `move` for every piece, and shows progress if standard error is a terminal. */
bool run_pieces(Job *job);
/* Moves a piece over RDMA, or over plain HTTP if it is empty or the server has declined. */
bool move_piece(Job *job, Worker *worker, Piece *piece);

bool upload(Job *job, const char *path);
bool download(Job *job, const char *path);
