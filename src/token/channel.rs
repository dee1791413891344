//! What carries one transfer's reads and writes, and the pools that keep it for the next.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use super::dial::RcConnection;
use super::kept::Kept;
use crate::base::{Moment, Mutex, Principal, Result, Status};
use crate::device::{AddressHandle, DcInitiator, DcTargetId, KeepAlive, Mtu, Path, SendWork};
use crate::engine::{Adapter, BackgroundJob, Fabric, Pool, Rail, Route, Runtime, WatchedCq};
use crate::memory::Tenant;
use crate::wire::TokenEndpoint;

/// Work requests that a transfer can have posted.
pub(crate) const DEPTH: u32 = 32;
/// What every mlx5 card and hipObject's listener serve.
const MAX_READS: u8 = 16;
/// Sweeps for idle objects are at least this far apart, or `pool_idle_ms` if that is less.
const SWEEP_MS: u64 = 1000;

pub(super) fn read_depth(adapter: &Adapter) -> u8 {
    adapter.read_depths().reads_out.clamp(1, MAX_READS)
}

pub(crate) struct PooledInitiator {
    pub qp: DcInitiator,
    pub cq: WatchedCq,
    rail: Arc<Rail>,
}

impl PooledInitiator {
    pub(super) fn new(route: &Route) -> Result<Box<Self>> {
        let adapter = &route.rail.adapter;
        let cq = WatchedCq::new(adapter, DEPTH + 1)?;
        let setup = route.dc_setup(read_depth(adapter))?;
        let qp = DcInitiator::new(&adapter.pd, cq.cq(), DEPTH, &setup)?;
        Ok(Box::new(Self { qp, cq, rail: route.rail.clone() }))
    }
}

/// Each draws a UDP port of its own, so transfers that overlap take different paths.
pub(crate) struct PooledAh {
    ah: AddressHandle,
    rail: Arc<Rail>,
}

/// One transfer has it to itself, since an error ends all the work on it.
pub(super) enum Channel {
    Rc(Box<RcConnection>),
    Dc(Box<PooledInitiator>, Box<PooledAh>, DcTargetId),
}

impl Channel {
    pub(super) fn cq(&self) -> &WatchedCq {
        match self {
            Self::Rc(connection) => &connection.cq,
            Self::Dc(initiator, ..) => &initiator.cq,
        }
    }

    #[inline]
    pub(super) fn post(&mut self, work: &[SendWork<'_>]) -> Result<()> {
        match self {
            Self::Rc(connection) => connection.qp.post_send(work),
            Self::Dc(initiator, address, target) => initiator.qp.post(&address.ah, *target, work),
        }
    }

    /// Whether the client has disconnected. If not, `waker` is woken when it does.
    pub(crate) fn is_disconnected(&self, waker: Option<&Waker>) -> bool {
        let Self::Rc(connection) = self else { return false };
        if let Some(waker) = waker {
            connection.id.events().watch(waker);
        }
        connection.id.events().is_closed()
    }

    /// Destroys it. `guard` is dropped once its queue pair can touch no memory.
    pub(super) fn stop(mut self, guard: KeepAlive) {
        match &mut self {
            Self::Rc(connection) => connection.qp.keep(guard.clone()),
            Self::Dc(initiator, ..) => initiator.qp.keep(guard.clone()),
        }
    }
}

/// The address of a rail. Whatever is kept under it holds the rail, so it is never another's.
type RailKey = usize;

fn rail_key(route: &Route) -> RailKey {
    Arc::as_ptr(&route.rail) as usize
}

struct IdleObjects {
    /// By principal too, so that one's failure costs no other its connection.
    connections: Kept<(RailKey, Principal, SocketAddr), Box<RcConnection>>,
    initiators: Kept<(RailKey, Mtu), Box<PooledInitiator>>,
    addresses: Kept<(RailKey, Path), Box<PooledAh>>,
}

pub(crate) struct ChannelPools {
    idle: Mutex<IdleObjects>,
    idle_ms: u64,
    dc_key: u64,
    runtime: Arc<Runtime>,
    sweeper: BackgroundJob,
    /// Runs `sweeper`.
    on_disconnect: Waker,
}

impl ChannelPools {
    pub(super) fn new(fabric: &Fabric) -> Arc<Self> {
        let scarcest = fabric.scarcest(|max| max.qps.min(max.cqs));
        let max = fabric.config.pool_size.min(scarcest / 8);
        let (connections, initiators, addresses) = (Kept::new(max), Kept::new(max), Kept::new(max));
        Arc::new_cyclic(|pools| {
            let sweeper =
                fabric.runtime.background_job(pools, |pools: &Arc<Self>| pools.sweep(false));
            Self {
                idle: Mutex::new(IdleObjects { connections, initiators, addresses }),
                idle_ms: fabric.config.pool_idle_ms,
                dc_key: fabric.config.dc_key,
                runtime: fabric.runtime.clone(),
                on_disconnect: sweeper.waker(),
                sweeper,
            }
        })
    }

