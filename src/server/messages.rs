//! The protocol's requests and replies, as the server takes and gives them.

use super::OnEnd;
use crate::base::{Op, Principal, Psn, Qpn, Result, SessionId, bail};
use crate::device::Remote;
use crate::memory::Range;
use crate::session::Bytes;
use crate::wire::Token;

const MAX_ETAG: usize = 127;

/// A client's PREPARE, not yet checked.
#[derive(Clone, Copy)]
pub struct Prepare<'a> {
    /// Who will own the session.
    pub principal: Principal,
    /// Which way the bytes move.
    pub op: Op,
    /// The object's name.
    pub target: &'a [u8],
    /// Where in the object the bytes start.
    pub offset: u64,
    /// How many there are.
    pub size: u64,
    /// The PSN of the client's first packet.
    pub psn: u32,
    /// The client's secret, and the write's immediate.
    pub cookie: u32,
    /// The client's address, as text.
    pub token: &'a [u8],
}

/// What a gateway may add to a PREPARE.
#[derive(Default)]
pub struct PrepareOptions {
    /// The gateway's own name for the session.
    pub tag: u64,
    /// Replaces the server's time to READY.
    pub prepare_ms: Option<u64>,
    /// Replaces the server's time for the transfer.
    pub execute_ms: Option<u64>,
    /// If not empty, a GET is served from these, in order, and needs no staging.
    pub source: Vec<Range>,
    /// If set, a GET is written in windows, and has a staging buffer of this many bytes for them.
    pub stream_buffer: Option<u64>,
    /// What FINAL says of an object that is streamed, or served from `source`.
    pub version: ObjectVersion,
    /// Called once, after the session has ended and `source` is free.
    pub on_end: Option<OnEnd>,
    /// Called before that, and at once, if the session ends while its lease is out.
    pub on_abort: Option<OnEnd>,
}

/// The reply to a PREPARE.
#[derive(Clone, Copy, Debug)]
pub struct Prepared {
    /// The new session.
    pub id: SessionId,
    /// The server's queue pair.
    pub qpn: Qpn,
    /// The PSN of the server's first packet.
    pub psn: Psn,
    /// Where a PUT is written.
    pub staging: Option<Remote>,
    /// The server's address.
    pub token: Token,
}

/// A client's READY, not yet checked.
#[derive(Clone, Copy)]
pub struct Ready {
    /// Must own the session.
    pub principal: Principal,
    /// `None` if the text was not an id.
    pub id: Option<SessionId>,
    /// Must be PREPARE's.
    pub cookie: u32,
    /// The client's queue pair.
    pub qpn: u32,
    /// Where a GET is written. A field of 0 takes the token's.
    pub buffer: Remote,
}

/// The reply to a READY.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Final {
    /// The bytes arrived.
    Done {
        /// How many.
        bytes: u64,
        /// As staged.
        version: ObjectVersion,
    },
    /// The client did not take a GET's write, and may send READY again.
    Busy,
}

/// An object's etag and version id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectVersion {
    etag: Bytes,
    version: Bytes,
}

impl ObjectVersion {
    /// Refuses either if it is over 127 bytes.
    pub fn new(etag: &[u8], version: &[u8]) -> Result<Self> {
        for (name, len) in [("etag", etag.len()), ("version id", version.len())] {
            if len > MAX_ETAG {
                bail!(Trunc, "the {name} has {len} bytes; the most is {MAX_ETAG}");
            }
        }
        Ok(Self { etag: Bytes::from_slice(etag), version: Bytes::from_slice(version) })
    }

    /// The etag.
    pub fn etag(&self) -> &[u8] {
        &self.etag
    }

    /// The version id.
    pub fn version_id(&self) -> &[u8] {
        &self.version
    }
}
