//! One TCP connection, which carries requests and replies for any number of QPs.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::inbox::Inbox;
use super::network::ShardAddress;
use super::outbox::{BorrowedSpan, Outbox};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const UNCLAIMED_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const CORK_TIME: Duration = Duration::from_micros(25);

/// Never reused, so a stale id finds no connection.
pub(crate) type ConnectionId = u64;

/// The half of a QP that has frames to write.
#[derive(Clone, Copy)]
pub(super) enum QpRole {
    Requester,
    Responder,
}

pub(super) struct Connection {
    pub socket: TcpStream,
    /// The socket's other end.
    pub remote: SocketAddr,
    /// What we dialled, or what the peer's hello claims.
    pub peer: Option<ShardAddress>,
    pub dialled: bool,
    /// Whether it was accepted and no QP has used it yet.
    pub unclaimed: bool,
    /// The connection of ours that we last asked this one's peer to reuse.
    pub reuse_offered: Option<ConnectionId>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// The QPs that have frames to write, in turn.
    pub turns: VecDeque<(u32, QpRole)>,
    /// Whether it has more to write, and epoll is watching for room.
    pub backlogged: bool,
    /// Whether a request has been posted since we last had replies to write.
    pub posted_since_reply: bool,
    /// Frames are not written until then, so that later ones can share their packet.
    pub corked_until: Option<Instant>,
    pub opened: Instant,
    pub last_read: Instant,
    pub last_write: Instant,
}

impl Connection {
    pub(super) fn accepted(
        socket: TcpStream,
        remote: SocketAddr,
        now: Instant,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        Ok(Self {
            socket,
            remote,
            peer: None,
            dialled: false,
            unclaimed: true,
            reuse_offered: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            turns: VecDeque::new(),
            backlogged: false,
            posted_since_reply: false,
            corked_until: None,
            opened: now,
            last_read: now,
            last_write: now,
        })
    }

    /// Does not block. Writes give `WouldBlock` until it is connected.
    pub(super) fn dial(from: IpAddr, peer: ShardAddress, now: Instant) -> io::Result<Self> {
        let socket = bound_socket(from)?;
        match net::connect(&socket, &peer.device) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let blank = Self::accepted(socket.into(), peer.device, now)?;
        Ok(Self { peer: Some(peer), dialled: true, unclaimed: false, ..blank })
    }

    /// When it will have been unused for too long.
    pub(super) fn expiry(&self) -> Instant {
        self.last_read.max(self.last_write)
            + if self.unclaimed { UNCLAIMED_IDLE_TIMEOUT } else { IDLE_TIMEOUT }
    }

    /// Corking it again does not extend the time.
    pub(crate) fn set_corked(&mut self, wanted: bool, now: Instant) {
        if !wanted {
            self.corked_until = None;
        } else if self.corked_until.is_none() {
            self.corked_until = Some(now + CORK_TIME);
        }
    }

    pub(super) fn write(&mut self, now: Instant) {
        if self.outbox.len() == 0 {
            return;
        }
        match self.outbox.write(self.socket.as_fd()) {
            Ok(()) => self.last_write = now,
            Err(cause) if is_transient(&cause) => {}
            Err(_) => self.shut_down(),
        }
    }

    pub(crate) fn copy_borrowed(&mut self, chosen: impl Fn(&BorrowedSpan) -> bool) {
        if !self.outbox.copy_borrowed(chosen) {
            self.shut_down();
        }
    }

    /// Bytes that have arrived are still read. The end of the stream then closes the connection.
    fn shut_down(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

pub(crate) fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// On a port that the kernel picks.
pub(super) fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let socket = bound_socket(address)?;
    net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket.into())
}

fn bound_socket(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    if address.is_loopback() {
        // There is no congestion to avoid, and a host's default may pace its packets.
        let _ = net::sockopt::set_tcp_congestion(&socket, "reno");
    }
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    Ok(socket)
}
