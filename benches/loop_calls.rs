//! The rows of `scripts/bench loop` that need Rust: the slowest call from an event loop while every
//! control verb takes 20 ms, and the checksum beside the crate that computes it.

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rcgate::base::Op;
use rcgate::engine::Queue;
use rcgate::memory::Area;
use rcgate::server::{ObjectVersion, Options, Prepare, PrepareOptions};
use rcgate::wire::Checksum;
use support::rig::{ALICE, BOB, Flow, Rig, Setup, lent};

const SESSIONS: usize = 64;
const SIZE: usize = 1 << 20;

fn row(figure: &str, unit: &str, ours: f64, baseline: f64, better: &str, target: f64) {
    println!("row\t{figure}\t{unit}\t{ours}\t{baseline}\t{better}\t{target}");
}

#[derive(Default)]
struct Slowest(Duration);

impl Slowest {
    fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), call());
        self.0 = self.0.max(start.elapsed());
        result
    }
}

fn next<T>(queue: &Queue<T>) -> T {
    let mut events = Vec::new();
    queue.collect(1, None, &mut events);
    events.remove(0)
}

/// Principals alternate, so some buffers must be cleared; every fourth session is cancelled.
fn one_session(rig: &Rig, turn: usize, slowest: &mut Slowest) {
    let (who, op, server) = ([ALICE, BOB][turn / 2 % 2], [Op::Get, Op::Put][turn % 2], &rig.server);
    let (prepared, readied) = (Arc::new(Queue::new().unwrap()), Arc::new(Queue::new().unwrap()));
    let prepare = |request: &Prepare<'_>| {
        let queue = prepared.clone();
        slowest.time(|| {
            server.start_prepare(request, PrepareOptions::default(), move |it| {
                queue.push(support::rig::collected(it))
            })
        })?;
        next(&prepared)
    };
    let mut flow: Flow = rig.begin_with((who, op), (0, SIZE), prepare).unwrap();
    if op == Op::Get {
        let lease = slowest.time(|| server.borrow_staging(flow.id())).unwrap();
        lent(&lease).copy_from_slice(&flow.bytes);
        let filled = Some((SIZE, Ok(ObjectVersion::default())));
        slowest.time(|| server.finish_staging(lease.handle, filled)).unwrap();
    }
    slowest.time(|| server.finish_prepare(flow.id(), true)).unwrap();
    let cancels = turn % 8 >= 6;
    if !cancels {
        flow.connect().unwrap();
    }
    let queue = readied.clone();
    slowest
        .time(|| {
            server.start_ready(&flow.ready(), move |it| queue.push(support::rig::collected(it)))
        })
        .unwrap();
    if cancels {
        slowest.time(|| server.cancel(flow.id(), who)).unwrap();
        return assert!(next(&readied).is_err());
    }
    next(&readied).unwrap();
    match op {
        Op::Get => slowest.time(|| server.finish_final(flow.id())).unwrap(),
        Op::Put => {
            slowest.time(|| server.finish_put(server.put_data(flow.id())?.handle, true)).unwrap()
        }
    }
    flow.finish(None).unwrap();
}

fn slowest_call() {
    let (rig, mut slowest) = (Rig::new(), Slowest::default());
    rig.faults.script().control_delay = Duration::from_millis(20);
    (0..SESSIONS).for_each(|turn| one_session(&rig, turn, &mut slowest));
    rig.faults.script().control_delay = Duration::ZERO;
    let us = slowest.0.as_secs_f64() * 1e6;
    row("slowest call from the loop, verbs delayed 20 ms / 1 ms", "us", us, 1000.0, "less", 1.0);
}

fn checksum() {
    const BYTES: usize = 4 << 20;
    let rig = Setup { options: Options::default(), region_bytes: BYTES, ..Setup::default() }.open();
    let flow = rig.publish(ALICE, Op::Get, BYTES);
    let speed = |sum: &dyn Fn() -> u64| {
        let start = Instant::now();
        for _ in 0..20 {
            black_box(sum());
        }
        20.0 * BYTES as f64 / 1e9 / start.elapsed().as_secs_f64()
    };
    #[expect(unsafe_code, reason = "it is what rc_session_checksum does")]
    // SAFETY: nothing writes to a GET that has been staged.
    let add = |area: &Area, offset, len, sum: &mut Checksum| unsafe {
        area.add_to_checksum_in_place(offset, len, sum)
    };
    let ours = || rig.server.checksum_with(flow.id(), add).unwrap();
    let theirs = || crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, black_box(&flow.bytes));
    assert_eq!(ours(), theirs());
    for _ in 0..15 {
        row(
            "a 4 MiB session's checksum / crc-fast",
            "GB/s",
            speed(&ours),
            speed(&theirs),
            "more",
            0.9,
        );
    }
}

fn main() {
    slowest_call();
    checksum();
}
