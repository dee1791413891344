//! Registered memory, and the checks on every access to it.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::{io, ptr};

use arrayvec::ArrayVec;
use hashbrown::HashMap;
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, Advice, MapFlags, MsyncFlags, ProtFlags};
use rustix::param::page_size;
use smallvec::SmallVec;

use super::LIMITS;
use super::frame::{SHARDS, ShardId};
use super::number_map::NumberMap;
use crate::base::{Mutex, Result, bail, error};
use crate::device::{Access, Memory, MrOptions, Raw, Sge};

/// Checked bytes of a region. They may be touched until that region is removed.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: usize,
    pub len: usize,
    pub key: u32,
}

pub(crate) type Spans = SmallVec<[Span; 2]>;

impl Span {
    pub(crate) fn iovec(self) -> libc::iovec {
        libc::iovec { iov_base: self.start as *mut _, iov_len: self.len }
    }
}

/// What an access needs a region to allow.
#[derive(Clone, Copy)]
pub(crate) enum AccessKind {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
}

impl AccessKind {
    pub(crate) fn is_allowed_by(self, access: Access) -> bool {
        match self {
            Self::LocalRead => true,
            Self::LocalWrite => access.local_write,
            Self::RemoteRead => access.remote_read,
            Self::RemoteWrite => access.remote_write,
        }
    }
}

pub(crate) struct SoftMr {
    extent: Extent,
    /// The shards that have cached it.
    pub users: ArrayVec<ShardId, { SHARDS as usize }>,
    _mapping: Option<Mapping>,
}

/// Where a region is, and who may reach it.
#[derive(Clone, Copy)]
struct Extent {
    pd: Raw,
    access: Access,
    /// The address by which work requests name the first byte.
    base: u64,
    /// Where that byte is in this process.
    start: usize,
    len: usize,
}

impl SoftMr {
    /// Refuses what the kernel would refuse to pin.
    pub(super) fn new(pd: Raw, memory: Memory, options: MrOptions) -> Result<Self> {
        let (access, base, len) = (options.access, options.iova, memory.size());
        if len == 0 || base.checked_add(len as u64).is_none() {
            bail!(Internal, "soft cannot register {len} bytes at {base:#x}");
        }
        if access.remote_write && !access.local_write {
            bail!(Internal, "soft cannot allow remote writes to a region without local writes");
        }
        let mapped = match memory {
            Memory::Host { addr, .. } | Memory::Device { addr, .. } => {
                fault_in(addr, len, access).map(|()| (addr, None))
            }
            Memory::DmaBuf { fd, offset, .. } => Mapping::new(fd, offset, len, access)
                .map(|mapping| (mapping.start + mapping.len - len, Some(mapping))),
        };
        let (start, _mapping) = mapped.map_err(|cause| {
            error!(
                Internal,
                "registering {len} bytes failed on soft: {cause}; the memory must be mapped, and \
                 writable unless it is registered as read-only"
            )
        })?;
        Ok(Self {
            extent: Extent { pd, access, base, start, len },
            users: ArrayVec::new(),
            _mapping,
        })
    }
}

fn fault_in(addr: usize, len: usize, access: Access) -> io::Result<()> {
    let lead = addr % page_size();
    let (start, len) = ((addr - lead) as *mut _, lead + len);
    let advice =
        if access.local_write { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: neither call changes what memory holds, and the kernel checks the range.
    let outcome = unsafe {
        match retry_on_intr(|| mm::madvise(start, len, advice)) {
            // Before Linux 5.14 the advice is unknown, and all we can learn is what is mapped.
            Err(Errno::INVAL) if mm::madvise(start, 0, advice).is_err() => {
                mm::msync(start, len, MsyncFlags::ASYNC)
            }
            outcome => outcome,
        }
    };
    Ok(outcome.map_err(|_| Errno::FAULT)?)
}

/// Our own view of a dma-buf, from a page boundary to the end of the part.
struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    fn new(fd: RawFd, offset: u64, len: usize, access: Access) -> io::Result<Self> {
        if fd < 0 {
            return Err(Errno::BADF.into());
        }
        // SAFETY: the caller of `register` keeps the descriptor open for the call.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let size = rustix::fs::fstat(fd)?.st_size as u64;
        if offset.saturating_add(len as u64) > size {
            return Err(io::Error::other(format!("the dma-buf has only {size} bytes")));
        }
        let lead = offset % page_size() as u64;
        let len = lead as usize + len;
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, access.local_write);
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, protection, flags, fd, offset - lead) };
        Ok(Self { start: start? as usize, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is our mapping, and its region can no longer be found.
        let _ = unsafe { mm::munmap(self.start as *mut _, self.len) };
    }
}

