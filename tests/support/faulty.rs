//! A wrapper around a back end that records its calls, fails them, delays them, and makes it look
//! like other hardware.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use rcgate::base::{Error, Mutex, MutexGuard, Qpn, Result, Status};
use rcgate::device::*;
use rcgate::engine::{Config, Engine};

use super::faulty_tokens::FaultyCm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Open,
    QueryPort,
    Create(Kind),
    Destroy(Kind),
    Modify,
    PostSend,
    PostRecv,
    Poll,
    Arm,
    /// Any call of the connection manager's.
    Cm,
}

impl Verb {
    /// Whether a NIC's firmware would be asked.
    pub fn is_control(self) -> bool {
        !matches!(self, Self::PostSend | Self::PostRecv | Self::Poll | Self::Arm)
    }
}

type Rule = Box<dyn FnMut(Verb) -> bool + Send>;
type PortEdit = Box<dyn Fn(&str, &mut PortInfo) + Send>;

#[derive(Default)]
pub struct Script {
    /// Says which calls fail.
    pub fails: Option<Rule>,
    paused: bool,
    pub control_delay: Duration,
    pub edit_device: Option<fn(&mut DeviceInfo)>,
    pub edit_port: Option<PortEdit>,
    /// As bnxt_re and irdma do.
    pub ignores_access_changes: bool,
    /// As some drivers do. Bytes cannot move then, since the numbers are made up.
    pub gives_lowest_free_qpn: bool,
    /// Each change to RTR waits until the sender is dropped, as for an address that does not resolve.
    pub holds_pairing: Option<crossbeam::channel::Receiver<()>>,
    pub pairings_held: usize,
    /// The next registration waits until the sender is dropped, as that of a large pool does.
    pub holds_registration: Option<crossbeam::channel::Receiver<()>>,
    /// Each change to RTR is left out, so that the queue pair never answers its peer.
    pub skips_pairing: bool,
    /// DC writes complete without moving anything, as on firmware that we have misread.
    pub drops_dc_writes: bool,
    /// Control verbs, and who called each.
    pub calls: Vec<(Verb, ThreadId)>,
    pub transitions: Vec<Transition>,
    pub registrations: Vec<MrOptions>,
    /// Objects that exist, by device and name.
    pub live: HashMap<(usize, Kind, Raw), Facts>,
    /// Every domain that has held a region that a peer can reach, and one that it cannot.
    pub exposed_pds: HashSet<Raw>,
    pub private_pds: HashSet<Raw>,
    /// Each feed carries places in this.
    raised: Vec<Event>,
    event_feeds: Vec<(String, UnixStream)>,
}

#[derive(Default)]
pub struct Facts {
    pub qpn: Option<Qpn>,
    pub memory: Option<Memory>,
}

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Script>>);

