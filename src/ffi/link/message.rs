//! Sending messages, and `rc_message`: one that has come.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::{rc_bytes, rc_link, ticket};
use crate::base::{Result, bail};
use crate::ffi::pointers::{Gift, Growable, free_handle, input, inputs, read_growable};
use crate::ffi::region::{rc_range, rc_region};
use crate::ffi::status::guard;
use crate::link::wire::Frame;
use crate::link::{Buffer, Buffers, Message, Mode, Outgoing, Ticket};
use crate::memory::Area;

/// Eager up to 32 KiB, and rendezvous above that.
pub const RC_MODE_AUTOMATIC: u8 = 0;
/// The data goes at once, and the receiver's library holds it.
pub const RC_MODE_EAGER: u8 = 1;
/// The data goes when the receiver says where, with no copy if both ends use regions.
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

/// A piece of a message's data: any host memory, or part of a region.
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
    /// Its deadline, reply included; 0 is 30 s, and `RC_NEVER` is none.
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
    /// As its sender gave it.
    pub id: u16,
    /// 1 if its sender is waiting for a reply.
    pub wants_reply: u8,
    /// As its sender gave it.
    pub header: rc_bytes,
    /// Bytes of data.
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
                Buffer::Plain(Area::of_caller(start, len as usize, writable)?)
            }
            _ => bail!(Arg, "a buffer needs either a start, or a region and an offset"),
        });
    }
    Ok(buffers)
}

#[inline(always)]
unsafe fn outgoing<'a>(message: *const rc_outgoing, tag: u64) -> Result<(Outgoing<'a>, Ticket)> {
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
    Ok((outgoing, ticket(tag, message.timeout_ms)))
}

/// Starts to send a message. It completes when the peer's library has it (eager), when the peer has
/// received or discarded it (rendezvous), or with the reply if it wants one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_send(
    link: *mut rc_link,
    message: *const rc_outgoing,
    tag: u64,
) -> c_int {
    guard(|| {
        let (link, (message, ticket)) = (&input(link, "link")?.link, outgoing(message, tag)?);
        link.send(message, ticket)
    })
}

/// Sends a message that is all header, in order with the others of its id. It is not an operation:
/// it has no completion and no deadline, and arrives unless the link ends by force first. This is
/// the quickest way to send a few bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_tell(link: *mut rc_link, id: u16, header: rc_bytes) -> c_int {
    guard(|| input(link, "link")?.link.tell(id, header.get("header")?))
}

/// Starts to move a message's data into host buffers, in order. If they are too short it gives
/// RC_E_SHORT, and can be tried again. A `timeout_ms` of 0 is 30 s. The message may be destroyed at
/// once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_receive(
    message: *mut rc_message,
    into: *const rc_buffer,
    count: usize,
    timeout_ms: u64,
    tag: u64,
) -> c_int {
    guard(|| {
        input(message, "message")?
            .message
            .receive(buffers(into, count, true)?, ticket(tag, timeout_ms))
    })
}

/// As `rc_link_send`, for the one reply that a message asks for. If the link has ended it gives
/// RC_E_STALE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_reply(
    message: *mut rc_message,
    reply: *const rc_outgoing,
    tag: u64,
) -> c_int {
    guard(|| {
        let (message, (reply, ticket)) =
            (&input(message, "message")?.message, outgoing(reply, tag)?);
        message.reply(reply, ticket)
    })
}

/// Frees a message. Data that was not received is discarded, and a sender that is still waiting for
/// a reply is told that none will come.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_message_destroy(message: *mut rc_message) {
    free_handle(message);
}
