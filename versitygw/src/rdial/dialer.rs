//! The process's one server for v3, and the gateway's handle on a client.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use rcgate::base::{Op, Result, Rkey, Status};
use rcgate::device::{PortState, Remote, hardware_ports};
use rcgate::engine::{Engine, PortName};
use rcgate::server::Server;
use rcgate::token::{TokenEnd, TokenTransfer, Wait};
use rcgate::wire::{MemoryToken, TokenEndpoint};

use super::buffers::RegionPool;
use super::sources::Sources;
use crate::report::cannot_start;
use crate::{EVERYONE, request, token_config, token_server, window};

pub struct Dialer {
    pub buffers: Arc<RegionPool>,
    server: Server,
    sources: Sources,
}

impl Dialer {
    /// The ABI has no call to start with, so the first one that needs the devices opens them.
    pub fn get() -> Result<&'static Self> {
        static DIALER: OnceCell<Dialer> = OnceCell::new();
        DIALER.get_or_try_init(|| Self::open().map_err(cannot_start))
    }

    fn open() -> Result<Self> {
        let mut config = token_config().with_environment()?;
        if config.devices.is_empty() {
            // One that is up with no GID is another network namespace's.
            let ports = hardware_ports()?.into_iter();
            let ours =
                ports.filter(|(.., info)| info.state != PortState::Active || !info.gids.is_empty());
            config.devices =
                ours.map(|(device, port, _)| PortName { device: device.name, port }).collect();
        }
        let engine = Engine::open(config)?;
        let (buffers, server) = (RegionPool::new(engine.fabric()), token_server(&engine));
        Ok(Self { buffers, server, sources: Sources::default() })
    }
}

/// A `struct rdial_conn`. It holds no connection: each call is lent one of those that are kept.
pub struct DialHandle {
    client: SocketAddr,
    /// How a transfer failed, after which the handle is good only for closing.
    failure: Option<TokenEnd>,
}

impl DialHandle {
    pub fn new(client: SocketAddr) -> Self {
        Self { client, failure: None }
    }

    /// Makes sure that a connection to the client is being kept.
    pub fn connect(&mut self, timeout_ms: u64) -> Result<()> {
        let token = self.token(Remote { addr: 0, rkey: Rkey(0) }, 1)?;
        if Dialer::get()?.server.tokens.has_connection(EVERYONE, self.client) {
            return Ok(());
        }
        self.run(Op::Get, token, timeout_ms, |transfer| transfer.connected(Wait::Block))
    }

    pub fn write(&mut self, start: usize, to: Remote, len: u64, timeout_ms: u64) -> Result<()> {
        self.transfer(Op::Get, self.token(to, len)?, start, timeout_ms)
    }

    /// Gives the address of a new buffer.
    pub fn read(&mut self, from: Remote, len: u64, timeout_ms: u64) -> Result<usize> {
        let (token, buffers) = (self.token(from, len)?, &Dialer::get()?.buffers);
        let start = buffers.allocate(len)?;
        match self.transfer(Op::Put, token, start, timeout_ms) {
            Ok(()) => Ok(start),
            Err(failure) => buffers.free(start).and(Err(failure)),
        }
    }

    /// What every transfer now fails with, if one has failed.
    pub fn earlier_errno(&self) -> Option<c_int> {
        self.failure.map(|why| if why == TokenEnd::TimedOut { libc::ECANCELED } else { libc::EIO })
    }

    /// The errno for a call on it that has just failed.
    pub fn errno(&self, status: Status) -> c_int {
        match (status, self.failure) {
            (Status::Arg, _) => libc::EINVAL,
            (Status::Limit, _) => libc::ENOMEM,
            (Status::State, _) => libc::ENODEV,
            (Status::Declined, _) => libc::EHOSTUNREACH,
            (_, Some(TokenEnd::TimedOut)) => libc::ETIMEDOUT,
            (_, Some(TokenEnd::Unreachable)) => libc::ECONNREFUSED,
            _ => libc::EIO,
        }
    }

    fn token(&self, Remote { addr, rkey }: Remote, len: u64) -> Result<MemoryToken> {
        let token = MemoryToken { endpoint: TokenEndpoint::V3(self.client), addr, len, rkey };
        token.check().map(|()| token)
    }

    fn transfer(
        &mut self,
        op: Op,
        token: MemoryToken,
        start: usize,
        timeout_ms: u64,
    ) -> Result<()> {
        let window = window(&Dialer::get()?.buffers.region(start, token.len)?, token.len)?;
        self.run(op, token, timeout_ms, |transfer| transfer.finish(&window, Wait::Block))
    }

    fn run(
        &mut self,
        op: Op,
        token: MemoryToken,
        timeout_ms: u64,
        call: impl FnOnce(&TokenTransfer) -> Result<()>,
    ) -> Result<()> {
        let Dialer { server, sources, .. } = Dialer::get()?;
        let transfer =
            server.open_token_via(&request(op, token, timeout_ms), sources.gid_for(self.client))?;
        transfer.time_as_a_whole();
        call(&transfer).inspect_err(|_| self.failure = transfer.end())
    }
}
