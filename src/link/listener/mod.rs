//! Taking hellos, from a socket or from the application, within limits.

mod applicant;
mod door;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};

use hashbrown::HashSet;

pub use applicant::Applicant;
pub(super) use applicant::{Courier, Seat};
use door::Door;

use super::line::resolve;
use super::{Event, Events};
use crate::base::{Mutex, Result, bail, error};
use crate::engine::{Engine, Runtime, Timer};

/// A listener's limits.
#[derive(Clone, Copy, Debug)]
pub struct ListenerOptions {
    /// Hellos that await the application's answer, and as many connections that await a hello.
    pub max_pending: u32,
    /// Links that were accepted and have not ended.
    pub max_links: u32,
    /// How long a connection may take to say hello and be answered.
    pub connect_timeout_ms: u32,
}

impl Default for ListenerOptions {
    fn default() -> Self {
        Self { max_pending: 128, max_links: 1024, connect_timeout_ms: 5000 }
    }
}

/// Turns hellos into [`Event::Applicant`]. Links that it has let in outlive it.
pub struct Listener {
    lobby: Arc<Lobby>,
    address: Option<SocketAddr>,
    _engine: Arc<Engine>,
}

#[derive(Default)]
struct Register {
    /// Of every applicant and link, so that no hello is taken twice.
    nonces: HashSet<u64>,
    links: usize,
}

struct Lobby {
    door: Mutex<Option<Door>>,
    register: Mutex<Register>,
    timer: Timer,
    options: ListenerOptions,
    events: Events,
    tag: u64,
    engine: Weak<Engine>,
    runtime: Arc<Runtime>,
}

impl Listener {
    /// Listens at `HOST:PORT`, or at a port on loopback; port 0 is any. With no address it has no
    /// socket, and takes only what is given to [`Self::take_hello`].
    pub fn new(
        engine: &Arc<Engine>,
        address: Option<&str>,
        options: ListenerOptions,
        events: Events,
        tag: u64,
    ) -> Result<Self> {
        let socket = address.map(bind).transpose()?;
        let lobby = Arc::new_cyclic(|lobby: &Weak<Lobby>| {
            let lobby = lobby.clone();
            Lobby {
                door: Mutex::default(),
                register: Mutex::default(),
                timer: engine.runtime.timer(move || lobby.upgrade().iter().for_each(Lobby::tick)),
                options,
                events,
                tag,
                engine: Arc::downgrade(engine),
                runtime: engine.runtime.clone(),
            }
        });
        let address = socket.as_ref().and_then(|socket| socket.local_addr().ok());
        socket.map_or(Ok(()), |socket| lobby.open_door(socket))?;
        Ok(Self { lobby, address, _engine: engine.clone() })
    }

    /// Where it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Takes a hello that the application carried. The applicant, and later the answer to carry
    /// back, come as events with `tag`.
    pub fn take_hello(&self, hello: &[u8], tag: u64) -> Result<()> {
        let applicant = Applicant::new(&self.lobby, hello, applicant::Way::Event(tag), None)?;
        self.lobby.events.deliver(tag, Event::Applicant(applicant));
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.lobby.door.lock().take();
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

impl Register {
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
