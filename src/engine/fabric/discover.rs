//! Which devices and ports a config means.

use std::sync::Arc;

use crate::base::{Result, bail};
use crate::device::{Backend, Device, PortState, hardware_names, matches_hint};
use crate::engine::{Config, PortName};

/// Opens a back end by its device's name.
pub type Opener = dyn Fn(&str) -> Result<Box<dyn Backend>> + Send + Sync;

/// A device that has been opened, with the ports wanted of it.
pub struct FoundDevice {
    /// The name that opened it.
    pub name: String,
    pub ports: Vec<u8>,
    pub device: Arc<Device>,
}

/// Each device once.
pub fn open_devices(config: &Config, opener: &Opener) -> Result<Vec<FoundDevice>> {
    if config.devices.is_empty() {
        let device = first_match(config, opener)?;
        let name = device.info().name.clone();
        return Ok(vec![FoundDevice { name, ports: vec![config.port], device }]);
    }
    let mut found: Vec<FoundDevice> = Vec::new();
    for PortName { device: name, port } in &config.devices {
        match found.iter_mut().find(|known| known.name.eq_ignore_ascii_case(name)) {
            Some(known) if known.ports.contains(port) => {}
            Some(known) => known.ports.push(*port),
            None => {
                let device = Device::new(opener(name)?);
                found.push(FoundDevice { name: name.clone(), ports: vec![*port], device });
            }
        }
    }
    Ok(found)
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
        bail!(Internal, "no usable RDMA device has port {port} active: {passed_over}");
    }
    bail!(Internal, "no RDMA device matches gid_hint {hint:?} on port {port}: {passed_over}")
}
