//! A run of bytes that a device may be given, and the only code that reads or writes one.

use std::ffi::c_void;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::{io, ptr, slice};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::param::page_size;

use super::Charge;
use crate::base::{Result, bail, error};
use crate::device::{Memory, Pinnable};
use crate::wire::Checksum;

const HUGE_PAGE: usize = 2 << 20;
/// The kernel holds the process's mapping lock while it faults in or frees a range, and every
/// thread that maps or unmaps anything waits. So a large area is done in steps of this size.
const PAGING_STEP: usize = 4 << 20;
/// The most that is copied to the stack to be read. It stays in the first-level cache.
const STACK_COPY: usize = 8 << 10;

/// The size of buffer that holds `size` bytes: whole pages, in four steps for each doubling, so
/// that rounding adds at most a quarter and a page.
pub fn size_class(size: usize) -> usize {
    let step = (1 << size.max(1).ilog2()) / 4;
    size.max(1).next_multiple_of(page_size().max(step))
}

enum Backing {
    Ours { _charge: Option<Charge> },
    Callers,
    DmaBuf { _fd: OwnedFd },
}

/// Bytes shared with a device.
///
/// Who may touch which bytes when is settled above this type, by pins and completions. If a peer
/// breaks that order, a reader sees mixed bytes; it never sees freed memory. Since the bytes may
/// change at any time, they are copied in and out, and no safe function refers to them.
pub struct Area {
    memory: Memory,
    writable: bool,
    backing: Backing,
}

// SAFETY: our own mapping lasts until drop, the caller's by `Area::of_caller`'s contract, and a
// dma-buf while its descriptor is open.
unsafe impl Pinnable for Area {
    fn memory(&self) -> Memory {
        self.memory
    }
}

impl Area {
    /// Maps zeroed pages that a forked child does not inherit, near `numa_node` if it is known.
    /// `charge` is held until they are unmapped.
    pub fn map(len: usize, numa_node: Option<u32>, charge: Option<Charge>) -> Result<Arc<Self>> {
        let len = len.max(1).next_multiple_of(page_size());
        let refused = |cause| error!(Internal, "cannot map a buffer of {len} bytes: {cause}");
        let start = map_aligned(len, if len >= HUGE_PAGE { HUGE_PAGE } else { page_size() });
        let start = start.map_err(refused)?;
        let memory = Memory::Host { addr: start as usize, len };
        let area = Self { memory, writable: true, backing: Backing::Ours { _charge: charge } };
        // SAFETY: the range is the mapping just made, and no advice changes its contents.
        unsafe {
            madvise(start, len, Advice::LinuxDontFork).map_err(refused)?;
            // The calls that follow are only for speed, where the host allows it.
            if len >= HUGE_PAGE {
                let _ = madvise(start, len, Advice::LinuxHugepage);
            }
            if let Some(node) = numa_node.filter(|&node| node < u64::BITS) {
                let (nodes, bits) = (1u64 << node, u64::BITS as usize + 1);
                libc::syscall(libc::SYS_mbind, start, len, libc::MPOL_PREFERRED, &nodes, bits, 0);
            }
            // Registering would fault it all in at once.
            advise_in_steps(start, len, Advice::LinuxPopulateWrite);
        }
        Ok(Arc::new(area))
    }

    /// Wraps the caller's host memory.
    ///
    /// # Safety
    ///
    /// If a device accepts it, it stays mapped, and writable if `writable`, while the area lives.
    pub unsafe fn of_caller(start: *mut c_void, len: usize, writable: bool) -> Result<Arc<Self>> {
        let memory = Memory::Host { addr: checked_address(start, len)?, len };
        Ok(Arc::new(Self { memory, writable, backing: Backing::Callers }))
    }

    /// Wraps the caller's memory, which is a device's if `is_device` says so or if the CPU cannot
    /// read it. Finding that out takes a few system calls.
    ///
    /// # Safety
    ///
    /// As for [`Self::of_caller`].
    pub unsafe fn of_pointer(
        start: *mut c_void,
        len: usize,
        writable: bool,
        is_device: bool,
    ) -> Result<Arc<Self>> {
        let addr = checked_address(start, len)?;
        // A driver registers a range only if all of it is of one kind, so one byte tells.
        let memory = if is_device || !is_readable(start)? {
            Memory::Device { addr, len }
        } else {
            Memory::Host { addr, len }
        };
        Ok(Arc::new(Self { memory, writable, backing: Backing::Callers }))
    }

