//! Several ports in one server, and what goes into a path.

use rcgate::base::Gid;
use rcgate::client::{Answer, Client};
use rcgate::device::{Event, Limits, LinkLayer, Path, PortState, Transition};
use rcgate::engine::{Address, Engine};

use crate::prelude::*;

fn two_devices() -> [String; 2] {
    match server_device().as_str() {
        "soft" => ["soft".into(), "soft@127.0.0.2".into()],
        first => [first.into(), client_device()],
    }
}

fn open_two(faults: Faults) -> Rig {
    Setup { faults, settings: &[("devices", &two_devices().join(", "))], ..Setup::default() }.open()
}

fn address(text: &str, lid: u16) -> Option<Address> {
    Some(Address { gid: Gid::from(text.parse::<std::net::IpAddr>().unwrap()), lid })
}

/// The software device, passing for a port with these attributes.
fn disguised(edit: fn(&mut rcgate::device::PortInfo)) -> rcgate::base::Result<Arc<Engine>> {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(move |_, port| edit(port)));
    faults.open(config("soft", &[]))
}

#[test]
fn sessions_spread_over_ports_and_share_one_quota_and_one_region() {
    let rig = open_two(Faults::default());
    let cache = region(&rig.engine, 4096).unwrap();
    assert!(rig.engine.adapters().iter().all(|adapter| cache.mr(&adapter.pd).is_ok()));
    let flows: Vec<_> =
        (0..16).map(|n| rig.publish_at(ALICE, [Get, Put][n / 8], n * 100, 100).unwrap()).collect();
    let on_first = flows.iter().filter(|it| it.reply.token.gid == flows[0].reply.token.gid);
    assert_eq!(on_first.count(), 8);
    refused(rig.round_trip(ALICE, Get, 1), Status::Limit, "max_user_qps");
    flows.into_iter().for_each(|flow| rig.complete(flow).unwrap());
}

#[test]
fn a_port_on_the_peers_network_wins_over_an_idle_one() {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(|name, port| {
        let gid = if name == "soft" { "10.1.0.1" } else { "10.2.0.1" };
        (port.gids[0].gid, port.gids[0].network_bits) = (address(gid, 0).unwrap().gid, 96 + 16);
    }));
    let engine = faults.open(config("soft, soft@127.0.0.2", &[])).unwrap();
    let routes =
        ["10.2.9.9", "10.2.9.9", "10.3.0.1"].map(|it| engine.route_to(address(it, 1)).unwrap());
    assert_eq!(routes.each_ref().map(|route| route.rail.index), [1, 1, 0]);
    refused(engine.route_to(address("fd00::1", 1)), Status::Wire, "can reach fd00::1");
}

#[test]
fn a_peer_with_several_addresses_is_reached_on_a_rail_that_both_have() {
    let on_networks = |names: &str, settings, gids: [&'static str; 2]| {
        let faults = Faults::default();
        faults.script().edit_port = Some(Box::new(move |name, port| {
            let gid = address(gids[usize::from(name != "soft")], 0).unwrap().gid;
            (port.gids[0].gid, port.gids[0].network_bits) = (gid, 96 + 16);
        }));
        faults.open(config(names, settings)).unwrap()
    };
    let offered = on_networks("soft, soft@127.0.0.2", &[], ["10.1.0.9", "10.2.0.9"]).addresses();
    let ours = ["10.3.0.1", "10.2.0.1"];
    let engine = on_networks("soft, soft@127.0.0.2", &[], ours);
    let route = engine.route_to_any(&offered).unwrap();
    assert_eq!((route.rail.index, route.path.peer_gid), (1, offered[1].gid));
    refused(engine.route_to_any(&[]), Status::Arg, "no address");

    let strict = on_networks("soft, soft@127.0.0.2", &[("peer_networks", "10.1.0.0/16")], ours);
    assert_eq!(strict.route_to_any(&offered).unwrap().path.peer_gid, offered[0].gid);
    refused(strict.route_to_any(&offered[1..]), Status::Arg, "not in peer_networks");
}

