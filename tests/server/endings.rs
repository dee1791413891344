//! Each session ends exactly once, for the right reason, and gives everything back.

use std::collections::HashSet;

use rcgate::memory::Usage;

use crate::prelude::*;

fn transferring(rig: &Rig) -> u64 {
    rig.server.stats().sessions[2]
}

#[test]
fn every_way_of_ending_stops_a_transfer() {
    type End = fn(&Rig, &Ready);
    let ends: [(End, Reason); 5] = [
        (|rig, it| rig.server.cancel(it.id, ALICE).unwrap(), Reason::Cancelled),
        (|rig, it| rig.server.finish_final(it.id).unwrap(), Reason::Cancelled),
        (|rig, _| assert_eq!(rig.server.cancel_principal(ALICE), 1), Reason::Cancelled),
        (|rig, _| assert_eq!(rig.server.drain(10), 1), Reason::ShutDown),
        (|rig, _| rig.server.shut_down(), Reason::ShutDown),
    ];
    for (place, (end, reason)) in ends.into_iter().enumerate() {
        let rig = Setup { settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
        let flow = rig.publish(ALICE, [Put, Get][place % 2], 100);
        thread::scope(|scope| {
            let ready = flow.ready();
            let rig = &rig;
            let transfer = scope.spawn(move || rig.server.ready(&ready));
            eventually("the transfer starts", || transferring(rig) == 1);
            end(rig, &ready);
            refused(transfer.join().unwrap(), Status::Stale, "cancelled");
        });
        assert_eq!((rig.reasons(), rig.ended.lock()[0].bytes), (vec![reason], 0));
        assert_eq!(rig.ended.lock()[0].outcome, Outcome::NoFault);
    }
}

#[test]
fn racing_ends_report_each_session_once() {
    let options = Options { prepare_ms: 8, execute_ms: 8, ..Options::default() };
    let (rig, mut random) =
        (Setup { options, ..Setup::default() }.open(), fastrand::Rng::with_seed(3));
    let mut prepared = HashSet::new();
    for turn in 0..100 {
        let prepare =
            |request: &Prepare<'_>| rig.server.prepare(request, PrepareOptions::default());
        let flow = rig.begin_with((ALICE, [Get, Put][turn % 2]), (0, 5000), prepare).unwrap();
        prepared.insert(flow.reply.id);
        let (id, pause) = (flow.id(), std::time::Duration::from_micros(random.u64(..400)));
        thread::scope(|scope| {
            scope.spawn(|| (thread::sleep(pause), rig.server.cancel(id, ALICE)));
            let _ = rig.stage(&flow).and_then(|()| rig.complete(flow));
        });
    }
    rig.server.shut_down();
    let ended: Vec<_> = rig.ended.lock().iter().map(|end| end.id).collect();
    assert_eq!((ended.len(), HashSet::from_iter(ended)), (100, prepared));
    let stats = rig.server.stats();
    assert_eq!((stats.sessions, stats.staged_bytes, stats.pinned_bytes), ([0; 5], 0, 0));
}

#[test]
fn a_session_expires_by_its_own_deadline_and_the_next_is_kept() {
    let rig = Rig::new();
    let prepare = |prepare_ms| {
        rig.server.prepare(
            &unaddressed(ALICE, Put, 10),
            PrepareOptions { prepare_ms, ..PrepareOptions::default() },
        )
    };
    let ids = [None, Some(150), Some(10)].map(|ms| prepare(ms).unwrap().id);
    eventually("two expire", || rig.reasons().len() == 2);
    let expired: HashSet<_> =
        rig.ended.lock().iter().map(|end| (end.id, end.reason as u8)).collect();
    assert_eq!(expired, [ids[1], ids[2]].map(|id| (id, Reason::Expired as u8)).into());
    rig.server.cancel(Some(ids[0]), ALICE).unwrap();
}

#[test]
fn no_time_to_transfer_refuses_every_transfer() {
    let rig =
        Setup { options: Options { execute_ms: 0, ..Options::default() }, ..Setup::default() };
    let rig = rig.open();
    refused(rig.round_trip(ALICE, Get, 10), Status::Wire, "within 0 ms");
    refused(rig.round_trip(ALICE, Put, 10), Status::Wire, "within 0 ms");
}

#[test]
fn shutting_down_waits_for_a_view_and_the_gateway_has_the_last_word() {
    let rig = Rig::new();
    let mut flow = rig.publish(ALICE, Put, 100);
    flow.connect().unwrap();
    rig.server.ready(&flow.ready()).unwrap();
    let view = rig.server.put_data(flow.id()).unwrap();
    thread::scope(|scope| {
        let closing = scope.spawn(|| rig.server.shut_down());
        eventually("it is ending", || rig.server.stats().sessions[4] == 1);
        assert!(lent(&view) == flow.bytes && !closing.is_finished() && rig.reasons().is_empty());
        rig.server.finish_put(view.handle, true).unwrap();
    });
    assert_eq!(rig.reasons(), [Reason::Done]);
}

#[test]
fn draining_lets_open_sessions_finish_and_takes_no_new_ones() {
    let rig = Rig::new();
    let flow = rig.publish(ALICE, Get, 100);
    rig.server.set_accepting(false);
    thread::scope(|scope| {
        let drained = scope.spawn(|| rig.server.drain(60_000));
        refused(rig.round_trip(BOB, Get, 100), Status::Limit, "draining");
        rig.complete(flow).unwrap();
        assert_eq!(drained.join().unwrap(), 0);
    });
    rig.server.set_accepting(true);
    rig.round_trip(BOB, Get, 100).unwrap();
}

#[test]
fn one_principal_can_be_limited_and_cancelled_alone() {
    let rig = Rig::new();
    let (_alices, bobs) =
        ([(); 3].map(|()| rig.publish(ALICE, Put, 10)), rig.publish(BOB, Get, 10));
    rig.server.set_limits(ALICE, Some(Usage { sessions: 2, qps: 9, bytes: 100 }));
    refused(rig.round_trip(ALICE, Get, 1), Status::Limit, "max_user_sessions is 2: 3 in use");
    assert_eq!(rig.server.cancel_principal(ALICE), 3);
    refused(rig.round_trip(ALICE, Get, 101), Status::Limit, "max_user_staging_bytes");
    rig.complete(bobs).unwrap();
    rig.round_trip(BOB, Get, 101).unwrap();
    rig.server.set_limits(ALICE, None);
    rig.round_trip(ALICE, Get, 101).unwrap();
    assert_eq!(rig.server.stats().refusals, [0, 0, 0, 1, 0, 1, 0, 0, 0, 0]);
}

#[test]
fn a_surplus_release_cannot_free_a_slot_that_a_transfer_holds() {
    let options = Options { ready_slots: 1, ..Options::default() };
    let (rig, (done, result)) = (Setup { options, ..Setup::default() }.open(), mpsc::channel());
    let flow = rig.publish(ALICE, Put, 10);
    rig.server
        .start_ready(&flow.ready(), move |reply| done.send(collected(reply)).unwrap())
        .unwrap();
    rig.server.ready_slots.take_back();
    refused(rig.server.ready_slots.lend(), Status::Limit, "max_ready_slots");
    rig.server.cancel(flow.id(), ALICE).unwrap();
    result.recv().unwrap().unwrap_err();
    rig.server.ready_slots.lend().unwrap();
}

#[test]
fn clients_that_vanish_leave_nothing_behind_with_no_new_traffic() {
    let options = Options { prepare_ms: 1500, execute_ms: 50, ..Options::default() };
    let settings = &[("pool_idle_ms", "20"), ("pool_warm", "0")];
    let rig = Setup { options, settings, ..Setup::default() }.open();
    for op in [Get, Put] {
        drop(rig.publish(ALICE, op, 100));
        let ready = rig.publish(ALICE, op, 100).ready();
        rig.server.start_ready(&ready, |reply| assert!(reply.is_err())).unwrap();
    }
    let live = || [Kind::Qp, Kind::Cq, Kind::Mr, Kind::Pd].map(|kind| rig.faults.live(kind));
    eventually("all but the shared domain has gone", || live() == [0, 0, 0, 1]);
    assert_eq!(rig.reasons().len(), 4);
}
