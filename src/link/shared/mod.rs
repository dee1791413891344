//! A connection and its transport under one lock, and the one way in which they are changed.

mod delivery;
mod ending;
mod path_jobs;
mod polling;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use path_jobs::StopGuard;
use polling::Polling;

use super::exposure::Exposures;
use super::handshake::Handshake;
use super::listener::Permit;
use super::proto::{Connection, ConnectionEvent, IncomingMessage, PendingOp};
use super::transport::{Paths, Transport};
use super::{EventSink, LinkOptions, Outgoing, PlanScope};
use crate::base::{FairMutex, Moment, Mutex, MutexGuard, Result, RwLock, bail};
use crate::engine::{Fabric, Timer};

/// Below this many posts awaiting acknowledgement, new work is posted at once. Above it, work
/// gathers until one completes, so that a burst shares its packets and its doorbells.
const PROMPT_POSTS: usize = 4;
const MAX_GATHERED: u32 = 32;

pub(super) struct State {
    pub connection: Connection,
    /// Until the queue pairs are paired.
    pub handshake: Option<Box<Handshake>>,
    /// From then until they are destroyed.
    pub transport: Option<Box<Transport>>,
    /// In its place, if the link has several paths.
    pub paths: Option<Box<Paths>>,
    /// For those whose queue pairs are being destroyed.
    stopping_paths: Vec<Weak<StopGuard>>,
    /// The application's calls since work was last posted.
    gathered: u32,
    /// One thread at a time delivers, so that events keep their order.
    is_delivering: bool,
    /// Empty, and kept to save an allocation.
    spare_events: VecDeque<ConnectionEvent>,
    was_dismantled: bool,
    polling: Polling,
    permit: Option<Permit>,
}

pub(crate) struct LinkShared {
    pub state: FairMutex<State>,
    /// Held while queue pairs are being made, paired or destroyed.
    verbs: Mutex<()>,
    /// Read by each job on a path, so that the end of the link can wait for them all.
    path_verbs: RwLock<()>,
    /// Its own, or its group's.
    pub exposures: Arc<Exposures>,
    /// Known once the queue pairs are paired.
    pub scope: OnceLock<PlanScope>,
    pub options: LinkOptions,
    pub fabric: Arc<Fabric>,
    pub timer: Timer,
    pub events: EventSink,
    pub tag: u64,
    /// The application's thread is polling, so completion events can be ignored.
    is_polled: AtomicBool,
    /// It is among its queue's sources.
    is_source: AtomicBool,
    waker: Waker,
    this: Weak<Self>,
}

pub(crate) type Locked<'a> = MutexGuard<'a, State>;

/// Holds back a link's last event until it is dropped.
pub(crate) struct EventReservation<'a>(&'a LinkShared);

impl Drop for EventReservation<'_> {
    fn drop(&mut self) {
        self.0.with(|connection, _| connection.unreserve_event());
    }
}

impl State {
    /// Posts all that the connection has.
    #[inline]
    fn transmit(&mut self, now: Moment) {
        self.gathered = 0;
        if let Some(transport) = &mut self.transport
            && let Err(error) = transport.transmit(&mut self.connection, now)
        {
            self.connection.handle_failure(error);
        }
        if let Some(paths) = &mut self.paths {
            paths.transmit(&mut self.connection, now);
        }
    }

    /// How many posts await acknowledgement where packets go.
    #[inline]
    fn signals(&self) -> usize {
        match (&self.transport, &self.paths) {
            (Some(transport), _) => transport.signals(),
            (None, paths) => paths.as_ref().map_or(0, |paths| paths.signals()),
        }
    }

    #[inline]
    fn poll_timeout(&self) -> Moment {
        let paths = self.paths.as_ref().filter(|_| !self.connection.has_ended());
        let probe_at = paths.map_or(Moment::NEVER, |paths| paths.multipath.poll_timeout());
        probe_at.min(self.connection.poll_timeout())
    }
}