#[test]
fn a_port_that_fails_a_peer_is_passed_over_for_that_peer_alone() {
    let engine = Engine::open(config("soft, soft@127.0.0.2", &[])).unwrap();
    let route = |peer| engine.route_to(address(peer, 1)).unwrap();
    route("127.0.0.8").note_outcome(false);
    let held = ["127.0.0.9", "127.0.0.8", "127.0.0.8", "127.0.0.8"].map(route);
    assert_eq!(held.each_ref().map(|route| route.rail.index), [0, 1, 1, 1]);
    held[1].note_outcome(false);
    let last_resort = route("127.0.0.8");
    assert_eq!(last_resort.rail.index, 0);
    last_resort.note_outcome(true);
    drop((held, last_resort));
    assert_eq!(["127.0.0.8"; 3].map(route).map(|route| route.rail.index), [0; 3]);
}

#[test]
fn both_ends_leave_a_port_on_which_a_transfer_failed() {
    let (options, both) =
        (Options { execute_ms: 20, ..Options::default() }, two_devices().join(","));
    let settings = &[("devices", &*both)];
    for op in [Get, Put] {
        let rig = Setup { options, settings, ..Setup::default() }.open();
        let silent = rig.publish(ALICE, op, 10);
        assert!(!matches!(rig.server.ready(&silent.ready()), Ok(Final::Done { .. })));
        let _ = rig.server.cancel(silent.id(), ALICE);
        assert_ne!(rig.publish(ALICE, op, 10).reply.token.gid, silent.reply.token.gid);

        let rig = Setup { client_settings: settings, ..Setup::default() }.open();
        let mut dropped = rig.publish(ALICE, op, 10);
        let first = dropped.transfer.offer().token.gid;
        dropped.connect().unwrap();
        drop(dropped);
        assert_ne!(rig.client.begin(op, 0, 10).unwrap().offer().token.gid, first);
    }
}

#[test]
fn a_port_is_not_blamed_for_a_get_that_ends_while_it_waits_for_storage() {
    let rig = open_two(Faults::default());
    let options = PrepareOptions { stream_buffer: Some(0), ..Default::default() };
    let flow = rig.begin_with((ALICE, Get), (0, 10), |it| rig.server.prepare(it, options)).unwrap();
    rig.server.finish_prepare(flow.id(), true).unwrap();
    let (done, result) = mpsc::channel();
    rig.server.start_ready(&flow.ready(), move |it| _ = done.send(collected(it))).unwrap();
    rig.server.cancel(flow.id(), ALICE).unwrap();
    refused(result.recv().unwrap(), Status::Stale, "cancelled");
    assert_eq!(rig.publish(ALICE, Get, 10).reply.token.gid, flow.reply.token.gid);
}

#[test]
fn a_port_that_is_down_or_lost_is_never_taken() {
    let (rig, [first, second]) = (open_two(Faults::default()), two_devices());
    let set_state = |state| {
        let name = first.clone();
        rig.faults.script().edit_port = Some(Box::new(move |device, port| {
            port.state = if device == name { state } else { port.state };
        }));
    };
    let rails_taken = || [(); 2].map(|()| rig.engine.route(None).unwrap()).map(|it| it.rail.index);

    set_state(PortState::Down);
    let queries = rig.faults.count(Verb::QueryPort);
    rig.faults.raise(&first, Event::Port(2));
    rig.round_trip(ALICE, Get, 10).unwrap();
    assert_eq!((rig.faults.count(Verb::QueryPort), rails_taken()), (queries, [0, 1]));

    rig.faults.raise(&first, Event::Port(1));
    eventually("the port is passed over", || rails_taken() == [1, 1]);
    rig.round_trip(ALICE, Put, 10).unwrap();

    rig.faults.fail(|verb| verb == Verb::Open);
    rig.faults.raise(&second, Event::Lost);
    eventually("no port is left", || rig.engine.route(None).is_err());
    refused(rig.round_trip(ALICE, Get, 10), Status::Wire, "no port is up");

    set_state(PortState::Active);
    rig.faults.raise(&first, Event::Port(1));
    eventually("the port is back", || rig.engine.route(None).is_ok());
    rig.round_trip(ALICE, Get, 10).unwrap();
}

