/* The C API of groups: one exposure serves every member. */
#include "links.h"

int main(void) {
    struct link_end owner = open_link_end(server_device());
    rc_link_opts opts = {.struct_size = sizeof opts};
    REFUSED(rc_link_group_create(NULL, &opts.group), RC_E_ARG, "null");
    OK(rc_link_group_create(owner.device, &opts.group));
    rc_layout_shape shape = {.struct_size = sizeof shape, .blocks = 2, .layer_bytes = 4};
    rc_layout *pool;
    OK(rc_layout_create(&shape, &(rc_range){owner.region, 0, 8}, 1, &pool));

    char metadata[200];
    size_t len;
    rc_descriptor descriptor;
    REFUSED(rc_layout_export_to_group(pool, opts.group, NULL, 0, &len), RC_E_STATE, "not exposed");
    OK(rc_layout_expose_to_group(pool, opts.group, RC_ACCESS_WRITE));
    OK(rc_link_group_expose(opts.group, owner.region, RC_ACCESS_WRITE, &descriptor));
    EXPECT(rc_layout_export_to_group(pool, opts.group, metadata, 1, &len), RC_E_TRUNC);
    OK(rc_layout_export_to_group(pool, opts.group, metadata, sizeof metadata, &len));

    for (uint32_t id = 0; id < 2; id++) {
        struct link_end peer = open_link_end(client_device());
        join(&peer, &owner, &opts);
        REFUSED(rc_layout_expose(pool, owner.link, RC_ACCESS_WRITE), RC_E_STATE, "group");
        rc_remote *remote;
        OK(rc_link_import(peer.link, (rc_bytes){&descriptor, sizeof descriptor}, &remote));
        rc_remote_destroy(remote);
        rc_layout *ours, *theirs;
        OK(rc_layout_create(&shape, &(rc_range){peer.region, 0, 8}, 1, &ours));
        OK(rc_layout_import((rc_bytes){metadata, len}, ours, &theirs));
        memcpy(peer.memory, "one,two.", 8);
        OK(rc_blocks_copy_peer(peer.link, ours, &id, theirs, &id, 1, NULL, 1));
        completed(&peer, 1, RC_OPERATION_WRITE);
        OK(rc_link_close(peer.link, 0));
        expect_event(&peer, RC_EVENT_LINK_CLOSED, NEAR_TAG, RC_OK);
        expect_event(&owner, RC_EVENT_LINK_CLOSED, FAR_TAG, RC_OK);
        rc_layout_destroy(ours);
        rc_layout_destroy(theirs);
        close_link_end(&peer);
        rc_link_destroy(owner.link);
        owner.link = NULL;
    }
    CHECK(memcmp(owner.memory, "one,two.", 8) == 0);

    OK(rc_layout_revoke_from_group(pool, opts.group));
    rc_layout_destroy(pool);
    OK(rc_link_group_revoke(opts.group, owner.region));
    OK(rc_link_group_expose(opts.group, owner.region, RC_ACCESS_READ, &descriptor));
    EXPECT(rc_region_destroy(owner.region), RC_E_STATE);
    rc_link_group_destroy(opts.group);
    close_link_end(&owner);
}
