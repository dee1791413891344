//! Memory that only a NIC can reach, and how regions are registered.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rcgate::client::Client;
use rcgate::memory::{Area, Range};
use rcgate::wire::Checksum;
use rustix::mm::{MprotectFlags, mprotect};

use crate::prelude::*;

const SIZE: usize = 8192;

/// Runs a GET into the rig's region, and finishes it with the right checksum.
fn get_with_checksum(rig: &Rig) -> Vec<u8> {
    let mut flow = rig.publish(ALICE, Get, SIZE);
    flow.connect().unwrap();
    rig.server.ready(&flow.ready()).unwrap();
    rig.server.finish_final(flow.id()).unwrap();
    flow.finish(Some(Checksum::of(&flow.bytes))).unwrap();
    flow.bytes
}

#[test]
#[allow(unsafe_code)]
fn a_pointer_that_the_cpu_cannot_read_is_device_memory() {
    let pages = Area::map(SIZE, None, None).unwrap();
    let start = pages.pointer(0, SIZE).unwrap().cast();
    // SAFETY: the pages outlive the areas, and nothing reads them once they are protected.
    unsafe {
        assert!(Area::of_pointer(start, SIZE, true, false).unwrap().is_on_host());
        mprotect(start, SIZE, MprotectFlags::empty()).unwrap();
        let area = Area::of_pointer(start, SIZE, true, false).unwrap();
        refused(area.copy_out(0, &mut [0]), Status::Arg, "device memory");
        refused(area.write(0, &[0]), Status::Arg, "device memory");
        refused(area.add_to_checksum(0, 1, &mut Checksum::new()), Status::Arg, "device memory");
        refused(Rig::new().engine.register(area), Status::Internal, "must be mapped");
    }
}

#[test]
#[allow(unsafe_code)]
fn device_memory_is_got_into_and_served_from_with_no_checksum() {
    let pages = Area::map(SIZE, None, None).unwrap();
    let start = pages.pointer(0, SIZE).unwrap().cast();
    // SAFETY: the pages outlive the rig.
    let on_device = || unsafe { Area::of_pointer(start, SIZE, true, true) }.unwrap();
    let mut rig = Rig::new();
    let region = rig.client_engine.register(on_device()).unwrap();
    let host_client = Client::new(&rig.client_engine, region).unwrap();
    let host_client = std::mem::replace(&mut rig.client, host_client);
    let bytes = get_with_checksum(&rig);
    assert!(pages.with_copy(0, SIZE, |landed| landed == bytes).unwrap());

    rig.client = host_client;
    let cache = rig.engine.register(on_device()).unwrap();
    let source = vec![Range::new(&cache, 0, SIZE as u64).unwrap()];
    let options = PrepareOptions { source, ..PrepareOptions::default() };
    let prepare = |request: &Prepare<'_>| rig.server.prepare(request, options);
    let flow = rig.begin_with((ALICE, Get), (0, SIZE), prepare).unwrap();
    refused(rig.server.checksum(flow.id()), Status::Arg, "device memory");
    rig.server.finish_prepare(flow.id(), true).unwrap();
    rig.complete(Flow { bytes, ..flow }).unwrap();
}

#[test]
fn a_get_into_a_dma_buf_takes_the_servers_checksum() {
    let on_soft = &[("devices", "soft")];
    let mut rig = Setup { settings: on_soft, client_settings: on_soft, ..Setup::default() }.open();
    let file = rustix::fs::memfd_create("gpu", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    let file = std::fs::File::from(file);
    file.set_len(SIZE as u64).unwrap();
    let area = Area::of_dma_buf(file.as_fd().try_clone_to_owned().unwrap(), 0, SIZE, true).unwrap();
    let region = rig.client_engine.register(area).unwrap();
    rig.client = Client::new(&rig.client_engine, region).unwrap();
    let (bytes, mut landed) = (get_with_checksum(&rig), vec![0; SIZE]);
    file.read_exact_at(&mut landed, 0).unwrap();
    assert!(landed == bytes);
}

#[test]
fn every_region_asks_for_relaxed_ordering_unless_that_is_off() {
    for (settings, wanted) in [(&[][..], true), (&[("relaxed_ordering", "off")], false)] {
        let rig = Setup { settings, ..Setup::default() }.open();
        [Get, Put].into_iter().for_each(|op| rig.round_trip(ALICE, op, 100).unwrap());
        let registrations = rig.faults.script().registrations.clone();
        assert!(registrations.len() >= 2);
        assert!(registrations.iter().all(|options| options.relaxed_ordering == wanted));
    }
}
