//! Where a server listens, as people type it.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

pub const LOOPBACK: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 18_520;

/// `HOST`, `PORT` or `HOST:PORT`. With no host it is loopback.
pub fn parse(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        _ if unbracketed(text).parse::<IpAddr>().is_ok() => (text, None),
        Some((host, port)) => (host.trim(), Some(port.trim())),
        // The resolver would take a bare number for an IPv4 address.
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(text)),
        None => (text, None),
    };
    let port = port.map_or(Ok(DEFAULT_PORT), str::parse);
    let port = port.or(Err("the port must be a number from 0 to 65535"))?;
    let host = if host.is_empty() { LOOPBACK } else { unbracketed(host) };
    let found = (host, port).to_socket_addrs().map_err(|cause| cause.to_string())?;
    // So that `localhost` finds a server on its default address.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("{host:?} has no address"))
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}
