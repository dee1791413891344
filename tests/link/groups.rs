//! Links that share what is exposed.

use std::thread;

use rcgate::base::Status;
use rcgate::device::Kind;
use rcgate::link::*;

use crate::rig::*;
use crate::support::faulty::Verb;
use crate::support::{eventually, pattern, refused};

/// Opens a link whose end at `far` is in `group`.
fn join_group(near: &Host, far: &Host, group: &Group) -> (Link, Link) {
    let member = LinkOptions { group: Some(group.membership()), ..LinkOptions::default() };
    join((near, far), (LinkOptions::default(), member))
}

#[test]
fn sixteen_peers_reach_a_pool_that_is_registered_once() {
    sixteen_peers_share_one_registration(&Host::client(), &Host::server());
}

#[test]
fn a_groups_region_is_closed_to_other_links_and_once_it_is_revoked() {
    let (near, far) = (Host::client(), Host::server());
    let (group, pool, source) =
        (Group::new(&far.engine).unwrap(), far.region(64), near.filled(64, 1));
    let remote = group.expose(&pool, Rights::Write).unwrap();
    let write = |link: &Link, remote: &Descriptor| {
        link.write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], None, 1.into())
    };
    let assert_stopped_by_the_device = |link: &Link, remote: &Descriptor| {
        write(link, remote).unwrap();
        near.assert_refused_by_the_peers_device(1);
        assert!(near.closed().is_err() && far.closed().is_err());
    };
    let hasty = LinkOptions { peer_timeout_ms: 2000, ..exposing() };
    let (outsider, accepted) = join((&near, &far), (LinkOptions::default(), hasty.clone()));
    refused(write(&outsider, &remote), Status::Arg, "this link or its group");
    let owner = accepted.expose(&far.region(1), Rights::Write).unwrap().owner;
    assert_stopped_by_the_device(&outsider, &Descriptor { owner, ..remote });

    let in_group = LinkOptions { group: Some(group.membership()), ..hasty };
    let foreign = Link::connect(&near.engine, None, in_group.clone(), near.queue.sink(), 1);
    refused(foreign.map(drop), Status::Arg, "different devices");
    let (member, accepted) = join((&near, &far), (LinkOptions::default(), in_group));
    refused(accepted.expose(&pool, Rights::Write), Status::State, "in a group");
    refused(accepted.revoke(&pool), Status::State, "in a group");
    write(&member, &remote).unwrap();
    near.done(1);
    source.area().write(0, &[0; 64]).unwrap();
    group.revoke(&pool).unwrap();
    assert_stopped_by_the_device(&member, &remote);
    assert_eq!(contents(pool.area(), 0, 64), pattern(64, 1));
}

#[test]
fn a_group_that_is_dropped_is_out_of_reach_and_its_links_carry_on() {
    let (near, far) = (Host::client(), Host::server());
    let (group, pool, source) =
        (Group::new(&far.engine).unwrap(), far.region(64), near.filled(64, 1));
    let remote = &group.expose(&pool, Rights::Write).unwrap();
    let (link, _member) = join_group(&near, &far, &group);
    drop(group);
    link.tell(7, b"still here").unwrap();
    assert_eq!(far.message().id(), 7);
    link.write(&[Transfer { local: &[whole(&source)], remote, offset: 0 }], None, 1.into())
        .unwrap();
    near.assert_refused_by_the_peers_device(1);
    assert_eq!(contents(pool.area(), 0, 64), [0; 64]);
}

#[test]
fn a_group_that_is_dropped_ends_its_links_if_a_region_stays_registered() {
    let (near, far) = (Host::client(), Host::server());
    let (group, pool) = (Group::new(&far.engine).unwrap(), far.region(64));
    group.expose(&pool, Rights::Write).unwrap();
    let _links = [(); 2].map(|()| join_group(&near, &far, &group));
    far.faults.fail(|verb| verb == Verb::Destroy(Kind::Mr));
    drop(group);
    let queue_pairs = far.faults.live(Kind::Qp);
    far.faults.heal();
    assert_eq!(queue_pairs, 0);
    for _ in 0..2 {
        refused(far.closed(), Status::Internal, "its group was destroyed");
    }
}

#[test]
fn a_member_opens_while_the_group_registers_a_pool() {
    let (near, far) = (Host::client(), Host::server());
    let (group, pool) = (Group::new(&far.engine).unwrap(), far.region(64));
    thread::scope(|scope| {
        let (_release, hold) = crossbeam::channel::bounded(0);
        far.faults.script().holds_registration = Some(hold);
        scope.spawn(|| group.expose(&pool, Rights::Write).unwrap());
        eventually("the registration starts", || far.faults.script().holds_registration.is_none());
        join_group(&near, &far, &group);
    });
}

#[test]
fn a_region_that_was_revoked_on_only_some_devices_gives_no_descriptor() {
    let (_, host) = two_rails();
    let (group, pool) = (Group::new(&host.engine).unwrap(), host.region(64));
    let first = group.expose(&pool, Rights::Read).unwrap();
    let mut outcomes = [false, true].into_iter();
    host.faults.fail(move |verb| verb == Verb::Destroy(Kind::Mr) && outcomes.next() == Some(true));
    refused(group.revoke(&pool), Status::Internal, "made to fail");
    refused(group.expose(&pool, Rights::Read), Status::State, "revoke it again");
    group.revoke(&pool).unwrap();
    assert_ne!(group.expose(&pool, Rights::Read).unwrap(), first);
}
