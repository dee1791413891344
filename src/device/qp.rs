//! A queue pair.

use std::sync::Arc;

use super::owned::Owned;
use super::{Backend, Cq, KeepAlive, Kind, Pd, QpShape, Raw, RecvWork, SendWork, Transition};
use crate::base::{Error, Qpn, Result, error};

/// A reliable-connection queue pair.
///
/// Posting is safe because the device checks every piece against a live region of this QP's
/// protection domain, and a region keeps its memory. What a provider may write with the CPU
/// instead is checked by [`Self::post_recv`].
pub struct Qp {
    owned: Owned,
    number: Qpn,
    /// Until it is destroyed.
    parents: Option<(Arc<Pd>, Arc<Cq>)>,
}

impl Qp {
    /// Makes one, in RESET, whose two queues complete on `cq`.
    pub fn new(pd: &Arc<Pd>, cq: &Arc<Cq>, shape: QpShape) -> Result<Self> {
        let create = || {
            // SAFETY: `adopt` has checked that both parents are live objects of this device.
            unsafe { pd.device().backend().create_qp(pd.raw, cq.raw, shape) }
        };
        // SAFETY: `create` makes a new queue pair of those parents.
        unsafe { Self::adopt(pd, cq, create) }
    }

    /// # Safety
    ///
    /// `create` gives a new queue pair whose parents are `pd` and `cq`.
    pub(super) unsafe fn adopt(
        pd: &Arc<Pd>,
        cq: &Arc<Cq>,
        create: impl FnOnce() -> Result<(Raw, Qpn)>,
    ) -> Result<Self> {
        let device = pd.device();
        assert!(Arc::ptr_eq(device, cq.device()), "a QP's parents are on one device");
        let kept_alive: [KeepAlive; 2] = [pd.clone(), cq.clone()];
        let (raw, number) = create()?;
        // SAFETY: it is new, and it keeps its parents.
        let owned = unsafe { Owned::new(device, Kind::Qp, raw, kept_alive) };
        Ok(Self { owned, number, parents: Some((pd.clone(), cq.clone())) })
    }

    /// The number by which a peer addresses it.
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// Changes its state.
    pub fn modify(&mut self, transition: &Transition) -> Result<()> {
        let (backend, raw) = self.live()?;
        // SAFETY: it is live, and `&mut self` keeps other callers out.
        unsafe { backend.modify_qp(raw, transition) }?;
        if let (Transition::Reset, Some((_, cq))) = (transition, &self.parents) {
            cq.receives.lock().take(self.number);
        }
        Ok(())
    }

    /// Posts to the send queue. After a failure some may be posted, so stop the QP.
    #[inline]
    pub fn post_send(&mut self, work: &[SendWork<'_>]) -> Result<()> {
        let (backend, raw) = self.live()?;
        // SAFETY: it is live, and `&mut self` keeps other callers out.
        unsafe { backend.post_send(raw, work) }
    }

    /// Posts to the receive queue. After a failure some may be posted, so stop the QP.
    ///
    /// The first [`RECEIVE_HEAD_BYTES`](super::RECEIVE_HEAD_BYTES) of each must be writable host
    /// memory. That is kept until the receive's success is polled, or the QP is reset or destroyed.
    #[inline]
    pub fn post_recv(&mut self, work: &[RecvWork<'_>]) -> Result<()> {
        let (backend, raw) = self.live()?;
        let (pd, cq) = self.parents.as_ref().ok_or_else(stopped)?;
        cq.receives.lock().add(self.number, pd, work)?;
        // SAFETY: it is live, `&mut self` keeps other callers out, and the memory is now kept.
        unsafe { backend.post_recv(raw, work) }
    }

    /// Holds `kept` until this QP is really gone, however many retries that takes.
    pub fn keep(&mut self, kept: KeepAlive) {
        self.owned.keep(kept);
    }

    /// Destroys it now rather than on drop. After success it touches no memory.
    pub fn destroy(&mut self) -> Result<()> {
        self.take_over_receives();
        self.owned.destroy()
    }

    /// Whether [`Self::destroy`] has succeeded.
    pub fn is_destroyed(&self) -> bool {
        self.owned.raw().is_none()
    }

    /// Before its number is freed, since the next queue pair may be given it.
    fn take_over_receives(&mut self) {
        let Some((_, cq)) = self.parents.take() else { return };
        let posted = cq.receives.lock().take(self.number);
        if !posted.is_empty() {
            // Dropping what `keep` was given may tell the application that this memory is free.
            self.owned.keep_first(Arc::new(posted));
        }
    }

    #[inline]
    pub(super) fn live(&self) -> Result<(&dyn Backend, Raw)> {
        let raw = self.owned.raw().ok_or_else(stopped)?;
        Ok((self.owned.device().backend(), raw))
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.take_over_receives();
    }
}

fn stopped() -> Error {
    error!(Wire, "the queue pair was stopped")
}
