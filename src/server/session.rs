//! What the server keeps with each session in the table.

use std::sync::Arc;

use super::data_path::DataPath;
use super::ending::{EarlyEnd, EndGuard};
use super::stats::Stopwatch;
use super::stream::Stream;
use super::uncollected::CollectRace;
use super::{ObjectVersion, OnEnd, Outcome, Reason, ServerShared};
use crate::base::{Error, Moment, Result, SessionId, error};
use crate::engine::Interrupt;
use crate::memory::{Area, Grant, Range};
use crate::session::{Session, State};

pub(crate) type ServerSession = Session<SessionData>;

/// Where a session's bytes are, for the CPU.
#[derive(Clone)]
pub(super) enum Content {
    Staged(Arc<Area>),
    Ranges(Arc<[Range]>),
    /// With any buffer for its windows.
    Streamed(Arc<Stream>, Option<Arc<Area>>),
}

/// A lease and a view can each be had once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PinState {
    NotYet,
    Out,
    Back,
}

pub(crate) struct SessionData {
    pub grant: Grant<SessionId>,
    /// `None` until PREPARE has succeeded. Before that, the gateway does not know of the session.
    pub content: Option<Content>,
    /// Taken out while a transfer runs.
    pub data_path: Option<Box<DataPath>>,
    pub interrupt: Option<Arc<Interrupt>>,
    pub lease: PinState,
    pub view: PinState,
    /// READY has succeeded, and its pin has neither come back nor passed to the view.
    pub final_pin: bool,
    /// For the result of its latest started call.
    pub uncollected: Option<CollectRace>,
    /// What its latest READY told the client.
    pub outcome: Outcome,
    /// A GET's bytes are in place.
    pub staged: bool,
    pub version: ObjectVersion,
    pub tag: u64,
    pub prepare_ms: u64,
    pub execute_ms: u64,
    /// What was left on the client's timer when it was stopped, to wait for the gateway.
    pub paused_ms: Option<u64>,
    pub born: Moment,
    pub stopwatch: Stopwatch,
    /// The state under which the statistics have it.
    pub counted_as: State,
    pub bytes_moved: u64,
    pub reason: Option<Reason>,
    pub failure: Option<Error>,
    pub on_abort: Option<OnEnd>,
    pub end_guard: Option<Arc<EndGuard>>,
}

impl SessionData {
    pub(super) fn stream(&self) -> Option<&Arc<Stream>> {
        if let Some(Content::Streamed(stream, _)) = &self.content { Some(stream) } else { None }
    }
}

/// Stops the client's timer or starts it again, and gives when the session is due then.
pub(crate) fn set_paused(session: &mut ServerSession, is_paused: bool) -> Moment {
    let now = Moment::now();
    if is_paused {
        let left_ms = session.client_deadline().since(now);
        session.payload.paused_ms.get_or_insert(left_ms);
        session.set_client_deadline(Moment::NEVER);
    } else if let Some(left_ms) = session.payload.paused_ms.take() {
        session.set_client_deadline(now.after(left_ms));
    }
    session.due()
}

/// Ends a session. The first reason given is the one reported.
pub(super) fn end(session: &mut ServerSession, reason: Reason) {
    session.payload.reason.get_or_insert(reason);
    session.to_reaping();
}

#[cold]
pub(crate) fn no_session() -> Error {
    error!(NoSession, "there is no such session: it has ended, or the id is wrong")
}

impl ServerShared {
    /// Changes a session under its lock, then tears it down if that left it ended and unpinned.
    #[inline]
    pub(super) fn update<T>(
        &self,
        id: Option<SessionId>,
        change: impl FnOnce(&mut ServerSession) -> Result<T>,
    ) -> Result<T> {
        let (mut change, mut result) = (Some(change), None);
        self.visit(id, &mut |session| result = change.take().map(|change| change(session)));
        result.unwrap_or_else(|| Err(no_session()))
    }

    /// Not generic, so that a session's calls share one copy of the table's code in the cache.
    #[inline(never)]
    fn visit(&self, id: Option<SessionId>, change: &mut dyn FnMut(&mut ServerSession)) {
        let Some(id) = id else { return };
        let visited = self.table.with_reap(id, |session| {
            change(session);
            self.note_state(session);
            let is_pinned_after_end = session.state() == State::Reaping && !session.is_finished();
            if is_pinned_after_end { EarlyEnd::take(id, session) } else { None }
        });
        let Some((early_end, finished)) = visited else { return };
        if let Some(early_end) = early_end {
            early_end.report();
        }
        if let Some(finished) = finished {
            self.tear_down(id, finished);
        }
    }

    /// Follows up a change of state. A session that has ended with no reason given ran out of time.
    #[inline]
    pub(super) fn note_state(&self, session: &mut ServerSession) {
        let (state, last_state) = (session.state(), session.last_state());
        let entry = &mut session.payload;
        if state == entry.counted_as {
            return;
        }
        self.counters.moved(Some(std::mem::replace(&mut entry.counted_as, state)), Some(state));
        if state == State::Reaping {
            let transferring = last_state == State::Transferring;
            entry.reason.get_or_insert(if transferring {
                Reason::TimedOut
            } else {
                Reason::Expired
            });
            if let Some(interrupt) = entry.interrupt.take() {
                interrupt.raise();
            }
        }
    }
}
