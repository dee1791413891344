//! What comes back for our messages: a reply, or the response to a call.

use super::sending::sending;
use super::{Arrival, Connection, Task, TaskId, Work, breach};
use crate::base::Result;

/// What a message waits for once it is sent.
pub enum Expects {
    Nothing,
    Reply(Option<Box<Arrival>>),
    /// It wanted a reply, and the peer will give none. A receive that has begun still goes on.
    Unanswered,
    /// A call's answer, of at most `most` bytes. Until it is finished, the peer may use memory
    /// that the call names.
    Response {
        bytes: Vec<u8>,
        most: usize,
        is_finished: bool,
    },
}

impl Connection {
    /// Gives a reply to the message that is waiting for it, or gives it back.
    pub(super) fn on_reply(&mut self, arrival: Box<Arrival>) -> Option<Box<Arrival>> {
        let id = arrival.envelope.reply_to;
        let Some(Task { work: Work::Send(sending), moved, .. }) = self.tasks.get_mut(&id) else {
            return Some(arrival);
        };
        let Expects::Reply(reply @ None) = &mut sending.expects else { return Some(arrival) };
        *reply = Some(arrival);
        if sending.is_eager {
            *moved = sending.data.used();
        }
        self.settle(id);
        None
    }

    pub(super) fn on_response(&mut self, id: TaskId, data: &[u8]) -> Result<()> {
        match sending(&mut self.tasks, id).map(|sending| &mut sending.expects) {
            Some(Expects::Response { bytes, most, .. }) if bytes.len() + data.len() <= *most => {
                bytes.extend_from_slice(data);
                Ok(())
            }
            _ => Err(breach("it sent more of a response than was asked for")),
        }
    }

    pub(super) fn on_finished(&mut self, id: TaskId) {
        match sending(&mut self.tasks, id).map(|sending| &mut sending.expects) {
            Some(Expects::Response { is_finished, .. }) => {
                *is_finished = true;
                self.settle(id);
            }
            Some(expects @ Expects::Reply(None)) => {
                *expects = Expects::Unanswered;
                self.settle(id);
            }
            _ => {}
        }
    }
}
