/* A gateway on one epoll loop that serves GETs straight from its own cache, with no copy. Client
 * threads stand in for remote hosts, and a socket pair for each one's HTTP connection.
 *
 *   example-epoll [DEVICE]      "soft" by default
 */
#include <pthread.h>
#include <rcgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CLIENTS = 4, OBJECTS = 64, OBJECT_BYTES = 64 << 10, THE_QUEUE = CLIENTS };

#define TRY(call) ((call) == RC_OK ? (void)0 : fail(#call, rc_last_error()))

static void fail(const char *what, const char *why) {
    fprintf(stderr, "epoll: %s: %s\n", what, why);
    exit(1);
}

static void tell(int socket, const void *message, size_t size) {
    if (send(socket, message, size, MSG_NOSIGNAL) != (ssize_t)size) {
        fail("send", "the connection has closed");
    }
}

static rc_device *device;
static uint8_t cache[OBJECTS][OBJECT_BYTES];

struct request {
    enum { PREPARE, READY } route;
    rc_prepare_req prepare;
    rc_ready_req ready;
};

/* ---- The gateway. An event's tag is its connection's number. ---- */

static rc_server *server;
static rc_region *cache_region;
static rc_queue *queue;
static struct {
    int socket;
    rc_prepare_resp session;
} connections[CLIENTS];

static void on_request(uint64_t tag) {
    struct request request;
    if (recv(connections[tag].socket, &request, sizeof request, 0) != sizeof request) {
        fail("recv", "the connection has closed");
    }
    if (request.route == READY) {
        TRY(rc_ready_start(server, &request.ready, queue, tag));
        return;
    }
    /* A real cache would now pin this entry, until the session's end event. */
    rc_range entry = {cache_region, request.prepare.offset, request.prepare.size};
    rc_prepare_opts opts = {
        .struct_size = sizeof opts, .tag = tag, .queue = queue, .source = &entry, .source_count = 1};
    TRY(rc_prepare_start(server, &request.prepare, &opts));
}

/* Returns the bytes of a session that has ended. */
static uint64_t on_event(const rc_event *event) {
    if (event->status != RC_OK) {
        fail("a session", event->message);
    }
    rc_prepare_resp *session = &connections[event->tag].session;
    rc_str_in id = {session->session_id, 32};
    switch (event->kind) {
    case RC_EVENT_PREPARED:
        *session = *event->detail.prepared;
        TRY(rc_finish_prepare(server, id, 1));
        tell(connections[event->tag].socket, session, sizeof *session);
        return 0;
    case RC_EVENT_READY:
        if (event->detail.ready->outcome == RC_READY_OK) {
            TRY(rc_finish_final(server, id));
        }
        tell(connections[event->tag].socket, event->detail.ready, sizeof(rc_ready_resp));
        return 0;
    default:
        return event->detail.ended->bytes;
    }
}

static void watch(int epoll, int fd, uint64_t tag) {
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.u64 = tag}}) != 0) {
        fail("epoll_ctl", "cannot watch a descriptor");
    }
}

static void serve(uint64_t bytes_to_serve) {
    int epoll = epoll_create1(0), queue_fd;
    TRY(rc_queue_fd(queue, &queue_fd));
    watch(epoll, queue_fd, THE_QUEUE);
    for (int i = 0; i < CLIENTS; i++) {
        watch(epoll, connections[i].socket, i);
    }
    while (bytes_to_serve > 0) {
        struct epoll_event ready;
        if (epoll_wait(epoll, &ready, 1, -1) != 1) {
            continue;
        }
        if (ready.data.u64 != THE_QUEUE) {
            on_request(ready.data.u64);
            continue;
        }
        rc_event events[64];
        size_t count;
        TRY(rc_queue_wait(queue, 0, events, 64, &count));
        for (size_t i = 0; i < count; i++) {
            bytes_to_serve -= on_event(&events[i]);
        }
    }
    close(epoll);
}

/* ---- A client, which fetches every object. ---- */

static void ask(int socket, const struct request *request, void *reply, size_t size) {
    tell(socket, request, sizeof *request);
    if (recv(socket, reply, size, 0) != (ssize_t)size) {
        fail("recv", "the gateway has gone");
    }
}

static void *fetch_all(void *socket) {
    uint8_t *buffer = malloc(OBJECT_BYTES);
    rc_region *region;
    rc_client *client;
    TRY(rc_region_create(device, buffer, OBJECT_BYTES, 0, &region));
    TRY(rc_client_create(device, region, &client));
    for (size_t object = 0; object < OBJECTS; object++) {
        rc_client_transfer *transfer;
        struct request request = {.route = PREPARE};
        rc_prepare_resp prepared;
        rc_ready_resp final;
        TRY(rc_client_begin(client, RC_OP_GET, 0, OBJECT_BYTES, &transfer, &request.prepare));
        request.prepare.offset = object * OBJECT_BYTES;
        ask(*(int *)socket, &request, &prepared, sizeof prepared);
        TRY(rc_client_connect(transfer, &prepared, &request.ready));
        request.route = READY;
        ask(*(int *)socket, &request, &final, sizeof final);
        TRY(rc_client_finish(transfer, &final, NULL, 30000));
        rc_client_transfer_destroy(transfer);
        if (memcmp(buffer, cache[object], OBJECT_BYTES) != 0) {
            fail("GET", "the bytes differ");
        }
    }
    rc_client_destroy(client);
    TRY(rc_region_destroy(region));
    free(buffer);
    return NULL;
}

int main(int argc, char **argv) {
    for (int object = 0; object < OBJECTS; object++) {
        memset(cache[object], object + 1, OBJECT_BYTES);
    }
    rc_config *config;
    rc_device_opts limits;
    TRY(rc_config_create(&config));
    TRY(rc_config_set(config, "devices", argc > 1 ? argv[1] : "soft"));
    TRY(rc_device_create(config, &device));
    TRY(rc_device_opts_init(&limits));
    TRY(rc_server_create(device, &limits, &server));
    TRY(rc_region_create(device, cache, sizeof cache, RC_REGION_READ_ONLY, &cache_region));
    TRY(rc_queue_create(&queue));

    pthread_t clients[CLIENTS];
    int ends[CLIENTS][2];
    for (int i = 0; i < CLIENTS; i++) {
        if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends[i]) != 0 ||
            pthread_create(&clients[i], NULL, fetch_all, &ends[i][1]) != 0) {
            fail("a client", "cannot be started");
        }
        connections[i].socket = ends[i][0];
    }
    serve(CLIENTS * sizeof cache);
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i], NULL);
    }
    printf("One thread served %d GETs from its cache.\n", CLIENTS * OBJECTS);

    rc_server_destroy(server);
    TRY(rc_region_destroy(cache_region));
    rc_queue_destroy(queue);
    rc_device_destroy(device);
    rc_config_destroy(config);
    return 0;
}
