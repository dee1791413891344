//! A listener's socket, and the connections that have yet to be answered. It runs on the reactor.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;

use super::applicant::Way;
use super::{Applicant, Lobby};
use crate::base::{Error, Moment, Result, error};
use crate::engine::Watch;
use crate::link::Event;
use crate::link::line::{Line, is_transient};
use crate::link::wire::Greeting;

/// So that a flood leaves the reactor time for everything else.
const ACCEPTS_AT_ONCE: usize = 16;
/// How long to leave the socket alone when the process has run out of descriptors.
const PAUSE_MS: u64 = 100;

struct Visitor {
    line: Line,
    address: SocketAddr,
    deadline: Moment,
}

/// Visitors are numbered as they come, so the first in each map is the oldest.
pub struct Door {
    socket: TcpListener,
    watch: Option<Watch>,
    /// They have yet to finish a hello.
    strangers: BTreeMap<u64, Visitor>,
    /// The application has yet to answer them.
    waiting: BTreeMap<u64, Visitor>,
    last_number: u64,
}

impl Visitor {
    fn turn_away(mut self, reason: Error) {
        let _ = self.line.say(&mut Greeting::Refusal(reason).encode());
    }
}

impl Lobby {
    pub(super) fn open_door(self: &Arc<Self>, socket: TcpListener) -> Result<()> {
        let mut door = self.door.lock();
        let (watch, (strangers, waiting)) = (Some(self.watch(&socket)?), Default::default());
        *door = Some(Door { socket, watch, strangers, waiting, last_number: 0 });
        Ok(())
    }

    /// Fails if a visitor can no longer be answered.
    pub(super) fn check_waiting(&self, number: u64) -> Result<()> {
        let door = self.door.lock();
        door.as_ref().and_then(|door| door.waiting.get(&number)).map(drop).ok_or_else(gone)
    }

    pub(super) fn answer(&self, number: u64, answer: &Greeting<'_>) -> Result<()> {
        let visitor = self.door.lock().as_mut().and_then(|door| door.waiting.remove(&number));
        let said = visitor.ok_or_else(gone)?.line.say(&mut answer.encode());
        said.map_err(|cause| error!(Wire, "cannot answer the peer's hello: {cause}"))
    }

    pub(super) fn tick(self: &Arc<Self>) {
        let Some(door) = &mut *self.door.lock() else { return };
        let (now, ms) = (Moment::precise(), self.options.connect_timeout_ms);
        for visitors in [&mut door.strangers, &mut door.waiting] {
            while let Some(oldest) = visitors.first_entry().filter(|it| it.get().deadline <= now) {
                let reason = error!(Wire, "the listener's connect_timeout_ms ({ms}) has passed");
                oldest.remove().turn_away(reason);
            }
            visitors.values().take(1).for_each(|oldest| self.timer.fire_by(oldest.deadline));
        }
        if door.watch.is_none() {
            door.watch = self.watch(&door.socket).ok();
            self.timer.fire_by(now.after(PAUSE_MS));
        }
    }

    fn watch(self: &Arc<Self>, socket: &TcpListener) -> Result<Watch> {
        let lobby = Arc::downgrade(self);
        self.runtime.watch(socket.as_fd(), move || {
            let Some(lobby) = lobby.upgrade() else { return };
            // A hello that is there already is read before newer visitors can crowd it out.
            let visitors = std::iter::from_fn(|| lobby.let_in());
            visitors.take(ACCEPTS_AT_ONCE).for_each(|number| lobby.listen_to(number));
        })
    }

    fn let_in(self: &Arc<Self>) -> Option<u64> {
        let mut door = self.door.lock();
        let door = door.as_mut()?;
        let (stream, address) = match door.socket.accept() {
            Ok(accepted) => accepted,
            Err(it) if is_transient(&it) || it.kind() == ErrorKind::ConnectionAborted => {
                return None;
            }
            Err(_) => {
                door.watch = None;
                self.timer.fire_by(Moment::now().after(PAUSE_MS));
                return None;
            }
        };
        // The oldest makes way, so that silent connections cannot shut the door.
        let most = self.options.max_pending;
        if door.strangers.len() >= most as usize
            && let Some((_, oldest)) = door.strangers.pop_first()
        {
            oldest.turn_away(error!(Limit, "the listener's max_pending is {most}"));
        }
        door.last_number += 1;
        let (lobby, number) = (Arc::downgrade(self), door.last_number);
        let on_ready = move || lobby.upgrade().iter().for_each(|lobby| lobby.listen_to(number));
        let line = Line::new(stream, &self.runtime, on_ready).ok()?;
        let deadline = Moment::now().after(self.options.connect_timeout_ms.into());
        door.strangers.insert(number, Visitor { line, address, deadline });
        self.timer.fire_by(deadline);
        Some(number)
    }

    fn listen_to(self: &Arc<Self>, number: u64) {
        if let Some(applicant) = self.hear(number) {
            self.events.deliver(self.tag, Event::Applicant(applicant));
        }
    }

    fn hear(self: &Arc<Self>, number: u64) -> Option<Applicant> {
        let mut door = self.door.lock();
        let door = door.as_mut()?;
        if let Some(Err(reason)) = door.waiting.get(&number).map(|it| it.line.check_quiet()) {
            door.waiting.remove(&number)?.turn_away(reason);
        }
        let hello = door.strangers.get_mut(&number)?.line.hear().transpose()?;
        let visitor = door.strangers.remove(&number)?;
        let applicant = hello.and_then(|hello| {
            visitor.line.check_quiet()?;
            Applicant::new(self, &hello, Way::Line(number), Some(visitor.address))
        });
        match &applicant {
            Ok(_) => drop(door.waiting.insert(number, visitor)),
            Err(reason) => visitor.turn_away(reason.clone()),
        }
        applicant.ok()
    }
}

fn gone() -> Error {
    error!(Stale, "the applicant has hung up, said a second hello or waited too long")
}
