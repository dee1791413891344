//! Has, get and put, and the gateway's staging.

use std::thread;

use rcgate::base::Status;
use rcgate::blocks::Verdict::{Denied, Done, Failed, Missing};
use rcgate::blocks::*;
use rcgate::device::Kind;
use rcgate::link::{Group, LinkOptions, Rights};

use crate::rig::*;
use crate::support::faulty;
use crate::support::rig::{ALICE, BOB};
use crate::support::{pattern, refused};

#[test]
fn has_gives_each_keys_verdict_and_size() {
    let rig = Rig::new(shape(4, false));
    let batch = rig.ask(Verb::Has, &[0; 5]);
    assert_eq!(
        (batch.verb(), batch.principal(), batch.extent()),
        (Verb::Has, ALICE, Extent::default())
    );
    assert!(batch.keys().eq(keys(5).iter().map(String::as_bytes)));
    let answers = vec![
        verdict_only(3, Failed),
        Answer { size: 1 << 40, ..verdict_only(0, Done) },
        verdict_only(2, Denied),
        verdict_only(1, Missing),
    ];
    rig.answer(&batch, answers).unwrap();
    assert!(rig.results.within(50).is_none());
    drop(batch);
    rig.ends_with(&[(Done, 1 << 40), (Missing, 0), (Denied, 0), (Failed, 0), (Failed, 0)]).unwrap();
}

#[test]
fn get_is_answered_from_regions_and_staging_and_the_gateway_exposes_nothing() {
    for (is_layered, block_stride) in [(false, 0), (true, 0), (false, 3100), (true, 1001)] {
        let rig = Rig::new(Shape { block_stride, ..shape(8, is_layered) });
        let (cache, batch) =
            (rig.gateway_host.filled(BLOCK, 1), rig.ask(Verb::Get, &[7, 0, 3, 4, 5]));
        batch.staging(1).unwrap().write(0, &pattern(BLOCK, 2)).unwrap();
        rig.answer(
            &batch,
            vec![
                from_source(3, range(&cache, 0, 1500)),
                verdict_only(2, Missing),
                from_source(4, range(&cache, 0, 0)),
            ],
        )
        .unwrap();
        rig.answer(
            &batch,
            vec![
                Answer { size: BLOCK as u64, ..verdict_only(1, Done) },
                from_source(0, range(&cache, 0, BLOCK)),
            ],
        )
        .unwrap();
        rig.ends_with(&[(Done, BLOCK), (Done, BLOCK), (Missing, 0), (Done, 1500), (Done, 0)])
            .unwrap();
        assert!(
            rig.memory.block(7) == pattern(BLOCK, 1) && rig.memory.block(0) == pattern(BLOCK, 2)
        );
        assert!(rig.memory.block(4) == [pattern(1500, 1), vec![0; 1500]].concat());
        assert!([1, 2, 3, 5, 6].iter().all(|&block| rig.memory.block(block) == [0; BLOCK]));
        assert!(rig.gateway_host.faults.script().exposed_pds.is_empty());
        assert_eq!(rig.gateway.staged_bytes(), 0);
    }
}

#[test]
fn a_puts_bytes_are_seen_only_once_they_are_whole() {
    for is_layered in [false, true] {
        let rig = Rig::new(shape(8, is_layered));
        (0..8).for_each(|block| rig.memory.fill(block, block as u64));
        let (store, batch) = (rig.gateway_host.region(BLOCK), rig.ask(Verb::Put, &[5, 2, 2]));
        refused(batch.staging(0), Status::State, "not been fetched");
        refused(rig.answer(&batch, vec![verdict_only(0, Done)]), Status::State, "not been fetched");
        let into = |len| Fetch { index: 1, into: Some(range(&store, 0, len)) };
        refused(rig.fetch(&batch, vec![staged(0), into(BLOCK - 1)]), Status::Short, "3000 bytes");
        assert_eq!(rig.gateway.staged_bytes(), 0);
        rig.fetch(&batch, vec![staged(0), into(BLOCK)]).unwrap();
        refused(rig.fetch(&batch, vec![staged(0)]), Status::Double, "fetched already");
        assert!(contents(&batch.staging(0).unwrap(), 0, BLOCK) == pattern(BLOCK, 5));
        assert!(contents(store.area(), 0, BLOCK) == pattern(BLOCK, 2));
        assert!(rig.results.within(0).is_none());
        rig.answer(
            &batch,
            vec![verdict_only(0, Done), verdict_only(1, Failed), verdict_only(2, Denied)],
        )
        .unwrap();
        rig.ends_with(&[(Done, BLOCK), (Failed, 0), (Denied, 0)]).unwrap();
    }
}

