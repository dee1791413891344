//! The sessions behind one lock.

use hashbrown::HashTable;

use super::entry::{Entry, HashedId};
use crate::base::{Deadlines, Moment, SessionId};
use crate::session::State;

/// An entry and its hash, so that growing the hash table need not read the entries.
type Slot<T> = (u64, Box<Entry<T>>);

pub(crate) struct Shard<T> {
    by_id: HashTable<Slot<T>>,
    /// Holds each session under its `due()` or an earlier time: most deadlines only move later, and
    /// their sessions end before expiry looks at them. Ids are integers here, which compare faster.
    by_deadline: Deadlines<u128>,
}

impl<T> Default for Shard<T> {
    fn default() -> Self {
        Self { by_id: HashTable::new(), by_deadline: Deadlines::default() }
    }
}

impl<T> Shard<T> {
    pub(super) fn ids(&self) -> impl Iterator<Item = SessionId> {
        self.by_id.iter().map(|(_, entry)| entry.id)
    }

    pub(super) fn contains(&self, key: HashedId) -> bool {
        self.by_id.find(key.hash, has_key(key)).is_some()
    }

    pub(super) fn insert(&mut self, key: HashedId, mut entry: Box<Entry<T>>) {
        entry.indexed_due = entry.session.due();
        self.by_deadline.insert(entry.indexed_due, key.bits());
        self.by_id.insert_unique(key.hash, (key.hash, entry), |&(hash, _)| hash);
    }

    /// Runs `change` on an entry. Then indexes its deadline if that is now earlier, and wakes its
    /// waiters unless it is Publishing.
    pub(super) fn update<R>(
        &mut self,
        key: HashedId,
        change: impl FnOnce(&mut Entry<T>) -> R,
    ) -> Option<R> {
        let (_, entry) = self.by_id.find_mut(key.hash, has_key(key))?;
        let result = change(entry);
        if entry.session.due() < entry.indexed_due {
            reindex(&mut self.by_deadline, key, entry);
        }
        if entry.session.state() != State::Publishing {
            entry.wake_waiters();
        }
        Some(result)
    }

    pub(super) fn remove(&mut self, key: HashedId) -> Option<Box<Entry<T>>> {
        let ((_, mut entry), _) = self.by_id.find_entry(key.hash, has_key(key)).ok()?.remove();
        self.by_deadline.remove(entry.indexed_due, key.bits());
        if self.by_id.capacity() > 8 * (self.by_id.len() + 4) {
            self.by_id.shrink_to(2 * self.by_id.len(), |&(hash, _)| hash);
        }
        entry.wake_waiters();
        Some(entry)
    }

    /// The earliest deadline, and its session.
    pub(super) fn first_due(
        &mut self,
        hashed: impl Fn(SessionId) -> HashedId,
    ) -> Option<(Moment, HashedId)> {
        loop {
            let key = hashed(SessionId(self.by_deadline.first_key()?.to_ne_bytes()));
            let (_, entry) = self.by_id.find_mut(key.hash, has_key(key))?;
            if entry.session.due() == entry.indexed_due {
                return Some((entry.indexed_due, key));
            }
            reindex(&mut self.by_deadline, key, entry);
        }
    }
}

fn reindex<T>(by_deadline: &mut Deadlines<u128>, key: HashedId, entry: &mut Entry<T>) {
    by_deadline.remove(entry.indexed_due, key.bits());
    entry.indexed_due = entry.session.due();
    by_deadline.insert(entry.indexed_due, key.bits());
}

fn has_key<T>(key: HashedId) -> impl Fn(&Slot<T>) -> bool {
    move |(_, entry)| entry.id == key.id
}
