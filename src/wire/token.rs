//! The token: one end's address, as 44 bytes in hex.

use std::fmt;

use crate::base::{Gid, Qpn, Result, Rkey, bail};

const BYTES: usize = 44;
const DIGITS: usize = 2 * BYTES;

const TRANSPORT_DC: u8 = 0;
const TRANSPORT_RC: u8 = 1;

// Where each field starts. Integers are little-endian.
const TRANSPORT: usize = 0;
const QPN: usize = 1;
const GID: usize = 5;
const RKEY: usize = 21;
const ADDR: usize = 25;
const LEN: usize = 33;
const PORT: usize = 41;
const LID: usize = 42;

/// Where to find a queue pair and, for a client, its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// `None` if the sender leaves it to READY.
    pub qpn: Option<Qpn>,
    /// The port's global address.
    pub gid: Gid,
    /// The buffer's key.
    pub rkey: Rkey,
    /// The buffer's address.
    pub addr: u64,
    /// The buffer's length.
    pub len: u64,
    /// The port's number.
    pub port: u8,
    /// The port's local address.
    pub lid: u16,
}

impl Default for Token {
    fn default() -> Self {
        Self { qpn: None, gid: Gid::default(), rkey: Rkey(0), addr: 0, len: 0, port: 0, lid: 0 }
    }
}

impl Token {
    /// Reads 88 hex digits, perhaps followed by `:addr:size`. An empty or all-zero token is `None`.
    pub fn parse(text: &[u8]) -> Result<Option<Self>> {
        let text = text.trim_ascii();
        if text.is_empty() {
            return Ok(None);
        }
        let bytes = match decode(text) {
            Some(bytes) if bytes[TRANSPORT] == TRANSPORT_RC => bytes,
            Some(bytes) if bytes == [0; BYTES] => return Ok(None),
            _ if Self::is_dc(text) => bail!(Arg, "the token is for the DC transport, not RC"),
            Some(bytes) => bail!(Arg, "the token's transport is {}, not 1 (RC)", bytes[TRANSPORT]),
            None => bail!(Arg, "the token is not 88 hex digits with an optional :addr:size"),
        };
        let qpn = u32::from_le_bytes(field(&bytes, QPN));
        Ok(Some(Self {
            qpn: (qpn != 0).then(|| Qpn::new(qpn)).transpose()?,
            gid: Gid(field(&bytes, GID)),
            rkey: Rkey(u32::from_le_bytes(field(&bytes, RKEY))),
            addr: u64::from_le_bytes(field(&bytes, ADDR)),
            len: u64::from_le_bytes(field(&bytes, LEN)),
            port: bytes[PORT],
            lid: u16::from_le_bytes(field(&bytes, LID)),
        }))
    }

    /// Whether the text is a token for NVIDIA's DC transport, in our layout or in cuObject's, which
    /// is seven hex fields between colons.
    pub fn is_dc(text: &[u8]) -> bool {
        match decode(text) {
            Some(bytes) => bytes[TRANSPORT] == TRANSPORT_DC && bytes != [0; BYTES],
            None => are_hex_fields(text, 7, 32),
        }
    }

    /// 88 lowercase hex digits.
    pub fn encode(&self) -> [u8; DIGITS] {
        let mut bytes = [0; BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(TRANSPORT, &[TRANSPORT_RC]);
        put(QPN, &self.qpn.map_or(0, Qpn::get).to_le_bytes());
        put(GID, &self.gid.0);
        put(RKEY, &self.rkey.0.to_le_bytes());
        put(ADDR, &self.addr.to_le_bytes());
        put(LEN, &self.len.to_le_bytes());
        put(PORT, &[self.port]);
        put(LID, &self.lid.to_le_bytes());

        let mut digits = [0; DIGITS];
        const_hex::encode_to_slice(bytes, &mut digits).expect("two digits for each byte");
        digits
    }
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(str::from_utf8(&self.encode()).expect("hex is ASCII"))
    }
}

/// The token's bytes, if its text is well formed.
fn decode(text: &[u8]) -> Option<[u8; BYTES]> {
    let (digits, tail) = text.split_at_checked(DIGITS)?;
    if !tail.is_empty() && !are_hex_fields(tail.strip_prefix(b":")?, 2, 16) {
        return None;
    }
    const_hex::decode_to_array(digits).ok()
}

fn are_hex_fields(text: &[u8], count: usize, max_digits: usize) -> bool {
    let fields = || text.split(|&byte| byte == b':');
    fields().count() == count
        && fields().all(|field| {
            (1..=max_digits).contains(&field.len()) && field.iter().all(u8::is_ascii_hexdigit)
        })
}

fn field<const N: usize>(bytes: &[u8; BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}
