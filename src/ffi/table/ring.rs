//! `rc_table`: calls on its ring.

use std::ffi::c_int;

use super::{checked_table, rc_table};
use crate::ffi::pointers::new_handle;
use crate::ffi::ring::{rc_ring, rc_ring_collect_expired, rc_ring_record};
use crate::ffi::ring::{rc_ring_reserve, rc_ring_unreserve};
use crate::ffi::status::guard;

unsafe fn on_ring(table: *const rc_table, call: impl FnOnce(&rc_ring) -> c_int) -> c_int {
    match checked_table(table) {
        Ok(table) => call(&table.ring),
        Err(refusal) => guard(|| Err(refusal)),
    }
}

/// Makes a handle to the table's own ring, for all of `rc_ring_*`. Pass it to `rc_ring_destroy`,
/// before or after the table is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring(table: *const rc_table, out: *mut *mut rc_ring) -> c_int {
    guard(|| new_handle(out, || Ok(checked_table(table)?.ring.clone())))
}

/// Takes a slot in the table's ring before a QP is used, so that recording at its teardown cannot
/// fail. Spend the reservation once, on a record or on `rc_table_ring_unreserve`. It is never 0:
/// a full ring gives 0, and `RC_E_LIMIT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_reserve(
    table: *const rc_table,
    reservation: *mut u64,
) -> c_int {
    on_ring(table, |ring| rc_ring_reserve(ring, reservation))
}

/// Gives a slot back unused to the table's ring. `RC_E_STALE`: the reservation is unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_unreserve(
    table: *const rc_table,
    reservation: u64,
) -> c_int {
    on_ring(table, |ring| rc_ring_unreserve(ring, reservation))
}

/// Spends a reservation to remember in the table's ring that a QP used one PSN. `RC_E_STALE`: the
/// reservation is unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_record(
    table: *const rc_table,
    reservation: u64,
    qpn: u32,
    psn: u32,
) -> c_int {
    on_ring(table, |ring| rc_ring_record(ring, reservation, qpn, psn))
}

/// Frees the expired records of the table's ring, and counts them. Call it now and then: nothing
/// else gives their memory back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ring_collect_expired(
    table: *const rc_table,
    collected: *mut usize,
) -> c_int {
    on_ring(table, |ring| rc_ring_collect_expired(ring, collected))
}
