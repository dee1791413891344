//! Addresses for regions whose keys alone cannot tell them from an earlier region.
//!
//! mlx5 gives a new region the key that was freed last. If it had the old region's addresses too, a
//! late write meant for the old one would land in it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::param::page_size;

/// Above every pointer, and with room to stay positive as an `int64_t`.
const FIRST: u64 = 1 << 60;
/// Using this up takes years of doing nothing but pin memory.
const SPAN: u64 = 1 << 62;
const LARGEST_PAGE: u64 = 1 << 30;

static USED: AtomicU64 = AtomicU64::new(0);

/// The start of `len` addresses that this process has not given out before. The kernel demands that
/// it has the same offset in a page as `start`, and maps huge pages only if that holds for those.
pub(super) fn fresh(start: u64, len: u64) -> u64 {
    let page = len.clamp(page_size() as u64, LARGEST_PAGE).next_power_of_two();
    let free = FIRST + USED.fetch_add(len.min(SPAN) + page, Relaxed) % SPAN;
    free + start.wrapping_sub(free) % page
}
