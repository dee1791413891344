//! What an application does.

use std::ops::Range;

use rcgate::base::{Result, Rkey};
use rcgate::device::Remote;
use rcgate::link::proto::{IncomingMessage, PendingOp};
use rcgate::link::wire::Channel;
use rcgate::link::*;

use super::{Held, IDS, Kind, Record, World};
use crate::memory::{MAX_BLOCK, MemoryKind, pattern, sge};

static ZEROS: [u8; MAX_BLOCK] = [0; MAX_BLOCK];
const MEMORY_KINDS: [MemoryKind; 6] = {
    use MemoryKind::*;
    [Registered, Registered, Plain, Plain, Device, Mixed]
};

impl World {
    pub(super) fn start_something(&mut self, side: usize) {
        if self.net.hosts.iter().any(|host| host.memory.is_nearly_full()) {
            return;
        }
        match self.net.choices.below(10) {
            0 => self.transfer(side, Direction::Write),
            1 => self.transfer(side, Direction::Read),
            2 => self.call(side),
            3 => (0..self.net.choices.pick(&[1, 3, 70])).for_each(|_| self.tell(side)),
            _ => _ = self.send(side, None),
        }
    }

    pub(super) fn cancel_something(&mut self, side: usize) {
        let is_ours = |record: &Record| record.side == side && record.kind != Kind::Tell;
        let newest_first = self.records.iter().enumerate().rev();
        let mut live = newest_first.filter(|(_, it)| is_ours(it) && it.result.is_none());
        if let Some((tag, _)) = live.nth(self.net.choices.below(3)) {
            self.records[tag].may_give_up = true;
            let _ = self.net.hosts[side].connection.cancel(self.net.now, tag as u64);
        }
    }

    pub(super) fn answer_something(&mut self, side: usize) {
        let count = self.apps[side].held.len();
        if count == 0 || self.net.hosts[side].memory.is_nearly_full() {
            return;
        }
        // Tells can be many, and would crowd out the rest.
        let is_tell = |held: &Held| held.message.envelope.send == 0;
        let others = Vec::from_iter((0..count).filter(|&at| !is_tell(&self.apps[side].held[at])));
        if others.is_empty() || self.net.choices.one_in(8) {
            let tells = Vec::from_iter(self.apps[side].held.extract_if(.., |held| is_tell(held)));
            return tells.into_iter().for_each(|held| self.release(side, held));
        }
        let mut held = self.apps[side].held.swap_remove(self.net.choices.pick(&others));
        let envelope = held.message.envelope;
        match (self.net.choices.below(5), envelope.channel) {
            (0 | 1, Channel::Calls) if held.serving.is_none() => self.serve(side, &mut held),
            (0 | 1, Channel::Id(_)) if !held.was_received && !held.was_answered => {
                self.receive(side, &mut held);
            }
            (0..4, Channel::Id(_)) if envelope.wants_reply && !held.was_answered => {
                held.was_answered = self.send(side, Some((&held.message, held.record)));
            }
            (4, _) | (_, Channel::Notices | Channel::Calls) => return self.release(side, held),
            _ => {}
        }
        self.apps[side].held.push(held);
    }

    pub(super) fn release_everything(&mut self, side: usize) {
        std::mem::take(&mut self.apps[side].held).into_iter().for_each(|it| self.release(side, it));
    }

    /// A call is kept until its transfer has completed, and is answered with 1 if that succeeded.
    fn release(&mut self, side: usize, held: Held) {
        let connection = &mut self.net.hosts[side].connection;
        match held.serving.map(|serving| &self.records[serving].result) {
            Some(None) => return self.apps[side].held.push(held),
            Some(Some((_, result))) => {
                let answer = [u8::from(result.is_ok())];
                let _ = connection.respond(held.message.envelope.send, &answer, true);
            }
            None => {}
        }
        connection.release(&held.message);
    }

    fn size(&mut self) -> usize {
        let max: usize = self.net.choices.pick(&[1, 100, 100, 9000, 9000, 40_000, 62_000, 150_000]);
        max - 1 - self.net.choices.below(max.div_ceil(3))
    }

    /// Adds a record, with a block that holds `contents`, and gives its options.
    fn record(&mut self, side: usize, kind: Kind, contents: &[u8]) -> (usize, OpOptions) {
        let timeout_ms = self.net.choices.pick(&[u64::MAX, u64::MAX, u64::MAX, 2, 10, 200]);
        self.records.push(Record {
            side,
            kind,
            mode: Mode::Automatic,
            local: self.net.hosts[side].memory.lend(contents),
            remote: 0..0,
            answers: None,
            result: None,
            may_give_up: timeout_ms != u64::MAX,
            has_arrived: false,
            arrived_eagerly: false,
            receive: None,
        });
        let index = self.records.len() - 1;
        (index, OpOptions { tag: index as u64, timeout_ms })
    }

    /// Forgets the latest record if its operation is refused.
    fn keep_if_started(&mut self, started: Result<()>) -> bool {
        if let Err(error) = &started {
            let record = self.records.pop().unwrap();
            self.check_refusal(&record, error);
        }
        started.is_ok()
    }

