//! Which of a port's GIDs to use for a peer. Pure functions over its table.

use std::net::IpAddr;

use super::{GidEntry, GidKind, LinkLayer, PortInfo};
use crate::base::Gid;

/// Which GIDs the operator allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GidRule {
    /// Whichever suits the peer.
    #[default]
    Automatic,
    /// The one in this slot.
    Index(u8),
    /// This address, wherever it is in the table.
    Exactly(Gid),
}

/// How a GID's packets get to a peer, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The host has no route through the GID's interface.
    NoRoute,
    /// Through a router.
    Routed,
    /// With no router.
    OnNetwork,
}

/// A GID for one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidChoice {
    /// The table's entry.
    pub entry: GidEntry,
    /// How it gets to the peer.
    pub reach: Reach,
    /// Why it was chosen, for an operator.
    pub reason: &'static str,
}

/// The GID that suits `peer`, or the best there is if the peer is not known yet. `has_route` is
/// asked only about a peer that is off the GID's own network.
pub fn choose_gid(
    port: &PortInfo,
    rule: GidRule,
    peer: Option<Gid>,
    has_route: impl Fn(&GidEntry, Gid) -> bool,
) -> Option<GidChoice> {
    let table = || port.gids.iter().copied();
    let reach = |entry: &GidEntry| match peer.filter(|&peer| !on_network(entry, peer)) {
        None => Reach::OnNetwork,
        Some(peer) if is_same_family(entry, peer) && has_route(entry, peer) => Reach::Routed,
        Some(_) if port.link_layer == LinkLayer::InfiniBand => Reach::Routed,
        Some(_) => Reach::NoRoute,
    };
    // A token does not say which RoCE version it means. A link-local peer has most likely taken its
    // first slot without choosing, so between such addresses both ends take the first.
    let first_link_local = || table().find(|entry| is_link_local_v6(entry.gid));
    let (entry, reason) = match (rule, peer) {
        (GidRule::Index(index), _) => {
            (table().find(|entry| entry.index == index)?, "the gid_index setting names it")
        }
        (GidRule::Exactly(gid), _) => {
            let named = table().filter(|entry| entry.gid == gid);
            (
                best(named, |entry| is_v2(entry) && !is_link_local_v6(gid))?,
                "the gid setting names it",
            )
        }
        _ if port.link_layer == LinkLayer::InfiniBand => {
            (table().next()?, "it is the InfiniBand port's own")
        }
        (_, Some(peer)) if is_link_local_v6(peer) => {
            (first_link_local()?, "the peer is link-local, and so is this")
        }
        (_, Some(peer)) => {
            let family =
                table().filter(|entry| is_same_family(entry, peer) && !is_link_local_v6(entry.gid));
            let rank = |entry: &GidEntry| {
                (is_v2(entry), reach(entry), is_routable(entry.gid), shared_bits(entry.gid, peer))
            };
            match best(family, rank)? {
                entry if on_network(&entry, peer) => (entry, "it is on the peer's network"),
                entry => (entry, "it is the nearest of the peer's family, through a router"),
            }
        }
        (_, None) => {
            let rank =
                |entry: &GidEntry| (is_routable(entry.gid), is_v2(entry), entry.gid.ip().is_ipv4());
            match best(table(), rank)? {
                entry if is_link_local_v6(entry.gid) => {
                    (first_link_local()?, "it is the first, and all are link-local")
                }
                entry => (entry, "it is the best there is: routable, then RoCE v2, then IPv4"),
            }
        }
    };
    Some(GidChoice { entry, reach: reach(&entry), reason })
}

/// Whether a hint names `gid`: as an IP address or GID, or as a prefix of its first four bytes in
/// unpadded hex.
pub fn matches_hint(gid: Gid, hint: &str) -> bool {
    let [a, b, c, d, ..] = gid.0;
    hint.parse::<IpAddr>().is_ok_and(|address| Gid::from(address) == gid)
        || format!("{a:x}:{b:x}:{c:x}:{d:x}").starts_with(&hint.to_ascii_lowercase())
}

/// The rule that keeps to the first GID that `hint` matches. If `rule` names one that it matches,
/// that stands, since it may tell two such GIDs or their RoCE versions apart.
pub fn rule_for_hint(port: &PortInfo, rule: GidRule, hint: &str) -> GidRule {
    let mut matching = port.gids.iter().filter(|entry| matches_hint(entry.gid, hint));
    let is_named = |entry: &GidEntry| {
        rule == GidRule::Index(entry.index) || rule == GidRule::Exactly(entry.gid)
    };
    if hint.is_empty() || matching.clone().any(is_named) {
        return rule;
    }
    matching.next().map_or(rule, |entry| GidRule::Exactly(entry.gid))
}

/// The first of those that rank highest.
fn best<R: Ord>(
    entries: impl DoubleEndedIterator<Item = GidEntry>,
    rank: impl Fn(&GidEntry) -> R,
) -> Option<GidEntry> {
    // Most ports have one candidate, which is then not ranked at all.
    entries.rev().max_by(|one, other| rank(one).cmp(&rank(other)))
}

fn is_v2(entry: &GidEntry) -> bool {
    entry.kind == GidKind::RoceV2
}

fn is_same_family(entry: &GidEntry, peer: Gid) -> bool {
    entry.gid.ip().is_ipv4() == peer.ip().is_ipv4()
}

fn is_link_local_v6(gid: Gid) -> bool {
    matches!(gid.ip(), IpAddr::V6(address) if address.is_unicast_link_local())
}

fn is_routable(gid: Gid) -> bool {
    match gid.ip() {
        IpAddr::V4(address) => !address.is_link_local(),
        IpAddr::V6(address) => !address.is_unicast_link_local(),
    }
}

fn shared_bits(one: Gid, other: Gid) -> u32 {
    (u128::from_be_bytes(one.0) ^ u128::from_be_bytes(other.0)).leading_zeros()
}

fn on_network(entry: &GidEntry, peer: Gid) -> bool {
    shared_bits(entry.gid, peer) >= entry.network_bits.into()
}
