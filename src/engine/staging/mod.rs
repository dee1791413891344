//! Registered buffers, pooled by size within one budget of pinned memory.

mod buffer;
mod free_list;
mod idle;
mod lease;
mod warm;

use std::sync::{Arc, Weak};

use buffer::Buffer;
use free_list::RecycleStep;
use idle::{BufferClass, IdleBuffers};
pub use lease::StagingBuffer;
use rustix::param::page_size;

use super::{BackgroundJob, Fabric, HitCounter, Pool, Rail};
use crate::base::{Condvar, Moment, Mutex, MutexGuard, Principal, Result, bail};
use crate::memory::{Budget, Tenant, Usage, size_class};

/// A large buffer evicts others until this part of the budget is free too. A small request then
/// finds room, and does not wait while a large buffer is unmapped.
const HEADROOM_DIVISOR: u64 = 16;

/// Who can reach a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BufferKind {
    /// Only our own work requests, in the adapter's shared domain.
    Private,
    /// One peer can write it, through a queue pair and a domain that are the buffer's own.
    OnePeer,
}

type Locked<'a> = MutexGuard<'a, IdleBuffers>;

/// Buffers that never show one principal's bytes to another.
pub struct StagingPool {
    /// How often a buffer was ready.
    pub hits: HitCounter,
    fabric: Arc<Fabric>,
    budget: Budget,
    /// Idle buffers are evicted to keep under this.
    max_bytes: u64,
    /// What buffers in use can come to, once each is rounded up to its class.
    max_rounded_bytes: u64,
    /// Of those that have a domain and a queue pair of their own.
    max_idle_exposed: usize,
    idle: Mutex<IdleBuffers>,
    /// Signalled when slow work on an idle buffer ends.
    work_done: Condvar,
    recycler: BackgroundJob,
    /// Held, before `idle`, by whoever is making warm buffers.
    warming: Mutex<()>,
    refiller: Arc<BackgroundJob>,
}

impl StagingPool {
    /// A pool for users who together keep to `quota`.
    pub fn new(fabric: &Arc<Fabric>, quota: Usage) -> Arc<Self> {
        let rounding = quota.bytes / 4 + u64::from(quota.sessions) * page_size() as u64;
        let scarcest = fabric.scarcest(|max| max.pds.min(max.qps).min(max.cqs));
        let pool = Arc::new_cyclic(|pool| Self {
            hits: HitCounter::default(),
            fabric: fabric.clone(),
            budget: Budget::default(),
            max_bytes: quota.bytes,
            max_rounded_bytes: quota.bytes.saturating_add(rounding),
            max_idle_exposed: fabric.config.pool_size.min(scarcest / 4),
            idle: Mutex::default(),
            work_done: Condvar::new(),
            recycler: fabric.runtime.background_job(pool, Self::recycle),
            warming: Mutex::default(),
            refiller: Arc::new(fabric.runtime.background_job(pool, Self::refill)),
        });
        fabric.add_pool(Arc::downgrade(&pool) as Weak<dyn Pool>);
        pool
    }

    /// A buffer of at least `size` bytes, which `tenant`'s quota must already cover. It holds zeros
    /// or bytes of that principal's own.
    pub fn take(
        self: &Arc<Self>,
        rail: &Arc<Rail>,
        kind: BufferKind,
        size: usize,
        tenant: &Tenant,
    ) -> Result<StagingBuffer> {
        let class = BufferClass::new(rail, kind, size_class(size));
        let ready = self.idle.lock().list(&class).take_ready(tenant.principal, true);
        self.hits.count(ready.is_some());
        let buffer = ready.map_or_else(|| self.obtain(&class, tenant), Ok)?;
        self.lend(class, buffer, size, tenant)
    }

    /// As [`Self::take`], but `None` where that would call a verb, wait, or clear many bytes.
    #[inline]
    pub(crate) fn take_if_ready(
        self: &Arc<Self>,
        rail: &Arc<Rail>,
        kind: BufferKind,
        size: usize,
        tenant: &Tenant,
    ) -> Result<Option<StagingBuffer>> {
        let class = BufferClass::new(rail, kind, size_class(size));
        let ready = self.idle.lock().list(&class).take_quickly(tenant.principal);
        let ready = ready.inspect(|_| self.hits.count(true));
        ready.map(|buffer| self.lend(class, buffer, size, tenant)).transpose()
    }

    #[inline]
    fn lend(
        self: &Arc<Self>,
        class: BufferClass,
        mut buffer: Buffer,
        size: usize,
        tenant: &Tenant,
    ) -> Result<StagingBuffer> {
        buffer.hand_to(tenant, size, &self.budget)?;
        Ok(StagingBuffer::new(self, class, buffer))
    }

    /// Bytes mapped now: in use, idle or poisoned.
    pub fn pinned_bytes(&self) -> u64 {
        self.budget.charged()
    }

    fn headroom(&self) -> u64 {
        self.max_bytes / HEADROOM_DIVISOR
    }

