//! Our messages once they have credit: going into packets, and awaiting what comes back.

use std::mem;

use smallvec::SmallVec;

use super::calls::Response;
use super::credit::cost;
use super::op::Work;
use super::packets::room;
use super::{Connection, IncomingMessage, OpId, PendingOp};
use crate::base::{Result, bail};
use crate::device::Sge;
use crate::link::wire::{Channel, DataMode, Envelope, Frame, NoticeHeader};
use crate::link::{Buffer, Buffers, Direction, Mode, Outgoing, Plan};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SendStage {
    /// For credit.
    Waiting,
    /// It has its credit.
    Admitted,
    /// Some of its eager data is in packets.
    Streaming,
    /// It was given up at one of the stages above, so the peer never sees it.
    Withdrawn,
    /// All of its eager data is in packets, of which the last is not acknowledged.
    Unacknowledged,
    /// The peer has been told of it, and may have cleared some of its data.
    Offered,
    /// Its data is going in packets, until the peer says that it has them all.
    Pulled,
    /// No more data is to be sent.
    Sent,
}

/// What a message waits for once it is sent.
pub(crate) enum Expects {
    Nothing,
    Reply(Option<Box<IncomingMessage>>),
    /// It wanted a reply, and the peer will give none. A receive that has begun still goes on.
    Unanswered,
    Response(Box<Response>),
}

pub(crate) struct Sending {
    pub channel: Channel,
    pub expects: Expects,
    pub reply_to: u64,
    pub stage: SendStage,
    pub data: Buffers,
    header: SmallVec<[u8; 32]>,
    pub is_eager: bool,
    /// The application left the mode to us.
    pub is_automatic: bool,
    /// The peer did not take its data.
    pub was_discarded: bool,
    /// Holds the regions of the writes that a notice follows.
    _plan: Option<Box<Plan>>,
}

impl Sending {
    #[inline(always)]
    pub(super) fn new(message: Outgoing<'_>) -> Result<Self> {
        let (len, max) = (message.header.len(), Frame::MAX_HEADER);
        if len > max {
            bail!(Arg, "the header has {len} bytes; the limit is {max}");
        }
        Ok(Self::unchecked(message))
    }

    /// An eager message on a channel that is not the application's.
    pub(crate) fn internal(channel: Channel, header: &[u8], data: Vec<u8>) -> Self {
        let data = Buffer::Owned(data).into();
        let message = Outgoing { header, data, mode: Mode::Eager, ..Outgoing::default() };
        Self { channel, ..Self::unchecked(message) }
    }

    #[inline(always)]
    fn unchecked(message: Outgoing<'_>) -> Self {
        Self {
            channel: Channel::Id(message.id),
            expects: if message.wants_reply { Expects::Reply(None) } else { Expects::Nothing },
            reply_to: 0,
            stage: SendStage::Waiting,
            header: SmallVec::from_slice(message.header),
            is_eager: message.is_eager(),
            is_automatic: message.mode == Mode::Automatic,
            was_discarded: false,
            data: message.data,
            _plan: None,
        }
    }

    pub(crate) fn is_call(&self) -> bool {
        self.channel == Channel::Calls
    }

    #[inline]
    pub(super) fn cost(&self) -> u64 {
        cost(self.channel, &self.header, if self.is_eager { self.data.size() } else { 0 })
    }

    pub(crate) fn is_done(&self) -> bool {
        self.stage == SendStage::Sent
            && match &self.expects {
                Expects::Nothing | Expects::Unanswered => true,
                Expects::Reply(reply) => reply.is_some(),
                Expects::Response(response) => response.is_finished,
            }
    }

    /// Whether it can no longer be withdrawn, so that a cancel waits for its real result.
    pub(crate) fn awaits_result(&self) -> bool {
        self.stage == SendStage::Unacknowledged || (self.stage == SendStage::Sent && self.is_call())
    }

    /// Whether it is a call that names memory which the peer may still use.
    pub(crate) fn peer_may_use_memory(&self) -> bool {
        self.stage == SendStage::Sent
            && matches!(&self.expects, Expects::Response(response) if !response.is_released)
    }

    /// What it waits for, once the peer can have seen it.
    pub(super) fn expected(&mut self) -> Option<&mut Expects> {
        let is_out = matches!(self.stage, SendStage::Offered | SendStage::Pulled | SendStage::Sent);
        is_out.then_some(&mut self.expects)
    }

    /// Adds `frame`, which has no data yet, to `packet` with some of the next data. Device memory
    /// is not copied but given back, and must end the packet.
    #[inline]
    pub(crate) fn write_data(
        &mut self,
        packet: &mut Vec<u8>,
        frame: Frame<'_>,
    ) -> Result<Option<Sge>> {
        let room = room(packet) as u16;
        let count = self.data.next_on_host(room.into()) as u16;
        if count > 0 {
            frame.encode_before_data(count, packet);
            self.data.append_to(count.into(), packet)?;
        } else if let (mut sges, len @ 1..) = self.data.next_sges(room.into(), 1) {
            frame.encode_before_data(len as u16, packet);
            return Ok(sges.pop());
        }
        Ok(None)
    }

