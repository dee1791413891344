//! A session as the table keeps it.

use crate::base::{Moment, SessionId};
use crate::session::Session;
use crate::session::sync::thread::{self, Thread};

/// An id with its hash, which is computed once for each call.
#[derive(Clone, Copy)]
pub(crate) struct HashedId {
    pub hash: u64,
    pub id: SessionId,
}

impl HashedId {
    pub(super) fn bits(self) -> u128 {
        u128::from_ne_bytes(self.id.0)
    }
}

pub(super) struct Entry<T> {
    pub id: SessionId,
    /// The deadline under which its shard has indexed it.
    pub indexed_due: Moment,
    /// The threads that wait for it to stop publishing.
    waiters: Vec<Thread>,
    pub session: Session<T>,
}

impl<T> Entry<T> {
    pub(super) fn new(id: SessionId, session: Session<T>) -> Self {
        Self { id, indexed_due: Moment::NEVER, waiters: Vec::new(), session }
    }

    /// Adds the calling thread to the waiters, or removes it.
    pub(crate) fn set_waiting(&mut self, waiting: bool) {
        let caller = thread::current();
        self.waiters.retain(|waiter| waiter.id() != caller.id());
        if waiting {
            self.waiters.push(caller);
        }
    }

    pub(crate) fn wake_waiters(&mut self) {
        while let Some(waiter) = self.waiters.pop() {
            waiter.unpark();
        }
    }
}
