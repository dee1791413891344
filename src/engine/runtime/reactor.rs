//! The one thread that sleeps on file descriptors and timers.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;

use crossbeam::queue::SegQueue;
use hashbrown::HashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::EventFd;
use super::timer::TimerQueue;
use super::workers::join;
use crate::base::{Error, Mutex, Result, error, spawn_thread};

const EVENT_FD: u64 = 0;
const TIMER: u64 = 1;

type Job = Box<dyn FnOnce() + Send>;
type Callback = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Reactor {
    pub(super) timers: Arc<TimerQueue>,
    epoll: OwnedFd,
    event_fd: EventFd,
    jobs: SegQueue<Job>,
    /// Keys are never reused, so a late event cannot reach a newer watch.
    watches: Mutex<HashMap<u64, Callback>>,
    next_key: AtomicU64,
    stopping: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// A descriptor that is watched until this is dropped. Its callback may run once more after that.
pub(crate) struct Watch {
    reactor: Arc<Reactor>,
    /// A copy, so that the order in which the owner closes things does not matter.
    fd: OwnedFd,
    key: u64,
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Internal, "cannot watch a file descriptor: {cause}; check `ulimit -n`")
}

impl Reactor {
    pub(super) fn new() -> Result<Arc<Self>> {
        let reactor = Self {
            timers: TimerQueue::new().map_err(failure)?,
            epoll: epoll::create(CreateFlags::CLOEXEC).map_err(failure)?,
            event_fd: EventFd::new()?,
            jobs: SegQueue::new(),
            watches: Mutex::default(),
            next_key: AtomicU64::new(TIMER + 1),
            stopping: AtomicBool::new(false),
            thread: Mutex::default(),
        };
        reactor.add(reactor.event_fd.as_fd(), EVENT_FD)?;
        reactor.add(reactor.timers.fd(), TIMER)?;
        Ok(Arc::new(reactor))
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        let reactor = self.clone();
        *self.thread.lock() = Some(spawn_thread("rcgate-reactor", move || reactor.serve())?);
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.event_fd.signal();
        if let Some(thread) = self.thread.lock().take() {
            join(thread);
        }
        while self.jobs.pop().is_some() {}
    }

    pub(crate) fn run_on_reactor(&self, job: Job) {
        self.jobs.push(job);
        self.event_fd.signal();
    }

    pub(crate) fn watch(self: &Arc<Self>, fd: BorrowedFd<'_>, on_ready: Callback) -> Result<Watch> {
        let (fd, key) =
            (fd.try_clone_to_owned().map_err(failure)?, self.next_key.fetch_add(1, SeqCst));
        self.watches.lock().insert(key, on_ready);
        let watch = Watch { reactor: self.clone(), fd, key };
        self.add(watch.fd.as_fd(), key)?;
        Ok(watch)
    }

    fn add(&self, fd: BorrowedFd<'_>, key: u64) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(key), EventFlags::IN).map_err(failure)
    }

    fn serve(&self) {
        let mut room = [MaybeUninit::uninit(); 64];
        while !self.stopping.load(SeqCst) {
            // It fails only when interrupted.
            let Ok((events, _)) = epoll::wait(&self.epoll, &mut room, None) else { continue };
            for event in events {
                let _ = catch_unwind(AssertUnwindSafe(|| self.dispatch(event.data.u64())));
            }
        }
    }

    fn dispatch(&self, key: u64) {
        match key {
            EVENT_FD => {
                self.event_fd.clear();
                while let Some(job) = self.jobs.pop() {
                    job();
                }
            }
            TIMER => self.timers.fire_due(),
            _ => {
                let on_ready = self.watches.lock().get(&key).cloned();
                if let Some(on_ready) = on_ready {
                    on_ready();
                }
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = epoll::delete(&self.reactor.epoll, &self.fd);
        // Bound, so that the callback is dropped after the lock is released.
        let _callback = self.reactor.watches.lock().remove(&self.key);
    }
}
