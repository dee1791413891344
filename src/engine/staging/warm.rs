//! Buffers that are made before any request needs them.

use std::sync::Arc;

use super::{Buffer, BufferClass, BufferKind, Locked, StagingPool};
use crate::base::{Moment, Result, bail};
use crate::memory::size_class;

/// Buffers that were evicted are made again after `pool_idle_ms`, but no sooner than this.
const MIN_REFILL_MS: u64 = 1000;

impl StagingPool {
    /// Keeps `count` buffers that hold `size` bytes on each port, and makes those that are missing.
    /// After a failure the earlier count stands.
    pub fn warm(&self, kind: BufferKind, size: usize, count: usize) -> Result<()> {
        let (size, idle) = (size_class(size), &mut self.idle.lock());
        let before = idle.set_warm(kind, size, count);
        let filled = self.check_warm_fits(idle).and_then(|()| self.fill(idle, kind, size));
        if filled.is_err() {
            idle.set_warm(kind, size, before);
        }
        self.refiller.run_by(self.next_refill());
        // It returns any that are no longer wanted.
        self.recycler.run_soon();
        filled
    }

    /// Lets every idle buffer be returned, and makes none again.
    pub(crate) fn stop_warming(&self) {
        self.idle.lock().warm.clear();
    }

    /// Replaces buffers that were evicted, or lost with their device, as far as there is room.
    pub(super) fn refill(self: &Arc<Self>) -> Moment {
        let idle = &mut self.idle.lock();
        for (kind, size) in Vec::from_iter(idle.warm.keys().copied()) {
            // A request that needs the buffer meets the same failure, and reports it.
            let _ = self.fill(idle, kind, size);
        }
        if idle.warm.is_empty() { Moment::NEVER } else { self.next_refill() }
    }

    fn next_refill(&self) -> Moment {
        Moment::now().after(self.fabric.config.pool_idle_ms.max(MIN_REFILL_MS))
    }

    fn check_warm_fits(&self, idle: &Locked) -> Result<()> {
        let (ports, mut bytes, mut exposed) = (self.fabric.port_count(), 0u64, 0);
        for (&(kind, size), &count) in &idle.warm {
            bytes = bytes.saturating_add((size as u64).saturating_mul((count * ports) as u64));
            exposed += if kind == BufferKind::OnePeer { count * ports } else { 0 };
        }
        let (max_bytes, max_exposed) = (self.max_bytes - self.headroom(), self.max_idle_exposed);
        if bytes > max_bytes {
            bail!(
                Limit,
                "warm buffers would pin {bytes} bytes; max_staging_bytes allows {max_bytes}"
            );
        }
        if exposed > max_exposed {
            bail!(
                Limit,
                "{exposed} PUT buffers would be warm; pool_size and the device allow {max_exposed}"
            );
        }
        Ok(())
    }

    fn fill(&self, idle: &mut Locked, kind: BufferKind, size: usize) -> Result<()> {
        for rail in self.fabric.rails().iter().filter(|rail| rail.is_up()) {
            let class = BufferClass::new(rail, kind, size);
            // Requests may be taking them as fast as they are made, so the number is fixed first.
            for _ in 0..idle.missing(&class) {
                if idle.missing(&class) == 0 {
                    break;
                }
                let limit = self.max_bytes - self.headroom();
                let Some(charge) = self.budget.charge(size as u64, limit) else {
                    bail!(Limit, "other buffers hold too much of max_staging_bytes to warm these");
                };
                let buffer =
                    self.work_unlocked(idle, None, || Buffer::new(&class, charge, None))?;
                idle.list(&class).add_ready(buffer);
            }
        }
        Ok(())
    }
}
