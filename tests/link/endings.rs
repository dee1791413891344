//! However a link ends, each operation completes once, its resources go, and one event says why.

use std::thread;
use std::time::Duration;

use rcgate::base::Status;
use rcgate::device::{Event as DeviceEvent, Kind, QpFault};
use rcgate::link::*;

use crate::rig::*;
use crate::support::faulty::Verb;
use crate::support::{client_device, eventually, refused, server_device};

fn request() -> Outgoing<'static> {
    Outgoing { wants_reply: true, ..Outgoing::default() }
}

#[test]
fn a_graceful_close_lets_both_ends_finish() {
    let (near, far) = pair();
    let (exposed, target) = (far.region(4096), far.region(100));
    far.link.expose(&exposed, Rights::Read).unwrap();
    near.link
        .send(Outgoing { wants_reply: true, ..owned(1, vec![5; 100], Mode::Rendezvous) }, 1.into())
        .unwrap();
    near.link.close(30_000).unwrap();
    refused(near.link.send(request(), 2.into()), Status::Stale, "closing");
    let message = far.message();
    far.link.close(30_000).unwrap();
    message.receive(Buffer::Registered(whole(&target)).into(), 2.into()).unwrap();
    far.done(2);
    message.reply(Outgoing::default(), 3.into()).unwrap();
    far.done(3);
    assert!(near.done(1).reply.is_some());
    assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
    assert_eq!((near.faults.live(Kind::Qp), far.faults.live(Kind::Mr)), (0, 2));
    refused(near.link.send(request(), 2.into()), Status::Stale, "closed");
    near.assert_bare(0);
    far.assert_bare(2);
}

#[test]
fn a_message_can_be_received_until_the_last_event_and_not_after() {
    let (near, far) = pair();
    let target = far.region(5);
    (1..3).for_each(|tag| {
        near.link.send(owned(1, b"hello".into(), Mode::Eager), tag.into()).unwrap()
    });
    near.link.close(30_000).unwrap();
    eventually("the link stops", || far.faults.live(Kind::Qp) == 0);
    let mut events = Vec::new();
    // They are delivered one by one, and perhaps only now.
    while events.len() < 2 {
        let mut more = Vec::new();
        far.queue.collect(16, None, &mut more);
        events.append(&mut more);
    }
    let [(_, Event::Message(first)), (_, Event::Message(second))] = &events[..] else {
        panic!("the messages should have come by themselves");
    };
    let into = || Buffer::Registered(whole(&target)).into();
    first.receive(into(), 3.into()).unwrap();
    far.done(3);
    far.closed().unwrap();
    refused(second.receive(into(), 4.into()), Status::Stale, "closed");
    assert_eq!(second.data(), Some(&b"hello"[..]));
    far.assert_quiet();
}

#[test]
fn a_link_counts_its_work_and_logs_its_opening_and_its_end() {
    let (near, far) = (Host::client(), Host::server());
    let lines = far.capture_log();
    let (link, far_link) = join((&near, &far), (exposing(), exposing()));
    let (ours, theirs) = (near.region(4096), far.region(4096));
    let remote = &far_link.expose(&theirs, Rights::Write).unwrap();
    link.write(&[Transfer { local: &[whole(&ours)], remote, offset: 0 }], None, 1.into()).unwrap();
    near.done(1);
    link.send(owned(1, vec![0; 100], Mode::Eager), 2.into()).unwrap();
    near.done(2);
    link.send(request(), within(20, 3)).unwrap();
    let _held = [far.message(), far.message()];
    refused(near.failed(3), Status::Wire, "deadline");
    let (sent, received) = (link.stats(), far_link.stats());
    assert_eq!((sent.operations_done, sent.operations_failed, sent.deadlines_passed), (2, 1, 1));
    assert_eq!((sent.bytes_written, sent.messages_sent, sent.message_bytes_sent), (4096, 2, 100));
    assert_eq!((received.messages_received, received.held_bytes), (2, 2 * 256 + 100));
    link.abort();
    let cause = far.closed().unwrap_err().message;
    let lines = lines.lock();
    assert!(lines[0].ends_with("is open") && lines[1].ends_with(&cause), "{lines:?}");
}

#[test]
fn one_end_is_enough_to_close() {
    let (near, far) = pair();
    far.link.close(30_000).unwrap();
    assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
}

#[test]
fn a_close_that_runs_out_of_time_is_forced() {
    let (near, far) = pair();
    near.link.send(request(), 1.into()).unwrap();
    let _unanswered = far.message();
    near.link.close(30).unwrap();
    refused(near.failed(1), Status::Wire, "closing");
    refused(near.closed(), Status::Wire, "closing");
    refused(far.closed(), Status::Wire, "");
}

