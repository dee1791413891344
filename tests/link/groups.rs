//! Links that share what is exposed.

use rcgate::base::Status;
use rcgate::link::*;

use crate::rig::*;
use crate::support::{pattern, refused};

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
        refused(near.failed(1), Status::Wire, "REM_ACCESS");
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
