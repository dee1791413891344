//! A client reaches only its own buffer, only for a while, and sees nobody else's bytes.

use rcgate::device::WorkStatus;

use crate::prelude::*;
use crate::rogue::{COOKIE, INK, Rogue};

const IMPATIENT: &[(&str, &str)] = &[("ack_timeout", "15"), ("retry_count", "3")];

/// With room for only one buffer, so that each session gets the last one's.
fn cramped(bytes: u64) -> Rig {
    let mut options = Options::default();
    options.quotas.total.bytes = bytes;
    Setup { options, client_settings: IMPATIENT, ..Setup::default() }.open()
}

#[test]
fn a_lease_never_shows_another_principals_bytes() {
    for class in [4096, 65536] {
        let rig = cramped(class as u64);
        // Alice's short GET must not make the pool forget the tail of her long one.
        for (first, second) in [(ALICE, BOB), (BOB, ALICE), (ALICE, BOB)] {
            rig.round_trip(first, Get, class).unwrap();
            rig.round_trip(first, Get, class - 100).unwrap();
            let id =
                rig.server.prepare(&unaddressed(second, Get, class), PrepareOptions::default());
            let lease = rig.server.borrow_staging(Some(id.unwrap().id)).unwrap();
            assert!(lent(&lease).iter().all(|&byte| byte == 0));
            rig.server.finish_staging(lease.handle, None).unwrap();
        }
    }
}

#[test]
fn a_view_never_shows_what_another_wrote_past_its_own_size() {
    let rig = cramped(4096);
    let mut alice = Rogue::publish(&rig, ALICE, Put, 10, 100);
    assert_eq!(alice.write(alice.staging(0), 4096, None), WorkStatus::SUCCESS);
    let view = alice.put(&rig, 0, 10);
    let alices_buffer = view.start;
    rig.server.finish_put(view.handle, true).unwrap();

    // Bob's write has the right length but lands late in the buffer, leaving its start unwritten.
    let view = Rogue::publish(&rig, BOB, Put, 2000, 200).put(&rig, 2000, 2000);
    assert_eq!(view.start, alices_buffer);
    assert!(lent(&view).iter().all(|&byte| byte == 0));
    rig.server.finish_put(view.handle, false).unwrap();
}

#[test]
fn a_known_address_and_rkey_give_nothing() {
    let rig = Setup { client_settings: IMPATIENT, ..Setup::default() }.open();
    let mut victim = rig.publish(ALICE, Put, 4096);
    for op in [Put, Get] {
        let mut thief = Rogue::publish(&rig, BOB, op, 4096, 300);
        assert_ne!(thief.write(victim.reply.staging.unwrap(), 4096, None), WorkStatus::SUCCESS);
    }
    let lease = rig.server.borrow_staging(victim.id()).unwrap();
    assert!(lent(&lease).iter().all(|&byte| byte == 0));
    rig.server.finish_staging(lease.handle, Some((4096, Ok(ObjectVersion::default())))).unwrap();
    victim.connect().unwrap();
    let reply = rig.server.ready(&victim.ready());
    rig.conclude(victim, reply).unwrap();
}

#[test]
fn a_put_is_frozen_even_by_a_driver_that_ignores_access_flags() {
    for ignores in [false, true] {
        let faults = Faults::default();
        if ignores {
            faults.script().ignores_access_changes = true;
            faults.script().edit_device = Some(|device| device.driver = Driver::Other);
        }
        let rig = Setup { faults, client_settings: IMPATIENT, ..Setup::default() }.open();
        for turn in 0..3 {
            let mut client = Rogue::publish(&rig, ALICE, Put, 100, 400 + 10 * turn);
            let view = client.put(&rig, 0, 100);
            assert_eq!(lent(&view), [INK; 100]);
            lent(&view).fill(1);
            assert_ne!(client.write(client.staging(0), 100, None), WorkStatus::SUCCESS);
            assert_eq!(lent(&view), [1; 100]);
            rig.server.finish_put(view.handle, true).unwrap();
        }
    }
}

