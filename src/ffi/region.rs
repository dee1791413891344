//! `rc_region`: the caller's memory, registered once.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::device::rc_device;
use super::pointers::{free_handle, input, new_handle, output, required_text};
use super::status::guard;
use crate::base::{Result, RwLock, bail, error};
use crate::engine::Engine;
use crate::memory::{Area, Range, Region};

/// Nothing will be written to the memory, so it may be a read-only mapping. Before Linux 6.2 such
/// a mapping must be MAP_PRIVATE, and the kernel copies its pages when it pins them.
pub const RC_REGION_READ_ONLY: u32 = 1;
/// The CPU is never to touch the memory, even if it can, as with a GPU's managed memory. A dma-buf
/// and a pointer that the CPU cannot read are device memory without this flag.
pub const RC_REGION_DEVICE_MEMORY: u32 = 2;

/// Memory of yours that transfers can use with no copy. No peer can reach it unless a client or a
/// link exposes it.
pub struct rc_region {
    region: RwLock<Arc<Region>>,
    /// Its threads retry the registrations of a region that is dropped while poisoned.
    engine: Arc<Engine>,
}

/// Part of a region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_range {
    /// The region.
    pub region: *mut rc_region,
    /// Bytes from its start.
    pub offset: u64,
    /// The range's length in bytes.
    pub len: u64,
}

impl rc_region {
    pub(super) fn shared(&self) -> Arc<Region> {
        self.region.read().clone()
    }

    fn new(device: &rc_device, area: Arc<Area>) -> Result<Self> {
        Ok(Self { region: RwLock::new(device.0.register(area)?), engine: device.0.clone() })
    }
}

impl rc_range {
    #[inline]
    pub(super) unsafe fn checked(&self) -> Result<Range> {
        Range::new(&input(self.region, "a range's region")?.region.read(), self.offset, self.len)
    }
}

fn is_writable(flags: u32) -> Result<bool> {
    if flags & !(RC_REGION_READ_ONLY | RC_REGION_DEVICE_MEMORY) != 0 {
        bail!(Arg, "flags {flags:#x} has bits that are no RC_REGION_* flag");
    }
    Ok(flags & RC_REGION_READ_ONLY == 0)
}

/// Pins and registers `len` bytes at `start` on each of the device's adapters. They stay yours, and
/// must stay mapped until `rc_region_destroy` succeeds. It takes about as long as touching every
/// page, so do it once, and not on an event loop. `start` may be a GPU's pointer, if the host has
/// that GPU's peer-memory module. `flags` is 0, or `RC_REGION_*` values combined with |.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_region_create(
    device: *mut rc_device,
    start: *mut c_void,
    len: usize,
    flags: u32,
    out: *mut *mut rc_region,
) -> c_int {
    guard(|| {
        let (device, is_device) = (input(device, "device")?, flags & RC_REGION_DEVICE_MEMORY != 0);
        let area = Area::of_pointer(start, len, is_writable(flags)?, is_device)?;
        new_handle(out, || rc_region::new(device, area))
    })
}

/// Registers `len` bytes at `offset` in a dma-buf, such as GPU memory, on each of the device's
/// adapters. The region keeps its own copy of `fd`. `flags` is 0, or `RC_REGION_*` values combined
/// with |. It can block, so keep it off an event loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_region_create_dmabuf(
    device: *mut rc_device,
    fd: c_int,
    offset: u64,
    len: usize,
    flags: u32,
    out: *mut *mut rc_region,
) -> c_int {
    guard(|| {
        let device = input(device, "device")?;
        if fd < 0 {
            bail!(Arg, "fd is {fd}");
        }
        let copy = BorrowedFd::borrow_raw(fd).try_clone_to_owned();
        let copy = copy.map_err(|cause| error!(Arg, "cannot use fd {fd}: {cause}"))?;
        let area = Area::of_dma_buf(copy, offset, len, is_writable(flags)?)?;
        new_handle(out, || rc_region::new(device, area))
    })
}

/// Gives a region's `RC_REGION_*` flags. RC_REGION_DEVICE_MEMORY is set for all device memory,
/// however it was registered. Only a NIC moves its bytes, and no checksum covers them. Let the
/// GPU's writes finish before a transfer reads it, and launch a kernel that reads it only after the
/// transfer's completion; a kernel that is already running needs a flush from the GPU's own API.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_region_flags(region: *mut rc_region, flags: *mut u32) -> c_int {
    guard(|| {
        let (region, flags) = (input(region, "region")?.region.read(), output(flags, "flags")?);
        let read_only = if region.area().is_writable() { 0 } else { RC_REGION_READ_ONLY };
        let device = if region.area().is_on_host() { 0 } else { RC_REGION_DEVICE_MEMORY };
        flags.write(read_only | device);
        Ok(())
    })
}

/// Deregisters a region; after RC_OK no device touches its memory. It gives RC_E_STATE while a
/// session, token transfer, client, layout or operation uses it, or while it is exposed to a link
/// or a group. After any failure the handle is still yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_region_destroy(region: *mut rc_region) -> c_int {
    guard(|| {
        if let Some(handle) = region.as_ref() {
            handle.region.write().deregister()?;
            free_handle(region);
        }
        Ok(())
    })
}

/// Says which ports are nearest to a region, such as those on its GPU's PCIe switch: a list of
/// `name` or `name/port`, with commas between. Links read and write it through those, and through
/// others only while none of those works. An empty list restores the default: the ports on the
/// memory's NUMA node, or else all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_region_set_near_ports(
    region: *mut rc_region,
    ports: *const c_char,
) -> c_int {
    guard(|| {
        let region = input(region, "region")?;
        region.engine.set_near_ports(&region.shared(), &required_text(ports, "ports")?)
    })
}
