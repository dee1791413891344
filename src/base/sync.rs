//! Locks that keep all their state in themselves.
//!
//! `parking_lot` keeps its waiters in one table for the process. A forked child inherits entries
//! for threads that it does not have, and hangs or crashes on locks of its own.

pub(crate) use rustix_futex_sync::{Condvar, RwLockReadGuard};
pub use rustix_futex_sync::{Mutex, MutexGuard, RwLock};

/// A mutex that a thread cannot take again ahead of one that is waiting. So a thread that polls
/// without a break does not starve those that post.
#[derive(Default)]
pub(crate) struct FairMutex<T> {
    /// Held by the thread that is next in line.
    turnstile: Mutex<()>,
    value: Mutex<T>,
}

impl<T> FairMutex<T> {
    /// An unlocked one.
    pub(crate) fn new(value: T) -> Self {
        Self { turnstile: Mutex::new(()), value: Mutex::new(value) }
    }

    /// Takes the lock, unless it is held or awaited.
    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        if self.turnstile.is_locked() { None } else { self.value.try_lock() }
    }

    /// Waits for the lock.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            let _next_in_line = self.turnstile.lock();
            self.value.lock()
        })
    }
}