#[test]
fn a_seal_that_fails_fails_the_put() {
    for (cautious, verb) in [("off", Verb::Modify), ("on", Verb::Destroy(Kind::Mr))] {
        let rig = Setup { settings: &[("cautious_verbs", cautious)], ..Setup::default() }.open();
        let mut client = Rogue::publish(&rig, ALICE, Put, 100, 500);
        client.write(client.staging(0), 100, Some(COOKIE));
        rig.faults.fail(move |called| called == verb);
        refused(rig.server.ready(&client.ready()), Status::Wire, "made to fail");
        rig.faults.heal();
        assert_eq!(rig.reasons(), [Reason::WireFailed]);
    }
}

#[test]
fn get_memory_shares_no_domain_with_anything_a_peer_can_reach() {
    let rig = Rig::new();
    let _cache = region(&rig.engine, 4096).unwrap();
    rig.round_trip(ALICE, Get, 100).unwrap();
    rig.round_trip(ALICE, Put, 100).unwrap();
    assert_eq!(rig.publish(ALICE, Get, 100).reply.staging, None);
    let script = rig.faults.script();
    assert!(!script.exposed_pds.is_empty() && !script.private_pds.is_empty());
    assert!(script.exposed_pds.is_disjoint(&script.private_pds));
}

#[test]
fn tickets_work_only_once_and_only_where_they_came_from() {
    let (rig, other) = (Rig::new(), Rig::new());
    let id =
        rig.server.prepare(&unaddressed(ALICE, Get, 10), PrepareOptions::default()).unwrap().id;
    let lease = rig.server.borrow_staging(Some(id)).unwrap();
    refused(other.server.finish_staging(lease.handle, None), Status::Stale, "handle");
    refused(rig.server.finish_put(lease.handle, true), Status::Stale, "handle");
    rig.server.finish_staging(lease.handle, Some((10, Ok(ObjectVersion::default())))).unwrap();
    refused(rig.server.finish_staging(lease.handle, None), Status::Stale, "spent");
    refused(rig.server.borrow_staging(Some(id)), Status::Double, "borrowed");
}

#[test]
fn logs_hold_no_principal_cookie_or_target() {
    let options = Options { execute_ms: 20, ..Options::default() };
    let (rig, (lines, read)) = (Setup { options, ..Setup::default() }.open(), mpsc::channel());
    rig.server.set_log_sink(Some(Arc::new(move |line| _ = lines.send(line.message.to_string()))));
    let flow = rig.publish(Principal([0xab; 32]), Put, 10);
    rig.server.ready(&flow.ready()).unwrap_err();
    let (line, cookie) = (read.iter().nth(1).unwrap(), flow.ready().cookie);
    assert!(line.contains(&flow.reply.id.to_string()), "{line}");
    for secret in ["abababab", "171, 171", "/b/k", &cookie.to_string(), &format!("{cookie:08x}")] {
        assert!(!line.contains(secret), "{line}");
    }
}

#[test]
fn a_put_that_starts_late_shows_nothing_of_an_earlier_object() {
    let mut options = Options::default();
    options.quotas.total.bytes = 40_960;
    let rig = Setup { options, ..Setup::default() }.open();
    // These share a class of 40,960 bytes, and the quota has room for just one buffer of it.
    for (size, shift) in [(40_000, 960), (32_769, 8191), (32_769, 1), (36_000, 4960), (40_960, 0)] {
        rig.round_trip(ALICE, Put, 40_960).unwrap();
        let mut client = Rogue::publish(&rig, ALICE, Put, size, 1);
        let view = client.put(&rig, shift as u64, size as u32);
        assert!(lent(&view) == [vec![0; shift], vec![INK; size - shift]].concat(), "{shift}");
        rig.server.finish_put(view.handle, true).unwrap();
    }
}
