//! Whether a port serves each token wire, and why not.

use std::sync::Arc;

use anyhow::{Context, Result};
use rcgate::base::{Op, Principal};
use rcgate::client::Client;
use rcgate::device::LinkLayer;
use rcgate::engine::{Engine, Rail};
use rcgate::server::Server;
use rcgate::wire::TokenWire;

use super::Check;
use super::loopback::{OBJECT, random_object};
use crate::pattern;
use crate::token::TokenServerEnd;

/// `engine` and `server` have only the port that `rail` names. Sessions work without either wire, so
/// nothing here is a failure.
pub fn check(engine: &Arc<Engine>, server: &Arc<Server>, rail: &Rail, wire: TokenWire) -> Check {
    let (name, label) = (if wire == TokenWire::Dc { "dc" } else { "v3" }, wire.name());
    let or_leave_out = format!("or leave {name} out of RCGATE_TOKEN_WIRES");
    if let Err(cause) = server.tokens.check_wire(wire) {
        let detail = format!("{rail} declines {label} tokens: {cause}");
        let remedy = match wire {
            _ if !engine.config.token_wires.contains(&wire) => return Check::pass(name, detail),
            TokenWire::Dc if rail.adapter.device.backend().dc().is_err() => {
                return Check::pass(name, detail);
            }
            TokenWire::Dc => "see whether `ib_write_bw -c DC` works on this port, and read dmesg",
            TokenWire::V3 => "install librdmacm, and run `modprobe rdma_ucm`",
        };
        return Check::warn(name, detail, format!("{remedy}; {or_leave_out}"));
    }
    let serves = format!("{rail} serves {label} tokens");
    if wire == TokenWire::V3 && rail.info().link_layer == LinkLayer::InfiniBand {
        return Check::pass(name, format!("{serves}; none was tried, since our client needs RoCE"));
    }
    match get_and_put(engine, server, wire) {
        Ok(()) => Check::pass(
            name,
            format!("{serves}: a GET and a PUT of {OBJECT} moved the right bytes"),
        ),
        Err(failure) => Check::warn(
            name,
            failure.context(format!("{serves}, but")),
            format!(
                "see whether perftest works on this port, with -R for v3 and -c DC for DC; {or_leave_out}"
            ),
        ),
    }
}

fn get_and_put(engine: &Arc<Engine>, server: &Arc<Server>, wire: TokenWire) -> Result<()> {
    let ours = random_object(engine)?;
    let client = Client::new(engine, ours.region().clone())?;
    let end =
        TokenServerEnd { server: server.clone(), object: random_object(engine)?, http_peer: None };
    let run = |op| {
        pattern::fill_random(&ours)?;
        let exposed = client.expose(wire, op, 0, ours.size())?;
        end.serve(Principal([0; 32]), op, *exposed.token())?;
        pattern::compare(pattern::checksum(&ours)?, pattern::checksum(&end.object)?)
    };
    run(Op::Get).context("a GET failed")?;
    run(Op::Put).context("a PUT failed")
}
