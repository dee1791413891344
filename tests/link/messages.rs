//! Messages, replies and credit.

use rcgate::base::Status;
use rcgate::device::WorkStatus;
use rcgate::link::*;
use rcgate::memory::Area;

use crate::rig::*;
use crate::support::{pattern, refused};

const MODES: [Mode; 3] = [Mode::Automatic, Mode::Eager, Mode::Rendezvous];

fn small_window() -> LinkOptions {
    LinkOptions { message_window: 64 << 10, ..LinkOptions::default() }
}

fn request(id: u16) -> Outgoing<'static> {
    Outgoing { id, wants_reply: true, ..Outgoing::default() }
}

#[test]
fn every_power_of_two_goes_in_each_mode_and_comes_back_as_a_reply() {
    let ((near, far), largest) = (pair(), 2 << 20);
    let (source, inbox, echo) =
        (near.filled(largest, 1), far.region(largest), near.region(largest));
    for (mode, len) in MODES.into_iter().flat_map(|mode| (2..=21).map(move |n| (mode, 1 << n))) {
        let data = |region| Buffer::Registered(range(region, 0, len)).into();
        let ask = Outgoing { header: b"ask", data: data(&source), mode, ..request(7) };
        near.link.send(ask, 1.into()).unwrap();
        let message = far.message();
        assert_eq!((message.id(), message.header(), message.size()), (7, &b"ask"[..], len as u64));
        let is_eager = mode == Mode::Eager || (mode == Mode::Automatic && len <= 32 << 10);
        assert_eq!(message.data().is_some(), is_eager);
        message.receive(data(&inbox), 2.into()).unwrap();
        assert_eq!(far.done(2).len, len as u64);
        message
            .reply(Outgoing { id: 8, data: data(&inbox), mode, ..Outgoing::default() }, 3.into())
            .unwrap();

        let asked = near.done(1);
        assert_eq!((asked.operation, asked.len), (Operation::Request, len as u64));
        let reply = asked.reply.unwrap();
        assert_eq!((reply.id(), reply.wants_reply()), (8, false));
        reply.receive(data(&echo), 4.into()).unwrap();
        near.done(4);
        far.done(3);
        assert!(contents(echo.area(), 0, len) == pattern(len, 1), "{mode:?}, {len} bytes");
        [inbox.area(), echo.area()].iter().for_each(|area| area.clear(len).unwrap());
    }
}

#[test]
fn pieces_of_any_kind_and_number_meet_pieces_of_any_other() {
    let ((near, far), len) = (pair(), 1_200_000);
    let (source, target) = (near.filled(len, 2), far.region(len));
    let split = |region, count: usize| -> Buffers {
        (0..count)
            .map(|n| Buffer::Registered(range(region, n * len / count, len / count)))
            .collect()
    };
    // Over 16 pieces at the sender, or plain memory at either end, makes it copy through packets.
    for (ours, theirs) in [(1, 600), (16, 3), (40, 1), (0, 5), (5, 0)] {
        let data =
            if ours == 0 { Buffer::Owned(pattern(len, 2)).into() } else { split(&source, ours) };
        near.link.send(Outgoing { data, ..Outgoing::default() }, 1.into()).unwrap();
        let into = if theirs == 0 {
            Buffer::plain(target.area().clone()).into()
        } else {
            split(&target, theirs)
        };
        far.message().receive(into, 2.into()).unwrap();
        assert_eq!((far.done(2).len, near.done(1).len), (len as u64, len as u64));
        assert!(contents(target.area(), 0, len) == pattern(len, 2), "{ours} to {theirs}");
        target.area().clear(len).unwrap();
    }
}

#[test]
fn a_buffer_that_is_too_short_is_refused_and_loses_nothing() {
    let (near, far) = pair();
    for mode in MODES {
        let target = far.region(100);
        near.link.send(owned(1, pattern(100, 3), mode), 1.into()).unwrap();
        let (message, into) =
            (far.message(), |len| Buffer::Registered(range(&target, 0, len)).into());
        refused(message.receive(into(99), 2.into()), Status::Short, "100 bytes");
        message.receive(into(100), 2.into()).unwrap();
        refused(message.receive(into(100), 2.into()), Status::Double, "received");
        far.done(2);
        near.done(1);
        assert_eq!(contents(target.area(), 0, 100), pattern(100, 3));
    }
}

#[test]
fn a_discarded_message_moves_no_data_and_an_unanswered_one_says_so() {
    let (near, far) = pair();
    near.link.send(owned(1, pattern(100, 4), Mode::Rendezvous), 1.into()).unwrap();
    refused(far.message().reply(Outgoing::default(), 9.into()), Status::State, "does not ask");
    assert_eq!(near.done(1).len, 0);
    near.link.send(request(1), 2.into()).unwrap();
    drop(far.message());
    refused(near.failed(2), Status::Stale, "no reply");
}

