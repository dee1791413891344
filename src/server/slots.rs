//! A limit on how many things happen at once.

use crate::base::{Mutex, Principal, Result, bail};
use crate::memory::{Holdings, Share, Shortage, Tenant};

/// Slots that we take for principals or lend to the gateway.
pub struct Slots {
    option: &'static str,
    max: u64,
    counts: Mutex<SlotCounts>,
}

#[derive(Default)]
struct SlotCounts {
    taken: u64,
    /// Counted apart, so that a surplus release cannot free a slot that a transfer holds.
    lent: u64,
    held: Holdings,
    refusals: u64,
}

impl Slots {
    pub(super) fn new(option: &'static str, max: u32) -> Self {
        Self { option, max: max.into(), counts: Mutex::default() }
    }

    /// Takes one for the gateway, which may have them all.
    pub fn lend(&self) -> Result<()> {
        let mut counts = self.counts.lock();
        self.take_within(&mut counts, Share { total: self.max, own: self.max }, 0)?;
        counts.lent += 1;
        Ok(())
    }

    /// Takes one back from the gateway, if it has any.
    pub fn take_back(&self) {
        let mut counts = self.counts.lock();
        if counts.lent > 0 {
            counts.lent -= 1;
            counts.taken -= 1;
        }
    }

    pub(super) fn take(&self, tenant: &Tenant) -> Result<()> {
        let mut counts = self.counts.lock();
        let held = counts.held.of(&tenant.principal);
        self.take_within(&mut counts, Share::of(tenant, self.max, self.max), held)?;
        counts.held.add(tenant.principal, 1);
        Ok(())
    }

    pub(super) fn release(&self, principal: Principal) {
        let mut counts = self.counts.lock();
        counts.taken -= 1;
        counts.held.remove(principal, 1);
    }

    pub(super) fn refusals(&self) -> u64 {
        self.counts.lock().refusals
    }

    fn take_within(&self, counts: &mut SlotCounts, share: Share, held: u64) -> Result<()> {
        let Err(shortage) = share.check(counts.taken, held, 1) else {
            counts.taken += 1;
            return Ok(());
        };
        counts.refusals += 1;
        let Self { option, max, .. } = self;
        if shortage == Shortage::Total {
            bail!(Limit, "{option} is {max}, and all are in use");
        }
        let taken = counts.taken;
        bail!(
            Limit,
            "{option} is {max}: {taken} in use, and the rest is kept for principals that hold less"
        )
    }
}
