//! One-sided reads and writes, and what a peer can reach.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rcgate::base::Status;
use rcgate::device::{Kind, Mtu};
use rcgate::link::*;
use rcgate::memory::Area;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::*;
use crate::support::faulty::{Faults, Verb};
use crate::support::{client_device, eventually, pattern, refused, server_device};

#[test]
fn any_size_is_written_and_read_back() {
    let ((near, far), largest) = (pair(), (9 << 20) + 5);
    let (source, target, copy) =
        (near.filled(largest, 1), far.region(largest), near.region(largest));
    let mut exported = Vec::new();
    far.link.expose(&target, Rights::ReadWrite).unwrap().encode(&mut exported);
    let remote = &near.link.import(&exported).unwrap();
    for len in [0, 1, 4095, 4097, (1 << 20) - 1, (1 << 20) + 1, largest] {
        let local = &[range(&source, 0, len)];
        near.link.write(&[Transfer { local, remote, offset: 0 }], None, 7.into()).unwrap();
        let written = near.done(7);
        assert_eq!((written.operation, written.len), (Operation::Write, len as u64));
        assert!(contents(target.area(), 0, len + 1) == [pattern(len, 1), vec![0]].concat());
        let local = &[range(&copy, 0, len)];
        near.link.read(&[Transfer { local, remote, offset: 0 }], 8.into()).unwrap();
        let read = near.done(8);
        assert_eq!((read.operation, read.len), (Operation::Read, len as u64));
        assert!(contents(copy.area(), 0, len) == pattern(len, 1));
    }
    far.assert_quiet();
}

#[test]
fn a_long_batch_gathers_scatters_and_tells_the_peer_when_it_has_landed() {
    let ((near, far), count, pieces) = (pair(), 1000, 20);
    let size = count * pieces * 3;
    let (source, target, copy) = (near.filled(size, 2), far.region(size), near.region(size));
    let remote = &far.link.expose(&target, Rights::ReadWrite).unwrap();
    // Each transfer's pieces run backwards through our memory.
    let lists = |region| -> Vec<Vec<_>> {
        let list =
            |n| (0..pieces).rev().map(|at| range(region, (n * pieces + at) * 3, 3)).collect();
        (0..count).map(list).collect()
    };
    let (gather, scatter) = (lists(&source), lists(&copy));
    let [writes, reads] = [&gather, &scatter].map(|lists| -> Vec<_> {
        let offsets = (0..count).rev().map(|n| (n * pieces * 3) as u64);
        lists
            .iter()
            .zip(offsets)
            .map(|(local, offset)| Transfer { local, remote, offset })
            .collect()
    });
    near.link.write(&writes, Some(0xfeed), 1.into()).unwrap();
    let (2, Event::Landed(notice)) = far.next() else { panic!("no notice came") };
    assert_eq!((notice.immediate(), notice.size()), (0xfeed, size as u64));
    let reversed: Vec<_> = pattern(size, 2).rchunks(3).flatten().copied().collect();
    assert!(contents(target.area(), 0, size) == reversed);
    assert_eq!(near.done(1).immediate, Some(0xfeed));
    near.link.read(&reads, 2.into()).unwrap();
    near.done(2);
    assert!(contents(copy.area(), 0, size) == pattern(size, 2));
}

#[test]
fn the_ends_agree_on_the_lesser_of_their_limits() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|info| info.limits.reads_in = 3);
    faults.script().edit_port = Some(Box::new(|_, port| port.max_message = 16 << 10));
    let (near, far) =
        (Host::client(), Host::open(&server_device(), &[("path_mtu", "1024")], faults));
    let (_listener, address) = far.listen(ListenerOptions::default());
    let links = (near.connect(Some(&address), LinkOptions::default()), far.accept(exposing()));
    let (ours, theirs) = (near.opened(), far.opened());
    assert_eq!((ours.mtu, theirs.mtu), (Mtu::new(1024).unwrap(), Mtu::new(1024).unwrap()));
    assert_eq!((ours.read_depth, theirs.read_depth, ours.max_request), (3, 0, 16 << 10));
    let (source, copy) = (far.filled(200_000, 3), near.region(200_000));
    let remote = &links.1.expose(&source, Rights::Read).unwrap();
    links.0.read(&[Transfer { local: &[whole(&copy)], remote, offset: 0 }], 1.into()).unwrap();
    near.done(1);
    assert!(contents(copy.area(), 0, 200_000) == pattern(200_000, 3));
}

