//! The keys of our own memory on each device of a link that has several paths.
//!
//! Work requests are made with the keys of the device that the link opened on, and are given
//! another device's as they are posted there.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use crate::base::{Lkey, Mutex, Result, error};
use crate::device::{LocalKey, Pd, Sge};
use crate::memory::{Region, Registrations};

pub(crate) struct LocalKeys {
    /// The shared domain of the device that the link opened on.
    first_pd: Arc<Pd>,
    /// The regions that the link has used, by their keys there.
    regions: Mutex<HashMap<Lkey, Weak<Registrations>>>,
}

impl LocalKeys {
    pub(super) fn new(first_pd: &Arc<Pd>) -> Self {
        Self { first_pd: first_pd.clone(), regions: Mutex::default() }
    }

    pub(crate) fn is_first(&self, pd: &Arc<Pd>) -> bool {
        Arc::ptr_eq(pd, &self.first_pd)
    }

    pub(super) fn note(&self, region: &Region, key: LocalKey) {
        let mut regions = self.regions.lock();
        if regions.len() == regions.capacity() {
            regions.retain(|_, region| region.strong_count() > 0);
            let live = regions.len();
            regions.reserve(live);
        }
        regions.insert(key.sge(0, 0).lkey, Arc::downgrade(region.registrations()));
    }

    /// The region that a piece is in, and where. None is noted by a link that keeps to one port.
    pub(super) fn find(&self, sge: &Sge) -> Option<(Arc<Registrations>, u64)> {
        let region = self.regions.lock().get(&sge.lkey)?.upgrade()?;
        let start = region.mr(&self.first_pd).ok()?.sge(0, 0);
        (start.lkey == sge.lkey).then(|| (region, sge.addr - start.addr))
    }

    /// The same piece, in another device's shared domain.
    pub(crate) fn translate(&self, sge: Sge, pd: &Arc<Pd>) -> Result<Sge> {
        if self.is_first(pd) {
            return Ok(sge);
        }
        let found = self.find(&sge);
        let (region, offset) =
            found.ok_or_else(|| error!(Internal, "a region is no longer registered"))?;
        Ok(region.mr(pd)?.sge(offset, sge.len))
    }
}
