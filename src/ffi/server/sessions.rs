//! Reading about sessions.

use std::ffi::{c_int, c_void};

use super::{rc_server, serve};
use crate::base::{Moment, Principal, error};
use crate::ffi::contract::*;
use crate::ffi::pointers::{Growable, output, text_field, write_growable};
use crate::ffi::status::guard;
use crate::server::Summary;
use crate::wire::Checksum;

/// All that PREPARE said of a session.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_session_details {
    /// sizeof(rc_session_details).
    pub struct_size: usize,
    /// The op and the target.
    pub info: rc_session_info_resp,
    /// Where in the object the session's bytes start.
    pub offset: u64,
    /// The session's size in bytes.
    pub size: u64,
    /// The tag in `rc_prepare_opts`.
    pub tag: u64,
}

// SAFETY: it starts with its size, and holds only integers.
unsafe impl Growable for rc_session_details {
    const FIRST_SIZE: usize = 2088;
}

fn info(session: Summary<'_>) -> rc_session_info_resp {
    let (target, target_len) = (text_field(session.target), session.target.len() as u32);
    rc_session_info_resp { target, target_len, op: session.op as u8 }
}

fn record(session: Summary<'_>) -> rc_session_snapshot {
    rc_session_snapshot {
        session_id: text_field(session.id.hex().as_bytes()),
        op: text_field(session.op.name().as_bytes()),
        target: text_field(session.target),
        target_len: session.target.len() as u32,
        state: session.state as u8 | if session.ending { RC_SNAPSHOT_REAP_PENDING } else { 0 },
        age_ms: Moment::now().since(session.born),
        staging_bytes: session.staged_bytes,
    }
}

/// A session's op and target. Refusals: RC_E_NO_SESSION; RC_E_SESSION if it is not `who`'s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_session_info(
    server: *mut rc_server,
    session_id: rc_str_in,
    who: rc_principal_id,
    out: *mut rc_session_info_resp,
) -> c_int {
    serve(server, |server| {
        let (out, id) = (output(out, "out")?, session_id.session_id()?);
        server.info(id, Principal(who.id), |session| _ = out.write(info(session)))
    })
}

/// `rc_session_info` with the size, offset and tag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_session_info_ex(
    server: *mut rc_server,
    session_id: rc_str_in,
    who: rc_principal_id,
    out: *mut rc_session_details,
) -> c_int {
    serve(server, |server| {
        write_growable(out, "out", || {
            server.info(session_id.session_id()?, Principal(who.id), |session| {
                let Summary { offset, size, tag, .. } = session;
                rc_session_details { struct_size: 0, info: info(session), offset, size, tag }
            })
        })
    })
}

/// Calls `each` once for each session, on this thread, before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_sessions_snapshot(
    server: *mut rc_server,
    each: rc_snapshot_cb,
    ctx: *mut c_void,
) -> c_int {
    serve(server, |server| {
        let each = each.ok_or_else(|| error!(Arg, "the callback is null"))?;
        server.snapshot(record).for_each(|record| each(&record, ctx));
        Ok(())
    })
}

/// The CRC-64/NVME of a session's bytes, computed on this thread. RC_E_STATE until a GET is staged
/// or a PUT has arrived. RC_E_ARG for a GET from device memory: send its FINAL with no checksum.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_session_checksum(
    server: *mut rc_server,
    session_id: rc_str_in,
    out: *mut u64,
) -> c_int {
    serve(server, |server| {
        let (out, id) = (output(out, "out")?, session_id.session_id()?);
        // SAFETY: a PUT is sealed, and the caller leaves a GET's bytes alone.
        out.write(server.checksum_with(id, |area, offset, len, sum| unsafe {
            area.add_to_checksum_in_place(offset, len, sum)
        })?);
        Ok(())
    })
}

/// The CRC-64/NVME of two parts end to end, from each part's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_checksum_combine(
    first: u64,
    second: u64,
    second_len: u64,
    out: *mut u64,
) -> c_int {
    guard(|| {
        output(out, "out").map(|out| _ = out.write(Checksum::combine(first, second, second_len)))
    })
}
