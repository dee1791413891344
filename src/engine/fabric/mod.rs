//! The open adapters and their ports, and the way from one of them to a peer.

mod adapter;
mod diagnosis;
mod discover;
mod link_qp;
mod peers;
mod rail;
mod reopen;
mod retired;
mod route;
mod spin;
mod watched_cq;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

pub use adapter::Adapter;
pub(crate) use discover::Opener;
pub use link_qp::LinkQp;
pub use rail::Rail;
use reopen::DeviceSlot;
pub(super) use reopen::OpenedDevices;
pub(super) use retired::ReservedRuns;
pub(crate) use route::PortChoice;
pub use route::{Address, Route};
pub use spin::Spinner;
pub(crate) use watched_cq::WatchedCq;
pub use watched_cq::{Interrupt, WaitMode};

use super::{BackgroundJob, Config, HitCounter, QpPool, Runtime};
use crate::base::{Mutex, RateLimit, Result, RwLock, Status, bail};
use crate::device::Limits;
use crate::memory::{Area, Region, Registrations};

/// Assumed while every device is lost. It is ionic's number of domains, the lowest limit we know.
const FEWEST_OBJECTS: u32 = 1024;

/// Something that keeps a device's objects between transfers.
pub trait Pool: Send + Sync {
    /// Destroys all that is idle.
    fn empty(&self);

    /// Lets go of what it has on adapters that are lost, so that they can close.
    fn forget_lost(&self);
}

/// A rail that is open, with the queue pairs that send from its adapter's shared domain.
#[derive(Clone)]
struct OpenRail {
    rail: Arc<Rail>,
    senders: Arc<QpPool>,
}

/// Every port in use, with one set of threads and settings.
pub struct Fabric {
    /// The settings it was opened with.
    pub config: Arc<Config>,
    /// Its threads.
    pub runtime: Arc<Runtime>,
    /// How often a queue pair for sending was ready.
    pub sender_hits: Arc<HitCounter>,
    /// Bounds the log lines of links that fail.
    pub failed_links: RateLimit,
    /// And of their paths.
    pub failed_paths: RateLimit,
    slots: Vec<DeviceSlot>,
    /// In the order of the `devices` setting. Those of a lost device leave until it is back.
    open: RwLock<Vec<OpenRail>>,
    has_server: AtomicBool,
    /// They all draw on one locked-memory limit.
    pools: Mutex<Vec<Weak<dyn Pool>>>,
    regions: Mutex<Vec<Weak<Registrations>>>,
    /// Written while adapters come and go, so that no new region misses one.
    registering: RwLock<()>,
    opener: Box<Opener>,
    opened: Arc<OpenedDevices>,
    reopener: BackgroundJob,
}

impl Fabric {
    pub(super) fn open(
        mut config: Config,
        opener: Box<Opener>,
        runtime: &Arc<Runtime>,
        opened: &Arc<OpenedDevices>,
    ) -> Result<Arc<Self>> {
        let found = discover::open_devices(&mut config, &opener)?;
        let slots = DeviceSlot::for_each(&found, &config, runtime);
        let fabric = Arc::new_cyclic(|fabric| Self {
            config: Arc::new(config),
            runtime: runtime.clone(),
            sender_hits: Arc::default(),
            slots,
            open: RwLock::default(),
            failed_links: RateLimit::default(),
            failed_paths: RateLimit::default(),
            has_server: AtomicBool::new(false),
            pools: Mutex::default(),
            regions: Mutex::default(),
            registering: RwLock::default(),
            opener,
            opened: opened.clone(),
            reopener: runtime.background_job(fabric, Self::reopen_lost),
        });
        for (slot, found) in fabric.slots.iter().zip(found) {
            fabric.attach(slot, found.device)?;
        }
        Ok(fabric)
    }

    /// One for each port of each device that is open.
    pub fn rails(&self) -> Vec<Arc<Rail>> {
        self.open.read().iter().map(|open| open.rail.clone()).collect()
    }

    /// Whether `holds` does for one of [`Self::rails`].
    pub(crate) fn any_rail(&self, holds: impl Fn(&Arc<Rail>) -> bool) -> bool {
        self.open.read().iter().any(|open| holds(&open.rail))
    }

    /// One for each device that is open.
    pub fn adapters(&self) -> Vec<Arc<Adapter>> {
        let mut adapters = Vec::from_iter(self.rails().iter().map(|rail| rail.adapter.clone()));
        adapters.dedup_by(|one, other| Arc::ptr_eq(one, other));
        adapters
    }

