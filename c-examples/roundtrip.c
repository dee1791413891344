/* A gateway process and a client process. The client PUTs a file, GETs it back whole and by
 * range, and compares. A socket pair stands in for HTTP.
 *
 *   example-roundtrip [FILE]      RCGATE_DEVICES=NAME picks the device
 */
#include <rcgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Every port can send a message of this size. */
#define PART ((size_t)4 << 20)

#define TRY(call) ((call) == RC_OK ? (void)0 : fail(#call, rc_last_error()))

static const rc_str_in none = {NULL, 0};
static int control;

static void fail(const char *what, const char *why) {
    fprintf(stderr, "roundtrip: %s: %s\n", what, why);
    exit(1);
}

static uint8_t *allocate(size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (bytes == MAP_FAILED) {
        fail("mmap", "out of memory");
    }
    return bytes;
}

static void tell(const void *message, size_t size) {
    if (send(control, message, size, MSG_NOSIGNAL) != (ssize_t)size) {
        fail("send", "the other process has gone");
    }
}

static void hear(void *message, size_t size) {
    if (recv(control, message, size, 0) != (ssize_t)size) {
        fail("recv", "the other process has gone");
    }
}

/* A PREPARE, with its token in place of the pointer to it. A size of 0 means goodbye. */
struct prepare {
    rc_prepare_req request;
    char token[88];
};

static void serve(rc_server *server, struct prepare *prepare, uint8_t *object, size_t length) {
    rc_prepare_req *request = &prepare->request;
    /* The client chose these, and rcgate does not know the object's length. */
    if (request->offset > length || request->size > length - request->offset) {
        fail("PREPARE", "the range ends past the end of the object");
    }
    request->client_token = (rc_str_in){prepare->token, sizeof prepare->token};
    rc_prepare_resp prepared;
    TRY(rc_prepare(server, request, &prepared));
    rc_str_in id = {prepared.session_id, prepared.session_len};
    if (request->op == RC_OP_GET) {
        rc_staging_lease lease;
        TRY(rc_borrow_staging(server, id, &lease));
        memcpy(lease.buf, object + request->offset, lease.capacity);
        TRY(rc_finish_staging(server, lease, 1, lease.capacity, none, none));
    }
    TRY(rc_finish_prepare(server, id, 1));
    tell(&prepared, sizeof prepared);

    rc_ready_req ready;
    rc_ready_resp final;
    hear(&ready, sizeof ready);
    ready.session_id = id;
    TRY(rc_ready_transfer(server, &ready, &final));
    if (request->op == RC_OP_PUT) {
        rc_put_view view;
        TRY(rc_get_put_data(server, id, &view));
        memcpy(object + request->offset, view.buf, view.len);
        TRY(rc_finish_put(server, view, 1, none, none));
    } else {
        TRY(rc_finish_final(server, id));
    }
    tell(&final, sizeof final);
}

static void run_gateway(const char *device, size_t length) {
    uint8_t *object = allocate(length);
    rc_device_opts opts;
    rc_server *server;
    TRY(rc_device_opts_init(&opts));
    opts.dev_name = device;
    TRY(rc_server_init(&opts, &server));
    struct prepare prepare;
    while (hear(&prepare, sizeof prepare), prepare.request.size > 0) {
        serve(server, &prepare, object, length);
    }
    rc_server_destroy(server);
}

