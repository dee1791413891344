//! The replies that a responder owes, and their writing.

use std::mem;

use super::Owed;
use crate::device::Remote;
use crate::device::soft::connection::{ConnectionId, Half};
use crate::device::soft::frame::{Answer, Frame, Reply};
use crate::device::soft::outbox::Loan;
use crate::device::soft::qp::{Port, Qp, Stage};
use crate::device::soft::regions::Need;

/// Far more than a requester that keeps to its read depth can be owed.
const MAX_OWED: usize = 256;

impl Qp {
    pub(super) fn owe(&mut self, port: &mut Port, reply: Reply, source: Option<Remote>) {
        let responder = &mut self.responder;
        let Some((id, _)) = responder.caller else { return };
        match (responder.last_answer(), reply.answer) {
            (Some(Answer::Ack), Answer::Ack) => drop(responder.owed.pop_back()),
            // The requester acts on the first refusal, and ignores what follows.
            (Some(Answer::Fault(_)), _)
            | (Some(Answer::Dropped | Answer::NoReceive(_)), Answer::Dropped) => return,
            _ => {}
        }
        responder.reads += u8::from(source.is_some());
        responder.owed.push_back(Owed { reply, source });
        if !mem::replace(&mut responder.has_turn, true) {
            port.network.enqueue(id, self.number, Half::Responder);
        }
        if responder.owed.len() > MAX_OWED {
            self.dismiss_caller(port);
        }
    }

    /// Writes one frame, and says whether it wants another turn.
    pub fn write_reply(&mut self, port: &mut Port, id: ConnectionId) -> bool {
        if self.responder.caller.is_none_or(|(caller, _)| caller != id) {
            return false;
        }
        if let Some(Owed { mut reply, source }) = self.responder.owed.pop_front() {
            let mut span = None;
            if let (Answer::Data(segment), Some(from)) = (reply.answer, source) {
                match self.reach(port, from, segment, Need::RemoteRead) {
                    Ok(found) => span = found,
                    Err(status) => reply.answer = Answer::Fault(status),
                }
                match segment.next().filter(|_| span.is_some()).map(Answer::Data) {
                    Some(answer) => {
                        let reply = Reply { answer, ..reply };
                        self.responder.owed.push_front(Owed { reply, source });
                    }
                    None => self.responder.reads -= 1,
                }
            }
            if let Some(connection) = port.network.get(id) {
                connection.outbox.push_frame(&Frame::Reply(reply));
                if let Some(span) = span {
                    connection.outbox.push_loan(Loan { span, qp: self.number, until: u64::MAX });
                }
            }
            if let Answer::Fault(_) = reply.answer {
                self.stop(port, Stage::Error);
            }
        }
        self.responder.has_turn = !self.responder.owed.is_empty();
        self.responder.has_turn
    }

    /// Sends what is owed up to the first read, which is dropped with all that follows it.
    pub(super) fn dismiss_caller(&mut self, port: &mut Port) {
        let responder = &mut self.responder;
        let Some((id, _)) = responder.caller.take() else { return };
        (responder.reads, responder.resume, responder.has_turn) = (0, None, false);
        for Owed { reply, source } in responder.owed.drain(..) {
            if source.is_some() {
                return port.network.reply(id, Reply { answer: Answer::Dropped, ..reply });
            }
            port.network.reply(id, reply);
        }
    }
}
