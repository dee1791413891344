//! The keys of the peer's regions on each of its devices.
//!
//! A descriptor has the key for one domain. The others are asked for when a region is first used.

use hashbrown::HashMap;

use crate::base::Rkey;
use crate::device::Remote;
use crate::link::wire::{Probe, RegionKeys};

/// Past this, all are forgotten, and those in use are asked for again.
const MAX_REGIONS: usize = 16_384;

#[derive(Default)]
pub(crate) struct KeyCache {
    /// By the key in their descriptors. A key may be reused, but an address never is.
    regions: HashMap<Rkey, RegionKeys>,
    pub wanted: Vec<Remote>,
}

impl KeyCache {
    pub(super) fn find(&self, at: Remote) -> Option<&RegionKeys> {
        self.regions.get(&at.rkey).filter(|keys| keys.covers(at))
    }

    /// Says whether the peer must be told.
    pub(crate) fn want(&mut self, at: Remote) -> bool {
        let is_new = self.wanted.len() < Probe::MAX_WANTED
            && self.wanted.iter().all(|wanted| wanted.rkey != at.rkey);
        if is_new {
            self.wanted.push(at);
        }
        is_new
    }

    /// Ignores what was not asked for.
    pub(crate) fn learn(&mut self, keys: RegionKeys) {
        let Some(index) = self.wanted.iter().position(|&at| keys.covers(at)) else { return };
        self.wanted.swap_remove(index);
        if self.regions.len() >= MAX_REGIONS {
            self.regions.clear();
        }
        self.regions.insert(keys.start.rkey, keys);
    }
}
