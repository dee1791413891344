//! The outlet's send queue: kept full, posted in chains, and signalled seldom.

use std::collections::VecDeque;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Connection, TaskId, Work};
use crate::base::Result;
use crate::device::{Payload, Remote, SendOp, SendWork, Sge};
use crate::link::transport::{INLINE_BYTES, SLOTS, Slots, Transport, WorkId};
use crate::link::{Direction, Plan};

/// More would keep no wire fuller, and would delay heartbeats and cancels.
const MOST_BYTES_POSTED: u64 = 8 << 20;
/// A completion is asked for at least this often, so that the queue is refilled before it is empty.
const CHAIN: usize = 64;
const BYTES_FOR_EACH_SIGNAL: u64 = 1 << 20;

enum Draft {
    Packet { slot: u8, sge: Sge },
    Transfer { op: SendOp, sges: Range<usize>, len: u32 },
}

/// How much has gone through the queue since it was made.
#[derive(Clone, Copy, Default)]
struct Totals {
    requests: u64,
    packets: u64,
    bytes: u64,
}

/// A task's share in a work request.
struct Share {
    sequence: u64,
    task: TaskId,
    bytes: u32,
}

#[derive(Default)]
pub struct Outlet {
    /// Tasks with one-sided work yet to be posted, oldest first.
    pub transfers: VecDeque<TaskId>,
    drafts: Vec<Draft>,
    sges: Vec<Sge>,
    drafted: Totals,
    posted: Totals,
    completed: Totals,
    /// What `completed` becomes with each completion that is to come.
    signals: VecDeque<Totals>,
    shares: VecDeque<Share>,
}

impl Totals {
    fn count(&mut self, draft: &Draft) {
        self.requests += 1;
        match draft {
            Draft::Packet { .. } => self.packets += 1,
            Draft::Transfer { len, .. } => self.bytes += u64::from(*len),
        }
    }
}

impl Outlet {
    pub fn signals(&self) -> usize {
        self.signals.len()
    }

    /// The slot for the next packet, if the device has finished with it.
    pub fn free_slot(&self) -> Option<u8> {
        let in_use = self.drafted.packets - self.completed.packets;
        (in_use < SLOTS.into()).then_some((self.drafted.packets % u64::from(SLOTS)) as u8)
    }

    /// Says that the next draft carries `bytes` of a task's.
    pub fn share(&mut self, task: TaskId, bytes: u32) {
        self.shares.push_back(Share { sequence: self.drafted.requests + 1, task, bytes });
    }

    pub fn draft_packet(&mut self, slot: u8, sge: Sge) {
        self.add(Draft::Packet { slot, sge });
    }

    /// The first task with a share in this request, once all earlier ones are retired.
    pub fn task_of(&self, sequence: u64) -> Option<TaskId> {
        self.shares.front().filter(|share| share.sequence == sequence).map(|share| share.task)
    }

    #[inline]
    pub fn post(&mut self, transport: &mut Transport) -> Result<()> {
        if self.drafts.is_empty() { Ok(()) } else { self.post_drafts(transport) }
    }

    #[inline(never)]
    fn post_drafts(&mut self, transport: &mut Transport) -> Result<()> {
        let Transport { outlet, outgoing, outlet_shape, .. } = transport;
        let most_inline = outlet_shape.inline_bytes;
        let mut slots = [[0; INLINE_BYTES as usize]; SLOTS as usize];
        for draft in &self.drafts {
            if let Draft::Packet { slot, sge } = draft
                && sge.len <= most_inline
            {
                let copy = &mut slots[usize::from(*slot)][..sge.len as _];
                outgoing.area.copy_out(Slots::offset(*slot), copy)?;
            }
        }
        let posted = {
            self.drafts.chunks(CHAIN).try_for_each(|chain| {
                let (mut work, mut signalled_at) = (ArrayVec::<_, CHAIN>::new(), self.posted.bytes);
                for draft in chain {
                    self.posted.count(draft);
                    let signalled = work.len() + 1 == chain.len()
                        || self.posted.bytes - signalled_at >= BYTES_FOR_EACH_SIGNAL;
                    if signalled {
                        signalled_at = self.posted.bytes;
                        self.signals.push_back(self.posted);
                    }
                    let send = SendOp::Send { immediate: None };
                    let (op, payload) = match draft {
                        Draft::Packet { slot, sge } if sge.len <= most_inline => {
                            (send, Payload::Inline(&slots[usize::from(*slot)][..sge.len as _]))
                        }
                        Draft::Packet { sge, .. } => {
                            (send, Payload::Gather(std::slice::from_ref(sge)))
                        }
                        Draft::Transfer { op, sges, .. } => {
                            (*op, Payload::Gather(&self.sges[sges.clone()]))
                        }
                    };
                    let id = WorkId::Outlet(self.posted.requests).get();
                    work.push(SendWork { id, op, payload, signalled });
                }
                outlet.post_send(&work)
            })
        };
        self.drafts.clear();
        self.sges.clear();
        posted
    }

