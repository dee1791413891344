//! The gateway's end of a token transfer: it reads or writes the buffer that a client names on an
//! ordinary S3 request, over a kept RC connection (v3) or a pooled DC initiator.

mod channel;
mod dc_check;
mod dial;
mod kept;
mod policy;
mod stats;
mod transfer;
mod windows;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use self::channel::ChannelPools;
use self::dc_check::DcChecks;
pub use self::policy::{AddressPolicy, parse_http_peer};
use self::stats::TokenCounters;
pub use self::stats::{TokenEnd, TokenStats};
pub(crate) use self::transfer::OnDone;
use self::transfer::TransferShared;
pub(crate) use self::transfer::{CallKind, Calls, check_buffer_len};
pub use self::transfer::{TokenTransfer, Wait};
pub(crate) use self::windows::{Coverage, LentBuffer, LentBuffers, Piece, WindowPlan};
pub use self::windows::{LocalMemory, Window};
use crate::base::{
    Deadlines, Error, Gid, Logger, Moment, Mutex, Op, Principal, RateLimit, Result, SessionId,
    Status, WaitGroup, bail,
};
use crate::engine::{Address, BackgroundJob, Fabric, Pool, PortChoice, Rail, Route, StagingPool};
use crate::memory::{Quotas, Usage};
use crate::wire::{MemoryToken, TokenEndpoint, TokenWire};

/// A request that carries a token.
#[derive(Clone, Copy, Debug)]
pub struct TokenRequest {
    /// Who is charged for it, and whose connections it may use.
    pub principal: Principal,
    /// Which way the bytes move.
    pub op: Op,
    /// The client's buffer.
    pub token: MemoryToken,
    /// Where the HTTP request came from. With `None`, only `peer_networks` limits the token.
    pub http_peer: Option<IpAddr>,
    /// The bytes of a GET's object or range. For a PUT, 0 or the token's length.
    pub size: u64,
    /// How long the client may keep a dial or a window waiting.
    pub timeout_ms: u64,
}

/// A server's token transfers, on the quotas and the staging that its sessions use.
pub struct TokenService {
    /// Whom a token may name.
    pub policy: AddressPolicy,
    fabric: Arc<Fabric>,
    quotas: Arc<Quotas<SessionId>>,
    staging: Arc<StagingPool>,
    pools: Arc<ChannelPools>,
    dc_checks: DcChecks,
    live: Mutex<HashMap<SessionId, Arc<TransferShared>>>,
    /// Counts a transfer until it has ended, and each of its jobs on a worker.
    pub active: WaitGroup,
    /// Only of transfers that have had to sleep.
    deadlines: Mutex<Deadlines<SessionId>>,
    expiry: BackgroundJob,
    counters: TokenCounters,
    logger: Arc<Logger>,
    declines_logged: RateLimit,
    failures_logged: RateLimit,
}

impl TokenService {
    /// It holds nothing on the device until the first transfer.
    pub fn new(
        fabric: &Arc<Fabric>,
        quotas: &Arc<Quotas<SessionId>>,
        staging: &Arc<StagingPool>,
        logger: &Arc<Logger>,
    ) -> Arc<Self> {
        let pools = ChannelPools::new(fabric);
        fabric.add_pool(Arc::downgrade(&pools) as Weak<dyn Pool>);
        Arc::new_cyclic(|service| Self {
            policy: AddressPolicy::new(&fabric.config),
            fabric: fabric.clone(),
            quotas: quotas.clone(),
            staging: staging.clone(),
            pools,
            dc_checks: DcChecks::default(),
            live: Mutex::default(),
            active: WaitGroup::default(),
            deadlines: Mutex::default(),
            expiry: fabric.runtime.background_job(service, Self::expire),
            counters: TokenCounters::default(),
            logger: logger.clone(),
            declines_logged: RateLimit::default(),
            failures_logged: RateLimit::default(),
        })
    }

    /// Admits a transfer, and starts to connect it unless a kept connection will do. It calls no
    /// verb. If one of our ports has the GID `via`, no other is used.
    pub fn open(
        self: &Arc<Self>,
        request: &TokenRequest,
        via: Option<Gid>,
    ) -> Result<TokenTransfer> {
        let size = request.token.transfer_size(request.op, request.size)?;
        let route = self.route(request, via).map_err(|refusal| self.decline(refusal))?;
        let id = SessionId(self.fabric.runtime.random.bytes());
        let usage = Usage { sessions: 1, qps: 1, bytes: 0 };
        let grant = self.quotas.admit(request.principal, usage, id)?;
        Ok(TokenTransfer::start(self, id, &TokenRequest { size, ..*request }, route, grant))
    }

