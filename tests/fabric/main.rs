//! Faults of a real fabric. These change the guest's links, so they run only under scripts/softroce,
//! one at a time: `fabric --ignored --test-threads=1`.

#[path = "../support/mod.rs"]
mod support;

#[path = "../link/rig.rs"]
mod link_rig;
mod links;

use std::process::Command;

use rcgate::base::{Gid, Op, Status};
use rcgate::device::Reach;
use rcgate::engine::{Config, Engine};
use rcgate::server::{Options, Reason};
use rcgate::token::{TokenRequest, Wait};
use rcgate::wire::{MemoryToken, TokenEndpoint, TokenWire};
use support::rig::{ALICE, Rig, Setup};
use support::{eventually, refused};

/// Refuses to touch any network but the guest's own pair of links.
fn run(commands: &str) {
    assert_eq!(support::server_device(), "rxe0", "run this under scripts/softroce");
    assert!(std::path::Path::new("/dev/job/run").exists(), "run this under scripts/softroce");
    assert!(Command::new("sh").args(["-ec", commands]).status().unwrap().success(), "{commands}");
}

fn impatient(devices: &str) -> Rig {
    let options = Options { execute_ms: 1500, ..Options::default() };
    Setup { options, settings: &[("devices", devices)], ..Setup::default() }.open()
}

fn both_work(rig: &Rig) -> bool {
    [Op::Get, Op::Put].into_iter().all(|op| rig.round_trip(ALICE, op, 50_000).is_ok())
}

