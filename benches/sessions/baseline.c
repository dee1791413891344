#include "baseline.h"

#include <stdlib.h>
#include <string.h>

#include "verbs.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct baseline {
    bool reuses;
    struct adapter adapter;
    struct queues queues;
    struct ibv_mr *buffer;
    rc_prepare_req request;
    union ibv_gid peer;
    uint32_t psn;
};

static struct baseline *unwrap(rc_server *server) { return (struct baseline *)server; }

static int prepare(rc_server *server, const rc_prepare_req *request, rc_prepare_resp *reply) {
    struct baseline *self = unwrap(server);
    uint32_t qpn;
    read_token(request->client_token.ptr, &qpn, &self->peer);
    self->request = *request;
    self->psn = 1 + random() % 0xffffff;
    if (self->reuses) {
        if (request->op == RC_OP_PUT) {
            post_receive(&self->queues);
        }
        to_rtr(&self->queues, self->peer, qpn, request->client_psn);
    } else {
        self->queues = new_queues(&self->adapter, true);
        self->buffer = new_region(&self->adapter, request->size);
    }
    *reply = (rc_prepare_resp){.server_qpn = self->queues.qp->qp_num,
                               .server_psn = self->psn,
                               .staging_addr = (uintptr_t)self->buffer->addr,
                               .staging_rkey = self->buffer->rkey};
    char token[89];
    write_token(token, &self->queues);
    memcpy(reply->reply_token, token, sizeof reply->reply_token);
    return RC_OK;
}

static int ready_transfer(rc_server *server, const rc_ready_req *ready, rc_ready_resp *final) {
    struct baseline *self = unwrap(server);
    if (!self->reuses) {
        to_rtr(&self->queues, self->peer, ready->client_qpn, self->request.client_psn);
    }
    to_rts(&self->queues, self->psn);
    if (self->request.op == RC_OP_GET) {
        post_write(&self->queues, self->buffer, self->request.size, ready->client_mr_addr,
                   ready->client_mr_rkey, ready->cookie);
    } else if (!self->reuses) {
        post_receive(&self->queues);
    }
    await_success(&self->queues, self->reuses ? 0 : 2000);
    *final = (rc_ready_resp){.bytes_transferred = self->request.size, .cookie_echo = ready->cookie};
    return RC_OK;
}

static int finish_final(rc_server *server, rc_str_in id) {
    struct baseline *self = unwrap(server);
    if (self->reuses) {
        reset_queues(&self->queues);
    } else {
        free_queues(&self->queues);
        free_region(self->buffer);
    }
    return RC_OK;
}

static int borrow_staging(rc_server *server, rc_str_in id, rc_staging_lease *lease) {
    *lease = (rc_staging_lease){.buf = unwrap(server)->buffer->addr};
    return RC_OK;
}

static int get_put_data(rc_server *server, rc_str_in id, rc_put_view *view) {
    *view = (rc_put_view){.buf = unwrap(server)->buffer->addr};
    return RC_OK;
}

static int finish_staging(rc_server *server, rc_staging_lease lease, int ok, size_t written,
                          rc_str_in etag, rc_str_in version) {
    return RC_OK;
}

static int finish_prepare(rc_server *server, rc_str_in id, int committed) { return RC_OK; }

static int finish_put(rc_server *server, rc_put_view view, int committed, rc_str_in etag,
                      rc_str_in version) {
    return finish_final(server, (rc_str_in){0});
}

static struct contender make(const char *device, size_t reused_bytes) {
    struct baseline *self = calloc(1, sizeof *self);
    self->reuses = reused_bytes > 0;
    self->adapter = open_adapter(device, reused_bytes);
    if (self->reuses) {
        self->queues = new_queues(&self->adapter, false);
        self->buffer = self->adapter.region;
    }
    return (struct contender){(rc_server *)self, prepare,        borrow_staging,
                              finish_staging,    finish_prepare, ready_transfer,
                              get_put_data,      finish_put,     finish_final};
}

struct contender per_session_baseline(const char *device) { return make(device, 0); }

struct contender floor_baseline(const char *device, size_t largest) {
    return make(device, largest);
}
