//! The half of a queue pair that serves its peer's requests.

mod replies;

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::base::{Psn, Result, bail};
use crate::device::soft::connection::ConnectionId;
use crate::device::soft::frame::{Reply, ReplyBody, Request, Segment};
use crate::device::soft::qp::{QpContext, QpState, SoftQp, check_limit};
use crate::device::soft::regions::{AccessKind, Span, Spans, total};
use crate::device::{Completion, Opcode, RecvWork, Remote, SendOp, Sge, WorkStatus};

struct PostedRecv {
    id: u64,
    scatter: SmallVec<[Sge; 2]>,
}

/// A reply that is waiting for its turn, and for a read, where its bytes come from.
struct PendingReply {
    reply: Reply,
    source: Option<Remote>,
}

#[derive(Default)]
pub(crate) struct Responder {
    receives: VecDeque<PostedRecv>,
    /// In order, so that nothing overtakes the bytes of a read.
    pending: VecDeque<PendingReply>,
    /// The PSN of the next request, and its offset in its message.
    expected: u32,
    pub offset: u32,
    reads: u8,
    max_reads: u8,
    rnr_timer: u8,
    /// The connection and the attempt that `pending` answers.
    attempt: Option<(ConnectionId, u32)>,
    /// The reply to send once a receive is posted, if a request found none.
    resume: Option<Reply>,
    last_took_receive: bool,
    has_turn: bool,
}

impl Responder {
    pub(super) fn start(&mut self, psn: Psn, max_reads: u8, rnr_timer: u8) {
        (self.expected, self.max_reads, self.rnr_timer) = (psn.get(), max_reads, rnr_timer);
    }

    /// How many PSNs a request is behind the next one. Half of all values mean that it is ahead.
    fn lag(&self, request: &Request) -> u32 {
        Psn::wrapping(self.expected.wrapping_sub(request.request_id.sequence as u32)).get()
    }

    /// Whether all that it has to write is an acknowledgement, of a request that the application
    /// has been told of and so may soon answer.
    pub(crate) fn may_delay_reply(&self) -> bool {
        self.last_took_receive
            && self.pending.len() == 1
            && self.last_pending() == Some(ReplyBody::Ack)
    }

    fn last_pending(&self) -> Option<ReplyBody> {
        self.pending.back().map(|pending| pending.reply.body)
    }
}

