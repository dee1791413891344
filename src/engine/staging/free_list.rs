//! The idle buffers of one size and kind, and the decisions about them. No verbs are called here.

use std::collections::VecDeque;

use super::buffer::Buffer;
use crate::base::{Moment, Principal};
use crate::memory::Tenant;

/// How long a finished PUT's queue pair stays connected, in case its last acknowledgement was lost.
/// It covers two resends by a ConnectX, which is reported to wait about 540 ms whatever it is told.
const LINGER_MS: u64 = 1200;
/// How far a free list may grow to replace buffers that linger, in buffers and in bytes.
const MAX_LINGERING: usize = 16;
const LINGERING_BYTES: usize = 16 << 20;
/// Clearing this much takes less time than asking another thread to.
const CLEAR_INLINE: usize = 32 << 10;
/// A free list grows to this many rather than clear a larger buffer, so that a few principals who
/// take turns each keep their own.
const MIN_BEFORE_CLEARING: usize = 4;
/// How many of the newest buffers are searched for the best one.
const SEARCH: usize = 16;

/// What the recycler should do next for a free list.
pub(crate) enum RecycleStep {
    Renew {
        buffer: Buffer,
        clear: bool,
    },
    /// To stand in for a buffer of this tenant's that is lingering.
    MakeSpare(Tenant),
    /// It has been idle for long, but is kept warm.
    Disown(Buffer),
    Discard(Buffer),
}

pub(crate) struct FreeList {
    size: usize,
    /// Oldest first.
    ready: VecDeque<Buffer>,
    /// Given back but not renewed, with the time by which each must be. Earliest first.
    waiting: VecDeque<(Moment, Buffer)>,
    /// Buffers here have been passing between principals, so it is worth clearing them ahead.
    changes_hands: bool,
    /// How many to keep ready while others linger. It grows when requests find none.
    reserve: usize,
}

impl FreeList {
    pub(super) fn new(size: usize) -> Self {
        let (ready, waiting) = Default::default();
        // A large spare is not made before a request needs it.
        let reserve = usize::from(size <= LINGERING_BYTES);
        Self { size, ready, waiting, changes_hands: false, reserve }
    }

    pub(super) fn len(&self) -> usize {
        self.ready.len() + self.waiting.len()
    }

    /// Prefers one that `principal` used last, then a clean one, then to grow, then any.
    pub(crate) fn take_ready(&mut self, principal: Principal, may_grow: bool) -> Option<Buffer> {
        let has_room = may_grow && self.len() < MIN_BEFORE_CLEARING.min(self.max_lingering());
        self.take_best(principal, if has_room { CLEAR_INLINE } else { usize::MAX })
    }

    /// As [`Self::take_ready`], but never one that would take long to clear.
    pub(crate) fn take_quickly(&mut self, principal: Principal) -> Option<Buffer> {
        self.take_best(principal, CLEAR_INLINE)
    }

    fn take_best(&mut self, principal: Principal, max_to_clear: usize) -> Option<Buffer> {
        let newest = || self.ready.iter().enumerate().rev().take(SEARCH);
        let (place, _) = (newest().find(|(_, buffer)| buffer.user() == Some(principal)))
            .or_else(|| newest().find(|(_, buffer)| buffer.dirty == 0))
            .or_else(|| newest().find(|(_, buffer)| buffer.dirty <= max_to_clear))?;
        self.ready.remove(place).inspect(|buffer| self.note_user(buffer, principal))
    }

    /// For a request that found none ready: one to renew, or none if the free list should grow
    /// instead.
    pub(crate) fn take_waiting(&mut self, principal: Principal, may_grow: bool) -> Option<Buffer> {
        if self.waiting.is_empty() {
            return None;
        }
        self.reserve = (2 * self.reserve).clamp(1, self.max_lingering().div_ceil(2).max(1));
        if may_grow && self.waiting.len() < self.max_lingering() {
            return None;
        }
        self.waiting
            .pop_front()
            .map(|(_, buffer)| buffer)
            .inspect(|buffer| self.note_user(buffer, principal))
    }

    /// Takes a buffer back, and says when the recycler should come: `None` for at once.
    pub(crate) fn give_back(
        &mut self,
        mut buffer: Buffer,
        now: Moment,
        idle_ms: u64,
    ) -> Option<Moment> {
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

    pub(crate) fn add_ready(&mut self, buffer: Buffer) {
        self.ready.push_back(buffer);
    }

    /// The next thing to do now, or else when there will be one.
    pub(crate) fn next_step(
        &mut self,
        now: Moment,
        idle_ms: u64,
        may_grow: bool,
    ) -> Result<RecycleStep, Moment> {
        let renew_by = self.waiting.front().map_or(Moment::NEVER, |(due, _)| *due);
        let short = self.ready.len() < self.reserve && !self.waiting.is_empty();
        let may_add = renew_by > now && may_grow && self.len() <= self.max_lingering();
        if short
            && may_add
            && let Some(&tenant) = self.waiting[0].1.tenant()
        {
            return Ok(RecycleStep::MakeSpare(tenant));
        }
        if (short || renew_by <= now)
            && let Some((_, buffer)) = self.waiting.pop_front()
        {
            return Ok(RecycleStep::Renew { clear: self.should_clear(&buffer), buffer });
        }
        let oldest =
            self.ready.iter().position(|buffer| !buffer.is_warm() || buffer.user().is_some());
        let aged = oldest.map_or(Moment::NEVER, |place| self.ready[place].since.after(idle_ms));
        match oldest.filter(|_| aged <= now).and_then(|place| self.ready.remove(place)) {
            Some(buffer) if buffer.is_warm() => Ok(RecycleStep::Disown(buffer)),
            Some(buffer) => Ok(RecycleStep::Discard(buffer)),
            None => Err(aged.min(renew_by)),
        }
    }

    /// The buffer that [`Self::evict`] would give.
    pub(super) fn first(&self, is_wanted: impl Fn(&Buffer) -> bool) -> Option<&Buffer> {
        let waiting = self.waiting.iter().map(|(_, buffer)| buffer);
        self.ready.iter().chain(waiting).find(|buffer| is_wanted(buffer))
    }

    /// Takes the oldest that `is_wanted`, and one that is ready before one that is not.
    pub(super) fn evict(&mut self, is_wanted: impl Fn(&Buffer) -> bool) -> Option<Buffer> {
        if let Some(place) = self.ready.iter().position(&is_wanted) {
            return self.ready.remove(place);
        }
        let place = self.waiting.iter().position(|(_, buffer)| is_wanted(buffer))?;
        self.waiting.remove(place).map(|(_, buffer)| buffer)
    }

    fn max_lingering(&self) -> usize {
        (LINGERING_BYTES / self.size).min(MAX_LINGERING)
    }

    fn should_clear(&self, buffer: &Buffer) -> bool {
        self.changes_hands && buffer.dirty > CLEAR_INLINE
    }

    fn note_user(&mut self, buffer: &Buffer, principal: Principal) {
        if let Some(user) = buffer.user() {
            self.changes_hands = user != principal;
        }
    }
}
