//! Everything by which the table's threads meet. The model checker swaps this file for its own.

pub use std::sync::atomic::AtomicU64;
pub use std::thread;
use std::time::Duration;

use crossbeam::utils::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// How many locks a table has.
pub const SHARDS: usize = 512;

const FIRST_NAP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A lock for holds of nanoseconds. Its holder wakes nobody, so unlocking is a plain store and a
/// hold costs half of a mutex's. A thread that finds it held for long naps and looks again.
#[derive(Default)]
pub struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> SpinMutexGuard<'_, T> {
        let (backoff, mut nap) = (Backoff::new(), FIRST_NAP);
        loop {
            if backoff.is_completed() {
                thread::sleep(nap);
                nap = LONGEST_NAP.min(nap * 2);
            } else {
                backoff.snooze();
            }
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
    }
}
