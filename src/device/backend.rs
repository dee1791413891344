//! The raw interface that both back ends implement.

use std::os::fd::{BorrowedFd, RawFd};

use super::{CmChannel, Completions, DcBackend, DeviceInfo, Mtu, PortInfo, RecvWork, SendWork};
use crate::base::{Gid, Lkey, Psn, Qpn, Result, Rkey};

/// A back end's own name for one of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Raw(pub usize);

/// The kinds of object that a device makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A protection domain.
    Pd,
    /// A registered region.
    Mr,
    /// A completion queue.
    Cq,
    /// A queue pair.
    Qp,
    /// An address handle.
    Ah,
    /// A shared receive queue.
    Srq,
}

/// Who may do what to a region, or through a queue pair. Local reads are always allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Receives and reads may land in it. Remote writes need this too.
    pub local_write: bool,
    /// The peer may write.
    pub remote_write: bool,
    /// The peer may read.
    pub remote_read: bool,
}

impl Access {
    /// Only our own sends and writes can read it.
    pub const NONE: Self = Self { local_write: false, remote_write: false, remote_read: false };
    /// Only our own work requests can read and write it.
    pub const LOCAL: Self = Self { local_write: true, ..Self::NONE };
    /// The peer can write it.
    pub const REMOTE_WRITE: Self = Self { remote_write: true, ..Self::LOCAL };

    /// Whether a peer can reach it at all.
    pub fn is_remote(self) -> bool {
        self.remote_write || self.remote_read
    }
}

/// Memory to register.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// Part of this process's address space.
    Host {
        /// Where it starts.
        addr: usize,
        /// How long it is.
        len: usize,
    },
    /// A device's memory, such as a GPU's, by a pointer that the CPU must not follow.
    Device {
        /// Where it starts.
        addr: usize,
        /// How long it is.
        len: usize,
    },
    /// Part of a dma-buf.
    DmaBuf {
        /// The buffer, needed only while registering.
        fd: RawFd,
        /// Where the part starts.
        offset: u64,
        /// How long it is.
        len: usize,
    },
}

impl Memory {
    /// Its pointer, or its offset in the dma-buf.
    pub fn start(self) -> u64 {
        match self {
            Self::Host { addr, .. } | Self::Device { addr, .. } => addr as u64,
            Self::DmaBuf { offset, .. } => offset,
        }
    }

    /// Whether the CPU finds `len` bytes of it at `start`.
    pub(crate) fn has_on_host(self, start: u64, len: u32) -> bool {
        let Self::Host { addr, len: size } = self else { return false };
        let end = start.checked_sub(addr as u64).and_then(|offset| offset.checked_add(len.into()));
        end.is_some_and(|end| end <= size as u64)
    }

    /// How many bytes it has.
    pub fn size(self) -> usize {
        let (Self::Host { len, .. } | Self::Device { len, .. } | Self::DmaBuf { len, .. }) = self;
        len
    }
}

/// How to register a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MrOptions {
    /// Who may do what to it.
    pub access: Access,
    /// The address by which work requests name its first byte.
    pub iova: u64,
    /// Whether PCIe may reorder the device's writes to it. A completion still follows them all.
    pub relaxed_ordering: bool,
}

/// A region as the device knows it.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// The object.
    pub raw: Raw,
    /// Its key for our work requests.
    pub lkey: Lkey,
    /// Its key for the peer's.
    pub rkey: Rkey,
}

/// The sizes of a queue pair's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpShape {
    /// Outstanding send-queue requests.
    pub send_depth: u32,
    /// Outstanding receives.
    pub recv_depth: u32,
    /// Pieces in one send-queue request.
    pub send_sges: u32,
    /// Pieces in one receive.
    pub recv_sges: u32,
    /// Bytes in an inline payload. No device reports its limit; bnxt_re's can be as low as 96.
    pub inline_bytes: u32,
}

/// The way to a peer's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// Our port.
    pub port: u8,
    /// Our GID's place in the port's table.
    pub gid_index: u8,
    /// The peer's GID.
    pub peer_gid: Gid,
    /// The peer's LID.
    pub peer_lid: u16,
    /// Whether packets carry a global header, as they always do on Ethernet.
    pub global: bool,
    /// Both ends must use the same.
    pub mtu: Mtu,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// The DSCP and ECN byte.
    pub traffic_class: u8,
    /// The InfiniBand service level, or the Ethernet priority.
    pub service_level: u8,
}

/// How long a sender keeps trying, in the encodings of the InfiniBand specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    /// A packet is sent again after 4.096 us x 2^this without an acknowledgement.
    pub ack_timeout: u8,
    /// How many times.
    pub count: u8,
    /// How many times if the peer has no receive posted; 7 is for ever.
    pub rnr_count: u8,
}

