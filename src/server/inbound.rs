//! A PUT: the client writes into a buffer that only it can reach, which is then sealed.

use std::sync::Arc;

use super::Service;
use super::carrier::{Carrier, Order, Provisioned};
use super::entry::Content;
use crate::base::{Psn, Qpn, Result, error};
use crate::engine::{Exposure, Fault, Interrupt, Patience, Route, Staging};
use crate::session::Run;

pub struct Inbound {
    buffer: Staging,
    route: Arc<Route>,
    size: u32,
    cookie: u32,
    peer_psn: Psn,
    own_psn: Psn,
}

impl Inbound {
    pub fn provision(service: &Service, order: &Order) -> Result<Provisioned> {
        let Order { principal, size, cookie, peer_psn, ref route, .. } = *order;
        let mut buffer =
            service.staging.take(&route.rail, Exposure::OnePeer, size as usize, principal)?;
        let lane = buffer.lane();
        let run = Run { first: peer_psn, count: route.path.mtu.packets(size.into()) };
        let own_psn = lane.make_fit(|lane| lane.book_and_draw(Some(run), 1))?;
        lane.note_peer_psn(peer_psn);
        // A client may write as soon as it has sent READY, and a packet that came before we were
        // paired would cost it a retry timeout. If this fails, READY tries again and says why.
        if let Some(peer) = order.token.qpn {
            let _ = lane.pair(route, peer, peer_psn);
        }
        let reply = order.reply(lane.number(), own_psn, Some(buffer.mr().remote(0)));
        let content = Content::Staged(buffer.area().clone());
        let inbound = Self { buffer, route: route.clone(), size, cookie, peer_psn, own_psn };
        Ok(Provisioned { carrier: Box::new(Carrier::Put(inbound)), content, reply })
    }

    pub async fn receive(
        &mut self,
        peer: Qpn,
        patience: Patience,
        interrupt: &Interrupt,
    ) -> Result<(), Fault> {
        let lane = self.buffer.lane();
        lane.pair(&self.route, peer, self.peer_psn)?;
        let (len, size) = (lane.received(self.cookie, patience, interrupt).await?, self.size);
        if len != size {
            return Err(Fault::Mismatch(error!(Wire, "the client wrote {len} bytes, not {size}")));
        }
        Ok(self.buffer.seal(self.own_psn)?)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.buffer.lane().stop()
    }
}
