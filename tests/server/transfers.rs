//! Bytes arrive whole, or the transfer says that they did not.

use rcgate::device::{Completion, Event, Mtu, QpFault, Transition, WorkStatus};
use rcgate::wire::Checksum;

use crate::prelude::*;
use crate::rogue::{COOKIE, Rogue};

pub fn with_message_limit(bytes: u32) -> Faults {
    let faults = Faults::default();
    faults.script().edit_port = Some(Box::new(move |_, port| port.max_message = bytes));
    faults
}

#[test]
fn every_size_arrives_whole_with_either_kind_of_driver() {
    for cautious in ["off", "on"] {
        let settings = &[("cautious_verbs", cautious)];
        let rig = Setup { settings, client_settings: settings, ..Setup::default() }.open();
        for size in [1, 4095, 4096, 4097, 65537, (1 << 20) + 1] {
            for (who, op) in [(ALICE, Get), (BOB, Get), (ALICE, Put), (BOB, Put)] {
                rig.round_trip(who, op, size).unwrap();
            }
        }
        assert_eq!(rig.reasons(), [Reason::Done; 24]);
        let resets = rig.faults.script().transitions.contains(&Transition::Reset);
        assert!(cautious == "off" || !resets, "a cautious server reset a queue pair");
    }
}

#[test]
fn many_threads_share_one_server_and_one_client() {
    let rig = Rig::new();
    thread::scope(|scope| {
        for user in 0..8u8 {
            let rig = &rig;
            scope.spawn(move || {
                for turn in 0..20 {
                    let (op, offset) = ([Get, Put][turn % 2], usize::from(user) << 16);
                    let flow = rig.publish_at(Principal([user; 32]), op, offset, 1 + turn * 3001);
                    rig.complete(flow.unwrap()).unwrap();
                }
            });
        }
    });
    assert_eq!(rig.reasons(), [Reason::Done; 160]);
}

#[test]
fn the_message_limit_is_exact_and_is_checked_after_the_quota() {
    let rig = Setup { faults: with_message_limit(65536), ..Setup::default() }.open();
    let prepare =
        |op, size| rig.server.prepare(&unaddressed(ALICE, op, size), PrepareOptions::default());
    for op in [Get, Put] {
        rig.round_trip(ALICE, op, 65535).unwrap();
        rig.round_trip(ALICE, op, 65536).unwrap();
        refused(prepare(op, 65537), Status::Arg, "at most 65536 bytes");
        refused(prepare(op, (1 << 30) + 1), Status::Limit, "max_user_staging_bytes");
        refused(prepare(op, 4 << 30), Status::Arg, "outside 1 to 2147483647");
    }
    assert_eq!(rig.server.stats().staged_bytes, 0);
}

#[test]
fn a_get_is_split_only_when_that_is_turned_on() {
    let (faults, settings) = (with_message_limit(10_000), &[("split_gets", "on")]);
    let rig = Setup { faults, settings, ..Setup::default() }.open();
    for size in [10_000, 10_001, 20_000, 123_457] {
        rig.round_trip(ALICE, Get, size).unwrap();
    }
    refused(rig.round_trip(ALICE, Put, 10_001), Status::Arg, "upload in parts");
}

#[test]
fn a_put_with_the_wrong_cookie_or_length_fails() {
    let rig = Rig::new();
    for (len, cookie, naming) in [(99, COOKIE, "99 bytes, not 100"), (100, 1, "not the cookie")] {
        let mut client = Rogue::publish(&rig, ALICE, Put, 100, 5);
        assert_eq!(client.write(client.staging(0), len, Some(cookie)), WorkStatus::SUCCESS);
        refused(rig.server.ready(&client.ready()), Status::Wire, naming);
    }
    assert_eq!(rig.reasons(), [Reason::VerifyFailed; 2]);
}

#[test]
fn a_get_that_nobody_takes_is_busy_and_then_works() {
    let rig = Setup { settings: &[("ack_timeout", "14")], ..Setup::default() }.open();
    let flow = rig.publish(ALICE, Get, 10_000);
    assert_eq!(rig.server.ready(&flow.ready()), Ok(Final::Busy));
    assert!(rig.reasons().is_empty());
    rig.complete(flow).unwrap();
}

