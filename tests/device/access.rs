//! What a peer, or our own work, may not touch.

use rcgate::base::{Lkey, Rkey};
use rcgate::device::*;
use rustix::mm::ProtFlags;

use crate::rig::*;

/// Tries a write and a read of 100 bytes at the place that `aim` picks, each on a fresh pair.
#[track_caller]
fn refused(
    options: ConnectOptions,
    status: WorkStatus,
    aim: impl Fn(&mut Endpoint) -> (Buffer, Remote),
) {
    for is_write in [true, false] {
        let (mut client, mut server) = pair_on(DEFAULTS, options);
        let (theirs, at) = aim(&mut server);
        let ours = Buffer::blank(&client.pd, 100, Access::LOCAL);
        let op = if is_write {
            SendOp::Write { to: at, immediate: None }
        } else {
            SendOp::Read { from: at }
        };
        let before = theirs.pages.bytes();
        assert_eq!(client.run(op, &ours.whole()), status, "{op:?}");
        assert!(ours.pages.is_blank() && theirs.pages.bytes() == before);
        assert_eq!(client.run(SEND, &[]), WorkStatus::FLUSHED);
    }
}

fn target(pd: &std::sync::Arc<Pd>, access: Access, offset: u64) -> (Buffer, Remote) {
    let buffer = Buffer::patterned(pd, 1000, access);
    let at = buffer.mr.remote(offset);
    (buffer, at)
}

#[test]
fn a_region_has_bounds() {
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| target(&end.pd, ALL, 901));
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| {
        let (buffer, at) = target(&end.pd, ALL, 0);
        (buffer, Remote { addr: at.addr - 1, ..at })
    });
}

#[test]
fn a_region_needs_its_key() {
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| {
        let (buffer, at) = target(&end.pd, ALL, 0);
        (buffer, Remote { rkey: Rkey(at.rkey.0 ^ 1), ..at })
    });
}

#[test]
fn a_region_needs_remote_access() {
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| target(&end.pd, Access::LOCAL, 0));
}

#[test]
fn a_region_of_another_domain_is_out_of_reach() {
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| {
        target(&Pd::new(end.device()).unwrap(), ALL, 0)
    });
}

#[test]
fn an_old_key_does_not_open_a_new_region() {
    refused(DEFAULTS, WorkStatus::REMOTE_ACCESS, |end| {
        let (mut buffer, at) = target(&end.pd, ALL, 0);
        buffer.mr.deregister().unwrap();
        buffer.mr = Mr::new(&end.pd, &buffer.pages, ALL).unwrap();
        (buffer, at)
    });
}

#[test]
fn no_two_exposed_regions_share_an_address() {
    let pd = Endpoint::server().pd;
    let (mut random, mut end_of_last) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50 {
        let len = random.usize(1..=3 * MIB) >> random.u32(0..12) | 1;
        let buffer = Buffer::blank(&pd, len, ALL);
        let (iova, pointer) = (buffer.mr.remote(0).addr, buffer.pages.addr as u64);
        assert!(iova >= end_of_last && iova != pointer && i64::try_from(iova).is_ok());
        let page = if len >= 2 * MIB { 2 * MIB as u64 } else { 4096 };
        assert_eq!(iova % page, pointer % page);
        end_of_last = iova + len as u64;
    }
}

#[test]
fn a_receive_can_go_on_into_device_memory() {
    struct OnDevice(std::sync::Arc<Pages>);
    // SAFETY: the pages stay mapped while it lives.
    unsafe impl Pinnable for OnDevice {
        fn memory(&self) -> Memory {
            Memory::Device { addr: self.0.addr, len: 100 }
        }
    }
    let (mut client, mut server) = pair();
    let pages = Pages::new(100, ProtFlags::READ | ProtFlags::WRITE);
    let on_device = Mr::new(&server.pd, &OnDevice(pages.clone()).into(), Access::LOCAL).unwrap();
    let head = Buffer::blank(&server.pd, RECEIVE_HEAD_BYTES as usize, Access::LOCAL);
    let scatter = |head_len| [head.mr.sge(0, head_len), on_device.sge(0, 100)];
    let short_head = RecvWork { id: 1, scatter: &scatter(RECEIVE_HEAD_BYTES - 1) };
    assert!(server.qp.post_recv(&[short_head]).is_err());
    server.receive(2, &scatter(RECEIVE_HEAD_BYTES));
    let from = Buffer::patterned(&client.pd, RECEIVE_HEAD_BYTES as usize + 100, Access::NONE);
    assert_eq!(client.run(SEND, &from.whole()), WorkStatus::SUCCESS);
    server.expect(2, WorkStatus::SUCCESS);
    assert_eq!([head.pages.bytes(), pages.bytes()].concat(), from.pages.bytes());
}

