//! The application's handle on one end of a link.

use std::sync::Arc;

use super::connection::{Expects, Sending, Task, Then, Work};
use super::driver::Driver;
use super::listener::Seat;
use super::wire::Channel;
use super::{
    Buffer, Descriptor, Direction, Events, LinkOptions, Mode, Outgoing, Plan, Reach, Rights,
    Ticket, Transfer,
};
use crate::base::{Moment, Result, bail, error};
use crate::engine::Engine;
use crate::memory::Region;

/// One end of a lasting connection. An operation that is started without error completes exactly
/// once, with [`super::Event::Done`]. Dropping the link aborts it, and waits for its queue pairs
/// to be destroyed.
pub struct Link {
    pub(super) driver: Arc<Driver>,
    _engine: Arc<Engine>,
}

impl Link {
    /// Starts to connect to the listener at `HOST:PORT`, or at a port on loopback. With no address,
    /// the hello comes as an event for the application to carry, and the answer goes to
    /// [`Self::take_answer`]. Every event but a completion has `tag`.
    pub fn connect(
        engine: &Arc<Engine>,
        address: Option<&str>,
        options: LinkOptions,
        events: Events,
        tag: u64,
    ) -> Result<Self> {
        options.check()?;
        let link = Self::new(engine, options, events, tag, None);
        link.driver.say_hello(address.map(Into::into));
        Ok(link)
    }

    pub(super) fn new(
        engine: &Arc<Engine>,
        options: LinkOptions,
        events: Events,
        tag: u64,
        seat: Option<Seat>,
    ) -> Self {
        let driver = Driver::new(engine.fabric(), options, events, tag, seat);
        Self { driver, _engine: engine.clone() }
    }

    /// Takes the answer to a hello that the application carried. An error changes nothing.
    pub fn take_answer(&self, answer: &[u8]) -> Result<()> {
        self.driver.take_answer(answer)
    }

    /// Lets this link's peer, and no other, reach a region. It waits for a registration.
    pub fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        if !self.driver.options.exposes {
            bail!(State, "the link cannot expose regions: make it with RC_LINK_EXPOSES");
        }
        self.check_open()?;
        self.driver.fabric.with_room(|| self.driver.exposures.expose(region, rights))
    }

    /// What [`Self::expose`] gave for a region, if it is exposed now.
    pub fn exposed(&self, region: &Region) -> Option<Descriptor> {
        self.driver.exposures.find(region)
    }

    /// After success the peer cannot touch the region, and trying to ends the link. It waits for a
    /// deregistration.
    pub fn revoke(&self, region: &Region) -> Result<()> {
        match self.driver.exposures.revoke(region)? {
            true => Ok(()),
            false => self.driver.check_stopped_if_ended(),
        }
    }

    /// Reads a descriptor that the peer made for this link.
    pub fn import(&self, bytes: &[u8]) -> Result<Descriptor> {
        let descriptor = Descriptor::parse(bytes)?;
        self.reach()?.own(&descriptor).map(|()| descriptor)
    }

    /// Writes a batch. With an `immediate`, the peer is told when all of it has landed.
    pub fn write(
        &self,
        batch: &[Transfer<'_>],
        immediate: Option<u32>,
        ticket: Ticket,
    ) -> Result<()> {
        self.transfer(Plan::of(self.reach()?, Direction::Write, batch)?, immediate, ticket)
    }

    /// Reads a batch.
    pub fn read(&self, batch: &[Transfer<'_>], ticket: Ticket) -> Result<()> {
        self.transfer(Plan::of(self.reach()?, Direction::Read, batch)?, None, ticket)
    }

    /// Sends a message.
    #[inline]
    pub fn send(&self, message: Outgoing<'_>, ticket: Ticket) -> Result<()> {
        self.driver.start(&mut Some(task(Work::Send(Sending::new(message)?), ticket)))
    }

    /// Sends a message that is all header. It has no completion and no deadline: it arrives unless
    /// the link ends first.
    pub fn tell(&self, id: u16, header: &[u8]) -> Result<()> {
        if self.driver.with(|connection| Ok(connection.try_tell(id, header)))? {
            return Ok(());
        }
        let sending = Sending::new(Outgoing { id, header, ..Outgoing::default() })?;
        let mut task = Task::new(Work::Send(sending), None, u64::MAX);
        task.then = Some(Box::new(drop));
        self.driver.start(&mut Some(task))
    }

    /// Asks the operations with this tag to end. Each still completes, with its true result.
    pub fn cancel(&self, tag: u64) -> Result<()> {
        match self.driver.with(|connection| Ok(connection.cancel(tag)))? {
            true => Ok(()),
            false => bail!(Stale, "no operation with tag {tag} is outstanding"),
        }
    }

    /// Ends the link once both ends have finished their work, or by force after `timeout_ms`.
    pub fn close(&self, timeout_ms: u64) -> Result<()> {
        self.driver.with(|connection| {
            connection.close(Moment::now().after(timeout_ms));
            Ok(())
        })
    }

    /// Ends the link at once, unless it has ended already.
    pub fn abort(&self) {
        self.driver.abort(error!(Stale, "the link was aborted at this end"));
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.driver.state.lock().phase.open().map(drop)
    }

    pub(crate) fn reach(&self) -> Result<&Reach> {
        self.driver.reach()
    }

    pub(crate) fn transfer(
        &self,
        plan: Plan,
        immediate: Option<u32>,
        ticket: Ticket,
    ) -> Result<()> {
        if immediate.is_some() && plan.direction == Direction::Read {
            bail!(Arg, "the peer can be told only of a write");
        }
        let mut task = task(Work::Transfer(plan), ticket);
        task.immediate = immediate;
        self.driver.start(&mut Some(task))
    }

    /// Calls the peer's service, for an answer of at most `most` bytes.
    pub(crate) fn call(
        &self,
        request: Vec<u8>,
        most: usize,
        ticket: Ticket,
        then: Then,
    ) -> Result<()> {
        let data = Buffer::Owned(request).into();
        let mut sending =
            Sending::new(Outgoing { data, mode: Mode::Eager, ..Outgoing::default() })?;
        sending.channel = Channel::Calls;
        sending.expects = Expects::Response { bytes: Vec::new(), most, is_finished: false };
        let mut task = task(Work::Send(sending), ticket);
        task.then = Some(then);
        self.driver.start(&mut Some(task))
    }
}

fn task(work: Work, ticket: Ticket) -> Box<Task> {
    Task::new(work, Some(ticket.tag), ticket.timeout_ms)
}

impl Drop for Link {
    fn drop(&mut self) {
        self.abort();
        self.driver.dismantle();
    }
}
