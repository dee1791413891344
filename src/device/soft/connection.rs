//! One TCP connection, which carries requests and replies for any number of QPs.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::inbox::Inbox;
use super::outbox::{Loan, Outbox};

const IDLE: Duration = Duration::from_secs(60);
const IDLE_STRANGER: Duration = Duration::from_secs(5);
const HOLD: Duration = Duration::from_micros(25);

/// Never used twice, so a stale one finds nothing.
pub type ConnectionId = u64;

/// The half of a QP that has frames to write.
#[derive(Clone, Copy)]
pub enum Half {
    Requester,
    Responder,
}

pub struct Connection {
    pub socket: TcpStream,
    /// The socket's other end.
    pub remote: SocketAddr,
    /// Where the peer listens: what we dialled, or what its hello claims.
    pub peer: Option<SocketAddr>,
    pub dialled: bool,
    /// Whether no QP has had a use for it.
    pub stranger: bool,
    /// The connection of ours that we last vouched for on this one.
    pub vouched: Option<ConnectionId>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// The QPs that have frames to write, in turn.
    pub turns: VecDeque<(u32, Half)>,
    /// Whether epoll will say when to write.
    pub backlogged: bool,
    /// Whether a request has been posted since we last had replies to write.
    pub conversing: bool,
    /// Frames wait until then for others to share their packet.
    pub held_until: Option<Instant>,
    pub opened: Instant,
    pub heard: Instant,
    pub spoke: Instant,
}

impl Connection {
    pub fn accepted(socket: TcpStream, remote: SocketAddr, now: Instant) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        Ok(Self {
            socket,
            remote,
            peer: None,
            dialled: false,
            stranger: true,
            vouched: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            turns: VecDeque::new(),
            backlogged: false,
            conversing: false,
            held_until: None,
            opened: now,
            heard: now,
            spoke: now,
        })
    }

    /// Does not wait: until it is connected, writes find it full.
    pub fn dial(from: IpAddr, peer: SocketAddr, now: Instant) -> io::Result<Self> {
        let socket = bound_socket(from)?;
        match net::connect(&socket, &peer) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let blank = Self::accepted(socket.into(), peer, now)?;
        Ok(Self { peer: Some(peer), dialled: true, stranger: false, ..blank })
    }

    /// When it will have been unused for too long.
    pub fn expiry(&self) -> Instant {
        self.heard.max(self.spoke) + if self.stranger { IDLE_STRANGER } else { IDLE }
    }

    /// A hold is never made longer.
    pub fn hold(&mut self, wanted: bool, now: Instant) {
        self.held_until = wanted.then(|| self.held_until.unwrap_or(now + HOLD));
    }

    pub fn write(&mut self, now: Instant) {
        if self.outbox.len() == 0 {
            return;
        }
        match self.outbox.write(self.socket.as_fd()) {
            Ok(()) => self.spoke = now,
            Err(cause) if is_transient(&cause) => {}
            Err(_) => self.hang_up(),
        }
    }

    pub fn recall(&mut self, chosen: impl Fn(&Loan) -> bool) {
        if !self.outbox.recall(chosen) {
            self.hang_up();
        }
    }

    /// What has arrived is still read, and the end of it closes the connection.
    fn hang_up(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

pub fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// On a port that the kernel picks.
pub fn listen(address: IpAddr) -> io::Result<TcpListener> {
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
