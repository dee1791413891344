/* The least that a DC transfer takes: one initiator, one address handle, a post and a spin. */
#include "tokens.h"

#include <infiniband/mlx5dv.h>
#include <inttypes.h>

/* The simulated card's IPv4 GID on RoCE v2, and cuObject's key. */
enum { GID_INDEX = 3 };
#define DC_KEY 0xffeeddccu

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static struct ibv_mr *mr;

static void modify(struct ibv_qp_attr *attributes, enum ibv_qp_state state, int mask) {
    attributes->qp_state = state;
    EXPECT(ibv_modify_qp(qp, attributes, IBV_QP_STATE | mask), 0);
}

static void set_up(union ibv_gid peer, uint8_t *bytes, size_t size) {
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (device && *device && strcmp(ibv_get_device_name(*device), server_device()) != 0) {
        device++;
    }
    CHECK(device && *device);
    struct ibv_context *context = ibv_open_device(*device);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    CHECK(pd && (cq = ibv_create_cq(context, 32, NULL, NULL, 0)));
    CHECK((mr = ibv_reg_mr(pd, bytes, size, IBV_ACCESS_LOCAL_WRITE)));
    struct ibv_qp_init_attr_ex shape = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 32, .max_send_sge = 1},
        .qp_type = IBV_QPT_DRIVER,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE,
    };
    struct mlx5dv_qp_init_attr kind = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                       .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};
    CHECK((qp = mlx5dv_create_qp(context, &shape, &kind)));
    struct ibv_qp_attr attributes = {
        .path_mtu = IBV_MTU_4096,
        .ah_attr = {.grh = {.dgid = peer, .sgid_index = GID_INDEX, .hop_limit = 64},
                    .is_global = 1,
                    .port_num = 1},
        .max_rd_atomic = 16,
        .port_num = 1,
        .timeout = 16,
        .retry_cnt = 6,
    };
    modify(&attributes, IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX);
    modify(&attributes, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU);
    modify(&attributes, IBV_QPS_RTS,
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC);
    CHECK((ah = ibv_create_ah(pd, &attributes.ah_attr)));
}

void move_on_one_initiator(const char *token, uint8_t op, uint8_t *bytes, unsigned count) {
    uint64_t remote, high, low;
    uint32_t size, rkey, target;
    EXPECT(sscanf(token, "%" SCNx64 ":%x:%x:%*x:%x:1:%16" SCNx64 "%16" SCNx64, &remote, &size,
                  &rkey, &target, &high, &low),
           6);
    if (!qp) {
        set_up((union ibv_gid){.global = {htobe64(high), htobe64(low)}}, bytes, size);
    }
    struct ibv_qp_ex *poster = ibv_qp_to_qp_ex(qp);
    struct mlx5dv_qp_ex *dv = mlx5dv_qp_ex_from_ibv_qp_ex(poster);
    while (count--) {
        ibv_wr_start(poster);
        poster->wr_flags = IBV_SEND_SIGNALED;
        (op == RC_OP_GET ? ibv_wr_rdma_write : ibv_wr_rdma_read)(poster, rkey, remote);
        mlx5dv_wr_set_dc_addr(dv, ah, target, DC_KEY);
        ibv_wr_set_sge(poster, mr->lkey, (uintptr_t)bytes, size);
        EXPECT(ibv_wr_complete(poster), 0);
        struct ibv_wc done;
        int polled;
        while ((polled = ibv_poll_cq(cq, 1, &done)) == 0) {
        }
        CHECK(polled == 1 && done.status == IBV_WC_SUCCESS);
    }
}
