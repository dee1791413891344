//! `rc_table`: the way to its ring.

use std::ffi::c_int;

use super::{enter, rc_table};
use crate::ffi::pointers::new_handle;
use crate::ffi::ring::{rc_ring, rc_ring_collect_expired, rc_ring_record};
use crate::ffi::ring::{rc_ring_reserve, rc_ring_unreserve};
use crate::ffi::status::guard;

unsafe fn on_ring(table: *const rc_table, call: impl FnOnce(&rc_ring) -> c_int) -> c_int {
    match enter(table) {
        Ok(table) => call(&table.ring),
        Err(refusal) => guard(|| Err(refusal)),
    }
}

/// Makes a handle to the table's own ring, for all of `rc_ring_*`. Pass it to `rc_ring_destroy`,
/// before or after the table is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring(table: *const rc_table, out: *mut *mut rc_ring) -> c_int {
    guard(|| new_handle(out, || Ok(enter(table)?.ring.clone())))
}

/// `rc_ring_reserve` on the table's ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_reserve(
    table: *const rc_table,
    reservation: *mut u64,
) -> c_int {
    on_ring(table, |ring| rc_ring_reserve(ring, reservation))
}

/// `rc_ring_unreserve` on the table's ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_unreserve(
    table: *const rc_table,
    reservation: u64,
) -> c_int {
    on_ring(table, |ring| rc_ring_unreserve(ring, reservation))
}

/// `rc_ring_record` on the table's ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_record(
    table: *const rc_table,
    reservation: u64,
    qpn: u32,
    psn: u32,
) -> c_int {
    on_ring(table, |ring| rc_ring_record(ring, reservation, qpn, psn))
}

/// `rc_ring_collect_expired` on the table's ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_collect_expired(
    table: *const rc_table,
    collected: *mut usize,
) -> c_int {
    on_ring(table, |ring| rc_ring_collect_expired(ring, collected))
}
