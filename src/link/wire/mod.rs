//! What the two ends of a link send each other. Pure functions; numbers are little-endian.

mod descriptor;
mod greeting;
mod packet;
mod probe;
mod reader;

pub use descriptor::{Descriptor, Rights};
pub use greeting::{Endpoint, Greeting, Refusal};
pub use packet::{Channel, DataMode, Envelope, Frame, NoticeHeader, Packet};
pub use probe::{PathStage, PathState, Probe, RegionKeys};
pub(crate) use reader::{NO_EXTENSIONS, Reader, put, put_counted};

/// The version of every format here.
pub const VERSION: u8 = 2;
