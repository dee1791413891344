//! The hipobj-rc-v2 protocol as pure functions: tokens, headers, targets and the checksum.
//!
//! Each message reads itself from [`Headers`] and writes itself to a [`Sink`]. Reading takes every
//! form that a known peer sends; writing uses the one form that they all take.

mod checksum;
mod headers;
mod http;
mod replies;
mod requests;
mod sink;
mod target;
mod token;

pub use checksum::Checksum;
pub use headers::Headers;
pub use http::{Failure, Route, is_declined, write_decline};
pub use replies::{Capabilities, Final, Prepared};
pub use requests::{Cancel, Prepare, Ready};
pub use sink::Sink;
pub use target::{Part, Target};
pub use token::Token;
