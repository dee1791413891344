//! The gateway's end: turning a link's calls into batches, with staging that keeps to limits.

mod batch;
mod moves;
mod progress;

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

pub use batch::{Answer, Batch, Fetch};
use progress::Progress;

use crate::base::{Mutex, Principal, Result, bail, report};
use crate::engine::{BufferKind, Engine, Fabric, Rail, StagingBuffer, StagingPool};
use crate::link::{Call, Service};
use crate::memory::{Grant, QuotaLimits, Quotas, Usage, size_class};

/// A gateway's limits on staging.
#[derive(Clone, Copy, Debug)]
pub struct GatewayOptions {
    /// For everyone together.
    pub max_staging_bytes: u64,
    /// For each principal, over all its links.
    pub max_user_staging_bytes: u64,
}

impl Default for GatewayOptions {
    fn default() -> Self {
        Self { max_staging_bytes: 1 << 30, max_user_staging_bytes: 256 << 20 }
    }
}

/// Serves blocks on any number of links.
pub struct Gateway {
    stock: Arc<Stock>,
    _engine: Arc<Engine>,
}

/// The staging that a gateway's links share.
struct Stock {
    fabric: Arc<Fabric>,
    pool: Arc<StagingPool>,
    quotas: Arc<Quotas<()>>,
}

/// A staging buffer, which goes back before its quota does.
struct Buffer {
    staging: StagingBuffer,
    _grant: Grant<()>,
}

/// Serves one link.
struct Desk {
    stock: Arc<Stock>,
    principal: Principal,
    /// By the number of their call.
    batches: Mutex<HashMap<u64, Weak<Progress>>>,
    on_batch: Box<dyn Fn(Batch) + Send + Sync>,
    this: Weak<Self>,
}

impl Gateway {
    /// It holds no memory until something is staged.
    pub fn new(engine: &Arc<Engine>, options: GatewayOptions) -> Self {
        let [total, each] = [options.max_staging_bytes, options.max_user_staging_bytes].map(bytes);
        let (fabric, quotas) = (engine.fabric().clone(), Quotas::new(QuotaLimits { total, each }));
        let stock = Stock { pool: StagingPool::new(&fabric, total), fabric, quotas };
        Self { stock: Arc::new(stock), _engine: engine.clone() }
    }

    /// The service for one link, whose peer is `principal`. `on_batch` is called with no lock held,
    /// and must not block.
    pub fn service(
        &self,
        principal: Principal,
        on_batch: impl Fn(Batch) + Send + Sync + 'static,
    ) -> Arc<dyn Service> {
        let (stock, on_batch) = (self.stock.clone(), Box::new(on_batch));
        Arc::new_cyclic(|this| Desk {
            stock,
            principal,
            batches: Mutex::default(),
            on_batch,
            this: this.clone(),
        })
    }

    /// Gives a principal a limit of its own, or the common one again.
    pub fn set_limit(&self, principal: Principal, staging_bytes: Option<u64>) {
        self.stock.quotas.set_limits(principal, staging_bytes.map(bytes));
    }

    /// Bytes of staging in use.
    pub fn staged_bytes(&self) -> u64 {
        self.stock.quotas.used().bytes
    }
}

fn bytes(bytes: u64) -> Usage {
    Usage { bytes, ..Usage::default() }
}

impl Desk {
    fn take_buffer(&self, rail: &Arc<Rail>, len: u64) -> Result<Box<Buffer>> {
        let Stock { fabric, pool, quotas } = &*self.stock;
        if !fabric.owns(rail) {
            bail!(Arg, "the link and its block server are on different devices");
        }
        // A peer chose `len`, so rounding it must not overflow.
        let rounded = if len <= 1 << 46 { size_class(len as usize) as u64 } else { u64::MAX };
        let grant = quotas.admit(self.principal, bytes(rounded), ())?;
        let staging = fabric
            .with_room(|| pool.take(rail, BufferKind::Private, len as usize, grant.tenant()))?;
        Ok(Box::new(Buffer { staging, _grant: grant }))
    }
}

impl Service for Desk {
    fn answer(&self, call: Call) {
        let (Some(desk), number) = (self.this.upgrade(), call.number()) else { return };
        match Progress::new(desk, call) {
            Ok(progress) => {
                self.batches.lock().insert(number, Arc::downgrade(&progress));
                (self.on_batch)(Batch::new(progress));
            }
            Err(cause) => {
                report!(self.stock.fabric.runtime.logger, Warn, "a block request: {cause}")
            }
        }
    }

    fn abandon(&self, number: u64) {
        let batch = self.batches.lock().get(&number).cloned();
        batch.and_then(|batch| batch.upgrade()).inspect(|batch| batch.abandon());
    }
}
