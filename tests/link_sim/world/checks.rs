//! The promises, checked after every step and at the end.

use rcgate::base::{Error, Status};
use rcgate::link::proto::{CompletedOp, ConnectionEvent, IncomingMessage};
use rcgate::link::wire::{Channel, NoticeHeader};
use rcgate::link::{Direction, Mode, Operation, Outcome};

use super::{Held, IDS, Kind, PEER_TIMEOUT_MS, Record, Summary, WINDOW, World};
use crate::memory::pattern;

/// Four windows, and what each id that holds nothing may add.
const MAX_MESSAGE_BYTES: u64 = 4 * WINDOW as u64 + 1280 * IDS as u64;

impl World {
    pub(super) fn check_step(&mut self) {
        for side in 0..2 {
            if self.apps[side].has_stopped && !self.net.choices.one_in(2) {
                self.net.hosts[side].connection.handle_collected();
            }
            for event in self.net.hosts[side].connection.poll_events(Default::default()) {
                assert!(self.apps[side].end.is_none(), "an event came after the last");
                self.on_event(side, event);
            }
            let stats = self.net.hosts[side].connection.stats();
            assert!(stats.held_bytes <= MAX_MESSAGE_BYTES + (8 << 20), "{stats:?}");
            assert!(stats.queued_bytes <= MAX_MESSAGE_BYTES + (64 << 10), "{stats:?}");
        }
    }

