//! Whether the ports in use are up, and which port and GID a peer would get. Nothing is sent.

use std::net::IpAddr;

use rcgate::base::Gid;
use rcgate::device::{GidChoice, GidKind, LinkLayer, PortState, Reach};
use rcgate::engine::{Address, Engine, Rail};

use super::report::{Check, Report, RouteChoice};

const PORT: &str = "port";
const GID: &str = "gid";

pub fn check(engine: &Engine, peer: Option<IpAddr>, report: &mut Report) {
    let any_is_up = engine.rails().iter().any(|rail| rail.is_up());
    report.checks.extend(engine.rails().iter().map(|rail| state(rail, any_is_up)));
    if any_is_up {
        let check = choose(engine, peer, &mut report.choice);
        report.checks.push(check);
    }
}

fn state(rail: &Rail, any_is_up: bool) -> Check {
    let problem = if any_is_up { Check::warn } else { Check::fail };
    let (state, active) = (rail.info().state, rail.info().mtu);
    match state {
        PortState::Active => {
            let mtu = rail.adapter.config.mtu_on(active).bytes();
            Check::pass(PORT, format!("{rail} is active; clients must also use an MTU of {mtu}"))
        }
        PortState::Down => problem(
            PORT,
            format!("{rail} is down"),
            "check its cable, and bring its interface up with `ip link set NAME up`",
        ),
        PortState::Waiting => problem(
            PORT,
            format!("{rail} has a link, but is not active"),
            "start a subnet manager, such as opensm, on the fabric",
        ),
    }
}

fn choose(engine: &Engine, peer: Option<IpAddr>, chosen: &mut Option<RouteChoice>) -> Check {
    let peer_gid = peer.map(Gid::from);
    let routed = engine.route(peer_gid).and_then(|mut route| {
        // Any LID will do, since the route is never used.
        if let Some(gid) = peer_gid {
            route.aim(Address { gid, lid: 1 })?;
        }
        Ok(route)
    });
    let rail = match routed {
        Ok(route) => route.rail.clone(),
        Err(failure) => {
            let remedy = "give a port an address that reaches the peer, and check RCGATE_GID, \
                          RCGATE_GID_INDEX and RCGATE_PEER_NETWORKS";
            return Check::fail(GID, failure, remedy);
        }
    };
    let Some(choice @ GidChoice { entry, reason, .. }) = rail.choose_gid(peer_gid) else {
        return Check::fail(GID, format!("the GIDs of {rail} are changing"), "run this again");
    };
    let (device, gid_index, gid) = (rail.adapter.name().into(), entry.index, entry.gid.to_string());
    let whom = peer.map_or("with no --peer".into(), |peer| format!("for {peer}"));
    let detail = format!("{whom}, GID {gid_index} of {rail}, {gid}, because {reason}");
    *chosen = Some(RouteChoice { device, port: rail.port, gid_index, gid, reason });
    check_choice(&rail, choice, peer, &detail)
}

/// Finds choices that the library makes for want of a better one, but that cannot work.
fn check_choice(rail: &Rail, choice: GidChoice, peer: Option<IpAddr>, detail: &str) -> Check {
    let ours = choice.entry.gid.ip();
    let is_link_local = matches!(ours, IpAddr::V6(address) if address.is_unicast_link_local());
    let is_soft = !rail.adapter.traits.uses_verbs;
    let but = |fault| format!("{detail}; but {fault}");
    match peer {
        _ if rail.info().link_layer == LinkLayer::InfiniBand => Check::pass(GID, detail),
        Some(peer) if is_soft && ours.is_loopback() && !peer.is_loopback() => Check::fail(
            GID,
            but("on loopback the software device reaches no other host"),
            "name it as soft@ADDRESS, with an address of this host",
        ),
        Some(peer) if peer.is_ipv4() != ours.is_ipv4() => Check::fail(
            GID,
            but("it is not of the peer's family"),
            "unset RCGATE_GID and RCGATE_GID_INDEX, or name a GID of that family",
        ),
        Some(_) if choice.reach != Reach::OnNetwork && choice.entry.kind == GidKind::RoceV1 => {
            Check::fail(
                GID,
                but("no router forwards RoCE v1"),
                "use a RoCE v2 GID, or give the port an address on the peer's network",
            )
        }
        Some(_) if choice.reach == Reach::NoRoute => Check::fail(
            GID,
            but("the host has no route to the peer through any port in use"),
            "add one with `ip route add NETWORK via ROUTER dev INTERFACE`, or name another port",
        ),
        None if is_link_local => Check::warn(
            GID,
            but("only link-local peers can reach it"),
            "give the port's interface an IP address, and unset RCGATE_GID and RCGATE_GID_INDEX",
        ),
        _ => Check::pass(GID, detail),
    }
}
