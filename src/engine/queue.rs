//! Events for an event loop, behind one file descriptor.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::runtime::Bell;
use crate::base::Result;

/// Events in the order they happened. Its descriptor is readable exactly while there are some.
pub struct Queue<E> {
    events: Mutex<VecDeque<E>>,
    bell: Bell,
}

impl<E> Queue<E> {
    /// An empty one.
    pub fn new() -> Result<Self> {
        Ok(Self { events: Mutex::default(), bell: Bell::new()? })
    }

    /// For the host's event loop to watch.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Adds an event. Only the first of a burst costs a system call.
    pub fn push(&self, event: E) {
        let mut events = self.events.lock();
        events.push_back(event);
        if events.len() == 1 {
            self.bell.ring();
        }
    }

    /// Moves up to `most` events to the empty `out`, waiting for the first for up to `timeout`,
    /// or for ever if there is none.
    pub fn collect(&self, most: usize, timeout: Option<Duration>, out: &mut Vec<E>) {
        let mut started = None;
        while !self.take(most, out) && timeout != Some(Duration::ZERO) {
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            if timeout.is_some_and(|timeout| waited >= timeout) {
                return;
            }
            self.bell.wait(timeout.map(|timeout| timeout - waited));
        }
    }

    fn take(&self, most: usize, out: &mut Vec<E>) -> bool {
        let mut events = self.events.lock();
        let waiting = events.len();
        out.extend(events.drain(..waiting.min(most)));
        if waiting > 0 && events.is_empty() {
            self.bell.silence();
        }
        waiting > 0
    }
}
