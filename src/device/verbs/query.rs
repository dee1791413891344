//! Reading a device's and a port's attributes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Context;
use super::failure::{Explain, check};
use super::sys::*;
use crate::base::{Gid, Result};
use crate::device::networks::host_networks;
use crate::device::{
    DeviceInfo, Driver, GidEntry, GidKind, Limits, LinkLayer, Mtu, PortInfo, PortState,
};

/// Soft-RoCE has reported this since Linux 5.8.
const RXE_VENDOR: u32 = 0xff_ffff;

/// mana leaves its limit at 0. This is the usual NIC's.
const UNREPORTED_MAX_MESSAGE: u32 = 1 << 30;

/// libibverbs refuses a buffer of 64 KiB or more. Only the slots in use need room.
const MAX_GIDS: usize = u16::MAX as usize / size_of::<ibv_gid_entry>();

impl Context {
    pub(super) fn device_info(&self, name: &str) -> Result<DeviceInfo> {
        let attributes = self.device_attributes().explain("ibv_query_device", name)?;
        let sysfs: PathBuf = ["/sys/class/infiniband", name, "device"].iter().collect();
        let count = |value: i32| u32::try_from(value).unwrap_or(0);
        Ok(DeviceInfo {
            name: name.into(),
            driver: driver(attributes.vendor_id, &sysfs),
            vendor_id: attributes.vendor_id,
            ports: attributes.phys_port_cnt,
            numa_node: fs::read_to_string(sysfs.join("numa_node"))
                .ok()
                .and_then(|node| node.trim().parse().ok()),
            limits: Limits {
                qps: count(attributes.max_qp),
                cqs: count(attributes.max_cq),
                pds: count(attributes.max_pd),
                mrs: count(attributes.max_mr),
                mr_bytes: attributes.max_mr_size,
                queue_depth: count(attributes.max_qp_wr),
                cq_depth: count(attributes.max_cqe),
                sges: count(attributes.max_sge),
                read_sges: count(attributes.max_sge_rd),
                reads_out: count(attributes.max_qp_init_rd_atom),
                reads_in: count(attributes.max_qp_rd_atom),
                device_reads_in: count(attributes.max_res_rd_atom),
            },
        })
    }

    pub(super) fn port_info(&self, device: &DeviceInfo, port: u8) -> Result<PortInfo> {
        let name = &device.name;
        let attributes =
            self.port_attributes(port).explain(format_args!("ibv_query_port({port})"), name)?;
        let ethernet = attributes.link_layer == LINK_LAYER_ETHERNET;
        let mtu = 128u32.checked_shl(attributes.active_mtu).and_then(Mtu::new);
        Ok(PortInfo {
            state: match attributes.state {
                ibv_port_state::IBV_PORT_ACTIVE if mtu.is_some() => PortState::Active,
                ibv_port_state::IBV_PORT_INIT | ibv_port_state::IBV_PORT_ARMED => {
                    PortState::Waiting
                }
                _ => PortState::Down,
            },
            link_layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            mtu: mtu.unwrap_or(Mtu::MAX),
            // Intel's RoCE ports report a LID that means nothing.
            lid: if ethernet { 0 } else { attributes.lid },
            max_message: match attributes.max_msg_sz {
                0 => UNREPORTED_MAX_MESSAGE,
                reported => reported,
            },
            needs_global_header: attributes.flags & PORT_FLAG_GRH_REQUIRED != 0,
            gids: self.gids(device.ports, port).explain("ibv_query_gid_table", name)?,
            pkeys: (0..attributes.pkey_tbl_len).map(|index| self.pkey(port, index)).collect(),
        })
    }

    /// A removed device fails every verb.
    pub(super) fn is_gone(&self) -> bool {
        self.device_attributes().is_err()
    }

    fn device_attributes(&self) -> io::Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::blank();
        // SAFETY: the context is open.
        check(unsafe { (self.verbs.ibv_query_device)(self.raw, &mut attributes) })?;
        Ok(attributes)
    }

    fn port_attributes(&self, port: u8) -> io::Result<ibv_port_attr> {
        // The exported symbol fills only the older fields, so the rest must start as zeros.
        let mut attributes = ibv_port_attr::blank();
        // SAFETY: the context is open.
        check(unsafe { (self.verbs.ibv_query_port)(self.raw, port, &mut attributes) })?;
        Ok(attributes)
    }

    /// 0, which is no valid key, if the slot cannot be read.
    fn pkey(&self, port: u8, index: u16) -> u16 {
        let mut key = 0;
        // SAFETY: the context is open.
        unsafe { (self.verbs.ibv_query_pkey)(self.raw, port, index.into(), &mut key) };
        u16::from_be(key)
    }

    /// One call gives the slots in use on all ports, so holes in the table cause no errors.
    fn gids(&self, ports: u8, port: u8) -> io::Result<Vec<GidEntry>> {
        let mut room = 0;
        for port in 1..=ports {
            room += usize::try_from(self.port_attributes(port)?.gid_tbl_len).unwrap_or(0);
        }
        let mut table: Vec<_> =
            (0..room.clamp(1, MAX_GIDS)).map(|_| ibv_gid_entry::blank()).collect();
        let (entries, size) = (table.as_mut_ptr(), size_of::<ibv_gid_entry>());
        // SAFETY: the context is open, and `table` has the length and entry size passed.
        let count =
            unsafe { (self.verbs._ibv_query_gid_table)(self.raw, entries, table.len(), 0, size) };
        table.truncate(
            usize::try_from(count).map_err(|_| io::Error::from_raw_os_error(-count as i32))?,
        );
        let networks = host_networks();
        let in_use = table.iter().filter(|entry| entry.port_num == u32::from(port));
        Ok(in_use.filter_map(|entry| gid_entry(entry, &networks)).collect())
    }
}

/// mlx4 has mlx5's vendor id, so only the kernel driver's name tells them apart.
fn driver(vendor_id: u32, sysfs: &Path) -> Driver {
    let kernel_driver = fs::read_link(sysfs.join("driver")).unwrap_or_default();
    match kernel_driver.file_name().and_then(|name| name.to_str()) {
        Some(name) if name.starts_with("mlx5_core") => Driver::Mlx5,
        _ if vendor_id == RXE_VENDOR => Driver::Rxe,
        _ => Driver::Other,
    }
}

/// `None` for a slot that a path cannot name.
fn gid_entry(entry: &ibv_gid_entry, networks: &[(Gid, u8)]) -> Option<GidEntry> {
    // SAFETY: every view of the union is plain bytes.
    let gid = Gid(unsafe { entry.gid.raw });
    let kind = match entry.gid_type {
        GID_TYPE_ROCE_V1 => GidKind::RoceV1,
        GID_TYPE_ROCE_V2 => GidKind::RoceV2,
        _ => GidKind::InfiniBand,
    };
    let network_bits = match networks.iter().find(|(address, _)| *address == gid) {
        Some(&(_, bits)) => bits,
        None if kind == GidKind::InfiniBand => 64,
        None => 128,
    };
    let index = u8::try_from(entry.gid_index).ok().filter(|_| !gid.is_zero())?;
    Some(GidEntry { index, gid, kind, network_bits, interface: entry.ndev_ifindex })
}
