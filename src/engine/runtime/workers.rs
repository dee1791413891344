//! Threads for work that may block, started as they are needed.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::base::{Result, spawn_thread};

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
}

pub struct Workers {
    name: &'static str,
    most: usize,
    state: Mutex<State>,
    wake: Condvar,
}

impl Workers {
    pub fn new(name: &'static str, most: usize) -> Arc<Self> {
        Arc::new(Self { name, most, state: Mutex::default(), wake: Condvar::new() })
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
        self.call_one(state);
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

    fn call_one(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.called || state.stopping || state.jobs.is_empty() {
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
                self.call_one(state);
                let _ = catch_unwind(AssertUnwindSafe(job));
                state = self.state.lock();
            } else if state.stopping {
                return;
            } else {
                state.asleep += 1;
                self.wake.wait(&mut state);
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
