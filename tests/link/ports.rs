//! Links between hosts that have several ports.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use std::net::IpAddr;

use rcgate::base::{Gid, Status};
use rcgate::device::{Kind, PortState};
use rcgate::engine::Pool;
use rcgate::link::*;

use crate::rig::*;
use crate::support::faulty::{Faults, Verb};
use crate::support::{client_device, eventually, pattern, refused, server_device};

fn one_port() -> LinkOptions {
    LinkOptions { max_ports: 1, ..exposing() }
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
    let (link, applicant) = (near.connect(Some(&address), one_port()), far.applicant());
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
    let _links = join((&near, &far), (one_port(), one_port()));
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

#[test]
fn a_link_uses_every_pair_of_ports_with_the_qps_that_both_ends_allow() {
    let (near, far) = two_rails();
    let with_qps = |qps_per_port| LinkOptions { qps_per_port, ..exposing() };
    let (link, accepted) = join((&near, &far), (with_qps(3), with_qps(2)));
    await_paths([&link, &accepted], 4);
    assert_eq!((loads(&near), loads(&far)), (vec![2, 2], vec![2, 2]));
    let size = 9 << 20;
    let (source, target, copy) = (near.filled(size, 1), far.region(size), near.region(size));
    let remote = &accepted.expose(&target, Rights::ReadWrite).unwrap();
    link.write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], Some(1), 1.into())
        .unwrap();
    assert!(matches!(far.next().1, Event::Landed(_)));
    assert!(contents(target.area(), 0, size) == pattern(size, 1));
    near.done(1);
    link.read(&[Transfer { local: &[whole(&copy)], remote, offset: 0 }], 2.into()).unwrap();
    near.done(2);
    assert!(contents(copy.area(), 0, size) == pattern(size, 1));
    refused(near.engine.set_near_ports(&copy, "mlx5_9"), Status::Arg, "mlx5_9");
    link.close(30_000).unwrap();
    assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
    assert_eq!([&near, &far].map(|host| host.faults.live(Kind::Qp)), [0, 0]);
}

#[test]
fn work_moves_off_a_path_that_fails_and_the_path_is_opened_again() {
    let ((near, far), size) = (two_rails(), 3 << 20);
    let (link, accepted) = join((&near, &far), (exposing(), exposing()));
    let (target, inbox) = (far.region(size), far.region(size));
    let remote = &accepted.expose(&target, Rights::Write).unwrap();
    for round in 1..=4 {
        await_paths([&link, &accepted], 2);
        let (source, mut posts) = (near.filled(size, round), 0);
        near.faults.fail(move |verb| {
            posts += u64::from(verb == Verb::PostSend);
            verb == Verb::PostSend && posts == round.div_ceil(2)
        });
        link.write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], None, 1.into())
            .unwrap();
        near.done(1);
        assert!(contents(target.area(), 0, size) == pattern(size, round));
        let data = Buffer::Registered(whole(&source)).into();
        link.send(Outgoing { data, ..Outgoing::default() }, 2.into()).unwrap();
        far.message().receive(Buffer::Registered(whole(&inbox)).into(), 3.into()).unwrap();
        far.done(3);
        near.done(2);
        assert!(contents(inbox.area(), 0, size) == pattern(size, round));
        eventually("the path fails", || {
            [&link, &accepted].iter().all(|it| it.stats().path_failures >= round)
        });
    }
}

#[test]
fn a_groups_descriptor_works_on_any_of_its_devices() {
    let (near, far) = (on_rails("soft@127.2.0.1", &[]), two_rails().1);
    let (group, pool, source) =
        (Group::new(&far.engine).unwrap(), far.region(100), near.filled(100, 1));
    let remote = &group.expose(&pool, Rights::Write).unwrap();
    let member = LinkOptions { group: Some(group.membership()), ..one_port() };
    let (link, _accepted) = join((&near, &far), (LinkOptions::default(), member));
    assert_eq!(loads(&far), [0, 1]);
    link.write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], None, 1.into())
        .unwrap();
    near.done(1);
    assert_eq!(contents(pool.area(), 0, 100), pattern(100, 1));
}

#[test]
fn nothing_is_made_for_a_path_from_outside_peer_networks() {
    let far = on_rails("soft@127.1.0.2, soft@127.2.0.2", &[("peer_networks", "127.1.0.0/16")]);
    let near = two_rails().0;
    let made = || [Kind::Pd, Kind::Qp].map(|kind| far.faults.count(Verb::Create(kind)));
    let before = made();
    let (link, _accepted) = join((&near, &far), (exposing(), exposing()));
    // Two offers were in the hello.
    eventually("it is offered again", || near.faults.count(Verb::Create(Kind::Qp)) >= 4 * 3);
    assert_eq!((made(), link.stats().paths_open), ([before[0] + 1, before[1] + 3], 1));
}

