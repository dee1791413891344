//! The software device: the verbs rules, over TCP.
//!
//! A QP's `requester` and `responder` take turns to put frames in a connection's `outbox`, and its
//! `inbox` hands them the peer's. The QPs are divided among `shards`. For each, `state` holds all
//! that under one lock, and `progress` decides which thread does the work.

#[allow(missing_docs, reason = "public only for fuzzing")]
pub(super) mod cm;
mod connection;
mod contention;
mod cq;
mod dc;
#[allow(missing_docs, reason = "public only for tests and fuzzing")]
pub mod frame;
mod inbox;
mod network;
mod number_map;
mod outbox;
mod progress;
mod qp;
mod regions;
mod requester;
mod responder;
mod shards;
mod state;
mod timers;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use contention::Contention;
use cq::{CompletionChannel, SoftCq, Taken};
use frame::ShardId;
use progress::Progress;
use qp::{QpContext, SoftQp, check_limit, check_shape};
use regions::SoftMr;
use shards::{Shards, cannot_open};

use super::networks::host_networks;
use super::{
    Backend, CmChannel, Completions, DcBackend, DeviceInfo, Driver, Event, GidEntry, GidKind, Kind,
    Limits, LinkLayer, Memory, MrOptions, Mtu, PortInfo, PortState, QpShape, Raw, RecvWork,
    Registration, SOFT, SendWork, Transition,
};
use crate::base::{Gid, Lkey, Qpn, Result, Rkey, bail, error};

const LIMITS: Limits = Limits {
    qps: 1 << 22,
    cqs: 1 << 24,
    pds: 1 << 24,
    mrs: 1 << 24,
    mr_bytes: 1 << 46,
    queue_depth: 1 << 16,
    cq_depth: 1 << 22,
    sges: 32,
    read_sges: 32,
    reads_out: 128,
    reads_in: 128,
    device_reads_in: 1 << 28,
};

/// Bytes in an inline payload.
const MAX_INLINE: u32 = 1024;

pub(super) fn open(address: IpAddr) -> Result<Box<dyn Backend>> {
    if address.is_unspecified() || address.is_multicast() {
        bail!(Arg, "soft needs one address of this host, by which peers reach it, not {address}");
    }
    Ok(Box::new(SoftDevice::new(address.to_canonical())?))
}

fn check_port(port: u8) -> Result<()> {
    if port != 1 {
        bail!(Internal, "soft has only port 1, not port {port}");
    }
    Ok(())
}

/// A QP's [`Raw`] is its number, a region's its key, and a CQ's a pointer from an [`Arc`].
struct SoftDevice {
    info: DeviceInfo,
    channel: Arc<CompletionChannel>,
    shards: Shards,
    contention: Contention,
    last_pd: AtomicUsize,
}

impl SoftDevice {
    fn new(address: IpAddr) -> Result<Self> {
        let channel = CompletionChannel::new().map_err(|cause| cannot_open(address, cause))?;
        let name = match address {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => SOFT.into(),
            _ => format!("{SOFT}@{address}"),
        };
        let (driver, limits) = (Driver::Soft, LIMITS);
        let info = DeviceInfo { name, driver, vendor_id: 0, ports: 1, numa_node: None, limits };
        Ok(Self {
            info,
            channel,
            shards: Shards::new(address)?,
            contention: Contention::default(),
            last_pd: 0.into(),
        })
    }

    fn shard_of(&self, qp: Raw) -> &Progress {
        self.shards.get(ShardId::of(qp.0 as u32))
    }

    fn with_qp(
        &self,
        qp: Raw,
        call: impl FnOnce(&mut SoftQp, &mut QpContext) -> Result<()>,
    ) -> Result<()> {
        self.shard_of(qp).with(|state| {
            let qp = state.qps.get_mut(qp.0 as u32);
            call(qp.ok_or_else(|| error!(Internal, "soft has no such QP"))?, &mut state.context)
        })
    }
}

