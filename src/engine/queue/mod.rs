//! Events for an event loop, behind one file descriptor.

mod absence;
mod sink;
mod time_limit;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{mem, thread};

use absence::Absences;
use arrayvec::ArrayVec;
pub use sink::Sink;
use time_limit::TimeLimit;

use super::Spinner;
use super::runtime::EventFd;
use crate::base::{Mutex, Result};

/// Any more are left to the engine's threads, so that a wait's cost does not grow with them.
const MAX_SOURCES: usize = 8;

/// Something busy whose events a waiting thread can fetch itself, with no hand-off.
pub trait Source: Send + Sync {
    /// Makes progress on the calling thread, and says whether there was anything to do. `None` if
    /// it has fallen idle, and has gone back to the engine's threads.
    fn poll(&self) -> Option<bool>;

    /// How long it is worth polling with no progress.
    fn spinner(&self) -> Spinner;

    /// Has the engine's threads serve it until the next poll.
    fn rearm(&self);
}

type Marker = Box<dyn FnOnce() + Send>;

enum Entry<E> {
    Event(E),
    /// Runs at the start of the first wait that has no earlier event to give.
    Marker(Marker),
}

/// What came of one look for events.
#[derive(PartialEq)]
enum Polled {
    Progress,
    Done,
}

struct Inner<E> {
    entries: VecDeque<Entry<E>>,
    is_woken: bool,
    is_signalled: bool,
    /// The host has the descriptor, and may be asleep on it whenever it is not collecting.
    is_watched: bool,
    /// Threads in [`Queue::collect`].
    collecting: u32,
    asleep: u32,
    absences: Absences,
}

impl<E> Inner<E> {
    fn is_ready(&self) -> bool {
        !self.entries.is_empty() || self.is_woken
    }
}

/// Events in the order they happened. Outside a wait, its descriptor is readable exactly while a
/// wait would return at once.
pub struct Queue<E> {
    inner: Mutex<Inner<E>>,
    sources: Mutex<ArrayVec<Weak<dyn Source>, MAX_SOURCES>>,
    event_fd: EventFd,
}

impl<E> Queue<E> {
    /// An empty one.
    pub fn new() -> Result<Self> {
        let inner = Inner {
            entries: VecDeque::new(),
            is_woken: false,
            is_signalled: false,
            is_watched: false,
            collecting: 0,
            asleep: 0,
            absences: Absences::default(),
        };
        Ok(Self { inner: Mutex::new(inner), sources: Mutex::default(), event_fd: EventFd::new()? })
    }

