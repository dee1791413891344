//! A few principals that take all they can leave something for the next.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rcgate::base::Result;
use rcgate::memory::{QuotaLimits, Quotas, Usage};

use crate::prelude::*;

const NEWCOMER: Principal = Principal([99; 32]);

fn hogs(count: u8) -> impl Iterator<Item = Principal> {
    (1..=count).map(|number| Principal([number; 32]))
}

fn with_quotas(total: Usage, each: Usage) -> Rig {
    let options = Options { quotas: QuotaLimits { total, each }, ..Options::default() };
    Setup { options, ..Setup::default() }.open()
}

fn prepare(rig: &Rig, who: Principal, op: Op, size: usize) -> Result<Prepared> {
    let request = Prepare { psn: fastrand::u32(..1 << 24), ..unaddressed(who, op, size) };
    rig.server.prepare(&request, PrepareOptions::default())
}

#[test]
fn stalled_transfers_leave_a_ready_slot() {
    for (ready_slots, hog_count) in [(64, 12), (16, 4), (8, 4), (2, 1)] {
        let options = Options { ready_slots, execute_ms: 600_000, ..Options::default() };
        let rig = Setup { options, ..Setup::default() }.open();
        let mut stalled = Vec::new();
        for hog in hogs(hog_count) {
            while let Ok(flow) = rig.publish_at(hog, Put, 0, 1) {
                let started = rig.server.start_ready(&flow.ready(), drop);
                stalled.push(flow);
                if started.is_err() {
                    refused(started, Status::Limit, "kept for principals that hold less");
                    break;
                }
            }
        }
        rig.round_trip(NEWCOMER, Get, 4096).unwrap();
    }
}

#[test]
fn sessions_queue_pairs_and_bytes_are_left_for_a_newcomer() {
    let plenty = Usage { sessions: 1000, qps: 1000, bytes: 1 << 30 };
    for (total, each, size) in [
        (Usage { sessions: 32, ..plenty }, Usage { sessions: 8, ..plenty }, 1),
        (Usage { qps: 32, ..plenty }, Usage { qps: 16, ..plenty }, 1),
        (Usage { bytes: 16 << 20, ..plenty }, Usage { bytes: 4 << 20, ..plenty }, 1 << 22),
    ] {
        let rig = with_quotas(total, each);
        for hog in hogs(6) {
            for size in [size, size / 8, size / 64].into_iter().filter(|&size| size > 0) {
                while prepare(&rig, hog, Get, size).is_ok() {}
            }
        }
        rig.round_trip(NEWCOMER, Put, 100_000).unwrap();
    }
}

#[test]
fn a_request_that_can_never_fit_is_told_so_even_by_a_busy_server() {
    let total = Usage { sessions: 1, qps: 9, bytes: 5000 };
    let rig = with_quotas(total, Usage { bytes: 1000, ..total });
    prepare(&rig, BOB, Get, 1).unwrap();
    refused(prepare(&rig, ALICE, Put, 1000), Status::Limit, "max_sessions is 1: 1 in use");
    let never = "max_user_staging_bytes is 1000: a request for 1001 can never fit";
    refused(prepare(&rig, ALICE, Put, 1001), Status::Limit, never);
    rig.server.set_limits(BOB, Some(Usage { bytes: u64::MAX, ..total }));
    assert_eq!([ALICE, BOB].map(|who| rig.server.size_limit(who)), [1000, 5000]);
}

#[test]
fn preparing_and_cancelling_leaves_room_in_the_retired_ring() {
    for (ring_size, hog_count) in [("12", 1), ("100", 2), ("1000", 5)] {
        let rig = Setup { settings: &[("ring_size", ring_size)], ..Setup::default() }.open();
        for (hog, op) in hogs(hog_count).zip([Get, Put].into_iter().cycle()) {
            while let Ok(reply) = prepare(&rig, hog, op, 1) {
                rig.server.cancel(Some(reply.id), hog).unwrap();
            }
            refused(prepare(&rig, hog, op, 1), Status::Limit, "its share of the retired ring");
        }
        rig.round_trip(NEWCOMER, Put, 10).unwrap();
    }
}

#[test]
fn blocked_jobs_leave_a_worker_and_none_is_lost() {
    let (rig, quotas) = (Rig::new(), Quotas::<()>::new(Options::default().quotas));
    let (release, held) = crossbeam::channel::bounded::<()>(0);
    let started = Arc::new(AtomicUsize::new(0));
    for tenant in hogs(10).map(|hog| quotas.tenant(hog)) {
        for (held, started) in std::iter::repeat_n((held.clone(), started.clone()), 50) {
            rig.engine.runtime.run_for(&tenant, move || {
                started.fetch_add(1, SeqCst);
                let _ = held.recv();
            });
        }
    }
    let (done, result) = mpsc::channel();
    let request = unaddressed(NEWCOMER, Put, 10);
    let reply = move |reply| done.send(collected(reply)).unwrap();
    rig.server.start_prepare(&request, PrepareOptions::default(), reply).unwrap();
    result.recv().unwrap().unwrap();
    assert!(started.load(SeqCst) < 128);
    drop(release);
    eventually("every job has run", || started.load(SeqCst) == 500);
}

#[test]
fn a_cancelled_connect_that_still_blocks_counts_against_its_principal() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.driver = Driver::Mlx5);
    let rig = Setup { faults, ..Setup::default() }.open();
    let (release, held) = crossbeam::channel::bounded::<()>(0);
    rig.faults.script().holds_pairing = Some(held);
    for turn in 1..=40 {
        rig.server.cancel(rig.publish(ALICE, Get, 1).id(), ALICE).unwrap();
        let waiting = rig.publish(ALICE, Get, 1);
        eventually("it is connecting", || rig.faults.script().pairings_held >= turn.min(16));
        rig.server.cancel(waiting.id(), ALICE).unwrap();
    }
    let other = rig.publish(BOB, Get, 1);
    eventually("another principal's starts", || rig.faults.script().pairings_held >= 17);
    assert_eq!(rig.faults.script().pairings_held, 17);
    drop(release);
    rig.complete(other).unwrap();
}

#[test]
fn a_principals_idle_buffers_keep_to_its_quota() {
    const QUOTA: usize = 32 << 20;
    let total = Usage { sessions: 64, qps: 64, bytes: 8 * QUOTA as u64 };
    let rig = with_quotas(total, Usage { bytes: QUOTA as u64, sessions: 8, qps: 8 });
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..24 {
        // Soft-RoCE carries at most 8 MiB in a message.
        let (op, size) = ([Get, Put][random.usize(..2)], random.usize(QUOTA / 16..=QUOTA / 4));
        rig.server.cancel(Some(prepare(&rig, ALICE, op, size).unwrap().id), ALICE).unwrap();
        assert!(rig.server.stats().pinned_bytes <= QUOTA as u64);
    }
}
