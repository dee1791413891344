//! Completion queues and their events. Each has its own lock, so polling one waits for no I/O.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::{io, mem};

use rustix::event::{EventfdFlags, eventfd};

use crate::base::{Mutex, Result, bail};
use crate::device::{Completion, Completions, Event, WorkStatus};

/// The events of all a device's queues.
pub(crate) struct CompletionChannel {
    /// Readable while `fired` is not empty.
    event_fd: OwnedFd,
    fired: Mutex<Vec<Weak<SoftCq>>>,
}

impl CompletionChannel {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        let event_fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { event_fd, fired: Mutex::default() }))
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.event_fd.as_fd()
    }

    pub(super) fn take(&self, deliver: &mut dyn FnMut(Event)) {
        let mut fired = self.fired.lock();
        if fired.is_empty() {
            return;
        }
        let _ = rustix::io::read(&self.event_fd, &mut [0; 8]);
        let taken = mem::take(&mut *fired);
        drop(fired);
        for cq in taken.iter().filter_map(Weak::upgrade) {
            deliver(Event::Completion(cq.tag));
        }
    }

    fn notify(&self, cq: &Arc<SoftCq>) {
        let mut fired = self.fired.lock();
        fired.push(Arc::downgrade(cq));
        if fired.len() == 1 {
            let _ = rustix::io::write(&self.event_fd, &1u64.to_ne_bytes());
        }
    }
}

pub(crate) struct SoftCq {
    depth: usize,
    tag: u64,
    channel: Arc<CompletionChannel>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    waiting: VecDeque<Completion>,
    armed: bool,
    overrun: bool,
}

impl SoftCq {
    pub(super) fn new(channel: &Arc<CompletionChannel>, depth: u32, tag: u64) -> Arc<Self> {
        let (depth, channel) = (depth as usize, channel.clone());
        Arc::new(Self { depth, tag, channel, entries: Mutex::default() })
    }

    pub(super) fn push(self: &Arc<Self>, completion: Completion) {
        let mut entries = self.entries.lock();
        entries.overrun |= entries.waiting.len() == self.depth;
        if !entries.overrun {
            entries.waiting.push_back(completion);
        }
        if mem::take(&mut entries.armed) {
            drop(entries);
            self.channel.notify(self);
        }
    }

    pub(crate) fn push_failure(self: &Arc<Self>, qp_number: u32, id: u64, status: WorkStatus) {
        self.push(Completion::new(qp_number, id, status));
    }

    /// Whether there was anything to take.
    pub(super) fn take(&self, out: &mut Completions) -> Result<bool> {
        let mut entries = self.entries.lock();
        let waiting = entries.waiting.len();
        if entries.overrun && waiting == 0 {
            bail!(Internal, "a completion queue of {} entries overran on soft", self.depth);
        }
        out.extend(entries.waiting.drain(..waiting.min(out.remaining_capacity())));
        Ok(waiting > 0)
    }

    pub(super) fn arm(&self) {
        self.entries.lock().armed = true;
    }
}
