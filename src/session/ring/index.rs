//! Which PSNs are retired, and until when.

use std::collections::BTreeMap;
use std::iter;

use super::Run;
use crate::base::{Moment, Psn, Qpn};

const TREES: usize = 1024;
const REGION: u32 = 1 << 20;

/// Disjoint spans of `qpn << 24 | psn`, as last -> (first, expiry).
type Tree = BTreeMap<u64, (u64, Moment)>;

pub struct Index(Box<[Tree]>);

impl Default for Index {
    fn default() -> Self {
        Self(vec![Tree::new(); TREES].into())
    }
}

fn pieces(qpn: Qpn, run: Run) -> impl Iterator<Item = (usize, u64, u64)> {
    let (mut psn, mut left) = (run.first.get(), run.count.min(Psn::SPACE));
    iter::from_fn(move || {
        let count = left.min(REGION - psn % REGION);
        let first = u64::from(qpn.get()) << 24 | u64::from(psn);
        let last = first + u64::from(count.checked_sub(1)?);
        (psn, left) = ((psn + count) % Psn::SPACE, left - count);
        let hash = (first / u64::from(REGION)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some(((hash >> 54) as usize, first, last))
    })
}

fn overlaps(tree: &Tree, first: u64, last: u64) -> impl Iterator<Item = (u64, u64, Moment)> {
    let spans = tree.range(first..).map(|(&last, &(first, expires))| (first, last, expires));
    spans.take_while(move |span| span.0 <= last)
}

impl Index {
    pub fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        pieces(qpn, run)
            .any(|(tree, first, last)| overlaps(&self.0[tree], first, last).any(|s| s.2 > now))
    }

    pub fn insert(&mut self, qpn: Qpn, run: Run, expires: Moment) {
        for (tree, first, last) in pieces(qpn, run) {
            let tree = &mut self.0[tree];
            while let Some(old) = { overlaps(tree, first, last).next() } {
                tree.remove(&old.1);
                if old.0 < first {
                    tree.insert(first - 1, (old.0, old.2));
                }
                if old.1 > last {
                    tree.insert(old.1, (last + 1, old.2));
                }
            }
            tree.insert(last, (first, expires));
        }
    }

    pub fn remove_expired(&mut self, qpn: Qpn, run: Run, now: Moment) {
        for (tree, mut first, last) in pieces(qpn, run) {
            let tree = &mut self.0[tree];
            while let Some(old) = { overlaps(tree, first, last).find(|span| span.2 <= now) } {
                tree.remove(&old.1);
                first = old.1;
            }
        }
    }
}
