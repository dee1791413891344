//! What moves a session's bytes: a route, a queue pair and memory.

use std::sync::Arc;

use super::get_path::GetPath;
use super::put_path::PutPath;
use super::session::Content;
use super::{Prepared, ServerShared};
use crate::base::{Op, Psn, Qpn, Result, SessionId};
use crate::device::{KeepAlive, Remote};
use crate::engine::{Interrupt, Route, WaitMode, WriteFailure};
use crate::memory::{Range, Tenant};
use crate::wire::Token;

/// What an admitted PREPARE needs.
pub struct Admitted {
    pub id: SessionId,
    pub tenant: Tenant,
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

pub enum DataPath {
    Get(GetPath),
    Put(PutPath),
}

pub struct Provisioned {
    pub data_path: Box<DataPath>,
    pub content: Content,
    pub reply: Prepared,
}

impl Admitted {
    pub fn reply(&self, qpn: Qpn, psn: Psn, staging: Option<Remote>) -> Prepared {
        Prepared { id: self.id, qpn, psn, staging, token: self.route.token(qpn) }
    }
}

impl ServerShared {
    pub(super) fn provision(
        &self,
        admitted: &Admitted,
        wait_mode: WaitMode,
    ) -> Result<Provisioned> {
        self.fabric.with_room(|| match admitted.op {
            Op::Get => GetPath::provision(self, admitted, wait_mode),
            Op::Put => PutPath::provision(self, admitted),
        })
    }
}

impl DataPath {
    /// After a GET's [`WriteFailure::Unanswered`] it can be run again. After any other fault, stop it.
    pub async fn run(
        &mut self,
        peer: Peer,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<(), WriteFailure> {
        let (moved, route) = match self {
            Self::Get(path) => (path.send(peer, wait_mode, interrupt).await, &path.route),
            Self::Put(path) => (path.receive(peer.qpn, wait_mode, interrupt).await, &path.route),
        };
        route.note_outcome(matches!(moved, Ok(()) | Err(WriteFailure::Mismatch(_))));
        moved
    }

    /// Stops the queue pair. If that fails, the pool keeps trying, and the memory stays with it.
    pub fn stop(&mut self) -> Result<()> {
        match self {
            Self::Get(get_path) => get_path.stop(),
            Self::Put(put_path) => put_path.stop(),
        }
    }

    /// Gives everything back to the pools, calling no verb. `end_guard` is held for as long as the
    /// gateway's own memory is.
    pub fn release(self, end_guard: Option<KeepAlive>) {
        if let Self::Get(get_path) = self {
            get_path.release(end_guard);
        }
    }
}
