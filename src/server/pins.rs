//! Lending a session's buffer to the gateway, and taking it back.

use std::mem;

use super::session::{Content, PinState, ServerSession, end, set_paused};
use super::{ObjectVersion, Reason, ServerShared};
use crate::base::{Moment, Op, Result, SessionId, Status, bail, error};
use crate::session::State;

/// Names a lease or a view. It is the session's id under a key that only this server has, so it
/// needs no table of its own, and one of another kind or from another server finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinHandle(pub u128);

/// A session's buffer, which stays valid until its handle comes back.
#[derive(Clone, Copy, Debug)]
pub struct PinnedBuffer {
    /// The first byte.
    pub start: *mut u8,
    /// The session's size, or that of a streamed GET's buffer.
    pub len: usize,
    /// What to hand back.
    pub handle: PinHandle,
}

#[derive(Clone, Copy)]
enum PinKind {
    Lease,
    View,
}

/// Returns READY's pin, if it is out.
pub(super) fn release_final_pin(session: &mut ServerSession) -> Result<()> {
    if mem::take(&mut session.payload.final_pin) {
        session.release_io()?;
    }
    Ok(())
}

impl ServerShared {
    /// Lends a session's buffer, for the gateway to fill. While a staged GET waits for that, its
    /// client's timer is stopped.
    pub fn borrow_staging(&self, id: Option<SessionId>) -> Result<PinnedBuffer> {
        self.update(id, |session| {
            let is_streaming =
                session.state() == State::Transferring && session.payload.stream().is_some();
            if session.state() != State::Prepared && !is_streaming {
                bail!(Stale, "the session is {:?}, past Prepared", session.state());
            }
            if session.payload.lease != PinState::NotYet {
                bail!(Double, "the session's buffer has been borrowed, or it has a source");
            }
            let pinned = self.pinned(session, id, PinKind::Lease)?;
            session.acquire_io()?;
            session.payload.lease = PinState::Out;
            if session.op == Op::Get && !session.payload.staged {
                set_paused(session, true);
            }
            Ok(pinned)
        })
    }

    /// Takes a lease back. `filled` is the bytes written and their version, or `None` if the
    /// gateway failed. Anything but the whole size with a good version ends the session, except that
    /// neither is read for a streamed GET.
    pub fn finish_staging(
        &self,
        lease: PinHandle,
        filled: Option<(usize, Result<ObjectVersion>)>,
    ) -> Result<()> {
        let mut deadline = Moment::NEVER;
        let finished = self.unpin(lease, PinKind::Lease, |session| {
            let size = session.size;
            let version = match filled {
                Some(_) if session.payload.stream().is_some() => return Ok(()),
                Some((written, _)) if written as u64 != size => {
                    Err(error!(Short, "{written} bytes were staged, not {size}"))
                }
                Some((_, version)) => version,
                None => {
                    end(session, Reason::Cancelled);
                    return Ok(());
                }
            };
            let version = version.inspect_err(|_| end(session, Reason::Cancelled))?;
            if !mem::replace(&mut session.payload.staged, true) {
                (session.payload.version, deadline) = (version, set_paused(session, false));
            }
            Ok(())
        });
        self.reaper.run_by(deadline);
        finished
    }

    /// Borrows a session's buffer, copies `bytes` into it and hands it back, with no raw pointer.
    pub fn stage(&self, id: Option<SessionId>, bytes: &[u8], version: ObjectVersion) -> Result<()> {
        let lease = self.borrow_staging(id)?;
        let content = self.update(id, |session| Ok(session.payload.content.clone()));
        let copied = content.and_then(|content| match content {
            Some(Content::Staged(area)) => area.write(0, &bytes[..bytes.len().min(lease.len)]),
            _ => bail!(Stale, "the session has ended"),
        });
        self.finish_staging(lease.handle, Some((bytes.len(), copied.map(|()| version))))
    }

    /// Lends a completed PUT's bytes. READY's pin passes to the view.
    pub fn put_data(&self, id: Option<SessionId>) -> Result<PinnedBuffer> {
        self.update(id, |session| {
            if session.op != Op::Put || session.last_state() != State::Completing {
                bail!(State, "the session is not a PUT whose bytes have arrived");
            }
            if session.payload.view != PinState::NotYet {
                bail!(Double, "the PUT's bytes have been taken already");
            }
            if session.state() == State::Reaping {
                bail!(Stale, "the PUT was cancelled, and must not be stored");
            }
            let pinned = self.pinned(session, id, PinKind::View)?;
            (session.payload.view, session.payload.final_pin) = (PinState::Out, false);
            Ok(pinned)
        })
    }

    /// Takes a view back and ends its session. A committed PUT ends as done, even if it was
    /// cancelled meanwhile.
    pub fn finish_put(&self, view: PinHandle, committed: bool) -> Result<()> {
        self.unpin(view, PinKind::View, |session| {
            if committed {
                session.payload.reason = Some(Reason::Done);
            }
            end(session, Reason::Cancelled);
            Ok(())
        })
    }

    /// Takes READY's pin back, if it is out, and ends the session.
    pub fn finish_final(&self, id: Option<SessionId>) -> Result<()> {
        self.update(id, |session| {
            let served = session.payload.final_pin && session.op == Op::Get;
            end(session, if served { Reason::Done } else { Reason::Cancelled });
            release_final_pin(session)
        })
    }

    /// The C contract says that a handle's low half is never 0.
    pub(super) fn has_valid_handles(&self, id: SessionId) -> bool {
        [PinKind::Lease, PinKind::View].into_iter().all(|kind| self.handle(id, kind).0 as u64 != 0)
    }

    fn handle(&self, id: SessionId, kind: PinKind) -> PinHandle {
        PinHandle(u128::from_ne_bytes(id.0) ^ self.handle_keys[kind as usize])
    }

    fn pinned(
        &self,
        session: &ServerSession,
        id: Option<SessionId>,
        kind: PinKind,
    ) -> Result<PinnedBuffer> {
        let (Some(id), Some(Content::Staged(area) | Content::Streamed(_, Some(area)))) =
            (id, &session.payload.content)
        else {
            bail!(State, "the session has no staging buffer");
        };
        let len = session.payload.grant.amount().bytes as usize;
        Ok(PinnedBuffer { start: area.pointer(0, len)?, len, handle: self.handle(id, kind) })
    }

    /// Spends a handle and its pin, whatever `finish` says.
    fn unpin(
        &self,
        handle: PinHandle,
        kind: PinKind,
        finish: impl FnOnce(&mut ServerSession) -> Result<()>,
    ) -> Result<()> {
        let spent = || error!(Stale, "the handle is spent, or is not one of this server's");
        let id = SessionId((handle.0 ^ self.handle_keys[kind as usize]).to_ne_bytes());
        let finished = self.update(Some(id), |session| {
            let pin = match kind {
                PinKind::Lease => &mut session.payload.lease,
                PinKind::View => &mut session.payload.view,
            };
            if *pin != PinState::Out {
                return Err(spent());
            }
            *pin = PinState::Back;
            session.release_io()?;
            finish(session)
        });
        finished
            .map_err(|failure| if failure.status == Status::NoSession { spent() } else { failure })
    }
}
