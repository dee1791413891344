//! The TCP connection that carries a hello and its answer, and nothing else. Nothing here blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::process;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Shutdown, SocketFlags, SocketType, connect, shutdown, socket_with,
};

use super::wire::Greeting;
use crate::base::{Result, bail, error};
use crate::engine::{Runtime, Watch};

/// The addresses that `text` names: `HOST:PORT`, or a port alone for loopback. It may ask DNS.
pub(crate) fn resolve(text: &str) -> Result<Vec<SocketAddr>> {
    let text = text.trim();
    if text.split('%').next().is_some_and(|host| host.parse::<IpAddr>().is_ok()) {
        bail!(Arg, "the address {text:?} has no port; give HOST:PORT, with an IPv6 HOST in [ ]");
    }
    let found = match text.strip_prefix(':').unwrap_or(text).parse() {
        Ok(port) => Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))]),
        Err(_) => text.to_socket_addrs().map(Iterator::collect),
    };
    found.map_err(|cause| match cause.kind() {
        ErrorKind::InvalidInput => error!(Arg, "the address {text:?} is not HOST:PORT or PORT"),
        _ => error!(Wire, "cannot resolve {text:?}: {cause}"),
    })
}

/// A socket that is shut down when it is dropped. Closing it would leave it open in a forked child.
pub(crate) struct OwnedSocket<S: AsFd> {
    socket: S,
    /// A child that drops its copy must leave its parent's alone.
    owner: u32,
}

impl<S: AsFd> OwnedSocket<S> {
    pub(super) fn new(socket: S) -> Self {
        Self { socket, owner: process::id() }
    }
}

impl<S: AsFd> Deref for OwnedSocket<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.socket
    }
}

impl<S: AsFd> Drop for OwnedSocket<S> {
    fn drop(&mut self) {
        if self.owner == process::id() {
            // It fails only if the socket is not connected.
            let _ = shutdown(&self.socket, Shutdown::Both);
        }
    }
}

pub(crate) struct HandshakeSocket {
    stream: OwnedSocket<TcpStream>,
    received: Vec<u8>,
    _watch: Watch,
}

impl HandshakeSocket {
    /// `on_ready` is called on the reactor while there is something to read.
    pub(super) fn new(
        stream: TcpStream,
        runtime: &Runtime,
        on_ready: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        stream
            .set_nonblocking(true)
            .map_err(|cause| error!(Internal, "FIONBIO failed: {cause}"))?;
        let _watch = runtime.watch(stream.as_fd(), on_ready)?;
        Ok(Self { stream: OwnedSocket::new(stream), received: Vec::new(), _watch })
    }

    /// Starts to connect. Until that is done, [`Self::write`] would block.
    pub(super) fn connect(address: SocketAddr) -> io::Result<TcpStream> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = socket_with(family, SocketType::STREAM, flags, None)?;
        match connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Writes as much of `unsent` as it can, and removes that. A greeting fits in a new socket.
    pub(super) fn write(&mut self, unsent: &mut Vec<u8>) -> io::Result<()> {
        match (&*self.stream).write(unsent) {
            Ok(count) => drop(unsent.drain(..count)),
            Err(cause) if is_transient(&cause) => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    /// The peer's greeting, once it has all come. It reads no further than that.
    pub(crate) fn read_greeting(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let size =
                self.received.first_chunk().map_or(Ok(Greeting::PREFIX_BYTES), Greeting::size);
            let missing = size? - self.received.len();
            if missing == 0 {
                return Ok(Some(std::mem::take(&mut self.received)));
            }
            match (&*self.stream).take(missing as u64).read_to_end(&mut self.received) {
                Ok(count) if count == missing => {}
                Ok(_) => bail!(Wire, "the peer hung up during the greeting"),
                Err(cause) if is_transient(&cause) => return Ok(None),
                Err(cause) => bail!(Wire, "the greeting was cut off: {cause}"),
            }
        }
    }

    /// Whether no part of a greeting is waiting for the rest.
    pub(super) fn is_empty(&self) -> bool {
        self.received.is_empty()
    }

    /// Fails if the peer has hung up or sent more.
    pub(crate) fn check_quiet(&self) -> Result<()> {
        match self.stream.peek(&mut [0]) {
            Err(cause) if is_transient(&cause) => Ok(()),
            Ok(1..) => bail!(Double, "a second hello came on the connection"),
            _ => bail!(Wire, "the peer has hung up"),
        }
    }
}

pub(crate) fn is_transient(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