    fn add(&mut self, draft: Draft) {
        self.drafted.count(&draft);
        self.drafts.push(draft);
    }

    /// Room is always left for every slot's packet.
    fn has_room_for_transfer(&self, depth: u32) -> bool {
        let (drafted, completed) = (self.drafted, self.completed);
        let in_use =
            (drafted.requests - drafted.packets) - (completed.requests - completed.packets);
        in_use + u64::from(SLOTS) < depth.into()
            && drafted.bytes - completed.bytes < MOST_BYTES_POSTED
    }

    /// Drafts one request, from as many of a plan's next steps as adjoin in the peer's memory.
    fn draft_transfer(&mut self, task: TaskId, plan: &mut Plan, at: Remote, most: (u32, usize)) {
        let ((most_bytes, most_sges), first, mut len) = (most, self.sges.len(), 0);
        while self.sges.len() - first < most_sges
            && let next = (Remote { addr: at.addr + u64::from(len), ..at })
            && let Some(sge) = plan.take_at(next, most_bytes - len)
        {
            len += sge.len;
            self.sges.push(sge);
        }
        let op = match plan.direction {
            Direction::Write => SendOp::Write { to: at, immediate: None },
            Direction::Read => SendOp::Read { from: at },
        };
        self.share(task, len);
        self.add(Draft::Transfer { op, sges: first..self.sges.len(), len });
    }
}

impl Connection {
    pub(super) fn draft_transfers(&mut self) {
        while let Some(&id) = self.outlet.transfers.front() {
            let task = self.tasks.get_mut(&id).filter(|task| task.failure.is_none());
            if let Some(task) = task
                && let Work::Transfer(plan) = &mut task.work
            {
                let shape = self.transport.outlet_shape;
                let read_sges = self.transport.rail().adapter.device.info().limits.read_sges;
                let sges = match plan.direction {
                    Direction::Write => shape.send_sges,
                    Direction::Read => shape.send_sges.min(read_sges.max(1)),
                };
                while let Some(at) = plan.next_place() {
                    if !self.outlet.has_room_for_transfer(shape.send_depth) {
                        return;
                    }
                    self.outlet.draft_transfer(id, plan, at, (self.terms.max_request, sges as _));
                    task.posted += 1;
                }
                match task.immediate {
                    Some(immediate) => self.queue_notice(id, immediate),
                    None => self.settle(id),
                }
            }
            self.outlet.transfers.pop_front();
        }
    }

    /// The bytes of a task's that the device has yet to finish with.
    pub(super) fn bytes_posted(&self, id: TaskId) -> u64 {
        let shares = self.outlet.shares.iter().filter(|share| share.task == id);
        shares.map(|share| u64::from(share.bytes)).sum()
    }

    /// Notes that every request up to `sequence` has succeeded.
    pub(super) fn retire(&mut self, sequence: u64) {
        let outlet = &mut self.outlet;
        while let Some(&totals) = outlet.signals.front().filter(|it| it.requests <= sequence) {
            outlet.completed = totals;
            outlet.signals.pop_front();
        }
        while let Some(&Share { task, bytes, .. }) =
            self.outlet.shares.front().filter(|share| share.sequence <= sequence)
        {
            self.outlet.shares.pop_front();
            self.advance(task, bytes);
        }
    }
}
