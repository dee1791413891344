//! Several paths between the two hosts, any of which may go down.
//!
//! A write that is on the wire outlives the queue pair that sent it, and lands if the peer's is
//! still there. Each path's device has keys of its own.

use std::collections::VecDeque;
use std::mem;

use rcgate::base::{Error, Moment, Psn, Qpn, Rkey, Status};
use rcgate::device::{Completion, Mtu, Remote, SendOp, Sge, WorkStatus};
use rcgate::link::LinkOptions;
use rcgate::link::multipath::*;
use rcgate::link::proto::*;
use rcgate::link::wire::{Endpoint, RegionKeys};

use super::{MAX_REQUEST, Network, Request, SEND_DEPTH, SendQueue, Work, pairing, total};
use crate::memory::sge;

const REQUESTER: usize = 0;
const RENDEZVOUS: usize = 1;
const PROBES: usize = 2;

#[derive(Default)]
struct QueuePairs {
    nonce: u64,
    peer_nonce: u64,
    has_failed: bool,
    send_queues: [SendQueue; 3],
    receives: VecDeque<Vec<Sge>>,
    /// Each with the bytes of a packet or a probe.
    cq: VecDeque<(Completion, Vec<u8>)>,
}

struct End {
    multipath: Multipath,
    queue_pairs: Vec<Option<QueuePairs>>,
    jobs: Vec<(Moment, usize, PathJob)>,
    /// Writes whose queue pair has gone, each with its path and the nonce of its destination.
    strays: Vec<(usize, u64, Request)>,
}

pub struct Paths {
    ends: [End; 2],
    pub down_until: Vec<Moment>,
    nonces: u64,
}

/// Of this many paths, each with a domain of the same number.
struct Keys(usize);

impl Registry for Keys {
    fn placement(&self, sge: &Sge) -> Placement {
        Placement { usable: PathSet::MAX, near: (sge.addr >> 18) as PathSet % 4 }
    }

    fn keys(&self, _: Remote) -> Option<RegionKeys> {
        let start = |domain| Remote { addr: 0, rkey: Rkey(domain) };
        let domains = (0..self.0 as u32).map(|domain| (domain, start(domain))).collect();
        Some(RegionKeys { start: start(0), len: u64::MAX, domains })
    }
}

fn endpoint(nonce: u64, path: usize) -> Endpoint {
    Endpoint {
        nonce,
        address: Default::default(),
        qps: [Qpn::new(2).unwrap(); 3],
        psn: Psn::wrapping(1),
        mtu: Mtu::MAX,
        reads_out: 1,
        reads_in: 1,
        max_request: MAX_REQUEST,
        message_window: 1 << 20,
        peer_timeout_ms: 1000,
        group: 0,
        domain: path as u32,
        ports: 1,
        max_ports: 1,
        qps_per_port: 1,
        features: 0,
    }
}

impl QueuePairs {
    fn complete(&mut self, id: WorkId, len: usize, immediate: Option<u32>, bytes: Vec<u8>) {
        let done = Completion::new(0, id.get(), WorkStatus::SUCCESS);
        self.cq.push_back((Completion { len: len as u32, immediate, ..done }, bytes));
    }

    fn fail(&mut self) {
        if !mem::replace(&mut self.has_failed, true) {
            let done = Completion::new(0, WorkId::ProbeSend.get(), WorkStatus::RETRIES_EXCEEDED);
            self.cq.push_back((done, Vec::new()));
        }
    }

    /// Packets or probes whose receives have not been posted again.
    fn unread(&self, id: WorkId) -> usize {
        self.cq.iter().filter(|(done, _)| done.id == id.get()).count()
    }
}

impl End {
    fn hand_over(
        &mut self,
        to: &mut Connection,
        now: Moment,
        path: usize,
        (done, bytes): (Completion, Vec<u8>),
    ) {
        match WorkId::of(done.id) {
            _ if done.status != WorkStatus::SUCCESS => {
                let error = Error::new(Status::Wire, format_args!("{}", done.status));
                self.multipath.handle_failed_work(to, path, &done, error);
            }
            WorkId::Slot(_) => self.multipath.handle_packet(to, now, &bytes),
            WorkId::ProbeSlot(_) => self.multipath.handle_probe(to, now, path, &bytes),
            _ => self.multipath.handle_completion(to, now, path, &done),
        }
    }
}

