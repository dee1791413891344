//! A lane is a queue pair and its completion queue, used for one transfer after another.

mod pool;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use pool::{LaneLease, LanePool};
pub use transfer::Fault;

use super::fabric::Booking;
use super::{Rail, Route, WatchedCq};
use crate::base::{Psn, Qpn, Result, bail};
use crate::device::{Access, Completions, Keepsake, Pd, Qp, QpShape, RecvWork, Transition};
use crate::session::Run;

/// More pieces make every work request larger, used or not.
const MOST_SGES: u32 = 16;
/// One request on each queue, with room to spare for providers that keep an entry free.
const CQ_DEPTH: u32 = 8;
/// Draws of our own PSN before a queue pair counts as used up.
const DRAWS: usize = 8;
/// New queue pairs tried before giving up on finding a number that is not retired.
const REPLACEMENTS: usize = 64;

/// Which end of a transfer's one write a lane is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It writes, and lets its peer do nothing.
    Sender,
    /// It lets its peer write, and always has a receive posted for the immediate.
    Receiver,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// In INIT.
    Unpaired,
    /// In RTR, with this peer.
    Paired(Qpn),
    /// In RTS, with no work outstanding: a sender between writes, or a sealed receiver.
    Settled,
    /// A write is outstanding.
    Writing,
    /// Something failed, and its state is not known.
    Failed,
}

/// A queue pair with the protocol's steps as methods.
pub struct Lane {
    qp: Qp,
    cq: WatchedCq,
    pd: Arc<Pd>,
    rail: Arc<Rail>,
    role: Role,
    stage: Stage,
    booking: Booking,
    /// Its number has hit the ring, or is sure to.
    worn: bool,
    /// This queue pair has carried no transfer, so any hit is on an earlier holder of its number.
    unused: bool,
}

impl Lane {
    /// Makes one, ready to pair. It is boxed because it changes hands often.
    pub fn new(rail: &Arc<Rail>, pd: &Arc<Pd>, role: Role) -> Result<Box<Self>> {
        let cq = WatchedCq::new(&rail.adapter, CQ_DEPTH)?;
        let mut lane = Self {
            qp: Qp::new(pd, cq.cq(), Self::shape(rail, role))?,
            cq,
            pd: pd.clone(),
            rail: rail.clone(),
            role,
            stage: Stage::Failed,
            booking: Booking::new(),
            worn: false,
            unused: true,
        };
        lane.initialise(Stage::Settled)?;
        Ok(Box::new(lane))
    }

    /// How many pieces of memory one of a sender's writes can gather.
    pub fn most_pieces(rail: &Rail) -> usize {
        Self::shape(rail, Role::Sender).send_sges as usize
    }

    /// The number by which a peer addresses it.
    pub fn number(&self) -> Qpn {
        self.qp.number()
    }

    /// Books PSNs that are settled already. False if this number has used any of them lately.
    pub fn book(&mut self, run: Run) -> Result<bool> {
        let booked = self.rail.adapter.retired.book(&mut self.booking, self.qp.number(), run);
        self.worn |= booked == Ok(false);
        booked
    }

    /// Books the peer's run, if it is known, and draws a PSN for `packets` of our own. `None`,
    /// with nothing booked, if that hits the ring.
    pub fn book_and_draw(&mut self, peer: Option<Run>, packets: u32) -> Result<Option<Psn>> {
        let drawn = match peer.map_or(Ok(true), |run| self.book(run)) {
            Ok(true) => self.draw(packets),
            refused => refused.map(|_| None),
        };
        if !matches!(drawn, Ok(Some(_))) {
            self.rail.adapter.retired.cancel(&mut self.booking);
        }
        drawn
    }

    /// Replaces its queue pair until `fit` accepts it.
    pub fn make_fit<T>(
        &mut self,
        mut fit: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        for _ in 0..REPLACEMENTS {
            if let Some(fitted) = fit(self)? {
                return Ok(fitted);
            }
            self.rail.adapter.retired.cancel(&mut self.booking);
            self.replace()?;
        }
        bail!(Limit, "{} keeps giving QP numbers that are retired for this PSN", self.rail)
    }

    /// A peer that always chooses the same PSN would hit the ring on every lane that it had used.
    /// So if this one repeats the last on the port, the queue pair is replaced after the transfer.
    pub fn note_peer_psn(&mut self, psn: Psn) {
        self.worn |= self.rail.last_peer_psn.swap(psn.get(), Relaxed) == psn.get();
    }

