//! The way from a layer to a queue.

use std::sync::{Arc, Weak};

use super::{Entry, Marker, Queue, Source};

/// Takes events of one type to a queue, without keeping it alive: once it is gone they are dropped.
/// Use it with no lock held, since dropping an event may run any code.
pub struct Sink<T>(Weak<dyn Takes<T>>);

trait Takes<T>: Send + Sync {
    fn take_event(&self, event: T);
    fn take_marker(&self, marker: Marker);
    fn take_source(&self, source: Weak<dyn Source>) -> bool;
}

impl<E: Send + 'static> Queue<E> {
    /// A way in, for events that convert to the queue's.
    pub fn sink<T: Into<E>>(self: &Arc<Self>) -> Sink<T> {
        Sink(Arc::<Self>::downgrade(self))
    }
}

impl<T> Sink<T> {
    /// Adds an event.
    #[inline]
    pub fn push(&self, event: T) {
        if let Some(queue) = self.0.upgrade() {
            queue.take_event(event);
        }
    }

    /// Calls `job` on the collecting thread, once that has been given every event so far and has
    /// come back for more.
    pub(crate) fn when_collected(&self, job: impl FnOnce() + Send + 'static) {
        if let Some(queue) = self.0.upgrade() {
            queue.take_marker(Box::new(job));
        }
    }

    /// The same for every sink of one queue.
    pub(crate) fn queue_id(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// Says whether a thread that waits on the queue will poll `source` from now on.
    pub fn add_source(&self, source: Weak<dyn Source>) -> bool {
        self.0.upgrade().is_some_and(|queue| queue.take_source(source))
    }
}

impl<T> Clone for Sink<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Into<E>, E: Send> Takes<T> for Queue<E> {
    fn take_event(&self, event: T) {
        self.push(event.into());
    }

    fn take_marker(&self, marker: Marker) {
        self.update(|inner| inner.entries.push_back(Entry::Marker(marker)));
    }

    fn take_source(&self, source: Weak<dyn Source>) -> bool {
        self.sources.lock().try_push(source).is_ok()
    }
}
