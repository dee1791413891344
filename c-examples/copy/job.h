/* One copy: an object cut into pieces, which several lanes move at once. */
#pragma once
#include "lane.h"
#include "url.h"
#include <stdatomic.h>

/* The largest message that every device carries. */
enum { PIECE_BYTES = 8 << 20 };

typedef struct Job Job;
struct Job {
    Url url;
    /* NULL for plain HTTP. */
    rc_device *device;
    /* For the requests before and after the pieces. Its `error` is the job's. */
    Http http;

    int fd;
    uint64_t size, piece_bytes;
    /* Moves the piece with this index, whose range in the file is given. Runs on many threads. */
    bool (*move)(Job *, Lane *, uint64_t index, uint64_t offset, uint64_t size);
    void *context;

    atomic_uint_fast64_t next_piece, bytes_done;
    atomic_bool failed, fell_back;
};

/* Set it, even from a signal handler, and the job fails before its next piece. */
extern atomic_bool interrupted;

uint64_t count_pieces(const Job *job);
/* Calls `move` for every piece, and shows progress if standard error is a terminal. */
bool run_pieces(Job *job);
/* Moves a piece over RDMA, or over plain HTTP if it is empty or the server has declined. */
bool move_piece(Job *job, Lane *lane, Piece *piece);

bool upload(Job *job, const char *path);
bool download(Job *job, const char *path);
