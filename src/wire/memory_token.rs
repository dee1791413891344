//! The tokens by which a client names its buffer on an ordinary S3 request: cuObject's for the DC
//! transport, and hipObject v3's for RDMA CM.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;

use crate::base::{Gid, Op, Qpn, Result, Rkey, bail, error};

/// Only versitygw writes it.
pub(super) const V3_PREFIX: &[u8] = b"AMD:RC:3:";
const V3_FIELDS: usize = 5;
const DC_FIELDS: usize = 7;
/// A DC token with its suffix.
const MAX_FIELDS: usize = DC_FIELDS + 2;

/// A protocol in which the server reads or writes the client's buffer. The values are the C API's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenWire {
    /// hipobj-rc-v3: the server dials the client.
    V3 = 1,
    /// NVIDIA's cuObject.
    Dc = 2,
}

impl TokenWire {
    /// Checks a value that came from outside.
    pub fn new(code: u32) -> Result<Self> {
        let wire = [Self::V3, Self::Dc].into_iter().find(|&wire| wire as u32 == code);
        wire.ok_or_else(|| error!(Arg, "wire {code} is neither 1 (v3) nor 2 (DC)"))
    }

    /// "v3" or "DC".
    pub fn name(self) -> &'static str {
        match self {
            Self::V3 => "v3",
            Self::Dc => "DC",
        }
    }
}

/// Where a token's client is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenEndpoint {
    /// It listens there through RDMA CM.
    V3(SocketAddr),
    /// It has a DC target.
    Dc {
        /// Its port's GID, or zeros if it gave none.
        gid: Gid,
        /// Its port's LID.
        lid: u16,
        /// The target's number.
        target: Qpn,
    },
}

/// A client's buffer, and the way to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryToken {
    /// Where the client is.
    pub endpoint: TokenEndpoint,
    /// The buffer's first byte.
    pub addr: u64,
    /// The buffer's length, which is never 0.
    pub len: u64,
    /// The key for it.
    pub rkey: Rkey,
}

