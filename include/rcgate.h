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
 * The result of `rc_prepare_start`, in `detail.prepared`.
 */
#define RC_EVENT_PREPARED 1

/**
 * The result of `rc_ready_start`, in `detail.ready`.
 */
#define RC_EVENT_READY 2

/**
 * A session has ended and its source ranges are free, in `detail.ended`.
 */
#define RC_EVENT_SESSION_ENDED 3

/**
 * The bytes arrived and the gateway finished the session.
 */
#define RC_END_DONE 0

/**
 * It was cancelled, or the gateway gave it up.
 */
#define RC_END_CANCELLED 1

/**
 * No READY came in time.
 */
#define RC_END_EXPIRED 2

/**
 * The server was drained or destroyed.
 */
#define RC_END_SHUT_DOWN 3

/**
 * The transfer ran out of time.
 */
#define RC_END_TIMED_OUT 4

/**
 * The client's write had the wrong cookie or length.
 */
#define RC_END_VERIFY_FAILED 5

/**
 * A verb or a completion failed.
 */
#define RC_END_WIRE_FAILED 6

/**
 * Nothing will be written to the memory, so it may be a read-only mapping.
 */
#define RC_REGION_READ_ONLY 1

/**
 * A capability: a PUT's target may be a part of a multipart upload.
 */
#define RC_WIRE_MULTIPART 1

/**
 * An ordinary S3 request.
 */
#define RC_WIRE_PLAIN 0

/**
 * PREPARE, a POST to `/.hipobj-rc/prepare`.
 */
#define RC_WIRE_PREPARE 1

/**
 * READY, a POST to `/.hipobj-rc/ready`.
 */
#define RC_WIRE_READY 2

/**
 * CANCEL, a POST to `/.hipobj-rc/cancel`.
 */
#define RC_WIRE_CANCEL 3

/**
 * Another RDMA protocol or transport. Answer 501 with `rc_wire_write_decline`, and store nothing.
 */
#define RC_WIRE_DECLINE 4

/**
 * Settings for `rc_device_create`.
 */
typedef struct rc_config rc_config;

/**
 * One or more RDMA ports, or the software device, with the threads and pools that servers,
 * clients and links on it share.
 */
typedef struct rc_device rc_device;

/**
 * Tagged events behind one file descriptor. Give each event loop its own.
 */
typedef struct rc_queue rc_queue;

/**
 * Memory of yours that transfers can use with no copy. No peer can reach it unless a client or a
 * link exposes it.
 */
typedef struct rc_region rc_region;

/**
 * Takes a log line. Level 0 is an error, 1 a warning or notice, and 2 is debug.
 */
typedef void (*rc_log_fn)(void *ctx, int level, const char *msg, const char *file, int line);

/**
 * The reply to a PREPARE.
 */
typedef struct rc_prepare_resp {
  /**
   * 32 lowercase hex digits and a NUL.
   */
  char session_id[33];
  /**
   * 32.
   */
  uint32_t session_len;
  /**
   * The server's queue pair.
   */
  uint32_t server_qpn;
  /**
   * The PSN of the server's first packet.
   */
  uint32_t server_psn;
  /**
   * Where a PUT is written; 0 for a GET.
   */
  uint64_t staging_addr;
  /**
   * The key for that; 0 for a GET.
   */
  uint32_t staging_rkey;
  /**
   * The server's address, with no NUL.
   */
  char reply_token[88];
  /**
   * 88.
   */
  uint32_t reply_len;
} rc_prepare_resp;

/**
 * The reply to a READY, called FINAL.
 */
typedef struct rc_ready_resp {
  /**
   * The session's size, or 0 if the outcome is BUSY.
   */
  uint64_t bytes_transferred;
  /**
   * The session's cookie.
   */
  uint32_t cookie_echo;
  /**
   * `RC_READY_OK` or `RC_READY_BUSY`.
   */
  int32_t outcome;
  /**
   * As staged, with a NUL.
   */
  char etag[128];
  /**
   * Its length.
   */
  uint32_t etag_len;
  /**
   * As staged, with a NUL.
   */
  char version_id[128];
  /**
   * Its length.
   */
  uint32_t version_len;
} rc_ready_resp;

/**
 * Who a request is for: any 32 bytes that the gateway derives from its credentials.
 */
typedef struct rc_principal_id {
  /**
   * Compared whole, and never logged.
   */
  uint8_t id[32];
} rc_principal_id;

/**
 * How a session ended.
 */
typedef struct rc_session_end {
  /**
   * 32 hex digits and a NUL.
   */
  char session_id[33];
  /**
   * Its owner.
   */
  struct rc_principal_id principal;
  /**
   * `RC_OP_GET` or `RC_OP_PUT`.
   */
  uint8_t op;
  /**
   * An `RC_END_*` value.
   */
  uint32_t reason;
  /**
   * The bytes transferred.
   */
  uint64_t bytes;
} rc_session_end;

