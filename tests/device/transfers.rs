//! Sends, writes and reads that succeed.

use std::thread;

use rcgate::device::*;

use crate::rig::*;

const OK: WorkStatus = WorkStatus::SUCCESS;
const SIZES: [usize; 8] = [1, 47, 1025, 4096, 4097, 65537, MIB, 2 * MIB + 1];

#[test]
fn a_send_fills_a_receive() {
    let (mut client, mut server) = pair();
    for len in SIZES {
        let from = Buffer::patterned(&client.pd, len, Access::NONE);
        let to = Buffer::blank(&server.pd, len + 1, Access::LOCAL);
        server.receive(1, &to.whole());
        client.post(2, SendOp::Send { immediate: Some(0x0102_0304) }, &from.whole());
        assert_eq!(client.expect(2, OK).opcode, Opcode::Send);
        let done = server.expect(1, OK);
        assert_eq!((done.opcode, done.immediate), (Opcode::Recv, Some(0x0102_0304)));
        assert_eq!(done.len as usize, len);
        assert!(to.pages.bytes() == [pattern(len), vec![0]].concat(), "{len} bytes");
    }
}

#[test]
fn writes_and_reads_reach_a_peer_that_never_polls() {
    let (mut client, server) = pair();
    for len in SIZES {
        let from = Buffer::patterned(&client.pd, len, Access::NONE);
        let there = Buffer::blank(&server.pd, len + 2, ALL);
        let back = Buffer::blank(&client.pd, len, Access::LOCAL);
        client.post(1, there.write(1), &from.whole());
        client.post(2, there.read(1), &back.whole());
        assert_eq!(client.expect(1, OK).opcode, Opcode::Write);
        let done = client.expect(2, OK);
        assert_eq!((done.opcode, done.len as usize), (Opcode::Read, len));
        assert!(there.pages.bytes() == [vec![0], pattern(len), vec![0]].concat(), "{len} bytes");
        assert!(back.pages.bytes() == pattern(len), "{len} bytes");
    }
}

#[test]
fn a_write_with_immediate_takes_a_receive_in_rtr() {
    let (mut client, mut server) = (Endpoint::client(), Endpoint::server());
    client.connect(server.address, DEFAULTS);
    server.take_steps(&server.steps(client.address, DEFAULTS)[..2]);
    let from = Buffer::patterned(&client.pd, MIB + 5, Access::NONE);
    let to = Buffer::blank(&server.pd, MIB + 5, Access::REMOTE_WRITE);
    server.receive(1, &[]);
    let op = SendOp::Write { to: to.mr.remote(0), immediate: Some(0) };
    assert_eq!(client.run(op, &from.whole()), OK);
    let done = server.expect(1, OK);
    assert_eq!((done.opcode, done.immediate), (Opcode::RecvWrite, Some(0)));
    assert_eq!(done.len as usize, MIB + 5);
    assert!(to.pages.bytes() == from.pages.bytes());
}

#[test]
fn empty_messages_need_no_key() {
    let (mut client, mut server) = pair();
    let to = Remote { addr: 0, rkey: rcgate::base::Rkey(0) };
    for op in [SEND, SendOp::Write { to, immediate: Some(9) }] {
        server.receive(1, &[]);
        assert_eq!(client.run(op, &[]), OK);
        assert_eq!(server.expect(1, OK).len, 0);
    }
}

#[test]
fn lists_are_gathered_and_scattered_in_order() {
    let (mut client, mut server) = pair();
    let from = Buffer::patterned(&client.pd, 2 * MIB, Access::NONE);
    let to = Buffer::blank(&server.pd, 2 * MIB, Access::LOCAL);
    let (gather, scatter) = ([(9000, MIB), (0, 3), (50, 5000)], [(MIB, MIB - 7), (0, 5010)]);
    server.receive(1, &scatter.map(|(at, len)| to.mr.sge(at as u64, len as u32)));
    let list = gather.map(|(at, len)| from.mr.sge(at as u64, len as u32));
    assert_eq!(client.run(SEND, &list), OK);
    server.expect(1, OK);
    let (sent, landed) = (from.pages.bytes(), to.pages.bytes());
    let sent = gather.map(|(at, len)| &sent[at..at + len]).concat();
    assert!(scatter.map(|(at, len)| &landed[at..at + len]).concat() == sent);
}