impl Backend for SoftDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn query_port(&self, port: u8) -> Result<PortInfo> {
        check_port(port)?;
        let gid = Gid::from(self.shards.address.ip());
        let network_bits = match self.shards.address.ip() {
            IpAddr::V4(address) if address.is_loopback() => 96 + 8,
            _ => host_networks().iter().find(|host| host.0 == gid).map_or(128, |host| host.1),
        };
        Ok(PortInfo {
            state: PortState::Active,
            link_layer: LinkLayer::Ethernet,
            mtu: Mtu::MAX,
            lid: self.shards.address.port(),
            max_message: frame::MAX_MESSAGE,
            needs_global_header: false,
            gids: vec![GidEntry {
                index: 0,
                gid,
                kind: GidKind::RoceV2,
                network_bits,
                interface: 0,
            }],
            pkeys: vec![0xffff],
        })
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.channel.fd()]
    }

    fn take_events(&self, _source: usize, deliver: &mut dyn FnMut(Event)) {
        self.channel.take(deliver);
    }

    fn open_cm(&self) -> Result<Box<dyn CmChannel>> {
        cm::open(self.shards.address)
    }

    fn dc(&self) -> Result<&dyn DcBackend> {
        Ok(self)
    }

    fn alloc_pd(&self) -> Result<Raw> {
        Ok(Raw(self.last_pd.fetch_add(1, Relaxed) + 1))
    }

    unsafe fn register(&self, pd: Raw, memory: Memory, options: MrOptions) -> Result<Registration> {
        let region = SoftMr::new(pd, memory, options)?;
        let key = self.shards.add_region(region)?;
        Ok(Registration { raw: Raw(key as usize), lkey: Lkey(key), rkey: Rkey(key) })
    }

    fn create_cq(&self, depth: u32, tag: u64) -> Result<Raw> {
        check_limit("a completion queue's depth", depth, LIMITS.cq_depth)?;
        if depth == 0 {
            bail!(Internal, "a completion queue needs at least one entry on soft");
        }
        let cq = SoftCq::new(&self.channel, depth, tag);
        Ok(Raw(Arc::into_raw(cq) as usize))
    }

    unsafe fn set_poller(&self, cq: Raw, poller: usize) {
        // SAFETY: the caller vouches for `cq`.
        unsafe { &*(cq.0 as *const SoftCq) }.shard.get_or_init(|| self.shards.of_poller(poller));
    }

    unsafe fn create_qp(&self, pd: Raw, cq: Raw, shape: QpShape) -> Result<(Raw, Qpn)> {
        check_shape(shape)?;
        // SAFETY: the caller vouches for `cq`, and the QP takes a count of its own.
        let cq = unsafe {
            Arc::increment_strong_count(cq.0 as *const SoftCq);
            Arc::from_raw(cq.0 as *const SoftCq)
        };
        let shard = self.shards.get(self.shards.of_cq(&cq));
        let make = |number| Box::new(SoftQp::new(number, pd, cq, shape));
        let number = shard.with(|state| state.qps.insert(make))?;
        Ok((Raw(number as usize), Qpn::new(number)?))
    }

    unsafe fn destroy(&self, kind: Kind, object: Raw) -> Result<()> {
        let number = object.0 as u32;
        match kind {
            Kind::Pd | Kind::Srq => {}
            // SAFETY: the caller vouches for it, and `create_ah` made it from a box.
            Kind::Ah => drop(unsafe { Box::from_raw(object.0 as *mut SocketAddr) }),
            // SAFETY: the caller vouches for it, and gives up the count that `create_cq` made.
            Kind::Cq => drop(unsafe { Arc::from_raw(object.0 as *const SoftCq) }),
            Kind::Mr => self.shards.remove_region(number),
            Kind::Qp => self.shard_of(object).with(|state| state.remove_qp(number)),
        }
        Ok(())
    }

    unsafe fn modify_qp(&self, qp: Raw, transition: &Transition) -> Result<()> {
        self.with_qp(qp, |qp, context| qp.modify(context, transition))
    }

    unsafe fn post_send(&self, qp: Raw, work: &[SendWork<'_>]) -> Result<()> {
        self.shard_of(qp)
            .count_as_polling(|_| self.with_qp(qp, |qp, context| qp.post_send(context, work)))
    }

    unsafe fn post_recv(&self, qp: Raw, work: &[RecvWork<'_>]) -> Result<()> {
        self.with_qp(qp, |qp, context| qp.post_recv(context, work))
    }

    unsafe fn poll_cq(&self, cq: Raw, out: &mut Completions) -> Result<()> {
        // SAFETY: the caller vouches for `cq`.
        let cq = unsafe { &*(cq.0 as *const SoftCq) };
        let shard = self.shards.get(self.shards.of_cq(cq));
        shard.count_as_polling(|now| {
            let taken = cq.take(out)?;
            // The reactor counts too: if it has had to serve a sleeper, cores may be short.
            let is_contended = taken != Taken::Some && self.contention.note_poll(now);
            let is_turn = taken == Taken::None && shard.is_turn_of(cq);
            if is_turn || (taken != Taken::Some && shard.is_overdue(now)) {
                shard.poll(cq, now);
                // The thread whose completion has come may be waiting for this core.
                if cq.take(out)? != Taken::Some && is_contended {
                    thread::yield_now();
                }
            }
            Ok(())
        })
    }

    unsafe fn take_progress(&self, cq: Raw) -> bool {
        // SAFETY: the caller vouches for `cq`.
        unsafe { &*(cq.0 as *const SoftCq) }.made_progress.swap(false, Relaxed)
    }

    unsafe fn arm_cq(&self, cq: Raw) -> Result<()> {
        // SAFETY: the caller vouches for `cq`.
        let cq = unsafe { &*(cq.0 as *const SoftCq) };
        cq.arm();
        self.shards.end_polling(self.shards.of_cq(cq));
        Ok(())
    }
}
