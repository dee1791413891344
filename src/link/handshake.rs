//! From nothing to a paired link. The verbs that this takes run on a worker.
//!
//! The end that connects makes its queue pairs and says hello. The other makes and pairs its own
//! only once its application has accepted, and says welcome. The first then pairs, and sends a
//! packet.

use std::net::SocketAddr;

use super::connection::{Connection, Mail};
use super::driver::{Driver, Phase};
use super::line::{Line, resolve};
use super::listener::Courier;
use super::transport::Transport;
use super::wire::{Endpoint, Greeting};
use super::{Event, Reach};
use crate::base::{Error, Gid, Moment, Result, bail, error};
use crate::engine::Route;

/// The reactor watches only for reading, so a connection that is being made is tried this often.
const REDIAL_MS: u64 = 2;

pub struct Handshake {
    deadline: Moment,
    /// Set while the answer to our hello is awaited.
    pub transport: Option<Transport>,
    dial: Option<Dial>,
    was_answered: bool,
}

/// A hello on its way to a listener, by the first of its addresses that takes it.
struct Dial {
    /// The one being tried is last.
    addresses: Vec<SocketAddr>,
    hello: Vec<u8>,
    /// With what it has yet to take of the hello.
    line: Option<(Line, Vec<u8>)>,
}

impl Dial {
    /// The answer, once it has come.
    fn step(&mut self, driver: &Driver) -> Result<Option<Vec<u8>>> {
        loop {
            let Some(&address) = self.addresses.last() else {
                bail!(Wire, "the host has no address")
            };
            let said = match &mut self.line {
                Some((line, unsaid)) if unsaid.is_empty() => return line.hear(),
                Some((line, unsaid)) => line.say(unsaid).map(|()| unsaid.is_empty()),
                None => match Line::dial(address) {
                    Ok(stream) => {
                        let ticker = Driver::ticker(driver.weak());
                        let line = Line::new(stream, &driver.fabric.runtime, ticker)?;
                        self.line = Some((line, self.hello.clone()));
                        continue;
                    }
                    Err(cause) => Err(cause),
                },
            };
            match said {
                Ok(true) => {}
                Ok(false) => {
                    driver.timer.fire_by(Moment::precise().after(REDIAL_MS));
                    return Ok(None);
                }
                Err(_) if self.addresses.len() > 1 => _ = (self.addresses.pop(), self.line.take()),
                Err(cause) => bail!(Wire, "cannot connect to {address}: {cause}"),
            }
        }
    }
}

impl Handshake {
    pub fn new(deadline: Moment) -> Self {
        Self { deadline, transport: None, dial: None, was_answered: false }
    }

    pub fn tick(&mut self, driver: &Driver, now: Moment) -> Result<()> {
        if now >= self.deadline {
            let ms = driver.options.connect_timeout_ms;
            bail!(Wire, "the link was not answered within connect_timeout_ms ({ms})");
        }
        driver.timer.fire_by(self.deadline);
        let Some(dial) = &mut self.dial else { return Ok(()) };
        let Some(answer) = dial.step(driver)? else { return Ok(()) };
        self.dial = None;
        self.take_answer(driver, &answer)
            .map_err(|bad| error!(Wire, "the listener's answer: {bad}"))?
    }

    /// The outer error means that nothing has changed, and the inner that the link is refused.
    fn take_answer(&mut self, driver: &Driver, answer: &[u8]) -> Result<Result<()>> {
        let Some(transport) = &self.transport else {
            return Err(match self.was_answered {
                true => answered_already(),
                false => error!(State, "the link has sent no hello that this could answer"),
            });
        };
        match Greeting::parse(answer)? {
            Greeting::Welcome { from, to } if to == transport.ours.nonce => {
                self.was_answered = true;
                if let Some(transport) = self.transport.take() {
                    driver.run(move |it| _ = it.on_worker(|| it.pair(transport, &from, true)));
                }
                Ok(Ok(()))
            }
            Greeting::Welcome { .. } => bail!(Arg, "this answers the hello of another link"),
            Greeting::Hello { .. } => bail!(Arg, "this is a hello, which only a listener takes"),
            Greeting::Refusal(Error { status, message }) => {
                Ok(Err(error!(Wire, "the peer refused the link: {message}").with_status(status)))
            }
        }
    }
}

