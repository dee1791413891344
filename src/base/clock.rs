//! Time for deadlines.

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub u64);

impl Moment {
    /// The deadline that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the coarse clock, which lags by up to a scheduler tick but costs almost nothing,
    /// even in a virtual machine.
    #[inline]
    pub fn now() -> Self {
        Self::read(ClockId::MonotonicCoarse)
    }

    /// Reads the clock that timers run on.
    pub fn precise() -> Self {
        Self::read(ClockId::Monotonic)
    }

    /// The moment `ms` later, or [`Self::NEVER`] if there is none.
    #[must_use]
    #[inline]
    pub fn after(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    /// Milliseconds since `earlier`, or 0 if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[inline]
    fn read(clock: ClockId) -> Self {
        let time = clock_gettime(clock);
        Self(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
    }
}
