//! Starting a thread of ours inside someone else's process.

use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::{Result, error};

/// Starts a thread that never takes the host's signals. Signals for faults stay unblocked, so that
/// the host's crash handler runs.
pub(crate) fn spawn_thread(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let mut blocked = SigSet::all();
    for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE] {
        blocked.remove(fault);
    }
    // A new thread inherits the mask, so it starts with the signals blocked.
    let before = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let thread = Builder::new().name(name.into()).spawn(body);
    let _ = before.and_then(|mask| mask.thread_set_mask());
    thread.map_err(|cause| error!(Internal, "cannot start the thread {name}: {cause}"))
}
