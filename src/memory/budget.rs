//! A count of pinned bytes that falls only when memory is really unmapped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The bytes that one pool has mapped.
#[derive(Default)]
pub struct Budget(Arc<AtomicU64>);

/// Bytes counted in a [`Budget`] until this is dropped.
pub struct Charge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Budget {
    /// The bytes charged now.
    pub fn charged(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts `bytes` more, unless that would pass `limit`.
    pub fn charge(&self, bytes: u64, limit: u64) -> Option<Charge> {
        let add = |total: u64| total.checked_add(bytes).filter(|&total| total <= limit);
        self.0.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { total: self.0.clone(), bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
