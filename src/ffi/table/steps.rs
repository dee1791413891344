//! `rc_table`: the steps of a session's life.

use std::ffi::c_int;

use super::session::{CallerFields, rc_table_transport};
use super::{checked_table, parse_id, rc_table};
use crate::base::{Moment, Result};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::output;
use crate::ffi::status::guard;
use crate::session::Session;

/// Runs a step that needs the time.
unsafe fn step(
    table: *const rc_table,
    id: rc_str_in,
    action: impl FnOnce(&mut Session<CallerFields>, Moment) -> Result<()>,
) -> c_int {
    guard(|| {
        let table = checked_table(table)?;
        let now = table.ring.now();
        table.with(id, |session| action(session, now))
    })
}

/// Writes an output that may be null.
unsafe fn write_optional<T>(out: *mut T, value: T) -> Result<()> {
    if !out.is_null() {
        output(out, "output")?.write(value);
    }
    Ok(())
}

/// Moves a session from Prepared to Publishing, with a send deadline 5 s ahead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_publishing(table: *const rc_table, id: rc_str_in) -> c_int {
    step(table, id, Session::begin_publishing)
}

/// Moves a session from Publishing to Prepared and published, and clears its send deadline. The
/// client has `prepare_ms` to send READY: with 0 the session is due at once, and with `RC_NEVER`
/// it never is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_finish_publishing(
    table: *const rc_table,
    id: rc_str_in,
    prepare_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.finish_publishing(now, prepare_ms))
}

/// Moves a session from Prepared to Transferring, with `execute_ms` to finish: with 0 it is due at
/// once, and with `RC_NEVER` it never is. If its client deadline has passed, it goes to Reaping
/// instead and the call gives `RC_E_STALE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_transferring(
    table: *const rc_table,
    id: rc_str_in,
    execute_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.begin_transferring(now, execute_ms))
}

/// Checks a READY, begins transferring and takes an I/O reference for you, all atomically. The
/// session has `execute_ms` to finish: with 0 it is due at once, and with `RC_NEVER` it never is.
///
/// Refusals, in order: `RC_E_SESSION`, another owner; `RC_E_STATE`, it has had its READY or is not
/// published; `RC_E_STALE`, it is Reaping or late; `RC_E_SESSION`, another cookie, compared in
/// constant time. A READY whose only fault is being late also sends the session to Reaping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_claim_ready(
    table: *const rc_table,
    id: rc_str_in,
    owner: rc_str_in,
    cookie: u32,
    execute_ms: u64,
) -> c_int {
    step(table, id, |session, now| {
        session.claim_ready_and_io(owner.bytes("owner")?, cookie, now, execute_ms)
    })
}

/// Moves a session from Transferring to Completing, with a send deadline 5 s ahead. Your I/O
/// reference now belongs to completion, and expiry never drops it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_completing(table: *const rc_table, id: rc_str_in) -> c_int {
    step(table, id, Session::begin_completing)
}

/// Moves a session from Transferring back to Prepared, after a BUSY. The client has `prepare_ms` to
/// send READY again: with 0 the session is due at once, and with `RC_NEVER` it never is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_return_to_prepared(
    table: *const rc_table,
    id: rc_str_in,
    prepare_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.return_to_prepared(now, prepare_ms))
}

/// Moves a session from any state to Reaping. `changed`, which may be NULL, is 0 if it was Reaping
/// already, or else 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_to_reaping(
    table: *const rc_table,
    id: rc_str_in,
    changed: *mut c_int,
) -> c_int {
    guard(|| {
        let was_live = checked_table(table)?.with(id, |session| Ok(session.to_reaping()))?;
        write_optional(changed, was_live.into())
    })
}

/// Gives a session's `RC_STATE_*` value. An id that is not in the table reads as Reaping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_state_of(
    table: *const rc_table,
    id: rc_str_in,
    state: *mut u8,
) -> c_int {
    guard(|| {
        output(state, "state")?.write(checked_table(table)?.sessions.state_of(parse_id(id)?) as u8);
        Ok(())
    })
}

/// Sleeps while a session is Publishing, then gives its `RC_STATE_*` value. An id that is not in
/// the table reads as Reaping. `deadline_ms` is a time on the table's clock, not a duration: at
/// that time the call gives `RC_OK` and Publishing. So 0 does not wait, and `RC_NEVER` waits for
/// ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_await_not_publishing(
    table: *const rc_table,
    id: rc_str_in,
    deadline_ms: u64,
    state: *mut u8,
) -> c_int {
    guard(|| {
        let (table, id, state) = (checked_table(table)?, parse_id(id)?, output(state, "state")?);
        let next_sleep = || table.ring.next_sleep(Moment(deadline_ms));
        state.write(table.sessions.await_not_publishing(id, next_sleep) as u8);
        Ok(())
    })
}

/// Takes an I/O reference, which keeps the session from being destroyed. `RC_E_STALE`: a destroy
/// is under way already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_acquire_io(table: *const rc_table, id: rc_str_in) -> c_int {
    guard(|| checked_table(table)?.with(id, Session::acquire_io))
}

/// Returns an I/O reference. `left`, which may be NULL, is the new count. `RC_E_STATE`: it was 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_release_io(
    table: *const rc_table,
    id: rc_str_in,
    left: *mut u32,
) -> c_int {
    guard(|| write_optional(left, checked_table(table)?.with(id, Session::release_io)?))
}

/// Claims the sole right to destroy a session's objects, and gives those that remain in
/// `transport`, which may be NULL. Follow it with `rc_table_commit_destroy`. `RC_E_STATE`: it is
/// not Reaping, or has I/O references. `RC_E_DOUBLE`: another destroy is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_claim_destroy(
    table: *const rc_table,
    id: rc_str_in,
    transport: *mut rc_table_transport,
) -> c_int {
    guard(|| {
        checked_table(table)?.with(id, |session| {
            session.claim_destroy()?;
            write_optional(transport, session.payload.transport)
        })
    })
}

/// Ends a claimed destroy, and forgets each object that is gone; the device reference goes with
/// the QP. With no QP and no CQ left the session is erased, and its staging buffer may be freed.
/// Otherwise it is poisoned, to be claimed again. `erased`, which may be NULL, says which.
/// `RC_E_STATE`: no destroy is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_commit_destroy(
    table: *const rc_table,
    id: rc_str_in,
    qp_gone: c_int,
    cq_gone: c_int,
    erased: *mut c_int,
) -> c_int {
    guard(|| {
        let (table, id) = (checked_table(table)?, parse_id(id)?);
        write_optional(
            erased,
            table.sessions.commit_destroy(id, qp_gone != 0, cq_gone != 0)?.into(),
        )
    })
}

/// Erases a session in any state. `RC_E_STATE`: it has a QP or a CQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_erase(table: *const rc_table, id: rc_str_in) -> c_int {
    guard(|| checked_table(table)?.sessions.erase(parse_id(id)?))
}
