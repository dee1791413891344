//! Registered buffers, pooled by size within one budget of pinned memory.

mod lease;
mod shelf;
mod slot;

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::param::page_size;

pub use lease::Staging;
use shelf::{Shelf, Task};
use slot::Slot;

use super::{Chore, Fabric, Rail, Tally};
use crate::base::{Moment, Principal, Result, bail};
use crate::memory::{Budget, Charge, Usage, size_class};

/// Who can reach a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exposure {
    /// Only our own work requests, in the adapter's shared domain.
    Private,
    /// One peer can write it, through a lane and a domain that are the buffer's own.
    OnePeer,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Label {
    rail: usize,
    exposure: Exposure,
    size: usize,
}

#[derive(Default)]
struct Store {
    shelves: HashMap<Label, Shelf>,
    /// Idle buffers that are off the shelves, being made, renewed or unmapped.
    in_hand: usize,
}

/// Buffers that never show one principal's bytes to another.
pub struct StagingPool {
    /// How often a buffer was ready.
    pub tally: Tally,
    fabric: Arc<Fabric>,
    budget: Budget,
    /// Idle buffers are evicted to keep under this.
    most_bytes: u64,
    /// What buffers in use can come to, once each is rounded up to its class.
    most_rounded_bytes: u64,
    most_inlets: usize,
    store: Mutex<Store>,
    put_down: Condvar,
    recycler: Chore,
}

impl StagingPool {
    /// A pool for users who together keep to `quota`.
    pub fn new(fabric: &Arc<Fabric>, quota: Usage) -> Arc<Self> {
        let rounding = quota.bytes / 4 + u64::from(quota.sessions) * page_size() as u64;
        let limits = fabric.adapters.iter().map(|adapter| adapter.device.info().limits);
        let scarcest = limits.map(|most| most.pds.min(most.qps).min(most.cqs)).min().unwrap_or(0);
        let pool = Arc::new_cyclic(|pool| Self {
            tally: Tally::default(),
            fabric: fabric.clone(),
            budget: Budget::default(),
            most_bytes: quota.bytes,
            most_rounded_bytes: quota.bytes.saturating_add(rounding),
            most_inlets: fabric.config.pool_size.min(scarcest as usize / 4),
            store: Mutex::default(),
            put_down: Condvar::new(),
            recycler: fabric.runtime.chore(pool, Self::recycle),
        });
        fabric.enrol(&pool);
        pool
    }

