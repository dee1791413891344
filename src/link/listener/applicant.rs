//! A peer that has sent a hello, and costs no queue pair or buffer until it is accepted.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{ListenerShared, busy};
use crate::base::{Error, Gid, Mutex, Result, error};
use crate::engine::{Address, Fabric, Route};
use crate::link::wire::{Endpoint, Greeting, Refusal};
use crate::link::{Event, EventSink, Link, LinkOptions};

/// How an answer gets to the peer.
#[derive(Clone, Copy)]
pub(crate) enum Destination {
    /// On the listener's connection with this number.
    Socket(u64),
    /// Through the application, as an event with this tag.
    Event(u64),
}

/// Sends one answer. If it is dropped first, it sends a refusal.
pub(crate) struct ReplyPath {
    listener: Arc<ListenerShared>,
    destination: Option<Destination>,
}

/// Counts against a listener's `max_pending` until it is accepted, and then against `max_links`.
pub(crate) struct Permit {
    listener: Arc<ListenerShared>,
    nonce: u64,
    is_link: bool,
}

/// A request for a link. Dropping it refuses it.
pub struct Applicant {
    /// Until it is answered.
    pending: Mutex<Option<(Permit, ReplyPath, Result<Route>)>>,
    /// The one of its endpoints that was chosen.
    from: Box<Endpoint>,
    credentials: Vec<u8>,
    socket_address: Option<SocketAddr>,
}

impl ReplyPath {
    pub(crate) fn send(&mut self, answer: &Greeting<'_>) -> Result<()> {
        match self.destination.take() {
            Some(Destination::Socket(number)) => return self.listener.answer(number, answer),
            Some(Destination::Event(tag)) => {
                self.listener.events.push((tag, Event::Greeting(answer.encode())))
            }
            None => {}
        }
        Ok(())
    }

    fn refuse(&mut self, reason: Error) {
        // A peer that has gone needs no refusal.
        let _ = self.send(&Greeting::Refusal(reason.into()));
    }
}

impl Drop for ReplyPath {
    fn drop(&mut self) {
        if self.destination.is_some() {
            self.refuse(error!(Wire, "it could not set up its end; its own events say why"));
        }
    }
}

impl Permit {
    fn new(listener: &Arc<ListenerShared>, nonce: u64) -> Result<Self, Refusal> {
        let (mut permits, max) = (listener.permits.lock(), listener.options.max_pending);
        if permits.nonces.contains(&nonce) {
            let error = error!(Double, "a second hello came for a link that is pending or open");
            return Err(error.into());
        }
        permits.check_room_for_link(&listener.options)?;
        if permits.nonces.len() - permits.links >= max as usize {
            return Err(busy(max));
        }
        permits.stats.applicants += 1;
        permits.nonces.insert(nonce);
        Ok(Self { listener: listener.clone(), nonce, is_link: false })
    }

    fn make_link(&mut self) -> Result<()> {
        let mut permits = self.listener.permits.lock();
        permits.check_room_for_link(&self.listener.options)?;
        permits.links += 1;
        permits.stats.accepted += 1;
        self.is_link = true;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut permits = self.listener.permits.lock();
        permits.nonces.remove(&self.nonce);
        permits.links -= usize::from(self.is_link);
    }
}

impl Applicant {
    pub(super) fn new(
        listener: &Arc<ListenerShared>,
        hello: &[u8],
        destination: Destination,
        socket_address: Option<SocketAddr>,
    ) -> Result<Self, Refusal> {
        let Greeting::Hello { from, credentials } = Greeting::parse(hello)? else {
            return Err(error!(Arg, "the first greeting must be a hello").into());
        };
        let permit = Permit::new(listener, from[0].nonce)?;
        // Chosen now, so that the application judges the address that it would be connected to.
        let (from, route) = choose_endpoint(&listener.fabric, &from);
        let reply_path = ReplyPath { listener: listener.clone(), destination: Some(destination) };
        let pending = Mutex::new(Some((permit, reply_path, route)));
        Ok(Self { pending, from: Box::new(from), credentials: credentials.into(), socket_address })
    }

    /// What the peer gave for the application to judge.
    pub fn credentials(&self) -> &[u8] {
        &self.credentials
    }

    /// The peer's port that accepting connects to.
    pub fn gid(&self) -> Gid {
        self.from.address.gid
    }

    /// Where its hello came from, if that was over TCP.
    pub(crate) fn socket_address(&self) -> Option<SocketAddr> {
        self.socket_address
    }

    /// Starts to open the link. After an error it is still pending.
    pub fn accept(&self, options: LinkOptions, events: EventSink, tag: u64) -> Result<Link> {
        self.accept_into(options, events, tag, |link| link)
    }

    /// The same, but `store` gets the link before it starts, and so before its first event.
    pub(crate) fn accept_into<T>(
        &self,
        options: LinkOptions,
        events: EventSink,
        tag: u64,
        store: impl FnOnce(Link) -> T,
    ) -> Result<T> {
        let mut pending = self.pending.lock();
        let (permit, reply_path, _) = pending.as_mut().ok_or_else(answered_already)?;
        options.check(&permit.listener.fabric)?;
        if let Some(Destination::Socket(number)) = reply_path.destination {
            permit.listener.check_connected(number)?;
        }
        let engine = permit.listener.engine.upgrade();
        let engine = engine.ok_or_else(|| error!(Stale, "the listener's device has closed"))?;
        permit.make_link()?;
        let (permit, reply_path, route) = pending.take().ok_or_else(answered_already)?;
        let link = Link::new(&engine, options, events, tag, Some(permit));
        let (shared, stored) = (link.shared.clone(), store(link));
        shared.send_welcome(*self.from, route, reply_path);
        Ok(stored)
    }

    /// Refuses it. The peer is shown the start of `reason`.
    pub fn refuse(&self, reason: &str) -> Result<()> {
        let (permit, mut reply_path, _) =
            self.pending.lock().take().ok_or_else(answered_already)?;
        permit.listener.permits.lock().stats.refused += 1;
        drop(permit);
        let reason = if reason.is_empty() { "no reason given" } else { reason };
        reply_path.refuse(error!(Session, "{reason}"));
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

/// Gives the first if there is no route to any.
fn choose_endpoint(fabric: &Fabric, offered: &[Endpoint]) -> (Endpoint, Result<Route>) {
    let route = fabric.route_to_any(&Vec::from_iter(offered.iter().map(|it| it.address)));
    let chosen = route.as_ref().ok().and_then(|Route { path, .. }| {
        offered.iter().find(|it| it.address == Address { gid: path.peer_gid, lid: path.peer_lid })
    });
    (*chosen.unwrap_or(&offered[0]), route)
}

fn answered_already() -> Error {
    error!(Double, "the applicant has been accepted or refused already")
}
