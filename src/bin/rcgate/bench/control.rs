//! The control connection: a versioned greeting, then JSON values that each follow their length.
//!
//! The server's values are results, and it closes the connection after an error.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::net::sockopt::set_tcp_congestion;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 12] = b"rcgate bench";
const VERSION: u32 = 1;
const MAX_VALUE_BYTES: u32 = 64 << 10;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than any row, since a link's work does not pass through here.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(900);

/// The server's first value.
#[derive(Serialize, Deserialize)]
pub struct ServerInfo {
    pub devices: String,
    /// The client chooses its own GID to match.
    pub gid: IpAddr,
}

pub struct Control {
    reader: BufReader<TcpStream>,
    frame: Vec<u8>,
    /// Whether we are a client, with a live server to wait for when hanging up.
    waits_on_close: bool,
}

impl Control {
    pub fn connect(address: SocketAddr) -> Result<(Self, ServerInfo)> {
        let stream = TcpStream::connect_timeout(&address, GREETING_TIMEOUT).with_context(|| {
            format!("cannot connect to {address} (is `rcgate bench --listen` running there?)")
        })?;
        let mut control =
            Self::greet(stream, REPLY_TIMEOUT).with_context(|| address.to_string())?;
        let server_info = control.result()?;
        control.waits_on_close = true;
        Ok((control, server_info))
    }

    pub fn accept(stream: TcpStream) -> Result<Self> {
        Self::greet(stream, REQUEST_TIMEOUT)
    }

    /// Sends a request and waits for its result.
    pub fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.send(request)?;
        self.result()
    }

    pub fn result<T: DeserializeOwned>(&mut self) -> Result<T> {
        let result =
            self.receive::<Result<T, String>>().inspect_err(|_| self.waits_on_close = false)?;
        let result = result.context("the server closed the connection")?;
        result.map_err(|failure| anyhow!("the server says: {failure}"))
    }

    pub fn reply(&mut self, value: impl Serialize) -> Result<()> {
        self.send(&Ok::<_, ()>(value))
    }

    /// Tells the client why its job is over, if it is still there.
    pub fn refuse(&mut self, failure: &Error) {
        let _ = self.send(&Err::<(), _>(format!("{failure:#}")));
    }

    /// Ends a job that has failed at our end, and adds the server's reason if it has one.
    pub fn explain(&mut self, failure: Error) -> Error {
        match self.hang_up() {
            Some(reason) => anyhow!("{failure:#}; the server says: {reason}"),
            None => failure,
        }
    }

    /// `None` if the peer has finished.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        if self.is_finished()? {
            return Ok(None);
        }
        let len = u32::from_le_bytes(self.read_array()?);
        ensure!(len <= MAX_VALUE_BYTES, "a message has {len} bytes; the most is {MAX_VALUE_BYTES}");
        self.frame.resize(len as usize, 0);
        self.reader.read_exact(&mut self.frame).map_err(connection_error)?;
        serde_json::from_slice(&self.frame).map(Some).context("a message is malformed")
    }

    /// Waits for more bytes, or for the peer to hang up.
    pub fn is_finished(&mut self) -> Result<bool> {
        loop {
            match self.reader.fill_buf() {
                // With a timeout set, Ctrl-Z and `fg` are enough to interrupt a read.
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                waiting => return Ok(waiting.map_err(connection_error)?.is_empty()),
            }
        }
    }

    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_bytes(&mut bytes).map(|()| bytes)
    }

    pub fn read_bytes(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.reader.read_exact(bytes).map_err(connection_error)
    }

    pub fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    fn greet(stream: TcpStream, timeout: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
        stream.set_write_timeout(Some(timeout))?;
        // As the software device does, since pacing would slow the TCP rows that it is judged by.
        if stream.peer_addr()?.ip().is_loopback() {
            let _ = set_tcp_congestion(&stream, "reno");
        }
        let mut control =
            Self { reader: BufReader::new(stream), frame: Vec::new(), waits_on_close: false };
        control
            .socket()
            .write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())
            .map_err(connection_error)?;
        let magic = control.read_array().context("no greeting came")?;
        ensure!(&magic == MAGIC, "the peer is not `rcgate bench`");
        let theirs = u32::from_le_bytes(control.read_array()?);
        ensure!(
            theirs == VERSION,
            "the peer speaks version {theirs} and we speak {VERSION}: use one release at both ends"
        );
        control.socket().set_read_timeout(Some(timeout))?;
        Ok(control)
    }

    /// Waits briefly for the server to hang up too, and gives any error that it sent first.
    fn hang_up(&mut self) -> Option<String> {
        if !mem::take(&mut self.waits_on_close) {
            return None;
        }
        self.socket().shutdown(Shutdown::Write).ok()?;
        self.socket().set_read_timeout(Some(GREETING_TIMEOUT)).ok()?;
        let last_result = self.receive::<Result<IgnoredAny, String>>().ok()??;
        let _ = self.is_finished();
        last_result.err()
    }

    fn send(&mut self, value: &impl Serialize) -> Result<()> {
        self.frame.resize(4, 0);
        serde_json::to_writer(&mut self.frame, value)?;
        let len = self.frame.len() as u32 - 4;
        self.frame[..4].copy_from_slice(&len.to_le_bytes());
        self.socket().write_all(&self.frame).map_err(connection_error)
    }
}

/// The server hangs up once it has freed the job's memory, which the next row may need.
impl Drop for Control {
    fn drop(&mut self) {
        self.hang_up();
    }
}

pub fn connection_error(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!("the peer has fallen silent"),
        ErrorKind::UnexpectedEof => anyhow!("the peer closed the connection"),
        _ => Error::new(cause).context("the control connection failed"),
    }
}
