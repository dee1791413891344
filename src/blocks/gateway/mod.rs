//! The gateway's end: turning a link's calls into batches, with staging that keeps to limits.

mod batch;
mod state;
mod transfers;

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

pub use batch::{Answer, Batch, Extent, Fetch};
use state::BatchState;

use crate::base::{Mutex, Principal, RateLimit, Result, bail};
use crate::engine::{BufferKind, Engine, Fabric, StagingBuffer, StagingPool};
use crate::link::{Call, PlanScope, Service};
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

/// What a gateway has done on all its links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GatewayStats {
    /// Batches that were given to the application.
    pub batches: u64,
    /// Those that their worker gave up.
    pub batches_abandoned: u64,
    /// Requests that were malformed.
    pub bad_requests: u64,
    /// Keys by their verdict's number.
    pub keys: [u64; 4],
    /// Bytes of the keys of gets that were done.
    pub get_bytes: u64,
    /// Bytes of the keys of puts that were done.
    pub put_bytes: u64,
    /// Times that staging was refused at a limit.
    pub staging_refusals: u64,
}

/// Serves blocks on any number of links.
pub struct Gateway {
    shared: Arc<GatewayShared>,
    _engine: Arc<Engine>,
}

/// What a gateway's links share.
struct GatewayShared {
    fabric: Arc<Fabric>,
    pool: Arc<StagingPool>,
    quotas: Arc<Quotas<()>>,
    stats: Mutex<GatewayStats>,
    bad_request_lines: RateLimit,
}

/// A staging buffer, which goes back before its quota does.
struct ChargedBuffer {
    staging: StagingBuffer,
    _grant: Grant<()>,
}

/// Serves one link.
struct LinkService {
    gateway: Arc<GatewayShared>,
    principal: Principal,
    /// By the number of their call.
    batches: Mutex<HashMap<u64, Weak<BatchState>>>,
    on_batch: Box<dyn Fn(Batch) + Send + Sync>,
    this: Weak<Self>,
}

impl Gateway {
    /// It holds no memory until something is staged.
    pub fn new(engine: &Arc<Engine>, options: GatewayOptions) -> Self {
        let [total, each] = [options.max_staging_bytes, options.max_user_staging_bytes].map(bytes);
        let (fabric, quotas) = (engine.fabric().clone(), Quotas::new(QuotaLimits { total, each }));
        let shared = GatewayShared {
            pool: StagingPool::new(&fabric, total),
            fabric,
            quotas,
            stats: Mutex::default(),
            bad_request_lines: RateLimit::default(),
        };
        Self { shared: Arc::new(shared), _engine: engine.clone() }
    }

    /// The service for one link, whose peer is `principal`. `on_batch` is called with no lock held,
    /// and must not block.
    pub fn service(
        &self,
        principal: Principal,
        on_batch: impl Fn(Batch) + Send + Sync + 'static,
    ) -> Arc<dyn Service> {
        let (gateway, on_batch) = (self.shared.clone(), Box::new(on_batch));
        Arc::new_cyclic(|this| LinkService {
            gateway,
            principal,
            batches: Mutex::default(),
            on_batch,
            this: this.clone(),
        })
    }

    /// Gives a principal a limit of its own, or the common one again.
    pub fn set_limit(&self, principal: Principal, staging_bytes: Option<u64>) {
        self.shared.quotas.set_limits(principal, staging_bytes.map(bytes));
    }

    /// Its counters.
    pub fn stats(&self) -> GatewayStats {
        *self.shared.stats.lock()
    }

    /// Bytes of staging in use.
    pub fn staged_bytes(&self) -> u64 {
        self.shared.quotas.used().bytes
    }
}

fn bytes(bytes: u64) -> Usage {
    Usage { bytes, ..Usage::default() }
}

impl LinkService {
    fn take_buffer(&self, scope: &PlanScope, len: u64) -> Result<Box<ChargedBuffer>> {
        let rail = &scope.rail;
        let GatewayShared { fabric, pool, quotas, stats, .. } = &*self.gateway;
        if !fabric.owns(rail) {
            bail!(Arg, "the link and its block server are on different devices");
        }
        // A peer chose `len`, so rounding it must not overflow.
        let rounded = if len <= 1 << 46 { size_class(len as usize) as u64 } else { u64::MAX };
        let grant = quotas.admit(self.principal, bytes(rounded), ());
        let grant = grant.inspect_err(|_| stats.lock().staging_refusals += 1)?;
        let mut staging = fabric
            .with_room(|| pool.take(rail, BufferKind::Private, len as usize, grant.tenant()))?;
        if scope.spans_ports() {
            staging.register_everywhere()?;
        }
        Ok(Box::new(ChargedBuffer { staging, _grant: grant }))
    }
}

impl Service for LinkService {
    fn answer(&self, call: Call) {
        let (Some(service), number) = (self.this.upgrade(), call.number()) else { return };
        match BatchState::new(service, call) {
            Ok(state) => {
                self.gateway.stats.lock().batches += 1;
                self.batches.lock().insert(number, Arc::downgrade(&state));
                (self.on_batch)(Batch::new(state));
            }
            Err(cause) => {
                let GatewayShared { fabric, stats, bad_request_lines, .. } = &*self.gateway;
                stats.lock().bad_requests += 1;
                let line = format_args!("a block request was refused: {cause}");
                fabric.runtime.logger.error_within(bad_request_lines, line);
            }
        }
    }

    fn abandon(&self, number: u64) {
        let batch = self.batches.lock().get(&number).cloned();
        if let Some(batch) = batch.and_then(|batch| batch.upgrade()) {
            self.gateway.stats.lock().batches_abandoned += 1;
            batch.abandon();
        }
    }
}
