/* cuobj_server_*, against our own DC client. */
#include "../rig.h"
#include "abis.h"
#include "offer.h"
#include <errno.h>
#include <unistd.h>

enum { SIZE = 100000, HALF = SIZE / 2, PROTO = 1001, NO_CHANNEL = 65535 };

static const char *const address = "127.0.0.1";
static const cuobj_tunables defaults = {128, 640, 0xffeeddcc, 0, 16, 4, 0, 5000, 1, 7, 1, 96, 0};
static struct rig rig;
static cuobj_server *server;
static cuobj_buffer *buffer;
static uint8_t *bytes;

/* A whole GET, on a channel of its own. */
static ssize_t get(void) {
    struct offer offer = make_offer(rig.client, RC_TOKEN_DC, RC_OP_GET, SIZE);
    uint16_t channel = cuobj_server_allocate_channel(server);
    for (size_t i = 0; i < SIZE; i++) bytes[i] = (uint8_t)rand();
    ssize_t moved = cuobj_server_handle_get(server, "a\nkey", buffer, offer.addr, SIZE, offer.token, channel);
    CHECK(offer.exposed && (moved < 0 || !memcmp(bytes, rig.bytes, SIZE)));
    cuobj_server_free_channel(server, channel);
    rc_client_token_destroy(offer.exposed);
    return moved;
}

static void a_put_comes_in_pieces_from_inside_its_token(void) {
    struct offer offer = make_offer(rig.client, RC_TOKEN_DC, RC_OP_PUT, SIZE);
    uint16_t channel = cuobj_server_allocate_channel(server);
    for (size_t i = 0; i < SIZE; i++) rig.bytes[i] = (uint8_t)rand();
    for (size_t done = 0; done < SIZE; done += HALF) {
        EXPECT(cuobj_server_handle_put(server, NULL, buffer, offer.addr + done, HALF, offer.token, channel), HALF);
        CHECK(!memcmp(bytes, rig.bytes + done, HALF));
    }
    EXPECT(cuobj_server_handle_put(server, "k", buffer, offer.addr + 1, SIZE, offer.token, channel), -EIO);
    EXPECT(cuobj_server_handle_put(server, "k", NULL, offer.addr, SIZE, offer.token, channel), -EIO);
    cuobj_server_free_channel(server, channel);
    EXPECT(cuobj_server_handle_put(server, "k", buffer, offer.addr, SIZE, offer.token, channel), -EIO);
    rc_client_token_destroy(offer.exposed);
}

static void restart_with(cuobj_tunables tunables) {
    EXPECT(cuobj_server_init_rdma_config(server, &tunables), 0);
    cuobj_server_close_session(server);
    EXPECT(cuobj_server_is_connected(server), 0);
    EXPECT(get(), -ENODEV);
    EXPECT(cuobj_server_start_session(server), 0);
}

static void a_restart_keeps_the_buffers_and_takes_new_tunables(void) {
    cuobj_tunables one = defaults, bad = defaults;
    one.num_dcis = 1, bad.traffic_class = 256;
    EXPECT(cuobj_server_init_rdma_config(server, &bad), -1);
    restart_with(one);
    EXPECT(get(), SIZE);
    EXPECT(cuobj_server_allocate_channel(server), 0);
    EXPECT(cuobj_server_allocate_channel(server), NO_CHANNEL);
    cuobj_server_free_channel(server, 0);
}

static void only_a_changed_tunable_wins_over_a_variable(void) {
    cuobj_tunables quick = defaults;
    quick.timeout = 10;
    setenv("RCGATE_DC_KEY", "7", 1);
    restart_with(quick);
    EXPECT(get(), -EIO);

    rig_close(&rig);
    rig = rig_open(roomy_opts(), SIZE);
    setenv("RCGATE_DC_KEY", "8", 1);
    quick = defaults, quick.dc_key = 7;
    restart_with(quick);
    EXPECT(get(), SIZE);
}

static void the_debug_flag_gives_one_line_for_each_transfer(void) {
    char log[256] = "";
    FILE *file = tmpfile();
    int saved = dup(2);
    dup2(fileno(file), 2);
    cuobj_server_setup_telemetry(0);
    cuobj_server_set_telem_flags(7);
    ssize_t moved = get();
    cuobj_server_shutdown_telemetry();
    moved += get();
    dup2(saved, 2);
    CHECK(moved == 2 * SIZE && pread(fileno(file), log, sizeof log - 1, 0) > 0);
    CHECK(strstr(log, "GET \"a\\nkey\" moved 100000 bytes") && !strchr(log, '\n')[1]);
}

int main(void) {
    if (!strncmp(server_device(), "rxe", 3)) {
        /* Soft-RoCE has no DC. */
        CHECK(!cuobj_server_create("192.0.2.1", 0, PROTO));
        return 0;
    }
    CHECK(!cuobj_server_create("no address", 0, PROTO) && !cuobj_server_create(NULL, 0, PROTO));
    if (!strcmp(server_device(), "soft")) setenv("RCGATE_DEVICES", "soft", 1);
    CHECK(!cuobj_server_create_with_config(address, 0, PROTO, &(cuobj_tunables){0}));

    rig = rig_open(roomy_opts(), SIZE);
    CHECK((server = cuobj_server_create(address, 0, PROTO)) && cuobj_server_is_connected(server));
    bytes = cuobj_server_alloc_host_buffer(server, SIZE);
    CHECK((buffer = cuobj_server_register_buffer(server, bytes, SIZE)));
    EXPECT(get(), SIZE);
    a_put_comes_in_pieces_from_inside_its_token();
    the_debug_flag_gives_one_line_for_each_transfer();
    a_restart_keeps_the_buffers_and_takes_new_tunables();
    only_a_changed_tunable_wins_over_a_variable();

    cuobj_server_deregister_buffer(server, buffer);
    EXPECT(get(), -EIO);
    cuobj_server_free_host_buffer(bytes);
    cuobj_server_destroy(server);
    rig_close(&rig);
    return 0;
}
