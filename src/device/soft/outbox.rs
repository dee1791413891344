//! The bytes that a connection has yet to write: its own, and spans of registered memory.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem, ptr};

use smallvec::SmallVec;

use super::frame::{Frame, SEGMENT};
use super::regions::Span;

/// Up to this many bytes, a copy costs less than another entry in the system call.
const COPY_LIMIT: usize = 1024;
const PIECES_PER_WRITE: usize = 256;
/// An empty outbox keeps enough memory for its next write, until it is trimmed.
const KEPT_BYTES: usize = 2 * SEGMENT as usize;

/// Registered memory that is waiting to be written.
#[derive(Clone, Copy)]
pub(crate) struct BorrowedSpan {
    pub span: Span,
    /// The local QP that it is sent for.
    pub qp: u32,
    /// The sequence at which its request is acknowledged.
    pub until: u64,
}

enum Piece {
    /// The next so many of the outbox's own bytes.
    Own(usize),
    Borrowed(BorrowedSpan),
}

#[derive(Default)]
pub(crate) struct Outbox {
    pieces: VecDeque<Piece>,
    own: Vec<u8>,
    own_written: usize,
    len: usize,
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether another frame should join the next write.
    pub(crate) fn has_room(&self) -> bool {
        self.len < SEGMENT as usize && self.pieces.len() < PIECES_PER_WRITE
    }

    pub(crate) fn push_frame(&mut self, frame: &Frame) {
        self.push_bytes(&frame.encode());
    }

    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
        self.count_own(bytes.len());
    }

    /// Call [`Self::copy_borrowed`] before the span's region is removed.
    pub(crate) fn push_borrowed(&mut self, borrowed: BorrowedSpan) {
        if borrowed.span.len <= COPY_LIMIT {
            append(&mut self.own, borrowed.span.iovec());
            self.count_own(borrowed.span.len);
        } else {
            self.len += borrowed.span.len;
            self.pieces.push_back(Piece::Borrowed(borrowed));
        }
    }

    /// Stops borrowing the chosen spans. They are copied, since their headers may have been sent.
    /// If there is no memory for that, it empties itself and says `false`: the stream is broken.
    #[must_use]
    pub(crate) fn copy_borrowed(&mut self, chosen: impl Fn(&BorrowedSpan) -> bool) -> bool {
        if !self
            .pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Borrowed(borrowed) if chosen(borrowed)))
        {
            return true;
        }
        let mut own = Vec::new();
        let reserved = own.try_reserve_exact(self.len).is_ok();
        if reserved {
            self.iovecs().for_each(|piece| append(&mut own, piece));
        }
        let len = own.len();
        *self = Self { own, ..Self::default() };
        self.count_own(len);
        reserved
    }

    /// Writes as much as one system call will take.
    pub(super) fn write(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let mut list: SmallVec<[_; 8]> = self.iovecs().take(PIECES_PER_WRITE).collect();
        let (socket, flags) = (socket.as_raw_fd(), libc::MSG_NOSIGNAL);
        // SAFETY: each piece is our own or a span of a live region, and a `msghdr` may be all zeros.
        let written = unsafe {
            if let [only] = list[..] {
                libc::send(socket, only.iov_base, only.iov_len, flags)
            } else {
                let mut message: libc::msghdr = mem::zeroed();
                (message.msg_iov, message.msg_iovlen) = (list.as_mut_ptr(), list.len() as _);
                libc::sendmsg(socket, &message, flags)
            }
        };
        self.advance(usize::try_from(written).map_err(|_| io::Error::last_os_error())?);
        Ok(())
    }

    /// Frees the memory that it is not using.
    pub(super) fn trim(&mut self) {
        self.own.shrink_to_fit();
    }

    fn count_own(&mut self, len: usize) {
        self.len += len;
        match self.pieces.back_mut() {
            Some(Piece::Own(last)) => *last += len,
            _ => self.pieces.push_back(Piece::Own(len)),
        }
    }

    fn iovecs(&self) -> impl Iterator<Item = libc::iovec> {
        let mut own = &self.own[self.own_written..];
        self.pieces.iter().map(move |piece| match *piece {
            Piece::Borrowed(borrowed) => borrowed.span.iovec(),
            Piece::Own(len) => {
                let iov_base = own.as_ptr().cast_mut().cast();
                own = &own[len..];
                libc::iovec { iov_base, iov_len: len }
            }
        })
    }

    fn advance(&mut self, mut written: usize) {
        self.len -= written;
        while let Some(piece) = self.pieces.front_mut() {
            let (start, len) = match piece {
                Piece::Own(len) => (&mut self.own_written, len),
                Piece::Borrowed(BorrowedSpan { span, .. }) => (&mut span.start, &mut span.len),
            };
            let taken = written.min(*len);
            (*start, *len, written) = (*start + taken, *len - taken, written - taken);
            if *len > 0 {
                break;
            }
            self.pieces.pop_front();
        }
        if self.own_written >= self.own.len() / 2 {
            self.own.drain(..mem::take(&mut self.own_written));
        }
        if self.len == 0 {
            self.own.shrink_to(KEPT_BYTES);
        }
    }
}

/// Copies through pointers, because the application may be changing registered memory.
fn append(to: &mut Vec<u8>, from: libc::iovec) {
    to.reserve(from.iov_len);
    // SAFETY: `from` is a span of a live region or part of another vector, and there is room for it.
    unsafe {
        let end = to.as_mut_ptr().add(to.len());
        ptr::copy_nonoverlapping(from.iov_base.cast(), end, from.iov_len);
        to.set_len(to.len() + from.iov_len);
    }
}
