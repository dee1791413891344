//! What moves a session's bytes: a route, a queue pair and memory.

use std::sync::Arc;

use super::get_path::GetPath;
use super::put_path::PutPath;
use super::session::Content;
use super::{Prepared, ServerShared};
use crate::base::{Error, Op, Psn, Qpn, Result, SessionId, error};
use crate::device::{KeepAlive, Remote};
use crate::engine::{BufferKind, Interrupt, Route, StagingBuffer, WaitMode, WriteFailure};
use crate::memory::{Range, Tenant};
use crate::wire::Token;

/// Where a session's bytes come from.
pub(crate) enum ByteSource {
    Staged,
    Ranges(Arc<[Range]>),
    Streamed { buffer_len: u64 },
}

/// What an admitted PREPARE needs.
pub(crate) struct Admitted {
    pub id: SessionId,
    pub tenant: Tenant,
    pub op: Op,
    pub size: u32,
    pub cookie: u32,
    pub peer_psn: Psn,
    pub token: Token,
    pub route: Arc<Route>,
    pub source: ByteSource,
}

/// How a transfer waits.
pub(crate) struct Waiter<'a> {
    pub mode: WaitMode,
    pub interrupt: &'a Interrupt,
    /// Stops the client's timer, or starts it again.
    pub set_paused: &'a (dyn Fn(bool) + Sync),
}

impl Waiter<'_> {
    /// Awaits the gateway, with the client's timer stopped. `wait` gives `None` if it is
    /// interrupted.
    pub(crate) async fn for_gateway<T>(
        &self,
        wait: impl Future<Output = Option<T>>,
    ) -> Result<T, WriteFailure> {
        (self.set_paused)(true);
        let result = wait.await;
        (self.set_paused)(false);
        result.ok_or(WriteFailure::Interrupted)
    }
}

/// Never seen by a caller, since a worker then tries again.
#[cold]
pub(crate) fn would_block() -> Error {
    error!(Limit, "nothing is ready in the pool")
}

/// The client's end, as READY gives it.
#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub qpn: Qpn,
    pub buffer: Remote,
}

pub(crate) enum DataPath {
    Get(GetPath),
    Put(PutPath),
}

pub(crate) struct Provisioned {
    pub data_path: Box<DataPath>,
    pub content: Content,
    pub reply: Prepared,
}

impl ByteSource {
    /// The staging that a session of `size` bytes takes.
    pub(super) fn staged_bytes(&self, size: u64) -> u64 {
        match *self {
            Self::Staged => size,
            Self::Ranges(_) => 0,
            Self::Streamed { buffer_len } => buffer_len,
        }
    }
}

impl Admitted {
    /// Whether an event loop's thread may try to get its queue pair and buffer.
    pub(crate) fn is_quick(&self) -> bool {
        let may_pair = WaitMode::Inline.allows_control_verbs(&self.route.rail.adapter);
        match self.op {
            // The pool gives it only a buffer that needs little clearing.
            Op::Get => self.route.suits_inline(0),
            Op::Put => may_pair && self.route.suits_inline(self.size.into()),
        }
    }
    pub(super) fn reply(&self, qpn: Qpn, psn: Psn, staging: Option<Remote>) -> Prepared {
        Prepared { id: self.id, qpn, psn, staging, token: self.route.token(qpn) }
    }
}

impl ServerShared {
    pub(super) fn provision(
        &self,
        admitted: &Admitted,
        wait_mode: WaitMode,
    ) -> Result<Provisioned> {
        let attempt = || match admitted.op {
            Op::Get => GetPath::provision(self, admitted, wait_mode),
            Op::Put => PutPath::provision(self, admitted, wait_mode),
        };
        if wait_mode == WaitMode::Inline { attempt() } else { self.fabric.with_room(attempt) }
    }

    pub(super) fn take_staging(
        &self,
        Admitted { route, tenant, .. }: &Admitted,
        kind: BufferKind,
        len: u64,
        wait_mode: WaitMode,
    ) -> Result<StagingBuffer> {
        if wait_mode != WaitMode::Inline {
            return self.staging.take(&route.rail, kind, len as usize, tenant);
        }
        self.staging.take_if_ready(&route.rail, kind, len as usize, tenant)?.ok_or_else(would_block)
    }
}

impl DataPath {
    /// After a GET's [`WriteFailure::Unanswered`] it can be run again. After any other fault, stop it.
    pub(super) async fn run(&mut self, peer: Peer, waiter: Waiter<'_>) -> Result<(), WriteFailure> {
        let moved = match self {
            Self::Get(path) => path.send(peer, waiter).await,
            Self::Put(path) => path.receive(peer.qpn, waiter).await,
        };
        match (&moved, &*self) {
            // It was not waiting for the client, so this says nothing of the port.
            (Err(WriteFailure::Interrupted), Self::Get(path)) if !path.is_writing() => {}
            (Ok(()) | Err(WriteFailure::Mismatch(_)), _) => self.route().note_outcome(true),
            (Err(_), _) => self.route().note_outcome(false),
        }
        moved
    }

    pub(super) fn route(&self) -> &Route {
        match self {
            Self::Get(path) => &path.route,
            Self::Put(path) => &path.route,
        }
    }

    /// Stops the queue pair. If that fails, the pool keeps trying, and the memory stays with it.
    pub(super) fn stop(&mut self) -> Result<()> {
        match self {
            Self::Get(get_path) => get_path.stop(),
            Self::Put(put_path) => put_path.stop(),
        }
    }

    /// Gives everything back to the pools, calling no verb. `end_guard` is held for as long as the
    /// gateway's own memory is.
    pub(super) fn release(self, end_guard: Option<KeepAlive>) {
        if let Self::Get(get_path) = self {
            get_path.release(end_guard);
        }
    }
}
