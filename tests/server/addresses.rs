//! The choice of GID, on written-out tables.

use std::net::IpAddr;

use rcgate::base::Gid;
use rcgate::device::GidKind::{RoceV1 as V1, RoceV2 as V2};
use rcgate::device::*;

fn gid(text: &str) -> Gid {
    text.parse::<IpAddr>().unwrap().into()
}

/// IPv4 networks are /24 and IPv6 ones /64.
fn port(table: &[(u8, &str, GidKind)]) -> PortInfo {
    let entry = |&(index, text, kind): &(u8, &str, GidKind)| GidEntry {
        index,
        gid: gid(text),
        kind,
        network_bits: if text.contains('.') { 120 } else { 64 },
        interface: 0,
    };
    PortInfo {
        state: PortState::Active,
        link_layer: LinkLayer::Ethernet,
        mtu: Mtu::MAX,
        lid: 0,
        max_message: 1 << 30,
        needs_global_header: false,
        gids: table.iter().map(entry).collect(),
        pkeys: vec![0xffff],
    }
}

fn chosen(port: &PortInfo, peer: &str) -> Option<u8> {
    let peer = (!peer.is_empty()).then(|| gid(peer));
    choose_gid(port, GidRule::Automatic, peer, has_route).map(|choice| choice.entry.index)
}

#[test]
fn roce_v2_wins_over_the_same_address_as_v1() {
    let port =
        port(&[(0, "fe80::1", V1), (1, "fe80::1", V2), (2, "10.0.0.5", V1), (3, "10.0.0.5", V2)]);
    assert_eq!([chosen(&port, "10.0.0.9"), chosen(&port, "")], [Some(3); 2]);
    let exact = choose_gid(&port, GidRule::Exactly(gid("10.0.0.5")), None, has_route);
    assert_eq!(exact.unwrap().entry.index, 3);
    assert_eq!(chosen(&port, "fe80::2"), Some(0));
}

#[test]
fn private_addresses_beat_link_local_ones() {
    for address in ["10.1.2.3", "172.16.0.1", "100.64.0.1", "192.168.1.1"] {
        let port = port(&[(0, "fe80::1", V2), (1, "169.254.0.1", V2), (2, address, V2)]);
        assert_eq!([chosen(&port, ""), chosen(&port, "169.9.0.1")], [Some(2); 2], "{address}");
        assert_eq!(chosen(&port, "169.254.0.2"), Some(1));
    }
}

#[test]
fn an_ipv6_only_host_works() {
    let port = port(&[(0, "fe80::1", V2), (1, "2001:db8::1", V2)]);
    assert_eq!([chosen(&port, ""), chosen(&port, "2001:db8:9::2")], [Some(1); 2]);
    assert_eq!(chosen(&port, "10.0.0.1"), None);
}

#[test]
fn holes_in_the_table_do_not_matter() {
    let port =
        port(&[(4, "fe80::1", V1), (5, "fe80::1", V2), (6, "10.0.0.5", V1), (7, "10.0.0.5", V2)]);
    assert_eq!([chosen(&port, "10.0.0.9"), chosen(&port, "fe80::2")], [Some(7), Some(4)]);
    assert_eq!(choose_gid(&port, GidRule::Index(3), None, has_route), None);
}

#[test]
fn the_peers_own_network_wins_and_then_the_nearest() {
    let port = port(&[
        (0, "10.0.1.5", V2),
        (1, "10.0.2.5", V2),
        (2, "192.168.0.5", V2),
        (3, "fd00::5", V2),
    ]);
    let peers = ["10.0.2.9", "10.0.1.9", "192.168.7.7", "fd00::9"];
    assert_eq!(peers.map(|peer| chosen(&port, peer)), [1, 0, 2, 3].map(Some));
}

#[test]
fn a_gid_with_a_route_wins_over_a_nearer_one_with_none() {
    let port = port(&[(0, "10.0.1.5", V2), (1, "192.168.0.5", V2)]);
    let choose = |routed: Option<u8>| {
        let has_route = |entry: &GidEntry, _| Some(entry.index) == routed;
        let choice = choose_gid(&port, GidRule::Automatic, Some(gid("10.0.2.9")), has_route);
        choice.map(|choice| (choice.entry.index, choice.reach))
    };
    assert_eq!(choose(Some(1)), Some((1, Reach::Routed)));
    assert_eq!(choose(None), Some((0, Reach::NoRoute)));
}

#[test]
fn link_local_ends_take_the_same_roce_version_however_they_choose() {
    let port = port(&[(0, "fe80::1", V1), (1, "fe80::1", V2)]);
    assert_eq!([chosen(&port, ""), chosen(&port, "fe80::2")], [Some(0); 2]);
    let exact = choose_gid(&port, GidRule::Exactly(gid("fe80::1")), None, has_route);
    assert_eq!(exact.unwrap().entry.index, 0);
}

#[test]
fn a_hint_is_a_prefix_an_address_or_a_gid() {
    for (address, hint) in [
        ("fe80::1", "fe:80:0:0"),
        ("fe80::1", "FE:80"),
        ("fe80::1", "fe80:0000:0000:0000:0000:0000:0000:0001"),
        ("10.0.0.5", "10.0.0.5"),
        ("10.0.0.5", "::ffff:10.0.0.5"),
    ] {
        assert!(matches_hint(gid(address), hint), "{hint}");
        assert!(!matches_hint(gid("fd00::1"), hint), "{hint}");
    }
}

#[test]
fn a_hint_pins_the_gid_that_it_matches() {
    let table = [(0, "fe80::1", V1), (1, "10.0.0.5", V1), (2, "10.0.0.5", V2), (3, "10.0.1.5", V2)];
    let port = port(&table);
    for (hint, rule, index) in [
        ("", GidRule::Automatic, 3),
        ("10.0.0.5", GidRule::Automatic, 2),
        ("fe:80", GidRule::Automatic, 0),
        ("10.0.0.5", GidRule::Index(3), 2),
        ("10.0.0.5", GidRule::Index(1), 1),
        ("0:0:0:0", GidRule::Automatic, 2),
        ("0:0:0:0", GidRule::Exactly(gid("10.0.1.5")), 3),
    ] {
        let pinned = rule_for_hint(&port, rule, hint);
        let choice = choose_gid(&port, pinned, Some(gid("10.0.1.9")), has_route);
        assert_eq!(choice.unwrap().entry.index, index, "{hint:?} with {rule:?}");
    }
}
