//! A protection domain.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::owned::Owned;
use super::{Device, Kind, Pinnable, Raw};
use crate::base::{Lkey, Result, RwLock};

/// A protection domain: its queue pairs can reach its regions and no others.
pub struct Pd {
    owned: Owned,
    pub(super) raw: Raw,
    /// The memory of its regions that a receive may land in.
    pub(super) writable: RwLock<HashMap<u32, Weak<dyn Pinnable>>>,
}

impl Pd {
    /// Makes an empty one.
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let raw = device.backend().alloc_pd()?;
        // SAFETY: it was just made, and has no parent but the device.
        let owned = unsafe { Owned::new(device, Kind::Pd, raw, []) };
        Ok(Arc::new(Self { owned, raw, writable: RwLock::default() }))
    }

    /// The device it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.owned.device()
    }

    pub(super) fn writable_memory(&self, lkey: Lkey) -> Option<Arc<dyn Pinnable>> {
        self.writable.read().get(&lkey.0)?.upgrade()
    }
}