fn answered_already() -> Error {
    error!(Double, "the link's hello has been answered already")
}

impl Driver {
    /// Makes a hello, and takes it to `listener` or gives it to the application.
    pub fn say_hello(&self, listener: Option<String>) {
        self.run(move |driver| match listener.as_deref().map(resolve).transpose() {
            Ok(addresses) => _ = driver.on_worker(|| driver.make_hello(addresses)),
            Err(failure) => driver.abort(failure),
        });
    }

    /// Takes the answer that the application has carried back.
    pub fn take_answer(&self, answer: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        let step = match &mut state.phase {
            Phase::Starting(it) if it.dial.is_some() => {
                bail!(State, "the link has its own connection")
            }
            Phase::Starting(handshake) => handshake.take_answer(self, answer)?,
            Phase::Running(_) => return Err(answered_already()),
            ended => return ended.open().map(drop),
        };
        self.conclude(state, step);
        Ok(())
    }

    /// Pairs with the end that said hello, and answers it.
    pub fn say_welcome(&self, theirs: Endpoint, mut courier: Courier) {
        self.run(move |driver| {
            let route = || driver.fabric.route_to(Some(theirs.address));
            let paired = driver.on_worker(|| driver.pair(driver.transport(route)?, &theirs, false));
            let welcome = paired.map(|from| Greeting::Welcome { from, to: theirs.nonce });
            if let Some(Err(failure)) = welcome.map(|welcome| courier.carry(&welcome)) {
                driver.abort(failure);
            }
        });
    }

    /// Runs verbs for a link that is still starting, and ends it if they fail.
    fn on_worker<T>(&self, job: impl FnOnce() -> Result<T>) -> Option<T> {
        self.with_verbs(|| {
            let is_starting = matches!(self.state.lock().phase, Phase::Starting(_));
            is_starting.then(job)?.map_err(|failure| self.abort(failure)).ok()
        })
    }

    fn transport(&self, route: impl Fn() -> Result<Route>) -> Result<Transport> {
        self.fabric.with_room(|| Transport::new(route()?, &self.options))
    }

    fn make_hello(&self, addresses: Option<Vec<SocketAddr>>) -> Result<()> {
        // The listener's address is the only hint of where its port is.
        let hint = addresses.iter().flatten().map(SocketAddr::ip).find(|ip| !ip.is_loopback());
        let route = || self.fabric.route(hint.map(Gid::from)).or_else(|_| self.fabric.route(None));
        let transport = self.transport(route)?;
        let credentials = &self.options.credentials;
        let hello = Greeting::Hello { from: transport.ours, credentials }.encode();
        let mut state = self.state.lock();
        let Phase::Starting(handshake) = &mut state.phase else { return Ok(()) };
        handshake.transport = Some(transport);
        let mut step = Ok(());
        match addresses {
            Some(mut addresses) => {
                addresses.reverse();
                handshake.dial = Some(Dial { addresses, hello, line: None });
                step = handshake.tick(self, Moment::now());
            }
            None => state.mail.push_back(Mail::Event(Event::Greeting(hello))),
        }
        self.conclude(state, step);
        Ok(())
    }

    /// Gives our own endpoint.
    fn pair(
        &self,
        mut transport: Transport,
        theirs: &Endpoint,
        said_hello: bool,
    ) -> Result<Endpoint> {
        let (terms, ours) = (transport.pair(theirs)?, transport.ours);
        self.exposures.open(transport.domain.as_ref(), ours.nonce);
        self.reach.get_or_init(|| Reach { rail: transport.rail().clone(), peer: theirs.nonce });
        let mut state = self.state.lock();
        let Phase::Starting(handshake) = &state.phase else { bail!(Stale, "the link has ended") };
        let (options, deadline) = (self.options.clone(), handshake.deadline);
        let connection = Connection::new(transport, terms, theirs, options, deadline, said_hello);
        state.phase = Phase::Running(Box::new(connection));
        self.serve(state);
        Ok(ours)
    }
}
