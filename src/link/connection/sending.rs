//! Our messages: waiting for credit, and going into packets.

use std::collections::VecDeque;
use std::mem;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::credit::{Ledger, cost};
use super::packets::room;
use super::{Connection, Expects, Task, TaskId, Tasks, Work, breach};
use crate::base::{Result, bail};
use crate::link::transport::Transport;
use crate::link::wire::{Channel, Envelope, Frame, Manner};
use crate::link::{Buffers, Mode, Notice, Outgoing, Plan};

/// Up to here, copying costs less than a rendezvous's round trip.
const EAGER_BYTES: u64 = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// For credit.
    Waiting,
    /// It has its credit.
    Admitted,
    /// Its eager data has begun, and must all follow.
    Streaming,
    Offered,
    /// Its data is going in packets to this receive of the peer's.
    Pulled(u64),
    /// No more data is to be sent.
    Sent,
}

pub struct Sending {
    pub channel: Channel,
    pub expects: Expects,
    pub reply_to: u64,
    pub(super) stage: Stage,
    pub(super) data: Buffers,
    header: SmallVec<[u8; 32]>,
    pub(super) is_eager: bool,
    /// The writes that a notice follows.
    _plan: Option<Box<Plan>>,
}

pub struct Outbox {
    ledger: Ledger,
    waiting: HashMap<Channel, VecDeque<TaskId>>,
    admitted: VecDeque<TaskId>,
    /// Credit has come since `waiting` was looked at.
    has_new_credit: bool,
    said_starved: bool,
}

impl Sending {
    #[inline]
    pub fn new(message: Outgoing<'_>) -> Result<Self> {
        let Outgoing { id, header, data, mode, wants_reply } = message;
        if header.len() > Frame::MAX_HEADER {
            bail!(Arg, "the header has {} bytes; the limit is {}", header.len(), Frame::MAX_HEADER);
        }
        let is_eager = match mode {
            Mode::Automatic => data.size() <= EAGER_BYTES && data.are_on_host(),
            Mode::Eager if !data.are_on_host() => bail!(Arg, "a dma-buf cannot be sent eagerly"),
            Mode::Eager => true,
            Mode::Rendezvous => data.size() == 0,
        };
        let expects = if wants_reply { Expects::Reply(None) } else { Expects::Nothing };
        let (channel, header) = (Channel::Id(id), SmallVec::from_slice(header));
        let stage = Stage::Waiting;
        Ok(Self { channel, expects, reply_to: 0, stage, data, header, is_eager, _plan: None })
    }

    pub(super) fn is_call(&self) -> bool {
        self.channel == Channel::Calls
    }

    pub(super) fn has_run_its_course(&self) -> bool {
        self.stage == Stage::Sent
            && match &self.expects {
                Expects::Nothing | Expects::Unanswered => true,
                Expects::Reply(reply) => reply.is_some(),
                Expects::Response { is_finished, .. } => *is_finished,
            }
    }

    /// Whether it can be given up without the peer's word.
    pub(super) fn may_stop(&self) -> bool {
        match self.stage {
            Stage::Waiting | Stage::Admitted => true,
            Stage::Streaming => false,
            _ => !self.is_call(),
        }
    }

    /// Fills `packet` with frames of its next data, and says how many bytes of data that was.
    pub(super) fn write_data(
        &mut self,
        packet: &mut Vec<u8>,
        frame: impl Fn(&[u8]) -> Frame<'_>,
    ) -> Result<u32> {
        let before = self.data.used();
        while self.data.used() < self.data.size() && room(packet) > 0 {
            self.data.read_next(room(packet), |data| frame(data).encode(packet))?;
        }
        if self.data.used() == self.data.size() {
            self.stage = Stage::Sent;
        }
        Ok((self.data.used() - before) as u32)
    }

    fn cost(&self) -> u64 {
        cost(self.header.len() as u64).saturating_add(if self.is_eager {
            self.data.size()
        } else {
            0
        })
    }
}

impl Outbox {
    pub fn new(window: u32) -> Self {
        let (ledger, (waiting, admitted)) = (Ledger::new(window), Default::default());
        Self { ledger, waiting, admitted, has_new_credit: false, said_starved: false }
    }

    pub fn has_admitted(&self) -> bool {
        !self.admitted.is_empty()
    }

    /// `most_waiting` keeps an id that nobody reads from using up the link's operations.
    pub fn check(&self, sending: &Sending, most_waiting: usize) -> Result<()> {
        let (cost, window) = (sending.cost(), self.ledger.window(sending.channel));
        if cost > window {
            bail!(
                Limit,
                "an eager message needs {cost} bytes; the peer's message_window is {window}"
            );
        }
        if self.waiting.get(&sending.channel).is_some_and(|waiting| waiting.len() >= most_waiting) {
            bail!(Limit, "{most_waiting} messages with this id are waiting for the peer to read");
        }
        Ok(())
    }
}

/// The task with this id, if it is sending.
pub(super) fn sending(tasks: &mut Tasks, id: TaskId) -> Option<&mut Sending> {
    match &mut tasks.get_mut(&id)?.work {
        Work::Send(sending) => Some(sending),
        _ => None,
    }
}

impl Connection {
    pub(super) fn queue_send(&mut self, id: TaskId) {
        let Some(channel) = sending(&mut self.tasks, id).map(|it| it.channel) else { return };
        if self.outbox.waiting.contains_key(&channel) || !self.admit(id) {
            self.outbox.waiting.entry(channel).or_default().push_back(id);
            self.ask_for_credit();
        }
    }

