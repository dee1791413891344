//! Single cases that need exact times, or more work than a random run does.

use rcgate::base::{Result, Rkey, Status};
use rcgate::device::Remote;
use rcgate::link::proto::*;
use rcgate::link::wire::{Channel, Frame, Packet};
use rcgate::link::*;

use crate::choices::Choices;
use crate::memory::{MAX_BLOCK, MemoryKind, pattern, sge};
use crate::network::{Network, RESEND_MS};

const NEAR: usize = 0;
const FAR: usize = 1;

/// Gathers each end's events.
struct Pair {
    net: Network,
    arrived: [Vec<IncomingMessage>; 2],
    completed: [Vec<CompletedOp>; 2],
    ends: [Option<Result<()>>; 2],
}

fn forever(tag: u64) -> OpOptions {
    OpOptions { tag, timeout_ms: u64::MAX }
}

fn small_window() -> LinkOptions {
    LinkOptions { message_window: 64 << 10, ..LinkOptions::default() }
}

impl Pair {
    fn new(options: LinkOptions) -> Self {
        let net = Network::new(Choices::seeded(1), [&options, &options]);
        let (arrived, completed, ends) = Default::default();
        let mut pair = Self { net, arrived, completed, ends };
        pair.run_for(1);
        pair
    }

    fn end(&mut self, side: usize) -> &mut Connection {
        &mut self.net.hosts[side].connection
    }

    fn run_for(&mut self, ms: u64) {
        let end = self.net.now.after(ms);
        while self.net.now < end {
            self.net.step(end);
            for side in [NEAR, FAR] {
                for event in self.end(side).poll_events(Default::default()) {
                    match event {
                        ConnectionEvent::Arrived(message) => self.arrived[side].push(*message),
                        ConnectionEvent::Completed(op) => self.completed[side].push(op),
                        ConnectionEvent::Stopped { end, .. } => self.ends[side] = Some(end),
                        _ => {}
                    }
                }
            }
        }
    }

    fn start(&mut self, op: Box<PendingOp>) {
        let now = self.net.now;
        self.end(NEAR).start(now, op).map_err(|refused| refused.0).unwrap();
    }

    fn send(&mut self, id: u16, len: usize, mode: Mode, options: OpOptions) {
        let data = Buffer::Owned(vec![7; len]).into();
        let message = Outgoing { id, data, mode, ..Outgoing::default() };
        self.start(PendingOp::send(message, None, options).unwrap());
    }

    /// Releases what the far end holds, and says how much of it came eagerly.
    fn release_all(&mut self) -> usize {
        let messages = std::mem::take(&mut self.arrived[FAR]);
        messages.iter().for_each(|message| self.end(FAR).release(message));
        messages.iter().filter(|message| message.data().is_some()).count()
    }

    fn completed_tags(&self, side: usize) -> Vec<u64> {
        self.completed[side].iter().map(|op| op.tag).collect()
    }
}

#[test]
fn a_link_outlives_a_silence_just_short_of_its_timeout_whenever_it_starts() {
    for phase in (0..2500).step_by(100) {
        let mut pair = Pair::new(LinkOptions::default());
        pair.run_for(phase);
        pair.net.hosts[FAR].paused_until = pair.net.now.after(9_999);
        pair.run_for(30_000);
        assert_eq!(pair.ends, [None, None]);
        pair.net.hosts[FAR].paused_until = pair.net.now.after(60_000);
        pair.run_for(12_600);
        assert!(pair.ends[NEAR].clone().unwrap().unwrap_err().message.contains("peer_timeout_ms"));
    }
}

#[test]
fn an_eager_send_that_expires_while_the_peer_is_paused_leaves_the_link_open() {
    let mut pair = Pair::new(LinkOptions { grace_ms: Some(2000), ..LinkOptions::default() });
    (pair.net.pauses_devices, pair.net.hosts[FAR].paused_until) = (true, pair.net.now.after(8000));
    pair.send(1, 10, Mode::Eager, OpOptions { tag: 1, timeout_ms: 100 });
    pair.send(1, 1 << 20, Mode::Eager, OpOptions { tag: 2, timeout_ms: 100 });
    pair.run_for(3000);
    assert_eq!(pair.completed_tags(NEAR), [2, 1]);
    pair.run_for(20_000);
    assert_eq!((pair.release_all(), &pair.ends), (1, &[None, None]));
    assert_eq!(pair.end(FAR).stats().held_bytes, 0);
}

#[test]
fn a_flood_of_our_own_tells_is_not_blamed_on_the_peer() {
    let mut pair = Pair::new(LinkOptions { message_window: 1 << 30, ..LinkOptions::default() });
    let (now, count) = (pair.net.now, 1_100_000);
    (0..count).for_each(|_| pair.end(NEAR).tell(now, 1, &[]).unwrap());
    pair.end(FAR).tell(now, 1, &[]).unwrap();
    pair.net.step_host(FAR, 0);
    pair.net.step_device(FAR, 0);
    pair.net.step_host(NEAR, 1);
    assert_eq!(pair.end(NEAR).stats().messages_received, 1);
    assert_eq!(pair.end(NEAR).check_open(), Ok(()));
}

#[test]
fn a_peer_that_asks_and_never_reads_makes_us_queue_nothing() {
    let mut pair = Pair::new(small_window());
    pair.send(1, 10, Mode::Eager, forever(1));
    pair.run_for(1);
    let (now, mut packet) = (pair.net.now, Vec::new());
    for round in 0..20 {
        Packet::begin(0, &mut packet);
        for send in (100 * round..).take(100) {
            let credit = Frame::Credit { channel: Channel::Id(1), bytes: 0 };
            let frames = [Frame::Pull { send }, Frame::Abandon { send }, Frame::Starved, credit];
            frames.iter().for_each(|frame| frame.encode(&mut packet));
        }
        pair.end(NEAR).handle_packet(now, &packet);
    }
    assert!(!pair.end(NEAR).poll_ended());
    assert_eq!(pair.end(NEAR).stats().queued_bytes, 0);
}

