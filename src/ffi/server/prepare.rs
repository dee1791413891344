//! PREPARE in its three forms, and staging.

use std::ffi::c_int;

use super::{rc_server, serve};
use crate::base::{Op, Principal, Psn, Qpn, Result, Rkey, SessionId, bail};
use crate::device::Remote;
use crate::ffi::contract::*;
use crate::ffi::event::{Detail, rc_session_end};
use crate::ffi::pointers::{Growable, input, inputs, output, read_growable, text_field};
use crate::ffi::queue::{Delivery, rc_queue};
use crate::ffi::region::rc_range;
use crate::ffi::status::guard;
use crate::server::{
    CallGuard, Ended, ObjectVersion, OnEnd, PinHandle, Prepare, PrepareOptions, Prepared,
};
use crate::wire::Token;

/// The most ranges that a GET's source can have.
pub const RC_MAX_SOURCE_RANGES: usize = 65536;

/// The GET's bytes come in windows, through `rc_session_write`, and it is not staged. They reach
/// the client as several writes, which hipObject's newest client refuses.
pub const RC_PREPARE_STREAM: u64 = 1;
/// RC_EVENT_SESSION_ABORTED comes at once if the session is cancelled, expires or is drained while
/// you hold its lease.
pub const RC_PREPARE_REPORT_ABORT: u64 = 2;

/// What a gateway may add to a PREPARE.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_prepare_opts {
    /// sizeof(rc_prepare_opts).
    pub struct_size: usize,
    /// Comes back in the session's events and in `rc_session_info_ex`.
    pub tag: u64,
    /// Where the session's end is reported. May be NULL, except for `rc_prepare_start`.
    pub queue: *mut rc_queue,
    /// Time to READY; 0 takes the server's, and UINT64_MAX means no timer.
    pub t_prep_ms: u64,
    /// Time for the transfer; 0 takes the server's.
    pub t_exec_ms: u64,
    /// Serves a GET from these ranges, in order, with no staging. Their lengths must add up to its
    /// size. Leave their bytes alone until the end event, for which a queue is needed. One write
    /// gathers up to 16, or the port's max_sges if that is less; more need the split_gets setting.
    pub source: *const rc_range,
    /// The number of ranges in `source`.
    pub source_count: usize,
    /// FINAL's etag, for a GET that has a source or is streamed.
    pub etag: rc_str_in,
    /// FINAL's version id, for a GET that has a source or is streamed.
    pub version_id: rc_str_in,
    /// For RC_PREPARE_STREAM: the bytes of staging that `rc_borrow_staging` lends for windows, and
    /// that count against the quota. 0 if they all lie in your regions.
    pub stream_buffer: u64,
    /// `RC_PREPARE_*` values, combined with |.
    pub flags: u64,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_prepare_opts {
    const FIRST_SIZE: usize = 88;
}

impl rc_prepare_opts {
    unsafe fn options(&self) -> Result<PrepareOptions> {
        if self.source_count > RC_MAX_SOURCE_RANGES {
            bail!(
                Arg,
                "a source has at most {RC_MAX_SOURCE_RANGES} ranges, not {}",
                self.source_count
            );
        }
        let source = inputs(self.source, self.source_count, "source")?;
        if !source.is_empty() && self.queue.is_null() {
            bail!(Arg, "a source needs a queue, on which to learn that it is free again");
        }
        let has = |flag: u64| self.flags & flag != 0;
        if self.flags & !(RC_PREPARE_STREAM | RC_PREPARE_REPORT_ABORT) != 0 {
            bail!(Arg, "flags {:#x} has a bit that is no RC_PREPARE_* value", self.flags);
        } else if has(RC_PREPARE_REPORT_ABORT) && self.queue.is_null() {
            bail!(Arg, "RC_PREPARE_REPORT_ABORT needs a queue");
        } else if self.stream_buffer > 0 && !has(RC_PREPARE_STREAM) {
            bail!(Arg, "stream_buffer needs RC_PREPARE_STREAM");
        }
        let report = |detail: fn(_) -> Detail| -> Option<OnEnd> {
            let queue = self.queue.as_ref()?.sink();
            Some(Box::new(move |ended| queue.push(end_event(ended, detail))))
        };
        Ok(PrepareOptions {
            tag: self.tag,
            prepare_ms: (self.t_prep_ms != 0).then_some(self.t_prep_ms),
            execute_ms: (self.t_exec_ms != 0).then_some(self.t_exec_ms),
            source: source.iter().map(|range| range.checked()).collect::<Result<_>>()?,
            version: version(self.etag, self.version_id)?,
            stream_buffer: has(RC_PREPARE_STREAM).then_some(self.stream_buffer),
            on_end: report(Detail::Ended),
            on_abort: has(RC_PREPARE_REPORT_ABORT).then(|| report(Detail::Aborted)).flatten(),
        })
    }
}