/// A change of a queue pair's state, with the attributes that the change takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// From any state. Forgets all posted work; once it returns, no memory is touched. A NIC also
    /// drops the QP's unpolled completions, as it does on destroy; Soft-RoCE and soft keep them.
    Reset,
    /// From RESET. Receives can now be posted.
    Init {
        /// Our port.
        port: u8,
        /// The partition key's place in the port's table.
        pkey_index: u16,
        /// What the peer may do.
        access: Access,
    },
    /// From INIT. The QP now serves its peer.
    ReadyToReceive {
        /// The way to the peer.
        path: Path,
        /// The peer's queue pair.
        peer: Qpn,
        /// The PSN of the peer's first packet.
        psn: Psn,
        /// How many of the peer's reads are served at once.
        reads_in: u8,
        /// How long a peer that found no receive is asked to wait, encoded.
        rnr_timer: u8,
    },
    /// From RTR. Sends can now be posted.
    ReadyToSend {
        /// The PSN of our first packet.
        psn: Psn,
        /// How long to keep trying.
        retries: Retries,
        /// How many of our reads may be outstanding.
        reads_out: u8,
        /// If set, replaces what the peer may do.
        access: Option<Access>,
    },
    /// From any state but RESET. Posted work completes as flushed.
    Error,
}

/// Why a device has put a queue pair in the error state, where no completion says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpFault {
    /// The peer sent a packet that breaks the protocol, as one of another MTU does.
    InvalidRequest,
    /// The peer's address, length or key was refused.
    Access,
    /// The device could not go on.
    Fatal,
}

/// Something that a device reports through its file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The armed completion queue with this tag has a new entry, and is no longer armed.
    Completion(u64),
    /// This port's state, LID, GIDs or partition keys have changed.
    Port(u8),
    /// A queue pair has failed.
    Qp {
        /// Which.
        number: u32,
        /// Why.
        fault: QpFault,
    },
    /// The device has failed or was removed. Its descriptors need no more watching.
    Lost,
}

/// The verbs that rcgate uses, with the rules of libibverbs. Any thread may call any of them.
///
/// # Safety
///
/// A [`Raw`] passed to an unsafe method must be a live object of this back end, of the kind that
/// the argument names. A queue pair is used by one caller at a time.
#[allow(clippy::missing_safety_doc, reason = "the rule above covers every method")]
pub trait Backend: Send + Sync {
    /// The attributes that were read when it was opened.
    fn info(&self) -> &DeviceInfo;

    /// What its driver can do.
    fn traits(&self) -> super::DriverTraits {
        self.info().driver.traits()
    }

    /// Asks for a port's attributes afresh.
    fn query_port(&self, port: u8) -> Result<PortInfo>;

    /// Descriptors that are readable while [`Self::take_events`] has something to deliver.
    fn event_fds(&self) -> Vec<BorrowedFd<'_>>;

    /// Fetches and acknowledges the events waiting on the `source`th descriptor, without blocking.
    fn take_events(&self, source: usize, deliver: &mut dyn FnMut(Event));

    /// Opens its connection manager.
    fn open_cm(&self) -> Result<Box<dyn CmChannel>>;

    /// Its DC verbs, or why it has none.
    fn dc(&self) -> Result<&dyn DcBackend>;

    /// Makes a protection domain.
    fn alloc_pd(&self) -> Result<Raw>;

    /// Registers memory, which must stay valid until the region is destroyed.
    unsafe fn register(&self, pd: Raw, memory: Memory, options: MrOptions) -> Result<Registration>;

    /// Makes a completion queue whose events carry `tag`.
    fn create_cq(&self, depth: u32, tag: u64) -> Result<Raw>;

    /// A hint, for a new `cq`: one thread will poll all the queues that have this `poller`.
    unsafe fn set_poller(&self, _cq: Raw, _poller: usize) {}

    /// Whether a poll of `cq` has moved bytes since this was last asked. On a NIC, none does.
    unsafe fn take_progress(&self, _cq: Raw) -> bool {
        false
    }

    /// Makes a reliable-connection queue pair in RESET, with both queues completing on `cq`.
    unsafe fn create_qp(&self, pd: Raw, cq: Raw, shape: QpShape) -> Result<(Raw, Qpn)>;

    /// Destroys an object that has no children. After success for a region or a queue pair, the
    /// device touches no memory through it. After failure the object is still live.
    unsafe fn destroy(&self, kind: Kind, object: Raw) -> Result<()>;

    /// Changes a queue pair's state.
    unsafe fn modify_qp(&self, qp: Raw, transition: &Transition) -> Result<()>;

    /// Posts to the send queue, in order. After a failure, any leading part may have been posted.
    unsafe fn post_send(&self, qp: Raw, work: &[SendWork<'_>]) -> Result<()>;

    /// Posts to the receive queue, in order. After a failure, any leading part may have been posted.
    /// Polling may write to the start of a receive with the CPU, whatever its keys say.
    unsafe fn post_recv(&self, qp: Raw, work: &[RecvWork<'_>]) -> Result<()>;

    /// Appends as many waiting completions as fit, without blocking.
    unsafe fn poll_cq(&self, cq: Raw, out: &mut Completions) -> Result<()>;

    /// Asks for one [`Event::Completion`] when the next entry is added. Entries that are there
    /// already may raise none, so poll again after arming. Arm again after each event: mlx5 ignores
    /// a request that is made before its last event has been taken.
    unsafe fn arm_cq(&self, cq: Raw) -> Result<()>;
}
