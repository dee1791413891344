//! Deadlines, behind one descriptor that is readable when the first has passed.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimerId {
    /// This QP may have waited long enough.
    Qp(u32),
    /// A connection may have been unused for long enough.
    Sweep,
    /// Descriptors ran out, and it is time to try accepting again.
    Listen,
}

pub(crate) struct Timers {
    fd: OwnedFd,
    pending: BTreeSet<(Instant, TimerId)>,
    /// Left as it is when a timer is cancelled, which saves a system call.
    armed_for: Option<Instant>,
}

impl Timers {
    pub(super) fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let fd = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self { fd, pending: BTreeSet::new(), armed_for: None })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Makes `timer` fire no later than `at`. Its owner keeps the time that is set in `slot`.
    pub(crate) fn fire_by(&mut self, timer: TimerId, slot: &mut Option<Instant>, at: Instant) {
        if slot.is_some_and(|set| set <= at) {
            return;
        }
        self.cancel(timer, slot);
        *slot = Some(at);
        self.pending.insert((at, timer));
        if self.armed_for.is_none_or(|set| at < set) {
            self.arm(Some(at));
        }
    }

    pub(super) fn cancel(&mut self, timer: TimerId, slot: &mut Option<Instant>) {
        if let Some(at) = slot.take() {
            self.pending.remove(&(at, timer));
        }
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = TimerId> {
        self.pending.iter().map(|&(_, timer)| timer)
    }

    /// The next timer that is due, whose owner must empty its slot. Call it until there is none.
    pub(crate) fn next_due(&mut self, now: Instant) -> Option<TimerId> {
        let first = self.pending.first().map(|&(at, _)| at);
        if first.is_some_and(|at| at <= now) {
            return self.pending.pop_first().map(|(_, timer)| timer);
        }
        self.arm(first);
        None
    }

    /// Makes the descriptor readable at `at`, and unreadable until then.
    pub(super) fn arm(&mut self, at: Option<Instant>) {
        self.armed_for = at;
        // A wait of zero means never.
        let soonest = Duration::from_nanos(1);
        let wait = at.map(|at| at.saturating_duration_since(Instant::now()).max(soonest));
        let it_value = wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default();
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting);
    }
}
