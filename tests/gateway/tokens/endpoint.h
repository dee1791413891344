/* What the two clients' ends share. They are written on rdma-core alone, with none of rcgate. */
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define NEED(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

enum { ANY_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

/* The buffer is the file on standard input, so that the test can fill it and read it. As real
 * clients do, it is registered once, whole. */
static inline struct ibv_mr *register_buffer(struct ibv_pd *pd) {
    struct stat file;
    NEED(fstat(0, &file) == 0);
    void *buffer = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, 0, 0);
    NEED(buffer != MAP_FAILED);
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, file.st_size, ANY_ACCESS);
    NEED(mr);
    return mr;
}

/* Prints, in hex, the buffer's address and rkey, and then the port or the target's number. */
static inline void announce(const struct ibv_mr *mr, uint32_t place) {
    printf("%" PRIxPTR " %x %x\n", (uintptr_t)mr->addr, mr->rkey, place);
    fflush(stdout);
}
