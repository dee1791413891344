//! The ring for callers in other languages: behind a lock, with reservations known by number.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use slab::Slab;

use super::{Reservation, Ring, Run};
use crate::base::{Moment, Qpn, Result, bail};
use crate::session::sync::Lock;

/// The most records that are collected in one hold of the lock.
const BATCH: usize = 256;
/// A slab with more room than this is freed when it empties.
const MAX_IDLE_SLAB: usize = 1024;

/// A [`Ring`] for many threads at once, which refuses a reservation that is unknown or spent.
pub struct SharedRing(Lock<NumberedRing>);

/// A reservation's number is a serial in its high half and its slab key in its low half. The slab
/// reuses keys, so the serial is what tells a spent number from a live one.
struct NumberedRing {
    ring: Ring,
    reservations: Slab<(u32, Reservation)>,
    last_serial: u32,
}

impl SharedRing {
    /// Shares `ring`.
    pub fn new(ring: Ring) -> Self {
        // Starting at random makes one ring's numbers unknown to another.
        let last_serial = RandomState::default().hash_one(0u8) as u32;
        Self(Lock::new(NumberedRing { ring, reservations: Slab::new(), last_serial }))
    }

    /// Takes a slot, and gives its number, which is never 0. A full ring first collects its oldest
    /// record, if that has expired.
    pub fn reserve(&self, now: Moment) -> Result<u64> {
        self.0.lock().reserve(now)
    }

    /// Gives a slot back unused.
    pub fn unreserve(&self, number: u64) -> Result<()> {
        let mut numbered = self.0.lock();
        let reservation = numbered.take(number)?;
        numbered.ring.unreserve(reservation);
        Ok(())
    }

    /// Remembers that `qpn` used `run`.
    pub fn record(&self, number: u64, qpn: Qpn, run: Run, now: Moment) -> Result<()> {
        let mut numbered = self.0.lock();
        let reservation = numbered.take(number)?;
        numbered.ring.record(reservation, qpn, run, now);
        Ok(())
    }

    /// Whether any PSN of `run` is still retired on `qpn`.
    pub fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        self.0.lock().ring.contains(qpn, run, now)
    }

    /// Frees the records that have expired, and counts them. Other calls run in between.
    pub fn collect_expired(&self, now: Moment) -> usize {
        let mut total = 0;
        loop {
            let collected = self.0.lock().ring.collect_at_most(BATCH, now);
            total += collected;
            if collected < BATCH {
                return total;
            }
            std::thread::yield_now();
        }
    }

    /// Runs `read` on the ring, under its lock.
    pub fn with<R>(&self, read: impl FnOnce(&Ring) -> R) -> R {
        read(&self.0.lock().ring)
    }
}

impl NumberedRing {
    fn reserve(&mut self, now: Moment) -> Result<u64> {
        let Ok(key) = u32::try_from(self.reservations.vacant_key()) else {
            bail!(Limit, "2^32 ring reservations are out; record or unreserve some");
        };
        let reservation = self.ring.reserve().or_else(|| {
            self.ring.collect_at_most(1, now);
            self.ring.reserve()
        });
        let Some(reservation) = reservation else {
            let capacity = self.ring.capacity();
            bail!(Limit, "all {capacity} slots of the retired ring are taken; raise its capacity");
        };
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        self.reservations.insert((self.last_serial, reservation));
        Ok(u64::from(self.last_serial) << 32 | u64::from(key))
    }

    fn take(&mut self, number: u64) -> Result<Reservation> {
        let (serial, key) = ((number >> 32) as u32, number as u32 as usize);
        if self.reservations.get(key).is_none_or(|(issued, _)| *issued != serial) {
            bail!(Stale, "ring reservation {number} is unknown or spent");
        }
        let (_, reservation) = self.reservations.remove(key);
        if self.reservations.is_empty() && self.reservations.capacity() > MAX_IDLE_SLAB {
            self.reservations = Slab::new();
        }
        Ok(reservation)
    }
}
