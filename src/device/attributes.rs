//! What a device and its ports say about themselves.

use super::Driver;
use crate::base::Gid;

/// What a device can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Queue pairs.
    pub qps: u32,
    /// Completion queues.
    pub cqs: u32,
    /// Protection domains.
    pub pds: u32,
    /// Registered regions.
    pub mrs: u32,
    /// Bytes in one region.
    pub mr_bytes: u64,
    /// Work requests in one queue.
    pub queue_depth: u32,
    /// Entries in one completion queue.
    pub cq_depth: u32,
    /// Pieces that a write or a send can gather.
    pub sges: u32,
    /// Pieces that a read can scatter.
    pub read_sges: u32,
    /// Reads that one QP can have outstanding.
    pub reads_out: u32,
    /// Reads that one QP can serve at once.
    pub reads_in: u32,
    /// Reads that all QPs together can serve at once, or 0 if the driver does not say.
    pub device_reads_in: u32,
}

/// How many reads one queue pair has in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadDepths {
    /// Of its own.
    pub reads_out: u8,
    /// Of its peer's.
    pub reads_in: u8,
}

impl Limits {
    /// The depths for a queue pair that reads or is read: `wanted`, or else as many as it can have
    /// without using up the device's total.
    pub fn read_depths(&self, wanted: Option<u8>) -> ReadDepths {
        /// The total is shared out as if among this many queue pairs.
        const READERS: u32 = 256;
        const DEEPEST: u8 = 128;
        let most = u32::from(wanted.unwrap_or(DEEPEST));
        let share = match (wanted, self.device_reads_in) {
            (Some(_), _) | (None, 0) => most,
            (None, total) => (total / READERS).clamp(1, most),
        };
        ReadDepths {
            reads_out: self.reads_out.min(most) as u8,
            reads_in: self.reads_in.min(share) as u8,
        }
    }
}

/// A device's fixed attributes.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The name that opens it.
    pub name: String,
    /// Told by vendor id and sysfs, never by name.
    pub driver: Driver,
    /// The IEEE vendor id.
    pub vendor_id: u32,
    /// Ports are numbered from 1 to this.
    pub ports: u8,
    /// The NUMA node it is attached to, if the host says.
    pub numa_node: Option<u32>,
    /// What it can hold.
    pub limits: Limits,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// Peers are addressed by LID.
    InfiniBand,
    /// Peers are addressed by GID.
    Ethernet,
}

/// Whether a port carries traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is a link, but no subnet manager has brought it up.
    Waiting,
    /// It carries traffic.
    Active,
}

/// A path MTU: 256, 512, 1024, 2048 or 4096 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mtu(u16);

impl Mtu {
    /// The largest there is.
    pub const MAX: Self = Self(4096);

    /// `None` unless `bytes` is one of the five sizes.
    pub fn new(bytes: u32) -> Option<Self> {
        (bytes.is_power_of_two() && (256..=4096).contains(&bytes)).then_some(Self(bytes as u16))
    }

    /// In bytes.
    pub fn bytes(self) -> u32 {
        self.0.into()
    }

    /// How many packets, and so PSNs, a message of `len` bytes takes.
    pub(crate) fn packets(self, len: u64) -> u32 {
        u32::try_from(len.div_ceil(self.0.into())).unwrap_or(u32::MAX).max(1)
    }
}

/// The protocol that a GID speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand,
    /// RoCE v1, which no router forwards.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

/// One slot in use in a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// Its place in the table, which may have holes.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// Its protocol.
    pub kind: GidKind,
    /// How many of the GID's 128 bits name its network; 128 if the host does not say.
    pub network_bits: u8,
    /// The index of its network interface, or 0 if it has none.
    pub interface: u32,
}

/// A port's attributes, which change when the device reports an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortInfo {
    /// Whether it carries traffic.
    pub state: PortState,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// The active MTU.
    pub mtu: Mtu,
    /// Its local id on InfiniBand; the TCP port of the software device.
    pub lid: u16,
    /// Bytes in one message.
    pub max_message: u32,
    /// Whether an InfiniBand port demands a global header on every packet.
    pub needs_global_header: bool,
    /// The GIDs in use.
    pub gids: Vec<GidEntry>,
    /// The partition keys, by index.
    pub pkeys: Vec<u16>,
}

impl PortInfo {
    /// Whether `gid` is in its table.
    pub fn has_gid(&self, gid: Gid) -> bool {
        self.gids.iter().any(|entry| entry.gid == gid)
    }
}
