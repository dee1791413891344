/* A gateway, a client in a process of its own, and what each figure needs of them. */
#pragma once
#include "../../tests/transfer/ends.h"
#include "../report.h"
#include <arpa/inet.h>

enum { TOKEN_CHARS = 128 };

struct gateway {
    uint32_t wire;
    rc_server *server;
    rc_queue *queue;
    /* The size of the client's buffer, and of `bytes`, which `region` covers. */
    size_t size;
    uint8_t *bytes;
    rc_region *region;
    /* By operation. Both name the same buffer. */
    char tokens[2][TOKEN_CHARS];
};

/* Starts the client too, which ends with this process. */
struct gateway open_gateway(uint32_t wire, size_t size);
rc_token_req request_for(const struct gateway *gateway, uint8_t op);
/* One request for the whole buffer, from or into the region. */
void serve(const struct gateway *gateway, uint8_t op);
/* Fails unless the client's buffer holds the object with this key. */
void check_client_has(const struct gateway *gateway, uint64_t key);
void await_success(const struct gateway *gateway);

/* How many control verbs this process has issued, on any thread. */
unsigned control_verbs(void);

/* One that names an IPv4 address. */
struct v3_token {
    struct sockaddr_in address;
    uint32_t rkey;
    uint64_t remote, size;
};

struct v3_token read_v3_token(const char *text);

/* The baselines, on plain mlx5dv and librdmacm. Each moves the whole buffer of one token, to or from
 * `bytes`, `count` times. */
void move_on_one_initiator(const char *token, uint8_t op, uint8_t *bytes, unsigned count);
void dial_for_each(const char *token, uint8_t op, uint8_t *bytes, unsigned count);

/* Reports an object that streams between a slow source or sink and the client. */
void time_streaming(const struct gateway *gateway, uint8_t op, const char *figure);
