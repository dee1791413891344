//! The windows of a streamed GET.

use std::ffi::c_int;

use super::{rc_server, serve};
use crate::ffi::contract::rc_str_in;
use crate::ffi::event::Detail;
use crate::ffi::pointers::input;
use crate::ffi::queue::{Delivery, rc_queue};
use crate::ffi::token::{rc_window, read_windows};
use crate::token::Wait;

/// Hands over windows of a GET that was prepared with RC_PREPARE_STREAM, and waits until the client
/// has them and their memory is free. The session's READY writes them, so that must run on another
/// thread or be a started call; it ends when windows have covered every byte. They may come in any
/// order, and before READY does, but must not overlap. The transfer's timer stops while READY waits
/// for one.
///
/// Refusals, which leave the session as it was: RC_E_NO_SESSION; RC_E_STATE if it is not streamed
/// or has all its bytes; RC_E_ARG for a window outside the GET or your memory, or for too many
/// windows: a GET may have 16, plus one for each 4 KiB of its size. RC_E_STALE means that the
/// session has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_session_write(
    server: *mut rc_server,
    session_id: rc_str_in,
    windows: *const rc_window,
    count: usize,
) -> c_int {
    serve(server, |server| {
        server.write_windows(session_id.session_id()?, read_windows(windows, count)?, Wait::Block)
    })
}

/// `rc_session_write` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_WRITTEN with `tag` arrives on `queue`, in the order of the
/// calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_session_write_start(
    server: *mut rc_server,
    session_id: rc_str_in,
    windows: *const rc_window,
    count: usize,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    serve(server, |server| {
        let (windows, queue) = (read_windows(windows, count)?, input(queue, "queue")?.sink());
        let report = move |result: Result<(), _>| {
            queue.push(Delivery::new(tag, result.err(), Detail::Written));
        };
        server.write_windows(session_id.session_id()?, windows, Wait::Start(Box::new(report)))
    })
}
