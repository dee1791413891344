//! Objects by number. Numbers count up and wrap, so a freed one is reused as late as possible.

use hashbrown::HashMap;

use crate::base::{Result, bail};

pub(crate) struct NumberMap<T> {
    entries: HashMap<u32, T>,
    last: u32,
    /// All ones, in as many bits as a number has.
    mask: u32,
    step: u32,
    limit: u32,
    plural: &'static str,
}

impl<T> NumberMap<T> {
    /// Starts at a random number, so that one device's numbers mean nothing on another.
    pub(super) fn new(plural: &'static str, bits: u32, limit: u32) -> Self {
        let (last, mask) = (getrandom::u32().unwrap_or(0), u32::MAX >> (32 - bits));
        Self { entries: HashMap::new(), last, mask, step: 1, limit, plural }
    }

    /// Keeps to the numbers that leave `remainder` when divided by `step`, a power of two.
    pub(super) fn stepping(self, step: u32, remainder: u32) -> Self {
        Self { last: self.last / step * step + remainder, step, ..self }
    }

    /// Numbers 0 and 1 are never used: InfiniBand reserves those QPs.
    pub(super) fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Result<u32> {
        let count = self.entries.len();
        if count >= self.limit as usize || self.entries.try_reserve(1).is_err() {
            bail!(Internal, "soft has no room for more than {count} {}", self.plural);
        }
        loop {
            self.last = self.last.wrapping_add(self.step) & self.mask;
            if self.last > 1 && !self.entries.contains_key(&self.last) {
                self.entries.insert(self.last, make(self.last));
                return Ok(self.last);
            }
        }
    }

    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.entries.get(&number)
    }

    pub(super) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.entries.get_mut(&number)
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<T> {
        self.entries.remove(&number)
    }
}
