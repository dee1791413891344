//! READY in its two forms, and what follows it.

use std::ffi::c_int;

use super::{rc_server, serve};
use crate::base::{Principal, Result, Rkey};
use crate::device::Remote;
use crate::ffi::contract::*;
use crate::ffi::event::Detail;
use crate::ffi::pointers::{input, output, text_field};
use crate::ffi::queue::{Delivery, rc_queue};
use crate::server::{Final, ObjectVersion, Ready};

unsafe fn request(req: *const rc_ready_req) -> Result<Ready> {
    let req = input(req, "req")?;
    Ok(Ready {
        principal: Principal(req.principal.id),
        id: req.session_id.session_id()?,
        cookie: req.cookie,
        qpn: req.client_qpn,
        buffer: Remote { addr: req.client_mr_addr, rkey: Rkey(req.client_mr_rkey) },
    })
}

fn response(reply: &Final, cookie_echo: u32) -> rc_ready_resp {
    let (outcome, bytes_transferred, version) = match reply {
        Final::Done { bytes, version } => (RC_READY_OK, *bytes, version),
        Final::Busy => (RC_READY_BUSY, 0, &ObjectVersion::default()),
    };
    rc_ready_resp {
        bytes_transferred,
        cookie_echo,
        outcome,
        etag: text_field(version.etag()),
        etag_len: version.etag().len() as u32,
        version_id: text_field(version.version_id()),
        version_len: version.version_id().len() as u32,
    }
}

/// Moves a session's bytes, and blocks until they have arrived. The session is then pinned until
/// `rc_finish_final` or `rc_finish_put`. RC_OK with RC_READY_BUSY leaves it prepared, for another
/// READY. RC_E_WIRE, or RC_E_STALE after a cancel, means that the transfer failed and the library
/// has ended the session.
///
/// Refusals, which leave the session as it was: RC_E_LIMIT for no slot; RC_E_NO_SESSION;
/// RC_E_SESSION for another owner; RC_E_STATE if it is not committed or has had its READY;
/// RC_E_STALE if it is ending or late; RC_E_SESSION for the cookie; RC_E_ARG for the QP number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ready_transfer(
    server: *mut rc_server,
    req: *const rc_ready_req,
    resp: *mut rc_ready_resp,
) -> c_int {
    serve(server, |server| {
        let (request, resp) = (request(req)?, output(resp, "resp")?);
        resp.write(response(&server.ready(&request)?, request.cookie));
        Ok(())
    })
}

/// `rc_ready_transfer` for an event loop: it never sleeps, though for up to 64 KiB it may poll for
/// 100 us, which is quicker than a hand-off. A refusal is returned at once, with no event. After
/// RC_OK, one RC_EVENT_READY with `tag` arrives on `queue`, perhaps before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ready_start(
    server: *mut rc_server,
    req: *const rc_ready_req,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    serve(server, |server| {
        let (request, queue) = (request(req)?, input(queue, "queue")?.sink());
        server.start_ready(&request, move |reply| {
            let reply =
                reply.map(|(reply, uncollected)| (response(&reply, request.cookie), uncollected));
            queue.push(Delivery::of_session(tag, reply, Detail::Ready));
        })
    })
}

/// Lends a completed PUT's bytes, once. READY's pin passes to the view. Refusals: RC_E_NO_SESSION;
/// RC_E_STATE if it is not a completed PUT; RC_E_DOUBLE if they have been lent before; RC_E_STALE
/// if it was cancelled. After a refusal, call `rc_finish_final`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_get_put_data(
    server: *mut rc_server,
    session_id: rc_str_in,
    view: *mut rc_put_view,
) -> c_int {
    serve(server, |server| {
        let (view, id) = (output(view, "view")?, session_id.session_id()?);
        let pinned = server.put_data(id)?;
        view.write(rc_put_view {
            handle: pinned.handle.into(),
            buf: pinned.start,
            len: pinned.len,
        });
        Ok(())
    })
}

/// Hands a view back and ends its session; RC_E_STALE if it is unknown or spent. `committed` says
/// whether the object was stored. The strings are not read, since the gateway sends FINAL itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_finish_put(
    server: *mut rc_server,
    view: rc_put_view,
    committed: c_int,
    etag: rc_str_in,
    version_id: rc_str_in,
) -> c_int {
    let _ = (etag, version_id);
    serve(server, |server| server.finish_put(view.handle.into(), committed != 0))
}

/// Ends a session after a successful `rc_ready_transfer`, and drops that call's pin. A transfer
/// that is still running is stopped first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_finish_final(server: *mut rc_server, session_id: rc_str_in) -> c_int {
    serve(server, |server| server.finish_final(session_id.session_id()?))
}
