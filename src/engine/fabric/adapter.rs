//! One open device: its events, its ports' latest attributes and its poisoned objects.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use once_cell::sync::OnceCell;

use super::diagnosis::QpFaults;
use super::reopen::DeviceSlot;
use super::retired::RetiredRing;
use super::spin::Spinner;
use super::watched_cq::Signals;
use crate::base::{Error, Moment, Mutex, Result, RwLock, bail, report};
use crate::device::{CmChannel, Device, DriverTraits, Event, Pd, PortInfo, PortState, ReadDepths};
use crate::engine::{BackgroundJob, Config, Runtime, Watch};

const REQUERY_MS: u64 = 1000;
/// A device whose ports cannot be read this many times running counts as lost.
const MAX_FAILED_QUERIES: u32 = 4;
const FIRST_RETRY_MS: u64 = 10;
const LONGEST_RETRY_MS: u64 = 5000;

/// A device in use.
pub struct Adapter {
    /// The device.
    pub device: Arc<Device>,
    /// The domain of everything that only we read and write. It never holds a region that a peer
    /// can reach, since some drivers ignore a queue pair's access flags.
    pub pd: Arc<Pd>,
    /// What its driver can do, as far as the settings allow.
    pub traits: DriverTraits,
    /// The engine's settings.
    pub config: Arc<Config>,
    /// The engine's threads.
    pub runtime: Arc<Runtime>,
    /// For a caller's thread that is waiting on this device.
    pub spinner: Spinner,
    pub(in crate::engine) retired: Arc<RetiredRing>,
    pub(super) signals: Signals,
    pub(super) qp_faults: QpFaults,
    pub(super) ports: Vec<(u8, RwLock<PortInfo>)>,
    lost: AtomicBool,
    on_lost: Box<dyn Fn() + Send + Sync>,
    failed_queries: AtomicU32,
    watches: Mutex<Vec<Watch>>,
    cm: OnceCell<(Arc<dyn CmChannel>, Watch)>,
    port_refresh: BackgroundJob,
    poison_retry: BackgroundJob,
    retry_ms: AtomicU64,
}

impl Adapter {
    pub(super) fn new(
        device: Arc<Device>,
        slot: &DeviceSlot,
        config: &Arc<Config>,
        runtime: &Arc<Runtime>,
        on_lost: impl Fn() + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let (info, ports) = (device.info(), &slot.ports);
        let traits = device.backend().traits();
        if let Some(port) = ports.iter().find(|&&port| port > info.ports) {
            bail!(Internal, "{} has no port {port}; it has {}", info.name, info.ports);
        }
        device.set_relaxed_ordering(config.relaxed_ordering);
        let query = |&port: &u8| Ok((port, RwLock::new(device.backend().query_port(port)?)));
        let (ports, pd) = (ports.iter().map(query).collect::<Result<_>>()?, Pd::new(&device)?);
        let adapter = Arc::new_cyclic(|adapter| Self {
            retired: slot.retired.clone(),
            traits: if config.cautious_verbs { traits.cautious() } else { traits },
            device: device.clone(),
            pd,
            config: config.clone(),
            runtime: runtime.clone(),
            spinner: Spinner::new(config.spin_us),
            signals: Signals::default(),
            qp_faults: QpFaults::default(),
            ports,
            lost: AtomicBool::new(false),
            on_lost: Box::new(on_lost),
            failed_queries: AtomicU32::new(0),
            watches: Mutex::default(),
            cm: OnceCell::new(),
            port_refresh: runtime.background_job(adapter, Self::refresh_ports),
            poison_retry: runtime.background_job(adapter, Self::retry_poisoned),
            retry_ms: AtomicU64::new(FIRST_RETRY_MS),
        });
        let weak = Arc::downgrade(&adapter);
        device.on_poison(move |failure| {
            if let Some(adapter) = weak.upgrade() {
                adapter.note_poison(failure);
            }
        });
        for (source, fd) in device.backend().event_fds().into_iter().enumerate() {
            let weak: Weak<Self> = Arc::downgrade(&adapter);
            let watch = runtime.watch(fd, move || {
                if let Some(adapter) = weak.upgrade() {
                    adapter.take_events(source);
                }
            });
            adapter.watches.lock().push(watch?);
        }
        Ok(adapter)
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.device.info().name
    }

