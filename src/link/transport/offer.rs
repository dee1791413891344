//! The queue pairs of one end of a link on one port, until they are paired.

use super::Transport;
use crate::base::{Psn, Result};
use crate::device::{Access, Driver, KeepAlive, Limits, QpShape, Transition};
use crate::engine::{Fabric, LinkQp, Rail, Route, WatchedCq};
use crate::link::exposure::{Domain, Exposures};
use crate::link::multipath::PROBE_SLOTS;
use crate::link::proto::{Pairing, RENDEZVOUS_DEPTH, SLOTS};
use crate::link::wire::Endpoint;
use crate::link::{LinkOptions, Terms};

const REQUESTER_DEPTH: u32 = 256 + SLOTS as u32;
/// More pieces or inline bytes make every work request larger, used or not.
const REQUESTER_SGES: u32 = 8;
/// One of them is for a pad.
const RENDEZVOUS_SGES: u32 = 17;
const INLINE_BYTES: u32 = 96;
/// Small enough that a heartbeat or a cancel never waits long behind one.
const MAX_REQUEST: u32 = 1 << 20;

/// The queue pairs come first, so that they are destroyed first.
pub(super) struct Queues {
    pub requester_qp: LinkQp,
    pub rendezvous_qp: LinkQp,
    pub responder_qp: LinkQp,
    pub cq: WatchedCq,
    /// The link's or its group's own domain, if it may expose regions.
    pub domain: Option<Domain>,
    pub requester_shape: QpShape,
    rendezvous_shape: QpShape,
}

/// What a greeting says of one port. It pins no memory, since the peer may choose another.
pub(crate) struct Offer {
    queues: Queues,
    pub ours: Endpoint,
    route: Route,
}

impl Queues {
    fn new(
        rail: &Rail,
        options: &LinkOptions,
        exposures: Option<&Exposures>,
        poller: Option<usize>,
    ) -> Result<Self> {
        let (adapter, info) = (&rail.adapter, rail.adapter.device.info());
        let shapes = shapes(&info.limits, info.driver);
        let [requester_shape, responder_shape, rendezvous_shape] = shapes;
        let depth = shapes.iter().map(|it| it.send_depth + it.recv_depth).sum();
        let cq = WatchedCq::new(adapter, depth)?;
        if let Some(poller) = poller {
            cq.cq().set_poller(poller);
        }
        let exposes = options.may_expose();
        let make_domain =
            || exposures.map_or_else(|| Domain::new(0, adapter), |it| it.domain(adapter));
        let domain = exposes.then(make_domain).transpose()?;
        let responder_pd = domain.as_ref().map_or(&adapter.pd, |domain| &domain.pd);
        let make = |pd, shape, remote: bool| -> Result<LinkQp> {
            let access = Access { remote_read: remote, remote_write: remote, ..Access::NONE };
            let mut qp = LinkQp::new(adapter, pd, cq.cq(), shape)?;
            qp.modify(&rail.init(access)?).map(|()| qp)
        };
        let requester_qp = make(&adapter.pd, requester_shape, false)?;
        let responder_qp = make(responder_pd, responder_shape, exposes)?;
        let rendezvous_qp = make(&adapter.pd, rendezvous_shape, false)?;
        Ok(Self {
            requester_qp,
            rendezvous_qp,
            responder_qp,
            cq,
            domain,
            requester_shape,
            rendezvous_shape,
        })
    }

    /// Holds `kept` until the queue pairs are really gone.
    pub(super) fn keep(&mut self, kept: &KeepAlive) {
        for qp in [&mut self.requester_qp, &mut self.rendezvous_qp, &mut self.responder_qp] {
            qp.keep(kept.clone());
        }
    }
}

