//! The peer's messages: gathering them, holding them within our window, and letting them go.

use std::mem;

use hashbrown::HashMap;

use super::credit::{Ledger, cost};
use super::{Connection, Mail, breach};
use crate::base::{Result, bail, error};
use crate::link::Notice;
use crate::link::wire::{Channel, Envelope, Frame, Manner};

/// Credit goes back unasked once a quarter of the window has gathered, or this much.
const MOST_CREDIT_WITHHELD: u64 = 1 << 20;

/// A message that has come, with any eager data.
pub struct Arrival {
    pub envelope: Envelope,
    /// The header, then the data.
    bytes: Vec<u8>,
    header_len: usize,
}

pub struct Inbox {
    ledger: Ledger,
    /// The eager message whose data is coming.
    partial: Option<Box<Arrival>>,
    /// Let go of, but still in the ledger until the peer is told.
    freed: HashMap<Channel, u64>,
    freed_in_all: u64,
    pub peer_is_starved: bool,
    /// The peer's calls that are being answered, and whether each is abandoned.
    calls: HashMap<u64, bool>,
}

impl Arrival {
    pub fn header(&self) -> &[u8] {
        &self.bytes[..self.header_len]
    }

    /// `None` if it is still with the sender.
    pub fn data(&self) -> Option<&[u8]> {
        (self.envelope.manner == Manner::Eager).then(|| &self.bytes[self.header_len..])
    }

    fn missing(&self) -> u64 {
        self.data().map_or(0, |data| self.envelope.len - data.len() as u64)
    }
}

impl Inbox {
    pub fn new(window: u32) -> Self {
        let (ledger, (freed, calls)) = (Ledger::new(window), Default::default());
        Self { ledger, partial: None, freed, freed_in_all: 0, peer_is_starved: false, calls }
    }

    pub fn is_abandoned(&self, call: u64) -> bool {
        self.calls.get(&call) == Some(&true)
    }

    pub fn credit_is_due(&self) -> bool {
        let at_once = MOST_CREDIT_WITHHELD.min(self.ledger.window(Channel::Id(0)) / 4);
        self.freed_in_all >= if self.peer_is_starved { 1 } else { at_once }
    }
}

impl Connection {
    pub(super) fn on_message(&mut self, envelope: Envelope, header: &[u8]) -> Result<()> {
        let Envelope { channel, manner, len, .. } = envelope;
        let is_plain = manner == Manner::Eager && envelope.reply_to == 0;
        let is_well_formed = match channel {
            Channel::Id(_) => manner == Manner::Eager || len > 0,
            Channel::Notices => is_plain && header.len() == Notice::BYTES,
            Channel::Calls => is_plain && self.inbox.calls.insert(envelope.send, false).is_none(),
        };
        if !is_well_formed || self.inbox.partial.is_some() {
            return Err(breach("it sent a message that is malformed or out of turn"));
        }
        let size =
            (if manner == Manner::Eager { len } else { 0 }).saturating_add(header.len() as _);
        if !self.inbox.ledger.take(channel, cost(size)) {
            return Err(breach("it sent a message with no credit"));
        }
        let mut bytes = Vec::new();
        if bytes.try_reserve_exact(size as usize).is_err() {
            bail!(Internal, "there is no memory for a message of {size} bytes");
        }
        bytes.extend_from_slice(header);
        self.inbox.partial = Some(Box::new(Arrival { envelope, bytes, header_len: header.len() }));
        if size == header.len() as u64 { self.on_eager(&[]) } else { Ok(()) }
    }

    pub(super) fn on_eager(&mut self, data: &[u8]) -> Result<()> {
        match &mut self.inbox.partial {
            Some(it) if it.missing() >= data.len() as u64 => it.bytes.extend_from_slice(data),
            _ => return Err(breach("it sent more data than its message has")),
        }
        let Some(arrival) = self.inbox.partial.take_if(|it| it.missing() == 0) else {
            return Ok(());
        };
        if arrival.envelope.reply_to == 0 {
            self.mail.push_back(Mail::Arrived(arrival));
        } else if let Some(too_late) = self.on_reply(arrival) {
            self.let_go(&too_late, false, false);
        }
        Ok(())
    }

    pub(super) fn on_abandon(&mut self, call: u64) {
        if self.inbox.calls.get_mut(&call).is_some_and(|abandoned| !mem::replace(abandoned, true)) {
            self.mail.push_back(Mail::Abandoned(call));
            let failure = error!(Stale, "the peer has given up its request").into();
            self.abort_all(|task| task.call == Some(call), &failure);
        }
    }

    /// Frees a message's credit, and tells its sender of whatever will now never happen.
    pub fn let_go(&mut self, arrival: &Arrival, was_received: bool, was_answered: bool) {
        let Envelope { channel, manner, wants_reply, send, .. } = arrival.envelope;
        if manner != Manner::Eager && !was_received {
            self.say(Frame::Discard { send });
        }
        if wants_reply && !was_answered {
            self.say(Frame::Finished { send });
        }
        let (inbox, cost) = (&mut self.inbox, cost(arrival.bytes.len() as u64));
        if channel == Channel::Calls {
            inbox.calls.remove(&send);
        }
        *inbox.freed.entry(channel).or_default() += cost;
        inbox.freed_in_all += cost;
        self.gathered += u32::from(inbox.credit_is_due());
    }

    pub(super) fn return_credit(&mut self) {
        (self.inbox.freed_in_all, self.inbox.peer_is_starved) = (0, false);
        for (channel, bytes) in mem::take(&mut self.inbox.freed) {
            self.inbox.ledger.give_back(channel, bytes);
            self.say(Frame::Credit { channel, bytes: bytes as u32 });
        }
    }
}
