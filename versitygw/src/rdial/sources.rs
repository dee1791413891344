//! Which of our ports the routing table picks for a client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use hashbrown::HashMap;
use rcgate::base::{Gid, Moment, Mutex};
use rcgate::device::local_gid;

/// How long the kernel's answers are trusted.
const REREAD_MS: u64 = 1000;

/// The answers by client, and when to forget them.
#[derive(Default)]
pub struct Sources(Mutex<(Moment, HashMap<IpAddr, Option<Gid>>)>);

impl Sources {
    /// The GID of the port that leads to `client`, if the host has a route there.
    pub fn gid_for(&self, client: SocketAddr) -> Option<Gid> {
        let (now, (stale_at, known)) = (Moment::now(), &mut *self.0.lock());
        if now >= *stale_at {
            known.clear();
            *stale_at = now.after(REREAD_MS);
        }
        *known.entry(client.ip()).or_insert_with(|| source_address(client).map(local_gid))
    }
}

/// Connecting a UDP socket sends nothing, but binds it to the address that it would send from.
fn source_address(client: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if client.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(client).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
