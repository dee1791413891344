//! A packet is one SEND into one of the peer's slots: two bytes, then any number of frames.

use super::{Reader, VERSION, put, put_counted};
use crate::base::Result;

/// A stream of messages with its own order and its own credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    /// The application's messages with this id.
    Id(u16),
    /// Word that a batch of writes has landed.
    Notices,
    /// Requests for the layer above the link.
    Calls,
}

/// How a message's data travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// In the frames that follow.
    Eager,
    /// When the receiver asks, in a way that both ends' memory allows.
    Offered {
        /// The sender answers [`Frame::Clear`].
        direct: bool,
        /// The sender answers [`Frame::Pull`].
        copied: bool,
    },
}

/// All of a message but its header and data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Its stream.
    pub channel: Channel,
    /// How its data travels.
    pub manner: Manner,
    /// Whether the sender is waiting for a reply.
    pub wants_reply: bool,
    /// The sender's number for it, never 0.
    pub send: u64,
    /// The number of the receiver's message that it answers, or 0.
    pub reply_to: u64,
    /// Bytes of data.
    pub len: u64,
}

/// One thing to say. `send` is always the number that a message's sender gave it, and `receive`
/// the number that its receiver gave to a pull.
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
    /// A receive is posted on the bulk queue pair, for the next `len` bytes of an offer.
    Clear { send: u64, len: u32 },
    /// Asks for an offer's data in packets.
    Pull { send: u64, receive: u64 },
    /// The next data for a pull.
    Pulled { receive: u64, data: &'a [u8] },
    /// The rest of a pull will not come.
    Withdrawn { receive: u64 },
    /// The rest of an offer is not wanted.
    Discard { send: u64 },
    /// No reply will come, or for a call, no more of one.
    Finished { send: u64 },
    /// Part of the answer to a call.
    Response { send: u64, data: &'a [u8] },
    /// The caller asks for a call to end soon.
    Abandon { send: u64 },
    /// This end has nothing outstanding, and will start nothing.
    Goodbye,
    /// This end is gone.
    Abort,
}

impl Channel {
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
        let manner = match self.manner {
            Manner::Eager => 0,
            Manner::Offered { direct, copied } => u8::from(direct) | u8::from(copied) << 1,
        };
        put!(out, self.channel.code(), manner, u8::from(self.wants_reply));
        put!(out, self.send, self.reply_to, self.len);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self {
            channel: Channel::read(reader)?,
            manner: match reader.u8()? {
                0 => Manner::Eager,
                ways @ 1..=3 => Manner::Offered { direct: ways & 1 != 0, copied: ways & 2 != 0 },
                other => return Err(reader.invalid("manner", other)),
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
    pub const MAX_HEADER: usize = 1024;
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
            Self::Clear { send, len } => put!(out, 5u8, send, len),
            Self::Pull { send, receive } => put!(out, 6u8, send, receive),
            Self::Pulled { receive, .. } => put!(out, 7u8, receive),
            Self::Withdrawn { receive } => put!(out, 8u8, receive),
            Self::Discard { send } => put!(out, 9u8, send),
            Self::Finished { send } => put!(out, 10u8, send),
            Self::Response { send, .. } => put!(out, 11u8, send),
            Self::Abandon { send } => put!(out, 12u8, send),
            Self::Goodbye => put!(out, 13u8),
            Self::Abort => put!(out, 14u8),
        }
        if let Self::Message { header: data, .. }
        | Self::Eager { data }
        | Self::Pulled { data, .. }
        | Self::Response { data, .. } = *self
        {
            put_counted(out, data);
        }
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
            5 => Self::Clear { send: reader.u64()?, len: reader.u32()? },
            6 => Self::Pull { send: reader.u64()?, receive: reader.u64()? },
            7 => Self::Pulled { receive: reader.u64()?, data: data(reader)? },
            8 => Self::Withdrawn { receive: reader.u64()? },
            9 => Self::Discard { send: reader.u64()? },
            10 => Self::Finished { send: reader.u64()? },
            11 => Self::Response { send: reader.u64()?, data: data(reader)? },
            12 => Self::Abandon { send: reader.u64()? },
            13 => Self::Goodbye,
            14 => Self::Abort,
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
