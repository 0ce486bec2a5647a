//! How many bytes a second go one way.

use super::pair;
use crate::bench::benchmark::{Benchmark, Column, Scale};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "bandwidth",
    title: "Bandwidth",
    method: "Windows of 64 puts (16 MiB at most), each written, checked and then answered.\n\
             P99 is the rate that 99% of the samples reach.",
    by_default: true,
    fewest_ranks: 2,
    scale: Scale::Bytes,
    sizes: "1:4M",
    largest: pair::LARGEST,
    columns: &[
        Column::new("median_mb_per_s", "Median (MB/s)", 2).drawn_as("median"),
        Column::new("p99_mb_per_s", "P99 (MB/s)", 2).drawn_as("99th percentile"),
        Column::SAMPLES,
    ],
    quantity: "Bandwidth (MB/s)",
    measure: |trial, len| pair::stream(trial, len, len as f64 / 1e6),
};
