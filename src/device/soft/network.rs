//! The listener and a shard's connections: making them, finding them, and keeping them few.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Resource, getrlimit};

use super::connection::{Connection, ConnectionId, QpRole, is_transient};
use super::frame::{Frame, Reply, SHARDS, ShardId};
use super::outbox::BorrowedSpan;
use super::timers::{TimerId, Timers};

/// What epoll reports for the two descriptors that are not connections.
pub(crate) const LISTENER: u64 = 0;
pub(crate) const TIMERS: u64 = 1;

/// A shard may always have this many: one each way with each shard of one peer.
const MIN_CONNECTIONS: usize = 2 * SHARDS as usize;
/// For the whole device.
const MAX_CONNECTIONS: u64 = 4096;
const ACCEPTS_PER_TURN: usize = 16;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// One end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShardAddress {
    /// Where its device listens.
    pub device: SocketAddr,
    pub shard: ShardId,
}

pub(super) struct Network {
    pub address: ShardAddress,
    pub epoll: Arc<OwnedFd>,
    pub timers: Timers,
    /// When the shard's lock was taken.
    pub now: Instant,
    /// Connections with something new to write.
    pub unflushed: Vec<ConnectionId>,
    /// Connections that closed while QPs may have been waiting on them.
    pub lost: Vec<ConnectionId>,
    /// The connection that QPs are taking turns on.
    pub filling: Option<ConnectionId>,
    /// A connection whose hello has just asked for another shard.
    pub departing: Option<(ShardId, Box<Connection>)>,
    /// Whether any QP has had a request posted since the last turn of work.
    pub posted_since_turn: bool,
    /// Only the first shard has it.
    listener: Option<TcpListener>,
    connections: HashMap<ConnectionId, Box<Connection>>,
    /// The connection that takes new requests to each peer.
    routes: HashMap<ShardAddress, ConnectionId>,
    /// The connections with unwritten bytes. Between calls, only these borrow registered memory.
    backlogged: HashSet<ConnectionId>,
    last_id: ConnectionId,
    /// The connections of all the device's shards, and the limit on them.
    total: Arc<AtomicUsize>,
    limit: usize,
    sweep_at: Option<Instant>,
}

