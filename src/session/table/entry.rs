//! A session as the table keeps it.

use crate::base::{Moment, SessionId};
use crate::session::sync::thread::{self, Thread};
use crate::session::{Session, State};

/// An id with its hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub hash: u64,
    pub id: SessionId,
}

pub struct Entry<T> {
    pub key: Key,
    /// The deadline under which its shard has filed it.
    pub filed: Moment,
    /// The threads that wait for it to stop publishing.
    watchers: Vec<Thread>,
    pub session: Session<T>,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub fn new(key: Key, session: Session<T>) -> Box<Self> {
        // Allocating first lets the session be built in place.
        let memory = Box::new_uninit();
        Box::write(memory, Self { key, filed: Moment::NEVER, watchers: Vec::new(), session })
    }

    /// Says whether the calling thread wants to be woken.
    pub fn set_watching(&mut self, watching: bool) {
        let caller = thread::current();
        self.watchers.retain(|watcher| watcher.id() != caller.id());
        self.watchers.extend(watching.then_some(caller));
    }

    #[inline(always)]
    pub fn wake_unless_publishing(&mut self) {
        if !self.watchers.is_empty() && self.session.state() != State::Publishing {
            self.wake();
        }
    }

    #[inline]
    pub fn wake(&mut self) {
        while let Some(watcher) = self.watchers.pop() {
            watcher.unpark();
        }
    }
}
