//! One token transfer, as the gateway drives it.
//!
//! Each call joins a queue and ends in order. A blocking call polls for its own completions; for a
//! started one, or once a blocking one sleeps, the reactor does.

mod calls;
mod ending;
mod progress;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

pub(crate) use self::calls::Calls;
pub(crate) use self::calls::{CallKind, OnDone};
use super::channel::Channel;
use super::windows::{Coverage, LentBuffer, LentBuffers, WindowPlan};
use super::{TokenEnd, TokenRequest, TokenService, Window};
use crate::base::{Condvar, Error, Moment, Mutex, MutexGuard, Result, SessionId, bail, error};
use crate::engine::{BufferKind, Interrupt, Route};
use crate::memory::{Grant, Tenant, Usage};

/// versitygw's v3 module stages up to this much at once.
const MAX_BUFFER: u64 = 1 << 32;

/// Refuses a length that no pooled buffer can have.
pub(crate) fn check_buffer_len(len: u64) -> Result<()> {
    if !(1..=MAX_BUFFER).contains(&len) {
        bail!(Arg, "a buffer takes 1 to {MAX_BUFFER} bytes, not {len}");
    }
    Ok(())
}

/// How a call's caller learns of its end.
pub enum Wait {
    /// The call returns then.
    Block,
    /// The call returns at once. Unless it is refused, this gets the result, with no lock held.
    Start(OnDone),
    /// As `Start`, for a caller that has nothing else to do. If the call finishes a small transfer
    /// that has its port to itself, it first polls briefly.
    StartIdle(OnDone),
}

/// Why a transfer has ended, or is ending.
#[derive(Clone)]
struct Ending {
    why: TokenEnd,
    /// What its unfinished calls, and any later ones, fail with.
    failure: Cow<'static, Error>,
}

impl Ending {
    fn new(why: TokenEnd, failure: Error) -> Self {
        Self { why, failure: Cow::Owned(failure) }
    }

    /// Success allocates nothing.
    fn done() -> Self {
        static FINISHED: LazyLock<Error> =
            LazyLock::new(|| error!(State, "the transfer has finished"));
        Self { why: TokenEnd::Done, failure: Cow::Borrowed(&FINISHED) }
    }
}

enum TransferPhase {
    /// A worker is making its channel.
    Connecting,
    /// A transfer of no bytes has no channel.
    Running(Option<Channel>),
    /// A worker is destroying its channel. With no ending, it will dial again.
    Stopping(Option<Ending>),
    Ended(Ending),
}

struct TransferState {
    phase: TransferPhase,
    calls: Calls,
    coverage: Coverage,
    lent: LentBuffers,
    /// Shared with a worker that is connecting, which is charged until it is free.
    grant: Option<Arc<Grant<SessionId>>>,
    /// Its connection was a kept one, and has moved nothing for it yet.
    may_redial: bool,
    takes_windows: bool,
    is_accounted: bool,
    /// When the client will have kept it waiting too long, if it is waiting.
    deadline: Moment,
    /// The deadline moves on with each completion, but not past this.
    last_deadline: Moment,
    /// The deadline under which the service has it.
    filed: Moment,
    /// Threads that wait on `TransferShared::changed`.
    sleepers: u32,
}

type Locked<'a> = MutexGuard<'a, TransferState>;

pub(super) struct TransferShared {
    id: SessionId,
    request: TokenRequest,
    tenant: Tenant,
    route: Route,
    service: Arc<TokenService>,
    state: Mutex<TransferState>,
    changed: Condvar,
    /// Ends a dial.
    interrupt: Interrupt,
}

/// The gateway's hold on a transfer. Dropping it cancels one that has not ended, without waiting.
pub struct TokenTransfer(Arc<TransferShared>);

