//! `rc_client` and `rc_client_transfer`: the client's end.

use std::ffi::{c_char, c_int};
use std::net::IpAddr;
use std::ptr;
use std::sync::Arc;

use super::contract::*;
use super::device::rc_device;
use super::event::Detail;
use super::pointers::{borrowed, c_text, counted, free_handle, input, new_handle, output};
use super::queue::{Delivery, rc_queue};
use super::region::rc_region;
use super::status::guard;
use crate::base::{Error, Moment, Mutex, Op, Psn, Qpn, Result, Rkey, bail, error};
use crate::client::{Answer, Client, Receipt, Transfer};
use crate::device::Remote;
use crate::engine::Interrupt;
use crate::wire::Token;

const NO_TEXT: rc_str_in = rc_str_in { ptr: ptr::null(), len: 0 };
const NOBODY: rc_principal_id = rc_principal_id { id: [0; 32] };

/// The client's end of transfers to and from one region. You carry the control messages.
pub struct rc_client(pub(super) Arc<Client>);

/// One GET or PUT of a client's.
pub struct rc_client_transfer {
    /// A started finish takes it.
    transfer: Mutex<Option<Transfer>>,
    /// Ends the wait of a started finish.
    interrupt: Arc<Interrupt>,
    /// What PREPARE's token and READY's session id point to.
    token: [u8; 88],
    session_id: once_cell::sync::OnceCell<Box<[u8]>>,
}

/// A GET may have fewer bytes than were asked for, as when the gateway cuts it at the object's end.
/// The rest of its buffer is left alone, and the checksum covers the bytes that came.
pub const RC_FINISH_ALLOW_SHORT: u32 = 1;

impl rc_client_transfer {
    fn with<T>(&self, body: impl FnOnce(&mut Transfer) -> Result<T>) -> Result<T> {
        body(self.transfer.lock().as_mut().ok_or_else(finished)?)
    }
}

impl Drop for rc_client_transfer {
    fn drop(&mut self) {
        self.interrupt.raise();
    }
}

fn finished() -> Error {
    error!(State, "the transfer has been finished")
}

unsafe fn read_receipt(
    reply: *const rc_ready_resp,
    checksum: *const u64,
    timeout_ms: c_int,
    flags: u32,
) -> Result<(Receipt, Moment)> {
    let reply = input(reply, "reply")?;
    if flags & !RC_FINISH_ALLOW_SHORT != 0 {
        bail!(Arg, "flags {flags:#x} has a bit that is no RC_FINISH_* value");
    }
    if reply.outcome == RC_READY_BUSY {
        bail!(State, "the server could not deliver the GET yet; send READY again");
    }
    let receipt = Receipt {
        bytes: if reply.outcome == RC_READY_OK { reply.bytes_transferred } else { 0 },
        cookie: reply.cookie_echo,
        checksum: checksum.as_ref().copied(),
    };
    Ok((receipt, Moment::now().after(u64::try_from(timeout_ms).unwrap_or(u64::MAX))))
}

/// Makes a client for `region`, which stays in use until the client and its transfers are
/// destroyed. While a GET is connected its server can write anywhere in the region, so give servers
/// that do not trust each other a region each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_create(
    device: *mut rc_device,
    region: *mut rc_region,
    out: *mut *mut rc_client,
) -> c_int {
    guard(|| {
        let (device, region) = (input(device, "device")?, input(region, "region")?);
        new_handle(out, || Client::new(&device.0, region.shared()).map(rc_client))
    })
}

/// Gives the server's IP address or GID, so that later transfers take a port and a GID that
/// reach it. Without it, or with NULL, they take the least loaded port and its best GID. Either
/// way, a port on which a connected transfer has failed is passed over for a while.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_set_server(
    client: *mut rc_client,
    address: *const c_char,
) -> c_int {
    guard(|| {
        let (client, text) = (input(client, "client")?, c_text(address));
        let address = (!text.is_empty()).then(|| text.parse::<IpAddr>()).transpose();
        let address = address.map_err(|_| error!(Arg, "{text:?} is not an IP address or a GID"))?;
        client.0.set_server(address.map(Into::into));
        Ok(())
    })
}

/// Gives up the handle. Its transfers go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_destroy(client: *mut rc_client) {
    free_handle(client);
}

/// Starts a transfer of `size` bytes at `region_offset`, and fills `prepare` with all but the
/// principal, the target and the object's offset. Its token lasts as long as the transfer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_begin(
    client: *mut rc_client,
    op: u8,
    region_offset: u64,
    size: u64,
    out: *mut *mut rc_client_transfer,
    prepare: *mut rc_prepare_req,
) -> c_int {
    guard(|| {
        let (client, prepare) = (input(client, "client")?, output(prepare, "prepare")?);
        new_handle(out, || {
            let transfer = client.0.begin(Op::new(op)?, region_offset, size)?;
            let (token, session_id) = (transfer.offer().token.encode(), Default::default());
            let (transfer, interrupt) = (Mutex::new(Some(transfer)), Arc::default());
            Ok(rc_client_transfer { transfer, interrupt, token, session_id })
        })?;
        let handle = &**out;
        let offer = handle.with(|transfer| Ok(*transfer.offer()))?;
        prepare.write(rc_prepare_req {
            principal: NOBODY,
            op,
            target: NO_TEXT,
            offset: 0,
            size,
            client_psn: offer.psn.get(),
            cookie: offer.cookie,
            client_token: borrowed(&handle.token),
        });
        Ok(())
    })
}

