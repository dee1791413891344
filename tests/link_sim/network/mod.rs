//! Two connections, joined by simulated devices on a virtual clock.
//!
//! The devices keep the rules of a reliable connection, and panic if a connection breaks one or
//! lets them touch memory that has been given back.

mod paths;

use std::collections::VecDeque;

use paths::Paths;
use rcgate::base::{Error, Moment, Status};
use rcgate::device::{Completion, Mtu, SendOp, Sge, WorkStatus};
use rcgate::link::proto::*;
use rcgate::link::{LinkOptions, Terms};

use crate::choices::Choices;
use crate::memory::{Memory, sge};

pub const MAX_REQUEST: u32 = 16 << 10;
const SEND_DEPTH: u32 = SLOTS as u32 + 6;
const RENDEZVOUS_SGES: usize = 4;
pub const RESEND_MS: u32 = 2148;

enum Work {
    Packet(Vec<u8>, Option<Sge>),
    Transfer(SendOp, Vec<Sge>),
    Rendezvous(Vec<Sge>, Option<u32>),
}

struct Request {
    id: WorkId,
    work: Work,
    is_signalled: bool,
    /// When it reaches the peer, and then when its acknowledgement comes back.
    due: Moment,
    /// What a read has found.
    response: Vec<u8>,
}

enum Entry {
    Packet(Vec<u8>),
    Completion(Completion),
}

#[derive(Default)]
struct SendQueue {
    in_transit: VecDeque<Request>,
    unacknowledged: VecDeque<Request>,
}

pub struct Host {
    pub connection: Connection,
    pub memory: Memory,
    pub paused_until: Moment,
    /// The requester's, then the rendezvous queue pair's.
    send_queues: [SendQueue; 2],
    posted_slots: u8,
    receives: VecDeque<Vec<Sge>>,
    cq: VecDeque<Entry>,
    has_failed: bool,
    destroy_at: Moment,
    is_destroyed: bool,
}

pub struct Network {
    pub now: Moment,
    pub hosts: [Host; 2],
    pub choices: Choices,
    pub max_delay_ms: usize,
    pub down_until: Moment,
    /// Whether a device stops with its process, as the software one does.
    pub pauses_devices: bool,
    /// Whether work for a peer that has gone fails, or is retried for ever.
    pub retries_run_out: bool,
    /// Once a packet has been tampered with, no end can answer for what its peer does.
    pub was_tampered_with: bool,
    /// If set, its queue pairs are used in place of the hosts' own.
    pub paths: Option<Paths>,
}

fn completion(id: WorkId, status: WorkStatus, len: usize, immediate: Option<u32>) -> Entry {
    Entry::Completion(Completion {
        len: len as u32,
        immediate,
        ..Completion::new(0, id.get(), status)
    })
}

fn pairing(side: usize, peer: &LinkOptions, pad: Sge) -> Pairing {
    let (mtu, message_window) = (Mtu::MAX, peer.message_window);
    Pairing {
        terms: Terms { mtu, read_depth: 1, max_request: MAX_REQUEST, message_window },
        peer_timeout_ms: peer.peer_timeout_ms,
        sends_first: side == 0,
        send_depth: SEND_DEPTH,
        write_sges: 3,
        read_sges: 2,
        rendezvous_sges: RENDEZVOUS_SGES - 1,
        pad,
        resend_ms: RESEND_MS,
        port_name: "sim".into(),
    }
}

impl Host {
    fn gather(&self, sges: &[Sge]) -> Vec<u8> {
        let pieces = sges.iter().map(|sge| self.memory.read(self.check_lent(sge)));
        pieces.collect::<Vec<_>>().concat()
    }

    fn scatter(&self, sges: &[Sge], mut bytes: &[u8]) {
        for piece in sges.iter().map(|sge| self.check_lent(sge)) {
            self.memory
                .write(piece.start, bytes.split_off(..piece.len().min(bytes.len())).unwrap());
        }
    }