impl Network {
    pub(super) fn new(
        address: ShardAddress,
        listener: Option<TcpListener>,
        total: Arc<AtomicUsize>,
    ) -> io::Result<Self> {
        let timers = Timers::new()?;
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        if let Some(listener) = &listener {
            epoll::add(&epoll, listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        }
        epoll::add(&epoll, timers.fd(), EventData::new_u64(TIMERS), EventFlags::IN)?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            address,
            epoll,
            timers,
            now: Instant::now(),
            unflushed: Vec::new(),
            lost: Vec::new(),
            filling: None,
            departing: None,
            posted_since_turn: false,
            listener,
            connections: HashMap::new(),
            routes: HashMap::new(),
            backlogged: HashSet::new(),
            last_id: TIMERS,
            total,
            limit: (descriptors / 4).min(MAX_CONNECTIONS) as usize,
            sweep_at: None,
        })
    }

    pub(super) fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(&id).map(|connection| &mut **connection)
    }

    /// The connection for requests to `peer`, dialled if need be.
    pub(super) fn route(&mut self, peer: ShardAddress) -> Option<ConnectionId> {
        if let Some(&id) = self.routes.get(&peer) {
            return Some(id);
        }
        let ShardAddress { device, shard: from } = self.address;
        let mut connection = Connection::dial(device.ip(), peer, self.now).ok()?;
        connection.outbox.push_frame(&Frame::Hello { port: device.port(), from, to: peer.shard });
        let id = self.add(Box::new(connection))?;
        self.routes.insert(peer, id);
        Some(id)
    }

    /// Gives a QP a turn at writing.
    pub(crate) fn enqueue(&mut self, id: ConnectionId, qp: u32, role: QpRole) {
        if let Some(connection) = self.for_writing(id) {
            connection.turns.push_back((qp, role));
        }
    }

    /// Writes a frame that has no payload and need not wait for a turn.
    pub(crate) fn queue_frame(&mut self, id: ConnectionId, frame: Frame) {
        if let Some(connection) = self.for_writing(id) {
            connection.outbox.push_frame(&frame);
            connection.corked_until = None;
        }
    }

    pub(super) fn reply(&mut self, id: ConnectionId, reply: Reply) {
        self.queue_frame(id, Frame::Reply(reply));
    }

    /// Uncorks posted requests, since their poster is now polling and no more will follow.
    pub(crate) fn uncork_requests(&mut self) {
        self.posted_since_turn = false;
        for id in &self.unflushed {
            if let Some(connection) = self.connections.get_mut(id).filter(|c| c.posted_since_reply)
            {
                connection.corked_until = None;
            }
        }
    }

    /// Afterwards no connection touches the chosen memory.
    pub(crate) fn copy_borrowed(&mut self, chosen: impl Fn(&BorrowedSpan) -> bool) {
        for id in self.backlogged.iter().chain(&self.filling) {
            if let Some(connection) = self.connections.get_mut(id) {
                connection.copy_borrowed(&chosen);
            }
        }
    }

    /// Has epoll report when a connection can be written, for as long as it has more to write.
    pub(crate) fn watch_backlog(&mut self, id: ConnectionId) {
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
    /// can hold both a reply and a request. Of two shards, the one with the lower address asks.
    pub(crate) fn offer_reuse(&mut self, id: ConnectionId) {
        if let Some((ours, port)) = self.connection_to_offer(id)
            && let Some(theirs) = self.get(id)
        {
            theirs.reuse_offered = Some(ours);
            self.queue_frame(id, Frame::Reuse(port));
        }
    }

    /// Our connection to the peer that dialled `id`, and its local port, if an offer is due.
    fn connection_to_offer(&self, id: ConnectionId) -> Option<(ConnectionId, u16)> {
        let theirs = self.connections.get(&id)?;
        let peer = theirs.peer?;
        if theirs.dialled || self.address >= peer {
            return None;
        }
        let route = *self.routes.get(&peer)?;
        let ours = self.connections.get(&route)?;
        // Until we have read from it, the peer may not have accepted it.
        if theirs.reuse_offered == Some(route) || ours.last_read <= ours.opened {
            return None;
        }
        Some((route, ours.socket.local_addr().ok()?.port()))
    }

    /// Routes our requests over the connection that we accepted from the peer's `port`. Anyone can
    /// claim a port in a hello, so the offer counts only on a connection that we dialled.
    pub(crate) fn accept_reuse(&mut self, offered_on: ConnectionId, port: u16) {
        let Some(ours) = self.connections.get(&offered_on).filter(|ours| ours.dialled) else {
            return;
        };
        let (peer, remote) = (ours.peer, SocketAddr::new(ours.remote.ip(), port));
        let is_offered = |it: &Connection| !it.dialled && it.remote == remote && it.peer == peer;
        if let Some((&id, theirs)) = self.connections.iter_mut().find(|(_, it)| is_offered(it))
            && let Some(peer) = peer
        {
            theirs.unclaimed = false;
            self.routes.insert(peer, id);
        }
    }

    pub(super) fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(listener) = &self.listener else { return };
            match listener.accept() {
                Ok((socket, remote)) => {
                    if let Ok(connection) = Connection::accepted(socket, remote, self.now) {
                        self.add(Box::new(connection));
                    }
                }
                Err(cause) if is_transient(&cause) => return,
                // The listener stays readable while descriptors are short, and would make us spin.
                Err(_) => {
                    self.watch_listener(EventFlags::empty());
                    return self.timers.fire_by(
                        TimerId::Listen,
                        &mut None,
                        self.now + ACCEPT_PAUSE,
                    );
                }
            }
        }
    }

    pub(crate) fn watch_listener(&self, flags: EventFlags) {
        if let Some(listener) = &self.listener {
            let _ = epoll::modify(&self.epoll, listener, EventData::new_u64(LISTENER), flags);
        }
    }

    /// Gives up a connection that has had only its hello, if that asked for another shard.
    pub(super) fn hand_over(&mut self, id: ConnectionId, to: ShardId) {
        if to != self.address.shard {
            self.departing = self.remove(id).map(|connection| (to, connection));
        }
    }

    /// Closes the connections that have long been unused, and trims the rest.
    pub(super) fn sweep(&mut self) {
        self.sweep_at = None;
        self.connections.values_mut().for_each(|connection| connection.outbox.trim());
        let expiries: Vec<_> = self.connections.iter().map(|(&id, c)| (id, c.expiry())).collect();
        for (id, expiry) in expiries {
            if expiry <= self.now {
                self.close(id);
            } else {
                self.timers.fire_by(TimerId::Sweep, &mut self.sweep_at, expiry);
            }
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        self.remove(id);
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Box<Connection>> {
        let connection = self.connections.remove(&id)?;
        self.total.fetch_sub(1, Relaxed);
        // Closing is not enough if a forked child shares the socket.
        let _ = epoll::delete(&self.epoll, connection.socket.as_fd());
        self.backlogged.remove(&id);
        if let Some(peer) = connection.peer.filter(|peer| self.routes.get(peer) == Some(&id)) {
            self.routes.remove(&peer);
        }
        if !connection.unclaimed {
            self.lost.push(id);
        }
        Some(connection)
    }

    /// At the limit, unclaimed connections are closed first, then the least recently used.
    pub(super) fn add(&mut self, connection: Box<Connection>) -> Option<ConnectionId> {
        if self.total.load(Relaxed) >= self.limit && self.connections.len() >= MIN_CONNECTIONS {
            let oldest = self.connections.iter().min_by_key(|(_, c)| (!c.unclaimed, c.expiry()));
            self.close(*oldest?.0);
        }
        self.last_id += 1;
        let id = self.last_id;
        epoll::add(&self.epoll, &connection.socket, EventData::new_u64(id), EventFlags::IN).ok()?;
        self.timers.fire_by(TimerId::Sweep, &mut self.sweep_at, connection.expiry());
        self.connections.insert(id, connection);
        self.total.fetch_add(1, Relaxed);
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
