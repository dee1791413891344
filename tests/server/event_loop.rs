//! Operations that are started and not waited for.

use std::time::Duration;

use rcgate::base::Result;
use rcgate::engine::Queue;

use crate::prelude::*;

#[derive(Debug)]
enum Event {
    Prepared(Result<Prepared>),
    Ready(usize, Result<Final>),
    Ended(Ended),
}

fn next(queue: &Queue<Event>) -> Event {
    let mut events = Vec::new();
    queue.collect(1, Some(Duration::from_secs(60)), &mut events);
    events.pop().expect("an event")
}

fn start_prepare(
    rig: &Rig,
    queue: &Arc<Queue<Event>>,
    request: &Prepare<'_>,
    tag: u64,
) -> Result<()> {
    let (ends, replies) = (queue.clone(), queue.clone());
    let on_end: OnEnd = Box::new(move |end| ends.push(Event::Ended(end)));
    let options = PrepareOptions { tag, on_end: Some(on_end), ..PrepareOptions::default() };
    rig.server.start_prepare(request, options, move |reply| {
        replies.push(Event::Prepared(collected(reply)))
    })
}

#[test]
fn one_thread_drives_a_thousand_transfers_at_once_and_calls_no_verb() {
    const COUNT: usize = 1000;
    let mut options =
        Options { ready_slots: COUNT as u32, execute_ms: 200_000, ..Options::default() };
    options.quotas.each = options.quotas.total;
    let rig = Setup { options, settings: &[("ack_timeout", "18")], ..Setup::default() }.open();
    let queue = Arc::new(Queue::new().unwrap());
    let ((), verbs) = rig.faults.verbs_here(|| {
        let mut flows = Vec::new();
        for tag in 0..COUNT {
            let flow = rig.begin_with((ALICE, [Get, Put][tag % 2]), (tag * 100, 100), |request| {
                start_prepare(&rig, &queue, request, tag as u64)?;
                let Event::Prepared(reply) = next(&queue) else { panic!("out of order") };
                reply
            });
            let mut flow = flow.unwrap();
            rig.stage(&flow).unwrap();
            flow.connect().unwrap();
            flows.push(Some(flow));
        }
        for (tag, flow) in flows.iter().flatten().enumerate() {
            let queue = queue.clone();
            rig.server
                .start_ready(&flow.ready(), move |it| queue.push(Event::Ready(tag, collected(it))))
                .unwrap();
        }
        for _ in 0..2 * COUNT {
            match next(&queue) {
                Event::Ready(tag, reply) => {
                    rig.conclude(flows[tag].take().unwrap(), reply).unwrap()
                }
                Event::Ended(end) => {
                    assert!(flows[end.tag as usize].is_none());
                    assert_eq!((end.reason, end.bytes, end.principal), (Reason::Done, 100, ALICE));
                }
                other => panic!("{other:?}"),
            }
        }
    });
    assert_eq!(verbs, []);
}

#[test]
fn a_result_comes_before_the_end_even_if_the_session_is_cancelled_at_once() {
    let (rig, queue) = (Rig::new(), Arc::new(Queue::new().unwrap()));
    rig.faults.script().control_delay = Duration::from_millis(5);
    start_prepare(&rig, &queue, &unaddressed(ALICE, Put, 10), 7).unwrap();
    assert_eq!(rig.server.cancel_principal(ALICE), 1);
    assert!(matches!(next(&queue), Event::Prepared(Ok(_))));
    assert!(matches!(next(&queue), Event::Ended(Ended { tag: 7, reason: Reason::Cancelled, .. })));
}

#[test]
fn a_prepare_that_fails_has_a_result_and_no_end() {
    let (rig, queue) = (Rig::new(), Arc::new(Queue::new().unwrap()));
    refused(start_prepare(&rig, &queue, &unaddressed(ALICE, Put, 0), 0), Status::Arg, "size");
    rig.faults.fail(|verb| verb == Verb::Create(Kind::Mr));
    start_prepare(&rig, &queue, &unaddressed(ALICE, Put, 10), 0).unwrap();
    assert!(matches!(next(&queue), Event::Prepared(Err(_))));
    rig.server.shut_down();
    assert_eq!((Arc::strong_count(&queue), rig.reasons().len()), (1, 0));
    let mut left = Vec::new();
    queue.collect(1, Some(Duration::ZERO), &mut left);
    assert!(left.is_empty());
}

#[test]
fn other_sessions_carry_on_while_one_is_stuck_in_a_verb() {
    let rig = Rig::new();
    let flow = rig.publish(BOB, Put, 10);
    let queue = Arc::new(Queue::new().unwrap());
    let domains = rig.faults.count(Verb::Create(Kind::Pd));
    rig.faults.script().control_delay = Duration::from_secs(2);
    start_prepare(&rig, &queue, &unaddressed(ALICE, Put, 100_000), 0).unwrap();
    eventually("it is in the verb", || rig.faults.count(Verb::Create(Kind::Pd)) > domains);
    rig.faults.script().control_delay = Duration::ZERO;
    rig.complete(flow).unwrap();
    assert!(matches!(next(&queue), Event::Prepared(Ok(_))));
}

#[test]
fn a_large_get_is_prepared_on_the_loop_only_if_its_buffer_needs_no_clearing() {
    const SIZE: usize = 8 << 20;
    let rig = Rig::new();
    let is_inline = |who| {
        let (sender, result) = mpsc::channel();
        let done = move |reply| sender.send((thread::current().id(), collected(reply))).unwrap();
        let request = unaddressed(who, Get, SIZE);
        rig.server.start_prepare(&request, PrepareOptions::default(), done).unwrap();
        let (thread, reply) = result.recv().unwrap();
        rig.server.cancel(Some(reply.unwrap().id), who).unwrap();
        thread == thread::current().id()
    };
    assert!(!is_inline(ALICE), "its buffer must be made");
    eventually("a queue pair is ready too", || is_inline(ALICE));
    assert!(!is_inline(BOB), "the only buffer has Alice's bytes");
}
