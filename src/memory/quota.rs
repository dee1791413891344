//! Sessions, queue pairs and bytes, counted in all and for each principal.

use std::mem;
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use super::{Share, Shortage, Tenant};
use crate::base::{Error, Mutex, Principal, Result, error};

/// Amounts of what is rationed: in use, wanted or allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Sessions.
    pub sessions: u32,
    /// Queue pairs.
    pub qps: u32,
    /// Staged bytes.
    pub bytes: u64,
}

/// The most that may be in use.
#[derive(Clone, Copy, Debug)]
pub struct QuotaLimits {
    /// By everyone together.
    pub total: Usage,
    /// By a principal that has no limits of its own.
    pub each: Usage,
}

/// The options that set the limits: those in all, then those for each principal, each in the order
/// of [`Usage`]'s fields.
pub(crate) const QUOTA_NAMES: [&str; 6] = [
    "max_sessions",
    "max_qps",
    "max_staging_bytes",
    "max_user_sessions",
    "max_user_qps",
    "max_user_staging_bytes",
];
const KINDS: usize = 3;
/// A longer list is freed with its account, since listing its holders walks every slot.
const MAX_SPARE_HOLDERS: usize = 16;

impl Usage {
    fn amounts(self) -> [u64; KINDS] {
        [self.sessions.into(), self.qps.into(), self.bytes]
    }

    /// A session takes a queue pair, so the lesser limit decides.
    fn max_open(self) -> u64 {
        self.sessions.min(self.qps).into()
    }

    fn add(&mut self, more: Self) {
        self.sessions += more.sessions;
        self.qps += more.qps;
        self.bytes += more.bytes;
    }

    fn remove(&mut self, less: Self) {
        self.sessions -= less.sessions;
        self.qps -= less.qps;
        self.bytes -= less.bytes;
    }
}

struct Account<K> {
    used: Usage,
    holders: Slab<K>,
}

struct QuotaState<K> {
    used: Usage,
    /// Only principals that hold something have an account.
    accounts: HashMap<Principal, Account<K>>,
    /// The emptied list of the account that closed last, so that a lone request allocates none.
    spare_holders: Slab<K>,
    own_limits: HashMap<Principal, Usage>,
    refusals: [u64; QUOTA_NAMES.len()],
}

/// Who holds what. Each grant is filed under a `K`, so that a principal's can be listed.
pub struct Quotas<K> {
    limits: QuotaLimits,
    state: Mutex<QuotaState<K>>,
}

/// Quota that returns when this is dropped.
pub(crate) struct Grant<K> {
    quotas: Arc<Quotas<K>>,
    tenant: Tenant,
    amount: Usage,
    holder: usize,
}

impl<K: Copy> Quotas<K> {
    /// Nothing is in use at first.
    pub fn new(limits: QuotaLimits) -> Arc<Self> {
        let (used, accounts, spare_holders, own_limits, refusals) = Default::default();
        let state = QuotaState { used, accounts, spare_holders, own_limits, refusals };
        Arc::new(Self { limits, state: Mutex::new(state) })
    }

    /// Grants all of `amount` or nothing.
    pub(crate) fn admit(
        self: &Arc<Self>,
        principal: Principal,
        amount: Usage,
        key: K,
    ) -> Result<Grant<K>> {
        let state = &mut *self.state.lock();
        let allowed = self.allowed(state, principal);
        let held = state.accounts.get(&principal).map_or(Usage::default(), |account| account.used);
        let demands: [Demand; KINDS] = std::array::from_fn(|kind| Demand {
            kind,
            share: Share { total: self.limits.total.amounts()[kind], own: allowed.amounts()[kind] },
            used: state.used.amounts()[kind],
            held: held.amounts()[kind],
            wanted: amount.amounts()[kind],
        });
        if let Some(shortage) = demands.iter().find_map(Demand::refuse_for_now) {
            // A client that is told to retry a request that can never fit would do so for ever.
            let never = demands.iter().find_map(Demand::refuse_for_good);
            let (limit, refusal) = never.unwrap_or(shortage);
            state.refusals[limit] += 1;
            return Err(refusal);
        }
        let new_account =
            || Account { used: Usage::default(), holders: mem::take(&mut state.spare_holders) };
        let account = state.accounts.entry(principal).or_insert_with(new_account);
        account.used.add(amount);
        state.used.add(amount);
        let (tenant, holder) = (self.describe(principal, allowed), account.holders.insert(key));
        Ok(Grant { quotas: self.clone(), tenant, amount, holder })
    }

