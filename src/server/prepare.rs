//! PREPARE: admitting a session, which is quick, then providing for it, which may block.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::carrier::Order;
use super::ending::Notice;
use super::entry::{Entry, Lending, end};
use super::outbound::check_fits_one_write;
use super::{Extras, Phase, Prepare, Prepared, Reason, Service};
use crate::base::{Moment, Op, Psn, Result, SessionId, Status, bail, report};
use crate::engine::{Address, Patience, Route};
use crate::memory::{Range, Usage};
use crate::session::{Bytes, Session, State};
use crate::wire::Token;

const LARGEST_SIZE: u64 = i32::MAX as u64;
const LONGEST_TARGET: usize = 2047;

impl Service {
    /// Makes a session.
    pub fn prepare(&self, request: &Prepare<'_>, extras: Extras) -> Result<Prepared> {
        let (order, _notice) = self.admit(request, extras)?;
        self.provide(order, Patience::Spin)
    }

    /// As [`Self::prepare`], but only refusals are given here. Unless there is one, `done` gets the
    /// result on a worker, before the session's end is reported.
    pub fn start_prepare(
        self: &Arc<Self>,
        request: &Prepare<'_>,
        extras: Extras,
        done: impl FnOnce(Result<Prepared>) + Send + 'static,
    ) -> Result<()> {
        let (call, (order, notice)) = (self.call(), self.admit(request, extras)?);
        self.fabric.runtime.run(move || {
            done(call.provide(order, Patience::Yield));
            drop(notice);
        });
        Ok(())
    }

    /// Allows READY, or ends the session if the gateway has not `committed` to it.
    pub fn finish_prepare(&self, id: Option<SessionId>, committed: bool) -> Result<()> {
        self.update(id, |session| {
            if session.state() != State::Prepared {
                bail!(Stale, "the session is {:?}, past Prepared", session.state());
            } else if !committed {
                end(session, Reason::Cancelled);
            } else if session.op == Op::Get && !session.payload.staged {
                bail!(State, "a GET must be staged before its PREPARE is finished");
            } else {
                session.published = true;
            }
            Ok(())
        })
    }

    /// Leaves a pinned session in the table, where a cancel can already find it.
    fn admit(&self, request: &Prepare<'_>, extras: Extras) -> Result<(Order, Option<Arc<Notice>>)> {
        let stopwatch = self.counters.stopwatch();
        let Prepare { principal, op, target, offset, size, cookie, .. } = *request;
        check_extent(offset, size)?;
        let (peer_psn, source) = (Psn::new(request.psn)?, checked_source(request, extras.source)?);
        self.check_accepting()?;
        let id = self.new_id();
        let bytes = if source.is_some() { 0 } else { size };
        let grant = self.quotas.admit(principal, Usage { sessions: 1, qps: 1, bytes }, id)?;
        if target.len() > LONGEST_TARGET {
            bail!(Trunc, "the target has {} bytes; the most is {LONGEST_TARGET}", target.len());
        }
        let token = Token::parse(request.token)?.unwrap_or_default();
        let route = Arc::new(self.fabric.route_to(Address::of(&token))?);
        check_size(&route, op, size)?;
        check_fits_one_write(&route, source.as_ref().map_or(1, |ranges| ranges.len()))?;

        let (born, notice) = (Moment::now(), extras.on_end.map(Notice::new));
        let prepare_ms = extras.prepare_ms.unwrap_or(self.options.prepare_ms);
        let entry = Entry {
            grant,
            content: None,
            carrier: None,
            interrupt: None,
            lease: if source.is_some() { Lending::Back } else { Lending::NotYet },
            view: Lending::NotYet,
            final_pin: false,
            staged: source.is_some(),
            labels: extras.labels,
            tag: extras.tag,
            prepare_ms,
            execute_ms: extras.execute_ms.unwrap_or(self.options.execute_ms),
            born,
            stopwatch,
            counted_as: State::Prepared,
            bytes_moved: 0,
            reason: None,
            failure: None,
            notice: notice.clone(),
        };
        let mut session = Session::new(op, &principal.0, entry);
        (session.size, session.offset, session.cookie) = (size, offset, cookie);
        session.target = Bytes::from_slice(target);
        self.sessions.enter();
        self.table.insert(id, session).inspect_err(|_| self.sessions.leave())?;
        self.counters.moved(None, Some(State::Prepared));
        let order =
            Order { id, principal, op, size: size as u32, cookie, peer_psn, token, route, source };
        Ok((order, notice))
    }

    /// Spends the pin that [`Self::admit`] left.
    fn provide(&self, order: Order, patience: Patience) -> Result<Prepared> {
        // Asked again, since a shut-down that began meanwhile may have missed this session.
        let provisioned = self.check_accepting().and_then(|()| self.provision(&order, patience));
        let id = order.id;
        drop(order);
        let mut deadline = Moment::NEVER;
        let reply = self.update(Some(id), |session| {
            session.release_io()?;
            let provisioned = provisioned.inspect_err(|_| end(session, Reason::WireFailed))?;
            let entry = &mut session.payload;
            (entry.carrier, entry.content) = (Some(provisioned.carrier), Some(provisioned.content));
            self.counters.lap(&mut entry.stopwatch, Phase::Prepare);
            deadline = Moment::now().after(entry.prepare_ms);
            session.set_client_deadline(deadline);
            Ok(provisioned.reply)
        });
        self.reaper.run_by(deadline);
        if let Some(failure) = reply.as_ref().err().filter(|it| it.status == Status::Internal) {
            report!(self.logger, Error, "PREPARE failed: {failure}");
        }
        reply
    }

    fn check_accepting(&self) -> Result<()> {
        if self.closing.load(SeqCst) || !self.accepting.load(SeqCst) {
            self.counters.refused_while_draining();
            bail!(Limit, "the server is draining, and takes no new sessions");
        }
        Ok(())
    }

    fn new_id(&self) -> SessionId {
        loop {
            let id = SessionId(self.fabric.runtime.random.bytes());
            if self.has_valid_tickets(id) {
                return id;
            }
        }
    }
}

fn check_extent(offset: u64, size: u64) -> Result<()> {
    if !(1..=LARGEST_SIZE).contains(&size) {
        bail!(Arg, "size {size} is outside 1 to {LARGEST_SIZE}");
    }
    if offset > i64::MAX as u64 - size {
        bail!(Arg, "offset {offset} plus size {size} does not fit an int64_t");
    }
    Ok(())
}

fn check_size(route: &Route, op: Op, size: u64) -> Result<()> {
    let (rail, most) = (&route.rail, route.max_message);
    match op {
        _ if size <= most.into() => Ok(()),
        Op::Get if rail.adapter.config.split_gets => Ok(()),
        Op::Get => {
            bail!(Arg, "{rail} sends at most {most} bytes, not {size}: use ranges or split_gets")
        }
        Op::Put => bail!(Arg, "{rail} receives at most {most} bytes, not {size}: upload in parts"),
    }
}

/// `None` if the session is to be staged.
fn checked_source(request: &Prepare<'_>, mut source: Vec<Range>) -> Result<Option<Arc<[Range]>>> {
    if source.is_empty() {
        return Ok(None);
    }
    if request.op == Op::Put {
        bail!(Arg, "only a GET can have a source");
    }
    let total = source.iter().map(Range::size).fold(0, u64::saturating_add);
    if total != request.size {
        bail!(Arg, "the source has {total} bytes, but the size is {}", request.size);
    }
    source.retain(|range| range.size() > 0);
    Ok(Some(source.into()))
}
