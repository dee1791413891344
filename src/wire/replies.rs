//! What a gateway answers: the reply to PREPARE, and FINAL.

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{CONTROLS, percent_encode};

use super::headers::{Name, decimal, hex, qpn, session_id};
use super::requests::MAX_SIZE;
use super::{HeaderWriter, Headers, Token};
use crate::base::{Psn, Qpn, Result, Rkey, SessionId, bail, error};

const ALGORITHM: &str = "CRC64NVME";
const MULTIPART: &str = "mp";
const MAX_TAG: usize = 127;

/// What a gateway serves besides whole objects and ranges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// A PUT's target may be a part of a multipart upload.
    pub multipart: bool,
}

impl Capabilities {
    fn read(headers: &Headers<'_>) -> Self {
        let list = headers.get(Name::Capabilities).unwrap_or_default();
        let mut words = list.split(|byte| b", \t".contains(byte));
        Self { multipart: words.any(|word| word.eq_ignore_ascii_case(MULTIPART.as_bytes())) }
    }

    fn write(self, writer: &mut HeaderWriter<'_>) {
        if self.multipart {
            writer.put(Name::Capabilities, MULTIPART);
        }
    }
}

/// The reply to PREPARE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreparedHeaders {
    /// The new session.
    pub session: SessionId,
    /// The gateway's address.
    pub token: Token,
    /// The gateway's queue pair.
    pub qpn: Qpn,
    /// The PSN of the gateway's first packet.
    pub psn: Psn,
    /// Where a PUT is written.
    pub addr: u64,
    /// The key for that.
    pub rkey: Rkey,
    /// What else the gateway serves.
    pub capabilities: Capabilities,
}

impl PreparedHeaders {
    /// Reads and checks it.
    pub fn read(headers: &Headers<'_>) -> Result<Self> {
        headers.check_protocol()?;
        let token = headers.required(Name::Reply, reply_token)?;
        let qpn = match token.qpn {
            Some(in_token) => headers.optional(Name::Qpn, qpn)?.unwrap_or(in_token),
            None => headers.required(Name::Qpn, qpn)?,
        };
        let (addr, rkey) = headers.buffer()?;
        Ok(Self {
            session: headers.required(Name::Session, session_id)?,
            token,
            qpn,
            psn: headers.required(Name::Psn, |text| Psn::new(hex(text, 0..=Psn::SPACE - 1)?))?,
            addr,
            rkey,
            capabilities: Capabilities::read(headers),
        })
    }

    /// Writes it. A GET's address and key are 0, and are left out.
    pub fn write(&self, writer: &mut HeaderWriter<'_>) {
        writer.protocol();
        writer.put(Name::Reply, format_args!("200:{}", self.token));
        writer.put(Name::Session, self.session);
        writer.put(Name::Psn, format_args!("{:06x}", self.psn.get()));
        writer.put(Name::Qpn, format_args!("{:x}", self.qpn.get()));
        if (self.addr, self.rkey) != (0, Rkey(0)) {
            writer.put_buffer(self.addr, self.rkey);
        }
        self.capabilities.write(writer);
    }
}

fn reply_token(text: &[u8]) -> Result<Token> {
    let token = text.strip_prefix(b"200:").map(Token::parse).transpose()?;
    token.flatten().ok_or_else(|| error!(Arg, "it is not 200: and the gateway's token"))
}

/// The reply to READY, once the data has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FinalHeaders<'a> {
    /// PREPARE's.
    pub cookie: u32,
    /// How many bytes moved.
    pub bytes: u64,
    /// The object's or part's etag, which may be empty.
    pub etag: &'a [u8],
    /// The object's version, which may be empty.
    pub version_id: &'a [u8],
    /// The [`Checksum`](super::Checksum) of the bytes that moved.
    pub checksum: Option<u64>,
    /// What else the gateway serves.
    pub capabilities: Capabilities,
}

impl<'a> FinalHeaders<'a> {
    /// Reads and checks it.
    pub fn read(headers: &Headers<'a>) -> Result<Self> {
        headers.check_protocol()?;
        Ok(Self {
            cookie: headers.cookie()?,
            bytes: headers.required(Name::BytesTransferred, |text| decimal(text, 0..=MAX_SIZE))?,
            etag: headers.optional(Name::Etag, tag)?.unwrap_or_default(),
            version_id: headers.optional(Name::VersionId, tag)?.unwrap_or_default(),
            checksum: headers.optional(Name::Checksum, checksum)?,
            capabilities: Capabilities::read(headers),
        })
    }

    /// Writes it, or nothing if the etag or the version is too long. Their bytes outside printable
    /// ASCII are written as `%XX`: a PUT is stored by now, so it is too late to refuse them.
    pub fn write(&self, writer: &mut HeaderWriter<'_>) -> Result<()> {
        let etag = tag(self.etag).map_err(|fault| Name::Etag.blame(fault))?;
        let version_id = tag(self.version_id).map_err(|fault| Name::VersionId.blame(fault))?;
        writer.protocol();
        writer.put(Name::Cookie, format_args!("{:08x}", self.cookie));
        writer.put(Name::BytesTransferred, self.bytes);
        if !etag.is_empty() {
            writer.put(Name::Etag, percent_encode(etag, CONTROLS));
        }
        if !version_id.is_empty() {
            writer.put(Name::VersionId, percent_encode(version_id, CONTROLS));
            writer.put_named(c"x-amz-version-id", percent_encode(version_id, CONTROLS));
        }
        if let Some(bytes) = self.checksum.map(u64::to_be_bytes) {
            let digits = Base64Display::new(&bytes, &STANDARD);
            writer.put(Name::Checksum, format_args!("{ALGORITHM} {digits}"));
        }
        self.capabilities.write(writer);
        Ok(())
    }
}

fn tag(text: &[u8]) -> Result<&[u8]> {
    if text.len() > MAX_TAG {
        bail!(Trunc, "it is {} bytes long, and the limit is {MAX_TAG}", text.len());
    }
    Ok(text)
}

fn checksum(text: &[u8]) -> Result<u64> {
    let mut bytes = [0; 8];
    if let Some((algorithm, digits)) = text.split_at_checked(ALGORITHM.len())
        && algorithm.eq_ignore_ascii_case(ALGORITHM.as_bytes())
        && STANDARD.decode_slice(digits.trim_ascii(), &mut bytes) == Ok(8)
    {
        return Ok(u64::from_be_bytes(bytes));
    }
    bail!(Arg, "it is not {ALGORITHM}, a space and 8 bytes in base64")
}
