//! Posting the connection's work on paths, and keeping it until it has completed.

use std::collections::VecDeque;
use std::mem;

use super::{Multipath, PathSet, Registry, members};
use crate::base::{Error, Moment, Result, bail};
use crate::device::{Completion, Remote, SendOp, Sge, WorkStatus};
use crate::link::buffers::Sges;
use crate::link::proto::{Connection, MAX_POSTED_BYTES, SLOTS, Transmit, WorkId, violation};

/// Failures of the work itself, which it would meet on any path. Drivers differ in what they give
/// for a port that is down: Soft-RoCE has a local operation error.
const REFUSALS: [WorkStatus; 6] = [
    WorkStatus::LOCAL_LENGTH,
    WorkStatus::LOCAL_PROTECTION,
    WorkStatus::LOCAL_ACCESS,
    WorkStatus::REMOTE_INVALID_REQUEST,
    WorkStatus::REMOTE_ACCESS,
    WorkStatus::REMOTE_OPERATION,
];

pub(crate) struct KeptPacket {
    sequence: u64,
    bytes: Vec<u8>,
    tail: Option<Sge>,
    signalled: bool,
}

struct KeptTransfer {
    sequence: u64,
    is_read: bool,
    at: Remote,
    sges: Sges,
    len: u64,
}

/// Work that must keep its order, and so keeps to one path until that has stopped.
pub(crate) struct Stream<T> {
    pub path: Option<usize>,
    unfinished: VecDeque<T>,
    /// How many of those are posted.
    posted: usize,
    finished: u64,
}

/// What is on one path's requester.
#[derive(Default)]
pub(crate) struct PathQueue {
    /// Each sequence number, with its transfer unless it is a packet's.
    posted: VecDeque<(u64, Option<KeptTransfer>)>,
    transfers: u32,
    bytes: u64,
}

pub(super) struct Traffic {
    /// For each request after `completed`, whether it has succeeded.
    succeeded: VecDeque<bool>,
    completed: u64,
    unposted: VecDeque<KeptTransfer>,
    /// On one path, which leaves room for every slot's packet.
    max_transfers: u32,
    pub packets: Stream<KeptPacket>,
    pub sends: Stream<(Sges, Option<u32>)>,
    pub receives: Stream<Sges>,
    pub packets_received: u64,
    pub chunks_received: u64,
}

impl<T> Stream<T> {
    fn new() -> Self {
        Self { path: Some(0), unfinished: VecDeque::new(), posted: 0, finished: 0 }
    }

    /// Takes back what is posted, if that is on this path.
    pub(super) fn leave(&mut self, index: usize) {
        if self.path == Some(index) {
            (self.path, self.posted) = (None, 0);
        }
    }

    fn post(&mut self, open: PathSet, mut post: impl FnMut(usize, &T)) {
        if let Some(index) = self.path.filter(|index| open >> index & 1 != 0) {
            self.unfinished.range(self.posted..).for_each(|work| post(index, work));
            self.posted = self.unfinished.len();
        }
    }

    fn finish_oldest(&mut self) -> Option<T> {
        self.posted = self.posted.checked_sub(1)?;
        self.finished += 1;
        self.unfinished.pop_front()
    }

    /// Leaves a path that is fenced. Gives what arrived by it with no acknowledgement, since the
    /// peer has `received` in all.
    fn settle(&mut self, index: usize, received: u64) -> Result<Vec<T>> {
        if self.path != Some(index) {
            return Ok(Vec::new());
        }
        let count = received.checked_sub(self.finished).filter(|&it| it <= self.posted as u64);
        let count = count.ok_or_else(|| violation("it miscounted what came by a failed path"))?;
        let arrived = (0..count).filter_map(|_| self.finish_oldest()).collect();
        self.leave(index);
        Ok(arrived)
    }
}

impl Traffic {
    pub(super) fn new(send_depth: u32) -> Self {
        Self {
            succeeded: VecDeque::new(),
            completed: 0,
            unposted: VecDeque::new(),
            max_transfers: send_depth - u32::from(SLOTS),
            packets: Stream::new(),
            sends: Stream::new(),
            receives: Stream::new(),
            packets_received: 0,
            chunks_received: 0,
        }
    }

