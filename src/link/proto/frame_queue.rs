//! Encoded frames that await a packet.

use std::collections::VecDeque;

use crate::link::wire::{Frame, Packet};

/// Two chunks fill a packet.
const CHUNK_BYTES: usize = (Packet::MAX_BYTES - Packet::MIN_BYTES) / 2;

/// Frames in order, in chunks that each go into a packet whole.
#[derive(Default)]
pub(crate) struct FrameQueue {
    full: VecDeque<Vec<u8>>,
    full_bytes: usize,
    /// Keeps its capacity, so that a queue that is soon emptied allocates nothing.
    last: Vec<u8>,
}

impl FrameQueue {
    /// The most header or data in one of its frames.
    pub(crate) const MAX_DATA: usize = CHUNK_BYTES - Frame::OVERHEAD;

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.last.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.full_bytes + self.last.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, frame: Frame<'_>) {
        let before = self.last.len();
        frame.encode(&mut self.last);
        if self.last.len() > CHUNK_BYTES {
            self.full.push_back(self.last.drain(..before).collect());
            self.full_bytes += before;
        }
    }

    /// Moves as much as fits to `packet`, and says whether that was all.
    #[inline]
    pub(crate) fn drain_into(&mut self, packet: &mut Vec<u8>) -> bool {
        while !self.is_empty() {
            let chunk = self.full.front().unwrap_or(&self.last);
            if packet.len() + chunk.len() > Packet::MAX_BYTES {
                return false;
            }
            packet.extend_from_slice(chunk);
            match self.full.pop_front() {
                Some(chunk) => self.full_bytes -= chunk.len(),
                None => self.last.clear(),
            }
        }
        true
    }
}
