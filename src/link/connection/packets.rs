//! Filling the peer's slots with frames, and acting on the frames in ours.
//!
//! A packet is sent only into a slot that is known to be free, so the peer's device never runs out
//! of receives. The last free slot is kept for a packet that frees some of ours.

use std::collections::VecDeque;
use std::mem;

use super::{Connection, breach};
use crate::base::{Result, bail};
use crate::link::transport::{SLOTS, Slots};
use crate::link::wire::{Frame, Packet};

/// Only a peer that asks and never listens can make us owe it this many frames.
const MOST_UNSAID: usize = 1 << 20;
/// Receives are posted this many or more at a time.
const FREED_AT_ONCE: u8 = SLOTS / 4;

pub struct Packets {
    /// Frames that go before any task's, already encoded.
    unsaid: VecDeque<Vec<u8>>,
    /// Of the peer's slots.
    free: u8,
    /// Of ours: read, but not yet posted again.
    freed: u8,
    /// A packet must go, even an empty one.
    pub heartbeat_is_due: bool,
    /// Messages and pulled data take turns to go first.
    pulls_first: bool,
    draft: Vec<u8>,
}

impl Packets {
    pub fn new(heartbeat_is_due: bool) -> Self {
        let (unsaid, draft) = (VecDeque::new(), Vec::with_capacity(Packet::MAX_BYTES));
        Self { unsaid, free: SLOTS, freed: 0, heartbeat_is_due, pulls_first: false, draft }
    }

    pub fn has_said_all(&self) -> bool {
        self.unsaid.is_empty()
    }
}

/// How many bytes of header or data one more frame in `packet` can carry.
pub fn room(packet: &[u8]) -> usize {
    Packet::MAX_BYTES.saturating_sub(packet.len() + Frame::OVERHEAD)
}

impl Connection {
    /// Queues a frame that fits in an empty packet.
    #[inline(always)]
    pub(super) fn say(&mut self, frame: Frame<'_>) {
        let mut bytes = Vec::with_capacity(2 * Frame::OVERHEAD);
        frame.encode(&mut bytes);
        self.packets.unsaid.push_back(bytes);
        self.gathered += 1;
    }

    /// Queues part of the answer to the peer's call.
    pub fn respond(&mut self, call: u64, bytes: &[u8], is_last: bool) {
        for data in bytes.chunks(room(&[0; Packet::MIN_BYTES])) {
            self.say(Frame::Response { send: call, data });
        }
        if is_last {
            self.say(Frame::Finished { send: call });
        }
    }

    #[inline]
    pub(super) fn has_something_to_say(&self) -> bool {
        let packets = &self.packets;
        self.outbox.has_admitted()
            || self.bulk.has_pulls()
            || self.inbox.credit_is_due()
            || !packets.unsaid.is_empty()
            || packets.heartbeat_is_due
            || packets.freed >= SLOTS / 2
    }

    /// False if there is no slot for one.
    pub(super) fn draft_packet(&mut self) -> Result<bool> {
        let is_spare = self.packets.free > 1;
        let may_send = is_spare || (self.packets.free == 1 && self.packets.freed >= SLOTS / 2);
        let Some(slot) = self.outlet.free_slot().filter(|_| may_send) else { return Ok(false) };
        let mut packet = mem::take(&mut self.packets.draft);
        Packet::begin(self.free_slots()?, &mut packet);
        if is_spare {
            self.fill(&mut packet)?;
        }
        self.send_packet(slot, &packet)?;
        self.packets.draft = packet;
        Ok(true)
    }

    /// Posts the receives of the slots that have been read, if there are enough, and counts them.
    fn free_slots(&mut self) -> Result<u8> {
        if self.packets.freed < FREED_AT_ONCE {
            return Ok(0);
        }
        let count = mem::take(&mut self.packets.freed);
        self.transport.await_packets(count).map(|()| count)
    }

    /// Sends `frame` ahead of all that is queued, if there is a slot for it.
    pub(super) fn blurt(&mut self, frame: Frame<'_>) -> Result<()> {
        if let Some(slot) = self.outlet.free_slot().filter(|_| self.packets.free > 0) {
            let mut packet = Vec::new();
            Packet::begin(0, &mut packet);
            frame.encode(&mut packet);
            self.send_packet(slot, &packet)?;
        }
        self.outlet.post(&mut self.transport)
    }

    #[inline]
    fn send_packet(&mut self, slot: u8, packet: &[u8]) -> Result<()> {
        let (slots, packets) = (&self.transport.outgoing, &mut self.packets);
        slots.area.write(Slots::offset(slot), packet)?;
        self.outlet.draft_packet(slot, slots.sge(slot, packet.len()));
        (packets.free, packets.heartbeat_is_due) = (packets.free - 1, false);
        self.life.note_spoken();
        Ok(())
    }

    fn fill(&mut self, packet: &mut Vec<u8>) -> Result<()> {
        // Credit goes last, so that a peer that will not listen cannot keep sending.
        if self.packets.unsaid.is_empty() && self.inbox.credit_is_due() {
            self.return_credit();
        }
        while let Some(frame) = self.packets.unsaid.front() {
            if packet.len() + frame.len() > Packet::MAX_BYTES {
                return Ok(());
            }
            packet.extend_from_slice(frame);
            self.packets.unsaid.pop_front();
        }
        if !self.bulk.has_pulls() {
            return if self.outbox.has_admitted() { self.write_messages(packet) } else { Ok(()) };
        }
        self.packets.pulls_first ^= true;
        if self.packets.pulls_first {
            self.write_pulls(packet)?;
        }
        self.write_messages(packet)?;
        self.write_pulls(packet)
    }

    pub(super) fn read_packet(&mut self, slot: u8, len: usize) -> Result<()> {
        let slots = self.transport.incoming.area.clone();
        self.note_heard();
        slots.with_copy(Slots::offset(slot), len.min(Packet::MAX_BYTES), |bytes| {
            let mut packet = Packet::parse(bytes).map_err(breach)?;
            let packets = &mut self.packets;
            if packet.freed_slots > SLOTS - packets.free {
                return Err(breach("it miscounted the slots"));
            }
            if packets.unsaid.len() > MOST_UNSAID {
                return Err(breach("it does not take what it asks for"));
            }
            packets.free += packet.freed_slots;
            packets.freed += 1;
            packet.try_for_each(|frame| self.read_frame(frame.map_err(breach)?))
        })??;
        self.admit_waiting();
        Ok(())
    }

    fn read_frame(&mut self, frame: Frame<'_>) -> Result<()> {
        match frame {
            Frame::Message { envelope, header } => self.on_message(envelope, header)?,
            Frame::Eager { data } => self.on_eager(data)?,
            Frame::Credit { channel, bytes } => self.on_credit(channel, bytes)?,
            Frame::Starved => self.inbox.peer_is_starved = true,
            Frame::Clear { send, len } => self.on_clear(send, len)?,
            Frame::Pull { send, receive } => self.on_pull(send, receive),
            Frame::Pulled { receive, data } => self.on_pulled(receive, data)?,
            Frame::Withdrawn { receive } => self.on_withdrawn(receive),
            Frame::Discard { send } => self.on_discard(send),
            Frame::Finished { send } => self.on_finished(send),
            Frame::Response { send, data } => self.on_response(send, data)?,
            Frame::Abandon { send } => self.on_abandon(send),
            Frame::Goodbye => self.life.note_goodbye(),
            Frame::Abort => bail!(Wire, "the peer ended the link"),
        }
        Ok(())
    }
}
