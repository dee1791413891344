//! The caller's memory, registered once on every adapter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Area;
use crate::base::{Result, RwLock, bail};
use crate::device::{Access, LocalKey, Memory, Mr, Pd, Pinnable, Sge};
use crate::wire::Checksum;

/// An area that our own work requests can use on each adapter. No peer can reach it.
pub struct Region(Arc<Registrations>);

/// A region's place in each adapter's shared domain. The engine keeps it up to date as adapters
/// come and go, without counting as a user of the region.
pub struct Registrations {
    area: Arc<Area>,
    state: RwLock<Domains>,
    /// A bit for each of the first 64 rails, set if it is among the nearest.
    near_rails: AtomicU64,
}

#[derive(Default)]
struct Domains {
    mrs: Vec<(Arc<Pd>, Mr)>,
    is_closing: bool,
}

impl Registrations {
    /// Registers the memory in an adapter's shared domain, unless its owner is taking it back.
    pub fn add(&self, pd: &Arc<Pd>) -> Result<()> {
        let access = if self.area.is_writable() { Access::LOCAL } else { Access::NONE };
        let mut state = self.state.write();
        if !state.is_closing {
            state.mrs.push((pd.clone(), Mr::new(pd, &self.area, access)?));
        }
        Ok(())
    }

    /// How our own work requests name it in an adapter's shared domain.
    #[inline]
    pub fn mr(&self, pd: &Arc<Pd>) -> Result<LocalKey> {
        let state = self.state.read();
        match state.mrs.iter().find(|(ours, _)| Arc::ptr_eq(ours, pd)) {
            _ if state.is_closing => bail!(Stale, "the region is being deregistered"),
            Some((_, mr)) => Ok(mr.local_key()),
            None => bail!(
                Arg,
                "the region is not registered on {}: it is another rc_device's, or the device was lost",
                pd.device().info().name
            ),
        }
    }

    /// Says which rails are nearest to the memory, by their indexes.
    pub(crate) fn set_near_rails(&self, indexes: impl Iterator<Item = usize>) {
        self.near_rails.store(indexes.fold(0, |set, index| set | rail_bit(index)), Relaxed);
    }

    /// Whether the rail with this index is known to be among the nearest.
    pub(crate) fn is_near(&self, index: usize) -> bool {
        self.near_rails.load(Relaxed) & rail_bit(index) != 0
    }

    /// Deregisters it from an adapter that is lost. If that fails, its owner tries again.
    pub fn remove(&self, pd: &Arc<Pd>) {
        let mrs = &mut self.state.write().mrs;
        mrs.retain_mut(|(ours, mr)| !Arc::ptr_eq(ours, pd) || mr.deregister().is_err());
    }
}

fn rail_bit(index: usize) -> u64 {
    1u64.checked_shl(index as u32).unwrap_or(0)
}

impl Region {
    /// One that is not registered anywhere yet.
    pub fn new(area: Arc<Area>) -> Arc<Self> {
        Arc::new(Self(Arc::new(Registrations {
            area,
            state: RwLock::default(),
            near_rails: 0.into(),
        })))
    }

    /// Its memory.
    pub fn area(&self) -> &Arc<Area> {
        &self.0.area
    }

    /// Where it is registered.
    pub fn registrations(&self) -> &Arc<Registrations> {
        &self.0
    }

    /// Its registration in an adapter's shared domain.
    #[inline]
    pub fn mr(&self, pd: &Arc<Pd>) -> Result<LocalKey> {
        self.0.mr(pd)
    }

    /// Takes the memory back from every adapter. It is refused while a range of the region is
    /// held or the memory is exposed to a peer, and can be tried again after any failure.
    pub fn deregister(self: &mut Arc<Self>) -> Result<()> {
        let mut state = self.0.state.write();
        let registered = state.mrs.iter().filter(|(_, mr)| mr.is_registered()).count();
        let is_exposed = Arc::strong_count(self.area()) > 1 + registered;
        if is_exposed || Arc::strong_count(self) > 1 {
            bail!(State, "the region is in use; end whatever reads, writes or exposes it first");
        }
        state.is_closing = true;
        state.mrs.iter_mut().try_for_each(|(_, mr)| mr.deregister())
    }
}

/// Part of a region. While it exists, the region cannot be deregistered.
#[derive(Clone)]
pub struct Range {
    region: Arc<Region>,
    offset: u64,
    len: u64,
}

// SAFETY: it lies inside its region's area, which it keeps alive.
unsafe impl Pinnable for Range {
    fn memory(&self) -> Memory {
        let (skip, len) = (self.offset as usize, self.len as usize);
        match self.region.area().memory() {
            Memory::Host { addr, .. } => Memory::Host { addr: addr + skip, len },
            Memory::Device { addr, .. } => Memory::Device { addr: addr + skip, len },
            Memory::DmaBuf { fd, offset, .. } => {
                Memory::DmaBuf { fd, offset: offset + self.offset, len }
            }
        }
    }
}

impl Range {
    /// Checks the bounds.
    #[inline]
    pub fn new(region: &Arc<Region>, offset: u64, len: u64) -> Result<Self> {
        let size = region.area().size() as u64;
        if offset > size || len > size - offset {
            bail!(Arg, "{len} bytes at offset {offset} do not fit in a region of {size}");
        }
        Ok(Self { region: region.clone(), offset, len })
    }

    /// The region it is part of.
    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    /// Where in the region it starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// All of it, for a work request in an adapter's shared domain.
    pub fn sge(&self, pd: &Arc<Pd>) -> Result<Sge> {
        let Ok(len) = self.len.try_into() else {
            bail!(Arg, "{} bytes are too many for one work request", self.len);
        };
        Ok(self.region.mr(pd)?.sge(self.offset, len))
    }

    /// A copy of its bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.region.area().append_to(self.offset as usize, self.len as usize, &mut bytes)?;
        Ok(bytes)
    }

    /// Takes its bytes into `sum`.
    pub fn add_to_checksum(&self, sum: &mut Checksum) -> Result<()> {
        self.region.area().add_to_checksum(self.offset as usize, self.len as usize, sum)
    }

    /// The checksum of its bytes.
    pub fn checksum(&self) -> Result<u64> {
        let mut sum = Checksum::new();
        self.add_to_checksum(&mut sum).map(|()| sum.finish())
    }
}
