//! How many sessions there are, counted with no cache line that every thread writes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam::utils::CachePadded;

const STRIPES: usize = 32;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static STRIPE: usize = THREADS.fetch_add(1, SeqCst) % STRIPES);

#[derive(Default)]
struct Stripe {
    arrivals: AtomicUsize,
    departures: AtomicUsize,
}

#[derive(Default)]
pub struct SessionCount(Box<[CachePadded<Stripe>; STRIPES]>);

impl SessionCount {
    #[inline]
    pub fn arrive(&self) {
        self.own_stripe().arrivals.fetch_add(1, SeqCst);
    }

    #[inline]
    pub fn depart(&self) {
        self.own_stripe().departures.fetch_add(1, SeqCst);
    }

    /// Departures are read first, so a session that stays throughout is never left out.
    pub fn count(&self) -> usize {
        let departures: usize = self.0.iter().map(|stripe| stripe.departures.load(SeqCst)).sum();
        self.0.iter().map(|stripe| stripe.arrivals.load(SeqCst)).sum::<usize>() - departures
    }

    #[inline]
    fn own_stripe(&self) -> &Stripe {
        &self.0[STRIPE.with(|&stripe| stripe)]
    }
}