/**
 * The member that an event's kind names.
 */
typedef union rc_event_detail {
  /**
   * NULL unless the status is RC_OK.
   */
  const struct rc_prepare_resp *prepared;
  /**
   * NULL unless the status is RC_OK.
   */
  const struct rc_ready_resp *ready;
  /**
   * Never NULL.
   */
  const struct rc_session_end *ended;
} rc_event_detail;

/**
 * Something that has happened. What it points to lasts until the queue's next wait.
 */
typedef struct rc_event {
  /**
   * An `RC_EVENT_*` value.
   */
  uint32_t kind;
  /**
   * What the blocking form of the call would have returned.
   */
  int status;
  /**
   * Yours, as you gave it.
   */
  uint64_t tag;
  /**
   * What `rc_last_error` would have said, or "".
   */
  const char *message;
  /**
   * Chosen by `kind`.
   */
  union rc_event_detail detail;
} rc_event;

/**
 * A string with no NUL at its end. It may be (NULL, 0). We copy what we keep.
 */
typedef struct rc_str_in {
  /**
   * The first byte.
   */
  const char *ptr;
  /**
   * How many bytes.
   */
  uint32_t len;
} rc_str_in;

/**
 * A client's PREPARE.
 */
typedef struct rc_prepare_req {
  /**
   * Who will own the session.
   */
  struct rc_principal_id principal;
  /**
   * `RC_OP_GET` or `RC_OP_PUT`.
   */
  uint8_t op;
  /**
   * Up to 2047 bytes, kept as they are for `rc_session_info`.
   */
  struct rc_str_in target;
  /**
   * Where in the object the range starts. With `size` it must fit an `int64_t`.
   */
  uint64_t offset;
  /**
   * 1 to 2^31-1 bytes.
   */
  uint64_t size;
  /**
   * The PSN of the client's first packet.
   */
  uint32_t client_psn;
  /**
   * The client's secret for this session, which is also the write's immediate.
   */
  uint32_t cookie;
  /**
   * The client's address. Empty or all zeros means this adapter's own.
   */
  struct rc_str_in client_token;
} rc_prepare_req;

/**
 * Takes one header to send. It runs on the calling thread, and not at all if the call fails. Both
 * strings are printable ASCII and end in NUL.
 */
typedef void (*rc_wire_header_fn)(void *ctx, const char *name, const char *value);

/**
 * A client's READY.
 */
typedef struct rc_ready_req {
  /**
   * Must own the session.
   */
  struct rc_principal_id principal;
  /**
   * From the reply to PREPARE.
   */
  struct rc_str_in session_id;
  /**
   * Must be PREPARE's.
   */
  uint32_t cookie;
  /**
   * The client's queue pair, whatever its token said.
   */
  uint32_t client_qpn;
  /**
   * Where a GET is written; 0 takes the token's.
   */
  uint64_t client_mr_addr;
  /**
   * The key for that; 0 takes the token's.
   */
  uint32_t client_mr_rkey;
} rc_ready_req;

/**
 * One HTTP header as it was sent. The functions that read a message take all of its headers, and
 * ignore those that are not theirs.
 */
typedef struct rc_wire_header {
  /**
   * In any case.
   */
  struct rc_str_in name;
  /**
   * Not percent-decoded. White space around it is ignored.
   */
  struct rc_str_in value;
} rc_wire_header;

/**
 * The optional parts of a gateway's replies.
 */
typedef struct rc_wire_extras {
  /**
   * `sizeof(rc_wire_extras)`.
   */
  size_t struct_size;
  /**
   * 0 or `RC_WIRE_MULTIPART`.
   */
  uint32_t capabilities;
  /**
   * Whether `checksum` is set. Only FINAL carries one.
   */
  uint32_t has_checksum;
  /**
   * The CRC-64/NVME of the bytes that moved.
   */
  uint64_t checksum;
} rc_wire_extras;

/**
 * A target, decoded. Each name ends in NUL, and is "" if it is absent.
 */
typedef struct rc_wire_target {
  /**
   * Holds no `/`.
   */
  char bucket[256];
  /**
   * Any bytes, `..` included. Check it before you use it as a path.
   */
  char key[1025];
  /**
   * The version that a GET asks for.
   */
  char version_id[1025];
  /**
   * The multipart upload that a PUT is part of.
   */
  char upload_id[1025];
  /**
   * 1 to 10000 with an upload, and otherwise 0.
   */
  uint32_t part_number;
} rc_wire_target;

/**
 * A target, encoded.
 */
