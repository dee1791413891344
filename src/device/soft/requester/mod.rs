//! The half of a queue pair that sends requests and completes them.

mod replies;
mod retry;

use std::collections::VecDeque;
use std::mem;

use retry::RetryState;
use smallvec::SmallVec;

use crate::base::{Psn, Result, bail};
use crate::device::soft::connection::{ConnectionId, QpRole};
use crate::device::soft::frame::{
    Frame, MAX_MESSAGE, Request, RequestId, SEGMENT, Segment, ShardId,
};
use crate::device::soft::network::ShardAddress;
use crate::device::soft::outbox::BorrowedSpan;
use crate::device::soft::qp::{QpContext, QpState, SoftQp, check_limit};
use crate::device::soft::regions::{AccessKind, total};
use crate::device::soft::timers::TimerId;
use crate::device::{Completion, Opcode, Payload, Retries, SendOp, SendWork, Sge, WorkStatus};

enum LocalData {
    Gather(SmallVec<[Sge; 2]>),
    Inline(SmallVec<[u8; 64]>),
}

struct PostedSend {
    id: u64,
    op: SendOp,
    local: LocalData,
    len: u32,
    signalled: bool,
    /// The sequences of its first packet and of the next request's.
    first: u64,
    end: u64,
    /// Why it cannot be sent. That is reported once all earlier work has completed.
    fault: Option<WorkStatus>,
}

impl PostedSend {
    fn is_read(&self) -> bool {
        matches!(self.op, SendOp::Read { .. })
    }

    fn list(&self) -> &[Sge] {
        match &self.local {
            LocalData::Gather(list) => list,
            LocalData::Inline(_) => &[],
        }
    }
}

#[derive(Default)]
pub(super) struct Requester {
    queue: VecDeque<PostedSend>,
    /// Unsignalled work that has completed. As on a NIC, only a later completion frees its slots.
    unreported: usize,
    /// The sequences at which the work that is posted, sent and acknowledged ends.
    posted: u64,
    sent: u64,
    acked: u64,
    /// The request to send next, and how many of its bytes have gone.
    cursor: usize,
    offset: u32,
    /// How many bytes of the oldest read have arrived.
    filled: u32,
    reads: u8,
    max_reads: u8,
    attempt: u32,
    has_turn: bool,
    /// Fixed while work is in flight, which keeps it in order.
    connection: Option<ConnectionId>,
    retry: RetryState,
}

