/* Regions, queues, clients and servers that live for a moment beside the others' work. */
#include "world.h"

static void use_region(struct actor *actor) {
    rc_device *device = actor->world->server_device;
    size_t size = roll_size(&actor->dice, LARGEST);
    uint32_t flags = one_in(&actor->dice, 2) ? RC_REGION_READ_ONLY : 0, found;
    rc_region *region = NULL;
    if (one_in(&actor->dice, 2)) {
        OK(rc_region_create(device, actor->spare_bytes, size, flags, &region));
    } else {
        /* Only the software device takes a plain file for a dma-buf. */
        int file = memfd_create("dma-buf", MFD_CLOEXEC);
        EXPECT(ftruncate(file, (off_t)size), 0);
        int status = rc_region_create_dmabuf(device, file, 0, size, flags, &region);
        EXPECT(status == RC_OK, is_soft());
        EXPECT(close(file), 0);
        flags |= RC_REGION_DEVICE_MEMORY;
    }
    if (region) {
        OK(rc_region_flags(region, &found));
        EXPECT(found, flags);
        OK(rc_region_set_near_ports(region, server_device()));
        EXPECT(rc_region_set_near_ports(region, "nowhere"), RC_E_ARG);
    }
    OK(rc_region_destroy(region));
}

static void *wake(void *queue) {
    OK(rc_queue_wake(queue));
    return NULL;
}

static void use_queue(struct actor *actor) {
    (void)actor;
    rc_queue *queue;
    rc_event event;
    size_t count;
    OK(rc_queue_create(&queue));
    pthread_t waker = start_thread(wake, queue);
    OK(rc_queue_wait(queue, -1, &event, 1, &count));
    EXPECT(count, 0);
    join_thread(waker);
    rc_queue_destroy(queue);
}

static void use_client(struct actor *actor) {
    bool named = is_soft() && one_in(&actor->dice, 2);
    EXPECT(rc_client_set_server(actor->client.handle, "nowhere"), RC_E_ARG);
    OK(rc_client_set_server(actor->client.handle, named ? "127.0.0.1" : NULL));
}

static void use_lone_server(struct actor *actor) {
    rc_device_opts opts = default_limits();
    opts.dev_name = server_device();
    rc_server *server;
    uint64_t largest;
    OK(rc_server_init(&opts, &server));
    OK(rc_server_size_limit(server, owner_of(1), &largest));
    rc_prepare_req request;
    rc_prepare_resp prepared;
    rc_client_transfer *transfer =
        begin_transfer(&actor->client, roll_object(&actor->dice, 1, LARGEST), &request);
    CHECK(request.size <= largest);
    OK(rc_prepare(server, &request, &prepared));
    rc_server_destroy(server);
    rc_client_transfer_destroy(transfer);
}

static void ask_the_library(struct actor *actor) {
    rc_port_info port = {.struct_size = sizeof port};
    size_t count;
    ALLOW(rc_device_list(&port, 1, &count), RC_OK, is_soft() ? RC_E_INTERNAL : RC_OK);
    CHECK(strcmp(rc_version(), RC_VERSION) == 0 && rc_version_number() == RC_VERSION_NUMBER);
    CHECK(*rc_work_status_name((uint32_t)roll_size(&actor->dice, UINT32_MAX)));
}

void use_handles(struct actor *actor) {
    static void (*const uses[])(struct actor *) = {use_region, use_queue, use_client,
                                                   use_lone_server, ask_the_library};
    uses[roll(&actor->dice, COUNT(uses))](actor);
}
