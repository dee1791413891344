//! Whom a token may name.
//!
//! A client's end takes any caller. So a tenant who copies or guesses another's token could have
//! the gateway read or overwrite that memory, unless the token must name the tenant's own host.

use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;
use ipnet::IpNet;

use crate::base::{Moment, Mutex, Principal, Result, RwLock, bail, error};
use crate::device::host_networks;
use crate::engine::Config;

/// How long the list of this host's addresses is trusted.
const REREAD_MS: u64 = 1000;

/// The networks that tokens may name besides their HTTP peer.
pub struct AddressPolicy {
    for_all: Vec<IpNet>,
    for_one: RwLock<HashMap<Principal, Vec<IpNet>>>,
    /// With when to read them again.
    host_addresses: Mutex<(Moment, Vec<IpAddr>)>,
}

impl AddressPolicy {
    pub(super) fn new(config: &Config) -> Self {
        let (for_one, host_addresses) = Default::default();
        Self { for_all: config.token_networks.clone(), for_one, host_addresses }
    }

    /// Replaces the further networks of one principal.
    pub fn allow(&self, principal: Principal, networks: Vec<IpNet>) {
        let mut for_one = self.for_one.write();
        if networks.is_empty() {
            for_one.remove(&principal);
        } else {
            for_one.insert(principal, networks);
        }
    }

    pub(super) fn check(
        &self,
        principal: &Principal,
        http_peer: IpAddr,
        named: IpAddr,
    ) -> Result<()> {
        let is_listed = |networks: &Vec<IpNet>| networks.iter().any(|it| it.contains(&named));
        let http_peer = http_peer.to_canonical();
        if named == http_peer
            || is_listed(&self.for_all)
            || self.for_one.read().get(principal).is_some_and(is_listed)
            || (http_peer.is_loopback() && self.is_this_host(named))
        {
            return Ok(());
        }
        bail!(
            Declined,
            "the token names {named}, but its request came from {http_peer}; if that client may \
             name it, add its network to token_networks"
        )
    }

    fn is_this_host(&self, address: IpAddr) -> bool {
        if address.is_loopback() {
            return true;
        }
        let (now, (stale_at, addresses)) = (Moment::now(), &mut *self.host_addresses.lock());
        if now >= *stale_at {
            *addresses = host_networks().iter().map(|(gid, _)| gid.ip()).collect();
            *stale_at = now.after(REREAD_MS);
        }
        addresses.contains(&address)
    }
}

/// Reads an address as HTTP servers give it: with or without a port, brackets or a zone.
pub fn parse_http_peer(text: &[u8]) -> Result<IpAddr> {
    let text = str::from_utf8(text).unwrap_or_default().trim();
    if let Ok(address) = text.parse() {
        return Ok(address);
    }
    let bare = text.strip_prefix('[').unwrap_or(text).split([']', '%']).next().unwrap_or_default();
    let address = bare.parse().or_else(|_| text.parse::<SocketAddr>().map(|address| address.ip()));
    address.map_err(|_| error!(Arg, "the HTTP peer is not an IP address"))
}
