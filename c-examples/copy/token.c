/* One transfer by a memory token: the part to copy into your own client. */
#include "worker.h"

#include <arpa/inet.h>
#include <string.h>

/* An rc_wire_header_fn. The address is the field of 32 hex digits: v3's first, and DC's last. */
static void read_address(void *text, const char *name, const char *token) {
    (void)name;
    const char *digits = strcspn(token, ":") == 32 ? token : strrchr(token, ':') + 1;
    struct in6_addr address;
    for (size_t at = 0; at < sizeof address; at++) {
        sscanf(digits + 2 * at, "%2hhx", &address.s6_addr[at]);
    }
    if (IN6_IS_ADDR_V4MAPPED(&address)) {
        inet_ntop(AF_INET, &address.s6_addr[12], text, INET6_ADDRSTRLEN);
    } else {
        inet_ntop(AF_INET6, &address, text, INET6_ADDRSTRLEN);
    }
}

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

/* Gives the IP address that the token named. */
static Result transfer(Worker *worker, Piece *piece, uint32_t wire, char address[INET6_ADDRSTRLEN]) {
    Http *http = &worker->http;
    rc_client_token *token;
    if (!ok(http, rc_client_expose(worker->client, wire, piece->op, 0, piece->size, &token))) {
        return FAILED;
    }
    rc_client_token_write(token, read_address, address);
    http_bind(http, worker->binds_to_token ? address : NULL);
    Result result = request(worker, piece, token);
    http_bind(http, NULL);
    rc_client_token_destroy(token);
    return result;
}

/* By default a gateway serves a token only if the request came from the address that it names. That
 * address may have no route to the gateway, so it is tried only after a decline. */
Result move_by_token(Worker *worker, Piece *piece, uint32_t wire) {
    char address[INET6_ADDRSTRLEN] = "";
    Result result = transfer(worker, piece, wire, address);
    if (result != DECLINED || worker->binds_to_token ||
        strcmp(address, http_source(&worker->http)) == 0) {
        return result;
    }
    worker->binds_to_token = true;
    result = transfer(worker, piece, wire, address);
    return result == FAILED && worker->http.code == 0 && !interrupted ? DECLINED : result;
}
