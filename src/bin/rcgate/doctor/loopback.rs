//! Real transfers from a port to itself.

use std::sync::Arc;

use anyhow::{Context, Result};
use rcgate::client::Client;
use rcgate::engine::{Config, Engine, PortName, Rail};
use rcgate::memory::{Area, Range};
use rcgate::server::{Options, Server};
use rcgate::wire::TokenWire;

use super::seal::{self, SealOutcome};
use super::{Check, tokens};
use crate::pattern::fill_random;
use crate::session::{ClientEnd, ServerEnd, SessionKind};
use crate::size::Size;

const LOOPBACK: &str = "loopback";
const SEAL: &str = "seal";

/// Many packets at any MTU, and a last one that is not full.
pub const OBJECT: Size = Size((64 << 10) + 1);
const EXECUTE_MS: u64 = 10_000;

const TRANSFER_REMEDY: &str = "mend what is reported above; if nothing is, see whether \
                              ibv_rc_pingpong works on this port, and read dmesg";

pub fn check(engine: &Engine, rail: &Rail) -> Vec<Check> {
    let tried = server_on(engine, rail).and_then(|(engine, server)| {
        get_and_put(&engine, &server)?;
        let wires = [TokenWire::V3, TokenWire::Dc];
        let wires = wires.map(|wire| tokens::check(&engine, &server, rail, wire));
        Ok((seal::probe(&engine, &server), wires))
    });
    match tried {
        Ok((sealed, [v3, dc])) => {
            let detail = format!("a GET and a PUT of {OBJECT} on {rail} moved the right bytes");
            vec![Check::pass(LOOPBACK, detail), check_seal(rail, sealed), v3, dc]
        }
        Err(failure) => {
            vec![Check::fail(LOOPBACK, failure.context(rail.to_string()), TRANSFER_REMEDY)]
        }
    }
}

/// A server with the same settings that has only this port, and will talk to it.
fn server_on(engine: &Engine, rail: &Rail) -> Result<(Arc<Engine>, Arc<Server>)> {
    let devices = vec![PortName { device: rail.adapter.name().into(), port: rail.port }];
    let config = Config { devices, peer_networks: Vec::new(), ..Config::clone(&engine.config) };
    let engine = Engine::open(config)?;
    let options = Options { execute_ms: EXECUTE_MS, ..Options::default() };
    let server = Server::new(&engine, options);
    Ok((engine, Arc::new(server)))
}

pub fn random_object(engine: &Engine) -> Result<Range> {
    let region = engine.register(Area::map(OBJECT.0 as usize, None, None)?)?;
    let object = Range::new(&region, 0, OBJECT.0)?;
    fill_random(&object)?;
    Ok(object)
}

fn get_and_put(engine: &Arc<Engine>, server: &Arc<Server>) -> Result<()> {
    let (ours, theirs) = (random_object(engine)?, random_object(engine)?);
    let client = Client::new(engine, ours.region().clone())?;
    let client_end = ClientEnd { client, kind: SessionKind::Get, object: ours };
    let mut server_end = ServerEnd::for_gets(server.clone(), SessionKind::Get, theirs);
    client_end.run(&mut server_end, 0, true).context("the GET failed")?;
    let mut server_end = ServerEnd::for_puts(server.clone(), OBJECT.0);
    ClientEnd { kind: SessionKind::Put, ..client_end }
        .run(&mut server_end, 0, true)
        .context("the PUT failed")
}

fn check_seal(rail: &Rail, sealed: Result<SealOutcome>) -> Check {
    let (method, remedy) = match rail.adapter.traits.honours_access_flags {
        true => ("its access flags", "set RCGATE_CAUTIOUS_VERBS=on, and run this again"),
        false => ("deregistering", "serve no PUTs on this device, and report it to its maker"),
    };
    let late_write = format!("{rail} seals a PUT by {method}: a write after READY");
    match sealed {
        Ok(SealOutcome::Held(status)) => {
            Check::pass(SEAL, format!("{late_write} got {status}, and changed nothing"))
        }
        Ok(SealOutcome::Accepted) => {
            Check::fail(SEAL, format!("{late_write} was accepted"), remedy)
        }
        Ok(SealOutcome::Changed) => {
            Check::fail(SEAL, format!("{late_write} changed the bytes"), remedy)
        }
        Err(failure) => Check::fail(
            SEAL,
            failure.context(format!("{rail} could not be tested")),
            TRANSFER_REMEDY,
        ),
    }
}
