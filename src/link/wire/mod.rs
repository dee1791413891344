//! What the two ends of a link say to each other. Pure functions; numbers are little-endian.

mod descriptor;
mod greeting;
mod packet;
mod reader;

pub use descriptor::{Descriptor, Rights};
pub use greeting::{Endpoint, Greeting};
pub use packet::{Channel, Envelope, Frame, Manner, Packet};
pub(crate) use reader::{Reader, put, put_counted};

/// The version of every format here.
pub const VERSION: u8 = 1;
