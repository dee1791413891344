//! Calls: requests of a layer above the link, which name the caller's memory.

use super::message::HeldMessage;
use super::shared::EventReservation;
use super::{Outcome, Plan, PlanScope};
use crate::base::Result;

/// Answers the calls that come on one link. It is called in order, with no lock held, and must not
/// block.
pub trait Service: Send + Sync {
    /// Takes a call.
    fn answer(&self, call: Call);

    /// The caller asks for the call with this number to end soon. Its transfers are cancelled.
    fn abandon(&self, number: u64);
}

/// A call from the peer. Dropping it sends Finished, which tells the peer that its memory is free.
pub struct Call(pub(super) HeldMessage);

impl Call {
    pub(crate) fn number(&self) -> u64 {
        self.0.message.envelope.send
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.message.data().unwrap_or_default()
    }

    /// The credit that it holds, which is the memory that serving it may take.
    pub(crate) fn cost(&self) -> u64 {
        self.0.message.cost()
    }

    pub(crate) fn scope(&self) -> Result<&PlanScope> {
        self.0.link.scope()
    }

    /// Keeps the link's last event behind whatever is delivered while the result is held.
    pub(crate) fn reserve_event(&self) -> Result<EventReservation<'_>> {
        self.0.link.reserve_event()
    }

    /// Sends part of the answer, and with the last part Finished.
    pub(crate) fn respond(&self, bytes: &[u8], is_last: bool) -> Result<()> {
        self.0.link.with(|connection, _| connection.respond(self.number(), bytes, is_last))
    }

    /// Moves bytes for the caller, with no deadline but the caller's. `then` is always called,
    /// and must hold this call.
    pub(crate) fn transfer(
        &self,
        _reserved: &EventReservation<'_>,
        plan: Plan,
        then: impl FnOnce(Outcome) + Send + 'static,
    ) {
        let (call, then) = (self.number(), Box::new(then));
        self.0.link.with(|connection, now| connection.transfer_for_call(now, call, plan, then));
    }
}
