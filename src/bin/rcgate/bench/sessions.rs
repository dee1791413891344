//! GETs and PUTs, with PREPARE and READY carried on the control connection.

use anyhow::Result;
use rcgate::client::Client;
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::host::Host;
use super::job::Plan;
use super::timing::Worker;
use crate::pattern::scramble;
use crate::session::{
    Desk, Gateway, Kind, PrepareReply, PrepareRequest, ReadyReply, ReadyRequest, Requester,
};
use crate::size::Size;

#[derive(Serialize, Deserialize)]
enum Request {
    Prepare(PrepareRequest),
    Ready(ReadyRequest),
}

struct Sessions {
    requester: Requester,
    control: Control,
    /// Whose the next session is.
    principal: u32,
    principals: u32,
}

pub fn start(plan: Plan<'_>, kind: Kind, size: Size) -> Result<Box<dyn Worker>> {
    let Plan { host, control, server, thread, threads, principals } = plan;
    let object = host.object(size.0)?;
    let client = Client::new(&host.engine, object.region().clone())?;
    client.set_server(Some(server));
    // Spread out, so that threads seldom work for one principal at once.
    let principal = thread * principals.div_ceil(threads) % principals;
    let requester = Requester { client, kind, object };
    Ok(Box::new(Sessions { requester, control, principal, principals }))
}

pub fn serve(host: &Host, control: &mut Control, kind: Kind, size: Size) -> Result<()> {
    let mut desk = match kind {
        Kind::Put => Desk::for_puts(host.server(), size.0),
        _ => Desk::for_gets(host.server(), kind, host.object(size.0)?),
    };
    control.reply(())?;
    while let Some(request) = control.receive()? {
        match request {
            Request::Prepare(request) => control.reply(desk.prepare(request)?)?,
            Request::Ready(request) => control.reply(desk.ready(request)?)?,
        }
    }
    Ok(())
}

impl Worker for Sessions {
    fn step(&mut self) -> Result<()> {
        self.principal = (self.principal + 1) % self.principals;
        self.requester.run(&mut self.control, self.principal, false)
    }

    /// Whichever way the bytes go, the two ends now differ until they have moved.
    fn verify(&mut self) -> Result<()> {
        scramble(&self.requester.object)?;
        self.requester.run(&mut self.control, self.principal, true)
    }
}

impl Gateway for Control {
    fn prepare(&mut self, request: PrepareRequest) -> Result<PrepareReply> {
        self.call(&Request::Prepare(request))
    }

    fn ready(&mut self, request: ReadyRequest) -> Result<ReadyReply> {
        self.call(&Request::Ready(request))
    }
}