#[test]
fn a_request_that_gets_no_reply_is_still_received_whole() {
    let (near, far) = pair();
    let (source, target) = (near.filled(3 << 20, 5), far.region(3 << 20));
    for into in [Buffer::Registered(whole(&target)), Buffer::plain(target.area().clone())] {
        let data = Buffer::Registered(whole(&source)).into();
        near.link.send(Outgoing { data, ..request(1) }, 1.into()).unwrap();
        target.area().clear(3 << 20).unwrap();
        far.message().receive(into.into(), 2.into()).unwrap();
        far.done(2);
        refused(near.failed(1), Status::Stale, "no reply");
        assert!(contents(target.area(), 0, 3 << 20) == pattern(3 << 20, 5));
    }
}

#[test]
fn a_reply_does_not_wait_for_its_request_to_be_received() {
    let (near, far) = pair();
    let ask = Outgoing { wants_reply: true, ..owned(1, vec![1; 100], Mode::Rendezvous) };
    near.link.send(ask, 1.into()).unwrap();
    let held = far.message();
    held.reply(Outgoing::default(), 2.into()).unwrap();
    let asked = near.done(1);
    assert!(asked.reply.is_some() && asked.len == 0);
    let into = Buffer::Registered(whole(&far.region(100))).into();
    refused(held.receive(into, 3.into()), Status::State, "receive it first");
}

#[test]
fn a_reply_that_fails_unsent_ends_its_request() {
    let (near, far) = pair_with(small_window(), exposing());
    far.link.send(owned(2, vec![0; 65_000], Mode::Eager), 1.into()).unwrap();
    let _fills_the_window = near.message();
    far.done(1);
    near.link.send(request(1), 2.into()).unwrap();
    let held = far.message();
    held.reply(owned(2, vec![0; 1000], Mode::Eager), within(10, 3)).unwrap();
    refused(far.failed(3), Status::Wire, "deadline");
    refused(near.failed(2), Status::Stale, "no reply");
}

#[test]
fn a_reply_can_ask_for_one_and_a_late_one_is_dropped() {
    let (near, far) = pair();
    near.link.send(request(1), 1.into()).unwrap();
    let first = far.message();
    first.reply(request(2), 2.into()).unwrap();
    refused(first.reply(request(2), 2.into()), Status::Double, "replied");
    near.done(1).reply.unwrap().reply(Outgoing { id: 3, ..Outgoing::default() }, 3.into()).unwrap();
    assert_eq!(far.done(2).reply.unwrap().id(), 3);
    near.done(3);

    near.link.send(request(1), within(30, 4)).unwrap();
    let slow = far.message();
    let failure = near.outcome(4).failure.unwrap();
    assert_eq!(
        (failure.error.status, failure.work_status),
        (Status::Wire, WorkStatus::RESPONSE_TIMEOUT)
    );
    slow.reply(owned(2, vec![1; 10], Mode::Rendezvous), 5.into()).unwrap();
    assert_eq!(far.done(5).len, 0);
    near.assert_quiet();
}

#[test]
fn a_withdrawn_message_fails_its_receive_and_leaves_the_link_in_order() {
    let (near, far) = pair();
    let (source, target) = (near.filled(3 << 20, 5), far.region(3 << 20));
    let send = || {
        let data = Buffer::Registered(whole(&source)).into();
        near.link.send(Outgoing { data, ..Outgoing::default() }, 1.into()).unwrap();
        far.message()
    };
    for into in [Buffer::Registered(whole(&target)), Buffer::plain(target.area().clone())] {
        let message = send();
        near.link.cancel(1).unwrap();
        refused(near.failed(1), Status::Stale, "cancelled");
        message.receive(into.into(), 2.into()).unwrap();
        refused(far.failed(2), Status::Stale, "withdrew");
    }
    send().receive(Buffer::Registered(whole(&target)).into(), 2.into()).unwrap();
    far.done(2);
    assert!(contents(target.area(), 0, 3 << 20) == pattern(3 << 20, 5));
}

#[test]
fn a_cancelled_receive_ends_at_both_ends() {
    let (near, far) = pair();
    let (source, target) = (near.region(1 << 20), far.region(1 << 20));
    let endless = |region| (0..2000).map(|_| Buffer::Registered(whole(region))).collect();
    near.link.send(Outgoing { data: endless(&source), ..Outgoing::default() }, 1.into()).unwrap();
    let message = far.message();
    message.receive(endless(&target), 2.into()).unwrap();
    far.link.cancel(2).unwrap();
    refused(far.failed(2), Status::Stale, "cancelled");
    // The discard may come before any data has gone.
    let sent = near.outcome(1);
    assert!(sent.failure.map_or(sent.len == 0, |it| it.error.message.contains("part way")));
}

