//! Sessions by id, for many threads at once.

mod shard;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam::utils::CachePadded;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use self::shard::Shard;
use super::Session;
use crate::base::{Moment, Result, SessionId, bail};

const SHARDS: usize = 256;

/// Sessions by id, and by deadline. The closures that its methods take run under a lock, and must
/// not call the table.
pub struct Table<T> {
    shards: Box<[CachePadded<Mutex<Shard<T>>>]>,
    /// For each shard, a moment before which nothing in it is due. Written under its lock.
    horizons: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
            horizons: (0..SHARDS).map(|_| AtomicU64::new(Moment::NEVER.0)).collect(),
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
    #[inline]
    pub fn insert(&self, id: SessionId, session: Session<T>) -> Result<()> {
        let (hash, index) = self.locate(id);
        let mut shard = self.shards[index].lock();
        if shard.find(hash, id).is_some() {
            bail!(Double, "session {id} is in the table already");
        }
        self.lower_horizon(index, session.due());
        shard.insert(hash, id, session);
        Ok(())
    }

    /// Runs `visit` on a session, if there is one.
    #[inline]
    pub fn with<R>(&self, id: SessionId, visit: impl FnOnce(&mut Session<T>) -> R) -> Option<R> {
        self.remove_if(id, |session| (visit(session), false)).map(|(result, _)| result)
    }

    /// Like [`Self::with`], but also removes and hands back a session that `visit` leaves
    /// [finished](Session::is_finished).
    #[inline]
    pub fn with_reap<R>(
        &self,
        id: SessionId,
        visit: impl FnOnce(&mut Session<T>) -> R,
    ) -> Option<(R, Option<Session<T>>)> {
        self.remove_if(id, |session| (visit(session), session.is_finished()))
    }

    /// Like [`Self::with`], but also removes and hands back the session if `visit` says so.
    #[inline]
    pub fn remove_if<R>(
        &self,
        id: SessionId,
        visit: impl FnOnce(&mut Session<T>) -> (R, bool),
    ) -> Option<(R, Option<Session<T>>)> {
        let (hash, index) = self.locate(id);
        let mut shard = self.shards[index].lock();
        let slot = shard.find(hash, id)?;
        let (result, remove) = visit(shard.session(slot).1);
        if remove {
            return Some((result, Some(shard.remove(slot))));
        }
        self.lower_horizon(index, shard.reschedule(slot));
        Some((result, None))
    }

    /// Sends each session that is due to Reaping and shows it to `visit`. They all stay in the
    /// table. Returns the next deadline, or [`Moment::NEVER`].
    pub fn expire(&self, now: Moment, mut visit: impl FnMut(SessionId, &mut Session<T>)) -> Moment {
        let mut next = Moment::NEVER;
        for (shard, horizon) in self.shards.iter().zip(&self.horizons) {
            // `next` is later than `now`, so this shard has nothing due and nothing sooner.
            if Moment(horizon.load(SeqCst)) >= next {
                continue;
            }
            let mut shard = shard.lock();
            while let Some(slot) = shard.first_due(now) {
                let (id, session) = shard.session(slot);
                session.expire(now);
                visit(id, session);
                shard.reschedule(slot);
            }
            horizon.store(shard.next_deadline().0, SeqCst);
            next = next.min(shard.next_deadline());
        }
        next
    }

    /// A copy of the ids, in no order.
    pub fn ids(&self) -> Vec<SessionId> {
        let mut ids = Vec::new();
        self.shards.iter().for_each(|shard| ids.extend(shard.lock().ids()));
        ids
    }

    /// How many sessions there are. It takes each shard's lock in turn.
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn locate(&self, id: SessionId) -> (u64, usize) {
        let hash = self.hasher.hash_one(u128::from_ne_bytes(id.0));
        (hash, (hash >> 32) as usize % SHARDS)
    }

    #[inline]
    fn lower_horizon(&self, index: usize, due: Moment) {
        if due.0 < self.horizons[index].load(SeqCst) {
            self.horizons[index].store(due.0, SeqCst);
        }
    }
}
