//! Taking a connection's events to the application, in order and with no lock held.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use super::{LinkShared, Locked};
use crate::base::{MutexGuard, Result, report};
use crate::link::message::HeldMessage;
use crate::link::proto::{CompletedOp, ConnectionEvent, IncomingMessage};
use crate::link::wire::Channel;
use crate::link::{Call, Event, Message, Notice};

impl LinkShared {
    #[inline]
    pub(super) fn deliver(&self, mut state: Locked<'_>) {
        // Whoever holds `verbs` delivers once it has let go.
        if state.connection.has_events() && !state.is_delivering && !self.verbs.is_locked() {
            state.polling.was_active = true;
            state.is_delivering = true;
            while state.connection.has_events() {
                let spare = mem::take(&mut state.spare_events);
                let mut events = state.connection.poll_events(spare);
                MutexGuard::unlocked(&mut state, || {
                    events.drain(..).for_each(|it| self.dispatch(it))
                });
                state.spare_events = events;
            }
            state.is_delivering = false;
        }
        let should_be_source = state.polling.was_active && !self.is_source.load(SeqCst);
        drop(state);
        if should_be_source
            && !self.is_source.swap(true, SeqCst)
            && !self.events.add_source(self.weak())
        {
            self.is_source.store(false, SeqCst);
        }
    }

    fn dispatch(&self, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Opened(terms) => {
                report!(self.fabric.runtime.logger, Info, "{} is open", self.name());
                self.events.push((self.tag, Event::Opened(terms)));
            }
            ConnectionEvent::Arrived(message) => self.dispatch_message(self.hold(message)),
            ConnectionEvent::Completed(CompletedOp { tag, callback, mut outcome, reply }) => {
                outcome.reply = reply.map(|reply| Message::new(self.hold(reply)));
                match callback {
                    Some(callback) => callback(outcome),
                    None => self.events.push((tag, Event::Done(outcome))),
                }
            }
            ConnectionEvent::Abandoned(call) => {
                if let Some(service) = &self.options.service {
                    service.abandon(call);
                }
            }
            ConnectionEvent::Stopped { end, was_aborted } => {
                self.log_end(&end, was_aborted);
                self.close_when_collected(end);
            }
            ConnectionEvent::Closed(end) => self.events.push((self.tag, Event::Closed(end))),
        }
    }

    fn dispatch_message(&self, held: HeldMessage) {
        match (held.message.envelope.channel, &self.options.service) {
            (Channel::Id(_), _) => self.events.push((self.tag, Event::Message(Message::new(held)))),
            (Channel::Notices, _) => self.events.push((self.tag, Event::Landed(Notice(held)))),
            (Channel::Calls, Some(service)) => service.answer(Call(held)),
            (Channel::Calls, None) => drop(held),
        }
    }

    fn hold(&self, message: Box<IncomingMessage>) -> HeldMessage {
        HeldMessage { link: self.this.upgrade().expect("our caller holds it"), message }
    }

    /// The application may yet receive messages that are in the queue, and their completions must
    /// come before the last event. The queue does not keep the link, and so its device, alive.
    fn close_when_collected(&self, end: Result<()>) {
        let (link, events, tag) = (self.weak(), self.events.clone(), self.tag);
        self.events.when_collected(move || match link.upgrade() {
            Some(link) => link.with(|connection, _| connection.handle_collected()),
            None => events.push((tag, Event::Closed(end))),
        });
    }

    fn log_end(&self, end: &Result<()>, was_aborted: bool) {
        let (logger, name) = (&self.fabric.runtime.logger, self.name());
        match end {
            Ok(()) => report!(logger, Info, "{name} has closed"),
            Err(cause) if was_aborted => report!(logger, Info, "{name}: {cause}"),
            Err(cause) => logger
                .error_within(&self.fabric.failed_links, format_args!("{name} failed: {cause}")),
        }
    }

    pub(super) fn name(&self) -> String {
        match self.scope.get() {
            Some(scope) => format!("the link from {} to {}", scope.rail, scope.peer_gid),
            None => "a new link".into(),
        }
    }
}
