/*
 * rcgate: the RDMA data plane for object-storage gateways.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Made from src/ffi by scripts/header. Do not edit.
 *
 * These rules hold unless a function's comment says otherwise.
 *
 *   Status     A function that returns int returns RC_OK or an RC_E_* code. After a failure,
 *              rc_last_error() names the cause.
 *   Arguments  They run handle, inputs, outputs. A null pointer gives RC_E_ARG. Inputs are copied
 *              before the call returns. Outputs change only on success.
 *   Handles    Each is opaque, and is yours until you pass it to its destroy function, which
 *              ignores NULL. Start no call on a handle once it may be gone.
 *   Threads    Any thread may make any call, several at once. A forked child must not use its
 *              parent's handles.
 *   Callbacks  They may run on the calling thread or on one of ours, several at once. They must
 *              not call back into the library, and their strings last only until they return.
 *   Growth     A struct that starts with struct_size can gain fields. Zero it and set struct_size
 *              to its sizeof; a field left at 0 takes its default.
 */

#ifndef RCGATE_H
#define RCGATE_H

#include <stddef.h>
#include <stdint.h>

/**
 * Success.
 */
#define RC_OK 0

/**
 * An argument is null, malformed or out of range.
 */
#define RC_E_ARG 1

/**
 * The call does not fit the object's present state.
 */
#define RC_E_STATE 2

/**
 * The session belongs to another owner, or the cookie is wrong.
 */
#define RC_E_SESSION 3

/**
 * The session or handle has ended, or is ending.
 */
#define RC_E_STALE 4

/**
 * No session has that id.
 */
#define RC_E_NO_SESSION 5

/**
 * It has been done already.
 */
#define RC_E_DOUBLE 6

/**
 * The transfer failed or ran out of time.
 */
#define RC_E_WIRE 7

/**
 * There are fewer bytes than were promised or are needed.
 */
#define RC_E_SHORT 8

/**
 * A string is too long for its field.
 */
#define RC_E_TRUNC 9

/**
 * A quota or limit is used up.
 */
#define RC_E_LIMIT 10

/**
 * The device, the host or the library failed.
 */
#define RC_E_INTERNAL 11

/**
 * The object moves from the gateway to the client.
 */
#define RC_OP_GET 0

/**
 * The object moves from the client to the gateway.
 */
#define RC_OP_PUT 1

/**
 * The bytes arrived.
 */
#define RC_READY_OK 0

/**
 * The client did not take a GET's write. The session is prepared again, for another READY.
 */
#define RC_READY_BUSY 1

/**
 * A deadline passed.
 */
#define RC_READY_TIMEOUT 2

/**
 * The client's write had the wrong cookie or length.
 */
#define RC_READY_VERIFY_FAIL 3

/**
 * A verb or a completion failed.
 */
#define RC_READY_WIRE_FAIL 4

/**
 * Set in a snapshot's state when the session is ending but still pinned.
 */
#define RC_SNAPSHOT_REAP_PENDING 128

/**
 * One session, for an operator's listing.
 */
typedef struct rc_session_snapshot {
  /**
   * 32 hex digits and a NUL.
   */
  char session_id[33];
  /**
   * "GET" or "PUT".
   */
  char op[4];
  /**
   * PREPARE's, byte for byte, with a NUL.
   */
  char target[2048];
  /**
   * Its length.
   */
  uint32_t target_len;
  /**
   * 0 prepared, 1 publishing, 2 transferring, 3 completing or 4 reaping, perhaps with
   * `RC_SNAPSHOT_REAP_PENDING`.
   */
  uint8_t state;
  /**
   * Time since PREPARE.
   */
  uint64_t age_ms;
  /**
   * The staging quota that it holds.
   */
  uint64_t staging_bytes;
} rc_session_snapshot;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The cause of the calling thread's latest failure, or "" if it has had none. The text is ours,
 * and lasts until the thread's next failing call.
 */
const char *rc_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RCGATE_H */
