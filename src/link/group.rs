//! Links that trust each other, and so share what is exposed.

use std::ptr;
use std::sync::{Arc, Weak};

use super::exposure::{Domain, Exposures};
use super::shared::LinkShared;
use super::{Audience, Descriptor, Rights};
use crate::base::{Mutex, Result, bail, error};
use crate::engine::{Engine, Fabric, push_weak, upgrade_all};
use crate::memory::Region;

/// A region that is exposed to a group is registered once on each device, and the peer of each of
/// its links can reach it. Dropping the group revokes them all. The links stay open, unless a
/// device fails to deregister a region.
pub struct Group {
    membership: Membership,
    engine: Arc<Engine>,
}

/// Makes a link a member of a group, through its options.
#[derive(Clone)]
pub struct Membership {
    /// The owner on the group's descriptors. It is never 0.
    pub(super) id: u64,
    fabric: Weak<Fabric>,
    pub(super) exposures: Arc<Exposures>,
    links: Arc<Mutex<Vec<Weak<LinkShared>>>>,
}

impl Group {
    /// Makes one with no links and nothing exposed.
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let fabric = engine.fabric();
        let (adapters, exposures) = (fabric.adapters(), Arc::<Exposures>::default());
        let Some(first) = adapters.first() else { bail!(Wire, "every device has failed or gone") };
        let id = u64::from_le_bytes(fabric.runtime.random.bytes()).max(1);
        exposures.open(fabric.with_room(|| Domain::new(0, first))?, id);
        for adapter in &adapters {
            fabric.with_room(|| exposures.domain(adapter))?;
        }
        fabric.add_pool(Arc::downgrade(&exposures) as _);
        let membership =
            Membership { id, exposures, fabric: Arc::downgrade(fabric), links: Arc::default() };
        Ok(Self { membership, engine: engine.clone() })
    }

    /// For the options of a link that is to be a member.
    pub fn membership(&self) -> Membership {
        self.membership.clone()
    }
}

impl Membership {
    pub(super) fn add(&self, link: &Arc<LinkShared>) {
        push_weak(&mut self.links.lock(), Arc::downgrade(link));
    }

    pub(super) fn check_device(&self, fabric: &Fabric) -> Result<()> {
        if !ptr::eq(self.fabric.as_ptr(), fabric) {
            bail!(Arg, "the link and its group are on different devices");
        }
        Ok(())
    }
}

impl Audience for Group {
    fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        self.engine.fabric().with_room(|| self.membership.exposures.expose(region, rights))
    }

    fn descriptor(&self, region: &Region) -> Result<Descriptor> {
        let found = self.membership.exposures.find(region);
        found.ok_or_else(|| error!(State, "the layout is not exposed to this group"))
    }

    fn revoke(&self, region: &Region) -> Result<()> {
        self.membership.exposures.revoke(region).map(drop)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let Membership { exposures, links, .. } = &self.membership;
        let Err(failure) = exposures.revoke_all() else { return };
        // No caller can be told or try again, so the peers lose their queue pairs instead.
        exposures.close();
        for link in upgrade_all(links) {
            link.fail(error!(Internal, "its group was destroyed, and a revoke failed: {failure}"));
            link.dismantle();
        }
    }
}