    /// Wraps part of a dma-buf, which only a device can read or write.
    pub fn of_dma_buf(fd: OwnedFd, offset: u64, len: usize, writable: bool) -> Result<Arc<Self>> {
        if len == 0 || offset.checked_add(len as u64).is_none() {
            bail!(Arg, "{len} bytes at offset {offset} is not a part of a dma-buf");
        }
        let memory = Memory::DmaBuf { fd: fd.as_raw_fd(), offset, len };
        Ok(Arc::new(Self { memory, writable, backing: Backing::DmaBuf { _fd: fd } }))
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// Whether anything may be written to it.
    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The NUMA node of host memory, if its first, middle and last pages are on the same one.
    pub fn numa_node(&self) -> Option<u32> {
        /// `MPOL_F_NODE | MPOL_F_ADDR`.
        const NODE_OF_ADDRESS: usize = 3;
        let Memory::Host { addr, len } = self.memory else { return None };
        let [first, middle, last] = [0, len / 2, len.saturating_sub(1)].map(|offset| {
            let (mut node, none) = (0u32, 0usize);
            // SAFETY: the kernel writes one int to `node`, and only looks the address up.
            let result = unsafe {
                libc::syscall(
                    libc::SYS_get_mempolicy,
                    &raw mut node,
                    none,
                    none,
                    addr + offset,
                    NODE_OF_ADDRESS,
                )
            };
            (result == 0).then_some(node)
        });
        first.filter(|_| first == middle && first == last)
    }

    /// Whether the CPU can reach it. If not, it is device memory, and only a NIC moves its bytes.
    pub fn is_on_host(&self) -> bool {
        matches!(self.memory, Memory::Host { .. })
    }

    /// The address of `len` bytes at `offset`, for handing to C.
    #[inline]
    pub fn pointer(&self, offset: usize, len: usize) -> Result<*mut u8> {
        let Memory::Host { addr, len: size } = self.memory else {
            bail!(Arg, "the CPU cannot reach device memory, such as a dma-buf; use host memory");
        };
        if offset > size || len > size - offset {
            bail!(Arg, "{len} bytes at offset {offset} do not fit in {size}");
        }
        Ok((addr + offset) as *mut u8)
    }

    /// Fills `out` with the bytes at `offset`.
    #[inline]
    pub fn copy_out(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        // SAFETY: the range is inside the area.
        unsafe { copy_shared(self.pointer(offset, out.len())?, out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    /// Adds `len` bytes at `offset` to the end of `out`.
    #[inline]
    pub fn append_to(&self, offset: usize, len: usize, out: &mut Vec<u8>) -> Result<()> {
        let start = self.pointer(offset, len)?;
        out.try_reserve(len).map_err(|_| error!(Internal, "no memory to copy {len} bytes"))?;
        // SAFETY: the range is inside the area, and the copy fills what was reserved.
        unsafe {
            copy_shared(start, out.as_mut_ptr().add(out.len()), len);
            out.set_len(out.len() + len);
        }
        Ok(())
    }

    /// Shows `reader` a copy of `len` bytes at `offset`. A copy of more than 8 KiB is allocated.
    #[inline]
    pub fn with_copy<R>(
        &self,
        offset: usize,
        len: usize,
        reader: impl FnOnce(&[u8]) -> R,
    ) -> Result<R> {
        if len > STACK_COPY {
            let mut copy = Vec::new();
            self.append_to(offset, len, &mut copy)?;
            return Ok(reader(&copy));
        }
        let mut room = MaybeUninit::<[u8; STACK_COPY]>::uninit();
        let copy = room.as_mut_ptr().cast::<u8>();
        // SAFETY: the range is inside the area, and the copy fills `len` bytes of `room`.
        Ok(reader(unsafe {
            copy_shared(self.pointer(offset, len)?, copy, len);
            slice::from_raw_parts(copy, len)
        }))
    }

    /// Takes `len` bytes at `offset` into `sum`.
    pub fn add_to_checksum(&self, offset: usize, len: usize, sum: &mut Checksum) -> Result<()> {
        self.pointer(offset, len)?;
        (0..len).step_by(STACK_COPY).try_for_each(|done| {
            self.with_copy(offset + done, STACK_COPY.min(len - done), |bytes| sum.update(bytes))
        })
    }

    /// As [`Self::add_to_checksum`], but with no copy, and so twice as fast.
    ///
    /// # Safety
    ///
    /// Nothing changes those bytes meanwhile.
    pub unsafe fn add_to_checksum_in_place(
        &self,
        offset: usize,
        len: usize,
        sum: &mut Checksum,
    ) -> Result<()> {
        // SAFETY: the range is inside the area, and the caller vouches that it stays as it is.
        sum.update(unsafe { slice::from_raw_parts(self.pointer(offset, len)?, len) });
        Ok(())
    }

    /// Copies `bytes` in at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is inside the area and writable.
        unsafe { copy_shared(bytes.as_ptr(), self.target(offset, bytes.len())?, bytes.len()) };
        Ok(())
    }

    /// Copies `len` bytes at `from` in `source` to `to` in this area. They may overlap.
    pub(crate) fn copy_from(
        &self,
        to: usize,
        source: &Self,
        from: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: each range is inside its area, and the target is writable.
        unsafe { copy_shared(source.pointer(from, len)?, self.target(to, len)?, len) };
        Ok(())
    }

    /// Zeros the first `len` bytes.
    pub fn clear(&self, len: usize) -> Result<()> {
        let start = self.target(0, len)?;
        // For 2 KiB or more glibc uses `rep stosb`, which is slow to start on some processors and
        // runs a byte at a time under emulation.
        let step = if len <= 64 << 10 { 1 << 10 } else { len };
        let memset = black_box(libc::memset as unsafe extern "C" fn(_, _, _) -> _);
        for offset in (0..len).step_by(step.max(1)) {
            // SAFETY: the range is inside the area and writable.
            unsafe { memset(start.add(offset).cast(), 0, step.min(len - offset)) };
        }
        Ok(())
    }

    #[inline]
    fn target(&self, offset: usize, len: usize) -> Result<*mut u8> {
        if !self.writable {
            bail!(Arg, "the region was registered as read-only");
        }
        self.pointer(offset, len)
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        if let (Backing::Ours { .. }, Memory::Host { addr, len }) = (&self.backing, self.memory) {
            // SAFETY: it is our mapping, and every region over it held a reference to `self`.
            unsafe {
                advise_in_steps(addr as *mut _, len, Advice::LinuxDontNeed);
                let _ = munmap(addr as *mut _, len);
            }
        }
    }
}

#[inline]
fn checked_address(start: *mut c_void, len: usize) -> Result<usize> {
    if start.is_null() || len == 0 || (start as usize).checked_add(len).is_none() {
        bail!(Arg, "{len} bytes at {start:?} is not memory that can be registered");
    }
    Ok(start as usize)
}

/// Has the kernel read the byte, which gives an error where reading it here would crash.
fn is_readable(byte: *const c_void) -> Result<bool> {
    let refused = |cause| error!(Internal, "cannot tell what memory is at {byte:?}: {cause}");
    let (_reader, writer) = io::pipe().map_err(refused)?;
    // SAFETY: the kernel checks the address, and a new pipe has room.
    if unsafe { libc::write(writer.as_raw_fd(), byte, 1) } == 1 {
        return Ok(true);
    }
    match io::Error::last_os_error() {
        cause if cause.raw_os_error() == Some(libc::EFAULT) => Ok(false),
        cause => Err(refused(cause)),
    }
}

/// A copy that the compiler cannot see into, and so treats as it does a device's: it never reads
/// the source again in place of the copy, nor assumes that either stays as it was.
///
/// # Safety
///
/// `len` bytes can be read at `from` and written at `to`.
#[inline]
unsafe fn copy_shared(from: *const u8, to: *mut u8, len: usize) {
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: the caller vouches for both ranges.
    unsafe { memmove(to.cast(), from.cast(), len) };
}

/// Does nothing to a range of one step or less. The advice only moves work that would be done
/// anyway, so a refusal changes nothing.
///
/// # Safety
///
/// The range is mapped, and `advice` is sound for it.
unsafe fn advise_in_steps(start: *mut c_void, len: usize, advice: Advice) {
    if len > PAGING_STEP {
        for offset in (0..len).step_by(PAGING_STEP) {
            // SAFETY: the step is inside the range.
            let _ = unsafe { madvise(start.add(offset), PAGING_STEP.min(len - offset), advice) };
        }
    }
}

fn map_aligned(len: usize, alignment: usize) -> rustix::io::Result<*mut c_void> {
    let slack = alignment - page_size();
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, and only the ends of the new mapping are unmapped.
    unsafe {
        let mapped = mmap_anonymous(ptr::null_mut(), len + slack, protection, MapFlags::PRIVATE)?;
        let head = mapped.align_offset(alignment);
        for (end, len) in [(mapped, head), (mapped.add(head + len), slack - head)] {
            if len > 0 {
                let _ = munmap(end, len);
            }
        }
        Ok(mapped.add(head))
    }
}
