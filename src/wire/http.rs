//! What the protocol means for HTTP itself: routes, the decline, and status codes.

use std::ffi::CStr;

use super::headers::{Name, PROTOCOL};
use super::{HeaderWriter, Headers, Token};
use crate::base::{Result, Status, bail};

pub(super) const CONTROL_PATH: &[u8] = b"/.hipobj-rc/";
const DECLINED: u16 = 501;
const UNSUPPORTED: &str = "unsupported";

/// What a gateway should do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// Serve it as ordinary S3.
    Plain = 0,
    /// Read a [`PrepareHeaders`](super::PrepareHeaders).
    Prepare = 1,
    /// Read a [`ReadyHeaders`](super::ReadyHeaders).
    Ready = 2,
    /// Read a [`CancelHeaders`](super::CancelHeaders).
    Cancel = 3,
    /// Answer 501 with [`write_decline`], and store nothing.
    Decline = 4,
}

impl RequestKind {
    /// `path` may still have its query.
    pub fn of(method: &[u8], path: &[u8], headers: &Headers<'_>) -> Result<Self> {
        let token = headers.get(Name::Token);
        let Some(rest) = path.strip_prefix(CONTROL_PATH) else {
            // The body of such a PUT is in the client's memory. To ignore the offer would store an
            // empty object and report success. A HEAD moves no bytes either way.
            let is_plain = headers.rdma_offers == 0 || method == b"HEAD";
            return Ok(if is_plain { Self::Plain } else { Self::Decline });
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

/// Writes the header with which a declined GET is answered over HTTP, if its client can take that.
/// One that sends its token in any other header takes any success to mean that the bytes moved.
pub fn write_fallback(
    method: &[u8],
    path: &[u8],
    headers: &Headers<'_>,
    writer: &mut HeaderWriter<'_>,
) -> Result<()> {
    let has_only_that_token =
        headers.rdma_offers - headers.cuobj_agents == 1 && headers.get(Name::Token).is_some();
    if method != b"GET" || path.starts_with(CONTROL_PATH) || !has_only_that_token {
        bail!(State, "only a GET whose one RDMA header is {} can go over HTTP", Name::Token);
    }
    writer.put(Name::Reply, DECLINED);
    Ok(())
}

/// Whether a reply is the decline: the only one after which a client may fall back.
pub fn is_declined(code: u16, headers: &Headers<'_>) -> bool {
    code == DECLINED && headers.says(Name::ProtocolStatus, UNSUPPORTED)
}

/// The reply that an S3 client gets for a failure.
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
            Status::Declined => (DECLINED, c"NotImplemented"),
            Status::Internal => (500, c"InternalError"),
        };
        Self { code, name }
    }
}
