//! The end of a link: its queue pairs stop, and only then do its operations complete.

use std::mem;
use std::sync::Arc;

use super::{Driver, Phase, State};
use crate::base::{Error, Mutex, Result, bail, error};
use crate::device::KeepAlive;
use crate::link::connection::{End, Mail, Remains, Task};
use crate::link::{Event, Failure};

/// Completes a link's operations when it is dropped. Each queue pair holds it, so that is when the
/// last of them has been destroyed, however many retries that takes.
struct Farewell {
    driver: Arc<Driver>,
    end: End,
    tasks: Mutex<Vec<Task>>,
}

impl State {
    /// Says false if the link had ended already.
    pub(super) fn end(&mut self, end: End) -> bool {
        if let Phase::Ended { .. } = self.phase {
            return false;
        }
        let ended = |remains| Phase::Ended { end: end.clone(), remains, has_stopped: false };
        let remains = match mem::replace(&mut self.phase, ended(None)) {
            Phase::Starting(handshake) => Remains { transport: handshake.transport, tasks: vec![] },
            Phase::Running(connection) => connection.into_remains(end.as_ref().err()),
            Phase::Ended { .. } => Remains::default(),
        };
        self.phase = ended(Some(Box::new(remains)));
        true
    }
}

impl Driver {
    /// Ends the link for `reason`, unless it has ended already.
    pub fn abort(&self, reason: Error) {
        let mut state = self.state.lock();
        if state.end(Err(reason)) {
            self.run(Self::dismantle);
        }
    }

    /// Destroys what is left of a link that has ended, or waits for the thread that is doing so.
    pub fn dismantle(&self) {
        self.with_verbs(|| self.destroy_remains());
    }

    fn destroy_remains(&self) {
        let (end, remains) = match &mut self.state.lock().phase {
            Phase::Ended { end, remains, .. } => (end.clone(), remains.take()),
            _ => return,
        };
        let (Some(remains), Some(driver)) = (remains, self.this.upgrade()) else { return };
        let farewell: KeepAlive =
            Arc::new(Farewell { driver, end, tasks: Mutex::new(remains.tasks) });
        remains.transport.into_iter().for_each(|transport| transport.dismantle(&farewell));
        self.exposures.close();
    }

    /// Succeeds if the link has not ended, or if its peer can no longer reach any memory.
    pub fn check_stopped_if_ended(&self) -> Result<()> {
        self.dismantle();
        if let Phase::Ended { remains: None, has_stopped: false, .. } = self.state.lock().phase {
            bail!(
                Internal,
                "the link has ended, but the device has yet to destroy its queue pairs"
            );
        }
        Ok(())
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        let failure = Failure::from(match &self.end {
            Ok(()) => error!(Stale, "the link has closed"),
            Err(cause) => error!(Wire, "the link has ended: {cause}"),
        });
        let tasks = self.tasks.get_mut().drain(..);
        let mail: Vec<_> =
            tasks.map(|task| Mail::Finished(task.finish(Some(failure.clone())))).collect();
        // The seat goes first, so that whoever hears of the end can have it.
        let seat = self.driver.state.lock().seat.take();
        drop(seat);
        let mut state = self.driver.state.lock();
        if let Phase::Ended { has_stopped, .. } = &mut state.phase {
            *has_stopped = true;
        }
        state.mail.extend(mail);
        state.mail.push_back(Mail::Event(Event::Closed(self.end.clone())));
        self.driver.deliver(state);
    }
}
