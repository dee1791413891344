//! A session of `rc_table`, as C sees it.

use std::ffi::{c_char, c_void};
use std::ptr;

use crate::base::{Moment, Op, Psn, Qpn, Result, SessionId, bail};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::{Growable, text_field};
use crate::session::{Bytes, HoldsQueues, Session};

/// The session is waiting for READY.
pub const RC_STATE_PREPARED: u8 = 0;
/// PREPARE's response is being sent.
pub const RC_STATE_PUBLISHING: u8 = 1;
/// The bytes are moving.
pub const RC_STATE_TRANSFERRING: u8 = 2;
/// The bytes have moved, and the last response is being sent.
pub const RC_STATE_COMPLETING: u8 = 3;
/// The session has ended, and is waiting to be torn down.
pub const RC_STATE_REAPING: u8 = 4;

/// The most bytes in a table session's target, owner or authorization.
pub const RC_TABLE_MAX_STRING: u32 = 65536;

/// The gateway's side of a transfer. The table never reads through these pointers, or frees them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_table_transport {
    /// The queue pair.
    pub qp: *mut c_void,
    /// The queue pair's completion queue.
    pub cq: *mut c_void,
    /// The reference to the device. Release it when you destroy the QP: both are forgotten then.
    pub device: *mut c_void,
    /// The staging buffer.
    pub staging: *mut c_void,
    /// The staging buffer's memory region.
    pub staging_mr: *mut c_void,
    /// The slot in the retired ring, or 0. It is yours to spend.
    pub ring_reservation: u64,
    /// The QP's number, or 0.
    pub qpn: u32,
    /// The QP's first PSN.
    pub psn: u32,
}

/// The client's side of a transfer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_table_endpoint {
    /// The client's QP number, or 0.
    pub qpn: u32,
    /// The QP's first PSN.
    pub psn: u32,
    /// The client's GID.
    pub gid: [u8; 16],
    /// The address of the client's buffer.
    pub addr: u64,
    /// The rkey of the client's buffer.
    pub rkey: u32,
}

/// The part of a session that you set, when you insert it or in a visitor.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_table_session {
    /// `sizeof` this struct.
    pub struct_size: usize,
    /// `RC_OP_GET` or `RC_OP_PUT`.
    pub op: u8,
    /// Not 0 once READY may be claimed. `rc_table_finish_publishing` sets it.
    pub published: u8,
    /// The client's secret, which READY must repeat.
    pub cookie: u32,
    /// How many bytes move.
    pub size: u64,
    /// Where in the object the transfer starts.
    pub offset: u64,
    /// When a Prepared or Transferring session expires, on the table's clock. 0 means never.
    pub client_deadline_ms: u64,
    /// The object's name.
    pub target: rc_str_in,
    /// Who may claim READY.
    pub owner: rc_str_in,
    /// Any bytes of yours.
    pub authorization: rc_str_in,
    /// The gateway's side.
    pub transport: rc_table_transport,
    /// The client's side.
    pub client: rc_table_endpoint,
    /// Anything of yours. The table never reads through it, or frees it.
    pub user_data: *mut c_void,
}

// SAFETY: it is `repr(C)`, starts with its size, and is all defaults when zero.
unsafe impl Growable for rc_table_session {
    const FIRST_SIZE: usize = 184;
}

/// The part of a session that only the table's operations change. Fields may be added at its end.
#[repr(C)]
pub struct rc_table_status {
    /// 32 lowercase hex digits and a NUL.
    pub id: [c_char; 33],
    /// An `RC_STATE_*` value.
    pub state: u8,
    /// 1 while a destroy is under way.
    pub destroy_claimed: u8,
    /// 1 once a destroy has failed.
    pub poisoned: u8,
    /// How many I/O references keep the session from being destroyed.
    pub io_count: u32,
    /// When the response being sent is overdue, on the table's clock. 0 means never.
    pub send_deadline_ms: u64,
}

/// What C keeps in a session beyond the fields that every user has.
pub(super) struct CallerFields {
    authorization: Bytes,
    pub transport: rc_table_transport,
    client: rc_table_endpoint,
    user_data: *mut c_void,
}

// SAFETY: its pointers are the caller's, and we only ever hand them back.
unsafe impl Send for CallerFields {}

impl HoldsQueues for CallerFields {
    fn has_queues(&self) -> bool {
        !self.transport.qp.is_null() || !self.transport.cq.is_null()
    }

    fn forget_qp(&mut self) {
        (self.transport.qp, self.transport.device) = (ptr::null_mut(), ptr::null_mut());
    }

    fn forget_cq(&mut self) {
        self.transport.cq = ptr::null_mut();
    }
}

impl rc_table_session {
    /// Its strings point into `session`.
    pub(super) fn of(session: &Session<CallerFields>) -> Self {
        let view = |text: &Bytes| rc_str_in { ptr: text.as_ptr().cast(), len: text.len() as u32 };
        Self {
            struct_size: size_of::<Self>(),
            op: session.op as u8,
            published: session.published.into(),
            cookie: session.cookie,
            size: session.size,
            offset: session.offset,
            client_deadline_ms: zero_if_never(session.client_deadline()),
            target: view(&session.target),
            owner: view(&session.owner),
            authorization: view(&session.payload.authorization),
            transport: session.payload.transport,
            client: session.payload.client,
            user_data: session.payload.user_data,
        }
    }

    /// Checks the fields, and copies them into a new session.
    #[inline(always)]
    pub(super) unsafe fn to_session(self) -> Result<Session<CallerFields>> {
        let Self { transport, client, user_data, .. } = self;
        check_numbers(transport.qpn, transport.psn)?;
        check_numbers(client.qpn, client.psn)?;
        let (op, owner) = (Op::new(self.op)?, bounded(self.owner, "owner")?);
        let authorization = Bytes::from_slice(bounded(self.authorization, "authorization")?);
        let mut session =
            Session::new(op, owner, CallerFields { authorization, transport, client, user_data });
        session.target = Bytes::from_slice(bounded(self.target, "target")?);
        session.published = self.published != 0;
        (session.cookie, session.size, session.offset) = (self.cookie, self.size, self.offset);
        if self.client_deadline_ms != 0 {
            session.set_client_deadline(Moment(self.client_deadline_ms));
        }
        Ok(session)
    }
}

impl rc_table_status {
    pub(super) fn of(id: SessionId, session: &Session<CallerFields>) -> Self {
        Self {
            id: text_field(id.hex().as_bytes()),
            state: session.state() as u8,
            destroy_claimed: session.is_destroy_claimed().into(),
            poisoned: session.is_poisoned().into(),
            io_count: session.io_count(),
            send_deadline_ms: zero_if_never(session.send_deadline()),
        }
    }
}

fn zero_if_never(deadline: Moment) -> u64 {
    if deadline == Moment::NEVER { 0 } else { deadline.0 }
}

/// A QP number of 0 is one that is not known yet.
fn check_numbers(qpn: u32, psn: u32) -> Result<()> {
    if qpn != 0 {
        Qpn::new(qpn)?;
    }
    Psn::new(psn)?;
    Ok(())
}

#[inline(always)]
unsafe fn bounded<'a>(text: rc_str_in, name: &str) -> Result<&'a [u8]> {
    if text.len > RC_TABLE_MAX_STRING {
        bail!(Trunc, "{name} has {} bytes; the limit is {RC_TABLE_MAX_STRING}", text.len);
    }
    text.bytes(name)
}
