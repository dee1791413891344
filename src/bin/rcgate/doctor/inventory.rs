//! The host's devices, ports and GIDs.

use std::fmt::{self, Display};
use std::fs;

use rcgate::base::Error;
use rcgate::device::{
    DeviceInfo, GidEntry, GidKind, LinkLayer, PortInfo, PortState, hardware_names, hardware_ports,
};
use rcgate::engine::Engine;
use serde::Serialize;

use super::Check;

#[derive(Serialize)]
pub struct PortRow {
    device: String,
    port: u8,
    in_use: bool,
    state: &'static str,
    link_layer: &'static str,
    driver: &'static str,
    mtu: u32,
    lid: u16,
    max_message: u32,
    numa_node: Option<u32>,
    gids: Vec<GidRow>,
}

#[derive(Serialize)]
struct GidRow {
    index: u8,
    gid: String,
    kind: &'static str,
}

/// Every hardware port, and the software device's if `engine` has it open.
pub fn list(engine: Option<&Engine>) -> Vec<PortRow> {
    let describe = |(device, port, info): &(_, _, _)| PortRow::new(device, *port, info);
    let mut ports: Vec<_> = hardware_ports().unwrap_or_default().iter().map(describe).collect();
    for rail in engine.iter().flat_map(|engine| engine.rails()) {
        let used = PortRow::new(rail.adapter.device.info(), rail.port, &rail.info());
        match ports.iter_mut().find(|it| it.device == used.device && it.port == used.port) {
            Some(listed) => listed.in_use = true,
            None => ports.push(PortRow { in_use: true, ..used }),
        }
    }
    ports
}

/// Says why no device could be opened.
pub fn explain(failure: &Error) -> Check {
    let is_empty = |folder| fs::read_dir(folder).map_or(0, Iterator::count) == 0;
    let is_lack_of_devices = hardware_names().err().as_ref() == Some(failure);
    let remedy = if !is_lack_of_devices {
        "check the settings against the ports above, or name another port with --device or \
         RCGATE_DEVICES"
    } else if failure.message.contains("libibverbs") {
        "install libibverbs1 and ibverbs-providers (Debian), or libibverbs (Red Hat)"
    } else if is_empty("/sys/class/infiniband") {
        "the kernel shows no device, so load the NIC's RDMA driver (mlx5_ib, bnxt_re, irdma), \
         or try --device soft"
    } else if is_empty("/dev/infiniband") {
        "the kernel has a device but /dev/infiniband has none, so run `modprobe ib_uverbs`, \
         or pass that folder into the container"
    } else {
        "the kernel has a device, so install its provider: ibverbs-providers on Debian"
    };
    Check::fail("device", failure, remedy)
}

impl PortRow {
    fn new(device: &DeviceInfo, port: u8, info: &PortInfo) -> Self {
        let gid = |&GidEntry { index, gid, kind, .. }: &GidEntry| {
            let kind = match kind {
                GidKind::InfiniBand => "InfiniBand",
                GidKind::RoceV1 => "RoCE v1",
                GidKind::RoceV2 => "RoCE v2",
            };
            GidRow { index, gid: gid.to_string(), kind }
        };
        Self {
            device: device.name.clone(),
            port,
            in_use: false,
            state: match info.state {
                PortState::Down => "down",
                PortState::Waiting => "waiting",
                PortState::Active => "active",
            },
            link_layer: match info.link_layer {
                LinkLayer::InfiniBand => "InfiniBand",
                LinkLayer::Ethernet => "Ethernet",
            },
            driver: device.driver.traits().name,
            mtu: info.mtu.bytes(),
            lid: info.lid,
            max_message: info.max_message,
            numa_node: device.numa_node,
            gids: info.gids.iter().map(gid).collect(),
        }
    }
}

impl Display for PortRow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, state, link_layer, driver, mtu, lid, .. } = self;
        write!(out, "{device}/{port}: {state}, {link_layer}, MTU {mtu}, driver {driver}")?;
        if *lid != 0 {
            write!(out, ", LID {lid}")?;
        }
        if let Some(node) = self.numa_node {
            write!(out, ", NUMA node {node}")?;
        }
        writeln!(out, "{}", if self.in_use { " (in use)" } else { "" })?;
        let line =
            |GidRow { index, gid, kind }: &GidRow| writeln!(out, "  GID {index:<3} {kind}  {gid}");
        self.gids.iter().try_for_each(line)
    }
}
