//! The gateway's end of a hipobj-rc-v2 transfer.
//!
//! A session is an entry in the table. Whatever works on it outside the table's lock holds a pin,
//! and whoever returns the last pin of a session that has ended tears it down.

mod data_path;
mod ending;
mod get_path;
mod inspect;
mod log;
mod messages;
mod metrics;
mod pins;
mod prepare;
mod put_path;
mod ready;
mod session;
mod slots;
mod stats;
mod stream;
mod uncollected;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) use ending::TerminalSink;
pub use ending::{Ended, OnEnd, Outcome, Reason};
pub use inspect::Summary;
use log::ServerLog;
pub use messages::{Final, ObjectVersion, Prepare, PrepareOptions, Prepared, Ready};
pub use pins::{PinHandle, PinnedBuffer};
use session::SessionData;
pub use slots::Slots;
use stats::Counters;
pub(crate) use stats::Phase;
pub use stats::{Histogram, Refusal, Stats};
pub use uncollected::Uncollected;

use crate::base::{Gid, Logger, Moment, Op, Principal, Result, RwLock, SessionId, WaitGroup};
use crate::engine::{BackgroundJob, BufferKind, Engine, Fabric, Pool, StagingPool};
use crate::memory::{QuotaLimits, Quotas, Usage};
use crate::session::Table;
use crate::token::{TokenEnd, TokenRequest, TokenService, TokenTransfer, check_buffer_len};

/// When a shutdown that is waiting for the gateway first says so, and how often after that.
const FIRST_REMINDER_MS: u64 = 1000;
const REMINDER_MS: u64 = 10_000;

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

/// The owner of a [`ServerShared`]. Dropping it ends every session and waits for their pins.
pub struct Server {
    server: Arc<ServerShared>,
    _engine: Arc<Engine>,
}

/// A server's sessions and the operations on them.
pub struct ServerShared {
    /// Transfers at once. READY takes one by itself.
    pub ready_slots: Slots,
    /// Taken only by the gateway.
    pub stage_slots: Slots,
    /// Its token transfers.
    pub tokens: Arc<TokenService>,
    log: ServerLog,
    fabric: Arc<Fabric>,
    options: Options,
    table: Table<SessionData>,
    quotas: Arc<Quotas<SessionId>>,
    staging: Arc<StagingPool>,
    /// Turn a session's id into its lease's and its view's handles.
    handle_keys: [u128; 2],
    accepting: AtomicBool,
    closing: AtomicBool,
    /// Counts a session until its terminal callback has returned.
    sessions: WaitGroup,
    calls: WaitGroup,
    terminal: RwLock<Option<TerminalSink>>,
    counters: Counters,
    reaper: BackgroundJob,
}

/// A call under way, which shutting down waits for.
pub struct CallGuard(Arc<ServerShared>);

impl Server {
    /// A server on an engine that others may use too.
    pub fn new(engine: &Arc<Engine>, options: Options) -> Self {
        Self::with_logger(engine, options, Arc::new(Logger::child_of(&engine.runtime.logger)))
    }

    /// A server on an engine of its own, whose lines go to the server's sink too.
    pub fn owning(engine: Arc<Engine>, options: Options) -> Self {
        Self::with_logger(&engine, options, engine.runtime.logger.clone())
    }

    fn with_logger(engine: &Arc<Engine>, options: Options, logger: Arc<Logger>) -> Self {
        let (fabric, random) = (engine.fabric(), &engine.runtime.random);
        fabric.warm_up();
        let quotas = Quotas::new(options.quotas);
        let staging = StagingPool::new(fabric, options.quotas.total);
        let server = Arc::new_cyclic(|server| ServerShared {
            ready_slots: Slots::new("max_ready_slots", options.ready_slots),
            stage_slots: Slots::new("max_stage_slots", options.stage_slots),
            tokens: TokenService::new(fabric, &quotas, &staging, &logger),
            log: ServerLog::new(logger),
            fabric: fabric.clone(),
            options,
            table: Table::new(),
            quotas,
            staging,
            handle_keys: [(); 2].map(|()| u128::from_ne_bytes(random.bytes())),
            accepting: AtomicBool::new(true),
            closing: AtomicBool::new(false),
            sessions: WaitGroup::default(),
            calls: WaitGroup::default(),
            terminal: RwLock::default(),
            counters: Counters::default(),
            reaper: fabric.runtime.background_job(server, ServerShared::reap),
        });
        server.log_start();
        Self { server, _engine: engine.clone() }
    }

