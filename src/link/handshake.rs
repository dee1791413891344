//! From nothing to a paired link. The verbs that this takes run on a worker.
//!
//! The end that connects makes queue pairs on each of its ports, and offers them all in a hello.
//! The other chooses the pair of ports. It makes and pairs its own only once its application has
//! accepted, and sends a welcome. The first then destroys the offers that were not taken, pairs the
//! one that was, and sends a packet.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{iter, mem};

use super::dial::Dial;
use super::listener::ReplyPath;
use super::local_keys::LocalKeys;
use super::multipath::PathCount;
use super::shared::{LinkShared, State};
use super::socket::resolve;
use super::transport::{Offer, Paths};
use super::wire::{Endpoint, Greeting};
use super::{Event, PlanScope};
use crate::base::{Error, Gid, Moment, Result, bail, error};
use crate::engine::Route;

#[derive(Default)]
pub(crate) struct Handshake {
    /// Empty unless the answer to our hello is awaited.
    pub offers: Vec<Offer>,
    dial: Option<Dial>,
    was_answered: bool,
}

impl Handshake {
    /// An error ends the link.
    fn step(&mut self, link: &LinkShared, now: Moment, deadline: Moment) -> Result<()> {
        let Some(dial) = &mut self.dial else { return Ok(()) };
        if now >= deadline {
            return dial.take_refusal(now).map_or(Ok(()), |refusal| Err(refused(refusal)));
        }
        let Some(answer) = dial.step(link, now)? else { return Ok(()) };
        self.dial = None;
        let refusal = self.take_answer(link, &answer);
        refusal.map_err(|bad| error!(Wire, "the listener's answer: {bad}"))?.map_or(Ok(()), Err)
    }

    /// Gives the peer's reason if it refuses. An error changes nothing.
    fn take_answer(&mut self, link: &LinkShared, answer: &[u8]) -> Result<Option<Error>> {
        if self.was_answered {
            return Err(answered_already());
        }
        if self.offers.is_empty() {
            bail!(State, "the link has sent no hello that this could answer");
        }
        match Greeting::parse(answer)? {
            Greeting::Welcome { from, to } => {
                let Some(chosen) = self.offers.iter().position(|it| it.ours.nonce == to) else {
                    bail!(Arg, "this answers the hello of another link");
                };
                self.was_answered = true;
                link.run(move |link| _ = link.set_up(|| link.pair_offer(chosen, &from)));
                Ok(None)
            }
            Greeting::Hello { .. } => bail!(Arg, "this is a hello, which only a listener takes"),
            Greeting::Refusal(refusal) => Ok(Some(refused(refusal.error))),
        }
    }
}

fn refused(Error { status, message }: Error) -> Error {
    Error::new(status, format_args!("the peer refused the link: {message}"))
}

fn answered_already() -> Error {
    error!(Double, "the link's hello has been answered already")
}

impl State {
    /// Does what can be done on the socket to a listener, if there is one.
    pub(crate) fn step_handshake(&mut self, link: &LinkShared, now: Moment) {
        if let Some(handshake) = self.handshake.as_mut().filter(|_| !self.connection.has_ended())
            && let Err(error) = handshake.step(link, now, self.connection.poll_timeout())
        {
            handshake.dial = None;
            self.connection.handle_failure(error);
        }
    }
}

impl LinkShared {
    /// Makes a hello, and takes it to `listener` or gives it to the application.
    pub(crate) fn send_hello(&self, listener: Option<String>) {
        self.start_opening(move |link| {
            let addresses = match listener.as_deref().map(resolve).transpose() {
                Ok(addresses) => addresses,
                Err(failure) => return link.fail(failure),
            };
            if let Some(Some(hello)) = link.set_up(|| link.make_hello(addresses))
                && let Ok(_reserved) = link.reserve_event()
            {
                link.events.push((link.tag, Event::Greeting(hello)));
            }
        });
    }

    /// Takes the answer that the application has carried back.
    pub(super) fn take_answer(&self, answer: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        if state.connection.has_ended() {
            return state.connection.check_open();
        }
        let handshake = state.handshake.as_mut().ok_or_else(answered_already)?;
        if handshake.dial.is_some() {
            bail!(State, "the link has its own connection");
        }
        if let Some(refusal) = handshake.take_answer(self, answer)? {
            state.connection.handle_failure(refusal);
        }
        self.finish_step(state);
        Ok(())
    }

    /// Pairs with the end that sent a hello, and answers it.
    pub(crate) fn send_welcome(
        &self,
        theirs: Endpoint,
        route: Result<Route>,
        mut reply_path: ReplyPath,
    ) {
        self.start_opening(move |link| {
            let paired = link.set_up(|| link.pair(link.offer(route?)?, &theirs, false));
            if let Some(from) = paired
                && let Err(failure) = reply_path.send(&Greeting::Welcome { from, to: theirs.nonce })
            {
                link.fail(failure);
            }
        });
    }

