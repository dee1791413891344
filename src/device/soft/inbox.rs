//! Reading a connection's frames, and landing their payloads.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, ptr};

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::connection::{ConnectionId, is_transient};
use super::frame::{Answer, Frame, SEGMENT};
use super::regions::Spans;
use super::state::State;

/// The most that is read without knowing where it belongs.
pub const SCRATCH_BYTES: usize = 64 << 10;
/// A peer that leaves this much unread while it sends more is cut off.
const MAX_UNREAD: usize = 8 << 20;
/// How often a sender hears from us while one of its frames arrives.
const ALIVE_EVERY: Duration = Duration::from_millis(20);

/// A frame that has partly arrived.
#[derive(Default)]
pub struct Inbox {
    header: ArrayVec<u8, { Frame::BYTES }>,
    landing: Option<Landing>,
}

struct Landing {
    frame: Frame,
    /// Bytes of the payload so far.
    done: u32,
    /// If not, the payload is thrown away.
    wanted: bool,
}

impl Landing {
    fn left(&self) -> usize {
        (self.frame.payload() - self.done) as usize
    }
}

/// The connection has ended, or broken the protocol.
struct Closed;

impl State {
    /// Reads what has arrived, up to about a segment, and says how many bytes that was.
    pub fn receive(&mut self, id: ConnectionId) -> usize {
        let Some(connection) = self.port.network.get(id) else { return 0 };
        let (mut inbox, mut scratch) =
            (mem::take(&mut connection.inbox), mem::take(&mut self.scratch));
        let outcome = self.read_frames(id, &mut inbox, &mut scratch);
        self.scratch = scratch;

        let (now, network) = (self.port.network.now, &mut self.port.network);
        let Some(connection) = network.get(id) else { return 0 };
        let Some(received) = outcome.ok().filter(|_| connection.outbox.len() <= MAX_UNREAD) else {
            network.close(id);
            return 0;
        };
        let midway = inbox.landing.is_some();
        connection.inbox = inbox;
        if received > 0 {
            connection.heard = now;
            if midway && !connection.backlogged && now > connection.spoke + ALIVE_EVERY {
                network.tell(id, Frame::Alive);
            }
            network.vouch(id);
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
            let spans = inbox.landing.as_mut().and_then(|landing| self.spans(id, landing));
            let spans = spans.unwrap_or_default();
            let direct: usize = spans.iter().map(|span| span.len).sum();
            // One large payload is often followed by another, which should not be copied either.
            let is_large =
                |landing: &Landing| landing.frame.payload() as usize >= SCRATCH_BYTES / 2;
            let after_large = direct > 0 && inbox.landing.as_ref().is_some_and(is_large);
            let scratch = if after_large { &mut scratch[..Frame::BYTES] } else { &mut *scratch };

            let socket = &self.port.network.get(id).ok_or(Closed)?.socket;
            let count = match read(socket, &spans, scratch) {
                Err(cause) if is_transient(&cause) => break,
                Ok(0) | Err(_) => return Err(Closed),
                Ok(count) => count,
            };
            received += count;
            self.landed(id, inbox, count.min(direct));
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
            if inbox.landing.is_none() {
                let (part, rest) =
                    bytes.split_at(bytes.len().min(inbox.header.remaining_capacity()));
                inbox.header.try_extend_from_slice(part).map_err(|_| Closed)?;
                let Ok(header) = inbox.header[..].try_into() else { break };
                let frame = Frame::parse(header).ok_or(Closed)?;
                inbox.header.clear();
                inbox.landing = Some(Landing { frame, done: 0, wanted: self.begin(id, &frame)? });
                bytes = rest;
            }
            let Some(landing) = &mut inbox.landing else { break };
            let (part, rest) = bytes.split_at(bytes.len().min(landing.left()));
            if let Some(spans) = self.spans(id, landing) {
                scatter(part, &spans);
            }
            self.landed(id, inbox, part.len());
            bytes = rest;
        }
        Ok(())
    }

    /// Whether a QP may want the frame.
    fn begin(&mut self, id: ConnectionId, frame: &Frame) -> Result<bool, Closed> {
        let network = &mut self.port.network;
        let connection = network.get(id).ok_or(Closed)?;
        match (frame, connection.peer) {
            (&Frame::Hello(port), None) => {
                connection.peer = Some(SocketAddr::new(connection.remote.ip(), port));
            }
            (Frame::Hello(_), Some(_)) | (_, None) => return Err(Closed),
            (&Frame::Vouch(port), _) => _ = network.adopt(id, port),
            (Frame::Alive, _) => {}
            (Frame::Reply(_), _) => return Ok(true),
            (Frame::Request(request), _) => match self.qps.get_mut(request.to) {
                Some(qp) => return Ok(qp.admit(&mut self.port, id, request)),
                None => network.reply(id, request.reply(Answer::Dropped)),
            },
        }
        Ok(false)
    }

    /// Where the rest of the payload goes. The answer holds until the lock is released.
    fn spans(&mut self, id: ConnectionId, landing: &mut Landing) -> Option<Spans> {
        if !mem::take(&mut landing.wanted) {
            return None;
        }
        let (port, done) = (&mut self.port, landing.done);
        let spans = match &landing.frame {
            Frame::Reply(reply) => {
                self.qps.get_mut(reply.ticket.qp)?.reply_spans(port, id, reply, done)
            }
            Frame::Request(request) => match self.qps.get_mut(request.to) {
                Some(qp) => qp.request_spans(port, id, request, done),
                None => {
                    port.network.reply(id, request.reply(Answer::Dropped));
                    None
                }
            },
            _ => None,
        };
        landing.wanted = spans.is_some();
        spans
    }

    /// Counts bytes of the payload, and acts on the frame if they were the last.
    fn landed(&mut self, id: ConnectionId, inbox: &mut Inbox, count: usize) {
        let Some(landing) = &mut inbox.landing else { return };
        landing.done += count as u32;
        let finished = inbox.landing.take_if(|landing| landing.left() == 0);
        match finished.filter(|landing| landing.wanted).map(|landing| landing.frame) {
            Some(Frame::Request(request)) => {
                if let Some(qp) = self.qps.get_mut(request.to) {
                    qp.finish_request(&mut self.port, &request);
                }
            }
            Some(Frame::Reply(reply)) => {
                if let Some(qp) = self.qps.get_mut(reply.ticket.qp) {
                    qp.finish_reply(&mut self.port, id, &reply);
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
