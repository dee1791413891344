//! An outstanding operation, and the rules by which it ends exactly once.

use hashbrown::HashMap;

use super::{Arrival, Connection, Expects, Mail, Receiving, Sending};
use crate::base::{Moment, Result, bail, error};
use crate::link::{Direction, Failure, Operation, Outcome, Plan};

/// Counts from 1, and is never used again on its link.
pub type TaskId = u64;

/// Takes an outcome in place of the link's sink.
pub type Then = Box<dyn FnOnce(Outcome) + Send>;

pub enum Work {
    Transfer(Plan),
    Send(Sending),
    Receive(Receiving),
}

pub struct Task {
    /// `None` if the application cannot cancel it.
    pub tag: Option<u64>,
    pub then: Option<Then>,
    /// For the peer, once a batch of writes has landed.
    pub immediate: Option<u32>,
    /// The peer's call that it is done for.
    pub call: Option<u64>,
    pub(super) work: Work,
    operation: Operation,
    /// Once it has failed, the end of its grace.
    deadline: Moment,
    /// How many of its work requests the device has.
    pub(super) posted: u32,
    pub(super) moved: u64,
    pub(super) failure: Option<Failure>,
}

/// Boxed, since a task is too large to move about for every message.
#[derive(Default)]
pub struct Tasks(HashMap<TaskId, Box<Task>>);

impl Tasks {
    #[inline]
    pub fn get(&self, id: &TaskId) -> Option<&Task> {
        self.0.get(id).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, id: &TaskId) -> Option<&mut Task> {
        self.0.get_mut(id).map(Box::as_mut)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_oldest_first(self) -> Vec<Task> {
        let mut tasks = Vec::from_iter(self.0);
        tasks.sort_unstable_by_key(|(id, _)| *id);
        tasks.into_iter().map(|(_, task)| *task).collect()
    }
}

/// A task that has let go of its memory.
pub struct Finished {
    pub tag: u64,
    pub then: Option<Then>,
    pub outcome: Outcome,
    pub reply: Option<Box<Arrival>>,
}

impl Task {
    #[inline]
    pub fn new(work: Work, tag: Option<u64>, timeout_ms: u64) -> Box<Self> {
        let operation = match &work {
            Work::Transfer(plan) if plan.direction == Direction::Write => Operation::Write,
            Work::Transfer(_) => Operation::Read,
            Work::Send(Sending { expects: Expects::Nothing, .. }) => Operation::Send,
            Work::Send(_) => Operation::Request,
            Work::Receive(_) => Operation::Receive,
        };
        Box::new(Self {
            tag,
            then: None,
            immediate: None,
            call: None,
            work,
            operation,
            deadline: Moment::now().after(timeout_ms),
            posted: 0,
            moved: 0,
            failure: None,
        })
    }

    /// Ends it with its own failure if it has one, or else with `failure`.
    #[inline]
    pub fn finish(self, failure: Option<Failure>) -> Finished {
        let mut outcome = Outcome::new(self.operation, self.failure.or(failure), self.moved);
        outcome.immediate = self.immediate;
        let mut reply = None;
        match self.work {
            Work::Send(Sending { expects: Expects::Reply(arrival), .. }) => reply = arrival,
            Work::Send(Sending { expects: Expects::Unanswered, .. }) => {
                let unanswered = error!(Stale, "the peer let go of the message with no reply");
                outcome.failure.get_or_insert(unanswered.into());
            }
            Work::Send(Sending { expects: Expects::Response { bytes, .. }, .. }) => {
                outcome.response = bytes;
            }
            _ => {}
        }
        Finished { tag: self.tag.unwrap_or(0), then: self.then, outcome, reply }
    }

    /// Whether it has done all that was asked, once what is posted completes.
    fn has_run_its_course(&mut self) -> bool {
        match &mut self.work {
            Work::Transfer(plan) => plan.next_place().is_none() && self.immediate.is_none(),
            Work::Send(sending) => sending.has_run_its_course(),
            Work::Receive(receiving) => self.moved == receiving.len,
        }
    }

