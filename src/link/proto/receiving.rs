//! The peer's messages: gathering them, holding them within our window, and releasing them.

use std::collections::BTreeMap;
use std::mem;

use hashbrown::{HashMap, HashSet};

use super::calls::ServedCall;
use super::credit::{CreditAccount, cost};
use super::{CompletedOp, Connection, ConnectionEvent, OpId, violation};
use crate::base::{Moment, Result, bail, error};
use crate::link::wire::{Channel, DataMode, Envelope, Frame, NoticeHeader};
use crate::link::{Buffers, OpOptions, Operation, Outcome};

/// Credit goes back unasked once a quarter of the window has gathered, or this much.
const MAX_WITHHELD_CREDIT: u64 = 1 << 20;

/// A message that has come, with any eager data.
pub struct IncomingMessage {
    /// What its sender said of it.
    pub envelope: Envelope,
    /// The header, then the data.
    bytes: Vec<u8>,
    header_len: usize,
    cost: u64,
}

/// Messages are known here by their sender's number.
pub(crate) struct Inbox {
    credit: CreditAccount,
    /// The eager message whose data is coming.
    partial: Option<Box<IncomingMessage>>,
    /// Released, but still charged until the peer is told.
    freed: BTreeMap<Channel, u64>,
    freed_total: u64,
    credit_threshold: u64,
    pub peer_is_starved: bool,
    /// Messages whose data is on offer, each with its receive once that has started.
    pub offers: HashMap<u64, Option<OpId>>,
    /// Messages whose sender is waiting for a reply that has not been started.
    requests: HashSet<u64>,
    pub calls: HashMap<u64, ServedCall>,
}

impl IncomingMessage {
    /// Its header.
    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.bytes[..self.header_len]
    }

    /// Its data, or `None` if that is still with the sender.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        (self.envelope.mode == DataMode::Eager).then(|| &self.bytes[self.header_len..])
    }

    /// What it counts for against its window.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    fn missing(&self) -> u64 {
        self.data().map_or(0, |data| self.envelope.len - data.len() as u64)
    }
}

impl Inbox {
    pub(super) fn new(window: u32) -> Self {
        Self {
            credit: CreditAccount::new(window),
            partial: None,
            freed: BTreeMap::new(),
            freed_total: 0,
            credit_threshold: MAX_WITHHELD_CREDIT.min((window / 4).into()),
            peer_is_starved: false,
            offers: HashMap::new(),
            requests: HashSet::new(),
            calls: HashMap::new(),
        }
    }

    pub(super) fn held_bytes(&self) -> u64 {
        self.credit.total() - self.freed_total
    }

    /// Whether the peer is waiting for the application to receive or reply.
    pub(crate) fn owes_answers(&self) -> bool {
        !self.offers.is_empty() || !self.requests.is_empty()
    }

    #[inline]
    pub(crate) fn credit_is_due(&self) -> bool {
        self.freed_total >= if self.peer_is_starved { 1 } else { self.credit_threshold }
    }

    #[inline]
    fn free(&mut self, message: &IncomingMessage) {
        *self.freed.entry(message.envelope.channel).or_default() += message.cost;
        self.freed_total += message.cost;
    }

    /// Notes what the sender is waiting for. False if it has used the number twice.
    #[inline]
    fn note_awaited(&mut self, envelope: &Envelope) -> bool {
        let send = envelope.send;
        if envelope.channel == Channel::Calls {
            return self.calls.try_insert(send, ServedCall::default()).is_ok();
        }
        (envelope.mode == DataMode::Eager || self.offers.try_insert(send, None).is_ok())
            && (!envelope.wants_reply || self.requests.insert(send))
    }
}

impl Connection {
    /// Starts to move a message's data into `buffers`. Call it once for a message, and before any
    /// reply. Eager data is copied now, which works until the last event.
    pub fn receive(
        &mut self,
        now: Moment,
        message: &IncomingMessage,
        mut buffers: Buffers,
        options: OpOptions,
    ) -> Result<()> {
        buffers.check_room(message.envelope.len)?;
        let Some(data) = message.data() else {
            return self.receive_offer(now, &message.envelope, buffers, options);
        };
        if !buffers.are_on_host() {
            bail!(
                Arg,
                "the message came eagerly, and the CPU cannot copy it to device memory; copy it \
                 from its data, or have it sent with RC_MODE_RENDEZVOUS"
            );
        }
        self.check_not_closed()?;
        buffers.fill(data)?;
        self.stats.operations_done += 1;
        let outcome = Outcome::new(Operation::Receive, None, message.envelope.len);
        let completed = CompletedOp { tag: options.tag, callback: None, outcome, reply: None };
        self.events.push_back(ConnectionEvent::Completed(completed));
        Ok(())
    }

