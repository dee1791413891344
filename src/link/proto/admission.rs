//! Our messages until they have credit.
//!
//! Each channel's messages wait in order, and only its first is ever tried. Credit for a channel
//! tries that channel, and those that lack only room in the shared windows. So no step costs more
//! when more messages or channels are waiting.

use std::collections::BTreeSet;
use std::mem;

use hashbrown::HashMap;

use super::credit::{CreditAccount, Full, cost};
use super::frame_queue::FrameQueue;
use super::op::{Owner, Work};
use super::op_table::{NO_OP, OpQueue};
use super::sending::{SendStage, Sending};
use super::{Connection, OpId, PendingOp, violation};
use crate::base::{Moment, Result, bail};
use crate::link::Outgoing;
use crate::link::wire::{Channel, DataMode, Envelope, Frame};

/// Shared windows that stay full for this long are held by ids that nobody reads.
const STALL_MS: u64 = 250;
/// Past this, tells count as operations, which are limited.
const MAX_TELL_BYTES: usize = 64 << 20;

pub(crate) struct Outbox {
    credit: CreditAccount,
    /// No set is empty.
    waiting: HashMap<Channel, BTreeSet<OpId>>,
    /// Channels' first messages that lack only room in the shared windows, cheapest first.
    blocked: BTreeSet<(u64, OpId)>,
    pub stall_at: Moment,
    /// An automatic message on an idle id is offered rather than kept waiting.
    is_stalled: bool,
    /// Since credit last came.
    has_asked_for_credit: bool,
    /// Tells that have credit. They are older than everything in `admitted`.
    pub tells: FrameQueue,
    /// Messages that have credit.
    pub admitted: OpQueue,
}

impl Outbox {
    pub(super) fn new(window: u32) -> Self {
        Self {
            credit: CreditAccount::new(window),
            waiting: HashMap::new(),
            blocked: BTreeSet::new(),
            stall_at: Moment::NEVER,
            is_stalled: false,
            has_asked_for_credit: false,
            tells: FrameQueue::default(),
            admitted: OpQueue::default(),
        }
    }

    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        !self.admitted.is_empty() || !self.tells.is_empty() || self.should_ask_for_credit()
    }

    #[inline]
    pub(crate) fn write_any_request_for_credit(&mut self, packet: &mut Vec<u8>) {
        if self.should_ask_for_credit() && super::packets::room(packet) > 0 {
            self.has_asked_for_credit = true;
            Frame::Starved.encode(packet);
        }
    }

    #[inline]
    fn should_ask_for_credit(&self) -> bool {
        !self.waiting.is_empty() && !self.has_asked_for_credit
    }
}

impl Connection {
    /// Sends a message that is all header, with no completion and no deadline.
    #[inline]
    pub fn tell(&mut self, now: Moment, id: u16, header: &[u8]) -> Result<()> {
        self.check_may_start(false)?;
        let (outbox, channel) = (&mut self.outbox, Channel::Id(id));
        let may_go_now = header.len() <= Frame::MAX_HEADER
            && outbox.admitted.is_empty()
            && outbox.tells.bytes() < MAX_TELL_BYTES
            && !outbox.waiting.contains_key(&channel)
            && outbox.credit.take(channel, cost(channel, header, 0)).is_ok();
        if may_go_now {
            let (mode, send) = (DataMode::Eager, NO_OP);
            let envelope =
                Envelope { channel, mode, wants_reply: false, send, reply_to: 0, len: 0 };
            outbox.tells.push(Frame::Message { envelope, header });
            self.stats.messages_sent += 1;
            return Ok(());
        }
        let work = Work::Send(Sending::new(Outgoing { id, header, ..Outgoing::default() })?);
        let op = PendingOp::untagged(work, Owner::Nobody, Box::new(drop));
        self.start(now, op).map_err(|refused| refused.0)
    }

