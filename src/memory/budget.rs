//! A count of pinned bytes that falls only when memory is really unmapped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Holdings, Tenant};
use crate::base::Mutex;

/// The bytes that one pool has mapped, in all and by the principal that used each buffer last.
#[derive(Default)]
pub struct Budget {
    total: Arc<AtomicU64>,
    by_user: Arc<Mutex<Holdings>>,
}

/// Bytes counted in a [`Budget`]'s total until this is dropped.
pub struct Charge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

/// Bytes counted against one principal until this is dropped.
pub(crate) struct UserCharge {
    by_user: Arc<Mutex<Holdings>>,
    tenant: Tenant,
    bytes: u64,
}

impl Budget {
    /// The bytes charged now.
    pub(crate) fn charged(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// Whether `tenant`'s quota covers its buffers, idle ones included, and `bytes` more.
    pub(crate) fn has_room_for(&self, tenant: &Tenant, bytes: u64) -> bool {
        self.by_user.lock().of(&tenant.principal) + bytes <= tenant.max_bytes
    }

    /// Counts `bytes` more, unless that would pass `limit`.
    pub fn charge(&self, bytes: u64, limit: u64) -> Option<Charge> {
        let add = |total: u64| total.checked_add(bytes).filter(|&total| total <= limit);
        self.total.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { total: self.total.clone(), bytes })
    }

    /// Counts `bytes` of the total as `tenant`'s.
    pub(crate) fn charge_user(&self, tenant: &Tenant, bytes: u64) -> UserCharge {
        self.by_user.lock().add(tenant.principal, bytes);
        UserCharge { by_user: self.by_user.clone(), tenant: *tenant, bytes }
    }
}

impl UserCharge {
    /// Whose it is.
    pub(crate) fn tenant(&self) -> &Tenant {
        &self.tenant
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Drop for UserCharge {
    fn drop(&mut self) {
        self.by_user.lock().remove(self.tenant.principal, self.bytes);
    }
}
