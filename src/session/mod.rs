//! The session state machine, the session table and the retired ring. No I/O; time is passed in.

mod ring;
mod state;
mod sync;
mod table;

pub use ring::{Reservation, Ring, Run, SharedRing};
pub use state::{Bytes, SEND_TIMEOUT_MS, Session, State};
pub use table::{HoldsQueues, Table};
