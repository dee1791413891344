/* The layouts and values that versitygw's binding was compiled against, and what the C boundary
 * does with bad pointers. */
#include "rig.h"

#define SIZE(type, size) _Static_assert(sizeof(type) == (size), #type)
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)

SIZE(rc_str_in, 16);
SIZE(rc_principal_id, 32);
SIZE(rc_handle, 16);
AT(rc_handle, nonce, 8);
SIZE(rc_device_opts, 80);
AT(rc_device_opts, dev_name, 8);
AT(rc_device_opts, gid_index, 20);
AT(rc_device_opts, max_staging_bytes, 32);
AT(rc_device_opts, t_prep_ms, 56);
AT(rc_device_opts, max_stage_slots, 76);
SIZE(rc_prepare_req, 96);
AT(rc_prepare_req, target, 40);
AT(rc_prepare_req, cookie, 76);
SIZE(rc_prepare_resp, 152);
AT(rc_prepare_resp, staging_addr, 48);
AT(rc_prepare_resp, reply_token, 60);
SIZE(rc_staging_lease, 32);
AT(rc_staging_lease, handle, 16);
SIZE(rc_put_view, 32);
AT(rc_put_view, buf, 16);
SIZE(rc_ready_req, 72);
AT(rc_ready_req, client_mr_rkey, 64);
SIZE(rc_ready_resp, 280);
AT(rc_ready_resp, version_id, 148);
SIZE(rc_session_info_resp, 2056);
AT(rc_session_info_resp, op, 2052);
SIZE(rc_session_snapshot, 2112);
AT(rc_session_snapshot, state, 2092);
_Static_assert(RC_E_NO_SESSION == 5 && RC_E_INTERNAL == 11 && RC_READY_WIRE_FAIL == 4, "values");

static void a_bad_op_is_refused_before_the_server_is_read(void) {
    rc_prepare_req request = {.op = 255, .size = 1};
    rc_prepare_resp reply;
    REFUSED(rc_prepare((rc_server *)8, &request, &reply), RC_E_ARG, "op 255");
}

static void refusals_come_in_order_and_leave_outputs_alone(rc_server *server) {
    static char target[2048];
    rc_prepare_resp reply = {.server_qpn = 77};
    rc_prepare_req request = {.target = {target, 2048}, .client_token = text("nonsense")};
    REFUSED(rc_prepare(server, &request, &reply), RC_E_ARG, "size 0");
    request.size = (1u << 30) + 1;
    REFUSED(rc_prepare(server, &request, &reply), RC_E_LIMIT, "max_user_staging_bytes");
    request.size = 1;
    REFUSED(rc_prepare(server, &request, &reply), RC_E_TRUNC, "2048 bytes");
    request.target.len = 2047;
    REFUSED(rc_prepare(server, &request, &reply), RC_E_ARG, "token");
    request.client_token = NO_TEXT;
    request.offset = INT64_MAX;
    REFUSED(rc_prepare(server, &request, &reply), RC_E_ARG, "int64_t");
    request.offset--;
    request.client_psn = 1 << 24;
    REFUSED(rc_prepare(server, &request, &reply), RC_E_ARG, "24 bits");
    request.client_psn--;
    REFUSED(rc_prepare(server, &request, NULL), RC_E_ARG, "resp is null");
    EXPECT(reply.server_qpn, 77);
    OK(rc_prepare(server, &request, &reply));

    char typed[40];
    snprintf(typed, sizeof typed, " %s\t", reply.session_id);
    for (char *digit = typed; *digit; digit++) {
        *digit = (char)(*digit >= 'a' ? *digit - 32 : *digit);
    }
    OK(rc_cancel(server, text(typed), request.principal));
    REFUSED(rc_cancel(server, text(typed), request.principal), RC_E_NO_SESSION, "no such session");
    REFUSED(rc_cancel(server, (rc_str_in){NULL, 32}, request.principal), RC_E_ARG, "null");
}

static void structs_can_grow(rc_server *server) {
    struct {
        rc_stats stats;
        uint64_t future;
    } newer = {.stats.struct_size = sizeof newer, .future = 9};
    OK(rc_server_stats(server, &newer.stats));
    CHECK(newer.stats.struct_size == sizeof newer && newer.future == 0);
    REFUSED(rc_server_stats(server, &(rc_stats){0}), RC_E_ARG, "struct_size is 0");

    struct {
        rc_principal_limits limits;
        uint64_t future;
    } wish = {.limits.struct_size = sizeof wish};
    OK(rc_server_set_limits(server, (rc_principal_id){{7}}, &wish.limits));
    wish.future = 1;
    REFUSED(rc_server_set_limits(server, (rc_principal_id){{7}}, &wish.limits), RC_E_ARG, "version");
}

static void variables_tune_a_gateway_but_its_own_choice_wins(rc_device_opts opts) {
    rc_server *server;
    setenv("RCGATE_DEVICES", "no-such-device", 1);
    OK(rc_server_init(&opts, &server));
    rc_server_destroy(server);
    opts.dev_name = NULL;
    EXPECT(rc_server_init(&opts, &server), RC_E_INTERNAL);
    setenv("RCGATE_DEVICES", " Soft ", 1);
    OK(rc_server_init(&opts, &server));
    rc_server_destroy(server);
    setenv("RCGATE_SERVICE_LEVEL", "16", 1);
    REFUSED(rc_server_init(&opts, &server), RC_E_ARG, "RCGATE_SERVICE_LEVEL");
}

int main(void) {
    rc_device_opts opts;
    rc_server *server;
    OK(rc_device_opts_init(&opts));
    opts.dev_name = "soft";
    OK(rc_server_init(&opts, &server));
    a_bad_op_is_refused_before_the_server_is_read();
    refusals_come_in_order_and_leave_outputs_alone(server);
    structs_can_grow(server);
    rc_server_destroy(server);
    variables_tune_a_gateway_but_its_own_choice_wins(opts);
    return 0;
}
