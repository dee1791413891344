//! What sessions, links and blocks share: open adapters, background threads, completions and pools.

mod config;
mod fabric;
mod hit_counter;
mod queue;
mod runtime;
mod session_qp;
mod staging;

use std::ops::Deref;
use std::sync::Arc;

pub use config::{Config, PortName, parse_networks};
pub use fabric::{
    Adapter, Address, Fabric, Interrupt, LinkQp, Pool, Rail, Route, Spinner, WaitMode,
};
pub(crate) use fabric::{Opener, PortChoice, WatchedCq};
pub(crate) use fabric::{push_weak, upgrade_all};
pub use hit_counter::HitCounter;
pub use queue::{Queue, Sink, Source};
pub use runtime::{BackgroundJob, Runtime};
pub(crate) use runtime::{Timer, Watch, block_on, block_until};
pub use session_qp::{PooledQp, QpPool, QpRole, SessionQp, WriteFailure};
pub use staging::{BufferKind, StagingBuffer, StagingPool};

use self::fabric::OpenedDevices;
use crate::base::{Logger, Result};
use crate::device::open_backend;

/// The owner of a [`Fabric`] and its threads: the C API's `rc_device`.
///
/// Handles hold the engine and background work holds only the fabric, so the threads are always
/// joined by a thread of the host's.
pub struct Engine {
    fabric: Arc<Fabric>,
    /// After `fabric`, so that it sees whatever closing that has poisoned.
    _last_retry: LastRetry,
}

impl Engine {
    /// Opens the devices that `config` names.
    pub fn open(config: Config) -> Result<Arc<Self>> {
        Self::open_with(config, Box::new(open_backend))
    }

    /// As [`Self::open`], on back ends from `opener`.
    pub fn open_with(config: Config, opener: Box<Opener>) -> Result<Arc<Self>> {
        let last_retry = LastRetry { devices: Arc::default(), logger: Arc::default() };
        let runtime = Runtime::start(last_retry.logger.clone())?;
        let fabric = Fabric::open(config, opener, &runtime, &last_retry.devices);
        let fabric = fabric.inspect_err(|_| runtime.stop())?;
        Ok(Arc::new(Self { fabric, _last_retry: last_retry }))
    }

    /// For background work to hold.
    pub fn fabric(&self) -> &Arc<Fabric> {
        &self.fabric
    }
}

impl Deref for Engine {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        &self.fabric
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.runtime.stop();
        self.make_room();
    }
}

/// With the threads gone, nothing else will try a poisoned object again.
struct LastRetry {
    devices: Arc<OpenedDevices>,
    logger: Arc<Logger>,
}

impl Drop for LastRetry {
    fn drop(&mut self) {
        self.devices.report_leaks(&self.logger);
    }
}
