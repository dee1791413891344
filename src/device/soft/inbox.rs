//! Reading a connection's frames, and placing their payloads.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, ptr};

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::connection::{ConnectionId, is_transient};
use super::frame::{Frame, ReplyBody, Request, SEGMENT};
use super::regions::Spans;
use super::state::DeviceState;

/// The most that is read without knowing where it belongs.
pub(crate) const SCRATCH_BYTES: usize = 64 << 10;
/// A peer that leaves this much unread while it sends more is cut off.
const MAX_UNREAD: usize = 8 << 20;
/// How often a keepalive goes to a peer while one of its frames is arriving.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(20);

/// What has been read of the next frame.
#[derive(Default)]
pub(crate) struct Inbox {
    header: ArrayVec<u8, { Frame::BYTES }>,
    partial: Option<PartialFrame>,
}

struct PartialFrame {
    frame: Frame,
    /// Bytes of the payload so far.
    done: u32,
    /// If not, the payload is thrown away.
    wanted: bool,
}

impl PartialFrame {
    fn left(&self) -> usize {
        (self.frame.payload() - self.done) as usize
    }
}

/// The connection has ended, or broken the protocol.
struct Closed;

impl DeviceState {
    /// Reads what has arrived, up to about a segment, and says how many bytes that was.
    pub(super) fn receive(&mut self, id: ConnectionId) -> usize {
        let Some(connection) = self.context.network.get(id) else { return 0 };
        let (mut inbox, mut scratch) =
            (mem::take(&mut connection.inbox), mem::take(&mut self.scratch));
        let outcome = self.read_frames(id, &mut inbox, &mut scratch);
        self.scratch = scratch;

        let (now, network) = (self.context.network.now, &mut self.context.network);
        let Some(connection) = network.get(id) else { return 0 };
        let Some(received) = outcome.ok().filter(|_| connection.outbox.len() <= MAX_UNREAD) else {
            network.close(id);
            return 0;
        };
        let midway = inbox.partial.is_some();
        connection.inbox = inbox;
        if received > 0 {
            connection.last_read = now;
            if midway && !connection.backlogged && now > connection.last_write + KEEPALIVE_INTERVAL
            {
                network.queue_frame(id, Frame::Keepalive);
            }
            network.offer_reuse(id);
        }
        received
    }

    fn read_frames(
        &mut self,
        id: ConnectionId,
        inbox: &mut Inbox,
        scratch: &mut [u8],
    ) -> Result<usize, Closed> {
        let mut received = 0;
        while received < SEGMENT as usize {
            let spans = inbox.partial.as_mut().and_then(|partial| self.spans(id, partial));
            let spans = spans.unwrap_or_default();
            let direct: usize = spans.iter().map(|span| span.len).sum();
            // One large payload is often followed by another, which should not be copied either.
            let is_large =
                |partial: &PartialFrame| partial.frame.payload() as usize >= SCRATCH_BYTES / 2;
            let after_large = direct > 0 && inbox.partial.as_ref().is_some_and(is_large);
            let scratch = if after_large { &mut scratch[..Frame::BYTES] } else { &mut *scratch };

            let socket = &self.context.network.get(id).ok_or(Closed)?.socket;
            let count = match read(socket, &spans, scratch) {
                Err(cause) if is_transient(&cause) => break,
                Ok(0) | Err(_) => return Err(Closed),
                Ok(count) => count,
            };
            received += count;
            self.advance_payload(id, inbox, count.min(direct));
            self.consume(id, inbox, &scratch[..count.saturating_sub(direct)])?;
            if count < direct + scratch.len() {
                break;
            }
        }
        Ok(received)
    }

    fn consume(
        &mut self,
        id: ConnectionId,
        inbox: &mut Inbox,
        mut bytes: &[u8],
    ) -> Result<(), Closed> {
        while !bytes.is_empty() {
            if inbox.partial.is_none() {
                let (part, rest) =
                    bytes.split_at(bytes.len().min(inbox.header.remaining_capacity()));
                inbox.header.try_extend_from_slice(part).map_err(|_| Closed)?;
                let Ok(header) = inbox.header[..].try_into() else { break };
                let mut frame = Frame::parse(header).ok_or(Closed)?;
                if let Frame::Request(request @ Request { dc_key: Some(_), .. }) = &mut frame {
                    // No QP has the number 0.
                    request.to = self.dc_responder(id, request).unwrap_or(0);
                }
                inbox.header.clear();
                inbox.partial =
                    Some(PartialFrame { frame, done: 0, wanted: self.begin(id, &frame)? });
                bytes = rest;
            }
            let Some(partial) = &mut inbox.partial else { break };
            let (part, rest) = bytes.split_at(bytes.len().min(partial.left()));
            if let Some(spans) = self.spans(id, partial) {
                scatter(part, &spans);
            }
            self.advance_payload(id, inbox, part.len());
            bytes = rest;
        }
        Ok(())
    }

