//! A completion queue.

use std::sync::Arc;

use super::owned::Owned;
use super::receives::PostedReceives;
use super::{Completions, Device, Kind, Raw};
use crate::base::{Mutex, Result};

/// A completion queue.
pub struct Cq {
    owned: Owned,
    pub(super) raw: Raw,
    /// Held across a poll, so that no reset comes between a completion and its receive's release.
    pub(super) receives: Mutex<PostedReceives>,
}

impl Cq {
    /// Makes one of at least `depth` entries, whose events carry `tag`.
    pub fn new(device: &Arc<Device>, depth: u32, tag: u64) -> Result<Arc<Self>> {
        let raw = device.backend().create_cq(depth, tag)?;
        // SAFETY: it was just made, and has no parent but the device.
        let owned = unsafe { Owned::new(device, Kind::Cq, raw, []) };
        Ok(Arc::new(Self { owned, raw, receives: Mutex::default() }))
    }

    /// The device it is on.
    pub fn device(&self) -> &Arc<Device> {
        self.owned.device()
    }

    /// A hint, before it has a queue pair: one thread will poll all those that have this `poller`.
    pub fn set_poller(&self, poller: usize) {
        // SAFETY: `raw` lives as long as `self`.
        unsafe { self.device().backend().set_poller(self.raw, poller) }
    }

    /// Appends as many waiting completions as fit.
    #[inline]
    pub fn poll(&self, out: &mut Completions) -> Result<()> {
        let (mut receives, before) = (self.receives.lock(), out.len());
        // SAFETY: `raw` lives as long as `self`, and `receives` keeps what the poll may write to.
        let polled = unsafe { self.device().backend().poll_cq(self.raw, out) };
        receives.complete(&out[before..]);
        polled
    }

    /// Whether a poll has moved bytes since this was last asked, and so is worth repeating.
    #[inline]
    pub fn take_progress(&self) -> bool {
        // SAFETY: `raw` lives as long as `self`.
        unsafe { self.device().backend().take_progress(self.raw) }
    }

    /// Asks for an event when the next entry is added. Poll again afterwards.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: `raw` lives as long as `self`.
        unsafe { self.device().backend().arm_cq(self.raw) }
    }
}
