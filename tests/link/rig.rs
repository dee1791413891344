//! Two ends of a link in one process, each on a device that a test can script.
#![allow(dead_code, reason = "the tests of blocks use a part of it")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rcgate::base::{Error, LogLine, Mutex, Result, Status};
use rcgate::device::{Kind, WorkStatus};
use rcgate::engine::{Engine, Queue};
use rcgate::link::*;
use rcgate::memory::{Area, Range, Region};

use crate::support::faulty::Faults;
use crate::support::rig::{config, region};
use crate::support::{client_device, eventually, pattern, refused, server_device};

/// A device and a queue.
pub struct Host {
    pub queue: Arc<Queue<(u64, Event)>>,
    pub engine: Arc<Engine>,
    pub faults: Faults,
}

/// One end of a link, which is dropped before its host.
pub struct End {
    pub link: Link,
    pub host: Host,
}

pub fn exposing() -> LinkOptions {
    LinkOptions { exposes: true, ..LinkOptions::default() }
}

pub fn within(timeout_ms: u64, tag: u64) -> OpOptions {
    OpOptions { tag, timeout_ms }
}

pub fn range(region: &Arc<Region>, offset: usize, len: usize) -> Range {
    Range::new(region, offset as u64, len as u64).unwrap()
}

pub fn whole(region: &Arc<Region>) -> Range {
    range(region, 0, region.area().size())
}

pub fn contents(area: &Area, offset: usize, len: usize) -> Vec<u8> {
    area.with_copy(offset, len, <[u8]>::to_vec).unwrap()
}

pub fn owned(id: u16, bytes: Vec<u8>, mode: Mode) -> Outgoing<'static> {
    Outgoing { id, data: Buffer::Owned(bytes).into(), mode, ..Outgoing::default() }
}

/// Shows `parse` every prefix of `valid`, and many copies with a byte changed.
pub fn mangle(valid: &[u8], parse: impl Fn(&[u8]) -> bool, prefixes_are_valid: bool) {
    assert!(prefixes_are_valid || (0..valid.len()).all(|len| !parse(&valid[..len])));
    let mut random = fastrand::Rng::with_seed(1);
    let survivors = (0..2000).filter(|_| {
        let mut bytes = valid.to_vec();
        bytes[random.usize(..valid.len())] ^= random.u8(1..);
        parse(&bytes)
    });
    assert!(survivors.count() < 2000);
}

/// Wraps a sweep's rule, to learn when it first fails a call.
pub fn note_failures(faults: &Faults) -> Arc<AtomicBool> {
    let (has_failed, mut rule) =
        (Arc::<AtomicBool>::default(), faults.script().fails.take().unwrap());
    let noted = has_failed.clone();
    faults.fail(move |verb| {
        let fails = rule(verb);
        noted.fetch_or(fails, SeqCst);
        fails
    });
    has_failed
}

/// Waits for an event, but only briefly once a call has failed, since none may come.
pub fn next_unless_failed<E>(queue: &Queue<E>, has_failed: &AtomicBool) -> Option<E> {
    let mut events = Vec::new();
    eventually("an event comes", || {
        queue.collect(1, Some(Duration::from_millis(5)), &mut events);
        !events.is_empty() || has_failed.load(SeqCst)
    });
    events.pop()
}

impl Host {
    pub fn open(device: &str, settings: &[(&str, &str)], faults: Faults) -> Self {
        let quick = [("pool_warm", "0")];
        let engine = faults.open(config(device, &[&quick, settings].concat())).unwrap();
        engine.runtime.logger.set_sink(Some(Arc::new(|_| ())));
        Self { queue: Arc::new(Queue::new().unwrap()), engine, faults }
    }

    /// A client and a server, of which one is scripted by `faults`.
    pub fn pair_with_faults(faults: &Faults, at_client: bool) -> (Self, Self) {
        if at_client {
            (Self::open(&client_device(), &[], faults.clone()), Self::server())
        } else {
            (Self::client(), Self::open(&server_device(), &[], faults.clone()))
        }
    }

