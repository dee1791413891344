//! The protocols as pure functions: tokens, headers, targets and the checksum.
//!
//! Each message reads itself from [`Headers`] and writes itself to a [`HeaderWriter`]. Reading takes every
//! form that a known peer sends; writing uses the one form that they all take.

mod checksum;
mod headers;
mod http;
mod memory_token;
mod offer;
mod replies;
mod requests;
mod target;
mod token;
mod token_http;
mod writer;

pub use checksum::Checksum;
pub use headers::Headers;
pub use http::{HttpError, RequestKind, is_declined, write_decline, write_fallback};
pub use memory_token::{MemoryToken, TokenEndpoint, TokenWire};
pub use replies::{Capabilities, FinalHeaders, PreparedHeaders};
pub use requests::{CancelHeaders, PrepareHeaders, ReadyHeaders};
pub use target::{Part, Target};
pub use token::Token;
pub(crate) use token_http::write_token_request;
pub use token_http::{TokenOffer, TokenReply};
pub use writer::HeaderWriter;
