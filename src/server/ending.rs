//! How sessions end: cancels, expiry, draining, and the one teardown that they all lead to.

use std::sync::{Arc, OnceLock};

use super::session::{ServerSession, end};
use super::{Phase, ServerShared};
use crate::base::{Error, Moment, Op, Principal, Result, SessionId, report};
use crate::device::KeepAlive;
use crate::session::State;

/// Why a session ended. The values are the C API's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The bytes arrived and the gateway finished it.
    Done,
    /// It was cancelled, or the gateway gave it up.
    Cancelled,
    /// No READY came in time.
    Expired,
    /// The server was drained or destroyed.
    ShutDown,
    /// The transfer ran out of time.
    TimedOut,
    /// The client's write had the wrong cookie or length.
    VerifyFailed,
    /// A verb or a completion failed.
    WireFailed,
}

impl Reason {
    /// For logs and metrics, in the order of their values.
    pub const NAMES: [&str; 7] =
        ["done", "cancelled", "expired", "shut_down", "timed_out", "verify_failed", "wire_failed"];
}

/// A session's end.
#[derive(Clone, Debug)]
pub struct Ended {
    /// Which session.
    pub id: SessionId,
    /// Its owner.
    pub principal: Principal,
    /// Its direction.
    pub op: Op,
    /// The gateway's name for it.
    pub tag: u64,
    /// The bytes transferred.
    pub bytes: u64,
    /// Why it ended.
    pub reason: Reason,
    /// What went wrong, if its transfer failed.
    pub failure: Option<Error>,
}

/// Learns of every session's end.
pub type TerminalSink = Arc<dyn Fn(&Ended) + Send + Sync>;
/// Learns of one session's end.
pub type OnEnd = Box<dyn FnOnce(Ended) + Send + Sync>;

/// Reports a session's end when its last holder lets go. Holding it keeps the report behind an
/// earlier result, or behind a queue pair that is still reading the gateway's memory.
pub struct EndGuard {
    on_end: Option<OnEnd>,
    ended: OnceLock<Ended>,
}

impl EndGuard {
    pub fn new(on_end: OnEnd) -> Arc<Self> {
        Arc::new(Self { on_end: Some(on_end), ended: OnceLock::new() })
    }
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        if let (Some(on_end), Some(ended)) = (self.on_end.take(), self.ended.take()) {
            on_end(ended);
        }
    }
}

impl ServerShared {
    /// Sets what is called once for each session, when it has ended and its quota is back.
    pub fn set_terminal_sink(&self, sink: Option<TerminalSink>) {
        *self.terminal.write() = sink;
    }

    /// Ends a session of `principal`'s, and stops its transfer.
    pub fn cancel(&self, id: Option<SessionId>, principal: Principal) -> Result<()> {
        self.update(id, |session| {
            session.check_owner(&principal.0).map(|()| end(session, Reason::Cancelled))
        })
    }

    /// Ends every session of `principal`'s, and counts those that had not ended.
    pub fn cancel_principal(&self, principal: Principal) -> usize {
        self.end_each(self.quotas.holders(principal), Reason::Cancelled)
    }

    /// Ends every session, and counts those that had not ended.
    pub fn end_all(&self, reason: Reason) -> usize {
        self.end_each(self.table.ids(), reason)
    }

    /// Stops accepting, and waits up to `timeout_ms` for sessions to end by themselves. Then it
    /// ends and counts the rest, without waiting for their pins.
    pub fn drain(&self, timeout_ms: u64) -> usize {
        self.set_accepting(false);
        self.sessions.wait_until(Moment::precise().after(timeout_ms));
        self.end_all(Reason::ShutDown)
    }

    fn end_each(&self, ids: Vec<SessionId>, reason: Reason) -> usize {
        let end_one = |session: &mut ServerSession| {
            let was_live = session.state() != State::Reaping;
            end(session, reason);
            Ok(was_live)
        };
        ids.into_iter().filter(|&id| self.update(Some(id), end_one) == Ok(true)).count()
    }

    pub(super) fn reap(self: &Arc<Self>) -> Moment {
        let mut expired = Vec::new();
        let next = self.table.expire(Moment::precise(), |id, session| {
            self.note_state(session);
            expired.push(id);
        });
        self.end_each(expired, Reason::Expired);
        next
    }

    /// Calls no verb, so an event loop can run it. The buffer goes back before the quota does, so
    /// a PREPARE that the quota admits finds it.
    pub(super) fn tear_down(&self, id: SessionId, session: ServerSession) {
        let (op, mut entry) = (session.op, session.payload);
        let announced = entry.content.take().is_some();
        if let Some(data_path) = entry.data_path {
            data_path.release(entry.end_guard.clone().map(|end_guard| end_guard as KeepAlive));
        }
        let (principal, reason) =
            (entry.grant.principal(), entry.reason.unwrap_or(Reason::Cancelled));
        drop(entry.grant);
        self.counters.moved(Some(entry.counted_as), None);
        if announced {
            let (tag, bytes, failure) = (entry.tag, entry.bytes_moved, entry.failure);
            if bytes > 0 {
                self.counters.lap(&mut entry.stopwatch, Phase::Finish);
            }
            let ended = Ended { id, principal, op, tag, bytes, reason, failure };
            self.announce(&ended);
            entry.end_guard.inspect(|end_guard| _ = end_guard.ended.set(ended));
        }
        self.sessions.leave();
    }

    fn announce(&self, ended: &Ended) {
        let (id, op, reason) = (ended.id, ended.op.name(), Reason::NAMES[ended.reason as usize]);
        self.counters.ended(ended);
        match &ended.failure {
            Some(failure) => report!(self.logger, Warn, "{op} {id} failed: {failure}"),
            None => report!(self.logger, Debug, "{op} {id} {reason} after {} bytes", ended.bytes),
        }
        let sink = self.terminal.read().clone();
        sink.inspect(|sink| sink(ended));
    }
}
