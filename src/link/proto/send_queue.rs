//! The requester's send queue: what is on it, and whose turn is next.

use std::collections::VecDeque;

use super::op::{PendingOp, Work};
use super::op_table::{NO_OP, OpQueue};
use super::work::MAX_POSTED_BYTES;
use super::{Connection, OpId, SLOTS};
use crate::device::{Remote, SendOp, Sge};
use crate::link::Direction;

/// A transfer gives way to the next after this many requests, or a largest request's bytes.
const REQUESTS_IN_A_TURN: u32 = 256;

#[derive(Default)]
pub(super) struct SendQueue {
    /// Operations with one-sided work yet to be posted.
    pub transfers: OpQueue,
    /// The requests and the bytes that the first of them has posted in this turn.
    turn: (u32, u64),
    /// The requests after `completed`: each transfer's operation and bytes, or `NO_OP` for a
    /// packet.
    posted: VecDeque<(OpId, u32)>,
    posted_packets: u8,
    posted_bytes: u64,
    completed: u64,
    /// Eager messages, each with the sequence number of its last packet.
    unacknowledged: VecDeque<(u64, OpId)>,
    /// The sequence number of each packet that gathers device memory, and whose that is.
    gathering: VecDeque<(u64, OpId)>,
    /// How many pairs of ports its requests are spread over, if the link has several paths.
    pub ports: Option<u32>,
    /// Of the latest transfer.
    sges: Vec<Sge>,
}

impl SendQueue {
    #[inline]
    pub(crate) fn has_transfers(&self) -> bool {
        !self.transfers.is_empty()
    }

    pub(super) fn sges(&self) -> &[Sge] {
        &self.sges
    }

    pub(crate) fn has_completed(&self, sequence: u64) -> bool {
        sequence <= self.completed
    }

    #[inline]
    pub(crate) fn has_room_for_packet(&self) -> bool {
        self.posted_packets < SLOTS
    }

    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.completed + self.posted.len() as u64 + 1
    }

    /// Notes that the next packet has the end of an eager message.
    #[inline]
    pub(crate) fn await_acknowledgement(&mut self, id: OpId) {
        self.unacknowledged.push_back((self.next_sequence(), id));
    }

    /// Gives its sequence number.
    #[inline]
    pub(crate) fn add_packet(&mut self) -> u64 {
        self.posted_packets += 1;
        self.add(NO_OP, 0)
    }

    #[inline]
    pub(crate) fn is_one_queue_pair(&self) -> bool {
        self.ports.is_none()
    }

    /// The operation that a request is for, or the first of them.
    pub(crate) fn op_of(&self, sequence: u64) -> Option<OpId> {
        match *self.posted.get(sequence.checked_sub(self.completed + 1)? as usize)? {
            (NO_OP, _) => self.unacknowledged.iter().find(|it| it.0 == sequence).map(|it| it.1),
            (id, _) => Some(id),
        }
    }

    #[inline]
    fn add(&mut self, id: OpId, bytes: u32) -> u64 {
        let sequence = self.next_sequence();
        self.posted_bytes += u64::from(bytes);
        self.posted.push_back((id, bytes));
        sequence
    }

    /// Room is always left for every slot's packet.
    fn has_room_for_transfer(&self, depth: u32) -> bool {
        let ports = self.ports.unwrap_or(1);
        self.posted.len() + usize::from(SLOTS - self.posted_packets) < (ports * depth) as usize
            && self.posted_bytes < u64::from(ports) * MAX_POSTED_BYTES
    }
}

impl Connection {
    /// Makes one request, from as many of a plan's next steps as adjoin in the peer's memory.
    pub(super) fn next_transfer(&mut self) -> Option<(u64, SendOp)> {
        let (max_bytes, queue) = (self.pairing.terms.max_request, &mut self.send_queue);
        let (id, plan, posted, at) = loop {
            let id = queue.transfers.front()?;
            if let Some(PendingOp { work: Work::Transfer(plan), posted, .. }) = self.ops.live(id)
                && let Some(at) = plan.next_place()
            {
                break (id, plan, posted, at);
            }
            queue.transfers.pop();
        };
        if !queue.has_room_for_transfer(self.pairing.send_depth) {
            return None;
        }
        let (op, max_sges) = match plan.direction {
            Direction::Write => {
                (SendOp::Write { to: at, immediate: None }, self.pairing.write_sges)
            }
            Direction::Read => (SendOp::Read { from: at }, self.pairing.read_sges),
        };
        let mut len = 0;
        queue.sges.clear();
        while queue.sges.len() < max_sges
            && let next = (Remote { addr: at.addr + u64::from(len), ..at })
            && let Some(sge) = plan.take_at(next, max_bytes - len)
        {
            len += sge.len;
            queue.sges.push(sge);
        }
        *posted += 1;
        let sequence = queue.add(id, len);
        queue.turn = (queue.turn.0 + 1, queue.turn.1 + u64::from(len));
        if plan.next_place().is_none() {
            queue.turn = (0, 0);
            queue.transfers.pop();
            self.queue_any_notice(id);
        } else if queue.turn.0 >= REQUESTS_IN_A_TURN || queue.turn.1 >= max_bytes.into() {
            queue.turn = (0, 0);
            queue.transfers.rotate();
        }
        Some((sequence, op))
    }

    /// Notes that the NIC will read an operation's memory for the next packet.
    pub(super) fn hold_until_packet_completes(&mut self, id: OpId) {
        if let Some(op) = self.ops.get_mut(id) {
            op.posted += 1;
            self.send_queue.gathering.push_back((self.send_queue.next_sequence(), id));
        }
    }

    /// Notes that every request up to `sequence` has succeeded.
    pub(super) fn complete_through(&mut self, sequence: u64) {
        while self.send_queue.completed < sequence
            && let Some((id, bytes)) = self.send_queue.posted.pop_front()
        {
            self.send_queue.completed += 1;
            self.send_queue.posted_bytes -= u64::from(bytes);
            if id != NO_OP {
                self.note_moved(id, bytes);
                continue;
            }
            self.send_queue.posted_packets -= 1;
            if let Some(&(packet, id)) = self.send_queue.gathering.front()
                && self.send_queue.has_completed(packet)
            {
                self.send_queue.gathering.pop_front();
                self.note_moved(id, 0);
            }
            while let Some(&(last_packet, id)) = self.send_queue.unacknowledged.front()
                && self.send_queue.has_completed(last_packet)
            {
                self.send_queue.unacknowledged.pop_front();
                self.on_acknowledged(id);
            }
        }
    }
}
