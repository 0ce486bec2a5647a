//! How many messages a second go one way: the bandwidth loop, counted in messages.

use super::{bandwidth, pair};
use crate::bench::benchmark::{Benchmark, Column};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "rate",
    title: "Message rate",
    sizes: "1:4K",
    columns: &[
        Column::new("median_messages_per_s", "Median (msg/s)", 0).drawn_as("median"),
        Column::new("p99_messages_per_s", "P99 (msg/s)", 0).drawn_as("99th percentile"),
        Column::SAMPLES,
    ],
    quantity: "Messages a second",
    measure: |trial, len| pair::stream(trial, len, 1.),
    ..bandwidth::BENCHMARK
};
