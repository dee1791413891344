//! What a memory token means for its HTTP request and the reply.

use std::ffi::CStr;

use super::headers::{Name, decimal, hex};
use super::offer::{is_cuobj_agent, looks_like_other_token, offers_rdma};
use super::{HeaderWriter, HttpError, MemoryToken, TokenWire};
use crate::base::{Op, Result, Status, bail, error};

const V3_TOKEN: &CStr = c"x-amz-rc-rdma-token";
const V3_REPLY: &CStr = c"x-amz-rc-rdma-reply";
/// In which clients of Dell ObjectScale send a DC token.
const DELL_TOKEN: &CStr = c"x-rdma-info";
/// Where NooBaa's client and NVIDIA's fork of aws-c-s3 look for the count.
const DC_BYTES: &CStr = c"x-amz-rdma-bytes";

fn is(name: &[u8], known: &CStr) -> bool {
    name.trim_ascii().eq_ignore_ascii_case(known.to_bytes())
}

/// The value of the last header with this name.
fn find<'a>(headers: &[(&[u8], &'a [u8])], wanted: &CStr) -> Option<&'a [u8]> {
    headers.iter().rfind(|(name, _)| is(name, wanted)).map(|(_, value)| value.trim_ascii())
}

/// A request whose bytes are to move through a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenOffer<'a> {
    /// Which way they move.
    pub op: Op,
    /// The token's header, which must be among the signed ones.
    pub header: &'static CStr,
    /// The token as it was sent.
    pub text: &'a [u8],
    /// The token.
    pub token: MemoryToken,
}

impl<'a> TokenOffer<'a> {
    /// Reads a request, whose `path` has its query. `Declined` is for one that is not ours to
    /// serve, and `Arg` for one that is malformed.
    pub fn read(method: &[u8], path: &[u8], headers: &[(&[u8], &'a [u8])]) -> Result<Self> {
        let mut found = None;
        for &(name, value) in headers {
            let known =
                [V3_TOKEN, Name::Token.text(), DELL_TOKEN].into_iter().find(|it| is(name, it));
            match known {
                Some(_) if found.is_some() => {
                    bail!(Arg, "the request has more than one RDMA token")
                }
                Some(header) => found = Some((header, value.trim_ascii())),
                None if is_cuobj_agent(name.trim_ascii(), value.trim_ascii()) => {}
                None if offers_rdma(name.trim_ascii(), value.trim_ascii()) => {
                    bail!(
                        Declined,
                        "the request has a header of an RDMA protocol that is not served"
                    )
                }
                None => {}
            }
        }
        let (header, text) = found.ok_or_else(|| error!(Declined, "the request has no token"))?;
        let op = served_op(method, path, headers)?;
        if looks_like_other_token(text) {
            bail!(Declined, "the token is of an RDMA protocol that is not served");
        }
        let token = MemoryToken::parse(text)
            .map_err(|fault| error!(Arg, "{}: {fault}", header.to_string_lossy()))?;
        let wrong_header = if token.wire() == TokenWire::Dc { V3_TOKEN } else { DELL_TOKEN };
        if header == wrong_header {
            bail!(Arg, "{} cannot hold a {} token", header.to_string_lossy(), token.wire().name());
        }
        if op == Op::Put && has_body(headers) {
            bail!(Arg, "a PUT cannot have both an RDMA token and a body");
        }
        Ok(Self { op, header, text, token })
    }
}

fn served_op(method: &[u8], path: &[u8], headers: &[(&[u8], &[u8])]) -> Result<Op> {
    let query = path.splitn(2, |&byte| byte == b'?').nth(1).unwrap_or_default();
    let pairs = query.split(|&byte| byte == b'&');
    let names = pairs.filter_map(|pair| pair.split(|&byte| byte == b'=').next());
    // AWS's SDKs add x-id, which only repeats the operation's name.
    let mut names: Vec<_> = names.filter(|name| !name.is_empty() && *name != b"x-id").collect();
    names.sort_unstable();
    let is_object = !path.starts_with(super::http::CONTROL_PATH);
    let is_copy = find(headers, c"x-amz-copy-source").is_some();
    match (method, &names[..]) {
        (b"GET", [] | [b"versionId"]) if is_object => Ok(Op::Get),
        (b"PUT", [] | [b"partNumber", b"uploadId"]) if is_object && !is_copy => Ok(Op::Put),
        _ => bail!(Declined, "a token is served only on a GET or a PUT of an object or a part"),
    }
}

/// An SDK's aws-chunked framing has bytes even when the body has none.
fn has_body(headers: &[(&[u8], &[u8])]) -> bool {
    let decoded = find(headers, c"x-amz-decoded-content-length");
    let is_chunked = decoded.is_none() && find(headers, c"transfer-encoding").is_some();
    let length = decoded.or_else(|| find(headers, c"content-length"));
    is_chunked || length.is_some_and(|length| decimal(length, 0..=0u64).is_err())
}

/// Writes a client's token in the header that its wire uses.
pub(crate) fn write_token_request(token: &MemoryToken, writer: &mut HeaderWriter<'_>) {
    match token.wire() {
        TokenWire::V3 => writer.put_named(V3_TOKEN, token),
        TokenWire::Dc => writer.put(Name::Token, token),
    }
}

/// The headers that tell a client that its bytes have moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenReply {
    /// The HTTP status.
    pub code: u16,
    /// How many bytes moved.
    pub bytes: u64,
}

impl TokenReply {
    /// Writes it, or nothing if its code is not a success.
    pub fn write(self, wire: TokenWire, writer: &mut HeaderWriter<'_>) -> Result<()> {
        let Self { code, bytes } = self;
        if code != 200 && code != 206 {
            bail!(Arg, "a token's reply is for HTTP 200 or 206, not {code}");
        }
        match wire {
            TokenWire::V3 => writer.put_named(V3_REPLY, format_args!("{code}:{bytes:016x}")),
            TokenWire::Dc => {
                writer.put(Name::Reply, code);
                writer.put(Name::BytesTransferred, bytes);
                writer.put_named(DC_BYTES, bytes);
            }
        }
        Ok(())
    }

