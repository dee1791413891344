//! `rc_ring`: the retired ring.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use super::pointers::{Growable, Opaque, free_handle, input, new_handle, output};
use super::pointers::{read_growable, write_growable};
use super::status::guard;
use crate::base::{Moment, Qpn};
use crate::session::{Ring, Run, SharedRing};

/// How often a waiter reads a clock of the caller's, which can jump at any time.
const CLOCK_POLL_MS: u64 = 5;

/// The deadline that never comes.
pub const RC_NEVER: u64 = 0xffff_ffff_ffff_ffff;

/// Gives the time in milliseconds, and never goes back. It runs under no lock of ours.
pub type rc_clock_fn = Option<unsafe extern "C" fn(ctx: *mut c_void) -> u64>;

/// A ring's settings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_ring_opts {
    /// `sizeof` this struct.
    pub struct_size: usize,
    /// The most records and reservations together; 0 means 8 million. Memory follows use.
    pub capacity: usize,
    /// How long a record lasts; 0 means 60 s.
    pub lifetime_ms: u64,
    /// The clock; NULL means `CLOCK_MONOTONIC_COARSE`.
    pub clock: rc_clock_fn,
    /// Passed to the clock for as long as the ring lives.
    pub clock_ctx: *mut c_void,
}

// SAFETY: it is `repr(C)`, starts with its size, and is all defaults when zero.
unsafe impl Growable for rc_ring_opts {
    const FIRST_SIZE: usize = 40;
}

/// What a ring holds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_ring_counts {
    /// `sizeof` this struct.
    pub struct_size: usize,
    /// The most that `reserved` and `recorded` may add up to.
    pub capacity: usize,
    /// Reservations that are out.
    pub reserved: usize,
    /// Records that have not been collected, expired or not.
    pub recorded: usize,
    /// When the oldest record expires, or `RC_NEVER` if there is none.
    pub next_expiry_ms: u64,
}

// SAFETY: it is `repr(C)`, starts with its size, and holds only numbers.
unsafe impl Growable for rc_ring_counts {
    const FIRST_SIZE: usize = 40;
}

/// Remembers which PSNs each QP number used lately, so that you can keep a stale packet out of a
/// later session. It never forgets a record early.
#[derive(Clone)]
pub struct rc_ring {
    ring: Arc<SharedRing>,
    clock: rc_clock_fn,
    clock_ctx: Opaque,
}

impl rc_ring {
    pub(super) fn new(opts: rc_ring_opts) -> Self {
        let capacity = if opts.capacity == 0 { Ring::DEFAULT_CAPACITY } else { opts.capacity };
        let lifetime_ms =
            if opts.lifetime_ms == 0 { Ring::DEFAULT_LIFETIME_MS } else { opts.lifetime_ms };
        Self {
            ring: Arc::new(SharedRing::new(Ring::new(capacity, lifetime_ms))),
            clock: opts.clock,
            clock_ctx: Opaque::new(opts.clock_ctx),
        }
    }

    #[inline]
    pub(super) unsafe fn now(&self) -> Moment {
        self.clock.map_or_else(Moment::now, |clock| Moment(clock(self.clock_ctx.get())))
    }

    /// How long to sleep towards `deadline` before reading the clock again.
    pub(super) unsafe fn next_sleep(&self, deadline: Moment) -> Duration {
        let left = deadline.since(self.now());
        Duration::from_millis(if self.clock.is_some() { left.min(CLOCK_POLL_MS) } else { left })
    }
}

/// Makes an empty ring. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_create(
    opts: *const rc_ring_opts,
    out: *mut *mut rc_ring,
) -> c_int {
    guard(|| new_handle(out, || Ok(rc_ring::new(read_growable(opts, "opts")?))))
}

/// Frees the handle. A table's ring lives until the table is gone too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_destroy(ring: *mut rc_ring) {
    free_handle(ring);
}

/// Takes a slot before a QP is used, so that recording at its teardown cannot fail. Spend the
/// reservation once, on a record or on `rc_ring_unreserve`. It is never 0: a full ring gives 0,
/// and `RC_E_LIMIT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_reserve(ring: *const rc_ring, reservation: *mut u64) -> c_int {
    guard(|| {
        let (handle, out) = (input(ring, "ring")?, output(reservation, "reservation")?);
        let number = out.write(0);
        *number = handle.ring.reserve(handle.now())?;
        Ok(())
    })
}

/// Gives a slot back unused. `RC_E_STALE`: the reservation is unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_unreserve(ring: *const rc_ring, reservation: u64) -> c_int {
    guard(|| input(ring, "ring")?.ring.unreserve(reservation))
}

/// Spends a reservation to remember that a QP used one PSN. `RC_E_STALE`: the reservation is
/// unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_record(
    ring: *const rc_ring,
    reservation: u64,
    qpn: u32,
    psn: u32,
) -> c_int {
    rc_ring_record_run(ring, reservation, qpn, psn, 1)
}

/// Spends a reservation to remember that a QP used `count` PSNs from `first_psn` on. Runs wrap at
/// 24 bits, so a count of 2^24 or more means every PSN. `RC_E_ARG`: `count` is 0. `RC_E_STALE`:
/// the reservation is unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_record_run(
    ring: *const rc_ring,
    reservation: u64,
    qpn: u32,
    first_psn: u32,
    count: u32,
) -> c_int {
    guard(|| {
        let handle = input(ring, "ring")?;
        let (qpn, run) = (Qpn::new(qpn)?, Run::new(first_psn, count)?);
        handle.ring.record(reservation, qpn, run, handle.now())
    })
}

/// Gives 1 if the PSN is in a record of that QP's that has not expired, or else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_contains(
    ring: *const rc_ring,
    qpn: u32,
    psn: u32,
    found: *mut c_int,
) -> c_int {
    rc_ring_contains_run(ring, qpn, psn, 1, found)
}

/// Gives 1 if any of `count` PSNs from `first_psn` on is in a record of that QP's that has not
/// expired, or else 0. Runs wrap at 24 bits. `RC_E_ARG`: `count` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_contains_run(
    ring: *const rc_ring,
    qpn: u32,
    first_psn: u32,
    count: u32,
    found: *mut c_int,
) -> c_int {
    guard(|| {
        let (handle, found) = (input(ring, "ring")?, output(found, "found")?);
        let (qpn, run) = (Qpn::new(qpn)?, Run::new(first_psn, count)?);
        found.write(handle.ring.contains(qpn, run, handle.now()).into());
        Ok(())
    })
}

/// Frees the records that have expired, at the cost of those alone, and counts them. Call it now
/// and then: nothing else gives their memory back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_collect_expired(
    ring: *const rc_ring,
    collected: *mut usize,
) -> c_int {
    guard(|| {
        let (handle, collected) = (input(ring, "ring")?, output(collected, "collected")?);
        collected.write(handle.ring.collect_expired(handle.now()));
        Ok(())
    })
}

/// Says what the ring holds. Set `counts->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_get_counts(
    ring: *const rc_ring,
    counts: *mut rc_ring_counts,
) -> c_int {
    guard(|| {
        write_growable(counts, "counts", || {
            Ok(input(ring, "ring")?.ring.with(|ring| rc_ring_counts {
                struct_size: 0,
                capacity: ring.capacity(),
                reserved: ring.reserved(),
                recorded: ring.recorded(),
                next_expiry_ms: ring.next_expiry().0,
            }))
        })
    })
}
