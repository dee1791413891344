//! The regions that one link's peer can reach, or the peers of one group.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::wire::{Descriptor, RegionKeys, Rights};
use crate::base::{Mutex, Result, bail};
use crate::device::{Access, Mr, Pd, Remote};
use crate::engine::{Adapter, Pool};
use crate::memory::{Area, Region};

/// Peers that a region can be exposed to: a link's, or those of a group.
pub trait Audience {
    /// Lets them reach all of a region. It waits for a registration.
    fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor>;

    /// What they reach one of a layout's regions by. It fails if that is not exposed now.
    fn descriptor(&self, region: &Region) -> Result<Descriptor>;

    /// After success they cannot touch the region. It waits for a deregistration.
    fn revoke(&self, region: &Region) -> Result<()>;
}

/// A link's or a group's own domains, one on each device that it uses, and what is registered there.
#[derive(Default)]
pub(crate) struct Exposures {
    /// Held while a verb runs.
    registered: Mutex<Registered>,
    /// Apart from it, so that a look-up waits for no verb.
    index: Mutex<Index>,
    /// A copy of its domains, so that a link can open while a large region is being registered.
    known_domains: Mutex<Vec<Domain>>,
}

/// A domain that a peer can reach.
#[derive(Clone)]
pub(crate) struct Domain {
    /// Counts from 0, and is never used again.
    pub id: u32,
    pub pd: Arc<Pd>,
    pub adapter: Arc<Adapter>,
}

#[derive(Default)]
struct Registered {
    /// The owner on descriptors. `None` until it opens, and once it has closed.
    owner: Option<u64>,
    domains: Vec<Domain>,
    next_id: u32,
    /// By the address of their area.
    regions: HashMap<usize, Exposure>,
}

struct Exposure {
    descriptor: Descriptor,
    area: Arc<Area>,
    /// Each with its domain's id.
    mrs: Vec<(u32, Mr)>,
}

#[derive(Default)]
struct Index {
    /// By the address of their area.
    descriptors: HashMap<usize, Descriptor>,
    /// By the address in their descriptor.
    keys: BTreeMap<u64, RegionKeys>,
}

fn key(area: &Arc<Area>) -> usize {
    Arc::as_ptr(area) as usize
}

impl Domain {
    pub(super) fn new(id: u32, adapter: &Arc<Adapter>) -> Result<Self> {
        Ok(Self { id, pd: Pd::new(&adapter.device)?, adapter: adapter.clone() })
    }

    fn register(&self, area: &Arc<Area>, rights: Rights) -> Result<(u32, Mr)> {
        let (remote_read, remote_write) =
            (rights.allows(Rights::Read), rights.allows(Rights::Write));
        let access = Access { local_write: remote_write, remote_write, remote_read };
        Ok((self.id, Mr::new(&self.pd, area, access)?))
    }
}

impl Index {
    fn add(&mut self, Exposure { descriptor, area, mrs }: &Exposure) {
        let domains = mrs.iter().take(RegionKeys::MAX_DOMAINS).map(|(id, mr)| (*id, mr.remote(0)));
        let Descriptor { start, len, .. } = *descriptor;
        self.keys.insert(start.addr, RegionKeys { start, len, domains: domains.collect() });
        self.descriptors.insert(key(area), *descriptor);
    }
}

impl Exposures {
    /// `first` has the id 0.
    pub(super) fn open(&self, first: Domain, owner: u64) {
        let (owner, domains) = (Some(owner), vec![first]);
        self.known_domains.lock().clone_from(&domains);
        *self.registered.lock() =
            Registered { owner, domains, next_id: 1, regions: HashMap::new() };
    }

    pub(super) fn close(&self) {
        let mut registered = self.registered.lock();
        *self.index.lock() = Index::default();
        self.known_domains.lock().clear();
        *registered = Registered::default();
    }

