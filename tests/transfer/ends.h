/* Both ends of a transfer whose every byte is checked, and the counts that show a leak. */
#pragma once
#include "../check.h"
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OK(call) EXPECT(call, RC_OK)
#define NO_TEXT ((rc_str_in){NULL, 0})

/* Waits for what the library does in the background. The limit only turns a hang into a failure. */
#define EVENTUALLY(holds)                                                                          \
    for (double limit_ = seconds() + 60; !(holds); pause_us(1000)) {                               \
        CHECK(seconds() < limit_ || (holds));                                                      \
    }

static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void pause_us(uint64_t us) {
    struct timespec left = {(time_t)(us / 1000000), (long)(us % 1000000 * 1000)};
    while (nanosleep(&left, &left) != 0) {
    }
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static inline void join_thread(pthread_t thread) { EXPECT(pthread_join(thread, NULL), 0); }

/* The number in argv[place], or `otherwise` if there is none. */
static inline uint64_t argument(int argc, char **argv, int place, uint64_t otherwise) {
    if (place >= argc) {
        return otherwise;
    }
    char *end;
    uint64_t value = strtoull(argv[place], &end, 10);
    if (end == argv[place] || *end || strchr(argv[place], '-')) {
        fprintf(stderr, "%s: '%s' is not a whole number\n", argv[0], argv[place]);
        exit(2);
    }
    return value;
}

static inline uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15u;
    value = (value ^ value >> 29) * 0x9e3779b97f4a7c15u;
    return value ^ value >> 32;
}

/* From 0 to sides - 1. The dice are any seed. */
static inline uint64_t roll(uint64_t *dice, uint64_t sides) {
    return scramble(*dice += 0x9e3779b97f4a7c15u) % sides;
}

static inline bool one_in(uint64_t *dice, uint64_t sides) { return roll(dice, sides) == 0; }

/* From 1 to `most` bytes, with every order of magnitude as likely. */
static inline size_t roll_size(uint64_t *dice, size_t most) {
    return 1 + roll(dice, most >> roll(dice, 63 - (unsigned)__builtin_clzll(most)));
}

/* An object's bytes follow from its key, which travels as PREPARE's offset. The low four bits of
 * the key and of every byte are its owner's number, from 1 to 15. */
static inline uint64_t roll_key(uint64_t *dice, unsigned owner) {
    return roll(dice, (uint64_t)1 << 56) << 4 | owner;
}

static inline rc_principal_id owner_of(uint64_t key) { return (rc_principal_id){{key & 15}}; }

static inline uint64_t object_word(uint64_t key, size_t at) {
    return (scramble(key + at) & 0xf0f0f0f0f0f0f0f0u) | (key & 15) * 0x0101010101010101u;
}

static inline void write_object(uint8_t *bytes, size_t size, uint64_t key) {
    size_t at = 0;
    uint64_t word;
    for (; word = object_word(key, at), at + 8 <= size; at += 8) {
        memcpy(bytes + at, &word, 8);
    }
    memcpy(bytes + at, &word, size - at);
}

static inline bool is_object(const uint8_t *bytes, size_t size, uint64_t key) {
    size_t at = 0;
    uint64_t word, found;
    for (; word = object_word(key, at), at + 8 <= size; at += 8) {
        if (memcpy(&found, bytes + at, 8), found != word) {
            return false;
        }
    }
    return memcmp(bytes + at, &word, size - at) == 0;
}

/* `settings` is names and values in turn, then NULL. */
static inline rc_device *open_device(const char *name, const char *const *settings) {
    rc_config *config;
    rc_device *device;
    OK(rc_config_create(&config));
    OK(rc_config_set(config, "devices", name));
    /* About 2 s of retries, so that a crowded host does not look like a dead peer. */
    OK(rc_config_set(config, "ack_timeout", "16"));
    for (; settings && *settings; settings += 2) {
        OK(rc_config_set(config, settings[0], settings[1]));
    }
    OK(rc_device_create(config, &device));
    rc_config_destroy(config);
    return device;
}