    pub fn server() -> Self {
        Self::open(&server_device(), &[], Faults::default())
    }

    pub fn client() -> Self {
        Self::open(&client_device(), &[], Faults::default())
    }

    pub fn capture_log(&self) -> Arc<Mutex<Vec<String>>> {
        let lines = Arc::<Mutex<Vec<_>>>::default();
        let logged = lines.clone();
        let sink = move |line: &LogLine<'_>| logged.lock().push(line.message.to_string());
        self.engine.runtime.logger.set_sink(Some(Arc::new(sink)));
        lines
    }

    pub fn listen(&self, options: ListenerOptions) -> (Listener, String) {
        let listener =
            Listener::new(&self.engine, Some("0"), options, self.queue.sink(), 0).unwrap();
        let address = listener.address().unwrap().to_string();
        (listener, address)
    }

    pub fn connect(&self, address: Option<&str>, options: LinkOptions) -> Link {
        Link::connect(&self.engine, address, options, self.queue.sink(), 1).unwrap()
    }

    pub fn accept(&self, options: LinkOptions) -> Link {
        self.applicant().accept(options, self.queue.sink(), 2).unwrap()
    }

    pub fn region(&self, size: usize) -> Arc<Region> {
        region(&self.engine, size).unwrap()
    }

    /// A region that starts with `pattern(size, seed)`.
    pub fn filled(&self, size: usize, seed: u64) -> Arc<Region> {
        let region = self.region(size);
        region.area().write(0, &pattern(size, seed)).unwrap();
        region
    }

    pub fn try_next(&self, timeout: Duration) -> Option<(u64, Event)> {
        let mut events = Vec::new();
        self.queue.collect(1, Some(timeout), &mut events);
        events.pop()
    }

    /// The limit is only there to turn a hang into a failure.
    #[track_caller]
    pub fn next(&self) -> (u64, Event) {
        self.try_next(Duration::from_secs(30)).expect("no event came")
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        let event = self.try_next(Duration::from_millis(60));
        event.inspect(|(_, event)| unexpected("nothing", event));
    }

    #[track_caller]
    pub fn applicant(&self) -> Applicant {
        match self.next().1 {
            Event::Applicant(applicant) => applicant,
            other => unexpected("an applicant", &other),
        }
    }

    #[track_caller]
    pub fn greeting(&self) -> Vec<u8> {
        match self.next().1 {
            Event::Greeting(bytes) => bytes,
            other => unexpected("a greeting", &other),
        }
    }

    #[track_caller]
    pub fn opened(&self) -> Terms {
        match self.next().1 {
            Event::Opened(terms) => terms,
            other => unexpected("the opening", &other),
        }
    }

    #[track_caller]
    pub fn closed(&self) -> Result<()> {
        match self.next().1 {
            Event::Closed(end) => end,
            other => unexpected("the end", &other),
        }
    }

    #[track_caller]
    pub fn message(&self) -> Message {
        match self.next().1 {
            Event::Message(message) => message,
            other => unexpected("a message", &other),
        }
    }

    #[track_caller]
    pub fn outcome(&self, tag: u64) -> Outcome {
        match self.next() {
            (done, Event::Done(outcome)) if done == tag => outcome,
            (other, Event::Done(_)) => panic!("operation {other} completed, not {tag}"),
            (_, other) => unexpected("a completion", &other),
        }
    }

    #[track_caller]
    pub fn done(&self, tag: u64) -> Outcome {
        let outcome = self.outcome(tag);
        assert_eq!(outcome.failure, None);
        outcome
    }

    #[track_caller]
    pub fn failed(&self, tag: u64) -> Result<()> {
        Err::<(), Error>(self.outcome(tag).failure.expect("it should have failed").error)
    }

    /// The peer's device must refuse the operation. That also fails the peer's queue pair, and on
    /// verbs its word that the link has ended can overtake the refusal.
    #[track_caller]
    pub fn assert_refused_by_the_peers_device(&self, tag: u64) {
        let Failure { error, work_status } = self.outcome(tag).failure.expect("it should fail");
        let is_overtaken = work_status != WorkStatus::REMOTE_ACCESS && server_device() != "soft";
        let naming = if is_overtaken { "the peer ended the link" } else { "REM_ACCESS_ERR" };
        refused(Err::<(), _>(error), Status::Wire, naming);
    }