impl MemoryToken {
    /// Reads either wire's, in either case and with any white space around it.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let text = text.trim_ascii();
        let prefix =
            text.get(..V3_PREFIX.len()).filter(|start| start.eq_ignore_ascii_case(V3_PREFIX));
        let fields = text[prefix.map_or(0, <[u8]>::len)..].split(|&byte| byte == b':');
        let fields: ArrayVec<_, { MAX_FIELDS + 1 }> = fields.take(MAX_FIELDS + 1).collect();
        let token = match fields.len() {
            V3_FIELDS => Self::parse_v3(&fields)?,
            DC_FIELDS | MAX_FIELDS if prefix.is_none() => Self::parse_dc(&fields)?,
            _ => bail!(Arg, "the token has neither v3's 5 fields nor DC's 7 or 9"),
        };
        token.check()?;
        match fields[..] {
            [.., addr, len] if fields.len() == MAX_FIELDS => {
                token.narrowed(any_width(addr, "second address")?, any_width(len, "second size")?)
            }
            _ => Ok(token),
        }
    }

    /// Refuses one that no client could have made.
    pub fn check(&self) -> Result<()> {
        if let TokenEndpoint::V3(at) = self.endpoint
            && (at.ip().is_unspecified() || at.ip().is_multicast() || at.port() == 0)
        {
            bail!(Arg, "the token's address or port is not one that can be dialled");
        }
        if self.len == 0 || self.addr.checked_add(self.len - 1).is_none() {
            bail!(Arg, "the token's buffer is empty, or ends past 2^64");
        }
        Ok(())
    }

    /// The token for `len` of its bytes, from `addr`.
    pub fn narrowed(self, addr: u64, len: u64) -> Result<Self> {
        let end = addr.checked_sub(self.addr).and_then(|start| start.checked_add(len));
        if len == 0 || end.is_none_or(|end| end > self.len) {
            bail!(Arg, "the range is empty, or is not inside the token's buffer");
        }
        Ok(Self { addr, len, ..self })
    }

    /// Which protocol it belongs to.
    pub fn wire(&self) -> TokenWire {
        match self.endpoint {
            TokenEndpoint::V3(_) => TokenWire::V3,
            TokenEndpoint::Dc { .. } => TokenWire::Dc,
        }
    }

    /// The address that the server would reach.
    pub fn ip(&self) -> IpAddr {
        match self.endpoint {
            TokenEndpoint::V3(address) => address.ip(),
            TokenEndpoint::Dc { gid, .. } => gid.ip(),
        }
    }

    /// How many bytes move, if the buffer suits them. A GET's object or range has `size`; a PUT's
    /// `size` is 0 or the token's.
    pub(crate) fn transfer_size(&self, op: Op, size: u64) -> Result<u64> {
        let len = self.len;
        match (op, self.wire()) {
            (Op::Put, _) if size == 0 => Ok(len),
            (Op::Get, TokenWire::Dc) if size <= len => Ok(size),
            _ if size == len => Ok(len),
            (Op::Get, TokenWire::Dc) => bail!(Short, "a buffer of {len} bytes cannot hold {size}"),
            _ => bail!(Short, "the buffer has {len} bytes, and must have exactly {size}"),
        }
    }

    fn parse_v3(fields: &[&[u8]]) -> Result<Self> {
        let ip = Gid(bytes(fields[0], "address")?).ip();
        let port = u16::from_be_bytes(bytes(fields[1], "port")?);
        Ok(Self {
            endpoint: TokenEndpoint::V3(SocketAddr::new(ip, port)),
            rkey: Rkey(u32::from_be_bytes(bytes(fields[2], "rkey")?)),
            addr: u64::from_be_bytes(bytes(fields[3], "remote address")?),
            len: u64::from_be_bytes(bytes(fields[4], "length")?),
        })
    }

    fn parse_dc(fields: &[&[u8]]) -> Result<Self> {
        let [high, middle, low] = bytes(fields[4], "DCT number")?;
        let gid = match (fields[5], Gid(bytes(fields[6], "GID")?)) {
            (b"1", gid) => gid,
            (b"0", _) => Gid::default(),
            _ => bail!(Arg, "the token's GID flag is neither 0 nor 1"),
        };
        let lid = u16::from_be_bytes(bytes(fields[3], "LID")?);
        let target = Qpn::new(u32::from_be_bytes([0, high, middle, low]))?;
        Ok(Self {
            endpoint: TokenEndpoint::Dc { gid, lid, target },
            addr: u64::from_be_bytes(bytes(fields[0], "address")?),
            len: u32::from_be_bytes(bytes(fields[1], "size")?).into(),
            rkey: Rkey(u32::from_be_bytes(bytes(fields[2], "rkey")?)),
        })
    }
}

fn bytes<const N: usize>(field: &[u8], name: &str) -> Result<[u8; N]> {
    // The length is checked first, since the decoder also takes a leading 0x.
    let decoded = (field.len() == 2 * N).then(|| const_hex::decode_to_array(field).ok()).flatten();
    decoded.ok_or_else(|| error!(Arg, "the token's {name} is not {} hex digits", 2 * N))
}

fn any_width(field: &[u8], name: &str) -> Result<u64> {
    let mut padded = [b'0'; 16];
    if !(1..=padded.len()).contains(&field.len()) {
        bail!(Arg, "the token's {name} is not 1 to 16 hex digits");
    }
    padded[16 - field.len()..].copy_from_slice(field);
    bytes(&padded, name).map(u64::from_be_bytes)
}

impl fmt::Display for MemoryToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { addr, len, rkey: Rkey(rkey), .. } = *self;
        let ip = u128::from_be_bytes(Gid::from(self.ip()).0);
        match self.endpoint {
            TokenEndpoint::V3(at) => {
                write!(out, "{ip:032x}:{:04x}:{rkey:08x}:{addr:016x}:{len:016x}", at.port())
            }
            TokenEndpoint::Dc { gid, lid, target } => {
                let (target, has_gid) = (target.get(), u8::from(!gid.is_zero()));
                write!(
                    out,
                    "{addr:016x}:{len:08x}:{rkey:08x}:{lid:04x}:{target:06x}:{has_gid}:{ip:032x}"
                )
            }
        }
    }
}
