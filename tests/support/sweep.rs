//! Failing the Nth device call, for every N.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::faulty::{Faults, Verb};

/// How often a queue is polled depends on timing, so only this many polls are counted.
const POLLS_COUNTED: usize = 4;

/// Runs `scenario` once for each of its device calls, with that call failing; and again with that
/// call and every later one failing, until it calls [`Faults::heal`].
///
/// `scenario` checks its own results, and heals before it drops the engines that it opened with
/// the given `Faults`. Nothing of theirs may be left on the device then. Returns the calls swept.
pub fn sweep(mut scenario: impl FnMut(&Faults)) -> usize {
    for nth in 0.. {
        for for_good in [false, true] {
            let (faults, calls) = (Faults::default(), Arc::new(AtomicUsize::new(0)));
            let (counted, mut polls) = (calls.clone(), 0);
            faults.fail(move |verb| {
                polls += usize::from(verb == Verb::Poll);
                if verb == Verb::Poll && polls > POLLS_COUNTED {
                    return for_good && counted.load(SeqCst) > nth;
                }
                let call = counted.fetch_add(1, SeqCst);
                call == nth || (for_good && call > nth)
            });
            println!("failing call {nth}{}", if for_good { " and all after it" } else { "" });
            scenario(&faults);
            assert_eq!(faults.script().live.len(), 0, "objects were left on the device");
            if calls.load(SeqCst) <= nth {
                return nth;
            }
        }
    }
    unreachable!("a scenario makes a finite number of calls")
}
