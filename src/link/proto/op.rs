//! One outstanding operation.

use super::IncomingMessage;
use super::rendezvous::Receiving;
use super::sending::{Expects, Sending};
use crate::base::{Moment, Result, bail, error};
use crate::link::wire::Channel;
use crate::link::{Direction, Failure, OpOptions, Operation, Outcome, Outgoing, Plan};

/// Takes an outcome in place of the link's queue.
pub(crate) type Callback = Box<dyn FnOnce(Outcome) + Send>;

pub(super) enum Work {
    Transfer(Plan),
    Send(Sending),
    Receive(Receiving),
}

/// Who can cancel an operation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// It is a tell that has had to wait.
    Nobody,
    /// The application, by this tag.
    Tag(u64),
    /// The peer, by abandoning its call with this number.
    Call(u64),
}

/// An operation, from before it starts until it completes.
pub struct PendingOp {
    pub(super) work: Work,
    pub(super) owner: Owner,
    pub(super) callback: Option<Callback>,
    /// For the peer, once a batch has landed.
    pub(super) immediate: Option<u32>,
    kind: Operation,
    pub(super) timeout_ms: u64,
    /// Once it has failed, the end of its grace.
    pub(super) deadline: Moment,
    /// Work requests that may touch its memory.
    pub(super) posted: u32,
    /// Bytes that are known to have arrived.
    pub(super) moved: u64,
    pub(super) failure: Option<Failure>,
}

/// An operation that has let go of its memory.
pub struct CompletedOp {
    /// As it was started with.
    pub tag: u64,
    /// If set, the outcome goes here.
    pub callback: Option<Callback>,
    /// All but the reply.
    pub outcome: Outcome,
    /// The reply to a request that succeeded, to be released like any message.
    pub reply: Option<Box<IncomingMessage>>,
}

impl PendingOp {
    /// A batch of writes or reads. With an `immediate`, the peer is told when it has landed.
    #[inline]
    pub fn transfer(plan: Plan, immediate: Option<u32>, options: OpOptions) -> Box<Self> {
        let mut op = Self::new(Work::Transfer(plan), options);
        op.immediate = immediate;
        op
    }

    /// A message, which may be the reply to `request`.
    #[inline(always)]
    pub fn send(
        message: Outgoing<'_>,
        request: Option<&IncomingMessage>,
        options: OpOptions,
    ) -> Result<Box<Self>> {
        if request.is_some_and(|request| !request.envelope.wants_reply) {
            bail!(State, "the message does not ask for a reply");
        }
        let mut sending = Sending::new(message)?;
        sending.reply_to = request.map_or(0, |request| request.envelope.send);
        Ok(Self::new(Work::Send(sending), options))
    }

    /// A call to the peer's service, which is charged `extra_cost` bytes of credit more than it
    /// has, and is answered with at most `max_response`.
    pub fn call(
        request: Vec<u8>,
        extra_cost: u32,
        max_response: usize,
        options: OpOptions,
    ) -> Box<Self> {
        let mut sending = Sending::internal(Channel::Calls, &extra_cost.to_le_bytes(), request);
        sending.expects = Expects::response(max_response);
        Self::new(Work::Send(sending), options)
    }

    /// Sends its outcome to `callback`.
    #[must_use]
    pub(crate) fn with_callback(mut self: Box<Self>, callback: Callback) -> Box<Self> {
        self.callback = Some(callback);
        self
    }

    #[inline(always)]
    pub(super) fn new(work: Work, OpOptions { tag, timeout_ms }: OpOptions) -> Box<Self> {
        let kind = match &work {
            Work::Transfer(plan) if plan.direction == Direction::Write => Operation::Write,
            Work::Transfer(_) => Operation::Read,
            Work::Send(Sending { expects: Expects::Nothing, .. }) => Operation::Send,
            Work::Send(_) => Operation::Request,
            Work::Receive(_) => Operation::Receive,
        };
        Box::new(Self {
            work,
            owner: Owner::Tag(tag),
            callback: None,
            immediate: None,
            kind,
            timeout_ms,
            deadline: Moment::NEVER,
            posted: 0,
            moved: 0,
            failure: None,
        })
    }

    /// One that the application did not start: it has no tag and no deadline.
    pub(super) fn untagged(work: Work, owner: Owner, callback: Callback) -> Box<Self> {
        let mut op = Self::new(work, OpOptions { tag: 0, timeout_ms: u64::MAX });
        op.owner = owner;
        op.with_callback(callback)
    }

    /// Whether it has done all that was asked, once what is posted completes.
    pub(super) fn is_done(&mut self) -> bool {
        match &mut self.work {
            Work::Transfer(plan) => plan.next_place().is_none() && self.immediate.is_none(),
            Work::Send(sending) => sending.is_done(),
            Work::Receive(receiving) => self.moved == receiving.len,
        }
    }

    /// Whether it finishes something that the peer began, and so may start on a closing link.
    #[inline]
    pub(super) fn is_answer(&self) -> bool {
        match &self.work {
            Work::Transfer(_) => matches!(self.owner, Owner::Call(_)),
            Work::Send(sending) => sending.reply_to != 0,
            Work::Receive(_) => true,
        }
    }

    /// Whether a device, ours or the peer's, may still touch its memory.
    pub(super) fn memory_is_in_use(&self) -> bool {
        self.posted > 0
            || matches!(&self.work, Work::Send(sending) if sending.peer_may_use_memory())
    }

    #[inline]
    pub(super) fn into_completed(self) -> CompletedOp {
        let mut outcome = Outcome::new(self.kind, self.failure, self.moved);
        outcome.immediate = self.immediate;
        let mut reply = None;
        if let Work::Send(sending) = self.work {
            if sending.was_discarded {
                outcome.len = 0;
            }
            match sending.expects {
                Expects::Nothing => {}
                Expects::Reply(message) => reply = message,
                Expects::Unanswered => {
                    let unanswered = error!(Stale, "the peer let go of the message with no reply");
                    outcome.failure.get_or_insert(unanswered.into());
                }
                Expects::Response(response) => outcome.response = response.bytes,
            }
        }
        let tag = if let Owner::Tag(tag) = self.owner { tag } else { 0 };
        CompletedOp { tag, callback: self.callback, outcome, reply }
    }
}