impl LinkShared {
    pub(super) fn new(
        fabric: &Arc<Fabric>,
        options: LinkOptions,
        events: EventSink,
        tag: u64,
        permit: Option<Permit>,
    ) -> Arc<Self> {
        let connection = Connection::new(Moment::now(), &options);
        let state = State {
            connection,
            handshake: Some(Box::default()),
            transport: None,
            paths: None,
            stopping_paths: Vec::new(),
            gathered: 0,
            is_delivering: false,
            spare_events: VecDeque::new(),
            was_dismantled: false,
            polling: Polling::default(),
            permit,
        };
        let link = Arc::new_cyclic(|this: &Weak<Self>| Self {
            state: FairMutex::new(state),
            verbs: Mutex::default(),
            path_verbs: RwLock::default(),
            exposures: options.group.as_ref().map(|it| it.exposures.clone()).unwrap_or_default(),
            scope: OnceLock::new(),
            options,
            fabric: fabric.clone(),
            timer: fabric.runtime.timer(Self::ticker(this.clone())),
            events,
            tag,
            is_polled: AtomicBool::new(false),
            is_source: AtomicBool::new(false),
            waker: polling::waker(this.clone()),
            this: this.clone(),
        });
        if let Some(group) = &link.options.group {
            group.add(&link);
        }
        link
    }

    /// Starts the connect timer, and has a worker take the first step. No event comes before this.
    pub(super) fn start_opening(&self, first_step: impl FnOnce(&Self) + Send + 'static) {
        self.timer.fire_by(self.state.lock().poll_timeout());
        self.run(first_step);
    }

    /// Makes a call on the connection, with the time, and does what follows from it.
    #[inline]
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Connection, Moment) -> T) -> T {
        let (mut state, now) = (self.state.lock(), Moment::now());
        let result = call(&mut state.connection, now);
        self.finish_call(state, now);
        result
    }

    /// Most releases leave nothing to send, and so cost no more than the lock.
    #[inline]
    pub(super) fn release(&self, message: &IncomingMessage) {
        let mut state = self.state.lock();
        state.connection.release(message);
        if state.connection.packet_is_due() {
            self.finish_call(state, Moment::now());
        }
    }

    #[inline]
    fn finish_call(&self, mut state: Locked<'_>, now: Moment) {
        state.gathered += 1;
        state.polling.was_active = true;
        let is_behind = state.signals() >= PROMPT_POSTS;
        if !is_behind || state.gathered >= MAX_GATHERED {
            state.transmit(now);
        }
        self.finish_step(state);
    }

    #[inline]
    pub(super) fn start(&self, op: Box<PendingOp>) -> Result<()> {
        // A refused operation is dropped here, with the lock released.
        self.with(|connection, now| connection.start(now, op)).map_err(|refused| refused.0)
    }

    /// Finds where the NIC has a message's data, unless the CPU is sure to copy it all.
    #[inline]
    pub(super) fn locate(&self, message: &mut Outgoing<'_>) -> Result<()> {
        if !message.is_eager() || !message.data.are_on_host() {
            message.data.locate(self.scope()?)?;
        }
        Ok(())
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.state.lock().connection.check_open()
    }

    /// What a plan must keep to.
    #[inline]
    pub(super) fn scope(&self) -> Result<&PlanScope> {
        if let Some(scope) = self.scope.get() {
            return Ok(scope);
        }
        self.check_open()?;
        bail!(State, "the link is not open yet")
    }

    pub(super) fn reserve_event(&self) -> Result<EventReservation<'_>> {
        self.state.lock().connection.reserve_event().map(|()| EventReservation(self))
    }

    /// Follows every step that is taken under the lock: ends the link if it is over, sets the
    /// timer, and delivers the events.
    #[inline]
    pub(crate) fn finish_step(&self, mut state: Locked<'_>) {
        if state.connection.poll_ended() {
            state.transmit(Moment::now());
            self.run(Self::dismantle);
        }
        while let Some((index, job)) = state.paths.as_mut().and_then(|it| it.multipath.poll_job()) {
            self.start_path_job(index, job);
        }
        self.timer.fire_by(state.poll_timeout());
        self.deliver(state);
    }

    /// Has a worker call `job`, which may block.
    pub(super) fn run(&self, job: impl FnOnce(&Self) + Send + 'static) {
        if let Some(link) = self.this.upgrade() {
            self.fabric.runtime.run(move || job(&link));
        }
    }

    /// Runs control verbs on the link's queue pairs, in turn with any other thread that does.
    pub(crate) fn with_verbs<T>(&self, job: impl FnOnce() -> T) -> T {
        let verbs = self.verbs.lock();
        let result = job();
        drop(verbs);
        self.deliver(self.state.lock());
        result
    }

    /// A callback for the reactor, which does whatever is due.
    pub(crate) fn ticker(this: Weak<Self>) -> impl Fn() + Send + Sync + 'static {
        move || {
            if let Some(link) = this.upgrade() {
                link.tick();
            }
        }
    }

    pub(crate) fn weak(&self) -> Weak<Self> {
        self.this.clone()
    }
}
