/* Built against the released header and run on today's library. It passes each struct that can
 * grow, at its released size, at the very end of a mapping, so that touching more is a crash. */
#include "../../rig.h"
#include <sys/mman.h>
#include <unistd.h>

#define SIZED(type) ((type *)before_a_guard_page(sizeof(type)))

static void *before_a_guard_page(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size / page + 1) * page;
    char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0);
    return memcpy(start + room - size, &size, sizeof size);
}

static void count_header(void *count, const char *name, const char *value) {
    *(int *)count += *name && *value;
}

static rc_event await(rc_queue *queue, uint32_t kind) {
    rc_event event;
    size_t count;
    do {
        OK(rc_queue_wait(queue, 30000, &event, 1, &count));
        EXPECT(count, 1);
    } while (event.kind != kind);
    return event;
}

static void use_a_server(struct rig *rig) {
    struct flow flow = flow_begin(rig, RC_OP_PUT, 0, 100);
    rc_principal_limits *limits = SIZED(rc_principal_limits);
    limits->max_sessions = 1;
    limits->max_staging_bytes = 100;
    OK(rc_server_set_limits(rig->server, flow.request.principal, limits));
    rc_prepare_opts *opts = SIZED(rc_prepare_opts);
    opts->tag = 42;
    OK(rc_prepare_ex(rig->server, &flow.request, opts, &flow.reply));
    EXPECT(rc_prepare(rig->server, &flow.request, &(rc_prepare_resp){0}), RC_E_LIMIT);
    rc_session_details *details = SIZED(rc_session_details);
    OK(rc_session_info_ex(rig->server, id_of(&flow), flow.request.principal, details));
    EXPECT(details->tag, 42);
    int headers = 0;
    OK(rc_wire_write_prepared(&flow.reply, SIZED(rc_wire_extras), count_header, &headers));
    CHECK(headers > 0);

    rc_ready_resp final;
    rc_put_view view;
    flow_publish(rig, &flow, NULL);
    flow_connect(&flow);
    OK(rc_ready_transfer(rig->server, &flow.ready, &final));
    OK(rc_get_put_data(rig->server, id_of(&flow), &view));
    OK(rc_finish_put(rig->server, view, 1, NO_TEXT, NO_TEXT));
    flow_finish(&flow, &final);

    rc_stats *stats = SIZED(rc_stats);
    OK(rc_server_stats(rig->server, stats));
    CHECK(stats->ended[RC_END_DONE] == 1 && stats->bytes[RC_OP_PUT] == 100);
    CHECK(stats->refusals.max_user_sessions == 1 && stats->buffer_pool_misses == 1);
    rc_port_info *port = SIZED(rc_port_info);
    size_t ports;
    OK(rc_device_info(rig->device, port, 1, &ports));
    CHECK(ports == 1 && port->state == RC_PORT_ACTIVE && port->gid_count > 0);
}

static void use_a_table_and_a_ring(void) {
    rc_table *table;
    rc_ring *ring;
    OK(rc_table_create(SIZED(rc_table_opts), &table));
    OK(rc_table_insert(table, text("00112233445566778899aabbccddeeff"), SIZED(rc_table_session)));
    rc_ring_opts *opts = SIZED(rc_ring_opts);
    rc_ring_counts *counts = SIZED(rc_ring_counts);
    opts->capacity = 9;
    OK(rc_ring_create(opts, &ring));
    OK(rc_ring_get_counts(ring, counts));
    EXPECT(counts->capacity, 9);
}

static void use_a_link(struct rig *rig) {
    rc_queue *near, *far;
    rc_listener *listener;
    rc_link *link, *accepted;
    const char *address;
    rc_link_opts *serving = SIZED(rc_link_opts);
    serving->flags = RC_LINK_EXPOSES;
    OK(rc_queue_create(&near));
    OK(rc_queue_create(&far));
    OK(rc_block_server_create(rig->client_device, SIZED(rc_block_server_opts), &serving->block_server));
    OK(rc_listener_create(rig->client_device, far, NULL, SIZED(rc_listener_opts), 0, &listener));
    OK(rc_listener_address(listener, &address));
    OK(rc_link_create(rig->device, near, address, SIZED(rc_link_opts), 0, &link));
    rc_applicant *applicant = await(far, RC_EVENT_APPLICANT).detail.applicant->applicant;
    OK(rc_applicant_accept(applicant, far, serving, 0, &accepted));
    await(near, RC_EVENT_LINK_OPENED);
    await(far, RC_EVENT_LINK_OPENED);

    rc_outgoing *message = SIZED(rc_outgoing);
    message->id = 5;
    OK(rc_link_send(link, message, 0));
    EXPECT(await(far, RC_EVENT_MESSAGE).detail.message->id, 5);

    static char bytes[100] = "written";
    rc_range source = {NULL, 0, sizeof bytes};
    rc_descriptor descriptor;
    rc_remote *remote;
    OK(rc_region_create(rig->device, bytes, sizeof bytes, 0, &source.region));
    OK(rc_link_expose(accepted, rig->region, RC_ACCESS_WRITE, &descriptor));
    OK(rc_link_import(link, (rc_bytes){&descriptor, sizeof descriptor}, &remote));
    rc_transfer_opts *notify = SIZED(rc_transfer_opts);
    notify->notify = 1;
    OK(rc_link_write(link, &(rc_transfer){&source, 1, remote, 0}, 1, notify, 0));
    await(far, RC_EVENT_LANDED);
    CHECK(memcmp(rig->bytes, bytes, sizeof bytes) == 0);

    rc_layout_shape *shape = SIZED(rc_layout_shape), *read_back = SIZED(rc_layout_shape);
    rc_layout *layout;
    shape->blocks = shape->layers = 1;
    shape->layer_bytes = sizeof bytes;
    OK(rc_layout_create(shape, &source, 1, &layout));
    OK(rc_layout_get_shape(layout, read_back));
    EXPECT(read_back->layer_bytes, sizeof bytes);
    OK(rc_blocks_has(link, &(rc_bytes){"key", 3}, 1, SIZED(rc_blocks_opts), 0));
    await(far, RC_EVENT_BATCH);
}

int main(void) {
    struct rig rig = rig_open(roomy_opts(), 4096);
    use_a_server(&rig);
    use_a_table_and_a_ring();
    use_a_link(&rig);
    return 0;
}
