//! A protection domain.

use std::sync::Arc;

use super::owned::Owned;
use super::{Device, Kind, Raw};
use crate::base::Result;

/// A protection domain: its queue pairs can reach its regions and no others.
pub struct Pd {
    owned: Owned,
    pub(super) raw: Raw,
}

impl Pd {
    /// Makes an empty one.
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let raw = device.backend().alloc_pd()?;
        // SAFETY: it was just made, and has no parent but the device.
        Ok(Arc::new(Self { owned: unsafe { Owned::new(device, Kind::Pd, raw, []) }, raw }))
    }

    /// The device it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.owned.device()
    }
}
