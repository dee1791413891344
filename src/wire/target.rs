//! The target: which object, version or part a session is for, as `/bucket/key[?query]`.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::headers::decimal;
use crate::base::{Op, Result, bail, error};

pub(super) const MAX_TARGET: usize = 2047;
const MAX_BUCKET: usize = 255;
const MAX_NAME: usize = 1024;
const MAX_PART: u32 = 10_000;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_KEY: &AsciiSet = &RESERVED.remove(b'/');

/// A target, decoded. No name in it is empty or holds a NUL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    /// Holds no `/`.
    pub bucket: Cow<'a, [u8]>,
    /// Any bytes, `..` included: it is not a safe path.
    pub key: Cow<'a, [u8]>,
    /// The version that a GET asks for.
    pub version_id: Option<Cow<'a, [u8]>>,
    /// The part that a PUT is.
    pub part: Option<Part<'a>>,
}

/// One part of a multipart upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    /// The upload.
    pub upload_id: Cow<'a, [u8]>,
    /// 1 to 10000.
    pub number: u32,
}

impl<'a> Target<'a> {
    /// Cuts the text up, then decodes each piece.
    pub fn parse(text: &'a [u8]) -> Result<Self> {
        let text = text.trim_ascii();
        check_length(text.len())?;
        if text.iter().any(u8::is_ascii_control) {
            bail!(Arg, "the target holds a control character; write it as %XX");
        }
        let (path, query) = cut(text, b'?');
        let Some((bucket, key)) = path.strip_prefix(b"/").map(|path| cut(path, b'/')) else {
            bail!(Arg, "the target does not start with /");
        };

        let (mut version_id, mut upload_id, mut number) = (None, None, None);
        for pair in query.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
            let (name, value) = cut(pair, b'=');
            let slot = match name {
                b"versionId" => &mut version_id,
                b"uploadId" => &mut upload_id,
                b"partNumber" => &mut number,
                // Ignoring it could make a part overwrite its object.
                _ => bail!(Arg, "the query may name only versionId, or uploadId and partNumber"),
            };
            if slot.replace(decode(value)?).is_some() {
                bail!(Arg, "the query repeats {}", name.escape_ascii());
            }
        }
        let part = match (upload_id, number) {
            (None, None) => None,
            (Some(upload_id), Some(number)) => {
                Some(Part { upload_id, number: decimal(&number, 1..=MAX_PART).unwrap_or(0) })
            }
            _ => bail!(Arg, "the query needs both uploadId and partNumber, or neither"),
        };
        let target = Self { bucket: decode(bucket)?, key: decode(key)?, version_id, part };
        target.check()?;
        Ok(target)
    }

    /// The text, which is also the canonical path and query of a plain S3 request for the same.
    pub fn encode(&self) -> Result<String> {
        self.check()?;
        let text = self.to_string();
        check_length(text.len())?;
        Ok(text)
    }

    /// Refuses a query that means nothing for the operation.
    pub(super) fn for_op(self, op: Op) -> Result<Self> {
        match op {
            Op::Get if self.part.is_some() => bail!(Arg, "a GET cannot name an upload's part"),
            Op::Put if self.version_id.is_some() => bail!(Arg, "a PUT cannot name a version"),
            _ => Ok(self),
        }
    }

    fn check(&self) -> Result<()> {
        check_name("bucket", &self.bucket, MAX_BUCKET)?;
        check_name("key", &self.key, MAX_NAME)?;
        if self.bucket.contains(&b'/') {
            bail!(Arg, "the bucket holds a /");
        }
        match (&self.version_id, &self.part) {
            (None, None) => Ok(()),
            (Some(version_id), None) => check_name("versionId", version_id, MAX_NAME),
            (None, Some(Part { upload_id, number: 1..=MAX_PART })) => {
                check_name("uploadId", upload_id, MAX_NAME)
            }
            (None, Some(_)) => bail!(Arg, "partNumber is not a number from 1 to {MAX_PART}"),
            (Some(_), Some(_)) => bail!(Arg, "the query names both a version and a part"),
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |name| percent_encode(name, RESERVED);
        write!(out, "/{}/{}", escaped(&self.bucket), percent_encode(&self.key, RESERVED_IN_KEY))?;
        match (&self.version_id, &self.part) {
            (Some(version_id), _) => write!(out, "?versionId={}", escaped(version_id)),
            (_, Some(Part { upload_id, number })) => {
                write!(out, "?partNumber={number}&uploadId={}", escaped(upload_id))
            }
            (None, None) => Ok(()),
        }
    }
}

/// What comes before the first `separator`, and what comes after.
fn cut(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut pieces = text.splitn(2, |&byte| byte == separator);
    (pieces.next().unwrap_or_default(), pieces.next().unwrap_or_default())
}

fn decode(text: &[u8]) -> Result<Cow<'_, [u8]>> {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
    let well_formed = text.split(|&byte| byte == b'%').skip(1).all(is_escape);
    well_formed
        .then(|| percent_decode(text).into())
        .ok_or_else(|| error!(Arg, "a % is not followed by two hex digits; write a % as %25"))
}

fn check_length(length: usize) -> Result<()> {
    if length > MAX_TARGET {
        bail!(Trunc, "the encoded target is {length} bytes long, and the limit is {MAX_TARGET}");
    }
    Ok(())
}

fn check_name(what: &str, name: &[u8], limit: usize) -> Result<()> {
    if name.is_empty() {
        bail!(Arg, "the {what} is empty");
    }
    if name.len() > limit {
        bail!(Trunc, "the {what} is {} bytes long, and the limit is {limit}", name.len());
    }
    if name.contains(&0) {
        bail!(Arg, "the {what} holds a NUL");
    }
    Ok(())
}
