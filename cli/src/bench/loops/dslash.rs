//! The Wilson operator and its solver, on random fields.

use anyhow::Result;
use toroid_lqcd::wilson::{FLOPS_PER_SITE, Form, Wilson, Work, random_link, random_spinor};

use super::halo::hidden_percent;
use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "dslash",
    title: "Wilson Dslash",
    method: "Single precision, 1320 flops a site, over all ranks. Hidden is the share of the\n\
             exchange that overlapping it saves. Then CG solves (1 - 0.2 D) x = b on random\n\
             fields: Norm is |x|, and Residual is |b - M x| / |b|, recomputed.",
    by_default: false,
    fewest_ranks: 1,
    scale: Scale::Sites,
    // Those of the default lattice.
    sizes: "8192",
    largest: usize::MAX,
    columns: &[
        Column::new("gflops", "Gflop/s", 2).drawn_as("Dslash"),
        Column::new("dslash_median_us", "Dslash (us)", 2),
        Column::new("exchange_median_us", "Exchange (us)", 2),
        Column::new("hidden_percent", "Hidden (%)", 1),
        Column::new("iterations", "Iterations", 0),
        Column::new("solution_norm", "Norm", 4),
        Column::new("true_residual", "Residual", 10),
    ],
    quantity: "Gflop/s",
    measure,
};

const KAPPA: f32 = 0.2;
const TOLERANCE: f64 = 1e-6;

fn measure(trial: &Trial<'_>, sites: usize) -> Result<Vec<f64>> {
    let Trial { endpoint, lattice, seed, .. } = *trial;
    let mut wilson = Wilson::new(endpoint, lattice, |site, axis| random_link(seed, site, axis))?;
    let source = wilson.field(|site| random_spinor(seed, site));
    let mut output = source.clone();
    let mut time = |work| {
        let timing =
            trial.time(|_| Ok(wilson.rehearse(work, Form::Plain, &source, &mut output)?));
        timing.map(|timing| timing.median)
    };
    let (both, compute, exchange) =
        (time(Work::Both)?, time(Work::Compute)?, time(Work::Exchange)?);
    let hidden = if endpoint.size() == 1 { 0. } else { hidden_percent(exchange, compute, both) };
    let solution = wilson.solve(KAPPA, &source, TOLERANCE)?;
    Ok(vec![
        FLOPS_PER_SITE * sites as f64 / both * 1e-9,
        both * 1e6,
        exchange * 1e6,
        hidden,
        solution.iterations.into(),
        wilson.norm(&solution.field)?,
        solution.true_residual,
    ])
}
