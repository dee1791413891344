//! Starting operations, and the rules by which each completes exactly once.

use super::op::{Owner, Work};
use super::{Connection, ConnectionEvent, OpId, PendingOp};
use crate::base::{Error, Moment, Result, bail, error};
use crate::link::Failure;

/// A timeout that is handled this late shows that our own process stood still.
const LATE_MS: u64 = 100;
/// The default grace, besides the time for one lost packet to be sent again.
const GRACE_MS: u32 = 2000;

/// An operation that did not start. It is given back, since dropping it may run any code.
pub struct Refused(pub Error, pub Box<PendingOp>);

impl Connection {
    /// After success the operation completes exactly once.
    #[inline]
    pub fn start(&mut self, now: Moment, mut op: Box<PendingOp>) -> Result<(), Refused> {
        self.set_time(now);
        if let Err(error) = self.check_start(&op) {
            return Err(Refused(error, op));
        }
        op.deadline = self.now.after(op.timeout_ms);
        let (id, op) = self.ops.insert(op);
        match &mut op.work {
            Work::Transfer(plan) => {
                if plan.next_place().is_some() {
                    self.send_queue.transfers.push(id, &self.ops);
                } else {
                    self.queue_any_notice(id);
                    self.complete_if_over(id);
                }
            }
            Work::Send(sending) => {
                let (channel, request) = (sending.channel, sending.reply_to);
                if request != 0 {
                    self.note_reply_started(request);
                }
                self.queue_send(id, channel);
            }
            Work::Receive(receiving) => {
                let (send, is_direct) = (receiving.send, receiving.is_direct);
                self.queue_receive(id, send, is_direct);
            }
        }
        Ok(())
    }

    /// Asks the operations with this tag to end. Each still completes, with its true result.
    pub fn cancel(&mut self, now: Moment, tag: u64) -> Result<()> {
        self.set_time(now);
        self.check_open()?;
        let ids = self.ops.owned_by(Owner::Tag(tag));
        if ids.is_empty() {
            bail!(Stale, "no operation with tag {tag} is outstanding");
        }
        // Newest first, or a message could go out on the credit of one that is cancelled with it.
        ids.iter().rev().for_each(|&id| self.fail_op(id, Failure::cancelled()));
        Ok(())
    }

    #[inline]
    fn check_start(&self, op: &PendingOp) -> Result<()> {
        self.check_may_start(op.is_answer())?;
        let max = self.max_operations;
        if self.ops.len() >= max {
            bail!(Limit, "max_operations is {max}, and that many are outstanding");
        }
        match &op.work {
            Work::Send(sending) => self.check_send(sending),
            _ => Ok(()),
        }
    }

    /// Posts no more of an operation, and completes it when what is posted has drained.
    pub(super) fn fail_op(&mut self, id: OpId, failure: Failure) {
        let Some(op) = self.ops.live(id) else { return };
        op.failure = Some(failure);
        match &op.work {
            Work::Transfer(_) => {}
            Work::Send(_) => self.withdraw_send(id),
            Work::Receive(receiving) => {
                let send = receiving.send;
                self.discard_offer(send);
            }
        }
        self.complete_if_over(id);
        if self.ops.get_mut(id).is_some() {
            self.ops.set_deadline(id, self.now.after(self.grace_ms().into()));
        }
    }

    fn grace_ms(&self) -> u32 {
        self.grace_ms.unwrap_or(GRACE_MS.saturating_add(self.pairing.resend_ms))
    }

    /// Acts on the deadlines and the graces that have passed.
    pub(super) fn expire_ops(&mut self) {
        let grace = self.grace_ms();
        while let Some(id) = self.ops.pop_due(self.now) {
            let Some(op) = self.ops.get_mut(id) else { continue };
            if op.failure.is_none() {
                self.stats.deadlines_passed += 1;
                self.fail_op(id, Failure::timed_out());
            } else if !op.memory_is_in_use() {
                self.complete(id);
            } else if self.now.since(op.deadline) > LATE_MS {
                self.ops.set_deadline(id, self.now.after(grace.into()));
            } else {
                return self.handle_failure(error!(
                    Wire,
                    "a cancelled or late operation did not drain within grace_ms ({grace})"
                ));
            }
        }
    }

    /// Notes that the device has finished one of an operation's work requests.
    #[inline]
    pub(super) fn note_moved(&mut self, id: OpId, bytes: u32) {
        let Some(op) = self.ops.get_mut(id) else { return };
        op.posted -= 1;
        op.moved += u64::from(bytes);
        if op.posted == 0 {
            if op.immediate.is_some() {
                self.queue_any_notice(id);
            }
            self.complete_if_over(id);
        }
    }

    /// Completes an operation if nothing can touch its memory, and its result is known.
    pub(super) fn complete_if_over(&mut self, id: OpId) {
        let Some(op) = self.ops.get_mut(id).filter(|op| op.posted == 0) else { return };
        let (is_call, awaits_result) = match &op.work {
            Work::Send(sending) => (sending.is_call(), sending.awaits_result()),
            _ => (false, false),
        };
        if op.is_done() {
            // A cancel that came too late changed nothing. A call keeps its failure, since only its
            // response shows whether the cancel stopped any of it.
            if !is_call {
                op.failure = None;
            }
            self.complete(id);
        } else if op.failure.is_some() && !awaits_result {
            self.complete(id);
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, id: OpId) {
        let Some(op) = self.ops.remove(id) else { return };
        if let Work::Receive(receiving) = &op.work {
            self.inbox.offers.remove(&receiving.send);
        }
        if let Owner::Call(call) = op.owner {
            self.note_call_transfer_ended(call);
        }
        let is_tell = op.owner == Owner::Nobody;
        let mut completed = op.into_completed();
        if completed.outcome.failure.is_some()
            && let Some(reply) = completed.reply.take()
        {
            self.release(&reply);
        }
        if !is_tell {
            self.stats.count(&completed.outcome);
        }
        self.events.push_back(ConnectionEvent::Completed(completed));
    }
}