    fn check_lent(&self, sge: &Sge) -> std::ops::Range<usize> {
        let (start, len) = (sge.addr as usize, sge.len as usize);
        assert!(len > 0 && self.memory.is_lent(start, len), "the device touched free memory");
        start..start + len
    }

    fn is_down(&self) -> bool {
        self.has_failed || self.is_destroyed
    }
}

impl Network {
    pub fn new(choices: Choices, options: [&LinkOptions; 2]) -> Self {
        let now = Moment(1000);
        let hosts = [0, 1].map(|side| {
            let (peer, mut connection) = (options[1 - side], Connection::new(now, options[side]));
            let mut memory = Memory::new(side);
            let pad = sge(memory.lend(&[0; PAD_BYTES as usize]).start);
            connection.handle_paired(pairing(side, peer, pad));
            Host {
                connection,
                memory,
                paused_until: now,
                send_queues: Default::default(),
                posted_slots: SLOTS,
                receives: VecDeque::new(),
                cq: VecDeque::new(),
                has_failed: false,
                destroy_at: Moment::NEVER,
                is_destroyed: false,
            }
        });
        Self {
            now,
            hosts,
            choices,
            max_delay_ms: 0,
            down_until: now,
            pauses_devices: false,
            retries_run_out: false,
            was_tampered_with: false,
            paths: None,
        }
    }

    pub fn is_running(&self, side: usize) -> bool {
        self.now >= self.hosts[side].paused_until
    }

    /// The newest packet from `side` that has not arrived.
    pub fn packet_in_transit(&mut self, side: usize) -> Option<&mut Vec<u8>> {
        let mut requests = self.hosts[side].send_queues[0].in_transit.iter_mut().rev();
        requests.find_map(|request| match &mut request.work {
            Work::Packet(bytes, _) => Some(bytes),
            _ => None,
        })
    }

    /// Fails a queue's oldest request, if it has one, and with it the device.
    pub fn fail_device(&mut self, side: usize, queue: usize, status: WorkStatus) {
        let host = &mut self.hosts[side];
        let SendQueue { in_transit, unacknowledged } = &host.send_queues[queue];
        let oldest = unacknowledged.front().or(in_transit.front());
        let id = oldest.map_or(WorkId::Slot(0), |request| request.id);
        if !host.is_down() {
            host.cq.push_back(completion(id, status, 0, None));
            (host.has_failed, host.send_queues) = (true, Default::default());
        }
    }

    /// Moves the clock to the next thing that is due, but no further than `limit`.
    pub fn advance_clock(&mut self, limit: Moment) {
        let mut next = limit;
        for (side, host) in self.hosts.iter().enumerate() {
            let has_entries = !host.cq.is_empty() && !host.is_destroyed;
            let own = if has_entries { self.now } else { host.connection.poll_timeout() };
            next = next.min(own.min(host.destroy_at).max(host.paused_until));
            for queue in 0..2 {
                next = next.min(self.arrival_due(side, queue));
                next = next.min(self.acknowledgement_due(side, queue));
            }
        }
        self.now = self.now.max(next.min(self.next_on_paths()));
    }

    /// Lets one send queue deliver a request and take an acknowledgement, if those are due.
    pub fn step_device(&mut self, side: usize, queue: usize) {
        if self.paths.is_some() {
            return self.step_paths(side);
        }
        if self.arrival_due(side, queue) <= self.now {
            self.deliver(side, queue);
        }
        if self.acknowledgement_due(side, queue) <= self.now {
            let host = &mut self.hosts[side];
            let request = host.send_queues[queue].unacknowledged.pop_front().unwrap();
            let sges = match &request.work {
                Work::Packet(_, tail) => tail.as_slice(),
                Work::Transfer(_, sges) | Work::Rendezvous(sges, _) => sges,
            };
            sges.iter().for_each(|sge| _ = host.check_lent(sge));
            // A read's bytes come with its acknowledgement, which later requests do not await.
            if !request.response.is_empty() {
                host.scatter(sges, &request.response);
            }
            if request.is_signalled {
                host.cq.push_back(completion(request.id, WorkStatus::SUCCESS, 0, None));
            }
        }
    }

