//! One transfer: the values for PREPARE and READY, the write, and the check of its completion.

use std::sync::Arc;

use super::Client;
use crate::base::{Moment, Op, Psn, Qpn, Result, Status, bail, error};
use crate::device::Remote;
use crate::engine::{
    Address, Interrupt, PooledQp, QpPool, Route, SessionQp, WaitMode, WriteFailure, block_until,
};
use crate::memory::Range;
use crate::session::Run;
use crate::wire::{Checksum, Token};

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
    op: Op,
    range: Range,
    offer: Offer,
    step: Step,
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
        let pool = self.pool(op, &route)?;
        let take = || pool.take(|qp| qp.reserve_and_draw(None, packets));
        let (qp, psn) = self.engine.with_room(take)?;
        let buffer = (op == Op::Get).then(|| self.inlets[route.rail.index].mr.remote(offset));
        let mut token = route.token(qp.number());
        if let Some(Remote { addr, rkey }) = buffer {
            (token.addr, token.rkey, token.len) = (addr, rkey, size);
        }
        let cookie = self.engine.runtime.random.nonzero(u32::MAX);
        let offer = Offer { token, qpn: qp.number(), psn, cookie, buffer };
        Ok(Transfer { qp, route, op, range, offer, step: Step::Begun, client: self.clone() })
    }

    fn pool(&self, op: Op, route: &Route) -> Result<&Arc<QpPool>> {
        match (op, self.inlets.get(route.rail.index)) {
            (Op::Put, _) => Ok(&self.engine.senders[route.rail.index]),
            (Op::Get, Some(inlet)) => Ok(&inlet.qps),
            (Op::Get, None) => bail!(Arg, "a GET cannot land in a read-only region"),
        }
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
            .inspect_err(|_| self.abandon())
    }

    /// Checks the server's receipt, and waits until `deadline` for our own completion.
    pub fn finish(&mut self, receipt: &Receipt, deadline: Moment) -> Result<()> {
        self.require(Step::Connected)?;
        let verified = self.verify(receipt, deadline);
        self.abandon();
        verified?;
        match receipt.checksum {
            Some(sent) if self.range.read(Checksum::of)? != sent => {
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

    /// Only now is the server's PSN known. If it hits the ring, READY names another queue pair.
    fn expect(&mut self, answer: &Answer) -> Result<()> {
        let theirs =
            Run { first: answer.psn, count: self.route.path.mtu.packets(self.range.size()) };
        if !self.qp.reserve(theirs)? {
            let ours = Run { first: self.offer.psn, count: 1 };
            let fit =
                |qp: &mut SessionQp| Ok((qp.reserve(theirs)? && qp.reserve(ours)?).then_some(()));
            self.qp = self.client.pool(Op::Get, &self.route)?.take(fit)?.0;
            self.offer.qpn = self.qp.number();
        }
        self.qp.pair(&self.route, answer.qpn, answer.psn)
    }

    fn send(&mut self, answer: &Answer, staging: Remote) -> Result<()> {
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
        let completed = block_until(deadline, async {
            match self.op {
                Op::Put => qp.written(WaitMode::Spin, never).await.map(|()| size),
                Op::Get => qp.received(cookie, WaitMode::Spin, never).await.map(u64::from),
            }
        });
        let len = match completed.unwrap_or(Err(WriteFailure::Interrupted)) {
            Ok(len) => len,
            Err(WriteFailure::Interrupted) => {
                bail!(Wire, "the write did not complete: is the MTU the same?")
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
        match self.op {
            Op::Put => Ok(()),
            Op::Get if self.route.rail.adapter.has_known_driver() => self.qp.seal(psn),
            Op::Get => self.qp.stop(),
        }
    }

    /// A queue pair that will not stop keeps the region from being deregistered.
    fn abandon(&mut self) {
        self.step = Step::Over;
        if !self.qp.is_quiet() && self.qp.stop().is_err() {
            self.qp.keep_until_stopped(Arc::new(self.range.clone()));
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.abandon();
    }
}
