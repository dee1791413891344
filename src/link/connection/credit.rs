//! How much of one end's messages the other is holding.
//!
//! Both ends keep the same ledger: the sender to know when to wait, and the receiver to catch a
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

/// What a message with this many bytes of header and eager data costs.
pub fn cost(bytes: u64) -> u64 {
    bytes.saturating_add(OVERHEAD)
}

pub struct Ledger {
    window: u64,
    held: HashMap<Channel, u64>,
    /// By all the application's ids together.
    shared: u64,
}

impl Ledger {
    pub fn new(window: u32) -> Self {
        Self { window: window.into(), held: HashMap::new(), shared: 0 }
    }

    pub fn window(&self, channel: Channel) -> u64 {
        if matches!(channel, Channel::Id(_)) { self.window } else { FIXED_WINDOW }
    }

    pub fn holds_nothing(&self, channel: Channel) -> bool {
        !self.held.contains_key(&channel)
    }

    /// Enters `cost`, if there is room for it.
    #[inline]
    pub fn take(&mut self, channel: Channel, cost: u64) -> bool {
        let (window, is_shared) = (self.window(channel), matches!(channel, Channel::Id(_)));
        let entry = self.held.entry(channel);
        let held = if let Entry::Occupied(held) = &entry { *held.get() } else { 0 };
        let fits = cost <= window - held
            && (!is_shared
                || self.shared + cost <= SHARED_WINDOWS * window
                || (held == 0 && cost <= SPARE));
        if fits {
            *entry.or_default() += cost;
            self.shared += if is_shared { cost } else { 0 };
        }
        fits
    }

    /// False, with nothing changed, if the channel holds less than `cost`.
    pub fn give_back(&mut self, channel: Channel, cost: u64) -> bool {
        let Some(held) = self.held.get_mut(&channel).filter(|held| **held >= cost) else {
            return false;
        };
        *held -= cost;
        if *held == 0 {
            self.held.remove(&channel);
        }
        if let Channel::Id(_) = channel {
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
        let mut ledger = Ledger::new(WINDOW as u32);
        assert!(ledger.take(Channel::Id(1), WINDOW));
        assert!(!ledger.take(Channel::Id(1), 1));
        assert!(!ledger.take(Channel::Id(2), u64::MAX));
        assert!(!ledger.give_back(Channel::Id(1), WINDOW + 1));
        assert!(ledger.give_back(Channel::Id(1), WINDOW));
        assert!(ledger.holds_nothing(Channel::Id(1)));
    }

    #[test]
    fn an_idle_id_can_offer_one_message_when_others_hold_everything() {
        let mut ledger = Ledger::new(WINDOW as u32);
        assert!((0..4).all(|id| ledger.take(Channel::Id(id), WINDOW)));
        assert!(!ledger.take(Channel::Id(9), SPARE + 1));
        assert!(ledger.take(Channel::Id(9), SPARE));
        assert!(!ledger.take(Channel::Id(9), cost(0)));
        assert!(ledger.take(Channel::Calls, FIXED_WINDOW));
    }
}