impl TokenTransfer {
    pub(super) fn start(
        service: &Arc<TokenService>,
        id: SessionId,
        request: &TokenRequest,
        route: Route,
        grant: Grant<SessionId>,
    ) -> Self {
        let tenant = *grant.tenant();
        let take = || service.pools.take(&route, &tenant, request.token.endpoint);
        let channel = if request.size > 0 { take() } else { None };
        let must_connect = request.size > 0 && channel.is_none();
        let state = TransferState {
            may_redial: matches!(channel, Some(Channel::Rc(_))),
            phase: if must_connect {
                TransferPhase::Connecting
            } else {
                TransferPhase::Running(channel)
            },
            calls: Calls::default(),
            coverage: Coverage::default(),
            lent: LentBuffers::new(),
            grant: Some(Arc::new(grant)),
            takes_windows: true,
            is_accounted: false,
            deadline: Moment::NEVER,
            last_deadline: Moment::NEVER,
            filed: Moment::NEVER,
            sleepers: 0,
        };
        let shared = Arc::new(TransferShared {
            id,
            request: *request,
            tenant,
            route,
            service: service.clone(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            interrupt: Interrupt::default(),
        });
        service.active.enter();
        service.live.lock().insert(id, shared.clone());
        if must_connect {
            shared.connect(&mut shared.state.lock());
        }
        Self(shared)
    }

    /// How many bytes its windows must cover.
    pub fn size(&self) -> u64 {
        self.0.request.size
    }

    /// Why it ended, if it has.
    pub fn end(&self) -> Option<TokenEnd> {
        match &self.0.state.lock().phase {
            TransferPhase::Ended(ending) => Some(ending.why),
            _ => None,
        }
    }

    /// Makes its timeout cover all that is left of it, however steadily the bytes move.
    pub fn time_as_a_whole(&self) {
        self.0.state.lock().last_deadline = Moment::now().after(self.0.request.timeout_ms);
    }

    /// Ends when the client has been reached.
    pub fn connected(&self, wait: Wait) -> Result<()> {
        self.0.submit(self.0.state.lock(), CallKind::Move, WindowPlan::default(), wait)
    }

    /// Writes windows of a GET, or reads those of a PUT. When it ends, their memory is free. Unless
    /// it is refused, a failure ends the transfer.
    pub fn move_windows(&self, windows: impl AsRef<[Window]>, wait: Wait) -> Result<()> {
        let (state, plan) = self.0.plan(windows)?;
        self.0.submit(state, CallKind::Move, plan, wait)
    }

    /// Moves any last windows, and ends the transfer when all have moved. Success means that every
    /// byte has. It is refused if some byte is in no window.
    pub fn finish(&self, windows: impl AsRef<[Window]>, wait: Wait) -> Result<()> {
        let (mut state, plan) = self.0.plan(windows)?;
        let mut coverage = state.coverage.clone();
        plan.pieces.iter().for_each(|piece| coverage.add(piece));
        let (gap, size) = (coverage.first_gap(), self.size());
        if gap < size && !state.is_ending() {
            bail!(State, "the transfer cannot finish: byte {gap} of {size} is in no window");
        }
        state.takes_windows = false;
        self.0.submit(state, CallKind::Finish, plan, wait)
    }

    /// Ends the transfer if it has not ended. The call ends, with success, when no memory can be
    /// touched any more.
    pub fn cancel(&self, wait: Wait) -> Result<()> {
        self.0.cancel(TokenEnd::Cancelled);
        self.0.submit(self.0.state.lock(), CallKind::AwaitEnd, WindowPlan::default(), wait)
    }

    /// As if the gateway had given it up, but for another reason.
    pub fn abort(&self, why: TokenEnd) {
        self.0.cancel(why);
    }

    /// Lends a pooled buffer, which lasts until it is released or this is dropped, and gives its
    /// address. It holds zeros or bytes of the same principal's.
    pub fn borrow(&self, len: u64) -> Result<usize> {
        self.0.lend(len, self.0.admit_buffer(len)?)
    }

    /// As [`Self::borrow`], but only refusals are given here.
    pub(crate) fn start_borrow(
        &self,
        len: u64,
        done: impl FnOnce(Result<usize>) + Send + 'static,
    ) -> Result<()> {
        let (shared, grant) = (self.0.clone(), self.0.admit_buffer(len)?);
        let TransferShared { service, route, tenant, .. } = &*self.0;
        let ready =
            service.staging.take_if_ready(&route.rail, BufferKind::Private, len as usize, tenant);
        if let Some(buffer) = ready? {
            done(shared.record_loan(LentBuffer { buffer, len, _grant: Some(grant) }));
            return Ok(());
        }
        service.active.enter();
        // Asked again, since a shutdown that has ended meanwhile leaves no worker for the job.
        shared.state.lock().check_not_ended().inspect_err(|_| service.active.leave())?;
        service.fabric.runtime.run_for(tenant, move || {
            done(shared.lend(len, grant));
            shared.service.active.leave();
        });
        Ok(())
    }

    /// Takes a buffer back. It returns to the pool once no window is using it.
    pub fn release(&self, start: usize) -> Result<()> {
        let released = self.0.state.lock().lent.remove(&start);
        released.map(drop).ok_or_else(|| error!(Arg, "that is not a buffer of this transfer's"))
    }
}

impl Drop for TokenTransfer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if !state.is_ending() {
            MutexGuard::unlocked(&mut state, || self.0.cancel(TokenEnd::Cancelled));
        }
        let _released = std::mem::take(&mut state.lent);
        drop(state);
    }
}

impl TransferState {
    fn is_ending(&self) -> bool {
        matches!(self.phase, TransferPhase::Stopping(Some(_)) | TransferPhase::Ended(_))
    }
    /// One that is still stopping takes calls, so that no error goes back before it has stopped.
    fn check_not_ended(&self) -> Result<()> {
        match &self.phase {
            TransferPhase::Ended(ending) => Err(Error::clone(&ending.failure)),
            _ => Ok(()),
        }
    }
}

impl TransferShared {
    fn plan(&self, windows: impl AsRef<[Window]>) -> Result<(Locked<'_>, WindowPlan)> {
        let (state, TokenRequest { op, size, .. }) = (self.state.lock(), self.request);
        state.check_not_ended()?;
        if !state.takes_windows {
            bail!(State, "the transfer is being finished");
        }
        let plan = WindowPlan::new(windows, op, size, &self.route, &state.lent)?;
        Ok((state, plan))
    }

    fn admit_buffer(&self, len: u64) -> Result<Grant<SessionId>> {
        check_buffer_len(len)?;
        self.state.lock().check_not_ended()?;
        let usage = Usage { bytes: len, ..Usage::default() };
        self.service.quotas.admit(self.tenant.principal, usage, self.id)
    }

    fn lend(&self, len: u64, grant: Grant<SessionId>) -> Result<usize> {
        let TokenService { fabric, staging, .. } = &*self.service;
        let take =
            || staging.take(&self.route.rail, BufferKind::Private, len as usize, &self.tenant);
        self.record_loan(LentBuffer { buffer: fabric.with_room(take)?, len, _grant: Some(grant) })
    }

    fn record_loan(&self, lent: LentBuffer) -> Result<usize> {
        let start = lent.buffer.area().pointer(0, lent.len as usize)? as usize;
        let mut state = self.state.lock();
        state.check_not_ended()?;
        state.lent.insert(start, Arc::new(lent));
        Ok(start)
    }
}
