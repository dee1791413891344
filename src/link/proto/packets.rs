//! Filling the peer's slots with frames, and acting on the frames in ours.
//!
//! A packet is sent only into a slot that is known to be free, so the peer's device never runs out
//! of receives. The last free slot is kept for a packet that frees some of ours.

use std::mem;

use super::frame_queue::FrameQueue;
use super::{Connection, OpId, SLOTS, Transmit, violation};
use crate::base::{Moment, Result};
use crate::device::Sge;
use crate::link::wire::{Frame, Packet};

/// Receives are posted this many or more at a time.
const MIN_FREED_SLOTS: u8 = SLOTS / 4;

pub(crate) struct Packets {
    /// Frames that go before any message. Each is for an operation of ours or for a message that
    /// holds credit, and no credit goes back while any are waiting. So a peer that takes no packets
    /// cannot make the queue grow.
    pub control: FrameQueue,
    /// Of the peer's slots.
    free_slots: u8,
    /// Of ours: read, but not yet posted again.
    freed_slots: u8,
    /// A packet must go, even an empty one.
    pub heartbeat_is_due: bool,
    /// Messages and pulled data take turns to go first.
    pulls_first: bool,
    /// The latest packet.
    bytes: Vec<u8>,
    /// Device memory that ends the packet which is being filled, and whose it is.
    pub tail: Option<(OpId, Sge)>,
}

impl Packets {
    pub(super) fn new() -> Self {
        Self {
            control: FrameQueue::default(),
            free_slots: SLOTS,
            freed_slots: 0,
            heartbeat_is_due: false,
            pulls_first: false,
            bytes: Vec::new(),
            tail: None,
        }
    }
}

/// How many bytes of header or data one more frame in `packet` can carry.
#[inline]
pub(super) fn room(packet: &[u8]) -> usize {
    Packet::MAX_BYTES.saturating_sub(packet.len() + Frame::OVERHEAD)
}

impl Connection {
    /// Takes the packet in the next of our slots.
    pub fn handle_packet(&mut self, now: Moment, bytes: &[u8]) {
        if self.is_paired() {
            self.set_time(now);
            self.note_heard();
            if let Err(error) = self.read_packet(bytes) {
                self.handle_failure(error);
            }
        }
    }

    pub(super) fn queue_frame(&mut self, frame: Frame<'_>) {
        self.packets.control.push(frame);
    }

    /// Whether it has a packet to send, as soon as there is a slot for it.
    #[inline]
    pub(crate) fn packet_is_due(&self) -> bool {
        let packets = &self.packets;
        self.outbox.has_frames()
            || self.rendezvous.has_pulls()
            || self.inbox.credit_is_due()
            || !packets.control.is_empty()
            || packets.heartbeat_is_due
            || packets.freed_slots >= SLOTS / 2
            || self.closing_frame().is_some()
    }

    /// `None` if there is no slot for one.
    pub(super) fn next_packet(&mut self) -> Option<Transmit<'_>> {
        let packets = &mut self.packets;
        let may_carry_frames = packets.free_slots > 1;
        let may_send =
            may_carry_frames || (packets.free_slots == 1 && packets.freed_slots >= SLOTS / 2);
        if !may_send || !self.send_queue.has_room_for_packet() {
            return None;
        }
        let frees_slots = packets.freed_slots >= MIN_FREED_SLOTS;
        let freed_slots = if frees_slots { mem::take(&mut packets.freed_slots) } else { 0 };
        let mut packet = mem::take(&mut packets.bytes);
        Packet::begin(freed_slots, &mut packet);
        if may_carry_frames && let Err(error) = self.fill(&mut packet) {
            self.handle_failure(error);
            return None;
        }
        self.packets.bytes = packet;
        let tail = self.packets.tail.take().map(|(id, sge)| {
            self.hold_until_packet_completes(id);
            sge
        });
        Some(self.send_packet(freed_slots, tail))
    }

    /// Tells the peer that the link has failed here, if that is due and there is a slot for it.
    /// Otherwise its peer timeout will.
    pub(super) fn abort_packet(&mut self) -> Option<Transmit<'_>> {
        let has_room = self.packets.free_slots > 0 && self.send_queue.has_room_for_packet();
        if !mem::take(&mut self.life.abort_is_due) || !has_room {
            return None;
        }
        Packet::begin(0, &mut self.packets.bytes);
        Frame::Abort.encode(&mut self.packets.bytes);
        Some(self.send_packet(0, None))
    }

    #[inline]
    fn send_packet(&mut self, freed_slots: u8, tail: Option<Sge>) -> Transmit<'_> {
        self.packets.free_slots -= 1;
        self.note_packet_sent();
        let sequence = self.send_queue.add_packet();
        let signalled = self.life.goodbye_sequence == Some(sequence);
        Transmit::Packet { sequence, bytes: &self.packets.bytes, tail, freed_slots, signalled }
    }

    fn fill(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        if self.packets.control.is_empty() && self.inbox.credit_is_due() {
            self.return_credit();
        }
        if !self.packets.control.drain_into(packet) {
            return Ok(());
        }
        self.write_closing_frame(packet);
        if !self.rendezvous.has_pulls() {
            return self.write_messages(packet);
        }
        self.packets.pulls_first ^= true;
        if self.packets.pulls_first {
            self.write_pulls(packet)?;
        }
        self.write_messages(packet)?;
        self.write_pulls(packet)
    }

    fn read_packet(&mut self, bytes: &[u8]) -> Result<()> {
        let (mut packet, packets) = (Packet::parse(bytes).map_err(violation)?, &mut self.packets);
        if packet.freed_slots > SLOTS - packets.free_slots || packets.freed_slots == SLOTS {
            return Err(violation("it miscounted the slots"));
        }
        packets.free_slots += packet.freed_slots;
        packets.freed_slots += 1;
        packet.try_for_each(|frame| self.read_frame(frame.map_err(violation)?))
    }

    fn read_frame(&mut self, frame: Frame<'_>) -> Result<()> {
        match frame {
            Frame::Message { envelope, header } => self.on_message(envelope, header)?,
            Frame::Eager { data } => self.on_eager(data)?,
            Frame::Credit { channel, bytes } => self.on_credit(channel, bytes)?,
            Frame::Starved => self.inbox.peer_is_starved = true,
            Frame::Clear { send, len, pad } => self.on_clear(send, len, pad)?,
            Frame::Pull { send } => self.on_pull(send)?,
            Frame::Pulled { send, data } => self.on_pulled(send, data)?,
            Frame::Received { send } => self.on_received(send)?,
            Frame::Withdrawn { send } => self.on_withdrawn(send),
            Frame::Discard { send } => self.on_discard(send),
            Frame::Finished { send } => self.on_finished(send),
            Frame::Response { send, data } => self.on_response(send, data)?,
            Frame::Abandon { send } => self.on_abandon(send),
            Frame::Released { send } => self.on_released(send),
            Frame::Closing => self.on_closing(),
            Frame::Goodbye => self.on_goodbye()?,
            Frame::Abort => self.on_abort()?,
        }
        Ok(())
    }
}
