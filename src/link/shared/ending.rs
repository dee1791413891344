//! The end of a link: its queue pairs stop, and only then do its operations complete.

use std::mem;
use std::sync::{Arc, Weak};

use super::LinkShared;
use crate::base::{Error, Result, bail};
use crate::device::KeepAlive;

/// Completes a link's operations when it is dropped. Each queue pair holds it, so that is when the
/// last of them has been destroyed, however many retries that takes.
struct CloseGuard(Arc<LinkShared>);

impl LinkShared {
    /// Ends the link for `reason`, unless it has ended already.
    pub(crate) fn fail(&self, reason: Error) {
        self.with(|connection, _| connection.handle_failure(reason));
    }

    /// Destroys the transport of a link that has ended, or waits for the thread that is doing so.
    pub(crate) fn dismantle(&self) {
        self.with_verbs(|| {
            if !self.state.lock().connection.has_ended() {
                return;
            }
            let _path_verbs = self.path_verbs.write();
            let mut state = self.state.lock();
            if mem::replace(&mut state.was_dismantled, true) {
                return;
            }
            let (handshake, transport) = (state.handshake.take(), state.transport.take());
            let (paths, stopping_paths) =
                (state.paths.take(), mem::take(&mut state.stopping_paths));
            let was_unreachable = state.connection.peer_was_unreachable();
            drop(state);
            let link = self.this.upgrade().expect("our caller holds it");
            let guard: KeepAlive = Arc::new(CloseGuard(link));
            for offer in handshake.into_iter().flat_map(|handshake| handshake.offers) {
                offer.dismantle(&guard);
            }
            for stopping in stopping_paths.iter().filter_map(Weak::upgrade) {
                *stopping.close_guard.lock() = Some(guard.clone());
            }
            if let Some(paths) = paths {
                if was_unreachable {
                    paths.note_unreachable();
                }
                paths.dismantle(&guard);
            }
            if let Some(transport) = transport {
                if was_unreachable {
                    transport.note_unreachable();
                }
                if let Some(cause) = transport.explain_flush() {
                    self.state.lock().connection.reword_failure(cause);
                }
                transport.dismantle(&guard);
            }
            if self.options.group.is_none() {
                self.exposures.close();
            }
        });
    }

    /// Succeeds if the link has not ended, or if its peer can no longer reach any memory.
    pub(crate) fn check_stopped_if_ended(&self) -> Result<()> {
        self.dismantle();
        let state = self.state.lock();
        if state.was_dismantled && state.connection.is_stopping() {
            bail!(
                Internal,
                "the link has ended, but the device has yet to destroy its queue pairs"
            );
        }
        Ok(())
    }
}

impl Drop for CloseGuard {
    fn drop(&mut self) {
        // The permit goes first, so that the listener has room by the time the end is reported.
        let permit = self.0.state.lock().permit.take();
        drop(permit);
        self.0.with(|connection, _| connection.handle_stopped());
    }
}
