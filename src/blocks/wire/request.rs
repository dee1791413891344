//! A batch of keys, as a worker sends it.

use std::ops::Range;

use super::{Layers, Metadata, VERSION};
use crate::base::{Result, bail};
use crate::link::wire::{Reader, put, put_counted};

/// What is asked about each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Whether the gateway has it.
    Has = 1,
    /// Its bytes, into a block.
    Get = 2,
    /// That a block be stored under it.
    Put = 3,
}

/// One key of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// Where its bytes are in the request's.
    pub place: Range<u32>,
    /// The worker's block, or 0 for a has.
    pub block: u32,
}

/// A request whose every block and layer is within its layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What is asked.
    pub verb: Verb,
    /// The worker's exposed layout, and the layers to move. `None` for a has.
    pub target: Option<(Metadata, Layers)>,
    /// At least one.
    pub keys: Vec<Key>,
}

impl Request {
    /// The most keys in a batch.
    pub(crate) const MAX_KEYS: usize = 16_384;
    /// The most bytes in a key.
    pub(crate) const MAX_KEY_BYTES: usize = 1024;
    /// The most bytes in all the keys of a batch.
    pub(crate) const MAX_BYTES_OF_KEYS: usize = 2 << 20;

    /// Refuses a batch that is empty or too long.
    pub(crate) fn check_count(count: usize) -> Result<()> {
        match count {
            0 => bail!(Arg, "a batch needs at least one key"),
            1..=Self::MAX_KEYS => Ok(()),
            _ => bail!(Limit, "a batch has at most {} keys, not {count}", Self::MAX_KEYS),
        }
    }

    /// The memory that a gateway takes to serve a request, besides the request's own bytes.
    pub(crate) fn serving_cost(keys: usize, planes: usize) -> u32 {
        (1024 + 64 * keys + 64 * planes) as u32
    }

    /// `target` has a block for each key, unless the verb is has.
    pub fn encode(
        verb: Verb,
        keys: &[impl AsRef<[u8]>],
        target: Option<(&Metadata, Layers, &[u32])>,
    ) -> Result<Vec<u8>> {
        Self::check_count(keys.len())?;
        let lens = || keys.iter().map(|key| key.as_ref().len());
        let (max, max_in_all) = (Self::MAX_KEY_BYTES, Self::MAX_BYTES_OF_KEYS);
        if let Some((index, len)) = lens().enumerate().find(|(_, len)| !(1..=max).contains(len)) {
            bail!(Arg, "key {index} has {len} bytes; a key has from 1 to {max}");
        }
        let bytes: usize = lens().sum();
        if bytes > max_in_all {
            bail!(Limit, "a batch's keys have at most {max_in_all} bytes together, not {bytes}");
        }
        let mut out = Vec::with_capacity(128 + bytes + 6 * keys.len());
        put!(out, VERSION, verb as u8, keys.len() as u32);
        if let Some((metadata, layers, blocks)) = target {
            if blocks.len() != keys.len() {
                bail!(Arg, "there are {} keys and {} block ids", keys.len(), blocks.len());
            }
            metadata.encode(&mut out);
            put!(out, layers.first, layers.count);
            blocks.iter().for_each(|block| put!(out, block));
        }
        keys.iter().for_each(|key| put_counted(&mut out, key.as_ref()));
        Ok(out)
    }

    /// Reads exactly one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let reader = &mut Reader::new(bytes, "block request");
        reader.version(VERSION)?;
        let (code, count) = (reader.u8()?, reader.u32()? as usize);
        let verb = [Verb::Has, Verb::Get, Verb::Put].into_iter().find(|verb| *verb as u8 == code);
        let verb = verb.ok_or_else(|| reader.invalid("verb", code))?;
        Self::check_count(count)?;
        let (mut keys, mut target) = (vec![Key { place: 0..0, block: 0 }; count], None);
        if verb != Verb::Has {
            let metadata = Metadata::read(reader)?;
            if metadata.planes.is_empty() {
                bail!(Arg, "the block request's layout is not exposed");
            }
            let layers =
                metadata.shape.resolve(Layers { first: reader.u32()?, count: reader.u32()? })?;
            for key in &mut keys {
                key.block = reader.u32()?;
                metadata.shape.check_block(key.block)?;
            }
            target = Some((metadata, layers));
        }
        for key in &mut keys {
            let len = reader.counted("key", Self::MAX_KEY_BYTES)?.len();
            if len == 0 {
                return Err(reader.invalid("key", "empty"));
            }
            let end = bytes.len() - reader.left();
            key.place = (end - len) as u32..end as u32;
        }
        reader.end().map(|()| Self { verb, target, keys })
    }
}
