//! Calls: requests of a layer above the link, which name the caller's memory.
//!
//! Unlike a message's wait for a reply, a call cannot simply be given up. It ends when the peer
//! says that it has finished, or else with the link.

use std::sync::atomic::Ordering::SeqCst;

use super::connection::{Mail, Task, Work};
use super::message::Held;
use super::{Outcome, Plan, Reach};
use crate::base::Result;

/// Answers the calls that come on one link. It is called in order, with no lock held, and must not
/// block.
pub trait Service: Send + Sync {
    /// Takes a call.
    fn answer(&self, call: Call);

    /// The caller asks for the call with this number to end soon. Its transfers are cancelled.
    fn abandon(&self, number: u64);
}

/// A call from the peer. Dropping it gives our word that its memory will be touched no more.
pub struct Call(Held);

impl Call {
    pub(super) fn new(held: Held) -> Self {
        Self(held)
    }

    pub(crate) fn number(&self) -> u64 {
        self.0.arrival.envelope.send
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.arrival.data().unwrap_or_default()
    }

    pub(crate) fn reach(&self) -> Result<&Reach> {
        self.0.driver.reach()
    }

    /// Sends part of the answer, and with the last part our word, while the call is still held.
    pub(crate) fn respond(&self, bytes: &[u8], is_last: bool) -> Result<()> {
        self.0.was_answered.fetch_or(is_last, SeqCst);
        self.0.driver.with(|connection| {
            connection.respond(self.number(), bytes, is_last);
            Ok(())
        })
    }

    /// Moves bytes for the caller, whose deadline is the one that counts. `then` is always called,
    /// and must hold this call.
    pub(crate) fn transfer(&self, plan: Plan, then: impl FnOnce(Outcome) + Send + 'static) {
        let mut task = Task::new(Work::Transfer(plan), None, u64::MAX);
        task.call = Some(self.number());
        task.then = Some(Box::new(then));
        let mut task = Some(task);
        let refusal = self.0.driver.start(&mut task).err();
        if let Some(task) = task {
            self.0.driver.post(Mail::Finished(task.finish(refusal.map(Into::into))));
        }
    }
}
