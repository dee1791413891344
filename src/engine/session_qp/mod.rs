//! A queue pair and its completion queue, used for one transfer after another.

mod pool;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use pool::{PooledQp, QpPool};
pub use transfer::WriteFailure;

use super::fabric::ReservedRuns;
use super::{Rail, Route, WatchedCq};
use crate::base::{Gid, Psn, Qpn, Result, bail};
use crate::device::{Access, Completions, KeepAlive, Mtu, Pd, Qp, QpShape, RecvWork, Transition};
use crate::memory::Tenant;
use crate::session::Run;

/// More pieces make every work request larger, used or not.
const MAX_SGES: u32 = 16;
/// A sender's writes at once. Small windows of a stream would otherwise each wait a round trip.
const MAX_WRITES: u32 = 8;
/// With room for a receive, and to spare for providers that keep an entry free.
const CQ_DEPTH: u32 = 2 * MAX_WRITES - 1;
/// Draws of our own PSN before a queue pair counts as used up.
const DRAWS: usize = 8;
/// New queue pairs tried before giving up on finding a number that is not retired.
const REPLACEMENTS: usize = 64;

/// Which end of a transfer's writes a queue pair is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QpRole {
    /// It writes, and lets its peer do nothing.
    Sender,
    /// It lets its peer write, and always has a receive posted for the immediate.
    Receiver,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QpStage {
    /// In INIT.
    Unpaired,
    /// In RTR, with this peer.
    Paired(Qpn),
    /// In RTS, with no work outstanding: a sender between writes, or a sealed receiver.
    Settled,
    /// This many writes are outstanding.
    Writing(usize),
    /// Something failed, and its state is not known.
    Failed,
}

/// A queue pair with the protocol's steps as methods.
pub struct SessionQp {
    qp: Qp,
    cq: WatchedCq,
    pd: Arc<Pd>,
    rail: Arc<Rail>,
    role: QpRole,
    stage: QpStage,
    /// That of its last pairing.
    mtu: Mtu,
    reserved: ReservedRuns,
    /// Its number has hit the ring, or is sure to.
    must_replace: bool,
    /// This queue pair has carried no transfer, so any hit is on an earlier holder of its number.
    unused: bool,
    /// Our GID and the peer's, if the driver has kept the route between them.
    cached_route: Option<(Gid, Gid)>,
}

impl SessionQp {
    /// Makes one, ready to pair. It is boxed because it changes hands often.
    pub fn new(rail: &Arc<Rail>, pd: &Arc<Pd>, role: QpRole) -> Result<Box<Self>> {
        let cq = WatchedCq::new(&rail.adapter, CQ_DEPTH)?;
        let mut qp = Self {
            qp: Qp::new(pd, cq.cq(), Self::shape(rail, role))?,
            cq,
            pd: pd.clone(),
            rail: rail.clone(),
            role,
            stage: QpStage::Failed,
            mtu: Mtu::MAX,
            reserved: ReservedRuns::new(),
            must_replace: false,
            unused: true,
            cached_route: None,
        };
        qp.initialise(QpStage::Settled)?;
        Ok(Box::new(qp))
    }

    /// How many pieces of memory one of a sender's writes can gather.
    pub(crate) fn max_pieces(rail: &Rail) -> usize {
        Self::shape(rail, QpRole::Sender).send_sges as usize
    }

    /// The number by which a peer addresses it.
    pub fn number(&self) -> Qpn {
        self.qp.number()
    }

    /// Whether it can be paired along `route`.
    pub(crate) fn suits(&self, route: &Route) -> bool {
        self.cached_route.is_none_or(|cached| cached == (route.local.gid, route.path.peer_gid))
    }

    /// Replaces its queue pair unless it [suits](Self::suits) `route`. Nothing may be reserved yet.
    pub(crate) fn adapt_to(&mut self, route: &Route) -> Result<()> {
        if self.suits(route) { Ok(()) } else { self.replace() }
    }

    /// Reserves a session's PSNs at `tenant`'s cost: the peer's run, and `packets` of our own, whose
    /// first it gives. `None`, with nothing reserved, if that hits the ring.
    pub(crate) fn reserve_for(
        &mut self,
        tenant: &Tenant,
        peer: Run,
        packets: u32,
    ) -> Result<Option<Psn>> {
        self.reserved.charge_to(tenant);
        self.reserve_and_draw(Some(peer), packets)
    }

    /// Reserves PSNs that are settled already. False if this number has used any of them lately.
    pub fn reserve(&mut self, run: Run) -> Result<bool> {
        let outcome = self.rail.adapter.retired.reserve(&mut self.reserved, self.qp.number(), run);
        self.must_replace |= outcome == Ok(false);
        outcome
    }

    /// Reserves the peer's run, if it is known, and draws a PSN for `packets` of our own. `None`,
    /// with nothing reserved, if that hits the ring.
    pub(crate) fn reserve_and_draw(
        &mut self,
        peer: Option<Run>,
        packets: u32,
    ) -> Result<Option<Psn>> {
        let drawn = match peer.map_or(Ok(true), |run| self.reserve(run)) {
            Ok(true) => self.draw(packets),
            refused => refused.map(|_| None),
        };
        if !matches!(drawn, Ok(Some(_))) {
            self.rail.adapter.retired.cancel(&mut self.reserved);
        }
        drawn
    }

