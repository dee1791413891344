//! Upkeep that runs on request or at a set time, and never twice at once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::{Job, Runtime, Timer, Workers};
use crate::base::Moment;

/// A worker has it, queued or running.
const TAKEN: u8 = 1;
/// It has been asked for since the work last started.
const WANTED: u8 = 2;

/// Requests that come while it is queued are served by the one run.
pub struct BackgroundJob(Arc<JobState>);

struct JobState {
    state: AtomicU8,
    work: Box<dyn Fn() -> Moment + Send + Sync>,
    timer: Timer,
    workers: Arc<Workers>,
}

struct Trigger(Weak<JobState>);

impl Wake for Trigger {
    fn wake(self: Arc<Self>) {
        JobState::trigger(self.0.clone())();
    }
}

impl BackgroundJob {
    pub(super) fn new(runtime: &Runtime, work: Box<dyn Fn() -> Moment + Send + Sync>) -> Self {
        Self(Arc::new_cyclic(|shared: &Weak<JobState>| {
            let timer = runtime.timer(JobState::trigger(shared.clone()));
            JobState { state: AtomicU8::new(0), work, timer, workers: runtime.upkeep.clone() }
        }))
    }

    /// Has it run as soon as a worker can.
    pub(crate) fn run_soon(&self) {
        self.0.request();
    }

    /// A function that has it run soon, and does not keep it alive.
    pub(crate) fn trigger(&self) -> impl Fn() + Send + Sync + use<> {
        JobState::trigger(Arc::downgrade(&self.0))
    }

    /// The same as a waker.
    pub(crate) fn waker(&self) -> Waker {
        Arc::new(Trigger(Arc::downgrade(&self.0))).into()
    }

    /// Has it run no later than `when`.
    #[inline]
    pub fn run_by(&self, when: Moment) {
        self.0.timer.fire_by(when);
    }
}

impl JobState {
    fn trigger(job: Weak<Self>) -> impl Fn() + Send + Sync {
        move || {
            if let Some(job) = job.upgrade() {
                job.request();
            }
        }
    }

    fn request(self: &Arc<Self>) {
        if self.state.swap(TAKEN | WANTED, SeqCst) == 0 {
            let shared = self.clone();
            self.workers.push(Job::new(None, move || shared.run()));
        }
    }

    fn run(self: Arc<Self>) {
        self.state.store(TAKEN, SeqCst);
        let next = catch_unwind(AssertUnwindSafe(&self.work));
        self.timer.fire_by(next.unwrap_or_else(|_| Moment::now().after(1000)));
        if self.state.swap(0, SeqCst) & WANTED != 0 {
            self.request();
        }
    }
}