#[test]
fn a_device_that_refuses_a_domain_is_logged_once_and_empties_no_pool() {
    struct WasEmptied(AtomicBool);
    impl Pool for WasEmptied {
        fn empty(&self) {
            self.0.store(true, SeqCst);
        }
        fn forget_lost(&self) {}
    }
    let ((near, far), pool) = (two_rails(), Arc::new(WasEmptied(false.into())));
    far.engine.add_pool(Arc::downgrade(&pool) as _);
    let (log, mut domains) = (far.capture_log(), 0);
    far.faults.fail(move |verb| {
        domains += usize::from(verb == Verb::Create(Kind::Pd));
        verb == Verb::Create(Kind::Pd) && matches!(domains, 2 | 3)
    });
    let (link, accepted) = join((&near, &far), (exposing(), exposing()));
    await_paths([&link, &accepted], 2);
    assert!(!pool.0.load(SeqCst));
    assert_eq!(log.lock().iter().filter(|line| line.contains("cannot expose memory")).count(), 1);
}

#[test]
fn a_port_that_is_down_takes_no_pair_from_one_that_is_up() {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(|name, port| {
        if name == "soft@127.2.0.1" {
            port.state = PortState::Down;
        }
    }));
    let near = Host::open("soft@127.1.0.1, soft@127.2.0.1, soft@127.3.0.1", &[], faults);
    let (far, two_ports) = (on_rails("soft", &[]), LinkOptions { max_ports: 2, ..exposing() });
    let (link, accepted) = join((&near, &far), (two_ports, exposing()));
    await_paths([&link, &accepted], 2);
    assert_eq!(loads(&near), [1, 0, 1]);
}

#[test]
fn a_port_that_cannot_reach_the_peer_gives_its_pair_to_the_next() {
    let near = on_rails("soft@127.1.0.1, soft@127.2.0.1, soft@127.3.0.1", &[]);
    let far = on_rails("soft@127.1.0.2", &[("peer_networks", "127.1.0.0/16, 127.3.0.0/16")]);
    let options = || LinkOptions { max_ports: 2, qps_per_port: 2, ..exposing() };
    let (link, accepted) = join((&near, &far), (options(), options()));
    await_paths([&link, &accepted], 4);
    assert_eq!(loads(&near), [2, 0, 2]);
}

#[test]
fn the_end_that_accepted_outlives_a_path_and_a_revoke_reaches_every_device() {
    let ((near, far), size) = (two_rails(), 5 << 20);
    let (link, accepted) = join((&near, &far), (exposing(), exposing()));
    await_paths([&link, &accepted], 2);
    let (source, copy) = (near.filled(size, 1), far.region(size));
    let registrations = near.faults.live(Kind::Mr);
    let remote = &link.expose(&source, Rights::Read).unwrap();
    assert_eq!(near.faults.live(Kind::Mr), registrations + 2);
    let mut has_failed = false;
    far.faults.fail(move |verb| verb == Verb::PostSend && !mem::replace(&mut has_failed, true));
    accepted.read(&[Transfer { local: &[whole(&copy)], remote, offset: 0 }], 1.into()).unwrap();
    far.done(1);
    assert!(contents(copy.area(), 0, size) == pattern(size, 1));
    eventually("the path fails", || {
        [&link, &accepted].iter().all(|it| it.stats().path_failures > 0)
    });
    await_paths([&link, &accepted], 2);
    link.revoke(&source).unwrap();
    assert_eq!(near.faults.live(Kind::Mr), registrations);
}

#[test]
fn paths_whose_addresses_do_not_resolve_hold_few_workers() {
    let (near, far, (release, hold)) =
        (Host::client(), Host::server(), crossbeam::channel::unbounded());
    // For the first path's three queue pairs.
    (0..3).for_each(|_| release.send(()).unwrap());
    far.faults.script().holds_pairing = Some(hold);
    let options = || LinkOptions { qps_per_port: 24, ..LinkOptions::default() };
    let (link, accepted) = join((&near, &far), (options(), options()));
    let held = || far.faults.script().pairings_held - 3;
    eventually("all are offered", || near.faults.live(Kind::Qp) == 24 * 3 && held() >= 16);
    far.assert_quiet();
    let held = held();
    drop(release);
    assert_eq!(held, 16);
    await_paths([&link, &accepted], 24);
}