#[test]
fn a_slow_receiver_holds_only_its_window_and_gets_the_rest_in_order() {
    let ((near, far), count) = (pair_with(exposing(), small_window()), 300);
    for n in 0..count {
        let mode = if n % 7 == 3 { Mode::Rendezvous } else { Mode::Eager };
        near.link.send(owned(1, vec![n as u8; 4000 + n], mode), (n as u64).into()).unwrap();
    }
    let mut held: Vec<_> = (0..18).map(|_| far.message()).collect();
    far.assert_quiet();
    let cost: usize = held.iter().map(|message| 256 + message.data().map_or(0, <[u8]>::len)).sum();
    assert!((60 << 10..=64 << 10).contains(&cost), "it holds {cost}");
    held.reverse();
    for n in 0..count {
        let message = held.pop().unwrap_or_else(|| far.message());
        assert_eq!(message.size(), 4000 + n as u64);
        assert!(message.data().is_none_or(|data| data == vec![n as u8; 4000 + n]));
    }
}

#[test]
fn ids_that_nobody_reads_never_block_an_automatic_message() {
    let (near, far) = pair_with(LinkOptions { max_operations: 64, ..exposing() }, small_window());
    let send =
        |id, len| near.link.send(owned(id, pattern(len, 6), Mode::Eager), u64::from(id).into());
    let mut unread = Vec::new();
    for id in 0..4 {
        send(id, (64 << 10) - 256).unwrap();
        unread.push(far.message());
        near.done(id.into());
    }
    (0..16).for_each(|_| send(0, 10).unwrap());
    refused(send(0, 10), Status::Limit, "waiting for the peer to read");
    refused(send(9, 64 << 10), Status::Limit, "message_window");
    for _ in 0..5 {
        near.link.send(owned(9, pattern(20_000, 6), Mode::Automatic), 9.into()).unwrap();
        let (message, area) = (far.message(), Area::map(20_000, None, None).unwrap());
        message.receive(Buffer::plain(area.clone()).into(), 1.into()).unwrap();
        far.done(1);
        near.done(9);
        assert!(message.id() == 9 && contents(&area, 0, 20_000) == pattern(20_000, 6));
    }
    near.link.cancel(0).unwrap();
    (0..16).for_each(|_| refused(near.failed(0), Status::Stale, "cancelled"));
}

#[test]
fn many_threads_send_both_ways_at_once() {
    let ((near, far), threads, each) = (pair_with(small_window(), small_window()), 4, 500u32);
    std::thread::scope(|scope| {
        for end in [&near, &far] {
            for id in 0..threads {
                let send = move |n: u32| {
                    let message = owned(id, vec![0; n as usize], Mode::Automatic);
                    end.link
                        .send(Outgoing { header: &n.to_le_bytes(), ..message }, 0.into())
                        .unwrap();
                };
                scope.spawn(move || (0..each).for_each(send));
            }
            scope.spawn(move || {
                let mut next = vec![0u32; threads.into()];
                for _ in 0..2 * u32::from(threads) * each {
                    match end.next().1 {
                        Event::Done(outcome) => assert_eq!(outcome.failure, None),
                        Event::Message(message) => {
                            let next = &mut next[usize::from(message.id())];
                            assert_eq!(message.header(), next.to_le_bytes());
                            *next += 1;
                        }
                        _ => panic!("the link should have stayed open"),
                    }
                }
                assert!(next.iter().all(|&count| count == each));
            });
        }
    });
}

#[test]
fn told_messages_keep_their_place_and_their_credit_and_outlast_a_close() {
    let ((near, far), count) = (pair_with(exposing(), small_window()), 2000u32);
    refused(near.link.tell(1, &[0; 1025]), Status::Arg, "1024");
    for n in 0..count {
        let header = &n.to_le_bytes();
        match n % 100 {
            50 => near
                .link
                .send(Outgoing { header, ..owned(1, vec![0; 20_000], Mode::Eager) }, 0.into()),
            _ => near.link.tell(1, header),
        }
        .unwrap();
    }
    near.link.close(30_000).unwrap();
    refused(near.link.tell(1, &[]), Status::Stale, "closing");
    (0..count).for_each(|n| assert_eq!(far.message().header(), n.to_le_bytes()));
    (0..count / 100).for_each(|_| drop(near.done(0)));
    assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
    let LinkStats { operations_done, messages_sent, .. } = near.link.stats();
    assert_eq!((operations_done, messages_sent), ((count / 100).into(), count.into()));
}

#[test]
fn a_header_over_the_limit_is_refused() {
    let (near, far) = pair();
    let with = |header| Outgoing { header, ..Outgoing::default() };
    refused(near.link.send(with(&[1; 1025]), 1.into()), Status::Arg, "1024");
    near.link.send(with(&[1; 1024]), 1.into()).unwrap();
    assert_eq!(far.message().header(), [1; 1024]);
}
