//! The types and constants that versitygw's binding compiles against. Their layouts are fixed.

use std::ffi::{c_char, c_int, c_void};

/// The object moves from the gateway to the client.
pub const RC_OP_GET: u8 = 0;
/// The object moves from the client to the gateway.
pub const RC_OP_PUT: u8 = 1;

/// The bytes arrived.
pub const RC_READY_OK: c_int = 0;
/// The client did not take a GET's write. The session is prepared again, for another READY.
pub const RC_READY_BUSY: c_int = 1;
/// A deadline passed.
pub const RC_READY_TIMEOUT: c_int = 2;
/// The client's write had the wrong cookie or length.
pub const RC_READY_VERIFY_FAIL: c_int = 3;
/// A verb or a completion failed.
pub const RC_READY_WIRE_FAIL: c_int = 4;

/// Set in a snapshot's state when the session is ending but still pinned.
pub const RC_SNAPSHOT_REAP_PENDING: u8 = 0x80;

/// A string with no NUL at its end. It may be (NULL, 0). We copy what we keep.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_str_in {
    /// The first byte.
    pub ptr: *const c_char,
    /// The string's length in bytes.
    pub len: u32,
}

/// Who a request is for: any 32 bytes that the gateway derives from its credentials.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_principal_id {
    /// Compared whole, and never logged.
    pub id: [u8; 32],
}

/// Names an `rc_staging_lease` or an `rc_put_view` until it is handed back.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_handle {
    /// Opaque.
    pub session_epoch: u64,
    /// Opaque, and never 0.
    pub nonce: u64,
}

/// A server's device and limits. A limit of 0 refuses everything, unless its comment says
/// otherwise.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_device_opts {
    /// Picks the device by an IP address, a GID, or a prefix of a GID's first four bytes such as
    /// "fe:80:0:0". The first GID that it matches is the only one used, unless gid_index or the gid
    /// setting names another that it matches. It overrides RCGATE_DEVICES. May be NULL.
    pub gid_hint: *const c_char,
    /// Picks the device by name, or several as the "devices" setting does, and wins over the hint.
    /// "soft" is the software device. With neither, RCGATE_DEVICES picks, or else the first device
    /// with an active port is taken. May be NULL.
    pub dev_name: *const c_char,
    /// For a device that is named with no port. 0 means 1.
    pub port: u8,
    /// A slot in the GID table. With 0, a GID is chosen to suit each peer, unless `gid_hint`,
    /// RCGATE_GID or RCGATE_GID_INDEX names one.
    pub gid_index: c_int,
    /// Sessions in all.
    pub max_sessions: u32,
    /// Sessions for each principal.
    pub max_user_sessions: u32,
    /// Staged bytes in all. Pooled buffers keep to this too.
    pub max_staging_bytes: u64,
    /// Staged bytes for each principal.
    pub max_user_staging_bytes: u64,
    /// Queue pairs in all; a session takes one.
    pub max_qps: u32,
    /// Queue pairs for each principal; 0 means no limit.
    pub max_user_qps: u32,
    /// Time from PREPARE to READY. Here 0 means no timer.
    pub t_prep_ms: u64,
    /// Time for the transfer. Here 0 is no time at all: every transfer fails.
    pub t_exec_ms: u64,
    /// Transfers at once; 0 means 64.
    pub max_ready_slots: u32,
    /// Slots for `rc_try_acquire_stage`; 0 means 32.
    pub max_stage_slots: u32,
}

/// A client's PREPARE.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_prepare_req {
    /// Who will own the session.
    pub principal: rc_principal_id,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
    /// Up to 2047 bytes, kept as they are for `rc_session_info`.
    pub target: rc_str_in,
    /// Where in the object the range starts. With `size` it must fit an `int64_t`.
    pub offset: u64,
    /// 1 to 2^31-1 bytes.
    pub size: u64,
    /// The PSN of the client's first packet.
    pub client_psn: u32,
    /// The client's secret for this session, which is also the write's immediate.
    pub cookie: u32,
    /// The client's address. Empty or all zeros means this adapter's own.
    pub client_token: rc_str_in,
}

