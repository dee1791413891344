//! The HTTP side of token transfers, for both ends.

use std::ffi::{c_char, c_int, c_void};

use super::gateway::status_of;
use super::{rc_wire_header, rc_wire_header_fn, read_header_list, write_headers};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::{Growable, borrowed, write_growable};
use crate::ffi::status::guard;
use crate::wire::{HttpError, TokenOffer, TokenReply, TokenWire};

/// A request whose bytes are to move through a token.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_offer {
    /// sizeof(rc_wire_offer).
    pub struct_size: usize,
    /// `RC_TOKEN_V3` or `RC_TOKEN_DC`.
    pub wire: u32,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
    /// The name of the token's header, in lower case. Refuse the request unless it is signed.
    pub header: *const c_char,
    /// The token, for `rc_token_req`. It points into the header's value.
    pub token: rc_str_in,
    /// The length of the client's buffer, which is a PUT's size.
    pub buffer_len: u64,
}

// SAFETY: it starts with its size, and zeros are valid for every field.
unsafe impl Growable for rc_wire_offer {
    const FIRST_SIZE: usize = 48;
}

/// For a request that `rc_wire_route` declined: reads its token, if that is one to serve. `path`
/// must have its query. RC_E_DECLINED means that the decline stands. RC_E_ARG is for a token that
/// is malformed, empty or repeated, and for a PUT that also has a body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_offer(
    method: rc_str_in,
    path: rc_str_in,
    headers: *const rc_wire_header,
    count: usize,
    out: *mut rc_wire_offer,
) -> c_int {
    guard(|| {
        write_growable(out, "out", || {
            let headers = read_header_list(headers, count)?;
            let offer = TokenOffer::read(method.bytes("method")?, path.bytes("path")?, &headers)?;
            Ok(rc_wire_offer {
                struct_size: 0,
                wire: offer.token.wire() as u32,
                op: offer.op as u8,
                header: offer.header.as_ptr(),
                token: borrowed(offer.text),
                buffer_len: offer.token.len,
            })
        })
    })
}

/// Writes the headers that tell a client of `wire` that `bytes` have moved. `code` is the reply's
/// HTTP status: 200, or 206 for a range. The reply has no body, and a failure has none of these.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_token_reply(
    wire: u32,
    code: u16,
    bytes: u64,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        write_headers(add, ctx, |writer| {
            TokenReply { code, bytes }.write(TokenWire::new(wire)?, writer)
        })
    })
}

/// The HTTP status code for a status of `rc_wire_read_offer` or an `rc_token_*` call: 200 for
/// RC_OK, and 501 for RC_E_DECLINED, which also takes the headers of `rc_wire_write_decline`.
#[unsafe(no_mangle)]
pub extern "C" fn rc_wire_token_http_code(status: c_int) -> u16 {
    status_of(status).map_or(200, |status| HttpError::of_token(status).code)
}

/// The `Code` of the S3 error document for a status of `rc_wire_read_offer` or an `rc_token_*`
/// call; "" for RC_OK. It is static.
#[unsafe(no_mangle)]
pub extern "C" fn rc_wire_token_error_name(status: c_int) -> *const c_char {
    status_of(status).map_or(c"", |status| HttpError::of_token(status).name).as_ptr()
}