    /// The least that any open device has of what `limit` picks.
    pub(crate) fn scarcest(&self, limit: impl Fn(&Limits) -> u32) -> usize {
        let each = self.adapters().into_iter().map(|adapter| limit(&adapter.device.info().limits));
        each.min().unwrap_or(FEWEST_OBJECTS) as usize
    }

    /// Has every port read again shortly.
    pub(crate) fn recheck_ports(&self) {
        self.adapters().iter().for_each(|adapter| adapter.recheck_ports());
    }

    /// How many ports it was opened on, with those of devices that are lost.
    pub(crate) fn port_count(&self) -> usize {
        self.slots.iter().map(|slot| slot.ports.len()).sum()
    }

    /// Whether `rail` is one of this fabric's, now or before its device was lost.
    pub(crate) fn owns(&self, rail: &Rail) -> bool {
        Arc::ptr_eq(&rail.adapter.runtime, &self.runtime)
    }

    /// Keeps queue pairs for sending ready on each rail from now on.
    pub(crate) fn warm_up(&self) {
        self.has_server.store(true, SeqCst);
        self.open.read().iter().for_each(|open| open.senders.warm_up());
    }

    /// Registers the caller's memory for our own use on every adapter.
    pub fn register(&self, area: Arc<Area>) -> Result<Arc<Region>> {
        let region = Region::new(area);
        let _registering = self.registering.read();
        for adapter in self.adapters() {
            self.with_room(|| region.registrations().add(&adapter.pd))?;
        }
        push_weak(&mut self.regions.lock(), Arc::downgrade(region.registrations()));
        self.prefer_local_rails(&region);
        Ok(region)
    }

    /// Says which ports are nearest to a region: a list of `name` or `name/port`. An empty list
    /// leaves it to the region's NUMA node.
    pub fn set_near_ports(&self, region: &Region, names: &str) -> Result<()> {
        let (rails, mut near) = (self.rails(), Vec::new());
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let is_named = |rail: &&Arc<Rail>| {
                [rail.adapter.name(), &rail.to_string()]
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
            };
            let before = near.len();
            near.extend(rails.iter().filter(is_named).map(|rail| rail.index));
            if near.len() == before {
                let known = Vec::from_iter(rails.iter().map(ToString::to_string)).join(", ");
                bail!(Arg, "{name:?} is none of the ports that are open: {known}");
            }
        }
        if near.is_empty() {
            self.prefer_local_rails(region);
        } else {
            region.registrations().set_near_rails(near.into_iter());
        }
        Ok(())
    }

    fn prefer_local_rails(&self, region: &Region) {
        let rails = self.rails();
        let node = if rails.len() > 1 { region.area().numa_node() } else { None };
        let is_local =
            |rail: &&Arc<Rail>| node.is_some() && rail.adapter.device.info().numa_node == node;
        region.registrations().set_near_rails(rails.iter().filter(is_local).map(|rail| rail.index));
    }

    /// If the device or the host refuses something, the pools may be what is using it up. So they
    /// are emptied, and `attempt` is made once more.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(failure) if failure.status == Status::Internal => self.make_room(),
            result => return result,
        }
        attempt()
    }

    /// Destroys every buffer and queue pair that nobody is using.
    pub(crate) fn make_room(&self) {
        upgrade_all(&self.pools).iter().for_each(|pool| pool.empty());
        let open = self.open.read().clone();
        open.iter().for_each(|open| open.senders.empty());
        self.slots.iter().for_each(|slot| slot.retired.release_held_qps());
        self.opened.retry_poisoned();
    }

    /// Has `pool` told when room is needed or an adapter is lost, for as long as it lives.
    pub fn add_pool(&self, pool: Weak<dyn Pool>) {
        push_weak(&mut self.pools.lock(), pool);
    }

    /// How many runs of PSNs the retired rings hold.
    pub fn retired_runs(&self) -> usize {
        self.slots.iter().map(|slot| slot.retired.recorded()).sum()
    }

    /// How often a retired ring has had no room for a run.
    pub(crate) fn ring_refusals(&self) -> u64 {
        self.slots.iter().map(|slot| slot.retired.refusals()).sum()
    }

    /// How many objects the devices have failed to destroy.
    pub fn poisoned(&self) -> usize {
        self.opened.poisoned()
    }
}

/// Prunes the list only when it would grow, so a push takes constant time on average.
pub(crate) fn push_weak<T: ?Sized>(list: &mut Vec<Weak<T>>, item: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|item| item.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(item);
}

pub(crate) fn upgrade_all<T: ?Sized>(list: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    list.lock().iter().filter_map(Weak::upgrade).collect()
}
