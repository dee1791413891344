/* gateway-cm-listener ADDRESS PORT <BUFFER: a hipObject v3 client's end, until it is killed. It prints
 * a line for each caller. With DIE_AT set to the number of a CM event, it dies when that comes. */
#include "endpoint.h"
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

static void free_caller(struct rdma_cm_id *id) {
    if (id->qp) {
        rdma_destroy_qp(id);
    }
    ibv_destroy_cq(id->context);
    rdma_destroy_id(id);
}

static void accept_caller(struct rdma_cm_id *id, struct ibv_pd *pd) {
    puts("called");
    fflush(stdout);
    struct ibv_cq *cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0);
    NEED(cq);
    id->context = cq;
    struct ibv_qp_init_attr queues = {
        .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}};
    struct rdma_conn_param terms = {.responder_resources = 16, .initiator_depth = 16, .rnr_retry_count = 7};
    /* The caller may have given up. */
    if (rdma_create_qp(id, pd, &queues) || rdma_accept(id, &terms)) {
        free_caller(id);
    }
}

int main(int argc, char **argv) {
    NEED(argc == 3);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[2]))};
    NEED(inet_pton(AF_INET, argv[1], &address.sin_addr) == 1);
    struct rdma_event_channel *events = rdma_create_event_channel();
    struct rdma_cm_id *listener;
    NEED(events && !rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
    NEED(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 128));
    struct ibv_pd *pd = ibv_alloc_pd(listener->verbs);
    NEED(pd);
    announce(register_buffer(pd), ntohs(rdma_get_src_port(listener)));

    for (struct rdma_cm_event *event;;) {
        if (rdma_get_cm_event(events, &event)) {
            NEED(errno == EINTR);
            continue;
        }
        struct rdma_cm_id *id = event->id;
        int kind = event->event;
        rdma_ack_cm_event(event);
        if (getenv("DIE_AT") && kind == atoi(getenv("DIE_AT"))) {
            raise(SIGKILL);
        }
        if (kind == RDMA_CM_EVENT_CONNECT_REQUEST) {
            accept_caller(id, pd);
        } else if (kind != RDMA_CM_EVENT_ESTABLISHED && id != listener) {
            free_caller(id);
        }
    }
}
