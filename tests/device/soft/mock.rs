//! A peer whose every byte the test chooses.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use rcgate::base::Qpn;
use rcgate::device::soft_frame::{Frame, Request, RequestId, Segment, ShardId};
use rcgate::device::*;

use crate::rig::*;

pub struct MockPeer {
    listener: TcpListener,
    pub address: QpAddress,
}

impl MockPeer {
    pub fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let local = listener.local_addr().unwrap();
        let address =
            QpAddress { gid: local.ip().into(), lid: local.port(), qp: Qpn::new(5).unwrap() };
        Self { listener, address }
    }

    /// The device's next connection, past its hello.
    pub fn accept(&self) -> MockConnection {
        let mut connection = MockConnection::new(self.listener.accept().unwrap().0);
        assert!(matches!(connection.next(), Some((Frame::Hello { .. }, _))));
        connection
    }

    pub fn hello(&self, to: QpAddress) -> Frame {
        let (from, to) = (ShardId::of(self.address.qp.get()), ShardId::of(to.qp.get()));
        Frame::Hello { port: self.address.lid, from, to }
    }

    pub fn greet(&self, device: QpAddress) -> MockConnection {
        let mut connection = MockConnection::to(device);
        connection.send(self.hello(device));
        connection
    }

    /// The first request that a QP connected on [`DEFAULTS`] expects.
    pub fn request(&self, to: QpAddress, op: SendOp, total: u32) -> Request {
        let (qp, sequence) = (self.address.qp.get(), DEFAULTS.receive_psn.into());
        let (request_id, segment) =
            (RequestId { qp, attempt: 1, sequence }, Segment { total, offset: 0 });
        Request { request_id, to: to.qp.get(), mtu: Mtu::MAX, op, segment, dc_key: None }
    }
}

pub struct MockConnection(pub TcpStream);

impl MockConnection {
    fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    pub fn to(device: QpAddress) -> Self {
        Self::new(TcpStream::connect((device.gid.ip(), device.lid)).unwrap())
    }

    pub fn send(&mut self, frame: Frame) {
        self.write(&frame.encode());
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The next frame other than a keepalive, with its payload. `None` once it is closed.
    pub fn next(&mut self) -> Option<(Frame, Vec<u8>)> {
        let mut header = [0; Frame::BYTES];
        if let Err(cause) = self.0.read_exact(&mut header) {
            assert_ne!(cause.kind(), ErrorKind::WouldBlock, "gave up waiting");
            return None;
        }
        let frame = Frame::parse(&header).unwrap();
        let mut payload = vec![0; frame.payload() as usize];
        self.0.read_exact(&mut payload).unwrap();
        if frame == Frame::Keepalive { self.next() } else { Some((frame, payload)) }
    }

    pub fn next_request(&mut self) -> Request {
        match self.next() {
            Some((Frame::Request(request), _)) => request,
            other => panic!("{other:?} is not a request"),
        }
    }
}
