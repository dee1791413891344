/* A client in a process of its own, which can be killed. It is this program, run again. */
#pragma once
#include "ends.h"
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define REMOTE_BYTES (4 * MIB)

struct remote {
    pid_t pid;
    int socket;
};

/* PREPARE, with its token in place of the pointer to it. */
struct offer {
    rc_prepare_req request;
    char token[88];
};

/* Both give false once the other process has gone. A message of another size means "give up". */
static inline bool tell(int socket, const void *message, size_t size) {
    return send(socket, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static inline bool hear(int socket, void *message, size_t size) {
    return recv(socket, message, size, 0) == (ssize_t)size;
}

static inline void give_up(struct remote remote) { tell(remote.socket, "", 1); }

/* Call it first in main. In the client's process it moves each object that it is told to. */
static inline void be_remote_if_asked(int argc, char **argv) {
    if (argc != 2 || strcmp(argv[1], "--remote") != 0) {
        return;
    }
    struct client client = open_lone_client(REMOTE_BYTES);
    struct object object;
    while (hear(STDIN_FILENO, &object, sizeof object)) {
        struct offer offer;
        rc_prepare_resp prepared;
        rc_ready_req ready;
        rc_ready_resp final;
        rc_client_transfer *transfer = begin_transfer(&client, object, &offer.request);
        memcpy(offer.token, offer.request.client_token.ptr, sizeof offer.token);
        tell(STDIN_FILENO, &offer, sizeof offer);
        if (hear(STDIN_FILENO, &prepared, sizeof prepared)) {
            OK(rc_client_connect(transfer, &prepared, &ready));
            tell(STDIN_FILENO, &ready, sizeof ready);
            if (hear(STDIN_FILENO, &final, sizeof final)) {
                finish_transfer(&client, object, transfer, &final);
            }
        }
        rc_client_transfer_destroy(transfer);
    }
    close_client(&client);
    exit(0);
}

/* `role` is its one argument. */
static inline struct remote start_remote_as(char *role) {
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    struct remote remote = {.socket = ends[0]};
    posix_spawn_file_actions_t actions;
    char *argv[] = {"/proc/self/exe", role, NULL};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    EXPECT(posix_spawn(&remote.pid, argv[0], &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return remote;
}

static inline struct remote start_remote(void) { return start_remote_as("--remote"); }

/* Fails if it found a wrong byte, or died of anything but a kill of ours. */
static inline void end_remote(struct remote remote) {
    int status;
    close(remote.socket);
    EXPECT(waitpid(remote.pid, &status, 0), remote.pid);
    CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

/* The steps of a session. Each gives RC_E_WIRE if the client has gone, and after any failure the
 * client has been told to give up. */
static inline int prepare_remote(rc_server *server, struct remote remote, struct object object,
                                 const rc_prepare_opts *opts, rc_prepare_resp *prepared) {
    struct offer offer;
    if (!tell(remote.socket, &object, sizeof object) ||
        !hear(remote.socket, &offer, sizeof offer)) {
        return RC_E_WIRE;
    }
    offer.request.client_token = (rc_str_in){offer.token, sizeof offer.token};
    int status = rc_prepare_ex(server, &offer.request, opts, prepared);
    if (status != RC_OK || (status = publish(server, id_of(prepared), object)) != RC_OK) {
        give_up(remote);
    }
    return status;
}

static inline int connect_remote(struct remote remote, const rc_prepare_resp *prepared,
                                 rc_ready_req *ready) {
    bool alive = tell(remote.socket, prepared, sizeof *prepared) &&
                 hear(remote.socket, ready, sizeof *ready);
    ready->session_id = id_of(prepared);
    return alive ? RC_OK : RC_E_WIRE;
}

static inline int ready_remote(rc_server *server, struct remote remote, struct object object,
                               rc_ready_req ready) {
    rc_ready_resp final;
    int status = serve_ready(server, ready, object, &final);
    if (status == RC_OK) {
        tell(remote.socket, &final, sizeof final);
    } else {
        give_up(remote);
    }
    return status;
}

static inline int move_remote(rc_server *server, struct remote remote, struct object object,
                              const rc_prepare_opts *opts) {
    rc_prepare_resp prepared;
    rc_ready_req ready;
    int status = prepare_remote(server, remote, object, opts, &prepared);
    if (status == RC_OK && (status = connect_remote(remote, &prepared, &ready)) == RC_OK) {
        status = ready_remote(server, remote, object, ready);
    }
    return status;
}
