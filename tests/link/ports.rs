//! Links between hosts that have several ports.

use std::net::IpAddr;

use rcgate::base::{Gid, Status};
use rcgate::device::Kind;
use rcgate::link::*;

use crate::rig::*;
use crate::support::faulty::Faults;
use crate::support::{client_device, refused, server_device};

/// Software devices, each on a /16 of its own.
fn on_rails(devices: &str, settings: &[(&str, &str)]) -> Host {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(|_, port| port.gids[0].network_bits = 96 + 16));
    Host::open(devices, settings, faults)
}

fn gid(address: &str) -> Gid {
    address.parse::<IpAddr>().unwrap().into()
}

fn loads(host: &Host) -> Vec<u32> {
    host.engine.rails().iter().map(|rail| rail.load()).collect()
}

#[test]
fn a_link_takes_the_rail_that_both_hosts_have_and_frees_the_other_offers() {
    let near = on_rails("soft@127.1.0.1, soft@127.2.0.1", &[]);
    let far = on_rails("soft@127.3.0.2, soft@127.2.0.2", &[]);
    let (_listener, address) = far.listen(ListenerOptions::default());
    let (link, applicant) = (near.connect(Some(&address), exposing()), far.applicant());
    assert_eq!(applicant.gid(), gid("127.2.0.1"));
    assert_eq!((loads(&near), near.faults.registered_bytes()), (vec![1, 0], 0));
    let accepted = applicant.accept(exposing(), far.queue.sink(), 2).unwrap();
    near.opened();
    far.opened();
    assert_eq!((loads(&near), loads(&far)), (vec![0, 1], vec![0, 1]));
    assert_eq!(near.faults.live(Kind::Qp), 3);

    let (target, source) = (near.region(100), far.filled(100, 1));
    let remote = &link.expose(&target, Rights::Write).unwrap();
    accepted
        .write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], None, 1.into())
        .unwrap();
    far.done(1);
    assert_eq!(contents(target.area(), 0, 100), contents(source.area(), 0, 100));
}

#[test]
fn only_an_address_in_peer_networks_is_chosen() {
    let near = on_rails("soft@127.1.0.1, soft@127.2.0.1", &[]);
    let far = on_rails("soft@127.1.0.2", &[("peer_networks", "127.2.0.0/16")]);
    let _links = join((&near, &far), Default::default());
    assert_eq!(loads(&near), [0, 1]);
}

#[test]
fn a_pair_of_ports_that_was_silent_is_passed_over() {
    let devices = match server_device().as_str() {
        "soft" => "soft, soft@127.0.0.2".into(),
        first => format!("{first}, {}", client_device()),
    };
    let (near, far) = (Host::open(&devices, &[], Faults::default()), Host::server());
    let listener =
        Listener::new(&far.engine, None, Default::default(), far.queue.sink(), 0).unwrap();
    let apply = || {
        let link = near.connect(None, LinkOptions::default());
        listener.take_hello(&near.greeting(), 0).unwrap();
        (link, far.applicant())
    };
    // The welcome is never carried back, so nothing comes from that port.
    let (silent, applicant) = apply();
    let hasty = LinkOptions { connect_timeout_ms: 500, ..LinkOptions::default() };
    let _accepted = applicant.accept(hasty, far.queue.sink(), 2).unwrap();
    far.greeting();
    refused(far.closed(), Status::Wire, "nothing came");
    drop(silent);
    refused(near.closed(), Status::Stale, "aborted");
    assert_ne!(apply().1.gid(), applicant.gid());
}
