//! How much of one end's messages the other is holding.
//!
//! Both ends keep the same account: the sender to know when to wait, and the receiver to catch a
//! sender that does not.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::link::wire::{Channel, Frame};

/// What a message costs its receiver besides its bytes.
const OVERHEAD: u64 = 256;
/// An id that holds nothing can always send this much, whatever the others hold.
const SPARE: u64 = OVERHEAD + Frame::MAX_HEADER as u64;
/// The application's ids share this many windows.
const SHARED_WINDOWS: u64 = 4;
/// The window of each channel that is not the application's.
const FIXED_WINDOW: u64 = 4 << 20;

/// What a message with this header and this much eager data costs.
#[inline]
pub(super) fn cost(channel: Channel, header: &[u8], eager_bytes: u64) -> u64 {
    // A call's header says how much more its receiver needs to serve it.
    let extra = match (channel, header.first_chunk()) {
        (Channel::Calls, Some(&extra)) => u32::from_le_bytes(extra).into(),
        _ => 0,
    };
    eager_bytes.saturating_add(OVERHEAD + header.len() as u64 + extra)
}

/// What has no room for a message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Full {
    Window,
    SharedWindows,
}

pub(crate) struct CreditAccount {
    window: u64,
    held: HashMap<Channel, u64>,
    /// By all the application's ids together.
    shared: u64,
}

impl CreditAccount {
    pub(super) fn new(window: u32) -> Self {
        Self { window: window.into(), held: HashMap::new(), shared: 0 }
    }

    pub(super) fn window(&self, channel: Channel) -> u64 {
        if channel.is_id() { self.window } else { FIXED_WINDOW }
    }

    pub(super) fn held(&self, channel: Channel) -> u64 {
        self.held.get(&channel).copied().unwrap_or(0)
    }

    pub(super) fn total(&self) -> u64 {
        self.shared + self.held(Channel::Notices) + self.held(Channel::Calls)
    }

    pub(crate) fn shared_room(&self) -> u64 {
        (SHARED_WINDOWS * self.window).saturating_sub(self.shared)
    }

    /// Charges `cost`, if there is room for it.
    #[inline]
    pub(super) fn take(&mut self, channel: Channel, cost: u64) -> Result<(), Full> {
        let (window, shared_room) = (self.window(channel), self.shared_room());
        let entry = self.held.entry(channel);
        let held = if let Entry::Occupied(held) = &entry { *held.get() } else { 0 };
        if cost > window - held {
            return Err(Full::Window);
        }
        if channel.is_id() {
            if cost > shared_room && (held > 0 || cost > SPARE) {
                return Err(Full::SharedWindows);
            }
            self.shared += cost;
        }
        *entry.or_default() += cost;
        Ok(())
    }

    /// False, with nothing changed, if the channel holds less than `cost`.
    pub(crate) fn give_back(&mut self, channel: Channel, cost: u64) -> bool {
        let Some(held) = self.held.get_mut(&channel).filter(|held| **held >= cost) else {
            return false;
        };
        *held -= cost;
        if *held == 0 {
            self.held.remove(&channel);
        }
        if channel.is_id() {
            self.shared -= cost;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: u64 = 64 << 10;

    #[test]
    fn an_id_keeps_to_its_window() {
        let mut credit = CreditAccount::new(WINDOW as u32);
        assert_eq!(credit.take(Channel::Id(1), WINDOW), Ok(()));
        assert_eq!(credit.take(Channel::Id(1), 1), Err(Full::Window));
        assert_eq!(credit.take(Channel::Id(2), u64::MAX), Err(Full::Window));
        assert!(!credit.give_back(Channel::Id(1), WINDOW + 1));
        assert!(credit.give_back(Channel::Id(1), WINDOW));
        assert_eq!(credit.total(), 0);
    }

    #[test]
    fn an_idle_id_can_offer_one_message_when_others_hold_everything() {
        let mut credit = CreditAccount::new(WINDOW as u32);
        assert!((0..4).all(|id| credit.take(Channel::Id(id), WINDOW).is_ok()));
        assert_eq!(credit.take(Channel::Id(9), SPARE + 1), Err(Full::SharedWindows));
        assert_eq!(credit.take(Channel::Id(9), SPARE), Ok(()));
        assert_eq!(credit.take(Channel::Id(9), OVERHEAD), Err(Full::SharedWindows));
        assert_eq!(credit.take(Channel::Calls, FIXED_WINDOW), Ok(()));
    }
}
