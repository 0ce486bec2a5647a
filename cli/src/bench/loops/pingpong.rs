//! How long one message takes.

use anyhow::Result;

use super::pair;
use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "pingpong",
    title: "Ping-pong latency",
    method: "Half a round trip, with writing and checking the message.",
    by_default: true,
    fewest_ranks: 2,
    scale: Scale::Bytes,
    sizes: "1:4M",
    largest: pair::LARGEST,
    columns: &[
        Column::new("median_us", "Median (us)", 3).drawn_as("median"),
        Column::new("p99_us", "P99 (us)", 3).drawn_as("99th percentile"),
        Column::SAMPLES,
    ],
    quantity: "Latency (us)",
    measure,
};

fn measure(trial: &Trial<'_>, len: usize) -> Result<Vec<f64>> {
    let trip = pair::volley(trial, 1, len, len)?;
    Ok(vec![trip.median / 2. * 1e6, trip.p99 / 2. * 1e6, trip.samples as f64])
}
