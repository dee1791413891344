//! Moving an offered message's data, once its receiver has said where it goes.
//!
//! Between registered buffers it goes directly: the receiver posts a receive on the bulk queue pair
//! and says "clear", and the sender answers each clear with exactly one SEND. Nothing is exposed.
//! Otherwise the receiver says "pull", and the data is copied through packets.

use std::collections::VecDeque;

use super::packets::room;
use super::sending::{Stage, sending};
use super::{Connection, Task, TaskId, Work, breach};
use crate::base::{Result, bail, error};
use crate::device::{Completion, Payload, RecvWork, SendOp, SendWork};
use crate::link::Buffers;
use crate::link::buffers::Sges;
use crate::link::plan::Reach;
use crate::link::transport::{BULK_DEPTH, WorkId};
use crate::link::wire::{Envelope, Frame, Manner};

/// Marks an empty SEND that answers a clear for a message that was withdrawn.
const WITHDRAWN: Option<u32> = Some(1);
/// No task has this number.
const NO_TASK: TaskId = 0;

pub struct Receiving {
    pub(super) len: u64,
    send: u64,
    buffers: Buffers,
    is_direct: bool,
}

#[derive(Default)]
pub struct Bulk {
    /// Our messages whose data the peer has pulled.
    pulls: VecDeque<TaskId>,
    /// Answers to the peer's clears, yet to be posted and posted.
    owed: VecDeque<(TaskId, Sges)>,
    sending: VecDeque<(TaskId, u32)>,
    /// Our direct receives: tasks with more to post, and what is posted.
    uncleared: VecDeque<TaskId>,
    receiving: VecDeque<(TaskId, u32)>,
}

impl Receiving {
    /// For an offered message, into buffers that have room for it.
    pub fn new(envelope: &Envelope, buffers: Buffers, reach: &Reach) -> Result<Self> {
        let Manner::Offered { direct, copied } = envelope.manner else {
            bail!(Internal, "an eager message needs no rendezvous");
        };
        let is_direct = direct && buffers.are_registered(&reach.rail.adapter.pd);
        if !is_direct && !copied {
            bail!(Arg, "a message from a dma-buf can be received only into registered memory");
        }
        Ok(Self { len: envelope.len, send: envelope.send, buffers, is_direct })
    }
}

impl Bulk {
    pub fn has_work(&self) -> bool {
        !self.owed.is_empty() || !self.uncleared.is_empty()
    }

    pub fn has_pulls(&self) -> bool {
        !self.pulls.is_empty()
    }

    pub fn oldest(&self, id: WorkId) -> Option<TaskId> {
        let posted = if id == WorkId::BulkSend { &self.sending } else { &self.receiving };
        posted.front().map(|(task, _)| *task)
    }
}

impl Connection {
    pub(super) fn queue_receive(&mut self, id: TaskId) {
        match self.tasks.get(&id).map(|task| &task.work) {
            Some(Work::Receive(it)) if it.is_direct => self.bulk.uncleared.push_back(id),
            Some(Work::Receive(it)) => self.say(Frame::Pull { send: it.send, receive: id }),
            _ => {}
        }
    }

    pub(super) fn withdraw_receive(&mut self, id: TaskId) {
        if let Some(Work::Receive(it)) = self.tasks.get(&id).map(|task| &task.work) {
            self.say(Frame::Discard { send: it.send });
        }
    }

    pub(super) fn post_bulk(&mut self) -> Result<()> {
        while self.bulk.sending.len() < BULK_DEPTH
            && let Some((task, sges)) = self.bulk.owed.pop_front()
        {
            let op = SendOp::Send { immediate: WITHDRAWN.filter(|_| task == NO_TASK) };
            let (id, payload) = (WorkId::BulkSend.get(), Payload::Gather(&sges));
            self.bulk.sending.push_back((task, sges.iter().map(|sge| sge.len).sum()));
            self.transport.bulk.post_send(&[SendWork { id, op, payload, signalled: true }])?;
        }
        while self.bulk.receiving.len() < BULK_DEPTH
            && let Some(&id) = self.bulk.uncleared.front()
        {
            self.post_receive(id)?;
        }
        Ok(())
    }

