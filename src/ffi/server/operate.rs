//! Cancelling, draining, limiting and warming.

use std::ffi::c_int;

use super::{apply, rc_server, serve, unless_zero};
use crate::base::{Op, Principal};
use crate::ffi::contract::{rc_principal_id, rc_str_in};
use crate::ffi::pointers::{Growable, output, read_growable};
use crate::memory::Usage;
use crate::server::Reason;

/// One principal's limits, in place of the server's `max_user_*` options and with their meanings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_principal_limits {
    /// sizeof(rc_principal_limits).
    pub struct_size: usize,
    /// Sessions at once; 0 refuses everything.
    pub max_sessions: u32,
    /// Queue pairs at once; 0 means no limit.
    pub max_qps: u32,
    /// Staged bytes at once; 0 refuses whatever is staged.
    pub max_staging_bytes: u64,
}

// SAFETY: it starts with its size, and holds only integers.
unsafe impl Growable for rc_principal_limits {
    const FIRST_SIZE: usize = 24;
}

unsafe fn tell(count: usize, out: *mut u32) {
    if !out.is_null() {
        out.write(count.try_into().unwrap_or(u32::MAX));
    }
}

/// Ends a session and stops its transfer. Refusals: RC_E_NO_SESSION; RC_E_SESSION if it is not
/// `who`'s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_cancel(
    server: *mut rc_server,
    session_id: rc_str_in,
    who: rc_principal_id,
) -> c_int {
    serve(server, |server| server.cancel(session_id.session_id()?, Principal(who.id)))
}

/// Ends every session and token transfer. New ones are still accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_cancel_all(server: *mut rc_server) {
    apply(server, |server| _ = server.end_all(Reason::Cancelled));
}

/// Ends every session and token transfer of `who`'s. `cancelled`, which may be NULL, gets their
/// number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_cancel_principal(
    server: *mut rc_server,
    who: rc_principal_id,
    cancelled: *mut u32,
) -> c_int {
    apply(server, |server| tell(server.cancel_principal(Principal(who.id)), cancelled))
}

/// Gives `who` limits of its own, or the common ones again if `limits` is NULL. Its open sessions
/// go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_set_limits(
    server: *mut rc_server,
    who: rc_principal_id,
    limits: *const rc_principal_limits,
) -> c_int {
    serve(server, |server| {
        let limits = (!limits.is_null()).then(|| read_growable(limits, "limits")).transpose()?;
        let limits = limits.map(|it| Usage {
            sessions: it.max_sessions,
            qps: unless_zero(it.max_qps, u32::MAX),
            bytes: it.max_staging_bytes,
        });
        server.set_limits(Principal(who.id), limits);
        Ok(())
    })
}

/// The largest size that `rc_prepare` could ever admit for `who` under the present quotas, or 0 if
/// they admit nothing. Answer RC_E_LIMIT for a larger size with HTTP 413, as a retry cannot help.
/// It does not apply to a GET that has a source or is streamed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_size_limit(
    server: *mut rc_server,
    who: rc_principal_id,
    bytes: *mut u64,
) -> c_int {
    serve(server, |server| {
        output(bytes, "bytes")?.write(server.size_limit(Principal(who.id)));
        Ok(())
    })
}

/// Keeps `count` staging buffers on each port for sessions of this `op` and `size`, so that the
/// first ones wait for no registration. It blocks while it makes them. For `rc_token_borrow` and
/// streamed GETs, pass `RC_OP_GET` and the size that you borrow, even for a token's PUT.
///
/// A size is rounded up to whole pages and to 1, 1.25, 1.5 or 1.75 times a power of two, and serves
/// only requests that round to the same. A later call for it replaces the count; 0 frees them. The
/// buffers count against max_staging_bytes. They are the last to be evicted, and are made again
/// when there is room. RC_E_LIMIT means that they would take over 15/16 of that limit, or that
/// there would be over pool_size for PUTs. After any failure the earlier count stands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_warm(
    server: *mut rc_server,
    op: u8,
    size: u64,
    count: u32,
) -> c_int {
    serve(server, |server| server.warm(Op::new(op)?, size, count))
}

/// Sets whether the server takes new work. While `accepting` is 0, PREPARE and new token transfers
/// give RC_E_LIMIT, and those that are open go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_set_accepting(
    server: *mut rc_server,
    accepting: c_int,
) -> c_int {
    apply(server, |server| server.set_accepting(accepting != 0))
}

/// Stops accepting, and blocks for up to `timeout_ms` (0 does not wait; UINT64_MAX waits for ever)
/// while sessions and token transfers end by themselves. Then it ends the rest; `cancelled`, which
/// may be NULL, gets their number. An event loop instead calls `rc_server_set_accepting`, and this
/// with a timeout of 0 when its own deadline comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_drain(
    server: *mut rc_server,
    timeout_ms: u64,
    cancelled: *mut u32,
) -> c_int {
    apply(server, |server| tell(server.drain(timeout_ms), cancelled))
}