#[test]
fn an_abort_completes_everything_in_order_and_replying_afterwards_is_safe() {
    let (near, far) = pair();
    let mut source = near.region(4096);
    for tag in 0..50 {
        let data = Buffer::Registered(whole(&source)).into();
        near.link.send(Outgoing { data, mode: Mode::Rendezvous, ..request() }, tag.into()).unwrap();
    }
    let messages: Vec<_> = (0..50).map(|_| far.message()).collect();
    near.link.abort();
    near.link.abort();
    (0..50).for_each(|tag| refused(near.failed(tag), Status::Wire, "aborted"));
    refused(near.closed(), Status::Stale, "aborted");
    source.deregister().unwrap();
    refused(far.closed(), Status::Wire, "");
    near.assert_quiet();
    drop(far);
    refused(messages[0].reply(Outgoing::default(), 1.into()), Status::Stale, "has ended");
}

#[test]
fn nothing_completes_until_a_queue_pair_that_will_not_go_has_gone() {
    let (near, far) = pair();
    let mut source = near.region(4096);
    let data = Buffer::Registered(whole(&source)).into();
    near.link.send(Outgoing { data, mode: Mode::Rendezvous, ..request() }, 1.into()).unwrap();
    let _held = far.message();
    near.faults.fail(|verb| verb == Verb::Destroy(Kind::Qp));
    near.link.abort();
    near.assert_quiet();
    refused(near.link.revoke(&source), Status::Internal, "yet to destroy");
    let End { link, host } = near;
    drop(link);
    refused(source.deregister(), Status::State, "in use");
    host.faults.heal();
    refused(host.failed(1), Status::Wire, "aborted");
    refused(host.closed(), Status::Stale, "aborted");
    source.deregister().unwrap();
    host.assert_bare(0);
}

#[test]
fn a_receive_that_was_cut_off_has_let_go_of_its_region_when_it_completes() {
    let (near, far) = pair();
    let (source, mut target) = (near.region(4096), far.region(4096));
    let data = Buffer::Registered(whole(&source)).into();
    near.link.send(Outgoing { data, mode: Mode::Rendezvous, ..request() }, 1.into()).unwrap();
    let message = far.message();
    // The receive is posted, and its clear is not.
    far.faults.fail(|verb| matches!(verb, Verb::PostSend | Verb::Destroy(Kind::Qp)));
    message.receive(Buffer::Registered(whole(&target)).into(), 2.into()).unwrap();
    far.assert_quiet();
    refused(target.deregister(), Status::State, "in use");
    far.faults.heal();
    refused(far.failed(2), Status::Wire, "made to fail");
    target.deregister().unwrap();
}

#[test]
fn a_link_that_ends_with_a_flush_names_the_event_behind_it() {
    let (near, far) = pair();
    let (source, target) = (near.region(4096), far.region(4096));
    let remote = &far.link.expose(&target, Rights::Write).unwrap();
    far.link.revoke(&target).unwrap();
    if !far.engine.adapters()[0].traits.reports_qp_faults {
        let qps = Vec::from_iter(far.faults.script().live.values().filter_map(|facts| facts.qpn));
        for number in qps.iter().map(|qp| qp.get()) {
            far.faults.raise(&server_device(), DeviceEvent::Qp { number, fault: QpFault::Access });
        }
        far.assert_quiet();
    }
    let batch = [Transfer { local: &[whole(&source)], remote, offset: 0 }];
    near.link.write(&batch, None, 1.into()).unwrap();
    refused(far.closed(), Status::Wire, "address, length or rkey was wrong");
}

#[test]
fn heartbeats_keep_an_idle_link_open_with_no_help_from_the_host() {
    let watchful = || LinkOptions { peer_timeout_ms: 800, ..LinkOptions::default() };
    let (near, far) = pair_with(watchful(), watchful());
    thread::sleep(Duration::from_millis(1800));
    near.link.send(Outgoing::default(), 1.into()).unwrap();
    near.done(1);
    far.message();
}

#[test]
fn a_lost_device_ends_its_links() {
    let (near, _far) = pair();
    near.link.send(request(), 1.into()).unwrap();
    near.faults.raise(&client_device(), DeviceEvent::Lost);
    refused(near.failed(1), Status::Wire, "failed or gone");
    refused(near.closed(), Status::Wire, "failed or gone");
}

#[test]
fn no_call_but_expose_and_revoke_makes_a_control_verb_on_the_callers_thread() {
    let (near, far) = (Host::client(), Host::server());
    let (verbs, far_verbs) = far.faults.verbs_here(|| {
        let ((), verbs) = near.faults.verbs_here(|| {
            let links = join((&near, &far), (exposing(), exposing()));
            links.0.send(Outgoing::default(), 1.into()).unwrap();
            far.message();
            near.done(1);
            links.0.close(30_000).unwrap();
            assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
        });
        verbs
    });
    assert_eq!((verbs, far_verbs), (vec![], vec![]));
}
