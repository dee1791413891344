//! Status codes, the message of the last failure, and the guard against panics.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::{Error, Result, error};

/// Success.
pub const RC_OK: c_int = 0;
/// An argument is null, malformed or out of range.
pub const RC_E_ARG: c_int = 1;
/// The call does not fit the object's present state.
pub const RC_E_STATE: c_int = 2;
/// The session belongs to another owner, or the cookie is wrong.
pub const RC_E_SESSION: c_int = 3;
/// The session or handle has ended, or is ending.
pub const RC_E_STALE: c_int = 4;
/// No session has that id.
pub const RC_E_NO_SESSION: c_int = 5;
/// The call may be made only once, and has been.
pub const RC_E_DOUBLE: c_int = 6;
/// The transfer failed or ran out of time.
pub const RC_E_WIRE: c_int = 7;
/// There are fewer bytes than were promised or are needed.
pub const RC_E_SHORT: c_int = 8;
/// A string is too long for its field, or a buffer is too short.
pub const RC_E_TRUNC: c_int = 9;
/// A quota or limit is used up.
pub const RC_E_LIMIT: c_int = 10;
/// The device, the host or the library failed.
pub const RC_E_INTERNAL: c_int = 11;
/// A token is not served, and its client may use plain HTTP. Only the calls for tokens give this.
pub const RC_E_DECLINED: c_int = 12;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause of the calling thread's latest failure, or "" if it has had none. The text is ours,
/// and lasts until the thread's next failing call.
#[unsafe(no_mangle)]
pub extern "C" fn rc_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs an exported function's body, turning its error or panic into a status.
#[inline(always)]
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    catch_panic(body).map_or_else(remember, |()| RC_OK)
}

/// Runs an exported function's body, turning its panic into an error.
#[inline(always)]
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(error!(Internal, "rcgate panicked; please report this as a bug")))
}

#[cold]
fn remember(failure: Error) -> c_int {
    // The slot is gone only while the thread is exiting.
    let _ = LAST_ERROR.try_with(|message| message.replace(c_string(failure.message)));
    failure.status as c_int
}

/// Text as a C string, cut at any NUL in it.
pub(super) fn c_string(text: String) -> CString {
    let mut bytes = text.into_bytes();
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    CString::new(bytes).unwrap_or_default()
}
