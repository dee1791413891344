//! The idle buffers of one size and kind, and the decisions about them. No verbs are called here.

use std::collections::VecDeque;

use super::buffer::Buffer;
use crate::base::{Moment, Principal};

/// How long a finished PUT's queue pair stays connected, in case its last acknowledgement was lost.
const LINGER_MS: u64 = 500;
/// What a shelf may grow to for the sake of that, in buffers and in bytes.
const MOST_LINGERING: usize = 16;
const LINGERING_BYTES: usize = 16 << 20;
/// Clearing this much takes less time than asking another thread to.
const CLEAR_IN_PASSING: usize = 32 << 10;
/// A shelf grows to this many rather than clear a larger buffer, so that a few principals who
/// take turns each keep their own.
const KEPT_APART: usize = 4;
/// How many of the newest buffers are searched for the best one.
const SEARCH: usize = 16;

/// What the recycler should do next for a shelf.
pub enum Task {
    Renew { buffer: Buffer, clear: bool },
    MakeSpare,
    Discard(Buffer),
}

pub struct FreeList {
    size: usize,
    /// Oldest first.
    ready: VecDeque<Buffer>,
    /// Given back but not renewed, with the time by which each must be. Earliest first.
    waiting: VecDeque<(Moment, Buffer)>,
    /// Buffers here have been passing between principals, so clearing them ahead pays.
    changes_hands: bool,
    /// How many to keep ready while others linger. It grows when requests find none.
    reserve: usize,
}

impl FreeList {
    pub fn new(size: usize) -> Self {
        let (ready, waiting) = Default::default();
        // A spare is not made on speculation if it is large.
        let reserve = usize::from(size <= LINGERING_BYTES);
        Self { size, ready, waiting, changes_hands: false, reserve }
    }

    pub fn idle(&self) -> usize {
        self.ready.len() + self.waiting.len()
    }

    /// Prefers one that `principal` used last, then a clean one, then to grow, then any.
    pub fn take_ready(&mut self, principal: Principal, may_grow: bool) -> Option<Buffer> {
        let has_room = may_grow && self.idle() < KEPT_APART.min(self.most_lingering());
        let newest = || self.ready.iter().enumerate().rev().take(SEARCH);
        let (place, _) = (newest().find(|(_, buffer)| buffer.user == Some(principal)))
            .or_else(|| newest().find(|(_, buffer)| buffer.dirty == 0))
            .or_else(|| {
                newest().find(|(_, buffer)| !has_room || buffer.dirty <= CLEAR_IN_PASSING)
            })?;
        self.ready.remove(place).inspect(|buffer| self.note_user(buffer, principal))
    }

    /// For a request that found none ready: one to renew, unless the shelf had better grow.
    pub fn take_waiting(&mut self, principal: Principal, may_grow: bool) -> Option<Buffer> {
        if self.waiting.is_empty() {
            return None;
        }
        self.reserve = (2 * self.reserve).clamp(1, self.most_lingering().div_ceil(2).max(1));
        if may_grow && self.waiting.len() < self.most_lingering() {
            return None;
        }
        self.waiting
            .pop_front()
            .map(|(_, buffer)| buffer)
            .inspect(|buffer| self.note_user(buffer, principal))
    }

    /// Takes a buffer back, and says when the recycler should come: `None` for at once.
    pub fn give_back(&mut self, mut buffer: Buffer, now: Moment, idle_ms: u64) -> Option<Moment> {
        buffer.since = now;
        if buffer.remote.is_none() && !self.should_clear(&buffer) {
            self.ready.push_back(buffer);
            return Some(now.after(idle_ms));
        }
        if buffer.remote.is_none() || !buffer.is_sealed() {
            self.waiting.push_front((Moment::default(), buffer));
            return None;
        }
        self.waiting.push_back((now.after(LINGER_MS), buffer));
        (2 * self.ready.len() >= self.reserve).then(|| now.after(LINGER_MS))
    }

    pub fn add_ready(&mut self, buffer: Buffer) {
        self.ready.push_back(buffer);
    }

    /// The next thing to do now, or else when there will be one.
    pub fn next_task(&mut self, now: Moment, idle_ms: u64, may_grow: bool) -> Result<Task, Moment> {
        let renew_by = self.waiting.front().map_or(Moment::NEVER, |(due, _)| *due);
        let short = self.ready.len() < self.reserve && !self.waiting.is_empty();
        if short && renew_by > now && may_grow && self.idle() <= self.most_lingering() {
            return Ok(Task::MakeSpare);
        }
        if let Some((_, buffer)) =
            (short || renew_by <= now).then(|| self.waiting.pop_front()).flatten()
        {
            return Ok(Task::Renew { clear: self.should_clear(&buffer), buffer });
        }
        let aged = self.ready.front().map_or(Moment::NEVER, |buffer| buffer.since.after(idle_ms));
        let discard = (aged <= now).then(|| self.ready.pop_front()).flatten();
        discard.map(Task::Discard).ok_or(aged.min(renew_by))
    }

    /// When the buffer that [`Self::evict`] would give was last used.
    pub fn oldest(&self) -> Option<Moment> {
        self.ready
            .front()
            .or(self.waiting.front().map(|(_, buffer)| buffer))
            .map(|buffer| buffer.since)
    }

    pub fn evict(&mut self) -> Option<Buffer> {
        self.ready.pop_front().or_else(|| self.waiting.pop_front().map(|(_, buffer)| buffer))
    }

    fn most_lingering(&self) -> usize {
        (LINGERING_BYTES / self.size).min(MOST_LINGERING)
    }

    fn should_clear(&self, buffer: &Buffer) -> bool {
        self.changes_hands && buffer.dirty > CLEAR_IN_PASSING
    }

    fn note_user(&mut self, buffer: &Buffer, principal: Principal) {
        if let Some(user) = buffer.user {
            self.changes_hands = user != principal;
        }
    }
}
