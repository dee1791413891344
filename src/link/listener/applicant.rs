//! A peer that has said hello, and costs no queue pair or buffer until it is accepted.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Lobby;
use crate::base::{Error, Gid, Mutex, Result, bail, error};
use crate::link::wire::{Endpoint, Greeting};
use crate::link::{Event, Events, Link, LinkOptions};

/// How an answer gets to the peer.
#[derive(Clone, Copy)]
pub enum Way {
    /// On the listener's connection with this number.
    Line(u64),
    /// Through the application, as an event with this tag.
    Event(u64),
}

/// Carries one answer. If it is dropped first, it carries a refusal.
pub struct Courier {
    lobby: Arc<Lobby>,
    way: Option<Way>,
}

/// A place within a listener's limits: first as an applicant, then as a link.
pub struct Seat {
    lobby: Arc<Lobby>,
    nonce: u64,
    is_link: bool,
}

/// A request for a link. Dropping it refuses it.
pub struct Applicant {
    /// Until it is answered.
    pending: Mutex<Option<(Seat, Courier)>>,
    from: Endpoint,
    credentials: Vec<u8>,
    socket_address: Option<SocketAddr>,
}

impl Courier {
    pub fn carry(&mut self, answer: &Greeting<'_>) -> Result<()> {
        match self.way.take() {
            Some(Way::Line(number)) => return self.lobby.answer(number, answer),
            Some(Way::Event(tag)) => {
                self.lobby.events.deliver(tag, Event::Greeting(answer.encode()))
            }
            None => {}
        }
        Ok(())
    }

    fn refuse(&mut self, reason: Error) {
        // A peer that has gone needs no refusal.
        let _ = self.carry(&Greeting::Refusal(reason));
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        if self.way.is_some() {
            self.refuse(error!(Wire, "it could not set up its end; its own events say why"));
        }
    }
}

impl Seat {
    fn new(lobby: &Arc<Lobby>, nonce: u64) -> Result<Self> {
        let (mut register, most) = (lobby.register.lock(), lobby.options.max_pending);
        if register.nonces.contains(&nonce) {
            bail!(Double, "a second hello came for a link that is pending or open");
        }
        if register.nonces.len() - register.links >= most as usize {
            bail!(Limit, "the listener's max_pending is {most}, and that many await an answer");
        }
        register.check_room_for_link(&lobby.options)?;
        register.nonces.insert(nonce);
        Ok(Self { lobby: lobby.clone(), nonce, is_link: false })
    }

    fn make_link(&mut self) -> Result<()> {
        let mut register = self.lobby.register.lock();
        register.check_room_for_link(&self.lobby.options)?;
        register.links += 1;
        self.is_link = true;
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut register = self.lobby.register.lock();
        register.nonces.remove(&self.nonce);
        register.links -= usize::from(self.is_link);
    }
}

impl Applicant {
    pub(super) fn new(
        lobby: &Arc<Lobby>,
        hello: &[u8],
        way: Way,
        socket_address: Option<SocketAddr>,
    ) -> Result<Self> {
        let Greeting::Hello { from, credentials } = Greeting::parse(hello)? else {
            bail!(Arg, "the first greeting must be a hello");
        };
        let seat = Seat::new(lobby, from.nonce)?;
        let pending = Mutex::new(Some((seat, Courier { lobby: lobby.clone(), way: Some(way) })));
        Ok(Self { pending, from, credentials: credentials.into(), socket_address })
    }

    /// What the peer gave for the application to judge.
    pub fn credentials(&self) -> &[u8] {
        &self.credentials
    }

    /// The port that the peer asks us to connect to.
    pub fn gid(&self) -> Gid {
        self.from.address.gid
    }

    /// Where its hello came from, if that was over TCP.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        self.socket_address
    }

    /// Starts to open the link. After an error it is still pending.
    pub fn accept(&self, options: LinkOptions, events: Events, tag: u64) -> Result<Link> {
        options.check()?;
        let mut pending = self.pending.lock();
        let (seat, courier) = pending.as_mut().ok_or_else(answered_already)?;
        if let Some(Way::Line(number)) = courier.way {
            seat.lobby.check_waiting(number)?;
        }
        let engine = seat.lobby.engine.upgrade();
        let engine = engine.ok_or_else(|| error!(Stale, "the listener's device has closed"))?;
        seat.make_link()?;
        let (seat, courier) = pending.take().ok_or_else(answered_already)?;
        let link = Link::new(&engine, options, events, tag, Some(seat));
        link.driver.say_welcome(self.from, courier);
        Ok(link)
    }

    /// Refuses it. The peer is shown the start of `reason`.
    pub fn refuse(&self, reason: &str) -> Result<()> {
        let (seat, mut courier) = self.pending.lock().take().ok_or_else(answered_already)?;
        drop(seat);
        courier.refuse(error!(
            Session,
            "{}",
            if reason.is_empty() { "no reason given" } else { reason }
        ));
        Ok(())
    }
}

impl Drop for Applicant {
    fn drop(&mut self) {
        if self.pending.get_mut().is_some() {
            let _ = self.refuse("");
        }
    }
}

fn answered_already() -> Error {
    error!(Double, "the applicant has been accepted or refused already")
}
