//! Registered buffers, pooled by size within one budget of pinned memory.

mod buffer;
mod free_list;
mod lease;

use std::sync::Arc;

use hashbrown::HashMap;
use rustix::param::page_size;

use buffer::Buffer;
use free_list::{FreeList, Task};
pub use lease::StagingBuffer;

use super::{BackgroundJob, Fabric, HitCounter, Rail};
use crate::base::{Condvar, Moment, Mutex, MutexGuard, Principal, Result, bail};
use crate::memory::{Budget, Charge, Usage, size_class};

/// Who can reach a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BufferKind {
    /// Only our own work requests, in the adapter's shared domain.
    Private,
    /// One peer can write it, through a lane and a domain that are the buffer's own.
    OnePeer,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BufferClass {
    rail: usize,
    kind: BufferKind,
    size: usize,
}

#[derive(Default)]
struct Store {
    free_lists: HashMap<BufferClass, FreeList>,
    /// Idle buffers that are off the shelves, being made, renewed or unmapped.
    in_hand: usize,
}

/// Buffers that never show one principal's bytes to another.
pub struct StagingPool {
    /// How often a buffer was ready.
    pub hits: HitCounter,
    fabric: Arc<Fabric>,
    budget: Budget,
    /// Idle buffers are evicted to keep under this.
    most_bytes: u64,
    /// What buffers in use can come to, once each is rounded up to its class.
    most_rounded_bytes: u64,
    most_inlets: usize,
    store: Mutex<Store>,
    put_down: Condvar,
    recycler: BackgroundJob,
}

impl StagingPool {
    /// A pool for users who together keep to `quota`.
    pub fn new(fabric: &Arc<Fabric>, quota: Usage) -> Arc<Self> {
        let rounding = quota.bytes / 4 + u64::from(quota.sessions) * page_size() as u64;
        let limits = fabric.adapters.iter().map(|adapter| adapter.device.info().limits);
        let scarcest = limits.map(|most| most.pds.min(most.qps).min(most.cqs)).min().unwrap_or(0);
        let pool = Arc::new_cyclic(|pool| Self {
            hits: HitCounter::default(),
            fabric: fabric.clone(),
            budget: Budget::default(),
            most_bytes: quota.bytes,
            most_rounded_bytes: quota.bytes.saturating_add(rounding),
            most_inlets: fabric.config.pool_size.min(scarcest as usize / 4),
            store: Mutex::default(),
            put_down: Condvar::new(),
            recycler: fabric.runtime.background_job(pool, Self::recycle),
        });
        fabric.add_user(&pool);
        pool
    }

    /// A buffer of at least `size` bytes, which the caller's quota must already cover. It holds
    /// zeros or bytes of `principal`'s own.
    pub fn take(
        self: &Arc<Self>,
        rail: &Arc<Rail>,
        kind: BufferKind,
        size: usize,
        principal: Principal,
    ) -> Result<StagingBuffer> {
        let class = BufferClass { rail: rail.index, kind, size: size_class(size) };
        let ready = self.store.lock().free_list(class).take_ready(principal, true);
        self.hits.count(ready.is_some());
        let mut buffer = ready.map_or_else(|| self.obtain(class, principal), Ok)?;
        buffer.hand_to(principal, size)?;
        Ok(StagingBuffer::new(self, class, buffer))
    }

    /// Bytes mapped now: in use, idle or poisoned.
    pub fn pinned_bytes(&self) -> u64 {
        self.budget.charged()
    }

    /// Unmaps every idle buffer, those being recycled included.
    pub fn empty(&self) {
        let mut store = self.store.lock();
        // Whole shelves go, so that the recycler has nothing left to make spares for. The second
        // round takes what was in hand during the first.
        for _ in 0..2 {
            let free_lists = std::mem::take(&mut store.free_lists);
            self.in_hand(&mut store, || drop(free_lists));
            // Under load more keep being taken up, so only as many as there are now are awaited.
            for _ in 0..store.in_hand {
                if store.in_hand > 0 {
                    store = self.put_down.wait(store);
                }
            }
        }
    }

