//! Timers, all on one timerfd, so that setting one wakes no thread.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::base::{Moment, Mutex};

struct TimerEntry {
    /// Written only under the lock on `TimerQueue::set`.
    due: AtomicU64,
    on_fire: Box<dyn Fn() + Send + Sync>,
}

/// The timers that are set, by time and address.
pub(super) struct TimerQueue {
    timer: OwnedFd,
    set: Mutex<BTreeMap<(Moment, usize), Arc<TimerEntry>>>,
}

impl TimerQueue {
    pub(super) fn new() -> rustix::io::Result<Arc<Self>> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Arc::new(Self { timer, set: Mutex::default() }))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    /// Fires those that are due. Setting the timer again also makes it unreadable.
    pub(crate) fn fire_due(&self) {
        let now = Moment::precise();
        let mut set = self.set.lock();
        let later = set.split_off(&(now.after(1), 0));
        let due = std::mem::replace(&mut *set, later);
        due.values().for_each(|entry| entry.due.store(Moment::NEVER.0, SeqCst));
        self.set_timer(set.first_key_value().map(|((when, _), _)| *when));
        drop(set);
        due.values().for_each(|entry| (entry.on_fire)());
    }

    fn set_timer(&self, when: Option<Moment>) {
        let zero = Timespec::default();
        let it_value = when.map_or(zero, |Moment(ms)| Timespec {
            tv_sec: (ms / 1000) as _,
            // All zeros would turn the timer off.
            tv_nsec: (ms % 1000 * 1_000_000 + 1) as _,
        });
        let setting = Itimerspec { it_interval: zero, it_value };
        // It fails only for a bad descriptor or time.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }
}

/// A timer that can be brought forward again and again at almost no cost. It fires once at the
/// earliest time asked for; its owner then looks at what is due, and sets it again.
pub(crate) struct Timer {
    timers: Arc<TimerQueue>,
    entry: Arc<TimerEntry>,
}

impl Timer {
    pub(super) fn new(timers: &Arc<TimerQueue>, on_fire: Box<dyn Fn() + Send + Sync>) -> Self {
        let entry = TimerEntry { due: AtomicU64::new(Moment::NEVER.0), on_fire };
        Self { timers: timers.clone(), entry: Arc::new(entry) }
    }

    /// Makes sure that it fires no later than `when`.
    #[inline]
    pub(crate) fn fire_by(&self, when: Moment) {
        if when < self.key().0 {
            self.bring_forward(when);
        }
    }

    #[cold]
    fn bring_forward(&self, when: Moment) {
        let mut set = self.timers.set.lock();
        if when >= self.key().0 {
            return;
        }
        if set.first_key_value().is_none_or(|((first, _), _)| when < *first) {
            self.timers.set_timer(Some(when));
        }
        set.remove(&self.key());
        self.entry.due.store(when.0, SeqCst);
        set.insert(self.key(), self.entry.clone());
    }

    #[inline]
    fn key(&self) -> (Moment, usize) {
        (Moment(self.entry.due.load(SeqCst)), Arc::as_ptr(&self.entry) as usize)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.timers.set.lock().remove(&self.key());
    }
}
