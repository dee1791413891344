//! Threads for work that may block, started as they are needed.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use hashbrown::HashMap;

use super::Timer;
use super::timer::TimerQueue;
use crate::base::{Condvar, Moment, Mutex, MutexGuard, Principal, Result, spawn_thread};
use crate::memory::{Holdings, Share, Tenant};

/// A queue that moves more slowly than this has workers that are blocked, not busy.
const JOBS_IN_A_MILLISECOND: usize = 8;

pub(super) struct Job {
    /// Who is charged for the thread while it runs.
    pub tenant: Option<Tenant>,
    /// It is dropped if its tenant holds its share of the threads.
    pub is_optional: bool,
    pub run: Box<dyn FnOnce() + Send>,
}

impl Job {
    pub(super) fn new(tenant: Option<Tenant>, run: impl FnOnce() + Send + 'static) -> Self {
        Self { tenant, is_optional: false, run: Box::new(run) }
    }
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Jobs that wait for one of their principal's running jobs to end.
    deferred: HashMap<Principal, VecDeque<Job>>,
    running: u64,
    running_by_principal: Holdings,
    threads: Vec<JoinHandle<()>>,
    asleep: usize,
    /// A thread is on its way to the queue, and will call the next if it leaves jobs behind. So a
    /// burst costs its submitter one wake-up.
    is_waking: bool,
    stopping: bool,
    /// Jobs started since the queue's pace was last checked.
    started: usize,
    pace_watched: bool,
}

impl State {
    /// A principal with no job running may always have a thread, so a deferred job is never left
    /// with nothing to wait for.
    fn is_within_share(&self, tenant: &Tenant, max_threads: usize) -> bool {
        let held = self.running_by_principal.of(&tenant.principal);
        let share = Share::of(tenant, max_threads as u64, tenant.max_open);
        held == 0 || share.check(self.running, held, 1).is_ok()
    }

    fn note_start(&mut self, principal: Option<Principal>) {
        self.started += 1;
        self.running += 1;
        if let Some(principal) = principal {
            self.running_by_principal.add(principal, 1);
        }
    }

    fn note_end(&mut self, principal: Option<Principal>) {
        self.running -= 1;
        let Some(principal) = principal else { return };
        self.running_by_principal.remove(principal, 1);
        self.deferred.entry(principal).and_replace_entry_with(|_, mut deferred| {
            self.jobs.extend(deferred.pop_front());
            (!deferred.is_empty()).then_some(deferred)
        });
    }
}

pub(crate) struct Workers {
    name: &'static str,
    /// Up to this many are woken as soon as there is work. More would only take turns on the same
    /// cores, so they are called one at a time, while the queue is stalled.
    eager_threads: usize,
    max_threads: usize,
    state: Mutex<State>,
    /// Whether `state` has jobs, for a worker that is spinning and should not hold up submitters.
    has_jobs: AtomicBool,
    wake: Condvar,
    pace_check: Timer,
}

impl Workers {
    pub(super) fn new(
        name: &'static str,
        eager_threads: usize,
        max_threads: usize,
        timers: &Arc<TimerQueue>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|workers: &Weak<Self>| {
            let workers = workers.clone();
            let check = move || {
                if let Some(workers) = workers.upgrade() {
                    workers.check_pace();
                }
            };
            let pace_check = Timer::new(timers, Box::new(check));
            Self {
                name,
                eager_threads,
                max_threads,
                state: Mutex::default(),
                has_jobs: AtomicBool::new(false),
                wake: Condvar::new(),
                pace_check,
            }
        })
    }

    /// Starts the first thread, so that jobs still run if no more can be started.
    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        self.add_thread(&mut self.state.lock())
    }

    pub(super) fn push(self: &Arc<Self>, job: Job) {
        let mut state = self.state.lock();
        if state.stopping {
            // Unlocks before the job is dropped, which may push another.
            return drop(state);
        }
        state.jobs.push_back(job);
        self.has_jobs.store(true, Relaxed);
        self.wake_if_eager(state);
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.has_jobs.load(Relaxed)
    }

    pub(super) fn stop(&self) {
        let threads = {
            let mut state = self.state.lock();
            state.stopping = true;
            std::mem::take(&mut state.threads)
        };
        self.wake.notify_all();
        threads.into_iter().for_each(join);
    }

    fn wake_if_eager(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.is_waking || state.jobs.is_empty() {
            return;
        }
        // An optional job is of use only if it starts at once.
        let is_urgent = state.jobs.back().is_some_and(|job| job.is_optional);
        if is_urgent || state.threads.len() < self.eager_threads + state.asleep {
            self.wake_one(state);
        } else if !std::mem::replace(&mut state.pace_watched, true) {
            state.started = 0;
            self.pace_check.fire_by(Moment::precise().after(2));
        }
    }

    fn check_pace(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let stalled = std::mem::take(&mut state.started) < JOBS_IN_A_MILLISECOND;
        state.pace_watched = !state.jobs.is_empty();
        if state.pace_watched {
            self.pace_check.fire_by(Moment::precise().after(1));
            if stalled {
                self.wake_one(state);
            }
        }
    }

    fn wake_one(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.is_waking || state.stopping {
            return;
        }
        if state.asleep > 0 {
            state.is_waking = true;
            drop(state);
            self.wake.notify_one();
        } else if state.threads.len() < self.max_threads {
            // If it fails, the job waits for a thread that is busy now.
            let _ = self.add_thread(&mut state);
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let workers = self.clone();
        state.threads.push(spawn_thread(self.name, move || workers.serve())?);
        state.is_waking = true;
        Ok(())
    }

    fn run_or_defer<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        job: Job,
    ) -> MutexGuard<'a, State> {
        if let Some(tenant) =
            job.tenant.filter(|tenant| !state.is_within_share(tenant, self.max_threads))
        {
            if job.is_optional {
                MutexGuard::unlocked(&mut state, || drop(job));
            } else {
                state.deferred.entry(tenant.principal).or_default().push_back(job);
            }
            return state;
        }
        let principal = job.tenant.map(|tenant| tenant.principal);
        state.note_start(principal);
        self.wake_if_eager(state);
        let _ = catch_unwind(AssertUnwindSafe(job.run));
        let mut state = self.state.lock();
        state.note_end(principal);
        state
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.is_waking = false;
        loop {
            if let Some(job) = state.jobs.pop_front() {
                self.has_jobs.store(!state.jobs.is_empty(), Relaxed);
                state = self.run_or_defer(state, job);
            } else if state.stopping {
                return;
            } else {
                state.asleep += 1;
                state = self.wake.wait(state);
                state.asleep -= 1;
                state.is_waking = false;
            }
        }
    }
}

/// A thread that is stopping its own pool cannot wait for itself.
pub(super) fn join(thread: JoinHandle<()>) {
    if thread.thread().id() != thread::current().id() {
        let _ = thread.join();
    }
}