    /// For the host's event loop to watch.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.update(|inner| inner.is_watched = true);
        self.event_fd.as_fd()
    }

    /// Adds an event. It costs a system call only if it may have to wake someone.
    pub fn push(&self, event: E) {
        self.update(|inner| inner.entries.push_back(Entry::Event(event)));
    }

    /// Whether nothing waits to be collected.
    pub fn is_empty(&self) -> bool {
        self.inner.lock().entries.is_empty()
    }

    /// Ends the present wait, or else the next, even with no event.
    pub fn wake(&self) {
        self.update(|inner| inner.is_woken = true);
    }

    /// Moves up to `max` events to the empty `out`, waiting for the first for up to `timeout`,
    /// or for ever if there is none.
    pub fn collect(&self, max: usize, timeout: Option<Duration>, out: &mut Vec<E>) {
        self.update(|inner| {
            inner.collecting += 1;
            inner.absences.enter();
        });
        if self.poll(max, out) != Some(Polled::Done) {
            self.wait(TimeLimit::after(timeout), max, out);
        }
        self.leave(timeout == Some(Duration::ZERO), !out.is_empty());
    }

    fn wait(&self, limit: TimeLimit, max: usize, out: &mut Vec<E>) {
        while let left = limit.left()
            && !left.is_zero()
        {
            // With no room for another source, the next event may need the reactor to have a core.
            let is_crowded = self.sources.lock().is_full();
            let poll = || {
                let polled = self.poll(max, out);
                if polled.is_none() && is_crowded {
                    thread::yield_now();
                }
                polled
            };
            let polled = self.spinner().at_most(left).poll(poll).or_else(|| {
                self.sleep(limit.left());
                self.poll(max, out)
            });
            if polled == Some(Polled::Done) {
                return;
            }
        }
    }

    #[inline]
    fn poll(&self, max: usize, out: &mut Vec<E>) -> Option<Polled> {
        let made_progress = self.poll_sources();
        if self.take(max, out) {
            Some(Polled::Done)
        } else {
            made_progress.then_some(Polled::Progress)
        }
    }

    /// Says whether the wait is over.
    #[inline]
    fn take(&self, max: usize, out: &mut Vec<E>) -> bool {
        let mut inner = self.inner.lock();
        while out.len() < max {
            match inner.entries.pop_front() {
                None => break,
                Some(Entry::Event(event)) => out.push(event),
                Some(Entry::Marker(job)) if out.is_empty() => {
                    drop(inner);
                    job();
                    inner = self.inner.lock();
                }
                Some(marker) => {
                    inner.entries.push_front(marker);
                    // An edge-triggered loop takes a short batch for the last, and needs a new
                    // edge.
                    if mem::take(&mut inner.is_signalled) {
                        self.event_fd.clear();
                    }
                    break;
                }
            }
        }
        let is_over = mem::take(&mut inner.is_woken) || !out.is_empty();
        self.update_fd(&mut inner);
        is_over
    }

    fn sleep(&self, timeout: Duration) {
        self.rearm_sources();
        let may_sleep = self.update(|inner| {
            inner.asleep += u32::from(!inner.is_ready());
            !inner.is_ready()
        });
        if may_sleep {
            self.event_fd.wait(Some(timeout));
            self.update(|inner| inner.asleep -= 1);
        }
    }

    /// Sources stay unarmed only for a thread that will soon poll them again.
    fn leave(&self, was_poll: bool, has_events: bool) {
        let mut inner = self.inner.lock();
        if inner.absences.leave(was_poll, has_events) || inner.is_watched {
            drop(inner);
            self.rearm_sources();
            inner = self.inner.lock();
        }
        inner.collecting -= 1;
        self.update_fd(&mut inner);
    }

    #[inline]
    fn update<T>(&self, change: impl FnOnce(&mut Inner<E>) -> T) -> T {
        let inner = &mut *self.inner.lock();
        let result = change(inner);
        self.update_fd(inner);
        result
    }

    #[inline]
    fn update_fd(&self, inner: &mut Inner<E>) {
        let is_awaited = inner.asleep > 0 || (inner.is_watched && inner.collecting == 0);
        match (inner.is_signalled, inner.is_ready()) {
            (false, true) if is_awaited => self.event_fd.signal(),
            (true, false) => self.event_fd.clear(),
            _ => return,
        }
        inner.is_signalled = !inner.is_signalled;
    }

    fn poll_sources(&self) -> bool {
        let mut made_progress = false;
        for source in self.sources() {
            if let Some(did_work) = source.poll() {
                made_progress |= did_work;
                continue;
            }
            // Only one entry goes, since it may have been added again meanwhile.
            let (mut sources, source) = (self.sources.lock(), Arc::downgrade(&source));
            if let Some(place) = sources.iter().position(|listed| listed.ptr_eq(&source)) {
                sources.remove(place);
            }
        }
        made_progress
    }

    fn spinner(&self) -> Spinner {
        self.sources().iter().map(|source| source.spinner()).max().unwrap_or_default()
    }

    fn rearm_sources(&self) {
        self.sources().iter().for_each(|source| source.rearm());
    }

    /// A copy, since a source that is called may add itself.
    #[inline]
    fn sources(&self) -> ArrayVec<Arc<dyn Source>, MAX_SOURCES> {
        let (mut listed, mut live) = (self.sources.lock(), ArrayVec::new());
        listed.retain(|source| source.upgrade().map(|source| live.push(source)).is_some());
        live
    }
}
