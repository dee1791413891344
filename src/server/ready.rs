//! READY: claiming a session, moving its bytes and recording how that went.

use std::sync::Arc;

use super::carrier::{Carrier, Peer};
use super::ending::Notice;
use super::entry::{Live, end};
use super::{Final, Phase, Ready, Reason, Service};
use crate::base::{Moment, Op, Qpn, Result, SessionId, Status, bail, error, report};
use crate::engine::{Fault, Interrupt, Patience, block_on};
use crate::session::State;

/// A transfer that holds a slot and a pin.
struct Claim {
    id: Option<SessionId>,
    op: Op,
    peer: Peer,
    carrier: Box<Carrier>,
    interrupt: Arc<Interrupt>,
}

impl Service {
    /// Moves a session's bytes. After [`Final::Done`] the session is pinned until it is finished.
    pub fn ready(&self, request: &Ready) -> Result<Final> {
        let (claim, _notice) = self.claim(request)?;
        block_on(self.transfer(claim, Patience::Spin))
    }

    /// As [`Self::ready`], but only refusals are given here. Unless there is one, `done` gets the
    /// result on a worker, before the session's end is reported.
    pub fn start_ready(
        self: &Arc<Self>,
        request: &Ready,
        done: impl FnOnce(Result<Final>) + Send + 'static,
    ) -> Result<()> {
        let (call, (claim, notice)) = (self.call(), self.claim(request)?);
        self.fabric.runtime.spawn(async move {
            done(call.transfer(claim, Patience::Yield).await);
            drop(notice);
        });
        Ok(())
    }

    fn claim(&self, request: &Ready) -> Result<(Claim, Option<Arc<Notice>>)> {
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
            let carrier = entry.carrier.take().expect("a published session has a carrier");
            let (peer, notice) = (Peer { qpn, buffer: request.buffer }, entry.notice.clone());
            Ok((Claim { id: request.id, op: session.op, peer, carrier, interrupt }, notice))
        });
        self.reaper.run_by(deadline);
        claimed.inspect_err(|_| self.ready_slots.release())
    }

    async fn transfer(&self, claim: Claim, patience: Patience) -> Result<Final> {
        let Claim { id, op, peer, mut carrier, interrupt } = claim;
        let outcome = carrier.run(peer, patience, &interrupt).await;
        let busy = op == Op::Get && matches!(outcome, Err(Fault::Unanswered(_)));
        if outcome.is_err() && !busy {
            let _ = carrier.stop().inspect_err(|failure| report!(self.logger, Error, "{failure}"));
        }
        if matches!(outcome, Err(Fault::Unanswered(_) | Fault::Failed(_))) {
            self.fabric.adapters.iter().for_each(|adapter| adapter.doubt_ports());
        }
        self.ready_slots.release();
        let mut deadline = Moment::NEVER;
        let result = self.update(id, |session| {
            let entry = &mut session.payload;
            (entry.carrier, entry.interrupt) = (Some(carrier), None);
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

fn conclude(session: &mut Live, outcome: Result<(), Fault>, busy: bool) -> Result<Final> {
    if outcome.is_ok() {
        session.payload.bytes_moved = session.size;
    }
    let now = Moment::now();
    let (reason, failure) = match outcome {
        _ if session.state() == State::Reaping => return ended_meanwhile(session),
        Ok(()) => {
            session.begin_completing(now)?;
            session.payload.final_pin = true;
            return Ok(Final::Done { bytes: session.size, labels: session.payload.labels.clone() });
        }
        Err(_) if busy => {
            return session
                .return_to_prepared(now, session.payload.prepare_ms)
                .map(|()| Final::Busy);
        }
        Err(Fault::Interrupted) => unreachable!("only a session's end interrupts its transfer"),
        Err(Fault::Mismatch(failure)) => (Reason::VerifyFailed, failure),
        Err(Fault::Unanswered(failure) | Fault::Failed(failure)) => (Reason::WireFailed, failure),
    };
    end(session, reason);
    Err(session.payload.failure.insert(failure.with_status(Status::Wire)).clone())
}

fn ended_meanwhile(session: &mut Live) -> Result<Final> {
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
