//! Windows of a client's buffer: checking them, cutting them into work requests, and telling when
//! they have covered it all.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::{Op, Result, SessionId, bail, error};
use crate::device::{KeepAlive, LocalKey, Sge};
use crate::engine::{Route, StagingBuffer};
use crate::memory::{Grant, Range};

/// A transfer's deadline moves on every few pieces, so a piece must not take long. And a read that
/// waits behind too many bytes passes its ack timeout, which has them all sent again.
const MAX_PIECE: u32 = 1 << 20;

/// Our end of a window.
#[derive(Clone)]
pub enum LocalMemory {
    /// Part of a region of the gateway's.
    Range(Range),
    /// Part of a buffer that the transfer has lent.
    Staged {
        /// The address of the first byte.
        start: usize,
        /// How many bytes.
        len: u64,
    },
}

/// Bytes to move between the client's buffer and our memory.
#[derive(Clone)]
pub struct Window {
    /// Where in the client's buffer they start.
    pub offset: u64,
    /// Where they are, or go, at our end.
    pub local: LocalMemory,
}

/// A pooled buffer with the quota that covers it.
pub(crate) struct LentBuffer {
    /// First, so that a request which the quota admits finds it in the pool.
    pub buffer: StagingBuffer,
    pub len: u64,
    /// `None` if its session's grant covers it.
    pub _grant: Option<Grant<SessionId>>,
}

/// A transfer's buffers, by the address of their first byte.
pub(crate) type LentBuffers = BTreeMap<usize, Arc<LentBuffer>>;

/// One work request.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub local: [Sge; 1],
    /// In the client's buffer.
    pub offset: u64,
    /// It is the last of its call's.
    pub ends_call: bool,
}

/// The work of one call.
#[derive(Default)]
pub(crate) struct WindowPlan {
    pub pieces: SmallVec<[Piece; 1]>,
    /// Held until the pieces are done or the queue pair has stopped.
    pub memory: SmallVec<[KeepAlive; 1]>,
}

impl WindowPlan {
    /// Checks every window of a transfer of `size` bytes. It takes the windows, so that only the
    /// plan holds their regions, which are then free when the call ends.
    pub(crate) fn new(
        windows: impl AsRef<[Window]>,
        op: Op,
        size: u64,
        route: &Route,
        lent: &LentBuffers,
    ) -> Result<Self> {
        let (mut plan, max_piece) = (Self::default(), route.max_message.clamp(1, MAX_PIECE));
        for &Window { offset, ref local } in windows.as_ref() {
            let (key, start, len) = plan.hold(local, op, route, lent)?;
            if offset > size || len > size - offset {
                bail!(Arg, "a window of {len} bytes at {offset} does not fit a transfer of {size}");
            }
            for done in (0..len).step_by(max_piece as usize) {
                let local = [key.sge(start + done, (len - done).min(max_piece.into()) as u32)];
                plan.pieces.push(Piece { local, offset: offset + done, ends_call: false });
            }
        }
        if let Some(last) = plan.pieces.last_mut() {
            last.ends_call = true;
        }
        Ok(plan)
    }

    /// Gives the registration, the offset in it and the length.
    fn hold(
        &mut self,
        local: &LocalMemory,
        op: Op,
        route: &Route,
        lent: &LentBuffers,
    ) -> Result<(LocalKey, u64, u64)> {
        match *local {
            LocalMemory::Range(ref range) => {
                let region = range.region();
                if op == Op::Put && !region.area().is_writable() {
                    bail!(Arg, "a PUT cannot land in a read-only region");
                }
                self.memory.push(region.clone());
                Ok((region.mr(&route.rail.adapter.pd)?, range.offset(), range.size()))
            }
            LocalMemory::Staged { start, len } => {
                let nearest = lent.range(..=start).next_back();
                let (offset, buffer) = nearest
                    .map(|(&first, buffer)| ((start - first) as u64, buffer))
                    .filter(|(offset, buffer)| *offset <= buffer.len && len <= buffer.len - offset)
                    .ok_or_else(|| {
                        error!(Arg, "a window is not inside a buffer of this transfer's")
                    })?;
                self.memory.push(buffer.clone());
                Ok((buffer.buffer.mr().local_key(), offset, len))
            }
        }
    }
}

/// Which bytes the windows so far have named.
#[derive(Clone, Default)]
pub(crate) struct Coverage {
    /// Every byte before this one.
    prefix: u64,
    /// The ends of later stretches, by their starts.
    later: BTreeMap<u64, u64>,
}

impl Coverage {
    pub(crate) fn add(&mut self, piece: &Piece) {
        let (start, end) = (piece.offset, piece.offset + u64::from(piece.local[0].len));
        if start > self.prefix {
            let known = self.later.entry(start).or_default();
            *known = end.max(*known);
            return;
        }
        self.prefix = self.prefix.max(end);
        while let Some(next) = self.later.first_entry().filter(|next| *next.key() <= self.prefix) {
            self.prefix = self.prefix.max(next.remove());
        }
    }

    /// The first byte that no window has named.
    pub(crate) fn first_gap(&self) -> u64 {
        self.prefix
    }
}