    #[inline]
    pub(super) fn check_send(&self, sending: &Sending) -> Result<()> {
        let (cost, window) = (sending.cost(), self.outbox.credit.window(sending.channel));
        if cost > window {
            bail!(
                Limit,
                "an eager message needs {cost} bytes; the peer's message_window is {window}"
            );
        }
        // An id that nobody reads must not use up the link's operations.
        let max = self.max_operations / 4;
        if self.outbox.waiting.get(&sending.channel).is_some_and(|waiting| waiting.len() >= max) {
            bail!(Limit, "{max} messages with this id are waiting for the peer to read");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn queue_send(&mut self, id: OpId, channel: Channel) {
        if self.outbox.waiting.contains_key(&channel) || !self.try_admit(id) {
            self.outbox.waiting.entry(channel).or_default().insert(id);
            self.stats.credit_waits += 1;
        }
    }

    /// Takes back a message of which nothing has been sent.
    pub(super) fn unqueue_send(&mut self, id: OpId) {
        let Some(sending) = self.ops.sending(id) else { return };
        let (outbox, channel, cost) = (&mut self.outbox, sending.channel, sending.cost());
        if mem::replace(&mut sending.stage, SendStage::Withdrawn) == SendStage::Admitted {
            outbox.credit.give_back(channel, cost);
        } else if let Some(waiting) = outbox.waiting.get_mut(&channel) {
            waiting.remove(&id);
            outbox.blocked.remove(&(cost, id));
        }
        self.admit_waiting(channel);
    }

    pub(super) fn on_credit(&mut self, channel: Channel, bytes: u32) -> Result<()> {
        let outbox = &mut self.outbox;
        if !outbox.credit.give_back(channel, bytes.into()) {
            return Err(violation("it returned credit that it never had"));
        }
        outbox.has_asked_for_credit = false;
        outbox.is_stalled &= outbox.credit.shared_room() < outbox.credit.window(Channel::Id(0));
        self.admit_waiting(channel);
        Ok(())
    }

    /// Keeps ids that nobody reads from blocking the others.
    pub(super) fn on_stall(&mut self) {
        self.outbox.stall_at = Moment::NEVER;
        self.outbox.is_stalled = !self.outbox.blocked.is_empty();
        for (_, id) in mem::take(&mut self.outbox.blocked) {
            self.admit_channel_of(id);
        }
    }

    /// Admits whatever a change in `channel` has made room for.
    fn admit_waiting(&mut self, channel: Channel) {
        while let Some(&(cost, id)) = self.outbox.blocked.first()
            && cost <= self.outbox.credit.shared_room()
        {
            self.outbox.blocked.pop_first();
            (self.outbox.is_stalled, self.outbox.stall_at) = (false, self.now.after(STALL_MS));
            self.admit_channel_of(id);
        }
        self.admit_channel(channel);
        if self.outbox.blocked.is_empty() {
            self.outbox.stall_at = Moment::NEVER;
        }
    }

    fn admit_channel_of(&mut self, id: OpId) {
        if let Some(channel) = self.ops.sending(id).map(|sending| sending.channel) {
            self.admit_channel(channel);
        }
    }

    fn admit_channel(&mut self, channel: Channel) {
        let Some(mut waiting) = self.outbox.waiting.remove(&channel) else { return };
        while waiting.first().is_some_and(|&id| self.try_admit(id)) {
            waiting.pop_first();
        }
        if !waiting.is_empty() {
            self.outbox.waiting.insert(channel, waiting);
        }
    }

    #[inline]
    fn try_admit(&mut self, id: OpId) -> bool {
        let Some(sending) = self.ops.sending(id) else { return true };
        let (outbox, channel, cost) = (&mut self.outbox, sending.channel, sending.cost());
        let mut taken = outbox.credit.take(channel, cost);
        let may_offer = outbox.is_stalled && sending.is_automatic;
        if taken.is_err() && may_offer && outbox.credit.held(channel) == 0 {
            sending.is_eager = false;
            taken = outbox.credit.take(channel, sending.cost());
        }
        match taken {
            Ok(()) => {
                sending.stage = SendStage::Admitted;
                outbox.blocked.remove(&(cost, id));
                outbox.admitted.push(id, &self.ops);
            }
            Err(Full::SharedWindows) => {
                outbox.blocked.insert((cost, id));
                if !outbox.is_stalled {
                    outbox.stall_at = outbox.stall_at.min(self.now.after(STALL_MS));
                }
            }
            Err(Full::Window) => {}
        }
        taken.is_ok()
    }
}