    fn start(&mut self, side: usize, op: Box<PendingOp>) -> bool {
        let started = self.net.hosts[side].connection.start(self.net.now, op);
        self.keep_if_started(started.map_err(|refused| refused.0))
    }

    fn plan(&mut self, direction: Direction, local: Range<usize>, remote: usize) -> Plan {
        let pieces = self.net.choices.pick(&[1, 2, 30]);
        let (start, len) = (local.start, local.len());
        let at = move |piece: usize| len * piece / pieces;
        let steps = (0..pieces).map(move |piece| {
            let remote = Remote { addr: (remote + at(piece)) as u64, rkey: Rkey(0) };
            Step::new(sge(start + at(piece)), (at(piece + 1) - at(piece)) as u64, remote)
        });
        Plan::new(direction, steps, Regions::default())
    }

    fn transfer(&mut self, side: usize, direction: Direction) {
        let size = self.size();
        let (bytes, blank) = (pattern(self.records.len(), size), &ZEROS[..size]);
        let (kind, ours, theirs) = match direction {
            Direction::Write => (Kind::Write, bytes, blank),
            Direction::Read => (Kind::Read, blank, bytes),
        };
        let (index, options) = self.record(side, kind, ours);
        let remote = self.net.hosts[1 - side].memory.lend(theirs);
        let plan = self.plan(direction, self.records[index].local.clone(), remote.start);
        self.records[index].remote = remote;
        let notifies = self.net.choices.one_in(2);
        let op = PendingOp::transfer(plan, notifies.then_some(index as u32), options);
        self.start(side, op);
    }

    fn header(&mut self, index: usize) -> Vec<u8> {
        let padding = self.net.choices.pick(&[0, 0, 40, 1020]);
        [&(index as u32).to_le_bytes(), &ZEROS[..padding]].concat()
    }

    fn tell(&mut self, side: usize) {
        let (index, _) = self.record(side, Kind::Tell, &[]);
        self.records[index].result = Some((0, Ok(())));
        let (id, header) = (self.net.choices.below(IDS) as u16, self.header(index));
        let told = self.net.hosts[side].connection.tell(self.net.now, id, &header);
        self.keep_if_started(told);
    }

    fn send(&mut self, side: usize, request: Option<(&IncomingMessage, Option<usize>)>) -> bool {
        let size = self.size();
        let (index, options) = self.record(side, Kind::Send, pattern(self.records.len(), size));
        let header = &self.header(index);
        let (record, choices) = (&mut self.records[index], &mut self.net.choices);
        record.mode = choices.pick(&[Mode::Automatic, Mode::Eager, Mode::Rendezvous]);
        record.answers = request.and_then(|(_, record)| record);
        let (pieces, kind) = (choices.pick(&[1, 3, 5]), choices.pick(&MEMORY_KINDS));
        let data = self.net.hosts[side].memory.buffers(&record.local, pieces, kind);
        let (id, wants_reply) = (choices.below(IDS) as u16, choices.one_in(2));
        let message = Outgoing { id, header, data, mode: record.mode, wants_reply };
        let op = PendingOp::send(message, request.map(|(message, _)| message), options);
        self.start(side, op.unwrap())
    }

    fn receive(&mut self, side: usize, held: &mut Held) {
        let size = held.message.envelope.len.min(MAX_BLOCK as u64) as usize;
        let (index, options) = self.record(side, Kind::Receive, &ZEROS[..size]);
        self.records[index].answers = held.record;
        let (choices, host) = (&mut self.net.choices, &mut self.net.hosts[side]);
        let (pieces, kind) = (choices.pick(&[1, 2, 100]), choices.pick(&MEMORY_KINDS));
        let buffers = host.memory.buffers(&self.records[index].local, pieces, kind);
        let started = host.connection.receive(self.net.now, &held.message, buffers, options);
        held.was_received = self.keep_if_started(started);
        if let Some(send) = held.record.filter(|_| held.was_received) {
            self.records[send].receive = Some(index);
        }
    }

    fn call(&mut self, side: usize) {
        let size = self.size();
        let (index, options) = self.record(side, Kind::Call, &ZEROS[..size]);
        let padding = self.net.choices.pick(&[0, 20_000]);
        let request = [&(index as u32).to_le_bytes(), &ZEROS[..padding]].concat();
        let extra_cost = self.net.choices.pick(&[0, 1 << 20]);
        self.start(side, PendingOp::call(request, extra_cost, 1, options));
    }

    fn serve(&mut self, side: usize, held: &mut Held) {
        let Some(call) = held.record else { return };
        if self.net.hosts[side].connection.reserve_event().is_err() {
            return;
        }
        let remote = self.records[call].local.clone();
        let (index, _) = self.record(side, Kind::Serve, pattern(call, remote.len()));
        (self.records[index].answers, held.serving) = (Some(call), Some(index));
        let plan = self.plan(Direction::Write, self.records[index].local.clone(), remote.start);
        let outcomes = self.outcomes.clone();
        let callback = Box::new(move |outcome| outcomes.lock().push((index, outcome)));
        let connection = &mut self.net.hosts[side].connection;
        connection.transfer_for_call(self.net.now, held.message.envelope.send, plan, callback);
        connection.unreserve_event();
    }
}
