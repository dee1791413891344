//! Whether several threads are polling a device.

use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Longer than a time slice, for which one of several pollers may run alone.
const CONTENDED_NS: u64 = 10_000_000;

thread_local! {
    /// Its address tells threads apart.
    static THIS_THREAD: u8 = const { 0 };
}

/// Never 0.
pub(super) fn this_thread() -> usize {
    THIS_THREAD.with(|it| ptr::from_ref(it).addr())
}

/// It is seldom written, so pollers on different cores do not slow each other.
#[derive(Default)]
pub(super) struct Contention {
    last_thread: AtomicUsize,
    until: AtomicU64,
}

impl Contention {
    /// Says whether another thread has polled lately. `now` is in nanoseconds.
    pub(super) fn note_poll(&self, now: u64) -> bool {
        let left = self.until.load(Relaxed).saturating_sub(now);
        let thread = this_thread();
        if left < CONTENDED_NS / 2
            && self.last_thread.load(Relaxed) != thread
            && self.last_thread.swap(thread, Relaxed) != 0
        {
            self.until.store(now + CONTENDED_NS, Relaxed);
            return true;
        }
        left > 0
    }
}
