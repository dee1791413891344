//! An adapter's retired ring, shared by every queue pair on it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;
use parking_lot::Mutex;

use crate::base::{Moment, Qpn, Result, error};
use crate::device::{Limits, Qp};
use crate::engine::{Chore, Runtime};
use crate::session::{Reservation, Ring, Run};

/// Records collected in one hold of the lock.
const COLLECT_AT_ONCE: usize = 4096;
/// Expired records are collected together, this long after the first.
const COLLECT_LAG_MS: u64 = 1000;

/// The runs that a queue pair is about to use, one for each direction, with their slots.
pub type Booking = ArrayVec<(Reservation, Run), 2>;

pub struct Retired {
    ring: Mutex<Ring>,
    /// Unused queue pairs whose numbers are retired. Some drivers hand out the lowest free number,
    /// so destroying one would only bring it back.
    ballast: Mutex<VecDeque<(Moment, Qp)>>,
    most_ballast: usize,
    collector: Chore,
}

impl Retired {
    pub(super) fn new(capacity: usize, limits: &Limits, runtime: &Runtime) -> Arc<Self> {
        Arc::new_cyclic(|retired| Self {
            ring: Mutex::new(Ring::new(capacity, Ring::DEFAULT_LIFETIME_MS)),
            ballast: Mutex::default(),
            most_ballast: (limits.qps.min(limits.cqs) / 2).min(1 << 16) as usize,
            collector: runtime.chore(retired, Self::collect),
        })
    }

    /// Adds `run` to `booking`, or says false if `qpn` has used any of it lately.
    pub fn book(&self, booking: &mut Booking, qpn: Qpn, run: Run) -> Result<bool> {
        let (now, mut ring) = (Moment::now(), self.ring.lock());
        if ring.contains(qpn, run, now) {
            return Ok(false);
        }
        let slot = ring.reserve().or_else(|| {
            ring.collect_at_most(COLLECT_AT_ONCE, now);
            ring.reserve()
        });
        let full =
            || error!(Limit, "the retired ring is full at {}; raise ring_size", ring.capacity());
        booking.push((slot.ok_or_else(full)?, run));
        Ok(true)
    }

    /// Gives back a booking that no peer has heard of.
    pub fn cancel(&self, booking: &mut Booking) {
        let mut ring = self.ring.lock();
        booking.drain(..).for_each(|(slot, _)| ring.unreserve(slot));
    }

    /// Retires a booking's runs. Call it before the queue pair's number can be used again.
    pub fn record(&self, booking: &mut Booking, qpn: Qpn) {
        if booking.is_empty() {
            return;
        }
        let (now, mut ring) = (Moment::now(), self.ring.lock());
        booking.drain(..).for_each(|(slot, run)| ring.record(slot, qpn, run, now));
        drop(ring);
        self.collector.run_by(now.after(Ring::DEFAULT_LIFETIME_MS + COLLECT_LAG_MS));
    }

    pub fn recorded(&self) -> usize {
        self.ring.lock().recorded()
    }

    /// Keeps an unused queue pair until its number is no longer retired.
    pub fn hold_as_ballast(&self, qp: Qp) {
        let until = Moment::now().after(Ring::DEFAULT_LIFETIME_MS);
        let mut ballast = self.ballast.lock();
        ballast.push_back((until, qp));
        let surplus = if ballast.len() > self.most_ballast { ballast.pop_front() } else { None };
        drop(ballast);
        drop(surplus);
        self.collector.run_by(until);
    }

    pub(super) fn release_ballast(&self) {
        let _released = std::mem::take(&mut *self.ballast.lock());
    }

    fn collect(self: &Arc<Self>) -> Moment {
        let now = Moment::precise();
        while self.ring.lock().collect_at_most(COLLECT_AT_ONCE, now) == COLLECT_AT_ONCE {}
        let mut ballast = self.ballast.lock();
        let due = ballast.partition_point(|(until, _)| *until <= now);
        let _released: Vec<_> = ballast.drain(..due).collect();
        let next = ballast.front().map_or(Moment::NEVER, |(until, _)| *until);
        drop(ballast);
        next.min(self.ring.lock().next_expiry()).after(COLLECT_LAG_MS)
    }
}
