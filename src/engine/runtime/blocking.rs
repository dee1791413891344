//! Waiting for an operation on the caller's own thread.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::base::Moment;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `operation` to its end, sleeping whenever it is pending.
pub(crate) fn block_on<T>(operation: impl Future<Output = T>) -> T {
    block_until(Moment::NEVER, operation).expect("that deadline never comes")
}

/// As [`block_on`], but drops `operation` and gives `None` at the deadline.
pub(crate) fn block_until<T>(deadline: Moment, operation: impl Future<Output = T>) -> Option<T> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut operation = pin!(operation);
    loop {
        if let Poll::Ready(result) = operation.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        if deadline == Moment::NEVER {
            thread::park();
        } else {
            let left = Some(deadline.since(Moment::precise())).filter(|&left| left > 0)?;
            thread::park_timeout(Duration::from_millis(left));
        }
    }
}
