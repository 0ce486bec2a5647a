//! The loop of a lattice QCD solver: write the boundary, put it, compute the bulk, and wait.
//!
//! The sizes are those of Wilson fermions in single precision, on a node with two GPUs that each
//! hold a lattice of L^4 sites.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, bail};
use toroid_rdma::{Axis, Endpoint, EventKind, Options, Rank};

use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};
use crate::bench::mailbox::Mailbox;
use crate::bench::stopwatch::{Step, Timing};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "halo",
    title: "Halo exchange",
    method: "Each rank writes and puts 14 faces of 24 L^3 bytes, computes, waits, and checks.\n\
             Exchange and Compute are timed alone, Both together. Hidden is the share of the\n\
             exchange that Both saves. Plan is the exchange through a halo plan.",
    by_default: true,
    fewest_ranks: 1,
    scale: Scale::Edge,
    sizes: "4,8,12,16,24,32",
    largest: 64,
    columns: &[
        Column::new("face_bytes", "Face (B)", 0),
        Column::new("exchange_median_us", "Exchange (us)", 2).drawn_as("exchange alone"),
        Column::new("exchange_p99_us", "P99 (us)", 2),
        Column::new("plan_median_us", "Plan (us)", 2).drawn_as("plan alone"),
        Column::new("compute_median_us", "Compute (us)", 2).drawn_as("compute alone"),
        Column::new("both_median_us", "Both (us)", 2).drawn_as("both"),
        Column::new("both_p99_us", "P99 (us)", 2),
        Column::new("hidden_percent", "Hidden (%)", 1),
    ],
    quantity: "Median time of a step (us)",
    measure,
};

const FACES: usize = 14;
const BYTES_PER_FACE_SITE: usize = 24;
/// 660 flops at 150 Gflop/s.
const SECONDS_PER_SITE: f64 = 660. / 150e9;

fn measure(trial: &Trial<'_>, edge: usize) -> Result<Vec<f64>> {
    let len = BYTES_PER_FACE_SITE * edge.pow(3);
    let bulk = trial.agree(rounds_lasting(SECONDS_PER_SITE * edge.pow(4) as f64))?;
    let exchange = time_steps(trial, len, 0)?;
    let plan = time_plan(trial, len)?;
    let alone = trial.time(|_| {
        compute(bulk);
        Ok(())
    })?;
    let both = time_steps(trial, len, bulk)?;
    let hidden = hidden_percent(exchange.median, alone.median, both.median);
    let times = [exchange.median, exchange.p99, plan.median, alone.median, both.median, both.p99];
    Ok([&[len as f64][..], &times.map(|seconds| seconds * 1e6), &[hidden]].concat())
}

/// The share of the exchange's time that doing both at once saves.
pub fn hidden_percent(exchange: f64, compute: f64, both: f64) -> f64 {
    100. * ((exchange + compute - both) / exchange).clamp(0., 1.)
}

fn time_steps(trial: &Trial<'_>, len: usize, bulk: u64) -> Result<Timing> {
    let (endpoint, faces) = (trial.endpoint, faces(trial.endpoint));
    // A neighbour may be one step ahead, so odd and even steps have their own slots and counts.
    let mailbox = Mailbox::open(trial, 2 * FACES, len)?;
    let mut arrived = [0; 2];
    let timing = trial.time(|step: Step| {
        let parity = step.number as usize % 2;
        let slots = || (parity * FACES..).zip(&faces);
        slots().for_each(|(slot, _)| mailbox.write(slot, len, step));
        let options = Options::new().tag(step.number);
        slots().try_for_each(|(slot, face)| mailbox.put(slot, len, face.to, options))?;
        compute(bulk);
        let mut done = 0;
        while done < FACES || arrived[parity] < FACES {
            let event = endpoint.wait_event()?.ok()?;
            match event.kind {
                EventKind::PutDone => done += 1,
                EventKind::Written => arrived[event.tag as usize % 2] += 1,
                other => bail!("a halo exchange raised a {other:?} event"),
            }
        }
        arrived[parity] = 0;
        slots().try_for_each(|(slot, face)| mailbox.check(slot, len, face.from, step))
    })?;
    mailbox.close()?;
    Ok(timing)
}

fn time_plan(trial: &Trial<'_>, len: usize) -> Result<Timing> {
    let (mailbox, faces) = (Mailbox::open(trial, FACES, len)?, faces(trial.endpoint));
    let mut plan = mailbox.plan(len, faces.iter().map(|face| (face.to, face.from)))?;
    let timing = trial.time(|step| {
        (0..FACES).for_each(|slot| mailbox.write(slot, len, step));
        plan.start()?;
        plan.wait()?;
        (0..FACES).try_for_each(|slot| mailbox.check(slot, len, faces[slot].from, step))
    })?;
    mailbox.close()?;
    Ok(timing)
}

struct Face {
    to: Rank,
    from: Rank,
}

/// The faces go to each cabled direction in turn. A lone node sends them to itself.
fn faces(endpoint: &Endpoint) -> Vec<Face> {
    let torus = endpoint.layout().torus();
    let is_used = |axis: &Axis| torus.dims()[*axis as usize] > 1 || torus.node_count() == 1;
    let directions = Axis::ALL.into_iter().filter(is_used).flat_map(|axis| [(axis, 1), (axis, -1)]);
    let face = |(axis, way): (Axis, i32)| Face {
        to: endpoint.neighbor(axis, way),
        from: endpoint.neighbor(axis, -way),
    };
    directions.cycle().take(FACES).map(face).collect()
}

/// A fixed amount of arithmetic, so that time taken from it by a transfer is not counted as hidden.
#[inline(never)]
fn compute(rounds: u64) {
    black_box((0..rounds).fold(black_box(0.5), |x: f64, _| x * 0.999 + 0.25));
}

fn rounds_lasting(seconds: f64) -> u64 {
    const PROBE: u64 = 50_000;
    let probe = |_| {
        let start = Instant::now();
        compute(black_box(PROBE));
        start.elapsed().as_secs_f64()
    };
    (PROBE as f64 * seconds / (0..10).map(probe).fold(f64::MAX, f64::min)) as u64
}
