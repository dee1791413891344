//! Limits that Soft-RoCE forgives, and things that it cannot do.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rcgate::device::*;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{assert_serves, soft_end};
use crate::rig::*;

fn soft_pair(client: Endpoint) -> (Endpoint, Endpoint) {
    join((client, DEFAULTS), (soft_end(), DEFAULTS))
}

#[test]
fn it_opens_on_the_address_it_is_given() {
    assert_serves(&open(" Soft @ 127.0.0.2 "));
    assert_eq!(open("soft@127.0.0.2").info().name, "soft@127.0.0.2");
    assert!(open_backend("soft@0.0.0.0").is_err());
}

#[test]
fn queue_pairs_are_plentiful_and_their_numbers_are_not_reused() {
    let end = soft_end();
    let make = || Qp::new(&end.pd, &end.cq, SHAPE).unwrap();
    let held: Vec<_> = (0..200_000).map(|_| make()).collect();
    let mut numbers: HashSet<_> = held.into_iter().map(|qp| qp.number()).collect();
    numbers.extend((0..1000).map(|_| make().number()));
    assert_eq!(numbers.len(), 201_000);
}

#[test]
fn work_is_refused_before_its_queue_is_ready() {
    let mut end = soft_end();
    assert!(end.qp.post_recv(&[RecvWork { id: 1, scatter: &[] }]).is_err());
    for step in end.steps(end.address, DEFAULTS) {
        assert!(end.qp.post_send(&[work(1, SEND, &[])]).is_err());
        end.take_steps(&[step]);
    }
}

#[test]
fn a_completion_queue_that_overruns_says_so() {
    let mut end = Endpoint::shaped(&open(SOFT), SHAPE, 2);
    end.connect(end.address, DEFAULTS);
    (0..3).for_each(|id| end.receive(id, &[]));
    end.take_steps(&[Transition::Error]);
    (0..2).for_each(|id| _ = end.expect(id, WorkStatus::FLUSHED));
    assert!(end.cq.poll(&mut Completions::new()).unwrap_err().message.contains("overran"));
}

#[test]
fn unsignalled_work_keeps_its_slot() {
    let shape = QpShape { send_depth: 2, ..SHAPE };
    let (mut client, mut server) = soft_pair(Endpoint::shaped(&open(SOFT), shape, 8));
    let unsignalled = [SendWork { signalled: false, ..work(1, SEND, &[]) }];
    for _ in 0..2 {
        server.receive(1, &[]);
        client.qp.post_send(&unsignalled).unwrap();
        server.expect(1, WorkStatus::SUCCESS);
    }
    // The acknowledgements come before this.
    client.receive(2, &[]);
    assert_eq!(server.run(SEND, &[]), WorkStatus::SUCCESS);
    assert!(client.qp.post_send(&unsignalled).is_err());
}

#[test]
fn a_message_over_the_port_s_limit_fails() {
    let (mut client, _server) = soft_pair(soft_end());
    let from = Buffer::blank(&client.pd, 1, Access::NONE);
    let half = from.mr.sge(0, 1 << 29);
    assert_eq!(client.run(SEND, &[half, half, from.whole()[0]]), WorkStatus::LOCAL_LENGTH);
}

struct DmaBuf {
    file: File,
    offset: u64,
}

// SAFETY: the descriptor stays open.
unsafe impl Pinnable for DmaBuf {
    fn memory(&self) -> Memory {
        Memory::DmaBuf { fd: self.file.as_raw_fd(), offset: self.offset, len: 5000 }
    }
}

#[test]
fn a_dma_bufs_part_starts_at_its_offset() {
    let (mut client, server) = soft_pair(soft_end());
    let part = |offset| {
        let file = File::from(memfd_create("dma-buf", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(10_000).unwrap();
        Arc::new(DmaBuf { file, offset })
    };
    assert!(Mr::new(&server.pd, &part(5001), ALL).is_err());
    let theirs = part(5000);
    let mr = Mr::new(&server.pd, &theirs, ALL).unwrap();
    let from = Buffer::patterned(&client.pd, 100, Access::NONE);
    let op = SendOp::Write { to: mr.remote(4900), immediate: None };
    assert_eq!(client.run(op, &from.whole()), WorkStatus::SUCCESS);
    let mut landed = [0; 100];
    theirs.file.read_exact_at(&mut landed, 9900).unwrap();
    assert_eq!(landed[..], pattern(100));
}
