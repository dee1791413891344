//! READY: claiming a session, moving its bytes and recording how that went.

use std::sync::Arc;

use super::data_path::{DataPath, Peer};
use super::ending::EndGuard;
use super::session::{ServerSession, end};
use super::{Final, Phase, Ready, Reason, ServerShared};
use crate::base::{Moment, Op, Qpn, Result, SessionId, Status, bail, error, report};
use crate::engine::{Interrupt, WaitMode, WriteFailure, block_on};
use crate::session::State;

/// A transfer that holds a slot and a pin.
struct ClaimedTransfer {
    id: Option<SessionId>,
    op: Op,
    peer: Peer,
    data_path: Box<DataPath>,
    interrupt: Arc<Interrupt>,
}

impl ServerShared {
    /// Moves a session's bytes. After [`Final::Done`] the session is pinned until it is finished.
    pub fn ready(&self, request: &Ready) -> Result<Final> {
        let (claim, _end_guard) = self.claim(request)?;
        block_on(self.transfer(claim, WaitMode::Spin))
    }

    /// As [`Self::ready`], but only refusals are given here. Unless there is one, `done` gets the
    /// result on a worker, before the session's end is reported.
    pub fn start_ready(
        self: &Arc<Self>,
        request: &Ready,
        done: impl FnOnce(Result<Final>) + Send + 'static,
    ) -> Result<()> {
        let (call, (claim, end_guard)) = (self.call(), self.claim(request)?);
        self.fabric.runtime.spawn(async move {
            done(call.transfer(claim, WaitMode::Yield).await);
            drop(end_guard);
        });
        Ok(())
    }

    fn claim(&self, request: &Ready) -> Result<(ClaimedTransfer, Option<Arc<EndGuard>>)> {
        self.ready_slots.take()?;
        let (now, owner, interrupt) =
            (Moment::now(), &request.principal.0, Arc::<Interrupt>::default());
        let mut deadline = Moment::NEVER;
        let claimed = self.update(request.id, |session| {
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
            entry.interrupt = Some(interrupt.clone());
            let data_path = entry.data_path.take().expect("a published session has a carrier");
            let (peer, end_guard) = (Peer { qpn, buffer: request.buffer }, entry.end_guard.clone());
            Ok((
                ClaimedTransfer { id: request.id, op: session.op, peer, data_path, interrupt },
                end_guard,
            ))
        });
        self.reaper.run_by(deadline);
        claimed.inspect_err(|_| self.ready_slots.release())
    }

    async fn transfer(&self, claim: ClaimedTransfer, wait_mode: WaitMode) -> Result<Final> {
        let ClaimedTransfer { id, op, peer, mut data_path, interrupt } = claim;
        let outcome = data_path.run(peer, wait_mode, &interrupt).await;
        let busy = op == Op::Get && matches!(outcome, Err(WriteFailure::Unanswered(_)));
        if outcome.is_err() && !busy {
            let _ =
                data_path.stop().inspect_err(|failure| report!(self.logger, Error, "{failure}"));
        }
        if matches!(outcome, Err(WriteFailure::Unanswered(_) | WriteFailure::Failed(_))) {
            self.fabric.adapters.iter().for_each(|adapter| adapter.recheck_ports());
        }
        self.ready_slots.release();
        let mut deadline = Moment::NEVER;
        let result = self.update(id, |session| {
            let entry = &mut session.payload;
            (entry.data_path, entry.interrupt) = (Some(data_path), None);
            self.counters.lap(&mut entry.stopwatch, Phase::Transfer);
            let result = conclude(session, outcome, busy);
            if !session.payload.final_pin {
                session.release_io()?;
            }
            deadline = session.due();
            result
        });
        self.reaper.run_by(deadline);
        result
    }
}

fn conclude(
    session: &mut ServerSession,
    outcome: Result<(), WriteFailure>,
    busy: bool,
) -> Result<Final> {
    if outcome.is_ok() {
        session.payload.bytes_moved = session.size;
    }
    let now = Moment::now();
    let (reason, failure) = match outcome {
        _ if session.state() == State::Reaping => return ended_meanwhile(session),
        Ok(()) => {
            session.begin_completing(now)?;
            session.payload.final_pin = true;
            return Ok(Final::Done {
                bytes: session.size,
                version: session.payload.version.clone(),
            });
        }
        Err(_) if busy => {
            return session
                .return_to_prepared(now, session.payload.prepare_ms)
                .map(|()| Final::Busy);
        }
        Err(WriteFailure::Interrupted) => {
            unreachable!("only a session's end interrupts its transfer")
        }
        Err(WriteFailure::Mismatch(failure)) => (Reason::VerifyFailed, failure),
        Err(WriteFailure::Unanswered(failure) | WriteFailure::Failed(failure)) => {
            (Reason::WireFailed, failure)
        }
    };
    end(session, reason);
    Err(session.payload.failure.insert(failure.with_status(Status::Wire)).clone())
}

fn ended_meanwhile(session: &mut ServerSession) -> Result<Final> {
    let entry = &mut session.payload;
    if entry.reason != Some(Reason::TimedOut) {
        bail!(Stale, "the session was cancelled during its transfer");
    }
    let failure = error!(
        Wire,
        "the transfer did not end within {} ms: is the client connected, and at the same MTU?",
        entry.execute_ms
    );
    Err(entry.failure.insert(failure).clone())
}
