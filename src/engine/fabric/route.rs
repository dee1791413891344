//! Choosing a port and a GID for a peer.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Fabric, OpenRail, Rail};
use crate::base::{Error, Gid, Moment, Psn, Qpn, Result, bail, error};
use crate::device::{Access, DcSetup, GidChoice, LinkLayer, Path, Reach, Transition};
use crate::engine::{Config, QpPool};
use crate::wire::Token;

/// The most that a started call moves on its caller's thread.
const INLINE_BYTES: u64 = 64 << 10;
/// With more transfers than this on a port, hand-offs come in batches, and a second core gains more
/// than they cost.
const INLINE_TRANSFERS: u32 = 32;

/// Where a port is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// Its GID.
    pub gid: Gid,
    /// Its LID, on InfiniBand and on the software device.
    pub lid: u16,
}

impl Address {
    /// The address in a token. `None` if it has none, which means our own.
    pub fn of(token: &Token) -> Option<Self> {
        Some(Self { gid: token.gid, lid: token.lid }).filter(|address| *address != Self::default())
    }
}

/// What a transfer asks of our port.
#[derive(Clone, Copy, Default)]
pub(crate) struct PortChoice<'a> {
    /// If one of our ports has this GID, no other is taken.
    pub gid: Option<Gid>,
    /// Ports for which this does not hold come last.
    pub can_serve: Option<RailTest<'a>>,
}

type RailTest<'a> = &'a dyn Fn(&Arc<Rail>) -> bool;

/// A way from one of our ports to a peer's. It counts toward the port's load while it exists.
pub struct Route {
    /// Our port.
    pub rail: Arc<Rail>,
    /// Its queue pairs that send from the adapter's shared domain.
    pub senders: Arc<QpPool>,
    /// What to tell the peer.
    pub local: Address,
    /// What to tell our queue pair.
    pub path: Path,
    /// Bytes in one message.
    pub max_message: u32,
    /// How the port gets to the peer that it was chosen for.
    pub reach: Reach,
    infiniband: bool,
    chosen_for: Option<Gid>,
    is_counted: bool,
}

impl Fabric {
    /// Of the ports that are up, takes one that has a route to the peer, then one that has not
    /// failed it lately, then one on its network, then the least loaded. With no peer it takes the
    /// best GID there is, and leads back to that same port.
    pub fn route(&self, peer: Option<Gid>) -> Result<Route> {
        self.route_via(PortChoice::default(), peer)
    }

    /// As [`Self::route`], among the ports that suit `via`.
    pub(crate) fn route_via(&self, via: PortChoice, peer: Option<Gid>) -> Result<Route> {
        Ok(self.best_route(via, &[peer]).ok_or_else(|| self.no_route(peer))?.0)
    }

    /// The address of each port that is up, for a peer to choose from.
    pub fn addresses(&self) -> Vec<Address> {
        let address = |rail: &Arc<Rail>| {
            Some(Address { gid: rail.choose_gid(None)?.entry.gid, lid: rail.info().lid })
        };
        self.rails().iter().filter(|rail| rail.is_up()).filter_map(address).collect()
    }

    /// The best way to any of one peer's addresses, aimed at that address.
    pub fn route_to_any(&self, offered: &[Address]) -> Result<Route> {
        let is_allowed = |peer: &&Address| is_in_peer_networks(&self.config, peer.gid);
        let allowed: Vec<_> = offered.iter().filter(is_allowed).collect();
        let gids: Vec<_> = allowed.iter().map(|peer| Some(peer.gid)).collect();
        match (self.best_route(PortChoice::default(), &gids), offered.first()) {
            (Some((mut route, place)), _) => route.aim(*allowed[place]).map(|()| route),
            // No port reaches any of them. Routing to the first gives the reason.
            (None, Some(first)) => self.route_to(Some(*first)),
            (None, None) => bail!(Arg, "the peer offered no address"),
        }
    }

