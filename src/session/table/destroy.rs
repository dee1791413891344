//! Removing a session whose QP and CQ the table's user destroys. It stays for as long as either
//! exists, since until then the NIC can reach its buffer.

use super::{Table, no_session};
use crate::base::{Result, SessionId, bail};
use crate::session::Session;

/// A payload that refers to a QP and a CQ.
pub trait HoldsQueues {
    /// Whether it still refers to either.
    fn has_queues(&self) -> bool;
    /// Drops the reference to the QP, and to whatever is released with it.
    fn forget_qp(&mut self);
    /// Drops the reference to the CQ.
    fn forget_cq(&mut self);
}

impl<T: HoldsQueues> Table<T> {
    /// Ends a claimed destroy. The session is erased if it has no queue left, and is otherwise
    /// poisoned, to be claimed again. Returns whether it was erased.
    pub fn commit_destroy(&self, id: SessionId, qp_gone: bool, cq_gone: bool) -> Result<bool> {
        self.erase_if(id, |session| {
            session.commit_destroy()?;
            if qp_gone {
                session.payload.forget_qp();
            }
            if cq_gone {
                session.payload.forget_cq();
            }
            Ok(!session.payload.has_queues())
        })
    }

    /// Erases a session in any state, unless it has a queue.
    pub fn erase(&self, id: SessionId) -> Result<()> {
        self.erase_if(id, |session| {
            if session.payload.has_queues() {
                bail!(State, "the session still has a QP or a CQ; claim and commit its destroy");
            }
            Ok(true)
        })?;
        Ok(())
    }

    #[inline(always)]
    fn erase_if(
        &self,
        id: SessionId,
        decide: impl FnOnce(&mut Session<T>) -> Result<bool>,
    ) -> Result<bool> {
        let outcome = self.remove_if(id, |session| {
            let decision = decide(session);
            let erase = matches!(decision, Ok(true));
            (decision, erase)
        });
        let (decision, _erased) = outcome.ok_or_else(|| no_session(id))?;
        decision
    }
}
