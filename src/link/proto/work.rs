//! The work requests that a connection asks for.

use crate::device::{RECEIVE_HEAD_BYTES, SendOp, Sge};
use crate::link::buffers::Sges;

/// Packets that can be on their way in each direction.
pub const SLOTS: u8 = 32;
/// Rendezvous requests that can be outstanding in each direction.
pub const RENDEZVOUS_DEPTH: usize = 32;
/// Host memory at the start of a receive into device memory. The wire format allows no more.
pub const PAD_BYTES: u16 = 1024;
const _: () = assert!(PAD_BYTES as u32 >= RECEIVE_HEAD_BYTES);
/// Bytes posted on one queue pair. More would keep no wire fuller, and would delay heartbeats,
/// cancels and small operations.
pub(crate) const MAX_POSTED_BYTES: u64 = 8 << 20;

/// A work request to post.
///
/// Packets and transfers go on the requester queue pair, numbered from 1. Their poster chooses
/// which to signal, but must signal the last that it posts.
pub enum Transmit<'a> {
    /// A SEND into one of the peer's slots. At most [`SLOTS`] are outstanding.
    Packet {
        /// For its [`WorkId`].
        sequence: u64,
        /// To be copied.
        bytes: &'a [u8],
        /// Device memory that follows those bytes, for the NIC to gather.
        tail: Option<Sge>,
        /// How many of our slots must have their receives posted again first.
        freed_slots: u8,
        /// It must be signalled, since the peer may acknowledge nothing after it.
        signalled: bool,
    },
    /// A write or a read.
    Transfer {
        /// For its [`WorkId`].
        sequence: u64,
        /// Which, and where in the peer's memory.
        op: SendOp,
        /// Our memory.
        sges: &'a [Sge],
    },
    /// A signalled SEND on the rendezvous queue pair.
    RendezvousSend {
        /// The data.
        sges: Sges,
        /// For the peer's completion.
        immediate: Option<u32>,
    },
    /// A receive on the rendezvous queue pair.
    RendezvousReceive {
        /// Where the data goes.
        sges: Sges,
    },
}

/// What a work request is for, as its id says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkId {
    /// The requester's request with this sequence number.
    Requester(u64),
    /// The receive on this slot.
    Slot(u8),
    /// The oldest SEND on the rendezvous queue pair.
    RendezvousSend,
    /// The oldest receive there.
    RendezvousReceive,
    /// A path's probe.
    ProbeSend,
    /// The receive on this one of a path's slots for probes.
    ProbeSlot(u8),
}

impl WorkId {
    /// The id to post.
    #[inline]
    pub fn get(self) -> u64 {
        match self {
            Self::Requester(sequence) => sequence << 3,
            Self::Slot(slot) => u64::from(slot) << 3 | 1,
            Self::RendezvousSend => 2,
            Self::RendezvousReceive => 3,
            Self::ProbeSend => 4,
            Self::ProbeSlot(slot) => u64::from(slot) << 3 | 5,
        }
    }

    /// Reads a completion's id.
    #[inline]
    pub fn of(id: u64) -> Self {
        match id % 8 {
            0 => Self::Requester(id >> 3),
            1 => Self::Slot((id >> 3) as u8),
            2 => Self::RendezvousSend,
            3 => Self::RendezvousReceive,
            4 => Self::ProbeSend,
            _ => Self::ProbeSlot((id >> 3) as u8),
        }
    }
}
