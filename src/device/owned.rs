//! Ownership of a device object, and what happens when the device will not destroy it.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{Device, Kind, Raw, Transition};
use crate::base::{Error, Mutex, Result};

/// Anything that must outlive a device object: its parents, or memory that it may touch.
pub(crate) type KeepAlive = Arc<dyn Send + Sync>;

/// One live object, destroyed on drop. Its parents and memory are dropped only after that has worked.
pub(super) struct Owned {
    kind: Kind,
    raw: Option<Raw>,
    kept_alive: SmallVec<[KeepAlive; 2]>,
    device: Arc<Device>,
}

impl Owned {
    /// # Safety
    ///
    /// `raw` is a new object of `device`, of this kind, and `kept_alive` holds its parents.
    pub(super) unsafe fn new(
        device: &Arc<Device>,
        kind: Kind,
        raw: Raw,
        kept_alive: impl IntoIterator<Item = KeepAlive>,
    ) -> Self {
        device.live(kind).fetch_add(1, Relaxed);
        let kept_alive = kept_alive.into_iter().collect();
        Self { kind, raw: Some(raw), kept_alive, device: device.clone() }
    }

    pub(super) fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// `None` once it has been destroyed.
    pub(super) fn raw(&self) -> Option<Raw> {
        self.raw
    }

    pub(super) fn keep(&mut self, kept: KeepAlive) {
        if self.raw.is_some() {
            self.kept_alive.push(kept);
        }
    }

    /// As [`Self::keep`], but `kept` is dropped before everything else.
    pub(crate) fn keep_first(&mut self, kept: KeepAlive) {
        if self.raw.is_some() {
            self.kept_alive.insert(0, kept);
        }
    }

    pub(super) fn destroy(&mut self) -> Result<()> {
        let Some(raw) = self.raw else { return Ok(()) };
        let backend = self.device.backend();
        // SAFETY: `raw` is live, and has no children, since each would be keeping `self` shared.
        if let Err(failure) = unsafe { backend.destroy(self.kind, raw) } {
            if self.kind == Kind::Qp {
                // SAFETY: it is still live. If this works, it at least stops serving its peer.
                let _ = unsafe { backend.modify_qp(raw, &Transition::Error) };
            }
            return Err(failure);
        }
        self.raw = None;
        self.device.live(self.kind).fetch_sub(1, Relaxed);
        self.kept_alive.clear();
        Ok(())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let Err(failure) = self.destroy() else { return };
        let (raw, kept_alive) = (self.raw.take(), mem::take(&mut self.kept_alive));
        let survivor = Self { kind: self.kind, raw, kept_alive, device: self.device.clone() };
        self.device.poisoned.objects.lock().push(survivor);
        if let Some(notify) = self.device.poisoned.notify.get() {
            notify(&failure);
        }
    }
}

type Notify = Box<dyn Fn(&Error) + Send + Sync>;

/// Objects that failed to be destroyed. Each keeps its device open, so one that never goes is
/// leaked with its memory rather than freed under the NIC.
#[derive(Default)]
pub(super) struct Poisoned {
    objects: Mutex<Vec<Owned>>,
    /// How many are off the list for a retry. It changes only under the list's lock.
    being_retried: AtomicUsize,
    notify: OnceLock<Notify>,
}

impl Device {
    /// Sets, once, what to call when an object is poisoned, so that a retry can be arranged.
    pub(crate) fn on_poison(&self, notify: impl Fn(&Error) + Send + Sync + 'static) {
        let _ = self.poisoned.notify.set(Box::new(notify));
    }

    /// How many objects are waiting for a retry, or are having one.
    pub fn poisoned(&self) -> usize {
        let waiting = self.poisoned.objects.lock();
        waiting.len() + self.poisoned.being_retried.load(Relaxed)
    }

    /// Tries again to destroy each poisoned object, and says how many are left.
    pub(crate) fn retry_poisoned(&self) -> usize {
        let mut waiting = self.poisoned.objects.lock();
        let (count, mut objects) = (waiting.len(), mem::take(&mut *waiting));
        self.poisoned.being_retried.fetch_add(count, Relaxed);
        drop(waiting);
        objects.retain_mut(|object| object.destroy().is_err());
        let mut left = self.poisoned.objects.lock();
        self.poisoned.being_retried.fetch_sub(count, Relaxed);
        left.append(&mut objects);
        left.len()
    }
}
