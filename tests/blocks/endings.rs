//! A deadline, a cancel, a lost link or a failed verb ends a batch once, with true results.

use rcgate::base::Status;
use rcgate::blocks::Verdict::{Done, Failed, Missing};
use rcgate::blocks::*;
use rcgate::device::Kind;
use rcgate::link::LinkOptions;

use crate::rig::*;
use crate::support::faulty::{Faults, Verb as DeviceVerb};
use crate::support::sweep::sweep;
use crate::support::{eventually, pattern, refused};

#[test]
fn after_a_cancel_or_a_deadline_the_gateway_touches_nothing() {
    let rig = Rig::new(shape(4, true));
    let cache = rig.gateway_host.filled(BLOCK, 1);
    for (op_options, status, naming) in
        [(1.into(), Status::Stale, "cancelled"), (within(700, 1), Status::Wire, "deadline")]
    {
        rig.try_ask(Verb::Get, &[0, 1, 2], ALL, op_options).unwrap();
        let batch = rig.batches.take();
        rig.answer(&batch, vec![from_source(0, range(&cache, 0, BLOCK)), verdict_only(1, Missing)])
            .unwrap();
        if status == Status::Stale {
            rig.link.cancel(1).unwrap();
        }
        refused(rig.ends_with(&[(Done, BLOCK), (Missing, 0), (Failed, 0)]), status, naming);
        refused(batch.staging(2), Status::Stale, "given up");
        refused(
            rig.answer(&batch, vec![from_source(2, range(&cache, 0, BLOCK))]),
            Status::Stale,
            "given up",
        );
        drop(batch);
        assert!(rig.results.within(50).is_none());
        assert!(rig.memory.block(0) == pattern(BLOCK, 1) && rig.memory.block(2) == [0; BLOCK]);
    }
}

#[test]
fn a_cancel_in_the_middle_of_a_get_reports_just_the_blocks_that_landed() {
    let (count, size) = (64, 1 << 20);
    let rig = Rig::new(Shape { layers: 1, layer_bytes: size as u64, ..shape(count, false) });
    let (cache, ids) = (rig.gateway_host.filled(size, 2), Vec::from_iter(0..count));
    let batch = rig.ask(Verb::Get, &ids);
    batch
        .answer(ids.iter().map(|&index| from_source(index, whole(&cache))).collect(), drop)
        .unwrap();
    // It may have finished already, on a fast device.
    let _ = rig.link.cancel(1);
    let (results, expected) = (rig.results.take(), pattern(size, 2));
    let bytes = rig.memory.planes[0].to_vec().unwrap();
    for (key, block) in results.keys.iter().zip(bytes.chunks(size)) {
        assert_eq!(key.verdict, if block == expected { Done } else { Failed });
    }
    assert_eq!(results.failure.is_some(), results.keys.contains(&KeyResult::FAILED));
}

#[test]
fn a_put_that_is_being_stored_is_waited_for() {
    let rig = Rig::new(shape(4, false));
    let batch = rig.ask(Verb::Put, &[0, 1]);
    rig.fetch(&batch, vec![staged(0)]).unwrap();
    rig.link.cancel(1).unwrap();
    eventually("the gateway hears", || rig.fetch(&batch, vec![]).is_err());
    assert!(rig.results.within(50).is_none());
    rig.answer(&batch, vec![verdict_only(0, Done)]).unwrap();
    refused(rig.ends_with(&[(Done, BLOCK), (Failed, 0)]), Status::Stale, "cancelled");
}

#[test]
fn a_put_whose_store_outlasts_the_grace_fails_and_leaves_the_link_open() {
    let options = LinkOptions { grace_ms: Some(1000), ..exposing() };
    let rig =
        Rig::open((Host::client(), Host::server()), shape(4, false), options, Default::default());
    let batch = rig.ask(Verb::Put, &[0]);
    rig.fetch(&batch, vec![staged(0)]).unwrap();
    rig.link.cancel(1).unwrap();
    refused(rig.ends_with(&[(Failed, 0)]), Status::Stale, "cancelled");
    rig.answer(&batch, vec![verdict_only(0, Done)]).unwrap();
    rig.answer(&rig.ask(Verb::Has, &[0]), vec![verdict_only(0, Missing)]).unwrap();
    rig.ends_with(&[(Missing, 0)]).unwrap();
    let GatewayStats { batches, batches_abandoned, keys, put_bytes, .. } = rig.gateway.stats();
    assert_eq!((batches, batches_abandoned, keys, put_bytes), (2, 1, [1, 1, 0, 0], BLOCK as u64));
}