#[test]
fn losing_a_device_ends_the_transfers_on_it() {
    let (rig, (done, result)) = (Rig::new(), mpsc::channel());
    let flow = rig.publish(ALICE, Put, 10);
    rig.server
        .start_ready(&flow.ready(), move |reply| done.send(collected(reply)).unwrap())
        .unwrap();
    rig.faults.raise(&server_device(), Event::Lost);
    refused(result.recv().unwrap(), Status::Wire, "failed or gone");
}

#[test]
fn the_server_connects_only_to_listed_networks() {
    let allowed = &[("peer_networks", "127.0.0.0/8, 192.0.2.2")];
    Setup { settings: allowed, ..Setup::default() }.open().round_trip(ALICE, Get, 10).unwrap();
    let rig =
        Setup { settings: &[("peer_networks", "198.51.100.0/24")], ..Setup::default() }.open();
    refused(rig.round_trip(ALICE, Put, 10), Status::Arg, "not in peer_networks");
}

#[test]
fn settings_reach_the_queue_pair() {
    let settings = &[
        ("traffic_class", "106"),
        ("service_level", "3"),
        ("pkey", "0x7fff"),
        ("retry_count", "5"),
    ];
    let rig = Setup { settings, ..Setup::default() }.open();
    rig.round_trip(ALICE, Put, 10).unwrap();
    let seen = |wanted: fn(&Transition) -> bool| rig.faults.script().transitions.iter().any(wanted);
    assert!(seen(|it| matches!(it, Transition::ReadyToSend { retries, .. } if retries.count == 5)));
    assert!(seen(|it| matches!(
        it,
        Transition::ReadyToReceive {
            path: Path { traffic_class: 106, service_level: 3, hop_limit: 64, .. },
            ..
        }
    )));
    refused(
        Setup { settings: &[("pkey", "0x12")], ..Setup::default() }.try_open(),
        Status::Internal,
        "pkey 0x12",
    );
}

#[test]
fn the_read_depth_is_a_share_of_the_devices_total_unless_that_is_unknown_or_it_is_set() {
    let base = Engine::open(config("soft", &[])).unwrap().adapters()[0].device.info().limits;
    for (driver, each, total, setting, wanted) in [
        ("mlx5", 16, 16 << 17, None, (16, 16)),
        ("bnxt_re", 126, 0, None, (126, 126)),
        ("ionic", 16, 16, None, (16, 1)),
        ("ionic", 16, 16, Some(8), (8, 8)),
        ("ionic", 16, 16, Some(128), (16, 16)),
    ] {
        let limits = Limits { reads_out: each, reads_in: each, device_reads_in: total, ..base };
        let depths = limits.read_depths(setting);
        assert_eq!((depths.reads_out, depths.reads_in), wanted, "{driver}");
    }
    let engine = Engine::open(config("soft", &[("read_depth", "3")])).unwrap();
    assert_eq!(engine.adapters()[0].read_depths().reads_in, 3);
}

#[test]
fn infiniband_is_addressed_by_lid_with_a_global_header_only_where_needed() {
    fn infiniband(port: &mut rcgate::device::PortInfo) {
        (port.link_layer, port.lid) = (LinkLayer::InfiniBand, 0x11);
        port.gids[0].gid = address("fe80::1", 0).unwrap().gid;
    }
    let engine = disguised(infiniband).unwrap();
    let near = engine.route_to(address("fe80::2", 0x22)).unwrap();
    assert_eq!((near.local.lid, near.path.peer_lid, near.path.global), (0x11, 0x22, false));
    assert!(engine.route_to(address("fec0:0:0:1::2", 0x22)).unwrap().path.global);
    refused(engine.route_to(address("fe80::2", 0)), Status::Arg, "no LID");

    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(|_, port| infiniband(port)));
    let strict = faults.open(config("soft", &[("peer_networks", "fe80::2")])).unwrap();
    assert!(strict.route_to(address("fe80::2", 0x22)).unwrap().path.global);

    let demanding =
        disguised(|port| (infiniband(port), port.needs_global_header = true).1).unwrap();
    assert!(demanding.route_to(address("fe80::2", 0x22)).unwrap().path.global);
}