impl Faults {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock()
    }

    pub fn open(&self, config: Config) -> Result<Arc<Engine>> {
        let faults = self.clone();
        Engine::open_with(config, Box::new(move |name| faults.wrap(name)))
    }

    fn wrap(&self, name: &str) -> Result<Box<dyn Backend>> {
        self.call(Verb::Open)?;
        let inner = open_backend(name)?;
        let (feed, events) = UnixStream::pair().unwrap();
        let (mut info, mut script) = (inner.info().clone(), self.script());
        if let Some(edit) = script.edit_device {
            edit(&mut info);
        }
        script.event_feeds.push((name.into(), feed));
        let number = script.event_feeds.len();
        Ok(Box::new(Faulty { inner, info, events, number, faults: self.clone() }))
    }

    pub fn fail(&self, rule: impl FnMut(Verb) -> bool + Send + 'static) {
        self.script().fails = Some(Box::new(rule));
    }

    pub fn heal(&self) {
        self.script().fails = None;
    }

    /// Hides calls from the rule until [`Self::resume`].
    pub fn pause(&self) {
        self.script().paused = true;
    }

    pub fn resume(&self) {
        self.script().paused = false;
    }

    /// Raises an event as if `device` had.
    pub fn raise(&self, device: &str, event: Event) {
        let script = &mut *self.script();
        script.raised.push(event);
        for (_, feed) in script.event_feeds.iter_mut().filter(|(name, _)| name == device) {
            // It fails for an earlier opening, which has been closed.
            let _ = feed.write_all(&(script.raised.len() - 1).to_ne_bytes());
        }
    }

    pub fn count(&self, verb: Verb) -> usize {
        self.script().calls.iter().filter(|(called, _)| *called == verb).count()
    }

    pub fn live(&self, kind: Kind) -> usize {
        self.script().live.keys().filter(|(_, it, _)| *it == kind).count()
    }

    pub fn registered_bytes(&self) -> usize {
        self.script().live.values().filter_map(|facts| facts.memory).map(Memory::size).sum()
    }

    /// The control verbs that this thread calls while it runs `work`.
    pub fn verbs_here<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Verb>) {
        let before = self.script().calls.len();
        let (result, script) = (work(), self.script());
        let here = script.calls[before..].iter().filter(|(_, who)| *who == thread::current().id());
        (result, here.map(|(verb, _)| *verb).collect())
    }

    pub(super) fn call(&self, verb: Verb) -> Result<()> {
        let mut script = self.script();
        let fails = !script.paused && script.fails.as_mut().is_some_and(|rule| rule(verb));
        if verb.is_control() {
            script.calls.push((verb, thread::current().id()));
            let delay = script.control_delay;
            drop(script);
            thread::sleep(delay);
        }
        if fails { Err(injected(format_args!("{verb:?} was made to fail"))) } else { Ok(()) }
    }
}

fn injected(message: std::fmt::Arguments<'_>) -> Error {
    Error::new(Status::Internal, message)
}

pub(super) struct Faulty {
    pub inner: Box<dyn Backend>,
    info: DeviceInfo,
    events: UnixStream,
    number: usize,
    pub faults: Faults,
}

impl Faulty {
    pub fn create(&self, kind: Kind) -> Result<()> {
        self.faults.call(Verb::Create(kind))?;
        let Limits { pds, mrs, cqs, qps, .. } = self.info.limits;
        let most = [pds, mrs, cqs, qps, u32::MAX, u32::MAX][kind as usize] as usize;
        // Counting is slow, so it is left out unless a test has made the limit small.
        if most < 1000 && self.faults.live(kind) >= most {
            return Err(injected(format_args!("the device has no {kind:?} left")));
        }
        Ok(())
    }

    pub fn created(&self, kind: Kind, raw: Raw, facts: Facts) -> Raw {
        self.faults.script().live.insert((self.number, kind, raw), facts);
        raw
    }
}

// SAFETY, for each block below: the caller's promises are passed on unchanged.
#[allow(unsafe_op_in_unsafe_fn)]
impl Backend for Faulty {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// A script can delay any verb.
    fn traits(&self) -> rcgate::device::DriverTraits {
        rcgate::device::DriverTraits { control_verbs_block: true, ..self.info.driver.traits() }
    }

    fn query_port(&self, port: u8) -> Result<PortInfo> {
        self.faults.call(Verb::QueryPort)?;
        let mut info = self.inner.query_port(port)?;
        self.faults.script().edit_port.as_ref().inspect(|edit| edit(&self.info.name, &mut info));
        Ok(info)
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        [self.events.as_fd()].into_iter().chain(self.inner.event_fds()).collect()
    }

    fn take_events(&self, source: usize, deliver: &mut dyn FnMut(Event)) {
        if source > 0 {
            return self.inner.take_events(source - 1, deliver);
        }
        let mut place = [0; size_of::<usize>()];
        (&self.events).read_exact(&mut place).unwrap();
        let event = self.faults.script().raised[usize::from_ne_bytes(place)];
        deliver(event);
    }

    fn open_cm(&self) -> Result<Box<dyn CmChannel>> {
        self.faults.call(Verb::Cm)?;
        Ok(Box::new(FaultyCm { inner: self.inner.open_cm()?, faults: self.faults.clone() }))
    }

