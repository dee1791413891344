//! A transfer that fails or is late has stopped before anyone hears of it.

use rcgate::memory::Usage;

use crate::prelude::*;

#[test]
fn a_wrong_rkey_fails_only_its_request() {
    let rig = Rig::new();
    for kind in kinds() {
        let mut exchange = Exchange::new(&rig, kind, 5000);
        for _ in 0..3 {
            exchange.request.token.rkey.0 ^= 0x5500;
            refused(exchange.serve(&rig), Status::Wire, "IBV_WC_REM_ACCESS_ERR");
            exchange.request.token.rkey.0 ^= 0x5500;
            exchange.serve(&rig).unwrap();
        }
    }
    assert_eq!(rig.server.stats().tokens.open, 0);
}

#[test]
fn every_way_of_ending_stops_a_transfer_and_frees_its_memory() {
    type End = fn(&Rig, TokenTransfer);
    let ends: [(End, TokenEnd); 5] = [
        (|_, transfer| transfer.cancel(Wait::Block).unwrap(), TokenEnd::Cancelled),
        (|_, transfer| drop(transfer), TokenEnd::Cancelled),
        (|rig, _kept| assert_eq!(rig.server.cancel_principal(ALICE), 1), TokenEnd::Cancelled),
        (|rig, _kept| assert_eq!(rig.server.drain(10), 1), TokenEnd::ShutDown),
        (|rig, _kept| rig.server.shut_down(), TokenEnd::ShutDown),
    ];
    for (end, why) in ends {
        let (rig, mut exchange) = silent_client();
        let transfer = rig.server.open_token(&exchange.request).unwrap();
        transfer.connected(Wait::Block).unwrap();
        let result = start(|wait| transfer.move_windows(exchange.whole(), wait));
        refused(exchange.object.deregister(), Status::State, "in use");
        let destroyed = rig.faults.count(Verb::Destroy(Kind::Qp));
        end(&rig, transfer);
        assert_eq!(result.recv().unwrap().unwrap_err().status, Status::Stale);
        assert!(rig.faults.count(Verb::Destroy(Kind::Qp)) > destroyed);
        exchange.object.deregister().unwrap();
        assert_eq!(rig.server.stats().tokens.ended[why as usize], 1);
    }
}

#[test]
fn a_silent_client_times_out_and_delays_no_other() {
    let (rig, mut silent) = silent_client();
    let stalled = rig.server.open_token(&silent.request).unwrap();
    stalled.connected(Wait::Block).unwrap();
    let waiting = start(|wait| stalled.finish(silent.whole(), wait));
    silent.request.timeout_ms = 500;
    refused(silent.serve(&rig), Status::Wire, "did not answer within 500 ms");

    rig.client_faults.script().skips_pairing = false;
    for kind in kinds() {
        Exchange::at(&rig, ALICE, kind, 100_000, 5000).unwrap().serve(&rig).unwrap();
    }
    assert!(waiting.try_recv().is_err());
}

#[test]
fn time_spent_in_storage_is_not_the_clients() {
    let rig = Rig::new();
    let mut exchange = Exchange::new(&rig, kinds().next().unwrap(), 100);
    exchange.serve(&rig).unwrap();
    exchange.request.timeout_ms = 500;
    let transfer = rig.server.open_token(&exchange.request).unwrap();
    start(|wait| transfer.move_windows(&[exchange.window(0, 50)], wait)).recv().unwrap().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(700));
    transfer.finish(&[exchange.window(50, 50)], Wait::Block).unwrap();
}

#[test]
fn a_queue_pair_that_will_not_stop_holds_back_its_memory_and_its_error() {
    let (rig, mut exchange) = silent_client();
    let transfer = rig.server.open_token(&exchange.request).unwrap();
    transfer.connected(Wait::Block).unwrap();
    let moved = start(|wait| transfer.move_windows(exchange.whole(), wait));
    rig.faults.fail(|verb| verb == Verb::Destroy(Kind::Qp));
    let cancelled = start(|wait| transfer.cancel(wait));
    eventually("it is poisoned", || rig.server.stats().poisoned > 0);
    let later = start(|wait| transfer.finish(&[], wait));
    rig.server.shut_down();
    assert!([&moved, &cancelled, &later].iter().all(|result| result.try_recv().is_err()));
    refused(exchange.object.deregister(), Status::State, "in use");
    rig.faults.heal();
    refused(moved.recv().unwrap(), Status::Stale, "cancelled");
    assert_eq!(cancelled.recv().unwrap(), Ok(()));
    refused(later.recv().unwrap(), Status::Stale, "cancelled");
    exchange.object.deregister().unwrap();
}

#[test]
fn transfers_and_their_buffers_share_the_sessions_quota() {
    let rig = Rig::new();
    rig.server.set_limits(ALICE, Some(Usage { sessions: 1, qps: 9, bytes: 100 }));
    let exchange = Exchange::new(&rig, kinds().next().unwrap(), 1000);
    let transfer = rig.server.open_token(&exchange.request).unwrap();
    refused(exchange.serve(&rig), Status::Limit, "max_user_sessions");
    refused(rig.publish_at(ALICE, Get, 0, 1), Status::Limit, "max_user_sessions");
    transfer.borrow(60).unwrap();
    refused(transfer.borrow(60), Status::Limit, "max_user_staging_bytes");
    transfer.finish(exchange.whole(), Wait::Block).unwrap();
    exchange.serve(&rig).unwrap();
    drop(transfer);
    assert_eq!(rig.server.stats().staged_bytes, 0);
    rig.server.set_accepting(false);
    refused(exchange.serve(&rig), Status::Limit, "draining");
}