    #[inline]
    fn envelope(&self, id: OpId, max_pieces: usize) -> Envelope {
        let mode = if self.is_eager {
            DataMode::Eager
        } else {
            DataMode::Offered { direct: self.data.can_gather(max_pieces) }
        };
        Envelope {
            channel: self.channel,
            mode,
            wants_reply: !matches!(self.expects, Expects::Nothing),
            send: id,
            reply_to: self.reply_to,
            len: self.data.size(),
        }
    }
}

impl Connection {
    /// Turns a batch that notifies into its notice, once that cannot arrive before its last byte
    /// has moved. A queue pair keeps a SEND behind its writes, but not behind its reads or
    /// another's writes.
    pub(super) fn queue_any_notice(&mut self, id: OpId) {
        let Some(PendingOp { work, immediate: Some(immediate), posted, .. }) = self.ops.live(id)
        else {
            return;
        };
        let Work::Transfer(plan) = work else { return };
        let direction = plan.direction;
        let may_follow = direction == Direction::Write && self.send_queue.is_one_queue_pair();
        if plan.next_place().is_some() || (*posted > 0 && !may_follow) {
            return;
        }
        let header = NoticeHeader { immediate: *immediate, len: plan.taken(), direction }.encode();
        let notice = Work::Send(Sending::internal(Channel::Notices, &header, Vec::new()));
        if let (Work::Transfer(plan), Work::Send(notice)) = (mem::replace(work, notice), work) {
            notice._plan = Some(Box::new(plan));
        }
        self.queue_send(id, Channel::Notices);
    }

    pub(super) fn write_messages(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        if self.packets.tail.is_some() {
            return Ok(());
        }
        self.outbox.write_any_request_for_credit(packet);
        if !self.outbox.tells.drain_into(packet) {
            return Ok(());
        }
        while let Some(id) = self.outbox.admitted.front().filter(|_| self.packets.tail.is_none()) {
            let Some(PendingOp { work: Work::Send(sending), .. }) = self.ops.live(id) else {
                self.outbox.admitted.pop();
                continue;
            };
            if sending.stage == SendStage::Admitted {
                if room(packet) <= sending.header.len() {
                    break;
                }
                let envelope = sending.envelope(id, self.pairing.rendezvous_sges);
                Frame::Message { envelope, header: &sending.header }.encode(packet);
                sending.stage = SendStage::Streaming;
            }
            if sending.is_eager {
                let tail = sending.write_data(packet, Frame::Eager { data: &[] })?;
                self.packets.tail = tail.map(|sge| (id, sge));
            }
            sending.stage = if !sending.is_eager {
                SendStage::Offered
            } else if sending.data.left() > 0 {
                break;
            } else if let Expects::Nothing = sending.expects {
                self.send_queue.await_acknowledgement(id);
                SendStage::Unacknowledged
            } else {
                // The answer shows that it arrived, and may come before the acknowledgement.
                SendStage::Sent
            };
            self.stats.messages_sent += u64::from(sending.channel.is_id());
            self.outbox.admitted.pop();
        }
        Ok(())
    }

    /// Stops a message that has failed, and tells the peer of whatever will now never come.
    pub(super) fn withdraw_send(&mut self, id: OpId) {
        let Some(sending) = self.ops.sending(id) else { return };
        let (stage, request) = (sending.stage, sending.reply_to);
        match stage {
            SendStage::Waiting | SendStage::Admitted => self.unqueue_send(id),
            SendStage::Streaming => {
                sending.stage = SendStage::Withdrawn;
                self.queue_frame(Frame::Withdrawn { send: id });
            }
            SendStage::Withdrawn | SendStage::Unacknowledged => return,
            SendStage::Sent if sending.is_call() => {
                return self.queue_frame(Frame::Abandon { send: id });
            }
            SendStage::Offered | SendStage::Pulled | SendStage::Sent => {
                return self.queue_frame(Frame::Withdrawn { send: id });
            }
        }
        if request != 0 {
            self.queue_frame(Frame::Finished { send: request });
        }
    }

    #[inline]
    pub(super) fn on_acknowledged(&mut self, id: OpId) {
        if let Some(PendingOp { work: Work::Send(sending), moved, failure, .. }) =
            self.ops.get_mut(id)
        {
            *moved += sending.data.size();
            // It has arrived, so any cancel came too late. Writes before a notice have completed.
            *failure = None;
            self.complete(id);
        }
    }

    /// Gives a reply to the request that is waiting for it, or else drops it.
    pub(super) fn on_reply(&mut self, reply: Box<IncomingMessage>) {
        let id = reply.envelope.reply_to;
        if let Some(PendingOp { work: Work::Send(sending), moved, .. }) = self.ops.get_mut(id)
            && let Some(Expects::Reply(place @ None)) = sending.expected()
        {
            *place = Some(reply);
            if sending.is_eager {
                *moved = sending.data.size();
            }
            self.complete_if_over(id);
        } else {
            self.release(&reply);
        }
    }

    pub(super) fn on_finished(&mut self, id: OpId) {
        match self.ops.sending(id).and_then(Sending::expected) {
            Some(Expects::Response(response)) => response.is_finished = true,
            Some(expects @ Expects::Reply(None)) => *expects = Expects::Unanswered,
            _ => return,
        }
        self.complete_if_over(id);
    }
}
