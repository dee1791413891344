//! The shared state of one end of a link, and the one way in which it is changed.

mod ending;
mod progress;

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use progress::Attendance;

use super::connection::{Connection, End, Finished, Mail, Remains, Task};
use super::exposure::Exposures;
use super::handshake::Handshake;
use super::listener::Seat;
use super::message::Held;
use super::wire::Channel;
use super::{Call, Event, Events, LinkOptions, Message, Notice, Reach};
use crate::base::{Error, FairMutex, Moment, Mutex, MutexGuard, Result, bail, error};
use crate::engine::{Fabric, Timer};

pub enum Phase {
    Starting(Box<Handshake>),
    Running(Box<Connection>),
    Ended {
        end: End,
        /// Until a thread takes them to be destroyed.
        remains: Option<Box<Remains>>,
        has_stopped: bool,
    },
}

pub struct State {
    pub phase: Phase,
    pub mail: VecDeque<Mail>,
    /// One thread at a time delivers, so that events keep their order.
    is_delivering: bool,
    attendance: Attendance,
    seat: Option<Seat>,
}

pub struct Driver {
    pub state: FairMutex<State>,
    /// Held while queue pairs are being made, paired or destroyed.
    verbs: Mutex<()>,
    pub exposures: Exposures,
    /// Known once the queue pairs are paired.
    pub reach: OnceLock<Reach>,
    pub options: LinkOptions,
    pub fabric: Arc<Fabric>,
    pub timer: Timer,
    events: Events,
    pub tag: u64,
    /// The application's thread is polling, so completion events can be ignored.
    is_attended: AtomicBool,
    /// It is among its queue's sources.
    is_listed: AtomicBool,
    waker: Waker,
    this: Weak<Self>,
}

pub type Locked<'a> = MutexGuard<'a, State>;

impl Driver {
    pub fn new(
        fabric: &Arc<Fabric>,
        options: LinkOptions,
        events: Events,
        tag: u64,
        seat: Option<Seat>,
    ) -> Arc<Self> {
        let deadline = Moment::now().after(options.connect_timeout_ms.into());
        let state = State {
            phase: Phase::Starting(Box::new(Handshake::new(deadline))),
            mail: VecDeque::new(),
            is_delivering: false,
            attendance: Attendance::default(),
            seat,
        };
        let driver = Arc::new_cyclic(|this: &Weak<Self>| Self {
            state: FairMutex::new(state),
            verbs: Mutex::default(),
            exposures: Exposures::default(),
            reach: OnceLock::new(),
            options,
            fabric: fabric.clone(),
            timer: fabric.runtime.timer(Self::ticker(this.clone())),
            events,
            tag,
            is_attended: AtomicBool::new(false),
            is_listed: AtomicBool::new(false),
            waker: progress::waker(this.clone()),
            this: this.clone(),
        });
        driver.timer.fire_by(deadline);
        driver
    }

    /// Changes an open link, and posts what the change queued.
    pub fn with<T>(&self, change: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let connection = state.phase.open()?;
        let result = change(connection);
        let step = connection.flush_or_gather();
        state.attendance.was_active = true;
        self.conclude(state, step);
        result
    }

    /// Starts a task, which stays in `task` if it is refused: dropping it may take our lock.
    pub fn start(&self, task: &mut Option<Box<Task>>) -> Result<()> {
        self.with(|connection| {
            task.iter().try_for_each(|task| connection.check(task))?;
            task.take().into_iter().for_each(|task| connection.start(task));
            Ok(())
        })
    }

    /// What a plan must keep to.
    pub fn reach(&self) -> Result<&Reach> {
        self.reach
            .get()
            .ok_or_else(|| self.state.lock().phase.open().err().unwrap_or_else(not_open))
    }

    /// Delivers `mail` after all that is waiting.
    pub fn post(&self, mail: Mail) {
        let mut state = self.state.lock();
        state.mail.push_back(mail);
        self.deliver(state);
    }

