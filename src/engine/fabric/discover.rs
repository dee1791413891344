//! Which devices and ports a config means.

use std::sync::Arc;

use crate::base::{Error, Result, bail, error};
use crate::device::{
    Backend, Device, OR_USE_SOFT, PortInfo, PortState, hardware_names, matches_hint, rule_for_hint,
};
use crate::engine::{Config, PortName};

/// Opens a back end by its device's name.
pub(crate) type Opener = dyn Fn(&str) -> Result<Box<dyn Backend>> + Send + Sync;

/// A device that has been opened, with the ports wanted of it.
pub(crate) struct FoundDevice {
    /// The name that opened it.
    pub name: String,
    pub ports: Vec<u8>,
    pub device: Arc<Device>,
}

/// Each device once. A hint that picks the device also sets `config`'s GID.
pub(crate) fn open_devices(config: &mut Config, opener: &Opener) -> Result<Vec<FoundDevice>> {
    if config.devices.is_empty() {
        let (device, port) = first_match(config, opener)?;
        config.gid = rule_for_hint(&port, config.gid, &config.gid_hint);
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
fn first_match(config: &Config, opener: &Opener) -> Result<(Arc<Device>, PortInfo)> {
    let (hint, port) = (config.gid_hint.as_str(), config.port);
    let mut passed_over = Vec::new();
    for name in hardware_names().map_err(|failure| blame_hint(failure, hint))? {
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
            Ok((info, backend)) => return Ok((Device::new(backend), info)),
        };
        passed_over.push(reason);
    }
    let passed_over = passed_over.join("; ");
    if hint.is_empty() {
        bail!(Internal, "no usable RDMA device has port {port} active: {passed_over}");
    }
    bail!(Internal, "no RDMA device matches gid_hint {hint:?} on port {port}: {passed_over}")
}

/// A hint wins over the `devices` setting, so naming the software device there would not help.
fn blame_hint(no_devices: Error, hint: &str) -> Error {
    if hint.is_empty() {
        return no_devices;
    }
    let cause = no_devices.message.trim_end_matches(OR_USE_SOFT);
    error!(
        Internal,
        "{cause}; gid_hint {hint:?} asks for an RDMA device, and overrides RCGATE_DEVICES"
    )
}
