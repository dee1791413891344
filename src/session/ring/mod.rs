//! The retired ring: which PSNs each QP number used lately, so that a stale packet never lands in
//! a later session.

mod index;
mod shared;

use std::collections::VecDeque;

use self::index::Index;
pub use self::shared::SharedRing;
use crate::base::{Moment, Psn, Qpn, Result, bail};

/// The log grows and shrinks by this many records, so no call copies it.
const CHUNK: usize = 1024;

/// Consecutive PSNs, wrapping at 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The first.
    pub first: Psn,
    /// How many. [`Psn::SPACE`] or more means all of them.
    pub count: u32,
}

impl Run {
    /// Checks numbers that came from outside.
    pub fn new(first_psn: u32, count: u32) -> Result<Self> {
        if count == 0 {
            bail!(Arg, "a run of PSNs needs a count of 1 or more");
        }
        Ok(Self { first: Psn::new(first_psn)?, count })
    }
}

/// A slot for one record. Pass it to `record` or `unreserve` of the ring that gave it.
#[derive(Debug)]
#[must_use = "a dropped reservation holds its slot for ever"]
pub struct Reservation(());

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Record {
    qpn: Qpn,
    run: Run,
    expires: Moment,
}

/// Runs of PSNs by QP number, each remembered for a fixed time.
pub struct Ring {
    capacity: usize,
    lifetime_ms: u64,
    reserved: usize,
    recorded: usize,
    /// Oldest first.
    log: VecDeque<VecDeque<Record>>,
    index: Index,
}

impl Default for Ring {
    fn default() -> Self {
        Self::new(Self::DEFAULT_CAPACITY, Self::DEFAULT_LIFETIME_MS)
    }
}

impl Ring {
    /// Room for a minute of 66,000 sessions a second, at two records each.
    pub(crate) const DEFAULT_CAPACITY: usize = 8_000_000;
    /// Longer than any packet lives.
    pub(crate) const DEFAULT_LIFETIME_MS: u64 = 60_000;

    /// An empty ring. `capacity` bounds its records and reservations together.
    pub fn new(capacity: usize, lifetime_ms: u64) -> Self {
        let (log, index) = Default::default();
        Self { capacity, lifetime_ms, reserved: 0, recorded: 0, log, index }
    }

    /// The most that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many reservations are out.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// How many records have not been collected.
    pub fn recorded(&self) -> usize {
        self.recorded
    }

    /// Takes a slot, unless the ring is full. Expired records hold theirs until collected.
    pub fn reserve(&mut self) -> Option<Reservation> {
        if self.reserved + self.recorded >= self.capacity {
            return None;
        }
        self.reserved += 1;
        Some(Reservation(()))
    }

    /// Gives a slot back unused.
    pub fn unreserve(&mut self, _spent: Reservation) {
        self.reserved -= 1;
    }

    /// Remembers that `qpn` used `run`.
    pub fn record(&mut self, reservation: Reservation, qpn: Qpn, run: Run, now: Moment) {
        self.unreserve(reservation);
        // Threads read the clock before they take the lock, so it can seem to step back.
        let newest = self.log.back().and_then(VecDeque::back);
        let expires = now.after(self.lifetime_ms).max(newest.map_or(now, |last| last.expires));
        if self.log.back().is_none_or(|chunk| chunk.len() == CHUNK) {
            self.log.push_back(VecDeque::with_capacity(CHUNK));
        }
        let last = self.log.len() - 1;
        self.log[last].push_back(Record { qpn, run, expires });
        self.recorded += 1;
        self.index.insert(qpn, run, expires);
    }

    /// Whether any PSN of `run` is still retired on `qpn`.
    pub fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        self.index.contains(qpn, run, now)
    }

    /// Frees up to `limit` expired records, strictly oldest first, and counts them.
    pub fn collect_at_most(&mut self, limit: usize, now: Moment) -> usize {
        let mut collected = 0;
        while collected < limit && self.next_expiry() <= now {
            let Some(record) = self.log.front_mut().and_then(VecDeque::pop_front) else { break };
            self.index.remove_expired(record.qpn, record.run, now);
            if self.log[0].is_empty() {
                self.log.pop_front();
            }
            collected += 1;
        }
        if self.log.capacity() > 4 * (self.log.len() + 1) {
            self.log.shrink_to(2 * self.log.len());
        }
        self.recorded -= collected;
        collected
    }

    /// When the oldest record expires, or [`Moment::NEVER`].
    pub fn next_expiry(&self) -> Moment {
        self.log.front().and_then(VecDeque::front).map_or(Moment::NEVER, |oldest| oldest.expires)
    }
}
