/* One transfer by a memory token: the part to copy into your own client. */
#include "worker.h"

/* The gateway checks it against the bytes that it has read, before it stores them. */
static bool state_checksum(Worker *worker, const Piece *piece) {
    static const char BASE64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint64_t crc;
    if (!ok(&worker->http, rc_wire_checksum(worker->buffer, piece->size, &crc))) {
        return false;
    }
    char text[] = "...........=";
    for (char *digit = text; *digit != '='; digit++, crc <<= 6) {
        *digit = BASE64[crc >> 58];
    }
    http_add_header(&worker->http, "x-amz-checksum-crc64nvme", text);
    return true;
}

static Result request(Worker *worker, Piece *piece, rc_client_token *token) {
    Http *http = &worker->http;
    bool is_put = piece->op == RC_OP_PUT;
    if (!ok(http, rc_client_token_write(token, http_add_header, http)) ||
        (is_put && !state_checksum(worker, piece))) {
        return FAILED;
    }
    if (!is_put) {
        ask_for_range(worker, piece);
    }
    bool succeeded = http_send(http, is_put ? "PUT" : "GET", piece->target.text, is_put ? "" : NULL, 0);
    uint64_t moved;
    int verdict = rc_client_token_finish(token, http->code, http->headers, http->count, &moved);
    if (verdict == RC_E_DECLINED) {
        return DECLINED;
    }
    if (!succeeded) {
        return http->code == 502 ? SESSION_LOST : FAILED;
    }
    snprintf(piece->etag, sizeof piece->etag, "%s", http_header(http, "ETag"));
    bool is_whole =
        ok(http, verdict) && (moved == piece->size || fail(http, "the server sent too few bytes"));
    return is_whole ? DONE : FAILED;
}

Result move_by_token(Worker *worker, Piece *piece, uint32_t wire) {
    rc_client_token *token;
    if (!ok(&worker->http, rc_client_expose(worker->client, wire, piece->op, 0, piece->size, &token))) {
        return FAILED;
    }
    Result result = request(worker, piece, token);
    rc_client_token_destroy(token);
    return result;
}
