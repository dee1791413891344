//! The caller's memory, registered once on every adapter.

use std::sync::Arc;

use super::Area;
use crate::base::{Result, bail};
use crate::device::{Access, Mr, Pd, Sge};

/// An area that our own work requests can use on each adapter. No peer can reach it.
pub struct Region {
    /// In the order of the domains given to [`Self::new`].
    mrs: Vec<(Arc<Pd>, Mr)>,
    area: Arc<Area>,
}

impl Region {
    /// Registers `area` in each of the adapters' shared domains.
    pub fn new<'a>(area: Arc<Area>, pds: impl Iterator<Item = &'a Arc<Pd>>) -> Result<Arc<Self>> {
        let access = if area.is_writable() { Access::LOCAL } else { Access::NONE };
        let mrs = pds.map(|pd| Ok((pd.clone(), Mr::new(pd, &area, access)?)));
        Ok(Arc::new(Self { mrs: mrs.collect::<Result<_>>()?, area }))
    }

    /// Its memory.
    pub fn area(&self) -> &Arc<Area> {
        &self.area
    }

    /// Its registration in an adapter's shared domain.
    #[inline]
    pub fn mr(&self, pd: &Arc<Pd>) -> Result<&Mr> {
        match self.mrs.iter().find(|(ours, _)| Arc::ptr_eq(ours, pd)) {
            Some((_, mr)) if mr.is_registered() => Ok(mr),
            Some(_) => bail!(Stale, "the region is being deregistered"),
            None => bail!(Arg, "the region was registered with another rc_device"),
        }
    }

    /// Takes the memory back from every adapter. It is refused while a range of the region is
    /// held or the memory is exposed to a peer, and can be tried again after any failure.
    pub fn deregister(self: &mut Arc<Self>) -> Result<()> {
        let registered = self.mrs.iter().filter(|(_, mr)| mr.is_registered()).count();
        let exposed = Arc::strong_count(&self.area) > 1 + registered;
        let Some(region) = Arc::get_mut(self).filter(|_| !exposed) else {
            bail!(State, "the region is in use; end whatever reads, writes or exposes it first");
        };
        region.mrs.iter_mut().try_for_each(|(_, mr)| mr.deregister())
    }
}

/// Part of a region. While it exists, the region cannot be deregistered.
#[derive(Clone)]
pub struct Range {
    region: Arc<Region>,
    offset: u64,
    len: u64,
}

impl Range {
    /// Checks the bounds.
    #[inline]
    pub fn new(region: &Arc<Region>, offset: u64, len: u64) -> Result<Self> {
        let size = region.area.size() as u64;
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

    /// Shows its bytes to `reader`.
    pub fn read<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> Result<R> {
        self.region.area.read(self.offset as usize, self.len as usize, reader)
    }
}