    /// Ends every session, and waits for calls under way and for pins. Calls that return pins
    /// are still served meanwhile.
    pub fn shut_down(&self) {
        self.closing.store(true, SeqCst);
        self.staging.stop_warming();
        self.end_all(Reason::ShutDown);
        self.revoke_uncollected();
        let mut reminder = Moment::precise().after(FIRST_REMINDER_MS);
        // Calls come before tokens, since one that is under way may yet open a transfer.
        let groups = [&self.sessions, &self.calls, &self.tokens.active];
        while !groups.iter().all(|group| group.wait_until(reminder)) {
            self.log_pins();
            reminder = Moment::precise().after(REMINDER_MS);
        }
        self.tokens.close_idle();
        self.staging.empty();
    }
}

impl ServerShared {
    /// Counts a call as under way until the result is dropped.
    #[inline]
    pub fn call(self: &Arc<Self>) -> CallGuard {
        self.calls.enter();
        CallGuard(self.clone())
    }

    /// Admits a token transfer. A timeout of 0 takes the server's.
    pub fn open_token(&self, request: &TokenRequest) -> Result<TokenTransfer> {
        self.open_token_via(request, None)
    }

    /// The same, on the port that has the GID `via` if one of ours has.
    pub fn open_token_via(
        &self,
        request: &TokenRequest,
        via: Option<Gid>,
    ) -> Result<TokenTransfer> {
        self.check_accepting()?;
        let timeout_ms =
            if request.timeout_ms == 0 { self.options.execute_ms } else { request.timeout_ms };
        let transfer = self.tokens.open(&TokenRequest { timeout_ms, ..*request }, via)?;
        // Asked again, since a shutdown that began meanwhile may have missed this transfer.
        self.check_accepting().inspect_err(|_| transfer.abort(TokenEnd::ShutDown))?;
        Ok(transfer)
    }

    /// Whether PREPARE is taken. Sessions that exist go on either way.
    pub fn set_accepting(&self, accepting: bool) {
        self.accepting.store(accepting, SeqCst);
    }

    /// Gives a principal limits of its own, or the common ones again.
    pub fn set_limits(&self, principal: Principal, limits: Option<Usage>) {
        self.quotas.set_limits(principal, limits);
    }

    /// Keeps `count` buffers ready on each port for sessions of this `op` and about this `size`.
    pub fn warm(&self, op: Op, size: u64, count: u32) -> Result<()> {
        check_buffer_len(size)?;
        let kind = if op == Op::Get { BufferKind::Private } else { BufferKind::OnePeer };
        self.staging.warm(kind, size as usize, count as usize)
    }

    /// The largest staged session that a principal's limits could ever admit.
    pub fn size_limit(&self, principal: Principal) -> u64 {
        let tenant = self.quotas.tenant(principal);
        if tenant.max_open == 0 { 0 } else { tenant.max_bytes.min(prepare::MAX_SIZE) }
    }
}

impl Deref for Server {
    type Target = Arc<ServerShared>;

    fn deref(&self) -> &Arc<ServerShared> {
        &self.server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Deref for CallGuard {
    type Target = Arc<ServerShared>;

    fn deref(&self) -> &Arc<ServerShared> {
        &self.0
    }
}

impl Drop for CallGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.calls.leave();
    }
}
