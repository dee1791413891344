//! Opening, heartbeats and closing.

use super::{Connection, Mail, Task};
use crate::base::{Error, Moment, Result, bail};
use crate::link::Event;
use crate::link::transport::Transport;
use crate::link::wire::Frame;

/// So that several in a row must be lost or late before the peer gives us up.
const HEARTBEATS_FOR_EACH_TIMEOUT: u32 = 4;

/// How a link ends: gracefully, or for a reason.
pub type End = Result<()>;

pub struct Lifetime {
    is_open: bool,
    /// When the peer counts as dead, unless it is heard first.
    hear_by: Moment,
    speak_by: Moment,
    heartbeat_ms: u64,
    /// Set once either end has begun to close.
    close_by: Option<Moment>,
    said_goodbye: bool,
    heard_goodbye: bool,
}

/// What is left of a link that has ended, until its queue pairs have stopped.
#[derive(Default)]
pub struct Remains {
    pub transport: Option<Transport>,
    /// Oldest first.
    pub tasks: Vec<Task>,
}

impl Lifetime {
    pub fn new(hear_by: Moment, peer_timeout_ms: u32) -> Self {
        Self {
            is_open: false,
            hear_by,
            speak_by: Moment::NEVER,
            heartbeat_ms: (peer_timeout_ms / HEARTBEATS_FOR_EACH_TIMEOUT).into(),
            close_by: None,
            said_goodbye: false,
            heard_goodbye: false,
        }
    }

    pub fn is_closing(&self) -> bool {
        self.close_by.is_some()
    }

    pub fn note_spoken(&mut self) {
        self.speak_by = Moment::now().after(self.heartbeat_ms);
    }

    pub fn note_goodbye(&mut self) {
        self.heard_goodbye = true;
        self.close_by.get_or_insert(Moment::NEVER);
    }
}

impl Connection {
    pub fn is_open(&self) -> bool {
        self.life.is_open
    }

    pub(super) fn note_heard(&mut self) {
        self.life.hear_by = Moment::now().after(self.options.peer_timeout_ms.into());
        if !self.life.is_open {
            (self.life.is_open, self.packets.heartbeat_is_due) = (true, true);
            self.mail.push_back(Mail::Event(Event::Opened(self.terms)));
        }
    }

    /// Starts nothing new, and ends once both ends have finished, or by force at `deadline`.
    pub fn close(&mut self, deadline: Moment) {
        self.life.close_by = Some(self.life.close_by.unwrap_or(Moment::NEVER).min(deadline));
        self.gathered += 1;
    }

    pub(super) fn say_goodbye_if_due(&mut self) {
        if self.life.is_closing() && !self.life.said_goodbye && !self.is_busy() {
            self.life.said_goodbye = true;
            self.say(Frame::Goodbye);
        }
    }

    /// Whether both ends have said that they are finished, and ours still is.
    fn has_parted(&self) -> bool {
        self.life.said_goodbye && self.life.heard_goodbye && !self.is_busy()
    }

    /// Whether the link is over, given how its latest step went.
    pub fn verdict(&self, step: Result<()>) -> Option<End> {
        match step {
            // The peer may have gone before its last acknowledgement did.
            Err(_) if self.has_parted() => Some(Ok(())),
            Err(failure) => Some(Err(failure)),
            Ok(()) if !self.has_parted() => None,
            Ok(()) => (self.packets.has_said_all() && self.outlet.signals() == 0).then_some(Ok(())),
        }
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_tick(&self) -> Moment {
        let Lifetime { hear_by, speak_by, close_by, .. } = self.life;
        hear_by.min(speak_by).min(close_by.unwrap_or(Moment::NEVER)).min(self.next_deadline)
    }

    /// Does whatever is due.
    pub fn tick(&mut self, now: Moment) -> Result<()> {
        let (life, options) = (&mut self.life, &self.options);
        if now >= life.hear_by && life.is_open {
            bail!(Wire, "the peer was silent for peer_timeout_ms ({})", options.peer_timeout_ms);
        }
        if now >= life.hear_by {
            let (rail, ms) = (self.transport.rail(), options.connect_timeout_ms);
            bail!(Wire, "nothing came from the peer on {rail} within connect_timeout_ms ({ms})");
        }
        if life.close_by.is_some_and(|close_by| now >= close_by) {
            bail!(Wire, "the link did not finish its work within the time given for closing");
        }
        if now >= life.speak_by {
            life.speak_by = now.after(life.heartbeat_ms);
            self.packets.heartbeat_is_due = true;
        }
        self.expire_tasks(now)?;
        self.flush()
    }

    /// Tells the peer of any `failure` if that is easy; otherwise its heartbeats will find out.
    pub fn into_remains(mut self, failure: Option<&Error>) -> Remains {
        if failure.is_some() && self.life.is_open {
            let _ = self.blurt(Frame::Abort);
        }
        Remains { transport: Some(self.transport), tasks: self.tasks.into_oldest_first() }
    }
}
