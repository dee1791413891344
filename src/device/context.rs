//! An open device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::owned::Poisoned;
use super::{Backend, DeviceInfo, Kind, PortInfo, soft, verbs};
use crate::base::{Result, error};

/// The software device's name. `soft@ADDRESS` puts it on an address other than 127.0.0.1.
pub const SOFT: &str = "soft";

/// The names of the host's RDMA devices. The software device is never among them.
pub fn hardware_names() -> Result<Vec<String>> {
    verbs::names()
}

/// How a message ends when the host has no RDMA device at all.
pub(crate) const OR_USE_SOFT: &str = ", or use the device \"soft\"";

/// Each port of each of the host's RDMA devices that can be opened.
pub fn hardware_ports() -> Result<Vec<(DeviceInfo, u8, PortInfo)>> {
    let (mut ports, mut last_failure) = (Vec::new(), None);
    for name in hardware_names()? {
        let listed = verbs::open(&name).and_then(|device| {
            let port = |port| Ok((device.info().clone(), port, device.query_port(port)?));
            (1..=device.info().ports).map(port).collect::<Result<Vec<_>>>()
        });
        match listed {
            Ok(listed) => ports.extend(listed),
            Err(failure) => last_failure = Some(failure),
        }
    }
    last_failure.filter(|_| ports.is_empty()).map_or(Ok(ports), Err)
}

/// Opens the back end of the device with this name.
pub fn open_backend(name: &str) -> Result<Box<dyn Backend>> {
    let (kind, address) = name.split_once('@').unwrap_or((name, "127.0.0.1"));
    if !kind.trim().eq_ignore_ascii_case(SOFT) {
        return verbs::open(name);
    }
    let address = address.trim().parse();
    soft::open(address.map_err(|_| error!(Arg, "device {name:?} needs an IP address after the @"))?)
}

/// How many objects of each kind a device holds for us, poisoned ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ObjectCounts {
    /// Protection domains.
    pub pds: u32,
    /// Registered regions.
    pub mrs: u32,
    /// Completion queues.
    pub cqs: u32,
    /// Queue pairs.
    pub qps: u32,
}

/// An open device. It closes when it and all its objects are gone.
pub struct Device {
    backend: Box<dyn Backend>,
    live: [AtomicU32; 6],
    pub(super) relaxed_ordering: AtomicBool,
    pub(super) poisoned: Poisoned,
}

impl Device {
    /// Takes ownership of a back end.
    pub fn new(backend: Box<dyn Backend>) -> Arc<Self> {
        let (live, relaxed_ordering, poisoned) = Default::default();
        Arc::new(Self { backend, live, relaxed_ordering, poisoned })
    }

    /// Says whether later regions ask for relaxed PCIe ordering.
    pub(crate) fn set_relaxed_ordering(&self, is_wanted: bool) {
        self.relaxed_ordering.store(is_wanted, Relaxed);
    }

    /// Its fixed attributes.
    pub fn info(&self) -> &DeviceInfo {
        self.backend.info()
    }

    /// For ports and events.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// What it holds for us now.
    pub fn object_counts(&self) -> ObjectCounts {
        let [pds, mrs, cqs, qps, ..] = self.live.each_ref().map(|count| count.load(Relaxed));
        ObjectCounts { pds, mrs, cqs, qps }
    }

    pub(super) fn live(&self, kind: Kind) -> &AtomicU32 {
        &self.live[kind as usize]
    }
}
