//! A count of things under way, which can be waited on to reach zero.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::{Condvar, Moment, Mutex};

/// Leaving costs a system call only while someone waits.
#[derive(Default)]
pub struct WaitGroup {
    count: AtomicUsize,
    waiters: AtomicUsize,
    lock: Mutex<()>,
    emptied: Condvar,
}

impl WaitGroup {
    /// Counts one more.
    #[inline]
    pub(crate) fn enter(&self) {
        self.count.fetch_add(1, SeqCst);
    }

    /// Counts one fewer.
    #[inline]
    pub fn leave(&self) {
        if self.count.fetch_sub(1, SeqCst) == 1 && self.waiters.load(SeqCst) > 0 {
            let _lock = self.lock.lock();
            self.emptied.notify_all();
        }
    }

    /// Waits for the count to be zero, and says false if the deadline came first.
    pub(crate) fn wait_until(&self, deadline: Moment) -> bool {
        self.waiters.fetch_add(1, SeqCst);
        let mut lock = self.lock.lock();
        let is_zero = loop {
            if self.count.load(SeqCst) == 0 {
                break true;
            }
            match deadline.since(Moment::precise()) {
                0 => break false,
                left => lock = self.emptied.wait_timeout(lock, Duration::from_millis(left)).0,
            }
        };
        self.waiters.fetch_sub(1, SeqCst);
        is_zero
    }
}
