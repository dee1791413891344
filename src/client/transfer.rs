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
    _client: Arc<Client>,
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
            _client: self.clone(),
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
        let verified = self.verify(receipt, deadline);
        self.end(verified.is_ok());
        verified?;
        match receipt.checksum.filter(|_| self.range.region().area().is_on_host()) {
            Some(sent) if self.range.checksum()? != sent => {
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

    /// Only now are the server's address and PSN known. If the queue pair does not suit the one, or
    /// the other hits the ring, it takes another for READY to name.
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
        Run { first, count: self.route.path.mtu.packets(self.range.size()) }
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

    fn verify(&mut self, receipt: &Receipt, deadline: Moment) -> Result<()> {
        let (size, Offer { cookie, psn, .. }) = (self.range.size(), self.offer);
        if receipt.cookie != cookie {
            bail!(Wire, "the server echoed another cookie");
        }
        if receipt.bytes != size {
            bail!(Short, "the server moved {} bytes, not {size}", receipt.bytes);
        }
        let (qp, never) = (&mut self.qp, &Interrupt::default());
        if self.op == Op::Put {
            // The server has the bytes, whatever became of its acknowledgement.
            let deadline = deadline.min(Moment::now().after(ACK_WAIT_MS));
            let _ = block_until(deadline, qp.written(WaitMode::Spin, never));
            return Ok(());
        }
        let completed = block_until(deadline, qp.received(cookie, WaitMode::Spin, never));
        let len = match completed.unwrap_or(Err(WriteFailure::Interrupted)) {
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
