//! CRC-64/NVME, the checksum that FINAL may carry.

use crc_fast::{CrcAlgorithm::Crc64Nvme, Digest};

/// The checksum of the bytes seen so far.
#[derive(Clone, Copy, Debug)]
pub struct Checksum(Digest);

impl Checksum {
    /// The checksum of no bytes.
    pub fn new() -> Self {
        Self(Digest::new(Crc64Nvme))
    }

    /// The checksum of one run of bytes.
    pub fn of(bytes: &[u8]) -> u64 {
        crc_fast::crc64_nvme(bytes)
    }

    /// Takes in the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The value.
    pub fn finish(&self) -> u64 {
        self.0.finalize()
    }

    /// The checksum of two runs of bytes end to end, from the checksum of each.
    pub fn combine(first: u64, second: u64, second_len: u64) -> u64 {
        crc_fast::checksum_combine(Crc64Nvme, first, second, second_len)
    }
}

impl Default for Checksum {
    fn default() -> Self {
        Self::new()
    }
}
