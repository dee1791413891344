//! The table's locks, atomics and threads. The model checker swaps this file for its own.

pub(super) use std::sync::atomic::AtomicU64;
pub(super) use std::thread;
use std::time::Duration;

use crossbeam::utils::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// How many locks a table has.
pub(super) const SHARDS: usize = 128;

const MIN_SLEEP: Duration = Duration::from_micros(10);
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// A lock for holds of nanoseconds. Its holder wakes nobody, so unlocking is a plain store and a
/// hold costs half of a mutex's. A thread that finds it held for long sleeps and tries again.
#[derive(Default)]
pub(super) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> SpinMutexGuard<'_, T> {
        let (backoff, mut sleep) = (Backoff::new(), MIN_SLEEP);
        loop {
            if backoff.is_completed() {
                thread::sleep(sleep);
                sleep = MAX_SLEEP.min(sleep * 2);
            } else {
                backoff.snooze();
            }
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
    }
}
