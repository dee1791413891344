//! Taking a hello to a listener, and bringing back its answer.

use std::net::SocketAddr;

use super::shared::LinkShared;
use super::socket::HandshakeSocket;
use super::wire::{Greeting, Refusal};
use crate::base::{Error, Moment, Result, bail};

/// The reactor watches only for reading, so a connection that is being made is tried this often.
const CONNECT_POLL_MS: u64 = 2;
/// A busy listener is asked again after a random time of up to this, which doubles each time.
const FIRST_BACKOFF_MS: u64 = 16;
const MAX_BACKOFF_MS: u64 = 256;

/// A hello on its way to a listener, by the first of its addresses that takes it.
pub(super) struct Dial {
    /// The one being tried is last.
    addresses: Vec<SocketAddr>,
    hello: Vec<u8>,
    /// With what it has yet to take of the hello.
    socket: Option<(HandshakeSocket, Vec<u8>)>,
    retry_at: Moment,
    backoff_ms: u64,
    /// What the listener last said, if it was too busy.
    refusal: Option<Error>,
}

impl Dial {
    pub(super) fn new(mut addresses: Vec<SocketAddr>, hello: Vec<u8>) -> Self {
        addresses.reverse();
        let (retry_at, backoff_ms) = (Moment::default(), FIRST_BACKOFF_MS);
        Self { addresses, hello, socket: None, retry_at, backoff_ms, refusal: None }
    }

    /// Why there is no answer, if the listener is too busy. It says that at once, so a hello that
    /// it has kept for a while is waiting for its application instead.
    pub(crate) fn take_refusal(&mut self, now: Moment) -> Option<Error> {
        self.refusal.take().filter(|_| now < self.retry_at.after(MAX_BACKOFF_MS))
    }

    /// The listener's final answer, once it has come.
    pub(super) fn step(&mut self, link: &LinkShared, now: Moment) -> Result<Option<Vec<u8>>> {
        if now >= self.retry_at {
            let Some(answer) = self.exchange(link)? else { return Ok(None) };
            let Ok(Greeting::Refusal(Refusal { error, is_temporary: true })) =
                Greeting::parse(&answer)
            else {
                return Ok(Some(answer));
            };
            let random = u64::from_le_bytes(link.fabric.runtime.random.bytes());
            self.retry_at = now.after(1 + random % self.backoff_ms);
            self.backoff_ms = (2 * self.backoff_ms).min(MAX_BACKOFF_MS);
            (self.socket, self.refusal) = (None, Some(error));
        }
        link.timer.fire_by(self.retry_at);
        Ok(None)
    }

    fn exchange(&mut self, link: &LinkShared) -> Result<Option<Vec<u8>>> {
        loop {
            let Some(&address) = self.addresses.last() else {
                bail!(Wire, "the host has no address")
            };
            let has_sent_all = match &mut self.socket {
                Some((socket, unsent)) if unsent.is_empty() => return socket.read_greeting(),
                Some((socket, unsent)) => socket.write(unsent).map(|()| unsent.is_empty()),
                None => match HandshakeSocket::connect(address) {
                    Ok(stream) => {
                        let ticker = LinkShared::ticker(link.weak());
                        let socket = HandshakeSocket::new(stream, &link.fabric.runtime, ticker)?;
                        self.socket = Some((socket, self.hello.clone()));
                        continue;
                    }
                    Err(cause) => Err(cause),
                },
            };
            match has_sent_all {
                Ok(true) => {}
                Ok(false) => {
                    link.timer.fire_by(Moment::precise().after(CONNECT_POLL_MS));
                    return Ok(None);
                }
                Err(cause) if self.addresses.len() == 1 => {
                    bail!(Wire, "cannot connect to {address}: {cause}")
                }
                Err(_) => {
                    self.addresses.pop();
                    self.socket = None;
                }
            }
        }
    }
}
