//! Whether the application stays away from its queue between waits.

use std::mem;
use std::time::{Duration, Instant};

use crate::base::Moment;

/// A send queue that is not refilled for this long has run dry.
const LONG_AFTER_NOTHING: Duration = Duration::from_micros(300);
/// After events, the application is likely to spend a while posting more work.
const LONG_AFTER_EVENTS: Duration = Duration::from_millis(4);
/// Absences that are timed once the coarse clock has moved during one.
const TIMED_WAITS: u32 = 4;
/// One long absence makes another likely for this many waits, as when a loop empties the queue and
/// then goes back to its own work.
const DOUBTED_WAITS: u32 = 64;

#[derive(Default)]
enum Absence {
    /// A thread that blocks until it has events drives its sources all that while.
    #[default]
    Ignored,
    Sampled {
        since: Moment,
    },
    Timed {
        long_at: Instant,
    },
}

/// The precise clock is slow in some virtual machines, so only a few absences are timed.
#[derive(Default)]
pub(crate) struct Absences {
    present: Absence,
    timed_waits: u32,
    doubted_waits: u32,
}

impl Absences {
    /// A wait begins.
    #[inline]
    pub(crate) fn enter(&mut self) {
        match mem::take(&mut self.present) {
            Absence::Timed { long_at } if Instant::now() >= long_at => {
                self.doubted_waits = DOUBTED_WAITS;
            }
            Absence::Sampled { since } if Moment::now() != since => self.timed_waits = TIMED_WAITS,
            _ => {}
        }
    }

    /// A wait ends, which `was_poll` if its timeout was 0. Says whether the next is likely to be
    /// long in coming.
    #[inline]
    pub(super) fn leave(&mut self, was_poll: bool, has_events: bool) -> bool {
        let is_doubted = self.doubted_waits > 0;
        let long = if has_events { LONG_AFTER_EVENTS } else { LONG_AFTER_NOTHING };
        self.present = if has_events && !was_poll {
            Absence::Ignored
        } else if is_doubted || self.timed_waits > 0 {
            Absence::Timed { long_at: Instant::now() + long }
        } else {
            Absence::Sampled { since: Moment::now() }
        };
        self.timed_waits = self.timed_waits.saturating_sub(1);
        self.doubted_waits = self.doubted_waits.saturating_sub(1);
        is_doubted
    }
}
