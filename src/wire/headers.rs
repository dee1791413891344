//! The protocol's headers, picked out of an HTTP message and read as values.
//!
//! No refusal shows the value, which may be a cookie, or not be text.

use std::ffi::CStr;
use std::fmt;
use std::ops::RangeInclusive;

use super::offer::{is_cuobj_agent, offers_rdma};
use crate::base::{Error, Qpn, Result, Rkey, SessionId, bail, error};

pub(super) const PROTOCOL: &str = "hipobj-rc-v2";
const PREFIX: &[u8] = b"x-amz-rdma-";

#[derive(Clone, Copy)]
pub(super) enum Name {
    Protocol,
    ProtocolStatus,
    Token,
    Psn,
    Cookie,
    Op,
    Target,
    Size,
    Offset,
    Reply,
    Session,
    Qpn,
    MrAddr,
    MrRkey,
    BytesTransferred,
    Etag,
    VersionId,
    Checksum,
    Capabilities,
}

/// In the order of [`Name`].
const NAMES: [&CStr; 19] = [
    c"x-amz-rdma-protocol",
    c"x-amz-rdma-protocol-status",
    c"x-amz-rdma-token",
    c"x-amz-rdma-psn",
    c"x-amz-rdma-cookie",
    c"x-amz-rdma-op",
    c"x-amz-rdma-target",
    c"x-amz-rdma-size",
    c"x-amz-rdma-offset",
    c"x-amz-rdma-reply",
    c"x-amz-rdma-session",
    c"x-amz-rdma-qpn",
    c"x-amz-rdma-mr-addr",
    c"x-amz-rdma-mr-rkey",
    c"x-amz-rdma-bytes-transferred",
    c"x-amz-rdma-etag",
    c"x-amz-rdma-version-id",
    c"x-amz-rdma-checksum",
    c"x-amz-rdma-capabilities",
];

impl Name {
    pub(super) fn text(self) -> &'static CStr {
        NAMES[self as usize]
    }

    /// Puts the header's name before a fault in its value.
    #[cold]
    pub(crate) fn blame(self, fault: Error) -> Error {
        Error::new(fault.status, format_args!("{self}: {fault}"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().to_string_lossy().fmt(out)
    }
}

/// The `x-amz-rdma-*` headers of one message, borrowed from it.
#[derive(Default)]
pub struct Headers<'a> {
    values: [Option<&'a [u8]>; NAMES.len()],
    /// How many of its headers, known to us or not, offer RDMA.
    pub(super) rdma_offers: usize,
    /// How many of those only say that the token is cuObject's.
    pub(super) cuobj_agents: usize,
}

impl<'a> Headers<'a> {
    /// Takes one header, in any case. Refuses a repeat of one that it knows.
    #[inline]
    pub fn add(&mut self, name: &[u8], value: &'a [u8]) -> Result<()> {
        let name = name.trim_ascii();
        self.rdma_offers += usize::from(offers_rdma(name, value.trim_ascii()));
        self.cuobj_agents += usize::from(is_cuobj_agent(name, value.trim_ascii()));
        let Some((prefix, rest)) = name.split_at_checked(PREFIX.len()) else { return Ok(()) };
        let is_it = |known: &&CStr| known.to_bytes()[PREFIX.len()..].eq_ignore_ascii_case(rest);
        if prefix.eq_ignore_ascii_case(PREFIX)
            && let Some(index) = NAMES.iter().position(is_it)
            && self.values[index].replace(value.trim_ascii()).is_some()
        {
            bail!(Arg, "{}: the header is repeated", NAMES[index].to_string_lossy());
        }
        Ok(())
    }

    /// An empty value counts as absent, since some HTTP libraries drop it and some do not.
    pub(super) fn get(&self, name: Name) -> Option<&'a [u8]> {
        self.values[name as usize].filter(|value| !value.is_empty())
    }

    pub(super) fn says(&self, name: Name, word: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub(super) fn optional<T>(
        &self,
        name: Name,
        parse: impl FnOnce(&'a [u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(parse).transpose().map_err(|fault| name.blame(fault))
    }

    pub(super) fn required<T>(
        &self,
        name: Name,
        parse: impl FnOnce(&'a [u8]) -> Result<T>,
    ) -> Result<T> {
        self.optional(name, parse)?.ok_or_else(|| error!(Arg, "{name}: the header is missing"))
    }

    pub(super) fn check_protocol(&self) -> Result<()> {
        self.required(Name::Protocol, |_| match self.says(Name::Protocol, PROTOCOL) {
            true => Ok(()),
            false => bail!(Arg, "it is not {PROTOCOL}"),
        })
    }

    pub(super) fn cookie(&self) -> Result<u32> {
        self.required(Name::Cookie, |text| hex(text, 1..=u32::MAX))
    }

    /// A buffer's address and key, each 0 if it is absent.
    pub(super) fn buffer(&self) -> Result<(u64, Rkey)> {
        let addr = self.optional(Name::MrAddr, |text| hex(text, 0..=u64::MAX))?;
        let rkey = self.optional(Name::MrRkey, |text| hex(text, 0..=u32::MAX))?;
        Ok((addr.unwrap_or(0), Rkey(rkey.unwrap_or(0))))
    }
}

pub(super) fn session_id(text: &[u8]) -> Result<SessionId> {
    SessionId::parse(text).ok_or_else(|| error!(Arg, "it is not 32 hex digits"))
}

pub(super) fn qpn(text: &[u8]) -> Result<Qpn> {
    Qpn::new(hex(text, 1..=0xff_ffff)?)
}

pub(super) fn hex<T>(text: &[u8], range: RangeInclusive<T>) -> Result<T>
where
    T: TryFrom<u64> + PartialOrd + fmt::LowerHex,
{
    number(text, 16).filter(|value| range.contains(value)).ok_or_else(|| {
        error!(Arg, "it is not hex, with no 0x, from {:x} to {:x}", range.start(), range.end())
    })
}

pub(super) fn decimal<T>(text: &[u8], range: RangeInclusive<T>) -> Result<T>
where
    T: TryFrom<u64> + PartialOrd + fmt::Display,
{
    number(text, 10).filter(|value| range.contains(value)).ok_or_else(|| {
        error!(Arg, "it is not a decimal number from {} to {}", range.start(), range.end())
    })
}

fn number<T: TryFrom<u64>>(text: &[u8], radix: u32) -> Option<T> {
    let digits = str::from_utf8(text).ok().filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, radix).ok()?.try_into().ok()
}