/// The reply to a PREPARE.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_prepare_resp {
    /// The session's id: 32 lowercase hex digits and a NUL.
    pub session_id: [c_char; 33],
    /// The length of `session_id`: 32.
    pub session_len: u32,
    /// The server's queue pair.
    pub server_qpn: u32,
    /// The PSN of the server's first packet.
    pub server_psn: u32,
    /// Where a PUT is written; 0 for a GET.
    pub staging_addr: u64,
    /// The rkey for `staging_addr`; 0 for a GET.
    pub staging_rkey: u32,
    /// The server's address, with no NUL.
    pub reply_token: [c_char; 88],
    /// The length of `reply_token`: 88.
    pub reply_len: u32,
}

/// A session's buffer, lent to the gateway to fill.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_staging_lease {
    /// The buffer, valid until `rc_finish_staging`.
    pub buf: *mut u8,
    /// The session's size.
    pub capacity: usize,
    /// The only field that `rc_finish_staging` reads.
    pub handle: rc_handle,
}

/// A completed PUT's bytes, which the client can no longer change.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_put_view {
    /// The only field that `rc_finish_put` reads.
    pub handle: rc_handle,
    /// The bytes, valid until `rc_finish_put`.
    pub buf: *const u8,
    /// The session's size.
    pub len: usize,
}

/// A client's READY.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_ready_req {
    /// Who is asking, which must be the session's owner.
    pub principal: rc_principal_id,
    /// The id in the reply to PREPARE.
    pub session_id: rc_str_in,
    /// The cookie, which must be the one in PREPARE.
    pub cookie: u32,
    /// The client's queue pair, whatever its token said.
    pub client_qpn: u32,
    /// Where a GET is written; 0 takes the token's.
    pub client_mr_addr: u64,
    /// The rkey for `client_mr_addr`; 0 takes the token's.
    pub client_mr_rkey: u32,
}

/// The reply to a READY, called FINAL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_ready_resp {
    /// The session's size, or 0 if the outcome is BUSY.
    pub bytes_transferred: u64,
    /// The session's cookie.
    pub cookie_echo: u32,
    /// `RC_READY_OK` or `RC_READY_BUSY`.
    pub outcome: i32,
    /// The etag that was staged, with a NUL.
    pub etag: [c_char; 128],
    /// The length of `etag`.
    pub etag_len: u32,
    /// The version id that was staged, with a NUL.
    pub version_id: [c_char; 128],
    /// The length of `version_id`.
    pub version_len: u32,
}

/// What a session is for.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_session_info_resp {
    /// PREPARE's target, byte for byte, with a NUL.
    pub target: [c_char; 2048],
    /// The length of `target`.
    pub target_len: u32,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
}

/// One session, for an operator's listing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_session_snapshot {
    /// 32 hex digits and a NUL.
    pub session_id: [c_char; 33],
    /// "GET" or "PUT".
    pub op: [c_char; 4],
    /// PREPARE's target, byte for byte, with a NUL.
    pub target: [c_char; 2048],
    /// The length of `target`.
    pub target_len: u32,
    /// 0 prepared, 1 publishing, 2 transferring, 3 completing or 4 reaping, perhaps with
    /// `RC_SNAPSHOT_REAP_PENDING`.
    pub state: u8,
    /// Time since PREPARE.
    pub age_ms: u64,
    /// The staging quota that it holds.
    pub staging_bytes: u64,
}

/// Takes a log line. Level 0 is an error or the start-up line, 1 a warning or notice, and 2 debug.
pub type rc_log_fn = Option<
    unsafe extern "C" fn(
        ctx: *mut c_void,
        level: c_int,
        msg: *const c_char,
        file: *const c_char,
        line: c_int,
    ),
>;

/// Learns of a session's end, with an `RC_READY_*` outcome and the bytes transferred.
pub type rc_terminal_fn =
    Option<unsafe extern "C" fn(ctx: *mut c_void, id: *const c_char, outcome: c_int, bytes: u64)>;

/// Takes one session's record, which lasts until it returns.
pub type rc_snapshot_cb =
    Option<unsafe extern "C" fn(record: *const rc_session_snapshot, ctx: *mut c_void)>;