fn end_event(ended: Ended, detail: fn(Box<rc_session_end>) -> Detail) -> Delivery {
    let end = rc_session_end {
        session_id: text_field(ended.id.hex().as_bytes()),
        principal: rc_principal_id { id: ended.principal.0 },
        op: ended.op as u8,
        reason: ended.reason as u32,
        bytes: ended.bytes,
    };
    Delivery::new(ended.tag, ended.failure, detail(Box::new(end)))
}

unsafe fn version(etag: rc_str_in, version_id: rc_str_in) -> Result<ObjectVersion> {
    ObjectVersion::new(etag.bytes("etag")?, version_id.bytes("version_id")?)
}

/// Runs `body` once the request is read. The op is checked before the server is touched, because
/// a test of versitygw's passes a dummy server with a bad op.
unsafe fn with_request(
    server: *mut rc_server,
    req: *const rc_prepare_req,
    body: impl FnOnce(&CallGuard, &Prepare<'_>) -> Result<()>,
) -> c_int {
    guard(|| {
        let req = input(req, "req")?;
        let request = Prepare {
            principal: Principal(req.principal.id),
            op: Op::new(req.op)?,
            target: req.target.bytes("target")?,
            offset: req.offset,
            size: req.size,
            psn: req.client_psn,
            cookie: req.cookie,
            token: req.client_token.bytes("client_token")?,
        };
        body(&input(server, "server")?.0.call(), &request)
    })
}

impl rc_prepare_resp {
    #[inline]
    pub(in crate::ffi) fn new(
        id: SessionId,
        token: &Token,
        qpn: Qpn,
        psn: Psn,
        staging: Remote,
    ) -> Self {
        let (id, token) = (id.hex(), token.encode());
        Self {
            session_id: text_field(id.as_bytes()),
            session_len: id.as_bytes().len() as u32,
            server_qpn: qpn.get(),
            server_psn: psn.get(),
            staging_addr: staging.addr,
            staging_rkey: staging.rkey.0,
            reply_token: text_field(&token),
            reply_len: token.len() as u32,
        }
    }
}

impl From<Prepared> for rc_prepare_resp {
    fn from(reply: Prepared) -> Self {
        let staging = reply.staging.unwrap_or(Remote { addr: 0, rkey: Rkey(0) });
        Self::new(reply.id, &reply.token, reply.qpn, reply.psn, staging)
    }
}

impl From<PinHandle> for rc_handle {
    fn from(PinHandle(bits): PinHandle) -> Self {
        Self { session_epoch: (bits >> 64) as u64, nonce: bits as u64 }
    }
}

impl From<rc_handle> for PinHandle {
    fn from(handle: rc_handle) -> Self {
        Self(u128::from(handle.session_epoch) << 64 | u128::from(handle.nonce))
    }
}

/// Makes a session and starts its prepare timer. Refusals, in order: RC_E_ARG for a bad op, size,
/// offset or PSN; RC_E_LIMIT for a quota, or while draining; RC_E_TRUNC for the target; RC_E_ARG
/// for a malformed token; RC_E_WIRE if no port can reach the client; RC_E_ARG for an address
/// outside peer_networks, or a size over the port's message limit; RC_E_LIMIT if the retired ring
/// has no room. For a PUT it can block for a second while the client's address is resolved.
///
/// RC_E_LIMIT is worth retrying unless the size is over `rc_server_size_limit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_prepare(
    server: *mut rc_server,
    req: *const rc_prepare_req,
    resp: *mut rc_prepare_resp,
) -> c_int {
    with_request(server, req, |server, request| {
        let resp = output(resp, "resp")?;
        resp.write(server.prepare(request, PrepareOptions::default())?.into());
        Ok(())
    })
}