impl SoftQp {
    pub(super) fn post_recv(
        &mut self,
        context: &mut QpContext,
        batch: &[RecvWork<'_>],
    ) -> Result<()> {
        for &RecvWork { id, scatter } in batch {
            let receives = &mut self.responder.receives;
            check_limit("the receives in this queue", receives.len() + 1, self.shape.recv_depth)?;
            check_limit("this QP's scatter list", scatter.len(), self.shape.recv_sges)?;
            match self.state {
                QpState::Reset => bail!(Internal, "a QP in Reset cannot receive on soft"),
                QpState::Error => self.cq.push_failure(self.number, id, WorkStatus::FLUSHED),
                _ => receives.push_back(PostedRecv { id, scatter: SmallVec::from_slice(scatter) }),
            }
            if let Some(resume) = self.responder.resume.take() {
                self.queue_reply(context, resume, None);
            }
        }
        Ok(())
    }

    /// Whether to carry out a request. If not, it has been answered.
    pub(crate) fn admit(
        &mut self,
        context: &mut QpContext,
        id: ConnectionId,
        request: &Request,
    ) -> bool {
        let attempt = Some((id, request.request_id.attempt));
        let lag = self.responder.lag(request);
        let from_peer = self.peer.is_some_and(|peer| peer.qp == request.request_id.qp);
        let is_duplicate = from_peer && (request.packets()..=Psn::SPACE / 2).contains(&lag);
        let is_failing = matches!(self.responder.last_pending(), Some(ReplyBody::Fault(_)));
        if !self.accepts_from(context, id, request) || is_failing || (lag != 0 && !is_duplicate) {
            if self.responder.attempt == attempt {
                self.queue_reply(context, request.reply(ReplyBody::Dropped), None);
            } else {
                context.network.reply(id, request.reply(ReplyBody::Dropped));
            }
            return false;
        }
        if self.responder.attempt != attempt {
            self.end_attempt(context);
            self.responder.attempt = attempt;
        }
        // A read is carried out again, since its bytes may be what was lost.
        if is_duplicate && !request.is_read() {
            self.acknowledge(context, request);
            return false;
        }
        if self.responder.receives.is_empty() && needs_receive(request) {
            self.queue_reply(
                context,
                request.reply(ReplyBody::NoReceive(self.responder.rnr_timer)),
                None,
            );
            self.responder.resume = Some(request.reply(ReplyBody::Resume));
            return false;
        }
        true
    }

    /// The sender's QP number is not checked, as on a NIC.
    fn accepts_from(&self, context: &mut QpContext, id: ConnectionId, request: &Request) -> bool {
        let (Some(peer), Some(connection)) = (self.peer, context.network.get(id)) else {
            return false;
        };
        let from_peer = connection.peer.is_some_and(|from| from.device == peer.address);
        connection.unclaimed &= !from_peer;
        let fits_any_mtu = request.segment.total <= peer.mtu.min(request.mtu).bytes();
        from_peer && (peer.mtu == request.mtu || fits_any_mtu)
    }

    /// Where the rest of an admitted request's payload goes, or `None` if it is no longer wanted.
    /// It is asked before each piece is placed, so a seal or a lost region stops a message midway.
    pub(crate) fn request_spans(
        &mut self,
        context: &mut QpContext,
        id: ConnectionId,
        request: &Request,
        done: u32,
    ) -> Option<Spans> {
        if self.responder.attempt != Some((id, request.request_id.attempt)) {
            context.network.reply(id, request.reply(ReplyBody::Dropped));
            return None;
        }
        match self.check(context, request, done) {
            Ok(spans) => Some(spans),
            Err(status) => {
                self.refuse(context, request, status);
                None
            }
        }
    }

    fn check(
        &mut self,
        context: &mut QpContext,
        request: &Request,
        done: u32,
    ) -> Result<Spans, WorkStatus> {
        let segment = request.segment;
        let (skip, len) = (segment.offset + done, segment.bytes() - done);
        if segment.offset != self.responder.offset && self.responder.lag(request) == 0 {
            return Err(WorkStatus::REMOTE_INVALID_REQUEST);
        }
        match request.op {
            SendOp::Read { .. } if self.responder.reads >= self.responder.max_reads => {
                Err(WorkStatus::REMOTE_INVALID_REQUEST)
            }
            SendOp::Read { from } => self
                .remote_span(context, from, segment, AccessKind::RemoteRead)
                .map(|_| Spans::new()),
            SendOp::Write { to, .. } => {
                let span = self.remote_span(context, to, segment, AccessKind::RemoteWrite)?;
                let rest =
                    |span: Span| Span { start: span.start + done as usize, len: len as _, ..span };
                Ok(span.map(rest).into_iter().collect())
            }
            SendOp::Send { .. } => {
                let receives = &mut self.responder.receives;
                let PostedRecv { id, scatter } =
                    receives.front().ok_or(WorkStatus::REMOTE_OPERATION)?;
                let (ours, theirs) = if total(scatter) < segment.total.into() {
                    (WorkStatus::LOCAL_LENGTH, WorkStatus::REMOTE_INVALID_REQUEST)
                } else {
                    match context.regions.spans(self.pd, scatter, skip, len, AccessKind::LocalWrite)
                    {
                        Some(spans) => return Ok(spans),
                        None => (WorkStatus::LOCAL_PROTECTION, WorkStatus::REMOTE_OPERATION),
                    }
                };
                self.cq.push_failure(self.number, *id, ours);
                receives.pop_front();
                Err(theirs)
            }
        }
    }

    /// A segment's bytes, if the peer may reach the whole message. An empty one needs no key.
    fn remote_span(
        &self,
        context: &mut QpContext,
        at: Remote,
        segment: Segment,
        kind: AccessKind,
    ) -> Result<Option<Span>, WorkStatus> {
        if !kind.is_allowed_by(self.access) {
            return Err(WorkStatus::REMOTE_INVALID_REQUEST);
        }
        if segment.total == 0 {
            return Ok(None);
        }
        let whole = context.regions.span(self.pd, at.rkey.0, at.addr, segment.total, kind);
        let whole = whole.ok_or(WorkStatus::REMOTE_ACCESS)?;
        let (start, len) = (whole.start + segment.offset as usize, segment.bytes() as usize);
        Ok(Some(Span { start, len, ..whole }))
    }

    /// The QP fails too, once the reads that came first have been served.
    fn refuse(&mut self, context: &mut QpContext, request: &Request, status: WorkStatus) {
        self.queue_reply(context, request.reply(ReplyBody::Fault(status)), None);
        if self.responder.reads == 0 {
            self.stop(context, QpState::Error);
        }
    }

    /// Acts on a request whose payload has arrived.
    pub(crate) fn finish_request(&mut self, context: &mut QpContext, request: &Request) {
        let (responder, segment) = (&mut self.responder, request.segment);
        let rest = segment.next().filter(|_| !request.is_read());
        if responder.lag(request) == 0 {
            responder.expected = responder.expected.wrapping_add(request.packets());
            responder.offset = rest.map_or(0, |rest| rest.offset);
        }
        let (opcode, immediate, source) = match request.op {
            SendOp::Send { immediate } => (Opcode::Recv, immediate, None),
            SendOp::Write { immediate, .. } => (Opcode::RecvWrite, immediate, None),
            SendOp::Read { from } => (Opcode::Other, None, Some(from)),
        };
        responder.last_took_receive = rest.is_none() && needs_receive(request);
        if responder.last_took_receive
            && let Some(PostedRecv { id, .. }) = responder.receives.pop_front()
        {
            let (status, len) = (WorkStatus::SUCCESS, segment.total);
            self.cq.push(Completion {
                opcode,
                len,
                immediate,
                ..Completion::new(self.number, id, status)
            });
        }
        // A NIC replies to the QP that it is paired with, so any other sender gets no acknowledgement.
        if self.peer.is_none_or(|peer| peer.qp != request.request_id.qp) {
            return self.queue_reply(context, request.reply(ReplyBody::Dropped), None);
        }
        match source {
            Some(_) => self.queue_reply(context, request.reply(ReplyBody::Data(segment)), source),
            None => self.acknowledge(context, request),
        }
    }

    pub(crate) fn stop_responder(&mut self, context: &mut QpContext) {
        self.end_attempt(context);
        self.responder.offset = 0;
        for receive in self.responder.receives.drain(..) {
            if self.state == QpState::Error {
                self.cq.push_failure(self.number, receive.id, WorkStatus::FLUSHED);
            }
        }
    }
}

/// A write takes its receive only with its last segment.
fn needs_receive(request: &Request) -> bool {
    match request.op {
        SendOp::Send { .. } => true,
        SendOp::Write { immediate, .. } => immediate.is_some() && request.segment.next().is_none(),
        SendOp::Read { .. } => false,
    }
}
