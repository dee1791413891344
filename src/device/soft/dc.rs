//! DC on the software device. An initiator is a QP whose peer changes while it is idle. A target
//! hands each initiator's requests to a hidden QP of that initiator's own.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::connection::ConnectionId;
use super::frame::Request;
use super::qp::{Peer, QpState, SoftQp, check_reach};
use super::state::ShardState;
use super::{LIMITS, SoftDevice};
use crate::base::{Psn, Qpn, Result, bail};
use crate::device::{
    Access, Backend, DcBackend, DcSetup, DcTargetId, Mtu, Path, QpShape, Raw, SendWork,
};

/// Past this many initiators, a target forgets the one that came first.
const MAX_RESPONDERS: usize = 4096;
const SHAPE: QpShape =
    QpShape { send_depth: 0, recv_depth: 0, send_sges: 1, recv_sges: 0, inline_bytes: 0 };

/// A frame has room for 32 bits of a key.
fn fold(key: u64) -> u32 {
    key as u32 ^ (key >> 32) as u32
}

pub(crate) enum DcRole {
    Initiator { mtu: Mtu, key: u32 },
    Target(Box<Target>),
}

pub(super) struct Target {
    key: u32,
    mtu: Option<Mtu>,
    /// Oldest first.
    hidden_qps: VecDeque<HiddenQp>,
}

struct HiddenQp {
    /// The initiator's device and number.
    initiator: (SocketAddr, u32),
    attempt: u32,
    /// The one that its latest request came on.
    connection: ConnectionId,
    number: u32,
}

impl SoftQp {
    /// The key that its requests carry, if it is an initiator.
    pub(super) fn dc_key(&self) -> Option<u32> {
        match self.dc {
            Some(DcRole::Initiator { key, .. }) => Some(key),
            _ => None,
        }
    }
}

impl ShardState {
    /// The hidden QP that serves a DC request, or `None` if a NIC would drop the request.
    pub(crate) fn dc_responder(&mut self, id: ConnectionId, request: &Request) -> Option<u32> {
        let (address, sender) = (self.context.network.get(id)?.peer?.device, request.request_id);
        let qp = self.qps.get_mut(request.to)?;
        let (pd, cq, Some(DcRole::Target(target))) = (qp.pd, qp.cq.clone(), &mut qp.dc) else {
            return None;
        };
        let (mtu, initiator) = (target.mtu?, (address, sender.qp));
        if request.dc_key != Some(target.key) {
            return None;
        }
        let hidden_qps = &mut target.hidden_qps;
        let known = hidden_qps.iter().rposition(|known| known.initiator == initiator);
        if let Some(known) = known.map(|place| &mut hidden_qps[place])
            && known.attempt == sender.attempt
        {
            known.connection = id;
            return Some(known.number);
        }
        // Each attempt starts afresh, as a new DC connection does.
        let oldest = (hidden_qps.len() == MAX_RESPONDERS).then_some(0);
        if let Some(stale) = known.or(oldest).and_then(|place| hidden_qps.remove(place)) {
            self.remove_qp(stale.number);
        }
        let make = |number| {
            let mut qp = Box::new(SoftQp::new(number, pd, cq, SHAPE));
            qp.state = QpState::ReadyToReceive;
            qp.access = Access { remote_read: true, ..Access::REMOTE_WRITE };
            qp.peer = Some(Peer { address, qp: sender.qp, mtu });
            qp.responder.start(Psn::wrapping(sender.sequence as u32), LIMITS.reads_in as u8, 0);
            qp.responder.offset = request.segment.offset;
            qp
        };
        let number = self.qps.insert(make).ok()?;
        if let Some(DcRole::Target(target)) = &mut self.qps.get_mut(request.to)?.dc {
            let attempt = sender.attempt;
            target.hidden_qps.push_back(HiddenQp { initiator, attempt, connection: id, number });
            self.dc_targets.insert(request.to);
        }
        Some(number)
    }

