//! Looking at sessions without changing them.

use super::ServerShared;
use super::session::{Content, ServerSession, no_session};
use crate::base::{Moment, Op, Principal, Result, SessionId, bail};
use crate::memory::Area;
use crate::session::State;
use crate::wire::Checksum;

/// A session as its owner or an operator sees it.
#[derive(Clone, Copy)]
pub struct Summary<'a> {
    /// Which session.
    pub id: SessionId,
    /// Its direction.
    pub op: Op,
    /// PREPARE's target.
    pub target: &'a [u8],
    /// Where in the object its bytes start.
    pub offset: u64,
    /// How many there are.
    pub size: u64,
    /// The gateway's name for it.
    pub tag: u64,
    /// Its state, or the last one before it ended.
    pub state: State,
    /// Whether it has ended but is still pinned.
    pub ending: bool,
    /// When it was prepared.
    pub born: Moment,
    /// The staging quota that it holds.
    pub staged_bytes: u64,
}

fn summary(id: SessionId, session: &ServerSession) -> Summary<'_> {
    Summary {
        id,
        op: session.op,
        target: &session.target,
        offset: session.offset,
        size: session.size,
        tag: session.payload.tag,
        state: session.last_state(),
        ending: session.state() == State::Reaping,
        born: session.payload.born,
        staged_bytes: session.payload.grant.amount().bytes,
    }
}

impl ServerShared {
    /// Has `copy` read a session of `principal`'s. It runs under the session's lock.
    pub fn info<T>(
        &self,
        id: Option<SessionId>,
        principal: Principal,
        copy: impl FnOnce(Summary<'_>) -> T,
    ) -> Result<T> {
        let id = id.ok_or_else(no_session)?;
        let read = |session: &mut ServerSession| {
            session.check_owner(&principal.0).map(|()| copy(summary(id, session)))
        };
        self.table.with(id, read).ok_or_else(no_session)?
    }

    /// A copy of each session, taken under its lock as the iterator reaches it.
    pub fn snapshot<T>(&self, copy: impl Fn(Summary<'_>) -> T) -> impl Iterator<Item = T> {
        self.table.ids().into_iter().filter_map(move |id| {
            let read = |it: &mut ServerSession| {
                it.payload.content.is_some().then(|| copy(summary(id, it)))
            };
            self.table.with(id, read).flatten()
        })
    }

    /// The CRC-64/NVME of a staged GET's or a completed PUT's bytes.
    pub fn checksum(&self, id: Option<SessionId>) -> Result<u64> {
        self.checksum_with(id, Area::add_to_checksum)
    }

    /// As [`Self::checksum`], with `add` in place of [`Area::add_to_checksum`].
    pub fn checksum_with(
        &self,
        id: Option<SessionId>,
        add: impl Fn(&Area, usize, usize, &mut Checksum) -> Result<()>,
    ) -> Result<u64> {
        let (content, size) = self.update(id, |session| {
            let whole = match session.op {
                Op::Get => session.payload.staged,
                Op::Put => session.last_state() == State::Completing,
            };
            let Some(content) = session.payload.content.clone().filter(|_| whole) else {
                bail!(State, "the session's bytes have not been staged or received yet");
            };
            if session.payload.stream().is_some() {
                bail!(State, "a streamed GET's bytes are never all here: sum its windows yourself");
            }
            session.acquire_io()?;
            Ok((content, session.size as usize))
        })?;
        let mut sum = Checksum::new();
        let read = match &content {
            Content::Staged(area) => add(area, 0, size, &mut sum),
            Content::Ranges(ranges) => ranges.iter().try_for_each(|range| {
                add(range.region().area(), range.offset() as usize, range.size() as usize, &mut sum)
            }),
            Content::Streamed(..) => unreachable!("it was refused"),
        };
        // Let go of first, since returning the pin may report that the ranges are free.
        drop(content);
        self.update(id, ServerSession::release_io)?;
        read.map(|()| sum.finish())
    }
}
