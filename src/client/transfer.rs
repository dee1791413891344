//! One transfer: the values for PREPARE and READY, the write, and the check of its completion.

use std::sync::Arc;

use super::Client;
use super::receivers::RailReceiver;
use crate::base::{Moment, Op, Psn, Qpn, Result, Status, bail, error};
use crate::device::Remote;
use crate::engine::{
    Address, Interrupt, PooledQp, Route, SessionQp, WaitMode, WriteFailure, block_until,
};
use crate::memory::Range;
use crate::session::Run;
use crate::wire::Token;

/// How long a PUT that the server has confirmed waits for its acknowledgement, so that its queue
/// pair can be used again.
const ACK_WAIT_MS: u64 = 20;

/// The values for PREPARE, and once connected for READY.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Our address.
    pub token: Token,
    /// Our queue pair. Connecting may change it, so READY's value is read afterwards.
    pub qpn: Qpn,
    /// The PSN of our first packet.
    pub psn: Psn,
    /// Our secret, and the write's immediate.
    pub cookie: u32,
    /// Where a GET is written.
    pub buffer: Option<Remote>,
}

/// The server's reply to PREPARE.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// Its address.
    pub token: Token,
    /// Its queue pair.
    pub qpn: Qpn,
    /// The PSN of its first packet.
    pub psn: Psn,
    /// Where a PUT is written.
    pub staging: Option<Remote>,
}

/// The server's reply to READY.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    /// The bytes that it says were moved.
    pub bytes: u64,
    /// The cookie that it echoed.
    pub cookie: u32,
    /// The CRC-64/NVME of those bytes, if it sent one.
    pub checksum: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Begun,
    Connected,
    Over,
}

/// A GET or a PUT. Once it has finished, failed or been dropped, nothing touches its bytes.
pub struct Transfer {
    qp: PooledQp,
    route: Route,
    /// For a GET.
    receiver: Option<RailReceiver>,
    op: Op,
    range: Range,
    offer: Offer,
    step: Step,
    /// A GET may have fewer bytes than were asked for, as at an object's end.
    pub may_be_short: bool,
    client: Arc<Client>,
}

impl Client {
    /// Starts a transfer of `size` bytes at `offset` in the region.
    pub fn begin(self: &Arc<Self>, op: Op, offset: u64, size: u64) -> Result<Transfer> {
        let range = Range::new(&self.region, offset, size)?;
        let route = self.engine.route(*self.server.read())?;
        let most = match op {
            Op::Get => i32::MAX as u32,
            Op::Put => route.max_message.min(i32::MAX as u32),
        };
        if !(1..=most.into()).contains(&size) {
            bail!(Arg, "a {} on {} takes 1 to {most} bytes, not {size}", op.name(), route.rail);
        }
        let packets = if op == Op::Put { route.path.mtu.packets(size) } else { 1 };
        let receiver = match op {
            Op::Get => Some(self.receivers.on(&route.rail, &self.region, &self.engine)?),
            Op::Put => None,
        };
        let pool = receiver.as_ref().map_or(&route.senders, |receiver| &receiver.qps);
        let take = || pool.take(None, |qp| qp.reserve_and_draw(None, packets));
        let (qp, psn) = self.engine.with_room(take)?;
        let buffer = receiver.as_ref().map(|receiver| receiver.mr.remote(offset));
        let mut token = route.token(qp.number());
        if let Some(Remote { addr, rkey }) = buffer {
            (token.addr, token.rkey, token.len) = (addr, rkey, size);
        }
        let cookie = self.engine.runtime.random.nonzero(u32::MAX);
        let offer = Offer { token, qpn: qp.number(), psn, cookie, buffer };
        Ok(Transfer {
            qp,
            route,
            receiver,
            op,
            range,
            offer,
            step: Step::Begun,
            may_be_short: false,
            client: self.clone(),
        })
    }
}

impl Transfer {
    /// What to tell the server.
    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    /// Pairs with the server. A GET can then be written to us, and a PUT's write is on its way.
    pub fn connect(&mut self, answer: &Answer) -> Result<()> {
        self.require(Step::Begun)?;
        self.route.aim(Address::of(&answer.token).unwrap_or(self.route.local))?;
        let connected = match (self.op, answer.staging) {
            (Op::Get, _) => self.expect(answer),
            (Op::Put, Some(staging)) => self.send(answer, staging),
            (Op::Put, None) => bail!(Arg, "the reply to a PUT has no staging address and rkey"),
        };
        self.step = Step::Connected;
        connected
            .map_err(|failure| failure.with_status(Status::Wire))
            .inspect_err(|_| self.end(false))
    }

    /// Checks the server's receipt. A GET also waits until `deadline` for its own completion.
    /// Device memory is not compared with the checksum, since the CPU cannot read it.
    pub fn finish(&mut self, receipt: &Receipt, deadline: Moment) -> Result<()> {
        self.require(Step::Connected)?;
        let (deadline, never) = (self.wait_limit(deadline), Interrupt::default());
        let waited = self.check_receipt(receipt).and_then(|()| {
            let completed = block_until(deadline, self.completion(WaitMode::Spin, &never));
            self.check_completion(receipt, completed.unwrap_or(Err(WriteFailure::Interrupted)))
        });
        self.conclude(receipt, waited)
    }

    /// As [`Self::finish`], but `done` gets the result on a worker, once the transfer is gone.
    /// Raising `interrupt` ends its wait.
    pub(crate) fn start_finish(
        mut self,
        (receipt, deadline): (Receipt, Moment),
        interrupt: Arc<Interrupt>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let (runtime, on_time) = (self.client.engine.runtime.clone(), interrupt.clone());
        let timer = runtime.timer(move || on_time.raise());
        runtime.start_inline(None, async move {
            let mode = WaitMode::Inline.leave_loop().await;
            let mut waited = self.check_receipt(&receipt);
            if waited.is_ok() {
                timer.fire_by(self.wait_limit(deadline));
                let completed = self.completion(mode, &interrupt).await;
                waited = self.check_completion(&receipt, completed);
            }
            let result = self.conclude(&receipt, waited);
            drop((timer, self));
            done(result);
        });
    }

