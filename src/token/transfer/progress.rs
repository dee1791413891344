//! Posting a transfer's work, taking its completions, and waiting for them.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use arrayvec::ArrayVec;

use super::calls::CallKind;
use super::{Ending, Locked, TransferPhase, TransferShared, TransferState, Wait};
use crate::base::{Error, Moment, MutexGuard, Op, Result, Status, error};
use crate::device::{Completion, Completions, Payload, Remote, SendOp, SendWork, WorkStatus};
use crate::engine::WaitMode;
use crate::token::channel::DEPTH;
use crate::token::windows::WindowPlan;
use crate::token::{TokenEnd, TokenRequest};
use crate::wire::TokenWire;

/// Each completion can cost an interrupt, so within a call only one piece in this many has one.
const PIECES_FOR_A_COMPLETION: u64 = 4;

/// Why a channel can be used no more.
pub(super) struct ChannelFailure {
    pub cause: Error,
    /// The client never answered, or has disconnected.
    pub is_transport: bool,
}

impl From<Error> for ChannelFailure {
    fn from(cause: Error) -> Self {
        Self { cause: cause.with_status(Status::Wire), is_transport: false }
    }
}

struct OnCompletion(Weak<TransferShared>);

impl Wake for OnCompletion {
    fn wake(self: Arc<Self>) {
        let Some(transfer) = self.0.upgrade() else { return };
        // The lock's holder may be this very thread, registering the waker.
        if let Some(state) = transfer.state.try_lock() {
            return transfer.drive_and_unlock(state);
        }
        let runtime = transfer.service.fabric.runtime.clone();
        runtime.run_on_reactor(move || transfer.drive_and_unlock(transfer.state.lock()));
    }
}

impl TransferShared {
    pub(super) fn submit(
        self: &Arc<Self>,
        mut state: Locked,
        kind: CallKind,
        plan: WindowPlan,
        wait: Wait,
    ) -> Result<()> {
        if state.calls.pieces.is_empty() && matches!(state.phase, TransferPhase::Running(_)) {
            self.renew_deadline(&mut state);
        }
        plan.pieces.iter().for_each(|piece| state.coverage.add(piece));
        match wait {
            // A small object arrives sooner than the reactor could report it.
            Wait::StartIdle(on_done) if kind == CallKind::Finish && self.is_small_and_alone() => {
                let call = state.calls.push(kind, plan, Some(on_done));
                if self.spin(state, call, WaitMode::Inline).is_none() {
                    self.drive_and_unlock(self.state.lock());
                }
                Ok(())
            }
            Wait::Start(on_done) | Wait::StartIdle(on_done) => {
                state.calls.push(kind, plan, Some(on_done));
                self.drive_and_unlock(state);
                Ok(())
            }
            Wait::Block => {
                let call = state.calls.push(kind, plan, None);
                self.wait(state, call).or_else(|failure| {
                    if kind == CallKind::AwaitEnd { Ok(()) } else { Err(failure) }
                })
            }
        }
    }

    /// Among other transfers, waiting for each in turn would lose their overlap.
    fn is_small_and_alone(&self) -> bool {
        self.route.suits_inline(self.request.size) && self.route.rail.load() == 1
    }

    /// Polls for as long as `mode` allows, and gives the call's result if it has come.
    fn spin(self: &Arc<Self>, state: Locked, call: u64, mode: WaitMode) -> Option<Result<()>> {
        let mut held = Some(state);
        let spun = mode.spinner(&self.route.rail.adapter).poll(|| {
            let mut state = held.take().unwrap_or_else(|| self.state.lock());
            self.drive(&mut state, None);
            let (result, is_running) =
                (state.result(call), matches!(state.phase, TransferPhase::Running(_)));
            self.unlock(state);
            (result.is_some() || !is_running).then_some(result)
        });
        spun.flatten()
    }

    fn wait(self: &Arc<Self>, state: Locked, call: u64) -> Result<()> {
        if let Some(result) = self.spin(state, call, WaitMode::Spin) {
            return result;
        }
        self.drive_and_unlock(self.state.lock());
        let mut state = self.state.lock();
        loop {
            if let Some(result) = state.result(call) {
                return result;
            }
            state.sleepers += 1;
            state = self.changed.wait(state);
            state.sleepers -= 1;
        }
    }

    /// Does all that can be done, and has the reactor carry on from there.
    pub(super) fn drive_and_unlock(self: &Arc<Self>, mut state: Locked) {
        let waker = Waker::from(Arc::new(OnCompletion(Arc::downgrade(self))));
        self.drive(&mut state, Some(&waker));
        self.file_deadline(&mut state);
        self.unlock(state);
    }

    /// With a waker, it goes on until there is no completion left, and has that woken at the next.
    fn drive(self: &Arc<Self>, state: &mut TransferState, waker: Option<&Waker>) {
        while let TransferPhase::Running(_) = state.phase {
            let made_progress = self.post_and_poll(state, waker);
            if state.calls.end_those_done() {
                return self.complete(state);
            }
            match made_progress {
                Ok(true) => {}
                Ok(false) => return,
                Err(failure) => self.fail_channel(state, failure),
            }
        }
        if let TransferPhase::Ended(ending) = &state.phase {
            state.calls.fail_all(&ending.failure);
        }
    }

