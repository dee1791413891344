//! What the protocol means for HTTP itself: routes, the decline, and status codes.

use std::ffi::CStr;

use super::headers::{Name, PROTOCOL};
use super::{HeaderWriter, Headers, Token};
use crate::base::{Result, Status, bail};

const DECLINED: u16 = 501;
const UNSUPPORTED: &str = "unsupported";

/// What a gateway should do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// Serve it as ordinary S3.
    Plain = 0,
    /// Read a [`PrepareHeaders`](super::Prepare).
    Prepare = 1,
    /// Read a [`ReadyHeaders`](super::Ready).
    Ready = 2,
    /// Read a [`CancelHeaders`](super::Cancel).
    Cancel = 3,
    /// Answer 501 with [`write_decline`], and store nothing.
    Decline = 4,
}

impl RequestKind {
    /// `path` may still have its query.
    pub fn of(method: &[u8], path: &[u8], headers: &Headers<'_>) -> Result<Self> {
        let token = headers.get(Name::Token);
        let Some(rest) = path.strip_prefix(b"/.hipobj-rc/") else {
            // A token here is for a one-round-trip protocol, whose PUT has an empty body. To ignore
            // the token would store an empty object and report success.
            return Ok(if token.is_some() { Self::Decline } else { Self::Plain });
        };
        if !headers.says(Name::Protocol, PROTOCOL) || token.is_some_and(Token::is_dc) {
            return Ok(Self::Decline);
        }
        match (method, rest.split(|&byte| byte == b'?').next()) {
            (b"POST", Some(b"prepare")) => Ok(Self::Prepare),
            (b"POST", Some(b"ready")) => Ok(Self::Ready),
            (b"POST", Some(b"cancel")) => Ok(Self::Cancel),
            _ => bail!(Arg, "/.hipobj-rc/ takes only a POST to prepare, ready or cancel"),
        }
    }
}

/// Writes the headers of the 501 that sends a client to plain HTTP.
pub fn write_decline(writer: &mut HeaderWriter<'_>) {
    writer.protocol();
    writer.put(Name::ProtocolStatus, UNSUPPORTED);
    // The one-round-trip clients look here.
    writer.put(Name::Reply, DECLINED);
}

/// Whether a reply is the decline: the only one after which a client may fall back.
pub fn is_declined(code: u16, headers: &Headers<'_>) -> bool {
    code == DECLINED && headers.says(Name::ProtocolStatus, UNSUPPORTED)
}

/// How a failure is told to an S3 client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HttpError {
    /// The HTTP status code.
    pub code: u16,
    /// The `Code` of the error document.
    pub name: &'static CStr,
}

impl From<Status> for HttpError {
    fn from(status: Status) -> Self {
        let (code, name) = match status {
            Status::Arg | Status::Short | Status::Trunc => (400, c"InvalidRdmaRequest"),
            // One answer for both, so that nobody learns of another's session.
            Status::Session | Status::NoSession => (404, c"NoSuchRdmaSession"),
            Status::State | Status::Stale | Status::Double => (409, c"RdmaSessionConflict"),
            Status::Limit => (429, c"RdmaResourceLimit"),
            Status::Wire => (502, c"RdmaTransferFailed"),
            Status::Internal => (500, c"InternalError"),
        };
        Self { code, name }
    }
}
