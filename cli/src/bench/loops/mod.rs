//! The benchmarks. To add one, write its file, declare it and list it here.

mod bandwidth;
mod collectives;
mod dslash;
mod halo;
mod pair;
mod pingpong;
pub mod pinning;
mod rate;
mod register;

use anyhow::{Context, Result};

use super::benchmark::Benchmark;

pub const ALL: &[&Benchmark] = &[
    &pingpong::BENCHMARK,
    &bandwidth::BENCHMARK,
    &rate::BENCHMARK,
    &halo::BENCHMARK,
    &collectives::BENCHMARK,
    &register::BENCHMARK,
    pinning::ALL[0],
    pinning::ALL[1],
    pinning::ALL[2],
    pinning::ALL[3],
    &dslash::BENCHMARK,
];

pub fn named(name: &str) -> Result<&'static Benchmark> {
    let known = ALL.iter().find(|known| known.name.eq_ignore_ascii_case(name));
    known.copied().with_context(|| format!("there is no benchmark `{name}`"))
}
