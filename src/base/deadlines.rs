//! Keys in the order in which they fall due.

use std::collections::BTreeSet;

use super::Moment;

/// Pending deadlines. The owner of a key remembers its deadline, and gives it again to remove it.
pub(crate) struct Deadlines<K>(BTreeSet<(Moment, K)>);

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Deadlines<K> {
    /// Adds a deadline, unless it is [`Moment::NEVER`].
    #[inline]
    pub(crate) fn insert(&mut self, due: Moment, key: K) {
        if due != Moment::NEVER {
            self.0.insert((due, key));
        }
    }

    /// Removes a deadline, if it is there.
    #[inline]
    pub(crate) fn remove(&mut self, due: Moment, key: K) {
        if due != Moment::NEVER {
            self.0.remove(&(due, key));
        }
    }

    /// The earliest deadline, or [`Moment::NEVER`].
    pub(crate) fn next(&self) -> Moment {
        self.0.first().map_or(Moment::NEVER, |&(due, _)| due)
    }

    /// The key of the earliest deadline.
    pub(crate) fn first_key(&self) -> Option<K> {
        self.0.first().map(|&(_, key)| key)
    }

    /// Removes the earliest deadline if it has passed, and gives its key.
    pub(crate) fn pop_due(&mut self, now: Moment) -> Option<K> {
        if self.next() > now {
            return None;
        }
        self.0.pop_first().map(|(_, key)| key)
    }
}
