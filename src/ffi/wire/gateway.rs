//! The gateway's end: requests in, replies out.

use std::ffi::{c_char, c_int, c_void};

use super::{
    rc_wire_extras, rc_wire_header, rc_wire_header_fn, read_extras, read_headers, write_headers,
};
use crate::base::{Psn, Qpn, Rkey, SessionId, Status, bail, error};
use crate::ffi::contract::{
    RC_READY_BUSY, RC_READY_OK, rc_prepare_req, rc_prepare_resp, rc_principal_id, rc_ready_req,
    rc_ready_resp, rc_str_in,
};
use crate::ffi::pointers::{borrowed, counted, input, output};
use crate::ffi::status::{RC_OK, guard};
use crate::wire::{
    CancelHeaders, FinalHeaders, HttpError, PrepareHeaders, PreparedHeaders, ReadyHeaders,
    RequestKind, Token, write_decline, write_fallback,
};

/// An ordinary S3 request.
pub const RC_WIRE_PLAIN: c_int = 0;
/// PREPARE, a POST to `/.hipobj-rc/prepare`.
pub const RC_WIRE_PREPARE: c_int = 1;
/// READY, a POST to `/.hipobj-rc/ready`.
pub const RC_WIRE_READY: c_int = 2;
/// CANCEL, a POST to `/.hipobj-rc/cancel`.
pub const RC_WIRE_CANCEL: c_int = 3;
/// Another RDMA protocol or transport. `rc_wire_read_offer` says whether it is a token to serve. If
/// not, and unless `rc_wire_write_fallback` succeeds, answer 501 with `rc_wire_write_decline`, and
/// store nothing.
pub const RC_WIRE_DECLINE: c_int = 4;

/// Sorts a request into `RC_WIRE_PLAIN`, `PREPARE`, `READY`, `CANCEL` or `DECLINE`. Call it for
/// every request: a plain PUT that carries any vendor's token has an empty body, and must not be
/// stored. A HEAD that carries a token is plain. It gives RC_E_ARG if one of the protocol's headers
/// is repeated, or if a request under `/.hipobj-rc/` names the protocol but is none of the three.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_route(
    method: rc_str_in,
    path: rc_str_in,
    headers: *const rc_wire_header,
    count: usize,
    route: *mut c_int,
) -> c_int {
    guard(|| {
        let (route, headers) = (output(route, "route")?, read_headers(headers, count)?);
        route.write(
            RequestKind::of(method.bytes("method")?, path.bytes("path")?, &headers)? as c_int
        );
        Ok(())
    })
}

/// Reads a PREPARE from `who`, for `rc_prepare`. Its strings point into the headers' values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_prepare(
    headers: *const rc_wire_header,
    count: usize,
    who: rc_principal_id,
    req: *mut rc_prepare_req,
) -> c_int {
    guard(|| {
        let (req, read) =
            (output(req, "req")?, PrepareHeaders::read(&read_headers(headers, count)?)?);
        req.write(rc_prepare_req {
            principal: who,
            op: read.op as u8,
            target: borrowed(read.target),
            offset: read.offset,
            size: read.size,
            client_psn: read.psn.get(),
            cookie: read.cookie,
            client_token: borrowed(read.token),
        });
        Ok(())
    })
}

/// Reads a READY from `who`, for `rc_ready_transfer`. Its session id points into a header's value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_ready(
    headers: *const rc_wire_header,
    count: usize,
    who: rc_principal_id,
    req: *mut rc_ready_req,
) -> c_int {
    guard(|| {
        let (req, read) =
            (output(req, "req")?, ReadyHeaders::read(&read_headers(headers, count)?)?);
        req.write(rc_ready_req {
            principal: who,
            session_id: borrowed(read.session),
            cookie: read.cookie,
            client_qpn: read.qpn.get(),
            client_mr_addr: read.addr,
            client_mr_rkey: read.rkey.0,
        });
        Ok(())
    })
}

/// Reads a CANCEL, for `rc_cancel`. The id points into a header's value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_cancel(
    headers: *const rc_wire_header,
    count: usize,
    id: *mut rc_str_in,
) -> c_int {
    guard(|| {
        output(id, "id")?
            .write(borrowed(CancelHeaders::read(&read_headers(headers, count)?)?.session));
        Ok(())
    })
}