/// A device's regions, by key.
pub(crate) struct RegionTable(Mutex<NumberMap<SoftMr>>);

impl RegionTable {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(NumberMap::new("regions", 32, LIMITS.mrs))))
    }

    pub(super) fn insert(&self, region: SoftMr) -> Result<u32> {
        self.0.lock().insert(|_| region)
    }

    /// Keep the region until each of its [`SoftMr::users`] has forgotten it.
    pub(super) fn remove(&self, key: u32) -> Option<SoftMr> {
        self.0.lock().remove(key)
    }
}

/// The regions that one shard has used, so that it checks an access under no lock but its own.
pub(crate) struct RegionCache {
    table: Arc<RegionTable>,
    shard: ShardId,
    extents: HashMap<u32, Extent>,
}

impl RegionCache {
    pub(super) fn new(table: &Arc<RegionTable>, shard: ShardId) -> Self {
        Self { table: table.clone(), shard, extents: HashMap::new() }
    }

    pub(super) fn forget(&mut self, key: u32) {
        self.extents.remove(&key);
    }

    fn get(&mut self, key: u32) -> Option<Extent> {
        self.extents.get(&key).copied().or_else(|| self.fetch(key))
    }

    #[cold]
    fn fetch(&mut self, key: u32) -> Option<Extent> {
        let mut table = self.table.0.lock();
        let region = table.get_mut(key)?;
        region.users.push(self.shard);
        self.extents.insert(key, region.extent);
        Some(region.extent)
    }

    /// `None` unless all `len` bytes lie in a region of `pd` that allows the access.
    #[inline]
    pub(crate) fn span(
        &mut self,
        pd: Raw,
        key: u32,
        addr: u64,
        len: u32,
        kind: AccessKind,
    ) -> Option<Span> {
        let region = self.get(key).filter(|r| r.pd == pd && kind.is_allowed_by(r.access))?;
        let offset = usize::try_from(addr.checked_sub(region.base)?).ok()?;
        let len = len as usize;
        (len <= region.len.checked_sub(offset)?).then(|| Span {
            start: region.start + offset,
            len,
            key,
        })
    }

    /// The `len` bytes that start `skip` bytes into a list, which must be that long.
    pub(crate) fn spans(
        &mut self,
        pd: Raw,
        list: &[Sge],
        skip: u32,
        len: u32,
        kind: AccessKind,
    ) -> Option<Spans> {
        let (mut skip, mut left) = (skip as usize, len as usize);
        let mut spans = Spans::new();
        for sge in list {
            let skipped = skip.min(sge.len as usize);
            let len = left.min(sge.len as usize - skipped);
            (skip, left) = (skip - skipped, left - len);
            if len > 0 {
                let whole = self.span(pd, sge.lkey.0, sge.addr, sge.len, kind)?;
                spans.push(Span { start: whole.start + skipped, len, ..whole });
            }
        }
        Some(spans)
    }
}

/// Bytes in a scatter or gather list.
pub(super) fn total(list: &[Sge]) -> u64 {
    list.iter().map(|sge| u64::from(sge.len)).sum()
}
