//! A connection manager over TCP. Each end sends one hello, and the connection lasts until its
//! socket closes.

use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use arrayvec::ArrayVec;
use hashbrown::HashMap;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

use super::qp::check_reach;
use crate::base::{Error, Mutex, Psn, Qpn, Result, bail, error};
use crate::device::{CmChannel, CmEvent, CmEvents, CmId, CmTerms, Dial, Mtu, Path};

/// The last byte is the version.
const MAGIC: [u8; 5] = *b"rcCM\x01";
/// The magic, then in little-endian order the reads, the device's port, the QP number and the PSN.
const HELLO_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Hello {
    reads: u8,
    lid: u16,
    qpn: Qpn,
    psn: Psn,
}

impl Hello {
    pub fn encode(self) -> Vec<u8> {
        let (qpn, psn) = (self.qpn.get().to_le_bytes(), self.psn.get().to_le_bytes());
        [&MAGIC[..], &[self.reads], &self.lid.to_le_bytes(), &qpn, &psn].concat()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[reads, low, high], rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (qpn, psn) = rest.split_first_chunk()?;
        let qpn = Qpn::new(u32::from_le_bytes(*qpn)).ok()?;
        let psn = Psn::new(u32::from_le_bytes(psn.try_into().ok()?)).ok()?;
        Some(Self { reads, lid: u16::from_le_bytes([low, high]), qpn, psn })
    }
}

struct SoftCm {
    /// Where the device itself listens.
    device: SocketAddr,
    epoll: OwnedFd,
    endpoints: Mutex<HashMap<u64, Weak<Endpoint>>>,
}

enum Socket {
    Listening(TcpListener),
    Connected(TcpStream, IpAddr),
}

struct Endpoint {
    socket: Socket,
    psn: Psn,
    /// A dial's hello, until its socket has connected.
    unsent: Mutex<Option<Hello>>,
    received: Mutex<ArrayVec<u8, HELLO_BYTES>>,
    events: CmEvents,
    cm: Arc<SoftCm>,
}

fn failure(cause: impl Into<io::Error>) -> Error {
    error!(Internal, "soft's connection manager failed: {}", cause.into())
}

pub(super) fn open(device: SocketAddr) -> Result<Box<dyn CmChannel>> {
    let epoll = epoll::create(CreateFlags::CLOEXEC).map_err(failure)?;
    Ok(Box::new(Arc::new(SoftCm { device, epoll, endpoints: Mutex::default() })))
}

impl SoftCm {
    fn add(self: &Arc<Self>, socket: Socket, dial: Option<&Dial>) -> Result<Box<dyn CmId>> {
        let psn = Psn::wrapping(getrandom::u32().map_err(|cause| error!(Internal, "{cause}"))?);
        let hello = |dial: &Dial| Hello {
            reads: dial.reads_out,
            lid: self.device.port(),
            qpn: dial.qpn,
            psn,
        };
        let (unsent, (received, events)) = (Mutex::new(dial.map(hello)), Default::default());
        let endpoint =
            Arc::new(Endpoint { socket, psn, unsent, received, events, cm: self.clone() });
        self.endpoints.lock().insert(endpoint.key(), Arc::downgrade(&endpoint));
        let (key, flags) = (EventData::new_u64(endpoint.key()), EventFlags::IN | EventFlags::OUT);
        epoll::add(&self.epoll, endpoint.fd(), key, flags | EventFlags::ET).map_err(failure)?;
        Ok(Box::new(endpoint))
    }
}

