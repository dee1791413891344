//! What a peer needs to reach an exposed region.

use super::{Reader, VERSION, put};
use crate::base::{Result, Rkey};
use crate::device::Remote;

const MAGIC: &[u8] = b"rcgD";

/// What a peer may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Rights {
    Read = 1,
    Write = 2,
    ReadWrite = 3,
}

impl Rights {
    /// `None` unless `bits` is one of the three values.
    pub fn new(bits: u32) -> Option<Self> {
        [Self::Read, Self::Write, Self::ReadWrite].into_iter().find(|it| *it as u32 == bits)
    }

    /// Whether it includes all of `wanted`.
    pub fn allows(self, wanted: Self) -> bool {
        self as u8 & wanted as u8 == wanted as u8
    }
}

/// A region as one end of one link exposes it. The device, not this, is what enforces its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The nonce of the end that exposed it, or the id of its group.
    pub owner: u64,
    /// Its first byte.
    pub start: Remote,
    /// How many bytes it has.
    pub len: u64,
    /// What may be done to it.
    pub rights: Rights,
}

impl Descriptor {
    /// Its size on the wire.
    pub const BYTES: usize = 34;

    /// Appends it to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(MAGIC);
        put!(out, VERSION, self.rights as u8, self.owner);
        put!(out, self.start.addr, self.start.rkey.0, self.len);
    }

    /// Reads exactly one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "descriptor");
        reader.magic(MAGIC)?;
        reader.version(VERSION)?;
        let (bits, owner) = (reader.u8()?, reader.u64()?);
        let rights = Rights::new(bits.into()).ok_or_else(|| reader.invalid("access", bits))?;
        let (addr, rkey, len) = (reader.u64()?, Rkey(reader.u32()?), reader.u64()?);
        if len == 0 || addr.checked_add(len).is_none() {
            return Err(reader.invalid("length", len));
        }
        reader.end()?;
        Ok(Self { owner, start: Remote { addr, rkey }, len, rights })
    }

    /// The place `offset` bytes in, which the caller has checked.
    #[inline]
    pub fn at(&self, offset: u64) -> Remote {
        Remote { addr: self.start.addr + offset, ..self.start }
    }
}
