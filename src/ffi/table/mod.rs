//! `rc_table`: the handle, and the calls that add, visit and list sessions.

pub mod ring;
pub mod session;
pub mod steps;

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use self::session::{CallerFields, rc_table_session, rc_table_status};
use crate::base::{Result, SessionId, bail, error};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::{
    Growable, free_handle, input, new_handle, output, read_growable, text_field,
};
use crate::ffi::ring::{rc_clock_fn, rc_ring, rc_ring_opts};
use crate::ffi::status::guard;
use crate::session::{Session, Table};

/// A table's settings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_table_opts {
    /// `sizeof` this struct.
    pub struct_size: usize,
    /// The clock of every deadline, and of the ring; NULL means `CLOCK_MONOTONIC_COARSE`.
    pub clock: rc_clock_fn,
    /// Passed to the clock for as long as the table or its ring lives.
    pub clock_ctx: *mut c_void,
    /// The most records and reservations that its ring holds together; 0 means 8 million.
    pub ring_capacity: usize,
    /// How long a record in its ring lasts; 0 means 60 s.
    pub ring_lifetime_ms: u64,
}

// SAFETY: it is `repr(C)`, starts with its size, and is all defaults when zero.
unsafe impl Growable for rc_table_opts {
    const FIRST_SIZE: usize = 40;
}

/// Sees one session, under a lock, and may change `session`. The strings in it last until the
/// visitor returns; one that you put there must last until `rc_table_with_session` does. Keep it
/// brief. Any `rc_table_*` call from inside it is refused with `RC_E_STATE`.
pub type rc_table_visit_fn = Option<
    unsafe extern "C" fn(
        ctx: *mut c_void,
        status: *const rc_table_status,
        session: *mut rc_table_session,
    ),
>;

/// Is given a session's id, on the calling thread and under no lock. It may call the table.
pub type rc_table_id_fn = Option<unsafe extern "C" fn(ctx: *mut c_void, id: *const c_char)>;

/// The sessions of a gateway that has its own verbs code, and their retired ring.
///
/// An id is 32 hex digits of either case; anything else gives `RC_E_ARG`, and an id that is not in
/// the table `RC_E_NO_SESSION`. A call that needs one state gives `RC_E_STALE` if the session is
/// Reaping, and `RC_E_STATE` if it is in another. A refused call changes nothing, unless its
/// comment says so.
pub struct rc_table {
    sessions: Table<CallerFields>,
    ring: rc_ring,
}

thread_local! {
    /// Whether this thread is inside a visitor, of any table: two could deadlock each other.
    static VISITING: Cell<bool> = const { Cell::new(false) };
}

fn check_not_visiting() -> Result<()> {
    if VISITING.get() {
        bail!(State, "a visitor must not call a table; make the call after it has returned");
    }
    Ok(())
}

/// The table, for a call that is not made by a visitor.
unsafe fn checked_table<'a>(table: *const rc_table) -> Result<&'a rc_table> {
    check_not_visiting()?;
    input(table, "table")
}

#[inline(always)]
unsafe fn parse_id(id: rc_str_in) -> Result<SessionId> {
    SessionId::parse(id.bytes("id")?).ok_or_else(|| error!(Arg, "id is not 32 hex digits"))
}

impl rc_table {
    unsafe fn with<R>(
        &self,
        id: rc_str_in,
        action: impl FnOnce(&mut Session<CallerFields>) -> Result<R>,
    ) -> Result<R> {
        self.sessions.try_with(parse_id(id)?, action)
    }
}

unsafe fn call_for_each(ids: Vec<SessionId>, each: rc_table_id_fn, ctx: *mut c_void) {
    if let Some(each) = each {
        for id in ids {
            each(ctx, text_field::<33>(id.hex().as_bytes()).as_ptr());
        }
    }
}

