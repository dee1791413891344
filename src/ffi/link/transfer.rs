//! Exposing regions to a link's peer, and reading and writing those that it exposes.

use std::ffi::c_int;

use smallvec::SmallVec;

use super::{op_options, rc_bytes, rc_link};
use crate::base::{Result, bail, error};
use crate::ffi::pointers::{
    Growable, free_handle, held, input, inputs, new_handle, output, read_growable,
};
use crate::ffi::region::{rc_range, rc_region};
use crate::ffi::status::guard;
use crate::link::{Audience, Descriptor, Direction, Rights, Transfer};

/// The peer may read an exposed region.
pub const RC_ACCESS_READ: u32 = 1;
/// The peer may write an exposed region.
pub const RC_ACCESS_WRITE: u32 = 2;

/// A region that a link's peer has exposed.
pub struct rc_remote(Descriptor);

/// What a peer needs to reach an exposed region. Send it by any means.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_descriptor {
    /// The descriptor's encoding, which is the same on every machine.
    pub bytes: [u8; 34],
}

/// Pieces of your memory, and the one run of the peer's that they are written to or read from.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_transfer {
    /// Your ranges, in order.
    pub local: *const rc_range,
    /// How many ranges.
    pub local_count: usize,
    /// The peer's region.
    pub remote: *const rc_remote,
    /// Where in it the run starts.
    pub remote_offset: u64,
}

/// What may be added to a batch of reads or writes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_transfer_opts {
    /// sizeof(rc_transfer_opts).
    pub struct_size: usize,
    /// The time allowed; 0 is 30 s, and `RC_NEVER` is none.
    pub timeout_ms: u64,
    /// If not 0, the peer gets `RC_EVENT_LANDED` once all of the batch has landed. After reads, that
    /// tells it that its memory is free.
    pub notify: u32,
    /// Shown in the peer's `RC_EVENT_LANDED`.
    pub immediate: u32,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_transfer_opts {
    const FIRST_SIZE: usize = 24;
}

pub(in crate::ffi) fn rights(access: u32) -> Result<Rights> {
    let wrong = || error!(Arg, "access {access:#x} is not RC_ACCESS_READ, RC_ACCESS_WRITE or both");
    Rights::new(access).ok_or_else(wrong)
}

/// Lets the peer of an open link, and no other, reach all of a region until it is revoked or the
/// link ends. The link needs `RC_LINK_EXPOSES`. It waits for a registration, as `rc_region_create`
/// does; doing it again with the same access only gives the descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_expose(
    link: *mut rc_link,
    region: *mut rc_region,
    access: u32,
    descriptor: *mut rc_descriptor,
) -> c_int {
    guard(|| expose(&input(link, "link")?.link, region, access, descriptor))
}

pub(super) unsafe fn expose(
    to: &dyn Audience,
    region: *mut rc_region,
    access: u32,
    descriptor: *mut rc_descriptor,
) -> Result<()> {
    let (region, descriptor) =
        (input(region, "region")?.shared(), output(descriptor, "descriptor")?);
    let mut bytes = Vec::new();
    to.expose(&region, rights(access)?)?.encode(&mut bytes);
    descriptor.write(rc_descriptor { bytes: bytes.try_into().expect("its size is fixed") });
    Ok(())
}

/// Takes a region back from a link's peer. After RC_OK the peer cannot touch it, and the link ends
/// if it tries. It waits for a deregistration. A region that is not exposed gives RC_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_revoke(link: *mut rc_link, region: *mut rc_region) -> c_int {
    guard(|| held(link, "link")?.link.revoke(&input(region, "region")?.shared()))
}

/// Reads a descriptor that the peer made for this link, or for the group that its end is in. The
/// result is yours, for `rc_remote_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_import(
    link: *mut rc_link,
    descriptor: rc_bytes,
    out: *mut *mut rc_remote,
) -> c_int {
    guard(|| {
        let link = &input(link, "link")?.link;
        new_handle(out, || link.import(descriptor.get("descriptor")?).map(rc_remote))
    })
}

/// Gives the size of a peer's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_remote_size(remote: *const rc_remote, size: *mut u64) -> c_int {
    guard(|| {
        output(size, "size")?.write(input(remote, "remote")?.0.len);
        Ok(())
    })
}

/// Frees the handle on a peer's region. Operations that were started with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_remote_destroy(remote: *mut rc_remote) {
    free_handle(remote);
}

unsafe fn transfer(
    direction: Direction,
    link: *mut rc_link,
    (batch, count): (*const rc_transfer, usize),
    (opts, tag): (*const rc_transfer_opts, u64),
) -> Result<()> {
    let opts = read_growable(opts, "opts")?;
    let (link, batch) = (&held(link, "link")?.link, inputs(batch, count, "transfers")?);
    let (mut ranges, mut transfers) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
    let pieces = batch.iter().fold(0usize, |sum, it| sum.saturating_add(it.local_count));
    if ranges.try_reserve(pieces).is_err() || transfers.try_reserve(count).is_err() {
        bail!(Limit, "there is no memory for a batch of {pieces} pieces");
    }
    for transfer in batch {
        for range in inputs(transfer.local, transfer.local_count, "a transfer's local")? {
            ranges.push(range.checked()?);
        }
    }
    let mut rest = &ranges[..];
    for transfer in batch {
        let local = rest.split_off(..transfer.local_count).unwrap_or_default();
        let remote = &input(transfer.remote, "a transfer's remote")?.0;
        transfers.push(Transfer { local, remote, offset: transfer.remote_offset });
    }
    let plan = link.plan(direction, &transfers)?;
    // The completion says that the regions are free, and may come before we return.
    drop(transfers);
    drop(ranges);
    let immediate = (opts.notify != 0).then_some(opts.immediate);
    link.start_plan(plan, immediate, op_options(tag, opts.timeout_ms))
}

/// Starts a batch of writes, of any number and size, with one completion. Its success means that
/// every byte has landed. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_write(
    link: *mut rc_link,
    transfers: *const rc_transfer,
    count: usize,
    opts: *const rc_transfer_opts,
    tag: u64,
) -> c_int {
    guard(|| transfer(Direction::Write, link, (transfers, count), (opts, tag)))
}

/// Starts a batch of reads, of any number and size, with one completion. Its success means that
/// every byte is in your ranges. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_read(
    link: *mut rc_link,
    transfers: *const rc_transfer,
    count: usize,
    opts: *const rc_transfer_opts,
    tag: u64,
) -> c_int {
    guard(|| transfer(Direction::Read, link, (transfers, count), (opts, tag)))
}
