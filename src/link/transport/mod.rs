//! The device objects of one end of a link.
//!
//! Our memory is registered in the adapter's shared domain, which no peer may reach. So each end
//! has a *requester* queue pair there, which sends packets, writes and reads. It is paired with the
//! peer's *responder*, which is in a domain of the link's own if anything is to be exposed. The
//! *rendezvous* pair carries messages' data into receives on the application's own buffers.

mod posting;

use std::sync::Arc;

use arrayvec::ArrayVec;
use posting::Chain;

use super::proto::{Pairing, RENDEZVOUS_DEPTH, SLOTS, WorkId};
use super::wire::{Endpoint, Packet};
use super::{LinkOptions, Terms};
use crate::base::{Psn, Result};
use crate::device::{
    Access, Driver, KeepAlive, Limits, Mr, Pd, QpShape, RecvWork, Sge, Transition,
};
use crate::engine::{LinkQp, Rail, Route, WatchedCq};
use crate::memory::Area;

const REQUESTER_DEPTH: u32 = 256 + SLOTS as u32;
/// More pieces or inline bytes make every work request larger, used or not.
const REQUESTER_SGES: u32 = 8;
const RENDEZVOUS_SGES: u32 = 16;
const INLINE_BYTES: u32 = 96;
/// Small enough that a heartbeat or a cancel never waits long behind one.
const MAX_REQUEST: u32 = 1 << 20;

/// Room for one direction's packets.
struct Slots {
    mr: Mr,
    area: Arc<Area>,
}

impl Slots {
    fn new(pd: &Arc<Pd>, access: Access) -> Result<Self> {
        let area = Area::map(Self::offset(SLOTS), pd.device().info().numa_node, None)?;
        Ok(Self { mr: Mr::new(pd, &area, access)?, area })
    }

    fn offset(slot: u8) -> usize {
        usize::from(slot) * Packet::MAX_BYTES
    }

    fn sge(&self, slot: u8, len: usize) -> Sge {
        self.mr.sge(Self::offset(slot) as u64, len as u32)
    }
}

/// Its queue pairs come first, so that they are destroyed first.
pub struct Transport {
    requester_qp: LinkQp,
    rendezvous_qp: LinkQp,
    responder_qp: LinkQp,
    outgoing: Slots,
    incoming: Slots,
    pub cq: WatchedCq,
    /// The link's own domain, if it may expose regions.
    pub domain: Option<Arc<Pd>>,
    requester_shape: QpShape,
    rendezvous_sges: usize,
    pub ours: Endpoint,
    route: Route,
    next_slot: u8,
    chain: Chain,
}

impl Transport {
    /// Makes everything, ready to be paired.
    pub fn new(route: Route, options: &LinkOptions) -> Result<Self> {
        let (rail, adapter) = (&route.rail, &route.rail.adapter);
        let (info, random) = (adapter.device.info(), &adapter.runtime.random);
        let [requester_shape, responder_shape, rendezvous_shape] =
            shapes(&info.limits, info.driver);
        let depths = [requester_shape, responder_shape, rendezvous_shape]
            .map(|it| it.send_depth + it.recv_depth);
        let cq = WatchedCq::new(adapter, depths.iter().sum())?;
        let domain = options.exposes.then(|| Pd::new(&adapter.device)).transpose()?;
        let responder_pd = domain.as_ref().unwrap_or(&adapter.pd);
        let make = |pd, shape, remote: bool| -> Result<LinkQp> {
            let access = Access { remote_read: remote, remote_write: remote, ..Access::NONE };
            let mut qp = LinkQp::new(adapter, pd, cq.cq(), shape)?;
            qp.modify(&rail.init(access)?).map(|()| qp)
        };
        let requester_qp = make(&adapter.pd, requester_shape, false)?;
        let responder_qp = make(responder_pd, responder_shape, options.exposes)?;
        let rendezvous_qp = make(&adapter.pd, rendezvous_shape, false)?;
        let depths = adapter.read_depths();
        let ours = Endpoint {
            nonce: u64::from_le_bytes(random.bytes()),
            address: route.local,
            qps: [requester_qp.number(), responder_qp.number(), rendezvous_qp.number()],
            psn: Psn::wrapping(random.nonzero(Psn::SPACE - 1)),
            mtu: route.path.mtu,
            reads_out: depths.reads_out,
            reads_in: if options.exposes { depths.reads_in } else { 0 },
            max_request: route.max_message.min(MAX_REQUEST),
            message_window: options.message_window,
            peer_timeout_ms: options.peer_timeout_ms,
            features: Endpoint::FEATURES,
        };
        let outgoing = Slots::new(&adapter.pd, Access::NONE)?;
        let incoming = Slots::new(responder_pd, Access::LOCAL)?;
        let rendezvous_sges = rendezvous_shape.send_sges as usize;
        let mut transport = Self {
            requester_qp,
            rendezvous_qp,
            responder_qp,
            outgoing,
            incoming,
            cq,
            domain,
            requester_shape,
            rendezvous_sges,
            ours,
            route,
            next_slot: 0,
            chain: Chain::default(),
        };
        transport.post_slots(SLOTS)?;
        Ok(transport)
    }

