//! GETs that are written in windows, and a gateway that is slow to read from storage.

use std::time::Duration;

use rcgate::base::Result;
use rcgate::memory::{Range, Region};
use rcgate::token::{LocalMemory, Wait, Window};

use crate::prelude::*;

struct Streamed {
    flow: Flow,
    object: Arc<Region>,
    aborts: mpsc::Receiver<Ended>,
}

impl Streamed {
    fn new(rig: &Rig, size: usize, buffer: u64) -> Self {
        let (aborted, aborts) = mpsc::channel();
        let on_abort = Some(Box::new(move |end| _ = aborted.send(end)) as OnEnd);
        let options =
            PrepareOptions { stream_buffer: Some(buffer), on_abort, ..Default::default() };
        let flow = rig.begin_with((ALICE, Get), (5, size), |it| rig.server.prepare(it, options));
        let (flow, object) = (flow.unwrap(), region(&rig.engine, size).unwrap());
        object.area().write(0, &flow.bytes).unwrap();
        rig.server.finish_prepare(flow.id(), true).unwrap();
        Self { flow, object, aborts }
    }

    fn start_write(&self, rig: &Rig, offset: u64, len: u64) -> Result<mpsc::Receiver<Result<()>>> {
        let local = LocalMemory::Range(Range::new(&self.object, offset, len)?);
        let (done, result) = mpsc::channel();
        let wait = Wait::Start(Box::new(move |result| _ = done.send(result)));
        rig.server.write_windows(self.flow.id(), &[Window { offset, local }], wait).map(|()| result)
    }

    fn start_ready(&self, rig: &Rig) -> mpsc::Receiver<Result<Final>> {
        let (done, result) = mpsc::channel();
        rig.server.start_ready(&self.flow.ready(), move |it| _ = done.send(collected(it))).unwrap();
        result
    }
}

fn with_timers(prepare_ms: u64, execute_ms: u64) -> Rig {
    let options = Options { prepare_ms, execute_ms, ..Options::default() };
    Setup { options, ..Setup::default() }.open()
}

#[test]
fn windows_go_in_any_order_before_and_after_ready() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(19));
    for size in [1, 4097, 300_001] {
        let mut get = Streamed::new(&rig, size, 0);
        let mut offsets: Vec<u64> = (0..size as u64).step_by(5001).collect();
        random.shuffle(&mut offsets);
        let (early, late) = offsets.split_at(offsets.len() / 2);
        let write =
            |get: &Streamed, &at| get.start_write(&rig, at, 5001.min(size as u64 - at)).unwrap();
        let mut calls: Vec<_> = early.iter().map(|at| write(&get, at)).collect();
        get.flow.connect().unwrap();
        let ready = get.start_ready(&rig);
        calls.extend(late.iter().map(|at| write(&get, at)));
        calls.iter().for_each(|call| call.recv().unwrap().unwrap());
        rig.conclude(get.flow, ready.recv().unwrap()).unwrap();
        get.object.deregister().unwrap();
    }
    assert_eq!(rig.reasons(), [Reason::Done; 3]);
}

#[test]
fn several_windows_are_on_the_wire_at_once() {
    let rig = Rig::new();
    let mut get = Streamed::new(&rig, 20 * 5000, 0);
    let calls = Vec::from_iter((0..20).map(|at| get.start_write(&rig, at * 5000, 5000).unwrap()));
    get.flow.connect().unwrap();
    let (seen, verbs) = mpsc::channel();
    rig.faults.fail(move |verb| {
        _ = seen.send(verb);
        false
    });
    let reply = rig.server.ready(&get.flow.ready());
    calls.iter().for_each(|call| call.recv().unwrap().unwrap());
    let before_a_poll = verbs.try_iter().filter(|verb| !verb.is_control());
    let before_a_poll = before_a_poll.skip_while(|verb| *verb != Verb::PostSend);
    assert_eq!(before_a_poll.take_while(|verb| *verb == Verb::PostSend).count(), 8);
    rig.conclude(get.flow, reply).unwrap();
}

