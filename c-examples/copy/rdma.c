/* One hipobj-rc-v2 transfer: the part to copy into your own client. */
#include "worker.h"

#include <string.h>

/* FINAL has arrived by then, so our own completion is at most moments behind. */
enum { COMPLETION_MS = 10000 };
enum { READY_TRIES = 4 };

static bool post(Http *http, const char *route) { return http_send(http, "POST", route, "", 0); }

static Result prepare(Http *http, const rc_prepare_req *req, rc_prepare_resp *reply,
                      rc_wire_extras *offers) {
    if (!ok(http, rc_wire_write_prepare(req, http_add_header, http))) {
        return FAILED;
    }
    if (!post(http, "/.hipobj-rc/prepare")) {
        int declined = 0;
        rc_wire_read_decline(http->code, http->headers, http->count, &declined);
        return declined ? DECLINED : FAILED;
    }
    return ok(http, rc_wire_read_prepared(http->headers, http->count, reply, offers)) ? DONE
                                                                                      : FAILED;
}

/* 409 means that we did not take the server's write in time. The session waits for another READY. */
static bool post_ready(Http *http, const rc_ready_req *req) {
    for (int try = 0; try < READY_TRIES && carry_on(http); try++) {
        if (!ok(http, rc_wire_write_ready(req, http_add_header, http))) {
            return false;
        }
        bool answered = post(http, "/.hipobj-rc/ready");
        if (answered || http->code != 409) {
            return answered;
        }
    }
    return false;
}

static Result ready(Http *http, rc_client_transfer *transfer, const rc_prepare_resp *reply,
                    rc_ready_resp *final) {
    rc_ready_req req;
    rc_wire_extras extras = {.struct_size = sizeof extras};
    if (!ok(http, rc_client_connect(transfer, reply, &req))) {
        return FAILED;
    }
    if (!post_ready(http, &req)) {
        return http->code == 404 || http->code == 409 || http->code == 502 ? SESSION_LOST : FAILED;
    }
    bool arrived =
        ok(http, rc_wire_read_final(http->headers, http->count, final, &extras)) &&
        ok(http, rc_client_finish(transfer, final, extras.has_checksum ? &extras.checksum : NULL,
                                  COMPLETION_MS));
    return arrived ? DONE : FAILED;
}

/* Frees the session now and not when it expires. The first failure stays the one to report. */
static void cancel(Http *http, const rc_prepare_resp *reply) {
    char cause[sizeof http->error];
    strcpy(cause, http->error);
    long code = http->code;
    rc_str_in id = {reply->session_id, reply->session_len};
    if (rc_wire_write_cancel(id, http_add_header, http) == RC_OK) {
        post(http, "/.hipobj-rc/cancel");
    }
    strcpy(http->error, cause);
    http->code = code;
}

/* A gateway that does not know of parts might store one as the whole object. */
static bool is_served(Http *http, const Piece *piece, const rc_wire_extras *offers) {
    return !piece->is_part || (offers->capabilities & RC_WIRE_MULTIPART) ||
           fail(http, "the server takes no parts over RDMA; --device none sends them over HTTP");
}

Result move_by_rdma(Worker *worker, Piece *piece) {
    Http *http = &worker->http;
    rc_client_transfer *transfer;
    rc_prepare_req req;
    if (!ok(http, rc_client_begin(worker->client, piece->op, 0, piece->size, &transfer, &req))) {
        return FAILED;
    }
    req.target = (rc_str_in){piece->target.text, piece->target.len};
    req.offset = piece->offset;

    rc_prepare_resp reply;
    rc_wire_extras offers = {.struct_size = sizeof offers};
    Result result = prepare(http, &req, &reply, &offers);
    if (result == DONE) {
        rc_ready_resp final;
        result = is_served(http, piece, &offers) ? ready(http, transfer, &reply, &final) : FAILED;
        if (result == DONE) {
            strcpy(piece->etag, final.etag);
        } else {
            cancel(http, &reply);
        }
    }
    rc_client_transfer_destroy(transfer);
    return result;
}
