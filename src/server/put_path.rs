//! A PUT: the client writes into a buffer that only it can reach, which is then sealed.

use std::sync::Arc;

use super::ServerShared;
use super::data_path::{Admitted, DataPath, Provisioned, Waiter};
use super::session::Content;
use crate::base::{Psn, Qpn, Result, error};
use crate::engine::{BufferKind, Route, StagingBuffer, WaitMode, WriteFailure};
use crate::session::Run;

pub(crate) struct PutPath {
    buffer: StagingBuffer,
    pub route: Arc<Route>,
    size: u32,
    cookie: u32,
    peer_psn: Psn,
    own_psn: Psn,
}

impl PutPath {
    pub(crate) fn provision(
        server: &ServerShared,
        admitted: &Admitted,
        wait_mode: WaitMode,
    ) -> Result<Provisioned> {
        let Admitted { ref tenant, size, cookie, peer_psn, ref route, .. } = *admitted;
        let mut buffer =
            server.take_staging(admitted, BufferKind::OnePeer, size.into(), wait_mode)?;
        let qp = buffer.qp();
        let run = Run { first: peer_psn, count: route.path.mtu.packets(size.into()) };
        qp.adapt_to(route)?;
        let own_psn = qp.make_fit(|qp| qp.reserve_for(tenant, run, 1))?;
        qp.note_peer_psn(peer_psn);
        // A client may write as soon as it has sent READY, and a packet that came before we were
        // paired would cost it a retry timeout. If this fails, READY tries again and says why.
        if let Some(peer) = admitted.token.qpn {
            let _ = qp.pair(route, peer, peer_psn);
        }
        let reply = admitted.reply(qp.number(), own_psn, Some(buffer.mr().remote(0)));
        let content = Content::Staged(buffer.area().clone());
        let put_path = Self { buffer, route: route.clone(), size, cookie, peer_psn, own_psn };
        Ok(Provisioned { data_path: Box::new(DataPath::Put(put_path)), content, reply })
    }

    pub(super) async fn receive(
        &mut self,
        peer: Qpn,
        waiter: Waiter<'_>,
    ) -> Result<(), WriteFailure> {
        let wait_mode = waiter.mode.for_control_verbs(&self.route.rail.adapter).await;
        let (qp, interrupt) = (self.buffer.qp(), waiter.interrupt);
        qp.pair(&self.route, peer, self.peer_psn)?;
        let (len, size) = (qp.received(self.cookie, wait_mode, interrupt).await?, self.size);
        if len != size {
            return Err(WriteFailure::Mismatch(error!(
                Wire,
                "the client wrote {len} bytes, not {size}"
            )));
        }
        Ok(self.buffer.seal(self.own_psn)?)
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        self.buffer.qp().stop()
    }
}
