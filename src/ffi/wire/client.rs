//! The client's end: requests out, replies in.

use std::ffi::{c_int, c_void};

use super::{
    rc_wire_extras, rc_wire_header, rc_wire_header_fn, read_headers, write_extras, write_headers,
};
use crate::base::{Op, Psn, Qpn, Rkey};
use crate::device::Remote;
use crate::ffi::contract::{
    RC_READY_OK, rc_prepare_req, rc_prepare_resp, rc_ready_req, rc_ready_resp, rc_str_in,
};
use crate::ffi::pointers::{input, output, text_field};
use crate::ffi::status::guard;
use crate::wire::{
    CancelHeaders, FinalHeaders, PrepareHeaders, PreparedHeaders, ReadyHeaders, is_declined,
};

/// Writes the headers of a PREPARE, to be signed and posted to `/.hipobj-rc/prepare`. It refuses
/// what a gateway would. The principal is not sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_prepare(
    req: *const rc_prepare_req,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let req = input(req, "req")?;
        let request = PrepareHeaders {
            op: Op::new(req.op)?,
            target: req.target.bytes("target")?,
            offset: req.offset,
            size: req.size,
            psn: Psn::new(req.client_psn)?,
            cookie: req.cookie,
            token: req.client_token.bytes("client_token")?,
        };
        write_headers(add, ctx, |writer| request.write(writer))
    })
}

/// Writes the headers of a READY, to be signed and posted to `/.hipobj-rc/ready`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_ready(
    req: *const rc_ready_req,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let req = input(req, "req")?;
        let request = ReadyHeaders {
            session: req.session_id.bytes("session_id")?,
            cookie: req.cookie,
            qpn: Qpn::new(req.client_qpn)?,
            addr: req.client_mr_addr,
            rkey: Rkey(req.client_mr_rkey),
        };
        write_headers(add, ctx, |writer| request.write(writer))
    })
}

/// Writes the headers of a CANCEL, to be signed and posted to `/.hipobj-rc/cancel`. A reply of 200,
/// 204 or 404 means that the session is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_cancel(
    id: rc_str_in,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        write_headers(add, ctx, |writer| CancelHeaders { session: id.bytes("id")? }.write(writer))
    })
}

/// Sets `declined` to 1 if a reply is the gateway's decline, and otherwise to 0. It is the only
/// reply after which a client may fall back to plain HTTP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_decline(
    http_code: u16,
    headers: *const rc_wire_header,
    count: usize,
    declined: *mut c_int,
) -> c_int {
    guard(|| {
        let declined = output(declined, "declined")?;
        declined.write(is_declined(http_code, &read_headers(headers, count)?).into());
        Ok(())
    })
}

/// Reads the 200 that answers a PREPARE, for `rc_client_connect`. `extras` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_prepared(
    headers: *const rc_wire_header,
    count: usize,
    resp: *mut rc_prepare_resp,
    extras: *mut rc_wire_extras,
) -> c_int {
    guard(|| {
        let (resp, read) =
            (output(resp, "resp")?, PreparedHeaders::read(&read_headers(headers, count)?)?);
        write_extras(extras, read.capabilities, None)?;
        let staging = Remote { addr: read.addr, rkey: read.rkey };
        resp.write(rc_prepare_resp::new(read.session, &read.token, read.qpn, read.psn, staging));
        Ok(())
    })
}

/// Reads FINAL, the 200 or 204 that answers a READY, for `rc_client_finish`. `extras` may be NULL;
/// if it comes back with a checksum, pass that on too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_final(
    headers: *const rc_wire_header,
    count: usize,
    resp: *mut rc_ready_resp,
    extras: *mut rc_wire_extras,
) -> c_int {
    guard(|| {
        let (resp, read) =
            (output(resp, "resp")?, FinalHeaders::read(&read_headers(headers, count)?)?);
        write_extras(extras, read.capabilities, read.checksum)?;
        resp.write(rc_ready_resp {
            bytes_transferred: read.bytes,
            cookie_echo: read.cookie,
            outcome: RC_READY_OK,
            etag: text_field(read.etag),
            etag_len: read.etag.len() as u32,
            version_id: text_field(read.version_id),
            version_len: read.version_id.len() as u32,
        });
        Ok(())
    })
}
