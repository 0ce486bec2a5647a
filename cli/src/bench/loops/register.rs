//! What it costs to touch the card's registers.

use anyhow::{Result, ensure};
use toroid_rdma::{Rank, SCRATCH_REGISTERS};

use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "register",
    title: "Register access",
    method: "Median for a burst of 64-bit accesses of this size in all, by rank 0.\n\
             Flushed writes are followed by one read, which is checked.",
    by_default: false,
    fewest_ranks: 1,
    scale: Scale::Bytes,
    sizes: "8:64",
    largest: SCRATCH_REGISTERS * size_of::<u64>(),
    columns: &[
        Column::new("posted_ns", "Posted writes (ns)", 1).drawn_as("posted writes"),
        Column::new("flushed_ns", "Flushed writes (ns)", 1).drawn_as("flushed writes"),
        Column::new("read_ns", "Reads (ns)", 1).drawn_as("reads"),
    ],
    quantity: "Time (ns)",
    measure,
};

fn measure(trial: &Trial<'_>, len: usize) -> Result<Vec<f64>> {
    ensure!(
        len > 0 && len.is_multiple_of(8),
        "registers have 8 bytes, and {len} is not a whole number of them"
    );
    let (endpoint, burst) = (trial.endpoint, len / 8);
    let time = |access: &dyn Fn(u64) -> Result<()>| {
        let timing = trial
            .time(|step| if endpoint.rank() == Rank(0) { access(step.number) } else { Ok(()) });
        timing.map(|timing| timing.median * 1e9)
    };
    let write = |value| {
        (0..burst).for_each(|index| endpoint.write_scratch(index, value));
        Ok(())
    };
    let flushed = |value| {
        write(value)?;
        let found = endpoint.read_scratch(burst - 1);
        ensure!(found == value, "a register reads {found:#x} after a write of {value:#x}");
        Ok(())
    };
    let read = |_| {
        (0..burst).for_each(|index| _ = std::hint::black_box(endpoint.read_scratch(index)));
        Ok(())
    };
    Ok(vec![time(&write)?, time(&flushed)?, time(&read)?])
}
