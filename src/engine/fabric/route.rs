//! Choosing a port and a GID for a peer.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Fabric, OpenRail, Rail};
use crate::base::{Error, Gid, Psn, Qpn, Result, bail, error};
use crate::device::{Access, GidChoice, LinkLayer, Path, Transition};
use crate::engine::QpPool;
use crate::wire::Token;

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
    infiniband: bool,
}

impl Fabric {
    /// Takes a port that is up and on the peer's network, then the least loaded. With no peer it
    /// takes the best GID there is, and leads back to that same port.
    pub fn route(&self, peer: Option<Gid>) -> Result<Route> {
        let open = self.open.read();
        let usable = open.iter().filter(|open| open.rail.is_up());
        let candidates = usable.filter_map(|open| Some((open, open.rail.choose_gid(peer)?)));
        let best = candidates.min_by_key(|(open, choice)| {
            (Reverse(choice.on_network), open.rail.load.load(Relaxed))
        });
        let route = best.map(|(open, choice)| Route::new(open, choice));
        drop(open);
        route.ok_or_else(|| self.no_route(peer))
    }

    /// [`Self::route`], then [`Route::aim`]. With no peer, the route stays on our own address.
    pub fn route_to(&self, peer: Option<Address>) -> Result<Route> {
        let mut route = self.route(peer.map(|peer| peer.gid).filter(|gid| !gid.is_zero()))?;
        route.aim(peer.unwrap_or(route.local))?;
        Ok(route)
    }

    #[cold]
    fn no_route(&self, peer: Option<Gid>) -> Error {
        self.adapters().iter().for_each(|adapter| adapter.recheck_ports());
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
    fn new(OpenRail { rail, senders }: &OpenRail, choice: GidChoice) -> Self {
        let (info, config) = (rail.info(), &rail.adapter.config);
        let infiniband = info.link_layer == LinkLayer::InfiniBand;
        let local = Address { gid: choice.entry.gid, lid: info.lid };
        let path = Path {
            port: rail.port,
            gid_index: choice.entry.index,
            peer_gid: local.gid,
            peer_lid: local.lid,
            global: !infiniband || info.needs_global_header,
            mtu: config.path_mtu.map_or(info.mtu, |mtu| mtu.min(info.mtu)),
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
            infiniband,
        }
    }

    /// Points it at `peer`, if that is an address we may and can connect to.
    pub fn aim(&mut self, peer: Address) -> Result<()> {
        let (address, allowed) = (peer.gid.ip(), &self.rail.adapter.config.peer_networks);
        if !allowed.is_empty() && !allowed.iter().any(|network| network.contains(&address)) {
            bail!(Arg, "the peer {address} is not in peer_networks");
        }
        if self.infiniband && peer.lid == 0 {
            bail!(Arg, "the peer {address} gave no LID, and {} is InfiniBand", self.rail);
        }
        if !self.infiniband && (address.is_unspecified() || address.is_multicast()) {
            bail!(Arg, "the peer's GID {address} is not the address of a port");
        }
        let other_subnet = !peer.gid.is_zero() && peer.gid.0[..8] != self.local.gid.0[..8];
        self.path.global |= other_subnet;
        (self.path.peer_gid, self.path.peer_lid) = (peer.gid, peer.lid);
        Ok(())
    }

    /// The token that leads a peer to `qpn` at our end.
    pub fn token(&self, qpn: Qpn) -> Token {
        let Address { gid, lid } = self.local;
        Token { qpn: Some(qpn), gid, lid, port: self.rail.port, ..Token::default() }
    }

    /// Takes a queue pair from INIT to RTR along this route.
    pub fn ready_to_receive(&self, peer: Qpn, psn: Psn, reads_in: u8) -> Transition {
        let rnr_timer = self.rail.adapter.config.rnr_timer;
        Transition::ReadyToReceive { path: self.path, peer, psn, reads_in, rnr_timer }
    }
}

impl Rail {
    /// Takes a queue pair from RTR to RTS.
    pub fn ready_to_send(&self, psn: Psn, reads_out: u8, access: Option<Access>) -> Transition {
        Transition::ReadyToSend { psn, retries: self.adapter.config.retries, reads_out, access }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.rail.load.fetch_sub(1, Relaxed);
    }
}
