//! Threads for work that may block, started as they are needed.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use super::Timer;
use super::timer::TimerQueue;
use crate::base::{Condvar, Moment, Mutex, MutexGuard, Result, spawn_thread};

/// A queue that moves more slowly than this has workers that are blocked, not busy.
const JOBS_IN_A_MILLISECOND: usize = 8;

pub type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: Vec<JoinHandle<()>>,
    asleep: usize,
    /// A thread is on its way to the queue, and will call the next if it leaves jobs behind. So a
    /// burst costs its submitter one wake-up.
    called: bool,
    stopping: bool,
    /// Jobs started since the queue's pace was last checked.
    started: usize,
    pace_watched: bool,
}

pub struct Workers {
    name: &'static str,
    /// Up to this many are woken as soon as there is work. More would only take turns on the same
    /// cores, so they are called one at a time, while the queue is stalled.
    eager: usize,
    most: usize,
    state: Mutex<State>,
    wake: Condvar,
    pace_check: Timer,
}

impl Workers {
    pub fn new(
        name: &'static str,
        eager: usize,
        most: usize,
        timers: &Arc<TimerQueue>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|workers: &Weak<Self>| {
            let workers = workers.clone();
            let check = move || workers.upgrade().iter().for_each(Self::check_pace);
            let pace_check = Timer::new(timers, Box::new(check));
            Self { name, eager, most, state: Mutex::default(), wake: Condvar::new(), pace_check }
        })
    }

    /// Starts the first thread, so that jobs still run if no more can be started.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        self.add_thread(&mut self.state.lock())
    }

    pub fn push(self: &Arc<Self>, job: Job) {
        let mut state = self.state.lock();
        if state.stopping {
            // Unlocks before the job is dropped, which may push another.
            return drop(state);
        }
        state.jobs.push_back(job);
        self.call_if_eager(state);
    }

    pub fn has_backlog(&self) -> bool {
        !self.state.lock().jobs.is_empty()
    }

    pub fn stop(&self) {
        let threads = {
            let mut state = self.state.lock();
            state.stopping = true;
            std::mem::take(&mut state.threads)
        };
        self.wake.notify_all();
        threads.into_iter().for_each(join);
    }

    fn call_if_eager(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.called || state.jobs.is_empty() {
            return;
        }
        if state.threads.len() < self.eager + state.asleep {
            self.call_one(state);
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
                self.call_one(state);
            }
        }
    }

    fn call_one(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.called || state.stopping {
            return;
        }
        if state.asleep > 0 {
            state.called = true;
            drop(state);
            self.wake.notify_one();
        } else if state.threads.len() < self.most {
            // If it fails, the job waits for a thread that is busy now.
            let _ = self.add_thread(&mut state);
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let workers = self.clone();
        state.threads.push(spawn_thread(self.name, move || workers.serve())?);
        state.called = true;
        Ok(())
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.called = false;
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.started += 1;
                self.call_if_eager(state);
                let _ = catch_unwind(AssertUnwindSafe(job));
                state = self.state.lock();
            } else if state.stopping {
                return;
            } else {
                state.asleep += 1;
                state = self.wake.wait(state);
                state.asleep -= 1;
                state.called = false;
            }
        }
    }
}

/// A thread that is stopping its own pool cannot wait for itself.
pub fn join(thread: JoinHandle<()>) {
    if thread.thread().id() != thread::current().id() {
        let _ = thread.join();
    }
}
