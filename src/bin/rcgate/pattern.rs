//! Bytes that show whether a transfer moved them.

use anyhow::{Result, ensure};
use rcgate::base::Random;
use rcgate::memory::Range;
use rcgate::wire::Checksum;

/// A prime, so that bytes which land a page or a packet away do not match.
const PERIOD: usize = 16_381;

/// Hands `len` new bytes to `put`, in pieces with their offsets, and gives their checksum.
pub fn generate(len: usize, mut put: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<u64> {
    let (block, mut sum) = (Random::new()?.bytes::<PERIOD>(), Checksum::new());
    for offset in (0..len).step_by(PERIOD) {
        let piece = &block[..PERIOD.min(len - offset)];
        put(offset, piece)?;
        sum.update(piece);
    }
    Ok(sum.finish())
}

/// Fills `range` with bytes that no earlier transfer can have left anywhere.
pub fn fill_random(range: &Range) -> Result<u64> {
    let (area, start) = (range.region().area(), range.offset() as usize);
    generate(range.size() as usize, |offset, piece| Ok(area.write(start + offset, piece)?))
}

pub fn checksum(range: &Range) -> Result<u64> {
    Ok(range.checksum()?)
}

pub fn compare(sent: u64, arrived: u64) -> Result<()> {
    ensure!(sent == arrived, "the bytes that arrived are not the bytes that were sent");
    Ok(())
}
