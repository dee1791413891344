//! Lanes that are ready for a transfer, renewed in batches off the request's path.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Lane, Role};
use crate::base::{Moment, Result};
use crate::device::Pd;
use crate::engine::{Chore, Rail, Tally};

/// Ready lanes tried against the ring before one is made.
const TRIES: usize = 4;
/// How long a used lane may wait for others to be renewed with. It is harmless meanwhile, and a
/// long wait means that a request seldom has to set the timer.
const BATCH_MS: u64 = 2000;

#[derive(Default)]
struct Stock {
    /// With the time each became ready. The newest is taken first, so the oldest can age out.
    ready: VecDeque<(Moment, Box<Lane>)>,
    used: VecDeque<Box<Lane>>,
    /// How many to keep ready; 0 until the pool is first wanted.
    warm: usize,
}

/// The idle lanes of one role in one domain, on one port.
pub struct LanePool {
    /// How often a lane was ready.
    pub tally: Tally,
    rail: Arc<Rail>,
    pd: Arc<Pd>,
    role: Role,
    most_idle: usize,
    stock: Mutex<Stock>,
    /// Held while lanes are out of the stock being renewed.
    renewing: Mutex<()>,
    recycler: Chore,
}

/// A lane that goes back to its pool when dropped, with no verb called.
pub struct LaneLease {
    lane: Option<Box<Lane>>,
    pool: Arc<LanePool>,
}

impl LanePool {
    /// An empty pool.
    pub fn new(rail: &Arc<Rail>, pd: &Arc<Pd>, role: Role) -> Arc<Self> {
        let (adapter, limits) = (&rail.adapter, &rail.adapter.device.info().limits);
        Arc::new_cyclic(|pool| Self {
            tally: Tally::default(),
            rail: rail.clone(),
            pd: pd.clone(),
            role,
            most_idle: adapter.config.pool_size.min(limits.qps.min(limits.cqs) as usize / 4),
            stock: Mutex::default(),
            renewing: Mutex::default(),
            recycler: adapter.runtime.chore(pool, Self::recycle),
        })
    }

    /// Has `pool_warm` lanes made in the background.
    pub fn warm_up(&self) {
        self.stock.lock().warm = self.warm_count();
        self.recycler.run_soon();
    }

    /// A lane that `fit` has accepted, and what `fit` gave.
    pub fn take<T>(
        self: &Arc<Self>,
        mut fit: impl FnMut(&mut Lane) -> Result<Option<T>>,
    ) -> Result<(LaneLease, T)> {
        for mut lease in std::iter::from_fn(|| self.take_ready()).take(TRIES) {
            if let Some(fitted) = fit(&mut lease)? {
                self.tally.count(true);
                return Ok((lease, fitted));
            }
        }
        self.tally.count(false);
        let mut lease = self.lease(self.renew_or_make()?);
        let fitted = lease.make_fit(fit)?;
        Ok((lease, fitted))
    }

    /// Destroys every idle lane, those being renewed included.
    pub fn empty(&self) {
        let _renewing = self.renewing.lock();
        let _stock = std::mem::take(&mut *self.stock.lock());
    }

    fn warm_count(&self) -> usize {
        self.rail.adapter.config.pool_warm.min(self.most_idle)
    }

    fn lease(self: &Arc<Self>, lane: Box<Lane>) -> LaneLease {
        LaneLease { lane: Some(lane), pool: self.clone() }
    }

    fn take_ready(self: &Arc<Self>) -> Option<LaneLease> {
        let mut stock = self.stock.lock();
        let lane = stock.ready.pop_back();
        stock.warm = self.warm_count();
        let running_low = stock.ready.len() < stock.warm.div_ceil(4);
        drop(stock);
        if running_low {
            self.recycler.run_soon();
        }
        lane.map(|(_, lane)| self.lease(lane))
    }

    /// A pool that is not full grows, so that the next burst finds enough ready.
    fn renew_or_make(&self) -> Result<Box<Lane>> {
        let mut stock = self.stock.lock();
        let used = if stock.used.len() >= self.most_idle { stock.used.pop_back() } else { None };
        drop(stock);
        let renewed = used.and_then(|mut lane| lane.renew().is_ok().then_some(lane));
        renewed.map_or_else(|| Lane::new(&self.rail, &self.pd, self.role), Ok)
    }

    fn give_back(&self, lane: Box<Lane>) {
        let mut stock = self.stock.lock();
        let urgent = !lane.is_quiet() || stock.used.len() >= stock.ready.len();
        stock.used.push_back(lane);
        drop(stock);
        if urgent {
            self.recycler.run_soon();
        } else {
            self.recycler
                .run_by(Moment::now().after(BATCH_MS.min(self.rail.adapter.config.pool_idle_ms)));
        }
    }

    fn recycle(self: &Arc<Self>) -> Moment {
        while self.renew_one() || self.make_spare() {}
        let idle_ms = self.rail.adapter.config.pool_idle_ms;
        loop {
            let mut stock = self.stock.lock();
            let surplus = stock.ready.front().filter(|_| stock.ready.len() > stock.warm);
            let due = surplus.map_or(Moment::NEVER, |(since, _)| since.after(idle_ms));
            if due > Moment::precise() {
                return due;
            }
            let _aged = stock.ready.pop_front();
            drop(stock);
        }
    }

    fn renew_one(&self) -> bool {
        let _renewing = self.renewing.lock();
        let mut stock = self.stock.lock();
        let Some(mut lane) = stock.used.pop_back() else { return false };
        let wanted = stock.ready.len() < self.most_idle;
        drop(stock);
        if wanted && lane.renew().is_ok() {
            self.stock.lock().ready.push_back((Moment::now(), lane));
        }
        true
    }

    /// A failure is left for the request that next needs a lane to meet and report.
    fn make_spare(&self) -> bool {
        let _renewing = self.renewing.lock();
        let stock = self.stock.lock();
        let wanted = stock.ready.len() < stock.warm;
        drop(stock);
        let lane = wanted.then(|| Lane::new(&self.rail, &self.pd, self.role)).and_then(Result::ok);
        lane.map(|lane| self.stock.lock().ready.push_back((Moment::now(), lane))).is_some()
    }
}

impl Deref for LaneLease {
    type Target = Lane;

    fn deref(&self) -> &Lane {
        self.lane.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for LaneLease {
    fn deref_mut(&mut self) -> &mut Lane {
        self.lane.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for LaneLease {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            self.pool.give_back(lane);
        }
    }
}
