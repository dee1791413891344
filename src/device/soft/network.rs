//! The listener and the connections: making them, finding them, and keeping them few.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Resource, getrlimit};

use super::connection::{Connection, ConnectionId, Half, is_transient, listen};
use super::frame::{Frame, Reply};
use super::outbox::Loan;
use super::timers::{Timer, Timers};

/// What epoll reports for the two descriptors that are not connections.
pub const LISTENER: u64 = 0;
pub const TIMERS: u64 = 1;

const MAX_CONNECTIONS: u64 = 1024;
const ACCEPTS_PER_TURN: usize = 16;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Network {
    /// Where we listen.
    pub address: SocketAddr,
    pub epoll: Arc<OwnedFd>,
    pub timers: Timers,
    /// The time of the call or turn in hand.
    pub now: Instant,
    /// Connections with something new to write.
    pub unflushed: Vec<ConnectionId>,
    /// Connections that closed while QPs may have been waiting on them.
    pub lost: Vec<ConnectionId>,
    /// The connection that QPs are taking turns on.
    pub filling: Option<ConnectionId>,
    listener: TcpListener,
    connections: HashMap<ConnectionId, Box<Connection>>,
    /// The connection that takes new requests to each peer.
    routes: HashMap<SocketAddr, ConnectionId>,
    /// No other connection holds a loan between calls.
    backlogged: HashSet<ConnectionId>,
    last_id: ConnectionId,
    limit: usize,
    sweep_at: Option<Instant>,
}

