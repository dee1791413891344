//! The frames that two software devices exchange. Pure functions.

use crate::base::Rkey;
use crate::device::{Mtu, Remote, SendOp, WorkStatus};

const VERSION: u8 = 2;

/// Bytes in a message.
pub(crate) const MAX_MESSAGE: u32 = 1 << 30;

/// A longer message is cut into frames of this many bytes, so that QPs can take turns.
pub(crate) const SEGMENT: u32 = 1 << 20;

/// How many shards a device has.
pub const SHARDS: u32 = 4;

/// One of a device's shards. A connection joins one shard of each device, and serves their QPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(u8);

impl ShardId {
    /// The shard that has the QP with this number.
    pub fn of(qp: u32) -> Self {
        Self((qp % SHARDS) as u8)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// A frame's header. [`Frame::payload`] bytes follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The dialler's first frame, with the port on which it listens.
    Hello { port: u16, from: ShardId, to: ShardId },
    /// Asks the receiver to send its requests on the connection that the sender dialled from this
    /// port.
    Reuse(u16),
    /// A payload is still arriving.
    Keepalive,
    /// From a send queue.
    Request(Request),
    /// To a send queue.
    Reply(Reply),
}

/// What a request carries so that its reply can find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId {
    /// The requester's QP.
    pub qp: u32,
    /// Changes whenever the requester starts again, which makes earlier replies stale.
    pub attempt: u32,
    /// A PSN that does not wrap.
    pub sequence: u64,
}

/// One frame's share of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Bytes in the whole message.
    pub total: u32,
    /// Where this share starts.
    pub offset: u32,
}

/// A segment of a send or a write, or the whole of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub request_id: RequestId,
    /// The responder's QP.
    pub to: u32,
    pub mtu: Mtu,
    pub op: SendOp,
    pub segment: Segment,
    /// Set if it is from a DC initiator. It takes the place of an immediate.
    pub dc_key: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub request_id: RequestId,
    pub body: ReplyBody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyBody {
    /// Everything before the id's sequence has arrived.
    Ack,
    /// Bytes that were read.
    Data(Segment),
    /// A NIC would have dropped the request silently. This tells that from a slow connection.
    Dropped,
    /// No receive is posted. Holds the encoded time to wait.
    NoReceive(u8),
    /// A receive has now been posted.
    Resume,
    /// The request broke a rule, and completes with this status.
    Fault(WorkStatus),
}

impl Segment {
    pub fn bytes(self) -> u32 {
        (self.total - self.offset).min(SEGMENT)
    }

    /// The rest of the message, if there is any.
    pub fn next(self) -> Option<Self> {
        let offset = self.offset + self.bytes();
        (offset < self.total).then_some(Self { offset, ..self })
    }
}

impl Request {
    pub(crate) fn is_read(&self) -> bool {
        matches!(self.op, SendOp::Read { .. })
    }

    /// How many PSNs it takes.
    pub(crate) fn packets(&self) -> u32 {
        let len = if self.is_read() { self.segment.total } else { self.segment.bytes() };
        self.mtu.packets(len.into())
    }

    pub fn reply(&self, body: ReplyBody) -> Reply {
        let covered = if body == ReplyBody::Ack { self.packets() } else { 0 };
        let sequence = self.request_id.sequence.wrapping_add(covered.into());
        Reply { request_id: RequestId { sequence, ..self.request_id }, body }
    }
}

/// The second byte of a header.
mod kind {
    pub(crate) const HELLO: u8 = 1;
    pub(crate) const REUSE: u8 = 2;
    pub(crate) const KEEPALIVE: u8 = 3;
    pub(super) const SEND: u8 = 4;
    pub(super) const WRITE: u8 = 5;
    pub(super) const READ: u8 = 6;
    pub(crate) const ACK: u8 = 7;
    pub(crate) const DATA: u8 = 8;
    pub(crate) const DROPPED: u8 = 9;
    pub(crate) const NO_RECEIVE: u8 = 10;
    pub(crate) const RESUME: u8 = 11;
    pub(crate) const FAULT: u8 = 12;
}

/// Where each little-endian field of a header starts. Those that a kind does not use are zero.
mod at {
    /// A port, an MTU, a timer or a status.
    pub(crate) const DETAIL: usize = 2;
    /// In a hello, this and `TO` are shards.
    pub(super) const QP: usize = 4;
    pub(crate) const SEQUENCE: usize = 8;
    pub(crate) const ATTEMPT: usize = 16;
    pub(crate) const TO: usize = 20;
    pub(crate) const TOTAL: usize = 24;
    pub(crate) const OFFSET: usize = 28;
    pub(crate) const ADDR: usize = 32;
    pub(crate) const RKEY: usize = 40;
    pub(crate) const IMMEDIATE: usize = 44;
}

/// Set in a request's detail, beside the MTU.
const HAS_IMMEDIATE: u16 = 1;
const HAS_DC_KEY: u16 = 2;

const FAULTS: [WorkStatus; 3] =
    [WorkStatus::REMOTE_INVALID_REQUEST, WorkStatus::REMOTE_ACCESS, WorkStatus::REMOTE_OPERATION];

struct Header([u8; Frame::BYTES]);

