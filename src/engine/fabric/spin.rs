//! Waiting without sleeping, for things that are about to happen.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{hint, process, thread};

/// The precise clock is slow in some virtual machines, so a spin seldom reads it.
const POLLS_BETWEEN_CLOCK_READS: usize = 16;

/// Cores that the process may still spin on. One is always left for the threads that a spinner is
/// waiting on.
static FREE_CORES: AtomicUsize = AtomicUsize::new(0);
/// The process that counted them. A forked child inherits the count but none of the spinners.
static COUNTED_BY: AtomicU32 = AtomicU32::new(0);

/// Limits a spin in time, and the whole process's spins in cores. The default never spins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spinner {
    limit: Duration,
}

/// One of [`FREE_CORES`], which is given back on drop.
struct Core;

impl Core {
    fn take() -> Option<Self> {
        FREE_CORES.fetch_update(SeqCst, SeqCst, |cores| cores.checked_sub(1)).ok().map(|_| Self)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        FREE_CORES.fetch_add(1, SeqCst);
    }
}

impl Spinner {
    /// One that spins for up to `spin_us` at a time.
    pub fn new(spin_us: u32) -> Self {
        if COUNTED_BY.swap(process::id(), SeqCst) != process::id() {
            FREE_CORES.store(thread::available_parallelism().map_or(1, usize::from) - 1, SeqCst);
        }
        Self { limit: Duration::from_micros(spin_us.into()) }
    }

    /// The same, for no longer than `limit`.
    #[must_use]
    pub(crate) fn at_most(self, limit: Duration) -> Self {
        Self { limit: self.limit.min(limit) }
    }

    /// Calls `poll` once, and then for as long as spinning is allowed, until it gives something.
    #[inline]
    pub fn poll<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let found = poll();
        if found.is_some() || self.limit.is_zero() {
            return found;
        }
        let (_core, mut started) = (Core::take()?, None);
        loop {
            hint::spin_loop();
            let found = (0..POLLS_BETWEEN_CLOCK_READS).find_map(|_| poll());
            if found.is_some() || started.get_or_insert_with(Instant::now).elapsed() >= self.limit {
                return found;
            }
        }
    }
}
