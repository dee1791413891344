//! How long a wait may still take.

use std::time::{Duration, Instant};

use crate::base::Moment;

/// A wait this long is kept on the coarse clock, since the precise one can be slow to read.
const LONG: Duration = Duration::from_secs(1);
/// The coarse clock lags by no more than this, and a wait must not end early.
const MAX_LAG_MS: u64 = 10;

pub(crate) enum TimeLimit {
    None,
    Passed,
    Precise(Instant),
    Coarse(Moment),
}

impl TimeLimit {
    #[inline]
    pub(super) fn after(timeout: Option<Duration>) -> Self {
        match timeout {
            None => Self::None,
            Some(Duration::ZERO) => Self::Passed,
            Some(timeout) if timeout < LONG => Self::Precise(Instant::now() + timeout),
            Some(timeout) => {
                let ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
                Self::Coarse(Moment::now().after(ms).after(MAX_LAG_MS))
            }
        }
    }

    #[inline]
    pub(super) fn left(&self) -> Duration {
        match self {
            Self::None => Duration::MAX,
            Self::Passed => Duration::ZERO,
            Self::Precise(end) => end.saturating_duration_since(Instant::now()),
            Self::Coarse(end) => Duration::from_millis(end.since(Moment::now())),
        }
    }
}