/// The rig panics on any success whose bytes are wrong.
#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn bytes_are_whole_under_loss_duplication_and_delay() {
    let rig = Rig::new();
    for trouble in ["loss 3%", "duplicate 20%", "delay 3ms 2ms reorder 20%"] {
        run(&format!("for n in 0 1; do tc qdisc replace dev roce$n root netem {trouble}; done"));
        let ops = [Op::Get, Op::Put].into_iter().cycle().take(20);
        let whole = ops.filter(|&op| rig.round_trip(ALICE, op, 30_000).is_ok()).count();
        run("for n in 0 1; do tc qdisc del dev roce$n root; done");
        assert!(whole >= 15, "only {whole} of 20 arrived with {trouble}");
    }
    assert!(both_work(&rig));
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn service_resumes_when_a_port_comes_back() {
    let rig = impatient("rxe0");
    let caught = [Op::Get, Op::Put].map(|op| rig.publish(ALICE, op, 50_000));
    run("ip link set roce0 down");
    eventually("the port is seen to be down", || !rig.engine.rails()[0].is_up());
    refused(rig.engine.route(None), Status::Wire, "no port is up");
    caught.into_iter().for_each(|flow| assert!(rig.complete(flow).is_err()));
    run("ip link set roce0 up
         ip neigh replace 192.0.2.2 dev roce0 lladdr $(cat /sys/class/net/roce1/address)
         ip neigh replace 192.0.2.1 dev roce1 lladdr $(cat /sys/class/net/roce0/address)");
    eventually("service resumes", || both_work(&rig));
    assert!((0..20).all(|_| both_work(&rig)), "a queue pair that failed stayed in the pool");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_new_address_is_used_without_a_restart() {
    let rig = impatient("rxe0");
    let readdress = |old: u8, new: u8| {
        run(&format!(
            "ip addr del 192.0.2.{old}/24 dev roce0; ip addr add 192.0.2.{new}/24 dev roce0
             ip neigh replace 192.0.2.2 dev roce0 lladdr $(cat /sys/class/net/roce1/address)
             ip neigh replace 192.0.2.{new} dev roce1 lladdr $(cat /sys/class/net/roce0/address)"
        ));
        let wanted = format!("192.0.2.{new}");
        eventually("the GID changes", || {
            rig.engine.route(None).is_ok_and(|it| it.local.gid.to_string() == wanted)
        });
        assert!(both_work(&rig));
    };
    readdress(1, 7);
    readdress(7, 1);
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_server_on_two_devices_carries_on_when_one_goes_down_and_when_it_is_removed() {
    run("ip link add spare0 type veth peer name spare1
         ip addr add 192.0.2.3/24 dev spare0
         ip link set spare0 mtu 4200 up; ip link set spare1 up
         rdma link add spare type rxe netdev spare0");
    let rig = impatient("spare, rxe0");
    let ports_up = || rig.engine.rails().iter().filter(|it| it.is_up()).count();
    eventually("both are up", || ports_up() == 2 && rig.engine.rails()[0].info().gids.len() == 2);
    run("ip link set spare0 down");
    eventually("one is down", || ports_up() == 1);
    assert!(both_work(&rig));

    run("ip link set spare0 up");
    eventually("the spare is taken again", || {
        rig.engine
            .route(Some(rig.client_engine.route(None).unwrap().local.gid))
            .is_ok_and(|it| it.rail.index == 0)
    });
    let stranded = rig.publish(ALICE, Op::Put, 50_000);
    // Soft-RoCE cannot be taken from under its users, so this waits until the rig has gone.
    run("ip link del spare0 >/dev/null 2>&1 &");
    eventually("its link has gone", || !std::path::Path::new("/sys/class/net/spare0").exists());
    assert!(rig.complete(stranded).is_err());
    eventually("service resumes", || both_work(&rig));
    assert!(rig.reasons().iter().any(|&reason| reason != Reason::Done));
    drop(rig);
    eventually("the kernel can free it", || {
        !std::path::Path::new("/sys/class/infiniband/spare").exists()
    });
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn the_port_with_a_route_is_taken() {
    run("ip addr add 2001:db8:0::1/64 dev roce0 nodad; ip addr add 2001:db8:1::1/64 dev roce1 nodad
         ip route add 203.0.113.0/26 via 192.0.2.9 dev roce1
         ip route add 203.0.113.64/26 nexthop via 192.0.2.8 dev roce0 nexthop via 192.0.2.9 dev roce1
         ip route add 203.0.113.128/26 via 192.0.2.9 dev roce1 table 7
         ip rule add from 192.0.2.2 table 7
         ip route add 2001:db8:9::/64 via 2001:db8:1::9 dev roce1");
    let rig = impatient("rxe0, rxe1");
    let rails = rig.engine.rails();
    let has_ipv6 = |gid: Gid| gid.to_string().starts_with("2001");
    eventually("the GIDs are there", || {
        rails.iter().all(|rail| rail.info().gids.iter().any(|entry| has_ipv6(entry.gid)))
    });
    for (peer, routed) in [
        ("203.0.113.1", [false, true]),
        ("203.0.113.65", [true, true]),
        ("203.0.113.129", [false, true]),
        ("203.0.113.193", [false, false]),
        ("2001:db8:9::1", [false, true]),
        ("2001:db8:8::1", [false, false]),
    ] {
        let gid = Some(peer.parse::<std::net::IpAddr>().unwrap().into());
        let reach = [0, 1].map(|index| rails[index].choose_gid(gid).unwrap().reach);
        assert_eq!(reach.map(|reach| reach == Reach::Routed), routed, "{peer}");
        let taken = rig.engine.route(gid).unwrap().rail.index;
        assert_eq!(taken, usize::from(routed == [false, true]), "{peer}");
    }
    run("ip rule del from 192.0.2.2 table 7; ip route flush table 7
         ip route flush root 203.0.113.0/24; ip route del 2001:db8:9::/64
         ip addr del 2001:db8:0::1/64 dev roce0; ip addr del 2001:db8:1::1/64 dev roce1");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_token_whose_address_has_no_route_is_declined() {
    run("! ip route get 203.0.113.193");
    let rig = Rig::new();
    let exposed = rig.client.expose(TokenWire::V3, Op::Get, 0, 10).unwrap();
    let endpoint = TokenEndpoint::V3("203.0.113.193:18181".parse().unwrap());
    let token = MemoryToken { endpoint, ..*exposed.token() };
    let request = TokenRequest {
        principal: ALICE,
        op: Op::Get,
        token,
        http_peer: None,
        size: 10,
        timeout_ms: 30_000,
    };
    let transfer = rig.server.open_token(&request).unwrap();
    refused(transfer.connected(Wait::Block), Status::Declined, "no port has a route");
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn an_idle_server_lets_its_device_go_and_takes_it_back() {
    let rig = impatient("rxe0");
    assert!(both_work(&rig));
    for _ in 0..2 {
        // Soft-RoCE makes this wait until every user has closed the device.
        run("timeout 20 rdma link delete rxe0");
        refused(rig.round_trip(ALICE, Op::Get, 10), Status::Wire, "no port is up");
        run("rdma link add rxe0 type rxe netdev roce0");
        eventually("service resumes", || both_work(&rig));
    }
}

#[test]
#[ignore = "needs the Soft-RoCE guest"]
fn a_hint_picks_its_device_and_keeps_to_its_gid() {
    run("ip addr add 198.51.100.2/24 dev roce1");
    let config = Config { gid_hint: "198.51.100.2".into(), ..Config::default() };
    eventually("the GID appears", || Engine::open(config.clone()).is_ok());
    let client = Gid::from("192.0.2.1".parse::<std::net::IpAddr>().unwrap());
    let engine = Engine::open(config).unwrap();
    let route = engine.route(Some(client)).unwrap();
    run("ip addr del 198.51.100.2/24 dev roce1");
    assert_eq!(format!("{} {}", route.rail, route.local.gid.ip()), "rxe1/1 198.51.100.2");
}
