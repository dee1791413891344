//! The device objects of one end of a link.
//!
//! Our memory is registered in the adapter's shared domain, which no peer may reach. So each end
//! has an *outlet* there, which sends packets, writes and reads, paired with the peer's *inlet*,
//! which sits in a domain of the link's own if anything is to be exposed. The *bulk* pair carries
//! rendezvous data into receives that are posted on the application's own buffers.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::wire::{Endpoint, Packet};
use super::{Buffers, LinkOptions, Terms};
use crate::base::{Psn, Result};
use crate::device::{Access, Driver, KeepAlive, Limits, Mr, Pd, QpShape, RecvWork, Sge};
use crate::engine::{LinkQp, Rail, Route, WatchedCq};
use crate::memory::Area;

/// Packets that can be on their way in each direction.
pub const SLOTS: u8 = 32;
/// Rendezvous requests that can be outstanding in each direction.
pub const BULK_DEPTH: usize = 32;
const OUTLET_DEPTH: u32 = 256 + SLOTS as u32;
/// More pieces or inline bytes make every work request larger, used or not.
const OUTLET_SGES: u32 = 8;
const BULK_SGES: u32 = 16;
pub const INLINE_BYTES: u32 = 96;
/// Small enough that a heartbeat or a cancel never waits long behind one.
const MAX_REQUEST: u32 = 1 << 20;

/// What a work request is for, as its id says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkId {
    /// The outlet's request with this sequence number.
    Outlet(u64),
    /// The receive on this slot.
    Slot(u8),
    BulkSend,
    BulkReceive,
}

impl WorkId {
    pub fn get(self) -> u64 {
        match self {
            Self::Outlet(sequence) => sequence << 2,
            Self::Slot(slot) => u64::from(slot) << 2 | 1,
            Self::BulkSend => 2,
            Self::BulkReceive => 3,
        }
    }

    pub fn of(id: u64) -> Self {
        [Self::Outlet(id >> 2), Self::Slot((id >> 2) as u8), Self::BulkSend, Self::BulkReceive]
            [id as usize % 4]
    }
}

/// Room for one direction's packets.
pub struct Slots {
    mr: Mr,
    pub area: Arc<Area>,
}

impl Slots {
    fn new(pd: &Arc<Pd>, access: Access) -> Result<Self> {
        let area = Area::map(Self::offset(SLOTS), pd.device().info().numa_node, None)?;
        Ok(Self { mr: Mr::new(pd, &area, access)?, area })
    }

    pub fn offset(slot: u8) -> usize {
        usize::from(slot) * Packet::MAX_BYTES
    }

    pub fn sge(&self, slot: u8, len: usize) -> Sge {
        self.mr.sge(Self::offset(slot) as u64, len as u32)
    }
}

/// Its queue pairs come first, so that they are destroyed first.
pub struct Transport {
    pub outlet: LinkQp,
    pub bulk: LinkQp,
    inlet: LinkQp,
    pub outgoing: Slots,
    pub incoming: Slots,
    pub cq: WatchedCq,
    /// The link's own domain, if it may expose regions.
    pub domain: Option<Arc<Pd>>,
    pub outlet_shape: QpShape,
    pub bulk_sges: usize,
    pub ours: Endpoint,
    route: Route,
    next_slot: u8,
}

impl Transport {
    /// Makes everything, ready to be paired.
    pub fn new(route: Route, options: &LinkOptions) -> Result<Self> {
        let (rail, adapter) = (&route.rail, &route.rail.adapter);
        let (info, random) = (adapter.device.info(), &adapter.runtime.random);
        let [outlet_shape, inlet_shape, bulk_shape] = shapes(&info.limits, info.driver);
        let depths =
            [outlet_shape, inlet_shape, bulk_shape].map(|it| it.send_depth + it.recv_depth);
        let cq = WatchedCq::new(adapter, depths.iter().sum())?;
        let domain = options.exposes.then(|| Pd::new(&adapter.device)).transpose()?;
        let inlet_pd = domain.as_ref().unwrap_or(&adapter.pd);
        let make = |pd, shape, remote: bool| -> Result<LinkQp> {
            let access = Access { remote_read: remote, remote_write: remote, ..Access::NONE };
            let mut qp = LinkQp::new(adapter, pd, cq.cq(), shape)?;
            qp.modify(&rail.init(access)?).map(|()| qp)
        };
        let outlet = make(&adapter.pd, outlet_shape, false)?;
        let inlet = make(inlet_pd, inlet_shape, options.exposes)?;
        let bulk = make(&adapter.pd, bulk_shape, false)?;
        let depths = adapter.read_depths();
        let ours = Endpoint {
            nonce: u64::from_le_bytes(random.bytes()),
            address: route.local,
            qps: [outlet.number(), inlet.number(), bulk.number()],
            psn: Psn::wrapping(random.nonzero(Psn::SPACE - 1)),
            mtu: route.path.mtu,
            reads_out: depths.reads_out,
            reads_in: if options.exposes { depths.reads_in } else { 0 },
            max_request: route.max_message.min(MAX_REQUEST),
            message_window: options.message_window,
            peer_timeout_ms: options.peer_timeout_ms,
        };
        let outgoing = Slots::new(&adapter.pd, Access::NONE)?;
        let incoming = Slots::new(inlet_pd, Access::LOCAL)?;
        let bulk_sges = bulk_shape.send_sges as usize;
        let mut transport = Self {
            outlet,
            bulk,
            inlet,
            outgoing,
            incoming,
            cq,
            domain,
            outlet_shape,
            bulk_sges,
            ours,
            route,
            next_slot: 0,
        };
        transport.await_packets(SLOTS)?;
        Ok(transport)
    }