    #[cold]
    fn obtain(&self, class: BufferClass, principal: Principal) -> Result<Buffer> {
        let mut store = self.store.lock();
        let charge = loop {
            let charge = self.budget.charge(class.size as u64, self.most_bytes);
            if let Some(buffer) = store.free_list(class).take_ready(principal, charge.is_some()) {
                return Ok(buffer);
            }
            if let Some(buffer) = store.free_list(class).take_waiting(principal, charge.is_some()) {
                drop(charge);
                match self.in_hand(&mut store, || renewed(buffer, false)) {
                    Some(buffer) => return Ok(buffer),
                    None => continue,
                }
            }
            if charge.is_some() {
                break charge;
            }
            if !self.evict_or_wait(&mut store) {
                break self.budget.charge(class.size as u64, self.most_rounded_bytes);
            }
        };
        drop(store);
        let Some(charge) = charge else {
            bail!(Limit, "max_staging_bytes is held by buffers that the device has not let go of");
        };
        self.make(class, charge)
    }

    fn make(&self, class: BufferClass, charge: Charge) -> Result<Buffer> {
        Buffer::new(&self.fabric.rails[class.rail], class.kind, class.size, charge)
    }

    /// False if nothing is idle.
    fn evict_or_wait(&self, store: &mut MutexGuard<'_, Store>) -> bool {
        match store.evict() {
            Some(buffer) => self.in_hand(store, || drop(buffer)),
            None if store.in_hand > 0 => MutexGuard::unlocked(store, std::thread::yield_now),
            None => return false,
        }
        true
    }

    /// Does slow work on an idle buffer without the lock, in a way that others can wait for.
    fn in_hand<T>(&self, store: &mut MutexGuard<'_, Store>, work: impl FnOnce() -> T) -> T {
        store.in_hand += 1;
        let result = MutexGuard::unlocked(store, work);
        store.in_hand -= 1;
        self.put_down.notify_all();
        result
    }

    fn give_back(&self, class: BufferClass, buffer: Buffer) {
        let idle_ms = self.fabric.config.pool_idle_ms;
        let due = self.store.lock().free_list(class).give_back(buffer, Moment::now(), idle_ms);
        match due {
            Some(due) => self.recycler.run_by(due),
            None => self.recycler.run_soon(),
        }
    }

    fn recycle(self: &Arc<Self>) -> Moment {
        let (now, store) = (Moment::precise(), &mut self.store.lock());
        let mut may_grow = true;
        loop {
            let (class, task) = match self.next_task(store, now, may_grow) {
                Ok(next) => next,
                Err(later) => return later,
            };
            let ready = self.in_hand(store, || match task {
                Task::Renew { buffer, clear } => renewed(buffer, clear),
                Task::Discard(_buffer) => None,
                Task::MakeSpare => {
                    let charge = self.budget.charge(class.size as u64, self.most_bytes);
                    let spare = charge.and_then(|charge| self.make(class, charge).ok());
                    may_grow = spare.is_some();
                    spare
                }
            });
            if let Some(buffer) = ready {
                store.free_list(class).add_ready(buffer);
            }
        }
    }

    fn next_task(
        &self,
        store: &mut Store,
        now: Moment,
        grow: bool,
    ) -> Result<(BufferClass, Task), Moment> {
        let has_inlet = |class: &BufferClass| class.kind == BufferKind::OnePeer;
        let inlets = store.idle(has_inlet);
        let (idle_ms, mut later) = (self.fabric.config.pool_idle_ms, Moment::NEVER);
        for (class, free_list) in &mut store.free_lists {
            let surplus = inlets > self.most_inlets && has_inlet(class);
            if let Some(buffer) = surplus.then(|| free_list.evict()).flatten() {
                return Ok((*class, Task::Discard(buffer)));
            }
            match free_list.next_task(now, idle_ms, grow && inlets < self.most_inlets) {
                Ok(task) => return Ok((*class, task)),
                Err(due) => later = later.min(due),
            }
        }
        Err(later)
    }
}

fn renewed(mut buffer: Buffer, clear: bool) -> Option<Buffer> {
    let renewed = buffer.renew().and_then(|()| if clear { buffer.clear() } else { Ok(()) });
    renewed.is_ok().then_some(buffer)
}

impl Store {
    fn free_list(&mut self, class: BufferClass) -> &mut FreeList {
        self.free_lists.entry(class).or_insert_with(|| FreeList::new(class.size))
    }

    fn idle(&self, among: impl Fn(&BufferClass) -> bool) -> usize {
        self.free_lists
            .iter()
            .filter(|(class, _)| among(class))
            .map(|(_, free_list)| free_list.idle())
            .sum()
    }

    /// The buffer that has been idle longest.
    fn evict(&mut self) -> Option<Buffer> {
        let stocked = self.free_lists.values_mut().filter(|free_list| free_list.idle() > 0);
        stocked.min_by_key(|free_list| free_list.oldest())?.evict()
    }
}
