//! The results of started calls while they wait in a queue. The gateway cannot give back what it
//! has not seen, so a result that it never collects lets go by itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use super::ServerShared;
use crate::base::{Result, SessionId, bail};

/// Won by whichever comes first: the gateway collecting a result, or the server taking it back.
#[derive(Clone, Default)]
pub(crate) struct CollectRace(Arc<AtomicBool>);

impl CollectRace {
    pub(crate) fn win(&self) -> bool {
        !self.0.swap(true, SeqCst)
    }
}

/// Dropping it before [`Self::collect`] cancels the session and returns READY's pin.
pub struct Uncollected {
    server: Weak<ServerShared>,
    id: SessionId,
    race: CollectRace,
}

impl Uncollected {
    pub(super) fn new(server: &Arc<ServerShared>, id: SessionId, race: CollectRace) -> Self {
        Self { server: Arc::downgrade(server), id, race }
    }

    /// Makes the session the gateway's to finish, unless the server has shut down meanwhile.
    pub fn collect(self) -> Result<()> {
        let is_open = self.server.upgrade().is_some_and(|server| !server.closing.load(SeqCst));
        if !(is_open && self.race.win()) {
            bail!(Stale, "the server was destroyed before this result was collected");
        }
        Ok(())
    }
}

impl Drop for Uncollected {
    fn drop(&mut self) {
        if self.race.win()
            && let Some(server) = self.server.upgrade()
        {
            server.call().abandon(self.id);
        }
    }
}
