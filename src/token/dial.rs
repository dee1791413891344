//! Dialling a v3 client through RDMA CM.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use super::channel::{DEPTH, read_depth};
use crate::base::{Result, Status, bail, error};
use crate::device::{Access, CmChannel, CmEvent, CmId, Dial, LinkLayer, QpShape, Transition};
use crate::engine::{Adapter, Interrupt, LinkQp, Rail, Route, WatchedCq};

/// A queue pair that is connected to a client, and lets that client do nothing.
pub(crate) struct RcConnection {
    /// First, so that it has stopped by the time that the client is told.
    pub qp: LinkQp,
    pub cq: WatchedCq,
    pub id: Box<dyn CmId>,
    pub rail: Arc<Rail>,
}

pub(crate) fn connection_manager(adapter: &Arc<Adapter>) -> Result<&dyn CmChannel> {
    adapter.cm().map_err(|failure| failure.with_status(Status::Declined))
}

impl RcConnection {
    /// Holds no thread while it waits for the client.
    pub(super) async fn dial(route: &Route, to: SocketAddr, interrupt: &Interrupt) -> Result<Self> {
        let (rail, adapter) = (&route.rail, &route.rail.adapter);
        let (cm, config) = (connection_manager(adapter)?, &adapter.config);
        let cq = WatchedCq::new(adapter, DEPTH + 1)?;
        let shape = QpShape {
            send_depth: DEPTH,
            recv_depth: 1,
            send_sges: 1,
            recv_sges: 1,
            inline_bytes: 0,
        };
        let mut qp = LinkQp::new(adapter, &adapter.pd, cq.cq(), shape)?;
        // On InfiniBand a GID is not an IP address.
        let is_ethernet = rail.info().link_layer == LinkLayer::Ethernet;
        let dial = Dial {
            from: is_ethernet.then(|| route.local.gid.ip()),
            to,
            qpn: qp.number(),
            reads_out: read_depth(adapter),
            retries: config.retries,
            traffic_class: config.traffic_class,
        };
        // From here on the client can cause a failure, so none counts as a lack of room.
        let unreachable = |cause| error!(Wire, "cannot dial {to}: {cause}");
        let mut id = cm.dial(&dial).map_err(unreachable)?;
        agree(&mut *id, interrupt).await.map_err(unreachable)?;
        establish(&mut qp, &mut *id, rail, dial.reads_out).map_err(unreachable)?;
        Ok(Self { qp, cq, id, rail: rail.clone() })
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.id.events().is_closed() || self.rail.adapter.is_lost()
    }
}

async fn agree(id: &mut dyn CmId, interrupt: &Interrupt) -> Result<()> {
    poll_fn(|context| {
        id.events().watch(context.waker());
        while let Some(event) = id.events().pop() {
            match event {
                CmEvent::Progress => id.advance()?,
                CmEvent::Agreed => return Poll::Ready(Ok(())),
                CmEvent::Closed(cause) => return Poll::Ready(Err(cause)),
                CmEvent::Caller(_) => {}
            }
        }
        interrupt.poll(context).map(|()| Err(error!(Stale, "the transfer has ended")))
    })
    .await
}

fn establish(qp: &mut LinkQp, id: &mut dyn CmId, rail: &Rail, reads_out: u8) -> Result<()> {
    let terms = id.terms()?;
    if terms.path.port != rail.port {
        bail!(Wire, "the routing table reaches it through another port than {rail}");
    }
    let (path, peer, psn) = (terms.path, terms.peer, terms.receive_psn);
    let rnr_timer = rail.adapter.config.rnr_timer;
    qp.modify(&rail.init(Access::NONE)?)?;
    qp.modify(&Transition::ReadyToReceive { path, peer, psn, reads_in: 0, rnr_timer })?;
    qp.modify(&rail.ready_to_send(terms.send_psn, terms.reads_out.min(reads_out), None))?;
    id.establish()
}
