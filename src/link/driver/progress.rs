//! Which thread polls a link's completion queue.
//!
//! An idle link's queue is armed, and the reactor serves it. A busy link is among the sources of
//! its event queue, so a thread that waits there polls it directly, and leaves it unarmed. If that
//! thread stays away, the link's alarm notices and gives it back to the reactor.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::{Driver, Locked, Phase, State};
use crate::base::{Moment, Result, bail};
use crate::device::Completions;
use crate::engine::{Polled, Source, WaitMode};
use crate::link::connection::Connection;

/// The longer a thread has been polling, the less often it is checked on.
const FIRST_CHECK_MS: u64 = 4;
const LONGEST_CHECK_MS: u64 = 16;
/// A link with nothing to do for this long gives up its place among the sources.
const IDLE_MS: u64 = 100;
/// Polls before the reactor leaves the rest to a worker.
const POLLS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Attendance {
    was_polled: bool,
    check_at: Moment,
    check_ms: u64,
    idle_at: Moment,
    /// Work has been started or an event delivered since the last poll.
    pub was_active: bool,
}

struct OnCompletion(Weak<Driver>);

impl Wake for OnCompletion {
    fn wake(self: Arc<Self>) {
        let Some(driver) = self.0.upgrade().filter(|it| !it.is_attended.load(SeqCst)) else {
            return;
        };
        // A waker can be called by the very thread that is registering it, under our lock.
        match driver.state.try_lock() {
            Some(state) => driver.serve(state),
            None => driver.run(Driver::serve_unless_attended),
        }
    }
}

pub fn waker(driver: Weak<Driver>) -> Waker {
    Arc::new(OnCompletion(driver)).into()
}

impl Source for Driver {
    fn poll(&self) -> Option<Polled> {
        let mut state = self.state.lock();
        let (State { phase, attendance, .. }, now) = (&mut *state, Moment::now());
        if mem::take(&mut attendance.was_active) {
            attendance.idle_at = now.after(IDLE_MS);
        }
        let connection = match phase {
            Phase::Running(it) if it.is_busy() || now < attendance.idle_at => it,
            _ => {
                self.is_listed.store(false, SeqCst);
                self.serve(state);
                return None;
            }
        };
        attendance.was_polled = true;
        if !self.is_attended.load(SeqCst) {
            self.is_attended.store(true, SeqCst);
            (attendance.check_ms, attendance.check_at) =
                (FIRST_CHECK_MS, now.after(FIRST_CHECK_MS));
            self.timer.fire_by(attendance.check_at);
        }
        let step = poll_once(connection);
        let made_progress = !matches!(step, Ok(false));
        match made_progress {
            true => self.conclude(state, step.map(drop)),
            false => drop(state),
        }
        Some(Polled {
            made_progress,
            spin: Duration::from_micros(self.fabric.config.spin_us.into()),
        })
    }

    fn rest(&self) {
        if self.is_attended.load(SeqCst) {
            self.serve(self.state.lock());
        }
    }
}

impl Driver {
    /// Polls until there is nothing left, and has the reactor told of the next completion.
    pub fn serve(&self, mut state: Locked<'_>) {
        self.is_attended.store(false, SeqCst);
        let step = match &mut state.phase {
            Phase::Running(connection) => self.drain(connection),
            _ => Ok(()),
        };
        self.conclude(state, step);
    }

    pub(super) fn tick(&self) {
        let mut state = self.state.lock();
        let (State { phase, attendance, .. }, now) = (&mut *state, Moment::precise());
        let mut was_left = false;
        if self.is_attended.load(SeqCst) {
            if now >= attendance.check_at {
                was_left = !mem::take(&mut attendance.was_polled);
                attendance.check_ms = (2 * attendance.check_ms).min(LONGEST_CHECK_MS);
                attendance.check_at = now.after(attendance.check_ms);
            }
            self.timer.fire_by(if was_left { Moment::NEVER } else { attendance.check_at });
        }
        let step = match phase {
            Phase::Starting(handshake) => handshake.tick(self, now),
            // What has arrived is read first, in case it was this process that stood still.
            Phase::Running(connection) if now >= connection.next_tick() => {
                poll_once(connection).and_then(|_| connection.tick(now))
            }
            _ => Ok(()),
        };
        self.conclude(state, step);
        if was_left {
            self.rest();
        }
    }

    fn serve_unless_attended(&self) {
        let state = self.state.lock();
        if !self.is_attended.load(SeqCst) {
            self.serve(state);
        }
    }

    fn drain(&self, connection: &mut Connection) -> Result<()> {
        let context = &mut Context::from_waker(&self.waker);
        for _ in 0..POLLS_AT_ONCE {
            let mut completions = Completions::new();
            let cq = &connection.transport.cq;
            let polled = cq.poll_or_sleep(context, &mut completions, WaitMode::Yield)?;
            connection.progress(&completions)?;
            if polled == Poll::Pending {
                return Ok(());
            }
        }
        self.run(Self::serve_unless_attended);
        Ok(())
    }
}

/// Says whether there was anything to do.
#[inline]
fn poll_once(connection: &mut Connection) -> Result<bool> {
    let (mut completions, transport) = (Completions::new(), &connection.transport);
    if transport.rail().adapter.is_lost() {
        bail!(Wire, "{} has failed or gone", transport.rail());
    }
    transport.cq.cq().poll(&mut completions)?;
    let has_work = !completions.is_empty() || connection.has_gathered();
    if has_work { connection.progress(&completions).map(|()| true) } else { Ok(false) }
}
