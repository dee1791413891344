//! The protocol of a paired link. Everything here runs under the link's lock, waits for nothing,
//! and leaves what the application must hear in `mail`.

mod credit;
mod lifetime;
mod outlet;
mod packets;
mod receiving;
mod rendezvous;
mod replies;
mod sending;
mod task;

use std::collections::VecDeque;

use lifetime::Lifetime;
pub use lifetime::{End, Remains};
use outlet::Outlet;
use packets::Packets;
pub use receiving::Arrival;
use receiving::Inbox;
use rendezvous::Bulk;
pub use rendezvous::Receiving;
pub use replies::Expects;
use sending::Outbox;
pub use sending::Sending;
use task::Tasks;
pub use task::{Finished, Task, TaskId, Then, Work};

use super::transport::{Transport, WorkId};
use super::wire::Endpoint;
use super::{Event, Failure, LinkOptions, Terms};
use crate::base::{Error, Moment, Result, error};
use crate::device::{Completion, Completions, WorkStatus};

/// Below this many posts awaiting acknowledgement, new work is posted at once. Above it, work
/// gathers until one completes, so that a burst shares its packets and its doorbells.
const PROMPT_POSTS: usize = 4;
const MOST_GATHERED: u32 = 32;

/// Something to deliver once the lock is released.
pub enum Mail {
    Event(Event),
    Arrived(Box<Arrival>),
    Finished(Finished),
    /// The peer asks for its call with this number to end.
    Abandoned(u64),
}

pub struct Connection {
    pub mail: VecDeque<Mail>,
    pub transport: Transport,
    pub terms: Terms,
    options: LinkOptions,
    tasks: Tasks,
    last_task: TaskId,
    /// No task's deadline is earlier.
    next_deadline: Moment,
    outlet: Outlet,
    packets: Packets,
    outbox: Outbox,
    inbox: Inbox,
    bulk: Bulk,
    life: Lifetime,
    /// How many things have been queued since the last flush.
    gathered: u32,
}

impl Connection {
    /// The end that `speaks_first` knows that its peer is ready. Each is open once it has heard
    /// the other, which must be by `deadline`.
    pub fn new(
        transport: Transport,
        terms: Terms,
        theirs: &Endpoint,
        options: LinkOptions,
        deadline: Moment,
        speaks_first: bool,
    ) -> Self {
        Self {
            mail: VecDeque::new(),
            terms,
            tasks: Tasks::default(),
            last_task: 0,
            next_deadline: Moment::NEVER,
            outlet: Outlet::default(),
            packets: Packets::new(speaks_first),
            outbox: Outbox::new(terms.message_window),
            inbox: Inbox::new(options.message_window),
            bulk: Bulk::default(),
            life: Lifetime::new(deadline, theirs.peer_timeout_ms),
            gathered: speaks_first.into(),
            transport,
            options,
        }
    }

    /// Whether any operation is outstanding.
    pub fn is_busy(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Whether anything is waiting to be posted.
    pub fn has_gathered(&self) -> bool {
        self.gathered > 0
    }

    /// Acts on completions, then posts whatever is waiting.
    pub fn progress(&mut self, completions: &Completions) -> Result<()> {
        let mut outcome = Ok(());
        // One queue pair's failure does not undo what the others have done.
        for completion in completions {
            outcome = outcome.and(self.complete(completion));
        }
        outcome.and_then(|()| self.flush())
    }

    /// Posts what has just been queued, unless it is better left to gather.
    pub fn flush_or_gather(&mut self) -> Result<()> {
        let may_wait = self.gathered < MOST_GATHERED && self.outlet.signals() >= PROMPT_POSTS;
        if self.gathered == 0 || may_wait { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        if self.bulk.has_work() {
            self.post_bulk()?;
        }
        if !self.outlet.transfers.is_empty() {
            self.draft_transfers();
        }
        self.say_goodbye_if_due();
        while self.has_something_to_say() && self.draft_packet()? {}
        self.gathered = 0;
        self.outlet.post(&mut self.transport)
    }

    fn complete(&mut self, done: &Completion) -> Result<()> {
        let id = WorkId::of(done.id);
        if done.status != WorkStatus::SUCCESS {
            return Err(self.blame(id, done.status));
        }
        match id {
            WorkId::Outlet(sequence) => self.retire(sequence),
            WorkId::Slot(slot) => self.read_packet(slot, done.len as usize)?,
            WorkId::BulkSend => self.bulk_sent(),
            WorkId::BulkReceive => self.bulk_received(done)?,
        }
        Ok(())
    }

    /// Gives a failed completion's status to the task that it belongs to.
    #[cold]
    fn blame(&mut self, id: WorkId, status: WorkStatus) -> Error {
        let hint = match (status, id) {
            (WorkStatus::RETRIES_EXCEEDED, _) => ": the peer is gone or cannot be reached",
            (WorkStatus::REMOTE_ACCESS, _) => {
                ": the peer has revoked the region, or never exposed it"
            }
            (WorkStatus::FLUSHED, WorkId::Slot(_)) => ": did the peer use a revoked region?",
            _ => "",
        };
        let error = error!(Wire, "work on {} ended with {status}{hint}", self.transport.rail());
        let task = match id {
            _ if status == WorkStatus::FLUSHED => None,
            WorkId::Outlet(sequence) => {
                self.retire(sequence.saturating_sub(1));
                self.outlet.task_of(sequence)
            }
            WorkId::Slot(_) => None,
            WorkId::BulkSend | WorkId::BulkReceive => self.bulk.oldest(id),
        };
        if let Some(task) = task.and_then(|id| self.tasks.get_mut(&id)) {
            task.failure = Some(Failure { error: error.clone(), work_status: status });
        }
        error
    }
}

#[cold]
fn breach(what: impl std::fmt::Display) -> Error {
    error!(Wire, "the peer broke the link protocol: {what}")
}
