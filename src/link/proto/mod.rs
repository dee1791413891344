//! The protocol of one end of a link, with no I/O.
//!
//! A [`Connection`] calls no verb, takes no lock and reads no clock. Its owner hands it the time
//! with each packet, completion and call of the application's, and then takes what it has for the
//! outside:
//!
//! | Call | Gives |
//! |---|---|
//! | [`Connection::poll_transmit`] | Work requests to post |
//! | [`Connection::poll_ended`] | When to destroy the queue pairs |
//! | [`Connection::poll_events`] | What the application must hear |
//! | [`Connection::poll_timeout`] | When to call [`Connection::handle_timeout`] |

mod admission;
mod calls;
mod credit;
mod frame_queue;
mod lifetime;
mod op;
mod op_table;
mod operations;
mod packets;
mod receiving;
mod rendezvous;
mod send_queue;
mod sending;
mod stats;
mod work;

use std::collections::VecDeque;
use std::mem;

use admission::Outbox;
use lifetime::Lifetime;
pub(crate) use op::Callback;
pub use op::{CompletedOp, PendingOp};
use op_table::{OpId, OpTable};
pub use operations::Refused;
use packets::Packets;
use receiving::Inbox;
pub use receiving::IncomingMessage;
use rendezvous::Rendezvous;
use send_queue::SendQueue;
pub use stats::LinkStats;
pub(crate) use work::MAX_POSTED_BYTES;
pub use work::{PAD_BYTES, RENDEZVOUS_DEPTH, SLOTS, Transmit, WorkId};

use super::{Failure, LinkOptions, Terms};
use crate::base::{Error, Lkey, Moment, Result, error};
use crate::device::{Completion, Mtu, Sge, WorkStatus};

/// What the application must hear, in order.
pub enum ConnectionEvent {
    /// The peer has been heard.
    Opened(Terms),
    /// A message, a notice or a call. Give it to [`Connection::release`] when it is done with.
    Arrived(Box<IncomingMessage>),
    /// An operation has ended, and its memory is free.
    Completed(CompletedOp),
    /// The peer asks for its call with this number to end soon.
    Abandoned(u64),
    /// Every operation has completed. Call [`Connection::handle_collected`] once the application
    /// has acted on the events before this one.
    Stopped {
        /// How the link ended.
        end: Result<()>,
        /// Whether either end gave it up, so that nothing failed here.
        was_aborted: bool,
    },
    /// The last event.
    Closed(Result<()>),
}

/// What is known once the queue pairs are paired.
#[derive(Clone)]
pub struct Pairing {
    /// What the two ends agreed.
    pub terms: Terms,
    /// The peer's own `peer_timeout_ms`.
    pub peer_timeout_ms: u32,
    /// Whether the peer is known to be paired already, so that this end sends the first packet.
    pub sends_first: bool,
    /// Entries in the requester's send queue. More than [`SLOTS`].
    pub send_depth: u32,
    /// Pieces in one write.
    pub write_sges: usize,
    /// Pieces in one read.
    pub read_sges: usize,
    /// Pieces in one request on the rendezvous queue pair, besides a pad.
    pub rendezvous_sges: usize,
    /// [`PAD_BYTES`] of host memory that the NIC may read and write, and the peer may see.
    pub pad: Sge,
    /// How long a NIC takes to send a lost packet again.
    pub resend_ms: u32,
    /// Names our port in errors.
    pub port_name: String,
}

/// One end of a link.
pub struct Connection {
    /// The latest time that it was given.
    now: Moment,
    pairing: Pairing,
    grace_ms: Option<u32>,
    max_operations: usize,
    life: Lifetime,
    ops: OpTable,
    send_queue: SendQueue,
    packets: Packets,
    outbox: Outbox,
    inbox: Inbox,
    rendezvous: Rendezvous,
    events: VecDeque<ConnectionEvent>,
    stats: LinkStats,
}