    /// Frees a message's credit, and tells its sender of whatever will now never happen. Call it
    /// once for each message.
    #[inline]
    pub fn release(&mut self, message: &IncomingMessage) {
        let Envelope { channel, mode, wants_reply, send, .. } = message.envelope;
        if mode != DataMode::Eager {
            self.discard_unless_received(send);
        }
        if channel == Channel::Calls {
            self.finish_call(send);
        } else if wants_reply && self.inbox.requests.remove(&send) {
            self.queue_frame(Frame::Finished { send });
        }
        self.inbox.free(message);
    }

    /// A request cannot complete with its reply while its data is on offer, so the reply discards
    /// data that nobody has begun to receive.
    pub(super) fn note_reply_started(&mut self, request: u64) {
        self.inbox.requests.remove(&request);
        self.discard_unless_received(request);
    }

    fn discard_unless_received(&mut self, send: u64) {
        if self.inbox.offers.get(&send) == Some(&None) {
            self.discard_offer(send);
        }
    }

    pub(super) fn discard_offer(&mut self, send: u64) {
        if self.inbox.offers.remove(&send).is_some() {
            self.queue_frame(Frame::Discard { send });
        }
    }

    pub(super) fn on_message(&mut self, envelope: Envelope, header: &[u8]) -> Result<()> {
        let Envelope { channel, mode, wants_reply, send, reply_to, len } = envelope;
        let (is_eager, is_reply) = (mode == DataMode::Eager, reply_to != 0);
        let is_well_formed = match channel {
            Channel::Id(_) => (is_eager || len > 0) && (send != 0 || !wants_reply),
            Channel::Notices => {
                is_eager && !is_reply && !wants_reply && NoticeHeader::parse(header).is_ok()
            }
            Channel::Calls => is_eager && !is_reply && wants_reply,
        };
        let is_in_turn = self.inbox.partial.is_none() && (is_reply || !self.life.heard_closing);
        if !is_well_formed || !is_in_turn {
            return Err(violation("it sent a message that is malformed or out of turn"));
        }
        let eager_bytes = if is_eager { len } else { 0 };
        let cost = cost(channel, header, eager_bytes);
        if self.inbox.credit.take(channel, cost).is_err() {
            return Err(violation("it sent a message with no credit"));
        }
        let (mut bytes, size) = (Vec::new(), header.len() + eager_bytes as usize);
        if bytes.try_reserve_exact(size).is_err() {
            bail!(Internal, "there is no memory for a message of {size} bytes");
        }
        bytes.extend_from_slice(header);
        let message = Box::new(IncomingMessage { envelope, bytes, header_len: header.len(), cost });
        if eager_bytes == 0 {
            return self.on_whole_message(message);
        }
        self.inbox.partial = Some(message);
        Ok(())
    }

    pub(super) fn on_eager(&mut self, data: &[u8]) -> Result<()> {
        match &mut self.inbox.partial {
            Some(it) if it.missing() >= data.len() as u64 => it.bytes.extend_from_slice(data),
            _ => return Err(violation("it sent more data than its message has")),
        }
        match self.inbox.partial.take_if(|message| message.missing() == 0) {
            Some(message) => self.on_whole_message(message),
            None => Ok(()),
        }
    }

    #[inline]
    fn on_whole_message(&mut self, message: Box<IncomingMessage>) -> Result<()> {
        if !self.inbox.note_awaited(&message.envelope) {
            return Err(violation("it gave two messages one number"));
        }
        if message.envelope.channel.is_id() {
            self.stats.messages_received += 1;
            self.stats.message_bytes_received += message.data().map_or(0, <[u8]>::len) as u64;
        }
        match message.envelope.reply_to {
            0 => self.events.push_back(ConnectionEvent::Arrived(message)),
            _ => self.on_reply(message),
        }
        Ok(())
    }

    pub(super) fn on_withdrawn(&mut self, send: u64) {
        if let Some(partial) = self.inbox.partial.take_if(|it| it.envelope.send == send) {
            self.inbox.free(&partial);
        }
        self.inbox.requests.remove(&send);
        if let Some(Some(receive)) = self.inbox.offers.remove(&send) {
            self.fail_withdrawn_receive(receive);
        }
    }

    pub(super) fn fail_withdrawn_receive(&mut self, id: OpId) {
        self.fail_op(id, error!(Stale, "the sender withdrew the message").into());
    }

    pub(super) fn return_credit(&mut self) {
        (self.inbox.freed_total, self.inbox.peer_is_starved) = (0, false);
        for (channel, bytes) in mem::take(&mut self.inbox.freed) {
            self.inbox.credit.give_back(channel, bytes);
            self.queue_frame(Frame::Credit { channel, bytes: bytes as u32 });
        }
    }
}
