//! A message's data, as a list of pieces that is used from front to back.

use std::sync::Arc;
use std::{mem, ops};

use smallvec::SmallVec;

use super::PlanScope;
use crate::base::{Result, bail};
use crate::device::Sge;
use crate::memory::{Area, Range};

/// The pieces of one work request.
pub(crate) type Sges = SmallVec<[Sge; 2]>;

/// One piece of a message's data.
pub enum Buffer {
    /// Registered memory, a host's or a device's, which a rendezvous can use with no copy.
    Registered(Range),
    /// Part of any host memory.
    Plain(Arc<Area>, ops::Range<usize>),
    /// Bytes that the link keeps until they are sent. Nothing can be received into them.
    Owned(Vec<u8>),
}

/// The pieces of a message's data, in order.
#[derive(Default)]
pub struct Buffers {
    pieces: SmallVec<[Buffer; 1]>,
    size: u64,
    used: u64,
    /// The piece that is next, and how much of it is used.
    cursor: (usize, u64),
    /// Where the NIC has the start of each piece. Empty until they are located.
    starts: SmallVec<[Option<Sge>; 1]>,
    has_device_memory: bool,
}

impl Buffer {
    /// All of an area of host memory.
    pub fn plain(area: Arc<Area>) -> Self {
        let whole = 0..area.size();
        Self::Plain(area, whole)
    }

    fn size(&self) -> u64 {
        match self {
            Self::Registered(range) => range.size(),
            Self::Plain(_, part) => part.len() as u64,
            Self::Owned(bytes) => bytes.len() as u64,
        }
    }

    fn is_on_host(&self) -> bool {
        self.place().is_none_or(|(area, _)| area.is_on_host())
    }

    /// The area that it is in, and where.
    fn place(&self) -> Option<(&Area, usize)> {
        match self {
            Self::Registered(range) => Some((range.region().area(), range.offset() as usize)),
            Self::Plain(area, part) => Some((area, part.start)),
            Self::Owned(_) => None,
        }
    }
}

impl Buffers {
    /// Adds a piece at the end.
    pub fn push(&mut self, piece: Buffer) {
        if piece.size() > 0 {
            self.size = self.size.saturating_add(piece.size());
            self.has_device_memory |= !piece.is_on_host();
            self.pieces.push(piece);
        }
    }

    /// How many bytes they have together.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn left(&self) -> u64 {
        self.size - self.used
    }

    /// Whether the CPU can reach every piece.
    pub(super) fn are_on_host(&self) -> bool {
        !self.has_device_memory
    }

    /// Notes where the NIC has each piece that `start_of` knows. If that is all of them, a
    /// rendezvous can use them with no copy.
    pub fn locate_with(&mut self, start_of: impl FnMut(&Buffer) -> Option<Sge>) {
        self.starts = self.pieces.iter().map(start_of).collect();
    }

    /// [`Self::locate_with`], for pieces that are registered for a link. Device memory must be.
    pub(super) fn locate(&mut self, scope: &PlanScope) -> Result<()> {
        let start_of = |piece: &Buffer| {
            let Buffer::Registered(range) = piece else { return Ok(None) };
            match scope.key_of(range.region()) {
                Ok(mr) => Ok(Some(mr.sge(range.offset(), 0))),
                Err(_) if piece.is_on_host() => Ok(None),
                Err(error) => Err(error),
            }
        };
        self.starts = self.pieces.iter().map(start_of).collect::<Result<_>>()?;
        Ok(())
    }

    pub(super) fn are_located(&self) -> bool {
        self.starts.len() == self.pieces.len() && self.starts.iter().all(Option::is_some)
    }

    /// Whether any part of them fits one work request of `max_pieces`.
    pub(super) fn can_gather(&self, max_pieces: usize) -> bool {
        self.pieces.len() <= max_pieces && self.are_located()
    }

    /// Checks that a message of `len` bytes can be received into them.
    pub(super) fn check_room(&self, len: u64) -> Result<()> {
        if self.size < len {
            bail!(Short, "the message has {len} bytes, and the buffers only {}", self.size);
        }
        if !self.pieces.iter().all(|piece| piece.place().is_some_and(|it| it.0.is_writable())) {
            bail!(Arg, "a buffer is read-only");
        }
        Ok(())
    }

    /// How many of the next bytes the CPU can copy, up to `max`.
    #[inline]
    pub(super) fn next_on_host(&self, max: u64) -> u64 {
        if self.are_on_host() {
            return self.left().min(max);
        }
        let (index, mut used) = self.cursor;
        let mut count = 0;
        for piece in &self.pieces[index..] {
            if count >= max || !piece.is_on_host() {
                break;
            }
            count += piece.size() - mem::take(&mut used);
        }
        count.min(max)
    }

    /// Copies the next `count` bytes to the end of `out`.
    #[inline]
    pub(super) fn append_to(&mut self, mut count: usize, out: &mut Vec<u8>) -> Result<()> {
        while count > 0
            && let Some((piece, offset, len)) = self.advance(count as u64)
        {
            match (piece, piece.place()) {
                (_, Some((area, start))) => area.append_to(start + offset, len, out)?,
                (Buffer::Owned(bytes), _) => out.extend_from_slice(&bytes[offset..][..len]),
                _ => unreachable!("any other piece has a place"),
            }
            count -= len;
        }
        Ok(())
    }

    /// Copies `bytes` in as the next ones.
    pub(super) fn fill(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let Some((piece, offset, len)) = self.advance(bytes.len() as u64) else {
                bail!(Short, "the buffers are full");
            };
            let Some((area, start)) = piece.place() else { bail!(Arg, "a buffer is read-only") };
            area.write(start + offset, &bytes[..len])?;
            bytes = &bytes[len..];
        }
        Ok(())
    }

    /// The next bytes for a work request: `max` of them, or as many as `max_pieces` hold.
    pub(super) fn next_sges(&mut self, max: u32, max_pieces: usize) -> (Sges, u32) {
        let (mut sges, mut total) = (Sges::new(), 0);
        while total < max
            && sges.len() < max_pieces
            && let Some(&Some(start)) = self.starts.get(self.cursor.0)
            && let Some((_, offset, len)) = self.advance((max - total).into())
        {
            sges.push(Sge { addr: start.addr + offset as u64, len: len as u32, ..start });
            total += len as u32;
        }
        (sges, total)
    }

    /// Uses up to `max` bytes of the next piece, and gives it with their offset and count.
    fn advance(&mut self, max: u64) -> Option<(&Buffer, usize, usize)> {
        let (index, offset) = self.cursor;
        let piece = self.pieces.get(index)?;
        let len = max.min(piece.size() - offset);
        self.used += len;
        self.cursor =
            if offset + len == piece.size() { (index + 1, 0) } else { (index, offset + len) };
        Some((piece, offset as usize, len as usize))
    }
}

impl From<Buffer> for Buffers {
    fn from(piece: Buffer) -> Self {
        Self::from_iter([piece])
    }
}

impl FromIterator<Buffer> for Buffers {
    fn from_iter<I: IntoIterator<Item = Buffer>>(pieces: I) -> Self {
        let mut buffers = Self::default();
        pieces.into_iter().for_each(|piece| buffers.push(piece));
        buffers
    }
}