    /// Follows every step that is taken under the lock: ends the link if it is over, sets the
    /// alarm, and delivers the mail.
    pub fn conclude(&self, mut state: Locked<'_>, step: Result<()>) {
        let State { phase, mail, .. } = &mut *state;
        let end = match phase {
            Phase::Starting(_) => step.err().map(Err),
            Phase::Running(connection) => {
                match mail.is_empty() {
                    true => mem::swap(mail, &mut connection.mail),
                    false => mail.append(&mut connection.mail),
                }
                self.timer.fire_by(connection.next_tick());
                connection.verdict(step)
            }
            Phase::Ended { .. } => None,
        };
        if end.is_some_and(|end| state.end(end)) {
            self.run(Self::dismantle);
        }
        self.deliver(state);
    }

    /// Has a worker call `job`, which may block.
    pub fn run(&self, job: impl FnOnce(&Self) + Send + 'static) {
        if let Some(driver) = self.this.upgrade() {
            self.fabric.runtime.run(move || job(&driver));
        }
    }

    /// Runs control verbs on the link's queue pairs, in turn with any other thread that does.
    pub fn with_verbs<T>(&self, job: impl FnOnce() -> T) -> T {
        let verbs = self.verbs.lock();
        let result = job();
        drop(verbs);
        self.deliver(self.state.lock());
        result
    }

    /// A callback for the reactor, which does whatever is due.
    pub fn ticker(this: Weak<Self>) -> impl Fn() + Send + Sync + 'static {
        move || this.upgrade().iter().for_each(|driver| driver.tick())
    }

    pub fn weak(&self) -> Weak<Self> {
        self.this.clone()
    }

    fn deliver(&self, mut state: Locked<'_>) {
        // Whoever holds `verbs` delivers once it has let go.
        if !state.mail.is_empty() && !state.is_delivering && !self.verbs.is_locked() {
            state.attendance.was_active = true;
            state.is_delivering = true;
            while let Some(mail) = state.mail.pop_front() {
                MutexGuard::unlocked(&mut state, || self.hand_over(mail));
            }
            state.is_delivering = false;
        }
        let wants_listing = state.attendance.was_active && !self.is_listed.load(SeqCst);
        drop(state);
        if wants_listing && !self.is_listed.swap(true, SeqCst) && !self.events.attend(self.weak()) {
            self.is_listed.store(false, SeqCst);
        }
    }

    fn hand_over(&self, mail: Mail) {
        let hold = |arrival| Held::new(self.this.upgrade().expect("our caller holds it"), arrival);
        let service = self.options.service.as_deref();
        let event = match mail {
            Mail::Event(event) => event,
            Mail::Arrived(arrival) => match arrival.envelope.channel {
                Channel::Id(_) => Event::Message(Message::new(hold(arrival))),
                Channel::Notices => Event::Landed(Notice::new(hold(arrival))),
                Channel::Calls => {
                    let call = Call::new(hold(arrival));
                    return service.into_iter().zip([call]).for_each(|(it, call)| it.answer(call));
                }
            },
            Mail::Abandoned(call) => return service.iter().for_each(|it| it.abandon(call)),
            Mail::Finished(Finished { tag, then, mut outcome, reply }) => {
                outcome.reply = reply.map(hold).map(Message::new);
                return match then {
                    Some(then) => then(outcome),
                    None => self.events.deliver(tag, Event::Done(outcome)),
                };
            }
        };
        self.events.deliver(self.tag, event);
    }
}

impl Phase {
    pub fn open(&mut self) -> Result<&mut Connection> {
        match self {
            Self::Running(connection) if connection.is_open() => Ok(connection),
            Self::Starting(_) | Self::Running(_) => Err(not_open()),
            Self::Ended { end: Ok(()), .. } => bail!(Stale, "the link has closed"),
            Self::Ended { end: Err(cause), .. } => bail!(Stale, "the link has ended: {cause}"),
        }
    }
}

fn not_open() -> Error {
    error!(State, "the link is not open yet")
}