impl CmChannel for Arc<SoftCm> {
    fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn dispatch(&self) {
        let mut room = [MaybeUninit::uninit(); 64];
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut room, Some(&Timespec::default())) else {
            return;
        };
        for event in ready {
            let endpoint = self.endpoints.lock().get(&event.data.u64()).and_then(Weak::upgrade);
            if let Some(endpoint) = endpoint.filter(|endpoint| !endpoint.events.is_closed())
                && let Err(cause) = endpoint.serve()
            {
                let is_refusal = cause.kind() == ErrorKind::ConnectionRefused;
                let event = if is_refusal { CmEvent::Refused } else { CmEvent::Closed };
                endpoint.events.push(event(error!(Wire, "{cause} on soft")));
            }
        }
    }

    fn dial(&self, dial: &Dial) -> Result<Box<dyn CmId>> {
        check_reach(self.device.ip(), dial.to.ip())?;
        let family = if dial.to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None).map_err(failure)?;
        net::bind(&socket, &SocketAddr::new(self.device.ip(), 0)).map_err(failure)?;
        match net::connect(&socket, &dial.to) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(cause) => bail!(Wire, "{cause} on soft"),
        }
        self.add(Socket::Connected(socket.into(), dial.to.ip()), Some(dial))
    }

    fn listen(&self, address: IpAddr) -> Result<(Box<dyn CmId>, u16)> {
        let listener = TcpListener::bind((address, 0)).map_err(failure)?;
        listener.set_nonblocking(true).map_err(failure)?;
        let port = listener.local_addr().map_err(failure)?.port();
        Ok((self.add(Socket::Listening(listener), None)?, port))
    }
}

impl Endpoint {
    fn fd(&self) -> BorrowedFd<'_> {
        match &self.socket {
            Socket::Listening(listener) => listener.as_fd(),
            Socket::Connected(stream, _) => stream.as_fd(),
        }
    }

    fn key(&self) -> u64 {
        self.fd().as_raw_fd() as u64
    }

    /// A new socket always has room for it.
    fn send(&self, hello: Hello) -> io::Result<()> {
        Ok(net::send(self.fd(), &hello.encode(), SendFlags::NOSIGNAL).map(drop)?)
    }

    fn serve(&self) -> io::Result<()> {
        let served = match &self.socket {
            Socket::Listening(listener) => {
                // A caller that cannot be taken must not close the listener.
                let _ = self.take_callers(listener);
                Ok(())
            }
            Socket::Connected(stream, _) => self.exchange(stream),
        };
        served.or_else(
            |cause| if cause.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(cause) },
        )
    }

    fn take_callers(&self, listener: &TcpListener) -> io::Result<()> {
        loop {
            let (stream, from) = listener.accept()?;
            stream.set_nonblocking(true)?;
            if let Ok(caller) = self.cm.add(Socket::Connected(stream, from.ip()), None) {
                self.events.push(CmEvent::Caller(caller));
            }
        }
    }

    fn exchange(&self, mut stream: &TcpStream) -> io::Result<()> {
        let unsent = *self.unsent.lock();
        if let Some(hello) = unsent {
            self.send(hello)?;
            *self.unsent.lock() = None;
        }
        loop {
            let mut bytes = [0; HELLO_BYTES];
            let count = stream.read(&mut bytes)?;
            let mut received = self.received.lock();
            if count == 0 || received.try_extend_from_slice(&bytes[..count]).is_err() {
                return Err(io::Error::other("the peer disconnected"));
            }
            if received.is_full() {
                drop(received);
                self.events.push(CmEvent::Agreed);
            }
        }
    }
}

impl CmId for Arc<Endpoint> {
    fn events(&self) -> &CmEvents {
        &self.events
    }

    fn advance(&mut self) -> Result<()> {
        Ok(())
    }

    fn terms(&self) -> Result<CmTerms> {
        let (Socket::Connected(_, peer), Some(hello)) =
            (&self.socket, Hello::parse(&self.received.lock()))
        else {
            bail!(Wire, "the peer is not this version of soft's connection manager");
        };
        let path = Path {
            port: 1,
            gid_index: 0,
            peer_gid: (*peer).into(),
            peer_lid: hello.lid,
            global: true,
            mtu: Mtu::MAX,
            hop_limit: 64,
            traffic_class: 0,
            service_level: 0,
        };
        let Hello { reads, qpn: peer, psn: receive_psn, .. } = hello;
        Ok(CmTerms {
            path,
            pkey_index: 0,
            peer,
            receive_psn,
            send_psn: self.psn,
            reads_out: reads,
            reads_in: reads,
        })
    }

    fn establish(&mut self) -> Result<()> {
        Ok(())
    }

    fn accept(&mut self, qpn: Qpn, reads: u8) -> Result<()> {
        self.send(Hello { reads, lid: self.cm.device.port(), qpn, psn: self.psn }).map_err(failure)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A forked child may have a copy of the socket, which would keep it in the epoll set.
        let _ = epoll::delete(&self.cm.epoll, self.fd());
        self.cm.endpoints.lock().remove(&self.key());
    }
}