#[test]
fn what_the_peer_would_refuse_is_refused_here_and_the_link_lives() {
    let (near, far) = pair_with(LinkOptions::default(), exposing());
    let (ours, theirs) = (near.region(4096), far.region(4096));
    let (remote, local) = (&far.link.expose(&theirs, Rights::Read).unwrap(), &[whole(&ours)]);
    let at = |offset| [Transfer { local, remote, offset }];
    refused(near.link.write(&at(0), None, 1.into()), Status::Arg, "for writing");
    refused(near.link.read(&at(1), 1.into()), Status::Arg, "do not fit");
    refused(near.link.read(&at(u64::MAX), 1.into()), Status::Arg, "do not fit");
    let foreign = [Transfer { local: &[whole(&theirs)], remote, offset: 0 }];
    refused(near.link.read(&foreign, 1.into()), Status::Arg, "another rc_device");
    refused(near.link.expose(&ours, Rights::Read), Status::State, "expose");
    refused(far.link.expose(&theirs, Rights::Write), Status::Double, "revoke it first");
    near.link.read(&at(0), 1.into()).unwrap();
    near.done(1);
}

#[test]
fn a_peer_reaches_only_what_was_exposed_to_its_own_link() {
    for their_options in [exposing(), LinkOptions::default()] {
        let (near, far) = pair();
        let stranger = Host::client();
        let (link, far_link) = join((&stranger, &far), (LinkOptions::default(), their_options));
        let (secret, ours) = (far.filled(4096, 4), stranger.region(4096));
        let stolen = far.link.expose(&secret, Rights::ReadWrite).unwrap();
        let mut bytes = Vec::new();
        stolen.encode(&mut bytes);
        refused(link.import(&bytes), Status::Arg, "this link's peer");

        // The device must refuse it too, when the library's own check is given the right nonce.
        let decoy = far.region(4096);
        let Ok(Descriptor { owner, .. }) = far_link.expose(&decoy, Rights::Read) else {
            let script = far.faults.script();
            assert_eq!(script.exposed_pds.len(), 1);
            continue;
        };
        let remote = &Descriptor { owner, ..stolen };
        link.write(&[Transfer { local: &[whole(&ours)], remote, offset: 0 }], None, 1.into())
            .unwrap();
        stranger.assert_refused_by_the_peers_device(1);
        assert!(contents(secret.area(), 0, 4096) == pattern(4096, 4));
        near.assert_quiet();
    }
}

#[test]
fn an_end_that_exposes_nothing_makes_no_domain_and_registers_nothing_again() {
    let (near, far) = pair_with(exposing(), LinkOptions::default());
    let (cache, target) = (far.filled(1 << 16, 5), near.region(1 << 16));
    let remote = &near.link.expose(&target, Rights::Write).unwrap();
    let batch = [Transfer { local: &[whole(&cache)], remote, offset: 0 }];
    let verbs = far.faults.script().calls.len();
    far.link.write(&batch, None, 1.into()).unwrap();
    far.done(1);
    assert_eq!(far.faults.script().calls.len(), verbs);
    assert_eq!(far.faults.live(Kind::Pd), 1);
    assert!(far.faults.script().exposed_pds.is_empty());
}

