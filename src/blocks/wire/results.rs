//! A gateway's result for each key: records of one size, in any order.

use crate::base::Result;
use crate::link::wire::{Reader, put};

/// What became of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is there, its bytes have landed, or it is stored.
    Done = 0,
    /// The gateway says that it has no such key.
    Missing = 1,
    /// The gateway does not allow it.
    Denied = 2,
    /// Anything else, including that no result came.
    Failed = 3,
}

/// A verdict, with a size if it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyResult {
    /// What became of the key.
    pub verdict: Verdict,
    /// Bytes stored, for a has; otherwise bytes moved.
    pub size: u64,
}

impl Verdict {
    /// `None` unless `code` is one of the four values.
    pub fn new(code: u32) -> Option<Self> {
        [Self::Done, Self::Missing, Self::Denied, Self::Failed].get(code as usize).copied()
    }
}

impl KeyResult {
    /// Its size on the wire.
    pub const BYTES: usize = 13;
    /// What a key has until the gateway says otherwise.
    pub const FAILED: Self = Self { verdict: Verdict::Failed, size: 0 };

    /// Appends it to `out`, as the result of the key at `index`.
    pub fn encode(&self, index: u32, out: &mut Vec<u8>) {
        put!(out, index, self.verdict as u8, self.size);
    }

    /// The results of `count` keys, of which none that is done may have more than `max_bytes`. The
    /// last record may be cut short, as it is when a link ends.
    pub fn parse_all(bytes: &[u8], count: usize, max_bytes: u64) -> Result<Vec<Self>> {
        let (mut results, reader) = (vec![Self::FAILED; count], &mut Reader::new(bytes, "result"));
        while reader.left() >= Self::BYTES {
            let (index, code, size) = (reader.u32()?, reader.u8()?, reader.u64()?);
            let verdict =
                Verdict::new(code.into()).ok_or_else(|| reader.invalid("verdict", code))?;
            if size > if verdict == Verdict::Done { max_bytes } else { 0 } {
                return Err(reader.invalid("size", size));
            }
            let result = results.get_mut(index as usize);
            *result.ok_or_else(|| reader.invalid("key", index))? = Self { verdict, size };
        }
        Ok(results)
    }
}
