//! `rc_table`: the steps of a session's life.

use std::ffi::c_int;
use std::ptr;
use std::time::Duration;

use super::session::{Payload, rc_table_transport};
use super::{enter, no_session, parse_id, rc_table};
use crate::base::{Moment, Result, bail};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::output;
use crate::ffi::status::guard;
use crate::session::Session;

/// How often a waiter reads a clock of the caller's, which can jump at any time.
const CLOCK_POLL_MS: u64 = 5;

/// Runs a step that needs the time.
#[inline(always)]
unsafe fn step(
    table: *const rc_table,
    id: rc_str_in,
    action: impl FnOnce(&mut Session<Payload>, Moment) -> Result<()>,
) -> c_int {
    guard(|| {
        let table = enter(table)?;
        let now = table.ring.now();
        table.with(id, |session| action(session, now))
    })
}

/// Writes an output that may be null.
#[inline(always)]
unsafe fn offer<T>(out: *mut T, value: T) -> Result<()> {
    if !out.is_null() {
        output(out, "output")?.write(value);
    }
    Ok(())
}

/// Prepared to Publishing, with a send deadline 5 s ahead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_publishing(table: *const rc_table, id: rc_str_in) -> c_int {
    step(table, id, Session::begin_publishing)
}

/// Publishing to Prepared and published. The client deadline is set `prepare_ms` ahead (never,
/// for `RC_NEVER`), and the send deadline is cleared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_finish_publishing(
    table: *const rc_table,
    id: rc_str_in,
    prepare_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.finish_publishing(now, prepare_ms))
}

/// Prepared to Transferring, with a client deadline `execute_ms` ahead. If the old deadline has
/// passed, the session goes to Reaping instead and the call gives `RC_E_STALE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_transferring(
    table: *const rc_table,
    id: rc_str_in,
    execute_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.begin_transferring(now, execute_ms))
}

/// Checks a READY, begins transferring and takes an I/O reference for you, all atomically.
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
        session.claim_ready(owner.bytes("owner")?, cookie, now, execute_ms)?;
        session.acquire_io()
    })
}

/// Transferring to Completing, with a send deadline 5 s ahead. Your I/O reference now belongs to
/// completion, and expiry never drops it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_begin_completing(table: *const rc_table, id: rc_str_in) -> c_int {
    step(table, id, Session::begin_completing)
}

/// Transferring to Prepared, after a BUSY, with a client deadline `prepare_ms` ahead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_return_to_prepared(
    table: *const rc_table,
    id: rc_str_in,
    prepare_ms: u64,
) -> c_int {
    step(table, id, |session, now| session.return_to_prepared(now, prepare_ms))
}

/// Any state to Reaping. `changed`, which may be NULL, is 0 if it was Reaping already, or else 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_to_reaping(
    table: *const rc_table,
    id: rc_str_in,
    changed: *mut c_int,
) -> c_int {
    guard(|| offer(changed, enter(table)?.with(id, |session| Ok(session.to_reaping()))?.into()))
}

/// Gives an `RC_STATE_*` value. An id that is not in the table reads as Reaping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_state_of(
    table: *const rc_table,
    id: rc_str_in,
    state: *mut u8,
) -> c_int {
    guard(|| {
        output(state, "state")?.write(enter(table)?.sessions.state_of(parse_id(id)?) as u8);
        Ok(())
    })
}

/// Like `rc_table_state_of`, but sleeps while the session is Publishing. At `deadline_ms` on the
/// table's clock it gives `RC_OK` and that state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_await_not_publishing(
    table: *const rc_table,
    id: rc_str_in,
    deadline_ms: u64,
    state: *mut u8,
) -> c_int {
    guard(|| {
        let (table, id, state) = (enter(table)?, parse_id(id)?, output(state, "state")?);
        let longest = if table.ring.clock.is_some() { CLOCK_POLL_MS } else { u64::MAX };
        let left = || Moment(deadline_ms).since(table.ring.now()).min(longest);
        state
            .write(table.sessions.await_not_publishing(id, || Duration::from_millis(left())) as u8);
        Ok(())
    })
}

/// Takes an I/O reference, which keeps the session from being destroyed. `RC_E_STALE`: a destroy
/// is under way already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_acquire_io(table: *const rc_table, id: rc_str_in) -> c_int {
    guard(|| enter(table)?.with(id, Session::acquire_io))
}

/// Returns an I/O reference. `left`, which may be NULL, is the new count. `RC_E_STATE`: it was 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_release_io(
    table: *const rc_table,
    id: rc_str_in,
    left: *mut u32,
) -> c_int {
    guard(|| offer(left, enter(table)?.with(id, Session::release_io)?))
}

/// Makes you the only one to destroy a session's objects, and gives those that remain in
/// `transport`, which may be NULL. Follow it with `rc_table_commit_destroy`. `RC_E_STATE`: it is
/// not Reaping, or has I/O references. `RC_E_DOUBLE`: another destroy is under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_claim_destroy(
    table: *const rc_table,
    id: rc_str_in,
    transport: *mut rc_table_transport,
) -> c_int {
    guard(|| {
        enter(table)?.with(id, |session| {
            session.claim_destroy()?;
            offer(transport, session.payload.transport)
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
        let gone = erase_if(table, id, |session| {
            session.commit_destroy()?;
            let transport = &mut session.payload.transport;
            if qp_gone != 0 {
                (transport.qp, transport.device) = (ptr::null_mut(), ptr::null_mut());
            }
            if cq_gone != 0 {
                transport.cq = ptr::null_mut();
            }
            Ok(!transport.has_queues())
        })?;
        offer(erased, gone.into())
    })
}

/// Erases a session in any state. `RC_E_STATE`: it has a QP or a CQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_erase(table: *const rc_table, id: rc_str_in) -> c_int {
    guard(|| {
        erase_if(table, id, |session| {
            if session.payload.transport.has_queues() {
                bail!(State, "the session still has a QP or a CQ; claim and commit its destroy");
            }
            Ok(true)
        })
        .map(drop)
    })
}

#[inline(always)]
unsafe fn erase_if(
    table: *const rc_table,
    id: rc_str_in,
    decide: impl FnOnce(&mut Session<Payload>) -> Result<bool>,
) -> Result<bool> {
    let (table, id) = (enter(table)?, parse_id(id)?);
    let outcome = table.sessions.remove_if(id, |session| {
        let decision = decide(session);
        let erase = matches!(decision, Ok(true));
        (decision, erase)
    });
    outcome.ok_or_else(|| no_session(id))?.0
}