    /// With the place in `peers` of the one that it is for.
    fn best_route(&self, via: PortChoice, peers: &[Option<Gid>]) -> Option<(Route, usize)> {
        let (open, now) = (self.open.read(), Moment::now());
        let named = via.gid.and_then(|gid| open.iter().find(|open| open.rail.info().has_gid(gid)));
        let allowed = named.map_or(&open[..], std::slice::from_ref);
        let can_serve = via.can_serve.filter(|_| allowed.len() > 1);
        let usable = allowed.iter().filter(|open| open.rail.is_up());
        let pairs = usable.flat_map(|open| (0..peers.len()).map(move |place| (open, place)));
        let candidates = pairs
            .filter_map(|(open, place)| Some((open, place, open.rail.choose_gid(peers[place])?)));
        let (open, place, choice) =
            candidates.min_by_key(|(open, place, GidChoice { reach, .. })| {
                // If all have failed lately, the one that failed longest ago is tried.
                let backoff_since = open.rail.backoffs.backoff_since(peers[*place], now);
                let is_unfit = can_serve.is_some_and(|can_serve| !can_serve(&open.rail));
                let cannot_serve = (*reach == Reach::NoRoute, is_unfit);
                (cannot_serve, backoff_since, Reverse(*reach), open.rail.load())
            })?;
        open.rail.backoffs.note_chosen(peers[place], now);
        Some((Route::new(open, choice, peers[place]), place))
    }

    /// [`Self::route`], then [`Route::aim`]. With no peer, the route stays on our own address.
    pub fn route_to(&self, peer: Option<Address>) -> Result<Route> {
        let mut route = self.route(peer.map(|peer| peer.gid).filter(|gid| !gid.is_zero()))?;
        route.aim(peer.unwrap_or(route.local))?;
        Ok(route)
    }

    /// A route that leads from `rail` back to itself.
    pub(crate) fn route_from(&self, rail: &Arc<Rail>) -> Result<Route> {
        self.route_through(rail, None)
    }

    /// A route on `rail`, with the GID that suits `peer`.
    pub(crate) fn route_through(&self, rail: &Arc<Rail>, peer: Option<Gid>) -> Result<Route> {
        let open = self.open.read().iter().find(|open| Arc::ptr_eq(&open.rail, rail)).cloned();
        let (Some(open), Some(choice)) = (open, rail.choose_gid(peer)) else {
            bail!(Wire, "{rail} has no usable GID");
        };
        Ok(Route::new(&open, choice, peer))
    }

    #[cold]
    fn no_route(&self, peer: Option<Gid>) -> Error {
        self.recheck_ports();
        let mut names = Vec::new();
        for slot in &self.slots {
            names.extend(slot.ports.iter().map(|port| format!("{}/{port}", slot.name)));
        }
        let names = names.join(", ");
        match peer {
            _ if !self.rails().iter().any(|rail| rail.is_up()) => {
                error!(Wire, "no port is up: check the link of {names}")
            }
            Some(peer) => error!(
                Wire,
                "no GID on {names} can reach {peer}: add an address of its family, or check the \
                 gid and gid_index settings"
            ),
            None => error!(Wire, "there is no usable GID on {names}"),
        }
    }
}

impl Route {
    /// A streamed GET may have one window for each of these, besides [`Self::SPARE_WINDOWS`].
    pub(crate) const BYTES_FOR_A_WINDOW: u32 = 4096;
    /// Kept small, since a client cannot tell which GETs are streamed, and so retires these
    /// windows' PSNs after every one.
    pub(crate) const SPARE_WINDOWS: u32 = 16;

    fn new(
        OpenRail { rail, senders }: &OpenRail,
        choice: GidChoice,
        chosen_for: Option<Gid>,
    ) -> Self {
        let (info, config) = (rail.info(), &rail.adapter.config);
        let infiniband = info.link_layer == LinkLayer::InfiniBand;
        let local = Address { gid: choice.entry.gid, lid: info.lid };
        let path = Path {
            port: rail.port,
            gid_index: choice.entry.index,
            peer_gid: local.gid,
            peer_lid: local.lid,
            global: !infiniband || info.needs_global_header,
            mtu: config.mtu_on(info.mtu),
            hop_limit: config.hop_limit,
            traffic_class: config.traffic_class,
            service_level: config.service_level,
        };
        rail.load.fetch_add(1, Relaxed);
        Self {
            rail: rail.clone(),
            senders: senders.clone(),
            local,
            path,
            max_message: info.max_message,
            reach: choice.reach,
            infiniband,
            chosen_for,
            is_counted: true,
        }
    }

