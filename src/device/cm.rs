//! A connection manager: it settles the QP numbers, PSNs and path between two IP endpoints.
//!
//! It never touches a queue pair. The caller makes the transitions, with its own settings and in
//! its own protection domain.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;

use atomic_waker::AtomicWaker;

use super::{Path, Retries};
use crate::base::{Error, Mutex, Psn, Qpn, Result};

/// A call to make.
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    /// Our address, or `None` to leave it to the routing table.
    pub from: Option<IpAddr>,
    /// Where the peer listens.
    pub to: SocketAddr,
    /// Our queue pair.
    pub qpn: Qpn,
    /// How many reads we would like to have outstanding.
    pub reads_out: u8,
    /// What the peer should use.
    pub retries: Retries,
    /// The DSCP and ECN byte.
    pub traffic_class: u8,
}

/// What the two ends have agreed.
#[derive(Clone, Copy, Debug)]
pub struct CmTerms {
    /// The way to the peer.
    pub path: Path,
    /// Where the connection's partition is in our port's table.
    pub pkey_index: u16,
    /// The peer's queue pair.
    pub peer: Qpn,
    /// The PSN of the peer's first packet.
    pub receive_psn: Psn,
    /// The PSN of ours.
    pub send_psn: Psn,
    /// How many of our reads the peer serves at once.
    pub reads_out: u8,
    /// How many of its reads the peer asks us to serve at once.
    pub reads_in: u8,
}

/// Something that has happened to a [`CmId`].
pub enum CmEvent {
    /// A step of a dial is done. [`CmId::advance`] starts the next.
    Progress,
    /// [`CmId::terms`] are known.
    Agreed,
    /// A listener has a caller. Dropping it refuses the call.
    Caller(Box<dyn CmId>),
    /// The peer's host has answered a dial, and will not take it.
    Refused(Error),
    /// It has failed or was disconnected.
    Closed(Error),
}

/// The events of one [`CmId`].
#[derive(Default)]
pub struct CmEvents {
    waiting: Mutex<VecDeque<CmEvent>>,
    is_closed: AtomicBool,
    waker: AtomicWaker,
}

impl CmEvents {
    /// Adds one, and wakes whoever is watching.
    pub fn push(&self, event: CmEvent) {
        self.is_closed.fetch_or(matches!(event, CmEvent::Refused(_) | CmEvent::Closed(_)), SeqCst);
        self.waiting.lock().push_back(event);
        self.waker.wake();
    }

    /// The oldest.
    pub fn pop(&self) -> Option<CmEvent> {
        self.waiting.lock().pop_front()
    }

    /// Has `waker` woken once, at the next event, in place of any earlier one.
    pub(crate) fn watch(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    /// Whether [`CmEvent::Refused`] or [`CmEvent::Closed`] has come.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }
}

/// One end of a connection, or a listener. Dropping it disconnects, and waits for no answer.
pub trait CmId: Send + Sync {
    /// What has happened to it.
    fn events(&self) -> &CmEvents;

    /// Follows [`CmEvent::Progress`].
    fn advance(&mut self) -> Result<()>;

    /// Follows [`CmEvent::Agreed`].
    fn terms(&self) -> Result<CmTerms>;

    /// Tells the listener that a dial's queue pair is ready.
    fn establish(&mut self) -> Result<()>;

    /// Tells a caller that `qpn` is ready, and serves `reads_in` of its reads at once.
    fn accept(&mut self, qpn: Qpn, reads_in: u8) -> Result<()>;
}

/// The connection manager of one device.
pub trait CmChannel: Send + Sync {
    /// Readable while [`Self::dispatch`] has work.
    fn fd(&self) -> BorrowedFd<'_>;

    /// Hands each waiting event to its id, without blocking.
    fn dispatch(&self);

    /// Starts a call.
    fn dial(&self, dial: &Dial) -> Result<Box<dyn CmId>>;

    /// Listens on a free port of `address`, and says which.
    fn listen(&self, address: IpAddr) -> Result<(Box<dyn CmId>, u16)>;
}
