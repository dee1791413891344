//! `rc_client_token`: the client's end of a token transfer.

use std::ffi::{c_int, c_void};

use super::client::rc_client;
use super::pointers::{free_handle, input, new_handle, output};
use super::status::guard;
use super::wire::{rc_wire_header, rc_wire_header_fn, read_header_list, write_headers};
use crate::base::{Mutex, Op};
use crate::client::ClientToken;
use crate::wire::{TokenWire, write_token_request};

/// Bytes of a client's region that a gateway can reach, for one S3 request.
pub struct rc_client_token(Mutex<ClientToken>);

/// Lets whoever has the token write (for a GET) or read (for a PUT) `size` bytes at
/// `region_offset`, and nothing else, until it is finished or destroyed. `wire` is an `RC_TOKEN_*`
/// value. It registers those bytes, so it can block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_expose(
    client: *mut rc_client,
    wire: u32,
    op: u8,
    region_offset: u64,
    size: u64,
    out: *mut *mut rc_client_token,
) -> c_int {
    guard(|| {
        let (client, wire, op) = (input(client, "client")?, TokenWire::new(wire)?, Op::new(op)?);
        new_handle(out, || {
            Ok(rc_client_token(Mutex::new(client.0.expose(wire, op, region_offset, size)?)))
        })
    })
}

/// Writes the header that carries the token. Sign it, and send the request with no body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_token_write(
    token: *mut rc_client_token,
    add: rc_wire_header_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| {
        let token = *input(token, "token")?.0.lock().token();
        write_headers(add, ctx, |writer| {
            write_token_request(&token, writer);
            Ok(())
        })
    })
}

/// Takes the bytes back, and reads the reply, whose HTTP status is `code`. After RC_OK, `bytes` is
/// how many moved; only a DC GET may move fewer than were exposed. RC_E_DECLINED means that the
/// gateway wants plain HTTP; a GET's 2xx reply then has the object as its body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_token_finish(
    token: *mut rc_client_token,
    code: u16,
    headers: *const rc_wire_header,
    count: usize,
    bytes: *mut u64,
) -> c_int {
    guard(|| {
        let (token, bytes) = (input(token, "token")?, output(bytes, "bytes")?);
        bytes.write(token.0.lock().finish(code, &read_header_list(headers, count)?)?);
        Ok(())
    })
}

/// Frees a token, first taking its bytes back if it has not been finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_token_destroy(token: *mut rc_client_token) {
    free_handle(token);
}