    pub fn rail(&self) -> &Arc<Rail> {
        &self.route.rail
    }

    /// Connects the queue pairs. This can block for a second while the peer's address is resolved.
    pub fn pair(&mut self, theirs: &Endpoint) -> Result<Terms> {
        let ours = &self.ours;
        let terms = Terms {
            mtu: ours.mtu.min(theirs.mtu),
            read_depth: ours.reads_out.min(theirs.reads_in),
            max_request: ours.max_request.min(theirs.max_request),
            message_window: theirs.message_window,
        };
        self.route.aim(theirs.address)?;
        self.route.path.mtu = terms.mtu;
        let [their_outlet, their_inlet, their_bulk] = theirs.qps;
        for (qp, peer, reads_in, reads_out) in [
            (&mut self.outlet, their_inlet, 0, terms.read_depth),
            (&mut self.inlet, their_outlet, ours.reads_in.min(theirs.reads_out), 0),
            (&mut self.bulk, their_bulk, 0, 0),
        ] {
            qp.modify(&self.route.ready_to_receive(peer, theirs.psn, reads_in))?;
            qp.modify(&self.route.rail.ready_to_send(ours.psn, reads_out, None))?;
        }
        Ok(terms)
    }

    /// Whether any part of `data` can be sent with one request on the bulk queue pair.
    pub fn can_gather(&self, data: &Buffers) -> bool {
        data.count() <= self.bulk_sges && data.are_registered(&self.rail().adapter.pd)
    }

    /// Posts receives on the next `count` slots. They are used, and so freed, in turn.
    pub fn await_packets(&mut self, count: u8) -> Result<()> {
        let slots = (self.next_slot..self.next_slot + count).map(|slot| slot % SLOTS);
        let sges = slots.map(|slot| (slot, [self.incoming.sge(slot, Packet::MAX_BYTES)]));
        let sges: ArrayVec<_, { SLOTS as usize }> = sges.collect();
        let work =
            sges.iter().map(|(slot, scatter)| RecvWork { id: WorkId::Slot(*slot).get(), scatter });
        self.next_slot = (self.next_slot + count) % SLOTS;
        self.inlet.post_recv(&work.collect::<ArrayVec<_, { SLOTS as usize }>>())
    }

    /// Destroys everything. `kept` is held until the queue pairs are really gone.
    pub fn dismantle(mut self, kept: &KeepAlive) {
        for qp in [&mut self.outlet, &mut self.bulk, &mut self.inlet] {
            qp.keep(kept.clone());
        }
    }
}

/// Of the outlet, the inlet and the bulk queue pair. Some drivers refuse a queue of no entries.
fn shapes(limits: &Limits, driver: Driver) -> [QpShape; 3] {
    let least =
        QpShape { send_depth: 1, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
    let outlet = QpShape {
        send_depth: OUTLET_DEPTH.min(limits.queue_depth).max(2 * u32::from(SLOTS)),
        send_sges: limits.sges.clamp(1, OUTLET_SGES),
        // No verb says how much a device can take inline.
        inline_bytes: if driver.traits().has_inline_sends { INLINE_BYTES } else { 0 },
        ..least
    };
    let (depth, sges) = (BULK_DEPTH as u32, limits.sges.clamp(1, BULK_SGES));
    let bulk =
        QpShape { send_depth: depth, recv_depth: depth, send_sges: sges, recv_sges: sges, ..least };
    [outlet, QpShape { recv_depth: SLOTS.into(), ..least }, bulk]
}
