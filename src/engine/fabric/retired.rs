//! An adapter's retired ring, shared by every queue pair on it and charged to their principals.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::base::{Moment, Mutex, Qpn, Result, error};
use crate::device::{Limits, Qp};
use crate::engine::{BackgroundJob, Runtime};
use crate::memory::{Holdings, Share, Shortage, Tenant};
use crate::session::{Reservation, Ring, Run};

/// Records collected in one hold of the lock.
const COLLECT_AT_ONCE: usize = 4096;
/// Records that expire within this time of each other are collected, and refunded, together.
const BATCH_MS: u64 = 1000;

/// The runs that a queue pair is about to use, one for each direction, with their slots.
#[derive(Default)]
pub(crate) struct ReservedRuns {
    runs: ArrayVec<(Reservation, Run), 2>,
    /// Who is charged for them. It changes only while there are none.
    tenant: Option<Tenant>,
}

impl ReservedRuns {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn charge_to(&mut self, tenant: &Tenant) {
        debug_assert!(self.is_empty());
        self.tenant = Some(*tenant);
    }
}

struct ChargedRing {
    ring: Ring,
    /// Reservations and records, by principal.
    held: Holdings,
    /// The records among those, by when they will all have expired. Earliest first.
    refunds: VecDeque<(Moment, Holdings)>,
    refusals: u64,
}

pub(crate) struct RetiredRing {
    charged: Mutex<ChargedRing>,
    /// Unused queue pairs whose numbers are retired. Some drivers hand out the lowest free number,
    /// so destroying one would only bring it back.
    held_qps: Mutex<VecDeque<(Moment, Qp)>>,
    max_held_qps: usize,
    collector: BackgroundJob,
}

impl RetiredRing {
    pub(super) fn new(capacity: usize, limits: &Limits, runtime: &Runtime) -> Arc<Self> {
        let ring = Ring::new(capacity, Ring::DEFAULT_LIFETIME_MS);
        let (held, refunds, refusals) = Default::default();
        Arc::new_cyclic(|retired| Self {
            charged: Mutex::new(ChargedRing { ring, held, refunds, refusals }),
            held_qps: Mutex::default(),
            max_held_qps: (limits.qps.min(limits.cqs) / 2).min(1 << 16) as usize,
            collector: runtime.background_job(retired, Self::collect),
        })
    }

    /// Adds `run` to `reserved`, or says false if `qpn` has used any of it lately.
    pub(crate) fn reserve(&self, reserved: &mut ReservedRuns, qpn: Qpn, run: Run) -> Result<bool> {
        let (now, charged) = (Moment::now(), &mut *self.charged.lock());
        if charged.ring.contains(qpn, run, now) {
            return Ok(false);
        }
        let tenant = reserved.tenant.as_ref();
        let slot = charged.reserve(tenant).or_else(|_| {
            charged.collect(now);
            charged.reserve(tenant)
        });
        let slot = slot.map_err(|shortage| {
            charged.refusals += 1;
            let size = charged.ring.capacity();
            match shortage {
                Shortage::Total => error!(Limit, "the retired ring is full at {size}; raise ring_size"),
                Shortage::Own | Shortage::Reserved => error!(
                    Limit,
                    "the principal has used its share of the retired ring, whose ring_size is {size}"
                ),
            }
        })?;
        reserved.runs.push((slot, run));
        Ok(true)
    }

    /// Gives back runs that no peer has heard of.
    pub(crate) fn cancel(&self, reserved: &mut ReservedRuns) {
        let mut charged = self.charged.lock();
        if let Some(tenant) = &reserved.tenant {
            charged.held.remove(tenant.principal, reserved.runs.len() as u64);
        }
        reserved.runs.drain(..).for_each(|(slot, _)| charged.ring.unreserve(slot));
    }

    /// Retires the runs. Call it before the queue pair's number can be used again.
    pub(crate) fn record(&self, reserved: &mut ReservedRuns, qpn: Qpn) {
        let tenant = reserved.tenant.take();
        if reserved.is_empty() {
            return;
        }
        let (now, mut charged) = (Moment::now(), self.charged.lock());
        let expires = now.after(Ring::DEFAULT_LIFETIME_MS);
        if let Some(tenant) = tenant {
            charged.refunds_at(expires).add(tenant.principal, reserved.runs.len() as u64);
        }
        reserved.runs.drain(..).for_each(|(slot, run)| charged.ring.record(slot, qpn, run, now));
        drop(charged);
        self.collector.run_by(expires.after(BATCH_MS));
    }

    pub(crate) fn recorded(&self) -> usize {
        self.charged.lock().ring.recorded()
    }

    pub(crate) fn refusals(&self) -> u64 {
        self.charged.lock().refusals
    }

    /// Keeps an unused queue pair until its number is no longer retired.
    pub(crate) fn hold_qp(&self, qp: Qp) {
        let until = Moment::now().after(Ring::DEFAULT_LIFETIME_MS);
        let mut held = self.held_qps.lock();
        held.push_back((until, qp));
        let surplus = if held.len() > self.max_held_qps { held.pop_front() } else { None };
        drop(held);
        drop(surplus);
        self.collector.run_by(until);
    }

    pub(super) fn release_held_qps(&self) {
        let _released = std::mem::take(&mut *self.held_qps.lock());
    }

    fn collect(self: &Arc<Self>) -> Moment {
        let now = Moment::precise();
        while self.charged.lock().collect(now) == COLLECT_AT_ONCE {}
        let mut held = self.held_qps.lock();
        let due = held.partition_point(|(until, _)| *until <= now);
        let _released: Vec<_> = held.drain(..due).collect();
        let next_qp = held.front().map_or(Moment::NEVER, |(until, _)| *until);
        drop(held);
        let charged = self.charged.lock();
        let next_refund = charged.refunds.front().map_or(Moment::NEVER, |(due, _)| *due);
        next_qp.min(charged.ring.next_expiry()).after(BATCH_MS).min(next_refund)
    }
}

impl ChargedRing {
    /// One principal may have half the ring, so a second busy one gets more than just the reserve.
    fn reserve(&mut self, tenant: Option<&Tenant>) -> Result<Reservation, Shortage> {
        let Some(tenant) = tenant else { return self.ring.reserve().ok_or(Shortage::Total) };
        // Counted in sessions, so that one which gets its first run gets its second.
        let [size, used] = [self.ring.capacity(), self.ring.reserved() + self.ring.recorded()]
            .map(|runs| runs as u64 / 2);
        let held = self.held.of(&tenant.principal) / 2;
        Share::of(tenant, size, size.div_ceil(2)).check(used, held, 1)?;
        let slot = self.ring.reserve().ok_or(Shortage::Total)?;
        self.held.add(tenant.principal, 1);
        Ok(slot)
    }

    fn refunds_at(&mut self, expires: Moment) -> &mut Holdings {
        if self.refunds.back().is_none_or(|(due, _)| *due < expires) {
            self.refunds.push_back((expires.after(BATCH_MS), Holdings::default()));
        }
        &mut self.refunds.back_mut().expect("there is one now").1
    }

    /// Frees some of the records that have expired, and counts them.
    fn collect(&mut self, now: Moment) -> usize {
        let due = self.refunds.partition_point(|(due, _)| *due <= now);
        for (_, charges) in self.refunds.drain(..due) {
            self.held.remove_all(charges);
        }
        self.ring.collect_at_most(COLLECT_AT_ONCE, now)
    }
}