    pub(super) fn kept_connections(&self) -> usize {
        self.idle.lock().connections.len()
    }

    pub(super) fn has_connection(
        &self,
        rail: &Arc<Rail>,
        principal: Principal,
        to: SocketAddr,
    ) -> bool {
        self.idle.lock().connections.has(&(Arc::as_ptr(rail) as RailKey, principal, to))
    }

    /// One that needs no verb, if there is one.
    #[inline]
    pub(super) fn take(
        &self,
        route: &Route,
        tenant: &Tenant,
        endpoint: TokenEndpoint,
    ) -> Option<Channel> {
        let (rail, idle) = (rail_key(route), &mut *self.idle.lock());
        match endpoint {
            TokenEndpoint::V3(to) => {
                idle.connections.take(&(rail, tenant.principal, to)).map(Channel::Rc)
            }
            TokenEndpoint::Dc { target: number, .. } => {
                let (initiator_key, address_key) = ((rail, route.path.mtu), (rail, route.path));
                if !idle.initiators.has(&initiator_key) {
                    return None;
                }
                let address = idle.addresses.take(&address_key)?;
                let target = DcTargetId { number, key: self.dc_key };
                Some(Channel::Dc(idle.initiators.take(&initiator_key)?, address, target))
            }
        }
    }

    /// Makes whichever half of a DC channel is not kept. It can block.
    pub(crate) fn make_dc(&self, route: &Route, target: DcTargetId) -> Result<Channel> {
        let (key, rail) = (rail_key(route), &route.rail);
        let make_address = || {
            // It fails for a client that does not resolve, which is no reason to empty the pools.
            let ah = AddressHandle::new(&rail.adapter.pd, &route.path)
                .inspect_err(|_| route.note_outcome(false))
                .map_err(|failure| failure.with_status(Status::Wire))?;
            Ok(Box::new(PooledAh { ah, rail: rail.clone() }))
        };
        let address = self.idle.lock().addresses.take(&(key, route.path));
        let address = address.map_or_else(make_address, Ok)?;
        let initiator = self.idle.lock().initiators.take(&(key, route.path.mtu));
        Ok(Channel::Dc(initiator.map_or_else(|| PooledInitiator::new(route), Ok)?, address, target))
    }

    /// Keeps a channel that has no work posted. It calls no verb.
    #[inline]
    pub(super) fn put(
        &self,
        route: &Route,
        tenant: &Tenant,
        endpoint: TokenEndpoint,
        channel: Channel,
    ) {
        let (rail, now, mut idle) = (rail_key(route), Moment::now(), self.idle.lock());
        let mut is_dead = route.rail.adapter.is_lost();
        let surplus = match (channel, endpoint) {
            (Channel::Rc(connection), TokenEndpoint::V3(to)) => {
                connection.id.events().watch(&self.on_disconnect);
                is_dead |= connection.is_dead();
                let key = (rail, tenant.principal, to);
                (idle.connections.put(key, connection, tenant, now), None, None)
            }
            (Channel::Dc(initiator, address, _), _) => (
                None,
                idle.initiators.put((rail, route.path.mtu), initiator, tenant, now),
                idle.addresses.put((rail, route.path), address, tenant, now),
            ),
            (Channel::Rc(connection), _) => (Some(connection), None, None),
        };
        drop(idle);
        if !matches!(surplus, (None, None, None)) {
            self.runtime.run(move || drop(surplus));
        }
        self.sweeper.run_by(if is_dead { now } else { now.after(self.idle_ms) });
    }

    /// After a transport error: the client may have restarted or moved, so all that leads to it goes.
    pub(crate) fn forget_peer(&self, route: &Route, tenant: &Tenant, endpoint: TokenEndpoint) {
        let (rail, mut idle) = (rail_key(route), self.idle.lock());
        let _stale = match endpoint {
            TokenEndpoint::V3(to) => {
                (idle.connections.take_all(&(rail, tenant.principal, to)), vec![])
            }
            TokenEndpoint::Dc { .. } => (vec![], idle.addresses.take_all(&(rail, route.path))),
        };
        drop(idle);
    }

    fn sweep(&self, takes_all: bool) -> Moment {
        let now = Moment::precise();
        let cutoff =
            if takes_all { Moment::NEVER } else { Moment(now.0.saturating_sub(self.idle_ms)) };
        let mut idle = self.idle.lock();
        let connections = idle.connections.sweep(cutoff, |connection| connection.is_dead());
        let initiators =
            idle.initiators.sweep(cutoff, |initiator| initiator.rail.adapter.is_lost());
        let addresses = idle.addresses.sweep(cutoff, |address| address.rail.adapter.is_lost());
        drop(idle);
        let oldest = connections.1.min(initiators.1).min(addresses.1);
        oldest.after(self.idle_ms).max(now.after(SWEEP_MS.min(self.idle_ms)))
    }
}

impl Pool for ChannelPools {
    fn empty(&self) {
        self.sweep(true);
    }

    fn forget_lost(&self) {
        self.sweeper.run_soon();
    }
}