#[test]
fn a_batch_on_a_failed_link_ends_only_once_the_workers_qp_has_stopped() {
    let rig = Rig::new(shape(4, false));
    let _batch = rig.ask(Verb::Put, &[0]);
    rig.worker_host.faults.fail(|verb| verb == DeviceVerb::Destroy(Kind::Qp));
    rig.link.abort();
    assert!(rig.results.within(200).is_none());
    rig.worker_host.faults.heal();
    refused(rig.ends_with(&[(Failed, 0)]), Status::Wire, "aborted");
    assert_eq!(rig.worker_host.faults.live(Kind::Qp), 0);
}

#[test]
fn a_batch_completes_nothing_after_its_links_last_event() {
    let rig = Rig::new(shape(4, false));
    let batch = rig.ask(Verb::Put, &[0]);
    rig.gateway_link.abort();
    refused(rig.gateway_host.closed(), Status::Stale, "aborted");
    refused(batch.fetch(vec![staged(0)], rig.steps.callback()), Status::Stale, "has ended");
    let answers = vec![verdict_only(0, Missing)];
    refused(batch.answer(answers, rig.steps.callback()), Status::Stale, "has ended");
    assert!(rig.steps.within(50).is_none());
}

#[test]
fn a_lost_link_keeps_the_results_that_came_and_reports_nothing_as_missing() {
    let rig = Rig::new(shape(4, false));
    let (cache, batch) = (rig.gateway_host.filled(BLOCK, 3), rig.ask(Verb::Get, &[0, 1, 2]));
    rig.answer(&batch, vec![from_source(1, range(&cache, 0, BLOCK))]).unwrap();
    let held = batch.staging(2).unwrap();
    rig.gateway_link.abort();
    refused(rig.ends_with(&[(Failed, 0), (Done, BLOCK), (Failed, 0)]), Status::Wire, "has ended");
    held.write(0, &[1; BLOCK]).unwrap();
    refused(
        rig.answer(&batch, vec![from_source(0, range(&cache, 0, BLOCK))]),
        Status::Stale,
        "has ended",
    );
    drop(batch);
    assert_eq!(rig.gateway.staged_bytes(), 0);
}

#[test]
fn a_graceful_close_lets_a_batch_finish() {
    let rig = Rig::new(shape(4, false));
    let (cache, batch) = (rig.gateway_host.filled(BLOCK, 4), rig.ask(Verb::Get, &[3]));
    rig.gateway_link.close(30_000).unwrap();
    rig.answer(&batch, vec![from_source(0, range(&cache, 0, BLOCK))]).unwrap();
    rig.ends_with(&[(Done, BLOCK)]).unwrap();
    assert_eq!((rig.worker_host.closed(), rig.gateway_host.closed()), (Ok(()), Ok(())));
}

/// A put through staging, then a get of the same bytes. A success with wrong bytes is a panic.
fn put_then_get(faults: &Faults, at_worker: bool) {
    faults.pause();
    let has_failed = &*note_failures(faults);
    let hosts = Host::pair_with_faults(faults, at_worker);
    let rig = Rig::open(hosts, shape(2, true), exposing(), Default::default());
    rig.memory.fill(0, 5);
    faults.resume();
    let mut asked = 0;
    let mut serve = |verb, id| {
        rig.try_ask(verb, &[id], ALL, 1.into()).ok()?;
        asked += 1;
        let batch = next_unless_failed(&rig.batches.0, has_failed)?;
        if verb == Verb::Put {
            batch.fetch(vec![staged(0)], rig.steps.callback()).ok()?;
            next_unless_failed(&rig.steps.0, has_failed)?.ok()?;
            assert!(contents(&batch.staging(0).unwrap(), 0, BLOCK) == pattern(BLOCK, 5));
        }
        batch.staging(0).ok()?.write(0, &pattern(BLOCK, 5)).unwrap();
        batch.answer(vec![Answer { size: BLOCK as u64, ..verdict_only(0, Done) }], drop).ok()?;
        let results = next_unless_failed(&rig.results.0, has_failed)?;
        asked -= 1;
        assert_ne!(results.keys[0].verdict, Missing);
        (results.keys[0].verdict == Done)
            .then(|| assert!(rig.memory.block(id as usize) == pattern(BLOCK, 5)))
    };
    serve(Verb::Put, 0).and_then(|()| serve(Verb::Get, 1));
    faults.heal();
    [&rig.link, &rig.gateway_link].iter().for_each(|link| link.abort());
    (0..asked).for_each(|_| assert_ne!(rig.results.take().keys[0].verdict, Missing));
    [&rig.worker_host, &rig.gateway_host].iter().for_each(|host| assert!(host.closed().is_err()));
    assert!(rig.results.within(0).is_none());
    eventually("staging returns", || {
        rig.batches.within(0);
        rig.gateway.staged_bytes() == 0
    });
}

#[test]
fn no_failed_call_at_either_end_gives_a_false_result_or_leaks_anything() {
    for at_worker in [true, false] {
        assert!(sweep(|faults| put_then_get(faults, at_worker)) > 6);
    }
}
