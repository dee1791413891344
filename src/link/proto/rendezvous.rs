//! Moving an offered message's data, once its receiver has said where it goes.
//!
//! Between registered buffers it goes directly: the receiver posts a receive on the rendezvous
//! queue pair and sends a clear, and the sender answers each clear with exactly one SEND. Nothing
//! is exposed. Otherwise the receiver sends a pull, and the data is copied through packets.
//!
//! Some drivers copy the start of a receive with the CPU. So a receive into device memory starts
//! with a *pad* of host memory, and the clear asks the sender to fill that first.
//!
//! Either way, large messages take turns, and a send succeeds only if its data is in the buffers of
//! the receive.

use std::collections::VecDeque;

use super::op::Work;
use super::op_table::{NO_OP, OpQueue};
use super::packets::room;
use super::sending::{Expects, SendStage};
use super::work::{MAX_POSTED_BYTES, PAD_BYTES};
use super::{Connection, OpId, PendingOp, RENDEZVOUS_DEPTH, Transmit, WorkId, violation};
use crate::base::{Moment, Result, bail, error};
use crate::device::{Completion, Sge};
use crate::link::buffers::Sges;
use crate::link::wire::{DataMode, Envelope, Frame};
use crate::link::{Buffers, OpOptions};

/// The immediate of an empty SEND that answers a clear for a message that was withdrawn.
const WITHDRAWN: Option<u32> = Some(1);

pub(crate) struct Receiving {
    pub len: u64,
    /// The sender's number for the message.
    pub send: u64,
    pub is_direct: bool,
    buffers: Buffers,
}

/// A work request on the rendezvous queue pair.
#[derive(Clone, Copy)]
struct Chunk {
    op: OpId,
    len: u32,
    pad: u16,
}

#[derive(Default)]
pub(super) struct Rendezvous {
    /// Our messages whose data the peer has pulled.
    pulls: OpQueue,
    /// Answers to the peer's clears, yet to be posted.
    unposted_sends: VecDeque<(Chunk, Sges)>,
    posted_sends: VecDeque<Chunk>,
    /// Our direct receives that have more to post.
    unposted_receives: OpQueue,
    posted_receives: VecDeque<Chunk>,
    posted_receive_bytes: u64,
}

impl Rendezvous {
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.unposted_sends.is_empty() || !self.unposted_receives.is_empty()
    }

    #[inline]
    pub(crate) fn has_pulls(&self) -> bool {
        !self.pulls.is_empty()
    }

    pub(crate) fn oldest_op(&self, id: WorkId) -> Option<OpId> {
        let is_send = id == WorkId::RendezvousSend;
        let posted = if is_send { &self.posted_sends } else { &self.posted_receives };
        posted.front().map(|chunk| chunk.op)
    }
}

impl Connection {
    pub(super) fn receive_offer(
        &mut self,
        now: Moment,
        envelope: &Envelope,
        buffers: Buffers,
        options: OpOptions,
    ) -> Result<()> {
        let is_direct =
            envelope.mode == DataMode::Offered { direct: true } && buffers.are_located();
        if !is_direct && !buffers.are_on_host() {
            bail!(
                Arg,
                "the CPU cannot copy a message to device memory; receive it into host memory, or \
                 use regions alone at both ends, with at most {} pieces at the sender",
                self.pairing.rendezvous_sges
            );
        }
        let receiving = Receiving { len: envelope.len, send: envelope.send, is_direct, buffers };
        let op = PendingOp::new(Work::Receive(receiving), options);
        self.start(now, op).map_err(|refused| refused.0)
    }

    pub(super) fn queue_receive(&mut self, id: OpId, send: u64, is_direct: bool) {
        let Some(receive @ None) = self.inbox.offers.get_mut(&send) else {
            return self.fail_withdrawn_receive(id);
        };
        *receive = Some(id);
        if is_direct {
            self.rendezvous.unposted_receives.push(id, &self.ops);
        } else {
            self.queue_frame(Frame::Pull { send });
        }
    }

