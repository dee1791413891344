//! Where a simulation's decisions come from: a seed, or a fuzzer's bytes.

pub enum Choices {
    Seeded(fastrand::Rng),
    /// Gives zeros once it has run out.
    #[allow(dead_code, reason = "only the fuzzer uses it")]
    Scripted(std::vec::IntoIter<u8>),
}

impl Choices {
    pub fn seeded(seed: u64) -> Self {
        Self::Seeded(fastrand::Rng::with_seed(seed))
    }

    pub fn has_run_out(&self) -> bool {
        matches!(self, Self::Scripted(bytes) if bytes.len() == 0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        match self {
            Self::Seeded(random) => random.usize(..limit),
            Self::Scripted(bytes) => {
                let needed = (limit - 1).checked_ilog2().map_or(0, |bits| bits / 8 + 1);
                bytes.take(needed as usize).fold(0, |sum, byte| sum << 8 | byte as usize) % limit
            }
        }
    }

    /// False once a script has run out.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }
}