typedef struct rc_wire_target_text {
  /**
   * `/bucket/key[?query]`, with a NUL.
   */
  char text[2048];
  /**
   * Its length.
   */
  uint32_t len;
} rc_wire_target_text;

/**
 * A token's fields. The transport is always RC.
 */
typedef struct rc_wire_token {
  /**
   * The queue pair, or 0.
   */
  uint32_t qpn;
  /**
   * The port's global address.
   */
  uint8_t gid[16];
  /**
   * The key of a client's buffer.
   */
  uint32_t rkey;
  /**
   * Its address.
   */
  uint64_t addr;
  /**
   * Its length.
   */
  uint64_t len;
  /**
   * The port's number.
   */
  uint8_t port;
  /**
   * The port's local address.
   */
  uint16_t lid;
} rc_wire_token;

/**
 * A token, encoded.
 */
typedef struct rc_wire_token_text {
  /**
   * 88 lowercase hex digits and a NUL.
   */
  char text[89];
} rc_wire_token_text;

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

/**
 * Makes a config with the default settings.
 */
int rc_config_create(struct rc_config **out);

/**
 * Changes one setting, such as "devices" to "mlx5_0, mlx5_1"; docs/settings.md lists them. An
 * unknown name or a value out of range gives RC_E_ARG and changes nothing.
 */
int rc_config_set(struct rc_config *config, const char *name, const char *value);

/**
 * Frees a config. Devices made from it have their own copy.
 */
void rc_config_destroy(struct rc_config *config);

/**
 * Opens the ports that `config` names. With NULL, or no "devices" setting, it takes the first
 * device with an active port. `RCGATE_*` variables override the config.
 */
int rc_device_create(const struct rc_config *config, struct rc_device **out);

/**
 * Sends the device's log lines to `sink`, or to standard error if it is NULL. `ctx` must last
 * until the device and everything made from it are destroyed.
 */
int rc_device_set_log_sink(struct rc_device *device, rc_log_fn sink, void *ctx);

/**
 * Gives up the handle. The ports close when everything made from it has been destroyed too.
 */
void rc_device_destroy(struct rc_device *device);

/**
 * Makes an empty queue. It can serve any number of devices.
 */
int rc_queue_create(struct rc_queue **out);

/**
 * A descriptor that is readable while events wait. Watch it, but do not read or close it.
 */
int rc_queue_fd(struct rc_queue *queue, int *fd);

/**
 * Collects up to `capacity` events, waiting up to `timeout_ms` for the first: 0 does not wait and
 * a negative time waits for ever. Running out of time gives RC_OK and a count of 0.
 *
 * What the events point to lasts until the next wait, so only one thread at a time may wait;
 * another gets RC_E_STATE.
 */
int rc_queue_wait(struct rc_queue *queue,
                  int timeout_ms,
                  struct rc_event *events,
                  size_t capacity,
                  size_t *count);

/**
 * Frees a queue. Operations that were started with it go on, and their events are dropped.
 */
void rc_queue_destroy(struct rc_queue *queue);

/**
 * Pins and registers `len` bytes at `start` on each of the device's adapters. They stay yours,
 * and must stay mapped until `rc_region_destroy` succeeds. It takes about as long as touching
 * every page, so do it once, and not on an event loop.
 */
int rc_region_create(struct rc_device *device,
                     void *start,
                     size_t len,
                     uint32_t flags,
                     struct rc_region **out);

/**
 * As `rc_region_create`, for `len` bytes at `offset` in a dma-buf, such as GPU memory. The region
 * keeps its own copy of `fd`.
 */
int rc_region_create_dmabuf(struct rc_device *device,
                            int fd,
                            uint64_t offset,
                            size_t len,
                            uint32_t flags,
                            struct rc_region **out);

/**
 * Deregisters a region; after RC_OK no device touches its memory. It gives RC_E_STATE while a
 * session, client, link or operation uses it. After any failure the handle is still yours.
 */
int rc_region_destroy(struct rc_region *region);

/**
 * Writes the headers of a PREPARE, to be signed and posted to `/.hipobj-rc/prepare`. It refuses
 * what a gateway would. The principal is not sent.
 */
int rc_wire_write_prepare(const struct rc_prepare_req *req, rc_wire_header_fn add, void *ctx);

/**
 * Writes the headers of a READY, to be signed and posted to `/.hipobj-rc/ready`.
 */
int rc_wire_write_ready(const struct rc_ready_req *req, rc_wire_header_fn add, void *ctx);

/**
 * Writes the headers of a CANCEL, to be signed and posted to `/.hipobj-rc/cancel`. A reply of 200,
 * 204 or 404 means that the session is gone.
 */
