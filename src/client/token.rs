//! The client's end of a token transfer. A server can reach just the bytes of one transfer, with
//! just the right that it needs, until the client has its reply.

use std::sync::Arc;

use super::Client;
use super::acceptor::Acceptor;
use crate::base::{Gid, Mutex, Op, Result, bail};
use crate::device::{Access, DcTarget, LinkLayer, Mr, Pd, Remote};
use crate::engine::{Address, Pool, Rail, Route};
use crate::memory::Range;
use crate::wire::{MemoryToken, TokenEndpoint, TokenReply, TokenWire};

/// What a server reaches a client through. It takes any caller, as every client's does.
enum Responder {
    V3 { _acceptor: Arc<Acceptor> },
    Dc { _target: DcTarget },
}

/// One wire on one address, in a domain that holds only the tokens' regions.
struct Endpoint {
    _responder: Responder,
    key: (TokenWire, Gid),
    named: TokenEndpoint,
    pd: Arc<Pd>,
    rail: Arc<Rail>,
}

/// A client's endpoints, each made when a token first needs it.
#[derive(Default)]
pub(crate) struct Endpoints(Mutex<Vec<Arc<Endpoint>>>);

impl Endpoints {
    fn on(&self, route: &Route, wire: TokenWire) -> Result<Arc<Endpoint>> {
        let mut all = self.0.lock();
        let key = (wire, route.local.gid);
        if let Some(known) =
            all.iter().find(|it| it.key == key && Arc::ptr_eq(&it.rail, &route.rail))
        {
            return Ok(known.clone());
        }
        let (rail, Address { gid, lid }) = (route.rail.clone(), route.local);
        let pd = Pd::new(&rail.adapter.device)?;
        let (_responder, named) = match wire {
            TokenWire::V3 if rail.info().link_layer == LinkLayer::InfiniBand => {
                bail!(
                    Arg,
                    "our v3 client listens on its GID, so it needs RoCE, and {rail} is InfiniBand"
                )
            }
            TokenWire::V3 => {
                let (_acceptor, address) = Acceptor::listen(&rail, &pd, gid.ip())?;
                (Responder::V3 { _acceptor }, TokenEndpoint::V3(address))
            }
            TokenWire::Dc => {
                let target = DcTarget::new(&pd, rail.adapter.config.dc_key, &route.dc_setup(0)?)?;
                let named = TokenEndpoint::Dc { gid, lid, target: target.number() };
                (Responder::Dc { _target: target }, named)
            }
        };
        all.push(Arc::new(Endpoint { _responder, key, named, pd, rail }));
        Ok(all[all.len() - 1].clone())
    }
}

impl Pool for Endpoints {
    /// A server may be keeping a connection to any of them.
    fn empty(&self) {}

    fn forget_lost(&self) {
        self.0.lock().retain(|endpoint| !endpoint.rail.adapter.is_lost());
    }
}

/// Bytes that a server can reach until this is finished or dropped.
pub struct ClientToken {
    mr: Mr,
    op: Op,
    token: MemoryToken,
    _endpoint: Arc<Endpoint>,
    _client: Arc<Client>,
}

impl Client {
    /// Lets a server write (for a GET) or read (for a PUT) `size` bytes at `offset` in the region.
    pub fn expose(
        self: &Arc<Self>,
        wire: TokenWire,
        op: Op,
        offset: u64,
        size: u64,
    ) -> Result<ClientToken> {
        let range = Arc::new(Range::new(&self.region, offset, size)?);
        let max = if wire == TokenWire::Dc { u32::MAX.into() } else { u64::MAX };
        if !(1..=max).contains(&size) {
            bail!(Arg, "a {} token takes 1 to {max} bytes, not {size}", wire.name());
        }
        let access = match op {
            Op::Get if self.region.area().is_writable() => Access::REMOTE_WRITE,
            Op::Get => bail!(Arg, "a GET cannot land in a read-only region"),
            Op::Put => Access { remote_read: true, ..Access::NONE },
        };
        let route = self.engine.route(*self.server.read())?;
        let endpoint = self.engine.with_room(|| self.endpoints.on(&route, wire))?;
        let mr = self.engine.with_room(|| Mr::new(&endpoint.pd, &range, access))?;
        let Remote { addr, rkey } = mr.remote(0);
        let token = MemoryToken { endpoint: endpoint.named, addr, len: size, rkey };
        Ok(ClientToken { mr, op, token, _endpoint: endpoint, _client: self.clone() })
    }
}

impl ClientToken {
    /// What to tell the server.
    pub fn token(&self) -> &MemoryToken {
        &self.token
    }

    /// Takes the bytes back from the server. After a failure it can be tried again.
    pub fn revoke(&mut self) -> Result<()> {
        self.mr.deregister()
    }

    /// Revokes it, and gives the count of bytes if the server's reply says that they moved.
    pub fn finish(&mut self, code: u16, headers: &[(&[u8], &[u8])]) -> Result<u64> {
        self.revoke()?;
        Ok(TokenReply::read(self.op, &self.token, code, headers)?.bytes)
    }
}
