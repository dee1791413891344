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

/// A GID for one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidChoice {
    /// The table's entry.
    pub entry: GidEntry,
    /// Whether the peer is reached with no router.
    pub on_network: bool,
    /// Why it was chosen, for an operator.
    pub reason: &'static str,
}

/// The GID that suits `peer`, or the best there is if the peer is not known yet.
pub fn choose_gid(port: &PortInfo, rule: GidRule, peer: Option<Gid>) -> Option<GidChoice> {
    let table = || port.gids.iter().copied();
    let (entry, reason) = match (rule, peer) {
        (GidRule::Index(index), _) => {
            (table().find(|entry| entry.index == index)?, "the gid_index setting names it")
        }
        (GidRule::Exactly(gid), _) => {
            let named = table().filter(|entry| entry.gid == gid);
            (best(named, is_v2)?, "the gid setting names it")
        }
        _ if port.link_layer == LinkLayer::InfiniBand => {
            (table().next()?, "it is the InfiniBand port's own")
        }
        // Such a peer took its own first slot without choosing, so the same slot matches it.
        (_, Some(peer)) if is_link_local_v6(peer) => {
            let link_local = table().find(|entry| is_link_local_v6(entry.gid));
            (link_local?, "the peer is link-local, and so is this")
        }
        (_, Some(peer)) => {
            let family = table().filter(|entry| {
                entry.gid.ip().is_ipv4() == peer.ip().is_ipv4() && !is_link_local_v6(entry.gid)
            });
            let rank = |entry: &GidEntry| {
                let near = on_network(entry, peer);
                (is_v2(entry), near, is_routable(entry.gid), shared_bits(entry.gid, peer))
            };
            match best(family, rank)? {
                entry if on_network(&entry, peer) => (entry, "it is on the peer's network"),
                entry => (entry, "it is the nearest of the peer's family, through a router"),
            }
        }
        (_, None) => {
            let rank =
                |entry: &GidEntry| (is_routable(entry.gid), is_v2(entry), entry.gid.ip().is_ipv4());
            (best(table(), rank)?, "it is the best there is: routable, then RoCE v2, then IPv4")
        }
    };
    Some(GidChoice { entry, on_network: peer.is_none_or(|peer| on_network(&entry, peer)), reason })
}

/// Whether a hint names `gid`: as an IP address or GID, or as a prefix of its first four bytes in
/// unpadded hex.
pub fn matches_hint(gid: Gid, hint: &str) -> bool {
    let [a, b, c, d, ..] = gid.0;
    hint.parse::<IpAddr>().is_ok_and(|address| Gid::from(address) == gid)
        || format!("{a:x}:{b:x}:{c:x}:{d:x}").starts_with(&hint.to_ascii_lowercase())
}

/// The first of those that rank highest.
fn best<R: Ord>(
    entries: impl DoubleEndedIterator<Item = GidEntry>,
    rank: impl Fn(&GidEntry) -> R,
) -> Option<GidEntry> {
    entries.rev().max_by_key(rank)
}

fn is_v2(entry: &GidEntry) -> bool {
    entry.kind == GidKind::RoceV2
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