    /// A buffer of at least `size` bytes, which the caller's quota must already cover. It holds
    /// zeros or bytes of `principal`'s own.
    pub fn take(
        self: &Arc<Self>,
        rail: &Arc<Rail>,
        exposure: Exposure,
        size: usize,
        principal: Principal,
    ) -> Result<Staging> {
        let label = Label { rail: rail.index, exposure, size: size_class(size) };
        let ready = self.store.lock().shelf(label).take_ready(principal, true);
        self.tally.count(ready.is_some());
        let mut slot = ready.map_or_else(|| self.obtain(label, principal), Ok)?;
        slot.hand_to(principal, size)?;
        Ok(Staging::new(self, label, slot))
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
            let shelves = std::mem::take(&mut store.shelves);
            self.in_hand(&mut store, || drop(shelves));
            // Under load more keep being taken up, so only as many as there are now are awaited.
            for _ in 0..store.in_hand {
                if store.in_hand > 0 {
                    self.put_down.wait(&mut store);
                }
            }
        }
    }

    #[cold]
    fn obtain(&self, label: Label, principal: Principal) -> Result<Slot> {
        let mut store = self.store.lock();
        let charge = loop {
            let charge = self.budget.charge(label.size as u64, self.most_bytes);
            if let Some(slot) = store.shelf(label).take_ready(principal, charge.is_some()) {
                return Ok(slot);
            }
            if let Some(slot) = store.shelf(label).take_waiting(principal, charge.is_some()) {
                drop(charge);
                match self.in_hand(&mut store, || renewed(slot, false)) {
                    Some(slot) => return Ok(slot),
                    None => continue,
                }
            }
            if charge.is_some() {
                break charge;
            }
            if !self.evict_or_wait(&mut store) {
                break self.budget.charge(label.size as u64, self.most_rounded_bytes);
            }
        };
        drop(store);
        let Some(charge) = charge else {
            bail!(Limit, "max_staging_bytes is held by buffers that the device has not let go of");
        };
        self.make(label, charge)
    }

    fn make(&self, label: Label, charge: Charge) -> Result<Slot> {
        Slot::new(&self.fabric.rails[label.rail], label.exposure, label.size, charge)
    }

    /// False if nothing is idle.
    fn evict_or_wait(&self, store: &mut MutexGuard<'_, Store>) -> bool {
        match store.evict() {
            Some(slot) => self.in_hand(store, || drop(slot)),
            None if store.in_hand > 0 => self.put_down.wait(store),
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

    fn give_back(&self, label: Label, slot: Slot) {
        let idle_ms = self.fabric.config.pool_idle_ms;
        let due = self.store.lock().shelf(label).give_back(slot, Moment::now(), idle_ms);
        match due {
            Some(due) => self.recycler.run_by(due),
            None => self.recycler.run_soon(),
        }
    }

    fn recycle(self: &Arc<Self>) -> Moment {
        let (now, store) = (Moment::precise(), &mut self.store.lock());
        let mut may_grow = true;
        loop {
            let (label, task) = match self.next_task(store, now, may_grow) {
                Ok(next) => next,
                Err(later) => return later,
            };
            let ready = self.in_hand(store, || match task {
                Task::Renew { slot, clear } => renewed(slot, clear),
                Task::Discard(_slot) => None,
                Task::MakeSpare => {
                    let charge = self.budget.charge(label.size as u64, self.most_bytes);
                    let spare = charge.and_then(|charge| self.make(label, charge).ok());
                    may_grow = spare.is_some();
                    spare
                }
            });
            if let Some(slot) = ready {
                store.shelf(label).add_ready(slot);
            }
        }
    }

    fn next_task(
        &self,
        store: &mut Store,
        now: Moment,
        grow: bool,
    ) -> Result<(Label, Task), Moment> {
        let has_inlet = |label: &Label| label.exposure == Exposure::OnePeer;
        let inlets = store.idle(has_inlet);
        let (idle_ms, mut later) = (self.fabric.config.pool_idle_ms, Moment::NEVER);
        for (label, shelf) in &mut store.shelves {
            let surplus = inlets > self.most_inlets && has_inlet(label);
            if let Some(slot) = surplus.then(|| shelf.evict()).flatten() {
                return Ok((*label, Task::Discard(slot)));
            }
            match shelf.next_task(now, idle_ms, grow && inlets < self.most_inlets) {
                Ok(task) => return Ok((*label, task)),
                Err(due) => later = later.min(due),
            }
        }
        Err(later)
    }
}

fn renewed(mut slot: Slot, clear: bool) -> Option<Slot> {
    let renewed = slot.renew().and_then(|()| if clear { slot.clear() } else { Ok(()) });
    renewed.is_ok().then_some(slot)
}

impl Store {
    fn shelf(&mut self, label: Label) -> &mut Shelf {
        self.shelves.entry(label).or_insert_with(|| Shelf::new(label.size))
    }

    fn idle(&self, among: impl Fn(&Label) -> bool) -> usize {
        self.shelves.iter().filter(|(label, _)| among(label)).map(|(_, shelf)| shelf.idle()).sum()
    }

    /// The buffer that has been idle longest.
    fn evict(&mut self) -> Option<Slot> {
        let stocked = self.shelves.values_mut().filter(|shelf| shelf.idle() > 0);
        stocked.min_by_key(|shelf| shelf.oldest())?.evict()
    }
}
