//! GETs straight from the gateway's own memory.

use rcgate::memory::{Area, Range, Region};
use rcgate::wire::Checksum;

use crate::prelude::*;

fn cache(rig: &Rig) -> Arc<Region> {
    let cache = region(&rig.engine, 1 << 20).unwrap();
    cache.area().write(0, &pattern(1 << 20, 1)).unwrap();
    cache
}

fn publish(
    rig: &Rig,
    cache: &Arc<Region>,
    parts: &[(u64, u64)],
    on_end: Option<OnEnd>,
) -> rcgate::base::Result<Flow> {
    let source: Vec<_> =
        parts.iter().map(|&(at, len)| Range::new(cache, at, len).unwrap()).collect();
    let bytes: Vec<_> = source.iter().flat_map(|it| it.to_vec().unwrap()).collect();
    let options = PrepareOptions {
        source,
        on_end,
        version: ObjectVersion::new(b"tag", b"")?,
        ..PrepareOptions::default()
    };
    let flow =
        rig.begin_with((ALICE, Get), (0, bytes.len()), |it| rig.server.prepare(it, options))?;
    rig.server.finish_prepare(flow.id(), true)?;
    Ok(Flow { bytes, ..flow })
}

#[test]
fn ranges_arrive_in_order_with_no_staging_and_no_staging_quota() {
    let mut options = Options::default();
    options.quotas.total.bytes = 0;
    let rig = Setup { options, ..Setup::default() }.open();
    let cache = cache(&rig);
    let mut flow =
        publish(&rig, &cache, &[(900_000, 70_001), (5, 0), (3, 1), (0, 9000)], None).unwrap();
    refused(rig.server.borrow_staging(flow.id()), Status::Double, "source");
    assert_eq!(rig.server.checksum(flow.id()), Ok(Checksum::of(&flow.bytes)));
    flow.connect().unwrap();
    let reply = rig.server.ready(&flow.ready());
    assert_eq!(
        reply,
        Ok(Final::Done { bytes: 79_002, version: ObjectVersion::new(b"tag", b"").unwrap() })
    );
    rig.conclude(flow, reply).unwrap();
    assert_eq!(rig.server.stats().pinned_bytes, 0);
}

#[test]
fn more_ranges_than_one_write_gathers_need_splitting() {
    let parts: Vec<_> = (0..40).map(|n| (n * 5000, 100 + n)).collect();
    let rig = Rig::new();
    rig.complete(publish(&rig, &cache(&rig), &parts[..16], None).unwrap()).unwrap();
    refused(publish(&rig, &cache(&rig), &parts[..17], None), Status::Arg, "split_gets");
    let rig = Setup { settings: &[("split_gets", "on")], ..Setup::default() }.open();
    rig.complete(publish(&rig, &cache(&rig), &parts, None).unwrap()).unwrap();
}

#[test]
fn a_source_that_does_not_fit_its_session_is_refused() {
    let (rig, other) = (Rig::new(), Rig::new());
    let prepare = |op, size, cache: &Arc<Region>| {
        let options =
            PrepareOptions { source: vec![Range::new(cache, 0, 10)?], ..PrepareOptions::default() };
        rig.server.prepare(&unaddressed(ALICE, op, size), options)
    };
    refused(prepare(Get, 11, &cache(&rig)), Status::Arg, "has 10 bytes");
    refused(prepare(Put, 10, &cache(&rig)), Status::Arg, "only a GET");
    refused(prepare(Get, 10, &cache(&other)), Status::Arg, "another rc_device");
    refused(Range::new(&cache(&rig), 1, 1 << 20), Status::Arg, "do not fit");
    refused(Range::new(&cache(&rig), u64::MAX, 2), Status::Arg, "do not fit");
    assert!(rig.reasons().is_empty());
}

#[test]
fn a_range_is_free_only_once_its_queue_pair_has_stopped() {
    let options = Options { execute_ms: 50, ..Options::default() };
    let rig = Setup { options, settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
    let (mut cache, (tell, ends)) = (cache(&rig), mpsc::channel());
    let on_end: OnEnd = Box::new(move |end| tell.send(end).unwrap());
    let flow = publish(&rig, &cache, &[(0, 100)], Some(on_end)).unwrap();
    refused(cache.deregister(), Status::State, "in use");

    rig.faults.fail(|verb| verb == Verb::Destroy(Kind::Qp));
    rig.server.ready(&flow.ready()).unwrap_err();
    eventually("it is poisoned", || rig.server.stats().poisoned > 0);
    assert!(ends.try_recv().is_err());
    refused(cache.deregister(), Status::State, "in use");

    rig.faults.heal();
    assert_eq!(ends.recv().unwrap().reason, Reason::TimedOut);
    cache.deregister().unwrap();
}

#[test]
fn a_failed_deregistration_can_be_tried_again() {
    let rig = Rig::new();
    let mut cache = cache(&rig);
    rig.faults.fail(|verb| verb == Verb::Destroy(Kind::Mr));
    refused(cache.deregister(), Status::Internal, "made to fail");
    rig.faults.heal();
    cache.deregister().unwrap();
    assert_eq!(rig.faults.live(Kind::Mr), 0);
}

#[test]
fn a_region_larger_than_the_device_takes_is_refused_whole() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|device| device.limits.mr_bytes = 1 << 20);
    let rig = Setup { faults, ..Setup::default() }.open();
    rig.complete(publish(&rig, &cache(&rig), &[((1 << 20) - 10, 10)], None).unwrap()).unwrap();
    let area = Area::map((1 << 20) + 1, None, None).unwrap();
    refused(rig.engine.register(area), Status::Arg, "at most 1048576 bytes");
}
