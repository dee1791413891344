//! An adapter's retired ring, shared by every queue pair on it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::base::{Moment, Mutex, Qpn, Result, error};
use crate::device::{Limits, Qp};
use crate::engine::{BackgroundJob, Runtime};
use crate::session::{Reservation, Ring, Run};

/// Records collected in one hold of the lock.
const COLLECT_AT_ONCE: usize = 4096;
/// Expired records are collected together, this long after the first.
const COLLECT_LAG_MS: u64 = 1000;

/// The runs that a queue pair is about to use, one for each direction, with their slots.
pub type ReservedRuns = ArrayVec<(Reservation, Run), 2>;

pub struct RetiredRing {
    ring: Mutex<Ring>,
    /// Unused queue pairs whose numbers are retired. Some drivers hand out the lowest free number,
    /// so destroying one would only bring it back.
    held_qps: Mutex<VecDeque<(Moment, Qp)>>,
    max_held_qps: usize,
    collector: BackgroundJob,
}

impl RetiredRing {
    pub(super) fn new(capacity: usize, limits: &Limits, runtime: &Runtime) -> Arc<Self> {
        Arc::new_cyclic(|retired| Self {
            ring: Mutex::new(Ring::new(capacity, Ring::DEFAULT_LIFETIME_MS)),
            held_qps: Mutex::default(),
            max_held_qps: (limits.qps.min(limits.cqs) / 2).min(1 << 16) as usize,
            collector: runtime.background_job(retired, Self::collect),
        })
    }

    /// Adds `run` to `reserved`, or says false if `qpn` has used any of it lately.
    pub fn reserve(&self, reserved: &mut ReservedRuns, qpn: Qpn, run: Run) -> Result<bool> {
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
        reserved.push((slot.ok_or_else(full)?, run));
        Ok(true)
    }

    /// Gives back a booking that no peer has heard of.
    pub fn cancel(&self, reserved: &mut ReservedRuns) {
        let mut ring = self.ring.lock();
        reserved.drain(..).for_each(|(slot, _)| ring.unreserve(slot));
    }

    /// Retires a booking's runs. Call it before the queue pair's number can be used again.
    pub fn record(&self, reserved: &mut ReservedRuns, qpn: Qpn) {
        if reserved.is_empty() {
            return;
        }
        let (now, mut ring) = (Moment::now(), self.ring.lock());
        reserved.drain(..).for_each(|(slot, run)| ring.record(slot, qpn, run, now));
        drop(ring);
        self.collector.run_by(now.after(Ring::DEFAULT_LIFETIME_MS + COLLECT_LAG_MS));
    }

    pub fn recorded(&self) -> usize {
        self.ring.lock().recorded()
    }

    /// Keeps an unused queue pair until its number is no longer retired.
    pub fn hold_qp(&self, qp: Qp) {
        let until = Moment::now().after(Ring::DEFAULT_LIFETIME_MS);
        let mut held_qps = self.held_qps.lock();
        held_qps.push_back((until, qp));
        let surplus = if held_qps.len() > self.max_held_qps { held_qps.pop_front() } else { None };
        drop(held_qps);
        drop(surplus);
        self.collector.run_by(until);
    }

    pub(super) fn release_held_qps(&self) {
        let _released = std::mem::take(&mut *self.held_qps.lock());
    }

    fn collect(self: &Arc<Self>) -> Moment {
        let now = Moment::precise();
        while self.ring.lock().collect_at_most(COLLECT_AT_ONCE, now) == COLLECT_AT_ONCE {}
        let mut held_qps = self.held_qps.lock();
        let due = held_qps.partition_point(|(until, _)| *until <= now);
        let _released: Vec<_> = held_qps.drain(..due).collect();
        let next = held_qps.front().map_or(Moment::NEVER, |(until, _)| *until);
        drop(held_qps);
        next.min(self.ring.lock().next_expiry()).after(COLLECT_LAG_MS)
    }
}
