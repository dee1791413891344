//! A pooled buffer while it is in use.

use std::sync::Arc;

use super::{Buffer, BufferClass, StagingPool};
use crate::base::{Psn, Result};
use crate::device::Mr;
use crate::engine::SessionQp;
use crate::memory::{Area, Region};

/// A buffer that goes back to its pool when dropped, with no verb called. Drop a private one only
/// when no work request names it; an exposed one is disconnected by the pool.
pub struct StagingBuffer {
    buffer: Option<Buffer>,
    class: BufferClass,
    pool: Arc<StagingPool>,
}

impl StagingBuffer {
    pub(super) fn new(pool: &Arc<StagingPool>, class: BufferClass, buffer: Buffer) -> Self {
        Self { buffer: Some(buffer), class, pool: pool.clone() }
    }

    /// Its bytes.
    pub fn area(&self) -> &Arc<Area> {
        &self.buffer().area
    }

    /// Its registration.
    pub fn mr(&self) -> &Mr {
        &self.buffer().mr
    }

    /// Registers it on every adapter, for as long as it is pooled. It may wait for that.
    pub(crate) fn register_everywhere(&mut self) -> Result<()> {
        if self.region().is_none() {
            self.buffer_mut().region = Some(self.pool.fabric.register(self.area().clone())?);
        }
        Ok(())
    }

    /// What [`Self::register_everywhere`] made.
    pub fn region(&self) -> Option<&Arc<Region>> {
        self.buffer().region.as_ref()
    }

    /// The queue pair by which its peer writes it.
    ///
    /// # Panics
    ///
    /// If it is private.
    pub fn qp(&mut self) -> &mut SessionQp {
        &mut self.buffer_mut().remote.as_mut().expect("the buffer is exposed").qp
    }

    /// Freezes an exposed buffer. `psn` is the one reserved for its queue pair.
    pub fn seal(&mut self, psn: Psn) -> Result<()> {
        let by_access_flags = self.class.rail.adapter.traits.honours_access_flags;
        self.buffer_mut().seal(by_access_flags, psn)
    }

    fn buffer(&self) -> &Buffer {
        self.buffer.as_ref().expect("it is taken only on drop")
    }

    fn buffer_mut(&mut self) -> &mut Buffer {
        self.buffer.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for StagingBuffer {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            self.pool.give_back(&self.class, buffer);
        }
    }
}
