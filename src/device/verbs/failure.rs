//! Turns libibverbs's three ways of failing into messages that name the verb and the remedy.

use std::ffi::c_int;
use std::fmt::Display;
use std::io;

use rustix::process::{Resource, getrlimit};

use crate::base::{Error, Result, error};

/// For verbs that return 0, or an errno of either sign, or -1 with `errno` set.
#[inline]
pub(super) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// For verbs that return an object, or null with `errno` set.
pub(super) fn made<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}

/// When posting, ENOMEM has nothing to do with the host's memory.
pub(crate) fn no_room(cause: io::Error) -> io::Error {
    match cause.raw_os_error() {
        Some(libc::ENOMEM) => {
            io::Error::other("the queue is full, or the request is too long for it")
        }
        _ => cause,
    }
}

/// Adds the verb's and the device's names to an errno.
pub(crate) trait Explain<T> {
    fn explain(self, verb: impl Display, device: &str) -> Result<T>;
}

impl<T> Explain<T> for io::Result<T> {
    #[inline]
    fn explain(self, verb: impl Display, device: &str) -> Result<T> {
        self.map_err(|cause| explained(&verb, device, &cause))
    }
}

#[cold]
fn explained(verb: &dyn Display, device: &str, cause: &io::Error) -> Error {
    let remedy = match (cause.raw_os_error().unwrap_or(0), getrlimit(Resource::Memlock).current) {
        (libc::ENOMEM | libc::EPERM, Some(limit)) => {
            format!("; the locked-memory limit is {limit} bytes, so raise `ulimit -l`")
        }
        (libc::EFAULT, _) => "; the memory must be mapped, and writable unless it is registered \
                              as read-only (which before Linux 6.2 needs MAP_PRIVATE)"
            .into(),
        (libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, _) => {
            "; check that the peer can be pinged from this port's address".into()
        }
        (libc::EACCES, _) => "; check the permissions of /dev/infiniband".into(),
        _ => String::new(),
    };
    error!(Internal, "{verb} failed on {device}: {cause}{remedy}")
}