/// Makes an empty table. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_create(
    opts: *const rc_table_opts,
    out: *mut *mut rc_table,
) -> c_int {
    guard(|| {
        check_not_visiting()?;
        let opts = read_growable(opts, "opts")?;
        let ring = rc_ring::new(rc_ring_opts {
            struct_size: 0,
            capacity: opts.ring_capacity,
            lifetime_ms: opts.ring_lifetime_ms,
            clock: opts.clock,
            clock_ctx: opts.clock_ctx,
        });
        new_handle(out, || Ok(rc_table { sessions: Table::new(), ring }))
    })
}

/// Frees the table and forgets its sessions; their transport objects stay yours. No call on it
/// may be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_destroy(table: *mut rc_table) {
    guard(|| {
        check_not_visiting()?;
        free_handle(table);
        Ok(())
    });
}

/// Reads the table's clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_now(table: *const rc_table, now_ms: *mut u64) -> c_int {
    guard(|| {
        output(now_ms, "now_ms")?.write(checked_table(table)?.ring.now().0);
        Ok(())
    })
}

/// Adds a Prepared session with one I/O reference, which is yours. `RC_E_DOUBLE`: the id is taken.
/// `RC_E_TRUNC`: a string is longer than `RC_TABLE_MAX_STRING`, and nothing is added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_insert(
    table: *const rc_table,
    id: rc_str_in,
    session: *const rc_table_session,
) -> c_int {
    guard(|| {
        let (table, id) = (checked_table(table)?, parse_id(id)?);
        // `read_growable` would take NULL for all defaults.
        input(session.cast::<usize>(), "session")?;
        table.sessions.insert(id, read_growable(session, "session")?.to_session()?)
    })
}

/// Runs `visit` on a session, atomically. If it leaves a field out of range, none of its changes
/// are kept: the call gives `RC_E_TRUNC` for a string over `RC_TABLE_MAX_STRING`, or else
/// `RC_E_ARG`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_with_session(
    table: *const rc_table,
    id: rc_str_in,
    visit: rc_table_visit_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let (table, id) = (checked_table(table)?, parse_id(id)?);
        let visit = visit.ok_or_else(|| error!(Arg, "visit is null"))?;
        table.sessions.try_with(id, |session| {
            let mut fields = rc_table_session::of(session);
            VISITING.set(true);
            visit(ctx, &rc_table_status::of(id, session), &mut fields);
            VISITING.set(false);
            session.set_fields(fields.to_session()?);
            Ok(())
        })
    })
}

/// Counts the sessions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_size(table: *const rc_table, size: *mut usize) -> c_int {
    guard(|| {
        output(size, "size")?.write(checked_table(table)?.sessions.len());
        Ok(())
    })
}

/// Copies the ids, then calls `each` with them one by one, in no order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_ids(
    table: *const rc_table,
    each: rc_table_id_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        each.ok_or_else(|| error!(Arg, "each is null"))?;
        call_for_each(checked_table(table)?.sessions.ids(), each, ctx);
        Ok(())
    })
}

/// The reaper's pass, which costs only as much as what is due. It sends to Reaping each Prepared
/// or Transferring session at its client deadline, and each Publishing one at its send deadline.
/// An overdue publisher also loses its I/O reference, if that has been the only one since
/// publishing began, and its own release will then fail. A Completing session never expires.
///
/// Then it calls `each`, which may be NULL, for every session that it dealt with. It gives the
/// earliest deadline left, or `RC_NEVER`; a later call can set an earlier one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_table_expire(
    table: *const rc_table,
    each: rc_table_id_fn,
    ctx: *mut c_void,
    next_deadline_ms: *mut u64,
) -> c_int {
    guard(|| {
        let (table, next) = (checked_table(table)?, output(next_deadline_ms, "next_deadline_ms")?);
        let mut due = Vec::new();
        next.write(table.sessions.expire(table.ring.now(), |id, _| due.push(id)).0);
        call_for_each(due, each, ctx);
        Ok(())
    })
}
