//! Buffers that are made before any request needs them, and kept.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Buffer, BufferClass, BufferKind, Locked, StagingPool};
use crate::base::{Moment, Result, bail};
use crate::engine::BackgroundJob;
use crate::memory::{Charge, size_class};

/// How long after a warm buffer is lost another is made. Whatever needed its room comes first.
const REFILL_MS: u64 = 2000;

/// One class's warm buffers each hold a clone, so the clones count them, idle or in use.
type Members = Arc<Arc<BackgroundJob>>;

/// Makes a buffer one of the warm ones. Dropping it has another made.
pub(super) struct WarmMark(Members);

impl Drop for WarmMark {
    fn drop(&mut self) {
        self.0.run_by(Moment::now().after(REFILL_MS));
    }
}

/// How many warm buffers are wanted, and how many there are.
#[derive(Default)]
pub(super) struct WarmCounts {
    /// For each port, by kind and size.
    wanted: HashMap<(BufferKind, usize), usize>,
    /// By the rail's index too, which stays the same when a lost device comes back.
    members: HashMap<(usize, BufferKind, usize), Members>,
    is_stopped: bool,
}

impl WarmCounts {
    /// Gives the count that it replaces.
    fn set(&mut self, key: (BufferKind, usize), count: usize) -> usize {
        if count == 0 { self.wanted.remove(&key) } else { self.wanted.insert(key, count) }
            .unwrap_or(0)
    }

    fn wanted(&self, class: &BufferClass) -> usize {
        self.wanted.get(&(class.kind, class.size)).copied().unwrap_or(0)
    }

    fn made(&self, class: &BufferClass) -> usize {
        let members = self.members.get(&(class.rail.index, class.kind, class.size));
        members.map_or(0, |members| Arc::strong_count(members) - 1)
    }

    pub(super) fn has_surplus(&self, class: &BufferClass) -> bool {
        self.made(class) > self.wanted(class)
    }

    fn mark(&mut self, class: &BufferClass, refiller: &Arc<BackgroundJob>) -> WarmMark {
        let members = self.members.entry((class.rail.index, class.kind, class.size));
        WarmMark(members.or_insert_with(|| Arc::new(refiller.clone())).clone())
    }
}

impl StagingPool {
    /// Keeps `count` buffers that hold `size` bytes on each port, and makes or frees the
    /// difference. After a failure the earlier count stands.
    pub fn warm(&self, kind: BufferKind, size: usize, count: usize) -> Result<()> {
        let (_one_at_a_time, key) = (self.warming.lock(), (kind, size_class(size)));
        let before = self.idle.lock().warm.set(key, count);
        let fill = || {
            let idle = &mut self.idle.lock();
            self.check_warm_fits(&idle.warm).and_then(|()| self.fill(idle, key, true))
        };
        let filled = if count >= before.max(1) { self.fabric.with_room(fill) } else { Ok(()) };
        let idle = &mut self.idle.lock();
        if filled.is_err() {
            idle.warm.set(key, before);
        }
        while let Some((_, buffer)) = idle.take_surplus_warm() {
            self.work_on(idle, buffer, drop);
        }
        // For ports that are down.
        self.refiller.run_by(Moment::now().after(REFILL_MS));
        filled
    }

    /// Makes no more warm buffers, and fails a call that is making some.
    pub(crate) fn stop_warming(&self) {
        self.idle.lock().warm.is_stopped = true;
    }

    /// Replaces warm buffers that were evicted or lost, as far as there is room and ports are up.
    pub(super) fn refill(self: &Arc<Self>) -> Moment {
        let (again, rails) = (Moment::now().after(REFILL_MS), self.fabric.rails());
        let Some(_one_at_a_time) = self.warming.try_lock() else { return again };
        let idle = &mut self.idle.lock();
        let mut is_whole =
            rails.iter().filter(|rail| rail.is_up()).count() == self.fabric.port_count();
        for key in Vec::from_iter(idle.warm.wanted.keys().copied()) {
            is_whole &= self.fill(idle, key, false).is_ok();
        }
        if is_whole || idle.warm.wanted.is_empty() || idle.warm.is_stopped {
            Moment::NEVER
        } else {
            again
        }
    }

    fn check_warm_fits(&self, warm: &WarmCounts) -> Result<()> {
        let (ports, mut bytes, mut exposed) = (self.fabric.port_count(), 0u64, 0);
        for (&(kind, size), &count) in &warm.wanted {
            bytes = bytes.saturating_add((size as u64).saturating_mul((count * ports) as u64));
            exposed += if kind == BufferKind::OnePeer { count * ports } else { 0 };
        }
        let (limit, max_exposed) = (self.max_bytes, self.max_idle_exposed);
        if bytes > limit - self.headroom() {
            bail!(Limit, "{bytes} bytes would be warm, over 15/16 of max_staging_bytes ({limit})");
        }
        if exposed > max_exposed {
            bail!(
                Limit,
                "{exposed} PUT buffers would be warm; pool_size and the device allow {max_exposed}"
            );
        }
        Ok(())
    }

    fn fill(
        &self,
        idle: &mut Locked,
        (kind, size): (BufferKind, usize),
        may_evict: bool,
    ) -> Result<()> {
        for rail in self.fabric.rails().iter().filter(|rail| rail.is_up()) {
            let class = BufferClass::new(rail, kind, size);
            // The number is fixed first, since requests may evict them as fast as they are made.
            for _ in idle.warm.made(&class)..idle.warm.wanted(&class) {
                if idle.warm.is_stopped {
                    bail!(State, "the server is shutting down");
                }
                let charge = self.charge_warm(idle, size, may_evict)?;
                let mut buffer =
                    self.work_unlocked(idle, None, || Buffer::new(&class, charge, None))?;
                buffer.warm = Some(idle.warm.mark(&class, &self.refiller));
                idle.list(&class).add_ready(buffer);
            }
        }
        Ok(())
    }

    fn charge_warm(&self, idle: &mut Locked, size: usize, may_evict: bool) -> Result<Charge> {
        loop {
            if let Some(charge) = self.budget.charge(size as u64, self.max_bytes - self.headroom())
            {
                return Ok(charge);
            }
            match may_evict.then(|| idle.evict_ordinary()).flatten() {
                Some(buffer) => self.work_on(idle, buffer, drop),
                None => {
                    bail!(Limit, "buffers in use hold too much of max_staging_bytes to warm these")
                }
            }
        }
    }
}
