/* What the random driver's threads share for one round, and the things that each can do. */
#pragma once
#include "../transfer/ends.h"

#define ACTORS 4
#define PRINCIPALS 3
#define TOKEN_CHARS 128
#define LARGEST (256 * KIB)

/* Gives a call's status, which must be one of those listed. */
#define ALLOW(call, ...) allow(call, (int[]){__VA_ARGS__, -1}, #call, __FILE__, __LINE__)
/* Another thread or a timer can end a session at any time. */
#define GONE RC_E_NO_SESSION, RC_E_STALE

/* A session as other threads know it. */
struct notice {
    char id[32];
    uint32_t cookie;
    struct object object;
};

struct world {
    rc_device *server_device, *client_device;
    rc_device_opts limits;
    bool splits_gets;
    rc_server *server;
    /* It has no sessions, and so must refuse every id and handle. */
    rc_server *stranger;
    rc_table *table;
    rc_ring *small_ring;

    /* Sums of hashed ids, which agree only if each session that opened ended exactly once. */
    atomic_uint_least64_t opened, ended;
    /* Sessions that the table should hold, and which of them are being destroyed. */
    atomic_int table_size;
    atomic_bool claimed[16];

    /* Recent sessions and spent handles, for anyone to misuse. */
    pthread_mutex_t lock;
    struct notice notices[8];
    rc_handle spent[8];
};

struct actor {
    struct world *world;
    uint64_t dice;
    struct client client;
    /* For regions to be made of. */
    uint8_t *spare_bytes;
    unsigned sessions, transfers, streams, token_transfers, link_operations;
};

/* Each string is allocated at its exact size, so that a sanitizer sees a read past its end. */
struct message {
    rc_wire_header headers[16];
    size_t count;
};

static inline bool is_soft(void) { return strncmp(server_device(), "soft", 4) == 0; }

int allow(int status, const int *allowed, const char *call, const char *file, int line);
void count_id(atomic_uint_least64_t *total, const char *id);
rc_event next_event(rc_queue *queue);
void add_header(void *message, const char *name, const char *value);
void discard_message(struct message *message);

void play_session(struct actor *actor);
void post_notice(struct actor *actor, struct notice notice);
void post_spent(struct actor *actor, rc_handle handle);
void meddle_with(struct actor *actor, struct notice notice);
void meddle(struct actor *actor);
void operate(struct actor *actor);
void race_destroy(struct actor *actor);
/* Gives the request for the client's first bytes. It points into `text`. */
rc_token_req expose_object(struct actor *actor, struct object object, char text[TOKEN_CHARS],
                           rc_client_token **token);
void play_token(struct actor *actor);
void play_link(struct actor *actor);
void use_handles(struct actor *actor);
void use_table(struct actor *actor);
void use_ring(struct actor *actor);
void use_wire(struct actor *actor);
void pass_nulls(struct actor *actor);
