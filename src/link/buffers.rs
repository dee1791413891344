//! A message's data, as a list of pieces that is used from front to back.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::{Result, bail};
use crate::device::{Pd, Sge};
use crate::memory::{Area, Range};

/// The pieces of one work request.
pub(super) type Sges = SmallVec<[Sge; 2]>;

/// One piece of a message's data.
pub enum Buffer {
    /// Registered memory, which a rendezvous can use with no copy.
    Registered(Range),
    /// Any host memory.
    Plain(Arc<Area>),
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
}

impl Buffer {
    fn size(&self) -> u64 {
        match self {
            Self::Registered(range) => range.size(),
            Self::Plain(area) => area.size() as u64,
            Self::Owned(bytes) => bytes.len() as u64,
        }
    }

    /// The area that it is in, and where.
    fn place(&self) -> Option<(&Area, usize)> {
        match self {
            Self::Registered(range) => Some((range.region().area(), range.offset() as usize)),
            Self::Plain(area) => Some((area, 0)),
            Self::Owned(_) => None,
        }
    }
}

impl Buffers {
    /// Adds a piece at the end.
    pub fn push(&mut self, piece: Buffer) {
        if piece.size() > 0 {
            self.size = self.size.saturating_add(piece.size());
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

    pub(super) fn count(&self) -> usize {
        self.pieces.len()
    }

    /// Whether the CPU can reach every piece.
    pub(super) fn are_on_host(&self) -> bool {
        self.pieces.iter().filter_map(Buffer::place).all(|(area, _)| area.is_on_host())
    }

    /// Whether work requests in `pd` can.
    pub(super) fn are_registered(&self, pd: &Arc<Pd>) -> bool {
        let is_registered = |piece: &Buffer| match piece {
            Buffer::Registered(range) => range.region().mr(pd).is_ok(),
            _ => false,
        };
        self.pieces.iter().all(is_registered)
    }

    /// Checks that a message of `len` bytes can be received into them.
    pub(super) fn check_room(&self, len: u64) -> Result<()> {
        if self.size < len {
            bail!(Short, "the message has {len} bytes, and the buffers only {}", self.size);
        }
        if !self.pieces.iter().all(|piece| piece.place().is_some_and(|it| it.0.is_writable())) {
            bail!(Arg, "a buffer is read-only");
        }
        // Some drivers copy a short SEND to its receive's address with the CPU.
        if !self.are_on_host() {
            bail!(Arg, "a message cannot be received into a dma-buf; read or write it instead");
        }
        Ok(())
    }

    /// Shows up to `most` of the next bytes to `reader`, from one piece.
    pub(super) fn read_next(&mut self, most: usize, reader: impl FnOnce(&[u8])) -> Result<()> {
        let Some((piece, offset, len)) = self.advance(most as u64) else { return Ok(()) };
        match (piece, piece.place()) {
            (_, Some((area, start))) => area.with_copy(start + offset, len, reader)?,
            (Buffer::Owned(bytes), _) => reader(&bytes[offset..][..len]),
            _ => unreachable!("any other piece has a place"),
        }
        Ok(())
    }

    /// Copies `bytes` in as the next ones.
    pub(super) fn fill(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let next = self.advance(bytes.len() as u64);
            let Some((Some((area, start)), offset, len)) =
                next.map(|(piece, offset, len)| (piece.place(), offset, len))
            else {
                bail!(Short, "the buffers are full");
            };
            area.write(start + offset, &bytes[..len])?;
            bytes = &bytes[len..];
        }
        Ok(())
    }

    /// The next bytes for a work request: `most` of them, or as many as `most_pieces` hold.
    pub(super) fn next_sges(
        &mut self,
        pd: &Arc<Pd>,
        most: u32,
        most_pieces: usize,
    ) -> Result<(Sges, u32)> {
        let (mut sges, mut total) = (Sges::new(), 0);
        while total < most && sges.len() < most_pieces {
            let Some((Buffer::Registered(range), offset, len)) =
                self.advance((most - total).into())
            else {
                break;
            };
            sges.push(range.region().mr(pd)?.sge(range.offset() + offset as u64, len as u32));
            total += len as u32;
        }
        Ok((sges, total))
    }

    /// Uses up to `most` bytes of the next piece, and gives it with their offset and count.
    fn advance(&mut self, most: u64) -> Option<(&Buffer, usize, usize)> {
        let (index, offset) = self.cursor;
        let piece = self.pieces.get(index)?;
        let len = most.min(piece.size() - offset);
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
