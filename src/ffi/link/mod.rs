//! `rc_link`: one end of a lasting connection.

pub mod completion;
pub mod group;
pub mod listener;
pub mod message;
pub mod stats;
pub mod transfer;
pub mod work_status;

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use group::rc_link_group;

use super::blocks::server::rc_block_server;
use super::contract::rc_principal_id;
use super::device::rc_device;
use super::pointers::{
    Growable, c_text, free_handle, held, input, inputs, output, read_growable, write_held,
};
use super::queue::{Delivery, rc_queue};
use super::status::guard;
use crate::base::{Principal, Result, bail};
use crate::engine::Sink;
use crate::link::wire::Greeting;
use crate::link::{DEFAULT_TIMEOUT_MS, EventSink, Link, LinkOptions, OpOptions};

/// The link may expose regions to its peer. It costs a protection domain.
pub const RC_LINK_EXPOSES: u32 = 1;
/// The most bytes of credentials that a hello carries.
pub const RC_MAX_CREDENTIALS: usize = 8192;
const _: () = assert!(RC_MAX_CREDENTIALS == Greeting::MAX_CREDENTIALS);

/// One end of a lasting connection. An operation that starts with RC_OK completes exactly once, on
/// the link's queue and with the operation's tag; leave its memory alone until then. Every other
/// event has the link's tag.
pub struct rc_link {
    pub(super) link: Link,
    pub(super) sink: Sink<Delivery>,
}

/// Any bytes. It may be (NULL, 0).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_bytes {
    /// The first byte.
    pub start: *const c_void,
    /// How many bytes.
    pub len: usize,
}

/// The settings of one end of a link. A field that is 0 takes its default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_link_opts {
    /// sizeof(rc_link_opts).
    pub struct_size: usize,
    /// `RC_LINK_EXPOSES`, or 0.
    pub flags: u32,
    /// How long opening may take; 5,000 by default.
    pub connect_timeout_ms: u32,
    /// How long the peer may be silent. A dead peer ends the link within 1.25 times this; 10,000 by
    /// default, and at least 40.
    pub peer_timeout_ms: u32,
    /// How long posted work may take to drain after a cancel or a deadline, before the link is
    /// ended. By default it is 2,000, plus on a NIC the time in which a lost packet is sent again.
    pub grace_ms: u32,
    /// Bytes of the peer's messages held for one id; 4 MiB by default, and from 64 KiB to 1 GiB.
    /// All ids share four times as many.
    pub message_window: u32,
    /// Operations outstanding at once; 65,536 by default, and from 4 to 1,048,576.
    pub max_operations: u32,
    /// For the application at the accepting end to judge. They are not encrypted.
    pub credentials: rc_bytes,
    /// If set, the peer's has, get and put come to the link's queue as `RC_EVENT_BATCH`.
    pub block_server: *mut rc_block_server,
    /// Who the peer's batches are for, if there is a `block_server`.
    pub principal: rc_principal_id,
    /// If set, the peer can reach whatever is exposed to this group. Then `rc_link_expose` and
    /// `rc_link_revoke` give RC_E_STATE, and so do their forms for a layout.
    pub group: *mut rc_link_group,
    /// The most pairs of ports that the link uses; 16 by default, and at most 32.
    pub max_ports: u32,
    /// Sets of queue pairs on each pair of ports, so that reads and writes take several routes
    /// through the fabric; 1 by default. The ends agree on the smaller, and on at most 32 in all.
    pub qps_per_port: u32,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_link_opts {
    const FIRST_SIZE: usize = 88;
}

impl rc_bytes {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast(), len: bytes.len() }
    }

    #[inline]
    pub(super) unsafe fn get<'a>(self, name: &str) -> Result<&'a [u8]> {
        inputs(self.start.cast(), self.len, name)
    }
}

/// `value`, unless it is 0.
pub(super) fn or_default<T: Default + PartialEq>(value: T, default: T) -> T {
    if value == T::default() { default } else { value }
}

pub(super) fn op_options(tag: u64, timeout_ms: u64) -> OpOptions {
    OpOptions { tag, timeout_ms: or_default(timeout_ms, DEFAULT_TIMEOUT_MS) }
}

