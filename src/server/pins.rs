//! Lending a session's buffer to the gateway, and taking it back.

use std::mem;

use super::entry::{Content, Lending, Live, end};
use super::{Labels, Reason, Service};
use crate::base::{Op, Result, SessionId, Status, bail, error};
use crate::session::State;

/// Names a lease or a view. It is the session's id under a key that only this server has, so it
/// needs no table of its own, and one of another kind or from another server finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u128);

/// A session's buffer, which stays valid until its ticket comes back.
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    /// The first byte.
    pub start: *mut u8,
    /// The session's size.
    pub len: usize,
    /// What to hand back.
    pub ticket: Ticket,
}

#[derive(Clone, Copy)]
enum Kind {
    Lease,
    View,
}

impl Service {
    /// Lends a session's buffer, for the gateway to fill.
    pub fn borrow_staging(&self, id: Option<SessionId>) -> Result<Loan> {
        self.update(id, |session| {
            if session.state() != State::Prepared {
                bail!(Stale, "the session is {:?}, past Prepared", session.state());
            }
            if session.payload.lease != Lending::NotYet {
                bail!(Double, "the session's buffer has been borrowed, or it has a source");
            }
            let loan = self.loan(session, id, Kind::Lease)?;
            session.acquire_io()?;
            session.payload.lease = Lending::Out;
            Ok(loan)
        })
    }

    /// Takes a lease back. `filled` is the bytes written and their labels, or `None` if the
    /// gateway failed. Anything but the whole size with good labels ends the session.
    pub fn finish_staging(
        &self,
        lease: Ticket,
        filled: Option<(usize, Result<Labels>)>,
    ) -> Result<()> {
        self.redeem(lease, Kind::Lease, |session| {
            let size = session.size;
            let labels = match filled {
                Some((written, _)) if written as u64 != size => {
                    Err(error!(Short, "{written} bytes were staged, not {size}"))
                }
                Some((_, labels)) => labels,
                None => {
                    end(session, Reason::Cancelled);
                    return Ok(());
                }
            };
            session.payload.labels = labels.inspect_err(|_| end(session, Reason::Cancelled))?;
            session.payload.staged = true;
            Ok(())
        })
    }

    /// Borrows a session's buffer, copies `bytes` into it and hands it back, with no raw pointer.
    pub fn stage(&self, id: Option<SessionId>, bytes: &[u8], labels: Labels) -> Result<()> {
        let lease = self.borrow_staging(id)?;
        let content = self.update(id, |session| Ok(session.payload.content.clone()));
        let copied = content.and_then(|content| match content {
            Some(Content::Staged(area)) => area.write(0, &bytes[..bytes.len().min(lease.len)]),
            _ => bail!(Stale, "the session has ended"),
        });
        self.finish_staging(lease.ticket, Some((bytes.len(), copied.map(|()| labels))))
    }

    /// Lends a completed PUT's bytes. READY's pin passes to the view.
    pub fn put_data(&self, id: Option<SessionId>) -> Result<Loan> {
        self.update(id, |session| {
            if session.op != Op::Put || session.last_state() != State::Completing {
                bail!(State, "the session is not a PUT whose bytes have arrived");
            }
            if session.payload.view != Lending::NotYet {
                bail!(Double, "the PUT's bytes have been taken already");
            }
            if session.state() == State::Reaping {
                bail!(Stale, "the PUT was cancelled, and must not be stored");
            }
            let loan = self.loan(session, id, Kind::View)?;
            (session.payload.view, session.payload.final_pin) = (Lending::Out, false);
            Ok(loan)
        })
    }

    /// Takes a view back and ends its session. The gateway's word overrides a cancel.
    pub fn finish_put(&self, view: Ticket, committed: bool) -> Result<()> {
        self.redeem(view, Kind::View, |session| {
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
            let pinned = mem::take(&mut session.payload.final_pin);
            let served = pinned && session.op == Op::Get;
            end(session, if served { Reason::Done } else { Reason::Cancelled });
            if pinned {
                session.release_io()?;
            }
            Ok(())
        })
    }

    /// The C contract says that a ticket's low half is never 0.
    pub(super) fn has_valid_tickets(&self, id: SessionId) -> bool {
        [Kind::Lease, Kind::View].into_iter().all(|kind| self.ticket(id, kind).0 as u64 != 0)
    }

    fn ticket(&self, id: SessionId, kind: Kind) -> Ticket {
        Ticket(u128::from_ne_bytes(id.0) ^ self.ticket_keys[kind as usize])
    }

    fn loan(&self, session: &Live, id: Option<SessionId>, kind: Kind) -> Result<Loan> {
        let (Some(id), Some(Content::Staged(area))) = (id, &session.payload.content) else {
            bail!(State, "the session has no staging buffer");
        };
        let len = session.size as usize;
        Ok(Loan { start: area.pointer(0, len)?, len, ticket: self.ticket(id, kind) })
    }

    /// Spends a ticket and its pin, whatever `finish` says.
    fn redeem(
        &self,
        ticket: Ticket,
        kind: Kind,
        finish: impl FnOnce(&mut Live) -> Result<()>,
    ) -> Result<()> {
        let spent = || error!(Stale, "the handle is spent, or is not one of this server's");
        let id = SessionId((ticket.0 ^ self.ticket_keys[kind as usize]).to_ne_bytes());
        let finished = self.update(Some(id), |session| {
            let lending = match kind {
                Kind::Lease => &mut session.payload.lease,
                Kind::View => &mut session.payload.view,
            };
            if *lending != Lending::Out {
                return Err(spent());
            }
            *lending = Lending::Back;
            session.release_io()?;
            finish(session)
        });
        finished
            .map_err(|failure| if failure.status == Status::NoSession { spent() } else { failure })
    }
}
