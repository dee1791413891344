//! GETs and PUTs by token, with the S3 request and its reply carried on the control connection.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use rcgate::base::{Op, Status};
use rcgate::client::{Client, ClientToken};
use rcgate::memory::Range;
use rcgate::wire::{MemoryToken, TokenWire};
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::host::Host;
use super::job::{PrincipalTurns, WorkerSetup};
use super::timing::Worker;
use crate::pattern;
use crate::session::numbered_principal;
use crate::size::Size;
use crate::token::TokenServerEnd;

/// Why these two ends cannot use a wire.
#[derive(Debug)]
pub struct NotServed(String);

#[derive(Serialize, Deserialize)]
struct ObjectRequest {
    principal: u32,
    token: String,
    wants_checksum: bool,
}

#[derive(Serialize, Deserialize)]
enum ObjectReply {
    Moved { checksum: Option<u64> },
    Declined(String),
}

struct TokenWorker {
    /// For the whole row, since SDKs register their buffers ahead of their requests.
    exposed: ClientToken,
    object: Range,
    control: Control,
    principals: PrincipalTurns,
}

pub fn start(
    setup: WorkerSetup<'_>,
    wire: TokenWire,
    op: Op,
    size: Size,
) -> Result<Box<dyn Worker>> {
    let (object, principals) = (setup.host.object(size.0)?, setup.principal_turns());
    let client = Client::new(&setup.host.engine, object.region().clone())?;
    client.set_server(Some(setup.server));
    // One byte cannot fail for its size.
    client.expose(wire, op, 0, 1).map_err(|cause| NotServed(cause.to_string()))?;
    let exposed = client.expose(wire, op, 0, size.0)?;
    Ok(Box::new(TokenWorker { exposed, object, control: setup.control, principals }))
}

pub fn serve(host: &Host, control: &mut Control, op: Op, size: Size) -> Result<()> {
    let http_peer = Some(control.socket().peer_addr()?.ip());
    let end = TokenServerEnd { server: host.server(), object: host.object(size.0)?, http_peer };
    control.reply(())?;
    while let Some(ObjectRequest { principal, token, wants_checksum }) = control.receive()? {
        let token = MemoryToken::parse(token.as_bytes())?;
        control.reply(match end.serve(numbered_principal(principal), op, token) {
            Ok(()) => {
                let checksum = wants_checksum.then(|| end.object.checksum()).transpose()?;
                ObjectReply::Moved { checksum }
            }
            Err(cause) if cause.status == Status::Declined => {
                ObjectReply::Declined(cause.to_string())
            }
            Err(failure) => return Err(failure.into()),
        })?;
    }
    Ok(())
}

impl TokenWorker {
    fn request(&mut self, wants_checksum: bool) -> Result<Option<u64>> {
        let (principal, token) = (self.principals.advance(), self.exposed.token().to_string());
        match self.control.call(&ObjectRequest { principal, token, wants_checksum })? {
            ObjectReply::Moved { checksum } => Ok(checksum),
            ObjectReply::Declined(why) => Err(NotServed(format!("the server says: {why}")).into()),
        }
    }
}

impl Worker for TokenWorker {
    fn step(&mut self) -> Result<()> {
        self.request(false).map(drop)
    }

    fn verify(&mut self) -> Result<()> {
        pattern::fill_random(&self.object)?;
        let theirs = self.request(true)?.context("the server sent no checksum")?;
        pattern::compare(theirs, pattern::checksum(&self.object)?)
    }
}

impl Display for NotServed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NotServed {}