    #[cold]
    fn obtain(&self, class: &BufferClass, tenant: &Tenant) -> Result<Buffer> {
        let (principal, size) = (tenant.principal, class.size as u64);
        let headroom = self.headroom();
        let is_large = size > headroom / 2;
        let limit = self.max_bytes - if is_large { headroom } else { 0 };
        let mut idle = self.idle.lock();
        let charge = loop {
            // A principal's idle buffers count against its quota, so it pays for its own churn.
            let is_over_quota = !self.budget.has_room_for(tenant, size);
            let charge = self.budget.charge(size, limit);
            let may_grow = charge.is_some() && !is_over_quota;
            if let Some(buffer) = idle.list(class).take_ready(principal, may_grow) {
                return Ok(buffer);
            }
            if let Some(buffer) = idle.list(class).take_waiting(principal, may_grow) {
                drop(charge);
                match self.work_on(&mut idle, buffer, |buffer| buffer.renewed(false)) {
                    Some(buffer) => return Ok(buffer),
                    None => continue,
                }
            }
            let own = if is_over_quota { idle.evict_own(principal) } else { None };
            let must_wait = is_over_quota && idle.in_work.contains(&Some(principal));
            if charge.is_some() && own.is_none() && !must_wait {
                break charge;
            }
            drop(charge);
            match own.or_else(|| if must_wait { None } else { idle.evict_for(class.size) }) {
                Some(buffer) => self.work_on(&mut idle, buffer, drop),
                None if idle.in_work.is_empty() => {
                    break self.budget.charge(size, self.max_rounded_bytes);
                }
                None => idle = self.work_done.wait(idle),
            }
        };
        let user = self.budget.charge_user(tenant, size);
        drop(idle);
        let Some(charge) = charge else {
            bail!(Limit, "max_staging_bytes is held by buffers that the device has not let go of");
        };
        Buffer::new(class, charge, Some(user))
    }

    fn work_on<T>(&self, idle: &mut Locked, buffer: Buffer, work: impl FnOnce(Buffer) -> T) -> T {
        self.work_unlocked(idle, buffer.user(), || work(buffer))
    }

    /// Does slow work on `user`'s idle buffer without the lock, in a way that others can wait for.
    fn work_unlocked<T>(
        &self,
        idle: &mut Locked,
        user: Option<Principal>,
        work: impl FnOnce() -> T,
    ) -> T {
        idle.in_work.push(user);
        let result = MutexGuard::unlocked(idle, work);
        if let Some(place) = idle.in_work.iter().position(|listed| *listed == user) {
            idle.in_work.swap_remove(place);
        }
        self.work_done.notify_all();
        result
    }

    fn give_back(&self, class: &BufferClass, buffer: Buffer) {
        let idle_ms = self.fabric.config.pool_idle_ms;
        let mut idle = self.idle.lock();
        let is_surplus = buffer.is_warm() && idle.warm.has_surplus(class);
        let due = idle.list(class).give_back(buffer, Moment::now(), idle_ms);
        drop(idle);
        match due {
            Some(due) if !is_surplus && !class.rail.adapter.is_lost() => self.recycler.run_by(due),
            _ => self.recycler.run_soon(),
        }
    }

    fn recycle(self: &Arc<Self>) -> Moment {
        let (now, idle) = (Moment::precise(), &mut self.idle.lock());
        let (idle_ms, mut may_grow) = (self.fabric.config.pool_idle_ms, true);
        loop {
            let lost = idle.take_lost();
            if !lost.is_empty() {
                self.work_unlocked(idle, None, || drop(lost));
            }
            let (class, step) = match idle.next_step(now, idle_ms, may_grow, self.max_idle_exposed)
            {
                Ok(next) => next,
                Err(later) => return later,
            };
            let ready = match step {
                RecycleStep::Renew { buffer, clear } => {
                    self.work_on(idle, buffer, |buffer| buffer.renewed(clear))
                }
                RecycleStep::Disown(buffer) => self.work_on(idle, buffer, Buffer::disowned),
                RecycleStep::Discard(buffer) => {
                    self.work_on(idle, buffer, drop);
                    None
                }
                RecycleStep::MakeSpare(tenant) => {
                    let spare = self.make_spare(idle, &class, &tenant);
                    may_grow = spare.is_some();
                    spare
                }
            };
            if let Some(buffer) = ready {
                idle.list(&class).add_ready(buffer);
            }
        }
    }

    fn make_spare(
        &self,
        idle: &mut Locked,
        class: &BufferClass,
        tenant: &Tenant,
    ) -> Option<Buffer> {
        let size = class.size as u64;
        if !self.budget.has_room_for(tenant, size) {
            return None;
        }
        let charge = self.budget.charge(size, self.max_bytes)?;
        let user = Some(self.budget.charge_user(tenant, size));
        self.work_unlocked(idle, Some(tenant.principal), || Buffer::new(class, charge, user).ok())
    }
}

impl Pool for StagingPool {
    /// Those being recycled go too.
    fn empty(&self) {
        let mut idle = self.idle.lock();
        // Whole lists go, so that the recycler has nothing left to make spares for. The second
        // round takes what was being worked on during the first.
        for _ in 0..2 {
            let lists = idle.take_all();
            self.work_unlocked(&mut idle, None, || drop(lists));
            // Under load new work keeps starting, so wait only for as much as is under way now.
            for _ in 0..idle.in_work.len() {
                if !idle.in_work.is_empty() {
                    idle = self.work_done.wait(idle);
                }
            }
        }
    }

    fn forget_lost(&self) {
        self.recycler.run_soon();
    }
}
