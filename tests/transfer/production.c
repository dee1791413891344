/* The calls beyond the core 20, through the C API: events, sources, statistics and ports. */
#include "../rig.h"
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

static rc_queue *queue;

static int is_readable(int timeout_ms) {
    struct pollfd watched = {.events = POLLIN};
    OK(rc_queue_fd(queue, &watched.fd));
    return poll(&watched, 1, timeout_ms);
}

static rc_event next_event(uint32_t kind, uint64_t tag) {
    rc_event event;
    size_t count;
    CHECK(is_readable(60000));
    OK(rc_queue_wait(queue, 0, &event, 1, &count));
    EXPECT(count, 1);
    EXPECT(event.kind, kind);
    EXPECT(event.tag, tag);
    return event;
}

static void a_get_is_served_from_a_read_only_mapping(struct rig *rig) {
    char *cache = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(cache, "6789", 4);
    memcpy(cache + 4094, "12345", 5);
    mprotect(cache, 8192, PROT_READ);
    rc_region *region;
    REFUSED(rc_region_create(rig->device, cache, 8192, 0, &region), RC_E_INTERNAL, "read-only");
    OK(rc_region_create(rig->device, cache, 8192, RC_REGION_READ_ONLY, &region));

    struct flow flow = flow_begin(rig, RC_OP_GET, 0, 9);
    flow.request.offset = 5ull << 40;
    flow.request.principal.id[0] = 3;
    rc_range source[] = {{region, 4094, 5}, {region, 0, 4}};
    rc_prepare_opts opts = {.struct_size = sizeof opts, .tag = 11, .source = source,
                            .source_count = 2, .etag = text("cached")};
    REFUSED(rc_prepare_ex(rig->server, &flow.request, &opts, &flow.reply), RC_E_ARG, "queue");
    opts.queue = queue;
    OK(rc_prepare_start(rig->server, &flow.request, &opts));
    flow.reply = *next_event(RC_EVENT_PREPARED, 11).detail.prepared;
    CHECK(!is_readable(0));

    rc_session_details details = {.struct_size = sizeof details};
    OK(rc_session_info_ex(rig->server, id_of(&flow), flow.request.principal, &details));
    CHECK(details.size == 9 && details.offset == 5ull << 40 && details.tag == 11);
    uint64_t sum;
    OK(rc_session_checksum(rig->server, id_of(&flow), &sum));
    CHECK(sum == 0xae8b14860a799888);

    flow_publish(rig, &flow, NULL);
    flow_connect(&flow);
    OK(rc_ready_start(rig->server, &flow.ready, queue, 12));
    const rc_ready_resp *final = next_event(RC_EVENT_READY, 12).detail.ready;
    CHECK(final && !strcmp(final->etag, "cached"));
    flow_finish(&flow, final);
    CHECK(!memcmp(rig->bytes, "123456789", 9));

    REFUSED(rc_region_destroy(region), RC_E_STATE, "in use");
    OK(rc_finish_final(rig->server, id_of(&flow)));
    const rc_session_end *end = next_event(RC_EVENT_SESSION_ENDED, 11).detail.ended;
    CHECK(end->reason == RC_END_DONE && end->bytes == 9 && end->principal.id[0] == 3);
    CHECK(!strcmp(end->session_id, flow.reply.session_id));
    OK(rc_region_destroy(region));
    munmap(cache, 8192);
    REFUSED(rc_region_create(rig->device, (void *)4096, 8192, 0, &region), RC_E_INTERNAL, "mapped");
}

static uint64_t checksum_of(struct rig *rig, const char *part) {
    struct flow flow = {.request = {.op = RC_OP_GET, .size = strlen(part)}};
    uint64_t sum;
    OK(rc_prepare(rig->server, &flow.request, &flow.reply));
    flow_publish(rig, &flow, (const uint8_t *)part);
    OK(rc_session_checksum(rig->server, id_of(&flow), &sum));
    return sum;
}

static void a_region_says_whether_it_is_device_memory(struct rig *rig) {
    static char bytes[4096];
    rc_region *region;
    for (uint32_t given = 0; given <= (RC_REGION_READ_ONLY | RC_REGION_DEVICE_MEMORY); given++) {
        uint32_t flags;
        OK(rc_region_create(rig->device, bytes, sizeof bytes, given, &region));
        OK(rc_region_flags(region, &flags));
        EXPECT(flags, given);
        OK(rc_region_destroy(region));
    }
    REFUSED(rc_region_create(rig->device, bytes, sizeof bytes, 4, &region), RC_E_ARG, "flags");
}

static void the_checksums_of_parts_combine(struct rig *rig) {
    uint64_t whole;
    OK(rc_checksum_combine(checksum_of(rig, "1234"), checksum_of(rig, "56789"), 5, &whole));
    CHECK(whole == 0xae8b14860a799888);
    uint32_t cancelled;
    OK(rc_cancel_principal(rig->server, (rc_principal_id){{0}}, &cancelled));
    EXPECT(cancelled, 2);
}

