//! A v3 client's listener. It posts nothing and polls nothing: it only accepts servers' calls.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::base::{Moment, Mutex, RateLimit, Result};
use crate::device::{Access, CmEvent, CmId, Cq, Pd, QpShape, Transition};
use crate::engine::{BackgroundJob, LinkQp, Rail};

/// Past this many, the oldest is closed. A server dials again if it was keeping that one.
const MAX_CALLERS: usize = 1024;

struct Caller {
    /// `None` until it has been accepted.
    qp: Option<LinkQp>,
    id: Box<dyn CmId>,
}

pub(crate) struct Acceptor {
    callers: Mutex<VecDeque<Caller>>,
    listener: Box<dyn CmId>,
    pd: Arc<Pd>,
    cq: Arc<Cq>,
    rail: Arc<Rail>,
    job: BackgroundJob,
    refusals_logged: RateLimit,
}

impl Acceptor {
    /// Listens on a free port. Its callers reach the remotely accessible regions of `pd`.
    pub(super) fn listen(
        rail: &Arc<Rail>,
        pd: &Arc<Pd>,
        address: IpAddr,
    ) -> Result<(Arc<Self>, SocketAddr)> {
        let (listener, port) = rail.adapter.cm()?.listen(address)?;
        // It is never armed, so its tag is never seen.
        let cq = Cq::new(&rail.adapter.device, 1, u64::MAX)?;
        let acceptor = Arc::new_cyclic(|acceptor| Self {
            callers: Mutex::default(),
            listener,
            pd: pd.clone(),
            cq,
            rail: rail.clone(),
            job: rail.adapter.runtime.background_job(acceptor, Self::serve),
            refusals_logged: RateLimit::default(),
        });
        acceptor.job.run_soon();
        Ok((acceptor, SocketAddr::new(address, port)))
    }

    fn serve(self: &Arc<Self>) -> Moment {
        let (waker, mut callers) = (self.job.waker(), self.callers.lock());
        self.listener.events().watch(&waker);
        while let Some(event) = self.listener.events().pop() {
            if let CmEvent::Caller(id) = event {
                callers.push_back(Caller { qp: None, id });
            }
        }
        let mut failures = Vec::new();
        callers.retain_mut(|caller| {
            caller.id.events().watch(&waker);
            let is_agreed = matches!(caller.id.events().pop(), Some(CmEvent::Agreed));
            if is_agreed && let Err(failure) = self.accept(caller) {
                failures.push(failure);
                return false;
            }
            !caller.id.events().is_closed()
        });
        let surplus = callers.len().saturating_sub(MAX_CALLERS);
        callers.drain(..surplus);
        drop(callers);
        for failure in failures {
            let line = format_args!("a server's call was refused: {failure}");
            self.rail.adapter.runtime.logger.error_within(&self.refusals_logged, line);
        }
        Moment::NEVER
    }

    /// A queue pair that only responds needs to go no further than RTR.
    fn accept(&self, caller: &mut Caller) -> Result<()> {
        let (adapter, terms) = (&self.rail.adapter, caller.id.terms()?);
        let shape =
            QpShape { send_depth: 1, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
        let qp = caller.qp.insert(LinkQp::new(adapter, &self.pd, &self.cq, shape)?);
        let reads_in = terms.reads_in.min(adapter.read_depths().reads_in);
        let (path, peer, psn, rnr_timer) =
            (terms.path, terms.peer, terms.receive_psn, adapter.config.rnr_timer);
        qp.modify(
            &self.rail.init_agreed(&terms, Access { remote_read: true, ..Access::REMOTE_WRITE })?,
        )?;
        qp.modify(&Transition::ReadyToReceive { path, peer, psn, reads_in, rnr_timer })?;
        caller.id.accept(qp.number(), reads_in)
    }
}