    /// Runs verbs for a link that has not ended, and ends it if they fail.
    fn set_up<T>(&self, job: impl FnOnce() -> Result<T>) -> Option<T> {
        self.with_verbs(|| {
            if self.state.lock().connection.has_ended() {
                return None;
            }
            job().map_err(|failure| self.fail(failure)).ok()
        })
    }

    fn offer(&self, route: Route) -> Result<Offer> {
        let exposures = self.options.group.as_ref().map(|group| &*group.exposures);
        Offer::new(&self.fabric, route, &self.options, exposures, Some(self.events.queue_id()))
    }

    /// One for each port that is up, starting with the best for `hint`. A port that fails is left
    /// out, unless they all do.
    fn make_offers(&self, hint: Option<Gid>) -> Result<Vec<Offer>> {
        let best = self.fabric.route(hint).or_else(|_| self.fabric.route(None))?;
        let mut rails = self.fabric.rails();
        rails.retain(|rail| rail.is_up() && !Arc::ptr_eq(rail, &best.rail));
        let (mut offers, mut first_failure) = (Vec::new(), None);
        let others = rails.iter().filter_map(|rail| {
            let mut route = self.fabric.route_from(rail).ok()?;
            route.set_counted(false);
            Some(route)
        });
        for route in iter::once(best).chain(others).take(Greeting::MAX_ENDPOINTS) {
            match self.offer(route) {
                Ok(offer) => offers.push(offer),
                Err(failure) => _ = first_failure.get_or_insert(failure),
            }
        }
        first_failure.filter(|_| offers.is_empty()).map_or(Ok(offers), Err)
    }

    /// Gives the hello if it is for the application to carry.
    fn make_hello(&self, addresses: Option<Vec<SocketAddr>>) -> Result<Option<Vec<u8>>> {
        // The listener's address is the only hint of where its port is.
        let hint = addresses.iter().flatten().map(SocketAddr::ip).find(|ip| !ip.is_loopback());
        let offers = self.make_offers(hint.map(Gid::from))?;
        let from = offers.iter().map(|offer| offer.ours).collect();
        let hello = Greeting::Hello { from, credentials: &self.options.credentials }.encode();
        let mut state = self.state.lock();
        let handshake = state.handshake.get_or_insert_default();
        handshake.offers = offers;
        let Some(addresses) = addresses else { return Ok(Some(hello)) };
        handshake.dial = Some(Dial::new(addresses, hello));
        state.step_handshake(self, Moment::now());
        self.finish_step(state);
        Ok(None)
    }

    fn pair_offer(&self, chosen: usize, theirs: &Endpoint) -> Result<Endpoint> {
        let offers = self.state.lock().handshake.as_mut().map(|it| mem::take(&mut it.offers));
        let offer = offers.into_iter().flatten().nth(chosen);
        self.pair(offer.ok_or_else(|| error!(Stale, "the link has ended"))?, theirs, true)
    }

    /// Gives our own endpoint.
    fn pair(&self, offer: Offer, theirs: &Endpoint, sent_hello: bool) -> Result<Endpoint> {
        let ours = offer.ours;
        let count = PathCount::agree(&ours, theirs);
        let (transport, mut pairing) =
            offer.pair(&self.fabric, theirs, sent_hello, count.is_some())?;
        if let Some(domain) = transport.domain().filter(|_| self.options.group.is_none()) {
            self.exposures.open(domain.clone(), ours.nonce);
            self.fabric.add_pool(Arc::downgrade(&self.exposures) as _);
        }
        let rail = transport.rail();
        let local_keys = count.map(|_| Arc::new(LocalKeys::new(&rail.adapter.pd)));
        let spans_ports =
            count.is_some_and(|count| count.pairs > 1) && self.fabric.port_count() > 1;
        self.scope.get_or_init(|| {
            PlanScope::new(rail, theirs, local_keys.clone().filter(|_| spans_ports))
        });
        let mut state = self.state.lock();
        state.handshake = None;
        if let Some((count, local_keys)) = count.zip(local_keys) {
            let (first, exposures) = ((transport, &mut pairing), self.exposures.clone());
            state.paths =
                Some(Box::new(Paths::new(first, count, (&ours, theirs), local_keys, exposures)));
            state.connection.set_paths(1, 1, 0);
        } else {
            state.transport = Some(transport);
        }
        if state.connection.has_ended() {
            bail!(Stale, "the link has ended");
        }
        state.connection.handle_paired(pairing);
        self.serve(state);
        Ok(ours)
    }
}