impl Connection {
    /// Starts the time for connecting.
    pub fn new(now: Moment, options: &LinkOptions) -> Self {
        let unpaired = Pairing {
            terms: Terms { mtu: Mtu::MAX, read_depth: 0, max_request: 0, message_window: 0 },
            peer_timeout_ms: 0,
            sends_first: false,
            send_depth: 0,
            write_sges: 0,
            read_sges: 0,
            rendezvous_sges: 0,
            pad: Sge { addr: 0, len: 0, lkey: Lkey(0) },
            resend_ms: 0,
            port_name: String::new(),
        };
        Self {
            now,
            pairing: unpaired,
            grace_ms: options.grace_ms,
            max_operations: options.max_operations as usize,
            life: Lifetime::new(now, options),
            ops: OpTable::new(),
            send_queue: SendQueue::default(),
            packets: Packets::new(),
            outbox: Outbox::new(0),
            inbox: Inbox::new(options.message_window),
            rendezvous: Rendezvous::default(),
            events: VecDeque::new(),
            stats: LinkStats::default(),
        }
    }

    /// Takes a successful completion, other than a packet's arrival. On the requester, it stands
    /// for every earlier request too.
    pub fn handle_completion(&mut self, now: Moment, done: &Completion) {
        if !self.is_paired() {
            return;
        }
        self.set_time(now);
        match WorkId::of(done.id) {
            WorkId::Requester(sequence) => self.complete_through(sequence),
            WorkId::RendezvousSend => self.on_rendezvous_sent(),
            WorkId::RendezvousReceive => self.on_rendezvous_received(done),
            WorkId::Slot(_) | WorkId::ProbeSend | WorkId::ProbeSlot(_) => {}
        }
    }

    /// Takes a failed completion, which `error` explains. That fails the link, and the operation
    /// that it belongs to gets the device's status.
    #[cold]
    pub fn handle_failed_work(&mut self, done: &Completion, error: Error) {
        if !self.is_paired() {
            return;
        }
        let (id, work_status) = (WorkId::of(done.id), done.status);
        let failed_op = match id {
            _ if work_status == WorkStatus::FLUSHED => None,
            WorkId::Requester(sequence) => {
                if self.send_queue.is_one_queue_pair() {
                    self.complete_through(sequence.saturating_sub(1));
                }
                self.send_queue.op_of(sequence)
            }
            WorkId::Slot(_) | WorkId::ProbeSend | WorkId::ProbeSlot(_) => None,
            WorkId::RendezvousSend | WorkId::RendezvousReceive => self.rendezvous.oldest_op(id),
        };
        if let Some(op) = failed_op.and_then(|id| self.ops.get_mut(id)) {
            op.failure = Some(Failure { error: error.clone(), work_status });
        }
        if work_status == WorkStatus::RETRIES_EXCEEDED {
            self.handle_unreachable(error);
        } else {
            self.handle_failure(error);
        }
    }

    /// From now on its requests may go by several paths, and overtake each other. `paths` are open,
    /// on this many pairs of `ports`, and open ones have failed `failures` times.
    pub fn set_paths(&mut self, paths: u32, ports: u32, failures: u64) {
        self.send_queue.ports = Some(ports);
        (self.stats.paths_open, self.stats.path_failures) = (paths.into(), failures);
    }

    /// The next work request. Call it until it gives `None`, and post them in order.
    #[inline]
    pub fn poll_transmit(&mut self, now: Moment) -> Option<Transmit<'_>> {
        self.set_time(now);
        if !self.may_transmit() {
            return self.abort_packet();
        }
        if self.rendezvous.has_work()
            && let Some(work) = self.next_rendezvous_work()
        {
            return Some(work);
        }
        if self.send_queue.has_transfers()
            && let Some((sequence, op)) = self.next_transfer()
        {
            return Some(Transmit::Transfer { sequence, op, sges: self.send_queue.sges() });
        }
        if self.packet_is_due() { self.next_packet() } else { None }
    }

    /// Takes the events so far, oldest first, in exchange for an empty queue.
    #[inline]
    pub fn poll_events(&mut self, empty: VecDeque<ConnectionEvent>) -> VecDeque<ConnectionEvent> {
        mem::replace(&mut self.events, empty)
    }

    /// Whether [`Self::poll_events`] has something.
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Whether any operation is outstanding.
    pub(crate) fn is_busy(&self) -> bool {
        self.ops.len() > 0
    }

    /// Threads read the clock before they take their turn, so times can come out of order.
    #[inline]
    fn set_time(&mut self, now: Moment) {
        self.now = self.now.max(now);
    }
}

#[cold]
pub(super) fn violation(what: impl std::fmt::Display) -> Error {
    error!(Wire, "the peer broke the link protocol: {what}")
}
