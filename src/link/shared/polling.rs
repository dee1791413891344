//! Which thread polls a link's completion queue.
//!
//! An idle link's queue is armed, and the reactor serves it. A busy link is among the sources of
//! its event queue, so a thread that waits there polls it directly, and leaves it unarmed. If that
//! thread stays away, the link's timer notices and gives it back to the reactor.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use super::{LinkShared, Locked, State};
use crate::base::Moment;
use crate::device::Completions;
use crate::engine::{Source, Spinner, WaitMode};

/// The longer a thread has been polling, the less often it is checked on.
const FIRST_CHECK_MS: u64 = 4;
const LONGEST_CHECK_MS: u64 = 16;
/// A link with nothing to do for this long gives up its place among the sources.
const IDLE_MS: u64 = 100;
/// Polls before the reactor leaves the rest to a worker.
const POLLS_AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct Polling {
    /// By the application's thread, since the last check.
    was_polled: bool,
    check_at: Moment,
    check_ms: u64,
    idle_at: Moment,
    /// Work has been started or an event delivered since the last poll.
    pub was_active: bool,
}

struct OnCompletion(Weak<LinkShared>);

impl Wake for OnCompletion {
    fn wake(self: Arc<Self>) {
        let Some(link) = self.0.upgrade().filter(|link| !link.is_polled.load(SeqCst)) else {
            return;
        };
        // A waker can be called by the very thread that is registering it, under our lock.
        match link.state.try_lock() {
            Some(state) => link.serve(state),
            None => link.run(LinkShared::serve_unless_polled),
        }
    }
}

pub(crate) fn waker(link: Weak<LinkShared>) -> Waker {
    Arc::new(OnCompletion(link)).into()
}

impl Source for LinkShared {
    fn poll(&self) -> Option<bool> {
        let mut state = self.state.lock();
        let (State { connection, polling, .. }, now) = (&mut *state, Moment::now());
        if mem::take(&mut polling.was_active) {
            polling.idle_at = now.after(IDLE_MS);
        }
        if !connection.is_paired() || (!connection.is_busy() && now >= polling.idle_at) {
            self.is_source.store(false, SeqCst);
            self.serve(state);
            return None;
        }
        polling.was_polled = true;
        if !self.is_polled.load(SeqCst) {
            self.is_polled.store(true, SeqCst);
            (polling.check_ms, polling.check_at) = (FIRST_CHECK_MS, now.after(FIRST_CHECK_MS));
            self.timer.fire_by(polling.check_at);
        }
        let made_progress = state.poll_once(now) || state.gathered > 0;
        if !made_progress {
            // Where the poll itself moves the bytes, sleeping would hand that to another thread.
            return Some(state.transport.as_ref().is_some_and(|it| it.cq().cq().take_progress()));
        }
        state.transmit(now);
        self.finish_step(state);
        Some(true)
    }

    fn spinner(&self) -> Spinner {
        self.scope.get().map(|scope| scope.rail.adapter.spinner).unwrap_or_default()
    }

    fn rearm(&self) {
        if self.is_polled.load(SeqCst) {
            self.serve(self.state.lock());
        }
    }
}

impl LinkShared {
    /// Polls until there is nothing left, and has the reactor told of the next completion.
    pub(crate) fn serve(&self, mut state: Locked<'_>) {
        self.is_polled.store(false, SeqCst);
        if !(0..POLLS_AT_ONCE).any(|_| state.poll_or_arm(&self.waker).is_pending()) {
            self.run(Self::serve_unless_polled);
        }
        self.finish_step(state);
    }

    pub(super) fn tick(&self) {
        let (mut state, now) = (self.state.lock(), Moment::precise());
        let poller_stopped =
            self.is_polled.load(SeqCst) && self.check_on_poller(&mut state.polling, now);
        state.step_handshake(self, now);
        if now >= state.poll_timeout() {
            // What has arrived is read first, in case it was this process that stood still.
            state.poll_once(now);
            state.connection.handle_timeout(now);
            if let State { paths: Some(paths), connection, .. } = &mut *state {
                paths.multipath.handle_timeout(connection, now);
            }
            state.transmit(now);
        }
        if poller_stopped { self.serve(state) } else { self.finish_step(state) }
    }

    /// Says whether the application's thread has stopped polling.
    fn check_on_poller(&self, polling: &mut Polling, now: Moment) -> bool {
        if now >= polling.check_at {
            if !mem::take(&mut polling.was_polled) {
                return true;
            }
            polling.check_ms = (2 * polling.check_ms).min(LONGEST_CHECK_MS);
            polling.check_at = now.after(polling.check_ms);
        }
        self.timer.fire_by(polling.check_at);
        false
    }

    /// Acts on a change to the link's paths. A new one's queue must be armed, unless it is polled.
    pub(super) fn resume(&self) {
        let mut state = self.state.lock();
        if self.is_polled.load(SeqCst) {
            state.transmit(Moment::now());
            self.finish_step(state);
        } else {
            self.serve(state);
        }
    }

    fn serve_unless_polled(&self) {
        let state = self.state.lock();
        if !self.is_polled.load(SeqCst) {
            self.serve(state);
        }
    }
}

impl State {
    /// Gives the connection one poll's completions, and says whether it was given anything.
    #[inline]
    fn poll_once(&mut self, now: Moment) -> bool {
        if let Some(paths) = &mut self.paths {
            return paths.poll(&mut self.connection, now, None);
        }
        let Some(transport) = self.transport.as_mut() else { return false };
        let mut completions = Completions::new();
        if let Err(error) = transport.poll(&mut completions) {
            self.connection.handle_failure(error);
            return true;
        }
        transport.hand_over(&completions, &mut self.connection, now);
        !completions.is_empty()
    }

    /// Pending if nothing more can be done until `waker` is woken.
    fn poll_or_arm(&mut self, waker: &Waker) -> Poll<()> {
        if let Some(paths) = self.paths.as_mut().filter(|_| self.connection.is_paired()) {
            let now = Moment::now();
            let had_something = paths.poll(&mut self.connection, now, Some(waker));
            self.transmit(now);
            return if had_something { Poll::Ready(()) } else { Poll::Pending };
        }
        let Some(transport) = self.transport.as_mut().filter(|_| self.connection.is_paired())
        else {
            return Poll::Pending;
        };
        let (context, mut completions) = (&mut Context::from_waker(waker), Completions::new());
        let polled = transport.cq().poll_or_sleep(context, &mut completions, WaitMode::Yield);
        let now = Moment::now();
        transport.hand_over(&completions, &mut self.connection, now);
        if let Poll::Ready(Err(error)) = polled {
            self.connection.handle_failure(error);
            return Poll::Pending;
        }
        self.transmit(now);
        polled.map(drop)
    }
}
