/* The C API of a link with several paths. */
#include "links.h"

int main(void) {
    struct link_end near = open_link_end(client_device()), far = open_link_end(server_device());
    rc_link_opts opts = {.struct_size = sizeof opts, .flags = RC_LINK_EXPOSES, .max_ports = 33};
    REFUSED(rc_link_create(near.device, near.queue, NULL, &opts, 0, &near.link), RC_E_ARG,
            "max_ports");
    opts.max_ports = 0;
    opts.qps_per_port = 3;
    join_with(&near, &opts, &far, &opts);
    rc_link_stats stats = {.struct_size = sizeof stats};
    for (int tries = 0; stats.paths_open < 3; tries++) {
        rc_event event;
        size_t count;
        CHECK(tries < 6000);
        rc_queue_wait(far.queue, 10, &event, 1, &count);
        OK(rc_link_get_stats(far.link, &stats));
    }
    EXPECT(stats.paths_open, 3);

    REFUSED(rc_region_set_near_ports(far.region, "nowhere"), RC_E_ARG, "nowhere");
    REFUSED(rc_region_set_near_ports(far.region, NULL), RC_E_ARG, "null");
    OK(rc_region_set_near_ports(far.region, ""));
    rc_descriptor descriptor;
    rc_remote *remote;
    OK(rc_link_expose(near.link, near.region, RC_ACCESS_WRITE, &descriptor));
    OK(rc_link_import(far.link, (rc_bytes){&descriptor, sizeof descriptor}, &remote));
    memcpy(far.memory, "abc", 3);
    rc_range letters[] = {{far.region, 0, 1}, {far.region, 1, 1}, {far.region, 2, 1}};
    rc_transfer backwards[] = {
        {&letters[0], 1, remote, 2}, {&letters[1], 1, remote, 1}, {&letters[2], 1, remote, 0}};
    OK(rc_link_write(far.link, backwards, 3, NULL, 1));
    EXPECT(completed(&far, 1, RC_OPERATION_WRITE).len, 3);
    CHECK(memcmp(near.memory, "cba", 3) == 0);
    rc_remote_destroy(remote);
    close_link_end(&near);
    close_link_end(&far);
}
