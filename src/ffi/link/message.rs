//! Sending messages, and `rc_message`: one that has come.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::{op_options, rc_bytes, rc_link};
use crate::base::{Result, bail};
use crate::ffi::pointers::{Gift, Growable, free_handle, held, input, inputs, read_growable};
use crate::ffi::region::{rc_range, rc_region};
use crate::ffi::status::guard;
use crate::link::wire::Frame;
use crate::link::{Buffer, Buffers, Message, Mode, OpOptions, Outgoing};
use crate::memory::Area;

/// A message is eager up to 32 KiB, and goes by rendezvous above that. So does a smaller one that
/// has device memory, or if ids that nobody reads have kept the peer's windows full for 250 ms.
pub const RC_MODE_AUTOMATIC: u8 = 0;
/// A message's data goes as soon as the peer's window has room, and the receiver's library holds
/// it.
pub const RC_MODE_EAGER: u8 = 1;
/// A message's data goes when the receiver says where, with no copy if both ends use regions.
pub const RC_MODE_RENDEZVOUS: u8 = 2;
/// The most bytes in a message's header.
pub const RC_MAX_HEADER: usize = 1024;
const _: () = assert!(RC_MAX_HEADER == Frame::MAX_HEADER);

/// A message from a link's peer. It counts against its id's window until it is destroyed, and may
/// outlive its link.
pub struct rc_message {
    pub(in crate::ffi) info: rc_message_info,
    message: Message,
}

/// A piece of a message's data: any host memory, or part of a region. A device's memory must be
/// given as part of a region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_buffer {
    /// The first byte, if `region` is NULL.
    pub start: *mut c_void,
    /// How many bytes.
    pub len: u64,
    /// The region, if `start` is NULL.
    pub region: *mut rc_region,
    /// Bytes from the region's start.
    pub offset: u64,
}

/// A message to send.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_outgoing {
    /// sizeof(rc_outgoing).
    pub struct_size: usize,
    /// Messages with one id arrive in order.
    pub id: u16,
    /// An `RC_MODE_*` value.
    pub mode: u8,
    /// If not 0, the operation completes only with the peer's reply.
    pub wants_reply: u8,
    /// Copied at once. The receiver sees it before the data.
    pub header: rc_bytes,
    /// The list is copied at once, and the bytes are in use until the operation completes.
    pub data: *const rc_buffer,
    /// How many pieces.
    pub data_count: usize,
    /// The time allowed for the send and any reply; 0 is 30 s, and `RC_NEVER` is none.
    pub timeout_ms: u64,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_outgoing {
    const FIRST_SIZE: usize = 56;
}

/// What is known of a message. It lasts until `rc_message_destroy`.
#[repr(C)]
pub struct rc_message_info {
    /// Yours, to receive, reply to and destroy.
    pub message: *mut rc_message,
    /// The tag of its link.
    pub link_tag: u64,
    /// The id that its sender gave it.
    pub id: u16,
    /// 1 if its sender is waiting for a reply.
    pub wants_reply: u8,
    /// The header that its sender gave it.
    pub header: rc_bytes,
    /// Bytes of data in the message.
    pub len: u64,
    /// The data, if it came eagerly, or else NULL. It has no particular alignment.
    pub data: *const c_void,
}

impl rc_message {
    pub(in crate::ffi) fn gift(message: Message) -> Gift<Self> {
        let info = rc_message_info {
            message: ptr::null_mut(),
            link_tag: message.link_tag(),
            id: message.id(),
            wants_reply: message.wants_reply().into(),
            header: rc_bytes::of(message.header()),
            len: message.size(),
            data: message.data().map_or(ptr::null(), |data| data.as_ptr().cast()),
        };
        Gift::new(Self { info, message }, |it| &mut it.info.message)
    }
}

