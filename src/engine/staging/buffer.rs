//! One pooled buffer, and for a PUT the domain and lane that belong to it alone.

use std::sync::Arc;

use super::BufferKind;
use crate::base::{Moment, Principal, Psn, Result};
use crate::device::{Access, Mr, Pd};
use crate::engine::{QpRole, Rail, SessionQp};
use crate::memory::{Area, Charge};

/// The only way by which a peer reaches a buffer.
pub struct RemoteAccess {
    pub qp: Box<SessionQp>,
    pd: Arc<Pd>,
}

pub struct Buffer {
    pub remote: Option<RemoteAccess>,
    pub mr: Mr,
    pub area: Arc<Area>,
    /// Whose it was last. It stays set after clearing, to tell whether clearing was needed.
    pub user: Option<Principal>,
    /// How many bytes from the start may hold that principal's data.
    pub dirty: usize,
    /// When it was last given back.
    pub since: Moment,
}

impl Buffer {
    pub fn new(rail: &Arc<Rail>, kind: BufferKind, size: usize, charge: Charge) -> Result<Self> {
        let adapter = &rail.adapter;
        let area = Area::map(size, adapter.device.info().numa_node, Some(charge))?;
        let (mr, remote) = match kind {
            BufferKind::Private => (Mr::new(&adapter.pd, &area, Access::LOCAL)?, None),
            BufferKind::OnePeer => {
                let pd = Pd::new(&adapter.device)?;
                let mr = Mr::new(&pd, &area, Access::REMOTE_WRITE)?;
                (mr, Some(RemoteAccess { qp: SessionQp::new(rail, &pd, QpRole::Receiver)?, pd }))
            }
        };
        Ok(Self { remote, mr, area, user: None, dirty: 0, since: Moment::now() })
    }

    /// Makes it `principal`'s, for `size` bytes.
    pub fn hand_to(&mut self, principal: Principal, size: usize) -> Result<()> {
        if self.user != Some(principal) {
            self.clear()?;
        }
        self.user = Some(principal);
        // A peer can write anywhere in the region, whatever size it agreed to.
        self.dirty = if self.remote.is_some() { self.area.size() } else { self.dirty.max(size) };
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        self.area.clear(self.dirty)?;
        self.dirty = 0;
        Ok(())
    }

    /// Takes away the peer's access. Some drivers ignore a change of a queue pair's access flags,
    /// so for any that is not known the region itself goes.
    pub fn seal(&mut self, known_driver: bool, psn: Psn) -> Result<()> {
        match &mut self.remote {
            Some(remote) if known_driver => remote.qp.seal(psn),
            _ => self.mr.deregister(),
        }
    }

    /// Whether its last peer can no longer write to it.
    pub fn is_sealed(&self) -> bool {
        !self.mr.is_registered() || self.remote.as_ref().is_none_or(|remote| remote.qp.is_quiet())
    }

    /// Disconnects its last peer, and makes it ready for the next. After a failure, drop it.
    pub fn renew(&mut self) -> Result<()> {
        let Some(remote) = &mut self.remote else { return Ok(()) };
        remote.qp.renew()?;
        if !self.mr.is_registered() {
            self.mr = Mr::new(&remote.pd, &self.area, Access::REMOTE_WRITE)?;
        }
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
