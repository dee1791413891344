//! Which PSNs are retired, and until when.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Run;
use crate::base::{Moment, Psn, Qpn};

const TREE_BITS: u32 = 8;

/// QP numbers are spread over several trees, so that a search seldom passes other QPs' records.
pub(super) struct Index(Box<[Intervals; 1 << TREE_BITS]>);

/// Disjoint intervals of keys, by where they end. A key is a QP number followed by a PSN.
#[derive(Default)]
struct Intervals(BTreeMap<u64, Interval>);

/// Packed, since there are millions.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Interval {
    len: u32,
    expires: Moment,
}

impl Default for Index {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Intervals::default())))
    }
}

impl Index {
    pub(super) fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        let tree = &self.0[tree_of(qpn)];
        key_ranges(qpn, run).any(|keys| tree.overlapping(keys).any(|(_, expires)| now < expires))
    }

    /// `expires` must be no earlier than any before it, since it replaces what it overlaps.
    pub(super) fn insert(&mut self, qpn: Qpn, run: Run, expires: Moment) {
        for keys in key_ranges(qpn, run) {
            self.0[tree_of(qpn)].overwrite(keys, expires);
        }
    }

    pub(crate) fn remove_expired(&mut self, qpn: Qpn, run: Run, now: Moment) {
        for keys in key_ranges(qpn, run) {
            self.0[tree_of(qpn)].remove_expired(keys, now);
        }
    }
}

impl Intervals {
    /// Adds an interval, and leaves of older ones only what lies outside it.
    fn overwrite(&mut self, new: Range<u64>, expires: Moment) {
        while let Some((old, old_expires)) = self.first_overlapping(new.clone()) {
            self.0.remove(&old.end);
            self.add(old.start..new.start, old_expires);
            self.add(new.end..old.end, old_expires);
        }
        self.add(new, expires);
    }

    fn remove_expired(&mut self, mut keys: Range<u64>, now: Moment) {
        while let Some((old, expires)) = self.first_overlapping(keys.clone()) {
            if expires <= now {
                self.0.remove(&old.end);
            }
            keys.start = old.end;
        }
        // An emptied `BTreeMap` keeps its root node.
        if self.0.is_empty() {
            self.0 = BTreeMap::new();
        }
    }

    fn add(&mut self, keys: Range<u64>, expires: Moment) {
        if !keys.is_empty() {
            self.0.insert(keys.end, Interval { len: (keys.end - keys.start) as u32, expires });
        }
    }

    fn first_overlapping(&self, keys: Range<u64>) -> Option<(Range<u64>, Moment)> {
        if keys.is_empty() { None } else { self.overlapping(keys).next() }
    }

    /// The intervals that share a key with `keys`, in order, each with its expiry.
    fn overlapping(&self, keys: Range<u64>) -> impl Iterator<Item = (Range<u64>, Moment)> {
        self.0
            .range(keys.start + 1..)
            .map(|(&end, &Interval { len, expires })| (end - u64::from(len)..end, expires))
            .take_while(move |(interval, _)| interval.start < keys.end)
    }
}

/// Fibonacci hashing, which spreads numbers evenly whatever a driver's stride.
fn tree_of(qpn: Qpn) -> usize {
    (qpn.get().wrapping_mul(0x9e37_79b9) >> (u32::BITS - TREE_BITS)) as usize
}

/// A run's keys: one range, or two if it wraps.
fn key_ranges(qpn: Qpn, run: Run) -> impl Iterator<Item = Range<u64>> {
    let space = u64::from(Psn::SPACE);
    let (base, first) = (u64::from(qpn.get()) * space, u64::from(run.first.get()));
    let end = first + space.min(run.count.into());
    let ranges = [base + first..base + end.min(space), base..base + end.saturating_sub(space)];
    ranges.into_iter().filter(|keys| !keys.is_empty())
}
