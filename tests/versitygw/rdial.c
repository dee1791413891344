/* rdial_*, against our own v3 client. */
#include "../rig.h"
#include "abis.h"
#include "offer.h"
#include <errno.h>

enum { SIZE = 100000, PATIENCE_MS = 60000 };

static struct rig rig;

static rdial_conn *dial(const struct offer *offer) {
    rdial_conn *conn;
    CHECK(offer->exposed);
    EXPECT(rdial_dial(offer->ip, offer->port, PATIENCE_MS, &conn), 0);
    return conn;
}

static void a_get_sends_a_buffer_that_is_then_used_again(void) {
    struct offer offer = make_offer(rig.client, RC_TOKEN_V3, RC_OP_GET, SIZE);
    uint8_t *staging = rdial_alloc(SIZE);
    rdial_conn *conn = dial(&offer);
    for (size_t i = 0; i < SIZE; i++) staging[i] = (uint8_t)rand();
    EXPECT(rdial_write(conn, staging, offer.rkey, offer.addr, SIZE + 1, PATIENCE_MS), -EINVAL);
    EXPECT(rdial_write(conn, rig.bytes, offer.rkey, offer.addr, SIZE, PATIENCE_MS), -EINVAL);
    EXPECT(rdial_write(conn, staging, offer.rkey, UINT64_MAX, SIZE, PATIENCE_MS), -EINVAL);
    EXPECT(rdial_write(conn, staging, offer.rkey, offer.addr, SIZE, -1), SIZE);
    CHECK(!memcmp(staging, rig.bytes, SIZE));
    rdial_free(staging);
    CHECK(rdial_alloc(SIZE) == staging);
    rdial_free(staging);
    rdial_close(conn, 0);
    rc_client_token_destroy(offer.exposed);
}

static void a_failed_put_spoils_only_its_handle(void) {
    struct offer offer = make_offer(rig.client, RC_TOKEN_V3, RC_OP_PUT, SIZE);
    rdial_conn *spoilt = dial(&offer), *conn = dial(&offer);
    void *staging = NULL;
    for (size_t i = 0; i < SIZE; i++) rig.bytes[i] = (uint8_t)rand();
    EXPECT(rdial_read(spoilt, offer.rkey, offer.addr + 1, SIZE, PATIENCE_MS, &staging), -EIO);
    EXPECT(rdial_read(spoilt, offer.rkey, offer.addr, SIZE, PATIENCE_MS, &staging), -EIO);
    CHECK(!staging);
    EXPECT(rdial_read(conn, offer.rkey, offer.addr, SIZE, PATIENCE_MS, &staging), SIZE);
    rdial_close(spoilt, 0);
    rdial_close(conn, 0);
    CHECK(!memcmp(staging, rig.bytes, SIZE));
    rdial_free(staging);
    rc_client_token_destroy(offer.exposed);
}

static void a_client_that_has_gone_refuses(void) {
    struct offer offer = make_offer(rig.client, RC_TOKEN_V3, RC_OP_PUT, SIZE);
    rdial_conn *earlier = dial(&offer), *conn = earlier;
    void *staging = NULL;
    rc_client_token_destroy(offer.exposed);
    rig_close(&rig);
    EXPECT(rdial_read(earlier, offer.rkey, offer.addr, SIZE, PATIENCE_MS, &staging), -ECONNREFUSED);
    EXPECT(rdial_dial(offer.ip, offer.port, PATIENCE_MS, &conn), -ECONNREFUSED);
    CHECK(!staging && !conn);
    rdial_close(earlier, 0);
}

int main(void) {
    rdial_conn *conn = (rdial_conn *)&rig;
    setenv("RCGATE_DEVICES", server_device(), 1);
    EXPECT(rdial_dial_oob("127.0.0.1", 1, 0, &conn), -EOPNOTSUPP);
    CHECK(!conn);
    EXPECT(rdial_dial("localhost", 1, 0, &conn), -EINVAL);
    EXPECT(rdial_dial("127.0.0.1", 0, 0, &conn), -EINVAL);
    if (!strncmp(server_device(), "mlx5", 4)) {
        /* The simulated ConnectX has no RDMA CM. */
        EXPECT(rdial_dial("127.0.0.2", 1, PATIENCE_MS, &conn), -EHOSTUNREACH);
        return 0;
    }
    rig = rig_open(roomy_opts(), SIZE);
    a_get_sends_a_buffer_that_is_then_used_again();
    a_failed_put_spoils_only_its_handle();
    a_client_that_has_gone_refuses();
    return 0;
}
