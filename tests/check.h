/* Assertions and devices for the C and C++ tests. */
#pragma once
#include <rcgate.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(holds)                                                                               \
    do {                                                                                           \
        if (!(holds)) {                                                                            \
            fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #holds,            \
                    rc_last_error());                                                              \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#define EXPECT(got, want)                                                                          \
    do {                                                                                           \
        long long got_ = (long long)(got), want_ = (long long)(want);                              \
        if (got_ != want_) {                                                                       \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld (last error: %s)\n", __FILE__, __LINE__,  \
                    #got, got_, want_, rc_last_error());                                           \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inline const char *device_from(const char *variable) {
    const char *name = getenv(variable);
    return name ? name : "soft";
}

static inline const char *server_device(void) { return device_from("TEST_SERVER_DEVICE"); }
static inline const char *client_device(void) { return device_from("TEST_CLIENT_DEVICE"); }
