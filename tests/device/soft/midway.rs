//! Memory that is taken away in the middle of a message is not touched again.

use rcgate::device::soft_frame::{Answer, Frame};
use rcgate::device::*;

use super::mock::{Mock, Wire};
use super::soft_end;
use crate::rig::*;

type Stop = fn(&mut End, &mut Buffer);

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

fn responder(mock: &Mock) -> (End, Wire) {
    let mut end = soft_end();
    end.take_steps(&end.steps(mock.address, TERMS)[..2]);
    let wire = mock.greet(end.address);
    (end, wire)
}

/// Sends a request that no QP takes, and returns the frames that come before its answer.
fn drain(mock: &Mock, end: &End, wire: &mut Wire) -> Vec<(Frame, Vec<u8>)> {
    let mut stray = mock.request(end.address, SEND, 0);
    (stray.to, stray.ticket.attempt) = (0, 99);
    wire.send(Frame::Request(stray));
    let last = Frame::Reply(stray.reply(Answer::Dropped));
    std::iter::from_fn(|| wire.next().filter(|(frame, _)| *frame != last)).collect()
}

/// Stops between the two halves of a payload whose header has been sent.
fn stop_while_landing(stop: Stop, mock: &Mock, end: &mut End, wire: &mut Wire, to: &mut Buffer) {
    wire.write(&pattern(HALF));
    wait_for(|| (to.pages.bytes()[HALF - 1] != 0).then_some(()));
    stop(end, to);
    wire.write(&pattern(HALF));
    for (frame, _) in drain(mock, end, wire) {
        assert!(matches!(frame, Frame::Reply(reply) if reply.answer != Answer::Ack), "{frame:?}");
    }
    assert!(to.pages.bytes() == [pattern(HALF), vec![0; HALF]].concat());
}

/// Stops while the mock reads nothing, then wipes the memory and checks that no zero is sent.
fn stop_while_sending(stop: Stop, mock: &Mock, end: &mut End, wire: &mut Wire, from: &mut Buffer) {
    let mut sent = wire.next().unwrap().1.len();
    stop(end, from);
    from.pages.set(&vec![0; LARGE]);
    for (_, payload) in drain(mock, end, wire) {
        assert!(!payload.contains(&0));
        sent += payload.len();
    }
    assert!(sent < LARGE);
}

#[test]
fn the_peer_s_write_stops_landing() {
    for stop in STOPS.into_iter().chain([SEAL]) {
        let mock = Mock::new();
        let (mut end, mut wire) = responder(&mock);
        let mut to = Buffer::blank(&end.pd, 2 * HALF, ALL);
        wire.send(Frame::Request(mock.request(end.address, to.write(0), 2 * HALF as u32)));
        stop_while_landing(stop, &mock, &mut end, &mut wire, &mut to);
    }
}

#[test]
fn our_read_stops_landing() {
    for stop in STOPS {
        let (mock, mut end) = (Mock::new(), soft_end());
        end.connect(mock.address, TERMS);
        let mut to = Buffer::blank(&end.pd, 2 * HALF, ALL);
        end.post(1, to.read(0), &to.whole());
        let mut wire = mock.accept();
        let request = wire.next_request();
        wire.send(Frame::Reply(request.reply(Answer::Data(request.segment))));
        stop_while_landing(stop, &mock, &mut end, &mut wire, &mut to);
    }
}

#[test]
fn the_peer_s_read_stops_being_served() {
    for stop in STOPS.into_iter().chain([SEAL]) {
        let mock = Mock::new();
        let (mut end, mut wire) = responder(&mock);
        let mut from = Buffer::patterned(&end.pd, LARGE, ALL);
        wire.send(Frame::Request(mock.request(end.address, from.read(0), LARGE as u32)));
        stop_while_sending(stop, &mock, &mut end, &mut wire, &mut from);
    }
}

#[test]
fn our_write_stops_being_sent() {
    for stop in STOPS {
        let (mock, mut end) = (Mock::new(), soft_end());
        end.connect(mock.address, TERMS);
        let mut from = Buffer::patterned(&end.pd, LARGE, ALL);
        end.post(1, from.write(0), &from.whole());
        stop_while_sending(stop, &mock, &mut end, &mut mock.accept(), &mut from);
    }
}
