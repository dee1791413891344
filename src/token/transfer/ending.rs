//! Getting a transfer its channel and taking it away again: the steps that may block, on workers.

use std::mem;
use std::sync::Arc;

use super::progress::ChannelFailure;
use super::{Ending, Locked, TransferPhase, TransferShared, TransferState};
use crate::base::{Moment, Result, Status, error};
use crate::device::{DcTargetId, Reach};
use crate::token::channel::Channel;
use crate::token::dial::RcConnection;
use crate::token::{TokenEnd, TokenService};
use crate::wire::TokenEndpoint;

/// Dropped when a transfer's queue pair is really gone, however many retries that takes.
struct StopGuard(Arc<TransferShared>);

impl Drop for StopGuard {
    fn drop(&mut self) {
        let (transfer, mut state) = (&self.0, self.0.state.lock());
        match mem::replace(&mut state.phase, TransferPhase::Connecting) {
            TransferPhase::Stopping(Some(ending)) => transfer.set_ended(&mut state, ending),
            _ => {
                state.calls.posted = 0;
                transfer.connect(&mut state);
            }
        }
        transfer.unlock(state);
    }
}

impl TransferShared {
    /// The phase must be `Connecting`.
    pub(super) fn connect(self: &Arc<Self>, state: &mut TransferState) {
        self.renew_deadline(state);
        self.file_deadline(state);
        let (transfer, grant) = (self.clone(), state.grant.clone());
        self.service.active.enter();
        self.service.fabric.runtime.spawn_for(&self.tenant, async move {
            let mut made = transfer.make_channel().await;
            if made.as_ref().is_err_and(|failure| failure.status == Status::Internal) {
                transfer.service.fabric.make_room();
                made = transfer.make_channel().await;
            }
            drop(grant);
            transfer.use_channel(made);
            transfer.service.active.leave();
        });
    }

    async fn make_channel(&self) -> Result<Channel> {
        let TokenService { fabric, pools, dc_checks, counters, .. } = &*self.service;
        if self.interrupt.is_raised() {
            return Err(error!(Stale, "the transfer has ended"));
        }
        match self.request.token.endpoint {
            TokenEndpoint::V3(to) => {
                counters.dialled();
                let connection = RcConnection::dial(&self.route, to, &self.interrupt).await?;
                Ok(Channel::Rc(Box::new(connection)))
            }
            TokenEndpoint::Dc { target: number, .. } => {
                dc_checks.run(fabric, &self.route.rail)?;
                pools.make_dc(&self.route, DcTargetId { number, key: fabric.config.dc_key })
            }
        }
    }

    fn use_channel(self: &Arc<Self>, made: Result<Channel>) {
        let made = made.map_err(|failure| match failure.status {
            Status::Declined => self.service.decline(failure),
            Status::Limit => failure,
            Status::Wire if self.route.reach == Reach::NoRoute => self
                .service
                .decline(error!(Declined, "no port has a route to the client: {failure}")),
            _ => failure.with_status(Status::Wire),
        });
        let mut state = self.state.lock();
        match (made, &state.phase) {
            (Ok(channel), TransferPhase::Connecting) => {
                state.phase = TransferPhase::Running(Some(channel));
                self.renew_deadline(&mut state);
            }
            (Ok(channel), _) => self.keep(channel),
            (Err(failure), _) => self.end(&mut state, Ending::new(TokenEnd::Unreachable, failure)),
        }
        self.drive_and_unlock(state);
    }

    /// Ends it without waiting, and says false if it was ending already.
    pub(in crate::token) fn cancel(self: &Arc<Self>, why: TokenEnd) -> bool {
        let mut state = self.state.lock();
        if state.is_ending() {
            return false;
        }
        let failure = match why {
            TokenEnd::ShutDown => error!(Stale, "the server has shut down"),
            _ => error!(Stale, "the transfer was cancelled"),
        };
        self.end(&mut state, Ending::new(why, failure));
        self.unlock(state);
        true
    }

    /// Its finish is done.
    pub(super) fn complete(self: &Arc<Self>, state: &mut TransferState) {
        state.calls.succeed_oldest();
        self.end(state, Ending::done());
    }

