//! Two connected queue pairs, and memory for them.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, ptr, slice, thread};

use rcgate::base::{Gid, Psn, Qpn};
use rcgate::device::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

pub const MIB: usize = 1 << 20;
pub const ALL: Access = Access { local_write: true, remote_write: true, remote_read: true };
pub const SEND: SendOp = SendOp::Send { immediate: None };
pub const SHAPE: QpShape =
    QpShape { send_depth: 128, recv_depth: 128, send_sges: 4, recv_sges: 4, inline_bytes: 64 };
/// Outlasts any stall of a busy host.
pub const LONG_RETRIES: Retries = Retries { ack_timeout: 18, count: 6, rnr_count: 7 };
/// For work that is meant to run out of retries.
pub const SHORT_RETRIES: Retries = Retries { ack_timeout: 10, count: 2, rnr_count: 7 };
/// Only a test that has failed waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub fn open(name: &str) -> Arc<Device> {
    Device::new(open_backend(name).unwrap())
}

fn open_from(variable: &str) -> Arc<Device> {
    open(&env::var(variable).unwrap_or(SOFT.into()))
}

pub fn wait_for<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = ready() {
            return found;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "gave up waiting");
        thread::yield_now();
    }
}

/// Bytes that are never zero, and do not repeat at any power of two.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (1..=251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

pub struct Pages {
    pub addr: usize,
    len: usize,
}

impl Pages {
    pub fn new(len: usize, protection: ProtFlags) -> Arc<Self> {
        // SAFETY: the kernel picks a free address.
        let addr = unsafe { mmap_anonymous(ptr::null_mut(), len, protection, MapFlags::PRIVATE) };
        Arc::new(Self { addr: addr.unwrap() as usize, len })
    }

    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: it is mapped.
        unsafe { slice::from_raw_parts(self.addr as *const u8, self.len) }.to_vec()
    }

    pub fn is_blank(&self) -> bool {
        self.bytes() == vec![0; self.len]
    }

    pub fn set(&self, bytes: &[u8]) {
        // SAFETY: it is mapped, and no other slice of it exists.
        let whole = unsafe { slice::from_raw_parts_mut(self.addr as *mut u8, self.len) };
        whole[..bytes.len()].copy_from_slice(bytes);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: it is our mapping.
        unsafe { munmap(self.addr as *mut _, self.len) }.unwrap();
    }
}

// SAFETY: it stays mapped until it is dropped.
unsafe impl Pinnable for Pages {
    fn memory(&self) -> Memory {
        Memory::Host { addr: self.addr, len: self.len }
    }
}

pub struct Buffer {
    pub mr: Mr,
    pub pages: Arc<Pages>,
}

impl Buffer {
    pub fn blank(pd: &Arc<Pd>, len: usize, access: Access) -> Self {
        let pages = Pages::new(len, ProtFlags::READ | ProtFlags::WRITE);
        Self { mr: Mr::new(pd, &pages, access).unwrap(), pages }
    }

    pub fn patterned(pd: &Arc<Pd>, len: usize, access: Access) -> Self {
        let buffer = Self::blank(pd, len, access);
        buffer.pages.set(&pattern(len));
        buffer
    }

    pub fn whole(&self) -> [Sge; 1] {
        [self.mr.sge(0, self.pages.len as u32)]
    }

    pub fn write(&self, offset: u64) -> SendOp {
        SendOp::Write { to: self.mr.remote(offset), immediate: None }
    }

    pub fn read(&self, offset: u64) -> SendOp {
        SendOp::Read { from: self.mr.remote(offset) }
    }
}

#[derive(Clone, Copy)]
pub struct QpAddress {
    pub gid: Gid,
    pub lid: u16,
    pub qp: Qpn,
}

/// How one end connects.
#[derive(Clone, Copy)]
pub struct ConnectOptions {
    pub access: Access,
    pub mtu: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub retries: Retries,
}

/// The PSNs wrap after a few packets.
pub const DEFAULTS: ConnectOptions = ConnectOptions {
    access: ALL,
    mtu: 4096,
    send_psn: 0xff_fff0,
    receive_psn: 0xff_fff0,
    retries: LONG_RETRIES,
};

pub struct Endpoint {
    pub qp: Qp,
    pub cq: Arc<Cq>,
    pub pd: Arc<Pd>,
    pub address: QpAddress,
    gid_index: u8,
    polled: Completions,
}

impl Endpoint {
    /// In RESET. Its completion queue's tag is 7.
    pub fn new(device: &Arc<Device>) -> Self {
        Self::shaped(device, SHAPE, 512)
    }