    /// Whether a QP may want the frame.
    fn begin(&mut self, id: ConnectionId, frame: &Frame) -> Result<bool, Closed> {
        let network = &mut self.context.network;
        let connection = network.get(id).ok_or(Closed)?;
        match (frame, connection.peer) {
            (&Frame::Hello(port), None) => {
                connection.peer = Some(SocketAddr::new(connection.remote.ip(), port));
            }
            (Frame::Hello(_), Some(_)) | (_, None) => return Err(Closed),
            (&Frame::Reuse(port), _) => network.accept_reuse(id, port),
            (Frame::Keepalive, _) => {}
            (Frame::Reply(_), _) => return Ok(true),
            (Frame::Request(request), _) => match self.qps.get_mut(request.to) {
                Some(qp) => return Ok(qp.admit(&mut self.context, id, request)),
                None => network.reply(id, request.reply(ReplyBody::Dropped)),
            },
        }
        Ok(false)
    }

    /// Where the rest of the payload goes. The answer holds until the lock is released.
    fn spans(&mut self, id: ConnectionId, partial: &mut PartialFrame) -> Option<Spans> {
        if !mem::take(&mut partial.wanted) {
            return None;
        }
        let (context, done) = (&mut self.context, partial.done);
        let spans = match &partial.frame {
            Frame::Reply(reply) => {
                self.qps.get_mut(reply.request_id.qp)?.reply_spans(context, id, reply, done)
            }
            Frame::Request(request) => match self.qps.get_mut(request.to) {
                Some(qp) => qp.request_spans(context, id, request, done),
                None => {
                    context.network.reply(id, request.reply(ReplyBody::Dropped));
                    None
                }
            },
            _ => None,
        };
        partial.wanted = spans.is_some();
        spans
    }

    /// Counts bytes of the payload, and acts on the frame if they were the last.
    fn advance_payload(&mut self, id: ConnectionId, inbox: &mut Inbox, count: usize) {
        let Some(partial) = &mut inbox.partial else { return };
        partial.done += count as u32;
        let finished = inbox.partial.take_if(|partial| partial.left() == 0);
        match finished.filter(|partial| partial.wanted).map(|partial| partial.frame) {
            Some(Frame::Request(request)) => {
                if let Some(qp) = self.qps.get_mut(request.to) {
                    qp.finish_request(&mut self.context, &request);
                }
            }
            Some(Frame::Reply(reply)) => {
                if let Some(qp) = self.qps.get_mut(reply.request_id.qp) {
                    qp.finish_reply(&mut self.context, id, &reply);
                }
            }
            _ => {}
        }
    }
}

/// Fills `spans`, then `scratch`.
fn read(socket: &impl AsRawFd, spans: &Spans, scratch: &mut [u8]) -> io::Result<usize> {
    let last = libc::iovec { iov_base: scratch.as_mut_ptr().cast(), iov_len: scratch.len() };
    let list: SmallVec<[_; 4]> = spans.iter().map(|span| span.iovec()).chain([last]).collect();
    // SAFETY: the spans were checked as writable under the lock that is still held.
    let count = unsafe {
        if spans.is_empty() {
            libc::recv(socket.as_raw_fd(), last.iov_base, last.iov_len, 0)
        } else {
            libc::readv(socket.as_raw_fd(), list.as_ptr(), list.len() as _)
        }
    };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

fn scatter(mut bytes: &[u8], spans: &Spans) {
    for span in spans {
        let (part, rest) = bytes.split_at(bytes.len().min(span.len));
        // SAFETY: the span was checked as writable under the lock that is still held.
        unsafe { ptr::copy_nonoverlapping(part.as_ptr(), span.start as *mut u8, part.len()) };
        bytes = rest;
    }
}
