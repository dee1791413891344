//! A completion queue.

use std::sync::Arc;

use super::owned::Owned;
use super::{Completions, Device, Kind, Raw};
use crate::base::Result;

/// A completion queue.
pub struct Cq {
    owned: Owned,
    pub(super) raw: Raw,
}

impl Cq {
    /// Makes one of at least `depth` entries, whose events carry `tag`.
    pub fn new(device: &Arc<Device>, depth: u32, tag: u64) -> Result<Arc<Self>> {
        let raw = device.backend().create_cq(depth, tag)?;
        // SAFETY: it was just made, and has no parent but the device.
        Ok(Arc::new(Self { owned: unsafe { Owned::new(device, Kind::Cq, raw, []) }, raw }))
    }

    /// The device it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.owned.device()
    }

    /// Appends as many waiting completions as fit.
    #[inline]
    pub fn poll(&self, out: &mut Completions) -> Result<()> {
        // SAFETY: `raw` lives as long as `self`.
        unsafe { self.device().backend().poll_cq(self.raw, out) }
    }

    /// Asks for an event when the next entry is added. Poll again afterwards.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: `raw` lives as long as `self`.
        unsafe { self.device().backend().arm_cq(self.raw) }
    }
}
