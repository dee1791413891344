//! Which devices and ports a config means.

use std::sync::Arc;

use crate::base::{Result, bail};
use crate::device::{Backend, Device, PortState, hardware_names, matches_hint};
use crate::engine::{Config, PortName};

/// Opens a back end by its device's name.
pub type Opener<'a> = dyn Fn(&str) -> Result<Box<dyn Backend>> + 'a;

/// Each device once, with the ports wanted of it.
pub fn open_devices(config: &Config, opener: &Opener) -> Result<Vec<(Arc<Device>, Vec<u8>)>> {
    if config.devices.is_empty() {
        return Ok(vec![(first_match(config, opener)?, vec![config.port])]);
    }
    let mut opened: Vec<(&str, Arc<Device>, Vec<u8>)> = Vec::new();
    for PortName { device: name, port } in &config.devices {
        match opened.iter_mut().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some((.., ports)) if ports.contains(port) => {}
            Some((.., ports)) => ports.push(*port),
            None => opened.push((name, Device::new(opener(name)?), vec![*port])),
        }
    }
    Ok(opened.into_iter().map(|(_, device, ports)| (device, ports)).collect())
}

/// The first device whose port matches the hint, or is active if there is no hint.
fn first_match(config: &Config, opener: &Opener) -> Result<Arc<Device>> {
    let (hint, port) = (config.gid_hint.as_str(), config.port);
    let mut passed_over = Vec::new();
    for name in hardware_names()? {
        let reason = match opener(&name).and_then(|it| Ok((it.query_port(port)?, it))) {
            Err(failure) => failure.message,
            Ok((info, _)) if info.gids.is_empty() => format!("{name} has no GID"),
            Ok((info, _)) if hint.is_empty() && info.state != PortState::Active => {
                format!("{name} is down")
            }
            Ok((info, _)) if !info.gids.iter().any(|entry| matches_hint(entry.gid, hint)) => {
                let gids: Vec<_> = info.gids.iter().map(|entry| entry.gid.to_string()).collect();
                format!("{name} has {}", gids.join(" and "))
            }
            Ok((_, backend)) => return Ok(Device::new(backend)),
        };
        passed_over.push(reason);
    }
    let passed_over = passed_over.join("; ");
    if hint.is_empty() {
        bail!(Internal, "no RDMA device has port {port} active: {passed_over}");
    }
    bail!(Internal, "no RDMA device matches gid_hint {hint:?} on port {port}: {passed_over}")
}
