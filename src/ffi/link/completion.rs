//! What a link's events point to.

use std::ptr;

use super::listener::rc_applicant;
use super::message::{rc_message, rc_message_info};
use super::rc_bytes;
use crate::base::Result;
use crate::device::WorkStatus;
use crate::ffi::event::Detail;
use crate::ffi::queue::Delivery;
use crate::link::{Direction, Event, Outcome};

/// The operation was `rc_link_write`, or `rc_blocks_copy_peer` to the peer.
pub const RC_OPERATION_WRITE: u32 = 1;
/// The operation was `rc_link_read`, or `rc_blocks_copy_peer` from the peer.
pub const RC_OPERATION_READ: u32 = 2;
/// The operation was a message or a reply that wanted no reply.
pub const RC_OPERATION_SEND: u32 = 3;
/// The operation was a message or a reply that wanted a reply.
pub const RC_OPERATION_REQUEST: u32 = 4;
/// The operation was `rc_message_receive`.
pub const RC_OPERATION_RECEIVE: u32 = 5;
/// The operation was `rc_blocks_copy`.
pub const RC_OPERATION_COPY: u32 = 6;
/// The operation was `rc_batch_fetch`.
pub const RC_OPERATION_FETCH: u32 = 7;
/// The operation was `rc_batch_answer`.
pub const RC_OPERATION_ANSWER: u32 = 8;

/// How an operation ended.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_completion {
    /// An `RC_OPERATION_*` value.
    pub operation: u32,
    /// An `RC_WC_*` value. A deadline shows as `RC_WC_RESP_TIMEOUT_ERR`, and any other failure that
    /// the device had no part in as `RC_WC_WR_FLUSH_ERR`.
    pub work_status: u32,
    /// How many of its bytes, from the first on, are known to have arrived. It is 0 for a fetch or
    /// an answer.
    pub len: u64,
    /// The `immediate` of a batch that has `notify`.
    pub immediate: u32,
    /// The reply to a request that succeeded, or else NULL. Its message is yours to destroy.
    pub reply: *const rc_message_info,
}

/// What the two ends of a link agreed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_link_terms {
    /// The smaller of the two ends' MTUs.
    pub mtu: u32,
    /// How many of our reads are outstanding at once: 0 if the peer exposes nothing.
    pub read_depth: u32,
    /// Transfers are split into work requests of at most this many bytes.
    pub max_request: u32,
    /// The peer's `message_window`.
    pub message_window: u32,
}

impl rc_completion {
    fn new(operation: u32, WorkStatus(work_status): WorkStatus, len: u64, immediate: u32) -> Self {
        Self { operation, work_status, len, immediate, reply: ptr::null() }
    }
}

impl Delivery {
    /// For an operation that is not the link's own.
    pub(in crate::ffi) fn completion(tag: u64, operation: u32, len: Result<u64>) -> Self {
        let status = if len.is_ok() { WorkStatus::SUCCESS } else { WorkStatus::FLUSHED };
        let completion = rc_completion::new(operation, status, *len.as_ref().unwrap_or(&0), 0);
        Self::new(tag, len.err(), Detail::Completed(completion, None))
    }

    fn outcome(
        tag: u64,
        Outcome { operation, failure, len, immediate, reply, .. }: Outcome,
    ) -> Self {
        let status = failure.as_ref().map_or(WorkStatus::SUCCESS, |failure| failure.work_status);
        let mut completion =
            rc_completion::new(operation as u32, status, len, immediate.unwrap_or(0));
        let reply = reply.map(rc_message::gift);
        completion.reply = reply.as_ref().map_or(ptr::null(), |reply| &reply.peek().info);
        Self::new(tag, failure.map(|failure| failure.error), Detail::Completed(completion, reply))
    }
}

impl From<(u64, Event)> for Delivery {
    fn from((tag, event): (u64, Event)) -> Self {
        let detail = match event {
            Event::Done(outcome) => return Self::outcome(tag, outcome),
            Event::Closed(end) => return Self::new(tag, end.err(), Detail::Closed),
            Event::Applicant(applicant) => Detail::Applicant(rc_applicant::gift(applicant)),
            Event::Greeting(bytes) => {
                Detail::Greeting { lent: rc_bytes::of(&bytes), _bytes: bytes }
            }
            Event::Message(message) => Detail::Message(rc_message::gift(message)),
            Event::Opened(terms) => Detail::Opened(rc_link_terms {
                mtu: terms.mtu.bytes(),
                read_depth: terms.read_depth.into(),
                max_request: terms.max_request,
                message_window: terms.message_window,
            }),
            Event::Landed(notice) => {
                let (len, immediate) = (notice.size(), notice.immediate());
                let operation = match notice.direction() {
                    Direction::Write => RC_OPERATION_WRITE,
                    Direction::Read => RC_OPERATION_READ,
                };
                let lent = rc_completion::new(operation, WorkStatus::SUCCESS, len, immediate);
                Detail::Landed { lent, _credit: Box::new(notice) }
            }
        };
        Self::new(tag, None, detail)
    }
}