    fn add(&mut self, work: Transmit<'_>) {
        match work {
            Transmit::Packet { sequence, bytes, tail, signalled, .. } => {
                self.succeeded.push_back(false);
                self.packets.unfinished.push_back(KeptPacket {
                    sequence,
                    bytes: bytes.into(),
                    tail,
                    signalled,
                });
            }
            Transmit::Transfer { sequence, op, sges } => {
                let (is_read, at) = match op {
                    SendOp::Write { to, .. } => (false, to),
                    SendOp::Read { from } => (true, from),
                    SendOp::Send { .. } => unreachable!("a transfer is a write or a read"),
                };
                let len = sges.iter().map(|sge| u64::from(sge.len)).sum();
                self.succeeded.push_back(false);
                self.unposted.push_back(KeptTransfer {
                    sequence,
                    is_read,
                    at,
                    sges: sges.into(),
                    len,
                });
            }
            Transmit::RendezvousSend { sges, immediate } => {
                self.sends.unfinished.push_back((sges, immediate))
            }
            Transmit::RendezvousReceive { sges } => self.receives.unfinished.push_back(sges),
        }
    }

    fn note_success(&mut self, sequence: u64) {
        self.succeeded[(sequence - self.completed - 1) as usize] = true;
    }

    /// Tells the connection of the requests that have succeeded with all before them.
    fn complete_in_order(&mut self, connection: &mut Connection, now: Moment) {
        while self.succeeded.front() == Some(&true) {
            self.succeeded.pop_front();
            self.completed += 1;
        }
        connection.handle_completion(now, &success(WorkId::Requester(self.completed)));
    }
}

fn success(id: WorkId) -> Completion {
    Completion::new(0, id.get(), WorkStatus::SUCCESS)
}