impl Header {
    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.0[at..at + N]);
        bytes
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_le_bytes(self.get(at))
    }

    fn put<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&bytes);
    }

    fn put_request_id(&mut self, request_id: RequestId) {
        self.put(at::QP, request_id.qp.to_le_bytes());
        self.put(at::ATTEMPT, request_id.attempt.to_le_bytes());
        self.put(at::SEQUENCE, request_id.sequence.to_le_bytes());
    }

    fn put_segment(&mut self, segment: Segment) {
        self.put(at::TOTAL, segment.total.to_le_bytes());
        self.put(at::OFFSET, segment.offset.to_le_bytes());
    }

    /// Gives the kind and the detail.
    fn put_request(&mut self, request: &Request) -> (u8, u16) {
        self.put_request_id(request.request_id);
        self.put_segment(request.segment);
        self.put(at::TO, request.to.to_le_bytes());
        let (kind, remote, immediate) = match request.op {
            SendOp::Send { immediate } => (kind::SEND, None, immediate),
            SendOp::Write { to, immediate } => (kind::WRITE, Some(to), immediate),
            SendOp::Read { from } => (kind::READ, Some(from), None),
        };
        if let Some(remote) = remote {
            self.put(at::ADDR, remote.addr.to_le_bytes());
            self.put(at::RKEY, remote.rkey.0.to_le_bytes());
        }
        let (word, flag) = match (request.dc_key, immediate) {
            (Some(key), _) => (key, HAS_DC_KEY),
            (None, Some(immediate)) => (immediate, HAS_IMMEDIATE),
            (None, None) => (0, 0),
        };
        self.put(at::IMMEDIATE, word.to_le_bytes());
        (kind, request.mtu.bytes() as u16 | flag)
    }

    /// Gives the kind and the detail.
    fn put_reply(&mut self, reply: &Reply) -> (u8, u16) {
        self.put_request_id(reply.request_id);
        match reply.body {
            ReplyBody::Ack => (kind::ACK, 0),
            ReplyBody::Data(segment) => {
                self.put_segment(segment);
                (kind::DATA, 0)
            }
            ReplyBody::Dropped => (kind::DROPPED, 0),
            ReplyBody::NoReceive(timer) => (kind::NO_RECEIVE, timer.into()),
            ReplyBody::Resume => (kind::RESUME, 0),
            ReplyBody::Fault(status) => (kind::FAULT, status.0 as u16),
        }
    }

    fn shard(&self, at: usize) -> Option<ShardId> {
        (self.word(at) < SHARDS).then(|| ShardId::of(self.word(at)))
    }

    fn segment(&self) -> Option<Segment> {
        let (total, offset) = (self.word(at::TOTAL), self.word(at::OFFSET));
        let sound = total <= MAX_MESSAGE && offset % SEGMENT == 0 && offset < total.max(1);
        sound.then_some(Segment { total, offset })
    }
}

impl Frame {
    /// The size of a header.
    pub const BYTES: usize = 48;

    /// How many bytes follow the header: at most 1 MiB.
    pub fn payload(&self) -> u32 {
        match self {
            Self::Request(request) if !request.is_read() => request.segment.bytes(),
            Self::Reply(Reply { body: ReplyBody::Data(segment), .. }) => segment.bytes(),
            _ => 0,
        }
    }

    /// The header as it is sent.
    #[inline]
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut header = Header([0; Self::BYTES]);
        let (kind, detail) = match self {
            Self::Hello { port, from, to } => {
                header.put(at::QP, [from.0]);
                header.put(at::TO, [to.0]);
                (kind::HELLO, *port)
            }
            Self::Reuse(port) => (kind::REUSE, *port),
            Self::Keepalive => (kind::KEEPALIVE, 0),
            Self::Request(request) => header.put_request(request),
            Self::Reply(reply) => header.put_reply(reply),
        };
        header.put(0, [VERSION, kind]);
        header.put(at::DETAIL, detail.to_le_bytes());
        header.0
    }

    /// `None` for another version, an unknown kind or a field out of range.
    #[inline]
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let header = Header(*bytes);
        let [VERSION, kind] = header.get(0) else { return None };
        let detail = u16::from_le_bytes(header.get(at::DETAIL));
        let request_id = RequestId {
            qp: header.word(at::QP),
            attempt: header.word(at::ATTEMPT),
            sequence: u64::from_le_bytes(header.get(at::SEQUENCE)),
        };
        let addr = u64::from_le_bytes(header.get(at::ADDR));
        let remote = Remote { addr, rkey: Rkey(header.word(at::RKEY)) };
        let immediate = (detail & HAS_IMMEDIATE != 0).then(|| header.word(at::IMMEDIATE));
        let dc_key = (detail & HAS_DC_KEY != 0).then(|| header.word(at::IMMEDIATE));
        let request = |op| {
            let (to, segment) = (header.word(at::TO), header.segment()?);
            let flag = if dc_key.is_some() { HAS_DC_KEY } else { HAS_IMMEDIATE };
            let mtu = Mtu::new((detail & !flag).into())?;
            Some(Self::Request(Request { request_id, to, mtu, op, segment, dc_key }))
        };
        let reply = |body| Some(Self::Reply(Reply { request_id, body }));
        match kind {
            kind::HELLO => Some(Self::Hello {
                port: detail,
                from: header.shard(at::QP)?,
                to: header.shard(at::TO)?,
            }),
            kind::REUSE => Some(Self::Reuse(detail)),
            kind::KEEPALIVE => Some(Self::Keepalive),
            kind::SEND => request(SendOp::Send { immediate }),
            kind::WRITE => request(SendOp::Write { to: remote, immediate }),
            kind::READ if header.word(at::OFFSET) == 0 => request(SendOp::Read { from: remote }),
            kind::ACK => reply(ReplyBody::Ack),
            kind::DATA => reply(ReplyBody::Data(header.segment()?)),
            kind::DROPPED => reply(ReplyBody::Dropped),
            kind::NO_RECEIVE if detail < 32 => reply(ReplyBody::NoReceive(detail as u8)),
            kind::RESUME => reply(ReplyBody::Resume),
            kind::FAULT => {
                reply(ReplyBody::Fault(FAULTS.into_iter().find(|s| s.0 == detail.into())?))
            }
            _ => None,
        }
    }
}
