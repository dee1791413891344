//! Asking the kernel's routing table, as the RDMA core will when it resolves a peer.
//!
//! Connecting a UDP socket cannot tell: bound to an interface that has no route, IPv4 assumes that
//! the peer is on its link.

use std::io;
use std::net::IpAddr;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

use super::GidEntry;
use crate::base::Gid;

/// A `nlmsghdr` and a `rtmsg`.
const HEADER_BYTES: usize = 16 + 12;
/// Asks for the table's own entry, so that nothing is assumed.
const RTM_F_FIB_MATCH: u32 = 0x2000;

/// Whether the host has a route to `peer` from this GID's address and through its interface. True
/// if that cannot be known. Nothing is sent to the peer.
pub fn has_route(from: &GidEntry, peer: Gid) -> bool {
    from.interface == 0 || ask(from, peer.ip()).unwrap_or(true)
}

fn ask(from: &GidEntry, peer: IpAddr) -> io::Result<bool> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    send(&socket, &request(from, peer), SendFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = [0; 1024];
    let (len, _) = recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
    Ok(is_route_through(&reply[..len], from.interface))
}

/// Whether the kernel's reply is a route that may leave by `interface`.
pub fn is_route_through(reply: &[u8], interface: u32) -> bool {
    if reply.get(4..6) != Some(&libc::RTM_NEWROUTE.to_ne_bytes()) {
        return false;
    }
    // IPv6 takes the interface as a mere preference. A route with several next hops names none.
    let named = attribute(reply.get(HEADER_BYTES..).unwrap_or_default(), libc::RTA_OIF);
    named.is_none_or(|index| index == interface.to_ne_bytes())
}

fn request(from: &GidEntry, peer: IpAddr) -> Vec<u8> {
    let (family, bits, flags) = match peer {
        IpAddr::V4(_) => (libc::AF_INET, 32, RTM_F_FIB_MATCH),
        IpAddr::V6(_) => (libc::AF_INET6, 128, 0),
    };
    let mut request = vec![0; HEADER_BYTES];
    request[4..6].copy_from_slice(&libc::RTM_GETROUTE.to_ne_bytes());
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request[16..19].copy_from_slice(&[family as u8, bits, bits]);
    request[24..28].copy_from_slice(&flags.to_ne_bytes());
    // An IPv4 address is the end of its GID.
    let start = 16 - usize::from(bits / 8);
    for (kind, value) in [
        (libc::RTA_DST, &Gid::from(peer).0[start..]),
        (libc::RTA_SRC, &from.gid.0[start..]),
        (libc::RTA_OIF, &from.interface.to_ne_bytes()),
    ] {
        request.extend((4 + value.len() as u16).to_ne_bytes());
        request.extend(kind.to_ne_bytes());
        request.extend(value);
    }
    let len = request.len() as u32;
    request[..4].copy_from_slice(&len.to_ne_bytes());
    request
}

/// Each attribute is its length, its kind and its value, padded to four bytes.
fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..len)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}