#[test]
fn an_ethernet_port_with_a_lid_is_still_addressed_by_gid() {
    let engine = disguised(|port| port.lid = 1).unwrap();
    assert!(engine.route_to(address("127.0.0.9", 0)).unwrap().path.global);
    refused(engine.route_to(address("224.0.0.1", 0)), Status::Arg, "not the address of a port");
}

#[test]
fn a_port_with_no_gid_fails_to_open_and_says_so() {
    refused(disguised(|port| port.gids.clear()), Status::Internal, "soft/1 has no GID");
    refused(Engine::open(config("soft/2", &[])), Status::Internal, "no port 2");
}

#[test]
fn a_lost_device_is_closed_and_is_used_again_when_it_is_back() {
    let client_faults = Faults::default();
    let rig = Setup { client_faults: client_faults.clone(), ..Setup::default() }.open();
    let cache = region(&rig.engine, 4096).unwrap();
    let both_work = || [Get, Put].map(|op| rig.round_trip(ALICE, op, 5000).unwrap());
    both_work();
    for (faults, engine, name) in [
        (&rig.faults, &rig.engine, server_device()),
        (&client_faults, &rig.client_engine, client_device()),
    ] {
        faults.fail(|verb| verb == Verb::Open);
        faults.raise(&name, Event::Lost);
        eventually("nothing is left on it", || faults.script().live.is_empty());
        refused(rig.round_trip(ALICE, Get, 10), Status::Wire, "no port is up");
        faults.heal();
        eventually("it is back", || engine.route(None).is_ok());
        both_work();
    }
    cache.mr(&rig.engine.adapters()[0].pd).unwrap();
    assert!(rig.server.stats().retired_runs >= 4, "the ring forgot the first opening");
}

#[test]
fn a_queue_pair_that_caches_its_route_serves_only_that_peer() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.driver = Driver::Rxe);
    let rig = Setup { faults, ..Setup::default() }.open();
    let peers = two_devices().map(|name| Engine::open(config(&name, &[])).unwrap());
    let clients =
        peers.each_ref().map(|peer| Client::new(peer, region(peer, 4096).unwrap()).unwrap());
    let mut peer_of = std::collections::HashMap::new();
    for turn in 0..80 {
        let (op, peer) = ([Get, Put][turn / 40], turn / 3 % 2);
        let mut transfer = clients[peer].begin(op, 0, 10).unwrap();
        let (offer, token) = (*transfer.offer(), transfer.offer().token.encode());
        let (psn, cookie) = (offer.psn.get(), offer.cookie);
        let request = Prepare { psn, cookie, token: &token, ..unaddressed(ALICE, op, 10) };
        let reply = rig.server.prepare(&request, PrepareOptions::default()).unwrap();
        assert_eq!(*peer_of.entry(reply.qpn).or_insert(peer), peer, "turn {turn}");
        let Prepared { token, qpn, psn, staging, .. } = reply;
        transfer.connect(&Answer { token, qpn, psn, staging }).unwrap();
        let flow = Flow { transfer, reply, who: ALICE, op, offset: 0, bytes: vec![0; 10] };
        rig.stage(&flow).unwrap();
        assert!(matches!(rig.server.ready(&flow.ready()), Ok(Final::Done { .. })));
        rig.server.finish_final(flow.id()).unwrap();
    }
    assert!(peer_of.len() < 80, "no queue pair was used twice");
}
