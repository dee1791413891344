//! Who does a shard's work: a thread that polls, or else the shard's own.
//!
//! The shard's thread sleeps in epoll, so every packet wakes it. That is a waste while the
//! application polls without a break, and so it parks instead. It parks for a fraction of the time
//! that the polling has lasted, which bounds the delay when the polling stops without notice.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};

use super::contention::this_thread;
use super::cq::SoftCq;
use super::network::TIMERS;
use super::state::ShardState;
use crate::base::{FairMutex, Mutex, MutexGuard};

const EVENTS_PER_TURN: usize = 64;
/// The other turns of a run of polling may go straight to the connection that was last read.
const TURNS_PER_EPOLL: u32 = 8;
/// A longer gap between two calls ends a run of polling.
const MAX_GAP_NS: u64 = 50_000;
const RUN_TO_PARK_RATIO: u64 = 4;
const MIN_PARK_NS: u64 = 50_000;
const MAX_PARK_NS: u64 = 1_000_000;

pub(crate) struct Progress {
    state: FairMutex<ShardState>,
    epoll: Arc<OwnedFd>,
    /// For the first shard, which accepts connections, all the rest.
    others: Vec<Arc<Self>>,
    /// Held by the one poller that does the work, so that other pollers leave the lock to posters.
    polled_turns: Mutex<u32>,
    opened: Instant,
    /// Nanoseconds since `opened`.
    run_began: AtomicU64,
    last_call: AtomicU64,
    last_turn: AtomicU64,
    /// The thread that took that turn.
    last_poller: AtomicUsize,
    parked: AtomicBool,
    closing: AtomicBool,
}

impl Progress {
    pub(super) fn new(state: ShardState, opened: Instant, others: Vec<Arc<Self>>) -> Self {
        Self {
            others,
            epoll: state.context.network.epoll.clone(),
            state: FairMutex::new(state),
            polled_turns: Mutex::default(),
            opened,
            run_began: AtomicU64::new(0),
            last_call: AtomicU64::new(0),
            last_turn: AtomicU64::new(0),
            last_poller: AtomicUsize::new(0),
            parked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        }
    }

    /// Runs `call` under the lock, and writes what it queued.
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut ShardState) -> T) -> T {
        let mut state = self.lock();
        let outcome = call(&mut state);
        state.flush();
        outcome
    }

    /// Counts the time that `call` takes as part of a run of polling. `call` gets its start time.
    pub(crate) fn count_as_polling<T>(&self, call: impl FnOnce(u64) -> T) -> T {
        let now = self.now();
        if now.saturating_sub(self.last_call.load(Relaxed)) > MAX_GAP_NS {
            self.run_began.store(now, Relaxed);
        }
        self.last_call.store(u64::MAX, Relaxed);
        let outcome = call(now);
        self.last_call.store(self.now(), Relaxed);
        outcome
    }

    /// Whether a poll of `cq` should do the shard's work. It need not if a poll of another queue
    /// has done so since its last, so that a loop over many queues makes one system call.
    pub(super) fn is_turn_of(&self, cq: &SoftCq) -> bool {
        let last_turn = self.last_turn.load(Relaxed);
        cq.seen_turn.swap(last_turn, Relaxed) == last_turn
    }

    /// Whether no poller has done the shard's work lately. After the process has been stopped, a
    /// poll must see what has arrived before its caller judges a deadline.
    pub(super) fn is_overdue(&self, now: u64) -> bool {
        now.saturating_sub(self.last_turn.load(Relaxed)) > MAX_PARK_NS
    }

    /// Does whatever is waiting, on the caller's thread, unless another poller is doing it.
    pub(super) fn poll(&self, cq: &SoftCq, now: u64) {
        let Some(mut turns) = self.polled_turns.try_lock() else { return };
        self.last_turn.store(now, Relaxed);
        cq.seen_turn.store(now, Relaxed);
        self.last_poller.store(this_thread(), Relaxed);
        *turns = turns.wrapping_add(1);
        let may_guess = !turns.is_multiple_of(TURNS_PER_EPOLL) && self.parked.load(Relaxed);
        let guessed = may_guess.then(|| self.lock().turn_on_last_read()).flatten();
        if guessed.unwrap_or_else(|| self.turn(Some(&Timespec::default()))) {
            cq.made_progress.store(true, Relaxed);
        }
    }

    /// Ends the run of polling if it is the caller's. Says whether to wake the shard's thread.
    pub(crate) fn end_polling(&self) -> bool {
        if self.last_poller.load(Relaxed) != this_thread() {
            return false;
        }
        self.run_began.store(self.now(), SeqCst);
        self.parked.load(SeqCst)
    }

    /// Makes [`Self::run`] return, once its thread is unparked.
    pub(super) fn close(&self) {
        let mut state = self.lock();
        self.closing.store(true, SeqCst);
        state.may_cork = false;
        state.flush();
        state.context.network.timers.arm(Some(self.opened));
    }

    /// The body of the shard's thread.
    pub(super) fn run(&self) {
        while !self.closing.load(SeqCst) {
            self.turn(None);
            if self.park_time().is_some() {
                self.parked.store(true, SeqCst);
                while let Some(park_time) = self.park_time() {
                    thread::park_timeout(park_time);
                }
                self.parked.store(false, SeqCst);
                self.with(|_| ());
            }
        }
    }

    /// Says whether bytes moved.
    fn turn(&self, timeout: Option<&Timespec>) -> bool {
        let mut room = [MaybeUninit::uninit(); EVENTS_PER_TURN];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut room, timeout) else { return false };
        // Timers go last, so that nobody gives up on a reply that has arrived.
        events.sort_unstable_by_key(|event| event.data.u64() == TIMERS);
        let mut moved = false;
        for index in 0..events.len().max(1) {
            let mut state = self.lock();
            moved |= state.turn(events.get(index));
            if let Some((shard, connection)) = state.context.network.departing.take() {
                drop(state);
                self.others[shard.index() - 1].with(|state| state.context.network.add(connection));
            }
        }
        moved
    }

    fn park_time(&self) -> Option<Duration> {
        let now = self.now();
        let age = |time: &AtomicU64| now.saturating_sub(time.load(SeqCst));
        let is_polled = age(&self.last_call) <= MAX_GAP_NS && age(&self.last_turn) <= MAX_PARK_NS;
        let park_time = (age(&self.run_began) / RUN_TO_PARK_RATIO).min(MAX_PARK_NS);
        (is_polled && park_time >= MIN_PARK_NS && !self.closing.load(SeqCst))
            .then(|| Duration::from_nanos(park_time))
    }

    fn lock(&self) -> MutexGuard<'_, ShardState> {
        let mut state = self.state.lock();
        state.context.network.now = Instant::now();
        state.may_cork = self.parked.load(SeqCst);
        state
    }

    fn now(&self) -> u64 {
        self.opened.elapsed().as_nanos() as u64
    }
}