impl Requester {
    pub(super) fn start(&mut self, psn: Psn, retries: Retries, max_reads: u8) {
        (self.posted, self.acked) = (psn.get().into(), psn.get().into());
        (self.max_reads, self.retry) = (max_reads, RetryState::new(retries));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    fn can_send(&self) -> bool {
        let is_ready = |work: &PostedSend| {
            work.fault.is_none() && (!work.is_read() || self.reads < self.max_reads)
        };
        !self.retry.is_paused() && self.queue.get(self.cursor).is_some_and(is_ready)
    }
}

impl SoftQp {
    pub(super) fn post_send(
        &mut self,
        context: &mut QpContext,
        batch: &[SendWork<'_>],
    ) -> Result<()> {
        let was_idle = self.requester.is_idle();
        let outcome = batch.iter().try_for_each(|work| self.enqueue(work));
        if was_idle && !self.requester.is_idle() {
            self.send_from_oldest(context);
        }
        self.advance(context);
        let now = context.network.now;
        let is_in_burst = mem::replace(&mut context.network.posted_since_turn, true);
        if let Some(connection) = self.requester.connection.and_then(|id| context.network.get(id)) {
            connection.posted_since_reply = true;
            connection.set_corked(!was_idle || is_in_burst, now);
        }
        outcome
    }

    fn enqueue(&mut self, work: &SendWork<'_>) -> Result<()> {
        let SendWork { id, op, payload, signalled } = *work;
        let mtu = match (self.state, self.peer) {
            (QpState::ReadyToSend, Some(peer)) => peer.mtu,
            (QpState::Error, _) => {
                self.cq.push_failure(self.number, id, WorkStatus::FLUSHED);
                return Ok(());
            }
            (state, _) => bail!(Internal, "a QP in {state:?} cannot send on soft"),
        };
        let requester = &mut self.requester;
        let held = requester.queue.len() + requester.unreported;
        check_limit("the requests in this send queue", held + 1, self.shape.send_depth)?;
        let is_read = matches!(op, SendOp::Read { .. });
        if is_read && requester.max_reads == 0 {
            bail!(Internal, "a QP that may have no reads outstanding cannot read on soft");
        }
        let (local, len) = match payload {
            Payload::Gather(list) => {
                check_limit("this QP's gather list", list.len(), self.shape.send_sges)?;
                (LocalData::Gather(SmallVec::from_slice(list)), total(list))
            }
            Payload::Inline(bytes) => {
                let max = if is_read { 0 } else { self.shape.inline_bytes };
                check_limit("this request's inline bytes", bytes.len(), max)?;
                (LocalData::Inline(SmallVec::from_slice(bytes)), bytes.len() as u64)
            }
        };
        let fault = (len > MAX_MESSAGE.into()).then_some(WorkStatus::LOCAL_LENGTH);
        let (first, end) = (requester.posted, requester.posted + u64::from(mtu.packets(len)));
        requester.posted = end;
        let len = len as u32;
        requester.queue.push_back(PostedSend { id, op, local, len, signalled, first, end, fault });
        Ok(())
    }

    /// Begins a new attempt, at the first segment that has not been acknowledged.
    fn send_from_oldest(&mut self, context: &mut QpContext) {
        let requester = &mut self.requester;
        let (Some(peer), Some(oldest)) = (self.peer, requester.queue.front()) else { return };
        let arrived = requester.acked.saturating_sub(oldest.first) * u64::from(peer.mtu.bytes());
        requester.offset = if oldest.is_read() { 0 } else { arrived as u32 / SEGMENT * SEGMENT };
        (requester.cursor, requester.filled, requester.reads) = (0, 0, 0);
        (requester.sent, requester.has_turn) = (requester.acked, false);
        context.last_attempt = context.last_attempt.wrapping_add(1);
        requester.attempt = context.last_attempt;
        requester.connection = context
            .network
            .route(ShardAddress { device: peer.address, shard: ShardId::of(peer.qp) });
        self.await_reply(context);
    }

    /// Completes what has been acknowledged, and asks for a turn if there is more to send.
    fn advance(&mut self, context: &mut QpContext) {
        while let Some(oldest) = self.requester.queue.front() {
            if let Some(status) = oldest.fault {
                return self.fail_oldest(context, status);
            }
            if oldest.is_read() && oldest.first < self.requester.acked {
                return self.fail_oldest(context, WorkStatus::BAD_RESPONSE);
            }
            if oldest.is_read() || oldest.end > self.requester.acked {
                break;
            }
            self.complete_oldest();
        }
        let requester = &mut self.requester;
        if let Some(id) = requester.connection
            && requester.can_send()
            && !mem::replace(&mut requester.has_turn, true)
        {
            context.network.enqueue(id, self.number, QpRole::Requester);
        }
    }

    /// Writes one frame, and says whether it wants another turn.
    pub(crate) fn write_request(&mut self, context: &mut QpContext, id: ConnectionId) -> bool {
        if self.requester.connection != Some(id) {
            return false;
        }
        if self.requester.can_send() && self.write_segment(context, id).is_none() {
            self.requester.queue[self.requester.cursor].fault = Some(WorkStatus::LOCAL_PROTECTION);
            self.advance(context);
        }
        self.requester.has_turn = self.requester.can_send();
        self.requester.has_turn
    }

    /// `None` if its memory cannot be reached.
    fn write_segment(&mut self, context: &mut QpContext, id: ConnectionId) -> Option<()> {
        let dc_key = self.dc_key();
        let (requester, peer, qp) = (&mut self.requester, self.peer?, self.number);
        let (work, offset) = (&requester.queue[requester.cursor], requester.offset);
        let segment = Segment { total: work.len, offset };
        let sequence = work.first + u64::from(offset / peer.mtu.bytes());
        let request_id = RequestId { qp, attempt: requester.attempt, sequence };
        let request =
            Request { request_id, to: peer.qp, mtu: peer.mtu, op: work.op, segment, dc_key };
        let (frame, until) = (Frame::Request(request), sequence + u64::from(request.packets()));
        let spans = context.regions.spans(
            self.pd,
            work.list(),
            offset,
            frame.payload(),
            AccessKind::LocalRead,
        )?;

        let outbox = &mut context.network.get(id)?.outbox;
        outbox.push_frame(&frame);
        spans.iter().for_each(|&span| outbox.push_borrowed(BorrowedSpan { span, qp, until }));
        if let LocalData::Inline(bytes) = &work.local {
            outbox.push_bytes(bytes);
        }
        requester.sent = until;
        requester.reads += u8::from(work.is_read());
        (requester.cursor, requester.offset) = match segment.next().filter(|_| !work.is_read()) {
            Some(rest) => (requester.cursor, rest.offset),
            None => (requester.cursor + 1, 0),
        };
        Some(())
    }

    fn complete_oldest(&mut self) {
        let requester = &mut self.requester;
        let Some(work) = requester.queue.pop_front() else { return };
        requester.acked = requester.acked.max(work.end);
        requester.cursor = requester.cursor.saturating_sub(1);
        requester.unreported += 1;
        if work.signalled {
            requester.unreported = 0;
            let (opcode, len) = match work.op {
                SendOp::Send { .. } => (Opcode::Send, 0),
                SendOp::Write { .. } => (Opcode::Write, 0),
                SendOp::Read { .. } => (Opcode::Read, work.len),
            };
            let done = Completion::new(self.number, work.id, WorkStatus::SUCCESS);
            self.cq.push(Completion { opcode, len, ..done });
        }
    }

    fn fail_oldest(&mut self, context: &mut QpContext, status: WorkStatus) {
        // The completion says that the memory is free, and another thread may see it at once.
        context.network.copy_borrowed(|borrowed| borrowed.qp == self.number);
        if let Some(work) = self.requester.queue.pop_front() {
            self.cq.push_failure(self.number, work.id, status);
        }
        self.stop(context, QpState::Error);
    }

    pub(crate) fn stop_requester(&mut self, context: &mut QpContext) {
        let Requester { mut queue, mut retry, .. } = mem::take(&mut self.requester);
        context.network.timers.cancel(TimerId::Qp(self.number), &mut retry.timer);
        if self.state == QpState::Error {
            queue
                .iter()
                .for_each(|work| self.cq.push_failure(self.number, work.id, WorkStatus::FLUSHED));
        }
        queue.clear();
        self.requester.queue = queue;
    }
}
