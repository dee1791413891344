//! `rc_listener` and `rc_applicant`: letting peers in.

use std::ffi::{CString, c_char, c_int};

use super::{new_link, or_default, rc_bytes, rc_link, rc_link_opts};
use crate::base::{bail, error};
use crate::ffi::device::rc_device;
use crate::ffi::pointers::{
    Gift, Growable, c_text, free_handle, held, input, output, read_growable, write_held,
};
use crate::ffi::queue::rc_queue;
use crate::ffi::status::{c_string, guard};
use crate::link::{Applicant, Listener, ListenerOptions};

/// The listener opens no socket, and takes only what is given to `rc_listener_take_hello`.
pub const RC_LISTENER_NO_SOCKET: u32 = 1;

/// Turns peers' hellos into `RC_EVENT_APPLICANT`, within limits.
pub struct rc_listener {
    pub(super) listener: Listener,
    address: Option<CString>,
}

/// A peer that asks for a link. It costs no queue pair or buffer until it is accepted.
pub struct rc_applicant {
    pub(in crate::ffi) info: rc_applicant_info,
    applicant: Applicant,
    _texts: [CString; 2],
}

/// A listener's limits. A field that is 0 takes its default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_listener_opts {
    /// sizeof(rc_listener_opts).
    pub struct_size: usize,
    /// `RC_LISTENER_NO_SOCKET`, or 0.
    pub flags: u32,
    /// Applicants that await your answer, and as many connections that await a hello; 128 by
    /// default. More peers are told to come back, which they do until their own connect_timeout_ms.
    pub max_pending: u32,
    /// Links that you accepted and that have not ended; 1,024 by default.
    pub max_links: u32,
    /// How long a connection may take to send a hello and be answered; 5,000 by default.
    pub connect_timeout_ms: u32,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_listener_opts {
    const FIRST_SIZE: usize = 24;
}

/// What is known of an applicant. It lasts until `rc_applicant_destroy`.
#[repr(C)]
pub struct rc_applicant_info {
    /// Yours, to answer and destroy.
    pub applicant: *mut rc_applicant,
    /// The `credentials` of the peer's `rc_link_opts`.
    pub credentials: rc_bytes,
    /// The "HOST:PORT" that the hello came from, or "" if you carried it.
    pub address: *const c_char,
    /// The RDMA address that accepting will connect to, chosen from those that the peer offers.
    pub gid: *const c_char,
}

impl rc_applicant {
    pub(in crate::ffi) fn gift(applicant: Applicant) -> Gift<Self> {
        let address = applicant.socket_address().map(|it| it.to_string()).unwrap_or_default();
        let texts = [address, applicant.gid().to_string()].map(c_string);
        let info = rc_applicant_info {
            applicant: std::ptr::null_mut(),
            credentials: rc_bytes::of(applicant.credentials()),
            address: texts[0].as_ptr(),
            gid: texts[1].as_ptr(),
        };
        Gift::new(Self { info, applicant, _texts: texts }, |it| &mut it.info.applicant)
    }
}

/// Listens on TCP at `address`: "HOST:PORT", or "PORT" for loopback. An IPv6 HOST goes in brackets.
/// Port 0 is any free port, and NULL is any free port on loopback. Applicants come on `queue` with
/// `tag`. A HOST that is a name is looked up before this returns. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_listener_create(
    device: *mut rc_device,
    queue: *mut rc_queue,
    address: *const c_char,
    opts: *const rc_listener_opts,
    tag: u64,
    out: *mut *mut rc_listener,
) -> c_int {
    guard(|| {
        let (engine, events) = (&held(device, "device")?.0, input(queue, "queue")?.sink());
        let (opts, default) = (read_growable(opts, "opts")?, ListenerOptions::default());
        let address = match (opts.flags, c_text(address)) {
            (0, address) => Some(or_default(address, "0".into())),
            (RC_LISTENER_NO_SOCKET, address) if address.is_empty() => None,
            (RC_LISTENER_NO_SOCKET, _) => bail!(Arg, "a listener with no socket has no address"),
            (flags, _) => bail!(Arg, "flags {flags:#x} has bits other than RC_LISTENER_NO_SOCKET"),
        };
        let options = ListenerOptions {
            max_pending: or_default(opts.max_pending, default.max_pending),
            max_links: or_default(opts.max_links, default.max_links),
            connect_timeout_ms: or_default(opts.connect_timeout_ms, default.connect_timeout_ms),
        };
        output(out, "out")?;
        let store = |listener: Listener| {
            let address = listener.address().map(|it| c_string(it.to_string()));
            write_held(out, rc_listener { address, listener })
        };
        Listener::new_into(engine, address.as_deref(), options, events, tag, store).map(drop)
    })
}

/// Gives the "HOST:PORT" that a listener is at, or RC_E_STATE if it has no socket. The text is
/// ours, and lasts as long as the listener.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_listener_address(
    listener: *mut rc_listener,
    address: *mut *const c_char,
) -> c_int {
    guard(|| {
        let text = input(listener, "listener")?.address.as_ref();
        let text = text.ok_or_else(|| error!(State, "the listener has no socket"))?;
        output(address, "address")?.write(text.as_ptr());
        Ok(())
    })
}

/// Takes a hello that you carried. `RC_EVENT_APPLICANT` follows with `tag`, and once you have
/// answered it, so does `RC_EVENT_GREETING` with the bytes to carry back. At the listener's
/// max_pending or max_links it gives RC_E_LIMIT, and can be called again later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_listener_take_hello(
    listener: *mut rc_listener,
    hello: rc_bytes,
    tag: u64,
) -> c_int {
    guard(|| held(listener, "listener")?.listener.take_hello(hello.get("hello")?, tag))
}

/// Frees a listener and its port, even if a forked child has the socket, and hangs up on peers that
/// have no answer yet. Open links carry on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_listener_destroy(listener: *mut rc_listener) {
    free_handle(listener);
}

/// Starts to open an applicant's link, on the listener's device, with its events on `queue`. After
/// a failure the applicant can still be refused. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_applicant_accept(
    applicant: *mut rc_applicant,
    queue: *mut rc_queue,
    opts: *const rc_link_opts,
    tag: u64,
    out: *mut *mut rc_link,
) -> c_int {
    guard(|| {
        let applicant = &held(applicant, "applicant")?.applicant;
        new_link((queue, opts, tag), out, |options, events, store| {
            applicant.accept_into(options, events, tag, store)
        })
    })
}

/// Refuses an applicant. Its link ends with RC_E_SESSION and the first 512 bytes of `reason`, which
/// may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_applicant_refuse(
    applicant: *mut rc_applicant,
    reason: *const c_char,
) -> c_int {
    guard(|| held(applicant, "applicant")?.applicant.refuse(&c_text(reason)))
}

/// Frees an applicant, and refuses it if it has had no answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_applicant_destroy(applicant: *mut rc_applicant) {
    free_handle(applicant);
}
