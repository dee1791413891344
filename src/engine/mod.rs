//! What sessions, links and blocks share: open adapters, background threads, completions and pools.

mod config;
mod fabric;
mod lane;
mod queue;
mod runtime;
mod staging;
mod tally;

use std::ops::Deref;
use std::sync::Arc;

pub use config::{Config, PortName};
pub use fabric::{Adapter, Address, Fabric, Interrupt, Opener, Patience, Rail, Route, WatchedCq};
pub use lane::{Fault, Lane, LaneLease, LanePool, Role};
pub use queue::Queue;
pub use runtime::{Alarm, Chore, Runtime, Watch, block_on, block_until};
pub use staging::{Exposure, Staging, StagingPool};
pub use tally::Tally;

use crate::base::{Logger, Result};

/// The owner of a [`Fabric`] and its threads: the C API's `rc_device`.
///
/// Handles hold the engine and background work holds only the fabric, so the threads are always
/// joined by a thread of the host's.
pub struct Engine(Arc<Fabric>);

impl Engine {
    /// Opens the devices that `config` names.
    pub fn open(config: Config) -> Result<Arc<Self>> {
        Self::open_with(config, &crate::device::open_backend)
    }

    /// As [`Self::open`], on back ends from `opener`.
    pub fn open_with(config: Config, opener: &Opener) -> Result<Arc<Self>> {
        let runtime = Runtime::start(Arc::new(Logger::default()))?;
        let fabric =
            Fabric::open(config, opener, runtime.clone()).inspect_err(|_| runtime.stop())?;
        Ok(Arc::new(Self(Arc::new(fabric))))
    }

    /// For background work to hold.
    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.0
    }
}

impl Deref for Engine {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        &self.0
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.runtime.stop();
        self.close();
    }
}
