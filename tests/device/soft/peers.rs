//! Peers that are slow, silent, broken or not who they say.

use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use rcgate::device::soft_frame::{Frame, ReplyBody, Segment};
use rcgate::device::*;

use super::mock::{MockConnection, MockPeer};
use super::{assert_serves, soft_end};
use crate::rig::*;

/// An end that has posted an empty send to the mock.
fn sending_to(mock: &MockPeer, retries: Retries) -> Endpoint {
    let mut end = soft_end();
    end.connect(mock.address, ConnectOptions { retries, ..DEFAULTS });
    end.post(1, SEND, &[]);
    end
}

fn acknowledge(connection: &mut MockConnection) {
    let request = connection.next_request();
    connection.send(Frame::Reply(request.reply(ReplyBody::Ack)));
}

#[test]
fn a_silent_peer_runs_out_the_retries() {
    let mock = MockPeer::new();
    sending_to(&mock, SHORT_RETRIES).expect(1, WorkStatus::RETRIES_EXCEEDED);
}

#[test]
fn a_slow_peer_is_waited_for() {
    let mock = MockPeer::new();
    let mut end = sending_to(&mock, SHORT_RETRIES);
    let mut connection = mock.accept();
    // Each pause outlasts the retries. Together they outlast the longest silence, of 5 s.
    for _ in 0..6 {
        thread::sleep(Duration::from_secs(1));
        connection.send(Frame::Keepalive);
    }
    acknowledge(&mut connection);
    end.expect(1, WorkStatus::SUCCESS);
}

#[test]
fn a_closed_connection_is_made_again_and_costs_no_retry() {
    let mock = MockPeer::new();
    let mut end = sending_to(&mock, Retries { ack_timeout: 0, count: 0, rnr_count: 0 });
    mock.accept().next_request();
    acknowledge(&mut mock.accept());
    end.expect(1, WorkStatus::SUCCESS);
    end.post(2, SEND, &[]);
    acknowledge(&mut mock.accept());
    end.expect(2, WorkStatus::SUCCESS);
}

#[test]
fn claiming_a_peer_s_port_does_not_draw_its_traffic() {
    let (mock, mut end) = (MockPeer::new(), soft_end());
    end.connect(mock.address, DEFAULTS);
    end.receive(1, &[]);
    let mut claimant = mock.greet(end.address);
    claimant.send(Frame::Reuse(claimant.0.local_addr().unwrap().port()));
    claimant.send(Frame::Request(mock.request(end.address, SEND, 0)));
    end.expect(1, WorkStatus::SUCCESS);
    end.post(2, SEND, &[]);
    let mut dialled = mock.accept();
    let request = dialled.next_request();

    dialled.send(Frame::Reuse(claimant.0.local_addr().unwrap().port()));
    dialled.send(Frame::Reply(request.reply(ReplyBody::Ack)));
    end.expect(2, WorkStatus::SUCCESS);
    end.post(3, SEND, &[]);
    while !matches!(claimant.next().unwrap().0, Frame::Request(_)) {}
}

#[test]
fn garbage_closes_only_its_own_connection() {
    let (mock, end) = (MockPeer::new(), soft_end());
    let hello = mock.hello(end.address).encode();
    let mut other_version = hello;
    other_version[0] += 1;
    let request = |total| Frame::Request(mock.request(end.address, SEND, total)).encode();
    let mut stalled = mock.greet(end.address);
    stalled.write(&request(1000));
    for garbage in [
        pattern(500),
        other_version.into(),
        request(0).into(),
        [hello, hello].concat(),
        [hello, request(u32::MAX)].concat(),
    ] {
        let mut connection = MockConnection::to(end.address);
        connection.write(&garbage);
        assert_eq!(connection.next(), None);
    }
    assert_serves(end.device());
}

#[test]
fn damaged_frames_reach_nothing_but_what_was_offered() {
    let (mut random, device) = (fastrand::Rng::with_seed(1), open(SOFT));
    for _ in 0..300 {
        let (mock, mut end) = (MockPeer::new(), Endpoint::new(&device));
        end.connect(mock.address, DEFAULTS);
        let buffer = Buffer::blank(&end.pd, 3000, Access::LOCAL);
        let (open, list) = (Buffer::blank(&end.pd, 1000, ALL), [buffer.mr.sge(1000, 1000)]);
        end.receive(1, &list);
        end.qp.post_send(&[work(2, open.read(0), &list), work(3, SEND, &list)]).unwrap();
        let mut connection = mock.accept();
        let (read, send) = (connection.next_request(), connection.next_request());
        let frames = [
            Frame::Reply(read.reply(ReplyBody::Data(Segment { total: 1000, offset: 0 }))),
            Frame::Reply(read.reply(ReplyBody::NoReceive(1))),
            Frame::Reply(read.reply(ReplyBody::Resume)),
            Frame::Reply(send.reply(ReplyBody::Ack)),
            Frame::Request(mock.request(end.address, SEND, 1000)),
            Frame::Request(mock.request(end.address, open.write(0), 1000)),
            Frame::Request(mock.request(end.address, open.read(0), 1000)),
        ];
        for _ in 0..8 {
            let mut header = random.choice(frames).unwrap().encode();
            header[random.usize(1..Frame::BYTES)] ^= random.u8(..2) << random.u8(..8);
            let Some(frame) = Frame::parse(&header) else { continue };
            assert_eq!(Frame::parse(&frame.encode()), Some(frame));
            // The device may have hung up already.
            let _ =
                connection.0.write_all(&[&header[..], &pattern(frame.payload() as usize)].concat());
        }
        let _ = connection.0.shutdown(Shutdown::Write);
        while connection.next().is_some() {}
        end.qp.destroy().unwrap();
        let bytes = buffer.pages.bytes();
        assert!(bytes[..1000] == [0; 1000] && bytes[2000..] == [0; 1000]);
    }
    assert_serves(&device);
}