#[test]
fn an_object_streams_through_one_small_buffer_and_storage_is_not_on_the_clients_timer() {
    let rig = with_timers(60_000, 1500);
    let mut get = Streamed::new(&rig, 3 * 8192, 8192);
    assert_eq!(rig.server.snapshot(|it| it.staged_bytes).collect::<Vec<_>>(), [8192]);
    get.flow.connect().unwrap();
    let ready = get.start_ready(&rig);
    let lease = rig.server.borrow_staging(get.flow.id()).unwrap();
    for (place, stripe) in get.flow.bytes.chunks(8192).enumerate() {
        thread::sleep(Duration::from_millis(600));
        lent(&lease).copy_from_slice(stripe);
        let local = LocalMemory::Staged { start: lease.start as usize, len: 8192 };
        let window = Window { offset: place as u64 * 8192, local };
        rig.server.write_windows(get.flow.id(), &[window], Wait::Block).unwrap();
    }
    rig.server.finish_staging(lease.handle, Some((3 * 8192, Ok(Default::default())))).unwrap();
    refused(rig.server.checksum(get.flow.id()), Status::State, "streamed");
    rig.conclude(get.flow, ready.recv().unwrap()).unwrap();
    assert!(get.aborts.try_recv().is_err());
}

#[test]
fn a_bad_window_is_refused_and_the_get_goes_on() {
    let rig = Rig::new();
    let mut get = Streamed::new(&rig, 1000, 0);
    let outside = LocalMemory::Range(Range::new(&get.object, 0, 10).unwrap());
    let write = |id, window| rig.server.write_windows(id, &[window], Wait::Block);
    refused(
        write(get.flow.id(), Window { offset: 991, local: outside.clone() }),
        Status::Arg,
        "fit",
    );
    let stray = LocalMemory::Staged { start: 4096, len: 1 };
    refused(write(get.flow.id(), Window { offset: 0, local: stray }), Status::Arg, "not inside");
    refused(get.start_write(&rig, 0, 0), Status::Arg, "no bytes");
    let staged = rig.publish_at(BOB, Get, 5000, 10).unwrap();
    refused(
        write(staged.id(), Window { offset: 0, local: outside.clone() }),
        Status::State,
        "streaming",
    );
    let many = vec![Window { offset: 0, local: outside }; 100];
    refused(rig.server.write_windows(get.flow.id(), &many, Wait::Block), Status::Arg, "average");
    refused(rig.server.borrow_staging(get.flow.id()), Status::State, "no staging");
    let options = PrepareOptions { stream_buffer: Some(0), ..Default::default() };
    refused(rig.server.prepare(&unaddressed(ALICE, Put, 1), options), Status::Arg, "only a GET");

    let written = get.start_write(&rig, 0, 1000).unwrap();
    refused(get.start_write(&rig, 0, 1), Status::State, "earlier window");
    get.flow.connect().unwrap();
    let reply = rig.server.ready(&get.flow.ready());
    written.recv().unwrap().unwrap();
    rig.conclude(get.flow, reply).unwrap();
}

#[test]
fn a_gateway_that_holds_its_lease_is_told_of_every_kind_of_end_and_gets_its_windows_back() {
    for (reason, is_transferring) in [
        (Reason::Cancelled, false),
        (Reason::Cancelled, true),
        (Reason::ShutDown, true),
        (Reason::Expired, false),
    ] {
        let rig = with_timers(if reason == Reason::Expired { 1000 } else { 60_000 }, 60_000);
        let mut get = Streamed::new(&rig, 9000, 100);
        let lease = rig.server.borrow_staging(get.flow.id()).unwrap();
        let written = get.start_write(&rig, 0, 100).unwrap();
        get.flow.connect().unwrap();
        let ready = is_transferring.then(|| get.start_ready(&rig));
        if is_transferring {
            written.recv().unwrap().unwrap();
        }
        match reason {
            Reason::Cancelled => rig.server.cancel(get.flow.id(), ALICE).unwrap(),
            Reason::ShutDown => assert_eq!(rig.server.drain(0), 1),
            _ => {}
        }
        assert_eq!(get.aborts.recv().unwrap().reason, reason);
        match ready {
            Some(ready) => refused(ready.recv().unwrap(), Status::Stale, "cancelled"),
            None => refused(written.recv().unwrap(), Status::Stale, "ended"),
        }
        refused(get.start_write(&rig, 100, 100), Status::Stale, "ended");
        assert_eq!(rig.reasons(), []);
        rig.server.finish_staging(lease.handle, None).unwrap();
        assert_eq!(rig.reasons(), [reason]);
        get.object.deregister().unwrap();
    }
}