    /// Replaces its queue pair until `fit` accepts it.
    pub(crate) fn make_fit<T>(
        &mut self,
        mut fit: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        for _ in 0..REPLACEMENTS {
            if let Some(fitted) = fit(self)? {
                return Ok(fitted);
            }
            self.rail.adapter.retired.cancel(&mut self.reserved);
            self.replace()?;
        }
        bail!(Limit, "{} keeps giving QP numbers that are retired for this PSN", self.rail)
    }

    /// A peer that always chooses the same PSN would hit the ring on every queue pair that it had used.
    /// So if this one repeats the last on the port, the queue pair is replaced after the transfer.
    pub(crate) fn note_peer_psn(&mut self, psn: Psn) {
        self.must_replace |= self.rail.last_peer_psn.swap(psn.get(), Relaxed) == psn.get();
    }

    /// Connects it to `peer`, unless it is waiting for that peer already. Pairing again keeps its
    /// number. This can block for a second while the peer's address is resolved.
    pub fn pair(&mut self, route: &Route, peer: Qpn, peer_psn: Psn) -> Result<()> {
        match self.stage {
            QpStage::Paired(paired) if paired == peer => return Ok(()),
            QpStage::Unpaired => self.unused = false,
            _ => self.reset()?,
        }
        // A refused transition leaves the queue pair in INIT, so the stage still holds.
        self.qp.modify(&route.ready_to_receive(peer, peer_psn, 0))?;
        (self.stage, self.mtu) = (QpStage::Paired(peer), route.path.mtu);
        if self.rail.adapter.traits.caches_route {
            self.cached_route = Some((route.local.gid, route.path.peer_gid));
        }
        Ok(())
    }

    /// Forgets its peer and any work, keeping its number and its reserved PSNs.
    pub fn reset(&mut self) -> Result<()> {
        let left_in = std::mem::replace(&mut self.stage, QpStage::Failed);
        self.qp.modify(&Transition::Reset)?;
        self.initialise(left_in)
    }

    /// Destroys its queue pair. After success it touches no memory.
    pub fn stop(&mut self) -> Result<()> {
        self.stage = QpStage::Failed;
        self.retire();
        self.qp.destroy()
    }

    /// Whether it cannot touch memory, nor let its peer.
    pub(crate) fn is_quiet(&self) -> bool {
        match self.stage {
            QpStage::Unpaired | QpStage::Settled => true,
            QpStage::Paired(_) => self.role == QpRole::Sender,
            QpStage::Writing(_) | QpStage::Failed => self.qp.is_destroyed(),
        }
    }

    /// Holds `memory` until its queue pair has been destroyed, as it now must be.
    pub(crate) fn keep_until_stopped(&mut self, memory: KeepAlive) {
        self.stage = QpStage::Failed;
        self.qp.keep(memory);
    }

    /// Makes it ready for another transfer. After a failure, drop it.
    pub(crate) fn renew(&mut self) -> Result<()> {
        self.unused &= self.reserved.is_empty();
        self.retire();
        match self.stage {
            QpStage::Unpaired if !self.must_replace => Ok(()),
            QpStage::Settled if !self.must_replace && self.rail.adapter.traits.reuses_qps => {
                self.reset()
            }
            _ => self.replace(),
        }
    }

    fn shape(rail: &Rail, role: QpRole) -> QpShape {
        let most = rail.adapter.device.info().limits.sges.clamp(1, MAX_SGES);
        let (send_depth, send_sges) =
            if role == QpRole::Sender { (MAX_WRITES, most) } else { (1, 1) };
        QpShape { send_depth, recv_depth: 1, send_sges, recv_sges: 1, inline_bytes: 0 }
    }

    fn draw(&mut self, count: u32) -> Result<Option<Psn>> {
        let adapter = &self.rail.adapter;
        for _ in 0..DRAWS {
            let first = Psn::wrapping(adapter.runtime.random.nonzero(Psn::SPACE - 1));
            if adapter.retired.reserve(
                &mut self.reserved,
                self.qp.number(),
                Run { first, count },
            )? {
                return Ok(Some(first));
            }
        }
        self.must_replace = true;
        Ok(None)
    }

    fn retire(&mut self) {
        self.rail.adapter.retired.record(&mut self.reserved, self.qp.number());
    }

    fn replace(&mut self) -> Result<()> {
        let left_in = self.stage;
        let is_held = self.unused && left_in == QpStage::Unpaired;
        if !is_held {
            self.stop()?;
        }
        let new = Qp::new(&self.pd, self.cq.cq(), Self::shape(&self.rail, self.role))?;
        let mut old = std::mem::replace(&mut self.qp, new);
        (self.stage, self.must_replace, self.unused) = (QpStage::Failed, false, true);
        self.cached_route = None;
        if is_held {
            // In RESET it has no receive that could be flushed onto the queue it shares with us.
            old.modify(&Transition::Reset)?;
            self.rail.adapter.retired.hold_qp(old);
        }
        self.initialise(left_in)
    }

    /// From RESET. Work that was outstanding may have left a completion, which not every provider
    /// removes by itself.
    fn initialise(&mut self, left_in: QpStage) -> Result<()> {
        if left_in != QpStage::Settled {
            self.cq.cq().poll(&mut Completions::new())?;
        }
        let receiver = self.role == QpRole::Receiver;
        self.qp.modify(&self.rail.init(if receiver {
            Access::REMOTE_WRITE
        } else {
            Access::NONE
        })?)?;
        if receiver {
            self.qp.post_recv(&[RecvWork { id: 0, scatter: &[] }])?;
        }
        self.stage = QpStage::Unpaired;
        Ok(())
    }
}

impl Drop for SessionQp {
    fn drop(&mut self) {
        self.retire();
    }
}
