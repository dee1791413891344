//! The events that arrive on an `rc_queue`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::blocks::batch::{rc_batch, rc_batch_info};
use super::blocks::{rc_blocks_result, rc_key_result};
use super::contract::{rc_prepare_resp, rc_principal_id, rc_ready_resp};
use super::link::completion::{rc_completion, rc_link_terms};
use super::link::listener::{rc_applicant, rc_applicant_info};
use super::link::message::{rc_message, rc_message_info};
use super::link::rc_bytes;
use super::pointers::Gift;
use crate::link::Notice;

/// The result of `rc_prepare_start`, in `detail.prepared`.
pub const RC_EVENT_PREPARED: u32 = 1;
/// The result of `rc_ready_start`, in `detail.ready`.
pub const RC_EVENT_READY: u32 = 2;
/// A session has ended and its source ranges are free, in `detail.ended`.
pub const RC_EVENT_SESSION_ENDED: u32 = 3;
/// A peer asks a listener for a link, in `detail.applicant`. The applicant is yours to destroy.
pub const RC_EVENT_APPLICANT: u32 = 4;
/// Bytes for you to carry to the peer, in `detail.greeting`.
pub const RC_EVENT_GREETING: u32 = 5;
/// A link is ready for work, in `detail.opened`.
pub const RC_EVENT_LINK_OPENED: u32 = 6;
/// A link has ended, with RC_OK if both ends finished their work. Its operations have completed, it
/// holds none of your memory, and no event of its follows. It never comes in the same
/// `rc_queue_wait` as the link's messages or batches, so you can still act on those.
pub const RC_EVENT_LINK_CLOSED: u32 = 7;
/// An operation has ended and its memory is free, in `detail.completion`.
pub const RC_EVENT_COMPLETED: u32 = 8;
/// A link's peer says that a batch of its writes or reads has landed, in `detail.completion`, whose
/// `operation` says which.
pub const RC_EVENT_LANDED: u32 = 9;
/// A message has come, in `detail.message`. The message is yours to destroy.
pub const RC_EVENT_MESSAGE: u32 = 10;
/// The result of `rc_blocks_has`, `rc_blocks_get` or `rc_blocks_put`, in `detail.blocks`.
pub const RC_EVENT_BLOCKS_DONE: u32 = 11;
/// A link's peer has sent a batch of keys to a block server, in `detail.batch`. The batch is yours
/// to destroy.
pub const RC_EVENT_BATCH: u32 = 12;
/// The result of an `rc_token_*_start` call. For a borrow, the buffer is in `detail.buffer`.
pub const RC_EVENT_TOKEN: u32 = 13;
/// The result of `rc_session_write_start`. Its windows' memory is free.
pub const RC_EVENT_WRITTEN: u32 = 14;
/// A session has ended while you hold its lease, in `detail.ended`: stop reading, and hand the
/// lease back. Only for RC_PREPARE_REPORT_ABORT.
pub const RC_EVENT_SESSION_ABORTED: u32 = 15;
/// The result of `rc_client_finish_start`, in `detail.bytes`. The transfer's bytes are yours again.
pub const RC_EVENT_CLIENT_FINISHED: u32 = 16;

/// The bytes arrived and the gateway finished the session.
pub const RC_END_DONE: u32 = 0;
/// The session was cancelled, or the gateway gave it up.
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
    /// The session's owner.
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
    /// For RC_EVENT_PREPARED; NULL unless the status is RC_OK.
    pub prepared: *const rc_prepare_resp,
    /// For RC_EVENT_READY; NULL unless the status is RC_OK.
    pub ready: *const rc_ready_resp,
    /// For RC_EVENT_SESSION_ENDED and RC_EVENT_SESSION_ABORTED; never NULL.
    pub ended: *const rc_session_end,
    /// For RC_EVENT_APPLICANT; never NULL.
    pub applicant: *const rc_applicant_info,
    /// For RC_EVENT_GREETING; never NULL.
    pub greeting: *const rc_bytes,
    /// For RC_EVENT_LINK_OPENED; never NULL.
    pub opened: *const rc_link_terms,
    /// For RC_EVENT_COMPLETED and RC_EVENT_LANDED; never NULL.
    pub completion: *const rc_completion,
    /// For RC_EVENT_MESSAGE; never NULL.
    pub message: *const rc_message_info,
    /// For RC_EVENT_BLOCKS_DONE; never NULL.
    pub blocks: *const rc_blocks_result,
    /// For RC_EVENT_BATCH; never NULL.
    pub batch: *const rc_batch_info,
    /// For RC_EVENT_TOKEN: the buffer that `rc_token_borrow_start` has lent, or else NULL.
    pub buffer: *mut c_void,
    /// For RC_EVENT_CLIENT_FINISHED: how many bytes moved; 0 unless the status is RC_OK.
    pub bytes: u64,
}