    /// Does what a connection's owner does after a poll of up to `max` completions.
    pub fn step_host(&mut self, side: usize, max: usize) {
        let (now, host) = (self.now, &mut self.hosts[side]);
        if now < host.paused_until {
            return;
        }
        if self.paths.is_some() {
            return self.step_host_with_paths(side, max);
        }
        let is_due = now >= host.connection.poll_timeout();
        for entry in host.cq.drain(..if is_due { host.cq.len() } else { max.min(host.cq.len()) }) {
            match entry {
                Entry::Packet(bytes) => host.connection.handle_packet(now, &bytes),
                Entry::Completion(done) if done.status != WorkStatus::SUCCESS => {
                    let error = Error::new(Status::Wire, format_args!("{}", done.status));
                    host.connection.handle_failed_work(&done, error);
                }
                Entry::Completion(done) => host.connection.handle_completion(now, &done),
            }
        }
        if is_due {
            host.connection.handle_timeout(now);
        }
        if now >= host.destroy_at {
            (host.is_destroyed, host.destroy_at) = (true, Moment::NEVER);
            host.send_queues = Default::default();
            host.connection.handle_stopped();
        }
        self.transmit(side);
        if self.hosts[side].connection.poll_ended() {
            self.transmit(side);
            self.hosts[side].destroy_at = now.after(self.choices.pick(&[0, 1, 20]));
        }
    }

    /// Moves the clock towards `limit`, and does what is due then.
    pub fn step(&mut self, limit: Moment) {
        (0..2).for_each(|side| self.step_host(side, usize::MAX));
        self.advance_clock(limit);
        let first = self.choices.below(4);
        (first..first + 4).for_each(|index| self.step_device(index % 2, index / 2 % 2));
    }

    fn delay(&mut self) -> Moment {
        self.now.after(self.choices.below(self.max_delay_ms + 1) as u64)
    }

    fn wire_is_up_at(&self) -> Moment {
        let paused_until = self.hosts[0].paused_until.max(self.hosts[1].paused_until);
        if self.pauses_devices { self.down_until.max(paused_until) } else { self.down_until }
    }

    fn arrival_due(&self, side: usize, queue: usize) -> Moment {
        let peer = &self.hosts[1 - side];
        let is_stuck = if peer.is_down() {
            !self.retries_run_out
        } else {
            queue == 1 && peer.receives.is_empty()
        };
        let SendQueue { in_transit, unacknowledged } = &self.hosts[side].send_queues[queue];
        match in_transit.front() {
            // Acknowledgements that are on their way come before the failure.
            Some(_) if is_stuck || (peer.is_down() && !unacknowledged.is_empty()) => Moment::NEVER,
            Some(request) if peer.is_down() => request.due.after(50).max(self.wire_is_up_at()),
            Some(request) => request.due.max(self.wire_is_up_at()),
            None => Moment::NEVER,
        }
    }

    fn acknowledgement_due(&self, side: usize, queue: usize) -> Moment {
        let oldest = self.hosts[side].send_queues[queue].unacknowledged.front();
        oldest.map_or(Moment::NEVER, |request| request.due.max(self.wire_is_up_at()))
    }

