//! Counting what a server does.

use std::fs;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use once_cell::sync::Lazy;

use super::{Ended, Reason, ServerShared};
use crate::memory::QUOTA_NAMES;
use crate::session::State;
use crate::token::TokenStats;

/// The parts of a session's life that are timed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    /// PREPARE itself.
    Prepare,
    /// From there to READY: the gateway's staging and the client's turn.
    Wait,
    /// READY itself.
    Transfer,
    /// From there to the end: the gateway's storing and replying.
    Finish,
}

impl Phase {
    /// In the order of their values.
    pub(crate) const NAMES: [&str; 4] = ["prepare", "wait", "transfer", "finish"];
}

/// What refused a request with LIMIT.
pub struct Refusal;

impl Refusal {
    /// How many kinds there are.
    pub(crate) const KINDS: usize = QUOTA_NAMES.len() + 4;

    /// In the order of [`Stats::refusals`].
    pub fn names() -> impl Iterator<Item = &'static str> {
        let others = ["max_ready_slots", "max_stage_slots", "draining", "ring_size"];
        QUOTA_NAMES.into_iter().chain(others)
    }
}

/// Times by powers of two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// Bucket `n` counts times of up to 2^n microseconds that are in no earlier one. The last has
    /// no upper bound.
    pub buckets: [u64; Self::BUCKETS],
    /// All the times together.
    pub total_ns: u64,
}

impl Histogram {
    /// Enough for a minute.
    pub(crate) const BUCKETS: usize = 28;
}

/// A server's counts. Those of queue pairs, the ring and poisoned objects are its device's.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    /// Sessions now, by [`State`].
    pub sessions: [u64; 5],
    /// Sessions so far, by [`Reason`].
    pub ended: [u64; Reason::NAMES.len()],
    /// Bytes transferred by sessions that have ended, by operation.
    pub bytes: [u64; 2],
    /// By [`Refusal::names`].
    pub refusals: [u64; Refusal::KINDS],
    /// Hits and misses of the pools of queue pairs.
    pub qp_pool: [u64; 2],
    /// Hits and misses of the pool of buffers.
    pub buffer_pool: [u64; 2],
    /// The staging quota in use.
    pub staged_bytes: u64,
    /// Buffers mapped: in use, idle or poisoned.
    pub pinned_bytes: u64,
    /// Runs of PSNs in the retired rings.
    pub retired_runs: u64,
    /// Objects that a device has failed to destroy.
    pub poisoned: u64,
    /// Its token transfers.
    pub tokens: TokenStats,
    /// By [`Phase`].
    pub latency: [Histogram; Phase::NAMES.len()],
}

/// When a session's present phase began, if it is being timed.
pub(crate) struct Stopwatch(Option<Instant>);

/// Some virtual machines have only clocks that take a system call and microseconds to read.
static CLOCK_IS_SLOW: Lazy<bool> = Lazy::new(|| {
    let source =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    matches!(source.unwrap_or_default().trim(), "hpet" | "acpi_pm")
});
const TIMED_WITH_A_SLOW_CLOCK: u64 = 16;

#[derive(Default)]
pub(crate) struct Counters {
    /// Signed, since a session can be counted out of a state just before it is counted in.
    sessions: [AtomicI64; 5],
    ended: [AtomicU64; Reason::NAMES.len()],
    bytes: [AtomicU64; 2],
    draining: AtomicU64,
    started: AtomicU64,
    buckets: [[AtomicU64; Histogram::BUCKETS]; Phase::NAMES.len()],
    total_ns: [AtomicU64; Phase::NAMES.len()],
}

impl Counters {
    pub(super) fn moved(&self, from: Option<State>, to: Option<State>) {
        if let Some(state) = from {
            self.sessions[state as usize].fetch_sub(1, Relaxed);
        }
        if let Some(state) = to {
            self.sessions[state as usize].fetch_add(1, Relaxed);
        }
    }

    pub(super) fn ended(&self, ended: &Ended) {
        self.ended[ended.reason as usize].fetch_add(1, Relaxed);
        self.bytes[ended.op as usize].fetch_add(ended.bytes, Relaxed);
    }

    pub(crate) fn refused_while_draining(&self) {
        self.draining.fetch_add(1, Relaxed);
    }

    /// Every session is timed, unless the clock is slow.
    pub(crate) fn stopwatch(&self) -> Stopwatch {
        let sampled = || self.started.fetch_add(1, Relaxed).is_multiple_of(TIMED_WITH_A_SLOW_CLOCK);
        Stopwatch((!*CLOCK_IS_SLOW || sampled()).then(Instant::now))
    }

    /// Counts the phase that has just ended, and starts the next.
    pub(crate) fn lap(&self, stopwatch: &mut Stopwatch, phase: Phase) {
        let Some(began) = &mut stopwatch.0 else { return };
        let now = Instant::now();
        let ns = (now - std::mem::replace(began, now)).as_nanos() as u64;
        let bucket = ns.div_ceil(1000).next_power_of_two().ilog2() as usize;
        self.buckets[phase as usize][bucket.min(Histogram::BUCKETS - 1)].fetch_add(1, Relaxed);
        self.total_ns[phase as usize].fetch_add(ns, Relaxed);
    }
}

fn read<const N: usize>(counters: &[AtomicU64; N]) -> [u64; N] {
    counters.each_ref().map(|counter| counter.load(Relaxed))
}

impl ServerShared {
    /// Each count is exact, but they are not all read at the same instant.
    pub fn stats(&self) -> Stats {
        let (counters, fabric) = (&self.counters, &self.fabric);
        let others = [
            self.ready_slots.refusals(),
            self.stage_slots.refusals(),
            counters.draining.load(Relaxed),
            fabric.ring_refusals(),
        ];
        let refusals = [&self.quotas.refusals()[..], &others].concat();
        Stats {
            sessions: counters.sessions.each_ref().map(|count| count.load(Relaxed).max(0) as u64),
            ended: read(&counters.ended),
            bytes: read(&counters.bytes),
            refusals: std::array::from_fn(|kind| refusals[kind]),
            qp_pool: [fabric.sender_hits.hits(), fabric.sender_hits.misses()],
            buffer_pool: [self.staging.hits.hits(), self.staging.hits.misses()],
            staged_bytes: self.quotas.used().bytes,
            pinned_bytes: self.staging.pinned_bytes(),
            retired_runs: fabric.retired_runs() as u64,
            poisoned: fabric.poisoned() as u64,
            tokens: self.tokens.stats(),
            latency: std::array::from_fn(|phase| Histogram {
                buckets: read(&counters.buckets[phase]),
                total_ns: counters.total_ns[phase].load(Relaxed),
            }),
        }
    }
}