impl Multipath {
    /// Gives `post` each work request that can go now, with its path. No packet frees slots: post
    /// each slot's receive again as soon as its packet is handled.
    pub fn transmit(
        &mut self,
        connection: &mut Connection,
        now: Moment,
        registry: &impl Registry,
        mut post: impl FnMut(usize, Transmit<'_>),
    ) {
        self.now = self.now.max(now);
        while let Some(work) = connection.poll_transmit(now) {
            self.traffic.add(work);
        }
        // A post may have failed on the last open path. A later request's completion would then
        // count for those that were left out. Once the link has ended, none is read.
        if connection.has_failed() {
            if connection.has_ended() {
                self.post_packets(&mut post);
            }
            return;
        }
        let open = self.open_paths();
        let Traffic { receives, sends, .. } = &mut self.traffic;
        receives.post(open, |index, sges| {
            post(index, Transmit::RendezvousReceive { sges: sges.clone() })
        });
        sends.post(open, |index, (sges, immediate)| {
            post(index, Transmit::RendezvousSend { sges: sges.clone(), immediate: *immediate });
        });
        self.post_packets(&mut post);
        while let Some(transfer) = self.traffic.unposted.pop_front() {
            let chosen = self.choose_path(&transfer, open, registry);
            let Some((index, at)) = chosen.unwrap_or_else(|error| {
                connection.handle_failure(error);
                None
            }) else {
                return self.traffic.unposted.push_front(transfer);
            };
            let KeptTransfer { sequence, is_read, ref sges, len, .. } = transfer;
            let op = if is_read {
                SendOp::Read { from: at }
            } else {
                SendOp::Write { to: at, immediate: None }
            };
            post(index, Transmit::Transfer { sequence, op, sges });
            let queue = &mut self.paths[index].queue;
            (queue.transfers, queue.bytes) = (queue.transfers + 1, queue.bytes + len);
            queue.posted.push_back((sequence, Some(transfer)));
        }
    }

    fn post_packets(&mut self, post: &mut impl FnMut(usize, Transmit<'_>)) {
        let (open, packets) = (self.open_paths(), &mut self.traffic.packets);
        packets.post(open, |index, &KeptPacket { sequence, ref bytes, tail, signalled }| {
            self.paths[index].queue.posted.push_back((sequence, None));
            post(index, Transmit::Packet { sequence, bytes, tail, freed_slots: 0, signalled });
        });
    }

    /// The path that packets go by now.
    #[inline]
    pub(crate) fn packet_path(&self) -> Option<usize> {
        self.traffic.packets.path
    }

    /// Takes a packet that came by any path.
    pub fn handle_packet(&mut self, connection: &mut Connection, now: Moment, bytes: &[u8]) {
        self.traffic.packets_received += 1;
        connection.handle_packet(now, bytes);
    }

    /// Takes a successful completion on a path, other than the arrival of a packet or a probe.
    pub fn handle_completion(
        &mut self,
        connection: &mut Connection,
        now: Moment,
        index: usize,
        done: &Completion,
    ) {
        let (traffic, path) = (&mut self.traffic, &mut self.paths[index]);
        match WorkId::of(done.id) {
            WorkId::Requester(last) => {
                while let Some((sequence, transfer)) = path.queue.posted.pop_front() {
                    if let Some(transfer) = transfer {
                        path.queue.transfers -= 1;
                        path.queue.bytes -= transfer.len;
                    } else {
                        traffic.packets.finish_oldest();
                    }
                    traffic.note_success(sequence);
                    if sequence == last {
                        break;
                    }
                }
                traffic.complete_in_order(connection, now);
            }
            WorkId::RendezvousSend => {
                traffic.sends.finish_oldest();
                connection.handle_completion(now, done);
            }
            WorkId::RendezvousReceive => {
                traffic.receives.finish_oldest();
                traffic.chunks_received += 1;
                connection.handle_completion(now, done);
            }
            WorkId::ProbeSend => path.pings.is_sending = false,
            WorkId::Slot(_) | WorkId::ProbeSlot(_) => {}
        }
    }

    /// Takes a failed completion on a path, which `error` explains. Work that the peer or the device
    /// refused fails the link, as it would on any path.
    #[cold]
    pub fn handle_failed_work(
        &mut self,
        connection: &mut Connection,
        index: usize,
        done: &Completion,
        error: Error,
    ) {
        if !REFUSALS.contains(&done.status) && self.open_paths() != 1 << index {
            self.handle_path_failure(connection, index, error);
        } else {
            connection.handle_failed_work(done, error);
        }
    }

    /// Makes the unfinished work of a path that is fenced ready to go by others.
    pub(super) fn take_back_work(&mut self, connection: &mut Connection, index: usize) {
        let (traffic, now) = (&mut self.traffic, self.now);
        let posted = mem::take(&mut self.paths[index].queue).posted;
        for transfer in posted.into_iter().rev().filter_map(|(_, transfer)| transfer) {
            traffic.unposted.push_front(transfer);
        }
        match traffic.packets.settle(index, self.peer.packets_received) {
            Ok(arrived) => arrived.iter().for_each(|packet| traffic.note_success(packet.sequence)),
            Err(error) => connection.handle_failure(error),
        }
        traffic.complete_in_order(connection, now);
        match traffic.sends.settle(index, self.peer.chunks_received) {
            Ok(arrived) => {
                let sent = success(WorkId::RendezvousSend);
                arrived.iter().for_each(|_| connection.handle_completion(now, &sent));
            }
            Err(error) => connection.handle_failure(error),
        }
    }

    /// Of the paths nearest to a transfer's memory, the one with the least posted, and where the
    /// peer's memory is on that path. `None` if it must wait for room or for keys.
    fn choose_path(
        &mut self,
        transfer: &KeptTransfer,
        open: PathSet,
        registry: &impl Registry,
    ) -> Result<Option<(usize, Remote)>> {
        let placements = transfer.sges.iter().map(|sge| registry.placement(sge));
        let (usable, near) = placements.fold((open, open), |(usable, near), placement| {
            (usable & placement.usable, near & placement.near)
        });
        if usable == 0 {
            bail!(Wire, "no path is left on the device that the memory is registered on");
        }
        let keys = self.keys.find(transfer.at);
        let place = |index: usize| match self.paths[index].peer_domain {
            0 => Some(transfer.at),
            domain => keys?.in_domain(transfer.at, domain),
        };
        let known: PathSet =
            members(usable).filter(|&it| place(it).is_some()).map(|it| 1 << it).sum();
        let is_unexposed = keys.is_some_and(|keys| keys.domains.is_empty());
        if is_unexposed && known == 0 {
            bail!(Wire, "the peer has not exposed that region, or has revoked it");
        }
        let queue = |index: usize| &self.paths[index].queue;
        let chosen = members(if known & near == 0 { known } else { known & near })
            .filter(|&it| {
                queue(it).transfers < self.traffic.max_transfers
                    && queue(it).bytes < MAX_POSTED_BYTES
            })
            .min_by_key(|&it| queue(it).bytes)
            .and_then(|index| Some((index, place(index)?)));
        if known != usable && !is_unexposed && self.keys.want(transfer.at) {
            self.announce();
        }
        Ok(chosen)
    }
}
