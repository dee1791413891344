/* gateway-dc-target DEVICE <BUFFER: a cuObject client's end, until it is killed. */
#include "endpoint.h"
#include <infiniband/mlx5dv.h>
#include <unistd.h>

enum { PORT = 1, IPV4_ROCE_V2_GID = 3 };

static struct ibv_context *open_device(const char *name) {
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (device && *device && strcmp(ibv_get_device_name(*device), name) != 0) {
        device++;
    }
    return device && *device ? ibv_open_device(*device) : NULL;
}

int main(int argc, char **argv) {
    NEED(argc == 2);
    struct ibv_context *context = open_device(argv[1]);
    NEED(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    NEED(pd && cq);
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}});
    NEED(srq);

    struct ibv_qp_init_attr_ex verbs = {.qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq,
                                        .srq = srq, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    struct mlx5dv_qp_init_attr dc = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
        .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = 0xffeeddcc}};
    struct ibv_qp *target = mlx5dv_create_qp(context, &verbs, &dc);
    NEED(target);

    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = ANY_ACCESS};
    NEED(!ibv_modify_qp(target, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    struct ibv_port_attr port;
    NEED(!ibv_query_port(context, PORT, &port));
    struct ibv_qp_attr ready = {
        .qp_state = IBV_QPS_RTR, .path_mtu = port.active_mtu, .min_rnr_timer = 12,
        .ah_attr = {.is_global = 1, .port_num = PORT, .grh = {.sgid_index = IPV4_ROCE_V2_GID, .hop_limit = 4}}};
    NEED(!ibv_modify_qp(target, &ready, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER));

    announce(register_buffer(pd), target->qp_num);
    pause();
}
