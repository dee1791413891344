//! Closing a device that has failed or been removed, and opening it again when it is back.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use super::discover::FoundDevice;
use super::retired::RetiredRing;
use super::{Adapter, Fabric, OpenRail, Rail, push_weak, upgrade_all};
use crate::base::{Logger, Moment, Mutex, Result, report};
use crate::device::Device;
use crate::engine::{Config, QpPool, QpRole, Runtime};

const REOPEN_MS: u64 = 500;

/// One of the fabric's devices, whether or not it is open now.
pub(super) struct DeviceSlot {
    /// The name that opens it.
    pub name: String,
    pub ports: Vec<u8>,
    first_rail: usize,
    /// It outlasts each opening, since the device may give the same QP numbers again.
    pub retired: Arc<RetiredRing>,
}

impl DeviceSlot {
    pub(super) fn for_each(found: &[FoundDevice], config: &Config, runtime: &Runtime) -> Vec<Self> {
        let (mut slots, mut first_rail) = (Vec::new(), 0);
        for FoundDevice { name, ports, device } in found {
            let retired = RetiredRing::new(config.ring_size, &device.info().limits, runtime);
            slots.push(Self { name: name.clone(), ports: ports.clone(), first_rail, retired });
            first_rail += ports.len();
        }
        slots
    }
}

impl Fabric {
    /// Brings an open device's ports into service.
    pub(super) fn attach(self: &Arc<Self>, slot: &DeviceSlot, device: Arc<Device>) -> Result<()> {
        push_weak(&mut self.opened.0.lock(), Arc::downgrade(&device));
        let reopen = self.reopener.trigger();
        let adapter = Adapter::new(device, slot, &self.config, &self.runtime, reopen)?;
        let mut rails = Vec::new();
        for (index, &port) in (slot.first_rail..).zip(&slot.ports) {
            let rail = Rail::new(index, &adapter, port)?;
            let senders = QpPool::new(&rail, &adapter.pd, QpRole::Sender, &self.sender_hits);
            rails.push(OpenRail { rail, senders });
        }

        let _registering = self.registering.write();
        if self.is_open(slot) {
            return Ok(());
        }
        for region in upgrade_all(&self.regions) {
            // A dma-buf of a GPU that has gone too must not keep the device from everyone else.
            if let Err(failure) = region.add(&adapter.pd) {
                let logger = self.runtime.logger.clone();
                self.runtime.run_on_reactor(move || {
                    report!(logger, Error, "a region could not be registered again: {failure}");
                });
            }
        }
        let mut open = self.open.write();
        if self.has_server.load(SeqCst) {
            rails.iter().for_each(|open| open.senders.warm_up());
        }
        open.extend(rails);
        open.sort_by_key(|open| open.rail.index);
        if adapter.is_lost() {
            self.reopener.run_soon();
        }
        Ok(())
    }

    fn is_open(&self, slot: &DeviceSlot) -> bool {
        self.open.read().iter().any(|open| open.rail.index == slot.first_rail)
    }

    pub(super) fn reopen_lost(self: &Arc<Self>) -> Moment {
        self.detach_lost();
        let mut is_done = self.opened.retry_poisoned() == 0;
        for slot in self.slots.iter().filter(|slot| !self.is_open(slot)) {
            let (logger, name) = (&self.runtime.logger, &slot.name);
            match (self.opener)(name).and_then(|backend| self.attach(slot, Device::new(backend))) {
                // Logged at the same level as the loss, so that an operator sees both.
                Ok(()) => report!(logger, Error, "{name} is back in use"),
                Err(failure) => {
                    report!(logger, Debug, "{name} is not back yet: {failure}");
                    is_done = false;
                }
            }
        }
        if is_done { Moment::NEVER } else { Moment::now().after(REOPEN_MS) }
    }

    /// A lost device closes when the transfers and links that were on it have let go too.
    fn detach_lost(&self) {
        let is_lost = |open: &mut OpenRail| open.rail.adapter.is_lost();
        let registering = self.registering.write();
        let lost: Vec<_> = self.open.write().extract_if(.., is_lost).collect();
        drop(registering);
        for OpenRail { rail, senders } in &lost {
            senders.empty();
            rail.adapter.retired.release_held_qps();
            upgrade_all(&self.regions).iter().for_each(|region| region.remove(&rail.adapter.pd));
            upgrade_all(&self.pools).iter().for_each(|pool| pool.forget_lost());
        }
    }
}

/// Every device that an engine has opened. One with poisoned objects stays open by itself.
#[derive(Default)]
pub(crate) struct OpenedDevices(Mutex<Vec<Weak<Device>>>);

impl OpenedDevices {
    pub(super) fn poisoned(&self) -> usize {
        upgrade_all(&self.0).iter().map(|device| device.poisoned()).sum()
    }

    /// Tries again to destroy each poisoned object, and says how many are left.
    pub(super) fn retry_poisoned(&self) -> usize {
        upgrade_all(&self.0).iter().map(|device| device.retry_poisoned()).sum()
    }

    /// The last try, for when the engine's threads have gone.
    pub(crate) fn report_leaks(&self, logger: &Logger) {
        for device in upgrade_all(&self.0) {
            // Destroying a queue pair frees its queue and its domain, which may be poisoned in turn.
            if (0..4).all(|_| device.retry_poisoned() > 0) {
                let (name, count) = (&device.info().name, device.poisoned());
                report!(logger, Error, "{name} kept {count} objects; their memory is leaked");
            }
        }
    }
}
