//! The open adapters and their ports, and the way from one of them to a peer.

mod adapter;
mod discover;
mod link_qp;
mod rail;
mod retired;
mod route;
mod spin;
mod watched_cq;

use std::sync::{Arc, Weak};

pub use adapter::Adapter;
pub use discover::Opener;
pub(super) use discover::open_devices;
pub use link_qp::LinkQp;
pub use rail::Rail;
pub(super) use retired::ReservedRuns;
pub use route::{Address, Route};
pub(super) use spin::POLLS_BETWEEN_CLOCK_READS;
pub use spin::Spinner;
pub use watched_cq::{Interrupt, WaitMode, WatchedCq};

use super::{Config, QpPool, QpRole, Runtime, StagingPool};
use crate::base::{Mutex, Result, Status};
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
    pub senders: Vec<Arc<QpPool>>,
    /// The pools of every server on it, which all draw on one locked-memory limit.
    staging: Mutex<Vec<Weak<StagingPool>>>,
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
        let pool = |rail: &Arc<Rail>| QpPool::new(rail, &rail.adapter.pd, QpRole::Sender);
        let senders = rails.iter().map(pool).collect();
        Ok(Self { config, runtime, adapters, rails, senders, staging: Mutex::default() })
    }

    /// Registers the caller's memory for our own use on every adapter.
    pub fn register(&self, area: Arc<Area>) -> Result<Arc<Region>> {
        self.with_room(|| Region::new(area.clone(), self.adapters.iter().map(|it| &it.pd)))
    }

    /// If the device or the host refuses something, the pools may be what is using it up. So they
    /// are emptied, and `attempt` is made once more.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(failure) if failure.status == Status::Internal => self.make_room(),
            result => return result,
        }
        attempt()
    }

    /// Destroys every buffer and queue pair that nobody is using.
    pub fn make_room(&self) {
        let staging = self.staging.lock().clone();
        staging.iter().filter_map(Weak::upgrade).for_each(|pool| pool.empty());
        self.senders.iter().for_each(|pool| pool.empty());
        self.adapters.iter().for_each(|adapter| adapter.make_room());
    }

    pub(super) fn add_user(&self, pool: &Arc<StagingPool>) {
        let mut staging = self.staging.lock();
        staging.retain(|pool| pool.strong_count() > 0);
        staging.push(Arc::downgrade(pool));
    }
}