static inline rc_device_opts default_limits(void) {
    rc_device_opts opts;
    OK(rc_device_opts_init(&opts));
    return opts;
}

/* A server on a device of its own. */
static inline rc_server *open_server(rc_device_opts opts, const char *const *settings) {
    rc_device *device = open_device(server_device(), settings);
    rc_server *server;
    OK(rc_server_create(device, &opts, &server));
    rc_device_destroy(device);
    return server;
}

static inline uint8_t *map_bytes(size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

struct client {
    uint8_t *bytes;
    size_t size;
    rc_region *region;
    rc_client *handle;
};

static inline struct client open_client(rc_device *device, size_t size) {
    struct client client = {.bytes = map_bytes(size), .size = size};
    OK(rc_region_create(device, client.bytes, size, 0, &client.region));
    OK(rc_client_create(device, client.region, &client.handle));
    return client;
}

/* A client on a device of its own. */
static inline struct client open_lone_client(size_t size) {
    rc_device *device = open_device(client_device(), NULL);
    struct client client = open_client(device, size);
    rc_device_destroy(device);
    return client;
}

static inline void close_client(struct client *client) {
    rc_client_destroy(client->handle);
    OK(rc_region_destroy(client->region));
    EXPECT(munmap(client->bytes, client->size), 0);
}

struct object {
    uint8_t op;
    size_t size;
    uint64_t key;
};

static inline struct object roll_object(uint64_t *dice, unsigned owner, size_t most) {
    struct object object = {.op = one_in(dice, 2) ? RC_OP_GET : RC_OP_PUT};
    object.size = roll_size(dice, most);
    object.key = roll_key(dice, owner);
    return object;
}

/* Soft-RoCE has no DC, and the simulated ConnectX has no RDMA CM. */
static inline uint32_t roll_wire(uint64_t *dice) {
    bool has_dc = strncmp(server_device(), "rxe", 3), has_v3 = strncmp(server_device(), "mlx5", 4);
    return has_dc && (!has_v3 || one_in(dice, 2)) ? RC_TOKEN_DC : RC_TOKEN_V3;
}

static inline void load_client(struct client *client, struct object object) {
    if (object.op == RC_OP_PUT) {
        write_object(client->bytes, object.size, object.key);
    } else {
        memset(client->bytes, 0, object.size);
    }
}

static inline rc_client_transfer *begin_transfer(struct client *client, struct object object,
                                                 rc_prepare_req *request) {
    rc_client_transfer *transfer;
    load_client(client, object);
    OK(rc_client_begin(client->handle, object.op, 0, object.size, &transfer, request));
    request->principal = owner_of(object.key);
    request->offset = object.key;
    return transfer;
}

static inline void finish_transfer(struct client *client, struct object object,
                                   rc_client_transfer *transfer, const rc_ready_resp *final) {
    OK(rc_client_finish(transfer, final, NULL, 60000));
    CHECK(is_object(client->bytes, object.size, object.key));
}

static inline rc_str_in id_of(const rc_prepare_resp *prepared) {
    return (rc_str_in){prepared->session_id, prepared->session_len};
}

/* Fills a lease, after checking that nothing in it is another principal's. */
static inline void fill_lease(rc_staging_lease lease, uint64_t key) {
    bool foreign = false;
    for (size_t at = 0; at < lease.capacity; at++) {
        foreign |= (lease.buf[at] != 0) & ((lease.buf[at] & 15) != (key & 15));
    }
    CHECK(!foreign);
    write_object(lease.buf, lease.capacity, key);
}

/* What a gateway does between rc_prepare and its reply. */
static inline int publish(rc_server *server, rc_str_in id, struct object object) {
    rc_staging_lease lease;
    if (object.op == RC_OP_GET && rc_borrow_staging(server, id, &lease) == RC_OK) {
        fill_lease(lease, object.key);
        OK(rc_finish_staging(server, lease, 1, lease.capacity, NO_TEXT, NO_TEXT));
    }
    return rc_finish_prepare(server, id, 1);
}

/* What a gateway does once the bytes have arrived. */
static inline int store_and_finish(rc_server *server, rc_str_in id, struct object object) {
    rc_put_view view;
    int status = RC_OK;
    if (object.op == RC_OP_PUT && (status = rc_get_put_data(server, id, &view)) == RC_OK) {
        CHECK(view.len == object.size && is_object(view.buf, view.len, object.key));
        OK(rc_finish_put(server, view, 1, NO_TEXT, NO_TEXT));
    } else {
        OK(rc_finish_final(server, id));
    }
    return status;
}

/* What a gateway does for READY. BUSY gives RC_E_STATE, and leaves the session open. */
static inline int serve_ready(rc_server *server, rc_ready_req ready, struct object object,
                              rc_ready_resp *final) {
    ready.principal = owner_of(object.key);
    int status = rc_ready_transfer(server, &ready, final);
    if (status != RC_OK || final->outcome == RC_READY_BUSY) {
        return status == RC_OK ? RC_E_STATE : status;
    }
    return store_and_finish(server, ready.session_id, object);
}

/* A whole session, with both ends on this thread. Gives the server's first failure. */
static inline int move_object(rc_server *server, struct client *client, struct object object) {
    rc_prepare_req request;
    rc_prepare_resp prepared;
    rc_ready_req ready;
    rc_ready_resp final;
    rc_client_transfer *transfer = begin_transfer(client, object, &request);
    int status = rc_prepare(server, &request, &prepared);
    if (status == RC_OK && (status = publish(server, id_of(&prepared), object)) == RC_OK) {
        OK(rc_client_connect(transfer, &prepared, &ready));
        status = serve_ready(server, ready, object, &final);
    }
    if (status == RC_OK) {
        finish_transfer(client, object, transfer, &final);
    }
    rc_client_transfer_destroy(transfer);
    return status;
}

static inline rc_stats stats_of(rc_server *server) {
    rc_stats stats = {.struct_size = sizeof stats};
    OK(rc_server_stats(server, &stats));
    return stats;
}

static inline uint64_t sum(const uint64_t *values, size_t count) {
    return count ? *values + sum(values + 1, count - 1) : 0;
}

/* Whether no session, quota or poisoned object is left. Idle buffers may be. */
static inline bool is_idle(rc_server *server) {
    rc_stats stats = stats_of(server);
    uint64_t open = sum(stats.sessions, COUNT(stats.sessions)) + stats.token_transfers;
    return open + stats.staged_bytes + stats.poisoned == 0;
}

static inline size_t entries_in(const char *folder) {
    DIR *listing = opendir(folder);
    CHECK(listing);
    size_t count = 0;
    while (readdir(listing)) {
        count++;
    }
    closedir(listing);
    return count;
}

static inline void *do_nothing(void *argument) { return argument; }

/* Descriptors and threads. A sanitizer starts a thread of its own along with our first. */
static inline size_t descriptors_and_threads(void) {
    static bool warm;
    if (!warm) {
        warm = true;
        join_thread(start_thread(do_nothing, NULL));
        /* The simulated card starts a thread of its own, for good, when it is first opened. */
        if (getenv("CONNECTX_FABRIC")) {
            OK(rc_device_list(NULL, 0, &(size_t){0}));
        }
        pause_us(20000);
    }
    return entries_in("/proc/self/fd") + entries_in("/proc/self/task");
}

/* A line of /proc/self/status such as "VmPin:", in bytes. */
static inline size_t process_bytes(const char *name) {
    FILE *status = fopen("/proc/self/status", "re");
    char line[256];
    do {
        CHECK(status && fgets(line, sizeof line, status));
    } while (strncmp(line, name, strlen(name)) != 0);
    fclose(status);
    return strtoull(line + strlen(name), NULL, 10) * KIB;
}