#[test]
fn a_layer_range_moves_only_those_layers() {
    for is_layered in [false, true] {
        let (rig, middle) = (Rig::new(shape(2, is_layered)), Layers { first: 1, count: 1 });
        let cache = rig.gateway_host.filled(LAYER, 3);
        rig.try_ask(Verb::Get, &[1], middle, 1.into()).unwrap();
        let batch = rig.batches.take();
        assert_eq!(
            batch.extent(),
            Extent { block_bytes: 3000, offset: 1000, len: 1000, layer_bytes: 1000, format: 7 }
        );
        rig.answer(&batch, vec![from_source(0, range(&cache, 0, LAYER))]).unwrap();
        rig.ends_with(&[(Done, LAYER)]).unwrap();
        assert!(
            rig.memory.block(1) == [vec![0; LAYER], pattern(LAYER, 3), vec![0; LAYER]].concat()
        );

        rig.memory.fill(0, 4);
        rig.try_ask(Verb::Put, &[0], Layers { first: 1, count: 0 }, 1.into()).unwrap();
        let batch = rig.batches.take();
        rig.fetch(&batch, vec![staged(0)]).unwrap();
        assert!(contents(&batch.staging(0).unwrap(), 0, 2 * LAYER) == pattern(BLOCK, 4)[LAYER..]);
    }
}

#[test]
fn the_largest_batch_is_answered_in_any_order_from_many_threads() {
    let count = 16_384;
    let rig = Rig::new(Shape { layers: 1, layer_bytes: 4, ..shape(count, false) });
    let cache = rig.gateway_host.filled(4 * count as usize, 5);
    let mut order: Vec<_> = (0..count).collect();
    let batch = rig.ask(Verb::Get, &order);
    order.rotate_left(1000);
    thread::scope(|scope| {
        for share in order.rchunks(count as usize / 4) {
            let answer = |indices: &[u32]| {
                let serve = |&index: &u32| from_source(index, range(&cache, 4 * index as usize, 4));
                batch.answer(indices.iter().map(serve).collect(), Result::unwrap).unwrap();
            };
            scope.spawn(move || share.rchunks(37).for_each(answer));
        }
    });
    rig.ends_with(&vec![(Done, 4); count as usize]).unwrap();
    assert!(rig.memory.planes[0].to_vec().unwrap() == pattern(4 * count as usize, 5));
}

#[test]
fn a_bad_batch_is_refused_at_once_naming_the_cause() {
    let rig = Rig::new(shape(4, true));
    let ask = |verb, ids: &[u32], layers| rig.try_ask(verb, ids, layers, 1.into());
    refused(ask(Verb::Has, &[0; 16_385], ALL), Status::Limit, "at most 16384 keys");
    refused(ask(Verb::Has, &[], ALL), Status::Arg, "at least one key");
    refused(ask(Verb::Put, &[4], ALL), Status::Arg, "no block 4");
    refused(ask(Verb::Get, &[1, 2, 1], ALL), Status::Arg, "block 1 is named twice");
    refused(
        ask(Verb::Get, &[0], Layers { first: 2, count: 2 }),
        Status::Arg,
        "2 layers from layer 2",
    );
    let ask_for = |keys: Vec<Vec<u8>>| has(&rig.link, &keys, 1.into(), drop);
    refused(ask_for(vec![vec![1], vec![]]), Status::Arg, "key 1 has 0 bytes");
    refused(ask_for(vec![vec![1; 1025]]), Status::Arg, "1024");
    refused(ask_for(vec![vec![1; 1024]; 2049]), Status::Limit, "together");
    rig.memory.layout.revoke(&rig.link).unwrap();
    refused(ask(Verb::Get, &[0], ALL), Status::State, "not exposed");
    rig.memory.layout.expose(&rig.link, Rights::Read).unwrap();
    refused(ask(Verb::Get, &[0], ALL), Status::State, "for writing");
    assert!(rig.batches.within(50).is_none());
    ask_for(vec![vec![1; 1024]; 2048]).unwrap();
    assert_eq!(rig.batches.take().keys().len(), 2048);
}

#[test]
fn a_bad_answer_changes_nothing() {
    let rig = Rig::new(shape(4, false));
    let (cache, batch) = (rig.gateway_host.region(BLOCK + 1), rig.ask(Verb::Get, &[0, 1]));
    let after_a_good_one = |bad| rig.answer(&batch, vec![verdict_only(0, Missing), bad]);
    refused(after_a_good_one(verdict_only(2, Missing)), Status::Arg, "no key 2");
    refused(after_a_good_one(verdict_only(0, Denied)), Status::Double, "answered already");
    refused(
        after_a_good_one(from_source(1, range(&cache, 0, BLOCK + 1))),
        Status::Arg,
        "room for 3000 bytes",
    );
    refused(after_a_good_one(verdict_only(1, Done)), Status::State, "neither a range nor");
    refused(rig.fetch(&batch, vec![staged(0)]), Status::State, "only a put");
    after_a_good_one(verdict_only(1, Denied)).unwrap();
    rig.ends_with(&[(Missing, 0), (Denied, 0)]).unwrap();
}

