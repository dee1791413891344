//! What a port has learnt of its peers: which it has a route to, and which it has failed to reach.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashMap;

use crate::base::{Gid, Moment, Mutex};
use crate::device::{GidEntry, has_route};

/// A table that reaches this is emptied. Forgetting costs only a look-up, or one more failure.
const MAX_PEERS: usize = 4096;
const ROUTE_MS: u64 = 1000;
const FIRST_BACKOFF_MS: u64 = 5000;
const LONGEST_BACKOFF_MS: u64 = 60_000;

/// Our GID, its interface and the peer.
type RouteKey = (Gid, u32, Gid);

/// The kernel's latest answers, each with its expiry.
#[derive(Default)]
pub(super) struct RouteCache(Mutex<HashMap<RouteKey, (bool, Moment)>>);

impl RouteCache {
    pub(super) fn has_route(&self, from: &GidEntry, peer: Gid) -> bool {
        let (key, now) = ((from.gid, from.interface, peer), Moment::now());
        if let Some(&(answer, _)) = self.0.lock().get(&key).filter(|(_, expiry)| now < *expiry) {
            return answer;
        }
        let answer = has_route(from, peer);
        with_room(&mut self.0.lock()).insert(key, (answer, now.after(ROUTE_MS)));
        answer
    }
}

struct Backoff {
    since: Moment,
    ms: u64,
}

/// The peers for which a port is passed over, because it has failed them. It is kept for each peer,
/// so that one client's faults move nobody else. `None` is a client's server of unknown address.
#[derive(Default)]
pub(super) struct Backoffs {
    by_peer: Mutex<HashMap<Option<Gid>, Backoff>>,
    /// Lets a port with no failures skip the lock.
    has_any: AtomicBool,
}

impl Backoffs {
    /// When the back-off began, if it has not ended.
    pub(crate) fn backoff_since(&self, peer: Option<Gid>, now: Moment) -> Option<Moment> {
        self.with(peer, |backoff| (now < backoff.since.after(backoff.ms)).then_some(backoff.since))?
    }

    /// The first transfer after a back-off is a trial. The next lasts twice as long, unless
    /// that transfer succeeds.
    pub(crate) fn note_chosen(&self, peer: Option<Gid>, now: Moment) {
        self.with(peer, |backoff| {
            if now >= backoff.since.after(backoff.ms) {
                *backoff = Backoff { since: now, ms: (2 * backoff.ms).min(LONGEST_BACKOFF_MS) };
            }
        });
    }

    pub(crate) fn note_failure(&self, peer: Option<Gid>, now: Moment) {
        let by_peer = &mut self.by_peer.lock();
        with_room(by_peer)
            .entry(peer)
            .or_insert(Backoff { since: now, ms: FIRST_BACKOFF_MS })
            .since = now;
        self.has_any.store(true, Relaxed);
    }

    pub(crate) fn note_success(&self, peer: Option<Gid>) {
        if self.has_any.load(Relaxed) {
            let mut by_peer = self.by_peer.lock();
            by_peer.remove(&peer);
            self.has_any.store(!by_peer.is_empty(), Relaxed);
        }
    }

    fn with<R>(&self, peer: Option<Gid>, visit: impl FnOnce(&mut Backoff) -> R) -> Option<R> {
        if !self.has_any.load(Relaxed) {
            return None;
        }
        self.by_peer.lock().get_mut(&peer).map(visit)
    }
}

fn with_room<K, V>(table: &mut HashMap<K, V>) -> &mut HashMap<K, V> {
    if table.len() >= MAX_PEERS {
        table.clear();
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_with_each_trial_and_ends_with_a_success() {
        let (backoffs, mut now) = (Backoffs::default(), Moment::now());
        backoffs.note_failure(None, now);
        for ms in [5000, 10_000, 20_000, 40_000, 60_000, 60_000] {
            assert_eq!(backoffs.backoff_since(None, now.after(ms - 1)), Some(now));
            now = now.after(ms);
            assert_eq!(backoffs.backoff_since(None, now), None);
            backoffs.note_chosen(None, now);
        }
        backoffs.note_success(None);
        assert_eq!(backoffs.backoff_since(None, now), None);
    }
}
