//! Identifiers, each a type of its own so that none can stand in for another.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};

use super::{Result, bail};

const MAX_24_BITS: u32 = 0xff_ffff;

/// A queue pair's number: 24 bits, never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// Checks a number that came from outside.
    #[inline]
    pub fn new(number: u32) -> Result<Self> {
        if number == 0 || number > MAX_24_BITS {
            bail!(Arg, "QP number {number:#x} is outside 0x1 to 0xffffff");
        }
        Ok(Self(number))
    }

    /// The number.
    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }
}

/// A packet sequence number: 24 bits, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Psn(u32);

impl Psn {
    /// How many PSNs there are.
    pub const SPACE: u32 = MAX_24_BITS + 1;

    /// Checks a number that came from outside.
    #[inline]
    pub fn new(number: u32) -> Result<Self> {
        if number > MAX_24_BITS {
            bail!(Arg, "PSN {number:#x} is over 24 bits");
        }
        Ok(Self(number))
    }

    /// The low 24 bits of `number`.
    #[inline]
    pub fn wrapping(number: u32) -> Self {
        Self(number & MAX_24_BITS)
    }

    /// The number.
    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }
}

/// The key with which our own work requests name a registered region.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lkey(pub u32);

/// The key with which a peer names a registered region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rkey(pub u32);

/// A port's global address. On RoCE and on the software device it is an IP address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Whether this is the value of an empty table slot or an empty token.
    pub(crate) fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// As an IP address: IPv4 if it is IPv4-mapped.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(out)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Who a request is for, as the gateway names them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Principal(pub [u8; 32]);

/// Each request looks its principal up about ten times, and integers hash faster than bytes.
impl Hash for Principal {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_chunks().0.iter().for_each(|half| state.write_u128(u128::from_ne_bytes(*half)));
    }
}

/// Shows nothing, so that an id cannot reach a log by accident.
impl fmt::Debug for Principal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Principal(..)")
    }
}

/// A session's 128 random bits, written as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub [u8; 16]);

impl SessionId {
    /// Reads 32 hex digits of either case, with any white space around them.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let digits: &[u8; 32] = text.trim_ascii().try_into().ok()?;
        const_hex::decode_to_array(digits).ok().map(Self)
    }

    /// 32 lowercase hex digits.
    #[inline]
    pub fn hex(self) -> const_hex::Buffer<16> {
        let mut digits = const_hex::Buffer::new();
        digits.format(&self.0);
        digits
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.hex().as_str())
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Which way an object moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// From the gateway to the client.
    Get = 0,
    /// From the client to the gateway.
    Put = 1,
}

impl Op {
    /// Checks a value that came from outside.
    #[inline]
    pub fn new(code: u8) -> Result<Self> {
        match code {
            0 => Ok(Self::Get),
            1 => Ok(Self::Put),
            _ => bail!(Arg, "op {code} is neither 0 (GET) nor 1 (PUT)"),
        }
    }

    /// "GET" or "PUT".
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Put => "PUT",
        }
    }
}
