//! Running workers against the clock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

const SIGNIFICANT_DIGITS: u8 = 3;
/// The warm-up's length, as a fraction of the timed run's.
const WARM_UP: f64 = 0.2;

/// One thread's half of a job.
pub trait Worker: Send {
    /// Does one operation.
    fn step(&mut self) -> Result<()>;

    /// Waits for any bytes that the steps so far have left on their way.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Does one more with new bytes, and fails unless they arrive.
    fn verify(&mut self) -> Result<()>;
}

pub struct Measurement {
    pub steps: u64,
    pub elapsed: Duration,
    /// Each step's nanoseconds.
    pub latency: Histogram<u64>,
    /// The median of the threads' very first steps, in nanoseconds.
    pub first: u64,
}

pub fn measure(workers: &mut [Box<dyn Worker>], duration: Duration) -> Result<Measurement> {
    let first = run_all(workers, Duration::ZERO)?.0.value_at_quantile(0.5);
    run_all(workers, duration.mul_f64(WARM_UP))?;
    let (latency, elapsed) = run_all(workers, duration)?;
    Ok(Measurement { steps: latency.len(), elapsed, latency, first })
}

/// Has every worker take at least one step, and more until `duration` is up or one fails.
fn run_all(
    workers: &mut [Box<dyn Worker>],
    duration: Duration,
) -> Result<(Histogram<u64>, Duration)> {
    let (start, failed) = (Instant::now(), &AtomicBool::new(false));
    let mut latency = Histogram::new(SIGNIFICANT_DIGITS)?;
    thread::scope(|scope| {
        let mut runners = Vec::new();
        for worker in workers {
            let run = move || {
                run(&mut **worker, start + duration, failed)
                    .inspect_err(|_| failed.store(true, Relaxed))
            };
            let runner = thread::Builder::new().spawn_scoped(scope, run);
            runners.push(runner.context("cannot start a thread")?);
        }
        for runner in runners {
            latency.add(runner.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?)?;
        }
        Ok((latency, start.elapsed()))
    })
}

fn run(worker: &mut dyn Worker, end: Instant, failed: &AtomicBool) -> Result<Histogram<u64>> {
    let mut latency = Histogram::new(SIGNIFICANT_DIGITS)?;
    let mut before = Instant::now();
    loop {
        worker.step()?;
        let now = Instant::now();
        latency.record((now - before).as_nanos() as u64)?;
        before = now;
        if now >= end || failed.load(Relaxed) {
            return worker.flush().map(|()| latency);
        }
    }
}