int rc_wire_write_cancel(struct rc_str_in id, rc_wire_header_fn add, void *ctx);

/**
 * Sets `declined` to 1 if a reply is the gateway's decline, and otherwise to 0. It is the only
 * reply after which a client may fall back to plain HTTP.
 */
int rc_wire_read_decline(uint16_t http_code,
                         const struct rc_wire_header *headers,
                         size_t count,
                         int *declined);

/**
 * Reads the 200 that answers a PREPARE, for `rc_client_connect`. `extras` may be NULL.
 */
int rc_wire_read_prepared(const struct rc_wire_header *headers,
                          size_t count,
                          struct rc_prepare_resp *resp,
                          struct rc_wire_extras *extras);

/**
 * Reads FINAL, the 200 or 204 that answers a READY, for `rc_client_finish`. `extras` may be NULL;
 * if it comes back with a checksum, pass that on too.
 */
int rc_wire_read_final(const struct rc_wire_header *headers,
                       size_t count,
                       struct rc_ready_resp *resp,
                       struct rc_wire_extras *extras);

/**
 * Sorts a request into `RC_WIRE_PLAIN`, `PREPARE`, `READY`, `CANCEL` or `DECLINE`. Call it for
 * every request: a plain PUT that carries a token has an empty body, and must not be stored.
 */
int rc_wire_route(struct rc_str_in method,
                  struct rc_str_in path,
                  const struct rc_wire_header *headers,
                  size_t count,
                  int *route);

/**
 * Reads a PREPARE from `who`, for `rc_prepare`. Its strings point into the headers' values.
 */
int rc_wire_read_prepare(const struct rc_wire_header *headers,
                         size_t count,
                         struct rc_principal_id who,
                         struct rc_prepare_req *req);

/**
 * Reads a READY from `who`, for `rc_ready_transfer`. Its session id points into a header's value.
 */
int rc_wire_read_ready(const struct rc_wire_header *headers,
                       size_t count,
                       struct rc_principal_id who,
                       struct rc_ready_req *req);

/**
 * Reads a CANCEL, for `rc_cancel`. The id points into a header's value.
 */
int rc_wire_read_cancel(const struct rc_wire_header *headers, size_t count, struct rc_str_in *id);

/**
 * Writes the headers of the 200 that answers a PREPARE. `extras` may be NULL.
 */
int rc_wire_write_prepared(const struct rc_prepare_resp *resp,
                           const struct rc_wire_extras *extras,
                           rc_wire_header_fn add,
                           void *ctx);

/**
 * Writes the headers of FINAL, the 200 that answers a READY. `extras` may be NULL. For a PUT, first
 * put the stored object's etag and version in `resp`; their bytes outside printable ASCII are sent
 * as %XX. The outcome `RC_READY_BUSY` gives `RC_E_STATE`, whose 409 lets the client try again.
 */
int rc_wire_write_final(const struct rc_ready_resp *resp,
                        const struct rc_wire_extras *extras,
                        rc_wire_header_fn add,
                        void *ctx);

/**
 * Writes the headers of the 200 that answers a CANCEL, or of a failure on any of the three routes.
 */
int rc_wire_write_protocol(rc_wire_header_fn add, void *ctx);

/**
 * Writes the headers of the 501 that sends a client to plain HTTP.
 */
int rc_wire_write_decline(rc_wire_header_fn add, void *ctx);

/**
 * The HTTP status code for one of our status codes: 200 for `RC_OK`, and 500 for an unknown one.
 */
uint16_t rc_wire_http_code(int status);

/**
 * The `Code` of the S3 error document for one of our status codes, or "" for `RC_OK`. It is static.
 */
const char *rc_wire_error_name(int status);

/**
 * Decodes `/bucket/key[?query]`. A query that names anything but `versionId`, or `uploadId` and
 * `partNumber`, gives `RC_E_ARG`. A name too long for its field gives `RC_E_TRUNC`.
 */
int rc_wire_read_target(struct rc_str_in text, struct rc_wire_target *out);

/**
 * Encodes a target. The text is also the path and query of the same request in plain S3.
 */
int rc_wire_write_target(const struct rc_wire_target *target, struct rc_wire_target_text *out);

/**
 * Decodes a token. An empty or all-zero one gives all zeros, and a DC token gives `RC_E_ARG`.
 */
int rc_wire_read_token(struct rc_str_in text, struct rc_wire_token *out);

/**
 * Encodes a token, for a client that makes its own queue pairs.
 */
int rc_wire_write_token(const struct rc_wire_token *token, struct rc_wire_token_text *out);

/**
 * The CRC-64/NVME of `len` bytes, as FINAL carries it.
 */
int rc_wire_checksum(const void *bytes, size_t len, uint64_t *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RCGATE_H */