static void a_sessions_own_deadline_ends_it_with_the_cause(struct rig *rig) {
    struct flow flow = {.request = {.op = RC_OP_PUT, .size = 1}};
    rc_prepare_opts opts = {.struct_size = sizeof opts, .tag = 5, .queue = queue, .t_exec_ms = 20};
    OK(rc_prepare_ex(rig->server, &flow.request, &opts, &flow.reply));
    flow_publish(rig, &flow, NULL);
    OK(rc_ready_start(rig->server, &(rc_ready_req){.session_id = id_of(&flow), .client_qpn = 0xabcdef},
                      queue, 6));
    rc_event event = next_event(RC_EVENT_READY, 6);
    CHECK(event.status == RC_E_WIRE && !event.detail.ready && strstr(event.message, "20 ms"));
    EXPECT(next_event(RC_EVENT_SESSION_ENDED, 5).detail.ended->reason, RC_END_TIMED_OUT);
}

static void statistics_count_what_happened(struct rig *rig) {
    OK(rc_server_drain(rig->server, 0, NULL));
    rc_prepare_resp reply;
    EXPECT(rc_prepare(rig->server, &(rc_prepare_req){.size = 1}, &reply), RC_E_LIMIT);
    rc_stats stats = {.struct_size = sizeof stats};
    OK(rc_server_stats(rig->server, &stats));
    CHECK(stats.ended[RC_END_DONE] == 1 && stats.ended[RC_END_CANCELLED] == 2);
    CHECK(stats.bytes[RC_OP_GET] == 9 && stats.refusals.draining == 1 && stats.staged_bytes == 0);
    CHECK(stats.qp_pool_hits + stats.qp_pool_misses == 3 && stats.pinned_bytes > 0);

    static char metrics[RC_METRICS_BYTES];
    size_t len;
    REFUSED(rc_server_metrics(rig->server, metrics, 100, &len), RC_E_TRUNC, "need");
    OK(rc_server_metrics(rig->server, metrics, sizeof metrics, &len));
    CHECK(len == strlen(metrics) && len < sizeof metrics / 2);
    CHECK(strstr(metrics, "\nrcgate_sessions_ended_total{reason=\"timed_out\"} 1\n"));
    /* With a slow clock, only the first of these four sessions is timed. */
    CHECK(strstr(metrics, "\nrcgate_phase_seconds_bucket{phase=\"prepare\",le=\"+Inf\"} 4\n") ||
          strstr(metrics, "\nrcgate_phase_seconds_bucket{phase=\"prepare\",le=\"+Inf\"} 1\n"));
    CHECK(strstr(metrics, "\nrcgate_phase_seconds_count{phase=\"finish\"} 1\n"));
}

static void ports_describe_themselves(struct rig *rig) {
    static rc_port_info ports[8] = {{.struct_size = sizeof *ports}};
    size_t count;
    OK(rc_device_info(rig->device, ports, 8, &count));
    CHECK(count == 1 && !strcmp(ports->device, server_device()) && ports->port == 1);
    CHECK(ports->state == RC_PORT_ACTIVE && ports->link_layer == RC_LINK_LAYER_ETHERNET);
    CHECK(ports->mtu == 4096 && ports->gid_count > 0 &&
          ports->gids[ports->gid_count - 1].kind == RC_GID_ROCE_V2);
    if (!strcmp(server_device(), "rxe0")) {
        OK(rc_device_list(ports, 8, &count));
        CHECK(count == 2 && !strcmp(ports[1].device, "rxe1"));

        rc_device_opts opts = roomy_opts();
        rc_server *server;
        const char *hints[] = {NULL, "fe:80:0:0", " 192.0.2.2 "};
        for (int i = 0; i < 3; i++) {
            opts.gid_hint = hints[i];
            OK(rc_server_init(&opts, &server));
            rc_prepare_resp reply;
            OK(rc_prepare(server, &(rc_prepare_req){.size = 1}, &reply));
            /* The token has the GID that the hint matches. */
            CHECK(i == 1 ? !memcmp(reply.reply_token + 10, "fe800000", 8)
                         : !memcmp(reply.reply_token + 34, i == 0 ? "c0000201" : "c0000202", 8));
            rc_server_destroy(server);
        }
        opts.gid_hint = "192.0.2.9";
        REFUSED(rc_server_init(&opts, &server), RC_E_INTERNAL, "matches gid_hint");
    }
}

int main(void) {
    struct rig rig = rig_open(roomy_opts(), 4096);
    OK(rc_queue_create(&queue));
    a_get_is_served_from_a_read_only_mapping(&rig);
    a_region_says_whether_it_is_device_memory(&rig);
    the_checksums_of_parts_combine(&rig);
    a_sessions_own_deadline_ends_it_with_the_cause(&rig);
    statistics_count_what_happened(&rig);
    ports_describe_themselves(&rig);
    rig_close(&rig);
    rc_queue_destroy(queue);
    return 0;
}
