// rcgate: the RDMA data plane for object-storage gateways.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Made from src/ffi by scripts/header, with cbindgen. Do not edit.
//
// These rules hold unless a function's comment says otherwise.
//
//   Status     A function that returns int returns RC_OK or an RC_E_* code. After a failure,
//              rc_last_error() names the cause.
//   Arguments  They run handle, inputs, outputs. A null pointer gives RC_E_ARG. Inputs are copied
//              before the call returns. Outputs change only on success.
//   Handles    Each is opaque, and is yours until you pass it to its destroy function, which
//              ignores NULL. Start no call on a handle once it may be gone. The thread that
//              collects a call's event may use and destroy its handles at once, a new one
//              included, even if the call has not returned.
//   Threads    Any thread may make any call, several at once. A forked child must not use its
//              parent's handles.
//   Callbacks  They may run on the calling thread or on one of ours, several at once. They must
//              not call back into the library, and their strings last only until they return.
//   Growth     A struct that starts with struct_size can gain fields. Zero it and set struct_size
//              to its sizeof; a field left at 0 takes its default.
//   Timeouts   As an argument, 0 does not wait and a negative time waits for ever. As a field, 0
//              takes the default.
//   Buffers    One that is too short gives RC_E_TRUNC, and nothing is written.
//
// Calls from 0.1.0 that treat a timeout or a buffer otherwise say so. Later calls never do.

#ifndef RCGATE_H
#define RCGATE_H

#include <stddef.h>
#include <stdint.h>

/// The version of this header. `rc_version` gives the library's.
#define RC_VERSION "0.1.0"
#define RC_VERSION_MAJOR 0
#define RC_VERSION_MINOR 1
#define RC_VERSION_PATCH 0

/// A version as one number, for `#if RC_VERSION_NUMBER >= RC_MAKE_VERSION(1, 2, 0)`.
#define RC_MAKE_VERSION(major, minor, patch) ((major) * 1000000 + (minor) * 1000 + (patch))
#define RC_VERSION_NUMBER RC_MAKE_VERSION(RC_VERSION_MAJOR, RC_VERSION_MINOR, RC_VERSION_PATCH)

// Contents
//
//    1. Status and version
//    2. rc_server: a gateway's core calls
//    3. rc_config and rc_device: settings and ports
//    4. rc_region: your memory
//    5. rc_queue: events
//    6. rc_server: shared devices, event loops and GETs from a region
//    7. rc_server: limits, draining and statistics
//    8. rc_token_transfer: cuObject and hipObject v3 clients
//    9. rc_server: streamed GETs
//   10. rc_wire: HTTP headers
//   11. rc_client: the other end of sessions and tokens
//   12. rc_table: sessions, for a gateway with its own verbs
//   13. rc_ring: retired PSNs, for a gateway with its own verbs
//   14. rc_link and rc_listener: lasting connections
//   15. rc_layout and rc_block_server: blocks by key

