//! Messages from and into memory that the CPU may not touch.

use std::sync::Arc;

use rcgate::base::Status;
use rcgate::link::*;
use rcgate::memory::{Area, Region};

use crate::rig::*;
use crate::support::{pattern, refused};

const SIZE: usize = 1_200_000;

/// A region of device memory, and the test's own way to its bytes, which must outlive it.
struct Gpu {
    region: Arc<Region>,
    bytes: Arc<Area>,
}

impl Gpu {
    #[allow(unsafe_code, reason = "it wraps a pointer, as a C caller does")]
    fn new(host: &Host, seed: u64) -> Self {
        let bytes = Area::map(SIZE, None, None).unwrap();
        bytes.write(0, &pattern(SIZE, seed)).unwrap();
        let start = bytes.pointer(0, SIZE).unwrap().cast();
        // SAFETY: `bytes` is dropped after the region.
        let area = unsafe { Area::of_pointer(start, SIZE, true, true) }.unwrap();
        Self { region: host.engine.register(area).unwrap(), bytes }
    }

    fn pieces(&self, len: usize, count: usize) -> Buffers {
        let piece = |n| Buffer::Registered(range(&self.region, n * len / count, len / count));
        (0..count).map(piece).collect()
    }
}

#[test]
fn device_memory_is_sent_in_every_mode_into_any_host_memory() {
    let (near, far) = pair();
    let (gpu, target) = (Gpu::new(&near, 1), far.region(SIZE));
    for mode in [Mode::Automatic, Mode::Eager, Mode::Rendezvous] {
        for (len, pieces) in [(1, 1), (20_000, 2), (120_000, 40)] {
            for into in [Buffer::Registered(whole(&target)), Buffer::plain(target.area().clone())] {
                let data = gpu.pieces(len, pieces);
                near.link.send(Outgoing { data, mode, ..Outgoing::default() }, 1.into()).unwrap();
                let message = far.message();
                assert_eq!(message.data().is_some(), mode == Mode::Eager);
                message.receive(into.into(), 2.into()).unwrap();
                assert_eq!((far.done(2).len, near.done(1).len), (len as u64, len as u64));
                assert!(contents(target.area(), 0, len) == contents(&gpu.bytes, 0, len));
                target.area().clear(len).unwrap();
            }
        }
    }
}

#[test]
fn a_message_is_received_into_device_memory_and_nothing_beside_it_changes() {
    let (near, far) = pair();
    let source = Gpu::new(&near, 1);
    for (len, ours, theirs) in [(1, 1, 1), (64, 16, 2), (SIZE, 1, 1), (SIZE, 16, 40)] {
        let target = Gpu::new(&far, 2);
        let data = source.pieces(len, ours);
        near.link.send(Outgoing { data, ..Outgoing::default() }, 1.into()).unwrap();
        far.message().receive(target.pieces(len, theirs), 2.into()).unwrap();
        assert_eq!((far.done(2).len, near.done(1).len), (len as u64, len as u64));
        let wanted = [&pattern(SIZE, 1)[..len], &pattern(SIZE, 2)[len..]].concat();
        assert!(contents(&target.bytes, 0, SIZE) == wanted, "{len} bytes");
    }
}

#[test]
fn a_receive_that_needs_the_cpu_is_refused_and_loses_nothing() {
    let (near, far) = pair();
    let (gpu, target) = (Gpu::new(&far, 2), far.region(100));
    for (mode, remedy) in [(Mode::Eager, "RC_MODE_RENDEZVOUS"), (Mode::Rendezvous, "regions")] {
        near.link.send(owned(1, pattern(100, 3), mode), 1.into()).unwrap();
        let message = far.message();
        refused(message.receive(gpu.pieces(100, 1), 2.into()), Status::Arg, remedy);
        message.receive(Buffer::Registered(whole(&target)).into(), 2.into()).unwrap();
        assert_eq!((far.done(2).len, near.done(1).len), (100, 100));
        assert_eq!(contents(target.area(), 0, 100), pattern(100, 3));
        target.area().clear(100).unwrap();
    }
}

#[test]
fn device_memory_of_another_device_is_refused_and_the_link_lives() {
    let (near, far) = pair();
    let foreign = Gpu::new(&far, 1);
    let message = Outgoing { data: foreign.pieces(1, 1), mode: Mode::Eager, ..Outgoing::default() };
    refused(near.link.send(message, 1.into()), Status::Arg, "not registered");
    near.link.tell(1, b"still here").unwrap();
    assert_eq!(far.message().header(), b"still here");
}