impl Paths {
    /// The queue pairs at the other end of a path from `side`, if they are those with `nonce`.
    fn peer(&self, side: usize, path: usize, nonce: u64) -> Option<&QueuePairs> {
        self.ends[1 - side].queue_pairs[path]
            .as_ref()
            .filter(|it| it.nonce == nonce && !it.has_failed)
    }

    pub fn fail(&mut self, side: usize, path: usize) {
        self.ends[side].queue_pairs[path].iter_mut().for_each(QueuePairs::fail);
    }
}

impl Network {
    pub fn add_paths(&mut self, pairs: usize, options: &LinkOptions) {
        let ends = [0, 1].map(|side| {
            self.hosts[side].connection.set_paths(1, 1, 0);
            let (count, pairing) =
                (PathCount { pairs, qps_per_port: 1 }, pairing(side, options, sge(0)));
            End {
                multipath: Multipath::new(self.now, count, &pairing, 0, options.peer_timeout_ms),
                queue_pairs: (0..pairs).map(|path| (path == 0).then(QueuePairs::default)).collect(),
                jobs: Vec::new(),
                strays: Vec::new(),
            }
        });
        self.paths = Some(Paths { ends, down_until: vec![self.now; pairs], nonces: 0 });
    }

    /// When something is next due on any path.
    pub(super) fn next_on_paths(&self) -> Moment {
        let Some(paths) = &self.paths else { return Moment::NEVER };
        let mut next = Moment::NEVER;
        for (side, (end, host)) in paths.ends.iter().zip(&self.hosts).enumerate() {
            for path in 0..end.queue_pairs.len() {
                let dues = (0..3).flat_map(|queue| self.dues(side, path, queue));
                next = dues.fold(next, Moment::min);
            }
            if !host.connection.has_ended() {
                let has_entries = end.queue_pairs.iter().flatten().any(|it| !it.cq.is_empty());
                let own = if has_entries { self.now } else { end.multipath.poll_timeout() };
                let own = end.jobs.iter().map(|job| job.0).fold(own, Moment::min);
                next = next.min(own.max(host.paused_until));
            }
        }
        next
    }

    /// When a send queue's next request arrives, and when its next acknowledgement does.
    fn dues(&self, side: usize, path: usize, queue: usize) -> [Moment; 2] {
        let paths = self.paths.as_ref().unwrap();
        let Some(ours) = paths.ends[side].queue_pairs[path].as_ref().filter(|it| !it.has_failed)
        else {
            return [Moment::NEVER; 2];
        };
        let SendQueue { in_transit, unacknowledged } = &ours.send_queues[queue];
        let arrival =
            in_transit.front().and_then(|request| match paths.peer(side, path, ours.peer_nonce) {
                Some(_) => Some(request.due),
                None if self.retries_run_out
                    && ours.send_queues.iter().all(|it| it.unacknowledged.is_empty()) =>
                {
                    Some(request.due.after(50))
                }
                None => None,
            });
        let up_at = self.wire_is_up_at().max(paths.down_until[path]);
        [arrival, unacknowledged.front().map(|request| request.due)]
            .map(|due| due.map_or(Moment::NEVER, |due| due.max(up_at)))
    }

    /// Lets some of a host's send queues deliver a request and take an acknowledgement.
    pub(super) fn step_paths(&mut self, side: usize) {
        self.land_strays(side);
        for path in 0..self.paths.as_ref().unwrap().down_until.len() {
            if self.choices.one_in(3) {
                continue;
            }
            for queue in [REQUESTER, RENDEZVOUS, PROBES] {
                if self.dues(side, path, queue)[0] <= self.now {
                    self.deliver_on(side, path, queue);
                }
                if self.dues(side, path, queue)[1] <= self.now {
                    self.acknowledge_on(side, path, queue);
                }
            }
        }
    }

    /// Gathering a write's bytes fails the run if its operation has completed.
    fn land_strays(&mut self, side: usize) {
        let (now, paths) = (self.now, self.paths.as_mut().unwrap());
        let is_up = |(path, ..): &mut (usize, u64, Request)| paths.down_until[*path] <= now;
        for (path, nonce, request) in Vec::from_iter(paths.ends[side].strays.extract_if(.., is_up))
        {
            if let Work::Transfer(SendOp::Write { to, .. }, sges) = request.work
                && paths.peer(side, path, nonce).is_some()
            {
                self.hosts[1 - side]
                    .memory
                    .write(to.addr as usize, &self.hosts[side].gather(&sges));
            }
        }
    }

