//! Opening, heartbeats and closing.
//!
//! A graceful close has two steps at each end. *Closing* follows the last message that the end
//! began by itself, but it may still receive and reply. *Goodbye* needs the peer's closing, so that
//! nothing new can come, and nothing outstanding or owed. So an end that hears goodbye knows that
//! neither end has lost anything.

use super::admission::Outbox;
use super::packets::room;
use super::{Connection, ConnectionEvent, Pairing, violation};
use crate::base::{Error, Moment, Result, Status, bail, error};
use crate::link::LinkOptions;
use crate::link::wire::Frame;

/// So that several in a row must be lost or late before the peer gives us up.
const HEARTBEATS_IN_A_TIMEOUT: u32 = 4;

enum Phase {
    /// The queue pairs are not paired.
    Connecting,
    /// They are, and the peer has not been heard.
    Paired,
    Open,
    /// It has ended, and the queue pairs may still touch memory.
    Stopping(Result<()>),
    /// They are gone, and the application has yet to catch up with the events.
    Stopped(Result<()>),
    /// It has. The last event follows those that are reserved.
    Closed(Result<()>),
}

pub(crate) struct Lifetime {
    phase: Phase,
    /// Ends the link once the completions that came with it have been handled.
    failure: Option<Error>,
    was_aborted: bool,
    heard_abort: bool,
    /// The failure is that the peer did not answer.
    is_unreachable: bool,
    pub abort_is_due: bool,
    reserved_events: usize,
    connect_timeout_ms: u32,
    peer_timeout_ms: u32,
    /// When the peer counts as dead, unless it is heard first.
    hear_by: Moment,
    send_by: Moment,
    /// A timeout that only measures our own pauses: the peer is not blamed for its lateness.
    check_at: Moment,
    /// Set once either end has begun to close.
    close_by: Option<Moment>,
    sent_closing: bool,
    pub heard_closing: bool,
    /// Of the packet that has our goodbye.
    pub goodbye_sequence: Option<u64>,
    heard_goodbye: bool,
}

impl Lifetime {
    pub(super) fn new(now: Moment, options: &LinkOptions) -> Self {
        Self {
            phase: Phase::Connecting,
            failure: None,
            was_aborted: false,
            heard_abort: false,
            is_unreachable: false,
            abort_is_due: false,
            reserved_events: 0,
            connect_timeout_ms: options.connect_timeout_ms,
            peer_timeout_ms: options.peer_timeout_ms,
            hear_by: now.after(options.connect_timeout_ms.into()),
            send_by: Moment::NEVER,
            check_at: Moment::NEVER,
            close_by: None,
            sent_closing: false,
            heard_closing: false,
            goodbye_sequence: None,
            heard_goodbye: false,
        }
    }

    /// A silence starts only when the peer's next heartbeat was due.
    fn silence_limit_ms(&self) -> u64 {
        u64::from(self.peer_timeout_ms) + heartbeat_ms(self.peer_timeout_ms)
    }

    fn silence_error(&self, port: &str) -> Error {
        let (connect_ms, peer_ms) = (self.connect_timeout_ms, self.peer_timeout_ms);
        match self.phase {
            Phase::Connecting => {
                error!(Wire, "the link was not answered within connect_timeout_ms ({connect_ms})")
            }
            Phase::Paired => error!(
                Wire,
                "nothing came from the peer on {port} within connect_timeout_ms ({connect_ms})"
            ),
            _ => error!(Wire, "the peer was silent for peer_timeout_ms ({peer_ms})"),
        }
    }
}

fn heartbeat_ms(timeout_ms: u32) -> u64 {
    (timeout_ms / HEARTBEATS_IN_A_TIMEOUT).into()
}

/// The calls of the connection's owner.
impl Connection {
    /// The queue pairs are paired, with a receive posted on every slot.
    pub fn handle_paired(&mut self, pairing: Pairing) {
        if let Phase::Connecting = self.life.phase {
            self.life.phase = Phase::Paired;
            self.outbox = Outbox::new(pairing.terms.message_window);
            self.packets.heartbeat_is_due = pairing.sends_first;
            self.pairing = pairing;
            self.stats.paths_open = 1;
        }
    }

    /// The peer has been heard by other means than a packet, which may be behind its writes.
    pub(crate) fn handle_sign_of_life(&mut self, now: Moment) {
        if let Phase::Open = self.life.phase {
            self.set_time(now);
            self.note_heard();
        }
    }

    /// When [`Self::handle_timeout`] next has something to do.
    #[inline]
    pub fn poll_timeout(&self) -> Moment {
        if self.has_ended() {
            return Moment::NEVER;
        }
        let Lifetime { hear_by, send_by, check_at, close_by, .. } = self.life;
        let own = hear_by.min(send_by).min(check_at).min(close_by.unwrap_or(Moment::NEVER));
        own.min(self.ops.next_deadline()).min(self.outbox.stall_at)
    }

