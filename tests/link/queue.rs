//! Waiting on a queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rcgate::engine::{Queue, Source, Spinner};

/// Never has anything to do, and counts how often it is handed back to the engine's threads.
#[derive(Default)]
struct IdleSource {
    spin_us: u32,
    rearms: AtomicUsize,
}

impl Source for IdleSource {
    fn poll(&self) -> Option<bool> {
        Some(false)
    }

    fn spinner(&self) -> Spinner {
        Spinner::new(self.spin_us)
    }

    fn rearm(&self) {
        self.rearms.fetch_add(1, SeqCst);
    }
}

fn queue_with_source(spin_us: u32) -> (Arc<Queue<()>>, Arc<IdleSource>) {
    let queue = Arc::new(Queue::new().unwrap());
    let source = Arc::new(IdleSource { spin_us, ..IdleSource::default() });
    assert!(queue.sink::<()>().add_source(Arc::<IdleSource>::downgrade(&source)));
    (queue, source)
}

#[test]
fn a_wake_ends_one_wait_whether_it_comes_before_or_during_it() {
    let ((queue, source), mut events) = (queue_with_source(0), Vec::new());
    queue.wake();
    queue.collect(1, None, &mut events);
    let rearms = source.rearms.load(SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| queue.collect(1, None, &mut events));
        crate::support::eventually("it sleeps", || source.rearms.load(SeqCst) > rearms);
        queue.wake();
    });
    assert!(events.is_empty());
}

#[test]
fn a_thread_that_polls_seldom_leaves_its_sources_to_the_engine() {
    let (queue, source) = queue_with_source(0);
    for _ in 0..6 {
        queue.collect(1, Some(Duration::ZERO), &mut Vec::new());
        thread::sleep(Duration::from_millis(12));
    }
    assert!(source.rearms.load(SeqCst) >= 4);
}

#[test]
fn of_as_many_waits_as_there_are_cores_one_sleeps() {
    let cores = thread::available_parallelism().unwrap().get();
    let waits: Vec<_> = (0..cores).map(|_| queue_with_source(u32::MAX)).collect();
    thread::scope(|scope| {
        for (queue, _) in &waits {
            scope.spawn(|| queue.collect(1, Some(Duration::from_secs(60)), &mut Vec::new()));
        }
        let has_slept = |(_, source): &(_, Arc<IdleSource>)| source.rearms.load(SeqCst) > 0;
        crate::support::eventually("one sleeps", || waits.iter().any(has_slept));
        waits.iter().for_each(|(queue, _)| queue.wake());
    });
}
