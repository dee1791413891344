//! PREPARE: admitting a session, which is quick, then getting its queue pair and buffer, which may
//! block.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::data_path::{Admitted, ByteSource, Provisioned};
use super::ending::EndGuard;
use super::get_path::check_fits_one_write;
use super::session::{PinState, SessionData, end};
use super::uncollected::CollectRace;
use super::{
    CallGuard, Outcome, Phase, Prepare, PrepareOptions, Prepared, Reason, ServerShared, Uncollected,
};
use crate::base::{Moment, Op, Psn, Result, SessionId, Status, bail};
use crate::engine::{Address, Route, WaitMode};
use crate::memory::{Range, Usage};
use crate::session::{Bytes, Session, State};
use crate::wire::Token;

pub(super) const MAX_SIZE: u64 = i32::MAX as u64;
const MAX_TARGET: usize = 2047;

impl ServerShared {
    /// Makes a session.
    pub fn prepare(&self, request: &Prepare<'_>, options: PrepareOptions) -> Result<Prepared> {
        let (admitted, _end_guard) = self.admit(request, options)?;
        let provisioned = self.provide(&admitted, WaitMode::Spin);
        self.record(admitted, provisioned, None)
    }

    /// As [`Self::prepare`], but only refusals are given here. Unless there is one, `done` gets the
    /// result, on this thread or a worker, before the session's end is reported.
    pub fn start_prepare(
        self: &Arc<Self>,
        request: &Prepare<'_>,
        options: PrepareOptions,
        done: impl FnOnce(Result<(Prepared, Uncollected)>) + Send + 'static,
    ) -> Result<()> {
        let (call, (admitted, end_guard)) = (self.call(), self.admit(request, options)?);
        let finish = move |call: CallGuard, admitted, provisioned| {
            let race = CollectRace::default();
            let reply = call.record(admitted, provisioned, Some(race.clone()));
            done(reply.map(|reply| (reply, Uncollected::new(&call, reply.id, race))));
            drop(end_guard);
        };
        let tenant = admitted.tenant;
        match admitted.is_quick().then(|| self.provide(&admitted, WaitMode::Inline)) {
            Some(Ok(provisioned)) => finish(call, admitted, Ok(provisioned)),
            _ => self.fabric.runtime.run_for(&tenant, move || {
                let provisioned = call.provide(&admitted, WaitMode::Yield);
                finish(call, admitted, provisioned);
            }),
        }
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
    fn admit(
        &self,
        request: &Prepare<'_>,
        options: PrepareOptions,
    ) -> Result<(Admitted, Option<Arc<EndGuard>>)> {
        let stopwatch = self.counters.stopwatch();
        let Prepare { principal, op, target, offset, size, cookie, .. } = *request;
        check_extent(offset, size)?;
        let peer_psn = Psn::new(request.psn)?;
        let source = checked_source(request, options.source, options.stream_buffer)?;
        self.check_accepting()?;
        let id = self.new_id();
        let bytes = source.staged_bytes(size);
        let grant = self.quotas.admit(principal, Usage { sessions: 1, qps: 1, bytes }, id)?;
        if target.len() > MAX_TARGET {
            bail!(Trunc, "the target has {} bytes; the most is {MAX_TARGET}", target.len());
        }
        let (token, route) = self
            .route(request, &source)
            .inspect_err(|refusal| self.log.refused_address(refusal))?;
        let tenant = *grant.tenant();

        let (born, end_guard) = (Moment::now(), options.on_end.map(EndGuard::new));
        let prepare_ms = options.prepare_ms.unwrap_or(self.options.prepare_ms);
        let entry = SessionData {
            grant,
            content: None,
            data_path: None,
            interrupt: None,
            lease: if matches!(source, ByteSource::Ranges(_)) {
                PinState::Back
            } else {
                PinState::NotYet
            },
            view: PinState::NotYet,
            final_pin: false,
            uncollected: None,
            outcome: Outcome::NoFault,
            staged: !matches!(source, ByteSource::Staged),
            version: options.version,
            tag: options.tag,
            prepare_ms,
            execute_ms: options.execute_ms.unwrap_or(self.options.execute_ms),
            paused_ms: None,
            born,
            stopwatch,
            counted_as: State::Prepared,
            bytes_moved: 0,
            reason: None,
            failure: None,
            on_abort: options.on_abort,
            end_guard: end_guard.clone(),
        };
        let mut session = Session::new(op, &principal.0, entry);
        (session.size, session.offset, session.cookie) = (size, offset, cookie);
        session.target = Bytes::from_slice(target);
        self.sessions.enter();
        self.table.insert(id, session).inspect_err(|_| self.sessions.leave())?;
        self.counters.moved(None, Some(State::Prepared));
        let admitted =
            Admitted { id, tenant, op, size: size as u32, cookie, peer_psn, token, route, source };
        Ok((admitted, end_guard))
    }

    /// The way to the client, if it can carry the session.
    fn route(&self, request: &Prepare<'_>, source: &ByteSource) -> Result<(Token, Arc<Route>)> {
        let token = Token::parse(request.token)?.unwrap_or_default();
        let route = self.fabric.route_to(Address::of(&token))?;
        if !matches!(source, ByteSource::Streamed { .. }) {
            check_size(&route, request.op, request.size)?;
        }
        if let ByteSource::Ranges(ranges) = source {
            check_fits_one_write(&route, ranges.len())?;
        }
        Ok((token, Arc::new(route)))
    }

    fn provide(&self, admitted: &Admitted, wait_mode: WaitMode) -> Result<Provisioned> {
        // Asked again, since a shut-down that began meanwhile may have missed this session.
        self.check_accepting().and_then(|()| self.provision(admitted, wait_mode))
    }

    /// Spends the pin that [`Self::admit`] left. A started call has a `race` for its result.
    fn record(
        &self,
        admitted: Admitted,
        provisioned: Result<Provisioned>,
        race: Option<CollectRace>,
    ) -> Result<Prepared> {
        let id = admitted.id;
        drop(admitted);
        let mut deadline = Moment::NEVER;
        let reply = self.update(Some(id), |session| {
            session.release_io()?;
            let provisioned = provisioned.inspect_err(|_| end(session, Reason::WireFailed))?;
            let entry = &mut session.payload;
            (entry.data_path, entry.content) =
                (Some(provisioned.data_path), Some(provisioned.content));
            entry.uncollected = race;
            self.counters.lap(&mut entry.stopwatch, Phase::Prepare);
            deadline = Moment::now().after(entry.prepare_ms);
            session.set_client_deadline(deadline);
            Ok(provisioned.reply)
        });
        self.reaper.run_by(deadline);
        if let Some(failure) = reply.as_ref().err().filter(|it| it.status == Status::Internal) {
            self.log.failed_prepare(failure);
        }
        reply
    }

    pub(super) fn check_accepting(&self) -> Result<()> {
        if self.closing.load(SeqCst) || !self.accepting.load(SeqCst) {
            self.counters.refused_while_draining();
            bail!(Limit, "the server is draining, and takes no new sessions");
        }
        Ok(())
    }

    fn new_id(&self) -> SessionId {
        loop {
            let id = SessionId(self.fabric.runtime.random.bytes());
            if self.has_valid_handles(id) {
                return id;
            }
        }
    }
}

fn check_extent(offset: u64, size: u64) -> Result<()> {
    if !(1..=MAX_SIZE).contains(&size) {
        bail!(Arg, "size {size} is outside 1 to {MAX_SIZE}");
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

fn checked_source(
    request: &Prepare<'_>,
    mut source: Vec<Range>,
    stream_buffer: Option<u64>,
) -> Result<ByteSource> {
    match (request.op, source.is_empty(), stream_buffer) {
        (_, true, None) => return Ok(ByteSource::Staged),
        (Op::Put, ..) => bail!(Arg, "only a GET can have a source, or be streamed"),
        (_, false, Some(_)) => bail!(Arg, "a streamed GET takes windows, and no source"),
        (_, true, Some(len)) if len > MAX_SIZE => {
            bail!(Arg, "a stream's buffer takes at most {MAX_SIZE} bytes, not {len}")
        }
        (_, true, Some(buffer_len)) => return Ok(ByteSource::Streamed { buffer_len }),
        (_, false, None) => {}
    }
    let total = source.iter().map(Range::size).fold(0, u64::saturating_add);
    if total != request.size {
        bail!(Arg, "the source has {total} bytes, but the size is {}", request.size);
    }
    source.retain(|range| range.size() > 0);
    Ok(ByteSource::Ranges(source.into()))
}