#[test]
fn a_silent_peer_fails_at_the_deadline_however_long_the_retries_are() {
    let options = Options { execute_ms: 100, ..Options::default() };
    let rig = Setup { options, settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
    for op in [Get, Put] {
        refused(rig.server.ready(&rig.publish(ALICE, op, 10).ready()), Status::Wire, "MTU");
    }
    assert_eq!(rig.reasons(), [Reason::TimedOut; 2]);
}

#[test]
fn ends_with_different_mtus_never_report_success_for_the_wrong_bytes() {
    let options = Options { execute_ms: 1200, ..Options::default() };
    let (small, large) = (&[("path_mtu", "1024")], &[("path_mtu", "4096")]);
    for (settings, client_settings) in [(small, large), (large, small)] {
        let rig = Setup { options, settings, client_settings, ..Setup::default() }.open();
        for op in [Get, Put] {
            rig.round_trip(ALICE, op, 1000).unwrap();
            // Soft-RoCE does not check a packet's length, so there it may work.
            let outcome = rig.round_trip(ALICE, op, 20_000);
            assert!(outcome.as_ref().err().is_none_or(|it| it.status == Status::Wire));
            assert!(outcome.is_err() || rig.engine.adapters()[0].traits.name == "rxe");
            let Err(failure) = outcome else { continue };
            assert!(failure.message.contains("MTU") || failure.message == "busy", "{failure}");
            if rig.engine.adapters()[0].traits.reports_qp_faults {
                let ours = format!("MTU {}, as ours is", settings[0].1);
                assert!(failure.message.contains(&ours), "{failure}");
                assert!(failure.message.contains("vendor_err 0x"), "{failure}");
            }
        }
    }
    let rig = Setup { settings: small, client_settings: small, ..Setup::default() }.open();
    rig.round_trip(ALICE, Put, 20_000).unwrap();
    let mtu_is_set = |it: &Transition| matches!(it, Transition::ReadyToReceive { path, .. } if Some(path.mtu) == Mtu::new(1024));
    assert!(rig.faults.script().transitions.iter().any(mtu_is_set));
}

#[test]
fn a_failure_names_its_queue_pairs_asynchronous_event() {
    let (small, large) = (&[("path_mtu", "1024")], &[("path_mtu", "4096")]);
    let options = Options { execute_ms: 100, ..Options::default() };
    let rig = Setup { options, settings: small, client_settings: large, ..Setup::default() }.open();
    let (adapter, mut flow) = (&rig.engine.adapters()[0], rig.publish(ALICE, Put, 20_000));
    let number = flow.reply.qpn.get();
    if adapter.traits.reports_qp_faults {
        flow.connect().unwrap();
    } else {
        rig.faults.raise(&server_device(), Event::Qp { number, fault: QpFault::InvalidRequest });
    }
    let flushed =
        Completion { vendor_error: 0xf9, ..Completion::new(number, 0, WorkStatus::FLUSHED) };
    let wanted = "IBV_WC_WR_FLUSH_ERR (5), vendor_err 0xf9 after IBV_EVENT_QP_REQ_ERR: is the \
                  peer's MTU 4096, as ours is?";
    eventually("the event is named", || adapter.explain(&flushed, Mtu::MAX) == wanted);
}

#[test]
fn the_checksum_covers_exactly_the_sessions_bytes() {
    let rig = Rig::new();
    for op in [Get, Put] {
        let mut flow = rig.publish(ALICE, op, 5000);
        if op == Put {
            refused(rig.server.checksum(flow.id()), Status::State, "yet");
        }
        flow.connect().unwrap();
        rig.server.ready(&flow.ready()).unwrap();
        let sum = rig.server.checksum(flow.id()).unwrap();
        assert_eq!(sum, Checksum::of(&flow.bytes));
        flow.finish(Some(sum)).unwrap();
        rig.server.finish_final(flow.id()).unwrap();
    }
}
