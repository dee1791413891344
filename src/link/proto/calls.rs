//! Calls, which name the caller's memory for the peer to read or write.
//!
//! So a call cannot simply be given up. After a cancel or a deadline the caller abandons it, and
//! the peer stops its transfers and says when the last has drained.

use std::mem;

use super::frame_queue::FrameQueue;
use super::op::{Owner, Work};
use super::sending::{Expects, Sending};
use super::{Callback, Connection, ConnectionEvent, OpId, PendingOp, Refused, violation};
use crate::base::{Error, Moment, Result, error};
use crate::link::Plan;
use crate::link::wire::Frame;

/// As much of the answer to our call as has come.
#[derive(Default)]
pub(super) struct Response {
    pub bytes: Vec<u8>,
    max_bytes: usize,
    /// The peer will not touch the call's memory again, though it may still add to the answer.
    pub is_released: bool,
    pub is_finished: bool,
}

/// A call of the peer's that has not been finished.
#[derive(Default)]
pub(crate) struct ServedCall {
    transfers: u32,
    is_abandoned: bool,
}

impl Expects {
    pub(super) fn response(max_bytes: usize) -> Self {
        Self::Response(Box::new(Response { max_bytes, ..Response::default() }))
    }
}

impl Connection {
    /// Sends part of the answer to the peer's call. The last part must follow the completion of
    /// every transfer for it.
    pub fn respond(&mut self, call: u64, bytes: &[u8], is_last: bool) -> Result<()> {
        self.check_may_start(true)?;
        if self.inbox.calls.contains_key(&call) {
            for data in bytes.chunks(FrameQueue::MAX_DATA) {
                self.queue_frame(Frame::Response { send: call, data });
            }
        }
        if is_last {
            self.finish_call(call);
        }
        Ok(())
    }

    /// Moves bytes for the peer's call, with no deadline but the caller's. It completes even if
    /// it cannot start, so call it only after [`Self::reserve_event`].
    pub fn transfer_for_call(&mut self, now: Moment, call: u64, plan: Plan, callback: Callback) {
        let op = PendingOp::untagged(Work::Transfer(plan), Owner::Call(call), callback);
        let started = match self.inbox.calls.get_mut(&call).filter(|it| !it.is_abandoned) {
            Some(served) => {
                served.transfers += 1;
                self.start(now, op).inspect_err(|_| self.note_call_transfer_ended(call))
            }
            None => Err(Refused(abandoned(), op)),
        };
        if let Err(Refused(error, mut op)) = started {
            op.failure = Some(error.into());
            self.events.push_back(ConnectionEvent::Completed(op.into_completed()));
        }
    }

    pub(super) fn finish_call(&mut self, call: u64) {
        if self.inbox.calls.remove(&call).is_some() {
            self.queue_frame(Frame::Finished { send: call });
        }
    }

    pub(super) fn note_call_transfer_ended(&mut self, call: u64) {
        let Some(served) = self.inbox.calls.get_mut(&call) else { return };
        served.transfers = served.transfers.saturating_sub(1);
        if served.is_abandoned && served.transfers == 0 {
            self.queue_frame(Frame::Released { send: call });
        }
    }

    pub(super) fn on_abandon(&mut self, call: u64) {
        let Some(served) = self.inbox.calls.get_mut(&call) else { return };
        if mem::replace(&mut served.is_abandoned, true) {
            return;
        }
        self.events.push_back(ConnectionEvent::Abandoned(call));
        if served.transfers == 0 {
            return self.queue_frame(Frame::Released { send: call });
        }
        for id in self.ops.owned_by(Owner::Call(call)) {
            self.fail_op(id, abandoned().into());
        }
    }

    pub(super) fn on_response(&mut self, id: OpId, data: &[u8]) -> Result<()> {
        // The rest of the answer may still come after a released call has completed.
        let Some(response) = self.response(id) else { return Ok(()) };
        if response.bytes.len() + data.len() > response.max_bytes {
            return Err(violation("it sent more of a response than was asked for"));
        }
        response.bytes.extend_from_slice(data);
        Ok(())
    }

    pub(super) fn on_released(&mut self, id: OpId) {
        if let Some(response) = self.response(id) {
            response.is_released = true;
        }
    }

    fn response(&mut self, id: OpId) -> Option<&mut Response> {
        match self.ops.sending(id).and_then(Sending::expected)? {
            Expects::Response(response) => Some(response),
            _ => None,
        }
    }
}

fn abandoned() -> Error {
    error!(Stale, "the peer has given up its request")
}
