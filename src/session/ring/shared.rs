//! The ring for callers in other languages: behind a lock, with reservations known by number.

use std::hash::BuildHasher;
use std::mem;

use foldhash::fast::RandomState;

use super::{Reservation, Ring, Run};
use crate::base::{Moment, Qpn, Result, bail};
use crate::session::sync::Lock;

/// The most records that are collected in one hold of the lock.
const BATCH: usize = 256;
/// The most slots that are kept while no reservation is out.
const IDLE_SLOTS: usize = 1024;

enum Slot {
    Held { serial: u32, reservation: Reservation },
    Free { next: u32 },
}

/// A reservation's number is its serial, then its place among the slots.
struct Ledger {
    ring: Ring,
    slots: Vec<Slot>,
    first_free: u32,
    serial: u32,
}

/// A [`Ring`] for many threads at once, which refuses a reservation that is unknown or spent.
pub struct SharedRing(Lock<Ledger>);

impl SharedRing {
    /// Shares `ring`.
    pub fn new(ring: Ring) -> Self {
        // Starting at random makes one ring's numbers unknown to another.
        let serial = RandomState::default().hash_one(0u8) as u32;
        Self(Lock::new(Ledger { ring, slots: Vec::new(), first_free: 0, serial }))
    }

    /// Takes a slot, and gives its number, which is never 0. Only a full ring reads the clock, to
    /// look for an expired record.
    #[inline(always)]
    pub fn reserve(&self, clock: impl FnOnce() -> Moment) -> Result<u64> {
        let attempt = self.0.lock().reserve();
        attempt.or_else(|_| {
            let now = clock();
            let mut ledger = self.0.lock();
            ledger.ring.collect_at_most(1, now);
            ledger.reserve()
        })
    }

    /// Gives a slot back unused.
    pub fn unreserve(&self, number: u64) -> Result<()> {
        let mut ledger = self.0.lock();
        let reservation = ledger.spend(number)?;
        ledger.ring.unreserve(reservation);
        Ok(())
    }

    /// Remembers that `qpn` used `run`.
    #[inline(always)]
    pub fn record(&self, number: u64, qpn: Qpn, run: Run, now: Moment) -> Result<()> {
        let mut ledger = self.0.lock();
        let reservation = ledger.spend(number)?;
        ledger.ring.record(reservation, qpn, run, now);
        Ok(())
    }

    /// Whether any PSN of `run` is still retired on `qpn`. Only a hit reads the clock, to see
    /// whether it has expired.
    #[inline(always)]
    pub fn contains(&self, qpn: Qpn, run: Run, clock: impl FnOnce() -> Moment) -> bool {
        let retired_at = |moment| self.0.lock().ring.contains(qpn, run, moment);
        retired_at(Moment(0)) && retired_at(clock())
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

    /// Runs `action` on the ring, under its lock.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut Ring) -> R) -> R {
        action(&mut self.0.lock().ring)
    }
}

impl Ledger {
    #[inline(always)]
    fn reserve(&mut self) -> Result<u64> {
        if self.first_free as usize == self.slots.len() {
            self.add_slot()?;
        }
        let Some(reservation) = self.ring.reserve() else {
            let capacity = self.ring.capacity();
            bail!(Limit, "all {capacity} slots of the retired ring are taken; raise its capacity");
        };
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let (place, held) = (self.first_free, Slot::Held { serial: self.serial, reservation });
        if let Slot::Free { next } = mem::replace(&mut self.slots[place as usize], held) {
            self.first_free = next;
        }
        Ok(u64::from(self.serial) << 32 | u64::from(place))
    }

    #[inline(always)]
    fn spend(&mut self, number: u64) -> Result<Reservation> {
        let (wanted, place) = ((number >> 32) as u32, number as u32);
        if let Some(slot) = self.slots.get_mut(place as usize)
            && matches!(slot, Slot::Held { serial, .. } if *serial == wanted)
            && let Slot::Held { reservation, .. } =
                mem::replace(slot, Slot::Free { next: self.first_free })
        {
            self.first_free = place;
            if self.slots.len() > IDLE_SLOTS && self.ring.reserved() == 1 {
                (self.slots, self.first_free) = (Vec::new(), 0);
            }
            return Ok(reservation);
        }
        bail!(Stale, "ring reservation {number} is unknown or spent")
    }

    #[cold]
    fn add_slot(&mut self) -> Result<()> {
        let (Some(next), Ok(())) = (self.first_free.checked_add(1), self.slots.try_reserve(1))
        else {
            bail!(Internal, "there is no memory for another ring reservation");
        };
        self.slots.push(Slot::Free { next });
        Ok(())
    }
}