    /// Reads the reply to a request that carried `token`, and succeeds only if the bytes moved.
    /// `Declined` means that the client may send the request again over plain HTTP.
    pub fn read(
        op: Op,
        token: &MemoryToken,
        code: u16,
        headers: &[(&[u8], &[u8])],
    ) -> Result<Self> {
        let malformed = |fault| error!(Wire, "the server's RDMA reply is malformed: {fault}");
        let dc_reply = find(headers, Name::Reply.text());
        if dc_reply == Some(b"501") {
            bail!(Declined, "the server declined RDMA");
        }
        if !(200..300).contains(&code) {
            bail!(Wire, "the server answered HTTP {code}");
        }
        let (code, bytes) = match (token.wire(), find(headers, V3_REPLY), dc_reply) {
            (TokenWire::V3, Some(reply), _) if reply.len() == 20 && reply[3] == b':' => {
                (&reply[..3], hex(&reply[4..], 0..=u64::MAX))
            }
            (TokenWire::Dc, _, Some(reply)) => {
                let count = find(headers, Name::BytesTransferred.text()).unwrap_or_default();
                (reply, decimal(count, 0..=u64::MAX))
            }
            _ => {
                bail!(Wire, "the server sent no valid RDMA reply, so it may have ignored the token")
            }
        };
        let (code, bytes) =
            (decimal(code, 100..=599).map_err(malformed)?, bytes.map_err(malformed)?);
        if ![200, 204, 206].contains(&code) {
            bail!(Wire, "the server's RDMA reply has the status {code}");
        }
        if token.transfer_size(op, bytes) != Ok(bytes) {
            bail!(Short, "the server moved {bytes} bytes for a buffer of {}", token.len);
        }
        Ok(Self { code, bytes })
    }
}

impl HttpError {
    /// The reply for a token transfer's failure, where that differs from a session's.
    pub fn of_token(status: Status) -> Self {
        let session = Self::from(status);
        match status {
            Status::Arg => Self { name: c"InvalidArgument", ..session },
            Status::Short => Self { name: c"InvalidRequest", ..session },
            // A transfer that was cancelled or drained may be tried again.
            Status::Stale => Status::Wire.into(),
            Status::State => Status::Internal.into(),
            _ => session,
        }
    }
}