#[test]
fn inline_bytes_are_copied_when_posted() {
    let (mut client, mut server) = pair();
    let mut bytes = pattern(64);
    let payload = Payload::Inline(&bytes);
    client.qp.post_send(&[SendWork { id: 1, op: SEND, payload, signalled: true }]).unwrap();
    bytes.fill(0);
    let to = Buffer::blank(&server.pd, 64, Access::LOCAL);
    server.receive(2, &to.whole());
    client.expect(1, OK);
    assert_eq!(server.expect(2, OK).immediate, None);
    assert_eq!(to.pages.bytes(), pattern(64));
}

#[test]
fn a_mixed_batch_completes_in_order_and_only_where_signalled() {
    let (mut client, mut server) = pair();
    let from = Buffer::patterned(&client.pd, 100 * 3000, Access::NONE);
    let there = Buffer::blank(&server.pd, 100 * 3000, ALL);
    let back = Buffer::blank(&client.pd, 100 * 3000, Access::LOCAL);
    let lists: Vec<_> = (0..100u64)
        .map(|id| [if id < 50 { &from } else { &back }.mr.sge(id % 50 * 3000, 3000)])
        .collect();
    let mut batch: Vec<_> = (0..100)
        .zip(&lists)
        .map(|(id, list)| {
            let op = if id < 50 { there.write(id * 3000) } else { there.read((id - 50) * 3000) };
            SendWork { signalled: id % 7 == 0, ..work(id, op, list) }
        })
        .collect();
    batch.push(work(105, SEND, &[]));
    server.receive(1, &[]);
    client.qp.post_send(&batch).unwrap();
    (0..=105).step_by(7).for_each(|id| _ = client.expect(id, OK));
    assert_eq!(client.poll(), None);
    assert!(back.pages.bytes()[..50 * 3000] == pattern(50 * 3000));
}

#[test]
fn a_device_can_talk_to_itself() {
    let first = Endpoint::server();
    let second = Endpoint::new(first.device());
    let (mut first, second) = join((first, DEFAULTS), (second, DEFAULTS));
    let from = Buffer::patterned(&first.pd, 2 * MIB, Access::NONE);
    let to = Buffer::blank(&second.pd, 2 * MIB, ALL);
    assert_eq!(first.run(to.write(0), &from.whole()), OK);
    assert!(to.pages.bytes() == from.pages.bytes());
}

#[test]
fn many_threads_exchange_messages_over_one_pair_of_devices() {
    let (client, server) = (Endpoint::client(), Endpoint::server());
    let converse = |mut end: Endpoint, opens: bool| {
        for round in 0..50 {
            end.receive(round, &[]);
            let op = SendOp::Send { immediate: Some(round as u32) };
            let send = [SendWork { signalled: false, ..work(0, op, &[]) }];
            if opens {
                end.qp.post_send(&send).unwrap();
            }
            assert_eq!(end.expect(round, OK).immediate, Some(round as u32));
            if !opens {
                end.qp.post_send(&send).unwrap();
            }
        }
        end
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for _ in 0..8 {
            let ends = join(
                (Endpoint::new(client.device()), DEFAULTS),
                (Endpoint::new(server.device()), DEFAULTS),
            );
            threads.push(scope.spawn(move || converse(ends.0, true)));
            threads.push(scope.spawn(move || converse(ends.1, false)));
        }
        let ends: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        drop(ends);
    });
}

#[test]
fn large_transfers_cross_in_both_directions() {
    const LEN: usize = 3 * MIB;
    let (client, server) = pair();
    let mut ends = [client, server];
    for _ in 0..2 {
        let offered = ends.each_ref().map(|end| Buffer::patterned(&end.pd, LEN, ALL));
        let written = ends.each_ref().map(|end| Buffer::blank(&end.pd, LEN, ALL));
        let read = ends.each_ref().map(|end| Buffer::blank(&end.pd, LEN, Access::LOCAL));
        for (ours, theirs) in [(0, 1), (1, 0)] {
            ends[ours].post(1, offered[theirs].read(0), &read[ours].whole());
            ends[ours].post(2, written[theirs].write(0), &offered[ours].whole());
        }
        ends.iter_mut().for_each(|end| (1..=2).for_each(|id| _ = end.expect(id, OK)));
        assert!(written.iter().chain(&read).all(|buffer| buffer.pages.bytes() == pattern(LEN)));
    }
}
