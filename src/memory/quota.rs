//! Sessions, queue pairs and bytes, counted in all and for each principal.

use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use crate::base::{Mutex, Principal, Result, error};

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

/// One of the six limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`name` gives each one's option")]
pub enum Limit {
    Sessions,
    Qps,
    Bytes,
    UserSessions,
    UserQps,
    UserBytes,
}

impl Limit {
    /// In the order of their values.
    pub const ALL: [Self; 6] = [
        Self::Sessions,
        Self::Qps,
        Self::Bytes,
        Self::UserSessions,
        Self::UserQps,
        Self::UserBytes,
    ];

    /// The option that sets it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sessions => "max_sessions",
            Self::Qps => "max_qps",
            Self::Bytes => "max_staging_bytes",
            Self::UserSessions => "max_user_sessions",
            Self::UserQps => "max_user_qps",
            Self::UserBytes => "max_user_staging_bytes",
        }
    }
}

impl Usage {
    fn amounts(self) -> [u64; 3] {
        [self.sessions.into(), self.qps.into(), self.bytes]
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

struct Ledger<K> {
    used: Usage,
    /// Only principals that hold something have an account.
    accounts: HashMap<Principal, Account<K>>,
    own_limits: HashMap<Principal, Usage>,
    refusals: [u64; 6],
}

/// Who holds what. Each grant is filed under a `K`, so that a principal's can be listed.
pub struct Quotas<K> {
    limits: QuotaLimits,
    ledger: Mutex<Ledger<K>>,
}

/// Quota that returns when this is dropped.
pub struct Grant<K> {
    quotas: Arc<Quotas<K>>,
    principal: Principal,
    amount: Usage,
    holder: usize,
}

impl<K: Copy> Quotas<K> {
    /// Nothing is in use at first.
    pub fn new(limits: QuotaLimits) -> Arc<Self> {
        let (accounts, own_limits) = Default::default();
        let ledger = Ledger { used: Usage::default(), accounts, own_limits, refusals: [0; 6] };
        Arc::new(Self { limits, ledger: Mutex::new(ledger) })
    }

    /// Grants all of `amount` or nothing.
    pub fn admit(
        self: &Arc<Self>,
        principal: Principal,
        amount: Usage,
        key: K,
    ) -> Result<Grant<K>> {
        let ledger = &mut *self.ledger.lock();
        let allowed = ledger.own_limits.get(&principal).unwrap_or(&self.limits.each);
        let account = ledger.accounts.entry(principal);
        let held = match &account {
            hashbrown::hash_map::Entry::Occupied(account) => account.get().used,
            hashbrown::hash_map::Entry::Vacant(_) => Usage::default(),
        };
        let used = [ledger.used.amounts(), held.amounts()];
        let most = [self.limits.total.amounts(), allowed.amounts()];
        for limit in Limit::ALL {
            let (scope, kind) = (limit as usize / 3, limit as usize % 3);
            let (used, wanted, most) =
                (used[scope][kind], amount.amounts()[kind], most[scope][kind]);
            if wanted > most.saturating_sub(used) {
                ledger.refusals[limit as usize] += 1;
                let name = limit.name();
                return Err(error!(Limit, "{name} is {most}: {used} in use, {wanted} more wanted"));
            }
        }
        let account = account.or_insert_with(|| Account { used: held, holders: Slab::new() });
        account.used.add(amount);
        ledger.used.add(amount);
        Ok(Grant { quotas: self.clone(), principal, amount, holder: account.holders.insert(key) })
    }

    /// Gives a principal limits of its own, or the common ones again. What it holds, it keeps.
    pub fn set_limits(&self, principal: Principal, limits: Option<Usage>) {
        let own_limits = &mut self.ledger.lock().own_limits;
        match limits {
            Some(limits) => own_limits.insert(principal, limits),
            None => own_limits.remove(&principal),
        };
    }

    /// The keys of a principal's grants.
    pub fn holders(&self, principal: Principal) -> Vec<K> {
        let ledger = self.ledger.lock();
        let holders = ledger.accounts.get(&principal).map(|account| account.holders.iter());
        holders.into_iter().flatten().map(|(_, key)| *key).collect()
    }

    /// What everyone holds together.
    pub fn used(&self) -> Usage {
        self.ledger.lock().used
    }

    /// How often each limit has refused, in the order of [`Limit::ALL`].
    pub fn refusals(&self) -> [u64; 6] {
        self.ledger.lock().refusals
    }
}

impl<K> Grant<K> {
    /// Whose it is.
    pub fn principal(&self) -> Principal {
        self.principal
    }

    /// How much it is.
    pub fn amount(&self) -> Usage {
        self.amount
    }
}

impl<K> Drop for Grant<K> {
    fn drop(&mut self) {
        let ledger = &mut *self.quotas.ledger.lock();
        ledger.used.remove(self.amount);
        ledger.accounts.entry(self.principal).and_replace_entry_with(|_, mut account| {
            account.used.remove(self.amount);
            account.holders.remove(self.holder);
            (!account.holders.is_empty()).then_some(account)
        });
    }
}