/// Makes a handle on the link that `start` stores.
unsafe fn new_link(
    (queue, opts, tag): (*mut rc_queue, *const rc_link_opts, u64),
    out: *mut *mut rc_link,
    start: impl FnOnce(LinkOptions, EventSink, &dyn Fn(Link) -> Arc<rc_link>) -> Result<Arc<rc_link>>,
) -> Result<()> {
    let (queue, opts, default) =
        (input(queue, "queue")?, read_growable(opts, "opts")?, LinkOptions::default());
    if opts.flags & !RC_LINK_EXPOSES != 0 {
        bail!(Arg, "flags {:#x} has bits other than RC_LINK_EXPOSES", opts.flags);
    }
    let (credentials, principal) =
        (opts.credentials.get("credentials")?, Principal(opts.principal.id));
    LinkOptions::check_credentials(credentials)?;
    let options = LinkOptions {
        credentials: credentials.into(),
        exposes: opts.flags != 0,
        group: opts.group.as_ref().map(|group| group.0.membership()),
        connect_timeout_ms: or_default(opts.connect_timeout_ms, default.connect_timeout_ms),
        peer_timeout_ms: or_default(opts.peer_timeout_ms, default.peer_timeout_ms),
        grace_ms: (opts.grace_ms != 0).then_some(opts.grace_ms),
        message_window: or_default(opts.message_window, default.message_window),
        max_operations: or_default(opts.max_operations, default.max_operations),
        max_ports: or_default(opts.max_ports, default.max_ports),
        qps_per_port: or_default(opts.qps_per_port, default.qps_per_port),
        service: opts.block_server.as_ref().map(|it| it.service(principal, queue.sink(), tag)),
    };
    output(out, "out")?;
    let store = |link| write_held(out, rc_link { link, sink: queue.sink() });
    start(options, queue.sink(), &store).map(drop)
}

/// Starts to connect to the listener at `address`: "HOST:PORT", or "PORT" for loopback.
/// An IPv6 HOST goes in brackets. A listener that is busy is asked again until connect_timeout_ms.
/// `RC_EVENT_LINK_OPENED` follows if that works, and `RC_EVENT_LINK_CLOSED` whenever it ends.
///
/// With a NULL address, the hello comes as `RC_EVENT_GREETING`. Carry it to the peer's
/// `rc_listener_take_hello`, and the answer back to `rc_link_take_answer`. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_create(
    device: *mut rc_device,
    queue: *mut rc_queue,
    address: *const c_char,
    opts: *const rc_link_opts,
    tag: u64,
    out: *mut *mut rc_link,
) -> c_int {
    guard(|| {
        let (engine, address) =
            (&held(device, "device")?.0, address.as_ref().map(|_| c_text(address)));
        new_link((queue, opts, tag), out, |options, events, store| {
            Link::connect_into(engine, address.as_deref(), options, events, tag, store)
        })
    })
}

/// Takes the answer to a hello that you carried. After a failure the link still waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_take_answer(link: *mut rc_link, answer: rc_bytes) -> c_int {
    guard(|| held(link, "link")?.link.take_answer(answer.get("answer")?))
}

/// Asks every operation with this tag to end; RC_E_STALE if there is none. Each still completes:
/// with RC_E_STALE, or with RC_OK if it finished first. Work that is posted drains within grace_ms,
/// or else the link ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_cancel(link: *mut rc_link, tag: u64) -> c_int {
    guard(|| held(link, "link")?.link.cancel(tag))
}

/// Starts to close an open link. Both ends finish what is outstanding, and may receive and reply,
/// but start nothing else. `RC_EVENT_LINK_CLOSED` follows, with RC_OK only if nothing was lost.
/// After `timeout_ms` the link is ended by force: 0 is 30 s, and `RC_NEVER` is never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_close(link: *mut rc_link, timeout_ms: u64) -> c_int {
    guard(|| held(link, "link")?.link.close(or_default(timeout_ms, DEFAULT_TIMEOUT_MS)))
}

/// Starts to end a link by force, in any state. It does nothing to one that has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_abort(link: *mut rc_link) -> c_int {
    guard(|| held(link, "link").map(|link| link.link.abort()))
}

/// Aborts the link and frees the handle; its last events still come. Before `RC_EVENT_LINK_CLOSED`
/// it waits for queue pairs to be destroyed, so on an event loop call it after that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_destroy(link: *mut rc_link) {
    if let Some(link) = link.as_ref() {
        guard(|| {
            link.link.stop();
            Ok(())
        });
    }
    free_handle(link);
}