    fn post_and_poll(
        &self,
        state: &mut TransferState,
        waker: Option<&Waker>,
    ) -> Result<bool, ChannelFailure> {
        let (TransferPhase::Running(Some(channel)), calls) = (&mut state.phase, &mut state.calls)
        else {
            return Ok(false);
        };
        if calls.pieces.is_empty() {
            return Ok(false);
        }
        let posted = calls.posted;
        calls.posted = calls.pieces.len().min(DEPTH as usize);
        if calls.posted > posted {
            let (token, last, mut unsignalled) = (&self.request.token, calls.posted - 1, 0);
            let work = (posted..=last).map(|place| {
                let piece = &calls.pieces[place];
                let remote = Remote { addr: token.addr + piece.offset, rkey: token.rkey };
                let op = match self.request.op {
                    Op::Get => SendOp::Write { to: remote, immediate: None },
                    Op::Put => SendOp::Read { from: remote },
                };
                // Its id is how many pieces its completion stands for.
                let id = unsignalled + 1;
                let signalled = piece.ends_call || place == last || id == PIECES_FOR_A_COMPLETION;
                unsignalled = if signalled { 0 } else { id };
                SendWork { id, op, payload: Payload::Gather(&piece.local), signalled }
            });
            // Filled in place, since collecting would copy the whole array.
            let mut batch = ArrayVec::<_, { DEPTH as usize }>::new();
            batch.extend(work);
            channel.post(&batch)?;
        }

        // Asked first, so that work which completed before the client left still counts.
        let is_disconnected = channel.is_disconnected(waker);
        let (cq, mut done) = (channel.cq(), Completions::new());
        match waker
            .map(|it| cq.poll_or_sleep(&mut Context::from_waker(it), &mut done, WaitMode::Yield))
        {
            None => cq.cq().poll(&mut done)?,
            Some(Poll::Ready(polled)) => polled?,
            Some(Poll::Pending) => {}
        }
        if done.is_empty() && is_disconnected {
            let cause = error!(Wire, "the client at {} has disconnected", self.request.token.ip());
            return Err(ChannelFailure { cause, is_transport: true });
        }
        for completion in &done {
            if completion.status != WorkStatus::SUCCESS {
                return Err(self.failed_by(completion));
            }
            (0..completion.id).for_each(|_| calls.piece_done());
            state.may_redial = false;
        }
        if !done.is_empty() {
            self.renew_deadline(state);
        }
        Ok(!done.is_empty())
    }

    #[cold]
    fn failed_by(&self, done: &Completion) -> ChannelFailure {
        let (rail, token) = (&self.route.rail, &self.request.token);
        let verb = if self.request.op == Op::Get { "write to" } else { "read from" };
        let (wire, peer, why) =
            (token.wire().name(), token.ip(), rail.adapter.explain(done, self.route.path.mtu));
        let is_transport = done.status.ran_out_of_retries();
        let may_be_key = is_transport || done.status == WorkStatus::REMOTE_ACCESS;
        let key = if may_be_key && token.wire() == TokenWire::Dc {
            " Has it the same dc_key?"
        } else {
            ""
        };
        let cause = error!(Wire, "a {wire} {verb} {peer} on {rail} ended with {why}{key}");
        ChannelFailure { cause, is_transport }
    }

    pub(super) fn renew_deadline(&self, state: &mut TransferState) {
        state.deadline = Moment::now().after(self.request.timeout_ms).min(state.last_deadline);
    }

    /// A deadline that has only moved later stays filed as it is, and is filed again when it comes.
    pub(super) fn file_deadline(&self, state: &mut TransferState) {
        if state.is_waiting_for_client() && state.filed == Moment::NEVER {
            state.filed = state.deadline;
            self.service.deadlines.lock().insert(state.filed, self.id);
            self.service.expiry.run_by(state.filed);
        }
    }

    pub(in crate::token) fn check_deadline(self: &Arc<Self>, now: Moment) {
        let mut state = self.state.lock();
        state.filed = Moment::NEVER;
        // Completions that we were slow to take are not the client's fault.
        self.drive(&mut state, None);
        if state.is_waiting_for_client() && state.deadline <= now {
            let TokenRequest { token, timeout_ms, .. } = self.request;
            let (peer, mtu) = (token.ip(), self.route.path.mtu.bytes());
            let failure = error!(
                Wire,
                "{peer} did not answer within {timeout_ms} ms: is it there, with our MTU of {mtu}?"
            );
            self.end(&mut state, Ending::new(TokenEnd::TimedOut, failure));
        }
        self.drive_and_unlock(state);
    }

    /// Wakes the threads whose calls may have ended, and delivers results in order.
    pub(super) fn unlock(&self, mut state: Locked) {
        if state.is_ending() {
            self.account(&mut state);
        }
        if !state.calls.is_delivering {
            state.calls.is_delivering = true;
            while let Some((on_done, result)) = state.calls.undelivered.pop_front() {
                MutexGuard::unlocked(&mut state, || on_done(result));
            }
            state.calls.is_delivering = false;
        }
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }
}

impl TransferState {
    fn result(&self, call: u64) -> Option<Result<()>> {
        if call <= self.calls.succeeded {
            return Some(Ok(()));
        }
        (call <= self.calls.ended).then(|| self.check_not_ended())
    }

    fn is_waiting_for_client(&self) -> bool {
        match self.phase {
            TransferPhase::Connecting => true,
            TransferPhase::Running(_) => !self.calls.pieces.is_empty(),
            TransferPhase::Stopping(_) | TransferPhase::Ended(_) => false,
        }
    }
}