    /// Whether it finishes something that the peer began, and so may start on a closing link.
    fn is_answer(&self) -> bool {
        match &self.work {
            Work::Transfer(_) => self.call.is_some(),
            Work::Send(sending) => sending.reply_to != 0,
            Work::Receive(_) => true,
        }
    }
}

impl Connection {
    /// Says whether `task` may be started.
    pub fn check(&self, task: &Task) -> Result<()> {
        if self.life.is_closing() && !task.is_answer() {
            bail!(Stale, "the link is closing");
        }
        if task.call.is_some_and(|call| self.inbox.is_abandoned(call)) {
            bail!(Stale, "the peer has given up its request");
        }
        let most = self.options.max_operations as usize;
        if self.tasks.0.len() >= most {
            bail!(Limit, "max_operations is {most}, and that many are outstanding");
        }
        match &task.work {
            Work::Send(Sending { data, .. })
                if !data.are_on_host() && !self.transport.can_gather(data) =>
            {
                let most = self.transport.bulk_sges;
                bail!(
                    Arg,
                    "a message from a dma-buf can have at most {most} pieces, all registered"
                )
            }
            Work::Send(sending) => self.outbox.check(sending, most / 4),
            _ => Ok(()),
        }
    }

    /// Starts a task that [`Self::check`] has passed.
    pub fn start(&mut self, task: Box<Task>) {
        self.last_task += 1;
        let id = self.last_task;
        self.next_deadline = self.next_deadline.min(task.deadline);
        self.gathered += 1;
        match &self.tasks.0.entry(id).or_insert(task).work {
            Work::Transfer(_) => self.outlet.transfers.push_back(id),
            Work::Send(_) => self.queue_send(id),
            Work::Receive(_) => self.queue_receive(id),
        }
    }

    /// Cancels the tasks with this tag, and says whether there were any.
    pub fn cancel(&mut self, tag: u64) -> bool {
        self.gathered += 1;
        self.abort_all(|task| task.tag == Some(tag), &Failure::cancelled())
    }

    pub(super) fn abort_all(&mut self, which: impl Fn(&Task) -> bool, failure: &Failure) -> bool {
        let chosen = self.tasks.0.iter().filter(|(_, task)| which(task));
        let mut ids: Vec<_> = chosen.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids.iter().for_each(|&id| self.abort(id, failure.clone()));
        !ids.is_empty()
    }

    /// Posts no more of a task, and ends it when what is posted has drained.
    pub(super) fn abort(&mut self, id: TaskId, failure: Failure) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.failure.is_none()) else {
            return;
        };
        task.failure = Some(failure);
        task.deadline = Moment::now().after(self.options.grace_ms.into());
        self.next_deadline = self.next_deadline.min(task.deadline);
        match &task.work {
            Work::Transfer(_) => {}
            Work::Send(_) => self.withdraw_send(id),
            Work::Receive(_) => self.withdraw_receive(id),
        }
        self.settle(id);
    }

    /// Aborts the tasks whose time is up, and fails if one's grace is.
    pub(super) fn expire_tasks(&mut self, now: Moment) -> Result<()> {
        if now < self.next_deadline {
            return Ok(());
        }
        if self.tasks.0.values().any(|task| task.deadline <= now && task.failure.is_some()) {
            let grace = self.options.grace_ms;
            bail!(Wire, "a cancelled or late operation did not drain within grace_ms ({grace})");
        }
        self.abort_all(|task| task.deadline <= now, &Failure::timed_out());
        let earliest = self.tasks.0.values().map(|task| task.deadline).min();
        self.next_deadline = earliest.unwrap_or(Moment::NEVER);
        Ok(())
    }

    /// Notes that the device has finished one of a task's work requests.
    pub(super) fn advance(&mut self, id: TaskId, bytes: u32) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.posted -= 1;
        task.moved += u64::from(bytes);
        if task.posted == 0 {
            self.settle(id);
        }
    }

    /// Ends a task, if nothing more can touch its memory and nothing more is to be done.
    pub(super) fn settle(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.posted == 0) else { return };
        let (is_call, may_stop) = match &task.work {
            Work::Send(sending) => (sending.is_call(), sending.may_stop()),
            _ => (false, true),
        };
        if task.has_run_its_course() {
            // A cancel that came too late changed nothing. Only a call's maker can tell that.
            task.failure.take_if(|_| !is_call);
        } else if task.failure.is_none() || !may_stop {
            return;
        }
        if let Some(task) = self.tasks.0.remove(&id) {
            self.mail.push_back(Mail::Finished(task.finish(None)));
        }
    }
}
