//! The device objects of one end of a link.
//!
//! Our memory is registered in the adapter's shared domain, which no peer may reach. So each end
//! has a *requester* queue pair there, which sends packets, writes and reads. It is paired with the
//! peer's *responder*, which is in a domain of the link's own if anything is to be exposed. The
//! *rendezvous* pair carries messages' data into receives on the application's own buffers.

mod offer;
mod paths;
mod posting;
mod probes;

use std::sync::Arc;

use arrayvec::ArrayVec;
pub(super) use offer::Offer;
use offer::Queues;
pub(crate) use paths::PathQueues;
pub(super) use paths::Paths;
use posting::Chain;

use super::exposure::Domain;
use super::multipath::PROBE_SLOTS;
use super::proto::{PAD_BYTES, SLOTS, WorkId};
use super::wire::Packet;
use crate::base::{Error, Result, error};
use crate::device::{Access, Completion, KeepAlive, Mr, Pd, RecvWork, Sge};
use crate::engine::{Fabric, Rail, Route, WatchedCq};
use crate::memory::Area;

/// Room for one direction's packets.
struct Slots {
    mr: Mr,
    area: Arc<Area>,
}

impl Slots {
    /// `extra` bytes follow the last slot.
    fn new(pd: &Arc<Pd>, extra: usize) -> Result<Self> {
        let area = Area::map(Self::offset(SLOTS) + extra, pd.device().info().numa_node, None)?;
        Ok(Self { mr: Mr::new(pd, &area, Access::LOCAL)?, area })
    }

    fn offset(slot: u8) -> usize {
        usize::from(slot) * Packet::MAX_BYTES
    }

    fn sge(&self, slot: u8, len: usize) -> Sge {
        self.mr.sge(Self::offset(slot) as u64, len as u32)
    }
}

/// Its queues come first, so that they are destroyed first.
pub(crate) struct Transport {
    queues: Queues,
    /// The pad follows them.
    outgoing: Slots,
    incoming: Slots,
    route: Route,
    has_heard_peer: bool,
    /// The completion that failed the link, if it was a flush and so names no cause.
    first_flush: Option<Completion>,
    next_slot: u8,
    chain: Chain,
}

impl Transport {
    /// Adds the slots, with a receive posted on each.
    fn new(fabric: &Fabric, queues: Queues, route: Route, has_probes: bool) -> Result<Self> {
        let shared_pd = &route.rail.adapter.pd;
        let responder_pd = queues.domain.as_ref().map_or(shared_pd, |domain| &domain.pd);
        let (sent_probe, received_probes) = if has_probes { probes::ROOM } else { (0, 0) };
        let mut transport = Self {
            outgoing: fabric
                .with_room(|| Slots::new(shared_pd, usize::from(PAD_BYTES) + received_probes))?,
            incoming: fabric.with_room(|| Slots::new(responder_pd, sent_probe))?,
            queues,
            route,
            has_heard_peer: false,
            first_flush: None,
            next_slot: 0,
            chain: Chain::default(),
        };
        transport.post_slots(SLOTS)?;
        if has_probes {
            (0..PROBE_SLOTS).try_for_each(|slot| transport.post_probe_slot(slot))?;
        }
        Ok(transport)
    }

    pub(super) fn rail(&self) -> &Arc<Rail> {
        &self.route.rail
    }

    pub(super) fn cq(&self) -> &WatchedCq {
        &self.queues.cq
    }

    /// The link's own domain, if it may expose regions.
    pub(super) fn domain(&self) -> Option<&Domain> {
        self.queues.domain.as_ref()
    }

    fn pad(&self) -> Sge {
        self.outgoing.sge(SLOTS, PAD_BYTES.into())
    }

    /// Has other ports preferred for this peer for a while.
    pub(crate) fn note_unreachable(&self) {
        self.route.note_outcome(false);
    }

    /// Why the link failed, if that first showed as a flush. It may block for 10 ms, since the
    /// event that has the cause can come later than the completion.
    pub(crate) fn explain_flush(&self) -> Option<Error> {
        let done = self.first_flush.as_ref()?;
        self.rail().adapter.await_qp_fault(done);
        Some(self.explain(done))
    }

    fn explain(&self, done: &Completion) -> Error {
        self.failed_with(self.rail().adapter.explain(done, self.route.path.mtu))
    }

    fn failed_with(&self, cause: impl std::fmt::Display) -> Error {
        error!(Wire, "work on {} ended with {cause}", self.rail())
    }

    /// Posts receives on the next `count` slots. They are used, and so freed, in turn.
    fn post_slots(&mut self, count: u8) -> Result<()> {
        let slots = (self.next_slot..self.next_slot + count).map(|slot| slot % SLOTS);
        let sges = slots.map(|slot| (slot, [self.incoming.sge(slot, Packet::MAX_BYTES)]));
        let sges: ArrayVec<_, { SLOTS as usize }> = sges.collect();
        let work =
            sges.iter().map(|(slot, scatter)| RecvWork { id: WorkId::Slot(*slot).get(), scatter });
        self.next_slot = (self.next_slot + count) % SLOTS;
        self.queues.responder_qp.post_recv(&work.collect::<ArrayVec<_, { SLOTS as usize }>>())
    }

    /// Destroys everything. `kept` is held until the queue pairs are really gone.
    pub(crate) fn dismantle(mut self, kept: &KeepAlive) {
        self.queues.keep(kept);
    }
}
