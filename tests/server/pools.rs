//! Pools keep verbs off the request's path, and keep to their bounds.

use std::fs;

use rcgate::memory::size_class;

use crate::prelude::*;

/// This thread's page faults so far.
fn page_faults() -> u64 {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    stat.rsplit(") ").next().unwrap().split(' ').nth(7).unwrap().parse().unwrap()
}

/// Long enough after a session that the recycler has nothing left to do.
fn settle(rig: &Rig) {
    eventually("the recycler rests", || {
        let before = rig.faults.script().calls.len();
        thread::sleep(std::time::Duration::from_millis(30));
        rig.faults.script().calls.len() == before
    });
}

#[test]
fn rounding_adds_at_most_a_quarter_and_a_page() {
    let mut random = fastrand::Rng::with_seed(1);
    let edges = (0..31).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
    for size in edges.chain((0..10_000).map(|_| random.usize(1..1 << 31) >> random.u32(..31))) {
        let class = size_class(size);
        assert!(class >= size && class <= size + size / 4 + 4096 && class.is_multiple_of(4096));
        assert_eq!(size_class(class), class);
    }
}

#[test]
fn a_warm_session_makes_nothing_maps_nothing_and_calls_two_verbs() {
    const SIZE: usize = 1 << 20;
    for op in [Get, Put] {
        let rig = Rig::new();
        let mut warm_in_a_row = 0;
        // A PUT's free list grows until it can let finished ones linger.
        for turn in 0..60 {
            let made = || {
                [Kind::Qp, Kind::Cq, Kind::Mr, Kind::Pd]
                    .map(|it| rig.faults.count(Verb::Create(it)))
            };
            let before = (made(), rig.server.stats().pinned_bytes);
            let prepare = |it: &Prepare<'_>| rig.server.prepare(it, PrepareOptions::default());
            let (faults, verbs) = rig.faults.verbs_here(|| {
                let flow =
                    rig.begin_with(([ALICE, BOB][turn % 2], op), (0, SIZE), prepare).unwrap();
                let (lease, start) = (rig.server.borrow_staging(flow.id()).unwrap(), page_faults());
                lent(&lease).copy_from_slice(&flow.bytes);
                let faults = page_faults() - start;
                rig.server
                    .finish_staging(lease.handle, Some((SIZE, Ok(ObjectVersion::default()))))
                    .unwrap();
                rig.server.finish_prepare(flow.id(), true).unwrap();
                rig.complete(flow).unwrap();
                faults
            });
            settle(&rig);
            // Reading the count can itself fault once or twice; the buffer has 256 pages.
            let warm = (made(), rig.server.stats().pinned_bytes) == before && faults <= 2;
            warm_in_a_row = if warm && verbs.len() <= 2 { warm_in_a_row + 1 } else { 0 };
            if warm_in_a_row == 8 {
                break;
            }
        }
        assert_eq!(warm_in_a_row, 8, "{op:?} never reached a steady state");
    }
}

#[test]
fn principals_who_take_turns_each_keep_their_own_buffer() {
    let rig = Rig::new();
    for turn in 0..6 {
        let request = unaddressed([ALICE, BOB][turn % 2], Get, 1 << 20);
        let id = rig.server.prepare(&request, PrepareOptions::default()).unwrap().id;
        let (lease, mark) = (rig.server.borrow_staging(Some(id)).unwrap(), request.principal.0[0]);
        assert_eq!(std::mem::replace(&mut lent(&lease)[0], mark), if turn < 2 { 0 } else { mark });
        rig.server.finish_staging(lease.handle, None).unwrap();
    }
}

#[test]
fn shutting_down_leaves_nothing_pinned_while_the_recycler_is_making_spares() {
    let rig = Rig::new();
    let flows = [1, 2, 3, 4].map(|n| rig.publish_at(ALICE, Put, n << 16, n << 13).unwrap());
    rig.faults.script().control_delay = std::time::Duration::from_millis(2);
    flows.into_iter().for_each(|flow| rig.complete(flow).unwrap());
    rig.server.shut_down();
    assert_eq!(rig.server.stats().pinned_bytes, 0);
}

#[test]
fn pinned_memory_keeps_to_its_limit_and_a_prepare_within_quota_is_never_refused() {
    const LIMIT: u64 = 1 << 20;
    let mut options = Options::default();
    (options.quotas.total.bytes, options.quotas.total.sessions) = (LIMIT, 4);
    let rig = Setup { options, ..Setup::default() }.open();
    thread::scope(|scope| {
        for seed in 0..4 {
            let (rig, mut random) = (&rig, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..60 {
                    let (who, op) =
                        (Principal([random.u8(..3); 32]), [Get, Put][random.usize(..2)]);
                    let size = random.usize(LIMIT as usize / 16..=LIMIT as usize / 4);
                    let request =
                        Prepare { psn: random.u32(..1 << 24), ..unaddressed(who, op, size) };
                    let reply = rig.server.prepare(&request, PrepareOptions::default()).unwrap();
                    assert!(rig.faults.registered_bytes() as u64 <= LIMIT + LIMIT / 4 + 4 * 4096);
                    rig.server.cancel(Some(reply.id), who).unwrap();
                }
            });
        }
    });
}

