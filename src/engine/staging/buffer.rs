//! One pooled buffer, and for a PUT the domain and queue pair that belong to it alone.

use std::sync::Arc;

use super::warm::WarmMark;
use super::{BufferClass, BufferKind};
use crate::base::{Moment, Principal, Psn, Result};
use crate::device::{Access, Mr, Pd};
use crate::engine::{QpRole, SessionQp};
use crate::memory::{Area, Budget, Charge, Region, Tenant, UserCharge};

/// The only way by which a peer reaches a buffer.
pub(crate) struct RemoteAccess {
    pub qp: Box<SessionQp>,
    pd: Arc<Pd>,
}

pub(super) struct Buffer {
    pub remote: Option<RemoteAccess>,
    pub mr: Mr,
    /// The same memory on every adapter, once a link with paths on several ports has used it.
    pub region: Option<Arc<Region>>,
    pub area: Arc<Area>,
    /// The principal that used it last, or that it was made for. It stays after clearing, to tell
    /// whether clearing was needed. A warm buffer that is waiting for its first request has none.
    user: Option<UserCharge>,
    /// A warm buffer is the gateway's: it is never too old, and counts against no user while idle.
    pub warm: Option<WarmMark>,
    /// How many bytes from the start may hold that principal's data.
    pub dirty: usize,
    /// How many bytes from the start its last peer could have left unwritten, and whether those
    /// are zeros again.
    head: usize,
    is_head_clear: bool,
    /// When it was last given back.
    pub since: Moment,
}

impl Buffer {
    pub(super) fn new(
        class: &BufferClass,
        charge: Charge,
        user: Option<UserCharge>,
    ) -> Result<Self> {
        let adapter = &class.rail.adapter;
        let area = Area::map(class.size, adapter.device.info().numa_node, Some(charge))?;
        let (mr, remote) = match class.kind {
            BufferKind::Private => (Mr::new(&adapter.pd, &area, Access::LOCAL)?, None),
            BufferKind::OnePeer => {
                let pd = Pd::new(&adapter.device)?;
                let mr = Mr::new(&pd, &area, Access::REMOTE_WRITE)?;
                let qp = SessionQp::new(&class.rail, &pd, QpRole::Receiver)?;
                (mr, Some(RemoteAccess { qp, pd }))
            }
        };
        let since = Moment::now();
        Ok(Self {
            remote,
            mr,
            region: None,
            area,
            user,
            warm: None,
            dirty: 0,
            head: 0,
            is_head_clear: true,
            since,
        })
    }

    pub(super) fn tenant(&self) -> Option<&Tenant> {
        self.user.as_ref().map(UserCharge::tenant)
    }

    pub(super) fn user(&self) -> Option<Principal> {
        self.tenant().map(|tenant| tenant.principal)
    }

    pub(super) fn is_warm(&self) -> bool {
        self.warm.is_some()
    }

    /// Whether it counts against `principal`'s quota.
    pub(super) fn is_charged_to(&self, principal: Principal) -> bool {
        self.user() == Some(principal) && !self.is_warm()
    }

    /// Makes it `tenant`'s, for `size` bytes.
    pub(crate) fn hand_to(&mut self, tenant: &Tenant, size: usize, budget: &Budget) -> Result<()> {
        if self.user() != Some(tenant.principal) {
            self.clear()?;
            let charged = if self.is_warm() { 0 } else { self.area.size() as u64 };
            self.user = Some(budget.charge_user(tenant, charged));
        }
        if self.remote.is_none() {
            self.dirty = self.dirty.max(size);
            return Ok(());
        }
        // The peer's write must have `size` bytes and fit the region, but it may start late. The
        // bytes that it can skip must not be an earlier object's.
        let head = size.min(self.area.size() - size);
        if !self.is_head_clear || head > self.head {
            self.area.clear(head.min(self.dirty))?;
        }
        (self.dirty, self.head, self.is_head_clear) = (self.area.size(), head, false);
        Ok(())
    }

    /// Takes away the peer's access: from its queue pair if the driver honours that, and otherwise
    /// by deregistering the region.
    pub(super) fn seal(&mut self, by_access_flags: bool, psn: Psn) -> Result<()> {
        match &mut self.remote {
            Some(remote) if by_access_flags => remote.qp.seal(psn),
            _ => self.mr.deregister(),
        }
    }

    /// Whether its last peer can no longer write to it.
    pub(crate) fn is_sealed(&self) -> bool {
        !self.mr.is_registered() || self.remote.as_ref().is_none_or(|remote| remote.qp.is_quiet())
    }

    /// Disconnects its last peer, and makes it ready for the next; all zeros if `clear` is set.
    /// After a failure it is dropped.
    pub(crate) fn renewed(mut self, clear: bool) -> Option<Self> {
        if let Some(remote) = &mut self.remote {
            remote.qp.renew().ok()?;
            if !self.mr.is_registered() {
                self.mr = Mr::new(&remote.pd, &self.area, Access::REMOTE_WRITE).ok()?;
            }
        }
        // The next PUT is likely to have the same size, and so to need the same bytes cleared.
        if clear { self.clear() } else { self.area.clear(self.head.min(self.dirty)) }.ok()?;
        self.is_head_clear = true;
        Some(self)
    }

    /// Makes one that is ready nobody's, and all zeros. After a failure it is dropped.
    pub(super) fn disowned(mut self) -> Option<Self> {
        self.clear().ok()?;
        (self.user, self.since) = (None, Moment::now());
        Some(self)
    }

    fn clear(&mut self) -> Result<()> {
        self.area.clear(self.dirty)?;
        self.dirty = 0;
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(remote) = &mut self.remote {
            remote.qp.keep_until_stopped(self.area.clone());
        }
    }
}
