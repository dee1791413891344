//! `rc_device_list` and `rc_device_info`: what the host's ports are, and can do.

use std::ffi::{c_char, c_int};

use super::device::rc_device;
use super::pointers::{Growable, input, output, text_field, write_growable_array};
use super::status::guard;
use crate::base::Result;
use crate::device::{DeviceInfo, GidEntry, PortInfo, hardware_ports};

/// The port has no link.
pub const RC_PORT_DOWN: u8 = 0;
/// The port has a link, but no subnet manager has brought it up.
pub const RC_PORT_WAITING: u8 = 1;
/// The port carries traffic.
pub const RC_PORT_ACTIVE: u8 = 2;

/// Peers are addressed by LID.
pub const RC_LINK_LAYER_INFINIBAND: u8 = 0;
/// Peers are addressed by GID.
pub const RC_LINK_LAYER_ETHERNET: u8 = 1;

/// Native InfiniBand.
pub const RC_GID_INFINIBAND: u8 = 0;
/// RoCE v1.
pub const RC_GID_ROCE_V1: u8 = 1;
/// RoCE v2.
pub const RC_GID_ROCE_V2: u8 = 2;

/// A slot in use in a port's GID table.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rc_gid_entry {
    /// On RoCE, an IPv6 or IPv4-mapped address.
    pub gid: [u8; 16],
    /// The GID's place in the port's table.
    pub index: u8,
    /// An `RC_GID_*` value.
    pub kind: u8,
}

/// One port, with its device's limits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_port_info {
    /// sizeof(rc_port_info). In an array, set the first element's.
    pub struct_size: usize,
    /// The device's name, with a NUL.
    pub device: [c_char; 64],
    /// The port's number, from 1.
    pub port: u8,
    /// An `RC_PORT_*` value.
    pub state: u8,
    /// An `RC_LINK_LAYER_*` value.
    pub link_layer: u8,
    /// On InfiniBand; on the software device, its TCP port.
    pub lid: u16,
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// -1 if the host does not say.
    pub numa_node: i32,
    /// Bytes in one message, and so in a PUT.
    pub max_message_bytes: u32,
    /// Bytes in one region.
    pub max_region_bytes: u64,
    /// Queue pairs.
    pub max_qps: u32,
    /// Protection domains; each open PUT takes one.
    pub max_pds: u32,
    /// Registered regions.
    pub max_regions: u32,
    /// Pieces that one write can gather.
    pub max_sges: u32,
    /// How many of `gids` are filled.
    pub gid_count: u32,
    /// In the table's order.
    pub gids: [rc_gid_entry; 256],
}

// SAFETY: it starts with its size, and holds only integers.
unsafe impl Growable for rc_port_info {
    const FIRST_SIZE: usize = 4736;
}

fn describe(device: &DeviceInfo, port: u8, info: &PortInfo) -> rc_port_info {
    let entry =
        |it: &GidEntry| rc_gid_entry { gid: it.gid.0, index: it.index, kind: it.kind as u8 };
    let gids = std::array::from_fn(|place| info.gids.get(place).map(entry).unwrap_or_default());
    rc_port_info {
        struct_size: 0,
        device: text_field(device.name.as_bytes()),
        port,
        state: info.state as u8,
        link_layer: info.link_layer as u8,
        lid: info.lid,
        mtu: info.mtu.bytes(),
        numa_node: device.numa_node.map_or(-1, |node| node as i32),
        max_message_bytes: info.max_message,
        max_region_bytes: device.limits.mr_bytes,
        max_qps: device.limits.qps,
        max_pds: device.limits.pds,
        max_regions: device.limits.mrs,
        max_sges: device.limits.sges,
        gid_count: info.gids.len() as u32,
        gids,
    }
}

unsafe fn list(
    ports: *mut rc_port_info,
    capacity: usize,
    count: *mut usize,
    find: impl FnOnce() -> Result<Vec<rc_port_info>>,
) -> c_int {
    guard(|| {
        let (count, found) = (output(count, "count")?, find()?);
        write_growable_array(ports, capacity, "ports", &found)?;
        count.write(found.len());
        Ok(())
    })
}

/// Describes the host's RDMA ports, and gives the number of them all. A short array is no error:
/// the first `capacity` are written. Set the first element's struct_size. With no verbs library or
/// no device it gives RC_E_INTERNAL. The software device is not listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_list(
    ports: *mut rc_port_info,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    list(ports, capacity, count, || {
        Ok(hardware_ports()?
            .iter()
            .map(|(device, port, info)| describe(device, *port, info))
            .collect())
    })
}

/// Describes the ports that `device` uses, and gives the number of them all. A short array is no
/// error: the first `capacity` are written. Set the first element's struct_size. The ports of a
/// device that is lost are left out until it is back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_info(
    device: *mut rc_device,
    ports: *mut rc_port_info,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    list(ports, capacity, count, || {
        let rails = input(device, "device")?.0.rails();
        Ok(rails
            .iter()
            .map(|rail| describe(rail.adapter.device.info(), rail.port, &rail.info()))
            .collect())
    })
}
