//! What the peer has sent, while the application holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::proto::{IncomingMessage, PendingOp};
use super::shared::LinkShared;
use super::wire::{Channel, NoticeHeader};
use super::{Buffers, Direction, OpOptions, Outgoing};
use crate::base::{Result, bail};

/// Holds its sender's credit until it is dropped.
pub(super) struct HeldMessage {
    pub link: Arc<LinkShared>,
    pub message: Box<IncomingMessage>,
}

impl Drop for HeldMessage {
    fn drop(&mut self) {
        self.link.release(&self.message);
    }
}

/// A message from the peer. Dropping it discards any data that was not received, tells a sender
/// that wants a reply that none will come, and lets more messages with its id be sent.
pub struct Message {
    held: HeldMessage,
    was_received: AtomicBool,
    was_answered: AtomicBool,
}

impl Message {
    pub(super) fn new(held: HeldMessage) -> Self {
        Self { held, was_received: false.into(), was_answered: false.into() }
    }

    /// The tag of the link that it came on.
    pub(crate) fn link_tag(&self) -> u64 {
        self.held.link.tag
    }

    /// The id that its sender gave it.
    pub fn id(&self) -> u16 {
        match self.held.message.envelope.channel {
            Channel::Id(id) => id,
            Channel::Notices | Channel::Calls => unreachable!("those are not made into messages"),
        }
    }

    /// Its header.
    pub fn header(&self) -> &[u8] {
        self.held.message.header()
    }

    /// How many bytes of data it has.
    pub fn size(&self) -> u64 {
        self.held.message.envelope.len
    }

    /// Its data, if that came eagerly.
    pub fn data(&self) -> Option<&[u8]> {
        self.held.message.data()
    }

    /// Whether its sender is waiting for a reply.
    pub fn wants_reply(&self) -> bool {
        self.held.message.envelope.wants_reply
    }

    /// Starts to move its data into `buffers`. After a refusal it can be tried again.
    pub fn receive(&self, mut buffers: Buffers, options: OpOptions) -> Result<()> {
        let HeldMessage { link, message } = &self.held;
        once(&self.was_received, "received", || {
            if self.data().is_none() {
                if self.was_answered.load(SeqCst) {
                    bail!(State, "the reply has discarded the message's data; receive it first");
                }
                buffers.locate(link.scope()?)?;
            }
            link.with(|connection, now| connection.receive(now, message, buffers, options))
        })
    }

    /// Starts to send the reply that it asks for. That discards data which is still with the
    /// sender, unless its receive has been started.
    pub fn reply(&self, mut reply: Outgoing<'_>, options: OpOptions) -> Result<()> {
        let HeldMessage { link, message } = &self.held;
        link.locate(&mut reply)?;
        let op = PendingOp::send(reply, Some(message), options)?;
        once(&self.was_answered, "replied to", || link.start(op))
    }
}

/// Lets `action` succeed only once.
fn once(done: &AtomicBool, what: &str, action: impl FnOnce() -> Result<()>) -> Result<()> {
    if done.swap(true, SeqCst) {
        bail!(Double, "the message has been {what} already");
    }
    action().inspect_err(|_| done.store(false, SeqCst))
}

/// Says that a batch of the peer's writes or reads has landed. Like a message, it holds credit.
pub struct Notice(pub(super) HeldMessage);

impl Notice {
    /// What the peer gave with the batch.
    pub fn immediate(&self) -> u32 {
        self.header().immediate
    }

    /// How many bytes the peer says that the batch had.
    pub fn size(&self) -> u64 {
        self.header().len
    }

    /// Whether the peer wrote our memory or read it.
    pub fn direction(&self) -> Direction {
        self.header().direction
    }

    fn header(&self) -> NoticeHeader {
        NoticeHeader::parse(self.0.message.header()).expect("it was checked on arrival")
    }
}