    /// Whether every port that is up serves `wire`, or why one does not. It can block.
    pub fn check_wire(&self, wire: TokenWire) -> Result<()> {
        self.check_enabled(wire)?;
        self.fabric.route(None).map_err(|failure| failure.with_status(Status::Declined))?;
        for rail in self.fabric.rails().iter().filter(|rail| rail.is_up()) {
            match wire {
                TokenWire::V3 => dial::connection_manager(&rail.adapter).map(drop)?,
                TokenWire::Dc => self.dc_checks.run(&self.fabric, rail)?,
            }
        }
        Ok(())
    }

    /// Ends those of these transfers that have not ended, and counts them. It does not wait.
    pub(crate) fn end_each(&self, ids: &[SessionId], why: TokenEnd) -> usize {
        let transfers: Vec<_> = {
            let live = self.live.lock();
            ids.iter().filter_map(|id| live.get(id).cloned()).collect()
        };
        transfers.iter().filter(|transfer| transfer.cancel(why)).count()
    }

    /// The transfers that have not ended.
    pub fn ids(&self) -> Vec<SessionId> {
        self.live.lock().keys().copied().collect()
    }

    /// Whether a v3 connection to a client is being kept for `principal`, on any port.
    pub fn has_connection(&self, principal: Principal, to: SocketAddr) -> bool {
        self.fabric.any_rail(|rail| self.pools.has_connection(rail, principal, to))
    }

    /// Closes the connections that are being kept.
    pub(crate) fn close_idle(&self) {
        self.pools.empty();
    }

    /// Its counts.
    pub fn stats(&self) -> TokenStats {
        self.counters.read(self.live.lock().len(), self.pools.kept_connections())
    }

    fn check_enabled(&self, wire: TokenWire) -> Result<()> {
        if !self.fabric.config.token_wires.contains(&wire) {
            bail!(Declined, "{} is not in token_wires", wire.name());
        }
        Ok(())
    }

    fn route(self: &Arc<Self>, request: &TokenRequest, via: Option<Gid>) -> Result<Route> {
        let token = &request.token;
        self.check_enabled(token.wire())?;
        if let Some(http_peer) = request.http_peer {
            self.policy.check(&request.principal, http_peer, token.ip())?;
        }
        let serves_wire =
            |rail: &Arc<Rail>| token.wire() != TokenWire::Dc || self.may_serve_dc(rail);
        let via = PortChoice { gid: via, can_serve: Some(&serves_wire) };
        match token.endpoint {
            TokenEndpoint::V3(address) => {
                let gid = Gid::from(address.ip());
                let mut route = self.fabric.route_via(via, Some(gid))?;
                // RDMA CM finds the peer's real LID.
                route.aim(Address { gid, lid: route.local.lid })?;
                Ok(route)
            }
            TokenEndpoint::Dc { gid, lid, .. } => {
                let mut route =
                    self.fabric.route_via(via, Some(gid).filter(|gid| !gid.is_zero()))?;
                route.aim(Address { gid, lid })?;
                // InfiniBand delivers by LID. Only a global header holds the client to its GID.
                route.path.global |= !gid.is_zero();
                self.dc_checks.refuse_if_known_bad(&route.rail)?;
                Ok(route)
            }
        }
    }

    /// A port that has failed DC's check is tried again by a worker, so that no request is
    /// declined for it while another port works.
    fn may_serve_dc(self: &Arc<Self>, rail: &Arc<Rail>) -> bool {
        let Some(is_due) = self.dc_checks.claim_recheck(rail) else {
            return rail.adapter.device.backend().dc().is_ok();
        };
        if is_due {
            let (service, rail) = (self.clone(), rail.clone());
            self.active.enter();
            self.fabric.runtime.run(move || {
                let _ = service.dc_checks.run(&service.fabric, &rail);
                service.active.leave();
            });
        }
        false
    }

    /// Whatever keeps us from reaching a client, it can still use plain HTTP.
    fn decline(&self, refusal: Error) -> Error {
        self.counters.declined();
        let line = format_args!("a token was declined: {refusal}");
        self.logger.error_within(&self.declines_logged, line);
        refusal.with_status(Status::Declined)
    }

    fn expire(self: &Arc<Self>) -> Moment {
        let now = Moment::precise();
        loop {
            let mut deadlines = self.deadlines.lock();
            let Some(id) = deadlines.pop_due(now) else { return deadlines.next() };
            drop(deadlines);
            let transfer = self.live.lock().get(&id).cloned();
            if let Some(transfer) = transfer {
                transfer.check_deadline(now);
            }
        }
    }
}