/* Moves `size` bytes between the same offset in the client's region and in the object. */
static void transfer(rc_client *client, uint8_t op, size_t offset, size_t size) {
    rc_client_transfer *transfer;
    struct prepare prepare;
    TRY(rc_client_begin(client, op, offset, size, &transfer, &prepare.request));
    prepare.request.offset = offset;
    memcpy(prepare.token, prepare.request.client_token.ptr, sizeof prepare.token);
    tell(&prepare, sizeof prepare);

    rc_prepare_resp prepared;
    rc_ready_req ready;
    hear(&prepared, sizeof prepared);
    TRY(rc_client_connect(transfer, &prepared, &ready));
    tell(&ready, sizeof ready);

    rc_ready_resp final;
    hear(&final, sizeof final);
    TRY(rc_client_finish(transfer, &final, NULL, 30000));
    rc_client_transfer_destroy(transfer);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void transfer_whole(rc_client *client, uint8_t op, size_t size) {
    double start = seconds();
    for (size_t offset = 0; offset < size; offset += PART) {
        transfer(client, op, offset, size - offset < PART ? size - offset : PART);
    }
    printf("%s %zu bytes: %.0f MB/s\n", op == RC_OP_PUT ? "PUT" : "GET", size,
           (double)size / 1e6 / (seconds() - start));
}

static void run_client(const char *name, const uint8_t *file, uint8_t *buffer, size_t size) {
    rc_config *config;
    rc_device *device;
    rc_region *region;
    rc_client *client;
    TRY(rc_config_create(&config));
    TRY(rc_config_set(config, "devices", name));
    TRY(rc_device_create(config, &device));
    TRY(rc_region_create(device, buffer, size, 0, &region));
    TRY(rc_client_create(device, region, &client));

    memcpy(buffer, file, size);
    transfer_whole(client, RC_OP_PUT, size);
    memset(buffer, 0, size);
    transfer_whole(client, RC_OP_GET, size);
    if (memcmp(buffer, file, size) != 0) {
        fail("GET", "the object differs from the file");
    }

    size_t ranges = 0, len = size < 4096 ? size : 4096;
    double start = seconds();
    for (; ranges % 64 != 0 || seconds() - start < 0.5; ranges++) {
        size_t offset = ranges * 104729 % (size - len + 1);
        memset(buffer + offset, 0, len);
        transfer(client, RC_OP_GET, offset, len);
        if (memcmp(buffer + offset, file + offset, len) != 0) {
            fail("GET", "a range differs from the file");
        }
    }
    printf("GET %zu-byte ranges: %.0f sessions/s\n", len, (double)ranges / (seconds() - start));
    puts("Every byte came back the same.");

    rc_client_destroy(client);
    TRY(rc_region_destroy(region));
    rc_device_destroy(device);
    rc_config_destroy(config);
}

/* The file's bytes, or 16 MiB of made-up ones. */
static uint8_t *load(const char *path, size_t *size) {
    if (!path) {
        uint8_t *bytes = allocate(*size = 16 << 20);
        for (size_t i = 0; i < *size; i++) {
            bytes[i] = (uint8_t)(i * 2654435761u >> 13);
        }
        return bytes;
    }
    FILE *file = fopen(path, "rb");
    struct stat facts;
    if (!file || fstat(fileno(file), &facts) != 0) {
        perror(path);
        exit(1);
    }
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
        fail(path, "a transfer needs a regular file of at least one byte");
    }
    uint8_t *bytes = allocate(*size = (size_t)facts.st_size);
    if (fread(bytes, 1, *size, file) != *size) {
        fail(path, "cannot read it all");
    }
    fclose(file);
    return bytes;
}

/* The operator's choice, or the first port that is up, or the software device. */
static const char *choose_device(void) {
    static rc_port_info ports[64];
    const char *chosen = getenv("RCGATE_DEVICES");
    size_t count = 0;
    ports[0].struct_size = sizeof *ports;
    if (chosen && *chosen) {
        return chosen;
    }
    if (rc_device_list(ports, 64, &count) == RC_OK) {
        for (size_t i = 0; i < count && i < 64; i++) {
            if (ports[i].state == RC_PORT_ACTIVE && ports[i].port == 1) {
                return ports[i].device;
            }
        }
    }
    return "soft";
}

int main(int argc, char **argv) {
    size_t size;
    const uint8_t *file = load(argc > 1 ? argv[1] : NULL, &size);
    const char *device = choose_device();
    printf("Device: %s\n", device);
    fflush(stdout);

    int ends[2];
    pid_t gateway = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (gateway < 0) {
        fail("fork", "cannot start the gateway");
    }
    control = ends[gateway == 0];
    close(ends[gateway != 0]);
    if (gateway == 0) {
        run_gateway(device, size);
        return 0;
    }
    run_client(device, file, allocate(size), size);
    tell(&(struct prepare){0}, sizeof(struct prepare));
    int status;
    return waitpid(gateway, &status, 0) != gateway || status != 0;
}
