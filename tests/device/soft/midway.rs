//! Memory that is taken away in the middle of a message is not touched again.

use rcgate::device::soft_frame::{Frame, ReplyBody};
use rcgate::device::*;

use super::mock::{MockConnection, MockPeer};
use super::soft_end;
use crate::rig::*;

type Stop = fn(&mut Endpoint, &mut Buffer);

const STOPS: [Stop; 4] = [
    |end, _| end.qp.destroy().unwrap(),
    |end, _| end.take_steps(&[Transition::Reset]),
    |end, _| end.take_steps(&[Transition::Error]),
    |_, buffer| buffer.mr.deregister().unwrap(),
];
const SEAL: Stop = |end, _| end.seal();
const HALF: usize = 100_000;
/// More than two sockets' buffers hold.
const LARGE: usize = 32 * MIB;

fn responder(mock: &MockPeer) -> (Endpoint, MockConnection) {
    let mut end = soft_end();
    end.take_steps(&end.steps(mock.address, DEFAULTS)[..2]);
    let connection = mock.greet(end.address);
    (end, connection)
}

/// Sends a request that no QP takes, and returns the frames that come before its answer.
fn drain(
    mock: &MockPeer,
    end: &Endpoint,
    connection: &mut MockConnection,
) -> Vec<(Frame, Vec<u8>)> {
    let mut stray = mock.request(end.address, SEND, 0);
    (stray.to, stray.request_id.attempt) = (0, 99);
    connection.send(Frame::Request(stray));
    let last = Frame::Reply(stray.reply(ReplyBody::Dropped));
    std::iter::from_fn(|| connection.next().filter(|(frame, _)| *frame != last)).collect()
}

/// Stops between the two halves of a payload whose header has been sent.
fn stop_while_receiving(
    stop: Stop,
    mock: &MockPeer,
    end: &mut Endpoint,
    connection: &mut MockConnection,
    to: &mut Buffer,
) {
    connection.write(&pattern(HALF));
    wait_for(|| (to.pages.bytes()[HALF - 1] != 0).then_some(()));
    stop(end, to);
    connection.write(&pattern(HALF));
    for (frame, _) in drain(mock, end, connection) {
        assert!(matches!(frame, Frame::Reply(reply) if reply.body != ReplyBody::Ack), "{frame:?}");
    }
    assert!(to.pages.bytes() == [pattern(HALF), vec![0; HALF]].concat());
}

/// Stops while the mock reads nothing, then wipes the memory and checks that no zero is sent.
fn stop_while_sending(
    stop: Stop,
    mock: &MockPeer,
    end: &mut Endpoint,
    connection: &mut MockConnection,
    from: &mut Buffer,
) {
    let mut sent = connection.next().unwrap().1.len();
    stop(end, from);
    from.pages.set(&vec![0; LARGE]);
    for (_, payload) in drain(mock, end, connection) {
        assert!(!payload.contains(&0));
        sent += payload.len();
    }
    assert!(sent < LARGE);
}

#[test]
fn the_peer_s_write_stops_being_placed() {
    for stop in STOPS.into_iter().chain([SEAL]) {
        let mock = MockPeer::new();
        let (mut end, mut connection) = responder(&mock);
        let mut to = Buffer::blank(&end.pd, 2 * HALF, ALL);
        connection.send(Frame::Request(mock.request(end.address, to.write(0), 2 * HALF as u32)));
        stop_while_receiving(stop, &mock, &mut end, &mut connection, &mut to);
    }
}

#[test]
fn our_read_stops_being_placed() {
    for stop in STOPS {
        let (mock, mut end) = (MockPeer::new(), soft_end());
        end.connect(mock.address, DEFAULTS);
        let mut to = Buffer::blank(&end.pd, 2 * HALF, ALL);
        end.post(1, to.read(0), &to.whole());
        let mut connection = mock.accept();
        let request = connection.next_request();
        connection.send(Frame::Reply(request.reply(ReplyBody::Data(request.segment))));
        stop_while_receiving(stop, &mock, &mut end, &mut connection, &mut to);
    }
}

#[test]
fn the_peer_s_read_stops_being_served() {
    for stop in STOPS.into_iter().chain([SEAL]) {
        let mock = MockPeer::new();
        let (mut end, mut connection) = responder(&mock);
        let mut from = Buffer::patterned(&end.pd, LARGE, ALL);
        connection.send(Frame::Request(mock.request(end.address, from.read(0), LARGE as u32)));
        stop_while_sending(stop, &mock, &mut end, &mut connection, &mut from);
    }
}

#[test]
fn our_write_stops_being_sent() {
    for stop in STOPS {
        let (mock, mut end) = (MockPeer::new(), soft_end());
        end.connect(mock.address, DEFAULTS);
        let mut from = Buffer::patterned(&end.pd, LARGE, ALL);
        end.post(1, from.write(0), &from.whole());
        stop_while_sending(stop, &mock, &mut end, &mut mock.accept(), &mut from);
    }
}
