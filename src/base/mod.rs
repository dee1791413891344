//! The vocabulary of every layer: errors, time, identifiers and logging.

mod clock;
mod error;
mod ids;
mod logger;

pub use clock::Moment;
pub use error::{Error, Result, Status};
pub(crate) use error::{bail, error};
pub use ids::{Gid, Lkey, Op, Principal, Psn, Qpn, Rkey, SessionId};
pub(crate) use logger::report;
pub use logger::{LogLine, LogSink, Logger};