    pub fn rail(&self) -> &Arc<Rail> {
        &self.route.rail
    }

    /// Connects the queue pairs. This can block for a second while the peer's address is resolved.
    pub fn pair(&mut self, theirs: &Endpoint, sends_first: bool) -> Result<Pairing> {
        let ours = &self.ours;
        let terms = Terms {
            mtu: ours.mtu.min(theirs.mtu),
            read_depth: ours.reads_out.min(theirs.reads_in),
            max_request: ours.max_request.min(theirs.max_request),
            message_window: theirs.message_window,
        };
        self.route.aim(theirs.address)?;
        self.route.path.mtu = terms.mtu;
        let retries = LinkQp::retries(&self.rail().adapter, ours.peer_timeout_ms);
        let [their_requester, their_responder, their_rendezvous] = theirs.qps;
        for (qp, peer, reads_in, reads_out) in [
            (&mut self.requester_qp, their_responder, 0, terms.read_depth),
            (&mut self.responder_qp, their_requester, ours.reads_in.min(theirs.reads_out), 0),
            (&mut self.rendezvous_qp, their_rendezvous, 0, 0),
        ] {
            qp.modify(&self.route.ready_to_receive(peer, theirs.psn, reads_in))?;
            let psn = ours.psn;
            qp.modify(&Transition::ReadyToSend { psn, retries, reads_out, access: None })?;
        }
        let QpShape { send_depth, send_sges, .. } = self.requester_shape;
        let read_sges = self.rail().adapter.device.info().limits.read_sges;
        Ok(Pairing {
            terms,
            peer_timeout_ms: theirs.peer_timeout_ms,
            sends_first,
            send_depth,
            write_sges: send_sges as usize,
            read_sges: send_sges.min(read_sges.max(1)) as usize,
            rendezvous_sges: self.rendezvous_sges,
            port_name: self.rail().to_string(),
        })
    }

    /// Posts receives on the next `count` slots. They are used, and so freed, in turn.
    fn post_slots(&mut self, count: u8) -> Result<()> {
        let slots = (self.next_slot..self.next_slot + count).map(|slot| slot % SLOTS);
        let sges = slots.map(|slot| (slot, [self.incoming.sge(slot, Packet::MAX_BYTES)]));
        let sges: ArrayVec<_, { SLOTS as usize }> = sges.collect();
        let work =
            sges.iter().map(|(slot, scatter)| RecvWork { id: WorkId::Slot(*slot).get(), scatter });
        self.next_slot = (self.next_slot + count) % SLOTS;
        self.responder_qp.post_recv(&work.collect::<ArrayVec<_, { SLOTS as usize }>>())
    }

    /// Destroys everything. `kept` is held until the queue pairs are really gone.
    pub fn dismantle(mut self, kept: &KeepAlive) {
        for qp in [&mut self.requester_qp, &mut self.rendezvous_qp, &mut self.responder_qp] {
            qp.keep(kept.clone());
        }
    }
}

/// Of the requester, the responder and the rendezvous QP.
/// Some drivers refuse a queue of no entries.
fn shapes(limits: &Limits, driver: Driver) -> [QpShape; 3] {
    let least =
        QpShape { send_depth: 1, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
    let requester = QpShape {
        send_depth: REQUESTER_DEPTH.min(limits.queue_depth).max(2 * u32::from(SLOTS)),
        send_sges: limits.sges.clamp(1, REQUESTER_SGES),
        // No verb says how much a device can take inline.
        inline_bytes: if driver.traits().has_inline_sends { INLINE_BYTES } else { 0 },
        ..least
    };
    let (depth, sges) = (RENDEZVOUS_DEPTH as u32, limits.sges.clamp(1, RENDEZVOUS_SGES));
    let rendezvous =
        QpShape { send_depth: depth, recv_depth: depth, send_sges: sges, recv_sges: sges, ..least };
    [requester, QpShape { recv_depth: SLOTS.into(), ..least }, rendezvous]
}
