//! GETs and PUTs, with PREPARE and READY carried on the control connection.

use anyhow::Result;
use rcgate::client::Client;
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::host::Host;
use super::job::{PrincipalTurns, WorkerSetup};
use super::timing::Worker;
use crate::pattern::fill_random;
use crate::session::{
    ClientEnd, ControlPlane, PrepareReply, PrepareRequest, ReadyReply, ReadyRequest, ServerEnd,
    SessionKind,
};
use crate::size::Size;

#[derive(Serialize, Deserialize)]
enum SessionRequest {
    Prepare(PrepareRequest),
    Ready(ReadyRequest),
}

struct SessionWorker {
    client_end: ClientEnd,
    control: Control,
    principals: PrincipalTurns,
}

pub fn start(setup: WorkerSetup<'_>, kind: SessionKind, size: Size) -> Result<Box<dyn Worker>> {
    let principals = setup.principal_turns();
    let WorkerSetup { host, control, server, .. } = setup;
    let object = host.object(size.0)?;
    let client = Client::new(&host.engine, object.region().clone())?;
    client.set_server(Some(server));
    let client_end = ClientEnd { client, kind, object };
    Ok(Box::new(SessionWorker { client_end, control, principals }))
}

pub fn serve(host: &Host, control: &mut Control, kind: SessionKind, size: Size) -> Result<()> {
    let mut server_end = match kind {
        SessionKind::Put => ServerEnd::for_puts(host.server(), size.0),
        _ => ServerEnd::for_gets(host.server(), kind, host.object(size.0)?),
    };
    control.reply(())?;
    while let Some(request) = control.receive()? {
        match request {
            SessionRequest::Prepare(request) => control.reply(server_end.prepare(request)?)?,
            SessionRequest::Ready(request) => control.reply(server_end.ready(request)?)?,
        }
    }
    Ok(())
}

impl Worker for SessionWorker {
    fn step(&mut self) -> Result<()> {
        self.client_end.run(&mut self.control, self.principals.advance(), false)
    }

    /// New bytes at our end make the checksums differ unless the object moves, in either direction.
    fn verify(&mut self) -> Result<()> {
        fill_random(&self.client_end.object)?;
        self.client_end.run(&mut self.control, self.principals.advance(), true)
    }
}

impl ControlPlane for Control {
    fn prepare(&mut self, request: PrepareRequest) -> Result<PrepareReply> {
        self.call(&SessionRequest::Prepare(request))
    }

    fn ready(&mut self, request: ReadyRequest) -> Result<ReadyReply> {
        self.call(&SessionRequest::Ready(request))
    }
}
