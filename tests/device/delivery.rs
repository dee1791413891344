//! Sequence numbers, retries, and peers that are not ready.

use rcgate::device::*;

use crate::rig::*;

const OK: WorkStatus = WorkStatus::SUCCESS;
const UNDELIVERED: WorkStatus = WorkStatus::RETRIES_EXCEEDED;
const WITH_SHORT_RETRIES: ConnectOptions = ConnectOptions { retries: SHORT_RETRIES, ..DEFAULTS };

/// Writes `len` bytes, and says how that ended and whether any arrived.
fn write(client: &mut Endpoint, server: &Endpoint, len: usize) -> (WorkStatus, bool) {
    let from = Buffer::patterned(&client.pd, len, Access::NONE);
    let to = Buffer::blank(&server.pd, len, ALL);
    (client.run(to.write(0), &from.whole()), !to.pages.is_blank())
}

fn reconnect(end: &mut Endpoint, peer: QpAddress, options: ConnectOptions) {
    end.take_steps(&[Transition::Reset]);
    end.connect(peer, options);
}

#[test]
fn a_psn_from_the_future_is_not_accepted() {
    let (mut client, server) =
        pair_on(ConnectOptions { send_psn: 5, ..WITH_SHORT_RETRIES }, DEFAULTS);
    assert_eq!(write(&mut client, &server, 100), (UNDELIVERED, false));
}

#[test]
fn a_message_takes_a_psn_for_each_packet_and_duplicates_are_not_applied() {
    let options = ConnectOptions { mtu: 1024, send_psn: 100, receive_psn: 100, ..DEFAULTS };
    let (mut client, server) = pair_on(options, options);
    assert_eq!(write(&mut client, &server, 3 * 1024 + 1), (OK, true));
    reconnect(&mut client, server.address, ConnectOptions { send_psn: 103, ..options });
    assert_eq!(write(&mut client, &server, 100), (OK, false));
    assert_eq!(write(&mut client, &server, 100), (OK, true));
}

#[test]
fn a_peer_that_is_absent_or_not_ready_runs_out_the_retries() {
    let stops: [fn(&mut Endpoint); 4] = [
        |end| end.qp.destroy().unwrap(),
        |end| end.take_steps(&[Transition::Reset]),
        |end| end.take_steps(&[Transition::Reset, end.steps(end.address, DEFAULTS)[0]]),
        |end| end.take_steps(&[Transition::Error]),
    ];
    for stop in stops {
        let (mut client, mut server) = pair_on(WITH_SHORT_RETRIES, DEFAULTS);
        stop(&mut server);
        assert_eq!(write(&mut client, &server, 100), (UNDELIVERED, false));
    }
}

#[test]
fn a_peer_that_becomes_ready_in_time_gets_the_message() {
    let (mut client, mut server) = (Endpoint::client(), Endpoint::server());
    let retries = Retries { ack_timeout: 17, ..LONG_RETRIES };
    client.connect(server.address, ConnectOptions { retries, ..DEFAULTS });
    let from = Buffer::patterned(&client.pd, MIB + 1, Access::NONE);
    let to = Buffer::blank(&server.pd, MIB + 1, ALL);
    client.post(1, to.write(0), &from.whole());
    round_trip(&client, &server);
    server.connect(client.address, DEFAULTS);
    client.expect(1, OK);
    assert!(to.pages.bytes() == from.pages.bytes());
}

/// Uses other QPs of the same devices, so that what was posted before has had time to arrive.
fn round_trip(client: &Endpoint, server: &Endpoint) {
    let ends =
        ((Endpoint::new(client.device()), DEFAULTS), (Endpoint::new(server.device()), DEFAULTS));
    let (mut client, server) = join(ends.0, ends.1);
    assert_eq!(write(&mut client, &server, 1), (OK, true));
}

#[test]
fn only_the_connected_address_is_heard() {
    let (mut client, mut server) = (Endpoint::client(), Endpoint::server());
    client.connect(server.address, WITH_SHORT_RETRIES);
    server.connect(QpAddress { qp: client.address.qp, ..server.address }, DEFAULTS);
    assert_eq!(write(&mut client, &server, 100), (UNDELIVERED, false));
}

#[test]
fn another_qp_at_the_connected_address_is_heard_but_not_answered() {
    let (client, server) = pair();
    let mut stale = Endpoint::new(client.device());
    stale.connect(server.address, WITH_SHORT_RETRIES);
    let from = Buffer::patterned(&stale.pd, 100, Access::NONE);
    let to = Buffer::blank(&server.pd, 100, ALL);
    assert_eq!(stale.run(to.write(0), &from.whole()), UNDELIVERED);
    wait_for(|| (to.pages.bytes() == pattern(100)).then_some(()));
}

#[test]
fn different_mtus_carry_one_packet_and_no_more() {
    let retries = Retries { ack_timeout: 16, count: 4, ..SHORT_RETRIES };
    let (mut client, server) =
        pair_on(ConnectOptions { retries, ..DEFAULTS }, ConnectOptions { mtu: 1024, ..DEFAULTS });
    assert_eq!(write(&mut client, &server, 1024), (OK, true));
    assert_ne!(write(&mut client, &server, 10_000).0, OK);
}

#[test]
fn receives_may_be_posted_late() {
    let (mut client, mut server) = pair();
    let from = Buffer::patterned(&client.pd, MIB + 1, Access::NONE);
    let to = Buffer::blank(&server.pd, MIB + 1, ALL);
    client.post(1, SendOp::Write { to: to.mr.remote(0), immediate: Some(1) }, &from.whole());
    client.post(2, SendOp::Send { immediate: Some(2) }, &[]);
    for id in 1..=2 {
        round_trip(&client, &server);
        assert_eq!(client.poll(), None);
        server.receive(id, &[]);
        assert_eq!(server.expect(id, OK).immediate, Some(id as u32));
        client.expect(id, OK);
    }
    assert!(to.pages.bytes() == from.pages.bytes());
}

#[test]
fn a_receive_that_never_comes_runs_out_the_rnr_retries() {
    for rnr_count in [0, 3] {
        let retries = Retries { rnr_count, ..LONG_RETRIES };
        let (mut client, _server) = pair_on(ConnectOptions { retries, ..DEFAULTS }, DEFAULTS);
        client.qp.post_send(&[work(1, SEND, &[]), work(2, SEND, &[])]).unwrap();
        client.expect(1, WorkStatus::RNR_RETRIES_EXCEEDED);
        client.expect(2, WorkStatus::FLUSHED);
    }
}

#[test]
fn a_failed_queue_pair_serves_again_after_reset() {
    let (mut client, mut server) =
        pair_on(ConnectOptions { send_psn: 5, ..WITH_SHORT_RETRIES }, DEFAULTS);
    assert_eq!(write(&mut client, &server, 100).0, UNDELIVERED);
    reconnect(&mut client, server.address, DEFAULTS);
    reconnect(&mut server, client.address, DEFAULTS);
    assert_eq!(write(&mut client, &server, 100), (OK, true));
}