/// Pairs with the server that sent `reply`, and fills `ready` with all but the principal. A GET's
/// bytes may arrive from now on, and a PUT's are on their way. `ready`'s session id lasts as long
/// as the transfer. A `server_qpn` of 0 takes the token's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_connect(
    transfer: *mut rc_client_transfer,
    reply: *const rc_prepare_resp,
    ready: *mut rc_ready_req,
) -> c_int {
    guard(|| {
        let (handle, reply) = (input(transfer, "transfer")?, input(reply, "reply")?);
        let ready = output(ready, "ready")?;
        let id = counted(&reply.session_id, reply.session_len, "session_len")?;
        let token = Token::parse(counted(&reply.reply_token, reply.reply_len, "reply_len")?)?;
        let token = token.unwrap_or_default();
        let staging = Remote { addr: reply.staging_addr, rkey: Rkey(reply.staging_rkey) };
        let answer = Answer {
            token,
            qpn: token
                .qpn
                .filter(|_| reply.server_qpn == 0)
                .map_or_else(|| Qpn::new(reply.server_qpn), Ok)?,
            psn: Psn::new(reply.server_psn)?,
            staging: (reply.staging_addr != 0 || reply.staging_rkey != 0).then_some(staging),
        };
        let offer =
            handle.with(|transfer| transfer.connect(&answer).map(|()| *transfer.offer()))?;
        ready.write(rc_ready_req {
            principal: NOBODY,
            session_id: borrowed(handle.session_id.get_or_init(|| id.into())),
            cookie: offer.cookie,
            client_qpn: offer.qpn.get(),
            client_mr_addr: offer.buffer.map_or(0, |buffer| buffer.addr),
            client_mr_rkey: offer.buffer.map_or(0, |buffer| buffer.rkey.0),
        });
        Ok(())
    })
}

/// Checks the server's FINAL, and the bytes against `checksum` unless it is NULL or the region is
/// device memory, which the CPU cannot read. A count that is not the size gives RC_E_SHORT. A GET
/// waits up to `timeout_ms` (0 does not wait, and a negative time is for ever) for its own
/// completion and checks that. A PUT needs only a valid FINAL, since its acknowledgement may be
/// lost. Whatever it returns, the transfer is over and its bytes are yours again; except that an
/// outcome of RC_READY_BUSY gives RC_E_STATE and leaves it connected, for another READY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_finish(
    transfer: *mut rc_client_transfer,
    reply: *const rc_ready_resp,
    checksum: *const u64,
    timeout_ms: c_int,
) -> c_int {
    rc_client_finish_ex(transfer, reply, checksum, timeout_ms, 0, &mut 0)
}

/// `rc_client_finish` with `RC_FINISH_*` flags. After RC_OK, `bytes` is how many moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_finish_ex(
    transfer: *mut rc_client_transfer,
    reply: *const rc_ready_resp,
    checksum: *const u64,
    timeout_ms: c_int,
    flags: u32,
    bytes: *mut u64,
) -> c_int {
    guard(|| {
        let (handle, bytes) = (input(transfer, "transfer")?, output(bytes, "bytes")?);
        let (receipt, deadline) = read_receipt(reply, checksum, timeout_ms, flags)?;
        handle.with(|transfer| {
            transfer.may_be_short = flags & RC_FINISH_ALLOW_SHORT != 0;
            transfer.finish(&receipt, deadline)
        })?;
        bytes.write(receipt.bytes);
        Ok(())
    })
}

/// `rc_client_finish_ex` for an event loop: it never blocks. A refusal is returned at once, with no
/// event. After RC_OK, one RC_EVENT_CLIENT_FINISHED with `tag` arrives on `queue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_finish_start(
    transfer: *mut rc_client_transfer,
    reply: *const rc_ready_resp,
    checksum: *const u64,
    timeout_ms: c_int,
    flags: u32,
    queue: *mut rc_queue,
    tag: u64,
) -> c_int {
    guard(|| {
        let (handle, queue) = (input(transfer, "transfer")?, input(queue, "queue")?.sink());
        let (receipt, deadline) = read_receipt(reply, checksum, timeout_ms, flags)?;
        handle.with(|transfer| transfer.check_connected())?;
        let mut transfer = handle.transfer.lock().take().ok_or_else(finished)?;
        transfer.may_be_short = flags & RC_FINISH_ALLOW_SHORT != 0;
        transfer.start_finish((receipt, deadline), handle.interrupt.clone(), move |result| {
            let bytes = if result.is_ok() { receipt.bytes } else { 0 };
            queue.push(Delivery::new(tag, result.err(), Detail::ClientFinished(bytes)));
        });
        Ok(())
    })
}

/// Frees a transfer, first stopping it if it has not finished. After `rc_client_finish_start` it
/// only ends that call's wait, and the event says when the transfer has stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_client_transfer_destroy(transfer: *mut rc_client_transfer) {
    free_handle(transfer);
}