/// `rc_prepare` with options, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_prepare_ex(
    server: *mut rc_server,
    req: *const rc_prepare_req,
    opts: *const rc_prepare_opts,
    resp: *mut rc_prepare_resp,
) -> c_int {
    with_request(server, req, |server, request| {
        let (resp, options) = (output(resp, "resp")?, read_growable(opts, "opts")?.options()?);
        resp.write(server.prepare(request, options)?.into());
        Ok(())
    })
}

/// `rc_prepare_ex` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_PREPARED arrives on `opts->queue`, and if its status is RC_OK,
/// one RC_EVENT_SESSION_ENDED follows when the session ends. After any other status, the source
/// ranges are free again. The first event may be in the queue before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_prepare_start(
    server: *mut rc_server,
    req: *const rc_prepare_req,
    opts: *const rc_prepare_opts,
) -> c_int {
    with_request(server, req, |server, request| {
        let opts = read_growable(opts, "opts")?;
        let (queue, tag) = (input(opts.queue, "opts->queue")?.sink(), opts.tag);
        server.start_prepare(request, opts.options()?, move |reply| {
            let reply = reply.map(|(reply, uncollected)| (reply.into(), uncollected));
            queue.push(Delivery::of_session(tag, reply, Detail::Prepared));
        })
    })
}

/// Lends a session's buffer to be filled, once. It holds zeros or the same principal's bytes. The
/// lease pins the session until `rc_finish_staging`, and a staged GET's prepare timer stops
/// meanwhile. Refusals: RC_E_NO_SESSION; RC_E_STALE once the session has had its READY (for a
/// streamed GET, once its transfer is over) or has ended; RC_E_DOUBLE if the buffer has been lent
/// before, or the GET has a source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_borrow_staging(
    server: *mut rc_server,
    session_id: rc_str_in,
    lease: *mut rc_staging_lease,
) -> c_int {
    serve(server, |server| {
        let (lease, id) = (output(lease, "lease")?, session_id.session_id()?);
        let pinned = server.borrow_staging(id)?;
        lease.write(rc_staging_lease {
            buf: pinned.start,
            capacity: pinned.len,
            handle: pinned.handle.into(),
        });
        Ok(())
    })
}

/// Hands a lease back; RC_E_STALE if it is unknown or spent. The session ends if `ok` is 0
/// (RC_OK), `written` is not the lease's capacity (RC_E_SHORT) or a string is over 127 bytes
/// (RC_E_TRUNC). For a streamed GET only `ok` is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_finish_staging(
    server: *mut rc_server,
    lease: rc_staging_lease,
    ok: c_int,
    written: usize,
    etag: rc_str_in,
    version_id: rc_str_in,
) -> c_int {
    serve(server, |server| {
        let filled = (ok != 0).then(|| (written, version(etag, version_id)));
        server.finish_staging(lease.handle.into(), filled)
    })
}

/// Allows READY, or ends the session if `committed` is 0. Refusals: RC_E_NO_SESSION; RC_E_STALE if
/// it has had its READY or has ended; RC_E_STATE for a GET that is not staged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_finish_prepare(
    server: *mut rc_server,
    session_id: rc_str_in,
    committed: c_int,
) -> c_int {
    serve(server, |server| server.finish_prepare(session_id.session_id()?, committed != 0))
}