    /// For a queue pair that reads or is read, by the device's limits and the `read_depth` setting.
    pub fn read_depths(&self) -> ReadDepths {
        self.device.info().limits.read_depths(self.config.read_depth)
    }

    /// Its connection manager, which is opened on first use. The reactor hands out its events.
    pub(crate) fn cm(&self) -> Result<&dyn CmChannel> {
        let (cm, _) = self.cm.get_or_try_init(|| {
            let cm: Arc<dyn CmChannel> = self.device.backend().open_cm()?.into();
            let dispatcher = cm.clone();
            let watch = self.runtime.watch(cm.fd(), move || dispatcher.dispatch())?;
            Ok((cm, watch))
        })?;
        Ok(&**cm)
    }

    /// Whether the device has failed or been removed.
    pub(crate) fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    /// Has the ports read again shortly. Not every change raises an event: a new MTU need not.
    pub(crate) fn recheck_ports(&self) {
        self.port_refresh.run_by(Moment::now().after(50));
    }

    fn take_events(&self, source: usize) {
        self.device.backend().take_events(source, &mut |event| match event {
            Event::Completion(tag) => self.signals.raise(tag),
            Event::Port(port) if self.ports.iter().all(|(ours, _)| *ours != port) => {}
            Event::Port(_) => self.port_refresh.run_soon(),
            Event::Qp { number, fault } => self.qp_faults.add(number, fault),
            Event::Lost => self.give_up(),
        });
    }

    fn give_up(&self) {
        if !self.lost.swap(true, SeqCst) {
            report!(self.runtime.logger, Error, "{} has failed or been removed", self.name());
            self.watches.lock().clear();
            self.signals.raise_all();
            (self.on_lost)();
        }
    }

    /// A port that cannot be read counts as down.
    fn refresh_ports(self: &Arc<Self>) -> Moment {
        let mut next = Moment::NEVER;
        for (port, known) in self.ports.iter().filter(|_| !self.is_lost()) {
            let query = || self.device.backend().query_port(*port);
            let (info, cause) = match query().or_else(|_| query()) {
                Ok(info) => (info, String::new()),
                Err(failure) => {
                    next = Moment::now().after(REQUERY_MS);
                    (
                        PortInfo { state: PortState::Down, ..known.read().clone() },
                        format!(": {failure}"),
                    )
                }
            };
            let state = info.state;
            let before = std::mem::replace(&mut *known.write(), info).state;
            if before != state {
                report!(
                    self.runtime.logger,
                    Warn,
                    "port {}/{port} is now {state:?}{cause}",
                    self.name()
                );
            }
        }
        if next == Moment::NEVER {
            self.failed_queries.store(0, SeqCst);
        } else if self.failed_queries.fetch_add(1, SeqCst) + 1 >= MAX_FAILED_QUERIES {
            self.give_up();
        }
        next
    }

    fn note_poison(&self, failure: &Error) {
        // From the reactor, since whoever dropped the object may be holding a lock.
        let (logger, failure) = (self.runtime.logger.clone(), failure.clone());
        self.runtime.run_on_reactor(move || {
            report!(logger, Error, "{failure}; it keeps its memory until a retry works");
        });
        self.poison_retry.run_by(Moment::now().after(self.retry_ms.load(SeqCst)));
    }

    fn retry_poisoned(self: &Arc<Self>) -> Moment {
        self.device.retry_poisoned();
        // Another thread may have some off the list, and will not arrange their next retry.
        if self.device.poisoned() == 0 {
            self.retry_ms.store(FIRST_RETRY_MS, SeqCst);
            return Moment::NEVER;
        }
        let wait = (2 * self.retry_ms.load(SeqCst)).min(LONGEST_RETRY_MS);
        self.retry_ms.store(wait, SeqCst);
        Moment::now().after(wait)
    }
}