    /// Does whatever is due. Hand over the completions that are waiting first.
    pub fn handle_timeout(&mut self, now: Moment) {
        if self.has_ended() {
            return;
        }
        self.set_time(now);
        let (now, life) = (self.now, &mut self.life);
        if let Phase::Open = life.phase {
            let own_pause = now.since(life.check_at);
            life.hear_by = life.hear_by.after(own_pause).min(now.after(life.silence_limit_ms()));
            life.check_at = now.after(heartbeat_ms(life.peer_timeout_ms));
        }
        if now >= life.hear_by {
            let error = life.silence_error(&self.pairing.port_name);
            return self.handle_unreachable(error);
        }
        if life.close_by.is_some_and(|close_by| now >= close_by) {
            let error = error!(Wire, "the link did not finish within the time given for closing");
            return self.handle_failure(error);
        }
        if now >= life.send_by {
            life.send_by = Moment::NEVER;
            self.packets.heartbeat_is_due = true;
        }
        if now >= self.outbox.stall_at {
            self.on_stall();
        }
        self.expire_ops();
    }

    /// A verb or the handshake has failed. Only the first failure counts.
    #[cold]
    pub(crate) fn handle_failure(&mut self, error: Error) {
        self.life.failure.get_or_insert(error);
    }

    /// Whether a failure has come already, so that no other will count.
    pub fn has_failed(&self) -> bool {
        self.life.failure.is_some() || self.has_ended()
    }

    /// Replaces the reason of a link that is stopping because it failed.
    pub(crate) fn reword_failure(&mut self, fuller: Error) {
        if let Phase::Stopping(Err(reason)) = &mut self.life.phase {
            *reason = fuller;
        }
    }

    /// Whether it is stopping because the peer did not answer.
    pub(crate) fn peer_was_unreachable(&self) -> bool {
        self.life.is_unreachable && matches!(self.life.phase, Phase::Stopping(Err(_)))
    }

    /// True once, when the link ends. Then post what [`Self::poll_transmit`] still gives, destroy
    /// the queue pairs, and call [`Self::handle_stopped`].
    #[inline]
    pub fn poll_ended(&mut self) -> bool {
        let is_over = self.life.failure.is_some() || self.is_finished();
        if !is_over || self.has_ended() {
            return false;
        }
        // The peer may have gone before its last acknowledgement did.
        let lost_nothing = self.life.heard_goodbye && !self.is_busy() && !self.life.was_aborted;
        let failure = self.life.failure.take().filter(|_| !lost_nothing);
        self.life.abort_is_due = failure.is_some() && matches!(self.life.phase, Phase::Open);
        self.life.phase = Phase::Stopping(failure.map_or(Ok(()), Err));
        true
    }

    /// The queue pairs are gone, so every operation completes.
    pub fn handle_stopped(&mut self) {
        let Phase::Stopping(end) = &self.life.phase else { return };
        let end = end.clone();
        (self.life.phase, self.life.abort_is_due) = (Phase::Stopped(end.clone()), false);
        for id in self.ops.oldest_first() {
            if let Some(op) = self.ops.live(id) {
                op.failure = Some(ended(&end).with_status(Status::Wire).into());
            }
            self.complete(id);
        }
        let was_aborted = self.life.was_aborted || self.life.heard_abort;
        self.events.push_back(ConnectionEvent::Stopped { end, was_aborted });
    }

    /// The application has acted on every event before [`ConnectionEvent::Stopped`].
    pub fn handle_collected(&mut self) {
        if let Phase::Stopped(end) = &self.life.phase {
            self.life.phase = Phase::Closed(end.clone());
            self.send_last_event_if_due();
        }
    }

    /// Holds back the last event until [`Self::unreserve_event`], so that the caller can deliver
    /// one of its own first. It fails if it is too late for that.
    pub fn reserve_event(&mut self) -> Result<()> {
        self.check_not_closed()?;
        self.life.reserved_events += 1;
        Ok(())
    }

    /// Undoes [`Self::reserve_event`].
    pub fn unreserve_event(&mut self) {
        self.life.reserved_events -= 1;
        self.send_last_event_if_due();
    }

    /// Whether its queue pairs are paired, and it has not ended.
    #[inline]
    pub fn is_paired(&self) -> bool {
        matches!(self.life.phase, Phase::Paired | Phase::Open)
    }

    /// Whether [`Self::poll_ended`] has said so.
    #[inline]
    pub fn has_ended(&self) -> bool {
        !matches!(self.life.phase, Phase::Connecting | Phase::Paired | Phase::Open)
    }

    /// Whether it has ended, and awaits [`Self::handle_stopped`].
    pub(crate) fn is_stopping(&self) -> bool {
        matches!(self.life.phase, Phase::Stopping(_))
    }
}