#[test]
fn a_queue_pair_needs_remote_access() {
    let closed = ConnectOptions { access: Access::NONE, ..DEFAULTS };
    refused(closed, WorkStatus::REMOTE_INVALID_REQUEST, |end| target(&end.pd, ALL, 0));
}

#[test]
fn going_to_rts_can_seal() {
    let (mut client, mut server) = (Endpoint::client(), Endpoint::server());
    client.connect(server.address, DEFAULTS);
    server.take_steps(&server.steps(client.address, DEFAULTS)[..2]);
    let from = Buffer::patterned(&client.pd, 100, Access::NONE);
    let to = Buffer::blank(&server.pd, 200, ALL);
    assert_eq!(client.run(to.write(0), &from.whole()), WorkStatus::SUCCESS);
    server.seal();
    assert_eq!(client.run(to.write(100), &from.whole()), WorkStatus::REMOTE_INVALID_REQUEST);
    assert_eq!(to.pages.bytes(), [pattern(100), vec![0; 100]].concat());
}

#[test]
fn a_violation_stops_the_responder_after_earlier_reads() {
    let (mut client, mut server) = pair();
    let theirs = Buffer::patterned(&server.pd, MIB + 1, ALL);
    let ours = Buffer::blank(&client.pd, MIB + 1, Access::LOCAL);
    server.receive(9, &[]);
    let list = ours.whole();
    let batch =
        [work(1, theirs.read(0), &list), work(2, theirs.read(1), &list), work(3, SEND, &[])];
    client.qp.post_send(&batch).unwrap();
    client.expect(1, WorkStatus::SUCCESS);
    client.expect(2, WorkStatus::REMOTE_ACCESS);
    client.expect(3, WorkStatus::FLUSHED);
    server.expect(9, WorkStatus::FLUSHED);
    assert!(ours.pages.bytes() == theirs.pages.bytes());
}

#[test]
fn our_own_pieces_are_checked() {
    let spoilers: [fn(Sge, Sge) -> Sge; 3] = [
        |good, _| Sge { lkey: Lkey(good.lkey.0 ^ 0x80), ..good },
        |good, _| Sge { len: good.len + 1, ..good },
        |_, foreign| foreign,
    ];
    for spoil in spoilers {
        let (mut client, server) = pair();
        let from = Buffer::patterned(&client.pd, 100, Access::NONE);
        let foreign = Buffer::patterned(&Pd::new(client.device()).unwrap(), 100, Access::NONE);
        let to = Buffer::blank(&server.pd, 200, ALL);
        let list = [spoil(from.whole()[0], foreign.whole()[0])];
        let expected = match client.device().info().driver {
            // Soft-RoCE has another status for a key that it cannot use.
            Driver::Rxe if list[0].lkey != from.whole()[0].lkey => WorkStatus::LOCAL_QP_OPERATION,
            _ => WorkStatus::LOCAL_PROTECTION,
        };
        let status = client.run(to.write(0), &list);
        // In Linux 6.12 it fails the queue pair first, and so flushes the request.
        let is_flushed =
            status == WorkStatus::FLUSHED && client.device().info().driver == Driver::Rxe;
        assert!(status == expected || is_flushed, "{status}");
        assert!(to.pages.is_blank());
    }
}

#[test]
fn a_read_needs_local_write_access() {
    let (mut client, server) = pair();
    let from = Buffer::patterned(&server.pd, 100, ALL);
    let to = Buffer::blank(&client.pd, 100, Access::NONE);
    assert_eq!(client.run(from.read(0), &to.whole()), WorkStatus::LOCAL_PROTECTION);
    assert!(to.pages.is_blank());
}

