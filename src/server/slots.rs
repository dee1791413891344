//! A limit on how many things happen at once.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use crate::base::{Result, bail};

/// Slots that we take for ourselves or lend to the gateway.
pub struct Slots {
    option: &'static str,
    most: u32,
    taken: AtomicU32,
    /// Counted apart, so that a surplus release cannot free a slot that a transfer holds.
    lent: AtomicU32,
    refusals: AtomicU64,
}

impl Slots {
    pub(super) fn new(option: &'static str, most: u32) -> Self {
        Self { option, most, taken: 0.into(), lent: 0.into(), refusals: 0.into() }
    }

    /// Takes one for the gateway.
    pub fn lend(&self) -> Result<()> {
        self.take()?;
        self.lent.fetch_add(1, SeqCst);
        Ok(())
    }

    /// Takes one back from the gateway, if it has any.
    pub fn take_back(&self) {
        if self.lent.fetch_update(SeqCst, SeqCst, |lent| lent.checked_sub(1)).is_ok() {
            self.release();
        }
    }

    pub(super) fn take(&self) -> Result<()> {
        let one_more = |taken| (taken < self.most).then(|| taken + 1);
        if self.taken.fetch_update(SeqCst, SeqCst, one_more).is_err() {
            self.refusals.fetch_add(1, SeqCst);
            bail!(Limit, "{} is {}, and all are in use", self.option, self.most);
        }
        Ok(())
    }

    pub(super) fn release(&self) {
        self.taken.fetch_sub(1, SeqCst);
    }

    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(SeqCst)
    }
}
