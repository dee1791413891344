//! Which PSNs are retired, and until when.

use super::Run;
use super::spans::{Span, Spans};
use crate::base::{Moment, Psn, Qpn};

const GROUP_BITS: u32 = 8;

/// Each QP number's PSNs are a stretch of one number line. The line is dealt out among groups by
/// QP number, which keeps each one's search short.
pub struct Index(Box<[Spans; 1 << GROUP_BITS]>);

impl Default for Index {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Spans::default())))
    }
}

impl Index {
    #[inline(always)]
    pub fn contains(&self, qpn: Qpn, run: Run, now: Moment) -> bool {
        let spans = &self.0[group(qpn)];
        stretches(qpn, run).any(|(start, end)| spans.any_live(start, end, now))
    }

    /// `expires` must be no earlier than any before it.
    #[inline(always)]
    pub fn insert(&mut self, qpn: Qpn, run: Run, expires: Moment) {
        for (start, end) in stretches(qpn, run) {
            self.0[group(qpn)].overwrite(Span::new(start, end, expires));
        }
    }

    pub fn remove_expired(&mut self, qpn: Qpn, run: Run, now: Moment) {
        for (start, end) in stretches(qpn, run) {
            self.0[group(qpn)].remove_expired(start, end, now);
        }
    }
}

/// Fibonacci hashing, which spreads numbers evenly whatever a driver's stride.
#[inline(always)]
fn group(qpn: Qpn) -> usize {
    (qpn.get().wrapping_mul(0x9e37_79b9) >> (u32::BITS - GROUP_BITS)) as usize
}

/// Where a run starts and ends on the line: in two places if it wraps.
#[inline(always)]
fn stretches(qpn: Qpn, run: Run) -> impl Iterator<Item = (u64, u64)> {
    let space = u64::from(Psn::SPACE);
    let (base, first) = (u64::from(qpn.get()) * space, u64::from(run.first.get()));
    let end = first + space.min(run.count.into());
    let parts = [(base + first, base + end.min(space)), (base, base + end.saturating_sub(space))];
    parts.into_iter().filter(|(start, end)| start < end)
}
