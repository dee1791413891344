//! What a `cuobj_server_t` holds: its settings, its channels, its buffers and its session.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rcgate::base::{Mutex, Op, Result, RwLock, Status, bail, error};
use rcgate::engine::Engine;
use rcgate::memory::{Area, Region};
use rcgate::server::Server;
use rcgate::token::Wait;
use rcgate::wire::{MemoryToken, TokenWire};

use super::tunables::Tunables;
use crate::report::cannot_start;
use crate::{request, token_server, window};

/// The ABI's limit.
const MAX_TRANSFER: u64 = 1 << 30;

/// Makes an area of a buffer of the gateway's. Each registration needs an area of its own.
pub type AreaMaker = Box<dyn Fn() -> Result<Arc<Area>> + Send + Sync>;

struct Session {
    server: Server,
    engine: Arc<Engine>,
    regions: BTreeMap<usize, Arc<Region>>,
}

/// The lock on it also keeps starts, stops and registrations in order.
struct Setup {
    tunables: Tunables,
    /// Each session registers them all.
    buffers: BTreeMap<usize, AreaMaker>,
    last_buffer: usize,
}

pub struct DcServer {
    address: IpAddr,
    setup: Mutex<Setup>,
    /// Never held for long, so that no transfer waits for another or for a registration.
    session: RwLock<Option<Session>>,
    /// Which are allocated. A channel only counts a request: each transfer is lent an initiator.
    channels: Mutex<Vec<bool>>,
}

impl DcServer {
    /// One whose session has started.
    pub fn new(address: IpAddr, tunables: Tunables) -> Result<Self> {
        let setup = Mutex::new(Setup { tunables, buffers: BTreeMap::new(), last_buffer: 0 });
        let server =
            Self { address, setup, session: RwLock::default(), channels: Mutex::default() };
        server.start().map(|()| server)
    }

    /// Keeps `tunables` for the next start.
    pub fn configure(&self, tunables: Tunables) -> Result<()> {
        tunables.channels()?;
        tunables.config(self.address)?;
        self.setup.lock().tunables = tunables;
        Ok(())
    }

    pub fn start(&self) -> Result<()> {
        let setup = self.setup.lock();
        if !self.is_started() {
            let channels = setup.tunables.channels()?;
            let session = Session::open(self.address, &setup).map_err(cannot_start)?;
            self.channels.lock().resize(channels.into(), false);
            *self.session.write() = Some(session);
        }
        Ok(())
    }

    /// Ends the transfers under way, and waits until they have stopped.
    pub fn stop(&self) {
        let _setup = self.setup.lock();
        let session = self.session.write().take();
        drop(session);
    }

    pub fn is_started(&self) -> bool {
        self.session.read().is_some()
    }

    /// Gives a number for the buffer, which is never 0.
    pub fn register(&self, make_area: AreaMaker) -> Result<usize> {
        let mut setup = self.setup.lock();
        let engine = started(&self.session.read())?.engine.clone();
        let region = engine.register(make_area()?)?;
        let buffer = setup.last_buffer + 1;
        setup.last_buffer = buffer;
        setup.buffers.insert(buffer, make_area);
        if let Some(session) = &mut *self.session.write() {
            session.regions.insert(buffer, region);
        }
        Ok(buffer)
    }

    /// Waits for any transfer that is using the buffer, since the gateway frees it next.
    pub fn deregister(&self, buffer: usize) -> Result<()> {
        let mut setup = self.setup.lock();
        setup.buffers.remove(&buffer);
        let region = self.session.write().as_mut().and_then(|it| it.regions.remove(&buffer));
        drop(setup);
        let Some(mut region) = region else { return Ok(()) };
        loop {
            match region.deregister() {
                Err(busy) if busy.status == Status::State => {
                    thread::sleep(Duration::from_millis(1))
                }
                result => return result,
            }
        }
    }

    pub fn allocate_channel(&self) -> Option<u16> {
        let mut channels = self.channels.lock();
        let free = channels.iter().position(|is_allocated| !is_allocated)?;
        channels[free] = true;
        Some(free as u16)
    }

    pub fn free_channel(&self, channel: u16) {
        if let Some(is_allocated) = self.channels.lock().get_mut(usize::from(channel)) {
            *is_allocated = false;
        }
    }

    /// Moves all of `token`'s bytes, to or from the start of `buffer`.
    pub fn transfer(&self, op: Op, buffer: usize, token: MemoryToken, channel: u16) -> Result<()> {
        if self.channels.lock().get(usize::from(channel)) != Some(&true) {
            bail!(Arg, "channel {channel} is not allocated");
        }
        if token.addr == 0 || token.len > MAX_TRANSFER {
            bail!(Arg, "a transfer takes an address other than 0, and at most 1 GiB");
        }
        let (server, window) = {
            let session = self.session.read();
            let Session { server, regions, .. } = started(&session)?;
            let region =
                regions.get(&buffer).ok_or_else(|| error!(Arg, "the buffer is not registered"))?;
            (server.call(), window(region, token.len)?)
        };
        server.open_token(&request(op, token, 0))?.finish(&window, Wait::Block)
    }
}

impl Session {
    fn open(address: IpAddr, setup: &Setup) -> Result<Self> {
        let engine = Engine::open(setup.tunables.config(address)?)?;
        let server = token_server(&engine);
        server.tokens.check_wire(TokenWire::Dc)?;
        let mut regions = BTreeMap::new();
        for (&buffer, make_area) in &setup.buffers {
            regions.insert(buffer, engine.register(make_area()?)?);
        }
        Ok(Self { server, engine, regions })
    }
}

fn started(session: &Option<Session>) -> Result<&Session> {
    session.as_ref().ok_or_else(|| error!(State, "the session is closed"))
}
