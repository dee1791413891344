//! `rc_token_transfer`: the gateway reads or writes the buffer that a client's token names.

pub mod server;

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use smallvec::SmallVec;

use super::contract::{rc_principal_id, rc_str_in};
use super::event::Detail;
use super::pointers::{
    Growable, free_handle, held, input, inputs, new_handle, output, read_growable, write_held,
};
use super::queue::{Delivery, rc_queue};
use super::region::{rc_range, rc_region};
use super::server::{rc_server, serve};
use super::status::guard;
use crate::base::{Op, Principal, Result, bail};
use crate::token::{LocalMemory, TokenRequest, TokenTransfer, Wait, Window, parse_http_peer};
use crate::wire::MemoryToken;

/// hipObject's hipobj-rc-v3: the gateway dials the client through RDMA CM.
pub const RC_TOKEN_V3: u32 = 1;
/// NVIDIA's cuObject, on the DC transport of mlx5 cards.
pub const RC_TOKEN_DC: u32 = 2;

/// The most windows in one call.
pub const RC_MAX_WINDOWS: usize = 65536;

/// One GET or PUT whose client sent a token. Its calls end in the order in which they were made.
///
/// Each call has a form that blocks, and a `_start` form that never does. The `_start` form returns
/// a refusal at once, with no event; after RC_OK, one RC_EVENT_TOKEN with `tag` arrives on `queue`.
/// One that finishes a transfer of up to 64 KiB may poll for 50 us, if the queue is empty and the
/// port has no other transfer.
///
/// RC_E_WIRE means that the client could not be reached, failed a window or kept one waiting too
/// long, and RC_E_STALE that the transfer was cancelled or drained. Either comes only when it has
/// stopped, so no more bytes move and every window's memory is free. Later calls give the same.
pub struct rc_token_transfer(TokenTransfer);

/// An S3 request that carries a token.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_token_req {
    /// sizeof(rc_token_req).
    pub struct_size: usize,
    /// Who is charged for the transfer.
    pub principal: rc_principal_id,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
    /// Either wire's token, as it was sent.
    pub token: rc_str_in,
    /// The IP address that the HTTP request came from, with or without its port. The token must
    /// name that address, or one that the token_networks setting allows.
    pub http_peer: rc_str_in,
    /// The bytes in a GET's object or range. For a PUT, 0 or the length in the token.
    pub size: u64,
    /// How long the client may keep a dial or a window waiting; 0 takes the server's t_exec_ms.
    /// Time in which you have no window under way does not count.
    pub timeout_ms: u64,
}

// SAFETY: it starts with its size, and zeros are valid for every field.
unsafe impl Growable for rc_token_req {
    const FIRST_SIZE: usize = 96;
}

/// Bytes to write to the client's buffer (GET) or to read from it (PUT).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_window {
    /// Where in the client's buffer they start. A range's first byte is at 0.
    pub offset: u64,
    /// How many bytes.
    pub len: u64,
    /// The region that holds them at your end, or NULL if they are staged.
    pub region: *mut rc_region,
    /// Where in `region` they start.
    pub region_offset: u64,
    /// Where they start in a buffer from `rc_token_borrow` or in a streamed session's lease, or
    /// NULL if they are in a region.
    pub staged: *mut c_void,
}

unsafe fn read_request(req: *const rc_token_req) -> Result<TokenRequest> {
    let req = read_growable(input(req, "req").map(|_| req)?, "req")?;
    Ok(TokenRequest {
        principal: Principal(req.principal.id),
        op: Op::new(req.op)?,
        token: MemoryToken::parse(req.token.bytes("token")?)?,
        http_peer: Some(parse_http_peer(req.http_peer.bytes("http_peer")?)?),
        size: req.size,
        timeout_ms: req.timeout_ms,
    })
}

