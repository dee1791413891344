//! Who may start a session's transfer.

use subtle::ConstantTimeEq;

use super::{Session, State};
use crate::base::{Moment, Result, Status, bail};

impl<T> Session<T> {
    /// Refuses anyone but the owner.
    #[inline]
    pub(crate) fn check_owner(&self, owner: &[u8]) -> Result<()> {
        if self.owner.as_slice() != owner {
            bail!(Session, "the session belongs to another owner");
        }
        Ok(())
    }

    /// Whether [`Self::claim_ready`] would succeed.
    #[inline]
    pub(crate) fn check_ready(&self, owner: &[u8], cookie: u32, now: Moment) -> Result<()> {
        self.check_owner(owner)?;
        if matches!(self.last_state, State::Transferring | State::Completing) {
            bail!(State, "the session has had its READY already");
        }
        if !self.published || self.last_state == State::Publishing {
            bail!(State, "READY came before the session's PREPARE was finished");
        }
        self.require(State::Prepared)?;
        self.check_deadline(now)?;
        if !self.has_cookie(cookie) {
            bail!(Session, "READY's cookie is not the one that PREPARE gave");
        }
        Ok(())
    }

    /// Checks a READY and begins transferring. It takes no I/O reference. A READY whose only
    /// fault is being late also sends the session to Reaping.
    #[inline]
    pub fn claim_ready(
        &mut self,
        owner: &[u8],
        cookie: u32,
        now: Moment,
        execute_ms: u64,
    ) -> Result<()> {
        match self.check_ready(owner, cookie, now) {
            Err(refusal) if refusal.status != Status::Stale || !self.has_cookie(cookie) => {
                Err(refusal)
            }
            _ => self.begin_transferring(now, execute_ms),
        }
    }

    /// [`Self::claim_ready`], and an I/O reference for the caller.
    pub fn claim_ready_and_io(
        &mut self,
        owner: &[u8],
        cookie: u32,
        now: Moment,
        execute_ms: u64,
    ) -> Result<()> {
        self.claim_ready(owner, cookie, now, execute_ms)?;
        self.acquire_io()
    }

    #[inline]
    fn has_cookie(&self, cookie: u32) -> bool {
        self.cookie.ct_eq(&cookie).into()
    }
}