#[test]
fn staging_keeps_to_each_principals_limit_and_shows_no_one_elses_bytes() {
    let page = rustix::param::page_size() as u64;
    let limits = GatewayOptions { max_staging_bytes: 3 * page, max_user_staging_bytes: 2 * page };
    let rig = Rig::open((Host::client(), Host::server()), shape(4, false), exposing(), limits);
    let (alices, bob) = (rig.ask(Verb::Get, &[0, 1, 2]), rig.another(BOB));
    let bobs = bob.ask(Verb::Get, &[0, 1, 2]);
    (0..2).for_each(|index| alices.staging(index).unwrap().write(0, &[0xaa; BLOCK]).unwrap());
    refused(alices.staging(2), Status::Limit, "max_user_staging_bytes");
    refused(bobs.staging(0), Status::Limit, "kept for principals that hold less");
    rig.gateway.set_limit(BOB, Some(3 * page));
    bobs.staging(0).unwrap();
    refused(bobs.staging(1), Status::Limit, "max_staging_bytes");
    drop(alices);
    (1..3)
        .for_each(|index| assert!(contents(&bobs.staging(index).unwrap(), 0, BLOCK) == [0; BLOCK]));
    drop(bobs);
    assert_eq!(rig.gateway.staged_bytes(), 0);
}

#[test]
fn a_peer_that_serves_no_blocks_says_so() {
    let ((near, _far), results) = (pair(), Collector::new());
    has(&near.link, &keys(1), 1.into(), results.callback()).unwrap();
    let Results { keys, failure, .. } = results.take();
    assert_eq!(keys, [KeyResult::FAILED]);
    refused(Err::<(), _>(failure.unwrap().error), Status::State, "does not serve blocks");
}

#[test]
fn a_workers_requests_are_charged_for_what_serving_them_takes() {
    let (rig, count) = (Rig::new(shape(1, false)), 16_384);
    let keys = vec![[1u8]; count];
    (0..10).for_each(|_| has(&rig.link, &keys, 1.into(), rig.results.callback()).unwrap());
    let held = [(); 3].map(|()| rig.batches.take());
    assert!(rig.batches.within(100).is_none());
    drop(held);
    (3..10).for_each(|_| drop(rig.batches.take()));
}

#[test]
fn staged_blocks_still_move_when_the_first_device_has_no_path() {
    let rig = Rig::open(two_rails(), shape(2, true), exposing(), GatewayOptions::default());
    let ends = [&rig.link, &rig.gateway_link];
    await_paths(ends, 2);
    let (batch, faults) = (rig.ask(Verb::Get, &[1]), &rig.gateway_host.faults);
    batch.staging(0).unwrap().write(0, &pattern(BLOCK, 2)).unwrap();
    // No path can be opened again, and the first post fails. Of equal paths, that is on the first.
    let mut posts = 0;
    faults.fail(move |verb| {
        posts += usize::from(verb == faulty::Verb::PostSend);
        verb == faulty::Verb::Create(Kind::Qp) || (verb == faulty::Verb::PostSend && posts == 1)
    });
    rig.answer(&batch, vec![Answer { size: BLOCK as u64, ..verdict_only(0, Done) }]).unwrap();
    rig.ends_with(&[(Done, BLOCK)]).unwrap();
    assert!(rig.memory.block(1) == pattern(BLOCK, 2));
    await_paths(ends, 1);
    let batch = rig.ask(Verb::Put, &[1]);
    rig.fetch(&batch, vec![staged(0)]).unwrap();
    assert!(contents(&batch.staging(0).unwrap(), 0, BLOCK) == pattern(BLOCK, 2));
}

#[test]
fn a_worker_in_a_group_gets_into_a_layout_that_is_exposed_to_the_group() {
    let (worker, store, batches) = (Host::client(), Host::server(), Collector::new());
    let (group, gateway) =
        (Group::new(&worker.engine).unwrap(), Gateway::new(&store.engine, Default::default()));
    let member = LinkOptions { group: Some(group.membership()), ..LinkOptions::default() };
    let service = Some(gateway.service(ALICE, batches.callback()));
    let (link, gateway_link) =
        join((&worker, &store), (member, LinkOptions { service, ..LinkOptions::default() }));
    let (memory, results, steps) =
        (Memory::new(&worker, shape(2, true)), Collector::new(), Collector::new());
    let early = get(&link, &keys(1), memory.blocks(&[1]), ALL, 1.into(), drop);
    refused(early, Status::State, "not exposed to this link's group");
    memory.layout.expose(&group, Rights::Write).unwrap();

    let pair = LinkedPair { link, gateway_link, memory, batches, results, steps };
    let batch = pair.ask(Verb::Get, &[1]);
    let source = Some(range(&store.filled(BLOCK, 1), 0, BLOCK));
    pair.answer(&batch, vec![Answer { source, ..verdict_only(0, Done) }]).unwrap();
    drop(batch);
    pair.ends_with(&[(Done, BLOCK)]).unwrap();
    assert!(pair.memory.block(1) == pattern(BLOCK, 1));
}
