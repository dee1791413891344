//! The networks that the host is on.

use std::net::IpAddr;

use crate::base::Gid;

/// Each of the host's addresses as a GID, with how many of its bits name the network.
pub fn host_networks() -> Vec<(Gid, u8)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let network = |interface: if_addrs::Interface| match interface.addr {
        if_addrs::IfAddr::V4(v4) => (IpAddr::V4(v4.ip).into(), 96 + v4.prefixlen),
        if_addrs::IfAddr::V6(v6) => (IpAddr::V6(v6.ip).into(), v6.prefixlen),
    };
    interfaces.into_iter().map(network).collect()
}
