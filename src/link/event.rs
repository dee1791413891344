//! What links and listeners report.

use super::{Applicant, Message, Notice};
use crate::base::{Error, Result, error};
use crate::device::{Mtu, WorkStatus};
use crate::engine::Sink;

/// Where a link's or a listener's events go, each with a tag.
pub(crate) type EventSink = Sink<(u64, Event)>;

/// Something that has happened. Its tag is the link's, unless it says otherwise.
pub enum Event {
    /// A peer asks for a link. The tag is the listener's, or the one given with the hello.
    Applicant(Applicant),
    /// Bytes for the application to carry to the peer: a hello, or the answer to one.
    Greeting(Vec<u8>),
    /// The link is ready for work.
    Opened(Terms),
    /// The link has ended, gracefully or not. It holds no memory, and this is its last event.
    Closed(Result<()>),
    /// An operation has ended, and its memory is free. The tag is the operation's.
    Done(Outcome),
    /// The peer says that a batch of its writes or reads has landed.
    Landed(Notice),
    /// A message from the peer, other than a reply.
    Message(Message),
}

/// What the two ends agreed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The smaller of their MTUs.
    pub mtu: Mtu,
    /// How many of our reads are outstanding at once: 0 if the peer exposes nothing.
    pub read_depth: u8,
    /// Transfers are split into work requests of at most this many bytes.
    pub max_request: u32,
    /// The peer's `message_window`.
    pub message_window: u32,
}

/// The kinds of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A batch of writes to the peer's memory.
    Write = 1,
    /// A batch of reads from it.
    Read = 2,
    /// A message that wants no reply.
    Send = 3,
    /// A message, and the wait for its reply.
    Request = 4,
    /// A message's data, into our buffers.
    Receive = 5,
}

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// For programs and people.
    pub error: Error,
    /// What the device said. A deadline shows as a response timeout, and any other end that the
    /// device had no part in as a flush.
    pub work_status: WorkStatus,
}

/// How an operation ended.
pub struct Outcome {
    /// What it was.
    pub operation: Operation,
    /// `None` for success.
    pub failure: Option<Failure>,
    /// How many of its bytes, from the first on, are known to have arrived.
    pub len: u64,
    /// What the peer was told with a batch.
    pub immediate: Option<u32>,
    /// The reply to a request that succeeded.
    pub reply: Option<Message>,
    /// As much of the answer to a call as came.
    pub response: Vec<u8>,
}

impl Failure {
    pub(super) fn cancelled() -> Self {
        error!(Stale, "the operation was cancelled").into()
    }

    pub(super) fn timed_out() -> Self {
        let error = error!(Wire, "the operation passed its deadline");
        Self { error, work_status: WorkStatus::RESPONSE_TIMEOUT }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, work_status: WorkStatus::FLUSHED }
    }
}

impl Outcome {
    pub(super) fn new(operation: Operation, failure: Option<Failure>, len: u64) -> Self {
        Self { operation, failure, len, immediate: None, reply: None, response: Vec::new() }
    }
}
