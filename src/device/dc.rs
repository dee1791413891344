//! The Dynamically Connected transport. An initiator has no peer: each work request names a target.

use std::sync::Arc;

use super::owned::Owned;
use super::{Cq, KeepAlive, Kind, Path, Pd, Qp, Raw, Retries, SendWork};
use crate::base::{Qpn, Result, bail};

/// The port and the settings with which an initiator or a target starts.
#[derive(Clone, Copy, Debug)]
pub struct DcSetup {
    /// Only our own end of it counts.
    pub path: Path,
    /// The partition key's place in the port's table.
    pub pkey_index: u16,
    /// How long an initiator keeps trying.
    pub retries: Retries,
    /// How many reads an initiator may have outstanding.
    pub reads_out: u8,
}

/// Which target on a port, and its key.
#[derive(Clone, Copy, Debug)]
pub struct DcTargetId {
    /// Its number.
    pub number: Qpn,
    /// Both ends must have the same.
    pub key: u64,
}

/// The DC verbs, under the same rules as [`super::Backend`].
#[allow(clippy::missing_safety_doc, reason = "the rule on `Backend` covers every method")]
pub trait DcBackend {
    /// Makes an initiator in RESET, for `depth` reads and writes of one piece each.
    unsafe fn create_initiator(&self, pd: Raw, cq: Raw, depth: u32) -> Result<(Raw, Qpn)>;

    /// Takes an initiator from RESET to RTS.
    unsafe fn start_initiator(&self, qp: Raw, setup: &DcSetup) -> Result<()>;

    /// Makes the shared receive queue that a target needs, though nothing is ever sent to it.
    unsafe fn create_srq(&self, pd: Raw) -> Result<Raw>;

    /// Makes a target in RESET.
    unsafe fn create_target(&self, pd: Raw, cq: Raw, srq: Raw, key: u64) -> Result<Raw>;

    /// Takes a target to RTR, where it gets its number and serves reads and writes.
    unsafe fn start_target(&self, qp: Raw, setup: &DcSetup) -> Result<Qpn>;

    /// Makes an address handle. On RoCE it can block for a second while the peer is resolved.
    unsafe fn create_ah(&self, pd: Raw, path: &Path) -> Result<Raw>;

    /// Posts reads and writes of one piece each to an initiator.
    unsafe fn post(&self, qp: Raw, ah: Raw, to: DcTargetId, work: &[SendWork<'_>]) -> Result<()>;
}

/// The way to a peer's port.
pub(crate) struct AddressHandle {
    owned: Owned,
    raw: Raw,
}

impl AddressHandle {
    /// Makes one.
    pub(crate) fn new(pd: &Arc<Pd>, path: &Path) -> Result<Self> {
        let device = pd.device();
        // SAFETY: `pd` is live, and the new object keeps it.
        unsafe {
            let raw = device.backend().dc()?.create_ah(pd.raw, path)?;
            Ok(Self { owned: Owned::new(device, Kind::Ah, raw, [pd.clone() as KeepAlive]), raw })
        }
    }
}

/// A queue pair that reads and writes any target. An error flushes all its work, whoever that was
/// for, so it serves one target at a time.
pub(crate) struct DcInitiator(Qp);

impl DcInitiator {
    /// Makes one that is ready to post.
    pub(crate) fn new(pd: &Arc<Pd>, cq: &Arc<Cq>, depth: u32, setup: &DcSetup) -> Result<Self> {
        let dc = pd.device().backend().dc()?;
        // SAFETY: `Qp::adopt` checks that the parents are live objects of this device.
        let qp = unsafe { Qp::adopt(pd, cq, || dc.create_initiator(pd.raw, cq.raw, depth)) }?;
        // SAFETY: it is live, and nobody else has it.
        unsafe { dc.start_initiator(qp.live()?.1, setup) }?;
        Ok(Self(qp))
    }

    /// Posts reads and writes. After a failure some may be posted, so stop it.
    #[inline]
    pub(crate) fn post(
        &mut self,
        ah: &AddressHandle,
        to: DcTargetId,
        work: &[SendWork<'_>],
    ) -> Result<()> {
        let (backend, raw) = self.0.live()?;
        if !std::ptr::addr_eq(backend, ah.owned.device().backend()) {
            bail!(Internal, "the address handle is another device's");
        }
        // SAFETY: both are live objects of this device, and `&mut self` keeps other callers out.
        unsafe { backend.dc()?.post(raw, ah.raw, to, work) }
    }

    /// Holds `kept` until it is really gone.
    pub(crate) fn keep(&mut self, kept: KeepAlive) {
        self.0.keep(kept);
    }
}

/// Lets any initiator that has its key reach the remotely accessible regions of its domain.
pub(crate) struct DcTarget {
    _owned: Owned,
    number: Qpn,
}

impl DcTarget {
    /// Makes one that is ready.
    pub(crate) fn new(pd: &Arc<Pd>, key: u64, setup: &DcSetup) -> Result<Self> {
        let device = pd.device();
        // It is never armed, so its tag is never seen.
        let (dc, cq) = (device.backend().dc()?, Cq::new(device, 1, u64::MAX)?);
        // SAFETY: each object is new, and keeps its live parents.
        unsafe {
            let raw_srq = dc.create_srq(pd.raw)?;
            let srq = Arc::new(Owned::new(device, Kind::Srq, raw_srq, [pd.clone() as KeepAlive]));
            let raw = dc.create_target(pd.raw, cq.raw, raw_srq, key)?;
            let _owned = Owned::new(device, Kind::Qp, raw, [cq as KeepAlive, srq]);
            Ok(Self { _owned, number: dc.start_target(raw, setup)? })
        }
    }

    /// The number by which an initiator names it.
    pub(crate) fn number(&self) -> Qpn {
        self.number
    }
}
