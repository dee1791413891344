//! A link's counters.

use super::Connection;
use crate::link::{Operation, Outcome};

/// What one end of a link has done since it was made, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    /// Operations that succeeded.
    pub operations_done: u64,
    /// Operations that failed, for any reason.
    pub operations_failed: u64,
    /// Operations that were still outstanding at their deadline.
    pub deadlines_passed: u64,
    /// Bytes known to have landed in the peer's regions.
    pub bytes_written: u64,
    /// Bytes read from the peer's regions.
    pub bytes_read: u64,
    /// The application's messages that have gone out, with tells and replies.
    pub messages_sent: u64,
    /// The peer's messages that have come.
    pub messages_received: u64,
    /// Bytes of data in our messages that are known to have arrived.
    pub message_bytes_sent: u64,
    /// Bytes of data in the peer's messages that have arrived.
    pub message_bytes_received: u64,
    /// Messages, notices and calls that had to wait for credit.
    pub credit_waits: u64,
    /// Operations outstanding now, and tells that wait.
    pub operations_outstanding: u64,
    /// What the peer's messages, notices and calls count for against our windows now.
    pub held_bytes: u64,
    /// Bytes of tells and control frames that await a packet now.
    pub queued_bytes: u64,
    /// Paths that carry work now. Each is a set of queue pairs on one pair of ports.
    pub paths_open: u64,
    /// Times that an open path failed, and its work moved to the others.
    pub path_failures: u64,
}

impl LinkStats {
    #[inline]
    pub(super) fn count(&mut self, outcome: &Outcome) {
        match outcome.failure {
            None => self.operations_done += 1,
            Some(_) => self.operations_failed += 1,
        }
        match outcome.operation {
            Operation::Write => self.bytes_written += outcome.len,
            Operation::Read => self.bytes_read += outcome.len,
            Operation::Send | Operation::Request => self.message_bytes_sent += outcome.len,
            Operation::Receive => self.message_bytes_received += outcome.len,
        }
    }
}

impl Connection {
    /// Its counters.
    pub fn stats(&self) -> LinkStats {
        LinkStats {
            operations_outstanding: self.ops.len() as u64,
            held_bytes: self.inbox.held_bytes(),
            queued_bytes: (self.packets.control.bytes() + self.outbox.tells.bytes()) as u64,
            paths_open: if self.has_ended() { 0 } else { self.stats.paths_open },
            ..self.stats
        }
    }
}