impl Offer {
    /// Its responder goes in a domain of `exposures`, or else in a new one. A link's first path
    /// names its event queue as the `poller`; later ones are meant to run beside it.
    pub(crate) fn new(
        fabric: &Fabric,
        route: Route,
        options: &LinkOptions,
        exposures: Option<&Exposures>,
        poller: Option<usize>,
    ) -> Result<Self> {
        let queues = fabric.with_room(|| Queues::new(&route.rail, options, exposures, poller))?;
        let (depths, random) = (route.rail.adapter.read_depths(), &fabric.runtime.random);
        let qps = [&queues.requester_qp, &queues.responder_qp, &queues.rendezvous_qp];
        let ours = Endpoint {
            nonce: u64::from_le_bytes(random.bytes()),
            address: route.local,
            qps: qps.map(|qp| qp.number()),
            psn: Psn::wrapping(random.nonzero(Psn::SPACE - 1)),
            mtu: route.path.mtu,
            reads_out: depths.reads_out,
            reads_in: if options.may_expose() { depths.reads_in } else { 0 },
            max_request: route.max_message.min(MAX_REQUEST),
            message_window: options.message_window,
            peer_timeout_ms: options.peer_timeout_ms,
            group: options.group.as_ref().map_or(0, |group| group.id),
            domain: queues.domain.as_ref().map_or(0, |domain| domain.id),
            ports: fabric.port_count().try_into().unwrap_or(u8::MAX),
            max_ports: options.max_ports as u8,
            qps_per_port: options.qps_per_port as u8,
            features: Endpoint::FEATURES,
        };
        Ok(Self { queues, ours, route })
    }

    /// Connects the queue pairs. This can block for a second while the peer's address is resolved.
    pub(crate) fn pair(
        self,
        fabric: &Fabric,
        theirs: &Endpoint,
        sends_first: bool,
        has_probes: bool,
    ) -> Result<(Box<Transport>, Pairing)> {
        let Self { queues, ours, mut route } = self;
        let terms = Terms {
            mtu: ours.mtu.min(theirs.mtu),
            read_depth: ours.reads_out.min(theirs.reads_in),
            max_request: ours.max_request.min(theirs.max_request),
            message_window: theirs.message_window,
        };
        route.aim(theirs.address)?;
        route.set_counted(true);
        route.path.mtu = terms.mtu;
        let mut transport = Box::new(Transport::new(fabric, queues, route, has_probes)?);
        let (pad, Transport { queues, route, .. }) = (transport.pad(), &mut *transport);
        let adapter = &route.rail.adapter;
        let retries = LinkQp::retries(adapter, ours.peer_timeout_ms);
        let [their_requester, their_responder, their_rendezvous] = theirs.qps;
        for (qp, peer, reads_in, reads_out) in [
            (&mut queues.requester_qp, their_responder, 0, terms.read_depth),
            (&mut queues.responder_qp, their_requester, ours.reads_in.min(theirs.reads_out), 0),
            (&mut queues.rendezvous_qp, their_rendezvous, 0, 0),
        ] {
            // This is where an address that cannot be resolved fails.
            let paired = qp.modify(&route.ready_to_receive(peer, theirs.psn, reads_in));
            paired.inspect_err(|_| route.note_outcome(false))?;
            let psn = ours.psn;
            qp.modify(&Transition::ReadyToSend { psn, retries, reads_out, access: None })?;
        }
        let QpShape { send_depth, send_sges, .. } = queues.requester_shape;
        let pairing = Pairing {
            terms,
            peer_timeout_ms: theirs.peer_timeout_ms,
            sends_first,
            send_depth,
            write_sges: send_sges as usize,
            read_sges: send_sges.min(adapter.device.info().limits.read_sges.max(1)) as usize,
            rendezvous_sges: queues.rendezvous_shape.send_sges as usize - 1,
            pad,
            resend_ms: LinkQp::resend_ms(adapter, retries),
            port_name: route.rail.to_string(),
        };
        Ok((transport, pairing))
    }

    /// Destroys it. `kept` is held until the queue pairs are really gone.
    pub(crate) fn dismantle(mut self, kept: &KeepAlive) {
        self.queues.keep(kept);
    }
}

/// Of the requester, the responder and the rendezvous QP.
/// Some drivers refuse a queue of no entries.
fn shapes(limits: &Limits, driver: Driver) -> [QpShape; 3] {
    let least =
        QpShape { send_depth: 1, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
    let requester = QpShape {
        send_depth: REQUESTER_DEPTH.min(limits.queue_depth).max(2 * u32::from(SLOTS)),
        recv_depth: PROBE_SLOTS.into(),
        send_sges: limits.sges.clamp(2, REQUESTER_SGES),
        // No verb says how much a device can take inline.
        inline_bytes: if driver.traits().has_inline_sends { INLINE_BYTES } else { 0 },
        ..least
    };
    let (depth, sges) = (RENDEZVOUS_DEPTH as u32, limits.sges.clamp(2, RENDEZVOUS_SGES));
    let rendezvous =
        QpShape { send_depth: depth, recv_depth: depth, send_sges: sges, recv_sges: sges, ..least };
    [requester, QpShape { recv_depth: SLOTS.into(), ..least }, rendezvous]
}
