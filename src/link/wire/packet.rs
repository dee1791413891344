//! A packet is one SEND into one of the peer's slots: two bytes, then any number of frames.

use super::{Reader, VERSION, put, put_counted};
use crate::base::Result;
use crate::link::Direction;

/// A stream of messages with its own order and its own credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Channel {
    /// The application's messages with this id.
    Id(u16),
    /// Notices that a batch of writes or reads has landed.
    Notices,
    /// Requests for the layer above the link.
    Calls,
}

/// How a message's data travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataMode {
    /// In the frames that follow.
    Eager,
    /// When the receiver asks. The sender answers [`Frame::Pull`].
    Offered {
        /// It answers [`Frame::Clear`] too.
        direct: bool,
    },
}

/// All of a message but its header and data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Its stream.
    pub channel: Channel,
    /// How its data travels.
    pub mode: DataMode,
    /// Whether the sender is waiting for a reply.
    pub wants_reply: bool,
    /// The sender's number for it, or 0 if nothing will refer to it.
    pub send: u64,
    /// The number of the receiver's message that it answers, or 0.
    pub reply_to: u64,
    /// Bytes of data.
    pub len: u64,
}

/// The header of a message on [`Channel::Notices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoticeHeader {
    /// What its sender gave with the batch.
    pub immediate: u32,
    /// Bytes in the batch.
    pub len: u64,
    /// Whether its sender wrote them or read them.
    pub direction: Direction,
}

impl NoticeHeader {
    /// Its size on the wire.
    pub const BYTES: usize = 13;

    /// Its bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.immediate.to_le_bytes());
        bytes[4..12].copy_from_slice(&self.len.to_le_bytes());
        bytes[12] = u8::from(self.direction == Direction::Read);
        bytes
    }

    /// Reads one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "notice");
        let (immediate, len) = (reader.u32()?, reader.u64()?);
        let direction = if reader.flag("direction")? { Direction::Read } else { Direction::Write };
        reader.end().map(|()| Self { immediate, len, direction })
    }
}