    /// The first ending is the one that counts.
    pub(super) fn end(self: &Arc<Self>, state: &mut TransferState, ending: Ending) {
        if state.is_ending() {
            return;
        }
        match mem::replace(&mut state.phase, TransferPhase::Stopping(None)) {
            TransferPhase::Running(Some(channel)) if state.calls.posted > 0 => {
                let is_silent = ending.why == TokenEnd::TimedOut;
                state.phase = TransferPhase::Stopping(Some(ending));
                self.stop(channel, is_silent);
            }
            TransferPhase::Stopping(_) => state.phase = TransferPhase::Stopping(Some(ending)),
            phase => {
                match phase {
                    TransferPhase::Running(Some(channel)) => self.keep(channel),
                    _ => self.interrupt.raise(),
                }
                self.set_ended(state, ending);
            }
        }
    }

    /// A kept connection may have outlived its client, which can be back on the same port.
    pub(super) fn fail_channel(
        self: &Arc<Self>,
        state: &mut TransferState,
        failure: ChannelFailure,
    ) {
        let ChannelFailure { cause: failure, is_transport } = failure;
        let redials = is_transport && mem::take(&mut state.may_redial);
        let why = if is_transport { TokenEnd::Unanswered } else { TokenEnd::WireFailed };
        let ending = (!redials).then_some(Ending::new(why, failure));
        if let TransferPhase::Running(Some(channel)) =
            mem::replace(&mut state.phase, TransferPhase::Stopping(ending))
        {
            self.stop(channel, is_transport);
        }
    }

    fn keep(&self, channel: Channel) {
        self.service.pools.put(&self.route, &self.tenant, self.request.token.endpoint, channel);
    }

    fn stop(self: &Arc<Self>, channel: Channel, forgets_peer: bool) {
        let transfer = self.clone();
        self.service.active.enter();
        // Not charged to the principal, whose share may be full of dials that block.
        self.service.fabric.runtime.run(move || {
            let Self { service, route, tenant, request, .. } = &*transfer;
            if forgets_peer {
                service.pools.forget_peer(route, tenant, request.token.endpoint);
                route.rail.adapter.recheck_ports();
            }
            channel.stop(Arc::new(StopGuard(transfer.clone())));
            service.active.leave();
        });
    }

    fn set_ended(&self, state: &mut TransferState, ending: Ending) {
        state.calls.fail_all(&ending.failure);
        state.phase = TransferPhase::Ended(ending);
        state.grant = None;
    }

    /// Once the transfer is ending: counts it, logs it and takes it off the service's lists. If
    /// the device will not destroy its queue pair, the calls wait on, but a shutdown must not.
    pub(super) fn account(&self, state: &mut Locked) {
        let (TransferPhase::Stopping(Some(ending)) | TransferPhase::Ended(ending)) = &state.phase
        else {
            return;
        };
        let service = &self.service;
        if state.is_accounted {
            return;
        }
        let (why, op, id) = (ending.why, self.request.op, self.id);
        let is_fault = !matches!(why, TokenEnd::Done | TokenEnd::Cancelled | TokenEnd::ShutDown);
        let fault =
            (is_fault && ending.failure.status != Status::Declined).then(|| ending.failure.clone());
        state.is_accounted = true;
        if state.filed != Moment::NEVER {
            service.deadlines.lock().remove(state.filed, id);
        }
        let was_not_reached = matches!(why, TokenEnd::TimedOut | TokenEnd::Unanswered);
        // A transfer of no bytes has not tried the port.
        if was_not_reached || (why == TokenEnd::Done && self.request.size > 0) {
            self.route.note_outcome(why == TokenEnd::Done);
        }
        service.counters.ended(why, op, self.request.size);
        service.live.lock().remove(&id);
        if let Some(fault) = fault {
            let line = format_args!("{} {id} by token failed: {fault}", op.name());
            Locked::unlocked(state, || service.logger.error_within(&service.failures_logged, line));
        }
        service.active.leave();
    }
}
