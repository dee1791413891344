//! Buffers that a gateway has had made ahead.

use crate::prelude::*;

const SIZE: usize = 1 << 20;

fn with_limit(bytes: u64, settings: &[(&str, &str)]) -> Rig {
    let mut options = Options::default();
    options.quotas.total.bytes = bytes;
    Setup { options, settings, ..Setup::default() }.open()
}

fn pinned(rig: &Rig) -> usize {
    rig.server.stats().pinned_bytes as usize
}

/// Stages a GET's first byte and gives up, and says what that byte was.
fn mark_a_buffer(rig: &Rig, id: rcgate::base::SessionId, mark: u8) -> u8 {
    let lease = rig.server.borrow_staging(Some(id)).unwrap();
    let found = std::mem::replace(&mut lent(&lease)[0], mark);
    rig.server.finish_staging(lease.handle, None).unwrap();
    found
}

fn prepare_get(rig: &Rig, who: Principal, size: usize) -> rcgate::base::SessionId {
    rig.server.prepare(&unaddressed(who, Get, size), PrepareOptions::default()).unwrap().id
}

#[test]
fn the_first_sessions_of_a_warm_size_register_nothing() {
    for op in [Get, Put] {
        let rig = Rig::new();
        rig.server.warm(op, SIZE as u64 - 9, 2).unwrap();
        assert_eq!(pinned(&rig), 2 * SIZE);
        let flows = [(ALICE, 0), (BOB, SIZE)]
            .map(|(who, offset)| rig.publish_at(who, op, offset, SIZE - 1).unwrap());
        assert_eq!((rig.server.stats().buffer_pool, pinned(&rig)), ([2, 0], 2 * SIZE));
        flows.into_iter().for_each(|flow| rig.complete(flow).unwrap());
        rig.server.shut_down();
        assert_eq!(pinned(&rig), 0);
    }
}

#[test]
fn warm_buffers_outlast_idle_ones_until_the_count_is_zero() {
    let rig = Setup { settings: &[("pool_idle_ms", "20")], ..Setup::default() }.open();
    rig.server.warm(Get, SIZE as u64, 1).unwrap();
    let ids = [SIZE, SIZE, 4096].map(|size| prepare_get(&rig, ALICE, size));
    assert_eq!(ids.map(|id| mark_a_buffer(&rig, id, 1)), [0; 3]);
    eventually("only the warm one is left", || pinned(&rig) == SIZE);
    eventually("it is cleared", || {
        thread::sleep(std::time::Duration::from_millis(50));
        mark_a_buffer(&rig, prepare_get(&rig, ALICE, SIZE), 1) == 0
    });
    rig.server.warm(Get, SIZE as u64, 0).unwrap();
    eventually("nothing is pinned", || pinned(&rig) == 0);
}

#[test]
fn a_request_evicts_warm_buffers_and_they_come_back() {
    let rig = with_limit(4 << 20, &[("pool_idle_ms", "20")]);
    rig.server.warm(Get, SIZE as u64, 3).unwrap();
    let large = prepare_get(&rig, ALICE, 4 << 20);
    assert_eq!(pinned(&rig), 4 << 20);
    refused(rig.server.warm(Get, 4096, 1), Status::Limit, "buffers in use hold");
    rig.server.cancel(Some(large), ALICE).unwrap();
    eventually("they are made again", || pinned(&rig) == 3 * SIZE);
}

#[test]
fn a_tenant_that_churns_other_sizes_evicts_no_warm_buffer() {
    for (total, each) in [(8 << 20, 8 << 20), (256 << 20, 4 << 20)] {
        let mut options = Options::default();
        (options.quotas.total.bytes, options.quotas.each.bytes) = (total, each);
        let rig = Setup { options, ..Setup::default() }.open();
        rig.server.warm(Get, SIZE as u64, 2).unwrap();
        for size in [SIZE, 2 << 20, 3 << 20, 4 << 20, 5 << 19] {
            mark_a_buffer(&rig, prepare_get(&rig, ALICE, size), 1);
        }
        let (misses, warm) = (rig.server.stats().buffer_pool[1], [ALICE, BOB]);
        let ids = warm.map(|who| prepare_get(&rig, who, SIZE));
        assert_eq!(rig.server.stats().buffer_pool[1], misses);
        assert_eq!(ids.map(|id| mark_a_buffer(&rig, id, 2)), [1, 0]);
    }
}

#[test]
fn a_call_takes_the_room_of_idle_buffers_and_a_lower_count_frees_its_own() {
    let rig = with_limit(8 << 20, &[]);
    mark_a_buffer(&rig, prepare_get(&rig, ALICE, 7 << 20), 1);
    rig.server.warm(Get, SIZE as u64, 7).unwrap();
    let held = [(); 3].map(|()| prepare_get(&rig, ALICE, SIZE));
    rig.server.warm(Get, SIZE as u64, 1).unwrap();
    eventually("the idle ones are freed", || pinned(&rig) == held.len() * SIZE);
    held.into_iter().for_each(|id| rig.server.cancel(Some(id), ALICE).unwrap());
    eventually("so are those that come back", || pinned(&rig) == SIZE);
}

#[test]
fn a_call_that_the_device_refuses_keeps_nothing_of_its_own() {
    let rig = Rig::new();
    rig.server.warm(Get, SIZE as u64, 1).unwrap();
    let mut registrations = 0;
    rig.faults.fail(move |verb| {
        registrations += usize::from(verb == Verb::Create(Kind::Mr));
        verb == Verb::Create(Kind::Mr) && registrations % 4 == 0
    });
    refused(rig.server.warm(Get, SIZE as u64, 10), Status::Internal, "made to fail");
    eventually("the earlier count stands", || pinned(&rig) == SIZE);
}

#[test]
fn calls_at_once_leave_the_count_of_one_that_succeeded() {
    let rig = with_limit(8 << 20, &[]);
    for _ in 0..10 {
        rig.server.warm(Get, SIZE as u64, 0).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| rig.server.warm(Get, SIZE as u64, 3).unwrap());
            refused(rig.server.warm(Get, SIZE as u64, 8), Status::Limit, "15/16");
        });
        eventually("three are kept", || pinned(&rig) == 3 * SIZE);
    }
}

#[test]
fn a_count_that_cannot_be_kept_is_refused_and_the_earlier_one_stands() {
    let rig = with_limit(4 << 20, &[("pool_size", "8"), ("pool_idle_ms", "20")]);
    rig.server.warm(Get, SIZE as u64, 2).unwrap();
    refused(rig.server.warm(Get, SIZE as u64, 4), Status::Limit, "max_staging_bytes");
    refused(rig.server.warm(Get, i32::MAX as u64, u32::MAX), Status::Limit, "max_staging_bytes");
    refused(rig.server.warm(Put, 4096, 9), Status::Limit, "pool_size");
    refused(rig.server.warm(Get, 0, 1), Status::Arg, "not 0");
    mark_a_buffer(&rig, prepare_get(&rig, ALICE, 4096), 1);
    eventually("the idle buffer is returned", || pinned(&rig) == 2 * SIZE);
}