/// Writes the headers of the 200 that answers a PREPARE. `extras` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_prepared(
    resp: *const rc_prepare_resp,
    extras: *const rc_wire_extras,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let resp = input(resp, "resp")?;
        let session = SessionId::parse(counted(&resp.session_id, resp.session_len, "session_len")?);
        let token = Token::parse(counted(&resp.reply_token, resp.reply_len, "reply_len")?)?;
        let reply = PreparedHeaders {
            session: session.ok_or_else(|| error!(Arg, "session_id is not 32 hex digits"))?,
            token: token.ok_or_else(|| error!(Arg, "reply_token is empty"))?,
            qpn: Qpn::new(resp.server_qpn)?,
            psn: Psn::new(resp.server_psn)?,
            addr: resp.staging_addr,
            rkey: Rkey(resp.staging_rkey),
            capabilities: read_extras(extras)?.0,
        };
        write_headers(add, ctx, |writer| {
            reply.write(writer);
            Ok(())
        })
    })
}

/// Writes the headers of FINAL, the 200 that answers a READY. `extras` may be NULL. For a PUT,
/// first put the stored etag and version in `resp`. Their bytes outside printable ASCII are sent as
/// %XX. The outcome `RC_READY_BUSY` gives `RC_E_STATE`, whose 409 lets the client try again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_final(
    resp: *const rc_ready_resp,
    extras: *const rc_wire_extras,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let (resp, (capabilities, checksum)) = (input(resp, "resp")?, read_extras(extras)?);
        match resp.outcome {
            RC_READY_OK => {}
            RC_READY_BUSY => bail!(State, "the client did not take the write; send READY again"),
            outcome => bail!(Wire, "the transfer failed with outcome {outcome}"),
        }
        let reply = FinalHeaders {
            cookie: resp.cookie_echo,
            bytes: resp.bytes_transferred,
            etag: counted(&resp.etag, resp.etag_len, "etag_len")?,
            version_id: counted(&resp.version_id, resp.version_len, "version_len")?,
            checksum,
            capabilities,
        };
        write_headers(add, ctx, |writer| reply.write(writer))
    })
}

/// Writes the headers of the 200 that answers a CANCEL, or of a failure on any of the three routes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_protocol(add: rc_wire_header_fn, ctx: *mut c_void) -> c_int {
    guard(|| {
        write_headers(add, ctx, |writer| {
            writer.protocol();
            Ok(())
        })
    })
}

/// Writes the headers of the 501 that sends a client to plain HTTP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_decline(add: rc_wire_header_fn, ctx: *mut c_void) -> c_int {
    guard(|| {
        write_headers(add, ctx, |writer| {
            write_decline(writer);
            Ok(())
        })
    })
}

/// For a declined request: if it is a GET whose client can take the object over HTTP, writes the
/// header that says so, and you serve it as plain S3. Otherwise it gives RC_E_STATE and writes
/// nothing. The first four arguments are those of `rc_wire_route`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_fallback(
    method: rc_str_in,
    path: rc_str_in,
    headers: *const rc_wire_header,
    count: usize,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let (method, path) = (method.bytes("method")?, path.bytes("path")?);
        let headers = read_headers(headers, count)?;
        write_headers(add, ctx, |writer| write_fallback(method, path, &headers, writer))
    })
}

/// The HTTP status code for one of our status codes: 200 for `RC_OK`, and 500 for an unknown one.
#[unsafe(no_mangle)]
pub extern "C" fn rc_wire_http_code(status: c_int) -> u16 {
    status_of(status).map_or(200, |status| HttpError::from(status).code)
}

/// The `Code` of the S3 error document for one of our status codes; "" for `RC_OK`. It is static.
#[unsafe(no_mangle)]
pub extern "C" fn rc_wire_error_name(status: c_int) -> *const c_char {
    status_of(status).map_or(c"", |status| HttpError::from(status).name).as_ptr()
}

/// `None` for success. A code that we do not know counts as our own failure.
pub(super) fn status_of(code: c_int) -> Option<Status> {
    use Status::*;
    let known =
        [Arg, State, Session, Stale, NoSession, Double, Wire, Short, Trunc, Limit, Declined];
    let status = known.into_iter().find(|&status| status as c_int == code);
    (code != RC_OK).then(|| status.unwrap_or(Internal))
}
