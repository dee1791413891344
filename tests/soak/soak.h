/* The soak's parts. Each prints its figures, and exits at once on a wrong byte or count. */
#pragma once
#include "../transfer/remote.h"

void soak_endurance(uint64_t sessions, double spread_seconds);
void soak_fairness(void);
void soak_churn(void);
void soak_scale(void);

/* Each moves one object and checks its bytes, or gives the server's first failure. */
int stream_object(rc_server *server, rc_queue *queue, struct client *client, struct object object);
int move_by_token(rc_server *server, struct client *client, struct object object, uint64_t *dice);
int move_remote_by_token(rc_server *server, struct remote remote, struct object object,
                         uint64_t *dice);

/* The role of a remote client that sends tokens. */
#define TOKEN_REMOTE "--token-remote"
void be_token_remote_if_asked(int argc, char **argv);

static inline bool is_cancelled(int status) {
    return status == RC_E_STALE || status == RC_E_NO_SESSION;
}

rc_event wait_for_event(rc_queue *queue);
/* Prints a figure beside its limit. One that is over fails the soak when it ends. */
void judge(const char *what, double figure, double most);
/* Bytes that malloc has given out. Unlike the resident size, this falls when they come back. */
double heap_bytes(void);
