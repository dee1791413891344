//! `rc_queue`: results and events for an event loop.

use std::ffi::{CString, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use super::event::{Detail, rc_event};
use super::pointers::{free_handle, held, input, new_handle, output, outputs};
use super::status::{RC_OK, c_string, guard};
use crate::base::{Error, Mutex, Result, bail, error};
use crate::engine::{Queue, Sink};
use crate::server::Uncollected;

/// Tagged events behind one file descriptor. Give each event loop its own.
pub struct rc_queue {
    queue: Arc<Queue<Delivery>>,
    /// What the events from the latest wait point into.
    lent: Mutex<Vec<Delivery>>,
}

/// An event that owns what it will point to.
pub(super) struct Delivery {
    tag: u64,
    failure: Option<(c_int, CString)>,
    detail: Detail,
    /// Ends the event's session if the event is dropped unseen.
    uncollected: Option<Uncollected>,
}

impl rc_queue {
    /// A way in for anything that becomes a delivery.
    pub(super) fn sink<T: Into<Delivery>>(&self) -> Sink<T> {
        self.queue.sink()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

impl Delivery {
    pub(super) fn new(tag: u64, failure: Option<Error>, detail: Detail) -> Self {
        let failure = failure.map(|failure| (failure.status as c_int, c_string(failure.message)));
        Self { tag, failure, detail, uncollected: None }
    }

    /// The result of a session's started call. `detail` makes its reply, or the lack of one.
    pub(super) fn of_session<T>(
        tag: u64,
        result: Result<(T, Uncollected)>,
        detail: fn(Option<Box<T>>) -> Detail,
    ) -> Self {
        match result {
            Ok((reply, uncollected)) => Self {
                uncollected: Some(uncollected),
                ..Self::new(tag, None, detail(Some(Box::new(reply))))
            },
            Err(failure) => Self::new(tag, Some(failure), detail(None)),
        }
    }

    fn collect(&mut self) {
        if let Some(Err(failure)) = self.uncollected.take().map(Uncollected::collect) {
            *self = Self::new(self.tag, Some(failure), self.detail.without_reply());
        }
    }

    fn lend(&self) -> rc_event {
        let (status, message): (c_int, *const c_char) = match &self.failure {
            Some((status, message)) => (*status, message.as_ptr()),
            None => (RC_OK, c"".as_ptr()),
        };
        let (kind, detail) = self.detail.lend();
        rc_event { kind, status, tag: self.tag, message, detail }
    }
}

/// Makes an empty queue. It can serve any number of devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_queue_create(out: *mut *mut rc_queue) -> c_int {
    guard(|| {
        new_handle(out, || Ok(rc_queue { queue: Arc::new(Queue::new()?), lent: Mutex::default() }))
    })
}

/// A descriptor that is readable while events wait. Watch it, but do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_queue_fd(queue: *mut rc_queue, fd: *mut c_int) -> c_int {
    guard(|| {
        let queue = input(queue, "queue")?;
        output(fd, "fd")?.write(queue.queue.fd().as_raw_fd());
        Ok(())
    })
}

/// Collects up to `capacity` events, waiting up to `timeout_ms` for the first: 0 does not wait and
/// a negative time waits for ever. Running out of time, or `rc_queue_wake`, gives RC_OK and a count
/// of 0. A short batch does not mean that the queue is empty.
///
/// While it waits, it drives the queue's busy links itself, and sleeps once spin_us has passed with
/// no completion, or at once if the process has no core to spare for spinning. That is fastest if
/// `rc_queue_fd` has never been called.
///
/// What the events point to lasts until the next wait, so only one thread at a time may wait;
/// another gets RC_E_STATE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_queue_wait(
    queue: *mut rc_queue,
    timeout_ms: c_int,
    events: *mut rc_event,
    capacity: usize,
    count: *mut usize,
) -> c_int {
    guard(|| {
        let (queue, count) = (input(queue, "queue")?, output(count, "count")?);
        let events = outputs(events, capacity, "events")?;
        if events.is_empty() {
            bail!(Arg, "capacity is 0");
        }
        let lent = queue.lent.try_lock();
        let mut lent =
            lent.ok_or_else(|| error!(State, "another thread is waiting on the queue"))?;
        lent.clear();
        let timeout = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
        queue.queue.collect(capacity, timeout, &mut lent);
        for (event, delivery) in events.iter_mut().zip(&mut *lent) {
            delivery.collect();
            event.write(delivery.lend());
        }
        count.write(lent.len());
        Ok(())
    })
}

/// Makes the `rc_queue_wait` that is under way return, or else the next one, even with no event.
/// Until then the queue's descriptor is readable. Any thread may call it, but not a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_queue_wake(queue: *mut rc_queue) -> c_int {
    guard(|| held(queue, "queue").map(|queue| queue.queue.wake()))
}

/// Frees a queue. Operations that were started with it go on, and their events are dropped. A
/// dropped event lets go of what it held: the session of a PREPARE or a READY is cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_queue_destroy(queue: *mut rc_queue) {
    free_handle(queue);
}
