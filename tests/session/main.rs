//! The table and the ring against plain models, and the table's races under a model checker.
//!
//! The table is compiled again here from its source, with the checker's locks in place of its own.
//! `races` uses that copy, and the other modules use the library's.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../src/base/mod.rs"]
mod base;
#[allow(dead_code, clippy::modulo_one, clippy::wrong_self_convention)]
#[path = "checked.rs"]
mod session;

mod memory;
mod races;
mod ring_model;
mod table_model;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
