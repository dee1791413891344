//! The application's handle on one end of a link.

use std::sync::Arc;

use super::listener::Permit;
use super::proto::{Callback, PendingOp};
use super::shared::LinkShared;
use super::{
    Audience, Descriptor, Direction, EventSink, LinkOptions, LinkStats, OpOptions, Outgoing, Plan,
    PlanScope, Rights, Transfer,
};
use crate::base::{Result, bail, error};
use crate::engine::Engine;
use crate::memory::Region;

/// One end of a lasting connection. An operation that is started without error completes exactly
/// once, with [`super::Event::Done`]. Dropping the link aborts it, and waits for its queue pairs
/// to be destroyed.
pub struct Link {
    pub(super) shared: Arc<LinkShared>,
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
        events: EventSink,
        tag: u64,
    ) -> Result<Self> {
        Self::connect_into(engine, address, options, events, tag, |link| link)
    }

    /// The same, but `store` gets the link before it starts, and so before its first event.
    pub(crate) fn connect_into<T>(
        engine: &Arc<Engine>,
        address: Option<&str>,
        options: LinkOptions,
        events: EventSink,
        tag: u64,
        store: impl FnOnce(Self) -> T,
    ) -> Result<T> {
        options.check(engine.fabric())?;
        let link = Self::new(engine, options, events, tag, None);
        let (shared, stored) = (link.shared.clone(), store(link));
        shared.send_hello(address.map(Into::into));
        Ok(stored)
    }

    pub(super) fn new(
        engine: &Arc<Engine>,
        options: LinkOptions,
        events: EventSink,
        tag: u64,
        permit: Option<Permit>,
    ) -> Self {
        let shared = LinkShared::new(engine.fabric(), options, events, tag, permit);
        Self { shared, _engine: engine.clone() }
    }

    /// Takes the answer to a hello that the application carried. An error changes nothing.
    pub fn take_answer(&self, answer: &[u8]) -> Result<()> {
        self.shared.take_answer(answer)
    }

    /// Lets this link's peer, and no other, reach a region. It waits for a registration.
    pub fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        self.check_not_in_group()?;
        if !self.shared.options.exposes {
            bail!(State, "the link cannot expose regions: make it with RC_LINK_EXPOSES");
        }
        self.check_open()?;
        self.shared.fabric.with_room(|| self.shared.exposures.expose(region, rights))
    }

    /// What [`Self::expose`] gave for a region, if it is exposed now.
    pub fn exposed(&self, region: &Region) -> Option<Descriptor> {
        self.shared.exposures.find(region)
    }

    /// After success the peer cannot touch the region, and trying to ends the link. It waits for a
    /// deregistration.
    pub fn revoke(&self, region: &Region) -> Result<()> {
        self.check_not_in_group()?;
        let was_exposed = self.shared.exposures.revoke(region)?;
        if was_exposed { Ok(()) } else { self.shared.check_stopped_if_ended() }
    }

    /// Reads a descriptor that the peer made for this link, or for its group.
    pub fn import(&self, bytes: &[u8]) -> Result<Descriptor> {
        let descriptor = Descriptor::parse(bytes)?;
        self.scope()?.check_owner(&descriptor).map(|()| descriptor)
    }

    /// Writes a batch. With an `immediate`, the peer is told when all of it has landed.
    pub fn write(
        &self,
        batch: &[Transfer<'_>],
        immediate: Option<u32>,
        options: OpOptions,
    ) -> Result<()> {
        self.transfer(Direction::Write, batch, immediate, options)
    }

    /// Reads a batch.
    pub fn read(&self, batch: &[Transfer<'_>], options: OpOptions) -> Result<()> {
        self.transfer(Direction::Read, batch, None, options)
    }

    /// Writes or reads a batch. With an `immediate`, the peer is told when all of it has landed.
    #[inline]
    pub fn transfer(
        &self,
        direction: Direction,
        batch: &[Transfer<'_>],
        immediate: Option<u32>,
        options: OpOptions,
    ) -> Result<()> {
        self.start_plan(self.plan(direction, batch)?, immediate, options)
    }

    /// Checks a batch. The plan holds the batch's regions.
    #[inline]
    pub(crate) fn plan(&self, direction: Direction, batch: &[Transfer<'_>]) -> Result<Plan> {
        Plan::of(self.scope()?, direction, batch)
    }

    /// Sends a message.
    #[inline]
    pub fn send(&self, mut message: Outgoing<'_>, options: OpOptions) -> Result<()> {
        self.shared.locate(&mut message)?;
        self.shared.start(PendingOp::send(message, None, options)?)
    }

    /// Sends a message that is all header. It has no completion and no deadline: it arrives unless
    /// the link ends by force first.
    pub fn tell(&self, id: u16, header: &[u8]) -> Result<()> {
        self.shared.with(|connection, now| connection.tell(now, id, header))
    }

    /// Asks the operations with this tag to end. Each still completes, with its true result.
    pub fn cancel(&self, tag: u64) -> Result<()> {
        self.shared.with(|connection, now| connection.cancel(now, tag))
    }

    /// Ends the link once both ends have finished their work, or by force after `timeout_ms`.
    pub fn close(&self, timeout_ms: u64) -> Result<()> {
        self.shared.with(|connection, now| connection.close(now, timeout_ms))
    }

    /// Ends the link at once, unless it has ended already.
    pub fn abort(&self) {
        self.shared.with(|connection, _| connection.abort());
    }

    /// Aborts the link, and waits for its queue pairs to be destroyed.
    pub(crate) fn stop(&self) {
        self.abort();
        self.shared.dismantle();
    }

    /// Its counters, in any state.
    pub fn stats(&self) -> LinkStats {
        self.shared.state.lock().connection.stats()
    }

    /// Whatever a member exposed or revoked, it would do for every other member too.
    fn check_not_in_group(&self) -> Result<()> {
        if self.shared.options.group.is_some() {
            bail!(State, "the link is in a group: expose and revoke regions through the group");
        }
        Ok(())
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.shared.check_open()
    }

    #[inline]
    pub(crate) fn scope(&self) -> Result<&PlanScope> {
        self.shared.scope()
    }

    #[inline]
    pub(crate) fn start_plan(
        &self,
        plan: Plan,
        immediate: Option<u32>,
        options: OpOptions,
    ) -> Result<()> {
        self.shared.start(PendingOp::transfer(plan, immediate, options))
    }

    /// Calls the peer's service, which may take `extra_cost` bytes besides the request to serve it,
    /// for an answer of at most `max_response`.
    pub(crate) fn call(
        &self,
        request: Vec<u8>,
        extra_cost: u32,
        max_response: usize,
        options: OpOptions,
        callback: Callback,
    ) -> Result<()> {
        let op = PendingOp::call(request, extra_cost, max_response, options);
        self.shared.start(op.with_callback(callback))
    }
}

impl Audience for Link {
    fn expose(&self, region: &Region, rights: Rights) -> Result<Descriptor> {
        self.expose(region, rights)
    }

    fn descriptor(&self, region: &Region) -> Result<Descriptor> {
        self.exposed(region).ok_or_else(|| {
            let audience =
                if self.shared.options.group.is_some() { "link's group" } else { "link" };
            let not_exposed = error!(State, "the layout is not exposed to this {audience}");
            self.check_open().err().unwrap_or(not_exposed)
        })
    }

    fn revoke(&self, region: &Region) -> Result<()> {
        self.revoke(region)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
    }
}
