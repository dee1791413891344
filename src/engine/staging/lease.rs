//! A pooled buffer while it is in use.

use std::sync::Arc;

use super::{Label, Slot, StagingPool};
use crate::base::{Psn, Result};
use crate::device::Mr;
use crate::engine::Lane;
use crate::memory::Area;

/// A buffer that goes back to its pool when dropped, with no verb called. Drop a private one only
/// when no work request names it; an exposed one is disconnected by the pool.
pub struct Staging {
    slot: Option<Slot>,
    label: Label,
    pool: Arc<StagingPool>,
}

impl Staging {
    pub(super) fn new(pool: &Arc<StagingPool>, label: Label, slot: Slot) -> Self {
        Self { slot: Some(slot), label, pool: pool.clone() }
    }

    /// Its bytes.
    pub fn area(&self) -> &Arc<Area> {
        &self.slot().area
    }

    /// Its registration.
    pub fn mr(&self) -> &Mr {
        &self.slot().mr
    }

    /// The lane by which its peer writes it.
    ///
    /// # Panics
    ///
    /// If it is private.
    pub fn lane(&mut self) -> &mut Lane {
        &mut self.slot_mut().inlet.as_mut().expect("the buffer is exposed").lane
    }

    /// Freezes an exposed buffer. `psn` is the one booked for its lane.
    pub fn seal(&mut self, psn: Psn) -> Result<()> {
        let known_driver = self.pool.fabric.rails[self.label.rail].adapter.has_known_driver();
        self.slot_mut().seal(known_driver, psn)
    }

    fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("it is taken only on drop")
    }

    fn slot_mut(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.pool.give_back(self.label, slot);
        }
    }
}
