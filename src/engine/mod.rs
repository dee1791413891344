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

pub use config::{Config, PortName};
pub use fabric::{
    Adapter, Address, Fabric, Interrupt, LinkQp, Opener, Rail, Route, Spinner, WaitMode, WatchedCq,
};
pub use hit_counter::HitCounter;
pub use queue::{Polled, Queue, Sink, Source};
pub use runtime::{BackgroundJob, Runtime, Timer, Watch, block_on, block_until};
pub use session_qp::{PooledQp, QpPool, QpRole, SessionQp, WriteFailure};
pub use staging::{BufferKind, StagingBuffer, StagingPool};

use crate::base::{Logger, Result, report};
use crate::device::{Device, open_backend};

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
        Self::open_with(config, &open_backend)
    }

    /// As [`Self::open`], on back ends from `opener`.
    pub fn open_with(config: Config, opener: &Opener) -> Result<Arc<Self>> {
        let (opened, logger) = (fabric::open_devices(&config, opener)?, Arc::<Logger>::default());
        let devices = opened.iter().map(|(device, _)| device.clone()).collect();
        let _last_retry = LastRetry { devices, logger: logger.clone() };
        let runtime = Runtime::start(logger)?;
        let fabric =
            Fabric::new(config, opened, runtime.clone()).inspect_err(|_| runtime.stop())?;
        Ok(Arc::new(Self { fabric: Arc::new(fabric), _last_retry }))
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
    devices: Vec<Arc<Device>>,
    logger: Arc<Logger>,
}

impl Drop for LastRetry {
    fn drop(&mut self) {
        // One round for each generation: a queue pair's going frees its queue and its domain.
        for device in self.devices.iter().filter(|it| (0..4).all(|_| it.retry_poisoned() > 0)) {
            let (name, count) = (&device.info().name, device.poisoned());
            report!(
                self.logger,
                Error,
                "{name} would not destroy {count} objects; their memory is leaked"
            );
        }
    }
}