pub(super) unsafe fn read_windows(
    first: *const rc_window,
    count: usize,
) -> Result<SmallVec<[Window; 1]>> {
    if count > RC_MAX_WINDOWS {
        bail!(Arg, "a call takes at most {RC_MAX_WINDOWS} windows, not {count}");
    }
    let read = |&rc_window { offset, len, region, region_offset, staged }| {
        let local = match (region.is_null(), staged.is_null()) {
            (false, true) => {
                LocalMemory::Range(rc_range { region, offset: region_offset, len }.checked()?)
            }
            (true, false) => LocalMemory::Staged { start: staged as usize, len },
            _ => bail!(Arg, "a window needs either a region or a staged buffer"),
        };
        Ok(Window { offset, local })
    };
    inputs(first, count, "windows")?.iter().map(read).collect()
}

/// Sends a started call's result, with any buffer that it lends, to `queue`.
unsafe fn reporter(
    queue: *mut rc_queue,
    tag: u64,
) -> Result<impl FnOnce(Result<usize>) + Send + use<>> {
    let queue = input(queue, "queue")?.sink();
    Ok(move |result: Result<usize>| {
        let buffer = Detail::Token(*result.as_ref().unwrap_or(&0));
        queue.push(Delivery::new(tag, result.err(), buffer));
    })
}

/// `kept` lasts until the call has ended.
unsafe fn started(queue: *mut rc_queue, tag: u64, kept: impl Send + 'static) -> Result<Wait> {
    let report = reporter(queue, tag)?;
    let wait = if input(queue, "queue")?.is_empty() { Wait::StartIdle } else { Wait::Start };
    Ok(wait(Box::new(move |result| {
        drop(kept);
        report(result.map(|()| 0));
    })))
}

unsafe fn with(
    transfer: *mut rc_token_transfer,
    body: impl FnOnce(&TokenTransfer) -> Result<()>,
) -> c_int {
    guard(|| body(&held(transfer, "transfer")?.0))
}

/// A whole transfer in one call: `rc_token_open`, `rc_token_finish` with these windows of your
/// regions, and `rc_token_destroy`. RC_OK means that every byte has moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_serve(
    server: *mut rc_server,
    req: *const rc_token_req,
    windows: *const rc_window,
    count: usize,
) -> c_int {
    serve(server, |server| {
        let (request, windows) = (read_request(req)?, read_windows(windows, count)?);
        server.open_token(&request)?.finish(windows, Wait::Block)
    })
}

/// Starts `rc_token_serve` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Leave the windows' memory alone until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_serve_start(
    server: *mut rc_server,
    req: *const rc_token_req,
    windows: *const rc_window,
    count: usize,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    serve(server, |server| {
        let (request, windows) = (read_request(req)?, read_windows(windows, count)?);
        input(queue, "queue")?;
        let transfer = Arc::new(server.open_token(&request)?);
        transfer.finish(windows, started(queue, tag, transfer.clone())?)
    })
}

/// Opens a transfer, and waits until its client has been reached. It takes a session and a queue
/// pair from the principal's quota until it ends. Nothing has moved after a refusal: RC_E_ARG for a
/// malformed token or peer; RC_E_SHORT if the client's buffer does not suit the size; RC_E_DECLINED
/// if the token names an address that it may not, or a wire that is not served; RC_E_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_open(
    server: *mut rc_server,
    req: *const rc_token_req,
    out: *mut *mut rc_token_transfer,
) -> c_int {
    serve(server, |server| {
        new_handle(out, || {
            let transfer = server.open_token(&read_request(req)?)?;
            transfer.connected(Wait::Block).map(|()| rc_token_transfer(transfer))
        })
    })
}

/// Starts `rc_token_open` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`; its status can still be RC_E_DECLINED. The transfer is yours at once, and takes other
/// calls before the event has come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_open_start(
    server: *mut rc_server,
    req: *const rc_token_req,
    queue: *mut rc_queue,
    tag: u64,
    out: *mut *mut rc_token_transfer,
) -> c_int {
    serve(server, |server| {
        output(out, "out")?;
        let wait = started(queue, tag, ())?;
        let transfer = server.open_token(&read_request(req)?)?;
        write_held(out, rc_token_transfer(transfer)).0.connected(wait)
    })
}