#ifdef __cplusplus
extern "C" {
#endif

// Defined in their sections.
struct rc_applicant_info;
struct rc_batch_info;
struct rc_block_server;
struct rc_blocks_result;
struct rc_bytes;
struct rc_completion;
struct rc_descriptor;
struct rc_layout;
struct rc_link_group;
struct rc_link_terms;
struct rc_message_info;
struct rc_ring;
struct rc_table_session;
struct rc_table_status;

// ==== 1. Status and version ======================================================================

/// Success.
#define RC_OK 0

/// An argument is null, malformed or out of range.
#define RC_E_ARG 1
/// The call does not fit the object's present state.
#define RC_E_STATE 2
/// The session belongs to another owner, or the cookie is wrong.
#define RC_E_SESSION 3
/// The session or handle has ended, or is ending.
#define RC_E_STALE 4
/// No session has that id.
#define RC_E_NO_SESSION 5
/// The call may be made only once, and has been.
#define RC_E_DOUBLE 6
/// The transfer failed or ran out of time.
#define RC_E_WIRE 7
/// There are fewer bytes than were promised or are needed.
#define RC_E_SHORT 8
/// A string is too long for its field, or a buffer is too short.
#define RC_E_TRUNC 9
/// A quota or limit is used up.
#define RC_E_LIMIT 10
/// The device, the host or the library failed.
#define RC_E_INTERNAL 11
/// A token is not served, and its client may use plain HTTP. Only the calls for tokens give this.
#define RC_E_DECLINED 12

/// The cause of the calling thread's latest failure, or "" if it has had none. The text is ours,
/// and lasts until the thread's next failing call.
const char *rc_last_error(void);

/// The version of the library that is running, such as "1.2.3". The text is ours, and lasts for
/// ever. `RC_VERSION` is the one that you compiled against.
const char *rc_version(void);

/// The running library's version as one number, to compare with `RC_VERSION_NUMBER` or
/// `RC_MAKE_VERSION`.
uint32_t rc_version_number(void);

// ==== 2. rc_server: a gateway's core calls =======================================================

/// The object moves from the gateway to the client.
#define RC_OP_GET 0
/// The object moves from the client to the gateway.
#define RC_OP_PUT 1

/// The bytes arrived.
#define RC_READY_OK 0
/// The client did not take a GET's write. The session is prepared again, for another READY.
#define RC_READY_BUSY 1
/// A deadline passed.
#define RC_READY_TIMEOUT 2
/// The client's write had the wrong cookie or length.
#define RC_READY_VERIFY_FAIL 3
/// A verb or a completion failed.
#define RC_READY_WIRE_FAIL 4

/// Set in a snapshot's state when the session is ending but still pinned.
#define RC_SNAPSHOT_REAP_PENDING 128

/// A server's device and limits. A limit of 0 refuses everything, unless its comment says
/// otherwise.
typedef struct rc_device_opts {
  /// Picks the device by an IP address, a GID, or a prefix of a GID's first four bytes such as
  /// "fe:80:0:0". The first GID that it matches is the only one used, unless gid_index or the gid
  /// setting names another that it matches. It overrides RCGATE_DEVICES. May be NULL.
  const char *gid_hint;
  /// Picks the device by name, or several as the "devices" setting does, and wins over the hint.
  /// "soft" is the software device. With neither, RCGATE_DEVICES picks, or else the first device
  /// with an active port is taken. May be NULL.
  const char *dev_name;
  /// For a device that is named with no port. 0 means 1.
  uint8_t port;
  /// A slot in the GID table. With 0, a GID is chosen to suit each peer, unless `gid_hint`,
  /// RCGATE_GID or RCGATE_GID_INDEX names one.
  int gid_index;
  /// Sessions in all.
  uint32_t max_sessions;
  /// Sessions for each principal.
  uint32_t max_user_sessions;
  /// Staged bytes in all. Pooled buffers keep to this too.
  uint64_t max_staging_bytes;
  /// Staged bytes for each principal.
  uint64_t max_user_staging_bytes;
  /// Queue pairs in all; a session takes one.
  uint32_t max_qps;
  /// Queue pairs for each principal; 0 means no limit.
  uint32_t max_user_qps;
  /// Time from PREPARE to READY. Here 0 means no timer.
  uint64_t t_prep_ms;
  /// Time for the transfer. Here 0 is no time at all: every transfer fails.
  uint64_t t_exec_ms;
  /// Transfers at once; 0 means 64.
  uint32_t max_ready_slots;
  /// Slots for `rc_try_acquire_stage`; 0 means 32.
  uint32_t max_stage_slots;
} rc_device_opts;

/// Fills `opts` with versitygw's limits and timers, and no choice of device.
int rc_device_opts_init(struct rc_device_opts *opts);

/// The gateway's end: sessions, their buffers and their transfers.
typedef struct rc_server rc_server;

/// Opens a device and makes a server on it. `RCGATE_*` variables set what `opts` leaves open.
/// With no verbs library, no device or no match it gives RC_E_INTERNAL, and also prints why, since
/// no log sink can have been set yet.
int rc_server_init(const struct rc_device_opts *opts, struct rc_server **out);

/// Frees a server. It ends every session and token transfer, and waits for calls under way and for
/// every lease, view and successful READY to be finished. The calls that finish them may be made
/// meanwhile, and the log says which are missing. Results that still wait in a queue are not waited
/// for: they arrive as RC_E_STALE.
void rc_server_destroy(struct rc_server *server);

/// Who a request is for: any 32 bytes that the gateway derives from its credentials.
typedef struct rc_principal_id {
  /// Compared whole, and never logged.
  uint8_t id[32];
} rc_principal_id;

/// A string with no NUL at its end. It may be (NULL, 0). We copy what we keep.
typedef struct rc_str_in {
  /// The first byte.
  const char *ptr;
  /// The string's length in bytes.
  uint32_t len;
} rc_str_in;

/// A client's PREPARE.
typedef struct rc_prepare_req {
  /// Who will own the session.
  struct rc_principal_id principal;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
  /// Up to 2047 bytes, kept as they are for `rc_session_info`.
  struct rc_str_in target;
  /// Where in the object the range starts. With `size` it must fit an `int64_t`.
  uint64_t offset;
  /// 1 to 2^31-1 bytes.
  uint64_t size;
  /// The PSN of the client's first packet.
  uint32_t client_psn;
  /// The client's secret for this session, which is also the write's immediate.
  uint32_t cookie;
  /// The client's address. Empty or all zeros means this adapter's own.
  struct rc_str_in client_token;
} rc_prepare_req;

/// The reply to a PREPARE.
typedef struct rc_prepare_resp {
  /// The session's id: 32 lowercase hex digits and a NUL.
  char session_id[33];
  /// The length of `session_id`: 32.
  uint32_t session_len;
  /// The server's queue pair.
  uint32_t server_qpn;
  /// The PSN of the server's first packet.
  uint32_t server_psn;
  /// Where a PUT is written; 0 for a GET.
  uint64_t staging_addr;
  /// The rkey for `staging_addr`; 0 for a GET.
  uint32_t staging_rkey;
  /// The server's address, with no NUL.
  char reply_token[88];
  /// The length of `reply_token`: 88.
  uint32_t reply_len;
} rc_prepare_resp;

/// Makes a session and starts its prepare timer. Refusals, in order: RC_E_ARG for a bad op, size,
/// offset or PSN; RC_E_LIMIT for a quota, or while draining; RC_E_TRUNC for the target; RC_E_ARG
/// for a malformed token; RC_E_WIRE if no port can reach the client; RC_E_ARG for an address
/// outside peer_networks, or a size over the port's message limit; RC_E_LIMIT if the retired ring
/// has no room. For a PUT it can block for a second while the client's address is resolved.
///
/// RC_E_LIMIT is worth retrying unless the size is over `rc_server_size_limit`.
int rc_prepare(struct rc_server *server,
               const struct rc_prepare_req *req,
               struct rc_prepare_resp *resp);

/// Names an `rc_staging_lease` or an `rc_put_view` until it is handed back.
typedef struct rc_handle {
  /// Opaque.
  uint64_t session_epoch;
  /// Opaque, and never 0.
  uint64_t nonce;
} rc_handle;

/// A session's buffer, lent to the gateway to fill.
typedef struct rc_staging_lease {
  /// The buffer, valid until `rc_finish_staging`.
  uint8_t *buf;
  /// The session's size.
  size_t capacity;
  /// The only field that `rc_finish_staging` reads.
  struct rc_handle handle;
} rc_staging_lease;

/// Lends a session's buffer to be filled, once. It holds zeros or the same principal's bytes. The
/// lease pins the session until `rc_finish_staging`, and a staged GET's prepare timer stops
/// meanwhile. Refusals: RC_E_NO_SESSION; RC_E_STALE once the session has had its READY (for a
/// streamed GET, once its transfer is over) or has ended; RC_E_DOUBLE if the buffer has been lent
/// before, or the GET has a source.
int rc_borrow_staging(struct rc_server *server,
                      struct rc_str_in session_id,
                      struct rc_staging_lease *lease);

/// Hands a lease back; RC_E_STALE if it is unknown or spent. The session ends if `ok` is 0
/// (RC_OK), `written` is not the lease's capacity (RC_E_SHORT) or a string is over 127 bytes
/// (RC_E_TRUNC). For a streamed GET only `ok` is read.
int rc_finish_staging(struct rc_server *server,
                      struct rc_staging_lease lease,
                      int ok,
                      size_t written,
                      struct rc_str_in etag,
                      struct rc_str_in version_id);

/// Allows READY, or ends the session if `committed` is 0. Refusals: RC_E_NO_SESSION; RC_E_STALE if
/// it has had its READY or has ended; RC_E_STATE for a GET that is not staged.
int rc_finish_prepare(struct rc_server *server, struct rc_str_in session_id, int committed);

/// What a session is for.
typedef struct rc_session_info_resp {
  /// PREPARE's target, byte for byte, with a NUL.
  char target[2048];
  /// The length of `target`.
  uint32_t target_len;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
} rc_session_info_resp;

/// A session's op and target. Refusals: RC_E_NO_SESSION; RC_E_SESSION if it is not `who`'s.
int rc_session_info(struct rc_server *server,
                    struct rc_str_in session_id,
                    struct rc_principal_id who,
                    struct rc_session_info_resp *out);

/// A client's READY.
typedef struct rc_ready_req {
  /// Who is asking, which must be the session's owner.
  struct rc_principal_id principal;
  /// The id in the reply to PREPARE.
  struct rc_str_in session_id;
  /// The cookie, which must be the one in PREPARE.
  uint32_t cookie;
  /// The client's queue pair, whatever its token said.
  uint32_t client_qpn;
  /// Where a GET is written; 0 takes the token's.
  uint64_t client_mr_addr;
  /// The rkey for `client_mr_addr`; 0 takes the token's.
  uint32_t client_mr_rkey;
} rc_ready_req;

/// The reply to a READY, called FINAL.
typedef struct rc_ready_resp {
  /// The session's size, or 0 if the outcome is BUSY.
  uint64_t bytes_transferred;
  /// The session's cookie.
  uint32_t cookie_echo;
  /// `RC_READY_OK` or `RC_READY_BUSY`.
  int32_t outcome;
  /// The etag that was staged, with a NUL.
  char etag[128];
  /// The length of `etag`.
  uint32_t etag_len;
  /// The version id that was staged, with a NUL.
  char version_id[128];
  /// The length of `version_id`.
  uint32_t version_len;
} rc_ready_resp;

/// Moves a session's bytes, and blocks until they have arrived. The session is then pinned until
/// `rc_finish_final` or `rc_finish_put`. RC_OK with RC_READY_BUSY leaves it prepared, for another
/// READY. RC_E_WIRE, or RC_E_STALE after a cancel, means that the transfer failed and the library
/// has ended the session.
///
/// Refusals, which leave the session as it was: RC_E_LIMIT for no slot; RC_E_NO_SESSION;
/// RC_E_SESSION for another owner; RC_E_STATE if it is not committed or has had its READY;
/// RC_E_STALE if it is ending or late; RC_E_SESSION for the cookie; RC_E_ARG for the QP number.
int rc_ready_transfer(struct rc_server *server,
                      const struct rc_ready_req *req,
                      struct rc_ready_resp *resp);

/// Ends a session after a successful `rc_ready_transfer`, and drops that call's pin. A transfer
/// that is still running is stopped first.
int rc_finish_final(struct rc_server *server, struct rc_str_in session_id);

/// A completed PUT's bytes, which the client can no longer change.
typedef struct rc_put_view {
  /// The only field that `rc_finish_put` reads.
  struct rc_handle handle;
  /// The bytes, valid until `rc_finish_put`.
  const uint8_t *buf;
  /// The session's size.
  size_t len;
} rc_put_view;

/// Lends a completed PUT's bytes, once. READY's pin passes to the view. Refusals: RC_E_NO_SESSION;
/// RC_E_STATE if it is not a completed PUT; RC_E_DOUBLE if they have been lent before; RC_E_STALE
/// if it was cancelled. After a refusal, call `rc_finish_final`.
int rc_get_put_data(struct rc_server *server,
                    struct rc_str_in session_id,
                    struct rc_put_view *view);

/// Hands a view back and ends its session; RC_E_STALE if it is unknown or spent. `committed` says
/// whether the object was stored. The strings are not read, since the gateway sends FINAL itself.
int rc_finish_put(struct rc_server *server,
                  struct rc_put_view view,
                  int committed,
                  struct rc_str_in etag,
                  struct rc_str_in version_id);

/// Ends a session and stops its transfer. Refusals: RC_E_NO_SESSION; RC_E_SESSION if it is not
/// `who`'s.
int rc_cancel(struct rc_server *server, struct rc_str_in session_id, struct rc_principal_id who);

/// Ends every session and token transfer. New ones are still accepted.
void rc_cancel_all(struct rc_server *server);

/// Takes a log line. Level 0 is an error or the start-up line, 1 a warning or notice, and 2 debug.
typedef void (*rc_log_fn)(void *ctx, int level, const char *msg, const char *file, int line);

/// Sends the server's log lines to `sink`, starting with one at level 0 that names its ports. A
/// server from `rc_server_init` sends its device's lines there too. With NULL they go where the
/// device's do. `ctx` must last until the server is destroyed.
void rc_server_set_log_sink(struct rc_server *server, rc_log_fn sink, void *ctx);

/// Learns of a session's end, with an `RC_READY_*` outcome and the bytes transferred.
typedef void (*rc_terminal_fn)(void *ctx, const char *id, int outcome, uint64_t bytes);

/// Has `notify` called exactly once for each session, when it has ended and its quota is back. The
/// outcome is that of the session's last READY, or 0 if it had none or was cancelled during it. So
/// only the count of bytes tells whether they arrived. `ctx` must last until the server is
/// destroyed.
void rc_server_set_terminal_notify(struct rc_server *server, rc_terminal_fn notify, void *ctx);

/// One session, for an operator's listing.
typedef struct rc_session_snapshot {
  /// 32 hex digits and a NUL.
  char session_id[33];
  /// "GET" or "PUT".
  char op[4];
  /// PREPARE's target, byte for byte, with a NUL.
  char target[2048];
  /// The length of `target`.
  uint32_t target_len;
  /// 0 prepared, 1 publishing, 2 transferring, 3 completing or 4 reaping, perhaps with
  /// `RC_SNAPSHOT_REAP_PENDING`.
  uint8_t state;
  /// Time since PREPARE.
  uint64_t age_ms;
  /// The staging quota that it holds.
  uint64_t staging_bytes;
} rc_session_snapshot;

/// Takes one session's record, which lasts until it returns.
typedef void (*rc_snapshot_cb)(const struct rc_session_snapshot *record, void *ctx);

/// Calls `each` once for each session, on this thread, before it returns.
int rc_server_sessions_snapshot(struct rc_server *server, rc_snapshot_cb each, void *ctx);

/// Takes one of the `max_ready_slots`, or gives RC_E_LIMIT. You need none for a READY, which takes
/// its own.
int rc_try_acquire_ready(struct rc_server *server);

/// Returns a slot from `rc_try_acquire_ready`. A surplus release is ignored.
void rc_release_ready(struct rc_server *server);

/// Takes one of the `max_stage_slots`, or gives RC_E_LIMIT. They are only for a gateway to limit
/// its own staging with.
int rc_try_acquire_stage(struct rc_server *server);

/// Returns a slot from `rc_try_acquire_stage`. A surplus release is ignored.
void rc_release_stage(struct rc_server *server);

// ==== 3. rc_config and rc_device: settings and ports =============================================

/// Settings for `rc_device_create`.
typedef struct rc_config rc_config;

/// Makes a config with the default settings, as changed by any `RCGATE_*` variables. One with a bad
/// value gives RC_E_ARG.
int rc_config_create(struct rc_config **out);

/// Changes one setting, such as "devices" to "mlx5_0, mlx5_1"; docs/settings.md lists them. An
/// unknown name or a value out of range gives RC_E_ARG and changes nothing.
int rc_config_set(struct rc_config *config, const char *name, const char *value);

/// Frees a config. Devices made from it have their own copy.
void rc_config_destroy(struct rc_config *config);

/// One or more RDMA ports, or the software device, with the threads and pools that servers,
/// clients and links on it share.
typedef struct rc_device rc_device;

/// Opens the ports that `config` names. NULL is the same as a new config. With no "devices"
/// setting it takes the first device with an active port.
int rc_device_create(const struct rc_config *config, struct rc_device **out);

/// Sends the device's log lines to `sink`, or to standard error if it is NULL. `ctx` must last
/// until the device and everything made from it are destroyed.
int rc_device_set_log_sink(struct rc_device *device, rc_log_fn sink, void *ctx);

/// Gives up the handle. The ports close when everything made from it has been destroyed too.
void rc_device_destroy(struct rc_device *device);

/// The port has no link.
#define RC_PORT_DOWN 0
/// The port has a link, but no subnet manager has brought it up.
#define RC_PORT_WAITING 1
/// The port carries traffic.
#define RC_PORT_ACTIVE 2

/// Peers are addressed by LID.
#define RC_LINK_LAYER_INFINIBAND 0
/// Peers are addressed by GID.
#define RC_LINK_LAYER_ETHERNET 1

/// Native InfiniBand.
#define RC_GID_INFINIBAND 0
/// RoCE v1.
#define RC_GID_ROCE_V1 1
/// RoCE v2.
#define RC_GID_ROCE_V2 2

/// A slot in use in a port's GID table.
typedef struct rc_gid_entry {
  /// On RoCE, an IPv6 or IPv4-mapped address.
  uint8_t gid[16];
  /// The GID's place in the port's table.
  uint8_t index;
  /// An `RC_GID_*` value.
  uint8_t kind;
} rc_gid_entry;

/// One port, with its device's limits.
typedef struct rc_port_info {
  /// sizeof(rc_port_info). In an array, set the first element's.
  size_t struct_size;
  /// The device's name, with a NUL.
  char device[64];
  /// The port's number, from 1.
  uint8_t port;
  /// An `RC_PORT_*` value.
  uint8_t state;
  /// An `RC_LINK_LAYER_*` value.
  uint8_t link_layer;
  /// On InfiniBand; on the software device, its TCP port.
  uint16_t lid;
  /// The active MTU, in bytes.
  uint32_t mtu;
  /// -1 if the host does not say.
  int32_t numa_node;
  /// Bytes in one message, and so in a PUT.
  uint32_t max_message_bytes;
  /// Bytes in one region.
  uint64_t max_region_bytes;
  /// Queue pairs.
  uint32_t max_qps;
  /// Protection domains; each open PUT takes one.
  uint32_t max_pds;
  /// Registered regions.
  uint32_t max_regions;
  /// Pieces that one write can gather.
  uint32_t max_sges;
  /// How many of `gids` are filled.
  uint32_t gid_count;
  /// In the table's order.
  struct rc_gid_entry gids[256];
} rc_port_info;

/// Describes the host's RDMA ports, and gives the number of them all. A short array is no error:
/// the first `capacity` are written. Set the first element's struct_size. With no verbs library or
/// no device it gives RC_E_INTERNAL. The software device is not listed.
int rc_device_list(struct rc_port_info *ports, size_t capacity, size_t *count);

/// Describes the ports that `device` uses, and gives the number of them all. A short array is no
/// error: the first `capacity` are written. Set the first element's struct_size. The ports of a
/// device that is lost are left out until it is back.
int rc_device_info(struct rc_device *device,
                   struct rc_port_info *ports,
                   size_t capacity,
                   size_t *count);

// ==== 4. rc_region: your memory ==================================================================

/// Nothing will be written to the memory, so it may be a read-only mapping. Before Linux 6.2 such
/// a mapping must be MAP_PRIVATE, and the kernel copies its pages when it pins them.
#define RC_REGION_READ_ONLY 1
/// The CPU is never to touch the memory, even if it can, as with a GPU's managed memory. A dma-buf
/// and a pointer that the CPU cannot read are device memory without this flag.
#define RC_REGION_DEVICE_MEMORY 2

/// Memory of yours that transfers can use with no copy. No peer can reach it unless a client or a
/// link exposes it.
typedef struct rc_region rc_region;

/// Part of a region.
typedef struct rc_range {
  /// The region.
  struct rc_region *region;
  /// Bytes from its start.
  uint64_t offset;
  /// The range's length in bytes.
  uint64_t len;
} rc_range;

/// Pins and registers `len` bytes at `start` on each of the device's adapters. They stay yours, and
/// must stay mapped until `rc_region_destroy` succeeds. It takes about as long as touching every
/// page, so do it once, and not on an event loop. `start` may be a GPU's pointer, if the host has
/// that GPU's peer-memory module. `flags` is 0, or `RC_REGION_*` values combined with |.
int rc_region_create(struct rc_device *device,
                     void *start,
                     size_t len,
                     uint32_t flags,
                     struct rc_region **out);

/// Registers `len` bytes at `offset` in a dma-buf, such as GPU memory, on each of the device's
/// adapters. The region keeps its own copy of `fd`. `flags` is 0, or `RC_REGION_*` values combined
/// with |. It can block, so keep it off an event loop.
int rc_region_create_dmabuf(struct rc_device *device,
                            int fd,
                            uint64_t offset,
                            size_t len,
                            uint32_t flags,
                            struct rc_region **out);

/// Gives a region's `RC_REGION_*` flags. RC_REGION_DEVICE_MEMORY is set for all device memory,
/// however it was registered. Only a NIC moves its bytes, and no checksum covers them. Let the
/// GPU's writes finish before a transfer reads it, and launch a kernel that reads it only after the
/// transfer's completion; a kernel that is already running needs a flush from the GPU's own API.
int rc_region_flags(struct rc_region *region, uint32_t *flags);

/// Deregisters a region; after RC_OK no device touches its memory. It gives RC_E_STATE while a
/// session, token transfer, client, layout or operation uses it, or while it is exposed to a link
/// or a group. After any failure the handle is still yours.
int rc_region_destroy(struct rc_region *region);

/// Says which ports are nearest to a region, such as those on its GPU's PCIe switch: a list of
/// `name` or `name/port`, with commas between. Links read and write it through those, and through
/// others only while none of those works. An empty list restores the default: the ports on the
/// memory's NUMA node, or else all.
int rc_region_set_near_ports(struct rc_region *region, const char *ports);

// ==== 5. rc_queue: events ========================================================================

/// The result of `rc_prepare_start`, in `detail.prepared`.
#define RC_EVENT_PREPARED 1
/// The result of `rc_ready_start`, in `detail.ready`.
#define RC_EVENT_READY 2
/// A session has ended and its source ranges are free, in `detail.ended`.
#define RC_EVENT_SESSION_ENDED 3
/// A peer asks a listener for a link, in `detail.applicant`. The applicant is yours to destroy.
#define RC_EVENT_APPLICANT 4
/// Bytes for you to carry to the peer, in `detail.greeting`.
#define RC_EVENT_GREETING 5
/// A link is ready for work, in `detail.opened`.
#define RC_EVENT_LINK_OPENED 6
/// A link has ended, with RC_OK if both ends finished their work. Its operations have completed, it
/// holds none of your memory, and no event of its follows. It never comes in the same
/// `rc_queue_wait` as the link's messages or batches, so you can still act on those.
#define RC_EVENT_LINK_CLOSED 7
/// An operation has ended and its memory is free, in `detail.completion`.
#define RC_EVENT_COMPLETED 8
/// A link's peer says that a batch of its writes or reads has landed, in `detail.completion`, whose
/// `operation` says which.
#define RC_EVENT_LANDED 9
/// A message has come, in `detail.message`. The message is yours to destroy.
#define RC_EVENT_MESSAGE 10
/// The result of `rc_blocks_has`, `rc_blocks_get` or `rc_blocks_put`, in `detail.blocks`.
#define RC_EVENT_BLOCKS_DONE 11
/// A link's peer has sent a batch of keys to a block server, in `detail.batch`. The batch is yours
/// to destroy.
#define RC_EVENT_BATCH 12
/// The result of an `rc_token_*_start` call. For a borrow, the buffer is in `detail.buffer`.
#define RC_EVENT_TOKEN 13
/// The result of `rc_session_write_start`. Its windows' memory is free.
#define RC_EVENT_WRITTEN 14
/// A session has ended while you hold its lease, in `detail.ended`: stop reading, and hand the
/// lease back. Only for RC_PREPARE_REPORT_ABORT.
#define RC_EVENT_SESSION_ABORTED 15
/// The result of `rc_client_finish_start`, in `detail.bytes`. The transfer's bytes are yours again.
#define RC_EVENT_CLIENT_FINISHED 16

/// The bytes arrived and the gateway finished the session.
#define RC_END_DONE 0
/// The session was cancelled, or the gateway gave it up.
#define RC_END_CANCELLED 1
/// No READY came in time.
#define RC_END_EXPIRED 2
/// The server was drained or destroyed.
#define RC_END_SHUT_DOWN 3
/// The transfer ran out of time.
#define RC_END_TIMED_OUT 4
/// The client's write had the wrong cookie or length.
#define RC_END_VERIFY_FAILED 5
/// A verb or a completion failed.
#define RC_END_WIRE_FAILED 6

/// How a session ended.
typedef struct rc_session_end {
  /// 32 hex digits and a NUL.
  char session_id[33];
  /// The session's owner.
  struct rc_principal_id principal;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
  /// An `RC_END_*` value.
  uint32_t reason;
  /// The bytes transferred.
  uint64_t bytes;
} rc_session_end;

/// The member that an event's kind names.
typedef union rc_event_detail {
  /// For RC_EVENT_PREPARED; NULL unless the status is RC_OK.
  const struct rc_prepare_resp *prepared;
  /// For RC_EVENT_READY; NULL unless the status is RC_OK.
  const struct rc_ready_resp *ready;
  /// For RC_EVENT_SESSION_ENDED and RC_EVENT_SESSION_ABORTED; never NULL.
  const struct rc_session_end *ended;
  /// For RC_EVENT_APPLICANT; never NULL.
  const struct rc_applicant_info *applicant;
  /// For RC_EVENT_GREETING; never NULL.
  const struct rc_bytes *greeting;
  /// For RC_EVENT_LINK_OPENED; never NULL.
  const struct rc_link_terms *opened;
  /// For RC_EVENT_COMPLETED and RC_EVENT_LANDED; never NULL.
  const struct rc_completion *completion;
  /// For RC_EVENT_MESSAGE; never NULL.
  const struct rc_message_info *message;
  /// For RC_EVENT_BLOCKS_DONE; never NULL.
  const struct rc_blocks_result *blocks;
  /// For RC_EVENT_BATCH; never NULL.
  const struct rc_batch_info *batch;
  /// For RC_EVENT_TOKEN: the buffer that `rc_token_borrow_start` has lent, or else NULL.
  void *buffer;
  /// For RC_EVENT_CLIENT_FINISHED: how many bytes moved; 0 unless the status is RC_OK.
  uint64_t bytes;
} rc_event_detail;

/// Something that has happened. What it points to lasts until the queue's next wait, or if it
/// describes a handle, as long as the handle.
typedef struct rc_event {
  /// An `RC_EVENT_*` value.
  uint32_t kind;
  /// What the blocking form of the call would have returned.
  int status;
  /// Yours, as you gave it.
  uint64_t tag;
  /// What `rc_last_error` would have said, or "".
  const char *message;
  /// Chosen by `kind`.
  union rc_event_detail detail;
} rc_event;

/// Tagged events behind one file descriptor. Give each event loop its own.
typedef struct rc_queue rc_queue;

/// Makes an empty queue. It can serve any number of devices.
int rc_queue_create(struct rc_queue **out);

/// A descriptor that is readable while events wait. Watch it, but do not read or close it.
int rc_queue_fd(struct rc_queue *queue, int *fd);

/// Collects up to `capacity` events, waiting up to `timeout_ms` for the first: 0 does not wait and
/// a negative time waits for ever. Running out of time, or `rc_queue_wake`, gives RC_OK and a count
/// of 0. A short batch does not mean that the queue is empty.
///
/// While it waits, it drives the queue's busy links itself, and sleeps once spin_us has passed with
/// no completion, or at once if the process has no core to spare for spinning. That is fastest if
/// `rc_queue_fd` has never been called.
///
/// What the events point to lasts until the next wait, so only one thread at a time may wait;
/// another gets RC_E_STATE.
int rc_queue_wait(struct rc_queue *queue,
                  int timeout_ms,
                  struct rc_event *events,
                  size_t capacity,
                  size_t *count);

/// Makes the `rc_queue_wait` that is under way return, or else the next one, even with no event.
/// Until then the queue's descriptor is readable. Any thread may call it, but not a signal handler.
int rc_queue_wake(struct rc_queue *queue);

/// Frees a queue. Operations that were started with it go on, and their events are dropped. A
/// dropped event lets go of what it held: the session of a PREPARE or a READY is cancelled.
void rc_queue_destroy(struct rc_queue *queue);

// ==== 6. rc_server: shared devices, event loops and GETs from a region ===========================

/// Makes a server on a device that is open already. Only the limits and timers in `opts` are read.
int rc_server_create(struct rc_device *device,
                     const struct rc_device_opts *opts,
                     struct rc_server **out);

/// The most ranges that a GET's source can have.
#define RC_MAX_SOURCE_RANGES 65536

/// The GET's bytes come in windows, through `rc_session_write`, and it is not staged. They reach
/// the client as several writes, which hipObject's newest client refuses.
#define RC_PREPARE_STREAM 1
/// RC_EVENT_SESSION_ABORTED comes at once if the session is cancelled, expires or is drained while
/// you hold its lease.
#define RC_PREPARE_REPORT_ABORT 2

/// What a gateway may add to a PREPARE.
typedef struct rc_prepare_opts {
  /// sizeof(rc_prepare_opts).
  size_t struct_size;
  /// Comes back in the session's events and in `rc_session_info_ex`.
  uint64_t tag;
  /// Where the session's end is reported. May be NULL, except for `rc_prepare_start`.
  struct rc_queue *queue;
  /// Time to READY; 0 takes the server's, and UINT64_MAX means no timer.
  uint64_t t_prep_ms;
  /// Time for the transfer; 0 takes the server's.
  uint64_t t_exec_ms;
  /// Serves a GET from these ranges, in order, with no staging. Their lengths must add up to its
  /// size. Leave their bytes alone until the end event, for which a queue is needed. One write
  /// gathers up to 16, or the port's max_sges if that is less; more need the split_gets setting.
  const struct rc_range *source;
  /// The number of ranges in `source`.
  size_t source_count;
  /// FINAL's etag, for a GET that has a source or is streamed.
  struct rc_str_in etag;
  /// FINAL's version id, for a GET that has a source or is streamed.
  struct rc_str_in version_id;
  /// For RC_PREPARE_STREAM: the bytes of staging that `rc_borrow_staging` lends for windows, and
  /// that count against the quota. 0 if they all lie in your regions.
  uint64_t stream_buffer;
  /// `RC_PREPARE_*` values, combined with |.
  uint64_t flags;
} rc_prepare_opts;

/// `rc_prepare` with options, which may be NULL.
int rc_prepare_ex(struct rc_server *server,
                  const struct rc_prepare_req *req,
                  const struct rc_prepare_opts *opts,
                  struct rc_prepare_resp *resp);

/// `rc_prepare_ex` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_PREPARED arrives on `opts->queue`, and if its status is RC_OK,
/// one RC_EVENT_SESSION_ENDED follows when the session ends. After any other status, the source
/// ranges are free again. The first event may be in the queue before this returns.
int rc_prepare_start(struct rc_server *server,
                     const struct rc_prepare_req *req,
                     const struct rc_prepare_opts *opts);

/// `rc_ready_transfer` for an event loop: it never sleeps, though for up to 64 KiB it may poll for
/// 100 us, which is quicker than a hand-off. A refusal is returned at once, with no event. After
/// RC_OK, one RC_EVENT_READY with `tag` arrives on `queue`, perhaps before this returns.
int rc_ready_start(struct rc_server *server,
                   const struct rc_ready_req *req,
                   struct rc_queue *queue,
                   uint64_t tag);

/// All that PREPARE said of a session.
typedef struct rc_session_details {
  /// sizeof(rc_session_details).
  size_t struct_size;
  /// The op and the target.
  struct rc_session_info_resp info;
  /// Where in the object the session's bytes start.
  uint64_t offset;
  /// The session's size in bytes.
  uint64_t size;
  /// The tag in `rc_prepare_opts`.
  uint64_t tag;
} rc_session_details;

/// `rc_session_info` with the size, offset and tag.
int rc_session_info_ex(struct rc_server *server,
                       struct rc_str_in session_id,
                       struct rc_principal_id who,
                       struct rc_session_details *out);

/// The CRC-64/NVME of a session's bytes, computed on this thread. RC_E_STATE until a GET is staged
/// or a PUT has arrived. RC_E_ARG for a GET from device memory: send its FINAL with no checksum.
int rc_session_checksum(struct rc_server *server, struct rc_str_in session_id, uint64_t *out);

/// The CRC-64/NVME of two parts end to end, from each part's.
int rc_checksum_combine(uint64_t first, uint64_t second, uint64_t second_len, uint64_t *out);

// ==== 7. rc_server: limits, draining and statistics ==============================================

/// One principal's limits, in place of the server's `max_user_*` options and with their meanings.
typedef struct rc_principal_limits {
  /// sizeof(rc_principal_limits).
  size_t struct_size;
  /// Sessions at once; 0 refuses everything.
  uint32_t max_sessions;
  /// Queue pairs at once; 0 means no limit.
  uint32_t max_qps;
  /// Staged bytes at once; 0 refuses whatever is staged.
  uint64_t max_staging_bytes;
} rc_principal_limits;

/// Ends every session and token transfer of `who`'s. `cancelled`, which may be NULL, gets their
/// number.
int rc_cancel_principal(struct rc_server *server, struct rc_principal_id who, uint32_t *cancelled);

/// Gives `who` limits of its own, or the common ones again if `limits` is NULL. Its open sessions
/// go on.
int rc_server_set_limits(struct rc_server *server,
                         struct rc_principal_id who,
                         const struct rc_principal_limits *limits);

/// The largest size that `rc_prepare` could ever admit for `who` under the present quotas, or 0 if
/// they admit nothing. Answer RC_E_LIMIT for a larger size with HTTP 413, as a retry cannot help.
/// It does not apply to a GET that has a source or is streamed.
int rc_server_size_limit(struct rc_server *server, struct rc_principal_id who, uint64_t *bytes);

/// Keeps `count` staging buffers on each port for sessions of this `op` and `size`, so that the
/// first ones wait for no registration. It blocks while it makes them. For `rc_token_borrow` and
/// streamed GETs, pass `RC_OP_GET` and the size that you borrow, even for a token's PUT.
///
/// A size is rounded up to whole pages and to 1, 1.25, 1.5 or 1.75 times a power of two, and serves
/// only requests that round to the same. A later call for it replaces the count; 0 frees them. The
/// buffers count against max_staging_bytes. They are the last to be evicted, and are made again
/// when there is room. RC_E_LIMIT means that they would take over 15/16 of that limit, or that
/// there would be over pool_size for PUTs. After any failure the earlier count stands.
int rc_server_warm(struct rc_server *server, uint8_t op, uint64_t size, uint32_t count);

/// Sets whether the server takes new work. While `accepting` is 0, PREPARE and new token transfers
/// give RC_E_LIMIT, and those that are open go on.
int rc_server_set_accepting(struct rc_server *server, int accepting);

/// Stops accepting, and blocks for up to `timeout_ms` (0 does not wait; UINT64_MAX waits for ever)
/// while sessions and token transfers end by themselves. Then it ends the rest; `cancelled`, which
/// may be NULL, gets their number. An event loop instead calls `rc_server_set_accepting`, and this
/// with a timeout of 0 when its own deadline comes.
int rc_server_drain(struct rc_server *server, uint64_t timeout_ms, uint32_t *cancelled);

/// A buffer of this size always holds `rc_server_metrics`'s text.
#define RC_METRICS_BYTES 32768

/// Times by powers of two. Where the kernel's clock source is slow to read (hpet or acpi_pm), only
/// one session in 16 is timed.
typedef struct rc_histogram {
  /// Bucket n counts times of up to 2^n microseconds that are in no earlier one. The last has no
  /// upper bound.
  uint64_t buckets[28];
  /// All the times together.
  uint64_t total_ns;
} rc_histogram;

/// How often each limit has given RC_E_LIMIT.
typedef struct rc_refusals {
  uint64_t max_sessions;
  uint64_t max_qps;
  uint64_t max_staging_bytes;
  uint64_t max_user_sessions;
  uint64_t max_user_qps;
  uint64_t max_user_staging_bytes;
  uint64_t max_ready_slots;
  uint64_t max_stage_slots;
  uint64_t draining;
} rc_refusals;

/// A server's counts. `qp_pool_*`, `retired_runs`, `ring_refusals` and `poisoned` are for its whole
/// device.
typedef struct rc_stats {
  /// sizeof(rc_stats).
  size_t struct_size;
  /// Sessions now, by a snapshot's state. One that has ended but is pinned counts as reaping.
  uint64_t sessions[5];
  /// Sessions so far, by `RC_END_*` up to RC_END_WIRE_FAILED. Any later reason has a field of its
  /// own at the end of the struct, so that the fields between never move.
  uint64_t ended[7];
  /// Bytes moved by sessions that have ended, by `RC_OP_*`.
  uint64_t bytes[2];
  /// Refusals, by limit. Any later limit has a field of its own at the end of the struct.
  struct rc_refusals refusals;
  /// Queue pairs for sending that were ready in the pool.
  uint64_t qp_pool_hits;
  /// Queue pairs for sending that a request had to wait for.
  uint64_t qp_pool_misses;
  /// Buffers that were ready in the pool.
  uint64_t buffer_pool_hits;
  /// Buffers that a request had to wait for.
  uint64_t buffer_pool_misses;
  /// The staging quota in use.
  uint64_t staged_bytes;
  /// Buffers in use, idle or poisoned.
  uint64_t pinned_bytes;
  /// Runs of PSNs in the retired ring; a session leaves two.
  uint64_t retired_runs;
  /// Objects that the device has failed to destroy, and that are being retried.
  uint64_t poisoned;
  /// Time in PREPARE.
  struct rc_histogram prepare;
  /// Time from PREPARE's end to READY.
  struct rc_histogram wait;
  /// Time in READY.
  struct rc_histogram transfer;
  /// Time from READY's end to the session's.
  struct rc_histogram finish;
  /// How often the retired ring, or a principal's share of it, has given RC_E_LIMIT.
  uint64_t ring_refusals;
  /// Token transfers now.
  uint64_t token_transfers;
  /// Token transfers that moved every byte and were finished.
  uint64_t tokens_done;
  /// Token transfers that were cancelled, drained or given up.
  uint64_t tokens_cancelled;
  /// Token transfers that timed out, could not reach their client or had a window fail.
  uint64_t tokens_failed;
  /// Tokens that were declined for their address or their wire.
  uint64_t tokens_declined;
  /// Bytes of the token transfers that are done, by `RC_OP_*`.
  uint64_t token_bytes[2];
  /// v3 connections that have been dialled.
  uint64_t token_dials;
  /// v3 connections that are idle now.
  uint64_t token_kept_connections;
} rc_stats;

/// Reads the server's counts. It costs the same however many sessions are open.
int rc_server_stats(struct rc_server *server, struct rc_stats *out);

/// Writes the server's counts in Prometheus's text format, with a NUL, and their length to `len`.
/// If they do not fit it gives RC_E_TRUNC and writes nothing. RC_METRICS_BYTES is always enough.
int rc_server_metrics(struct rc_server *server, char *text, size_t capacity, size_t *len);

// ==== 8. rc_token_transfer: cuObject and hipObject v3 clients ====================================

/// hipObject's hipobj-rc-v3: the gateway dials the client through RDMA CM.
#define RC_TOKEN_V3 1
/// NVIDIA's cuObject, on the DC transport of mlx5 cards.
#define RC_TOKEN_DC 2

/// The most windows in one call.
#define RC_MAX_WINDOWS 65536

/// One GET or PUT whose client sent a token. Its calls end in the order in which they were made.
///
/// Each call has a form that blocks, and a `_start` form that never does. The `_start` form returns
/// a refusal at once, with no event; after RC_OK, one RC_EVENT_TOKEN with `tag` arrives on `queue`.
/// One that finishes a transfer of up to 64 KiB may poll for 50 us, if the queue is empty and the
/// port has no other transfer.
///
/// RC_E_WIRE means that the client could not be reached, failed a window or kept one waiting too
/// long, and RC_E_STALE that the transfer was cancelled or drained. Either comes only when it has
/// stopped, so no more bytes move and every window's memory is free. Later calls give the same.
typedef struct rc_token_transfer rc_token_transfer;

/// An S3 request that carries a token.
typedef struct rc_token_req {
  /// sizeof(rc_token_req).
  size_t struct_size;
  /// Who is charged for the transfer.
  struct rc_principal_id principal;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
  /// Either wire's token, as it was sent.
  struct rc_str_in token;
  /// The IP address that the HTTP request came from, with or without its port. The token must
  /// name that address, or one that the token_networks setting allows.
  struct rc_str_in http_peer;
  /// The bytes in a GET's object or range. For a PUT, 0 or the length in the token.
  uint64_t size;
  /// How long the client may keep a dial or a window waiting; 0 takes the server's t_exec_ms.
  /// Time in which you have no window under way does not count.
  uint64_t timeout_ms;
} rc_token_req;

/// Bytes to write to the client's buffer (GET) or to read from it (PUT).
typedef struct rc_window {
  /// Where in the client's buffer they start. A range's first byte is at 0.
  uint64_t offset;
  /// How many bytes.
  uint64_t len;
  /// The region that holds them at your end, or NULL if they are staged.
  struct rc_region *region;
  /// Where in `region` they start.
  uint64_t region_offset;
  /// Where they start in a buffer from `rc_token_borrow` or in a streamed session's lease, or
  /// NULL if they are in a region.
  void *staged;
} rc_window;

/// A whole transfer in one call: `rc_token_open`, `rc_token_finish` with these windows of your
/// regions, and `rc_token_destroy`. RC_OK means that every byte has moved.
int rc_token_serve(struct rc_server *server,
                   const struct rc_token_req *req,
                   const struct rc_window *windows,
                   size_t count);

/// Starts `rc_token_serve` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Leave the windows' memory alone until then.
int rc_token_serve_start(struct rc_server *server,
                         const struct rc_token_req *req,
                         const struct rc_window *windows,
                         size_t count,
                         struct rc_queue *queue,
                         uint64_t tag);

/// Opens a transfer, and waits until its client has been reached. It takes a session and a queue
/// pair from the principal's quota until it ends. Nothing has moved after a refusal: RC_E_ARG for a
/// malformed token or peer; RC_E_SHORT if the client's buffer does not suit the size; RC_E_DECLINED
/// if the token names an address that it may not, or a wire that is not served; RC_E_LIMIT.
int rc_token_open(struct rc_server *server,
                  const struct rc_token_req *req,
                  struct rc_token_transfer **out);

/// Starts `rc_token_open` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`; its status can still be RC_E_DECLINED. The transfer is yours at once, and takes other
/// calls before the event has come.
int rc_token_open_start(struct rc_server *server,
                        const struct rc_token_req *req,
                        struct rc_queue *queue,
                        uint64_t tag,
                        struct rc_token_transfer **out);

/// Lends `len` bytes of pooled staging, at most 4 GiB, which count against the principal's quota
/// (RC_E_LIMIT) and hold zeros or that principal's own bytes. Use the buffer for any number of this
/// transfer's windows. It is yours until `rc_token_release` or `rc_token_destroy`, even if the
/// transfer ends.
int rc_token_borrow(struct rc_token_transfer *transfer, uint64_t len, void **buffer);

/// Starts `rc_token_borrow` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`, with the buffer in `detail.buffer`. This event does not keep to the order of the
/// transfer's others.
int rc_token_borrow_start(struct rc_token_transfer *transfer,
                          uint64_t len,
                          struct rc_queue *queue,
                          uint64_t tag);

/// Gives back a buffer from `rc_token_borrow`. It never blocks: the buffer returns to the pool once
/// no window is using it.
int rc_token_release(struct rc_token_transfer *transfer, void *buffer);

/// Writes a GET's windows, or reads a PUT's, and waits until they have moved and their memory is
/// free. Windows may come in any order, and several calls may be under way. RC_E_ARG, for a window
/// outside the transfer's size or your memory, leaves the transfer as it was.
int rc_token_move(struct rc_token_transfer *transfer,
                  const struct rc_window *windows,
                  size_t count);

/// Starts `rc_token_move` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Leave the windows' memory alone until then.
int rc_token_move_start(struct rc_token_transfer *transfer,
                        const struct rc_window *windows,
                        size_t count,
                        struct rc_queue *queue,
                        uint64_t tag);

/// Moves any last windows (`count` may be 0), waits for all, and ends the transfer. Only RC_OK
/// means that every byte has moved, so send a 2xx reply only after that. RC_E_STATE, if some byte
/// is in no window, leaves the transfer as it was.
int rc_token_finish(struct rc_token_transfer *transfer,
                    const struct rc_window *windows,
                    size_t count);

/// Starts `rc_token_finish` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Only RC_OK in that event means that every byte has moved.
int rc_token_finish_start(struct rc_token_transfer *transfer,
                          const struct rc_window *windows,
                          size_t count,
                          struct rc_queue *queue,
                          uint64_t tag);

/// Ends a transfer that has not ended, and waits until it has stopped. Call it before you send an
/// error of your own, so that no byte lands after the reply.
int rc_token_cancel(struct rc_token_transfer *transfer);

/// Starts `rc_token_cancel` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`, once the transfer has stopped.
int rc_token_cancel_start(struct rc_token_transfer *transfer, struct rc_queue *queue, uint64_t tag);

/// Frees a transfer and its buffers, and cancels it if it has not ended. It never blocks: calls
/// that were started still get their events, which say when your regions are free. It may outlive
/// its server.
void rc_token_destroy(struct rc_token_transfer *transfer);

/// Gives RC_OK if every port that is up serves `wire` (an `RC_TOKEN_*` value), and otherwise
/// RC_E_DECLINED with the reason. It blocks for what a first transfer would: loading librdmacm, or
/// DC's loopback check.
int rc_server_check_token_wire(struct rc_server *server, uint32_t wire);

/// Lets `who`'s tokens name addresses in `networks`, a list such as "10.1.0.0/16, fd00::/8",
/// besides those that anyone's may. It replaces that principal's earlier list; NULL or "" leaves
/// none.
int rc_server_set_token_networks(struct rc_server *server,
                                 struct rc_principal_id who,
                                 const char *networks);

// ==== 9. rc_server: streamed GETs ================================================================

/// Hands over windows of a GET that was prepared with RC_PREPARE_STREAM, and waits until the client
/// has them and their memory is free. The session's READY writes them, so that must run on another
/// thread or be a started call; it ends when windows have covered every byte. They may come in any
/// order, and before READY does, but must not overlap. The transfer's timer stops while READY waits
/// for one.
///
/// Refusals, which leave the session as it was: RC_E_NO_SESSION; RC_E_STATE if it is not streamed
/// or has all its bytes; RC_E_ARG for a window outside the GET or your memory, or for too many
/// windows: a GET may have 16, plus one for each 4 KiB of its size. RC_E_STALE means that the
/// session has ended.
int rc_session_write(struct rc_server *server,
                     struct rc_str_in session_id,
                     const struct rc_window *windows,
                     size_t count);

/// `rc_session_write` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_WRITTEN with `tag` arrives on `queue`, in the order of the
/// calls.
int rc_session_write_start(struct rc_server *server,
                           struct rc_str_in session_id,
                           const struct rc_window *windows,
                           size_t count,
                           struct rc_queue *queue,
                           uint64_t tag);

// ==== 10. rc_wire: HTTP headers ==================================================================

/// A capability: a PUT's target may be a part of a multipart upload.
#define RC_WIRE_MULTIPART 1

/// One HTTP header as it was sent. The functions that read a message take all of its headers, and
/// ignore those that are not theirs.
typedef struct rc_wire_header {
  /// In any case.
  struct rc_str_in name;
  /// Not percent-decoded. White space around it is ignored.
  struct rc_str_in value;
} rc_wire_header;

/// Takes one header to send. It runs on the calling thread, and not at all if the call fails. Both
/// strings are printable ASCII and end in NUL.
typedef void (*rc_wire_header_fn)(void *ctx, const char *name, const char *value);

/// The optional parts of a gateway's replies.
typedef struct rc_wire_extras {
  /// `sizeof(rc_wire_extras)`.
  size_t struct_size;
  /// 0 or `RC_WIRE_MULTIPART`.
  uint32_t capabilities;
  /// Whether `checksum` is set. Only FINAL carries one.
  uint32_t has_checksum;
  /// The CRC-64/NVME of the bytes that moved.
  uint64_t checksum;
} rc_wire_extras;

/// An ordinary S3 request.
#define RC_WIRE_PLAIN 0
/// PREPARE, a POST to `/.hipobj-rc/prepare`.
#define RC_WIRE_PREPARE 1
/// READY, a POST to `/.hipobj-rc/ready`.
#define RC_WIRE_READY 2
/// CANCEL, a POST to `/.hipobj-rc/cancel`.
#define RC_WIRE_CANCEL 3
/// Another RDMA protocol or transport. `rc_wire_read_offer` says whether it is a token to serve. If
/// not, and unless `rc_wire_write_fallback` succeeds, answer 501 with `rc_wire_write_decline`, and
/// store nothing.
#define RC_WIRE_DECLINE 4

/// Sorts a request into `RC_WIRE_PLAIN`, `PREPARE`, `READY`, `CANCEL` or `DECLINE`. Call it for
/// every request: a plain PUT that carries any vendor's token has an empty body, and must not be
/// stored. A HEAD that carries a token is plain. It gives RC_E_ARG if one of the protocol's headers
/// is repeated, or if a request under `/.hipobj-rc/` names the protocol but is none of the three.
int rc_wire_route(struct rc_str_in method,
                  struct rc_str_in path,
                  const struct rc_wire_header *headers,
                  size_t count,
                  int *route);

/// Reads a PREPARE from `who`, for `rc_prepare`. Its strings point into the headers' values.
int rc_wire_read_prepare(const struct rc_wire_header *headers,
                         size_t count,
                         struct rc_principal_id who,
                         struct rc_prepare_req *req);

/// Reads a READY from `who`, for `rc_ready_transfer`. Its session id points into a header's value.
int rc_wire_read_ready(const struct rc_wire_header *headers,
                       size_t count,
                       struct rc_principal_id who,
                       struct rc_ready_req *req);

/// Reads a CANCEL, for `rc_cancel`. The id points into a header's value.
int rc_wire_read_cancel(const struct rc_wire_header *headers, size_t count, struct rc_str_in *id);

/// Writes the headers of the 200 that answers a PREPARE. `extras` may be NULL.
int rc_wire_write_prepared(const struct rc_prepare_resp *resp,
                           const struct rc_wire_extras *extras,
                           rc_wire_header_fn add,
                           void *ctx);

/// Writes the headers of FINAL, the 200 that answers a READY. `extras` may be NULL. For a PUT,
/// first put the stored etag and version in `resp`. Their bytes outside printable ASCII are sent as
/// %XX. The outcome `RC_READY_BUSY` gives `RC_E_STATE`, whose 409 lets the client try again.
int rc_wire_write_final(const struct rc_ready_resp *resp,
                        const struct rc_wire_extras *extras,
                        rc_wire_header_fn add,
                        void *ctx);

/// Writes the headers of the 200 that answers a CANCEL, or of a failure on any of the three routes.
int rc_wire_write_protocol(rc_wire_header_fn add, void *ctx);

/// Writes the headers of the 501 that sends a client to plain HTTP.
int rc_wire_write_decline(rc_wire_header_fn add, void *ctx);

/// For a declined request: if it is a GET whose client can take the object over HTTP, writes the
/// header that says so, and you serve it as plain S3. Otherwise it gives RC_E_STATE and writes
/// nothing. The first four arguments are those of `rc_wire_route`.
int rc_wire_write_fallback(struct rc_str_in method,
                           struct rc_str_in path,
                           const struct rc_wire_header *headers,
                           size_t count,
                           rc_wire_header_fn add,
                           void *ctx);

/// The HTTP status code for one of our status codes: 200 for `RC_OK`, and 500 for an unknown one.
uint16_t rc_wire_http_code(int status);

/// The `Code` of the S3 error document for one of our status codes; "" for `RC_OK`. It is static.
const char *rc_wire_error_name(int status);

/// Writes the headers of a PREPARE, to be signed and posted to `/.hipobj-rc/prepare`. It refuses
/// what a gateway would. The principal is not sent.
int rc_wire_write_prepare(const struct rc_prepare_req *req, rc_wire_header_fn add, void *ctx);

/// Writes the headers of a READY, to be signed and posted to `/.hipobj-rc/ready`.
int rc_wire_write_ready(const struct rc_ready_req *req, rc_wire_header_fn add, void *ctx);

/// Writes the headers of a CANCEL, to be signed and posted to `/.hipobj-rc/cancel`. A reply of 200,
/// 204 or 404 means that the session is gone.
int rc_wire_write_cancel(struct rc_str_in id, rc_wire_header_fn add, void *ctx);

/// Sets `declined` to 1 if a reply is the gateway's decline, and otherwise to 0. It is the only
/// reply after which a client may fall back to plain HTTP.
int rc_wire_read_decline(uint16_t http_code,
                         const struct rc_wire_header *headers,
                         size_t count,
                         int *declined);

/// Reads the 200 that answers a PREPARE, for `rc_client_connect`. `extras` may be NULL.
int rc_wire_read_prepared(const struct rc_wire_header *headers,
                          size_t count,
                          struct rc_prepare_resp *resp,
                          struct rc_wire_extras *extras);

/// Reads FINAL, the 200 or 204 that answers a READY, for `rc_client_finish`. `extras` may be NULL;
/// if it comes back with a checksum, pass that on too.
int rc_wire_read_final(const struct rc_wire_header *headers,
                       size_t count,
                       struct rc_ready_resp *resp,
                       struct rc_wire_extras *extras);

/// A target, decoded. Each name ends in NUL, and is "" if it is absent.
typedef struct rc_wire_target {
  /// Holds no `/`.
  char bucket[256];
  /// Any bytes, `..` included. Check it before you use it as a path.
  char key[1025];
  /// The version that a GET asks for.
  char version_id[1025];
  /// The multipart upload that a PUT is part of.
  char upload_id[1025];
  /// 1 to 10000 with an upload, and otherwise 0.
  uint32_t part_number;
} rc_wire_target;

/// A target, encoded.
typedef struct rc_wire_target_text {
  /// `/bucket/key[?query]`, with a NUL.
  char text[2048];
  /// The length of `text`.
  uint32_t len;
} rc_wire_target_text;

/// The fields of a session's token, which is one end's address. The transport is always RC.
typedef struct rc_wire_token {
  /// The queue pair, or 0.
  uint32_t qpn;
  /// The port's global address.
  uint8_t gid[16];
  /// The key of a client's buffer.
  uint32_t rkey;
  /// The address of the buffer.
  uint64_t addr;
  /// The length of the buffer.
  uint64_t len;
  /// The port's number.
  uint8_t port;
  /// The port's local address.
  uint16_t lid;
} rc_wire_token;

/// A session's token, encoded.
typedef struct rc_wire_token_text {
  /// 88 lowercase hex digits and a NUL.
  char text[89];
} rc_wire_token_text;

/// Decodes `/bucket/key[?query]`. A query that names anything but `versionId`, or `uploadId` and
/// `partNumber`, gives `RC_E_ARG`. A name too long for its field gives `RC_E_TRUNC`.
int rc_wire_read_target(struct rc_str_in text, struct rc_wire_target *out);

/// Encodes a target. The text is also the path and query of the same request in plain S3.
int rc_wire_write_target(const struct rc_wire_target *target, struct rc_wire_target_text *out);

/// Decodes a session's token. An empty or all-zero one gives all zeros, and a DC token gives
/// `RC_E_ARG`.
int rc_wire_read_token(struct rc_str_in text, struct rc_wire_token *out);

/// Encodes a session's token, for a client that makes its own queue pairs.
int rc_wire_write_token(const struct rc_wire_token *token, struct rc_wire_token_text *out);

/// The CRC-64/NVME of `len` bytes, as FINAL carries it.
int rc_wire_checksum(const void *bytes, size_t len, uint64_t *out);

/// A request whose bytes are to move through a token.
typedef struct rc_wire_offer {
  /// sizeof(rc_wire_offer).
  size_t struct_size;
  /// `RC_TOKEN_V3` or `RC_TOKEN_DC`.
  uint32_t wire;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
  /// The name of the token's header, in lower case. Refuse the request unless it is signed.
  const char *header;
  /// The token, for `rc_token_req`. It points into the header's value.
  struct rc_str_in token;
  /// The length of the client's buffer, which is a PUT's size.
  uint64_t buffer_len;
} rc_wire_offer;

/// For a request that `rc_wire_route` declined: reads its token, if that is one to serve. `path`
/// must have its query. RC_E_DECLINED means that the decline stands. RC_E_ARG is for a token that
/// is malformed, empty or repeated, and for a PUT that also has a body.
int rc_wire_read_offer(struct rc_str_in method,
                       struct rc_str_in path,
                       const struct rc_wire_header *headers,
                       size_t count,
                       struct rc_wire_offer *out);

/// Writes the headers that tell a client of `wire` that `bytes` have moved. `code` is the reply's
/// HTTP status: 200, or 206 for a range. The reply has no body, and a failure has none of these.
int rc_wire_write_token_reply(uint32_t wire,
                              uint16_t code,
                              uint64_t bytes,
                              rc_wire_header_fn add,
                              void *ctx);

/// The HTTP status code for a status of `rc_wire_read_offer` or an `rc_token_*` call: 200 for
/// RC_OK, and 501 for RC_E_DECLINED, which also takes the headers of `rc_wire_write_decline`.
uint16_t rc_wire_token_http_code(int status);

/// The `Code` of the S3 error document for a status of `rc_wire_read_offer` or an `rc_token_*`
/// call; "" for RC_OK. It is static.
const char *rc_wire_token_error_name(int status);

// ==== 11. rc_client: the other end of sessions and tokens ========================================

/// The client's end of transfers to and from one region. You carry the control messages.
typedef struct rc_client rc_client;

/// One GET or PUT of a client's.
typedef struct rc_client_transfer rc_client_transfer;

/// A GET may have fewer bytes than were asked for, as when the gateway cuts it at the object's end.
/// The rest of its buffer is left alone, and the checksum covers the bytes that came.
#define RC_FINISH_ALLOW_SHORT 1

/// Makes a client for `region`, which stays in use until the client and its transfers are
/// destroyed. While a GET is connected its server can write anywhere in the region, so give servers
/// that do not trust each other a region each.
int rc_client_create(struct rc_device *device, struct rc_region *region, struct rc_client **out);

/// Gives the server's IP address or GID, so that later transfers take a port and a GID that
/// reach it. Without it, or with NULL, they take the least loaded port and its best GID. Either
/// way, a port on which a connected transfer has failed is passed over for a while.
int rc_client_set_server(struct rc_client *client, const char *address);

/// Gives up the handle. Its transfers go on.
void rc_client_destroy(struct rc_client *client);

/// Starts a transfer of `size` bytes at `region_offset`, and fills `prepare` with all but the
/// principal, the target and the object's offset. Its token lasts as long as the transfer.
int rc_client_begin(struct rc_client *client,
                    uint8_t op,
                    uint64_t region_offset,
                    uint64_t size,
                    struct rc_client_transfer **out,
                    struct rc_prepare_req *prepare);

/// Pairs with the server that sent `reply`, and fills `ready` with all but the principal. A GET's
/// bytes may arrive from now on, and a PUT's are on their way. `ready`'s session id lasts as long
/// as the transfer. A `server_qpn` of 0 takes the token's.
int rc_client_connect(struct rc_client_transfer *transfer,
                      const struct rc_prepare_resp *reply,
                      struct rc_ready_req *ready);

/// Checks the server's FINAL, and the bytes against `checksum` unless it is NULL or the region is
/// device memory, which the CPU cannot read. A count that is not the size gives RC_E_SHORT. A GET
/// waits up to `timeout_ms` (0 does not wait, and a negative time is for ever) for its own
/// completion and checks that. A PUT needs only a valid FINAL, since its acknowledgement may be
/// lost. Whatever it returns, the transfer is over and its bytes are yours again; except that an
/// outcome of RC_READY_BUSY gives RC_E_STATE and leaves it connected, for another READY.
int rc_client_finish(struct rc_client_transfer *transfer,
                     const struct rc_ready_resp *reply,
                     const uint64_t *checksum,
                     int timeout_ms);

/// `rc_client_finish` with `RC_FINISH_*` flags. After RC_OK, `bytes` is how many moved.
int rc_client_finish_ex(struct rc_client_transfer *transfer,
                        const struct rc_ready_resp *reply,
                        const uint64_t *checksum,
                        int timeout_ms,
                        uint32_t flags,
                        uint64_t *bytes);

/// `rc_client_finish_ex` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_CLIENT_FINISHED with `tag` arrives on `queue`.
int rc_client_finish_start(struct rc_client_transfer *transfer,
                           const struct rc_ready_resp *reply,
                           const uint64_t *checksum,
                           int timeout_ms,
                           uint32_t flags,
                           struct rc_queue *queue,
                           uint64_t tag);

/// Frees a transfer, first stopping it if it has not finished. After `rc_client_finish_start` it
/// only ends that call's wait, and the event says when the transfer has stopped.
void rc_client_transfer_destroy(struct rc_client_transfer *transfer);

/// Bytes of a client's region that a gateway can reach, for one S3 request.
typedef struct rc_client_token rc_client_token;

/// Lets whoever has the token write (for a GET) or read (for a PUT) `size` bytes at
/// `region_offset`, and nothing else, until it is finished or destroyed. `wire` is an `RC_TOKEN_*`
/// value. It registers those bytes, so it can block.
int rc_client_expose(struct rc_client *client,
                     uint32_t wire,
                     uint8_t op,
                     uint64_t region_offset,
                     uint64_t size,
                     struct rc_client_token **out);

/// Writes the header that carries the token. Sign it, and send the request with no body.
int rc_client_token_write(struct rc_client_token *token, rc_wire_header_fn add, void *ctx);

/// Takes the bytes back, and reads the reply, whose HTTP status is `code`. After RC_OK, `bytes` is
/// how many moved; only a DC GET may move fewer than were exposed. RC_E_DECLINED means that the
/// gateway wants plain HTTP; a GET's 2xx reply then has the object as its body.
int rc_client_token_finish(struct rc_client_token *token,
                           uint16_t code,
                           const struct rc_wire_header *headers,
                           size_t count,
                           uint64_t *bytes);

/// Frees a token, first taking its bytes back if it has not been finished.
void rc_client_token_destroy(struct rc_client_token *token);

// ==== 12. rc_table: sessions, for a gateway with its own verbs ===================================

/// Gives the time in milliseconds, and never goes back. It runs under no lock of ours.
typedef uint64_t (*rc_clock_fn)(void *ctx);

/// A table's settings.
typedef struct rc_table_opts {
  /// `sizeof` this struct.
  size_t struct_size;
  /// The clock of every deadline, and of the ring; NULL means `CLOCK_MONOTONIC_COARSE`.
  rc_clock_fn clock;
  /// Passed to the clock for as long as the table or its ring lives.
  void *clock_ctx;
  /// The most records and reservations that its ring holds together; 0 means 8 million.
  size_t ring_capacity;
  /// How long a record in its ring lasts; 0 means 60 s.
  uint64_t ring_lifetime_ms;
} rc_table_opts;

/// Sees one session, under a lock, and may change `session`. The strings in it last until the
/// visitor returns; one that you put there must last until `rc_table_with_session` does. Keep it
/// brief. Any `rc_table_*` call from inside it is refused with `RC_E_STATE`.
typedef void (*rc_table_visit_fn)(void *ctx,
                                  const struct rc_table_status *status,
                                  struct rc_table_session *session);

/// Is given a session's id, on the calling thread and under no lock. It may call the table.
typedef void (*rc_table_id_fn)(void *ctx, const char *id);

/// The sessions of a gateway that has its own verbs code, and their retired ring.
///
/// An id is 32 hex digits of either case; anything else gives `RC_E_ARG`, and an id that is not in
/// the table `RC_E_NO_SESSION`. A call that needs one state gives `RC_E_STALE` if the session is
/// Reaping, and `RC_E_STATE` if it is in another. A refused call changes nothing, unless its
/// comment says so.
typedef struct rc_table rc_table;

/// Makes an empty table. `opts` may be NULL.
int rc_table_create(const struct rc_table_opts *opts, struct rc_table **out);

/// Frees the table and forgets its sessions; their transport objects stay yours. No call on it
/// may be running.
void rc_table_destroy(struct rc_table *table);

/// Reads the table's clock.
int rc_table_now(const struct rc_table *table, uint64_t *now_ms);

/// Adds a Prepared session with one I/O reference, which is yours. `RC_E_DOUBLE`: the id is taken.
/// `RC_E_TRUNC`: a string is longer than `RC_TABLE_MAX_STRING`, and nothing is added.
int rc_table_insert(const struct rc_table *table,
                    struct rc_str_in id,
                    const struct rc_table_session *session);

/// Runs `visit` on a session, atomically. If it leaves a field out of range, none of its changes
/// are kept: the call gives `RC_E_TRUNC` for a string over `RC_TABLE_MAX_STRING`, or else
/// `RC_E_ARG`.
int rc_table_with_session(const struct rc_table *table,
                          struct rc_str_in id,
                          rc_table_visit_fn visit,
                          void *ctx);

/// Counts the sessions.
int rc_table_size(const struct rc_table *table, size_t *size);

/// Copies the ids, then calls `each` with them one by one, in no order.
int rc_table_ids(const struct rc_table *table, rc_table_id_fn each, void *ctx);

/// The reaper's pass, which costs only as much as what is due. It sends to Reaping each Prepared
/// or Transferring session at its client deadline, and each Publishing one at its send deadline.
/// An overdue publisher also loses its I/O reference, if that has been the only one since
/// publishing began, and its own release will then fail. A Completing session never expires.
///
/// Then it calls `each`, which may be NULL, for every session that it dealt with. It gives the
/// earliest deadline left, or `RC_NEVER`; a later call can set an earlier one.
int rc_table_expire(const struct rc_table *table,
                    rc_table_id_fn each,
                    void *ctx,
                    uint64_t *next_deadline_ms);

/// Makes a handle to the table's own ring, for all of `rc_ring_*`. Pass it to `rc_ring_destroy`,
/// before or after the table is gone.
int rc_table_ring(const struct rc_table *table, struct rc_ring **out);

/// Takes a slot in the table's ring before a QP is used, so that recording at its teardown cannot
/// fail. Spend the reservation once, on a record or on `rc_table_ring_unreserve`. It is never 0:
/// a full ring gives 0, and `RC_E_LIMIT`.
int rc_table_ring_reserve(const struct rc_table *table, uint64_t *reservation);

/// Gives a slot back unused to the table's ring. `RC_E_STALE`: the reservation is unknown or spent.
int rc_table_ring_unreserve(const struct rc_table *table, uint64_t reservation);

/// Spends a reservation to remember in the table's ring that a QP used one PSN. `RC_E_STALE`: the
/// reservation is unknown or spent.
int rc_table_ring_record(const struct rc_table *table,
                         uint64_t reservation,
                         uint32_t qpn,
                         uint32_t psn);

/// Frees the expired records of the table's ring, and counts them. Call it now and then: nothing
/// else gives their memory back.
int rc_table_ring_collect_expired(const struct rc_table *table, size_t *collected);

/// The session is waiting for READY.
#define RC_STATE_PREPARED 0
/// PREPARE's response is being sent.
#define RC_STATE_PUBLISHING 1
/// The bytes are moving.
#define RC_STATE_TRANSFERRING 2
/// The bytes have moved, and the last response is being sent.
#define RC_STATE_COMPLETING 3
/// The session has ended, and is waiting to be torn down.
#define RC_STATE_REAPING 4

/// The most bytes in a table session's target, owner or authorization.
#define RC_TABLE_MAX_STRING 65536

/// The gateway's side of a transfer. The table never reads through these pointers, or frees them.
typedef struct rc_table_transport {
  /// The queue pair.
  void *qp;
  /// The queue pair's completion queue.
  void *cq;
  /// The reference to the device. Release it when you destroy the QP: both are forgotten then.
  void *device;
  /// The staging buffer.
  void *staging;
  /// The staging buffer's memory region.
  void *staging_mr;
  /// The slot in the retired ring, or 0. It is yours to spend.
  uint64_t ring_reservation;
  /// The QP's number, or 0.
  uint32_t qpn;
  /// The QP's first PSN.
  uint32_t psn;
} rc_table_transport;

/// The client's side of a transfer.
typedef struct rc_table_endpoint {
  /// The client's QP number, or 0.
  uint32_t qpn;
  /// The QP's first PSN.
  uint32_t psn;
  /// The client's GID.
  uint8_t gid[16];
  /// The address of the client's buffer.
  uint64_t addr;
  /// The rkey of the client's buffer.
  uint32_t rkey;
} rc_table_endpoint;

/// The part of a session that you set, when you insert it or in a visitor.
typedef struct rc_table_session {
  /// `sizeof` this struct.
  size_t struct_size;
  /// `RC_OP_GET` or `RC_OP_PUT`.
  uint8_t op;
  /// Not 0 once READY may be claimed. `rc_table_finish_publishing` sets it.
  uint8_t published;
  /// The client's secret, which READY must repeat.
  uint32_t cookie;
  /// How many bytes move.
  uint64_t size;
  /// Where in the object the transfer starts.
  uint64_t offset;
  /// When a Prepared or Transferring session expires, on the table's clock. 0 means never.
  uint64_t client_deadline_ms;
  /// The object's name.
  struct rc_str_in target;
  /// Who may claim READY.
  struct rc_str_in owner;
  /// Any bytes of yours.
  struct rc_str_in authorization;
  /// The gateway's side.
  struct rc_table_transport transport;
  /// The client's side.
  struct rc_table_endpoint client;
  /// Anything of yours. The table never reads through it, or frees it.
  void *user_data;
} rc_table_session;

/// The part of a session that only the table's operations change. Fields may be added at its end.
typedef struct rc_table_status {
  /// 32 lowercase hex digits and a NUL.
  char id[33];
  /// An `RC_STATE_*` value.
  uint8_t state;
  /// 1 while a destroy is under way.
  uint8_t destroy_claimed;
  /// 1 once a destroy has failed.
  uint8_t poisoned;
  /// How many I/O references keep the session from being destroyed.
  uint32_t io_count;
  /// When the response being sent is overdue, on the table's clock. 0 means never.
  uint64_t send_deadline_ms;
} rc_table_status;

/// Moves a session from Prepared to Publishing, with a send deadline 5 s ahead.
int rc_table_begin_publishing(const struct rc_table *table, struct rc_str_in id);

/// Moves a session from Publishing to Prepared and published, and clears its send deadline. The
/// client has `prepare_ms` to send READY: with 0 the session is due at once, and with `RC_NEVER`
/// it never is.
int rc_table_finish_publishing(const struct rc_table *table,
                               struct rc_str_in id,
                               uint64_t prepare_ms);

/// Moves a session from Prepared to Transferring, with `execute_ms` to finish: with 0 it is due at
/// once, and with `RC_NEVER` it never is. If its client deadline has passed, it goes to Reaping
/// instead and the call gives `RC_E_STALE`.
int rc_table_begin_transferring(const struct rc_table *table,
                                struct rc_str_in id,
                                uint64_t execute_ms);

/// Checks a READY, begins transferring and takes an I/O reference for you, all atomically. The
/// session has `execute_ms` to finish: with 0 it is due at once, and with `RC_NEVER` it never is.
///
/// Refusals, in order: `RC_E_SESSION`, another owner; `RC_E_STATE`, it has had its READY or is not
/// published; `RC_E_STALE`, it is Reaping or late; `RC_E_SESSION`, another cookie, compared in
/// constant time. A READY whose only fault is being late also sends the session to Reaping.
int rc_table_claim_ready(const struct rc_table *table,
                         struct rc_str_in id,
                         struct rc_str_in owner,
                         uint32_t cookie,
                         uint64_t execute_ms);

/// Moves a session from Transferring to Completing, with a send deadline 5 s ahead. Your I/O
/// reference now belongs to completion, and expiry never drops it.
int rc_table_begin_completing(const struct rc_table *table, struct rc_str_in id);

/// Moves a session from Transferring back to Prepared, after a BUSY. The client has `prepare_ms` to
/// send READY again: with 0 the session is due at once, and with `RC_NEVER` it never is.
int rc_table_return_to_prepared(const struct rc_table *table,
                                struct rc_str_in id,
                                uint64_t prepare_ms);

/// Moves a session from any state to Reaping. `changed`, which may be NULL, is 0 if it was Reaping
/// already, or else 1.
int rc_table_to_reaping(const struct rc_table *table, struct rc_str_in id, int *changed);

/// Gives a session's `RC_STATE_*` value. An id that is not in the table reads as Reaping.
int rc_table_state_of(const struct rc_table *table, struct rc_str_in id, uint8_t *state);

/// Sleeps while a session is Publishing, then gives its `RC_STATE_*` value. An id that is not in
/// the table reads as Reaping. `deadline_ms` is a time on the table's clock, not a duration: at
/// that time the call gives `RC_OK` and Publishing. So 0 does not wait, and `RC_NEVER` waits for
/// ever.
int rc_table_await_not_publishing(const struct rc_table *table,
                                  struct rc_str_in id,
                                  uint64_t deadline_ms,
                                  uint8_t *state);

/// Takes an I/O reference, which keeps the session from being destroyed. `RC_E_STALE`: a destroy
/// is under way already.
int rc_table_acquire_io(const struct rc_table *table, struct rc_str_in id);

/// Returns an I/O reference. `left`, which may be NULL, is the new count. `RC_E_STATE`: it was 0.
int rc_table_release_io(const struct rc_table *table, struct rc_str_in id, uint32_t *left);

/// Claims the sole right to destroy a session's objects, and gives those that remain in
/// `transport`, which may be NULL. Follow it with `rc_table_commit_destroy`. `RC_E_STATE`: it is
/// not Reaping, or has I/O references. `RC_E_DOUBLE`: another destroy is under way.
int rc_table_claim_destroy(const struct rc_table *table,
                           struct rc_str_in id,
                           struct rc_table_transport *transport);

/// Ends a claimed destroy, and forgets each object that is gone; the device reference goes with
/// the QP. With no QP and no CQ left the session is erased, and its staging buffer may be freed.
/// Otherwise it is poisoned, to be claimed again. `erased`, which may be NULL, says which.
/// `RC_E_STATE`: no destroy is under way.
int rc_table_commit_destroy(const struct rc_table *table,
                            struct rc_str_in id,
                            int qp_gone,
                            int cq_gone,
                            int *erased);

/// Erases a session in any state. `RC_E_STATE`: it has a QP or a CQ.
int rc_table_erase(const struct rc_table *table, struct rc_str_in id);

// ==== 13. rc_ring: retired PSNs, for a gateway with its own verbs ================================

/// The deadline that never comes.
#define RC_NEVER 18446744073709551615ull

/// A ring's settings.
typedef struct rc_ring_opts {
  /// `sizeof` this struct.
  size_t struct_size;
  /// The most records and reservations together; 0 means 8 million. Memory follows use.
  size_t capacity;
  /// How long a record lasts; 0 means 60 s.
  uint64_t lifetime_ms;
  /// The clock; NULL means `CLOCK_MONOTONIC_COARSE`.
  rc_clock_fn clock;
  /// Passed to the clock for as long as the ring lives.
  void *clock_ctx;
} rc_ring_opts;

/// What a ring holds.
typedef struct rc_ring_counts {
  /// `sizeof` this struct.
  size_t struct_size;
  /// The most that `reserved` and `recorded` may add up to.
  size_t capacity;
  /// Reservations that are out.
  size_t reserved;
  /// Records that have not been collected, expired or not.
  size_t recorded;
  /// When the oldest record expires, or `RC_NEVER` if there is none.
  uint64_t next_expiry_ms;
} rc_ring_counts;

/// Remembers which PSNs each QP number used lately, so that you can keep a stale packet out of a
/// later session. It never forgets a record early.
typedef struct rc_ring rc_ring;

/// Makes an empty ring. `opts` may be NULL.
int rc_ring_create(const struct rc_ring_opts *opts, struct rc_ring **out);

/// Frees the handle. A table's ring lives until the table is gone too.
void rc_ring_destroy(struct rc_ring *ring);

/// Takes a slot before a QP is used, so that recording at its teardown cannot fail. Spend the
/// reservation once, on a record or on `rc_ring_unreserve`. It is never 0: a full ring gives 0,
/// and `RC_E_LIMIT`.
int rc_ring_reserve(const struct rc_ring *ring, uint64_t *reservation);

/// Gives a slot back unused. `RC_E_STALE`: the reservation is unknown or spent.
int rc_ring_unreserve(const struct rc_ring *ring, uint64_t reservation);

/// Spends a reservation to remember that a QP used one PSN. `RC_E_STALE`: the reservation is
/// unknown or spent.
int rc_ring_record(const struct rc_ring *ring, uint64_t reservation, uint32_t qpn, uint32_t psn);

/// Spends a reservation to remember that a QP used `count` PSNs from `first_psn` on. Runs wrap at
/// 24 bits, so a count of 2^24 or more means every PSN. `RC_E_ARG`: `count` is 0. `RC_E_STALE`:
/// the reservation is unknown or spent.
int rc_ring_record_run(const struct rc_ring *ring,
                       uint64_t reservation,
                       uint32_t qpn,
                       uint32_t first_psn,
                       uint32_t count);

/// Gives 1 if the PSN is in a record of that QP's that has not expired, or else 0.
int rc_ring_contains(const struct rc_ring *ring, uint32_t qpn, uint32_t psn, int *found);

/// Gives 1 if any of `count` PSNs from `first_psn` on is in a record of that QP's that has not
/// expired, or else 0. Runs wrap at 24 bits. `RC_E_ARG`: `count` is 0.
int rc_ring_contains_run(const struct rc_ring *ring,
                         uint32_t qpn,
                         uint32_t first_psn,
                         uint32_t count,
                         int *found);

/// Frees the records that have expired, at the cost of those alone, and counts them. Call it now
/// and then: nothing else gives their memory back.
int rc_ring_collect_expired(const struct rc_ring *ring, size_t *collected);

/// Says what the ring holds. Set `counts->struct_size` first.
int rc_ring_get_counts(const struct rc_ring *ring, struct rc_ring_counts *counts);

// ==== 14. rc_link and rc_listener: lasting connections ===========================================

/// The link may expose regions to its peer. It costs a protection domain.
#define RC_LINK_EXPOSES 1

/// The most bytes of credentials that a hello carries.
#define RC_MAX_CREDENTIALS 8192

/// One end of a lasting connection. An operation that starts with RC_OK completes exactly once, on
/// the link's queue and with the operation's tag; leave its memory alone until then. Every other
/// event has the link's tag.
typedef struct rc_link rc_link;

/// Any bytes. It may be (NULL, 0).
typedef struct rc_bytes {
  /// The first byte.
  const void *start;
  /// How many bytes.
  size_t len;
} rc_bytes;

/// The settings of one end of a link. A field that is 0 takes its default.
typedef struct rc_link_opts {
  /// sizeof(rc_link_opts).
  size_t struct_size;
  /// `RC_LINK_EXPOSES`, or 0.
  uint32_t flags;
  /// How long opening may take; 5,000 by default.
  uint32_t connect_timeout_ms;
  /// How long the peer may be silent. A dead peer ends the link within 1.25 times this; 10,000 by
  /// default, and at least 40.
  uint32_t peer_timeout_ms;
  /// How long posted work may take to drain after a cancel or a deadline, before the link is
  /// ended. By default it is 2,000, plus on a NIC the time in which a lost packet is sent again.
  uint32_t grace_ms;
  /// Bytes of the peer's messages held for one id; 4 MiB by default, and from 64 KiB to 1 GiB.
  /// All ids share four times as many.
  uint32_t message_window;
  /// Operations outstanding at once; 65,536 by default, and from 4 to 1,048,576.
  uint32_t max_operations;
  /// For the application at the accepting end to judge. They are not encrypted.
  struct rc_bytes credentials;
  /// If set, the peer's has, get and put come to the link's queue as `RC_EVENT_BATCH`.
  struct rc_block_server *block_server;
  /// Who the peer's batches are for, if there is a `block_server`.
  struct rc_principal_id principal;
  /// If set, the peer can reach whatever is exposed to this group. Then `rc_link_expose` and
  /// `rc_link_revoke` give RC_E_STATE, and so do their forms for a layout.
  struct rc_link_group *group;
  /// The most pairs of ports that the link uses; 16 by default, and at most 32.
  uint32_t max_ports;
  /// Sets of queue pairs on each pair of ports, so that reads and writes take several routes
  /// through the fabric; 1 by default. The ends agree on the smaller, and on at most 32 in all.
  uint32_t qps_per_port;
} rc_link_opts;

/// Starts to connect to the listener at `address`: "HOST:PORT", or "PORT" for loopback.
/// An IPv6 HOST goes in brackets. A listener that is busy is asked again until connect_timeout_ms.
/// `RC_EVENT_LINK_OPENED` follows if that works, and `RC_EVENT_LINK_CLOSED` whenever it ends.
///
/// With a NULL address, the hello comes as `RC_EVENT_GREETING`. Carry it to the peer's
/// `rc_listener_take_hello`, and the answer back to `rc_link_take_answer`. `opts` may be NULL.
int rc_link_create(struct rc_device *device,
                   struct rc_queue *queue,
                   const char *address,
                   const struct rc_link_opts *opts,
                   uint64_t tag,
                   struct rc_link **out);

/// Takes the answer to a hello that you carried. After a failure the link still waits for it.
int rc_link_take_answer(struct rc_link *link, struct rc_bytes answer);

/// Asks every operation with this tag to end; RC_E_STALE if there is none. Each still completes:
/// with RC_E_STALE, or with RC_OK if it finished first. Work that is posted drains within grace_ms,
/// or else the link ends.
int rc_link_cancel(struct rc_link *link, uint64_t tag);

/// Starts to close an open link. Both ends finish what is outstanding, and may receive and reply,
/// but start nothing else. `RC_EVENT_LINK_CLOSED` follows, with RC_OK only if nothing was lost.
/// After `timeout_ms` the link is ended by force: 0 is 30 s, and `RC_NEVER` is never.
int rc_link_close(struct rc_link *link, uint64_t timeout_ms);

/// Starts to end a link by force, in any state. It does nothing to one that has ended.
int rc_link_abort(struct rc_link *link);

/// Aborts the link and frees the handle; its last events still come. Before `RC_EVENT_LINK_CLOSED`
/// it waits for queue pairs to be destroyed, so on an event loop call it after that.
void rc_link_destroy(struct rc_link *link);

/// The operation was `rc_link_write`, or `rc_blocks_copy_peer` to the peer.
#define RC_OPERATION_WRITE 1
/// The operation was `rc_link_read`, or `rc_blocks_copy_peer` from the peer.
#define RC_OPERATION_READ 2
/// The operation was a message or a reply that wanted no reply.
#define RC_OPERATION_SEND 3
/// The operation was a message or a reply that wanted a reply.
#define RC_OPERATION_REQUEST 4
/// The operation was `rc_message_receive`.
#define RC_OPERATION_RECEIVE 5
/// The operation was `rc_blocks_copy`.
#define RC_OPERATION_COPY 6
/// The operation was `rc_batch_fetch`.
#define RC_OPERATION_FETCH 7
/// The operation was `rc_batch_answer`.
#define RC_OPERATION_ANSWER 8

/// How an operation ended.
typedef struct rc_completion {
  /// An `RC_OPERATION_*` value.
  uint32_t operation;
  /// An `RC_WC_*` value. A deadline shows as `RC_WC_RESP_TIMEOUT_ERR`, and any other failure that
  /// the device had no part in as `RC_WC_WR_FLUSH_ERR`.
  uint32_t work_status;
  /// How many of its bytes, from the first on, are known to have arrived. It is 0 for a fetch or
  /// an answer.
  uint64_t len;
  /// The `immediate` of a batch that has `notify`.
  uint32_t immediate;
  /// The reply to a request that succeeded, or else NULL. Its message is yours to destroy.
  const struct rc_message_info *reply;
} rc_completion;

/// What the two ends of a link agreed.
typedef struct rc_link_terms {
  /// The smaller of the two ends' MTUs.
  uint32_t mtu;
  /// How many of our reads are outstanding at once: 0 if the peer exposes nothing.
  uint32_t read_depth;
  /// Transfers are split into work requests of at most this many bytes.
  uint32_t max_request;
  /// The peer's `message_window`.
  uint32_t message_window;
} rc_link_terms;

/// Links whose peers trust each other. A region is exposed to the group with one registration, and
/// the peer of every link that names the group in its `rc_link_opts` can reach it.
typedef struct rc_link_group rc_link_group;

/// Makes a group, for links on `device`.
int rc_link_group_create(struct rc_device *device, struct rc_link_group **out);

/// Lets the peers of a group's links, present and future, reach all of a region until it is
/// revoked. Any of them can import the descriptor, whoever passes it on. It waits for a
/// registration; doing it again with the same access only gives the descriptor.
int rc_link_group_expose(struct rc_link_group *group,
                         struct rc_region *region,
                         uint32_t access,
                         struct rc_descriptor *descriptor);

/// Takes a region back from a group. After RC_OK no peer can touch it, and the link of one that
/// tries ends. It waits for a deregistration. A region that is not exposed gives RC_OK.
int rc_link_group_revoke(struct rc_link_group *group, struct rc_region *region);

/// Revokes all that is exposed to a group, and frees the handle. Its links stay open, unless a
/// device fails to deregister a region: then they end, so that no peer can touch it.
void rc_link_group_destroy(struct rc_link_group *group);

/// The listener opens no socket, and takes only what is given to `rc_listener_take_hello`.
#define RC_LISTENER_NO_SOCKET 1

/// Turns peers' hellos into `RC_EVENT_APPLICANT`, within limits.
typedef struct rc_listener rc_listener;

/// A peer that asks for a link. It costs no queue pair or buffer until it is accepted.
typedef struct rc_applicant rc_applicant;

/// A listener's limits. A field that is 0 takes its default.
typedef struct rc_listener_opts {
  /// sizeof(rc_listener_opts).
  size_t struct_size;
  /// `RC_LISTENER_NO_SOCKET`, or 0.
  uint32_t flags;
  /// Applicants that await your answer, and as many connections that await a hello; 128 by
  /// default. More peers are told to come back, which they do until their own connect_timeout_ms.
  uint32_t max_pending;
  /// Links that you accepted and that have not ended; 1,024 by default.
  uint32_t max_links;
  /// How long a connection may take to send a hello and be answered; 5,000 by default.
  uint32_t connect_timeout_ms;
} rc_listener_opts;

/// What is known of an applicant. It lasts until `rc_applicant_destroy`.
typedef struct rc_applicant_info {
  /// Yours, to answer and destroy.
  struct rc_applicant *applicant;
  /// The `credentials` of the peer's `rc_link_opts`.
  struct rc_bytes credentials;
  /// The "HOST:PORT" that the hello came from, or "" if you carried it.
  const char *address;
  /// The RDMA address that accepting will connect to, chosen from those that the peer offers.
  const char *gid;
} rc_applicant_info;

/// Listens on TCP at `address`: "HOST:PORT", or "PORT" for loopback. An IPv6 HOST goes in brackets.
/// Port 0 is any free port, and NULL is any free port on loopback. Applicants come on `queue` with
/// `tag`. A HOST that is a name is looked up before this returns. `opts` may be NULL.
int rc_listener_create(struct rc_device *device,
                       struct rc_queue *queue,
                       const char *address,
                       const struct rc_listener_opts *opts,
                       uint64_t tag,
                       struct rc_listener **out);

/// Gives the "HOST:PORT" that a listener is at, or RC_E_STATE if it has no socket. The text is
/// ours, and lasts as long as the listener.
int rc_listener_address(struct rc_listener *listener, const char **address);

/// Takes a hello that you carried. `RC_EVENT_APPLICANT` follows with `tag`, and once you have
/// answered it, so does `RC_EVENT_GREETING` with the bytes to carry back. At the listener's
/// max_pending or max_links it gives RC_E_LIMIT, and can be called again later.
int rc_listener_take_hello(struct rc_listener *listener, struct rc_bytes hello, uint64_t tag);

/// Frees a listener and its port, even if a forked child has the socket, and hangs up on peers that
/// have no answer yet. Open links carry on.
void rc_listener_destroy(struct rc_listener *listener);

/// Starts to open an applicant's link, on the listener's device, with its events on `queue`. After
/// a failure the applicant can still be refused. `opts` may be NULL.
int rc_applicant_accept(struct rc_applicant *applicant,
                        struct rc_queue *queue,
                        const struct rc_link_opts *opts,
                        uint64_t tag,
                        struct rc_link **out);

/// Refuses an applicant. Its link ends with RC_E_SESSION and the first 512 bytes of `reason`, which
/// may be NULL.
int rc_applicant_refuse(struct rc_applicant *applicant, const char *reason);

/// Frees an applicant, and refuses it if it has had no answer.
void rc_applicant_destroy(struct rc_applicant *applicant);

/// A message is eager up to 32 KiB, and goes by rendezvous above that. So does a smaller one that
/// has device memory, or if ids that nobody reads have kept the peer's windows full for 250 ms.
#define RC_MODE_AUTOMATIC 0
/// A message's data goes as soon as the peer's window has room, and the receiver's library holds
/// it.
#define RC_MODE_EAGER 1
/// A message's data goes when the receiver says where, with no copy if both ends use regions.
#define RC_MODE_RENDEZVOUS 2

/// The most bytes in a message's header.
#define RC_MAX_HEADER 1024

/// A message from a link's peer. It counts against its id's window until it is destroyed, and may
/// outlive its link.
typedef struct rc_message rc_message;

/// A piece of a message's data: any host memory, or part of a region. A device's memory must be
/// given as part of a region.
typedef struct rc_buffer {
  /// The first byte, if `region` is NULL.
  void *start;
  /// How many bytes.
  uint64_t len;
  /// The region, if `start` is NULL.
  struct rc_region *region;
  /// Bytes from the region's start.
  uint64_t offset;
} rc_buffer;

/// A message to send.
typedef struct rc_outgoing {
  /// sizeof(rc_outgoing).
  size_t struct_size;
  /// Messages with one id arrive in order.
  uint16_t id;
  /// An `RC_MODE_*` value.
  uint8_t mode;
  /// If not 0, the operation completes only with the peer's reply.
  uint8_t wants_reply;
  /// Copied at once. The receiver sees it before the data.
  struct rc_bytes header;
  /// The list is copied at once, and the bytes are in use until the operation completes.
  const struct rc_buffer *data;
  /// How many pieces.
  size_t data_count;
  /// The time allowed for the send and any reply; 0 is 30 s, and `RC_NEVER` is none.
  uint64_t timeout_ms;
} rc_outgoing;

/// What is known of a message. It lasts until `rc_message_destroy`.
typedef struct rc_message_info {
  /// Yours, to receive, reply to and destroy.
  struct rc_message *message;
  /// The tag of its link.
  uint64_t link_tag;
  /// The id that its sender gave it.
  uint16_t id;
  /// 1 if its sender is waiting for a reply.
  uint8_t wants_reply;
  /// The header that its sender gave it.
  struct rc_bytes header;
  /// Bytes of data in the message.
  uint64_t len;
  /// The data, if it came eagerly, or else NULL. It has no particular alignment.
  const void *data;
} rc_message_info;

/// Starts to send a message. It completes when the peer's library has it (eager), when the peer has
/// received it (rendezvous), or with the reply if it wants one. Data that the peer discards gives a
/// `len` of 0, and a receive that it ends part way gives RC_E_STALE, unless a reply is wanted.
int rc_link_send(struct rc_link *link, const struct rc_outgoing *message, uint64_t tag);

/// Sends a message that is all header, in order with the others of its id. It is not an operation:
/// it has no completion and no deadline, and arrives unless the link ends by force first. This is
/// the quickest way to send a few bytes. If too many are waiting for the peer it gives RC_E_LIMIT.
int rc_link_tell(struct rc_link *link, uint16_t id, struct rc_bytes header);

/// Starts to move a message's data into buffers, in order. If they are too short it gives
/// RC_E_SHORT, changes nothing, and can be tried again. `timeout_ms` is its deadline: 0 is 30 s,
/// and `RC_NEVER` is none. The message may be destroyed at once.
///
/// Device memory can take only a rendezvous in which both ends use regions alone and the sender has
/// at most 16 pieces. Any other message gives RC_E_ARG, and can still be received into host memory.
///
/// Data that is still with the sender gives RC_E_STATE once you have replied, and RC_E_STALE once
/// the link has ended. Eager data gives RC_E_STALE only after `RC_EVENT_LINK_CLOSED`, and can still
/// be read in place.
int rc_message_receive(struct rc_message *message,
                       const struct rc_buffer *into,
                       size_t count,
                       uint64_t timeout_ms,
                       uint64_t tag);

/// Starts to send the one reply that a message asks for, which completes as any message does. If
/// the message's data is still with its sender, call `rc_message_receive` first, or it is
/// discarded. If the reply fails unsent, so does the request. If the link has ended it gives
/// RC_E_STALE.
int rc_message_reply(struct rc_message *message, const struct rc_outgoing *reply, uint64_t tag);

/// Frees a message. Data that was not received is discarded, and a sender that is still waiting for
/// a reply is told that none will come.
void rc_message_destroy(struct rc_message *message);

/// What one end of a link has done since it was made, and what it holds now.
typedef struct rc_link_stats {
  /// sizeof(rc_link_stats).
  size_t struct_size;
  /// Operations that succeeded.
  uint64_t operations_done;
  /// Operations that failed, for any reason.
  uint64_t operations_failed;
  /// Operations that were still outstanding at their deadline.
  uint64_t deadlines_passed;
  /// Bytes known to have landed in the peer's regions.
  uint64_t bytes_written;
  /// Bytes read from the peer's regions.
  uint64_t bytes_read;
  /// The application's messages that have gone out, with tells and replies.
  uint64_t messages_sent;
  /// The peer's messages that have come.
  uint64_t messages_received;
  /// Bytes of data in our messages that are known to have arrived.
  uint64_t message_bytes_sent;
  /// Bytes of data in the peer's messages that have arrived.
  uint64_t message_bytes_received;
  /// Messages, notices and calls that had to wait for credit.
  uint64_t credit_waits;
  /// Operations outstanding now, and tells that wait: all that counts against max_operations.
  uint64_t operations_outstanding;
  /// What the peer's messages, notices and calls count for against our windows now.
  uint64_t held_bytes;
  /// Bytes of tells and control frames that await a packet now.
  uint64_t queued_bytes;
  /// Paths that carry work now. Each is a set of queue pairs on one pair of ports.
  uint64_t paths_open;
  /// Times that an open path failed, and its work moved to the others.
  uint64_t path_failures;
} rc_link_stats;

/// Gives a link's counters, open or not. Set `stats->struct_size` first.
int rc_link_get_stats(struct rc_link *link, struct rc_link_stats *stats);

/// What a listener has seen since it was made, and what it holds now.
typedef struct rc_listener_stats {
  /// sizeof(rc_listener_stats).
  size_t struct_size;
  /// Hellos that were shown to the application.
  uint64_t applicants;
  /// Applicants that were accepted.
  uint64_t accepted;
  /// Applicants that were refused, or destroyed with no answer.
  uint64_t refused;
  /// Times that a peer was told to come back, because of `max_pending`.
  uint64_t deferred;
  /// Peers that the listener refused by itself, or that hung up or timed out with no answer.
  uint64_t failed;
  /// Applicants that await an answer now.
  uint64_t pending;
  /// Links that were accepted and have not ended.
  uint64_t links;
} rc_listener_stats;

/// Gives a listener's counters. Set `stats->struct_size` first.
int rc_listener_get_stats(struct rc_listener *listener, struct rc_listener_stats *stats);

/// The peer may read an exposed region.
#define RC_ACCESS_READ 1
/// The peer may write an exposed region.
#define RC_ACCESS_WRITE 2

/// A region that a link's peer has exposed.
typedef struct rc_remote rc_remote;

/// What a peer needs to reach an exposed region. Send it by any means.
typedef struct rc_descriptor {
  /// The descriptor's encoding, which is the same on every machine.
  uint8_t bytes[34];
} rc_descriptor;

/// Pieces of your memory, and the one run of the peer's that they are written to or read from.
typedef struct rc_transfer {
  /// Your ranges, in order.
  const struct rc_range *local;
  /// How many ranges.
  size_t local_count;
  /// The peer's region.
  const struct rc_remote *remote;
  /// Where in it the run starts.
  uint64_t remote_offset;
} rc_transfer;

/// What may be added to a batch of reads or writes.
typedef struct rc_transfer_opts {
  /// sizeof(rc_transfer_opts).
  size_t struct_size;
  /// The time allowed; 0 is 30 s, and `RC_NEVER` is none.
  uint64_t timeout_ms;
  /// If not 0, the peer gets `RC_EVENT_LANDED` once all of the batch has landed. After reads, that
  /// tells it that its memory is free.
  uint32_t notify;
  /// Shown in the peer's `RC_EVENT_LANDED`.
  uint32_t immediate;
} rc_transfer_opts;

/// Lets the peer of an open link, and no other, reach all of a region until it is revoked or the
/// link ends. The link needs `RC_LINK_EXPOSES`. It waits for a registration, as `rc_region_create`
/// does; doing it again with the same access only gives the descriptor.
int rc_link_expose(struct rc_link *link,
                   struct rc_region *region,
                   uint32_t access,
                   struct rc_descriptor *descriptor);

/// Takes a region back from a link's peer. After RC_OK the peer cannot touch it, and the link ends
/// if it tries. It waits for a deregistration. A region that is not exposed gives RC_OK.
int rc_link_revoke(struct rc_link *link, struct rc_region *region);

/// Reads a descriptor that the peer made for this link, or for the group that its end is in. The
/// result is yours, for `rc_remote_destroy`.
int rc_link_import(struct rc_link *link, struct rc_bytes descriptor, struct rc_remote **out);

/// Gives the size of a peer's region.
int rc_remote_size(const struct rc_remote *remote, uint64_t *size);

/// Frees the handle on a peer's region. Operations that were started with it go on.
void rc_remote_destroy(struct rc_remote *remote);

/// Starts a batch of writes, of any number and size, with one completion. Its success means that
/// every byte has landed. `opts` may be NULL.
int rc_link_write(struct rc_link *link,
                  const struct rc_transfer *transfers,
                  size_t count,
                  const struct rc_transfer_opts *opts,
                  uint64_t tag);

/// Starts a batch of reads, of any number and size, with one completion. Its success means that
/// every byte is in your ranges. `opts` may be NULL.
int rc_link_read(struct rc_link *link,
                 const struct rc_transfer *transfers,
                 size_t count,
                 const struct rc_transfer_opts *opts,
                 uint64_t tag);

/// This and the other `RC_WC_*` values are those of `ibv_wc_status`.
#define RC_WC_SUCCESS 0
#define RC_WC_LOC_LEN_ERR 1
#define RC_WC_LOC_QP_OP_ERR 2
#define RC_WC_LOC_EEC_OP_ERR 3
#define RC_WC_LOC_PROT_ERR 4
#define RC_WC_WR_FLUSH_ERR 5
#define RC_WC_MW_BIND_ERR 6
#define RC_WC_BAD_RESP_ERR 7
#define RC_WC_LOC_ACCESS_ERR 8
#define RC_WC_REM_INV_REQ_ERR 9
#define RC_WC_REM_ACCESS_ERR 10
#define RC_WC_REM_OP_ERR 11
#define RC_WC_RETRY_EXC_ERR 12
#define RC_WC_RNR_RETRY_EXC_ERR 13
#define RC_WC_LOC_RDD_VIOL_ERR 14
#define RC_WC_REM_INV_RD_REQ_ERR 15
#define RC_WC_REM_ABORT_ERR 16
#define RC_WC_INV_EECN_ERR 17
#define RC_WC_INV_EEC_STATE_ERR 18
#define RC_WC_FATAL_ERR 19
#define RC_WC_RESP_TIMEOUT_ERR 20
#define RC_WC_GENERAL_ERR 21
#define RC_WC_TM_ERR 22
#define RC_WC_TM_RNDV_INCOMPLETE 23

/// The name that libibverbs gives an `RC_WC_*` value, or "unknown status". The text is static.
const char *rc_work_status_name(uint32_t work_status);

// ==== 15. rc_layout and rc_block_server: blocks by key ===========================================

/// A batch asks whether the gateway has each key.
#define RC_BLOCKS_HAS 1
/// A batch asks for each key's bytes, into a block.
#define RC_BLOCKS_GET 2
/// A batch asks that a block be stored under each key.
#define RC_BLOCKS_PUT 3

/// The key is there, its bytes have landed, or it is stored.
#define RC_KEY_DONE 0
/// The gateway says that it has no such key.
#define RC_KEY_MISSING 1
/// The gateway does not allow the key.
#define RC_KEY_DENIED 2
/// The key has no other verdict. A get's block may hold anything, and a put may or may not be
/// stored.
#define RC_KEY_FAILED 3

/// The most keys in a batch, and the most blocks in a copy.
#define RC_MAX_KEYS 16384
/// The most bytes in a key. A batch's keys have at most 2 MiB together.
#define RC_MAX_KEY_BYTES 1024

/// What may be added to a batch or a copy.
typedef struct rc_blocks_opts {
  /// sizeof(rc_blocks_opts).
  size_t struct_size;
  /// The time allowed; 0 is 30 s, and `RC_NEVER` is none. A local copy has none.
  uint64_t timeout_ms;
  /// The first layer that moves.
  uint32_t first_layer;
  /// How many layers move; 0 is all from the first on.
  uint32_t layer_count;
  /// If not 0, the peer gets `RC_EVENT_LANDED` once a copy to it or from it has landed.
  uint32_t notify;
  /// Shown in the peer's `RC_EVENT_LANDED`.
  uint32_t immediate;
} rc_blocks_opts;

/// What became of one key.
typedef struct rc_key_result {
  /// An `RC_KEY_*` value.
  uint32_t verdict;
  /// If it is done: the bytes stored, for a has, and otherwise the bytes moved.
  uint64_t size;
} rc_key_result;

/// How a batch ended. Nothing touches its blocks any more.
typedef struct rc_blocks_result {
  /// An `RC_BLOCKS_*` value.
  uint32_t verb;
  /// An `RC_WC_*` value. A deadline shows as `RC_WC_RESP_TIMEOUT_ERR`, and any other failure that
  /// the device had no part in as `RC_WC_WR_FLUSH_ERR`.
  uint32_t work_status;
  /// One for each key, in order. They are valid whatever the event's status.
  const struct rc_key_result *keys;
  /// How many keys.
  size_t count;
} rc_blocks_result;

/// Asks the link's gateway which keys it has. The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and
/// `rc_link_cancel` takes its tag. More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
int rc_blocks_has(struct rc_link *link,
                  const struct rc_bytes *keys,
                  size_t count,
                  const struct rc_blocks_opts *opts,
                  uint64_t tag);

/// Has the link's gateway write each key's bytes to the block whose id has the same index. The
/// layout must be exposed to the link with `RC_ACCESS_WRITE`.
///
/// The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and `rc_link_cancel` takes its tag.
/// More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
int rc_blocks_get(struct rc_link *link,
                  const struct rc_bytes *keys,
                  const struct rc_layout *layout,
                  const uint32_t *ids,
                  size_t count,
                  const struct rc_blocks_opts *opts,
                  uint64_t tag);

/// Has the link's gateway read each block, and store it under the key that has the same index. The
/// layout must be exposed to the link with `RC_ACCESS_READ`.
///
/// The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and `rc_link_cancel` takes its tag.
/// More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
int rc_blocks_put(struct rc_link *link,
                  const struct rc_bytes *keys,
                  const struct rc_layout *layout,
                  const uint32_t *ids,
                  size_t count,
                  const struct rc_blocks_opts *opts,
                  uint64_t tag);

/// Starts to copy blocks between two layouts of yours in host memory, on one of the device's
/// threads. It completes once, on `queue`. The layouts must match. If they are different shards,
/// the bytes that both hold are copied. `opts` may be NULL.
int rc_blocks_copy(struct rc_device *device,
                   struct rc_queue *queue,
                   const struct rc_layout *from,
                   const uint32_t *from_ids,
                   const struct rc_layout *to,
                   const uint32_t *to_ids,
                   size_t count,
                   const struct rc_blocks_opts *opts,
                   uint64_t tag);

/// Starts to copy blocks, in either direction, between a layout of yours and one that was imported
/// from the link's peer. It completes once, as a write or a read on the link. The layouts must
/// match. If they are different shards, the bytes that both hold are copied. `opts` may be NULL.
int rc_blocks_copy_peer(struct rc_link *link,
                        const struct rc_layout *from,
                        const uint32_t *from_ids,
                        const struct rc_layout *to,
                        const uint32_t *to_ids,
                        size_t count,
                        const struct rc_blocks_opts *opts,
                        uint64_t tag);

/// A batch of keys, to be answered in any order and from any thread. It may outlive its link.
typedef struct rc_batch rc_batch;

/// What a batch asks. It lasts until `rc_batch_destroy`. The fields after `count` are 0 for a has.
typedef struct rc_batch_info {
  /// Yours, to answer and destroy.
  struct rc_batch *batch;
  /// An `RC_BLOCKS_*` value.
  uint32_t verb;
  /// The `principal` of its link's `rc_link_opts`.
  struct rc_principal_id principal;
  /// A key's index is its place here.
  const struct rc_bytes *keys;
  /// How many keys.
  size_t count;
  /// Bytes in a whole block of the worker's.
  uint64_t block_bytes;
  /// Where in each block the layers that move start.
  uint64_t offset;
  /// Bytes in the layers that move.
  uint64_t len;
  /// Bytes in one layer.
  uint64_t layer_bytes;
  /// The `format` of the worker's layout.
  uint64_t format;
} rc_batch_info;

/// Your answer for one key.
typedef struct rc_answer {
  /// The key's place in the batch.
  uint32_t index;
  /// An `RC_KEY_*` value.
  uint32_t verdict;
  /// For a has that is done, the object's size. For a get from staging, the bytes that you
  /// staged.
  uint64_t size;
  /// For a get that is done, the object's bytes from the batch's `offset` on, at most `len` of
  /// them. With a NULL region they come from the key's staging buffer.
  struct rc_range source;
} rc_answer;

/// Where one key of a put is fetched to.
typedef struct rc_fetch {
  /// The key's place in the batch.
  uint32_t index;
  /// Room for the batch's `len` bytes. With a NULL region they go to a staging buffer.
  struct rc_range into;
} rc_fetch;

/// Lends a key's staging buffer of the batch's `len` bytes, until you answer the key or destroy the
/// batch. For a get, fill it; it gives RC_E_LIMIT at a limit, and waits for a registration if the
/// pool has no buffer ready. For a put it gives RC_E_STATE until the bytes have been fetched whole.
int rc_batch_staging(struct rc_batch *batch, uint32_t index, void **bytes);

/// Starts to read the bytes of some of a put's keys. If it completes with RC_OK they are whole:
/// store them, then answer. Otherwise those keys have failed, and what was read must not be used.
/// A range shorter than the batch's `len` gives RC_E_SHORT. Staging gives RC_E_LIMIT at a limit,
/// and waits for a registration if the pool has no buffer ready. After the link's
/// `RC_EVENT_LINK_CLOSED` it gives RC_E_STALE. A refusal changes nothing.
int rc_batch_fetch(struct rc_batch *batch,
                   const struct rc_fetch *fetches,
                   size_t count,
                   uint64_t tag);

/// Answers some keys, each once. It completes on the link's queue when their sources are free; a
/// failure there means that the worker did not get every answer. RC_OK means that they were sent: a
/// worker that has given up a put may no longer be waiting. After the link's `RC_EVENT_LINK_CLOSED`
/// it gives RC_E_STALE. A refusal changes nothing.
int rc_batch_answer(struct rc_batch *batch,
                    const struct rc_answer *answers,
                    size_t count,
                    uint64_t tag);

/// Frees a batch, and fails the keys that have no answer. Answers that are under way go on.
void rc_batch_destroy(struct rc_batch *batch);

/// Blocks of one shape, in your memory or a peer's.
typedef struct rc_layout rc_layout;

/// How a layout is divided. Two layouts match if they have the same `layers`, `format` and `rows`,
/// and the same `layer_bytes` times `shards`.
typedef struct rc_layout_shape {
  /// sizeof(rc_layout_shape).
  size_t struct_size;
  /// How many blocks there are. Their ids count from 0.
  uint32_t blocks;
  /// Layers in each; 1 by default, and at most 4,096.
  uint32_t layers;
  /// Bytes in one layer of one block.
  uint64_t layer_bytes;
  /// Your own name for what the bytes mean, such as a type and a model.
  uint64_t format;
  /// Bytes from the start of one block to that of the next, in each range. By default there is no
  /// gap between them.
  uint64_t block_stride;
  /// A whole layer is this many rows, which tensor parallelism cuts alike; 1 by default. For a
  /// layer of [2][tokens][heads][head size] that is split by heads, it is twice the tokens.
  uint32_t rows;
  /// Each row is cut into this many equal pieces; 1 by default. `layer_bytes` counts only the
  /// pieces that this layout holds.
  uint32_t shards;
  /// The piece of each row that this layout holds, from 0.
  uint32_t shard;
  /// Must be 0.
  uint32_t reserved;
} rc_layout_shape;

/// Describes your memory. With one range, each block is contiguous and holds its layers in order.
/// With one for each layer, each range holds that layer of every block. The regions are in use
/// until the layout is destroyed. A range that is too short gives RC_E_SHORT.
int rc_layout_create(const struct rc_layout_shape *shape,
                     const struct rc_range *ranges,
                     size_t count,
                     struct rc_layout **out);

/// Gives a layout's shape. Its `block_stride` is 0 if it was left to the default.
int rc_layout_get_shape(const struct rc_layout *layout, struct rc_layout_shape *shape);

/// Lets the peer of an open link reach all of each of a layout's regions, not only the layout's
/// ranges, until they are revoked or the link ends. `access` is `RC_ACCESS_READ`, `RC_ACCESS_WRITE`
/// or both, and the link needs `RC_LINK_EXPOSES`. It waits for each registration, and a failure
/// exposes nothing new.
int rc_layout_expose(const struct rc_layout *layout, struct rc_link *link, uint32_t access);

/// Takes each of a layout's regions back from a link's peer. After RC_OK the peer cannot touch
/// them, and the link ends if it tries. It waits for each deregistration.
int rc_layout_revoke(const struct rc_layout *layout, struct rc_link *link);

/// Writes a layout's metadata, and gives its length. With a link that it is exposed to, the peer
/// can copy to and from it; with NULL there is only its shape. A `capacity` of 0 only gives the
/// length. Any other that is too short gives RC_E_SHORT, and changes nothing.
int rc_layout_export(const struct rc_layout *layout,
                     struct rc_link *link,
                     void *bytes,
                     size_t capacity,
                     size_t *len);

/// Lets the peers of a group's links reach all of each of a layout's regions, not only the layout's
/// ranges, until they are revoked. `access` is `RC_ACCESS_READ`, `RC_ACCESS_WRITE` or both. It waits
/// for each registration, and a failure exposes nothing new.
int rc_layout_expose_to_group(const struct rc_layout *layout,
                              struct rc_link_group *group,
                              uint32_t access);

/// Takes each of a layout's regions back from a group. After RC_OK no peer can touch them, and the
/// link of one that tries ends. It waits for each deregistration.
int rc_layout_revoke_from_group(const struct rc_layout *layout, struct rc_link_group *group);

/// Writes the metadata of a layout that is exposed to a group, and gives its length. The peer of
/// any of the group's links can import it, whoever passes it on. A `capacity` of 0 only gives the
/// length. Any other that is too short gives RC_E_TRUNC, and changes nothing.
int rc_layout_export_to_group(const struct rc_layout *layout,
                              struct rc_link_group *group,
                              void *bytes,
                              size_t capacity,
                              size_t *len);

/// Reads a peer's metadata. Unless `like` is NULL, a layout that does not match it gives RC_E_ARG,
/// naming the field.
int rc_layout_import(struct rc_bytes metadata,
                     const struct rc_layout *like,
                     struct rc_layout **out);

/// Frees a layout. Operations that were started with it go on, and what is exposed stays so.
void rc_layout_destroy(struct rc_layout *layout);

/// Serves blocks on each link whose `rc_link_opts` name it, and keeps their staging within limits.
typedef struct rc_block_server rc_block_server;

/// A block server's limits on staging. A field that is 0 takes its default. A buffer counts as
/// whole pages, rounded up by at most a quarter.
typedef struct rc_block_server_opts {
  /// sizeof(rc_block_server_opts).
  size_t struct_size;
  /// For everyone together; 1 GiB by default.
  uint64_t max_staging_bytes;
  /// For each principal; 256 MiB by default.
  uint64_t max_user_staging_bytes;
} rc_block_server_opts;

/// What a block server has done on all its links.
typedef struct rc_block_server_stats {
  /// sizeof(rc_block_server_stats).
  size_t struct_size;
  /// Batches that came as `RC_EVENT_BATCH`.
  uint64_t batches;
  /// Batches that their worker gave up, at a cancel or a deadline.
  uint64_t batches_abandoned;
  /// Requests that were malformed.
  uint64_t bad_requests;
  /// Keys by verdict, indexed by `RC_KEY_*`.
  uint64_t keys[4];
  /// Bytes of the keys of gets that were done.
  uint64_t get_bytes;
  /// Bytes of the keys of puts that were done.
  uint64_t put_bytes;
  /// Times that staging gave RC_E_LIMIT.
  uint64_t staging_refusals;
} rc_block_server_stats;

/// Makes a block server for links on `device`. `opts` may be NULL.
int rc_block_server_create(struct rc_device *device,
                           const struct rc_block_server_opts *opts,
                           struct rc_block_server **out);

/// Gives a principal a staging limit of its own, or with NULL the common one again. A lower limit
/// frees nothing that is in use.
int rc_block_server_set_limit(struct rc_block_server *server,
                              struct rc_principal_id principal,
                              const uint64_t *staging_bytes);

/// Gives the bytes of staging that are in use.
int rc_block_server_staged_bytes(struct rc_block_server *server, uint64_t *bytes);

/// Gives a block server's counters. Set `stats->struct_size` first.
int rc_block_server_get_stats(struct rc_block_server *server, struct rc_block_server_stats *stats);

/// Gives up the handle on a block server. Links that use it go on being served.
void rc_block_server_destroy(struct rc_block_server *server);

#ifdef __cplusplus
}
#endif

#endif