/// Something that has happened. What it points to lasts until the queue's next wait, or if it
/// describes a handle, as long as the handle.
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
    Applicant(Gift<rc_applicant>),
    Greeting {
        lent: rc_bytes,
        _bytes: Vec<u8>,
    },
    Opened(rc_link_terms),
    Closed,
    Completed(rc_completion, Option<Gift<rc_message>>),
    Landed {
        lent: rc_completion,
        _credit: Box<Notice>,
    },
    Message(Gift<rc_message>),
    BlocksDone {
        lent: rc_blocks_result,
        _keys: Vec<rc_key_result>,
    },
    Batch(Gift<rc_batch>),
    /// The address of a buffer that its transfer owns, or 0.
    Token(usize),
    Written,
    Aborted(Box<rc_session_end>),
    ClientFinished(u64),
}

// SAFETY: every pointer in one leads to memory that it owns, and the handles may change threads.
unsafe impl Send for Detail {}

impl Detail {
    /// The same kind of session event, for a call that failed.
    pub(super) fn without_reply(&self) -> Self {
        if let Self::Prepared(_) = self { Self::Prepared(None) } else { Self::Ready(None) }
    }
    /// Call it once: any handle is C's from then on.
    pub(super) fn lend(&self) -> (u32, rc_event_detail) {
        fn or_null<T>(boxed: &Option<Box<T>>) -> *const T {
            boxed.as_deref().map_or(ptr::null(), ptr::from_ref)
        }
        match self {
            Self::Prepared(it) => (RC_EVENT_PREPARED, rc_event_detail { prepared: or_null(it) }),
            Self::Ready(it) => (RC_EVENT_READY, rc_event_detail { ready: or_null(it) }),
            Self::Ended(it) => (RC_EVENT_SESSION_ENDED, rc_event_detail { ended: &**it }),
            Self::Aborted(it) => (RC_EVENT_SESSION_ABORTED, rc_event_detail { ended: &**it }),
            Self::Written => (RC_EVENT_WRITTEN, rc_event_detail { bytes: 0 }),
            Self::ClientFinished(it) => (RC_EVENT_CLIENT_FINISHED, rc_event_detail { bytes: *it }),
            Self::Applicant(it) => {
                (RC_EVENT_APPLICANT, rc_event_detail { applicant: it.give(|it| &it.info) })
            }
            Self::Greeting { lent, .. } => (RC_EVENT_GREETING, rc_event_detail { greeting: lent }),
            Self::Opened(it) => (RC_EVENT_LINK_OPENED, rc_event_detail { opened: it }),
            Self::Token(it) => (RC_EVENT_TOKEN, rc_event_detail { buffer: *it as *mut _ }),
            Self::Closed => (RC_EVENT_LINK_CLOSED, rc_event_detail { opened: ptr::null() }),
            Self::Completed(it, reply) => {
                reply.as_ref().map(|reply| reply.give(|it| &it.info));
                (RC_EVENT_COMPLETED, rc_event_detail { completion: it })
            }
            Self::Landed { lent, .. } => (RC_EVENT_LANDED, rc_event_detail { completion: lent }),
            Self::Message(it) => {
                (RC_EVENT_MESSAGE, rc_event_detail { message: it.give(|it| &it.info) })
            }
            Self::BlocksDone { lent, .. } => {
                (RC_EVENT_BLOCKS_DONE, rc_event_detail { blocks: lent })
            }
            Self::Batch(it) => (RC_EVENT_BATCH, rc_event_detail { batch: it.give(|it| &it.info) }),
        }
    }
}
