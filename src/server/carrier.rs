//! What moves a session's bytes: a route, a lane and memory.

use std::sync::Arc;

use super::entry::Content;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::{Prepared, Service};
use crate::base::{Op, Principal, Psn, Qpn, Result, SessionId};
use crate::device::{Keepsake, Remote};
use crate::engine::{Fault, Interrupt, Patience, Route};
use crate::memory::Range;
use crate::wire::Token;

/// What an admitted PREPARE needs.
pub struct Order {
    pub id: SessionId,
    pub principal: Principal,
    pub op: Op,
    pub size: u32,
    pub cookie: u32,
    pub peer_psn: Psn,
    pub token: Token,
    pub route: Arc<Route>,
    pub source: Option<Arc<[Range]>>,
}

/// The client's end, as READY gives it.
#[derive(Clone, Copy)]
pub struct Peer {
    pub qpn: Qpn,
    pub buffer: Remote,
}

pub enum Carrier {
    Get(Outbound),
    Put(Inbound),
}

pub struct Provisioned {
    pub carrier: Box<Carrier>,
    pub content: Content,
    pub reply: Prepared,
}

impl Order {
    pub fn reply(&self, qpn: Qpn, psn: Psn, staging: Option<Remote>) -> Prepared {
        Prepared { id: self.id, qpn, psn, staging, token: self.route.token(qpn) }
    }
}

impl Service {
    pub(super) fn provision(&self, order: &Order, patience: Patience) -> Result<Provisioned> {
        self.fabric.with_room(|| match order.op {
            Op::Get => Outbound::provision(self, order, patience),
            Op::Put => Inbound::provision(self, order),
        })
    }
}

impl Carrier {
    /// After a GET's [`Fault::Unanswered`] it can be run again. After any other fault, stop it.
    pub async fn run(
        &mut self,
        peer: Peer,
        patience: Patience,
        interrupt: &Interrupt,
    ) -> Result<(), Fault> {
        match self {
            Self::Get(outbound) => outbound.send(peer, patience, interrupt).await,
            Self::Put(inbound) => inbound.receive(peer.qpn, patience, interrupt).await,
        }
    }

    /// Stops the queue pair. If that fails, the pool keeps trying, and the memory stays with it.
    pub fn stop(&mut self) -> Result<()> {
        match self {
            Self::Get(outbound) => outbound.stop(),
            Self::Put(inbound) => inbound.stop(),
        }
    }

    /// Gives everything back to the pools, calling no verb. `notice` is held for as long as the
    /// gateway's own memory is.
    pub fn release(self, notice: Option<Keepsake>) {
        if let Self::Get(outbound) = self {
            outbound.release(notice);
        }
    }
}
