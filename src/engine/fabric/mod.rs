//! The open adapters and their ports, and the way from one of them to a peer.

mod adapter;
mod discover;
mod rail;
mod retired;
mod route;
mod watched_cq;

use std::sync::Arc;

pub use adapter::Adapter;
pub use discover::Opener;
pub(super) use discover::open_devices;
pub use rail::Rail;
pub(super) use retired::Booking;
pub use route::{Address, Route};
pub use watched_cq::{Interrupt, Patience, WatchedCq};

use super::{Config, LanePool, Role, Runtime};
use crate::base::Result;
use crate::device::Device;
use crate::memory::{Area, Region};

/// Every port in use, with one set of threads and settings.
pub struct Fabric {
    /// The settings it was opened with.
    pub config: Arc<Config>,
    /// Its threads.
    pub runtime: Arc<Runtime>,
    /// One for each device.
    pub adapters: Vec<Arc<Adapter>>,
    /// One for each port.
    pub rails: Vec<Arc<Rail>>,
    /// For each rail, queue pairs that send from its adapter's shared domain.
    pub senders: Vec<Arc<LanePool>>,
}

impl Fabric {
    pub(super) fn new(
        config: Config,
        opened: Vec<(Arc<Device>, Vec<u8>)>,
        runtime: Arc<Runtime>,
    ) -> Result<Self> {
        let config = Arc::new(config);
        let (mut adapters, mut rails) = (Vec::new(), Vec::new());
        for (device, ports) in opened {
            let adapter = Adapter::new(device, &ports, &config, &runtime)?;
            for port in ports {
                rails.push(Rail::new(rails.len(), &adapter, port)?);
            }
            adapters.push(adapter);
        }
        let pool = |rail: &Arc<Rail>| LanePool::new(rail, &rail.adapter.pd, Role::Sender);
        Ok(Self { senders: rails.iter().map(pool).collect(), config, runtime, adapters, rails })
    }

    /// Registers the caller's memory for our own use on every adapter.
    pub fn register(&self, area: Arc<Area>) -> Result<Arc<Region>> {
        Region::new(area, self.adapters.iter().map(|adapter| &adapter.pd))
    }

    /// Destroys every queue pair that nobody is using, for when a device or the host has run out.
    pub fn make_room(&self) {
        self.senders.iter().for_each(|pool| pool.empty());
        self.adapters.iter().for_each(|adapter| adapter.make_room());
    }
}