    /// Waits until the device holds only its shared domain and this many regions.
    #[track_caller]
    pub fn assert_bare(&self, regions: usize) {
        let live = || [Kind::Pd, Kind::Mr, Kind::Cq, Kind::Qp].map(|kind| self.faults.live(kind));
        eventually("the link's objects go", || live() == [1, regions, 0, 0]);
    }
}

#[track_caller]
fn unexpected(wanted: &str, event: &Event) -> ! {
    let came = match event {
        Event::Applicant(_) => "an applicant".into(),
        Event::Greeting(_) => "a greeting".into(),
        Event::Opened(_) => "the opening".into(),
        Event::Closed(end) => format!("the end, {end:?}"),
        Event::Done(outcome) => format!("a {:?}, {:?}", outcome.operation, outcome.failure),
        Event::Landed(_) => "a notice".into(),
        Event::Message(message) => format!("message {}", message.id()),
    };
    panic!("waited for {wanted}, and got {came}")
}

impl std::ops::Deref for End {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// Opens a link, and gives the end that connected, then the end that accepted.
pub fn join(hosts: (&Host, &Host), options: (LinkOptions, LinkOptions)) -> (Link, Link) {
    let (_listener, address) = hosts.1.listen(ListenerOptions::default());
    let links = (hosts.0.connect(Some(&address), options.0), hosts.1.accept(options.1));
    hosts.0.opened();
    hosts.1.opened();
    links
}

pub fn pair_with(near: LinkOptions, far: LinkOptions) -> (End, End) {
    let hosts = (Host::client(), Host::server());
    let links = join((&hosts.0, &hosts.1), (near, far));
    (End { link: links.0, host: hosts.0 }, End { link: links.1, host: hosts.1 })
}

pub fn pair() -> (End, End) {
    pair_with(exposing(), exposing())
}

/// Each peer writes its own part of a pool, by one descriptor, and then leaves.
pub fn sixteen_peers_share_one_registration(near: &Host, far: &Host) {
    const PART: usize = 4096;
    let (group, pool) = (Group::new(&far.engine).unwrap(), far.region(16 * PART));
    let mut relayed = Vec::new();
    group.expose(&pool, Rights::Write).unwrap().encode(&mut relayed);
    let member = LinkOptions { group: Some(group.membership()), ..LinkOptions::default() };
    let links = (0..16).map(|_| join((near, far), (LinkOptions::default(), member.clone())));
    let source = near.filled(16 * PART, 3);
    for (index, (link, _accepted)) in Vec::from_iter(links).into_iter().enumerate() {
        let (remote, local) =
            (&link.import(&relayed).unwrap(), &[range(&source, index * PART, PART)]);
        link.write(&[Transfer { local, remote, offset: (index * PART) as u64 }], None, 1.into())
            .unwrap();
        near.done(1);
        link.close(30_000).unwrap();
        assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
    }
    assert!(contents(pool.area(), 0, 16 * PART) == pattern(16 * PART, 3));
    let exposures =
        far.faults.script().registrations.iter().filter(|it| it.access.remote_write).count();
    assert_eq!(exposures, 1);
}

pub fn await_paths(ends: [&Link; 2], count: u64) {
    eventually("the paths are open", || ends.iter().all(|end| end.stats().paths_open == count));
}

/// Software devices, each on a /16 of its own.
pub fn on_rails(devices: &str, settings: &[(&str, &str)]) -> Host {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(|_, port| port.gids[0].network_bits = 96 + 16));
    Host::open(devices, settings, faults)
}

pub fn two_rails() -> (Host, Host) {
    (
        on_rails("soft@127.1.0.1, soft@127.2.0.1", &[]),
        on_rails("soft@127.1.0.2, soft@127.2.0.2", &[]),
    )
}
