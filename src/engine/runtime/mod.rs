//! Our threads: a reactor for whatever never blocks, and workers for whatever may block.

mod background;
mod blocking;
mod event_fd;
mod reactor;
mod timer;
mod workers;

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::thread::available_parallelism;

use async_task::Runnable;
pub use background::BackgroundJob;
pub(crate) use blocking::{block_on, block_until};
pub(super) use event_fd::EventFd;
use reactor::Reactor;
pub(crate) use reactor::Watch;
pub(crate) use timer::Timer;
use workers::{Job, Workers};

use crate::base::{Logger, Moment, Random, Result};
use crate::memory::Tenant;

/// A request can hold one for a second while an unreachable peer is resolved, so principals share
/// them like any other limit.
const REQUEST_THREADS: usize = 128;
const UPKEEP_THREADS: usize = 4;
/// These sleep in firmware commands, of which a NIC runs many at once, so cores are no limit.
pub(super) const RECYCLING_THREADS: usize = 16;

/// The threads of one engine, and what all its parts need at hand.
pub struct Runtime {
    /// Where the engine's own log lines go.
    pub logger: Arc<Logger>,
    /// For ids, cookies and PSNs.
    pub random: Random,
    reactor: Arc<Reactor>,
    requests: Arc<Workers>,
    /// Apart from `requests`, so that load cannot delay a deadline or the recycling that serves it.
    upkeep: Arc<Workers>,
    /// For a pool that its upkeep cannot keep full. None is started until then.
    recycling: Arc<Workers>,
}

impl Runtime {
    pub(super) fn start(logger: Arc<Logger>) -> Result<Arc<Self>> {
        let (reactor, cores) = (Reactor::new()?, available_parallelism().map_or(1, usize::from));
        let timers = &reactor.timers.clone();
        let runtime = Arc::new(Self {
            logger,
            random: Random::new()?,
            reactor,
            requests: Workers::new("rcgate-request", cores.div_ceil(2), REQUEST_THREADS, timers),
            upkeep: Workers::new("rcgate-upkeep", UPKEEP_THREADS, UPKEEP_THREADS, timers),
            recycling: Workers::new("rcgate-recycle", RECYCLING_THREADS, RECYCLING_THREADS, timers),
        });
        let started = (runtime.reactor.start())
            .and_then(|()| runtime.requests.start())
            .and_then(|()| runtime.upkeep.start());
        started.inspect_err(|_| runtime.stop())?;
        Ok(runtime)
    }

    /// Finishes the jobs that are queued and joins every thread.
    pub(super) fn stop(&self) {
        self.requests.stop();
        self.upkeep.stop();
        self.recycling.stop();
        self.reactor.stop();
    }

    /// Runs a job that may block on a worker.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.requests.push(Job::new(None, job));
    }

    /// As [`Self::run`], but the job waits while `tenant` holds its share of the workers.
    pub fn run_for(&self, tenant: &Tenant, job: impl FnOnce() + Send + 'static) {
        self.requests.push(Job::new(Some(*tenant), job));
    }

    /// As [`Self::run_for`], but the job is dropped where it would have to wait.
    pub(crate) fn try_run_for(&self, tenant: &Tenant, job: impl FnOnce() + Send + 'static) {
        self.requests.push(Job { is_optional: true, ..Job::new(Some(*tenant), job) });
    }

    /// Runs a task within `tenant`'s share of the workers. It may block, and holds no thread while
    /// it is pending.
    pub(crate) fn spawn_for(
        &self,
        tenant: &Tenant,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.runnable(Some(*tenant), task).schedule();
    }

    /// As [`Self::spawn_for`], but it runs on this thread until it is first pending.
    pub(crate) fn start_inline(
        &self,
        tenant: Option<Tenant>,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.runnable(tenant, task).run();
    }

    fn runnable(
        &self,
        tenant: Option<Tenant>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Runnable {
        let workers = self.requests.clone();
        let (runnable, task) = async_task::spawn(task, move |runnable: Runnable| {
            workers.push(Job::new(tenant, move || _ = runnable.run()));
        });
        task.detach();
        runnable
    }

    /// Whether any job is waiting for a worker.
    pub(crate) fn has_backlog(&self) -> bool {
        self.requests.has_backlog()
    }

    /// Sends the calling task to the back of the workers' queue. False if that is empty.
    pub(crate) async fn let_others_run(&self) -> bool {
        let has_backlog = self.has_backlog();
        if has_backlog {
            yield_now().await;
        }
        has_backlog
    }

    /// Runs a job that renews a pool's objects. It may never run, if no thread can be started.
    pub(super) fn run_recycling(&self, job: impl FnOnce() + Send + 'static) {
        self.recycling.push(Job::new(None, job));
    }

    /// Runs a short job on the reactor.
    pub(crate) fn run_on_reactor(&self, job: impl FnOnce() + Send + 'static) {
        self.reactor.run_on_reactor(Box::new(job));
    }

    /// Calls `on_ready` on the reactor whenever `fd` is readable. It must not block.
    pub(crate) fn watch(
        &self,
        fd: std::os::fd::BorrowedFd<'_>,
        on_ready: impl Fn() + Send + Sync + 'static,
    ) -> Result<Watch> {
        self.reactor.watch(fd, Arc::new(on_ready))
    }

    /// A timer that calls `on_fire` on the reactor. It must not block.
    pub(crate) fn timer(&self, on_fire: impl Fn() + Send + Sync + 'static) -> Timer {
        Timer::new(&self.reactor.timers, Box::new(on_fire))
    }

    /// Upkeep for `owner`, for as long as it lives. `work` says when it should next run.
    pub fn background_job<T: Send + Sync + 'static>(
        &self,
        owner: &Weak<T>,
        work: fn(&Arc<T>) -> Moment,
    ) -> BackgroundJob {
        let owner = owner.clone();
        BackgroundJob::new(
            self,
            Box::new(move || owner.upgrade().map_or(Moment::NEVER, |it| work(&it))),
        )
    }
}

/// Sends the calling task to the back of the workers' queue.
pub(super) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
