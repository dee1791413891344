//! What the peer has sent, while the application holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::connection::{Arrival, Finished, Mail, Receiving, Sending, Task, Work};
use super::driver::Driver;
use super::wire::{Channel, Reader};
use super::{Buffers, Operation, Outcome, Outgoing, Ticket};
use crate::base::{Result, bail};

/// Holds its sender's credit until it is dropped.
pub(super) struct Held {
    pub driver: Arc<Driver>,
    pub arrival: Box<Arrival>,
    was_received: AtomicBool,
    pub was_answered: AtomicBool,
}

impl Held {
    pub fn new(driver: Arc<Driver>, arrival: Box<Arrival>) -> Self {
        Self { driver, arrival, was_received: false.into(), was_answered: false.into() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (was_received, was_answered) =
            (*self.was_received.get_mut(), *self.was_answered.get_mut());
        // It fails only if the link has ended, when there is nobody to tell.
        let _ = self.driver.with(|connection| {
            connection.let_go(&self.arrival, was_received, was_answered);
            Ok(())
        });
    }
}

/// A message from the peer. Dropping it discards any data that was not received, tells a sender
/// that wants a reply that none will come, and lets more messages with its id be sent.
pub struct Message(Held);

impl Message {
    pub(super) fn new(held: Held) -> Self {
        Self(held)
    }

    /// The tag of the link that it came on.
    pub fn link_tag(&self) -> u64 {
        self.0.driver.tag
    }

    /// The id that its sender gave it.
    pub fn id(&self) -> u16 {
        match self.0.arrival.envelope.channel {
            Channel::Id(id) => id,
            Channel::Notices | Channel::Calls => unreachable!("those are not made into messages"),
        }
    }

    /// Its header.
    pub fn header(&self) -> &[u8] {
        self.0.arrival.header()
    }

    /// How many bytes of data it has.
    pub fn size(&self) -> u64 {
        self.0.arrival.envelope.len
    }

    /// Its data, if that came eagerly.
    pub fn data(&self) -> Option<&[u8]> {
        self.0.arrival.data()
    }

    /// Whether its sender is waiting for a reply.
    pub fn wants_reply(&self) -> bool {
        self.0.arrival.envelope.wants_reply
    }

    /// Starts to move its data into `buffers`. After a refusal it can be tried again.
    pub fn receive(&self, mut buffers: Buffers, ticket: Ticket) -> Result<()> {
        let (Held { driver, arrival, .. }, Ticket { tag, timeout_ms }) = (&self.0, ticket);
        buffers.check_room(self.size())?;
        once(&self.0.was_received, "received", || {
            let Some(data) = self.data() else {
                let receiving = Receiving::new(&arrival.envelope, buffers, driver.reach()?)?;
                let task = Task::new(Work::Receive(receiving), Some(tag), timeout_ms);
                return driver.start(&mut Some(task));
            };
            buffers.fill(data)?;
            drop(buffers);
            let outcome = Outcome::new(Operation::Receive, None, self.size());
            driver.post(Mail::Finished(Finished { tag, then: None, outcome, reply: None }));
            Ok(())
        })
    }

    /// Starts to send the reply that it asks for.
    pub fn reply(&self, reply: Outgoing<'_>, ticket: Ticket) -> Result<()> {
        if !self.wants_reply() {
            bail!(State, "the message does not ask for a reply");
        }
        let mut sending = Sending::new(reply)?;
        sending.reply_to = self.0.arrival.envelope.send;
        let task = Task::new(Work::Send(sending), Some(ticket.tag), ticket.timeout_ms);
        once(&self.0.was_answered, "replied to", || self.0.driver.start(&mut Some(task)))
    }
}

/// Lets `action` succeed only once.
fn once(done: &AtomicBool, what: &str, action: impl FnOnce() -> Result<()>) -> Result<()> {
    if done.swap(true, SeqCst) {
        bail!(Double, "the message has been {what} already");
    }
    action().inspect_err(|_| done.store(false, SeqCst))
}

/// Word that a batch of the peer's writes has landed. Like a message, it holds credit.
pub struct Notice(Held);

impl Notice {
    pub(super) const BYTES: usize = 12;

    pub(super) fn new(held: Held) -> Self {
        Self(held)
    }

    pub(super) fn encode(immediate: u32, len: u64) -> [u8; Self::BYTES] {
        let mut header = [0; Self::BYTES];
        header[..4].copy_from_slice(&immediate.to_le_bytes());
        header[4..].copy_from_slice(&len.to_le_bytes());
        header
    }

    /// What the writer gave with the batch.
    pub fn immediate(&self) -> u32 {
        Reader::new(self.0.arrival.header(), "notice").u32().unwrap_or(0)
    }

    /// How many bytes the writer says that the batch had.
    pub fn size(&self) -> u64 {
        Reader::new(&self.0.arrival.header()[4..], "notice").u64().unwrap_or(0)
    }
}
