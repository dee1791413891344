/* What the examples of links and blocks share. Any failure ends the program. */
#pragma once
#include <errno.h>
#include <pthread.h>
#include <rcgate.h>
#include <stdio.h>
#include <stdlib.h>

#define TRY(call) ((call) == RC_OK ? (void)0 : fail(#call, rc_last_error()))

static inline void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, why);
    exit(1);
}

/* The device that the one argument names, or "soft". */
static inline rc_device *open_device(int argc, char **argv) {
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fail("usage", "the only argument is a device's name, \"soft\" by default");
    }
    rc_config *config;
    rc_device *device;
    TRY(rc_config_create(&config));
    TRY(rc_config_set(config, "devices", argc > 1 ? argv[1] : "soft"));
    TRY(rc_device_create(config, &device));
    rc_config_destroy(config);
    return device;
}

/* What it points to lasts until the next call. */
static inline rc_event next_event(rc_queue *queue) {
    rc_event event;
    size_t count;
    TRY(rc_queue_wait(queue, -1, &event, 1, &count));
    if (event.status != RC_OK) {
        fail("an event", event.message);
    }
    return event;
}

/* Skips events of other kinds. */
static inline rc_event await(rc_queue *queue, uint32_t kind) {
    rc_event event;
    while ((event = next_event(queue)).kind != kind) {
    }
    return event;
}

/* Listens on loopback, and runs `server` on a thread with the listener's queue, beside `client`. */
static inline void run_pair(rc_device *device, void *(*server)(void *queue),
                            void (*client)(rc_queue *queue, const char *address)) {
    rc_queue *server_queue, *client_queue;
    rc_listener *listener;
    const char *address;
    pthread_t thread;
    TRY(rc_queue_create(&server_queue));
    TRY(rc_queue_create(&client_queue));
    TRY(rc_listener_create(device, server_queue, NULL, NULL, 0, &listener));
    TRY(rc_listener_address(listener, &address));
    if (pthread_create(&thread, NULL, server, server_queue) != 0) {
        fail("pthread_create", "there is no room for a thread");
    }
    client(client_queue, address);
    pthread_join(thread, NULL);
    rc_listener_destroy(listener);
    rc_queue_destroy(client_queue);
    rc_queue_destroy(server_queue);
}
