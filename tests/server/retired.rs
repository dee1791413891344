//! A stale packet never lands in a later session.

use std::collections::HashSet;

use rcgate::base::Psn;
use rcgate::client::Answer;
use rcgate::device::WorkStatus;

use crate::prelude::*;
use crate::rogue::{COOKIE, Rogue};

#[test]
fn a_psn_is_never_expected_twice_on_one_qp_number() {
    for lowest_free in [false, true] {
        let faults = Faults::default();
        faults.script().gives_lowest_free_qpn = lowest_free;
        let (rig, mut seen) = (Setup { faults, ..Setup::default() }.open(), HashSet::new());
        for turn in 0..240 {
            // Runs of three packets: the same each time, then overlapping across the wrap.
            let psn = if turn < 120 { 1 } else { [0xff_fffe, 0, 5][turn % 3] };
            let op = [Get, Put][turn / 6 % 2];
            let request = Prepare { psn, ..unaddressed(ALICE, op, 3 * 4096) };
            let reply = rig.server.prepare(&request, PrepareOptions::default()).unwrap();
            for packet in 0..if op == Put { 3 } else { 1 } {
                assert!(seen.insert((reply.qpn, (psn + packet) & 0xff_ffff)), "turn {turn}");
            }
            assert_ne!(reply.psn.get(), 0);
            rig.server.cancel(Some(reply.id), ALICE).unwrap();
        }
    }
}

#[test]
fn a_replayed_put_does_not_reach_the_next_user_of_its_buffer() {
    let mut options = Options::default();
    options.quotas.total.bytes = 4096;
    let client_settings = &[("ack_timeout", "15"), ("retry_count", "2")];
    let rig = Setup { options, client_settings, ..Setup::default() }.open();
    let mut first = Rogue::publish(&rig, ALICE, Put, 100, 1);
    rig.server.finish_put(first.put(&rig, 0, 100).handle, true).unwrap();

    let second = Rogue::publish(&rig, BOB, Put, 100, 1);
    assert_eq!(second.reply.staging, first.reply.staging);
    first.rewind(1);
    assert_ne!(first.write(first.staging(0), 100, Some(COOKIE)), WorkStatus::SUCCESS);
    let lease = rig.server.borrow_staging(Some(second.reply.id)).unwrap();
    assert_eq!(lent(&lease), [0; 100]);
    rig.server.finish_staging(lease.handle, None).unwrap();
}

#[test]
fn a_finished_put_still_acknowledges_a_repeat_of_its_write() {
    let rig = Rig::new();
    let mut client = Rogue::publish(&rig, ALICE, Put, 100, 77);
    let view = client.put(&rig, 0, 100);
    lent(&view).fill(1);
    client.rewind(77);
    assert_eq!(client.write(client.staging(0), 100, Some(COOKIE)), WorkStatus::SUCCESS);
    assert_eq!(lent(&view), [1; 100]);
    rig.server.finish_put(view.handle, true).unwrap();
}

#[test]
fn a_full_ring_refuses_rather_than_forgets() {
    let mut options = Options::default();
    options.quotas.each = options.quotas.total;
    let settings = &[("ring_size", "5"), ("pool_idle_ms", "20")];
    let rig = Setup { options, settings, ..Setup::default() }.open();
    rig.round_trip(ALICE, Get, 10).unwrap();
    rig.round_trip(ALICE, Put, 10).unwrap();
    for op in [Get, Put] {
        refused(rig.round_trip(ALICE, op, 10), Status::Limit, "ring_size");
    }
    eventually("both sessions' runs are recorded", || rig.server.stats().retired_runs == 4);
    assert_eq!((rig.server.stats().staged_bytes, rig.reasons().len()), (0, 2));
}

#[test]
fn a_client_retires_the_psns_that_a_stream_of_short_windows_could_use() {
    let client_faults = Faults::default();
    client_faults.script().gives_lowest_free_qpn = true;
    let client_settings = &[("pool_warm", "0")];
    let rig = Setup { client_faults, client_settings, ..Setup::default() }.open();
    let request = unaddressed(ALICE, Get, 16);
    let Prepared { token, qpn, staging, .. } =
        rig.server.prepare(&request, PrepareOptions::default()).unwrap();
    let mut numbers = HashSet::new();
    // In windows of one byte, each of these GETs would use PSN 16.
    for psn in 1..=16 {
        let mut transfer = rig.client.begin(Get, 0, 16).unwrap();
        transfer.connect(&Answer { token, qpn, psn: Psn::wrapping(psn), staging }).unwrap();
        assert!(numbers.insert(transfer.offer().qpn), "PSN {psn}");
    }
}
