//! What a requester does with its peer's replies.

use super::retry::Pause;
use crate::device::WorkStatus;
use crate::device::soft::connection::ConnectionId;
use crate::device::soft::frame::{Answer, Reply, Segment};
use crate::device::soft::qp::{Port, Qp};
use crate::device::soft::regions::{Need, Spans};

impl Qp {
    /// Where the rest of a reply's payload goes, or `None` if the reply is not wanted.
    pub fn reply_spans(
        &mut self,
        port: &mut Port,
        id: ConnectionId,
        reply: &Reply,
        done: u32,
    ) -> Option<Spans> {
        let requester = &self.requester;
        if requester.connection != Some(id) || requester.attempt != reply.ticket.attempt {
            return None;
        }
        let oldest = requester.queue.front()?;
        if requester.patience.is_paused() != (reply.answer == Answer::Resume) {
            return None;
        }
        let Answer::Data(segment) = reply.answer else { return Some(Spans::new()) };
        let expected = Segment { total: oldest.len, offset: requester.filled };
        if !oldest.is_read() || requester.cursor == 0 || segment != expected {
            self.fail_oldest(port, WorkStatus::BAD_RESPONSE);
            return None;
        }
        let (skip, len) = (segment.offset + done, segment.bytes() - done);
        let spans = port.regions.spans(self.pd, oldest.list(), skip, len, Need::LocalWrite);
        if spans.is_none() {
            self.fail_oldest(port, WorkStatus::LOCAL_PROTECTION);
        }
        spans
    }

    /// Acts on a reply that was wanted, once its payload has landed.
    pub fn finish_reply(&mut self, port: &mut Port, id: ConnectionId, reply: &Reply) {
        let (requester, sequence) = (&mut self.requester, reply.ticket.sequence);
        match reply.answer {
            Answer::Ack if sequence <= requester.acked => {}
            Answer::Ack if sequence > requester.sent => {
                self.fail_oldest(port, WorkStatus::BAD_RESPONSE);
            }
            Answer::Ack => {
                requester.acked = sequence;
                requester.patience.renew();
                // A peer that acknowledges early must not be sent what the memory holds next.
                if let Some(connection) = port.network.get(id) {
                    connection.recall(|loan| loan.qp == self.number && loan.until <= sequence);
                }
            }
            Answer::Data(segment) => {
                requester.filled = segment.next().map_or(0, |rest| rest.offset);
                if requester.filled == 0 {
                    requester.patience.renew();
                    requester.reads -= 1;
                    self.complete_oldest();
                }
            }
            Answer::Dropped => self.pause(port, Pause::Dropped),
            Answer::NoReceive(timer) => self.pause(port, Pause::NoReceive(timer)),
            Answer::Resume => self.send_from_oldest(port),
            Answer::Fault(status) => self.fail_oldest(port, status),
        }
        self.advance(port);
    }
}
