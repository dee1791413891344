/* A gateway with a low locked-memory limit. It starts its client as root, then gives that up.
 *
 *   guest-memlock LIMIT_KIB
 */
#include "../transfer/remote.h"
#include <sys/resource.h>

#define NOBODY 65534

static size_t limit;
static rc_device *device;
static rc_server *server;
static struct remote remote;
static uint64_t dice;

static struct object object_of(uint8_t op, size_t size) {
    return (struct object){op, size, roll_key(&dice, 1 + (unsigned)roll(&dice, 3))};
}

static void expect_error_to_name(size_t need) {
    char limit_text[64], need_text[64];
    snprintf(limit_text, sizeof limit_text, "locked-memory limit is %zu bytes", limit);
    snprintf(need_text, sizeof need_text, " %zu bytes", need);
    CHECK(strstr(rc_last_error(), limit_text) && strstr(rc_last_error(), need_text));
}

static void too_much_is_refused(uint8_t op) {
    rc_prepare_req request = {.op = op, .size = 2 * limit, .client_psn = 1, .cookie = 1};
    rc_prepare_resp prepared;
    EXPECT(rc_prepare(server, &request, &prepared), RC_E_INTERNAL);
    expect_error_to_name(2 * limit);
    CHECK(is_idle(server));
    OK(move_remote(server, remote, object_of(op, 4 * KIB), NULL));
}

/* Each fits alone, but not beside the buffers that the others have left idle. */
static void idle_buffers_make_way(void) {
    for (size_t eighths = 2; eighths <= 8; eighths++) {
        for (int repeat = 0; repeat < 2; repeat++) {
            OK(move_remote(server, remote, object_of(RC_OP_PUT, limit / 8 * eighths), NULL));
            OK(move_remote(server, remote, object_of(RC_OP_GET, limit / 8 * eighths), NULL));
        }
    }
}

static void open_sessions_hold_the_limit_until_they_end(void) {
    rc_prepare_req request = {.op = RC_OP_PUT, .size = limit / 4, .cookie = 1};
    rc_prepare_resp prepared;
    for (request.client_psn = 1; request.client_psn <= 4; request.client_psn++) {
        OK(rc_prepare(server, &request, &prepared));
    }
    EXPECT(rc_prepare(server, &request, &prepared), RC_E_INTERNAL);
    expect_error_to_name(limit / 4);
    rc_cancel_all(server);
    OK(move_remote(server, remote, object_of(RC_OP_GET, limit), NULL));
}

static void regions_share_the_limit(void) {
    uint8_t *bytes = map_bytes(2 * limit);
    rc_region *region;
    EXPECT(rc_region_create(device, bytes, 2 * limit, 0, &region), RC_E_INTERNAL);
    expect_error_to_name(2 * limit);
    OK(move_remote(server, remote, object_of(RC_OP_GET, limit), NULL));
    OK(rc_region_create(device, bytes, limit / 2, 0, &region));
    OK(move_remote(server, remote, object_of(RC_OP_PUT, limit / 2), NULL));
    OK(rc_region_destroy(region));
}

static void servers_share_the_limit(void) {
    rc_device_opts opts = default_limits();
    rc_server *second;
    OK(rc_server_create(device, &opts, &second));
    OK(move_remote(server, remote, object_of(RC_OP_GET, limit), NULL));
    OK(move_remote(second, remote, object_of(RC_OP_GET, limit), NULL));
    rc_server_destroy(second);
}

static void ignore_line(void *ctx, int level, const char *text, const char *file, int line) {
    (void)ctx, (void)level, (void)text, (void)file, (void)line;
}

int main(int argc, char **argv) {
    be_remote_if_asked(argc, argv);
    limit = argument(argc, argv, 1, 64) * KIB;
    remote = start_remote();
    EXPECT(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}), 0);
    CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);

    size_t before = descriptors_and_threads();
    rc_device_opts opts = default_limits();
    device = open_device(server_device(), NULL);
    OK(rc_server_create(device, &opts, &server));
    rc_server_set_log_sink(server, ignore_line, NULL);
    too_much_is_refused(RC_OP_GET);
    too_much_is_refused(RC_OP_PUT);
    printf("limit %zu KiB: %s\n", limit / KIB, rc_last_error());
    idle_buffers_make_way();
    open_sessions_hold_the_limit_until_they_end();
    regions_share_the_limit();
    servers_share_the_limit();

    CHECK(is_idle(server));
    rc_server_destroy(server);
    rc_device_destroy(device);
    EXPECT(process_bytes("VmPin:"), 0);
    EVENTUALLY(descriptors_and_threads() == before);
    end_remote(remote);
}