#[test]
fn after_a_revoke_the_peer_cannot_touch_the_memory() {
    let (near, far) = pair();
    let (source, mut target) = (near.filled(4096, 6), far.region(4096));
    let remote = &far.link.expose(&target, Rights::Write).unwrap();
    refused(target.deregister(), Status::State, "in use");
    far.faults.fail(|verb| verb == Verb::Destroy(Kind::Mr));
    refused(far.link.revoke(&target), Status::Internal, "made to fail");
    far.faults.heal();
    far.link.revoke(&target).unwrap();
    let batch = [Transfer { local: &[whole(&source)], remote, offset: 0 }];
    near.link.write(&batch, None, 1.into()).unwrap();
    near.assert_refused_by_the_peers_device(1);
    assert_eq!(near.closed().unwrap_err().status, Status::Wire);
    assert_eq!(contents(target.area(), 0, 4096), [0; 4096]);
    target.deregister().unwrap();
}

#[test]
fn a_cancelled_batch_drains_and_then_its_memory_is_left_alone() {
    let ((near, far), size) = (pair(), 1 << 20);
    let (source, target) = (far.filled(size, 7), near.region(size));
    let (remote, local) = (&far.link.expose(&source, Rights::Read).unwrap(), &[whole(&target)]);
    let endless = vec![Transfer { local, remote, offset: 0 }; 100_000];
    for (op_options, status, naming) in
        [(1.into(), Status::Stale, "cancelled"), (within(20, 1), Status::Wire, "deadline")]
    {
        near.link.read(&endless, op_options).unwrap();
        if status == Status::Stale {
            near.link.cancel(1).unwrap();
        }
        refused(near.failed(1), status, naming);
        target.area().clear(size).unwrap();
        near.assert_quiet();
        assert!(contents(target.area(), 0, size) == vec![0; size]);
    }
    refused(near.link.cancel(1), Status::Stale, "no operation");
}

#[test]
fn a_host_that_only_watches_the_descriptor_or_is_busy_elsewhere_is_served() {
    let ((near, far), count) = (pair(), 2000);
    let (source, target) = (near.filled(count, 8), far.region(count));
    let remote = &far.link.expose(&target, Rights::Write).unwrap();
    let write = |at: usize| {
        let batch = [Transfer { local: &[range(&source, at, 1)], remote, offset: at as u64 }];
        near.link.write(&batch, None, (at as u64).into()).unwrap();
    };
    write(0);
    near.done(0);
    (1..count).for_each(write);
    eventually("the writes land", || contents(target.area(), 0, count) == pattern(count, 8));
    (1..count).for_each(|at| drop(near.done(at as u64)));

    let is_readable = |seconds| {
        let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
        poll(&mut [PollFd::new(&near.queue.fd(), PollFlags::IN)], Some(&timeout)).unwrap() == 1
    };
    for at in 0..20 {
        assert!(!is_readable(0));
        write(at);
        assert!(is_readable(30));
        near.done(at as u64);
    }
}

#[test]
fn a_dma_buf_moves_on_soft_and_is_refused_by_soft_roce() {
    let (near, far) = pair();
    let file = std::fs::File::from(
        rustix::fs::memfd_create("gpu", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
    );
    file.set_len(1 << 20).unwrap();
    let area = Area::of_dma_buf(file.as_fd().try_clone_to_owned().unwrap(), 4096, 1 << 16, true);
    let gpu = near.engine.register(area.unwrap());
    if client_device() != "soft" {
        let message = gpu.err().expect("Soft-RoCE has no dma-buf").message;
        return assert!(message.contains("dma"), "{message}");
    }
    let (gpu, host) = (gpu.unwrap(), far.filled(1 << 16, 9));
    let remote = &near.link.expose(&gpu, Rights::Write).unwrap();
    far.link
        .write(&[Transfer { local: &[whole(&host)], remote, offset: 0 }], None, 1.into())
        .unwrap();
    far.done(1);
    let mut bytes = vec![0; 1 << 16];
    file.read_exact_at(&mut bytes, 4096).unwrap();
    assert!(bytes == pattern(1 << 16, 9));
}