#[test]
fn idle_buffers_are_whole_pages_and_are_returned() {
    let rig = Setup { settings: &[("pool_idle_ms", "20")], ..Setup::default() }.open();
    let mut starts = Vec::new();
    for size in (1..40).map(|step| step * 9001) {
        let flow = rig.publish(ALICE, [Get, Put][size % 2], size);
        starts.extend(flow.reply.staging.map(|staging| staging.addr));
        rig.complete(flow).unwrap();
    }
    assert!(starts.iter().all(|start| start.is_multiple_of(4096)));
    eventually("nothing is pinned", || rig.server.stats().pinned_bytes == 0);
    assert_eq!(rig.faults.live(Kind::Mr), 0);
}

#[test]
fn queue_pairs_that_are_renewed_together_keep_to_the_pools_size() {
    let mut options = Options::default();
    options.quotas.each = options.quotas.total;
    let settings = &[("pool_size", "16"), ("pool_idle_ms", "86400000")];
    let rig = Setup { options, settings, ..Setup::default() }.open();
    let prepare = |psn| {
        let request = Prepare { psn, ..unaddressed(ALICE, Get, 10) };
        rig.server.prepare(&request, PrepareOptions::default()).unwrap();
    };
    // A repeated PSN makes each of these be replaced, which takes several verbs.
    [1; 48].into_iter().for_each(prepare);
    settle(&rig);
    rig.faults.script().control_delay = std::time::Duration::from_millis(5);
    rig.server.cancel_principal(ALICE);
    // These empty the pool while the others wait, so several threads renew them.
    (2..18).for_each(prepare);
    settle(&rig);
    rig.server.cancel_principal(ALICE);
    eventually("only the pool's size is kept", || rig.faults.live(Kind::Qp) <= 16);
}

#[test]
fn a_device_with_few_domains_serves_as_many_puts_as_it_can() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.limits.pds = 9);
    let rig = Setup { faults, ..Setup::default() }.open();
    for size in [100, 10_000, 100_000] {
        let flows: Vec<_> =
            (1..=8).map(|n| rig.publish_at(ALICE, Put, n << 17, size).unwrap()).collect();
        refused(rig.round_trip(BOB, Put, size), Status::Internal, "no Pd left");
        rig.round_trip(BOB, Get, size).unwrap();
        flows.into_iter().for_each(|flow| rig.complete(flow).unwrap());
    }
    eventually("idle ones keep to a quarter", || rig.faults.live(Kind::Pd) <= 1 + 9 / 4);
}

#[test]
fn idle_buffers_make_way_for_whatever_else_is_on_the_device() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.limits.mrs = 2);
    let rig = Setup { faults, ..Setup::default() }.open();
    let fill = || [100, 10_000].map(|size| rig.round_trip(ALICE, Get, size).unwrap());
    fill();
    let region = region(&rig.engine, 4096).unwrap();
    fill();
    drop(rcgate::client::Client::new(&rig.engine, region).unwrap());
    fill();
    let second = Server::new(&rig.engine, Options::default());
    second.prepare(&unaddressed(BOB, Get, 100), PrepareOptions::default()).unwrap();
}

#[test]
fn a_cancelled_get_gives_its_queue_pair_back_while_the_workers_are_busy() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.driver = Driver::Other);
    let rig = Setup { faults, settings: &[("pool_size", "0")], ..Setup::default() }.open();
    let (release, held) = crossbeam::channel::bounded::<()>(0);
    for held in std::iter::repeat_n(held, 100) {
        rig.engine.runtime.run(move || _ = held.recv());
    }
    for _ in 0..20 {
        rig.server.cancel(rig.publish(ALICE, Get, 100).id(), ALICE).unwrap();
    }
    eventually("no queue pair is left", || rig.faults.live(Kind::Qp) == 0);
    drop(release);
}

#[test]
fn sessions_ask_for_no_share_of_the_devices_read_budget() {
    use rcgate::device::Transition::{ReadyToReceive, ReadyToSend};
    let rig = Rig::new();
    [Get, Put].into_iter().for_each(|op| rig.round_trip(ALICE, op, 10).unwrap());
    let script = rig.faults.script();
    let depths: Vec<_> = (script.transitions.iter())
        .filter_map(|transition| match *transition {
            ReadyToReceive { reads_in: depth, .. } | ReadyToSend { reads_out: depth, .. } => {
                Some(depth)
            }
            _ => None,
        })
        .collect();
    assert_eq!(depths, [0; 4]);
}

#[test]
fn a_queue_pair_that_will_not_stop_keeps_its_buffer_until_a_retry_works() {
    let mut options = Options { execute_ms: 50, ..Options::default() };
    (options.quotas.total.bytes, options.quotas.total.sessions) = (65536, 1);
    for op in [Get, Put] {
        let rig = Setup { options, settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
        let flow = rig.publish(ALICE, op, 65536);
        rig.faults.fail(|verb| verb == Verb::Destroy(Kind::Qp));
        rig.server.ready(&flow.ready()).unwrap_err();
        assert_eq!((rig.reasons(), rig.server.stats().staged_bytes), (vec![Reason::TimedOut], 0));
        eventually("it is poisoned", || rig.server.stats().poisoned > 0);
        assert_eq!(rig.server.stats().pinned_bytes, 65536);
        let again = || rig.server.prepare(&unaddressed(BOB, op, 65536), PrepareOptions::default());
        refused(again(), Status::Limit, "not let go");
        rig.faults.heal();
        eventually("the retry frees it", || again().is_ok());
        eventually("nothing is poisoned", || rig.server.stats().poisoned == 0);
    }
}
