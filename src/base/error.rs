//! One error type for the whole library: a status for programs and a message for people.

use std::fmt;

/// Why a call failed. The values are the C API's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// An argument is null, malformed or out of range.
    Arg = 1,
    /// The call does not fit the object's present state.
    State = 2,
    /// The session belongs to another owner, or the cookie is wrong.
    Session = 3,
    /// The session or handle has ended, or is ending.
    Stale = 4,
    /// No session has that id.
    NoSession = 5,
    /// It has been done already.
    Double = 6,
    /// The transfer failed or ran out of time.
    Wire = 7,
    /// There are fewer bytes than were promised or are needed.
    Short = 8,
    /// A string is too long for its field.
    Trunc = 9,
    /// A quota or limit is used up.
    Limit = 10,
    /// The device, the host or the library failed.
    Internal = 11,
    /// It cannot be served over RDMA, and the client may use plain HTTP.
    Declined = 12,
}

/// A failure, with a message that names its cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What kind of failure it is.
    pub status: Status,
    /// One line for a person. It never holds a principal's id or a cookie.
    pub message: String,
}

/// The result of anything in this library that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Kept out of line, so that formatting a message does not bloat the paths that succeed.
    #[cold]
    #[inline(never)]
    pub fn new(status: Status, message: fmt::Arguments<'_>) -> Self {
        Self { status, message: message.to_string() }
    }

    /// The same message under another status.
    #[must_use]
    pub(crate) fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(Arg, "size {size} is too large")`.
#[macro_export]
macro_rules! error_ {
    ($status:ident, $($message:tt)+) => {
        $crate::base::Error::new($crate::base::Status::$status, format_args!($($message)+))
    };
}

/// Returns early with an [`Error`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::base::error!($($error)+))
    };
}

pub use {bail, error_ as error};
