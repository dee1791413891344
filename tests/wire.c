/* rc_wire_* from C: what one end writes, the other reads. */
#include "check.h"
#include <string.h>

static const char SESSION[] = "00112233445566778899aabbccddeeff";
static const rc_principal_id WHO = {{7}};

static struct {
    char names[16][64], values[16][2048];
    rc_wire_header headers[16];
    size_t count;
} sent;

static rc_str_in text(const char *string) { return (rc_str_in){string, (uint32_t)strlen(string)}; }

static int is(rc_str_in got, const char *want) {
    return got.len == strlen(want) && memcmp(got.ptr, want, got.len) == 0;
}

static void add(void *ctx, const char *name, const char *value) {
    CHECK(ctx == &sent && sent.count < 16);
    size_t at = sent.count++;
    sent.headers[at].name = text(strcpy(sent.names[at], name));
    sent.headers[at].value = text(strcpy(sent.values[at], value));
}

static void *new_message(void) {
    sent.count = 0;
    return &sent;
}

static int route(const char *method, const char *path) {
    int found = -1;
    EXPECT(rc_wire_route(text(method), text(path), sent.headers, sent.count, &found), RC_OK);
    return found;
}

static rc_wire_token_text token_for(uint32_t qpn) {
    rc_wire_token token = {.qpn = qpn, .gid = {0xfe}, .rkey = 2, .addr = 3, .len = 4, .lid = 5};
    rc_wire_token back;
    rc_wire_token_text encoded;
    EXPECT(rc_wire_write_token(&token, &encoded), RC_OK);
    EXPECT(rc_wire_read_token(text(encoded.text), &back), RC_OK);
    CHECK(back.qpn == qpn && back.gid[0] == 0xfe && back.rkey == 2 && back.addr == 3);
    CHECK(back.len == 4 && back.port == 0 && back.lid == 5);
    return encoded;
}

static void prepare_reaches_the_gateway(void) {
    rc_wire_target target = {"bucket", "a café", "", "upload", 3}, target_back;
    rc_wire_target_text encoded;
    EXPECT(rc_wire_write_target(&target, &encoded), RC_OK);
    rc_wire_token_text token = token_for(0x11);
    rc_prepare_req req = {.op = RC_OP_PUT,
                          .target = {encoded.text, encoded.len},
                          .size = 9,
                          .client_psn = 1,
                          .cookie = 2,
                          .client_token = text(token.text)},
                   back;
    EXPECT(rc_wire_write_prepare(&req, add, new_message()), RC_OK);

    EXPECT(route("POST", "/.hipobj-rc/prepare"), RC_WIRE_PREPARE);
    EXPECT(route("PUT", "/bucket/key"), RC_WIRE_DECLINE);
    EXPECT(rc_wire_read_prepare(sent.headers, sent.count, WHO, &back), RC_OK);
    CHECK(back.principal.id[0] == 7 && back.op == RC_OP_PUT && back.size == 9 && back.offset == 0);
    CHECK(back.client_psn == 1 && back.cookie == 2 && is(back.client_token, token.text));
    CHECK(is(back.target, "/bucket/a%20caf%C3%A9?partNumber=3&uploadId=upload"));
    EXPECT(rc_wire_read_target(back.target, &target_back), RC_OK);
    CHECK(!strcmp(target_back.bucket, "bucket") && !strcmp(target_back.key, "a café"));
    CHECK(!strcmp(target_back.upload_id, "upload") && target_back.part_number == 3);
    CHECK(!target_back.version_id[0]);

    memset(target.key, 'k', sizeof target.key);
    EXPECT(rc_wire_write_target(&target, &encoded), RC_E_TRUNC);
}

static void its_reply_reaches_the_client(void) {
    rc_prepare_resp resp = {.session_len = 32,
                            .server_qpn = 0x12,
                            .server_psn = 3,
                            .staging_addr = 4,
                            .staging_rkey = 5,
                            .reply_len = 88},
                    back;
    memcpy(resp.session_id, SESSION, sizeof SESSION);
    memcpy(resp.reply_token, token_for(0x12).text, 88);
    rc_wire_extras offered = {sizeof offered, RC_WIRE_MULTIPART, 0, 0},
                   got = {.struct_size = sizeof got};
    EXPECT(rc_wire_write_prepared(&resp, &offered, add, new_message()), RC_OK);

    EXPECT(rc_wire_read_prepared(sent.headers, sent.count, &back, &got), RC_OK);
    CHECK(!strcmp(back.session_id, SESSION) && back.session_len == 32 && back.server_qpn == 0x12);
    CHECK(back.server_psn == 3 && back.staging_addr == 4 && back.staging_rkey == 5);
    CHECK(back.reply_len == 88 && !memcmp(back.reply_token, resp.reply_token, 88));
    CHECK(got.capabilities == RC_WIRE_MULTIPART && !got.has_checksum);
}

