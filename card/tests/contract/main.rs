//! The parts of the contract that are code: formats, rings and routes.

mod formats;
mod ordering;
mod rings;
mod torus;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
