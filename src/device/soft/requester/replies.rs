//! What a requester does with its peer's replies.

use super::retry::PauseReason;
use crate::device::WorkStatus;
use crate::device::soft::connection::ConnectionId;
use crate::device::soft::frame::{Reply, ReplyBody, Segment};
use crate::device::soft::qp::{QpContext, SoftQp};
use crate::device::soft::regions::{AccessKind, Spans};

impl SoftQp {
    /// Where the rest of a reply's payload goes, or `None` if the reply is not wanted.
    pub(crate) fn reply_spans(
        &mut self,
        context: &mut QpContext,
        id: ConnectionId,
        reply: &Reply,
        done: u32,
    ) -> Option<Spans> {
        let requester = &self.requester;
        if requester.connection != Some(id) || requester.attempt != reply.request_id.attempt {
            return None;
        }
        let oldest = requester.queue.front()?;
        if requester.retry.is_paused() != (reply.body == ReplyBody::Resume) {
            return None;
        }
        let ReplyBody::Data(segment) = reply.body else { return Some(Spans::new()) };
        let expected = Segment { total: oldest.len, offset: requester.filled };
        if !oldest.is_read() || requester.cursor == 0 || segment != expected {
            self.fail_oldest(context, WorkStatus::BAD_RESPONSE);
            return None;
        }
        let (skip, len) = (segment.offset + done, segment.bytes() - done);
        let spans =
            context.regions.spans(self.pd, oldest.list(), skip, len, AccessKind::LocalWrite);
        if spans.is_none() {
            self.fail_oldest(context, WorkStatus::LOCAL_PROTECTION);
        }
        spans
    }

    /// Acts on a reply that was wanted, once its payload has arrived.
    pub(crate) fn finish_reply(
        &mut self,
        context: &mut QpContext,
        id: ConnectionId,
        reply: &Reply,
    ) {
        let (requester, sequence) = (&mut self.requester, reply.request_id.sequence);
        match reply.body {
            ReplyBody::Ack if sequence <= requester.acked => {}
            ReplyBody::Ack if sequence > requester.sent => {
                self.fail_oldest(context, WorkStatus::BAD_RESPONSE);
            }
            ReplyBody::Ack => {
                requester.acked = sequence;
                requester.retry.reset_counts();
                // The completion frees the memory, even if the peer acknowledged it before it was sent.
                if let Some(connection) = context.network.get(id) {
                    connection.copy_borrowed(|borrowed| {
                        borrowed.qp == self.number && borrowed.until <= sequence
                    });
                }
            }
            ReplyBody::Data(segment) => {
                requester.filled = segment.next().map_or(0, |rest| rest.offset);
                if requester.filled == 0 {
                    requester.retry.reset_counts();
                    requester.reads -= 1;
                    self.complete_oldest();
                }
            }
            ReplyBody::Dropped => self.pause(context, PauseReason::Dropped),
            ReplyBody::NoReceive(timer) => self.pause(context, PauseReason::NoReceive(timer)),
            ReplyBody::Resume => self.send_from_oldest(context),
            ReplyBody::Fault(status) => self.fail_oldest(context, status),
        }
        self.advance(context);
    }
}