    fn dc(&self) -> Result<&dyn DcBackend> {
        if !self.info.driver.traits().has_dc {
            return Err(injected(format_args!("{} is not an mlx5 device", self.info.name)));
        }
        Ok(self)
    }

    fn alloc_pd(&self) -> Result<Raw> {
        self.create(Kind::Pd)?;
        Ok(self.created(Kind::Pd, self.inner.alloc_pd()?, Facts::default()))
    }

    unsafe fn register(&self, pd: Raw, memory: Memory, options: MrOptions) -> Result<Registration> {
        self.create(Kind::Mr)?;
        let hold = self.faults.script().holds_registration.take();
        if let Some(hold) = hold {
            // The limit is only there to turn a hang into a failure.
            let _ = hold.recv_timeout(Duration::from_secs(30));
        }
        let made = self.inner.register(pd, memory, options)?;
        self.created(Kind::Mr, made.raw, Facts { qpn: None, memory: Some(memory) });
        let script = &mut *self.faults.script();
        script.registrations.push(options);
        if options.access.is_remote() { &mut script.exposed_pds } else { &mut script.private_pds }
            .insert(pd);
        Ok(made)
    }

    fn create_cq(&self, depth: u32, tag: u64) -> Result<Raw> {
        self.create(Kind::Cq)?;
        Ok(self.created(Kind::Cq, self.inner.create_cq(depth, tag)?, Facts::default()))
    }

    unsafe fn create_qp(&self, pd: Raw, cq: Raw, shape: QpShape) -> Result<(Raw, Qpn)> {
        self.create(Kind::Qp)?;
        let (raw, mut qpn) = self.inner.create_qp(pd, cq, shape)?;
        let mut script = self.faults.script();
        if script.gives_lowest_free_qpn {
            let taken: HashSet<_> = script.live.values().filter_map(|facts| facts.qpn).collect();
            qpn = (1..).map(|n| Qpn::new(n).unwrap()).find(|qpn| !taken.contains(qpn)).unwrap();
        }
        script.live.insert((self.number, Kind::Qp, raw), Facts { qpn: Some(qpn), memory: None });
        Ok((raw, qpn))
    }

    unsafe fn destroy(&self, kind: Kind, object: Raw) -> Result<()> {
        self.faults.call(Verb::Destroy(kind))?;
        // Forgotten first, since another thread may be given the same name at once.
        let facts = self.faults.script().live.remove(&(self.number, kind, object));
        assert!(facts.is_some(), "a {kind:?} was destroyed twice");
        self.inner.destroy(kind, object)
    }

    unsafe fn modify_qp(&self, qp: Raw, transition: &Transition) -> Result<()> {
        self.faults.call(Verb::Modify)?;
        let (mut transition, mut script) = (*transition, self.faults.script());
        script.transitions.push(transition);
        if let Transition::ReadyToSend { access, .. } = &mut transition {
            access.take_if(|_| script.ignores_access_changes);
        }
        let is_pairing = matches!(transition, Transition::ReadyToReceive { .. });
        if is_pairing && script.skips_pairing {
            return Ok(());
        }
        let hold = script.holds_pairing.clone().filter(|_| is_pairing);
        script.pairings_held += usize::from(hold.is_some());
        drop(script);
        if let Some(hold) = hold {
            let _ = hold.recv();
        }
        self.inner.modify_qp(qp, &transition)
    }

    unsafe fn post_send(&self, qp: Raw, work: &[SendWork<'_>]) -> Result<()> {
        self.faults.call(Verb::PostSend)?;
        self.inner.post_send(qp, work)
    }

    unsafe fn post_recv(&self, qp: Raw, work: &[RecvWork<'_>]) -> Result<()> {
        self.faults.call(Verb::PostRecv)?;
        self.inner.post_recv(qp, work)
    }

    unsafe fn poll_cq(&self, cq: Raw, out: &mut Completions) -> Result<()> {
        self.faults.call(Verb::Poll)?;
        self.inner.poll_cq(cq, out)
    }

    unsafe fn arm_cq(&self, cq: Raw) -> Result<()> {
        self.faults.call(Verb::Arm)?;
        self.inner.arm_cq(cq)
    }
}