    /// An initiator does not say when it is destroyed, so its hidden QP lasts until its connection
    /// closes. One that is still there starts afresh on the next.
    pub(super) fn forget_initiators(&mut self, lost: ConnectionId) {
        let mut forgotten = Vec::new();
        for &number in &self.dc_targets {
            let role = self.qps.get_mut(number).and_then(|qp| qp.dc.as_mut());
            let Some(DcRole::Target(target)) = role else { continue };
            let (gone, kept) = target.hidden_qps.drain(..).partition(|it| it.connection == lost);
            target.hidden_qps = kept;
            forgotten.extend(gone);
        }
        forgotten.iter().for_each(|hidden| self.remove_qp(hidden.number));
    }

    /// Destroys a QP, and if it is a target, its hidden ones.
    pub(crate) fn remove_qp(&mut self, number: u32) {
        let Some(mut qp) = self.qps.remove(number) else { return };
        qp.stop(&mut self.context, QpState::Reset);
        if let Some(DcRole::Target(target)) = qp.dc {
            self.dc_targets.remove(&number);
            target.hidden_qps.iter().for_each(|responder| self.remove_qp(responder.number));
        }
    }
}

/// An address handle's [`Raw`] is a pointer to a boxed address.
impl DcBackend for SoftDevice {
    unsafe fn create_initiator(&self, pd: Raw, cq: Raw, depth: u32) -> Result<(Raw, Qpn)> {
        // SAFETY: the caller vouches for the parents.
        unsafe { self.create_qp(pd, cq, QpShape { send_depth: depth, ..SHAPE }) }
    }

    unsafe fn start_initiator(&self, qp: Raw, setup: &DcSetup) -> Result<()> {
        self.with_qp(qp, |qp, _| {
            qp.requester.start(Psn::wrapping(0), setup.retries, setup.reads_out);
            qp.dc = Some(DcRole::Initiator { mtu: setup.path.mtu, key: 0 });
            qp.state = QpState::ReadyToSend;
            Ok(())
        })
    }

    unsafe fn create_srq(&self, _pd: Raw) -> Result<Raw> {
        // Like a domain, it is only a name.
        self.alloc_pd()
    }

    unsafe fn create_target(&self, pd: Raw, cq: Raw, _srq: Raw, key: u64) -> Result<Raw> {
        // SAFETY: the caller vouches for the parents.
        let (raw, _) = unsafe { self.create_qp(pd, cq, SHAPE) }?;
        let target = Target { key: fold(key), mtu: None, hidden_qps: VecDeque::new() };
        self.with_qp(raw, |qp, _| {
            qp.dc = Some(DcRole::Target(Box::new(target)));
            Ok(())
        })?;
        Ok(raw)
    }

    unsafe fn start_target(&self, raw: Raw, setup: &DcSetup) -> Result<Qpn> {
        self.with_qp(raw, |qp, _| {
            let Some(DcRole::Target(target)) = &mut qp.dc else {
                bail!(Internal, "the QP is not a DC target");
            };
            target.mtu = Some(setup.path.mtu);
            Ok(())
        })?;
        Qpn::new(raw.0 as u32)
    }

    unsafe fn create_ah(&self, _pd: Raw, path: &Path) -> Result<Raw> {
        check_reach(self.shards.address.ip(), path.peer_gid.ip())?;
        let address = SocketAddr::new(path.peer_gid.ip(), path.peer_lid);
        Ok(Raw(Box::into_raw(Box::new(address)) as usize))
    }

    unsafe fn post(&self, qp: Raw, ah: Raw, to: DcTargetId, work: &[SendWork<'_>]) -> Result<()> {
        // SAFETY: the caller vouches for `ah`.
        let address = unsafe { *(ah.0 as *const SocketAddr) };
        let post = |qp: &mut SoftQp, context: &mut _| {
            let Some(DcRole::Initiator { mtu, key }) = &mut qp.dc else {
                bail!(Internal, "the QP is not a DC initiator");
            };
            let is_same = |peer: Peer| (peer.address, peer.qp) == (address, to.number.get());
            if !qp.requester.is_idle() && !qp.peer.is_some_and(is_same) {
                bail!(Internal, "an initiator serves one target at a time on soft");
            }
            if qp.state == QpState::ReadyToSend {
                (qp.peer, *key) =
                    (Some(Peer { address, qp: to.number.get(), mtu: *mtu }), fold(to.key));
            }
            qp.post_send(context, work)
        };
        self.shard_of(qp).count_as_polling(|_| self.with_qp(qp, post))
    }
}