    /// The domain on `adapter`. A new one is given all that is exposed.
    pub(super) fn domain(&self, adapter: &Arc<Adapter>) -> Result<Domain> {
        let find = |domains: &[Domain]| {
            domains.iter().find(|it| Arc::ptr_eq(&it.adapter, adapter)).cloned()
        };
        if let Some(known) = find(&self.known_domains.lock()) {
            return Ok(known);
        }
        let Registered { owner: Some(_), domains, next_id, regions } = &mut *self.registered.lock()
        else {
            bail!(Stale, "the link has ended");
        };
        if let Some(known) = find(domains) {
            return Ok(known);
        }
        let domain = Domain::new(*next_id, adapter)?;
        let mrs = regions.values().map(|it| domain.register(&it.area, it.descriptor.rights));
        let mrs = mrs.collect::<Result<Vec<_>>>()?;
        for (exposure, mr) in regions.values_mut().zip(mrs) {
            exposure.mrs.push(mr);
            self.index.lock().add(exposure);
        }
        *next_id += 1;
        domains.push(domain.clone());
        self.known_domains.lock().push(domain.clone());
        Ok(domain)
    }

    pub(super) fn find(&self, region: &Region) -> Option<Descriptor> {
        self.index.lock().descriptors.get(&key(region.area())).copied()
    }

    /// Of the region that `at`, which comes from a descriptor, is in.
    pub(super) fn keys(&self, at: Remote) -> Option<RegionKeys> {
        let index = self.index.lock();
        let (_, keys) = index.keys.range(..=at.addr).next_back()?;
        keys.covers(at).then(|| keys.clone())
    }

    pub(super) fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        let Registered { owner: Some(owner), domains, regions, .. } = &mut *self.registered.lock()
        else {
            bail!(Stale, "the link has ended");
        };
        let known = regions.get(&key(region.area()));
        if known.is_some_and(|known| known.mrs.iter().any(|(_, mr)| !mr.is_registered())) {
            bail!(State, "a revoke of the region failed part way; revoke it again");
        }
        match known.map(|known| known.descriptor) {
            Some(known) if known.rights == rights => return Ok(known),
            Some(_) => bail!(Double, "the region is exposed with other access; revoke it first"),
            None => {}
        }
        let area = region.area().clone();
        if rights.allows(Rights::Write) && !area.is_writable() {
            bail!(Arg, "a region that was registered as read-only cannot be exposed for writing");
        }
        let mrs = domains.iter().map(|domain| domain.register(&area, rights));
        let mrs = mrs.collect::<Result<Vec<_>>>()?;
        let Some((_, first)) = mrs.first() else { bail!(Wire, "every device has failed or gone") };
        let descriptor =
            Descriptor { owner: *owner, start: first.remote(0), len: area.size() as u64, rights };
        let exposure = Exposure { descriptor, area, mrs };
        self.index.lock().add(&exposure);
        regions.insert(key(region.area()), exposure);
        Ok(descriptor)
    }

    /// Says whether the region was exposed. After a failure it still is, on some device.
    pub(super) fn revoke(&self, region: &Region) -> Result<bool> {
        let (regions, key) = (&mut self.registered.lock().regions, key(region.area()));
        let Some(exposure) = regions.get_mut(&key) else { return Ok(false) };
        exposure.mrs.iter_mut().try_for_each(|(_, mr)| mr.deregister())?;
        let start = exposure.descriptor.start.addr;
        regions.remove(&key);
        let mut index = self.index.lock();
        index.descriptors.remove(&key);
        index.keys.remove(&start);
        Ok(true)
    }

    /// Keeps the domains, for the links that are in them. After a failure, those links' peers can
    /// still reach some region.
    pub(crate) fn revoke_all(&self) -> Result<()> {
        let mut registered = self.registered.lock();
        *self.index.lock() = Index::default();
        let mut mrs = registered.regions.drain().flat_map(|(_, exposure)| exposure.mrs);
        mrs.try_for_each(|(_, mut mr)| mr.deregister())
    }
}

impl Pool for Exposures {
    fn empty(&self) {}

    /// A registration that the device will not give up stays, so that a revoke still reports it.
    fn forget_lost(&self) {
        let Registered { domains, regions, .. } = &mut *self.registered.lock();
        for lost in domains.extract_if(.., |domain| domain.adapter.is_lost()) {
            self.known_domains.lock().retain(|domain| domain.id != lost.id);
            for exposure in regions.values_mut() {
                exposure.mrs.retain_mut(|(id, mr)| *id != lost.id || mr.deregister().is_err());
            }
        }
    }
}
