/* A client's token, taken apart as the gateway does before it calls either ABI. */
#pragma once
#include <inttypes.h>
#include <stdio.h>

struct offer {
    rc_client_token *exposed;
    char token[128], ip[16];
    uint16_t port;
    uint32_t rkey;
    uint64_t addr;
};

static inline void keep_token(void *offer, const char *name, const char *value) {
    (void)name;
    snprintf(((struct offer *)offer)->token, 128, "%s", value);
}

/* The first `size` bytes of the client's region. `exposed` is NULL after a failure. */
static inline struct offer make_offer(rc_client *client, uint32_t wire, uint8_t op, size_t size) {
    struct offer offer = {0};
    unsigned char ip[4] = {0};
    if (rc_client_expose(client, wire, op, 0, size, &offer.exposed) != RC_OK) return offer;
    rc_client_token_write(offer.exposed, keep_token, &offer);
    if (wire == RC_TOKEN_DC) {
        sscanf(offer.token, "%" SCNx64, &offer.addr);
        return offer;
    }
    sscanf(offer.token + 24, "%2hhx%2hhx%2hhx%2hhx:%hx:%x:%" SCNx64, ip, ip + 1, ip + 2, ip + 3,
           &offer.port, &offer.rkey, &offer.addr);
    snprintf(offer.ip, sizeof offer.ip, "%u.%u.%u.%u", ip[0], ip[1], ip[2], ip[3]);
    return offer;
}
