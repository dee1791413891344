//! The events that arrive on an `rc_queue`.

use std::ffi::{c_char, c_int};
use std::ptr;

use super::contract::{rc_prepare_resp, rc_principal_id, rc_ready_resp};

/// The result of `rc_prepare_start`, in `detail.prepared`.
pub const RC_EVENT_PREPARED: u32 = 1;
/// The result of `rc_ready_start`, in `detail.ready`.
pub const RC_EVENT_READY: u32 = 2;
/// A session has ended and its source ranges are free, in `detail.ended`.
pub const RC_EVENT_SESSION_ENDED: u32 = 3;

/// The bytes arrived and the gateway finished the session.
pub const RC_END_DONE: u32 = 0;
/// It was cancelled, or the gateway gave it up.
pub const RC_END_CANCELLED: u32 = 1;
/// No READY came in time.
pub const RC_END_EXPIRED: u32 = 2;
/// The server was drained or destroyed.
pub const RC_END_SHUT_DOWN: u32 = 3;
/// The transfer ran out of time.
pub const RC_END_TIMED_OUT: u32 = 4;
/// The client's write had the wrong cookie or length.
pub const RC_END_VERIFY_FAILED: u32 = 5;
/// A verb or a completion failed.
pub const RC_END_WIRE_FAILED: u32 = 6;

/// How a session ended.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_session_end {
    /// 32 hex digits and a NUL.
    pub session_id: [c_char; 33],
    /// Its owner.
    pub principal: rc_principal_id,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
    /// An `RC_END_*` value.
    pub reason: u32,
    /// The bytes transferred.
    pub bytes: u64,
}

/// The member that an event's kind names.
#[repr(C)]
#[derive(Clone, Copy)]
pub union rc_event_detail {
    /// NULL unless the status is RC_OK.
    pub prepared: *const rc_prepare_resp,
    /// NULL unless the status is RC_OK.
    pub ready: *const rc_ready_resp,
    /// Never NULL.
    pub ended: *const rc_session_end,
}

/// Something that has happened. What it points to lasts until the queue's next wait.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_event {
    /// An `RC_EVENT_*` value.
    pub kind: u32,
    /// What the blocking form of the call would have returned.
    pub status: c_int,
    /// Yours, as you gave it.
    pub tag: u64,
    /// What `rc_last_error` would have said, or "".
    pub message: *const c_char,
    /// Chosen by `kind`.
    pub detail: rc_event_detail,
}

/// The owned form of an `rc_event_detail`.
pub(super) enum Detail {
    Prepared(Option<Box<rc_prepare_resp>>),
    Ready(Option<Box<rc_ready_resp>>),
    Ended(Box<rc_session_end>),
}

impl Detail {
    pub fn lend(&self) -> (u32, rc_event_detail) {
        fn or_null<T>(boxed: &Option<Box<T>>) -> *const T {
            boxed.as_deref().map_or(ptr::null(), ptr::from_ref)
        }
        match self {
            Self::Prepared(it) => (RC_EVENT_PREPARED, rc_event_detail { prepared: or_null(it) }),
            Self::Ready(it) => (RC_EVENT_READY, rc_event_detail { ready: or_null(it) }),
            Self::Ended(it) => (RC_EVENT_SESSION_ENDED, rc_event_detail { ended: &**it }),
        }
    }
}
