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
        let mut was_refused = false;
        let connected = async {
            let mut id = cm.dial(&dial)?;
            agree(&mut *id, interrupt, &mut was_refused).await?;
            establish(&mut qp, &mut *id, rail, dial.reads_out).map(|()| id)
        };
        let connected = connected.await;
        // A refusal shows that the port works, and other clients on that host may depend on it.
        if connected.is_err() && !interrupt.is_raised() {
            route.note_outcome(was_refused);
        }
        Ok(Self { id: connected.map_err(unreachable)?, qp, cq, rail: rail.clone() })
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.id.events().is_closed() || self.rail.adapter.is_lost()
    }
}

async fn agree(id: &mut dyn CmId, interrupt: &Interrupt, was_refused: &mut bool) -> Result<()> {
    poll_fn(|context| {
        id.events().watch(context.waker());
        while let Some(event) = id.events().pop() {
            match event {
                CmEvent::Progress => id.advance()?,
                CmEvent::Agreed => return Poll::Ready(Ok(())),
                CmEvent::Refused(cause) => {
                    *was_refused = true;
                    return Poll::Ready(Err(cause));
                }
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
    qp.modify(&rail.init_agreed(&terms, Access::NONE)?)?;
    qp.modify(&Transition::ReadyToReceive { path, peer, psn, reads_in: 0, rnr_timer })?;
    qp.modify(&rail.ready_to_send(terms.send_psn, terms.reads_out.min(reads_out), None))?;
    id.establish()
}