    /// Queues a message that is all header with no task, unless it would have to wait.
    #[inline]
    pub fn try_tell(&mut self, id: u16, header: &[u8]) -> bool {
        let (outbox, channel) = (&mut self.outbox, Channel::Id(id));
        let may_go = header.len() <= Frame::MAX_HEADER
            && !self.life.is_closing()
            && outbox.admitted.is_empty()
            && outbox.waiting.is_empty()
            && outbox.ledger.take(channel, cost(header.len() as u64));
        if may_go {
            self.last_task += 1;
            let (manner, send) = (Manner::Eager, self.last_task);
            let envelope =
                Envelope { channel, manner, wants_reply: false, send, reply_to: 0, len: 0 };
            self.say(Frame::Message { envelope, header });
        }
        may_go
    }

    /// Turns a task whose writes are all posted into the message that follows them.
    pub(super) fn queue_notice(&mut self, id: TaskId, immediate: u32) {
        let posted = self.bytes_posted(id);
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let header = &Notice::encode(immediate, task.moved + posted);
        let notice = Sending::new(Outgoing { header, ..Outgoing::default() });
        let notice = Sending { channel: Channel::Notices, ..notice.expect("its header is short") };
        if let (Work::Transfer(plan), Work::Send(notice)) =
            (mem::replace(&mut task.work, Work::Send(notice)), &mut task.work)
        {
            notice._plan = Some(Box::new(plan));
        }
        self.queue_send(id);
    }

    pub(super) fn withdraw_send(&mut self, id: TaskId) {
        let Some(sending) = sending(&mut self.tasks, id) else { return };
        let (outbox, channel) = (&mut self.outbox, sending.channel);
        let remove = |queue: &mut VecDeque<TaskId>| {
            queue.iter().position(|&queued| queued == id).and_then(|place| queue.remove(place))
        };
        match sending.stage {
            Stage::Waiting => _ = outbox.waiting.get_mut(&channel).and_then(remove),
            Stage::Admitted => {
                remove(&mut outbox.admitted);
                outbox.ledger.give_back(channel, sending.cost());
            }
            Stage::Pulled(receive) => return self.say(Frame::Withdrawn { receive }),
            Stage::Sent if sending.is_call() => return self.say(Frame::Abandon { send: id }),
            Stage::Streaming | Stage::Offered | Stage::Sent => return,
        }
        self.outbox.has_new_credit = true;
        self.admit_waiting();
    }

    pub(super) fn on_credit(&mut self, channel: Channel, bytes: u32) -> Result<()> {
        if !self.outbox.ledger.give_back(channel, bytes.into()) {
            return Err(breach("it returned credit that it never had"));
        }
        (self.outbox.has_new_credit, self.outbox.said_starved) = (true, false);
        Ok(())
    }

    #[inline]
    pub(super) fn admit_waiting(&mut self) {
        if !mem::take(&mut self.outbox.has_new_credit) || self.outbox.waiting.is_empty() {
            return;
        }
        let mut waiting = mem::take(&mut self.outbox.waiting);
        waiting.retain(|_, queue| {
            while queue.front().is_some_and(|&id| self.admit(id)) {
                queue.pop_front();
            }
            !queue.is_empty()
        });
        self.outbox.waiting = waiting;
        self.gathered += 1;
        self.ask_for_credit();
    }

    fn ask_for_credit(&mut self) {
        if !self.outbox.waiting.is_empty() && !mem::replace(&mut self.outbox.said_starved, true) {
            self.say(Frame::Starved);
        }
    }

    fn admit(&mut self, id: TaskId) -> bool {
        let Some(sending) = sending(&mut self.tasks, id) else { return true };
        let (ledger, channel) = (&mut self.outbox.ledger, sending.channel);
        if !ledger.take(channel, sending.cost()) {
            if !ledger.holds_nothing(channel) {
                return false;
            }
            // Other ids hold all the credit, and must not block this one.
            sending.is_eager = false;
            ledger.take(channel, sending.cost());
        }
        sending.stage = Stage::Admitted;
        self.outbox.admitted.push_back(id);
        true
    }

    pub(super) fn write_messages(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        while let Some(&id) = self.outbox.admitted.front() {
            let Some(Task { work: Work::Send(sending), posted, failure, .. }) =
                self.tasks.get_mut(&id)
            else {
                bail!(Internal, "an admitted message has gone; please report this as a bug");
            };
            if room(packet)
                <= if sending.stage == Stage::Admitted { sending.header.len() } else { 0 }
            {
                return Ok(());
            }
            if sending.stage == Stage::Admitted {
                let envelope = envelope(id, sending, &self.transport);
                Frame::Message { envelope, header: &sending.header }.encode(packet);
                sending.stage = if sending.is_eager { Stage::Streaming } else { Stage::Offered };
            }
            if sending.is_eager {
                let bytes = sending.write_data(packet, |data| Frame::Eager { data })?;
                // A reply shows that the message arrived, and may come before the acknowledgement.
                if let Expects::Nothing = sending.expects {
                    *posted += 1;
                    self.outlet.share(id, bytes);
                }
            }
            if sending.stage == Stage::Streaming {
                return Ok(());
            }
            self.outbox.admitted.pop_front();
            if failure.is_some() {
                self.withdraw_send(id);
                self.settle(id);
            }
        }
        Ok(())
    }
}

fn envelope(id: TaskId, sending: &Sending, transport: &Transport) -> Envelope {
    let data = &sending.data;
    Envelope {
        channel: sending.channel,
        manner: match sending.is_eager {
            true => Manner::Eager,
            false => {
                Manner::Offered { direct: transport.can_gather(data), copied: data.are_on_host() }
            }
        },
        wants_reply: !matches!(sending.expects, Expects::Nothing),
        send: id,
        reply_to: sending.reply_to,
        len: data.size(),
    }
}
