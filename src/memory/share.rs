//! How principals share a limit, so that a few of them cannot shut out the rest.
//!
//! The last part of each limit is a reserve. A principal gets some of it only while it holds at
//! most an eighth of what is free, or a quarter in a single request. So each one that does leaves
//! most of the rest.

use hashbrown::HashMap;

use crate::base::Principal;

/// A small limit keeps this many in reserve, if that is no more than half of it.
const MIN_RESERVE: u64 = 4;

/// A principal, with the quota by which its use of the engine is measured.
#[derive(Clone, Copy, Debug)]
pub struct Tenant {
    /// Who it is.
    pub principal: Principal,
    /// How many sessions it may have open.
    pub max_open: u64,
    /// How many bytes it may stage.
    pub max_bytes: u64,
    /// Its quota is every session that there is, so nothing is kept from it for others.
    pub may_have_all: bool,
}

/// Why a [`Share`] refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// The limit is used up.
    Total,
    /// The principal has all that it may.
    Own,
    /// What is left is for principals that hold less.
    Reserved,
}

/// A limit on something that principals share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    /// For everyone together.
    pub total: u64,
    /// For the principal that is asking.
    pub own: u64,
}

impl Share {
    /// For a limit that has no option for each principal: `tenant` may have `own`, but none of
    /// the reserve unless it holds little.
    pub(crate) fn of(tenant: &Tenant, total: u64, own: u64) -> Self {
        let unreserved = (total - full_reserve(total)).max(1);
        Self { total, own: if tenant.may_have_all { total } else { own.min(unreserved) } }
    }

    /// Whether a principal that has `held` of the `used` may have `wanted` more.
    pub(crate) fn check(self, used: u64, held: u64, wanted: u64) -> Result<(), Shortage> {
        let free = self.total.saturating_sub(used);
        if wanted > free {
            return Err(Shortage::Total);
        }
        if wanted > self.own.saturating_sub(held) {
            return Err(Shortage::Own);
        }
        let little = if held == 0 { (free / 4).max(1) } else { free / 8 };
        let holds_little = held + wanted <= little;
        if wanted > 0 && free - wanted < self.reserve() && !holds_little {
            return Err(Shortage::Reserved);
        }
        Ok(())
    }

    /// A principal that is alone can always reach its own limit. A total of two or three cannot be
    /// shared by degrees, so there the limit for each principal is the whole rule.
    fn reserve(self) -> u64 {
        if self.total < MIN_RESERVE {
            return 0;
        }
        full_reserve(self.total).min(self.total.saturating_sub(self.own))
    }
}

fn full_reserve(total: u64) -> u64 {
    total.div_ceil(4).max(MIN_RESERVE.min(total / 2))
}

/// How much of one thing each principal holds. Those that hold none take no room.
#[derive(Default)]
pub(crate) struct Holdings(HashMap<Principal, u64>);

impl Holdings {
    /// What `principal` holds.
    pub(crate) fn of(&self, principal: &Principal) -> u64 {
        self.0.get(principal).copied().unwrap_or(0)
    }

    /// Charges `principal`.
    pub(crate) fn add(&mut self, principal: Principal, amount: u64) {
        if amount > 0 {
            *self.0.entry(principal).or_default() += amount;
        }
    }

    /// Takes back a charge.
    pub(crate) fn remove(&mut self, principal: Principal, amount: u64) {
        let left = |_: &Principal, held: u64| Some(held - amount).filter(|&left| left > 0);
        self.0.entry(principal).and_replace_entry_with(left);
    }

    /// Takes back each of `charges`.
    pub(crate) fn remove_all(&mut self, charges: Self) {
        for (principal, amount) in charges.0 {
            self.remove(principal, amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many principals, each taking all that it can in requests of up to `largest`, leave less
    /// than `wanted` for the next.
    fn needed_to_shut_out(share: Share, largest: u64, wanted: u64) -> u32 {
        let (mut used, mut principals) = (0, 0);
        while share.check(used, 0, wanted).is_ok() {
            let mut held = 0;
            for step in (0..=largest.ilog2()).rev().map(|bit| 1 << bit) {
                while share.check(used, held, step).is_ok() {
                    (used, held) = (used + step, held + step);
                }
            }
            principals += 1;
        }
        principals
    }

    #[test]
    fn it_takes_many_principals_to_use_up_a_default_limit() {
        let sessions = |total, own| needed_to_shut_out(Share { total, own }, 1, 1);
        assert_eq!(sessions(64, 16), 19);
        assert!(sessions(1024, 64) > 40 && sessions(40_000, 20_000) > 40);
        let bytes = Share { total: 4 << 30, own: 1 << 30 };
        assert!(needed_to_shut_out(bytes, 1 << 30, 8 << 20) > 12);
    }

    #[test]
    fn two_principals_within_their_limits_can_fill_a_total_of_three() {
        assert_eq!(Share { total: 3, own: 2 }.check(2, 1, 1), Ok(()));
    }

    #[test]
    fn a_principal_that_is_alone_reaches_its_own_limit() {
        for total in 1..100 {
            for own in 1..=total {
                let share = Share { total, own };
                assert!((0..own).all(|held| share.check(held, held, own - held).is_ok()));
                assert!(share.check(own, own, 1).is_err());
            }
        }
    }
}