#[test]
fn a_receive_must_be_long_enough() {
    let (mut client, mut server) = pair();
    let from = Buffer::patterned(&client.pd, 100, Access::NONE);
    let to = Buffer::blank(&server.pd, 99, Access::LOCAL);
    server.receive(1, &to.whole());
    server.receive(2, &[]);
    let statuses = (client.run(SEND, &from.whole()), server.next().status);
    let expected = match server.device().info().driver {
        // Soft-RoCE has one status for every bad receive.
        Driver::Rxe => (WorkStatus::REMOTE_OPERATION, WorkStatus::LOCAL_QP_OPERATION),
        _ => (WorkStatus::REMOTE_INVALID_REQUEST, WorkStatus::LOCAL_LENGTH),
    };
    assert_eq!(statuses, expected);
    server.expect(2, WorkStatus::FLUSHED);
    assert!(to.pages.is_blank());
}

#[test]
fn a_receive_is_refused_where_the_cpu_could_not_write_its_start() {
    let (mut client, mut server) = pair();
    let good = Buffer::blank(&server.pd, 100, Access::LOCAL);
    let read_only = Buffer::blank(&server.pd, 100, Access::NONE);
    let foreign = Buffer::blank(&Pd::new(server.device()).unwrap(), 100, Access::LOCAL);
    let mut gone = Buffer::blank(&server.pd, 100, Access::LOCAL);
    gone.mr.deregister().unwrap();
    let [whole] = good.whole();
    for bad in [
        read_only.whole()[0],
        foreign.whole()[0],
        gone.whole()[0],
        Sge { len: 0, ..whole },
        Sge { len: 101, ..whole },
        Sge { addr: whole.addr - 1, ..whole },
        Sge { addr: u64::MAX, ..whole },
    ] {
        let work =
            [RecvWork { id: 1, scatter: &[whole] }, RecvWork { id: 2, scatter: &[whole, bad] }];
        let failure = server.qp.post_recv(&work).unwrap_err();
        assert!(failure.message.contains("writable host memory"), "{failure}");
    }
    server.receive(3, &[whole]);
    assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
    server.expect(3, WorkStatus::SUCCESS);
}

#[test]
fn a_receive_keeps_its_memory_until_it_is_polled_reset_or_destroyed() {
    let (mut client, mut server) = pair();
    let post = |server: &mut Endpoint| {
        let buffer = Buffer::blank(&server.pd, 100, Access::LOCAL);
        server.receive(1, &buffer.whole());
        (std::sync::Arc::downgrade(&buffer.pages), buffer.mr)
    };
    let ((polled, mr), reset) = (post(&mut server), post(&mut server).0);
    assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
    drop(mr);
    assert_eq!((polled.strong_count(), reset.strong_count()), (1, 1));
    server.next();
    let init = server.steps(client.address, DEFAULTS)[0];
    assert_eq!(reset.strong_count(), 1);
    assert_eq!(polled.strong_count(), 0);
    server.take_steps(&[Transition::Reset, init]);
    let destroyed = post(&mut server).0;
    assert_eq!((reset.strong_count(), destroyed.strong_count()), (0, 1));
    server.qp.destroy().unwrap();
    assert_eq!(destroyed.strong_count(), 0);
}

#[test]
fn registering_needs_memory_that_allows_the_access() {
    let pd = Endpoint::server().pd;
    let read_only = Pages::new(8192, ProtFlags::READ);
    assert!(Mr::new(&pd, &read_only, Access::NONE).is_ok());
    for pages in [read_only, Pages::new(8192, ProtFlags::empty())] {
        let failure = Mr::new(&pd, &pages, Access::LOCAL).err().unwrap();
        assert!(failure.message.contains("must be mapped"), "{failure}");
    }
    let writable = Pages::new(8192, ProtFlags::READ | ProtFlags::WRITE);
    assert!(Mr::new(&pd, &writable, Access { local_write: false, ..ALL }).is_err());
}
