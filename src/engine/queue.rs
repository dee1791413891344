//! Events for an event loop, behind one file descriptor.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{iter, mem, thread};

use arrayvec::ArrayVec;

use super::fabric::POLLS_BETWEEN_CLOCK_READS;
use super::runtime::EventFd;
use crate::base::{Mutex, Result};

/// Any more are left to the engine's threads, so that a wait's cost does not grow with them.
const MOST_SOURCES: usize = 8;

/// What came of polling sources that are still busy.
#[derive(Clone, Copy, Default)]
pub struct Polled {
    /// Whether there was anything to do.
    pub made_progress: bool,
    /// How long after the latest progress it is worth polling for more.
    pub spin: Duration,
}

/// Something busy whose events a waiting thread can fetch itself, with no hand-off.
pub trait Source: Send + Sync {
    /// Makes progress on the calling thread. `None` if it has fallen idle, and has gone back to the
    /// engine's threads.
    fn poll(&self) -> Option<Polled>;

    /// Has the engine's threads serve it until the next poll.
    fn rest(&self);
}

/// Where a layer sends its events. It is called with none of that layer's locks held.
pub trait Sink<T>: Send + Sync {
    /// Takes an event, with the tag that the application gave for it.
    fn deliver(&self, tag: u64, event: T);

    /// Says whether it will poll `source` from now on.
    fn attend(&self, source: Weak<dyn Source>) -> bool;
}

struct Inner<E> {
    events: VecDeque<E>,
    is_signalled: bool,
    /// The host has the descriptor, and may be asleep on it whenever it is not collecting.
    watched: bool,
    /// Threads in [`Queue::collect`].
    awake: u32,
    asleep: u32,
}

/// Events in the order they happened. Outside a wait, its descriptor is readable exactly while
/// there are some.
pub struct Queue<E> {
    inner: Mutex<Inner<E>>,
    sources: Mutex<ArrayVec<Weak<dyn Source>, MOST_SOURCES>>,
    event_fd: EventFd,
    /// On one core, a spin only delays whatever it is waiting for.
    may_spin: bool,
}

impl<E> Queue<E> {
    /// An empty one.
    pub fn new() -> Result<Self> {
        let events = VecDeque::new();
        let inner = Inner { events, is_signalled: false, watched: false, awake: 0, asleep: 0 };
        Ok(Self {
            inner: Mutex::new(inner),
            sources: Mutex::default(),
            event_fd: EventFd::new()?,
            may_spin: thread::available_parallelism().is_ok_and(|cores| cores.get() > 1),
        })
    }

    /// For the host's event loop to watch.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.update(|inner| inner.watched = true);
        self.event_fd.as_fd()
    }

    /// Adds an event. It costs a system call only if it may have to wake someone.
    pub fn push(&self, event: E) {
        self.update(|inner| inner.events.push_back(event));
    }

    /// A way in that does not keep the queue alive: once it is gone, events are dropped.
    pub fn sink<T>(self: &Arc<Self>) -> Arc<dyn Sink<T>>
    where
        E: From<(u64, T)> + Send + 'static,
    {
        Arc::new(Arc::downgrade(self))
    }

    /// Moves up to `most` events to the empty `out`, waiting for the first for up to `timeout`,
    /// or for ever if there is none.
    pub fn collect(&self, most: usize, timeout: Option<Duration>, out: &mut Vec<E>) {
        let mut take = |inner: &mut Inner<E>| {
            out.extend(iter::from_fn(|| inner.events.pop_front()).take(most));
            !out.is_empty()
        };
        let watched = self.update(|inner| {
            inner.awake += 1;
            inner.watched
        });
        let (mut polled, mut started, mut progress_at) = (Polled::default(), None, Duration::ZERO);
        for polls in 1.. {
            self.poll_sources(&mut polled);
            if self.update(&mut take) || timeout == Some(Duration::ZERO) {
                break;
            }
            if !polled.spin.is_zero() && polls % POLLS_BETWEEN_CLOCK_READS != 0 {
                continue;
            }
            let waited = started.get_or_insert_with(Instant::now).elapsed();
            if timeout.is_some_and(|timeout| waited >= timeout) {
                break;
            }
            if mem::take(&mut polled.made_progress) {
                progress_at = waited;
            }
            if waited >= progress_at + polled.spin {
                self.sleep(timeout.map(|timeout| timeout - waited));
                polled = Polled::default();
            }
        }
        if watched {
            self.rest_sources();
        }
        self.update(|inner| inner.awake -= 1);
    }

    fn sleep(&self, timeout: Option<Duration>) {
        self.rest_sources();
        let is_empty = self.update(|inner| {
            inner.asleep += u32::from(inner.events.is_empty());
            inner.events.is_empty()
        });
        if is_empty {
            self.event_fd.wait(timeout);
            self.update(|inner| inner.asleep -= 1);
        }
    }

    /// Makes a change, and brings the bell into line with it.
    #[inline]
    fn update<T>(&self, change: impl FnOnce(&mut Inner<E>) -> T) -> T {
        let inner = &mut *self.inner.lock();
        let result = change(inner);
        let is_awaited = inner.asleep > 0 || (inner.watched && inner.awake == 0);
        match (inner.is_signalled, inner.events.is_empty()) {
            (false, false) if is_awaited => self.event_fd.signal(),
            (true, true) => self.event_fd.clear(),
            _ => return result,
        }
        inner.is_signalled = !inner.is_signalled;
        result
    }

    fn poll_sources(&self, so_far: &mut Polled) {
        for source in self.sources() {
            if let Some(polled) = source.poll() {
                so_far.made_progress |= polled.made_progress;
                so_far.spin = so_far.spin.max(polled.spin * u32::from(self.may_spin));
                continue;
            }
            // Only one entry goes, since it may have asked to be attended again meanwhile.
            let (mut sources, source) = (self.sources.lock(), Arc::downgrade(&source));
            if let Some(place) = sources.iter().position(|listed| listed.ptr_eq(&source)) {
                sources.remove(place);
            }
        }
    }

    fn rest_sources(&self) {
        self.sources().iter().for_each(|source| source.rest());
    }

    /// A copy, since a source that is called may ask to be attended.
    #[inline]
    fn sources(&self) -> ArrayVec<Arc<dyn Source>, MOST_SOURCES> {
        let (mut listed, mut live) = (self.sources.lock(), ArrayVec::new());
        listed.retain(|source| source.upgrade().map(|source| live.push(source)).is_some());
        live
    }
}

impl<T, E: From<(u64, T)> + Send> Sink<T> for Weak<Queue<E>> {
    fn deliver(&self, tag: u64, event: T) {
        if let Some(queue) = self.upgrade() {
            queue.push((tag, event).into());
        }
    }

    fn attend(&self, source: Weak<dyn Source>) -> bool {
        self.upgrade().is_some_and(|queue| queue.sources.lock().try_push(source).is_ok())
    }
}
