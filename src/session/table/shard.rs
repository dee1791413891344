//! The sessions behind one lock.

use std::collections::BTreeSet;

use hashbrown::HashTable;
use slab::Slab;

use crate::base::{Moment, SessionId};
use crate::session::Session;

struct Entry<T> {
    id: SessionId,
    hash: u64,
    scheduled: Moment,
    session: Session<T>,
}

pub struct Shard<T> {
    entries: Slab<Entry<T>>,
    by_id: HashTable<usize>,
    by_deadline: BTreeSet<(Moment, usize)>,
}

impl<T> Default for Shard<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), by_id: HashTable::new(), by_deadline: BTreeSet::new() }
    }
}

impl<T> Shard<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = SessionId> {
        self.entries.iter().map(|(_, entry)| entry.id)
    }

    pub fn find(&self, hash: u64, id: SessionId) -> Option<usize> {
        self.by_id.find(hash, |&slot| self.entries[slot].id == id).copied()
    }

    pub fn session(&mut self, slot: usize) -> (SessionId, &mut Session<T>) {
        let entry = &mut self.entries[slot];
        (entry.id, &mut entry.session)
    }

    pub fn insert(&mut self, hash: u64, id: SessionId, session: Session<T>) {
        let slot = self.entries.insert(Entry { id, hash, scheduled: Moment::NEVER, session });
        self.by_id.insert_unique(hash, slot, |&slot| self.entries[slot].hash);
        self.reschedule(slot);
    }

    pub fn remove(&mut self, slot: usize) -> Session<T> {
        let entry = self.entries.remove(slot);
        self.by_deadline.remove(&(entry.scheduled, slot));
        if let Ok(found) = self.by_id.find_entry(entry.hash, |&other| other == slot) {
            found.remove();
        }
        entry.session
    }

    pub fn reschedule(&mut self, slot: usize) -> Moment {
        let entry = &mut self.entries[slot];
        let due = entry.session.due();
        if due != entry.scheduled {
            self.by_deadline.remove(&(entry.scheduled, slot));
            if due != Moment::NEVER {
                self.by_deadline.insert((due, slot));
            }
            entry.scheduled = due;
        }
        due
    }

    pub fn first_due(&self, now: Moment) -> Option<usize> {
        self.by_deadline.first().filter(|(due, _)| *due <= now).map(|&(_, slot)| slot)
    }

    pub fn next_deadline(&self) -> Moment {
        self.by_deadline.first().map_or(Moment::NEVER, |&(due, _)| due)
    }
}
