//! How sessions end: cancels, expiry, draining, and the one teardown that they all lead to.

use std::sync::{Arc, OnceLock};

use super::data_path::DataPath;
use super::pins::release_final_pin;
use super::session::{PinState, ServerSession, end};
use super::{Phase, ServerShared};
use crate::base::{Error, Moment, Op, Principal, Result, SessionId};
use crate::device::KeepAlive;
use crate::session::State;
use crate::token::TokenEnd;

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
    pub(crate) const NAMES: [&str; 7] =
        ["done", "cancelled", "expired", "shut_down", "timed_out", "verify_failed", "wire_failed"];
}

/// What a session's last READY told its client. The values are the C API's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing about the fabric: there was no READY, it was cancelled, or it succeeded.
    NoFault = 0,
    /// To send READY again.
    Busy = 1,
    /// That the transfer ran out of time.
    TimedOut = 2,
    /// That its write had the wrong cookie or length.
    VerifyFailed = 3,
    /// That a verb or a completion failed.
    WireFailed = 4,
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
    /// For the gateway's audit.
    pub outcome: Outcome,
    /// What went wrong, if its transfer failed.
    pub failure: Option<Error>,
}

/// Learns of every session's end.
pub(crate) type TerminalSink = Arc<dyn Fn(&Ended) + Send + Sync>;
/// Learns of one session's end.
pub type OnEnd = Box<dyn FnOnce(Ended) + Send + Sync>;

/// Reports a session's end when its last holder lets go. Holding it keeps the report behind an
/// earlier result, or behind a queue pair that is still reading the gateway's memory.
pub(crate) struct EndGuard {
    on_end: Option<OnEnd>,
    ended: OnceLock<Ended>,
}

impl EndGuard {
    pub(super) fn new(on_end: OnEnd) -> Arc<Self> {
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

impl Ended {
    fn of(id: SessionId, session: &ServerSession) -> Self {
        let entry = &session.payload;
        Self {
            id,
            principal: entry.grant.tenant().principal,
            op: session.op,
            tag: entry.tag,
            bytes: entry.bytes_moved,
            reason: entry.reason.unwrap_or(Reason::Cancelled),
            outcome: entry.outcome,
            failure: entry.failure.clone(),
        }
    }
}

/// What is done as soon as a session ends, before its last pin is back: the gateway may hold that
/// pin until it is told of the end.
pub(super) struct EarlyEnd {
    notice: Option<(OnEnd, Ended)>,
    /// A stream's, whose unfinished calls fail when it is released.
    data_path: Option<Box<DataPath>>,
    end_guard: Option<Arc<EndGuard>>,
}

impl EarlyEnd {
    /// `None` if there is nothing to do.
    #[cold]
    pub(super) fn take(id: SessionId, session: &mut ServerSession) -> Option<Box<Self>> {
        let entry = &mut session.payload;
        let is_reading = entry.lease == PinState::Out && entry.reason != Some(Reason::Done);
        let (is_streamed, on_abort) =
            (entry.stream().is_some(), entry.on_abort.take_if(|_| is_reading));
        let data_path = entry.data_path.take_if(|_| is_streamed);
        if on_abort.is_none() && data_path.is_none() {
            return None;
        }
        Some(Box::new(Self {
            data_path,
            end_guard: entry.end_guard.clone(),
            notice: on_abort.map(|on_abort| (on_abort, Ended::of(id, session))),
        }))
    }

    /// Call it with no lock held.
    pub(super) fn report(self) {
        if let Some((on_abort, ended)) = self.notice {
            on_abort(ended);
        }
        if let Some(data_path) = self.data_path {
            data_path.release(self.end_guard.clone().map(|end_guard| end_guard as KeepAlive));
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

    /// Ends every session and token transfer of `principal`'s, and counts those that had not ended.
    pub fn cancel_principal(&self, principal: Principal) -> usize {
        let ids = self.quotas.holders(principal);
        self.tokens.end_each(&ids, TokenEnd::Cancelled) + self.end_each(ids, Reason::Cancelled)
    }

    /// Ends every session and token transfer, and counts those that had not ended.
    pub(crate) fn end_all(&self, reason: Reason) -> usize {
        let why = if reason == Reason::ShutDown { TokenEnd::ShutDown } else { TokenEnd::Cancelled };
        self.tokens.end_each(&self.tokens.ids(), why) + self.end_each(self.table.ids(), reason)
    }

    /// Stops accepting, and waits up to `timeout_ms` for sessions to end by themselves. Then it
    /// ends and counts the rest, without waiting for their pins.
    pub fn drain(&self, timeout_ms: u64) -> usize {
        self.set_accepting(false);
        let deadline = Moment::precise().after(timeout_ms);
        self.sessions.wait_until(deadline);
        self.tokens.active.wait_until(deadline);
        self.end_all(Reason::ShutDown)
    }

    /// Ends a session whose result the gateway has not seen, and returns READY's pin if it is out.
    pub(super) fn abandon(&self, id: SessionId) {
        // It may have ended already.
        let _ = self.update(Some(id), |session| {
            end(session, Reason::Cancelled);
            release_final_pin(session)
        });
    }

    /// Takes back the results that wait in queues, so that a shutdown does not wait for them.
    pub(super) fn revoke_uncollected(&self) {
        for id in self.table.ids() {
            let race = self.table.with(id, |session| session.payload.uncollected.clone());
            if race.flatten().is_some_and(|race| race.win()) {
                self.abandon(id);
            }
        }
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
        let (ended, mut entry) = (Ended::of(id, &session), session.payload);
        let announced = entry.content.take().is_some();
        if let Some(data_path) = entry.data_path {
            data_path.release(entry.end_guard.clone().map(|end_guard| end_guard as KeepAlive));
        }
        drop((entry.grant, entry.on_abort));
        self.counters.moved(Some(entry.counted_as), None);
        if announced {
            if ended.bytes > 0 {
                self.counters.lap(&mut entry.stopwatch, Phase::Finish);
            }
            self.announce(&ended);
            if let Some(end_guard) = entry.end_guard {
                let _ = end_guard.ended.set(ended);
            }
        }
        self.sessions.leave();
    }

    fn announce(&self, ended: &Ended) {
        self.counters.ended(ended);
        self.log.ended(ended);
        let sink = self.terminal.read().clone();
        if let Some(sink) = sink {
            sink(ended);
        }
    }
}
