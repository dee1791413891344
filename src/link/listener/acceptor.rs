//! A listener's socket, and the connections that have yet to be answered. It runs on the reactor.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::{iter, mem};

use super::applicant::Destination;
use super::{Applicant, ListenerShared, busy};
use crate::base::{Error, Moment, Result, error};
use crate::engine::Watch;
use crate::link::Event;
use crate::link::socket::{HandshakeSocket, OwnedSocket, is_transient};
use crate::link::wire::{Greeting, Refusal};

/// So that a flood leaves the reactor time for everything else.
const ACCEPTS_AT_ONCE: usize = 16;
/// How long to leave the socket alone when the process has run out of descriptors.
const PAUSE_MS: u64 = 100;

struct PendingConnection {
    socket: HandshakeSocket,
    address: SocketAddr,
    deadline: Moment,
}

/// Connections are numbered as they come and have one timeout, so the first in each map is both the
/// oldest and the next to expire.
pub(crate) struct Acceptor {
    socket: OwnedSocket<TcpListener>,
    watch: Option<Watch>,
    awaiting_hello: BTreeMap<u64, PendingConnection>,
    awaiting_answer: BTreeMap<u64, PendingConnection>,
    last_number: u64,
    /// To be sent and logged once the lock is released.
    refused: Vec<(PendingConnection, Refusal)>,
}

impl ListenerShared {
    /// Calls `first` once it can no longer fail, and before any peer is served.
    pub(super) fn start_accepting<T>(
        self: &Arc<Self>,
        socket: TcpListener,
        first: impl FnOnce() -> T,
    ) -> Result<T> {
        let mut acceptor = self.acceptor.lock();
        *acceptor = Some(Acceptor {
            watch: Some(self.watch(&socket)?),
            socket: OwnedSocket::new(socket),
            awaiting_hello: BTreeMap::new(),
            awaiting_answer: BTreeMap::new(),
            last_number: 0,
            refused: Vec::new(),
        });
        Ok(first())
    }

    /// Fails if a connection can no longer be answered.
    pub(super) fn check_connected(&self, number: u64) -> Result<()> {
        self.with_acceptor(|it| it.awaiting_answer.get(&number).map(drop)).ok_or_else(gone)
    }

    pub(super) fn answer(&self, number: u64, answer: &Greeting<'_>) -> Result<()> {
        let connection = self.with_acceptor(|it| it.awaiting_answer.remove(&number));
        let written = connection.ok_or_else(gone)?.socket.write(&mut answer.encode());
        written.map_err(|cause| error!(Wire, "cannot answer the peer's hello: {cause}"))
    }

    pub(super) fn tick(self: &Arc<Self>) {
        let (now, ms) = (Moment::precise(), self.options.connect_timeout_ms);
        self.with_acceptor(|acceptor| {
            for pending in [&mut acceptor.awaiting_hello, &mut acceptor.awaiting_answer] {
                while let Some(oldest) = pending.first_entry() {
                    if oldest.get().deadline > now {
                        self.timer.fire_by(oldest.get().deadline);
                        break;
                    }
                    let late = error!(Wire, "the listener's connect_timeout_ms ({ms}) has passed");
                    acceptor.refused.push((oldest.remove(), late.into()));
                }
            }
            if acceptor.watch.is_none() {
                acceptor.watch = self.watch(&acceptor.socket).ok();
                self.timer.fire_by(now.after(PAUSE_MS));
            }
            Some(())
        });
    }

    /// `None` if the listener has been destroyed.
    fn with_acceptor<T>(&self, job: impl FnOnce(&mut Acceptor) -> Option<T>) -> Option<T> {
        let (result, refused) = {
            let mut acceptor = self.acceptor.lock();
            let acceptor = acceptor.as_mut()?;
            (job(acceptor), mem::take(&mut acceptor.refused))
        };
        for (mut connection, refusal) in refused {
            self.note_refusal(&refusal, connection.address);
            // A peer that has gone needs no refusal.
            let _ = connection.socket.write(&mut Greeting::Refusal(refusal).encode());
        }
        result
    }

    fn watch(self: &Arc<Self>, socket: &TcpListener) -> Result<Watch> {
        let listener = Arc::downgrade(self);
        self.fabric.runtime.watch(socket.as_fd(), move || {
            let Some(listener) = listener.upgrade() else { return };
            // A hello that is there already is read before newer connections can crowd it out.
            let accepted = iter::from_fn(|| listener.with_acceptor(|it| listener.accept_one(it)));
            accepted.take(ACCEPTS_AT_ONCE).for_each(|number| listener.on_readable(number));
        })
    }

    fn accept_one(self: &Arc<Self>, acceptor: &mut Acceptor) -> Option<u64> {
        let (stream, address) = match acceptor.socket.accept() {
            Ok(accepted) => accepted,
            Err(it) if is_transient(&it) || it.kind() == ErrorKind::ConnectionAborted => {
                return None;
            }
            Err(_) => {
                acceptor.watch = None;
                self.timer.fire_by(Moment::now().after(PAUSE_MS));
                return None;
            }
        };
        // The oldest makes way, so that silent connections cannot keep others out.
        let max = self.options.max_pending;
        if acceptor.awaiting_hello.len() >= max as usize
            && let Some((_, oldest)) = acceptor.awaiting_hello.pop_first()
        {
            acceptor.refused.push((oldest, busy(max)));
        }
        acceptor.last_number += 1;
        let (listener, number) = (Arc::downgrade(self), acceptor.last_number);
        let on_ready = move || {
            if let Some(listener) = listener.upgrade() {
                listener.on_readable(number);
            }
        };
        let socket = HandshakeSocket::new(stream, &self.fabric.runtime, on_ready).ok()?;
        let deadline = Moment::now().after(self.options.connect_timeout_ms.into());
        acceptor.awaiting_hello.insert(number, PendingConnection { socket, address, deadline });
        self.timer.fire_by(deadline);
        Some(number)
    }

    fn on_readable(self: &Arc<Self>, number: u64) {
        if let Some(applicant) = self.with_acceptor(|it| self.read_hello(it, number)) {
            self.events.push((self.tag, Event::Applicant(applicant)));
        }
    }

    fn read_hello(self: &Arc<Self>, acceptor: &mut Acceptor, number: u64) -> Option<Applicant> {
        if let Some(connection) = acceptor.awaiting_answer.get(&number) {
            let error = connection.socket.check_quiet().err()?;
            acceptor.refused.push((acceptor.awaiting_answer.remove(&number)?, error.into()));
            return None;
        }
        let hello = acceptor.awaiting_hello.get_mut(&number)?.socket.read_greeting().transpose()?;
        let connection = acceptor.awaiting_hello.remove(&number)?;
        // A health check connects and hangs up, which is no failure.
        if hello.is_err() && connection.socket.is_empty() {
            return None;
        }
        let applicant = hello.map_err(Refusal::from).and_then(|hello| {
            connection.socket.check_quiet()?;
            Applicant::new(self, &hello, Destination::Socket(number), Some(connection.address))
        });
        match applicant {
            Ok(applicant) => {
                acceptor.awaiting_answer.insert(number, connection);
                Some(applicant)
            }
            Err(refusal) => {
                acceptor.refused.push((connection, refusal));
                None
            }
        }
    }
}

fn gone() -> Error {
    error!(Stale, "the applicant has hung up, sent a second hello or waited too long")
}