    pub(super) fn next_rendezvous_work(&mut self) -> Option<Transmit<'static>> {
        let rendezvous = &mut self.rendezvous;
        if rendezvous.posted_sends.len() < RENDEZVOUS_DEPTH
            && let Some((chunk, sges)) = rendezvous.unposted_sends.pop_front()
        {
            rendezvous.posted_sends.push_back(chunk);
            let immediate = if chunk.op == NO_OP { WITHDRAWN } else { None };
            return Some(Transmit::RendezvousSend { sges, immediate });
        }
        while rendezvous.posted_receives.len() < RENDEZVOUS_DEPTH
            && rendezvous.posted_receive_bytes < MAX_POSTED_BYTES
        {
            let id = rendezvous.unposted_receives.front()?;
            let Some(PendingOp { work: Work::Receive(receiving), posted, .. }) = self.ops.live(id)
            else {
                rendezvous.unposted_receives.pop();
                continue;
            };
            let left = receiving.len - receiving.buffers.used();
            let pad = if receiving.buffers.are_on_host() { 0 } else { PAD_BYTES };
            let max_bytes =
                left.min((self.pairing.terms.max_request - u32::from(pad)).into()) as u32;
            let (sges, len) = receiving.buffers.next_sges(max_bytes, self.pairing.rendezvous_sges);
            if left == u64::from(len) {
                rendezvous.unposted_receives.pop();
            } else {
                rendezvous.unposted_receives.rotate();
            }
            *posted += 1;
            rendezvous.posted_receives.push_back(Chunk { op: id, len, pad });
            rendezvous.posted_receive_bytes += u64::from(len);
            self.packets.control.push(Frame::Clear { send: receiving.send, len, pad });
            return Some(Transmit::RendezvousReceive { sges: padded(sges, pad, self.pairing.pad) });
        }
        None
    }

    pub(super) fn on_clear(&mut self, id: OpId, len: u32, pad: u16) -> Result<()> {
        let is_too_many = self.rendezvous.unposted_sends.len() >= RENDEZVOUS_DEPTH;
        let max_len = self.pairing.terms.max_request.saturating_sub(pad.into());
        if is_too_many || pad > PAD_BYTES || !(1..=max_len).contains(&len) {
            return Err(violation("it cleared too much at once"));
        }
        let answer = match self.ops.live(id) {
            Some(PendingOp { work: Work::Send(sending), posted, .. })
                if sending.stage == SendStage::Offered =>
            {
                let data = &mut sending.data;
                if !data.can_gather(self.pairing.rendezvous_sges) || data.left() < len.into() {
                    return Err(violation("it cleared what was not offered"));
                }
                let (sges, _) = data.next_sges(len, usize::MAX);
                if data.left() == 0 {
                    sending.stage = SendStage::Sent;
                }
                *posted += 1;
                (Chunk { op: id, len, pad }, padded(sges, pad, self.pairing.pad))
            }
            _ => (Chunk { op: NO_OP, len: 0, pad: 0 }, Sges::new()),
        };
        self.rendezvous.unposted_sends.push_back(answer);
        Ok(())
    }

    pub(super) fn on_rendezvous_sent(&mut self) {
        if let Some(chunk) = self.rendezvous.posted_sends.pop_front() {
            self.note_moved(chunk.op, chunk.len);
        }
    }

    pub(super) fn on_rendezvous_received(&mut self, done: &Completion) {
        let Some(Chunk { op: id, len, pad }) = self.rendezvous.posted_receives.pop_front() else {
            return;
        };
        self.rendezvous.posted_receive_bytes -= u64::from(len);
        if done.immediate == WITHDRAWN {
            self.fail_withdrawn_receive(id);
            self.note_moved(id, 0);
        } else if done.len == len + u32::from(pad) {
            self.note_moved(id, len);
        } else {
            self.handle_failure(violation("it sent less than was cleared"));
        }
    }

    /// A message that has gone needs no answer: the peer was told when it was withdrawn.
    pub(super) fn on_pull(&mut self, id: OpId) -> Result<()> {
        let Some(PendingOp { work: Work::Send(sending), .. }) = self.ops.live(id) else {
            return Ok(());
        };
        if sending.stage != SendStage::Offered || sending.data.used() > 0 {
            return Err(violation("it pulled what was not offered"));
        }
        sending.stage = SendStage::Pulled;
        self.rendezvous.pulls.push(id, &self.ops);
        Ok(())
    }

    pub(super) fn write_pulls(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        while room(packet) > 0
            && self.packets.tail.is_none()
            && let Some(id) = self.rendezvous.pulls.front()
        {
            let has_more = match self.ops.sending(id) {
                Some(sending) if sending.stage == SendStage::Pulled => {
                    let tail = sending.write_data(packet, Frame::Pulled { send: id, data: &[] })?;
                    self.packets.tail = tail.map(|sge| (id, sge));
                    sending.data.left() > 0
                }
                _ => false,
            };
            if has_more {
                self.rendezvous.pulls.rotate();
            } else {
                self.rendezvous.pulls.pop();
            }
        }
        Ok(())
    }

    pub(super) fn on_pulled(&mut self, send: u64, data: &[u8]) -> Result<()> {
        // Data that was on its way when the receive ended is dropped.
        let Some(&Some(id)) = self.inbox.offers.get(&send) else { return Ok(()) };
        let Some(PendingOp { work: Work::Receive(receiving), moved, .. }) = self.ops.live(id)
        else {
            return Ok(());
        };
        if receiving.is_direct || receiving.len - *moved < data.len() as u64 {
            return Err(violation("it sent data that was not pulled"));
        }
        receiving.buffers.fill(data)?;
        *moved += data.len() as u64;
        if *moved == receiving.len {
            self.queue_frame(Frame::Received { send });
            self.complete(id);
        }
        Ok(())
    }

    pub(super) fn on_received(&mut self, id: OpId) -> Result<()> {
        let Some(PendingOp { work: Work::Send(sending), moved, .. }) = self.ops.live(id) else {
            return Ok(());
        };
        if sending.stage != SendStage::Pulled || sending.data.left() > 0 {
            return Err(violation("it received what was not sent"));
        }
        (sending.stage, *moved) = (SendStage::Sent, sending.data.size());
        self.complete_if_over(id);
        Ok(())
    }

    pub(super) fn on_discard(&mut self, id: OpId) {
        let Some(PendingOp { work: Work::Send(sending), .. }) = self.ops.live(id) else { return };
        if !matches!(sending.stage, SendStage::Offered | SendStage::Pulled) {
            return;
        }
        // A request goes on as if it had been discarded whole, so that its reply is not lost.
        if sending.data.used() > 0 && matches!(sending.expects, Expects::Nothing) {
            return self.fail_op(id, error!(Stale, "the peer's receive ended part way").into());
        }
        (sending.stage, sending.was_discarded) = (SendStage::Sent, true);
        self.complete_if_over(id);
    }
}

/// Puts `len` bytes at `pad` before `sges`.
fn padded(mut sges: Sges, len: u16, pad: Sge) -> Sges {
    if len > 0 {
        sges.insert(0, Sge { len: len.into(), ..pad });
    }
    sges
}