    /// Connects it to `peer`, unless it is waiting for that peer already. Pairing again keeps its
    /// number. This can block for a second while the peer's address is resolved.
    pub fn pair(&mut self, route: &Route, peer: Qpn, peer_psn: Psn) -> Result<()> {
        match self.stage {
            Stage::Paired(paired) if paired == peer => return Ok(()),
            Stage::Unpaired => self.unused = false,
            _ => self.reset()?,
        }
        // A refused transition leaves the queue pair in INIT, so the stage still holds.
        self.qp.modify(&route.ready_to_receive(peer, peer_psn, 0))?;
        self.stage = Stage::Paired(peer);
        Ok(())
    }

    /// Forgets its peer and any work, keeping its number and its booking.
    pub fn reset(&mut self) -> Result<()> {
        let left_in = std::mem::replace(&mut self.stage, Stage::Failed);
        self.qp.modify(&Transition::Reset)?;
        self.initialise(left_in)
    }

    /// Destroys its queue pair. After success it touches no memory.
    pub fn stop(&mut self) -> Result<()> {
        self.stage = Stage::Failed;
        self.retire();
        self.qp.destroy()
    }

    /// Whether it cannot touch memory, nor let its peer.
    pub fn is_quiet(&self) -> bool {
        match self.stage {
            Stage::Unpaired | Stage::Settled => true,
            Stage::Paired(_) => self.role == Role::Sender,
            Stage::Writing | Stage::Failed => self.qp.is_destroyed(),
        }
    }

    /// Holds `memory` until its queue pair has been destroyed, as it now must be.
    pub fn keep_until_stopped(&mut self, memory: Keepsake) {
        self.stage = Stage::Failed;
        self.qp.keep(memory);
    }

    /// Makes it ready for another transfer. After a failure, drop it.
    pub fn renew(&mut self) -> Result<()> {
        self.unused &= self.booking.is_empty();
        self.retire();
        match self.stage {
            Stage::Unpaired if !self.worn => Ok(()),
            Stage::Settled if !self.worn && self.rail.adapter.has_known_driver() => self.reset(),
            _ => self.replace(),
        }
    }

    fn shape(rail: &Rail, role: Role) -> QpShape {
        let most = rail.adapter.device.info().limits.sges.clamp(1, MOST_SGES);
        let send_sges = if role == Role::Sender { most } else { 1 };
        QpShape { send_depth: 1, recv_depth: 1, send_sges, recv_sges: 1, inline_bytes: 0 }
    }

    fn draw(&mut self, count: u32) -> Result<Option<Psn>> {
        let adapter = &self.rail.adapter;
        for _ in 0..DRAWS {
            let first = Psn::wrapping(adapter.runtime.random.nonzero(Psn::SPACE - 1));
            if adapter.retired.book(&mut self.booking, self.qp.number(), Run { first, count })? {
                return Ok(Some(first));
            }
        }
        self.worn = true;
        Ok(None)
    }

    fn retire(&mut self) {
        self.rail.adapter.retired.record(&mut self.booking, self.qp.number());
    }

    fn replace(&mut self) -> Result<()> {
        let left_in = self.stage;
        let is_ballast = self.unused && left_in == Stage::Unpaired;
        if !is_ballast {
            self.stop()?;
        }
        let new = Qp::new(&self.pd, self.cq.cq(), Self::shape(&self.rail, self.role))?;
        let mut old = std::mem::replace(&mut self.qp, new);
        (self.stage, self.worn, self.unused) = (Stage::Failed, false, true);
        if is_ballast {
            // In RESET it has no receive that could be flushed onto the queue it shares with us.
            old.modify(&Transition::Reset)?;
            self.rail.adapter.retired.hold_as_ballast(old);
        }
        self.initialise(left_in)
    }

    /// From RESET. Work that was outstanding may have left a completion, which not every provider
    /// removes by itself.
    fn initialise(&mut self, left_in: Stage) -> Result<()> {
        if left_in != Stage::Settled {
            self.cq.cq().poll(&mut Completions::new())?;
        }
        let receiver = self.role == Role::Receiver;
        self.qp.modify(&self.rail.init(if receiver {
            Access::REMOTE_WRITE
        } else {
            Access::NONE
        })?)?;
        if receiver {
            self.qp.post_recv(&[RecvWork { id: 0, scatter: &[] }])?;
        }
        self.stage = Stage::Unpaired;
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.retire();
    }
}
