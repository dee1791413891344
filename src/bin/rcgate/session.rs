//! Both ends of a GET or a PUT, with the two exchanges that a real gateway carries over HTTP.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rcgate::base::{Moment, Op, Principal, Psn, Qpn, Rkey, SessionId};
use rcgate::client::{Answer, Client, Receipt};
use rcgate::device::Remote;
use rcgate::memory::Range;
use rcgate::server::{Final, ObjectVersion, Prepare, PrepareOptions, Ready, Server};
use rcgate::wire::Token;
use serde::{Deserialize, Serialize};

/// The bytes have moved by the time READY returns, so the client's completion is due at once.
const COMPLETION_MS: u64 = 10_000;

/// Tells the server to take the client's buffer from its token.
const BUFFER_FROM_TOKEN: Remote = Remote { addr: 0, rkey: Rkey(0) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    /// From the gateway's own region.
    Get,
    /// Copied to a staging buffer first.
    StagedGet,
    /// Into a staging buffer, which is not copied further.
    Put,
}

#[derive(Serialize, Deserialize)]
pub struct PrepareRequest {
    principal: u32,
    token: String,
    psn: u32,
    cookie: u32,
}

#[derive(Serialize, Deserialize)]
pub struct PrepareReply {
    token: String,
    qpn: u32,
    psn: u32,
    staging: Option<(u64, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct ReadyRequest {
    qpn: u32,
    wants_checksum: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ReadyReply {
    bytes: u64,
    cookie: u32,
    checksum: Option<u64>,
}

/// Carries PREPARE and READY: a [`ServerEnd`] itself, or a connection to one.
pub trait ControlPlane {
    fn prepare(&mut self, request: PrepareRequest) -> Result<PrepareReply>;
    fn ready(&mut self, request: ReadyRequest) -> Result<ReadyReply>;
}

/// The client's end, for one object again and again.
pub struct ClientEnd {
    pub client: Arc<Client>,
    pub kind: SessionKind,
    /// The start of the client's region.
    pub object: Range,
}

/// The gateway's end, for one session at a time.
pub struct ServerEnd {
    server: Arc<Server>,
    kind: SessionKind,
    size: u64,
    /// What a GET serves.
    object: Option<Range>,
    /// The object in ordinary memory, as a gateway that stages it would have it.
    to_stage: Vec<u8>,
    /// The session that awaits READY.
    open: Option<Ready>,
}

pub fn numbered_principal(number: u32) -> Principal {
    let mut principal = Principal([0; 32]);
    principal.0[..4].copy_from_slice(&number.to_le_bytes());
    principal
}

impl SessionKind {
    fn op(self) -> Op {
        if self == Self::Put { Op::Put } else { Op::Get }
    }
}

impl ClientEnd {
    /// Runs one session. With `verify`, it fails unless both ends then hold the same bytes.
    pub fn run(&self, gateway: &mut impl ControlPlane, principal: u32, verify: bool) -> Result<()> {
        let mut transfer = self.client.begin(self.kind.op(), 0, self.object.size())?;
        let offer = transfer.offer();
        let (token, psn, cookie) = (offer.token.to_string(), offer.psn.get(), offer.cookie);
        let reply = gateway.prepare(PrepareRequest { principal, token, psn, cookie })?;
        transfer.connect(&Answer {
            token: Token::parse(reply.token.as_bytes())?.unwrap_or_default(),
            qpn: Qpn::new(reply.qpn)?,
            psn: Psn::new(reply.psn)?,
            staging: reply.staging.map(|(addr, rkey)| Remote { addr, rkey: Rkey(rkey) }),
        })?;
        let request = ReadyRequest { qpn: transfer.offer().qpn.get(), wants_checksum: verify };
        let ReadyReply { bytes, cookie, checksum } = gateway.ready(request)?;
        if verify && checksum.is_none() {
            bail!("the server sent no checksum");
        }
        let receipt = Receipt { bytes, cookie, checksum };
        Ok(transfer.finish(&receipt, Moment::now().after(COMPLETION_MS))?)
    }
}

impl ServerEnd {
    pub fn for_puts(server: Arc<Server>, size: u64) -> Self {
        Self {
            server,
            kind: SessionKind::Put,
            size,
            object: None,
            to_stage: Vec::new(),
            open: None,
        }
    }

    pub fn for_gets(server: Arc<Server>, kind: SessionKind, object: Range) -> Self {
        Self {
            server,
            kind,
            size: object.size(),
            object: Some(object),
            to_stage: Vec::new(),
            open: None,
        }
    }

    fn finish(&self, id: Option<SessionId>) -> Result<()> {
        match self.kind {
            SessionKind::Put => {
                Ok(self.server.finish_put(self.server.put_data(id)?.handle, true)?)
            }
            _ => Ok(self.server.finish_final(id)?),
        }
    }

    fn end_open_session(&mut self) {
        if let Some(session) = self.open.take() {
            let _ = self.server.finish_final(session.id);
        }
    }
}

impl ControlPlane for ServerEnd {
    fn prepare(&mut self, request: PrepareRequest) -> Result<PrepareReply> {
        self.end_open_session();
        let (psn, cookie) = (request.psn, request.cookie);
        let principal = numbered_principal(request.principal);
        let (op, size, token) = (self.kind.op(), self.size, request.token.as_bytes());
        let prepare = Prepare { principal, op, target: b"/", offset: 0, size, psn, cookie, token };
        let source = match (self.kind, &self.object) {
            (SessionKind::Get, Some(object)) => [object.clone()].into_iter().collect(),
            _ => Default::default(),
        };
        let prepared = self
            .server
            .prepare(&prepare, PrepareOptions { source, ..PrepareOptions::default() })?;
        let id = Some(prepared.id);
        self.open = Some(Ready { principal, id, cookie, qpn: 0, buffer: BUFFER_FROM_TOKEN });
        if let (SessionKind::StagedGet, Some(object)) = (self.kind, &self.object) {
            if self.to_stage.is_empty() {
                self.to_stage = object.to_vec()?;
            }
            self.server.stage(id, &self.to_stage, ObjectVersion::default())?;
        }
        self.server.finish_prepare(id, true)?;
        Ok(PrepareReply {
            token: prepared.token.to_string(),
            qpn: prepared.qpn.get(),
            psn: prepared.psn.get(),
            staging: prepared.staging.map(|staging| (staging.addr, staging.rkey.0)),
        })
    }

    fn ready(&mut self, request: ReadyRequest) -> Result<ReadyReply> {
        let ready = Ready { qpn: request.qpn, ..self.open.context("READY came before PREPARE")? };
        let Final::Done { bytes, .. } = self.server.ready(&ready)? else {
            bail!("the client did not take the write: is it reachable, and at the same MTU?");
        };
        let checksum =
            request.wants_checksum.then(|| self.server.checksum(ready.id)).transpose()?;
        self.finish(ready.id)?;
        self.open = None;
        Ok(ReadyReply { bytes, cookie: ready.cookie, checksum })
    }
}

impl Drop for ServerEnd {
    fn drop(&mut self) {
        self.end_open_session();
    }
}
