//! The gateway's end of a hipobj-rc-v2 transfer.
//!
//! A session is an entry in the table. Whatever works on it outside the table's lock holds a pin,
//! and whoever returns the last pin of a session that has ended tears it down.

mod carrier;
mod ending;
mod entry;
mod inbound;
mod inspect;
mod messages;
mod metrics;
mod outbound;
mod pins;
mod prepare;
mod ready;
mod slots;
mod stats;
mod tracker;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub use ending::{Ended, OnEnd, Reason, TerminalSink};
use entry::Entry;
pub use inspect::Summary;
pub use messages::{Extras, Final, Labels, Prepare, Prepared, Ready};
use parking_lot::RwLock;
pub use pins::{Loan, Ticket};
pub use slots::Slots;
use stats::Counters;
pub use stats::{Histogram, Phase, Refusal, Stats};
use tracker::Tracker;

use crate::base::{Logger, Moment, Principal, SessionId};
use crate::engine::{Chore, Engine, Fabric, StagingPool};
use crate::memory::{QuotaLimits, Quotas, Usage};
use crate::session::Table;

/// A server's limits and timers.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// What sessions may hold.
    pub quotas: QuotaLimits,
    /// Time from PREPARE to READY.
    pub prepare_ms: u64,
    /// Time for a transfer.
    pub execute_ms: u64,
    /// Transfers at once.
    pub ready_slots: u32,
    /// Slots for the gateway to ration its staging with.
    pub stage_slots: u32,
}

/// versitygw's defaults.
impl Default for Options {
    fn default() -> Self {
        let total = Usage { sessions: 1024, qps: 1024, bytes: 4 << 30 };
        let each = Usage { sessions: 64, qps: 16, bytes: 1 << 30 };
        let quotas = QuotaLimits { total, each };
        Self { quotas, prepare_ms: 100_000, execute_ms: 30_000, ready_slots: 64, stage_slots: 32 }
    }
}

/// The owner of a [`Service`]. Dropping it ends every session and waits for their pins.
pub struct Server {
    service: Arc<Service>,
    _engine: Arc<Engine>,
}

/// A server's sessions and the operations on them.
pub struct Service {
    /// Transfers at once. READY takes one by itself.
    pub ready_slots: Slots,
    /// Taken only by the gateway.
    pub stage_slots: Slots,
    /// Where its log lines go.
    pub logger: Arc<Logger>,
    fabric: Arc<Fabric>,
    options: Options,
    table: Table<Entry>,
    quotas: Arc<Quotas<SessionId>>,
    staging: Arc<StagingPool>,
    /// Turn a session's id into its lease's and its view's tickets.
    ticket_keys: [u128; 2],
    accepting: AtomicBool,
    closing: AtomicBool,
    /// Counts a session until its terminal callback has returned.
    sessions: Tracker,
    calls: Tracker,
    terminal: RwLock<Option<TerminalSink>>,
    counters: Counters,
    reaper: Chore,
}

/// A call under way, which shutting down waits for.
pub struct Call(Arc<Service>);

impl Server {
    /// A server on `engine`, whose log lines go to `logger`.
    pub fn new(engine: &Arc<Engine>, options: Options, logger: Arc<Logger>) -> Self {
        let (fabric, random) = (engine.fabric(), &engine.runtime.random);
        fabric.senders.iter().for_each(|pool| pool.warm_up());
        let service = Arc::new_cyclic(|service| Service {
            ready_slots: Slots::new("max_ready_slots", options.ready_slots),
            stage_slots: Slots::new("max_stage_slots", options.stage_slots),
            logger,
            fabric: fabric.clone(),
            options,
            table: Table::new(),
            quotas: Quotas::new(options.quotas),
            staging: StagingPool::new(fabric, options.quotas.total),
            ticket_keys: [(); 2].map(|()| u128::from_ne_bytes(random.bytes())),
            accepting: AtomicBool::new(true),
            closing: AtomicBool::new(false),
            sessions: Tracker::default(),
            calls: Tracker::default(),
            terminal: RwLock::default(),
            counters: Counters::default(),
            reaper: fabric.runtime.chore(service, Service::reap),
        });
        Self { service, _engine: engine.clone() }
    }

    /// Ends every session, and waits for calls under way and for pins. Calls that return pins
    /// are still served meanwhile.
    pub fn shut_down(&self) {
        self.closing.store(true, SeqCst);
        self.end_all(Reason::ShutDown);
        self.sessions.wait_until(Moment::NEVER);
        self.calls.wait_until(Moment::NEVER);
        self.staging.empty();
    }
}

impl Service {
    /// Counts a call as under way until the result is dropped.
    #[inline]
    pub fn call(self: &Arc<Self>) -> Call {
        self.calls.enter();
        Call(self.clone())
    }

    /// Whether PREPARE is taken. Sessions that exist go on either way.
    pub fn set_accepting(&self, accepting: bool) {
        self.accepting.store(accepting, SeqCst);
    }

    /// Gives a principal limits of its own, or the common ones again.
    pub fn set_limits(&self, principal: Principal, limits: Option<Usage>) {
        self.quotas.set_limits(principal, limits);
    }
}

impl Deref for Server {
    type Target = Arc<Service>;

    fn deref(&self) -> &Arc<Service> {
        &self.service
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Deref for Call {
    type Target = Arc<Service>;

    fn deref(&self) -> &Arc<Service> {
        &self.0
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        self.0.calls.leave();
    }
}
