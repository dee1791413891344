//! `rc_ring`: the retired ring.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::pointers::{Growable, Opaque, free_handle, input, new_handle, output};
use super::pointers::{read_growable, write_growable};
use super::status::guard;
use crate::base::{Moment, Psn, Qpn, Result, bail};
use crate::session::{Ring, Run, SharedRing};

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
    /// The most records and reservations together; 8 million by default. Memory follows use.
    pub capacity: usize,
    /// How long a record lasts; 60 s by default.
    pub lifetime_ms: u64,
    /// The clock; `CLOCK_MONOTONIC_COARSE` by default.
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
    /// The most that the next two add up to.
    pub capacity: usize,
    /// Reservations that are out.
    pub reserved: usize,
    /// Records that have not been collected, expired or not.
    pub recorded: usize,
    /// When the oldest of them expires, or `RC_NEVER`.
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
    pub(super) clock: rc_clock_fn,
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
}

#[inline]
fn checked_run(first_psn: u32, count: u32) -> Result<Run> {
    if count == 0 {
        bail!(Arg, "a run of PSNs needs a count of 1 or more");
    }
    Ok(Run { first: Psn::new(first_psn)?, count })
}

/// glibc keeps freed pages in the middle of its heap until it is asked.
unsafe fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    libc::malloc_trim(0);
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
        *number = handle.ring.reserve(|| handle.now())?;
        Ok(())
    })
}

/// Gives a slot back unused. `RC_E_STALE`: the reservation is unknown or spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_unreserve(ring: *const rc_ring, reservation: u64) -> c_int {
    guard(|| input(ring, "ring")?.ring.unreserve(reservation))
}

/// `rc_ring_record_run` for one PSN.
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
/// 24 bits, so a count of 2^24 or more means every PSN. `RC_E_STALE`: the reservation is unknown
/// or spent.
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
        let (qpn, run) = (Qpn::new(qpn)?, checked_run(first_psn, count)?);
        handle.ring.record(reservation, qpn, run, handle.now())
    })
}

/// `rc_ring_contains_run` for one PSN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_ring_contains(
    ring: *const rc_ring,
    qpn: u32,
    psn: u32,
    found: *mut c_int,
) -> c_int {
    rc_ring_contains_run(ring, qpn, psn, 1, found)
}

/// Gives 1 if any PSN of the run is in a record of that QP's that has not expired, or else 0.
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
        let (qpn, run) = (Qpn::new(qpn)?, checked_run(first_psn, count)?);
        found.write(handle.ring.contains(qpn, run, || handle.now()).into());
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
        if handle.ring.with(Ring::take_burst_ended) {
            return_free_pages();
        }
        Ok(())
    })
}

/// Says what the ring holds.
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
