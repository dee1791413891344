//! What workers and gateways send each other. Pure functions; numbers are little-endian.

mod metadata;
mod request;
mod results;
mod split;

pub use metadata::{Layers, Metadata, Shape};
pub use request::{Key, Request, Verb};
pub use results::{KeyResult, Verdict};
pub(crate) use split::Overlap;
pub use split::Split;

/// The version of every format here. A request's version is also that of its results.
pub const VERSION: u8 = 2;