#[test]
fn a_client_that_is_not_ready_for_the_first_window_can_send_ready_again() {
    let settings = &[("ack_timeout", "10"), ("retry_count", "1")];
    let rig = Setup { settings, ..Setup::default() }.open();
    let mut get = Streamed::new(&rig, 12 * 1000, 0);
    let calls = Vec::from_iter((0..12).map(|at| get.start_write(&rig, at * 1000, 1000).unwrap()));
    assert_eq!(rig.server.ready(&get.flow.ready()), Ok(Final::Busy));
    assert!(calls.iter().all(|written| written.try_recv().is_err()));
    get.flow.connect().unwrap();
    let reply = std::iter::repeat_with(|| rig.server.ready(&get.flow.ready()));
    let reply = reply.take(50).find(|reply| *reply != Ok(Final::Busy)).unwrap();
    calls.iter().for_each(|written| written.recv().unwrap().unwrap());
    rig.conclude(get.flow, reply).unwrap();
}

#[test]
fn a_window_that_fails_behind_good_ones_fails_the_get_and_every_later_window() {
    let rig = Rig::new();
    let mut get = Streamed::new(&rig, 12 * 1000, 0);
    let calls = Vec::from_iter((0..12).map(|at| get.start_write(&rig, at * 1000, 1000).unwrap()));
    get.flow.connect().unwrap();
    // The client's region ends inside the fourth window.
    let mut ready = get.flow.ready();
    ready.buffer.addr += (rig.region.area().size() - get.flow.offset - 3500) as u64;
    refused(rig.server.ready(&ready), Status::Wire, "ended with");
    let results = Vec::from_iter(calls.iter().map(|written| written.recv().unwrap()));
    assert!(results[3..].iter().all(Result::is_err) && results.is_sorted_by_key(Result::is_err));
    get.object.deregister().unwrap();
}

#[test]
fn filling_a_lease_is_not_on_the_clients_timer_which_runs_again_afterwards() {
    let rig = with_timers(500, 60_000);
    let id = Some(rig.server.prepare(&unaddressed(ALICE, Get, 10), Default::default()).unwrap().id);
    let lease = rig.server.borrow_staging(id).unwrap();
    thread::sleep(Duration::from_millis(700));
    assert_eq!(rig.server.info(id, ALICE, |it| it.ending), Ok(false));
    rig.server.finish_staging(lease.handle, Some((10, Ok(Default::default())))).unwrap();
    eventually("it expires", || rig.reasons() == [Reason::Expired]);
}

#[test]
fn a_window_is_not_given_back_while_its_queue_pair_will_not_stop() {
    let rig = Setup { settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
    let get = Streamed::new(&rig, 1000, 0);
    let written = get.start_write(&rig, 0, 1000).unwrap();
    let (posted, is_posted) = mpsc::channel();
    rig.faults.fail(move |verb| {
        if verb == Verb::PostSend {
            posted.send(()).unwrap();
        }
        verb == Verb::Destroy(Kind::Qp)
    });
    let ready = get.start_ready(&rig);
    is_posted.recv().unwrap();
    rig.server.cancel(get.flow.id(), ALICE).unwrap();
    refused(ready.recv().unwrap(), Status::Stale, "cancelled");
    assert!(written.try_recv().is_err());
    rig.faults.heal();
    refused(written.recv().unwrap(), Status::Stale, "ended");
}
