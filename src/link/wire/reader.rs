//! Reading and writing the fields of a wire format.

use crate::base::{Error, Result, bail, error};

/// An empty list of extensions.
pub(crate) const NO_EXTENSIONS: u16 = 0;
/// An extension with this bit in its kind cannot be skipped by a reader that does not know it.
const REQUIRED: u8 = 0x80;
const MAX_EXTENSION_BYTES: usize = 4096;

/// Appends numbers: `put!(out, kind, len)`.
macro_rules! put_ {
    ($out:expr, $($number:expr),+) => {{
        $($out.extend_from_slice(&$number.to_le_bytes());)+
    }};
}

pub(crate) use put_ as put;

/// Appends at most 65,535 bytes, after their count.
#[inline]
pub(crate) fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    put!(out, u16::try_from(bytes.len()).expect("each field's limit is lower"));
    out.extend_from_slice(bytes);
}

/// What is left of something that a peer wrote.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// Names it in errors.
    what: &'static str,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub(crate) fn left(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub(crate) fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| error!(Arg, "the {} is cut short", self.what))
    }

    /// What [`put_counted`] wrote.
    #[inline(always)]
    pub(crate) fn counted(&mut self, field: &str, max: usize) -> Result<&'a [u8]> {
        let count = self.u16()?.into();
        if count > max {
            bail!(Arg, "the {} has {count} bytes of {field}; the limit is {max}", self.what);
        }
        self.bytes(count)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("there are N of them"))
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A byte that is 0 or 1.
    #[inline]
    pub(crate) fn flag(&mut self, field: &str) -> Result<bool> {
        match self.u8()? {
            flag @ (0 | 1) => Ok(flag == 1),
            other => Err(self.invalid(field, other)),
        }
    }

    /// Checks the bytes that say what this is.
    pub(crate) fn magic(&mut self, magic: &[u8]) -> Result<()> {
        if self.bytes(magic.len()).ok() != Some(magic) {
            bail!(Arg, "these bytes are not an rcgate {}", self.what);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn version(&mut self, ours: u8) -> Result<()> {
        let theirs = self.u8()?;
        if theirs != ours {
            let release = if theirs == 1 { ", that of rcgate 0.1" } else { "" };
            bail!(
                Arg,
                "the {} has version {theirs}{release}, and only {ours} is understood; run the same \
                 release at both ends",
                self.what
            );
        }
        Ok(())
    }

    /// Skips a list of extensions, each a kind and counted bytes. None is defined.
    pub(crate) fn extensions(&mut self) -> Result<()> {
        let mut list = Self::new(self.counted("extensions", MAX_EXTENSION_BYTES)?, self.what);
        while list.left() > 0 {
            let (kind, _) = (list.u8()?, list.counted("an extension", MAX_EXTENSION_BYTES)?);
            if kind & REQUIRED != 0 {
                bail!(Arg, "the {} needs extension {kind}, which takes a later rcgate", self.what);
            }
        }
        Ok(())
    }

    /// Checks that nothing is left.
    pub(crate) fn end(&self) -> Result<()> {
        if !self.rest.is_empty() {
            bail!(Arg, "the {} has {} bytes too many", self.what, self.rest.len());
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn invalid(&self, field: &str, value: impl std::fmt::Display) -> Error {
        error!(Arg, "the {}'s {field} cannot be {value}", self.what)
    }
}