    fn deliver_on(&mut self, side: usize, path: usize, queue: usize) {
        let (due, paths) = (self.delay(), self.paths.as_mut().unwrap());
        let peer_nonce = paths.ends[side].queue_pairs[path].as_ref().unwrap().peer_nonce;
        if paths.peer(side, path, peer_nonce).is_none() {
            return paths.fail(side, path);
        }
        let ends = paths.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let [ours, theirs] = ends.map(|end| end.queue_pairs[path].as_mut().unwrap());
        let (host, peer) = (&self.hosts[side], &self.hosts[1 - side]);
        let mut request = ours.send_queues[queue].in_transit.pop_front().unwrap();
        match &request.work {
            Work::Packet(bytes, tail) => {
                let (id, slots) = if queue == PROBES {
                    (WorkId::ProbeSlot(0), PROBE_SLOTS)
                } else {
                    (WorkId::Slot(0), SLOTS)
                };
                assert!(theirs.unread(id) < slots.into(), "the peer had no receive");
                theirs.complete(
                    id,
                    0,
                    None,
                    [bytes.clone(), host.gather(tail.as_slice())].concat(),
                );
            }
            Work::Transfer(
                op @ (SendOp::Write { to: at, .. } | SendOp::Read { from: at }),
                sges,
            ) => {
                let (start, len) = (at.addr as usize, total(sges));
                assert_eq!(at.rkey, Rkey(path as u32), "the key is another device's");
                assert!(peer.memory.is_lent(start, len), "the peer had no memory lent");
                match op {
                    SendOp::Read { .. } => request.response = peer.memory.read(start..start + len),
                    _ => peer.memory.write(start, &host.gather(sges)),
                }
            }
            Work::Transfer(SendOp::Send { .. }, _) => panic!("a transfer is a write or a read"),
            Work::Rendezvous(sges, immediate) => {
                let (bytes, into) =
                    (host.gather(sges), theirs.receives.pop_front().expect("no receive is posted"));
                assert!(bytes.len() <= total(&into));
                peer.scatter(&into, &bytes);
                theirs.complete(WorkId::RendezvousReceive, bytes.len(), *immediate, Vec::new());
            }
        }
        ours.send_queues[queue].unacknowledged.push_back(Request { due, ..request });
    }

    fn acknowledge_on(&mut self, side: usize, path: usize, queue: usize) {
        let ours = self.paths.as_mut().unwrap().ends[side].queue_pairs[path].as_mut().unwrap();
        let request = ours.send_queues[queue].unacknowledged.pop_front().unwrap();
        if let Work::Transfer(SendOp::Read { .. }, sges) = &request.work {
            self.hosts[side].scatter(sges, &request.response);
        }
        if request.is_signalled {
            ours.complete(request.id, 0, None, Vec::new());
        }
    }

    pub(super) fn step_host_with_paths(&mut self, side: usize, max: usize) {
        let (now, host) = (self.now, &mut self.hosts[side]);
        let (end, connection) =
            (&mut self.paths.as_mut().unwrap().ends[side], &mut host.connection);
        if now >= host.destroy_at {
            host.destroy_at = Moment::NEVER;
            end.queue_pairs.fill_with(|| None);
            end.strays.clear();
            connection.handle_stopped();
        }
        if connection.has_ended() {
            return;
        }
        let is_due = now >= connection.poll_timeout();
        for path in 0..end.queue_pairs.len() {
            for _ in 0..if is_due { usize::MAX } else { max } {
                let Some(entry) = end.queue_pairs[path].as_mut().and_then(|it| it.cq.pop_front())
                else {
                    break;
                };
                end.hand_over(connection, now, path, entry);
            }
        }
        if is_due {
            connection.handle_timeout(now);
        }
        end.multipath.handle_timeout(connection, now);
        self.run_jobs(side);
        self.transmit_on_paths(side);
        if self.hosts[side].connection.poll_ended() {
            self.transmit_on_paths(side);
            self.hosts[side].destroy_at = now.after(self.choices.pick(&[0, 1, 20]));
        }
    }

