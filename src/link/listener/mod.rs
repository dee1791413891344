//! Taking hellos, from a socket or from the application, within limits.

mod acceptor;
mod applicant;

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};

use hashbrown::HashSet;

use acceptor::Acceptor;
pub use applicant::Applicant;
pub(super) use applicant::{Permit, ReplyPath};

use super::socket::resolve;
use super::wire::Refusal;
use super::{Event, EventSink};
use crate::base::{Mutex, RateLimit, Result, bail, error};
use crate::engine::{Engine, Fabric, Timer};

/// A listener's limits.
#[derive(Clone, Copy, Debug)]
pub struct ListenerOptions {
    /// Hellos that await the application's answer, and as many connections that await a hello.
    pub max_pending: u32,
    /// Links that were accepted and have not ended.
    pub max_links: u32,
    /// How long a connection may take to send a hello and be answered.
    pub connect_timeout_ms: u32,
}

impl Default for ListenerOptions {
    fn default() -> Self {
        Self { max_pending: 128, max_links: 1024, connect_timeout_ms: 5000 }
    }
}

/// What a listener has seen since it was made, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListenerStats {
    /// Hellos that were shown to the application.
    pub applicants: u64,
    /// Applicants that were accepted.
    pub accepted: u64,
    /// Applicants that were refused, or destroyed with no answer.
    pub refused: u64,
    /// Times that a peer was told to come back, because of `max_pending`.
    pub deferred: u64,
    /// Peers that the listener refused by itself, or that hung up or timed out with no answer.
    pub failed: u64,
    /// Applicants that await an answer now.
    pub pending: u64,
    /// Links that were accepted and have not ended.
    pub links: u64,
}

/// Turns hellos into [`Event::Applicant`]. Links that were accepted outlive it.
pub struct Listener {
    shared: Arc<ListenerShared>,
    address: Option<SocketAddr>,
    _engine: Arc<Engine>,
}

#[derive(Default)]
struct Permits {
    /// Of every applicant and link, so that no hello is taken twice.
    nonces: HashSet<u64>,
    links: usize,
    stats: ListenerStats,
}

struct ListenerShared {
    acceptor: Mutex<Option<Acceptor>>,
    permits: Mutex<Permits>,
    refusal_lines: RateLimit,
    timer: Timer,
    options: ListenerOptions,
    events: EventSink,
    tag: u64,
    engine: Weak<Engine>,
    fabric: Arc<Fabric>,
}

impl Listener {
    /// Listens at `HOST:PORT`, or at a port on loopback; port 0 is any. With no address it has no
    /// socket, and takes only what is given to [`Self::take_hello`].
    pub fn new(
        engine: &Arc<Engine>,
        address: Option<&str>,
        options: ListenerOptions,
        events: EventSink,
        tag: u64,
    ) -> Result<Self> {
        Self::new_into(engine, address, options, events, tag, |listener| listener)
    }

    /// The same, but `store` gets the listener before its first event.
    pub(crate) fn new_into<T>(
        engine: &Arc<Engine>,
        address: Option<&str>,
        options: ListenerOptions,
        events: EventSink,
        tag: u64,
        store: impl FnOnce(Self) -> T,
    ) -> Result<T> {
        let socket = address.map(bind).transpose()?;
        let listener = Arc::new_cyclic(|listener: &Weak<ListenerShared>| {
            let listener = listener.clone();
            ListenerShared {
                acceptor: Mutex::default(),
                permits: Mutex::default(),
                refusal_lines: RateLimit::default(),
                timer: engine
                    .runtime
                    .timer(move || listener.upgrade().iter().for_each(ListenerShared::tick)),
                options,
                events,
                tag,
                engine: Arc::downgrade(engine),
                fabric: engine.fabric().clone(),
            }
        });
        let address = socket.as_ref().and_then(|socket| socket.local_addr().ok());
        let store = || store(Self { shared: listener.clone(), address, _engine: engine.clone() });
        match socket {
            Some(socket) => listener.start_accepting(socket, store),
            None => Ok(store()),
        }
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Takes a hello that the application carried. The applicant, and later the answer to send
    /// back, come as events with `tag`.
    pub fn take_hello(&self, hello: &[u8], tag: u64) -> Result<()> {
        match Applicant::new(&self.shared, hello, applicant::Destination::Event(tag), None) {
            Ok(applicant) => self.shared.events.push((tag, Event::Applicant(applicant))),
            Err(refusal) => {
                self.shared.note_refusal(&refusal, "the application");
                return Err(refusal.error);
            }
        }
        Ok(())
    }

    /// Its counters.
    pub fn stats(&self) -> ListenerStats {
        let Permits { nonces, links, stats } = &*self.shared.permits.lock();
        ListenerStats { pending: (nonces.len() - links) as u64, links: *links as u64, ..*stats }
    }
}

impl ListenerShared {
    /// Counts and logs a refusal of the listener's own. Call it with no lock held.
    fn note_refusal(&self, refusal: &Refusal, from: impl fmt::Display) {
        if refusal.is_temporary {
            self.permits.lock().stats.deferred += 1;
            return;
        }
        self.permits.lock().stats.failed += 1;
        let line = format_args!("a hello from {from} failed: {}", refusal.error);
        self.fabric.runtime.logger.error_within(&self.refusal_lines, line);
    }
}

/// Asks a peer to come back, since a burst of hellos soon passes.
fn busy(max_pending: u32) -> Refusal {
    let error = error!(Limit, "the listener's max_pending is {max_pending}, and that many wait");
    Refusal { error, is_temporary: true }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.acceptor.lock().take();
    }
}

fn bind(address: &str) -> Result<TcpListener> {
    let socket = TcpListener::bind(&resolve(address)?[..]).and_then(|socket| {
        socket.set_nonblocking(true)?;
        // The standard library's backlog of 128 drops connections in a burst.
        rustix::net::listen(&socket, 4096)?;
        Ok(socket)
    });
    socket.map_err(|cause| error!(Internal, "cannot listen at {:?}: {cause}", address.trim()))
}

impl Permits {
    fn check_room_for_link(&self, options: &ListenerOptions) -> Result<()> {
        if self.links >= options.max_links as usize {
            bail!(
                Limit,
                "the listener's max_links is {}, and that many are open",
                options.max_links
            );
        }
        Ok(())
    }
}
