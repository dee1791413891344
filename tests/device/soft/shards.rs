//! Queue pairs in each of a device's shards.

use std::collections::HashSet;

use rcgate::device::soft_frame::{Frame, SHARDS, ShardId};
use rcgate::device::*;

use super::mock::{MockConnection, MockPeer};
use super::soft_end;
use crate::rig::*;

fn shard(qp: &Qp) -> ShardId {
    ShardId::of(qp.number().get())
}

#[test]
fn every_pair_of_shards_carries_work_both_ways() {
    let (near, far, mut pairs) = (open(SOFT), open(SOFT), HashSet::new());
    for _ in 0..SHARDS {
        for _ in 0..SHARDS {
            let (mut one, mut other) =
                join((Endpoint::new(&near), DEFAULTS), (Endpoint::new(&far), DEFAULTS));
            pairs.insert((shard(&one.qp), shard(&other.qp)));
            let first = Buffer::patterned(&one.pd, 5000, ALL);
            let second = Buffer::blank(&other.pd, 5000, ALL);
            let third = Buffer::blank(&one.pd, 5000, ALL);
            assert_eq!(one.run(second.write(0), &first.whole()), WorkStatus::SUCCESS);
            assert_eq!(other.run(third.write(0), &second.whole()), WorkStatus::SUCCESS);
            assert!(third.pages.bytes() == pattern(5000));
        }
        // This puts the two devices' turns out of step.
        Endpoint::new(&far);
    }
    assert_eq!(pairs.len(), (SHARDS * SHARDS) as usize);
}

#[test]
fn a_deregistered_region_is_gone_from_every_shard() {
    let pd = soft_end().pd;
    let mut target = Buffer::blank(&pd, 100, ALL);
    let write = target.write(0);
    let pairs = Vec::from_iter((0..SHARDS).map(|_| {
        let mut server = Endpoint::new(pd.device());
        server.qp = Qp::new(&pd, &server.cq, SHAPE).unwrap();
        server.address.qp = server.qp.number();
        let (mut client, server) = join((soft_end(), DEFAULTS), (server, DEFAULTS));
        let zeros = Buffer::blank(&client.pd, 100, Access::NONE);
        assert_eq!(client.run(write, &zeros.whole()), WorkStatus::SUCCESS);
        (client, server)
    }));
    let shards: HashSet<_> = pairs.iter().map(|(_, server)| shard(&server.qp)).collect();
    assert_eq!(shards.len(), SHARDS as usize);

    target.mr.deregister().unwrap();
    for (mut client, _server) in pairs {
        let from = Buffer::patterned(&client.pd, 100, Access::NONE);
        assert_eq!(client.run(write, &from.whole()), WorkStatus::REMOTE_ACCESS);
    }
    assert!(target.pages.is_blank());
}

#[test]
fn a_poller_s_queues_share_a_shard_and_pollers_spread_out() {
    let pd = soft_end().pd;
    let qp_for = |poller| {
        let cq = Cq::new(pd.device(), 8, 0).unwrap();
        cq.set_poller(poller);
        Qp::new(&pd, &cq, SHAPE).unwrap()
    };
    let mut qps = Vec::from_iter((0..SHARDS as usize).map(qp_for));
    assert_eq!(qps.iter().map(shard).collect::<HashSet<_>>().len(), SHARDS as usize);
    for (poller, qp) in qps.iter().enumerate() {
        assert_eq!(shard(&qp_for(poller)), shard(qp));
    }
    let freed = shard(&qps.remove(2));
    assert_eq!(shard(&qp_for(99)), freed);
}

#[test]
fn a_request_that_comes_with_the_hello_reaches_its_shard() {
    let (mock, device) = (MockPeer::new(), open(SOFT));
    for cut in 0..2 * SHARDS as usize {
        let mut end = Endpoint::new(&device);
        end.connect(mock.address, DEFAULTS);
        end.receive(1, &[]);
        let request = Frame::Request(mock.request(end.address, SEND, 0));
        let bytes = [mock.hello(end.address).encode(), request.encode()].concat();
        let mut connection = MockConnection::to(end.address);
        let (head, tail) = bytes.split_at(11 * cut);
        connection.write(head);
        assert!(end.poll().is_none());
        connection.write(tail);
        end.expect(1, WorkStatus::SUCCESS);
    }
}