    /// Refuses a transfer that is not waiting for the server's receipt.
    pub(crate) fn check_connected(&self) -> Result<()> {
        self.require(Step::Connected)
    }

    fn conclude(&mut self, receipt: &Receipt, verified: Result<()>) -> Result<()> {
        self.end(verified.is_ok());
        verified?;
        let moved = Range::new(self.range.region(), self.range.offset(), receipt.bytes)?;
        match receipt.checksum.filter(|_| moved.region().area().is_on_host()) {
            Some(sent) if moved.checksum()? != sent => {
                bail!(Wire, "the bytes do not match the server's checksum {sent:016x}")
            }
            _ => Ok(()),
        }
    }

    fn require(&self, step: Step) -> Result<()> {
        if self.step != step {
            bail!(State, "the transfer is {:?}, not {step:?}", self.step);
        }
        Ok(())
    }

    /// Only now are the server's address and PSN known. If the queue pair does not suit that
    /// address, or the PSN is retired on it, another is taken, and READY names that one.
    fn fit_qp(&mut self, ours: Run, theirs: Option<Run>) -> Result<()> {
        let reserve_theirs = |qp: &mut SessionQp| theirs.map_or(Ok(true), |run| qp.reserve(run));
        if self.qp.suits(&self.route) && reserve_theirs(&mut self.qp)? {
            return Ok(());
        }
        let pool = self.receiver.as_ref().map_or(&self.route.senders, |receiver| &receiver.qps);
        let fit = |qp: &mut SessionQp| Ok((reserve_theirs(qp)? && qp.reserve(ours)?).then_some(()));
        (self.qp, ()) = pool.take(Some(&self.route), fit)?;
        self.offer.qpn = self.qp.number();
        Ok(())
    }

    fn data_run(&self, first: Psn) -> Run {
        let size = self.range.size();
        let count = match self.op {
            Op::Get => self.route.max_stream_packets(size as u32),
            Op::Put => self.route.path.mtu.packets(size),
        };
        Run { first, count }
    }

    fn expect(&mut self, answer: &Answer) -> Result<()> {
        self.fit_qp(Run { first: self.offer.psn, count: 1 }, Some(self.data_run(answer.psn)))?;
        self.qp.pair(&self.route, answer.qpn, answer.psn)
    }

    fn send(&mut self, answer: &Answer, staging: Remote) -> Result<()> {
        self.fit_qp(self.data_run(self.offer.psn), None)?;
        let piece = self.range.sge(&self.route.rail.adapter.pd)?;
        self.qp.pair(&self.route, answer.qpn, answer.psn)?;
        self.qp.start_sending(self.offer.psn)?;
        self.qp.write(&[piece], staging, Some(self.offer.cookie))
    }

    fn check_receipt(&self, receipt: &Receipt) -> Result<()> {
        let size = self.range.size();
        let least = if self.may_be_short && self.op == Op::Get { 1 } else { size };
        if receipt.cookie != self.offer.cookie {
            bail!(Wire, "the server echoed another cookie");
        }
        if !(least..=size).contains(&receipt.bytes) {
            bail!(Short, "the server moved {} bytes, not {size}", receipt.bytes);
        }
        Ok(())
    }

    fn wait_limit(&self, deadline: Moment) -> Moment {
        if self.op == Op::Put { deadline.min(Moment::now().after(ACK_WAIT_MS)) } else { deadline }
    }

    /// Gives the length of a GET's last write.
    async fn completion(
        &mut self,
        mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<u32, WriteFailure> {
        match self.op {
            Op::Get => self.qp.received(self.offer.cookie, mode, interrupt).await,
            Op::Put => self.qp.written(mode, interrupt).await.map(|_| 0),
        }
    }

    fn check_completion(
        &mut self,
        receipt: &Receipt,
        completed: Result<u32, WriteFailure>,
    ) -> Result<()> {
        let (size, psn) = (receipt.bytes, self.offer.psn);
        let len = match completed {
            // The server has the bytes, whatever became of its acknowledgement.
            _ if self.op == Op::Put => return Ok(()),
            Ok(len) => u64::from(len),
            Err(WriteFailure::Interrupted) => {
                let mtu = self.route.path.mtu.bytes();
                bail!(Wire, "the write did not complete: is the server's MTU {mtu}, as ours is?")
            }
            Err(
                WriteFailure::Unanswered(it)
                | WriteFailure::Mismatch(it)
                | WriteFailure::Failed(it),
            ) => {
                return Err(it.with_status(Status::Wire));
            }
        };
        // A server that splits a GET puts the immediate on its last piece.
        if !(1..=size).contains(&len) {
            return Err(error!(Wire, "the server's last write had {len} bytes of {size}"));
        }
        if self.route.rail.adapter.traits.honours_access_flags {
            self.qp.seal(psn)
        } else {
            self.qp.stop()
        }
    }

    /// A queue pair that will not stop keeps the region from being deregistered.
    fn end(&mut self, has_succeeded: bool) {
        // A client is not told why a transfer failed. If its network is dead, it is just dropped.
        if std::mem::replace(&mut self.step, Step::Over) == Step::Connected {
            self.route.note_outcome(has_succeeded);
        }
        if !self.qp.is_quiet() && self.qp.stop().is_err() {
            self.qp.keep_until_stopped(Arc::new(self.range.clone()));
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.end(false);
    }
}
