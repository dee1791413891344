//! Waiting without sleeping, for things that are about to happen.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

/// The precise clock is slow in some virtual machines, so a spin seldom reads it.
pub const POLLS_BETWEEN_CLOCK_READS: usize = 16;

/// Rations spinning by time and by core.
pub struct Spinner {
    limit: Duration,
    /// One core is always left for the threads that a spinner is waiting on.
    free_cores: AtomicUsize,
}

impl Spinner {
    pub(super) fn new(spin_us: u32) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let free_cores = if spin_us == 0 { 0 } else { cores - 1 };
        Self { limit: Duration::from_micros(spin_us.into()), free_cores: free_cores.into() }
    }

    /// Calls `poll` once, and then for as long as spinning is allowed, until it gives something.
    #[inline]
    pub fn poll<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(found) = poll() {
            return Some(found);
        }
        self.free_cores.fetch_update(SeqCst, SeqCst, |cores| cores.checked_sub(1)).ok()?;
        let mut started = None;
        let found = loop {
            let found = (0..POLLS_BETWEEN_CLOCK_READS).find_map(|_| {
                hint::spin_loop();
                poll()
            });
            if found.is_some() || started.get_or_insert_with(Instant::now).elapsed() >= self.limit {
                break found;
            }
        };
        self.free_cores.fetch_add(1, SeqCst);
        found
    }
}
