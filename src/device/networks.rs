//! The networks that the host is on.

use std::fs;
use std::net::IpAddr;

use crate::base::Gid;

/// Each of the host's addresses as a GID, with how many of its bits name the network.
pub(crate) fn host_networks() -> Vec<(Gid, u8)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let network = |interface: if_addrs::Interface| match interface.addr {
        if_addrs::IfAddr::V4(v4) => (IpAddr::V4(v4.ip).into(), 96 + v4.prefixlen),
        if_addrs::IfAddr::V6(v6) => (IpAddr::V6(v6.ip).into(), v6.prefixlen),
    };
    interfaces.into_iter().map(network).collect()
}

/// The GID of the port that holds one of the host's addresses. On RoCE that is the address itself.
pub fn local_gid(address: IpAddr) -> Gid {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let on_infiniband = interfaces.iter().find(|it| it.ip() == address).and_then(|interface| {
        let name = interface.name.split(':').next()?;
        ipoib_gid(&fs::read_to_string(format!("/sys/class/net/{name}/address")).ok()?)
    });
    on_infiniband.unwrap_or(address.into())
}

/// An IPoIB interface's hardware address is four bytes of its own, then its port's GID.
fn ipoib_gid(hardware_address: &str) -> Option<Gid> {
    let bytes: [u8; 20] =
        const_hex::decode_to_array(hardware_address.trim().replace(':', "")).ok()?;
    bytes.last_chunk().copied().map(Gid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ipoib_address_holds_a_gid() {
        let ipoib = "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:14:91\n";
        assert_eq!(ipoib_gid(ipoib).map(Gid::ip), "fe80::2:c903:0:1491".parse().ok());
        assert_eq!(ipoib_gid("02:42:ac:11:00:02\n"), None);
    }
}
