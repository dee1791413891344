//! Queue pairs that are ready for a transfer, renewed in batches off the request's path.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{QpRole, SessionQp};
use crate::base::{Moment, Mutex, Result, RwLock};
use crate::device::Pd;
use crate::engine::runtime::RECYCLING_THREADS;
use crate::engine::{BackgroundJob, HitCounter, Rail, Route};

/// Ready queue pairs tried against the ring before one is made.
const TRIES: usize = 4;
/// How many of the newest are searched for one that suits a route.
const SEARCH: usize = 16;
/// How long a used queue pair may wait for others to be renewed with. It is harmless meanwhile, and a
/// long wait means that a request seldom has to set the timer.
const BATCH_MS: u64 = 2000;

#[derive(Default)]
struct IdleQps {
    /// With the time each became ready. The newest is taken first, so the oldest can age out.
    ready: VecDeque<(Moment, Box<SessionQp>)>,
    used: VecDeque<Box<SessionQp>>,
    /// How many to keep ready; 0 until the pool is first wanted.
    warm: usize,
}

impl IdleQps {
    fn is_running_low(&self) -> bool {
        self.ready.len() < self.warm.div_ceil(4)
    }
}

/// The idle queue pairs of one role in one domain, on one port.
pub struct QpPool {
    hits: Arc<HitCounter>,
    rail: Arc<Rail>,
    pd: Arc<Pd>,
    role: QpRole,
    max_idle: usize,
    idle: Mutex<IdleQps>,
    /// Read while queue pairs are off the lists, being renewed.
    renewing: RwLock<()>,
    /// Threads that are renewing beside the recycler.
    helpers: AtomicUsize,
    recycler: BackgroundJob,
}

/// A queue pair that goes back to its pool when dropped, with no verb called.
pub struct PooledQp {
    qp: Option<Box<SessionQp>>,
    pool: Arc<QpPool>,
}

impl QpPool {
    /// An empty pool. `hits` counts how often it has a queue pair ready.
    pub fn new(rail: &Arc<Rail>, pd: &Arc<Pd>, role: QpRole, hits: &Arc<HitCounter>) -> Arc<Self> {
        let (adapter, limits) = (&rail.adapter, &rail.adapter.device.info().limits);
        Arc::new_cyclic(|pool| Self {
            hits: hits.clone(),
            rail: rail.clone(),
            pd: pd.clone(),
            role,
            max_idle: adapter.config.pool_size.min(limits.qps.min(limits.cqs) as usize / 4),
            idle: Mutex::default(),
            renewing: RwLock::default(),
            helpers: AtomicUsize::new(0),
            recycler: adapter.runtime.background_job(pool, Self::recycle),
        })
    }

    /// Has `pool_warm` queue pairs made in the background.
    pub(crate) fn warm_up(&self) {
        self.idle.lock().warm = self.warm_count();
        self.recycler.run_soon();
    }

    /// One that suits `route`, if that is known yet, and that `fit` has accepted; and what `fit`
    /// gave.
    pub fn take<T>(
        self: &Arc<Self>,
        route: Option<&Route>,
        mut fit: impl FnMut(&mut SessionQp) -> Result<Option<T>>,
    ) -> Result<(PooledQp, T)> {
        let adapt = |qp: &mut SessionQp| route.map_or(Ok(()), |route| qp.adapt_to(route));
        for mut lease in std::iter::from_fn(|| self.take_ready(route)).take(TRIES) {
            adapt(&mut lease)?;
            if let Some(fitted) = fit(&mut lease)? {
                self.hits.count(true);
                return Ok((lease, fitted));
            }
        }
        self.hits.count(false);
        let mut lease = self.lease(self.renew_or_make()?);
        adapt(&mut lease)?;
        let fitted = lease.make_fit(fit)?;
        Ok((lease, fitted))
    }

    /// As [`Self::take`], but `None` where that would call a verb.
    pub(crate) fn take_if_ready<T>(
        self: &Arc<Self>,
        route: &Route,
        fit: impl FnOnce(&mut SessionQp) -> Result<Option<T>>,
    ) -> Result<Option<(PooledQp, T)>> {
        let Some(mut lease) = self.take_ready(Some(route)).filter(|qp| qp.suits(route)) else {
            return Ok(None);
        };
        let fitted = fit(&mut lease)?.inspect(|_| self.hits.count(true));
        Ok(fitted.map(|fitted| (lease, fitted)))
    }

    /// Destroys every idle queue pair, those being renewed included.
    pub fn empty(&self) {
        let _renewing = self.renewing.write();
        let _idle = std::mem::take(&mut *self.idle.lock());
    }