/// One item of a packet. `send` is always the number that a message's sender gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Frame<'a> {
    /// Starts a message.
    Message { envelope: Envelope, header: &'a [u8] },
    /// The next data of the latest eager message.
    Eager { data: &'a [u8] },
    /// The receiver has let go of this many bytes of a channel's messages.
    Credit { channel: Channel, bytes: u32 },
    /// The sender is waiting for credit.
    Starved,
    /// A receive is posted on the rendezvous queue pair, for `pad` bytes of anything and then the
    /// next `len` bytes of an offer.
    Clear { send: u64, len: u32, pad: u16 },
    /// Asks for an offer's data in packets.
    Pull { send: u64 },
    /// The next data for a pull.
    Pulled { send: u64, data: &'a [u8] },
    /// All the data of a pull is in the receiver's buffers.
    Received { send: u64 },
    /// The sender has given up a message: no more of its data will come, and no reply is awaited.
    Withdrawn { send: u64 },
    /// The rest of an offer is not wanted.
    Discard { send: u64 },
    /// No reply will come, or for a call, no more of one.
    Finished { send: u64 },
    /// Part of the answer to a call.
    Response { send: u64, data: &'a [u8] },
    /// The caller asks for a call to end soon.
    Abandon { send: u64 },
    /// An abandoned call's memory will not be touched again. More of its answer may come.
    Released { send: u64 },
    /// This end will begin nothing more, but may still receive and reply.
    Closing,
    /// Both ends are closing, and this one has nothing outstanding and owes nothing.
    Goodbye,
    /// This end is gone.
    Abort,
}

impl Channel {
    /// Whether it is one of the application's.
    #[inline]
    pub fn is_id(self) -> bool {
        matches!(self, Self::Id(_))
    }

    fn code(self) -> u32 {
        match self {
            Self::Id(id) => id.into(),
            Self::Notices => 1 << 16,
            Self::Calls => 2 << 16,
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let code = reader.u32()?;
        let channels = [Self::Id(code as u16), Self::Notices, Self::Calls];
        let channel = channels.into_iter().find(|channel| channel.code() == code);
        channel.ok_or_else(|| reader.invalid("channel", code))
    }
}

impl Envelope {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let mode = match self.mode {
            DataMode::Eager => 0,
            DataMode::Offered { direct } => 1 + u8::from(direct),
        };
        put!(out, self.channel.code(), mode, u8::from(self.wants_reply));
        put!(out, self.send, self.reply_to, self.len);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self {
            channel: Channel::read(reader)?,
            mode: match reader.u8()? {
                0 => DataMode::Eager,
                mode @ (1 | 2) => DataMode::Offered { direct: mode == 2 },
                other => return Err(reader.invalid("mode", other)),
            },
            wants_reply: reader.flag("reply flag")?,
            send: reader.u64()?,
            reply_to: reader.u64()?,
            len: reader.u64()?,
        })
    }
}

impl<'a> Frame<'a> {
    /// The most bytes in a message's header.
    pub(crate) const MAX_HEADER: usize = 1024;
    /// No frame adds more than this to the header or data that it carries.
    pub const OVERHEAD: usize = 33;

    /// Appends it to `out`.
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Message { envelope, .. } => {
                put!(out, 1u8);
                envelope.encode(out);
            }
            Self::Eager { .. } => put!(out, 2u8),
            Self::Credit { channel, bytes } => put!(out, 3u8, channel.code(), bytes),
            Self::Starved => put!(out, 4u8),
            Self::Clear { send, len, pad } => put!(out, 5u8, send, len, pad),
            Self::Pull { send } => put!(out, 6u8, send),
            Self::Pulled { send, .. } => put!(out, 7u8, send),
            Self::Withdrawn { send } => put!(out, 8u8, send),
            Self::Discard { send } => put!(out, 9u8, send),
            Self::Finished { send } => put!(out, 10u8, send),
            Self::Response { send, .. } => put!(out, 11u8, send),
            Self::Abandon { send } => put!(out, 12u8, send),
            Self::Goodbye => put!(out, 13u8),
            Self::Abort => put!(out, 14u8),
            Self::Closing => put!(out, 15u8),
            Self::Received { send } => put!(out, 16u8, send),
            Self::Released { send } => put!(out, 17u8, send),
        }
        if let Self::Message { header: data, .. }
        | Self::Eager { data }
        | Self::Pulled { data, .. }
        | Self::Response { data, .. } = *self
        {
            put_counted(out, data);
        }
    }

    /// Appends a frame whose data is empty, as if that had `count` bytes. The caller appends those.
    #[inline]
    pub(crate) fn encode_before_data(&self, count: u16, out: &mut Vec<u8>) {
        self.encode(out);
        out.truncate(out.len() - size_of_val(&count));
        put!(out, count);
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let data = |reader: &mut Reader<'a>| reader.counted("data", Packet::MAX_BYTES);
        Ok(match reader.u8()? {
            1 => Self::Message {
                envelope: Envelope::read(reader)?,
                header: reader.counted("header", Self::MAX_HEADER)?,
            },
            2 => Self::Eager { data: data(reader)? },
            3 => Self::Credit { channel: Channel::read(reader)?, bytes: reader.u32()? },
            4 => Self::Starved,
            5 => Self::Clear { send: reader.u64()?, len: reader.u32()?, pad: reader.u16()? },
            6 => Self::Pull { send: reader.u64()? },
            7 => Self::Pulled { send: reader.u64()?, data: data(reader)? },
            8 => Self::Withdrawn { send: reader.u64()? },
            9 => Self::Discard { send: reader.u64()? },
            10 => Self::Finished { send: reader.u64()? },
            11 => Self::Response { send: reader.u64()?, data: data(reader)? },
            12 => Self::Abandon { send: reader.u64()? },
            13 => Self::Goodbye,
            14 => Self::Abort,
            15 => Self::Closing,
            16 => Self::Received { send: reader.u64()? },
            17 => Self::Released { send: reader.u64()? },
            other => return Err(reader.invalid("frame kind", other)),
        })
    }
}

/// A packet that is being read. Iterate for its frames; they end at the first error.
pub struct Packet<'a> {
    /// How many of the receiver's packets the sender has room for again.
    pub freed_slots: u8,
    frames: Reader<'a>,
}

impl<'a> Packet<'a> {
    /// The size of a slot.
    pub const MAX_BYTES: usize = 8192;
    /// The size of one with no frames: a heartbeat.
    pub const MIN_BYTES: usize = 2;

    /// Empties `out`, and starts a packet in it.
    pub fn begin(freed_slots: u8, out: &mut Vec<u8>) {
        out.clear();
        put!(out, VERSION, freed_slots);
    }

    /// Reads as far as its first frame.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut frames = Reader::new(bytes, "packet");
        frames.version(VERSION)?;
        Ok(Self { freed_slots: frames.u8()?, frames })
    }
}

impl<'a> Iterator for Packet<'a> {
    type Item = Result<Frame<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let frame = (self.frames.left() > 0).then(|| Frame::read(&mut self.frames))?;
        if frame.is_err() {
            self.frames = Reader::new(&[], "packet");
        }
        Some(frame)
    }
}
