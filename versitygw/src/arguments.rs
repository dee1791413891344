//! The strings that both ABIs take, read in place.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;

use rcgate::base::{Result, error};
use rcgate::ffi::pointers::input;

/// Null is refused.
pub unsafe fn c_str<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    input(text, name)?;
    Ok(CStr::from_ptr(text))
}

/// An IPv4 address in IPv6's form comes back as IPv4.
pub unsafe fn ip_address(ip: *const c_char) -> Result<IpAddr> {
    let ip = c_str(ip, "ip")?;
    let address = ip.to_str().unwrap_or_default().trim_ascii().parse::<IpAddr>();
    Ok(address.map_err(|_| error!(Arg, "{ip:?} is not an IP address"))?.to_canonical())
}
