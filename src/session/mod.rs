//! The session state machine, the session table and the retired ring. No I/O; time is passed in.

mod ring;
mod state;
mod sync;
mod table;

pub use ring::{Reservation, Ring, Run, SharedRing};
pub(crate) use state::Bytes;
pub use state::{Session, State};
pub use table::{HoldsQueues, Table};
