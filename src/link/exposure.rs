//! The regions that one link's peer can reach, or the peers of one group.

use std::sync::Arc;

use hashbrown::HashMap;

use super::wire::{Descriptor, Rights};
use crate::base::{Mutex, Result, bail};
use crate::device::{Access, Mr, Pd};
use crate::memory::Region;

/// Peers that a region can be exposed to: a link's, or those of a group.
pub trait Audience {
    /// Lets them reach all of a region. It waits for a registration.
    fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor>;

    /// What they reach one of a layout's regions by. It fails if that is not exposed now.
    fn descriptor(&self, region: &Region) -> Result<Descriptor>;

    /// After success they cannot touch the region. It waits for a deregistration.
    fn revoke(&self, region: &Region) -> Result<()>;
}

/// Registrations in a link's or a group's own domain, by the address of their area.
#[derive(Default)]
pub struct Exposures {
    /// Held while a verb runs.
    domain: Mutex<Domain>,
    /// Apart from it, so that a look-up waits for no verb.
    descriptors: Mutex<HashMap<usize, Descriptor>>,
}

#[derive(Default)]
struct Domain {
    /// With the nonce of our end. `None` if the link exposes nothing, or has ended.
    pd: Option<(Arc<Pd>, u64)>,
    mrs: HashMap<usize, Mr>,
}

fn key(region: &Region) -> usize {
    Arc::as_ptr(region.area()) as usize
}

impl Exposures {
    pub fn open(&self, pd: Option<&Arc<Pd>>, nonce: u64) {
        self.domain.lock().pd = pd.map(|pd| (pd.clone(), nonce));
    }

    pub fn close(&self) {
        let mut domain = self.domain.lock();
        self.descriptors.lock().clear();
        *domain = Domain::default();
    }

    pub fn find(&self, region: &Region) -> Option<Descriptor> {
        self.descriptors.lock().get(&key(region)).copied()
    }

    pub fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        let Domain { pd: Some((pd, owner)), mrs } = &mut *self.domain.lock() else {
            bail!(Stale, "the link has ended");
        };
        match self.find(region) {
            Some(known) if known.rights == rights => return Ok(known),
            Some(_) => bail!(Double, "the region is exposed with other access; revoke it first"),
            None => {}
        }
        let (remote_read, remote_write) =
            (rights.allows(Rights::Read), rights.allows(Rights::Write));
        if remote_write && !region.area().is_writable() {
            bail!(Arg, "a region that was registered as read-only cannot be exposed for writing");
        }
        let access = Access { local_write: remote_write, remote_write, remote_read };
        let (mr, len) = (Mr::new(pd, region.area(), access)?, region.area().size() as u64);
        let descriptor = Descriptor { owner: *owner, start: mr.remote(0), len, rights };
        mrs.insert(key(region), mr);
        self.descriptors.lock().insert(key(region), descriptor);
        Ok(descriptor)
    }

    /// Says whether the region was exposed. After a failure it still is.
    pub fn revoke(&self, region: &Region) -> Result<bool> {
        let mrs = &mut self.domain.lock().mrs;
        let Some(mr) = mrs.get_mut(&key(region)) else { return Ok(false) };
        mr.deregister()?;
        mrs.remove(&key(region));
        self.descriptors.lock().remove(&key(region));
        Ok(true)
    }
}
