//! Reading a connection's frames, and placing their payloads.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, ptr};

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::connection::{ConnectionId, is_transient};
use super::frame::{Frame, ReplyBody, Request, SEGMENT};
use super::network::ShardAddress;
use super::regions::Spans;
use super::state::ShardState;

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

impl Inbox {
    /// Takes the next header, or the part of it that there is, from the front of `bytes`.
    #[inline]
    fn take_header(&mut self, bytes: &mut &[u8]) -> Result<Option<Frame>, Closed> {
        let part;
        (part, *bytes) = bytes.split_at(bytes.len().min(self.header.remaining_capacity()));
        let parse = |header| Frame::parse(header).map(Some).ok_or(Closed);
        if let Ok(whole) = part.try_into() {
            return parse(whole);
        }
        self.header.try_extend_from_slice(part).map_err(|_| Closed)?;
        let Ok(whole) = self.header[..].try_into() else { return Ok(None) };
        let frame = parse(whole);
        self.header.clear();
        frame
    }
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

impl ShardState {
    /// Reads what has arrived, up to about a segment, and says how many bytes that was.
    pub(super) fn receive(&mut self, id: ConnectionId) -> usize {
        let Some(connection) = self.context.network.get(id) else { return 0 };
        if connection.peer.is_none() {
            if self.read_hello(id).is_err() {
                self.context.network.close(id);
            }
            return 0;
        }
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

    /// Reads nothing past the hello, since the rest may be for another shard.
    fn read_hello(&mut self, id: ConnectionId) -> Result<(), Closed> {
        let network = &mut self.context.network;
        let connection = network.get(id).ok_or(Closed)?;
        let room = &mut self.scratch[..connection.inbox.header.remaining_capacity()];
        let count = read(&connection.socket, &Spans::new(), room)?;
        let Some(frame) = connection.inbox.take_header(&mut &room[..count])? else { return Ok(()) };
        let Frame::Hello { port, from, to } = frame else { return Err(Closed) };
        let device = SocketAddr::new(connection.remote.ip(), port);
        connection.peer = Some(ShardAddress { device, shard: from });
        network.hand_over(id, to);
        Ok(())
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
            let count = read(socket, &spans, scratch)?;
            if count == 0 {
                break;
            }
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
                let Some(mut frame) = inbox.take_header(&mut bytes)? else { break };
                if let Frame::Request(request @ Request { dc_key: Some(_), .. }) = &mut frame {
                    // No QP has the number 0.
                    request.to = self.dc_responder(id, request).unwrap_or(0);
                }
                inbox.partial =
                    Some(PartialFrame { frame, done: 0, wanted: self.begin(id, &frame)? });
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
        match frame {
            Frame::Hello { .. } => return Err(Closed),
            &Frame::Reuse(port) => network.accept_reuse(id, port),
            Frame::Keepalive => {}
            Frame::Reply(_) => return Ok(true),
            Frame::Request(request) => match self.qps.get_mut(request.to) {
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
        if partial.left() > 0 {
            return;
        }
        match &partial.frame {
            Frame::Request(request) if partial.wanted => {
                if let Some(qp) = self.qps.get_mut(request.to) {
                    qp.finish_request(&mut self.context, request);
                }
            }
            Frame::Reply(reply) if partial.wanted => {
                if let Some(qp) = self.qps.get_mut(reply.request_id.qp) {
                    qp.finish_reply(&mut self.context, id, reply);
                }
            }
            _ => {}
        }
        inbox.partial = None;
    }
}

/// Fills `spans`, then `scratch`. Gives 0 if nothing has arrived.
fn read(socket: &impl AsRawFd, spans: &Spans, scratch: &mut [u8]) -> Result<usize, Closed> {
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
    match usize::try_from(count) {
        Err(_) if is_transient(&io::Error::last_os_error()) => Ok(0),
        Ok(0) | Err(_) => Err(Closed),
        Ok(count) => Ok(count),
    }
}

fn scatter(mut bytes: &[u8], spans: &Spans) {
    for span in spans {
        let (part, rest) = bytes.split_at(bytes.len().min(span.len));
        // SAFETY: the span was checked as writable under the lock that is still held.
        unsafe { ptr::copy_nonoverlapping(part.as_ptr(), span.start as *mut u8, part.len()) };
        bytes = rest;
    }
}
