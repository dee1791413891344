//! The hipobj-rc-v2 protocol as pure functions: tokens, headers, targets and the checksum.

mod checksum;
mod token;

pub use checksum::Checksum;
pub use token::Token;