impl Network {
    pub fn new(address: IpAddr) -> io::Result<Self> {
        let (listener, timers) = (listen(address)?, Timers::new()?);
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        epoll::add(&epoll, timers.fd(), EventData::new_u64(TIMERS), EventFlags::IN)?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            address: listener.local_addr()?,
            epoll,
            timers,
            now: Instant::now(),
            unflushed: Vec::new(),
            lost: Vec::new(),
            filling: None,
            listener,
            connections: HashMap::new(),
            routes: HashMap::new(),
            backlogged: HashSet::new(),
            last_id: TIMERS,
            limit: (descriptors / 4).clamp(2, MAX_CONNECTIONS) as usize,
            sweep_at: None,
        })
    }

    pub fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(&id).map(|connection| &mut **connection)
    }

    /// The connection for requests to `peer`, dialled if need be.
    pub fn route(&mut self, peer: SocketAddr) -> Option<ConnectionId> {
        if let Some(&id) = self.routes.get(&peer) {
            return Some(id);
        }
        let mut connection = Connection::dial(self.address.ip(), peer, self.now).ok()?;
        connection.outbox.push_frame(&Frame::Hello(self.address.port()));
        let id = self.add(connection)?;
        self.routes.insert(peer, id);
        Some(id)
    }

    /// Gives a QP a turn at writing.
    pub fn enqueue(&mut self, id: ConnectionId, qp: u32, half: Half) {
        if let Some(connection) = self.for_writing(id) {
            connection.turns.push_back((qp, half));
        }
    }

    /// Writes a frame that has no payload and need not wait for a turn.
    pub fn tell(&mut self, id: ConnectionId, frame: Frame) {
        if let Some(connection) = self.for_writing(id) {
            connection.outbox.push_frame(&frame);
            connection.held_until = None;
        }
    }

    pub fn reply(&mut self, id: ConnectionId, reply: Reply) {
        self.tell(id, Frame::Reply(reply));
    }

    /// Stops holding requests for others to join: their poster has turned to waiting.
    pub fn release_requests(&mut self) {
        for id in &self.unflushed {
            if let Some(connection) = self.connections.get_mut(id).filter(|c| c.conversing) {
                connection.held_until = None;
            }
        }
    }

    /// Afterwards no connection touches the chosen memory.
    pub fn recall(&mut self, chosen: impl Fn(&Loan) -> bool) {
        for id in self.backlogged.iter().chain(&self.filling) {
            if let Some(connection) = self.connections.get_mut(id) {
                connection.recall(&chosen);
            }
        }
    }

    /// Has epoll report when a connection can be written, for as long as it has more to write.
    pub fn watch_backlog(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let backlogged = connection.outbox.len() > 0 || !connection.turns.is_empty();
        if backlogged == connection.backlogged {
            return;
        }
        connection.backlogged = backlogged;
        let mut flags = EventFlags::IN;
        if backlogged {
            flags |= EventFlags::OUT;
            self.backlogged.insert(id);
        } else {
            self.backlogged.remove(&id);
        }
        if epoll::modify(&self.epoll, &connection.socket, EventData::new_u64(id), flags).is_err() {
            self.close(id);
        }
    }

    /// Asks the peer that dialled `id` to use our connection to it instead, so that one packet
    /// can hold both a reply and a request. Of two devices, the one with the lower address asks.
    pub fn vouch(&mut self, id: ConnectionId) -> Option<()> {
        let theirs = self.connections.get(&id).filter(|theirs| !theirs.dialled)?;
        let route = *self.routes.get(&theirs.peer.filter(|&peer| self.address < peer)?)?;
        let ours = self.connections.get(&route).filter(|_| theirs.vouched != Some(route))?;
        // Until we have heard from it, the peer may not have accepted it.
        let port = (ours.heard > ours.opened).then(|| ours.socket.local_addr())?.ok()?.port();
        self.get(id)?.vouched = Some(route);
        self.tell(id, Frame::Vouch(port));
        Some(())
    }

    /// Anyone can claim a port in a hello, so only the word of a peer that we dialled lets
    /// requests, and the bytes in them, go out on a connection that we accepted.
    pub fn adopt(&mut self, vouched_on: ConnectionId, port: u16) -> Option<()> {
        let peer = self.connections.get(&vouched_on).filter(|ours| ours.dialled)?.remote;
        let remote = SocketAddr::new(peer.ip(), port);
        let mut accepted = self.connections.iter_mut().filter(|(_, theirs)| !theirs.dialled);
        let (&id, theirs) = accepted.find(|(_, c)| c.remote == remote && c.peer == Some(peer))?;
        theirs.stranger = false;
        self.routes.insert(peer, id);
        Some(())
    }

    pub fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.listener.accept() {
                Ok((socket, remote)) => {
                    if let Ok(connection) = Connection::accepted(socket, remote, self.now) {
                        self.add(connection);
                    }
                }
                Err(cause) if is_transient(&cause) => return,
                // The listener stays readable while descriptors are short, and would make us spin.
                Err(_) => {
                    self.watch_listener(EventFlags::empty());
                    return self.timers.fire_by(Timer::Listen, &mut None, self.now + ACCEPT_PAUSE);
                }
            }
        }
    }

    pub fn watch_listener(&self, flags: EventFlags) {
        let _ = epoll::modify(&self.epoll, &self.listener, EventData::new_u64(LISTENER), flags);
    }

    /// Closes the connections that have long been unused.
    pub fn sweep(&mut self) {
        self.sweep_at = None;
        let expiries: Vec<_> = self.connections.iter().map(|(&id, c)| (id, c.expiry())).collect();
        for (id, expiry) in expiries {
            if expiry <= self.now {
                self.close(id);
            } else {
                self.timers.fire_by(Timer::Sweep, &mut self.sweep_at, expiry);
            }
        }
    }

    pub fn close(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.remove(&id) else { return };
        // Closing is not enough if a forked child shares the socket.
        let _ = epoll::delete(&self.epoll, connection.socket.as_fd());
        self.backlogged.remove(&id);
        if let Some(peer) = connection.peer.filter(|peer| self.routes.get(peer) == Some(&id)) {
            self.routes.remove(&peer);
        }
        if !connection.stranger {
            self.lost.push(id);
        }
    }

    /// At the limit, strangers make way first, then the least recently used.
    fn add(&mut self, connection: Connection) -> Option<ConnectionId> {
        if self.connections.len() >= self.limit {
            let oldest = self.connections.iter().min_by_key(|(_, c)| (!c.stranger, c.expiry()));
            self.close(*oldest?.0);
        }
        self.last_id += 1;
        let id = self.last_id;
        epoll::add(&self.epoll, &connection.socket, EventData::new_u64(id), EventFlags::IN).ok()?;
        self.timers.fire_by(Timer::Sweep, &mut self.sweep_at, connection.expiry());
        self.connections.insert(id, Box::new(connection));
        Some(id)
    }

    fn for_writing(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(&id)?;
        if !connection.backlogged && self.unflushed.last() != Some(&id) {
            self.unflushed.push(id);
        }
        Some(connection)
    }
}
