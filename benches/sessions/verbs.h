/* Plain verbs on Soft-RoCE, for the client and the baselines. Failures end the program. */
#pragma once
#include <infiniband/verbs.h>
#include <stdbool.h>

/* The IPv4 GID. */
enum { GID_INDEX = 1 };

struct adapter {
    struct ibv_context *context;
    struct ibv_pd *pd;
    union ibv_gid gid;
    struct ibv_mr *region;
};

struct queues {
    struct adapter *adapter;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    /* Asks for the device's attributes before each transition, and the port's before pairing. */
    bool requeries;
};

struct adapter open_adapter(const char *name, size_t region_size);
struct ibv_mr *new_region(struct adapter *adapter, size_t size);
void free_region(struct ibv_mr *region);

/* The QP is left in INIT. */
struct queues new_queues(struct adapter *adapter, bool requeries);
void reset_queues(struct queues *queues);
void free_queues(struct queues *queues);

void to_rtr(struct queues *queues, union ibv_gid peer, uint32_t qpn, uint32_t psn);
void to_rts(struct queues *queues, uint32_t psn);
void post_receive(struct queues *queues);
void post_write(struct queues *queues, struct ibv_mr *from, size_t size, uint64_t addr,
                uint32_t rkey, uint32_t cookie);
/* Sleeps `sleep_us` after each empty poll. */
void await_success(struct queues *queues, unsigned sleep_us);

/* The 88 hex digits that name a QP, and a NUL. */
void write_token(char token[89], const struct queues *queues);
void read_token(const char *token, uint32_t *qpn, union ibv_gid *gid);
