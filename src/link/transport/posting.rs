//! Posting a connection's work requests, in chains that are signalled seldom, and giving it their
//! completions.

use std::mem;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Slots, Transport};
use crate::base::{Moment, Result, bail};
use crate::device::{
    Completion, Completions, Payload, RecvWork, SendOp, SendWork, Sge, WorkStatus,
};
use crate::link::proto::{Connection, SLOTS, Transmit, WorkId};
use crate::link::wire::Packet;

/// A completion is asked for at least this often, so that the queue is refilled before it is empty.
const MAX_CHAIN: usize = 64;
const BYTES_FOR_EACH_SIGNAL: u64 = 1 << 20;
const SEND: SendOp = SendOp::Send { immediate: None };

/// The ranges are of the chain's `inline_bytes` and `sges`.
enum Request {
    Inline(Range<usize>),
    Gather(SendOp, Range<usize>),
}

/// The requester's next post.
#[derive(Default)]
pub(crate) struct Chain {
    /// Each with its sequence number, and whether it is signalled.
    requests: Vec<(u64, bool, Request)>,
    inline_bytes: Vec<u8>,
    sges: Vec<Sge>,
    unsignalled_bytes: u64,
    next_slot: u8,
    /// Completions that are to come.
    signals: usize,
}

impl Transport {
    /// How many of the requester's completions are to come.
    #[inline]
    pub(crate) fn signals(&self) -> usize {
        self.chain.signals
    }

    /// Posts all that `connection` has.
    #[inline]
    pub(crate) fn transmit(&mut self, connection: &mut Connection, now: Moment) -> Result<()> {
        while let Some(work) = connection.poll_transmit(now) {
            self.add(work)?;
        }
        self.flush()
    }

    /// Posts what [`Self::add`] has left in the chain.
    #[inline]
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.chain.requests.is_empty() { Ok(()) } else { self.post_chain() }
    }

    #[inline]
    pub(crate) fn poll(&self, completions: &mut Completions) -> Result<()> {
        if self.rail().adapter.is_lost() {
            bail!(Wire, "{} has failed or gone", self.rail());
        }
        self.cq().cq().poll(completions)
    }

    #[inline]
    pub(crate) fn hand_over(
        &mut self,
        completions: &Completions,
        to: &mut Connection,
        now: Moment,
    ) {
        for done in completions {
            match WorkId::of(done.id) {
                _ if done.status != WorkStatus::SUCCESS => self.hand_over_failure(done, to),
                WorkId::Slot(slot) => {
                    if let Err(error) =
                        self.read_packet(slot, done.len, |it| to.handle_packet(now, it))
                    {
                        to.handle_failure(error);
                    }
                }
                WorkId::Requester(_) => {
                    self.note_signal();
                    to.handle_completion(now, done);
                }
                _ => to.handle_completion(now, done),
            }
        }
    }

    #[inline]
    pub(super) fn read_packet(
        &mut self,
        slot: u8,
        len: u32,
        read: impl FnOnce(&[u8]),
    ) -> Result<()> {
        if !mem::replace(&mut self.has_heard_peer, true) {
            self.route.note_outcome(true);
        }
        self.incoming.area.with_copy(Slots::offset(slot), Packet::MAX_BYTES.min(len as usize), read)
    }

    #[inline]
    pub(super) fn note_signal(&mut self) {
        self.chain.signals = self.chain.signals.saturating_sub(1);
    }

    #[cold]
    fn hand_over_failure(&mut self, done: &Completion, to: &mut Connection) {
        if done.status != WorkStatus::FLUSHED {
            return to.handle_failed_work(done, self.explain(done));
        }
        if !to.has_failed() {
            self.first_flush = Some(*done);
        }
        to.handle_failed_work(done, self.failed_with(done.status));
    }

    #[inline]
    pub(super) fn add(&mut self, work: Transmit<'_>) -> Result<()> {
        match work {
            Transmit::Packet { sequence, bytes, tail, freed_slots, signalled } => {
                if freed_slots > 0 {
                    self.post_slots(freed_slots)?;
                }
                let request = self.stage_packet(bytes, tail)?;
                self.chain.requests.push((sequence, signalled, request));
            }
            Transmit::Transfer { sequence, op, sges } => {
                let chain = &mut self.chain;
                chain.unsignalled_bytes += sges.iter().map(|sge| u64::from(sge.len)).sum::<u64>();
                let signalled = chain.unsignalled_bytes >= BYTES_FOR_EACH_SIGNAL;
                if signalled {
                    chain.unsignalled_bytes = 0;
                }
                let request = Request::Gather(op, append(&mut chain.sges, sges));
                chain.requests.push((sequence, signalled, request));
            }
            Transmit::RendezvousSend { sges, immediate } => {
                let (id, op) = (WorkId::RendezvousSend.get(), SendOp::Send { immediate });
                let work = SendWork { id, op, payload: Payload::Gather(&sges), signalled: true };
                self.queues.rendezvous_qp.post_send(&[work])?;
            }
            Transmit::RendezvousReceive { sges } => {
                let id = WorkId::RendezvousReceive.get();
                self.queues.rendezvous_qp.post_recv(&[RecvWork { id, scatter: &sges }])?;
            }
        }
        if self.chain.requests.len() == MAX_CHAIN { self.post_chain() } else { Ok(()) }
    }

    /// Slots are used in turn, and no more packets are outstanding than there are slots.
    #[inline]
    fn stage_packet(&mut self, bytes: &[u8], tail: Option<Sge>) -> Result<Request> {
        let chain = &mut self.chain;
        if tail.is_none() && bytes.len() <= self.queues.requester_shape.inline_bytes as usize {
            return Ok(Request::Inline(append(&mut chain.inline_bytes, bytes)));
        }
        let slot = chain.next_slot;
        chain.next_slot = (slot + 1) % SLOTS;
        self.outgoing.area.write(Slots::offset(slot), bytes)?;
        let first = chain.sges.len();
        chain.sges.push(self.outgoing.sge(slot, bytes.len()));
        chain.sges.extend(tail);
        Ok(Request::Gather(SEND, first..chain.sges.len()))
    }

    #[inline(never)]
    fn post_chain(&mut self) -> Result<()> {
        let (chain, mut work) = (&mut self.chain, ArrayVec::<_, MAX_CHAIN>::new());
        for (sequence, signalled, request) in &chain.requests {
            let (op, payload) = match request {
                Request::Inline(bytes) => {
                    (SEND, Payload::Inline(&chain.inline_bytes[bytes.clone()]))
                }
                Request::Gather(op, sges) => (*op, Payload::Gather(&chain.sges[sges.clone()])),
            };
            let signalled = *signalled || work.len() + 1 == chain.requests.len();
            chain.signals += usize::from(signalled);
            work.push(SendWork { id: WorkId::Requester(*sequence).get(), op, payload, signalled });
        }
        let posted = self.queues.requester_qp.post_send(&work);
        drop(work);
        chain.requests.clear();
        chain.inline_bytes.clear();
        chain.sges.clear();
        chain.unsignalled_bytes = 0;
        posted
    }
}

/// Gives where `items` are in `list`.
#[inline]
fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<usize> {
    list.extend_from_slice(items);
    list.len() - items.len()..list.len()
}