    fn transmit(&mut self, side: usize) {
        let mut posted = Vec::new();
        let host = &mut self.hosts[side];
        while let Some(transmit) = host.connection.poll_transmit(self.now) {
            posted.push(match transmit {
                Transmit::Packet { sequence, bytes, tail, freed_slots, signalled } => {
                    host.posted_slots += freed_slots;
                    assert!(
                        host.posted_slots <= SLOTS && bytes.len() + total(tail.as_slice()) <= 8192
                    );
                    (WorkId::Requester(sequence), Work::Packet(bytes.into(), tail), signalled)
                }
                Transmit::Transfer { sequence, op, sges } => {
                    (WorkId::Requester(sequence), Work::Transfer(op, sges.into()), false)
                }
                Transmit::RendezvousSend { sges, immediate } => {
                    assert!(sges.len() <= RENDEZVOUS_SGES);
                    (WorkId::RendezvousSend, Work::Rendezvous(sges.to_vec(), immediate), true)
                }
                Transmit::RendezvousReceive { sges } => {
                    host.receives.push_back(sges.to_vec());
                    assert!(sges.len() <= RENDEZVOUS_SGES);
                    assert!(host.receives.len() <= RENDEZVOUS_DEPTH);
                    continue;
                }
            });
        }
        let last = posted.iter().rposition(|(id, ..)| *id != WorkId::RendezvousSend);
        for (index, (id, work, is_signalled)) in posted.into_iter().enumerate() {
            let is_signalled = is_signalled || Some(index) == last || self.choices.one_in(4);
            let (due, host) = (self.delay(), &mut self.hosts[side]);
            let index = usize::from(id == WorkId::RendezvousSend);
            if !host.is_down() {
                let queue = &mut host.send_queues[index];
                queue.in_transit.push_back(Request {
                    id,
                    work,
                    is_signalled,
                    due,
                    response: Vec::new(),
                });
                let depth = [SEND_DEPTH as usize, RENDEZVOUS_DEPTH][index];
                assert!(queue.in_transit.len() + queue.unacknowledged.len() <= depth);
            }
        }
    }

    fn deliver(&mut self, side: usize, queue: usize) {
        if self.hosts[1 - side].is_down() {
            return self.fail_device(side, queue, WorkStatus::RETRIES_EXCEEDED);
        }
        let due = self.delay();
        let [host, peer] = self.hosts.get_disjoint_mut([side, 1 - side]).unwrap();
        let mut request = host.send_queues[queue].in_transit.pop_front().unwrap();
        let mut is_refused = false;
        match &mut request.work {
            Work::Packet(..) if peer.posted_slots == 0 => is_refused = true,
            Work::Packet(bytes, tail) => {
                bytes.extend(host.gather(tail.as_slice()));
                peer.posted_slots -= 1;
                peer.cq.push_back(Entry::Packet(std::mem::take(bytes)));
            }
            Work::Transfer(SendOp::Write { to: at, .. } | SendOp::Read { from: at }, sges)
                if !peer.memory.is_lent(at.addr as usize, total(sges)) =>
            {
                is_refused = true;
            }
            Work::Transfer(SendOp::Write { to, .. }, sges) => {
                peer.memory.write(to.addr as usize, &host.gather(sges));
            }
            Work::Transfer(SendOp::Read { from }, sges) => {
                let start = from.addr as usize;
                request.response = peer.memory.read(start..start + total(sges));
            }
            Work::Transfer(SendOp::Send { .. }, _) => panic!("a transfer is a write or a read"),
            Work::Rendezvous(sges, immediate) => {
                let (bytes, into) = (host.gather(sges), peer.receives.pop_front().unwrap());
                is_refused = bytes.len() > total(&into);
                if !is_refused {
                    peer.scatter(&into, &bytes);
                    let (id, status) = (WorkId::RendezvousReceive, WorkStatus::SUCCESS);
                    peer.cq.push_back(completion(id, status, bytes.len(), *immediate));
                }
            }
        }
        if is_refused {
            assert!(
                self.was_tampered_with,
                "the peer had no room for a request, or no memory lent"
            );
            host.send_queues[queue].in_transit.push_front(request);
            return self.fail_device(side, queue, WorkStatus::REMOTE_ACCESS);
        }
        host.send_queues[queue].unacknowledged.push_back(Request { due, ..request });
    }
}

fn total(sges: &[Sge]) -> usize {
    sges.iter().map(|sge| sge.len as usize).sum()
}