    pub fn shaped(device: &Arc<Device>, shape: QpShape, cq_depth: u32) -> Self {
        let port = device.backend().query_port(1).unwrap();
        let entry = choose_gid(&port, GidRule::Automatic, None, has_route).unwrap().entry;
        let (pd, cq) = (Pd::new(device).unwrap(), Cq::new(device, cq_depth, 7).unwrap());
        let qp = Qp::new(&pd, &cq, shape).unwrap();
        let address = QpAddress { gid: entry.gid, lid: port.lid, qp: qp.number() };
        Self { qp, cq, pd, address, gid_index: entry.index, polled: Completions::new() }
    }

    pub fn server() -> Self {
        Self::new(&open_from("TEST_SERVER_DEVICE"))
    }

    pub fn client() -> Self {
        Self::new(&open_from("TEST_CLIENT_DEVICE"))
    }

    pub fn device(&self) -> &Arc<Device> {
        self.pd.device()
    }

    /// To INIT, RTR and RTS.
    pub fn steps(&self, peer: QpAddress, options: ConnectOptions) -> [Transition; 3] {
        let path = Path {
            port: 1,
            gid_index: self.gid_index,
            peer_gid: peer.gid,
            peer_lid: peer.lid,
            global: true,
            mtu: Mtu::new(options.mtu).unwrap(),
            hop_limit: 64,
            traffic_class: 0,
            service_level: 0,
        };
        let [send, receive] = [options.send_psn, options.receive_psn].map(Psn::wrapping);
        let (peer, retries) = (peer.qp, options.retries);
        [
            Transition::Init { port: 1, pkey_index: 0, access: options.access },
            Transition::ReadyToReceive { path, peer, psn: receive, reads_in: 4, rnr_timer: 12 },
            Transition::ReadyToSend { psn: send, retries, reads_out: 4, access: None },
        ]
    }

    pub fn take_steps(&mut self, steps: &[Transition]) {
        steps.iter().for_each(|step| self.qp.modify(step).unwrap());
    }

    pub fn connect(&mut self, peer: QpAddress, options: ConnectOptions) {
        self.take_steps(&self.steps(peer, options));
    }

    /// From RTR.
    pub fn seal(&mut self) {
        let (psn, access) = (Psn::wrapping(0), Some(Access::NONE));
        self.take_steps(&[Transition::ReadyToSend {
            psn,
            retries: LONG_RETRIES,
            reads_out: 1,
            access,
        }]);
    }

    pub fn post(&mut self, id: u64, op: SendOp, list: &[Sge]) {
        self.qp.post_send(&[work(id, op, list)]).unwrap();
    }

    pub fn receive(&mut self, id: u64, scatter: &[Sge]) {
        self.qp.post_recv(&[RecvWork { id, scatter }]).unwrap();
    }

    /// Posts one request and waits for it.
    pub fn run(&mut self, op: SendOp, list: &[Sge]) -> WorkStatus {
        self.post(0, op, list);
        self.next().status
    }

    pub fn poll(&mut self) -> Option<Completion> {
        if self.polled.is_empty() {
            self.cq.poll(&mut self.polled).unwrap();
        }
        self.polled.pop_at(0)
    }

    pub fn next(&mut self) -> Completion {
        wait_for(|| self.poll())
    }

    #[track_caller]
    pub fn expect(&mut self, id: u64, status: WorkStatus) -> Completion {
        let done = self.next();
        assert_eq!((done.id, done.status), (id, status));
        done
    }

    /// The completion events that come within `timeout`.
    pub fn events(&self, timeout: Duration) -> Vec<Event> {
        let backend = self.device().backend();
        let mut fds = [PollFd::from_borrowed_fd(backend.event_fds()[0], PollFlags::IN)];
        poll(&mut fds, Some(&timeout.try_into().unwrap())).unwrap();
        let mut events = Vec::new();
        backend.take_events(0, &mut |event| events.push(event));
        events
    }
}

pub fn work(id: u64, op: SendOp, list: &[Sge]) -> SendWork<'_> {
    SendWork { id, op, payload: Payload::Gather(list), signalled: true }
}

pub fn join(
    (mut a, a_options): (Endpoint, ConnectOptions),
    (mut b, b_options): (Endpoint, ConnectOptions),
) -> (Endpoint, Endpoint) {
    a.connect(b.address, a_options);
    b.connect(a.address, b_options);
    (a, b)
}

pub fn pair_on(client: ConnectOptions, server: ConnectOptions) -> (Endpoint, Endpoint) {
    join((Endpoint::client(), client), (Endpoint::server(), server))
}

/// A client and a server.
pub fn pair() -> (Endpoint, Endpoint) {
    pair_on(DEFAULTS, DEFAULTS)
}
