//! The retired ring: which PSNs each QP number used lately, so that a stale packet never lands in
//! a later session.

mod index;
mod shared;
mod spans;

use std::collections::VecDeque;

use self::index::Index;
pub use self::shared::SharedRing;
use crate::base::{Moment, Psn, Qpn};

/// The log grows and shrinks by this many records, so no call copies it.
const CHUNK: usize = 1024;
/// So many records take megabytes.
const BURST: usize = 1 << 16;

/// Consecutive PSNs, wrapping at 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The first.
    pub first: Psn,
    /// How many. [`Psn::SPACE`] or more means all of them.
    pub count: u32,
}

/// The right to make one record. Spend it on the ring that gave it.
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
    /// The most records since the last burst ended.
    peak: usize,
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
    pub const DEFAULT_CAPACITY: usize = 8_000_000;
    /// Longer than any packet lives.
    pub const DEFAULT_LIFETIME_MS: u64 = 60_000;

    /// An empty ring. `capacity` bounds its records and reservations together.
    pub fn new(capacity: usize, lifetime_ms: u64) -> Self {
        let (log, index) = Default::default();
        Self { capacity, lifetime_ms, reserved: 0, recorded: 0, peak: 0, log, index }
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
    #[inline]
    pub fn reserve(&mut self) -> Option<Reservation> {
        (self.reserved + self.recorded < self.capacity).then(|| {
            self.reserved += 1;
            Reservation(())
        })
    }

    /// Gives a slot back unused.
    #[inline]
    pub fn unreserve(&mut self, _spent: Reservation) {
        self.reserved -= 1;
    }

    /// Remembers that `qpn` used `run`.
    #[inline(always)]
    pub fn record(&mut self, reservation: Reservation, qpn: Qpn, run: Run, now: Moment) {
        self.unreserve(reservation);
        // Threads read the clock before they take turns here, so it can seem to step back.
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
    #[inline(always)]
    pub fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        self.index.contains(qpn, run, now)
    }

    /// Frees the records that have expired, and counts them.
    pub fn collect_expired(&mut self, now: Moment) -> usize {
        self.collect_at_most(usize::MAX, now)
    }

    /// The same in bounded time, for a caller that holds a lock.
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
        self.peak = self.peak.max(self.recorded);
        self.recorded -= collected;
        collected
    }

    /// True once for each time that a large ring has shrunk to a quarter: the moment to ask the
    /// allocator to hand its free pages to the system.
    pub fn take_burst_ended(&mut self) -> bool {
        let ended = self.peak >= BURST && self.recorded <= self.peak / 4;
        if ended {
            self.peak = self.recorded;
        }
        ended
    }

    /// When the oldest record expires, or [`Moment::NEVER`].
    pub fn next_expiry(&self) -> Moment {
        self.log.front().and_then(VecDeque::front).map_or(Moment::NEVER, |oldest| oldest.expires)
    }
}