/// Lends `len` bytes of pooled staging, at most 4 GiB, which count against the principal's quota
/// (RC_E_LIMIT) and hold zeros or that principal's own bytes. Use the buffer for any number of this
/// transfer's windows. It is yours until `rc_token_release` or `rc_token_destroy`, even if the
/// transfer ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_borrow(
    transfer: *mut rc_token_transfer,
    len: u64,
    buffer: *mut *mut c_void,
) -> c_int {
    with(transfer, |transfer| {
        let buffer = output(buffer, "buffer")?;
        buffer.write(transfer.borrow(len)? as *mut _);
        Ok(())
    })
}

/// Starts `rc_token_borrow` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`, with the buffer in `detail.buffer`. This event does not keep to the order of the
/// transfer's others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_borrow_start(
    transfer: *mut rc_token_transfer,
    len: u64,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    with(transfer, |transfer| transfer.start_borrow(len, reporter(queue, tag)?))
}

/// Gives back a buffer from `rc_token_borrow`. It never blocks: the buffer returns to the pool once
/// no window is using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_release(
    transfer: *mut rc_token_transfer,
    buffer: *mut c_void,
) -> c_int {
    with(transfer, |transfer| transfer.release(buffer as usize))
}

/// Writes a GET's windows, or reads a PUT's, and waits until they have moved and their memory is
/// free. Windows may come in any order, and several calls may be under way. RC_E_ARG, for a window
/// outside the transfer's size or your memory, leaves the transfer as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_move(
    transfer: *mut rc_token_transfer,
    windows: *const rc_window,
    count: usize,
) -> c_int {
    with(transfer, |transfer| transfer.move_windows(read_windows(windows, count)?, Wait::Block))
}

/// Starts `rc_token_move` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Leave the windows' memory alone until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_move_start(
    transfer: *mut rc_token_transfer,
    windows: *const rc_window,
    count: usize,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    with(transfer, |transfer| {
        transfer.move_windows(read_windows(windows, count)?, started(queue, tag, ())?)
    })
}

/// Moves any last windows (`count` may be 0), waits for all, and ends the transfer. Only RC_OK
/// means that every byte has moved, so send a 2xx reply only after that. RC_E_STATE, if some byte
/// is in no window, leaves the transfer as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_finish(
    transfer: *mut rc_token_transfer,
    windows: *const rc_window,
    count: usize,
) -> c_int {
    with(transfer, |transfer| transfer.finish(read_windows(windows, count)?, Wait::Block))
}

/// Starts `rc_token_finish` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`. Only RC_OK in that event means that every byte has moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_finish_start(
    transfer: *mut rc_token_transfer,
    windows: *const rc_window,
    count: usize,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    with(transfer, |transfer| {
        transfer.finish(read_windows(windows, count)?, started(queue, tag, ())?)
    })
}

/// Ends a transfer that has not ended, and waits until it has stopped. Call it before you send an
/// error of your own, so that no byte lands after the reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_cancel(transfer: *mut rc_token_transfer) -> c_int {
    with(transfer, |transfer| transfer.cancel(Wait::Block))
}

/// Starts `rc_token_cancel` without blocking. After RC_OK, one RC_EVENT_TOKEN with `tag` arrives on
/// `queue`, once the transfer has stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_cancel_start(
    transfer: *mut rc_token_transfer,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    with(transfer, |transfer| transfer.cancel(started(queue, tag, ())?))
}

/// Frees a transfer and its buffers, and cancels it if it has not ended. It never blocks: calls
/// that were started still get their events, which say when your regions are free. It may outlive
/// its server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_token_destroy(transfer: *mut rc_token_transfer) {
    free_handle(transfer);
}
