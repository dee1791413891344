//! A peer whose every byte the test chooses.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use rcgate::base::Qpn;
use rcgate::device::soft_frame::{Frame, Request, Segment, Ticket};
use rcgate::device::*;

use crate::rig::*;

pub struct Mock {
    listener: TcpListener,
    pub address: Address,
}

impl Mock {
    pub fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let local = listener.local_addr().unwrap();
        let address =
            Address { gid: local.ip().into(), lid: local.port(), qp: Qpn::new(5).unwrap() };
        Self { listener, address }
    }

    /// The device's next connection, past its hello.
    pub fn accept(&self) -> Wire {
        let mut wire = Wire::new(self.listener.accept().unwrap().0);
        assert!(matches!(wire.next(), Some((Frame::Hello(_), _))));
        wire
    }

    pub fn greet(&self, device: Address) -> Wire {
        let mut wire = Wire::to(device);
        wire.send(Frame::Hello(self.address.lid));
        wire
    }

    /// The first request that a QP connected on [`TERMS`] expects.
    pub fn request(&self, to: Address, op: SendOp, total: u32) -> Request {
        let (qp, sequence) = (self.address.qp.get(), TERMS.receive_psn.into());
        let (ticket, segment) = (Ticket { qp, attempt: 1, sequence }, Segment { total, offset: 0 });
        Request { ticket, to: to.qp.get(), mtu: Mtu::MAX, op, segment }
    }
}

pub struct Wire(pub TcpStream);

impl Wire {
    fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(GIVE_UP)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    pub fn to(device: Address) -> Self {
        Self::new(TcpStream::connect((device.gid.ip(), device.lid)).unwrap())
    }

    pub fn send(&mut self, frame: Frame) {
        self.write(&frame.encode());
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The next frame other than a sign of life, with its payload. `None` once it is closed.
    pub fn next(&mut self) -> Option<(Frame, Vec<u8>)> {
        let mut header = [0; Frame::BYTES];
        if let Err(cause) = self.0.read_exact(&mut header) {
            assert_ne!(cause.kind(), ErrorKind::WouldBlock, "gave up waiting");
            return None;
        }
        let frame = Frame::parse(&header).unwrap();
        let mut payload = vec![0; frame.payload() as usize];
        self.0.read_exact(&mut payload).unwrap();
        if frame == Frame::Alive { self.next() } else { Some((frame, payload)) }
    }

    pub fn next_request(&mut self) -> Request {
        match self.next() {
            Some((Frame::Request(request), _)) => request,
            other => panic!("{other:?} is not a request"),
        }
    }
}
