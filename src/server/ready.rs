//! READY: claiming a session, moving its bytes and recording how that went.

use std::sync::Arc;

use super::data_path::{DataPath, Peer, Waiter};
use super::ending::EndGuard;
use super::session::{ServerSession, end, no_session, set_paused};
use super::uncollected::CollectRace;
use super::{Final, Outcome, Phase, Ready, Reason, ServerShared, Uncollected};
use crate::base::{Moment, Op, Qpn, Result, SessionId, Status, bail, error};
use crate::engine::{Interrupt, WaitMode, WriteFailure, block_on};
use crate::memory::Tenant;
use crate::session::State;

/// A transfer that holds a slot and a pin.
struct ClaimedTransfer {
    id: SessionId,
    tenant: Tenant,
    op: Op,
    /// An event loop's thread may move it.
    is_small: bool,
    peer: Peer,
    data_path: Box<DataPath>,
    interrupt: Arc<Interrupt>,
}

impl ServerShared {
    /// Moves a session's bytes. After [`Final::Done`] the session is pinned until it is finished.
    pub fn ready(&self, request: &Ready) -> Result<Final> {
        let (claim, _end_guard) = self.claim(request)?;
        block_on(self.transfer(claim, None))
    }

    /// As [`Self::ready`], but only refusals are given here. Unless there is one, `done` gets the
    /// result, on this thread or a worker, before the session's end is reported.
    pub fn start_ready(
        self: &Arc<Self>,
        request: &Ready,
        done: impl FnOnce(Result<(Final, Uncollected)>) + Send + 'static,
    ) -> Result<()> {
        let (call, (claim, end_guard)) = (self.call(), self.claim(request)?);
        let (id, tenant) = (claim.id, claim.tenant);
        self.fabric.runtime.start_inline(Some(tenant), async move {
            let race = CollectRace::default();
            let reply = call.transfer(claim, Some(race.clone())).await;
            done(reply.map(|reply| (reply, Uncollected::new(&call, id, race))));
            drop(end_guard);
        });
        Ok(())
    }

    fn claim(&self, request: &Ready) -> Result<(ClaimedTransfer, Option<Arc<EndGuard>>)> {
        let tenant = self.quotas.tenant(request.principal);
        self.ready_slots.take(&tenant)?;
        let (now, owner, interrupt) =
            (Moment::now(), &request.principal.0, Arc::<Interrupt>::default());
        let mut deadline = Moment::NEVER;
        let claimed = self.update(request.id, |session| {
            let id = request.id.ok_or_else(no_session)?;
            let qpn = Qpn::new(request.qpn).map_err(|bad| {
                session.check_ready(owner, request.cookie, now).err().unwrap_or(bad)
            })?;
            session.claim_ready(owner, request.cookie, now, session.payload.execute_ms)?;
            session.acquire_io()?;
            deadline = session.client_deadline();
            if deadline == now {
                end(session, Reason::TimedOut);
            }
            let entry = &mut session.payload;
            self.counters.lap(&mut entry.stopwatch, Phase::Wait);
            (entry.interrupt, entry.outcome) = (Some(interrupt.clone()), Outcome::NoFault);
            let data_path = entry.data_path.take().expect("a published session has a data path");
            let (peer, end_guard) = (Peer { qpn, buffer: request.buffer }, entry.end_guard.clone());
            let is_small = entry.stream().is_none() && data_path.route().suits_inline(session.size);
            Ok((
                ClaimedTransfer {
                    id,
                    tenant,
                    op: session.op,
                    is_small,
                    peer,
                    data_path,
                    interrupt,
                },
                end_guard,
            ))
        });
        self.reaper.run_by(deadline);
        claimed.inspect_err(|_| self.ready_slots.release(request.principal))
    }

