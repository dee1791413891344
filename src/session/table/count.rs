//! How many sessions there are, counted with no cache line that every thread writes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crossbeam::utils::CachePadded;

const STRIPES: usize = 32;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static STRIPE: usize = THREADS.fetch_add(1, SeqCst) % STRIPES);

#[derive(Default)]
struct Stripe {
    inserted: AtomicUsize,
    removed: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct SessionCount(Box<[CachePadded<Stripe>; STRIPES]>);

impl SessionCount {
    pub(crate) fn increment(&self) {
        self.own_stripe().inserted.fetch_add(1, SeqCst);
    }

    pub(crate) fn decrement(&self) {
        self.own_stripe().removed.fetch_add(1, SeqCst);
    }

    /// Removals are read first, so a session that stays throughout is never left out.
    pub(super) fn get(&self) -> usize {
        let removed: usize = self.0.iter().map(|stripe| stripe.removed.load(SeqCst)).sum();
        self.0.iter().map(|stripe| stripe.inserted.load(SeqCst)).sum::<usize>() - removed
    }

    fn own_stripe(&self) -> &Stripe {
        &self.0[STRIPE.with(|&stripe| stripe)]
    }
}
