/* Servers to time rcgate against. Each serves one session at a time and checks nothing. */
#pragma once
#include <rcgate.h>

/* A server, and the calls that a session makes. */
struct contender {
    rc_server *server;
    __typeof__(rc_prepare) *prepare;
    __typeof__(rc_borrow_staging) *borrow_staging;
    __typeof__(rc_finish_staging) *finish_staging;
    __typeof__(rc_finish_prepare) *finish_prepare;
    __typeof__(rc_ready_transfer) *ready_transfer;
    __typeof__(rc_get_put_data) *get_put_data;
    __typeof__(rc_finish_put) *finish_put;
    __typeof__(rc_finish_final) *finish_final;
};

/* The verbs that versitygw's module issues: everything is made and destroyed for each session, and
 * an empty poll is followed by 2 ms of sleep. */
struct contender per_session_baseline(const char *device);

/* Nothing is made, pairing comes at PREPARE, and it spins. */
struct contender floor_baseline(const char *device, size_t largest);