    /// A started call has a `race` for its result.
    async fn transfer(&self, claim: ClaimedTransfer, race: Option<CollectRace>) -> Result<Final> {
        let ClaimedTransfer { id, tenant, op, is_small, peer, mut data_path, interrupt } = claim;
        let mut mode = if race.is_some() { WaitMode::Inline } else { WaitMode::Spin };
        if !is_small {
            mode = mode.leave_loop().await;
        }
        let set_paused = &|is_paused| {
            let due = self.update(Some(id), |session| Ok(set_paused(session, is_paused)));
            self.reaper.run_by(due.unwrap_or(Moment::NEVER));
        };
        let moved = data_path.run(peer, Waiter { mode, interrupt: &interrupt, set_paused }).await;
        let busy = op == Op::Get && matches!(moved, Err(WriteFailure::Unanswered(_)));
        if let Err(failure) = &moved {
            mode.leave_loop().await;
            self.follow_up(failure, op, id);
            if !busy && let Err(failure) = data_path.stop() {
                self.log.failed_transfer(op, id, &failure);
            }
        }
        self.ready_slots.release(tenant.principal);
        let mut deadline = Moment::NEVER;
        let result = self.update(Some(id), |session| {
            let entry = &mut session.payload;
            (entry.data_path, entry.interrupt, entry.uncollected) = (Some(data_path), None, race);
            self.counters.lap(&mut entry.stopwatch, Phase::Transfer);
            let result = conclude(session, moved, busy);
            if !session.payload.final_pin {
                session.release_io()?;
            }
            deadline = session.due();
            result
        });
        self.reaper.run_by(deadline);
        if let Err(failure) = &result
            && failure.status == Status::Wire
        {
            self.log.failed_transfer(op, id, failure);
        }
        result
    }

    fn follow_up(&self, failure: &WriteFailure, op: Op, id: SessionId) {
        if let WriteFailure::Unanswered(_) | WriteFailure::Failed(_) = failure {
            self.fabric.recheck_ports();
        }
        // BUSY is no failure to the gateway, but most clients give up on it.
        if let (WriteFailure::Unanswered(cause), Op::Get) = (failure, op) {
            self.log.failed_transfer(op, id, cause);
        }
    }
}

fn conclude(
    session: &mut ServerSession,
    moved: Result<(), WriteFailure>,
    busy: bool,
) -> Result<Final> {
    let now = Moment::now();
    let (reason, outcome, failure) = match moved {
        _ if session.state() == State::Reaping => return ended_meanwhile(session),
        Ok(()) => {
            session.begin_completing(now)?;
            (session.payload.final_pin, session.payload.bytes_moved) = (true, session.size);
            return Ok(Final::Done {
                bytes: session.size,
                version: session.payload.version.clone(),
            });
        }
        Err(_) if busy => {
            session.payload.outcome = Outcome::Busy;
            return session
                .return_to_prepared(now, session.payload.prepare_ms)
                .map(|()| Final::Busy);
        }
        Err(WriteFailure::Interrupted) => {
            unreachable!("only a session's end interrupts its transfer")
        }
        Err(WriteFailure::Mismatch(failure)) => {
            (Reason::VerifyFailed, Outcome::VerifyFailed, failure)
        }
        Err(WriteFailure::Unanswered(failure) | WriteFailure::Failed(failure)) => {
            (Reason::WireFailed, Outcome::WireFailed, failure)
        }
    };
    end(session, reason);
    session.payload.outcome = outcome;
    Err(session.payload.failure.insert(failure.with_status(Status::Wire)).clone())
}

fn ended_meanwhile(session: &mut ServerSession) -> Result<Final> {
    let entry = &mut session.payload;
    if entry.reason != Some(Reason::TimedOut) {
        bail!(Stale, "the session was cancelled during its transfer");
    }
    entry.outcome = Outcome::TimedOut;
    let failure = error!(
        Wire,
        "the transfer did not end within {} ms: is the client connected, and at the same MTU?",
        entry.execute_ms
    );
    Err(entry.failure.insert(failure).clone())
}