#[test]
fn small_messages_stay_eager_in_a_burst_that_is_being_read() {
    for mode in [Mode::Eager, Mode::Automatic] {
        let mut pair = Pair::new(small_window());
        (0..200).for_each(|id| pair.send(id, 30_000, mode, forever(0)));
        let eager = (0..40).map(|_| (pair.run_for(100), pair.release_all()).1);
        assert_eq!(eager.sum::<usize>(), 200);
    }
}

#[test]
fn behind_ids_that_nobody_reads_an_automatic_message_is_offered_and_an_eager_one_waits() {
    let mut pair = Pair::new(small_window());
    (0..4).for_each(|id| pair.send(id, 65_000, Mode::Eager, forever(0)));
    pair.send(4, 20_000, Mode::Eager, forever(1));
    pair.send(5, 20_000, Mode::Automatic, forever(2));
    pair.run_for(1000);
    let offered = pair.arrived[FAR].pop().unwrap();
    assert_eq!((offered.envelope.channel, offered.data()), (Channel::Id(5), None));
    assert_eq!(pair.release_all(), 4);
    pair.run_for(1);
    assert_eq!(pair.release_all(), 1);
}

#[test]
fn a_small_transfer_passes_a_large_one() {
    let mut pair = Pair::new(LinkOptions::default());
    let [local, remote] = [NEAR, FAR].map(|side| pair.net.hosts[side].memory.lend(&[0; 16 << 10]));
    let step =
        Step::new(sge(local.start), 16 << 10, Remote { addr: remote.start as _, rkey: Rkey(0) });
    for (tag, direction, steps) in [(1, Direction::Write, 100), (2, Direction::Read, 1)] {
        let plan = Plan::new(direction, std::iter::repeat_n(step, steps), Regions::default());
        pair.start(PendingOp::transfer(plan, None, forever(tag)));
    }
    pair.run_for(1);
    assert_eq!(pair.completed_tags(NEAR), [2, 1]);
}

#[test]
fn a_small_rendezvous_passes_a_large_one() {
    for kind in [MemoryKind::Registered, MemoryKind::Plain] {
        let mut pair = Pair::new(LinkOptions::default());
        for (tag, len) in [(1, MAX_BLOCK), (2, 100)] {
            let block = pair.net.hosts[NEAR].memory.lend(pattern(0, len));
            let data = pair.net.hosts[NEAR].memory.buffers(&block, 1, kind);
            let message = Outgoing { data, mode: Mode::Rendezvous, ..Outgoing::default() };
            pair.start(PendingOp::send(message, None, forever(tag)).unwrap());
        }
        pair.run_for(1);
        let (now, far) = (pair.net.now, &mut pair.net.hosts[FAR]);
        for (tag, message) in (1..).zip(&pair.arrived[FAR]) {
            let block = far.memory.lend(pattern(1, message.envelope.len as usize));
            let into = far.memory.buffers(&block, 1, kind);
            far.connection.receive(now, message, into, forever(tag)).unwrap();
        }
        pair.run_for(1);
        assert_eq!(pair.completed_tags(FAR), [2, 1]);
    }
}

#[test]
fn a_call_that_the_peer_cannot_release_ends_the_link_after_its_grace() {
    let mut pair = Pair::new(LinkOptions { grace_ms: Some(2000), ..LinkOptions::default() });
    pair.start(PendingOp::call(vec![1], 0, 1, OpOptions { tag: 1, timeout_ms: 100 }));
    pair.run_for(1);
    pair.net.hosts[FAR].paused_until = pair.net.now.after(5000);
    pair.run_for(2000);
    assert!(pair.completed[NEAR].is_empty());
    pair.run_for(200);
    assert_eq!(pair.completed_tags(NEAR), [1]);
    assert!(pair.ends[NEAR].clone().unwrap().unwrap_err().message.contains("grace_ms"));
}

#[test]
fn a_cancel_whose_packet_is_sent_again_by_a_nic_leaves_the_link_open() {
    let mut pair = Pair::new(LinkOptions::default());
    let [local, remote] = [NEAR, FAR].map(|side| pair.net.hosts[side].memory.lend(&[0; 100]));
    let step = Step::new(sge(local.start), 100, Remote { addr: remote.start as _, rkey: Rkey(0) });
    let plan = Plan::new(Direction::Write, std::iter::once(step), Regions::default());
    pair.net.down_until = pair.net.now.after(RESEND_MS.into());
    pair.start(PendingOp::transfer(plan, None, OpOptions { tag: 1, timeout_ms: 1 }));
    pair.run_for(20_000);
    assert_eq!((pair.completed_tags(NEAR), &pair.ends), (vec![1], &[None, None]));
}

#[test]
fn a_close_that_runs_out_of_time_with_tells_unsent_fails_at_both_ends() {
    let mut pair = Pair::new(small_window());
    let now = pair.net.now;
    (0..1000).for_each(|_| pair.end(NEAR).tell(now, 1, &[0; 100]).unwrap());
    pair.end(NEAR).close(now, 50).unwrap();
    pair.end(FAR).close(now, u64::MAX).unwrap();
    pair.run_for(20_000);
    assert_eq!(pair.ends.map(|end| end.unwrap().unwrap_err().status), [Status::Wire; 2]);
}