    fn warm_count(&self) -> usize {
        self.rail.adapter.config.pool_warm.min(self.max_idle)
    }

    fn lease(self: &Arc<Self>, qp: Box<SessionQp>) -> PooledQp {
        PooledQp { qp: Some(qp), pool: self.clone() }
    }

    /// The newest that suits `route`, or else the oldest.
    fn take_ready(self: &Arc<Self>, route: Option<&Route>) -> Option<PooledQp> {
        let mut idle = self.idle.lock();
        let mut newest = idle.ready.iter().enumerate().rev().take(SEARCH);
        let suited = newest.find(|(_, (_, qp))| route.is_none_or(|route| qp.suits(route)));
        let place = suited.map_or(0, |(place, _)| place);
        let qp = idle.ready.remove(place);
        idle.warm = self.warm_count();
        let (running_low, backlog) = (idle.is_running_low(), idle.used.len());
        drop(idle);
        if running_low {
            self.recycler.run_soon();
            self.add_helper(backlog);
        }
        qp.map(|(_, qp)| self.lease(qp))
    }

    /// Each renewal waits for firmware twice, so one thread cannot keep up with many requests.
    fn add_helper(self: &Arc<Self>, backlog: usize) {
        let wanted = backlog.saturating_sub(1).min(RECYCLING_THREADS);
        let add = |helpers| (helpers < wanted).then_some(helpers + 1);
        if self.helpers.fetch_update(Relaxed, Relaxed, add).is_err() {
            return;
        }
        let pool = Arc::downgrade(self);
        self.rail.adapter.runtime.run_recycling(move || {
            if let Some(pool) = pool.upgrade() {
                while pool.renew_one() {}
                pool.helpers.fetch_sub(1, Relaxed);
                // The recycler may have looked for surplus ones before these were ready.
                pool.recycler.run_by(Moment::now().after(pool.rail.adapter.config.pool_idle_ms));
            }
        });
    }

    /// A pool that is not full grows, so that the next burst finds enough ready.
    fn renew_or_make(&self) -> Result<Box<SessionQp>> {
        let mut idle = self.idle.lock();
        let used = if idle.used.len() >= self.max_idle { idle.used.pop_back() } else { None };
        drop(idle);
        let renewed = used.and_then(|mut qp| qp.renew().is_ok().then_some(qp));
        renewed.map_or_else(|| SessionQp::new(&self.rail, &self.pd, self.role), Ok)
    }

    fn give_back(&self, qp: Box<SessionQp>) {
        let mut idle = self.idle.lock();
        let urgent = !qp.is_quiet() || idle.used.len() >= idle.ready.len();
        idle.used.push_back(qp);
        drop(idle);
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
            let mut idle = self.idle.lock();
            let surplus = idle.ready.front().filter(|_| idle.ready.len() > idle.warm);
            let due = surplus.map_or(Moment::NEVER, |(since, _)| since.after(idle_ms));
            if due > Moment::precise() {
                return due;
            }
            let _aged = idle.ready.pop_front();
            drop(idle);
        }
    }

    fn renew_one(&self) -> bool {
        let _renewing = self.renewing.read();
        let mut idle = self.idle.lock();
        let Some(mut qp) = idle.used.pop_back() else { return false };
        let wanted = idle.ready.len() < self.max_idle;
        drop(idle);
        if wanted && qp.renew().is_ok() {
            self.add_ready(qp);
        }
        true
    }

    /// Other threads may have filled the pool meanwhile. Then `qp` is destroyed, with no lock held.
    fn add_ready(&self, qp: Box<SessionQp>) {
        let mut idle = self.idle.lock();
        if idle.ready.len() < self.max_idle {
            idle.ready.push_back((Moment::now(), qp));
        }
    }

    /// A failure is left for the request that next needs a queue pair to meet and report.
    fn make_spare(&self) -> bool {
        let _renewing = self.renewing.read();
        let idle = self.idle.lock();
        let wanted = idle.ready.len() < idle.warm;
        drop(idle);
        if wanted && let Ok(qp) = SessionQp::new(&self.rail, &self.pd, self.role) {
            self.add_ready(qp);
            return true;
        }
        false
    }
}

impl Deref for PooledQp {
    type Target = SessionQp;

    fn deref(&self) -> &SessionQp {
        self.qp.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for PooledQp {
    fn deref_mut(&mut self) -> &mut SessionQp {
        self.qp.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for PooledQp {
    fn drop(&mut self) {
        if let Some(qp) = self.qp.take() {
            self.pool.give_back(qp);
        }
    }
}
