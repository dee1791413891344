//! `rc_link_group`: links that share what is exposed.

use std::ffi::c_int;

use super::transfer::{expose, rc_descriptor};
use crate::ffi::device::rc_device;
use crate::ffi::pointers::{free_handle, input, new_handle};
use crate::ffi::region::rc_region;
use crate::ffi::status::guard;
use crate::link::{Audience, Group};

/// Links whose peers trust each other. A region is exposed to the group with one registration, and
/// the peer of every link that names the group in its `rc_link_opts` can reach it.
pub struct rc_link_group(pub(in crate::ffi) Group);

/// Makes a group, for links on `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_group_create(
    device: *mut rc_device,
    out: *mut *mut rc_link_group,
) -> c_int {
    guard(|| new_handle(out, || Group::new(&input(device, "device")?.0).map(rc_link_group)))
}

/// Lets the peers of a group's links, present and future, reach all of a region until it is
/// revoked. Any of them can import the descriptor, whoever passes it on. It waits for a
/// registration; doing it again with the same access only gives the descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_group_expose(
    group: *mut rc_link_group,
    region: *mut rc_region,
    access: u32,
    descriptor: *mut rc_descriptor,
) -> c_int {
    guard(|| expose(&input(group, "group")?.0, region, access, descriptor))
}

/// Takes a region back from a group. After RC_OK no peer can touch it, and the link of one that
/// tries ends. It waits for a deregistration. A region that is not exposed gives RC_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_group_revoke(
    group: *mut rc_link_group,
    region: *mut rc_region,
) -> c_int {
    guard(|| input(group, "group")?.0.revoke(&input(region, "region")?.shared()))
}

/// Revokes all that is exposed to a group, and frees the handle. Its links stay open, unless a
/// device fails to deregister a region: then they end, so that no peer can touch it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_group_destroy(group: *mut rc_link_group) {
    free_handle(group);
}