    fn run_jobs(&mut self, side: usize) {
        let Paths { ends, down_until, nonces } = self.paths.as_mut().unwrap();
        let (now, end, connection) = (self.now, &mut ends[side], &mut self.hosts[side].connection);
        for (_, path, job) in Vec::from_iter(end.jobs.extract_if(.., |job| job.0 <= now)) {
            let fails =
                self.choices.one_in(12) || (down_until[path] > now && self.choices.one_in(2));
            *nonces += 1;
            let fresh = |peer_nonce| {
                Some(QueuePairs { nonce: *nonces, peer_nonce, ..QueuePairs::default() })
            };
            match job {
                PathJob::Stop(_) => {
                    let QueuePairs { cq, send_queues: [requester, ..], peer_nonce, .. } =
                        end.queue_pairs[path].take().unwrap();
                    cq.into_iter().for_each(|entry| end.hand_over(connection, now, path, entry));
                    end.strays
                        .extend(requester.in_transit.into_iter().map(|it| (path, peer_nonce, it)));
                    end.multipath.handle_stopped(connection, now, path);
                }
                _ if fails => {
                    end.queue_pairs[path] = None;
                    end.multipath.handle_stopped(connection, now, path);
                }
                PathJob::Offer | PathJob::Accept(_) => {
                    end.queue_pairs[path] =
                        fresh(if let PathJob::Accept(theirs) = job { theirs.nonce } else { 0 });
                    end.multipath.handle_offered(connection, path, endpoint(*nonces, path));
                }
                PathJob::Pair(theirs) => {
                    end.queue_pairs[path].as_mut().unwrap().peer_nonce = theirs.nonce;
                    end.multipath.handle_paired(connection, now, path);
                }
            }
        }
        while let Some((path, job)) = end.multipath.poll_job() {
            end.jobs.push((now.after(self.choices.pick(&[0, 1, 30])), path, job));
        }
    }

    fn transmit_on_paths(&mut self, side: usize) {
        let End { multipath, queue_pairs, .. } = &mut self.paths.as_mut().unwrap().ends[side];
        let (keys, mut posted) = (Keys(queue_pairs.len()), Vec::new());
        let has_failed = self.hosts[side].connection.has_failed();
        multipath.transmit(&mut self.hosts[side].connection, self.now, &keys, |path, work| {
            let is_packet = matches!(work, Transmit::Packet { .. });
            assert!(is_packet || !has_failed, "work was posted after the link had failed");
            let (queue, id, work) = match work {
                Transmit::Packet { sequence, bytes, tail, .. } => {
                    (REQUESTER, WorkId::Requester(sequence), Work::Packet(bytes.into(), tail))
                }
                Transmit::Transfer { sequence, op, sges } => {
                    (REQUESTER, WorkId::Requester(sequence), Work::Transfer(op, sges.into()))
                }
                Transmit::RendezvousSend { sges, immediate } => {
                    (RENDEZVOUS, WorkId::RendezvousSend, Work::Rendezvous(sges.to_vec(), immediate))
                }
                Transmit::RendezvousReceive { sges } => {
                    return queue_pairs[path].as_mut().unwrap().receives.push_back(sges.to_vec());
                }
            };
            posted.push((path, queue, id, work));
        });
        for path in 0..keys.0 {
            let probe = multipath.poll_probe(path, &keys);
            posted.extend(
                probe.map(|bytes| (path, PROBES, WorkId::ProbeSend, Work::Packet(bytes, None))),
            );
        }
        let mut posted = VecDeque::from(posted);
        while let Some((path, queue, id, work)) = posted.pop_front() {
            let may_skip_signal = matches!(work, Work::Transfer(..))
                && posted.iter().any(|it| (it.0, it.1) == (path, queue));
            let is_signalled = !may_skip_signal || self.choices.one_in(4);
            let due = self.now.after(self.choices.below(self.max_delay_ms + 1) as u64);
            let depth = [SEND_DEPTH as usize, RENDEZVOUS_DEPTH, 1][queue];
            let queue = &mut queue_pairs[path].as_mut().unwrap().send_queues[queue];
            queue.in_transit.push_back(Request {
                id,
                work,
                is_signalled,
                due,
                response: Vec::new(),
            });
            assert!(queue.in_transit.len() + queue.unacknowledged.len() <= depth);
        }
    }
}

#[test]
fn paths_are_probed_in_time_for_the_end_with_the_shorter_timeout() {
    for (ours, theirs) in [(480, 10_000), (10_000, 480)] {
        let [options, peer] = [ours, theirs]
            .map(|peer_timeout_ms| LinkOptions { peer_timeout_ms, ..LinkOptions::default() });
        let (now, count) = (Moment::default(), PathCount { pairs: 2, qps_per_port: 1 });
        let mut multipath = Multipath::new(now, count, &pairing(0, &peer, sge(0)), 0, ours);
        multipath.handle_timeout(&mut Connection::new(now, &options), now);
        assert_eq!(multipath.poll_timeout().since(now), 30);
    }
}
