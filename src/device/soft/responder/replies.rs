//! Queueing a responder's replies, and writing them.

use std::mem;

use super::PendingReply;
use crate::device::Remote;
use crate::device::soft::connection::{ConnectionId, QpRole};
use crate::device::soft::frame::{Frame, Reply, ReplyBody, Request};
use crate::device::soft::outbox::BorrowedSpan;
use crate::device::soft::qp::{QpContext, QpState, SoftQp};
use crate::device::soft::regions::AccessKind;

/// Far more than a requester that keeps to its read depth can cause.
const MAX_PENDING_REPLIES: usize = 512;

impl SoftQp {
    /// An acknowledgement covers all that came before, so it replaces one that is still waiting.
    #[inline]
    pub(super) fn acknowledge(&mut self, context: &mut QpContext, request: &Request) {
        let reply = request.reply(ReplyBody::Ack);
        match self.responder.pending.back_mut() {
            Some(last) if last.reply.body == ReplyBody::Ack => last.reply = reply,
            _ => self.queue_reply(context, reply, None),
        }
    }

    pub(super) fn queue_reply(
        &mut self,
        context: &mut QpContext,
        reply: Reply,
        source: Option<Remote>,
    ) {
        let responder = &mut self.responder;
        let Some((id, _)) = responder.attempt else { return };
        // The requester acts on the first refusal, and ignores what follows.
        if let (Some(ReplyBody::Fault(_)), _)
        | (Some(ReplyBody::Dropped | ReplyBody::NoReceive(_)), ReplyBody::Dropped) =
            (responder.last_pending(), reply.body)
        {
            return;
        }
        responder.reads += u8::from(source.is_some());
        responder.pending.push_back(PendingReply { reply, source });
        if !mem::replace(&mut responder.has_turn, true) {
            context.network.enqueue(id, self.number, QpRole::Responder);
        }
        if responder.pending.len() > MAX_PENDING_REPLIES {
            self.end_attempt(context);
        }
    }

    /// Writes one frame, and says whether it wants another turn.
    pub(crate) fn write_reply(&mut self, context: &mut QpContext, id: ConnectionId) -> bool {
        if self.responder.attempt.is_none_or(|(connection, _)| connection != id) {
            return false;
        }
        if let Some(PendingReply { mut reply, source }) = self.responder.pending.pop_front() {
            let mut span = None;
            if let (ReplyBody::Data(segment), Some(from)) = (reply.body, source) {
                match self.remote_span(context, from, segment, AccessKind::RemoteRead) {
                    Ok(found) => span = found,
                    Err(status) => reply.body = ReplyBody::Fault(status),
                }
                match segment.next().filter(|_| span.is_some()).map(ReplyBody::Data) {
                    Some(body) => {
                        let reply = Reply { body, ..reply };
                        self.responder.pending.push_front(PendingReply { reply, source });
                    }
                    None => self.responder.reads -= 1,
                }
            }
            if let Some(connection) = context.network.get(id) {
                connection.outbox.push_frame(&Frame::Reply(reply));
                if let Some(span) = span {
                    connection.outbox.push_borrowed(BorrowedSpan {
                        span,
                        qp: self.number,
                        until: u64::MAX,
                    });
                }
            }
            if let ReplyBody::Fault(_) = reply.body {
                self.stop(context, QpState::Error);
            }
        }
        self.responder.has_turn = !self.responder.pending.is_empty();
        self.responder.has_turn
    }

    /// Sends the pending replies up to the first read, which is dropped with all that follows it.
    pub(super) fn end_attempt(&mut self, context: &mut QpContext) {
        let responder = &mut self.responder;
        let Some((id, _)) = responder.attempt.take() else { return };
        (responder.reads, responder.resume, responder.has_turn) = (0, None, false);
        for PendingReply { reply, source } in responder.pending.drain(..) {
            if source.is_some() {
                return context.network.reply(id, Reply { body: ReplyBody::Dropped, ..reply });
            }
            context.network.reply(id, reply);
        }
    }
}
