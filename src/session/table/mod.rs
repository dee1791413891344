//! Sessions by id, for many threads at once.

mod count;
mod destroy;
mod entry;
mod shard;

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam::utils::CachePadded;
use foldhash::fast::RandomState;

use self::count::SessionCount;
pub use self::destroy::HoldsQueues;
use self::entry::{Entry, HashedId};
use self::shard::Shard;
use super::sync::{AtomicU64, Lock, SHARDS, thread};
use super::{Session, State};
use crate::base::{Error, Moment, Result, SessionId, bail, error};

/// Sessions by id, and by deadline. The closures that visit a session run under a lock: they
/// should be brief, and must not call the table.
pub struct Table<T> {
    shards: Box<[CachePadded<Lock<Shard<T>>>; SHARDS]>,
    /// For each shard, a lower bound on its deadlines, so that expiry can skip it without taking
    /// its lock. Written under that lock.
    earliest_due: Box<[AtomicU64; SHARDS]>,
    count: SessionCount,
    hasher: RandomState,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| CachePadded::default())),
            earliest_due: Box::new(std::array::from_fn(|_| AtomicU64::new(Moment::NEVER.0))),
            count: SessionCount::default(),
            hasher: RandomState::default(),
        }
    }
}

impl<T> Table<T> {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a session. If the id is taken, the session is dropped outside the lock.
    #[inline(always)]
    pub fn insert(&self, id: SessionId, session: Session<T>) -> Result<()> {
        let (key, index) = self.locate(id);
        let entry = Box::new(Entry::new(id, session));
        let mut shard = self.shards[index].lock();
        if shard.contains(key) {
            bail!(Double, "session {id} is in the table already");
        }
        self.note_deadline(index, entry.session.due());
        shard.insert(key, entry);
        self.count.increment();
        Ok(())
    }

    /// Runs `visit` on a session, if there is one.
    pub fn with<R>(&self, id: SessionId, visit: impl FnOnce(&mut Session<T>) -> R) -> Option<R> {
        let (key, index) = self.locate(id);
        self.update(&mut self.shards[index].lock(), index, key, visit)
    }

    /// Like [`Self::with`], but an id that is not in the table is an error.
    pub fn try_with<R>(
        &self,
        id: SessionId,
        visit: impl FnOnce(&mut Session<T>) -> Result<R>,
    ) -> Result<R> {
        self.with(id, visit).ok_or_else(|| no_session(id))?
    }

    /// Like [`Self::with`], but also removes and hands back a session that `visit` leaves
    /// [finished](Session::is_finished).
    pub fn with_reap<R>(
        &self,
        id: SessionId,
        visit: impl FnOnce(&mut Session<T>) -> R,
    ) -> Option<(R, Option<Session<T>>)> {
        self.remove_if(id, |session| (visit(session), session.is_finished()))
    }

    /// Like [`Self::with`], but also removes and hands back the session if `visit` says so.
    #[inline(always)]
    pub fn remove_if<R>(
        &self,
        id: SessionId,
        visit: impl FnOnce(&mut Session<T>) -> (R, bool),
    ) -> Option<(R, Option<Session<T>>)> {
        let (key, index) = self.locate(id);
        let mut shard = self.shards[index].lock();
        let (result, remove) = self.update(&mut shard, index, key, visit)?;
        if !remove {
            return Some((result, None));
        }
        let entry = shard.remove(key)?;
        self.count.decrement();
        drop(shard);
        Some((result, Some(entry.session)))
    }

    /// Sends each session that is due to Reaping and shows it to `visit`. They all stay in the
    /// table. Returns the next deadline, or [`Moment::NEVER`].
    pub fn expire(&self, now: Moment, mut visit: impl FnMut(SessionId, &mut Session<T>)) -> Moment {
        let mut next = Moment::NEVER;
        for (shard, earliest_due) in self.shards.iter().zip(self.earliest_due.iter()) {
            // `next` is later than `now`, so such a shard has nothing due and nothing sooner.
            if Moment(earliest_due.load(SeqCst)) >= next {
                continue;
            }
            let mut shard = shard.lock();
            let soonest = loop {
                match shard.first_due(|id| self.locate(id).0) {
                    Some((due, key)) if due <= now => shard.update(key, |entry| {
                        entry.session.expire();
                        visit(key.id, &mut entry.session);
                    }),
                    later => break later.map_or(Moment::NEVER, |(due, _)| due),
                };
            };
            earliest_due.store(soonest.0, SeqCst);
            next = next.min(soonest);
        }
        next
    }

    /// A session's state. One that is gone reads as Reaping.
    pub fn state_of(&self, id: SessionId) -> State {
        self.with(id, |session| session.state()).unwrap_or(State::Reaping)
    }

    /// Waits while a session is Publishing, and gives its state. `next_sleep`, which runs under no
    /// lock, says how long to sleep before it is asked again; zero ends the wait.
    pub fn await_not_publishing(
        &self,
        id: SessionId,
        mut next_sleep: impl FnMut() -> Duration,
    ) -> State {
        let (key, index) = self.locate(id);
        loop {
            let sleep = next_sleep();
            let state = self.shards[index].lock().update(key, |entry| {
                if entry.session.state() == State::Publishing {
                    entry.set_waiting(!sleep.is_zero());
                }
                entry.session.state()
            });
            match state {
                Some(State::Publishing) if !sleep.is_zero() => thread::park_timeout(sleep),
                _ => return state.unwrap_or(State::Reaping),
            }
        }
    }

    /// A copy of the ids, in no order.
    pub fn ids(&self) -> Vec<SessionId> {
        let mut ids = Vec::new();
        self.shards.iter().for_each(|shard| ids.extend(shard.lock().ids()));
        ids
    }

    /// How many sessions there are. One that ends during the call may still count.
    pub fn len(&self) -> usize {
        self.count.get()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn locate(&self, id: SessionId) -> (HashedId, usize) {
        let hash = self.hasher.hash_one(u128::from_ne_bytes(id.0));
        // A shard's own hash table uses the lowest bits and the highest.
        (HashedId { hash, id }, (hash >> 32) as usize % SHARDS)
    }

    fn update<R>(
        &self,
        shard: &mut Shard<T>,
        index: usize,
        key: HashedId,
        visit: impl FnOnce(&mut Session<T>) -> R,
    ) -> Option<R> {
        shard.update(key, |entry| {
            let result = visit(&mut entry.session);
            self.note_deadline(index, entry.session.due());
            result
        })
    }

    fn note_deadline(&self, index: usize, due: Moment) {
        if due.0 < self.earliest_due[index].load(SeqCst) {
            self.earliest_due[index].store(due.0, SeqCst);
        }
    }
}

fn no_session(id: SessionId) -> Error {
    error!(NoSession, "session {id} is not in the table")
}
