/* A v3 server that works as versitygw's module does: for each request it dials, registers, moves
 * the bytes while it spins, and disconnects. */
#include "tokens.h"

#include <inttypes.h>
#include <rdma/rdma_verbs.h>

enum { RESOLVE_MS = 2000 };

static void await_event(struct rdma_cm_id *id, enum rdma_cm_event_type wanted) {
    struct rdma_cm_event *event;
    EXPECT(rdma_get_cm_event(id->channel, &event), 0);
    EXPECT(event->event, wanted);
    EXPECT(rdma_ack_cm_event(event), 0);
}

static struct rdma_cm_id *dial(struct sockaddr_in *to) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    CHECK(channel);
    EXPECT(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
    EXPECT(rdma_resolve_addr(id, NULL, (struct sockaddr *)to, RESOLVE_MS), 0);
    await_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT(rdma_resolve_route(id, RESOLVE_MS), 0);
    await_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    struct ibv_cq *cq = ibv_create_cq(id->verbs, 8, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    CHECK(cq);
    EXPECT(rdma_create_qp(id, NULL, &shape), 0);
    EXPECT(rdma_connect(id, NULL), 0);
    await_event(id, RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

static void hang_up(struct rdma_cm_id *id, struct ibv_mr *mr) {
    struct rdma_event_channel *channel = id->channel;
    struct ibv_cq *cq = id->qp->send_cq;
    EXPECT(rdma_disconnect(id), 0);
    await_event(id, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_qp(id);
    EXPECT(ibv_dereg_mr(mr), 0);
    EXPECT(ibv_destroy_cq(cq), 0);
    EXPECT(rdma_destroy_id(id), 0);
    rdma_destroy_event_channel(channel);
}

struct v3_token read_v3_token(const char *text) {
    struct v3_token token;
    uint32_t address, port;
    EXPECT(sscanf(text, "00000000000000000000ffff%x:%x:%x:%" SCNx64 ":%" SCNx64, &address, &port,
                  &token.rkey, &token.remote, &token.size),
           5);
    token.address = (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htobe16(port), .sin_addr = {htobe32(address)}};
    return token;
}

void dial_for_each(const char *token, uint8_t op, uint8_t *bytes, unsigned count) {
    struct v3_token to = read_v3_token(token);
    while (count--) {
        struct rdma_cm_id *id = dial(&to.address);
        struct ibv_mr *mr = rdma_reg_msgs(id, bytes, to.size);
        CHECK(mr);
        EXPECT((op == RC_OP_GET ? rdma_post_write : rdma_post_read)(
                   id, NULL, bytes, to.size, mr, IBV_SEND_SIGNALED, to.remote, to.rkey),
               0);
        struct ibv_wc done;
        int polled;
        while ((polled = ibv_poll_cq(id->qp->send_cq, 1, &done)) == 0) {
        }
        CHECK(polled == 1 && done.status == IBV_WC_SUCCESS);
        hang_up(id, mr);
    }
}