    /// Gives a principal limits of its own, or the common ones again. What it holds, it keeps.
    pub fn set_limits(&self, principal: Principal, limits: Option<Usage>) {
        let own_limits = &mut self.state.lock().own_limits;
        match limits {
            Some(limits) => own_limits.insert(principal, limits),
            None => own_limits.remove(&principal),
        };
    }

    /// A principal with its present limits.
    pub fn tenant(&self, principal: Principal) -> Tenant {
        let allowed = self.allowed(&self.state.lock(), principal);
        self.describe(principal, allowed)
    }

    /// The keys of a principal's grants.
    pub(crate) fn holders(&self, principal: Principal) -> Vec<K> {
        let state = self.state.lock();
        let holders = state.accounts.get(&principal).map(|account| account.holders.iter());
        holders.into_iter().flatten().map(|(_, key)| *key).collect()
    }

    /// What everyone holds together.
    pub fn used(&self) -> Usage {
        self.state.lock().used
    }

    /// How often each limit has refused, in the order of [`QUOTA_NAMES`].
    pub fn refusals(&self) -> [u64; QUOTA_NAMES.len()] {
        self.state.lock().refusals
    }

    fn allowed(&self, state: &QuotaState<K>, principal: Principal) -> Usage {
        *state.own_limits.get(&principal).unwrap_or(&self.limits.each)
    }

    fn describe(&self, principal: Principal, allowed: Usage) -> Tenant {
        let total = self.limits.total;
        Tenant {
            principal,
            max_open: allowed.max_open().min(total.max_open()),
            max_bytes: allowed.bytes.min(total.bytes),
            may_have_all: allowed.max_open() >= total.max_open(),
        }
    }
}

/// A request's part in one kind of limit. Each refusal comes with its place in [`QUOTA_NAMES`].
struct Demand {
    kind: usize,
    share: Share,
    used: u64,
    held: u64,
    wanted: u64,
}

impl Demand {
    fn refuse_for_now(&self) -> Option<(usize, Error)> {
        let Self { kind, share, used, held, wanted } = *self;
        let (limit, max, taken, note) = match share.check(used, held, wanted).err()? {
            Shortage::Total => (kind, share.total, used, ""),
            Shortage::Own => (KINDS + kind, share.own, held, ""),
            Shortage::Reserved => {
                (kind, share.total, used, ", and the rest is kept for principals that hold less")
            }
        };
        let name = QUOTA_NAMES[limit];
        Some((limit, error!(Limit, "{name} is {max}: {taken} in use, {wanted} more wanted{note}")))
    }

    fn refuse_for_good(&self) -> Option<(usize, Error)> {
        let Self { kind, share, wanted, .. } = *self;
        let limits = [(kind, share.total), (KINDS + kind, share.own)];
        let (limit, max) = limits.into_iter().find(|&(_, max)| wanted > max)?;
        let name = QUOTA_NAMES[limit];
        let refusal =
            error!(Limit, "{name} is {max}: a request for {wanted} can never fit; do not retry it");
        Some((limit, refusal))
    }
}

impl<K> Grant<K> {
    /// Whose it is.
    pub(crate) fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// How much it is.
    pub(crate) fn amount(&self) -> Usage {
        self.amount
    }
}

impl<K> Drop for Grant<K> {
    fn drop(&mut self) {
        let state = &mut *self.quotas.state.lock();
        state.used.remove(self.amount);
        state.accounts.entry(self.tenant.principal).and_replace_entry_with(|_, mut account| {
            account.used.remove(self.amount);
            account.holders.remove(self.holder);
            if !account.holders.is_empty() {
                return Some(account);
            }
            if account.holders.capacity() <= MAX_SPARE_HOLDERS {
                state.spare_holders = account.holders;
            }
            None
        });
    }
}
