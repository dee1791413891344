//! Timers, all on one timerfd, so that setting one wakes no thread.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::base::Moment;

struct Ringer {
    /// Written only under the lock on `Alarms::set`.
    due: AtomicU64,
    on_ring: Box<dyn Fn() + Send + Sync>,
}

/// The alarms that are set, by time and address.
pub(super) struct Alarms {
    timer: OwnedFd,
    set: Mutex<BTreeMap<(Moment, usize), Arc<Ringer>>>,
}

impl Alarms {
    pub fn new() -> rustix::io::Result<Arc<Self>> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Arc::new(Self { timer, set: Mutex::default() }))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    /// Rings those that are due. Setting the timer again also makes it unreadable.
    pub fn ring_due(&self) {
        let now = Moment::precise();
        let mut set = self.set.lock();
        let later = set.split_off(&(now.after(1), 0));
        let due = std::mem::replace(&mut *set, later);
        due.values().for_each(|ringer| ringer.due.store(Moment::NEVER.0, SeqCst));
        self.set_timer(set.first_key_value().map(|((when, _), _)| *when));
        drop(set);
        due.values().for_each(|ringer| (ringer.on_ring)());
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

/// A timer that can be brought forward again and again at almost no cost. It rings once at the
/// earliest time asked for; its owner then looks at what is due, and sets it again.
pub struct Alarm {
    alarms: Arc<Alarms>,
    ringer: Arc<Ringer>,
}

impl Alarm {
    pub(super) fn new(alarms: &Arc<Alarms>, on_ring: Box<dyn Fn() + Send + Sync>) -> Self {
        let ringer = Ringer { due: AtomicU64::new(Moment::NEVER.0), on_ring };
        Self { alarms: alarms.clone(), ringer: Arc::new(ringer) }
    }

    /// Makes sure that it rings no later than `when`.
    #[inline]
    pub fn ring_by(&self, when: Moment) {
        if when < self.key().0 {
            self.bring_forward(when);
        }
    }

    #[cold]
    fn bring_forward(&self, when: Moment) {
        let mut set = self.alarms.set.lock();
        if when >= self.key().0 {
            return;
        }
        if set.first_key_value().is_none_or(|((first, _), _)| when < *first) {
            self.alarms.set_timer(Some(when));
        }
        set.remove(&self.key());
        self.ringer.due.store(when.0, SeqCst);
        set.insert(self.key(), self.ringer.clone());
    }

    #[inline]
    fn key(&self) -> (Moment, usize) {
        (Moment(self.ringer.due.load(SeqCst)), Arc::as_ptr(&self.ringer) as usize)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.alarms.set.lock().remove(&self.key());
    }
}