    /// Posts the next receive of the oldest task, or takes it off the list.
    fn post_receive(&mut self, id: TaskId) -> Result<()> {
        let (receiving, posted) = match self.tasks.get_mut(&id) {
            Some(Task { work: Work::Receive(it), posted, failure: None, .. })
                if it.buffers.used() < it.len =>
            {
                (it, posted)
            }
            _ => {
                self.bulk.uncleared.pop_front();
                return Ok(());
            }
        };
        let transport = &mut self.transport;
        let most = (receiving.len - receiving.buffers.used()).min(self.terms.max_request.into());
        let pd = &transport.rail().adapter.pd;
        let (scatter, len) = receiving.buffers.next_sges(pd, most as u32, transport.bulk_sges)?;
        *posted += 1;
        self.bulk.receiving.push_back((id, len));
        transport
            .bulk
            .post_recv(&[RecvWork { id: WorkId::BulkReceive.get(), scatter: &scatter }])?;
        let send = receiving.send;
        self.say(Frame::Clear { send, len });
        Ok(())
    }

    pub(super) fn on_clear(&mut self, id: TaskId, len: u32) -> Result<()> {
        if self.bulk.owed.len() >= BULK_DEPTH || !(1..=self.terms.max_request).contains(&len) {
            return Err(breach("it cleared too much at once"));
        }
        let answer = match self.tasks.get_mut(&id) {
            Some(Task { work: Work::Send(sending), posted, failure: None, .. })
                if sending.stage == Stage::Offered =>
            {
                let (data, transport) = (&mut sending.data, &self.transport);
                if !transport.can_gather(data) || data.size() - data.used() < len.into() {
                    return Err(breach("it cleared what was not offered"));
                }
                let (sges, _) = data.next_sges(&transport.rail().adapter.pd, len, usize::MAX)?;
                if data.used() == data.size() {
                    sending.stage = Stage::Sent;
                }
                *posted += 1;
                (id, sges)
            }
            _ => (NO_TASK, Sges::new()),
        };
        self.bulk.owed.push_back(answer);
        Ok(())
    }

    pub(super) fn bulk_sent(&mut self) {
        if let Some((task, len)) = self.bulk.sending.pop_front() {
            self.advance(task, len);
        }
    }

    pub(super) fn bulk_received(&mut self, done: &Completion) -> Result<()> {
        let Some((task, len)) = self.bulk.receiving.pop_front() else { return Ok(()) };
        if done.immediate == WITHDRAWN {
            self.on_withdrawn(task);
            self.advance(task, 0);
        } else if done.len == len {
            self.advance(task, len);
        } else {
            return Err(breach("it sent less than was cleared"));
        }
        Ok(())
    }

    pub(super) fn on_pull(&mut self, id: TaskId, receive: u64) {
        match self.tasks.get_mut(&id) {
            Some(Task { work: Work::Send(sending), failure: None, .. })
                if sending.stage == Stage::Offered && sending.data.are_on_host() =>
            {
                sending.stage = Stage::Pulled(receive);
                self.bulk.pulls.push_back(id);
            }
            _ => self.say(Frame::Withdrawn { receive }),
        }
    }

    pub(super) fn write_pulls(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        while let Some(&id) = self.bulk.pulls.front().filter(|_| room(packet) > 0) {
            if let Some(Task { work: Work::Send(sending), posted, failure: None, .. }) =
                self.tasks.get_mut(&id)
                && let Stage::Pulled(receive) = sending.stage
            {
                let bytes = sending.write_data(packet, |data| Frame::Pulled { receive, data })?;
                *posted += 1;
                self.outlet.share(id, bytes);
            } else {
                self.bulk.pulls.pop_front();
            }
        }
        Ok(())
    }

    pub(super) fn on_pulled(&mut self, id: TaskId, data: &[u8]) -> Result<()> {
        let Some(Task { work: Work::Receive(it), moved, failure: None, .. }) =
            self.tasks.get_mut(&id)
        else {
            return Ok(());
        };
        if it.is_direct || it.len - *moved < data.len() as u64 {
            return Err(breach("it sent data that was not pulled"));
        }
        it.buffers.fill(data)?;
        *moved += data.len() as u64;
        self.settle(id);
        Ok(())
    }

    pub(super) fn on_withdrawn(&mut self, id: TaskId) {
        if matches!(self.tasks.get(&id), Some(Task { work: Work::Receive(_), .. })) {
            self.abort(id, error!(Stale, "the sender withdrew the message").into());
        }
    }

    pub(super) fn on_discard(&mut self, id: TaskId) {
        let is_live = self.tasks.get(&id).is_some_and(|task| task.failure.is_none());
        if let Some(sending) = sending(&mut self.tasks, id).filter(|_| is_live)
            && matches!(sending.stage, Stage::Offered | Stage::Pulled(_))
        {
            sending.stage = Stage::Sent;
            self.settle(id);
        }
    }
}