#[inline(always)]
unsafe fn buffers(list: *const rc_buffer, count: usize, writable: bool) -> Result<Buffers> {
    let mut buffers = Buffers::default();
    for &rc_buffer { start, len, region, offset } in inputs(list, count, "the list of buffers")? {
        buffers.push(match (start.is_null(), region.is_null()) {
            _ if len == 0 => continue,
            (true, false) => Buffer::Registered(rc_range { region, offset, len }.checked()?),
            (false, true) if offset == 0 => {
                Buffer::plain(Area::of_caller(start, len as usize, writable)?)
            }
            _ => bail!(Arg, "a buffer needs either a start, or a region and an offset"),
        });
    }
    Ok(buffers)
}

#[inline(always)]
unsafe fn outgoing<'a>(message: *const rc_outgoing, tag: u64) -> Result<(Outgoing<'a>, OpOptions)> {
    input(message.cast::<usize>(), "message")?;
    let message = read_growable(message, "message")?;
    let mode = match message.mode {
        RC_MODE_AUTOMATIC => Mode::Automatic,
        RC_MODE_EAGER => Mode::Eager,
        RC_MODE_RENDEZVOUS => Mode::Rendezvous,
        other => bail!(Arg, "mode {other} is not an RC_MODE_* value"),
    };
    let (header, data) =
        (message.header.get("header")?, buffers(message.data, message.data_count, false)?);
    let outgoing =
        Outgoing { id: message.id, header, data, mode, wants_reply: message.wants_reply != 0 };
    Ok((outgoing, op_options(tag, message.timeout_ms)))
}

/// Starts to send a message. It completes when the peer's library has it (eager), when the peer has
/// received it (rendezvous), or with the reply if it wants one. Data that the peer discards gives a
/// `len` of 0, and a receive that it ends part way gives RC_E_STALE, unless a reply is wanted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_send(
    link: *mut rc_link,
    message: *const rc_outgoing,
    tag: u64,
) -> c_int {
    guard(|| {
        let (link, (message, options)) = (&held(link, "link")?.link, outgoing(message, tag)?);
        link.send(message, options)
    })
}

/// Sends a message that is all header, in order with the others of its id. It is not an operation:
/// it has no completion and no deadline, and arrives unless the link ends by force first. This is
/// the quickest way to send a few bytes. If too many are waiting for the peer it gives RC_E_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_tell(link: *mut rc_link, id: u16, header: rc_bytes) -> c_int {
    guard(|| held(link, "link")?.link.tell(id, header.get("header")?))
}

/// Starts to move a message's data into buffers, in order. If they are too short it gives
/// RC_E_SHORT, changes nothing, and can be tried again. `timeout_ms` is its deadline: 0 is 30 s,
/// and `RC_NEVER` is none. The message may be destroyed at once.
///
/// Device memory can take only a rendezvous in which both ends use regions alone and the sender has
/// at most 16 pieces. Any other message gives RC_E_ARG, and can still be received into host memory.
///
/// Data that is still with the sender gives RC_E_STATE once you have replied, and RC_E_STALE once
/// the link has ended. Eager data gives RC_E_STALE only after `RC_EVENT_LINK_CLOSED`, and can still
/// be read in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_receive(
    message: *mut rc_message,
    into: *const rc_buffer,
    count: usize,
    timeout_ms: u64,
    tag: u64,
) -> c_int {
    guard(|| {
        held(message, "message")?
            .message
            .receive(buffers(into, count, true)?, op_options(tag, timeout_ms))
    })
}

/// Starts to send the one reply that a message asks for, which completes as any message does. If
/// the message's data is still with its sender, call `rc_message_receive` first, or it is
/// discarded. If the reply fails unsent, so does the request. If the link has ended it gives
/// RC_E_STALE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_reply(
    message: *mut rc_message,
    reply: *const rc_outgoing,
    tag: u64,
) -> c_int {
    guard(|| {
        let (message, (reply, options)) =
            (&held(message, "message")?.message, outgoing(reply, tag)?);
        message.reply(reply, options)
    })
}

/// Frees a message. Data that was not received is discarded, and a sender that is still waiting for
/// a reply is told that none will come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_destroy(message: *mut rc_message) {
    free_handle(message);
}
