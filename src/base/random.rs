//! Unguessable numbers with no system call for each.

use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::{Mutex, Result, error};

/// A generator seeded by the kernel. Each open device has its own rather than each thread, so
/// that a forked child does not repeat its parent's numbers.
pub struct Random(Mutex<ChaCha12Rng>);

impl Random {
    /// Seeds a new one.
    pub fn new() -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|cause| error!(Internal, "getrandom failed: {cause}"))?;
        Ok(Self(Mutex::new(ChaCha12Rng::from_seed(seed))))
    }

    /// Random bytes.
    pub fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.lock().fill_bytes(&mut bytes);
        bytes
    }

    /// A number with only the bits of `mask`, and never 0.
    pub fn nonzero(&self, mask: u32) -> u32 {
        let mut generator = self.0.lock();
        loop {
            if let number @ 1.. = generator.next_u32() & mask {
                return number;
            }
        }
    }
}
