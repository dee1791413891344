/* Messages are written as headers, sometimes damaged, and read as every kind. Nothing that is read
 * here reaches a device. */
#include "world.h"

static rc_str_in copy_of(const char *text) {
    size_t len = strlen(text);
    return (rc_str_in){memcpy(malloc(len), text, len), (uint32_t)len};
}

void add_header(void *ctx, const char *name, const char *value) {
    struct message *message = ctx;
    CHECK(message->count < COUNT(message->headers));
    message->headers[message->count++] = (rc_wire_header){copy_of(name), copy_of(value)};
}

static void damage(struct message *message, uint64_t *dice) {
    rc_wire_header *header = &message->headers[roll(dice, message->count)];
    rc_str_in *text = one_in(dice, 4) ? &header->name : &header->value;
    if (one_in(dice, 2)) {
        text->len = (uint32_t)roll(dice, text->len);
    } else {
        ((char *)text->ptr)[roll(dice, text->len)] = (char)roll(dice, 256);
    }
}

struct values {
    rc_prepare_req prepare;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_ready_resp final;
    rc_str_in cancel;
};

enum kind { PREPARE, PREPARED, READY, FINAL, CANCEL, KINDS };

static int write_as(enum kind kind, const struct values *values, struct message *message) {
    switch (kind) {
    case PREPARE: return rc_wire_write_prepare(&values->prepare, add_header, message);
    case PREPARED: return rc_wire_write_prepared(&values->prepared, NULL, add_header, message);
    case READY: return rc_wire_write_ready(&values->ready, add_header, message);
    case FINAL: return rc_wire_write_final(&values->final, NULL, add_header, message);
    default: return rc_wire_write_cancel(values->cancel, add_header, message);
    }
}

static int read_as(enum kind kind, const struct message *message, struct values *values) {
    const rc_wire_header *headers = message->headers;
    size_t count = message->count;
    switch (kind) {
    case PREPARE: return rc_wire_read_prepare(headers, count, owner_of(1), &values->prepare);
    case PREPARED: return rc_wire_read_prepared(headers, count, &values->prepared, NULL);
    case READY: return rc_wire_read_ready(headers, count, owner_of(1), &values->ready);
    case FINAL: return rc_wire_read_final(headers, count, &values->final, NULL);
    default: return rc_wire_read_cancel(headers, count, &values->cancel);
    }
}

static bool same_text(rc_str_in one, rc_str_in other) {
    return one.len == other.len && memcmp(one.ptr, other.ptr, one.len) == 0;
}

void discard_message(struct message *message) {
    for (size_t place = 0; place < message->count; place++) {
        free((char *)message->headers[place].name.ptr);
        free((char *)message->headers[place].value.ptr);
    }
}

static void pass_message(const struct values *sent, uint64_t *dice) {
    enum kind kind = (enum kind)roll(dice, KINDS);
    struct message message = {0}, again = {0};
    struct values received;
    OK(write_as(kind, sent, &message));
    OK(read_as(kind, &message, &received));
    OK(write_as(kind, &received, &again));
    EXPECT(again.count, message.count);
    for (size_t place = 0; place < message.count; place++) {
        CHECK(same_text(again.headers[place].value, message.headers[place].value));
    }
    damage(&message, dice);
    for (kind = 0; kind < KINDS; kind++) {
        ALLOW(read_as(kind, &message, &received), RC_OK, RC_E_ARG, RC_E_TRUNC);
    }
    int answer;
    rc_str_in method = {"POST", 4}, path = {"/.hipobj-rc/ready", 17};
    ALLOW(rc_wire_route(method, path, message.headers, message.count, &answer), RC_OK, RC_E_ARG);
    ALLOW(rc_wire_read_decline(501, message.headers, message.count, &answer), RC_OK, RC_E_ARG);
    discard_message(&message);
    discard_message(&again);
}

static void pass_offer(struct actor *actor) {
    struct message request = {0}, reply = {0};
    struct object object = roll_object(&actor->dice, 1, LARGEST);
    uint32_t wire = roll_wire(&actor->dice);
    rc_client_token *token;
    OK(rc_client_expose(actor->client.handle, wire, object.op, 0, object.size, &token));
    OK(rc_client_token_write(token, add_header, &request));
    rc_client_token_destroy(token);

    rc_str_in method = {object.op == RC_OP_GET ? "GET" : "PUT", 3}, path = {"/bucket/key", 11};
    rc_wire_offer offer = {.struct_size = sizeof offer};
    OK(rc_wire_read_offer(method, path, request.headers, request.count, &offer));
    CHECK(offer.wire == wire && offer.op == object.op && offer.buffer_len == object.size);
    damage(&request, &actor->dice);
    ALLOW(rc_wire_read_offer(method, path, request.headers, request.count, &offer), RC_OK, RC_E_ARG,
          RC_E_DECLINED);
    ALLOW(rc_wire_write_fallback(method, path, request.headers, request.count, add_header, &reply),
          RC_OK, RC_E_STATE, RC_E_ARG);
    OK(rc_wire_write_protocol(add_header, &reply));
    discard_message(&request);
    discard_message(&reply);
}

static void name_status(int status) {
    bool is_ok = status == RC_OK;
    EXPECT(rc_wire_http_code(status) == 200, is_ok);
    EXPECT(rc_wire_token_http_code(status) == 200, is_ok);
    EXPECT(!*rc_wire_error_name(status), is_ok);
    EXPECT(!*rc_wire_token_error_name(status), is_ok);
}

void use_wire(struct actor *actor) {
    uint64_t *dice = &actor->dice;
    uint32_t number = 2 + (uint32_t)roll(dice, 0xfffffe);
    rc_wire_target target = {.bucket = "bucket"}, target_read;
    rc_wire_target_text path;
    write_object((uint8_t *)target.key, roll_size(dice, 512), roll_key(dice, 1));
    OK(rc_wire_write_target(&target, &path));
    OK(rc_wire_read_target((rc_str_in){path.text, path.len}, &target_read));
    CHECK(strcmp(target.key, target_read.key) == 0);

    rc_wire_token token = {.qpn = number, .addr = roll(dice, UINT64_MAX)}, token_read;
    rc_wire_token_text digits;
    OK(rc_wire_write_token(&token, &digits));
    OK(rc_wire_read_token((rc_str_in){digits.text, 88}, &token_read));
    CHECK(token_read.qpn == token.qpn && token_read.addr == token.addr);

    rc_str_in id = {"0123456789abcdef0123456789abcdef", 32};
    struct values values = {
        .prepare = {.target = {path.text, path.len}, .size = number, .client_psn = number,
                    .cookie = number, .client_token = {digits.text, 88}},
        .prepared = {.session_len = 32, .server_qpn = number, .reply_len = 88},
        .ready = {.session_id = id, .cookie = number, .client_qpn = number},
        .final = {.bytes_transferred = number, .cookie_echo = number, .etag = "tag", .etag_len = 3},
        .cancel = id,
    };
    memcpy(values.prepared.session_id, id.ptr, id.len);
    memcpy(values.prepared.reply_token, digits.text, 88);
    pass_message(&values, dice);
    pass_offer(actor);
    name_status((int)roll(dice, 32) - 4);
}
