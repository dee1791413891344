//! The sessions behind one lock.

use std::collections::BTreeSet;

use arrayvec::ArrayVec;
use hashbrown::HashTable;

use super::entry::{Entry, Key};
use crate::base::{Moment, SessionId};

/// As many as share a cache line with the lock.
const RECENT: usize = 3;

/// An entry and its hash, so that searching and growing need not visit it.
type Slot<T> = (u64, Box<Entry<T>>);

#[repr(C)]
pub struct Shard<T> {
    /// The latest arrivals, oldest first, stay beside the lock and out of both indexes. Most
    /// sessions are over before they are pushed out, having written to one line that other cores use.
    recent: ArrayVec<Slot<T>, RECENT>,
    by_id: HashTable<Slot<T>>,
    by_deadline: Deadlines,
}

impl<T> Default for Shard<T> {
    fn default() -> Self {
        Self { recent: ArrayVec::new(), by_id: HashTable::new(), by_deadline: Deadlines::default() }
    }
}

impl<T> Shard<T> {
    pub fn ids(&self) -> impl Iterator<Item = SessionId> {
        self.recent.iter().chain(&self.by_id).map(|(_, entry)| entry.key.id)
    }

    #[inline(always)]
    pub fn contains(&self, key: Key) -> bool {
        self.recent_place(key).is_some() || self.by_id.find(key.hash, has_key(key)).is_some()
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: Box<Entry<T>>) {
        if self.recent.is_full() {
            self.index_oldest();
        }
        self.recent.push((entry.key.hash, entry));
    }

    /// Runs `change` on an entry, then sees to its deadline and its watchers.
    #[inline(always)]
    pub fn update<R>(&mut self, key: Key, change: impl FnOnce(&mut Entry<T>) -> R) -> Option<R> {
        let ((_, entry), indexed) = match self.recent_place(key) {
            Some(place) => (&mut self.recent[place], false),
            None => (self.by_id.find_mut(key.hash, has_key(key))?, true),
        };
        let result = change(entry);
        let due = entry.session.due();
        if indexed && entry.filed != due {
            self.by_deadline.file(entry, due);
        }
        entry.wake_unless_publishing();
        Some(result)
    }

    #[inline(always)]
    pub fn remove(&mut self, key: Key) -> Option<Box<Entry<T>>> {
        let mut entry = match self.recent_place(key) {
            Some(place) if place + 1 == self.recent.len() => self.recent.pop()?.1,
            Some(place) => self.recent.remove(place).1,
            None => self.unindex(key)?,
        };
        entry.wake();
        Some(entry)
    }

    /// The first deadline, and whose it is.
    pub fn soonest(&self) -> Option<(Moment, Key)> {
        let recent = self.recent.iter().map(|(_, entry)| (entry.session.due(), entry.key));
        let indexed = self.by_deadline.0.first().copied();
        recent.chain(indexed).filter(|&(due, _)| due != Moment::NEVER).min()
    }

    #[inline(always)]
    fn recent_place(&self, key: Key) -> Option<usize> {
        self.recent.iter().rposition(has_key(key))
    }

    #[inline(never)]
    fn index_oldest(&mut self) {
        let (hash, mut entry) = self.recent.remove(0);
        let due = entry.session.due();
        self.by_deadline.file(&mut entry, due);
        self.by_id.insert_unique(hash, (hash, entry), |&(hash, _)| hash);
    }

    #[inline(never)]
    fn unindex(&mut self, key: Key) -> Option<Box<Entry<T>>> {
        let ((_, mut entry), _) = self.by_id.find_entry(key.hash, has_key(key)).ok()?.remove();
        self.by_deadline.file(&mut entry, Moment::NEVER);
        if self.by_id.capacity() > 8 * (self.by_id.len() + 4) {
            self.by_id.shrink_to(2 * self.by_id.len(), |&(hash, _)| hash);
        }
        Some(entry)
    }
}

#[inline(always)]
fn has_key<T>(key: Key) -> impl Fn(&Slot<T>) -> bool {
    move |(hash, entry)| *hash == key.hash && entry.key.id == key.id
}

/// Exactly the deadlines that can still fall due, in order.
#[derive(Default)]
struct Deadlines(BTreeSet<(Moment, Key)>);

impl Deadlines {
    #[inline(never)]
    fn file<T>(&mut self, entry: &mut Entry<T>, due: Moment) {
        if entry.filed != Moment::NEVER {
            self.0.remove(&(entry.filed, entry.key));
        }
        if due != Moment::NEVER {
            self.0.insert((due, entry.key));
        }
        entry.filed = due;
    }
}