static void ready_and_cancel_reach_the_gateway(void) {
    rc_ready_req req = {.session_id = text(SESSION),
                        .cookie = 2,
                        .client_qpn = 3,
                        .client_mr_addr = 4,
                        .client_mr_rkey = 5},
                 back;
    EXPECT(rc_wire_write_ready(&req, add, new_message()), RC_OK);
    EXPECT(route("POST", "/.hipobj-rc/ready"), RC_WIRE_READY);
    EXPECT(rc_wire_read_ready(sent.headers, sent.count, WHO, &back), RC_OK);
    CHECK(back.principal.id[0] == 7 && is(back.session_id, SESSION) && back.cookie == 2);
    CHECK(back.client_qpn == 3 && back.client_mr_addr == 4 && back.client_mr_rkey == 5);

    rc_str_in id;
    EXPECT(rc_wire_write_cancel(text(SESSION), add, new_message()), RC_OK);
    EXPECT(route("POST", "/.hipobj-rc/cancel"), RC_WIRE_CANCEL);
    EXPECT(route("PUT", "/bucket/key"), RC_WIRE_DECLINE);
    EXPECT(route("HEAD", "/bucket/key"), RC_WIRE_PLAIN);
    EXPECT(rc_wire_read_cancel(sent.headers, sent.count, &id), RC_OK);
    CHECK(is(id, SESSION));
}

static void final_reaches_the_client(void) {
    rc_ready_resp resp = {9, 2, RC_READY_OK, "etag", 4, "v1", 2}, back;
    rc_wire_extras offered = {sizeof offered, 0, 1, 0}, got = {.struct_size = sizeof got};
    EXPECT(rc_wire_checksum("123456789", 9, &offered.checksum), RC_OK);
    EXPECT(rc_wire_write_final(&resp, &offered, add, new_message()), RC_OK);
    EXPECT(rc_wire_read_final(sent.headers, sent.count, &back, &got), RC_OK);
    CHECK(!memcmp(&back, &resp, sizeof back));
    CHECK(got.has_checksum && got.checksum == 0xae8b14860a799888 && got.capabilities == 0);
    EXPECT(rc_wire_read_final(sent.headers, sent.count, &back, NULL), RC_OK);

    resp.etag_len = 500;
    EXPECT(rc_wire_write_final(&resp, NULL, add, new_message()), RC_E_TRUNC);
    resp.outcome = RC_READY_BUSY;
    EXPECT(rc_wire_http_code(rc_wire_write_final(&resp, NULL, add, &sent)), 409);
    EXPECT(sent.count, 0);
}

static void only_the_decline_reads_as_one(void) {
    int declined;
    EXPECT(rc_wire_write_decline(add, new_message()), RC_OK);
    CHECK(rc_wire_read_decline(501, sent.headers, sent.count, &declined) == RC_OK && declined);
    EXPECT(rc_wire_write_protocol(add, new_message()), RC_OK);
    CHECK(rc_wire_read_decline(501, sent.headers, sent.count, &declined) == RC_OK && !declined);
}

static void statuses_have_their_http_codes(void) {
    const int codes[] = {200, 400, 409, 404, 409, 404, 409, 502, 400, 400, 429, 500, 501, 500};
    for (int status = RC_OK; status <= RC_E_DECLINED + 1; status++) {
        EXPECT(rc_wire_http_code(status), codes[status]);
        EXPECT(rc_wire_error_name(status)[0] == 0, status == RC_OK);
    }
    CHECK(!strcmp(rc_wire_error_name(RC_E_SESSION), rc_wire_error_name(RC_E_NO_SESSION)));
}

static void null_pointers_are_refused(void) {
    rc_prepare_req req = {.size = 77};
    EXPECT(rc_wire_read_prepare(NULL, 1, WHO, &req), RC_E_ARG);
    EXPECT(rc_wire_read_prepare(NULL, 0, WHO, &req), RC_E_ARG);
    CHECK(strstr(rc_last_error(), "x-amz-rdma-protocol") && req.size == 77);
    EXPECT(rc_wire_read_prepare(NULL, 0, WHO, NULL), RC_E_ARG);
    EXPECT(rc_wire_write_prepare(NULL, add, &sent), RC_E_ARG);
    EXPECT(rc_wire_write_decline(NULL, NULL), RC_E_ARG);
}

int main(void) {
    prepare_reaches_the_gateway();
    its_reply_reaches_the_client();
    ready_and_cancel_reach_the_gateway();
    final_reaches_the_client();
    only_the_decline_reads_as_one();
    statuses_have_their_http_codes();
    null_pointers_are_refused();
    return 0;
}
