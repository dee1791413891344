#include "verbs.h"

#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include "../../tests/check.h"

enum { TOKEN_BYTES = 44, TOKEN_QPN = 1, TOKEN_GID = 5, TOKEN_PORT = 41 };

struct adapter open_adapter(const char *name, size_t region_size) {
    struct adapter adapter = {0};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices);
    for (struct ibv_device **device = devices; *device; device++) {
        if (strcmp(ibv_get_device_name(*device), name) == 0) {
            adapter.context = ibv_open_device(*device);
        }
    }
    ibv_free_device_list(devices);
    CHECK(adapter.context && (adapter.pd = ibv_alloc_pd(adapter.context)));
    EXPECT(ibv_query_gid(adapter.context, 1, GID_INDEX, &adapter.gid), 0);
    adapter.region = region_size ? new_region(&adapter, region_size) : NULL;
    return adapter;
}

struct ibv_mr *new_region(struct adapter *adapter, size_t size) {
    struct ibv_mr *region = ibv_reg_mr(adapter->pd, calloc(1, size), size,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    CHECK(region);
    return region;
}

void free_region(struct ibv_mr *region) {
    void *bytes = region->addr;
    EXPECT(ibv_dereg_mr(region), 0);
    free(bytes);
}

static void modify(struct queues *queues, struct ibv_qp_attr attributes, int mask) {
    if (queues->requeries) {
        EXPECT(ibv_query_device(queues->adapter->context, &(struct ibv_device_attr){0}), 0);
    }
    EXPECT(ibv_modify_qp(queues->qp, &attributes, IBV_QP_STATE | mask), 0);
}

static void to_init(struct queues *queues) {
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    modify(queues, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

struct queues new_queues(struct adapter *adapter, bool requeries) {
    struct ibv_cq *cq = ibv_create_cq(adapter->context, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq,
        .recv_cq = cq,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1},
    };
    CHECK(cq);
    struct queues queues = {adapter, cq, ibv_create_qp(adapter->pd, &shape), requeries};
    CHECK(queues.qp);
    to_init(&queues);
    return queues;
}

void reset_queues(struct queues *queues) {
    modify(queues, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0);
    to_init(queues);
}

void free_queues(struct queues *queues) {
    EXPECT(ibv_destroy_qp(queues->qp), 0);
    EXPECT(ibv_destroy_cq(queues->cq), 0);
}

void to_rtr(struct queues *queues, union ibv_gid peer, uint32_t qpn, uint32_t psn) {
    if (queues->requeries) {
        EXPECT(ibv_query_port(queues->adapter->context, 1, &(struct ibv_port_attr){0}), 0);
    }
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = qpn,
        .rq_psn = psn,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.is_global = 1,
                    .port_num = 1,
                    .grh = {.dgid = peer, .sgid_index = GID_INDEX, .hop_limit = 64}},
    };
    modify(queues, attributes,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

void to_rts(struct queues *queues, uint32_t psn) {
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS,
                                     .timeout = 14,
                                     .retry_cnt = 6,
                                     .rnr_retry = 7,
                                     .sq_psn = psn,
                                     .max_rd_atomic = 1};
    modify(queues, attributes,
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC);
}

void post_receive(struct queues *queues) {
    struct ibv_recv_wr work = {0}, *refused;
    EXPECT(ibv_post_recv(queues->qp, &work, &refused), 0);
}

void post_write(struct queues *queues, struct ibv_mr *from, size_t size, uint64_t addr,
                uint32_t rkey, uint32_t cookie) {
    struct ibv_sge source = {(uintptr_t)from->addr, (uint32_t)size, from->lkey};
    struct ibv_send_wr *refused, work = {.sg_list = &source,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                         .send_flags = IBV_SEND_SIGNALED,
                                         .imm_data = htonl(cookie),
                                         .wr.rdma = {addr, rkey}};
    EXPECT(ibv_post_send(queues->qp, &work, &refused), 0);
}

void await_success(struct queues *queues, unsigned sleep_us) {
    struct ibv_wc done;
    int count;
    while ((count = ibv_poll_cq(queues->cq, 1, &done)) == 0) {
        if (sleep_us > 0) {
            usleep(sleep_us);
        }
    }
    EXPECT(count, 1);
    EXPECT(done.status, IBV_WC_SUCCESS);
}

void write_token(char token[89], const struct queues *queues) {
    uint8_t bytes[TOKEN_BYTES] = {[0] = 1, [TOKEN_PORT] = 1};
    memcpy(bytes + TOKEN_QPN, &queues->qp->qp_num, sizeof queues->qp->qp_num);
    memcpy(bytes + TOKEN_GID, &queues->adapter->gid, sizeof queues->adapter->gid);
    for (int i = 0; i < TOKEN_BYTES; i++) {
        *token++ = "0123456789abcdef"[bytes[i] >> 4];
        *token++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *token = '\0';
}

void read_token(const char *token, uint32_t *qpn, union ibv_gid *gid) {
    uint8_t bytes[TOKEN_BYTES];
    for (int i = 0; i < TOKEN_BYTES; i++) {
        bytes[i] = (uint8_t)strtol((char[]){token[2 * i], token[2 * i + 1], '\0'}, NULL, 16);
    }
    memcpy(qpn, bytes + TOKEN_QPN, sizeof *qpn);
    memcpy(gid, bytes + TOKEN_GID, sizeof *gid);
}
