//! Device objects that are kept between transfers, by key. No verbs are called here.

use std::hash::Hash;

use hashbrown::HashMap;

use crate::base::{Moment, Principal};
use crate::memory::{Holdings, Share, Tenant};

struct Idle<T> {
    item: T,
    owner: Principal,
    since: Moment,
}

/// Each item is lent to one transfer at a time, and while idle is charged to its last user.
pub(crate) struct Kept<K, T> {
    /// Newest last. A list stays while it is empty, until the next sweep.
    by_key: HashMap<K, Vec<Idle<T>>>,
    held: Holdings,
    len: usize,
    max_len: usize,
}

impl<K: Hash + Eq, T> Kept<K, T> {
    pub(super) fn new(max_len: usize) -> Self {
        Self { by_key: HashMap::new(), held: Holdings::default(), len: 0, max_len }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn has(&self, key: &K) -> bool {
        self.by_key.get(key).is_some_and(|list| !list.is_empty())
    }

    /// The newest, so that the oldest can age out.
    pub(super) fn take(&mut self, key: &K) -> Option<T> {
        let idle = self.by_key.get_mut(key)?.pop()?;
        self.len -= 1;
        self.held.remove(idle.owner, 1);
        Some(idle.item)
    }

    /// Keeps `item`, or hands it back if `tenant` has its share: a quarter of all.
    pub(super) fn put(&mut self, key: K, item: T, tenant: &Tenant, now: Moment) -> Option<T> {
        let (owner, max) = (tenant.principal, self.max_len as u64);
        let share = Share::of(tenant, max, max.div_ceil(4));
        if share.check(self.len as u64, self.held.of(&owner), 1).is_err() {
            return Some(item);
        }
        self.len += 1;
        self.held.add(owner, 1);
        self.by_key.entry(key).or_default().push(Idle { item, owner, since: now });
        None
    }

    pub(crate) fn take_all(&mut self, key: &K) -> Vec<T> {
        std::iter::from_fn(|| self.take(key)).collect()
    }

    /// Takes those that are dead or were last used at `cutoff` or before. Also says when the oldest
    /// of the rest was.
    pub(super) fn sweep(
        &mut self,
        cutoff: Moment,
        is_dead: impl Fn(&T) -> bool,
    ) -> (Vec<T>, Moment) {
        let (mut gone, mut oldest) = (Vec::new(), Moment::NEVER);
        self.by_key.retain(|_, list| {
            for idle in list.extract_if(.., |idle| idle.since <= cutoff || is_dead(&idle.item)) {
                self.held.remove(idle.owner, 1);
                gone.push(idle.item);
            }
            oldest = list.first().map_or(oldest, |first| oldest.min(first.since));
            !list.is_empty()
        });
        self.len -= gone.len();
        (gone, oldest)
    }
}