/// The application's calls.
impl Connection {
    /// Fails unless it has opened and has not ended.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match &self.life.phase {
            Phase::Open => Ok(()),
            Phase::Connecting | Phase::Paired => bail!(State, "the link is not open yet"),
            Phase::Stopping(end) | Phase::Stopped(end) | Phase::Closed(end) => Err(ended(end)),
        }
    }

    /// Starts nothing new, and ends once both ends have finished, or by force after `timeout_ms`.
    pub fn close(&mut self, now: Moment, timeout_ms: u64) -> Result<()> {
        self.check_open()?;
        let close_by = self.life.close_by.unwrap_or(Moment::NEVER);
        self.life.close_by = Some(close_by.min(now.after(timeout_ms)));
        Ok(())
    }

    /// Ends the link at once, unless it has ended already.
    pub fn abort(&mut self) {
        if !self.has_ended() {
            self.life.was_aborted = true;
            self.handle_failure(error!(Stale, "the link was aborted at this end"));
        }
    }
}

impl Connection {
    #[inline]
    pub(super) fn check_may_start(&self, is_answer: bool) -> Result<()> {
        self.check_open()?;
        if self.life.close_by.is_some() && (!is_answer || self.life.goodbye_sequence.is_some()) {
            bail!(Stale, "the link is closing");
        }
        Ok(())
    }

    pub(super) fn check_not_closed(&self) -> Result<()> {
        match &self.life.phase {
            Phase::Closed(end) => Err(ended(end)),
            _ => Ok(()),
        }
    }

    /// After both goodbyes the peer may be gone.
    #[inline]
    pub(super) fn may_transmit(&self) -> bool {
        let life = &self.life;
        let both_said_goodbye = life.heard_goodbye && life.goodbye_sequence.is_some();
        self.is_paired() && life.failure.is_none() && !both_said_goodbye
    }

    #[inline]
    pub(super) fn note_heard(&mut self) {
        let life = &mut self.life;
        life.hear_by = self.now.after(life.silence_limit_ms());
        if let Phase::Paired = life.phase {
            life.phase = Phase::Open;
            life.check_at = self.now.after(heartbeat_ms(life.peer_timeout_ms));
            self.packets.heartbeat_is_due = true;
            self.events.push_back(ConnectionEvent::Opened(self.pairing.terms));
        }
    }

    #[inline]
    pub(super) fn note_packet_sent(&mut self) {
        self.packets.heartbeat_is_due = false;
        self.life.send_by = self.now.after(heartbeat_ms(self.pairing.peer_timeout_ms));
    }

    /// The step of a graceful close that is due.
    #[inline]
    pub(super) fn closing_frame(&self) -> Option<Frame<'static>> {
        let life = &self.life;
        life.close_by?;
        if !life.sent_closing {
            let has_sent_all = self.ops.are_all_answers() && self.outbox.tells.is_empty();
            return has_sent_all.then_some(Frame::Closing);
        }
        let is_idle = !self.is_busy() && !self.inbox.owes_answers();
        (is_idle && life.heard_closing && life.goodbye_sequence.is_none()).then_some(Frame::Goodbye)
    }

    /// Call it when every control frame has gone.
    #[inline]
    pub(super) fn write_closing_frame(&mut self, packet: &mut Vec<u8>) {
        while let Some(frame) = self.closing_frame().filter(|_| room(packet) > 0) {
            frame.encode(packet);
            match frame {
                Frame::Closing => self.life.sent_closing = true,
                _ => self.life.goodbye_sequence = Some(self.send_queue.next_sequence()),
            }
        }
    }

    pub(super) fn handle_unreachable(&mut self, error: Error) {
        self.life.is_unreachable |= !self.has_failed();
        self.handle_failure(error);
    }

    pub(super) fn on_abort(&mut self) -> Result<()> {
        self.life.heard_abort = self.life.failure.is_none();
        bail!(Wire, "the peer ended the link")
    }

    pub(super) fn on_closing(&mut self) {
        self.life.heard_closing = true;
        self.life.close_by.get_or_insert(Moment::NEVER);
    }

    pub(super) fn on_goodbye(&mut self) -> Result<()> {
        if !self.life.sent_closing || !self.life.heard_closing {
            return Err(violation("it said goodbye before both ends were closing"));
        }
        self.life.heard_goodbye = true;
        Ok(())
    }

    #[inline]
    fn is_finished(&self) -> bool {
        let goodbye = self.life.goodbye_sequence;
        self.life.heard_goodbye && goodbye.is_some_and(|it| self.send_queue.has_completed(it))
    }

    fn send_last_event_if_due(&mut self) {
        if let (Phase::Closed(end), 0) = (&self.life.phase, self.life.reserved_events) {
            self.events.push_back(ConnectionEvent::Closed(end.clone()));
        }
    }
}

#[cold]
fn ended(end: &Result<()>) -> Error {
    match end {
        Ok(()) => error!(Stale, "the link has closed"),
        Err(cause) => error!(Stale, "the link has ended: {cause}"),
    }
}
