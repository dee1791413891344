//! Waiting for completions: a short spin, then sleep on the adapter's shared channel.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use hashbrown::HashMap;

use super::{Adapter, Spinner};
use crate::base::{Mutex, Result, error};
use crate::device::{Completions, Cq};
use crate::engine::runtime::yield_now;

const TURNS_BEFORE_ARMING: usize = 2;
/// About what a hand-off to a worker and back takes.
const INLINE_SPIN: Duration = Duration::from_micros(50);

/// Whose thread is waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitMode {
    /// The caller's, which has nothing else to do: it spins first.
    Spin,
    /// One of ours: it spins only while no other work is waiting.
    Yield,
    /// An event loop's, in a started call. A hand-off would cost more than a small transfer does, so
    /// the call goes as far as it can without blocking, and then moves to a worker.
    Inline,
}

impl WaitMode {
    /// Moves a task that may be on an event loop's thread to a worker.
    pub(crate) async fn leave_loop(self) -> Self {
        if self != Self::Inline {
            return self;
        }
        yield_now().await;
        Self::Yield
    }

    /// How long this thread may poll.
    pub fn spinner(self, adapter: &Adapter) -> Spinner {
        if self == Self::Inline { adapter.spinner.at_most(INLINE_SPIN) } else { adapter.spinner }
    }

    /// Whether this thread may call `adapter`'s control verbs.
    pub(crate) fn allows_control_verbs(self, adapter: &Adapter) -> bool {
        self != Self::Inline || !adapter.traits.control_verbs_block
    }

    /// Moves to a worker, unless this thread may call `adapter`'s control verbs.
    pub(crate) async fn for_control_verbs(self, adapter: &Adapter) -> Self {
        if self.allows_control_verbs(adapter) { self } else { self.leave_loop().await }
    }
}

/// Ends a wait from another thread.
#[derive(Default)]
pub struct Interrupt {
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl Interrupt {
    /// Ends the wait, now or as soon as it starts.
    pub fn raise(&self) {
        self.raised.store(true, SeqCst);
        self.waker.wake();
    }

    /// Is ready once it has been raised.
    pub fn poll(&self, context: &Context<'_>) -> Poll<()> {
        self.waker.register(context.waker());
        if self.is_raised() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Whether it has been raised.
    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(SeqCst)
    }
}

#[derive(Default)]
struct Signal {
    armed: AtomicBool,
    /// The reactor could not arm it, so the waiter tries for itself. The error is not kept, since
    /// the next waiter may be another transfer.
    arms_itself: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    fn raise(&self) {
        self.armed.store(false, SeqCst);
        self.waker.wake();
    }
}

/// An adapter's queues by tag.
#[derive(Default)]
pub(super) struct Signals {
    by_tag: Mutex<HashMap<u64, Arc<Signal>>>,
    next_tag: AtomicU64,
}

impl Signals {
    pub(super) fn raise(&self, tag: u64) {
        let signal = self.by_tag.lock().get(&tag).cloned();
        signal.inspect(|signal| signal.raise());
    }

    pub(crate) fn raise_all(&self) {
        let signals: Vec<_> = self.by_tag.lock().values().cloned().collect();
        signals.iter().for_each(|signal| signal.raise());
    }
}

/// A completion queue that one task at a time can wait on.
pub(crate) struct WatchedCq {
    cq: Arc<Cq>,
    tag: u64,
    signal: Arc<Signal>,
    adapter: Arc<Adapter>,
}

impl WatchedCq {
    /// Makes one of at least `depth` entries.
    pub(crate) fn new(adapter: &Arc<Adapter>, depth: u32) -> Result<Self> {
        let tag = adapter.signals.next_tag.fetch_add(1, SeqCst);
        let (cq, signal) = (Cq::new(&adapter.device, depth, tag)?, Arc::<Signal>::default());
        adapter.signals.by_tag.lock().insert(tag, signal.clone());
        Ok(Self { cq, tag, signal, adapter: adapter.clone() })
    }

    /// The queue itself.
    pub(crate) fn cq(&self) -> &Arc<Cq> {
        &self.cq
    }

    /// Waits until the empty `out` has completions, or leaves it empty if interrupted.
    pub(crate) async fn wait(
        &self,
        out: &mut Completions,
        mut wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if wait_mode != WaitMode::Yield {
            self.spin(out, wait_mode, interrupt)?;
            if !out.is_empty() {
                return Ok(());
            }
            wait_mode = wait_mode.leave_loop().await;
        }
        // By its next turn it has usually completed, with no interrupt and no wake-up.
        let mut turns = if wait_mode == WaitMode::Yield { TURNS_BEFORE_ARMING } else { 0 };
        while turns > 0 && out.is_empty() && self.adapter.runtime.let_others_run().await {
            turns -= 1;
            self.cq.poll(out)?;
        }
        if wait_mode == WaitMode::Yield && out.is_empty() {
            self.spin(out, wait_mode, interrupt)?;
        }
        poll_fn(|context| {
            if !out.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if interrupt.poll(context).is_ready() {
                // Work that has completed by now still counts.
                return Poll::Ready(self.cq.poll(out));
            }
            self.poll_or_sleep(context, out, wait_mode)
        })
        .await
    }

    /// Fills the empty `out`, or has the task woken when it can.
    pub(crate) fn poll_or_sleep(
        &self,
        context: &mut Context<'_>,
        out: &mut Completions,
        wait_mode: WaitMode,
    ) -> Poll<Result<()>> {
        self.signal.waker.register(context.waker());
        self.cq.poll(out)?;
        if out.is_empty() && !self.signal.armed.swap(true, SeqCst) {
            let armed = self.arm(wait_mode);
            self.cq.poll(out)?;
            if out.is_empty() && !self.adapter.is_lost() {
                armed?;
            }
        }
        if !out.is_empty() {
            return Poll::Ready(Ok(()));
        }
        if self.adapter.is_lost() {
            return Poll::Ready(Err(error!(Wire, "{} has failed or gone", self.adapter.name())));
        }
        Poll::Pending
    }

    fn arm(&self, wait_mode: WaitMode) -> Result<()> {
        // On Soft-RoCE arming is a kernel call, which a request's thread leaves to the reactor.
        if wait_mode == WaitMode::Yield
            || !self.adapter.traits.arms_in_kernel
            || self.signal.arms_itself.swap(false, SeqCst)
        {
            return self.cq.arm().inspect_err(|_| self.signal.armed.store(false, SeqCst));
        }
        let (cq, signal) = (self.cq.clone(), self.signal.clone());
        self.adapter.runtime.run_on_reactor(move || {
            if cq.arm().is_err() {
                signal.arms_itself.store(true, SeqCst);
                signal.armed.store(false, SeqCst);
            }
            signal.waker.wake();
        });
        Ok(())
    }

    fn spin(&self, out: &mut Completions, mode: WaitMode, interrupt: &Interrupt) -> Result<()> {
        let must_stop = || {
            interrupt.is_raised() || (mode == WaitMode::Yield && self.adapter.runtime.has_backlog())
        };
        let polled = mode.spinner(&self.adapter).poll(|| {
            let polled = self.cq.poll(out);
            (polled.is_err() || !out.is_empty() || must_stop()).then_some(polled)
        });
        polled.unwrap_or(Ok(()))
    }
}

impl Drop for WatchedCq {
    fn drop(&mut self) {
        let _signal = self.adapter.signals.by_tag.lock().remove(&self.tag);
    }
}
