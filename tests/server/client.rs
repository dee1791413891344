//! What the client checks for itself.

use rcgate::base::{Moment, Psn};
use rcgate::client::{Client, Receipt};

use crate::prelude::*;

fn served(rig: &Rig, op: Op) -> Flow {
    let mut flow = rig.publish(ALICE, op, 100);
    flow.connect().unwrap();
    rig.server.ready(&flow.ready()).unwrap();
    rig.server.finish_final(flow.id()).unwrap();
    flow
}

#[test]
fn a_receipt_that_is_wrong_in_any_way_is_refused() {
    let rig = Rig::new();
    for op in [Get, Put] {
        let check = |bytes, flip: u32, checksum, status, naming| {
            let mut flow = served(&rig, op);
            let receipt = Receipt { bytes, cookie: flow.ready().cookie ^ flip, checksum };
            refused(flow.transfer.finish(&receipt, Moment::NEVER), status, naming);
            refused(flow.finish(None), Status::State, "Over");
        };
        check(99, 0, None, Status::Short, "99 bytes");
        check(100, 1, None, Status::Wire, "cookie");
        check(100, 0, Some(1), Status::Wire, "checksum");
    }
}

#[test]
fn a_receipt_for_bytes_that_never_came_is_refused() {
    let rig = Rig::new();
    let mut flow = rig.publish(ALICE, Get, 100);
    flow.connect().unwrap();
    let receipt = Receipt { bytes: 100, cookie: flow.ready().cookie, checksum: None };
    refused(
        flow.transfer.finish(&receipt, Moment::now().after(20)),
        Status::Wire,
        "did not complete",
    );
}

#[test]
fn nothing_lands_after_a_transfer_is_dropped() {
    let rig = Setup { settings: &[("ack_timeout", "10")], ..Setup::default() }.open();
    let mut flow = rig.publish(ALICE, Get, 100);
    flow.connect().unwrap();
    let ready = flow.ready();
    drop(flow);
    assert_eq!(rig.server.ready(&ready), Ok(Final::Busy));
    assert_eq!(rig.region.area().with_copy(0, 100, <[u8]>::to_vec), Ok(vec![0; 100]));
}

#[test]
fn a_server_that_repeats_its_psn_never_meets_the_same_queue_pair() {
    let (rig, mut seen) = (Rig::new(), std::collections::HashSet::new());
    for _ in 0..30 {
        let mut flow = rig.publish(ALICE, Get, 100);
        flow.reply.psn = Psn::wrapping(1);
        flow.connect().unwrap();
        assert!(seen.insert(flow.ready().qpn));
        rig.server.cancel(flow.id(), ALICE).unwrap();
    }
}

#[test]
fn its_region_is_in_use_until_it_has_gone() {
    let rig = Rig::new();
    let mut region = region(&rig.client_engine, 4096).unwrap();
    let client = Client::new(&rig.client_engine, region.clone()).unwrap();
    refused(client.begin(Get, 4000, 97), Status::Arg, "do not fit");
    refused(client.begin(Put, 0, 0), Status::Arg, "not 0");
    let transfer = client.begin(Get, 0, 10).unwrap();
    drop(client);
    refused(region.deregister(), Status::State, "in use");
    drop(transfer);
    region.deregister().unwrap();
}

#[test]
fn a_put_with_a_valid_receipt_needs_no_acknowledgement() {
    for client_settings in
        [&[("ack_timeout", "31")][..], &[("ack_timeout", "4"), ("retry_count", "0")]]
    {
        let rig = Setup { client_settings, ..Setup::default() }.open();
        let mut flow = rig.publish(ALICE, Put, 100);
        // With the session gone, nothing answers the write.
        rig.server.shut_down();
        flow.connect().unwrap();
        flow.finish(None).unwrap();
    }
}