    /// Points it at `peer`, if that is an address we may and can connect to.
    pub fn aim(&mut self, peer: Address) -> Result<()> {
        let (address, config) = (peer.gid.ip(), &self.rail.adapter.config);
        if !is_in_peer_networks(config, peer.gid) {
            bail!(Arg, "the peer {address} is not in peer_networks");
        }
        if self.infiniband && peer.lid == 0 {
            bail!(Arg, "the peer {address} gave no LID, and {} is InfiniBand", self.rail);
        }
        if !self.infiniband && (address.is_unspecified() || address.is_multicast()) {
            bail!(Arg, "the peer's GID {address} is not the address of a port");
        }
        let other_subnet = !peer.gid.is_zero() && peer.gid.0[..8] != self.local.gid.0[..8];
        // InfiniBand delivers by LID. Only a global header holds the peer to the GID that was checked.
        self.path.global |= other_subnet || !config.peer_networks.is_empty();
        (self.path.peer_gid, self.path.peer_lid) = (peer.gid, peer.lid);
        Ok(())
    }

    /// Whether an event loop's thread should itself handle `bytes` for a transfer on it.
    pub(crate) fn suits_inline(&self, bytes: u64) -> bool {
        bytes <= INLINE_BYTES && self.rail.load() <= INLINE_TRANSFERS
    }

    /// Sets whether it counts toward its port's load, which one that may never be used should not.
    pub(crate) fn set_counted(&mut self, is_counted: bool) {
        match (mem::replace(&mut self.is_counted, is_counted), is_counted) {
            (false, true) => _ = self.rail.load.fetch_add(1, Relaxed),
            (true, false) => _ = self.rail.load.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    /// Records whether the peer was reached. If not, other ports are preferred for it for a while.
    pub fn note_outcome(&self, was_reached: bool) {
        if was_reached {
            self.rail.backoffs.note_success(self.chosen_for);
        } else {
            self.rail.backoffs.note_failure(self.chosen_for, Moment::now());
        }
    }

    /// The most PSNs that a streamed GET of `size` bytes takes. Each window can end in a short
    /// packet, and both ends reserve the PSNs before any window is known.
    pub(crate) fn max_stream_packets(&self, size: u32) -> u32 {
        self.path.mtu.packets(size.into()) + Self::SPARE_WINDOWS + size / Self::BYTES_FOR_A_WINDOW
    }

    /// The token that leads a peer to `qpn` at our end.
    pub fn token(&self, qpn: Qpn) -> Token {
        let Address { gid, lid } = self.local;
        Token { qpn: Some(qpn), gid, lid, port: self.rail.port, ..Token::default() }
    }

    /// How a DC initiator or target starts on its port.
    pub(crate) fn dc_setup(&self, reads_out: u8) -> Result<DcSetup> {
        let path = Path { peer_gid: self.local.gid, peer_lid: self.local.lid, ..self.path };
        let (pkey_index, retries) = (self.rail.pkey_index()?, self.rail.adapter.config.retries);
        Ok(DcSetup { path, pkey_index, retries, reads_out })
    }

    /// Takes a queue pair from INIT to RTR along this route.
    pub fn ready_to_receive(&self, peer: Qpn, psn: Psn, reads_in: u8) -> Transition {
        let rnr_timer = self.rail.adapter.config.rnr_timer;
        Transition::ReadyToReceive { path: self.path, peer, psn, reads_in, rnr_timer }
    }
}

fn is_in_peer_networks(config: &Config, peer: Gid) -> bool {
    let allowed = &config.peer_networks;
    allowed.is_empty() || allowed.iter().any(|network| network.contains(&peer.ip()))
}

impl Rail {
    /// Takes a queue pair from RTR to RTS.
    pub fn ready_to_send(&self, psn: Psn, reads_out: u8, access: Option<Access>) -> Transition {
        Transition::ReadyToSend { psn, retries: self.adapter.config.retries, reads_out, access }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.set_counted(false);
    }
}
