//! How the ranks of a tensor-parallel model divide each layer.

use crate::base::{Result, bail};

/// A whole layer is `rows` rows, each cut into `shards` equal pieces. A layout holds piece `shard`
/// of each row, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    /// Rows in a layer.
    pub rows: u32,
    /// Pieces in a row.
    pub shards: u32,
    /// The piece that is held, from 0.
    pub shard: u32,
}

/// The bytes of each row that two layouts both hold.
#[derive(Clone, Copy)]
pub(crate) struct Overlap {
    rows: u32,
    /// For each layout, the size of its piece of a row, and where in that the bytes start.
    pieces: [(u64, u64); 2],
    len: u64,
}

impl Split {
    /// Every byte of each layer.
    pub const WHOLE: Self = Self { rows: 1, shards: 1, shard: 0 };

    pub(super) fn check(&self, layer_bytes: u64) -> Result<()> {
        let Self { rows, shards, shard } = *self;
        if shard >= shards {
            bail!(Arg, "a layout's shard is {shard}, but it has {shards} shards, counted from 0");
        }
        if layer_bytes.checked_mul(shards.into()).is_none() {
            bail!(Arg, "a layout's shards cannot be {shards}");
        }
        if !layer_bytes.is_multiple_of(rows.into()) {
            bail!(Arg, "a layout's layer_bytes, {layer_bytes}, cannot be divided into {rows} rows");
        }
        Ok(())
    }
}

impl Overlap {
    /// Of two layouts that match, each given as its split and its `layer_bytes`.
    pub(crate) fn of(layouts: [(Split, u64); 2]) -> Result<Self> {
        let [one, other] = layouts.map(|(split, layer_bytes)| {
            let piece = layer_bytes / u64::from(split.rows);
            piece * u64::from(split.shard)..piece * u64::from(split.shard + 1)
        });
        let (start, end) = (one.start.max(other.start), one.end.min(other.end));
        let [(from, _), (to, _)] = layouts;
        if start >= end {
            bail!(
                Arg,
                "shard {} of {} and shard {} of {} have no bytes in common",
                from.shard,
                from.shards,
                to.shard,
                to.shards
            );
        }
        let pieces = [one, other].map(|piece| (piece.end - piece.start, start - piece.start));
        Ok(Self { rows: from.rows, pieces, len: end - start })
    }

    /// Each run of common bytes in `layers` adjoining layers: its offset in each layout, and its
    /// length.
    pub(crate) fn runs(self, layers: u32) -> impl Iterator<Item = ([u64; 2], u64)> + Send {
        let rows = u64::from(self.rows) * u64::from(layers);
        let is_all = self.pieces.iter().all(|&(piece, _)| piece == self.len);
        let (count, len) = if is_all { (1, rows * self.len) } else { (rows, self.len) };
        (0..count).map(move |row| (self.pieces.map(|(piece, skip)| row * piece + skip), len))
    }
}
