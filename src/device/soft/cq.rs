//! Completion queues and their events. Each has its own lock, so polling one waits for no I/O.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::{io, mem};

use rustix::event::{EventfdFlags, eventfd};

use super::frame::ShardId;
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
    /// Where its QPs are, from its first use. Queues with one poller share it.
    pub shard: OnceLock<Arc<ShardId>>,
    /// When its shard had last been served by a poll, as of its own last poll.
    pub seen_turn: AtomicU64,
    /// A poll of it has moved bytes.
    pub made_progress: AtomicBool,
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
    /// It has been armed or has fired since it was last found empty.
    is_awaited: bool,
}

#[derive(PartialEq)]
pub(super) enum Taken {
    Some,
    None,
    /// The caller works by events, and is only making sure before it sleeps.
    NoneAndAwaited,
}

impl SoftCq {
    pub(super) fn new(channel: &Arc<CompletionChannel>, depth: u32, tag: u64) -> Arc<Self> {
        let (depth, channel) = (depth as usize, channel.clone());
        Arc::new(Self {
            shard: OnceLock::new(),
            seen_turn: 0.into(),
            made_progress: false.into(),
            depth,
            tag,
            channel,
            entries: Mutex::default(),
        })
    }

    pub(super) fn push(self: &Arc<Self>, completion: Completion) {
        let mut entries = self.entries.lock();
        entries.overrun |= entries.waiting.len() == self.depth;
        if !entries.overrun {
            entries.waiting.push_back(completion);
        }
        if mem::take(&mut entries.armed) {
            entries.is_awaited = true;
            drop(entries);
            self.channel.notify(self);
        }
    }

    pub(crate) fn push_failure(self: &Arc<Self>, qp_number: u32, id: u64, status: WorkStatus) {
        self.push(Completion::new(qp_number, id, status));
    }

    pub(super) fn take(&self, out: &mut Completions) -> Result<Taken> {
        let mut entries = self.entries.lock();
        let waiting = entries.waiting.len();
        if entries.overrun && waiting == 0 {
            bail!(Internal, "a completion queue of {} entries overran on soft", self.depth);
        }
        out.extend(entries.waiting.drain(..waiting.min(out.remaining_capacity())));
        Ok(match waiting {
            0 if mem::take(&mut entries.is_awaited) => Taken::NoneAndAwaited,
            0 => Taken::None,
            _ => Taken::Some,
        })
    }

    pub(super) fn arm(&self) {
        let mut entries = self.entries.lock();
        (entries.armed, entries.is_awaited) = (true, true);
    }
}