    fn on_event(&mut self, side: usize, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Opened(_) | ConnectionEvent::Abandoned(_) => {}
            ConnectionEvent::Arrived(message) => self.on_arrived(side, message),
            ConnectionEvent::Completed(CompletedOp { tag, callback: None, outcome, reply }) => {
                let is_answered = outcome.operation == Operation::Request
                    && outcome.failure.is_none()
                    && self.records[tag as usize].kind == Kind::Send;
                assert_eq!(reply.is_some(), is_answered, "{tag} has no reply, or one too many");
                self.on_completed(side, tag as usize, outcome);
                reply.into_iter().for_each(|reply| self.on_arrived(side, reply));
            }
            ConnectionEvent::Completed(CompletedOp { callback: Some(call), outcome, .. }) => {
                call(outcome);
                let served = self.outcomes.lock().pop();
                if let Some((index, outcome)) = served {
                    self.on_completed(side, index, outcome);
                }
            }
            ConnectionEvent::Stopped { .. } => self.apps[side].has_stopped = true,
            ConnectionEvent::Closed(end) => {
                let mut ours = self.records.iter().filter(|record| record.side == side);
                assert!(ours.all(|record| record.result.is_some()), "the end came too soon");
                self.apps[side].end = Some(end);
            }
        }
    }

    fn on_arrived(&mut self, side: usize, message: Box<IncomingMessage>) {
        let record = (!self.net.was_tampered_with).then(|| self.check_arrival(side, &message));
        let held = &mut self.apps[side].held;
        held.push(Held {
            message,
            record,
            was_received: false,
            was_answered: false,
            serving: None,
        });
        let messages = held.iter().map(|it| &it.message).filter(|it| it.envelope.channel.is_id());
        let bytes = messages.map(|it| 256 + it.header().len() + it.data().map_or(0, <[u8]>::len));
        // A forged message may have an id of its own.
        let forged = if self.net.was_tampered_with { 1280 * 100 } else { 0 };
        assert!(bytes.sum::<usize>() as u64 <= MAX_MESSAGE_BYTES + forged, "too much is held");
    }

    /// Gives its sender's record.
    fn check_arrival(&mut self, side: usize, message: &IncomingMessage) -> usize {
        let (envelope, data) = (message.envelope, message.data());
        let named_in = if envelope.channel == Channel::Calls { data } else { None };
        let index = named_in.unwrap_or(message.header()).first_chunk().unwrap();
        let index = u32::from_le_bytes(*index) as usize;
        let record = &mut self.records[index];
        assert!(record.side != side && !record.has_arrived, "{index} arrived twice");
        (record.has_arrived, record.arrived_eagerly) = (true, data.is_some());
        let bytes = pattern(index, record.local.len());
        match envelope.channel {
            Channel::Id(id) => {
                assert_eq!(envelope.len, bytes.len() as u64);
                assert!(data.is_none_or(|data| data == bytes), "{index} has the wrong bytes");
                assert!(record.mode != Mode::Eager || data.is_some(), "{index} was not eager");
                // A reply comes with its request's completion, which can wait for the device.
                let latest = &mut self.apps[side].latest_arrival[usize::from(id)];
                if envelope.reply_to == 0 {
                    assert!(std::mem::replace(latest, index) <= index, "{index} is out of order");
                }
            }
            Channel::Notices => {
                let landed = match record.kind {
                    Kind::Read => self.net.hosts[record.side].memory.read(record.local.clone()),
                    _ => self.net.hosts[side].memory.read(record.remote.clone()),
                };
                assert!(landed == bytes, "the notice of {index} came before its bytes");
                let notice = NoticeHeader::parse(message.header()).unwrap();
                assert_eq!(notice.len, bytes.len() as u64);
                assert_eq!(notice.direction == Direction::Read, record.kind == Kind::Read);
                if record.kind == Kind::Read {
                    self.net.hosts[side].memory.take_back(&record.remote);
                }
            }
            Channel::Calls => {}
        }
        index
    }

    fn on_completed(&mut self, side: usize, index: usize, outcome: Outcome) {
        let record = &self.records[index];
        assert!(record.side == side && record.result.is_none(), "{index} completed twice");
        assert!(outcome.len <= record.local.len() as u64 || record.kind == Kind::Call);
        if !self.net.was_tampered_with {
            self.check_outcome(index, &outcome);
        }
        let (record, memory) = (&mut self.records[index], &mut self.net.hosts[side].memory);
        memory.take_back(&record.local);
        // The application uses a source again at once, so a late read of it shows as wrong bytes.
        if matches!(record.kind, Kind::Write | Kind::Send | Kind::Serve) {
            memory.write(record.local.start, pattern(index + 1, record.local.len()));
        }
        record.result = Some((outcome.len, outcome.failure.map_or(Ok(()), |it| Err(it.error))));
    }

    /// Whatever `len` counts has arrived, and success counts everything.
    fn check_outcome(&self, index: usize, outcome: &Outcome) {
        let (record, len) = (&self.records[index], outcome.len as usize);
        let (ours, theirs) = (&self.net.hosts[record.side], &self.net.hosts[1 - record.side]);
        let (size, has_succeeded) = (record.local.len(), outcome.failure.is_none());
        let (landed, key) = match (record.kind, record.answers, record.receive) {
            (Kind::Write, ..) => (theirs.memory.read(record.remote.clone()), index),
            (Kind::Read, ..) => (ours.memory.read(record.local.clone()), index),
            (Kind::Receive, Some(send), _) => (ours.memory.read(record.local.clone()), send),
            (Kind::Serve, Some(call), _) => {
                (theirs.memory.read(self.records[call].local.clone()), call)
            }
            (Kind::Call, ..) if outcome.response == [1] => {
                let landed = ours.memory.read(record.local.clone());
                return assert!(landed == pattern(index, size), "call {index} has the wrong bytes");
            }
            (Kind::Send, ..) if len == 0 => return,
            (Kind::Send, _, Some(receive)) if !record.arrived_eagerly => {
                (theirs.memory.read(self.records[receive].local.clone()), index)
            }
            (Kind::Send, ..) => {
                let may_be_eager = !record.has_arrived || record.arrived_eagerly;
                return assert!(may_be_eager && len == size, "{index} counts bytes that it kept");
            }
            _ => return,
        };
        assert!(!has_succeeded || len == size, "{index} succeeded with {len} of {size} bytes");
        assert!(landed[..len] == *pattern(key, len), "{index} counts bytes that did not arrive");
    }

    /// A link that is closing still lets an end answer whatever its peer is waiting for.
    pub(super) fn check_refusal(&self, refused: &Record, error: &Error) {
        let Some(message) = refused.answers.map(|index| &self.records[index]) else { return };
        let is_awaited = message.result.is_none() && !message.may_give_up;
        let is_intact = self.net.hosts[refused.side].connection.is_paired();
        if is_awaited && is_intact && !self.net.was_tampered_with {
            assert_ne!(error.status, Status::Stale, "an answer was refused: {error}");
        }
    }

    pub(super) fn check_replied_requests_have_completed(&self) {
        let is_intact = self.net.hosts.iter().all(|host| host.connection.is_paired());
        if !is_intact || self.net.was_tampered_with || self.hazards.has_broken {
            return;
        }
        for reply in self.records.iter().filter(|it| it.kind == Kind::Send && it.result.is_some()) {
            if let Some(request) = reply.answers {
                assert!(self.records[request].result.is_some(), "{request} outlasts its reply");
            }
        }
    }

    pub(super) fn check_endings(&self) -> Summary {
        let ends = [0, 1].map(|side| self.apps[side].end.clone().unwrap());
        let results = self.records.iter().filter(|record| record.kind != Kind::Tell);
        let succeeded = results.clone().filter(|it| matches!(it.result, Some((_, Ok(())))));
        let summary = Summary {
            succeeded: succeeded.clone().count(),
            failed: results.count() - succeeded.count(),
            closed_gracefully: ends.iter().all(Result::is_ok).into(),
            tampered_with: self.net.was_tampered_with.into(),
            path_failures: self.net.hosts[0].connection.stats().path_failures,
        };
        if self.net.was_tampered_with {
            return summary;
        }
        let any_says =
            |text| ends.iter().any(|end| end.as_ref().is_err_and(|it| it.message.contains(text)));
        let hazards = &self.hazards;
        let longest_drain_ms = if hazards.has_paused { 2 * PEER_TIMEOUT_MS } else { 200 };
        let may_fail = hazards.has_broken
            || (hazards.has_closed_in_haste && (any_says("closing") || ends.contains(&Ok(()))))
            || (u64::from(self.grace_ms) < longest_drain_ms && any_says("grace_ms"));
        assert!(!any_says("protocol"), "an honest peer was blamed: {ends:?}");
        assert!(may_fail || summary.closed_gracefully == 1, "nothing was wrong, yet {ends:?}");
        for side in (0..2).filter(|&side| ends[side].is_ok()) {
            self.check_nothing_was_lost(side);
        }
        summary
    }

    /// For an end that has closed gracefully.
    fn check_nothing_was_lost(&self, side: usize) {
        for (index, record) in self.records.iter().enumerate() {
            let (len, result) = record.result.as_ref().unwrap();
            if let Err(error) = result {
                let was_cut_off = error.message.contains("link has") && record.kind != Kind::Serve;
                assert!(!was_cut_off, "a graceful close cut off {index}: {error}");
                continue;
            }
            let is_message = matches!(record.kind, Kind::Tell | Kind::Send);
            // A reply is dropped if its request has given up.
            let was_wanted = record
                .answers
                .is_none_or(|request| matches!(self.records[request].result, Some((_, Ok(())))));
            if is_message && record.side != side && was_wanted {
                assert!(record.has_arrived, "a graceful close lost {index}");
            }
            if let Some(receive) = record.receive.filter(|_| !record.arrived_eagerly) {
                let was_received = matches!(self.records[receive].result, Some((_, Ok(()))));
                assert_eq!(*len > 0, was_received, "the ends disagree on {index}");
            }
        }
    }
}
