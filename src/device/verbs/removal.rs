//! Noticing that a device is being removed, where its driver raises no event.
//!
//! Soft-RoCE only deletes the device's node, and then waits for its users to close it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// A watch on one device's node in `/dev/infiniband`.
pub struct RemovalWatch {
    inotify: OwnedFd,
    node: PathBuf,
}

impl RemovalWatch {
    /// `None` if the node cannot be watched. Removal then shows as ports that cannot be read.
    pub fn new(node_name: &str) -> Option<Self> {
        let node = Path::new("/dev/infiniband").join(node_name);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        // While the node is open, deleting it shows only as a change of its link count.
        inotify::add_watch(&inotify, &node, WatchFlags::ATTRIB).ok()?;
        Some(Self { inotify, node })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Takes the waiting events, and says whether the node has gone.
    pub fn take_removed(&self) -> bool {
        let mut room = [MaybeUninit::uninit(); 256];
        let mut events = inotify::Reader::new(&self.inotify, &mut room);
        while events.next().is_ok() {}
        !self.node.exists()
    }
}
