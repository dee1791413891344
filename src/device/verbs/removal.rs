//! Noticing that a device is being removed, where its driver raises no event.
//!
//! Soft-RoCE only deletes the device's node, and then waits for its users to close it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// A watch on one device's node in `/dev/infiniband`.
pub(crate) struct RemovalWatch {
    inotify: OwnedFd,
    node: String,
}

impl RemovalWatch {
    /// `None` if the node cannot be watched. Removal then shows as ports that cannot be read.
    pub(super) fn new(node: &str) -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        inotify::add_watch(&inotify, "/dev/infiniband", WatchFlags::DELETE).ok()?;
        Some(Self { inotify, node: node.into() })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Takes the waiting events, and says whether the node has gone.
    pub(crate) fn take_removed(&self) -> bool {
        let mut room = [MaybeUninit::uninit(); 1024];
        let (mut events, mut is_removed) = (inotify::Reader::new(&self.inotify, &mut room), false);
        while let Ok(event) = events.next() {
            is_removed |=
                event.file_name().is_some_and(|name| name.to_bytes() == self.node.as_bytes());
        }
        is_removed
    }
}
