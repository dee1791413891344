//! How often a pool had what was asked for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Hits and misses.
#[derive(Default)]
pub struct HitCounter([AtomicU64; 2]);

impl HitCounter {
    pub(super) fn count(&self, hit: bool) {
        self.0[usize::from(!hit)].fetch_add(1, Relaxed);
    }

    /// Requests served with something that was ready.
    pub(crate) fn hits(&self) -> u64 {
        self.0[0].load(Relaxed)
    }

    /// Requests that waited while something was made or recycled.
    pub(crate) fn misses(&self) -> u64 {
        self.0[1].load(Relaxed)
    }
}
