//! A registered region.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::owned::Owned;
use super::{Access, KeepAlive, Kind, Memory, MrOptions, Pd, Remote, Sge, iova};
use crate::base::{Lkey, Result, Rkey, bail};

/// Memory that a device may be given.
///
/// # Safety
///
/// What [`Self::memory`] describes stays valid while the value lives, and Rust relies on nothing
/// about its contents, which a device may change.
pub unsafe trait Pinnable: Send + Sync + 'static {
    /// Where it is.
    fn memory(&self) -> Memory;
}

/// How our own work requests name a region. Use it only while that exists: keys are reused.
#[derive(Clone, Copy, Debug)]
pub struct LocalKey {
    base: u64,
    lkey: Lkey,
}

impl LocalKey {
    /// A piece of the region. The device checks the bounds.
    #[inline]
    pub fn sge(self, offset: u64, len: u32) -> Sge {
        Sge { addr: self.base + offset, len, lkey: self.lkey }
    }
}

/// A registered region. It keeps its memory alive until the device has let go of it.
pub struct Mr {
    owned: Owned,
    local: LocalKey,
    rkey: Rkey,
    /// Its domain, for as long as that lists it as a place for receives.
    listed_in: Option<Arc<Pd>>,
}

impl Mr {
    /// Registers all of `owner`'s memory in `pd`.
    ///
    /// A region that a peer can reach gets addresses that no other has had, so what a peer knows of
    /// an earlier one never opens it. So does a dma-buf. No receive can start in either.
    pub fn new<M: Pinnable>(pd: &Arc<Pd>, owner: &Arc<M>, access: Access) -> Result<Self> {
        let (device, memory) = (pd.device(), owner.memory());
        let (info, size) = (device.info(), memory.size());
        if size as u64 > info.limits.mr_bytes {
            let (name, most) = (&info.name, info.limits.mr_bytes);
            bail!(Arg, "{name} registers at most {most} bytes as one region, not {size}");
        }
        let iova = if access.is_remote() || matches!(memory, Memory::DmaBuf { .. }) {
            iova::fresh(memory.start(), size as u64)
        } else {
            memory.start()
        };
        let relaxed_ordering = device.relaxed_ordering.load(Relaxed);
        let options = MrOptions { access, iova, relaxed_ordering };
        let kept_alive: [KeepAlive; 2] = [pd.clone(), owner.clone()];
        // SAFETY: `pd` is live, and the new object keeps both it and the memory.
        let (made, owned) = unsafe {
            let made = device.backend().register(pd.raw, memory, options)?;
            (made, Owned::new(device, Kind::Mr, made.raw, kept_alive))
        };
        let local = LocalKey { base: iova, lkey: made.lkey };
        let listed_in = (access == Access::LOCAL).then(|| pd.clone());
        if let Some(pd) = &listed_in {
            pd.writable.write().insert(made.lkey.0, Arc::downgrade(owner) as Weak<dyn Pinnable>);
        }
        Ok(Self { owned, local, rkey: made.rkey, listed_in })
    }

    /// How our own work requests name it.
    #[inline]
    pub(crate) fn local_key(&self) -> LocalKey {
        self.local
    }

    /// A piece of it, for our own work requests. The device checks the bounds.
    #[inline]
    pub fn sge(&self, offset: u64, len: u32) -> Sge {
        self.local.sge(offset, len)
    }

    /// A place in it, for the peer's work requests.
    #[inline]
    pub fn remote(&self, offset: u64) -> Remote {
        Remote { addr: self.local.base + offset, rkey: self.rkey }
    }

    /// Whether [`Self::deregister`] has yet to succeed.
    pub(crate) fn is_registered(&self) -> bool {
        self.owned.raw().is_some()
    }

    /// Deregisters now rather than on drop, to learn whether it worked. A failure can be retried.
    pub fn deregister(&mut self) -> Result<()> {
        self.unlist();
        self.owned.destroy()
    }

    /// Before the key is freed, since the next region may be given it.
    fn unlist(&mut self) {
        if let Some(pd) = self.listed_in.take() {
            pd.writable.write().remove(&self.local.lkey.0);
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.unlist();
    }
}
