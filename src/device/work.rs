//! Work requests and their completions.

use std::ffi::CStr;
use std::fmt;

use arrayvec::ArrayVec;

use super::Mtu;
use crate::base::{Lkey, Rkey};

/// A piece of registered local memory, laid out as `ibv_sge`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// Where it starts.
    pub addr: u64,
    /// Never 0, which some devices read as 2 GiB.
    pub len: u32,
    /// The region it lies in.
    pub lkey: Lkey,
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Where it starts.
    pub addr: u64,
    /// The region it lies in.
    pub rkey: Rkey,
}

/// What a send queue is asked to do. Immediates are in host byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendOp {
    /// Fills the peer's next receive.
    Send {
        /// Shown in the peer's completion.
        immediate: Option<u32>,
    },
    /// Writes to the peer's memory.
    Write {
        /// Where the bytes go.
        to: Remote,
        /// If set, the write also uses up a receive and is shown in its completion.
        immediate: Option<u32>,
    },
    /// Reads from the peer's memory.
    Read {
        /// Where the bytes come from.
        from: Remote,
    },
}

/// The local side of a work request.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// Registered memory, which the device may touch until the work completes.
    Gather(&'a [Sge]),
    /// Bytes that are copied before posting returns; at most the QP's `inline_bytes`.
    Inline(&'a [u8]),
}

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendWork<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub op: SendOp,
    /// The local bytes.
    pub payload: Payload<'a>,
    /// Whether success makes a completion. Failure always does.
    pub signalled: bool,
}

/// One request for a receive queue.
#[derive(Clone, Copy, Debug)]
pub struct RecvWork<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// Where a send lands. Empty for a write with immediate.
    pub scatter: &'a [Sge],
}

/// What completed. It means nothing unless the status is success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// Our send.
    Send,
    /// Our write.
    Write,
    /// Our read.
    Read,
    /// The peer's send.
    Recv,
    /// The peer's write with immediate.
    RecvWrite,
    /// Nothing that we post.
    Other,
}

/// A work request's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's id.
    pub id: u64,
    /// How it ended.
    pub status: WorkStatus,
    /// What it was.
    pub opcode: Opcode,
    /// Bytes received or read.
    pub len: u32,
    /// The peer's immediate, in host byte order.
    pub immediate: Option<u32>,
    /// The queue pair that it was posted to.
    pub qp_number: u32,
    /// The driver's own code for a failure, or 0.
    pub vendor_error: u32,
}

impl Completion {
    /// One that says no more than how it ended.
    pub fn new(qp_number: u32, id: u64, status: WorkStatus) -> Self {
        let opcode = Opcode::Other;
        Self { id, status, opcode, len: 0, immediate: None, qp_number, vendor_error: 0 }
    }
}

pub(super) const POLL_BATCH: usize = 32;

/// Room for one poll's completions.
pub type Completions = ArrayVec<Completion, POLL_BATCH>;

/// An `ibv_wc_status`. Drivers may report values that have no name here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorkStatus(pub u32);

#[allow(missing_docs, reason = "`name` describes each")]
impl WorkStatus {
    pub const SUCCESS: Self = Self(0);
    pub const LOCAL_LENGTH: Self = Self(1);
    pub const LOCAL_QP_OPERATION: Self = Self(2);
    pub const LOCAL_PROTECTION: Self = Self(4);
    pub const FLUSHED: Self = Self(5);
    pub(crate) const BAD_RESPONSE: Self = Self(7);
    pub(crate) const LOCAL_ACCESS: Self = Self(8);
    pub const REMOTE_INVALID_REQUEST: Self = Self(9);
    pub const REMOTE_ACCESS: Self = Self(10);
    pub const REMOTE_OPERATION: Self = Self(11);
    pub const RETRIES_EXCEEDED: Self = Self(12);
    pub const RNR_RETRIES_EXCEEDED: Self = Self(13);
    pub const RESPONSE_TIMEOUT: Self = Self(20);

    /// The name that libibverbs gives the value.
    pub fn name(self) -> &'static CStr {
        const NAMES: [&CStr; 24] = [
            c"IBV_WC_SUCCESS",
            c"IBV_WC_LOC_LEN_ERR",
            c"IBV_WC_LOC_QP_OP_ERR",
            c"IBV_WC_LOC_EEC_OP_ERR",
            c"IBV_WC_LOC_PROT_ERR",
            c"IBV_WC_WR_FLUSH_ERR",
            c"IBV_WC_MW_BIND_ERR",
            c"IBV_WC_BAD_RESP_ERR",
            c"IBV_WC_LOC_ACCESS_ERR",
            c"IBV_WC_REM_INV_REQ_ERR",
            c"IBV_WC_REM_ACCESS_ERR",
            c"IBV_WC_REM_OP_ERR",
            c"IBV_WC_RETRY_EXC_ERR",
            c"IBV_WC_RNR_RETRY_EXC_ERR",
            c"IBV_WC_LOC_RDD_VIOL_ERR",
            c"IBV_WC_REM_INV_RD_REQ_ERR",
            c"IBV_WC_REM_ABORT_ERR",
            c"IBV_WC_INV_EECN_ERR",
            c"IBV_WC_INV_EEC_STATE_ERR",
            c"IBV_WC_FATAL_ERR",
            c"IBV_WC_RESP_TIMEOUT_ERR",
            c"IBV_WC_GENERAL_ERR",
            c"IBV_WC_TM_ERR",
            c"IBV_WC_TM_RNDV_INCOMPLETE",
        ];
        NAMES.get(self.0 as usize).copied().unwrap_or(c"unknown status")
    }

    /// The likely cause, on a queue pair that was paired at `mtu`.
    pub fn hint(self, mtu: Mtu) -> Option<String> {
        let same_mtu = format!("is the peer's MTU {}, as ours is", mtu.bytes());
        Some(match self {
            Self::RETRIES_EXCEEDED => {
                format!("is the peer connected and reachable, and {same_mtu}?")
            }
            Self::RNR_RETRIES_EXCEEDED => "the peer posted no receive".into(),
            Self::REMOTE_ACCESS => {
                "the peer refused that address, length or rkey, or has revoked the region".into()
            }
            Self::REMOTE_INVALID_REQUEST => {
                format!("{same_mtu}, and does its queue pair allow this?")
            }
            Self::FLUSHED | Self::LOCAL_ACCESS | Self::LOCAL_LENGTH => {
                format!("{same_mtu}, and did it keep within bounds?")
            }
            _ => return None,
        })
    }

    /// Whether the peer never took the message, so that it may be sent again.
    pub(crate) fn ran_out_of_retries(self) -> bool {
        self == Self::RETRIES_EXCEEDED || self == Self::RNR_RETRIES_EXCEEDED
    }
}

impl fmt::Display for WorkStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.name().to_string_lossy(), self.0)
    }
}

impl fmt::Debug for WorkStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
