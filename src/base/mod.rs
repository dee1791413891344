//! The vocabulary of every layer: errors, time, identifiers, logging, locks and threads.

mod clock;
mod deadlines;
mod error;
mod ids;
mod logger;
mod random;
mod sync;
mod threads;
mod wait_group;

pub use clock::Moment;
pub(crate) use deadlines::Deadlines;
pub use error::{Error, Result, Status, bail, error};
pub use ids::{Gid, Lkey, Op, Principal, Psn, Qpn, Rkey, SessionId};
pub(crate) use logger::report;
pub use logger::{LogLine, LogSink, Logger, RateLimit, parse_log_level};
pub use random::Random;
pub(crate) use sync::{Condvar, FairMutex, RwLockReadGuard};
pub use sync::{Mutex, MutexGuard, RwLock};
pub(crate) use threads::spawn_thread;
pub use wait_group::WaitGroup;
