//! Times a step that all ranks take together.
//!
//! Reading the clock costs a good part of the shortest steps, so a sample is the mean of as many
//! consecutive steps as last `SHORTEST_SAMPLE`. The ranks agree how many steps to take between
//! rounds, outside the samples.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use toroid_rdma::Rank;

use super::benchmark::Trial;

/// In seconds. The clock is then under 1% of a sample.
const SHORTEST_SAMPLE: f64 = 4e-6;
/// How many rounds the time is cut into, so that a change of pace is soon noticed.
const ROUNDS: u32 = 10;
/// A 99th percentile needs this many samples. Slow steps get up to `OVERTIME` times as long.
const ENOUGH_SAMPLES: u64 = 100;
const OVERTIME: u32 = 4;

/// Which step this is.
#[derive(Clone, Copy)]
pub struct Step {
    /// It rises by one each time.
    pub number: u64,
    /// No clock is running, so it has time to check every byte.
    pub untimed: bool,
}

/// How long a step took on this rank, in seconds.
pub struct Timing {
    pub median: f64,
    pub p99: f64,
    pub samples: u64,
}

impl Trial<'_> {
    /// Warms up, takes samples, and ends with one more untimed step. Every rank calls it.
    pub fn time(&self, mut step: impl FnMut(Step) -> Result<()>) -> Result<Timing> {
        let mut number = 0;
        let mut take = |steps: u64, untimed| {
            for _ in 0..steps {
                number += 1;
                step(Step { number, untimed })?;
            }
            anyhow::Ok(())
        };
        let round = self.time / ROUNDS;

        let (began, mut steps, mut pace) = (Instant::now(), 2, f64::MAX);
        while steps > 0 {
            take(steps, true)?;
            let start = Instant::now();
            take(steps, false)?;
            pace = pace.min(start.elapsed().as_secs_f64() / steps as f64);
            steps = self.agree(if began.elapsed() < round { 2 * steps } else { 0 })?;
        }

        let batch = self.agree((SHORTEST_SAMPLE / pace).ceil().clamp(1., 1e4) as u64)?;
        let mut samples = self.agree(fitting(round, pace * batch as f64))?;
        let mut nanos = Histogram::<u64>::new_with_bounds(1, 1 << 40, 3)?;
        let began = Instant::now();
        while samples > 0 {
            // The ranks leave an agreement at different times, and a step brings them together.
            take(1, false)?;
            let mut last = Instant::now();
            for _ in 0..samples {
                take(batch, false)?;
                let now = Instant::now();
                nanos.saturating_record((now - last).as_nanos() as u64);
                last = now;
            }
            let overtime = if nanos.len() < ENOUGH_SAMPLES { OVERTIME } else { 1 };
            let left = self.time.saturating_mul(overtime).saturating_sub(began.elapsed());
            // Where a round holds few samples, most of its steps would go untimed.
            let next =
                fitting(round, nanos.mean() * 1e-9).max(fitting(left, nanos.mean() * 1e-9).min(8));
            samples = self.agree(if left.is_zero() { 0 } else { next })?;
        }
        take(1, true)?;

        let seconds = |quantile| nanos.value_at_quantile(quantile) as f64 * 1e-9 / batch as f64;
        Ok(Timing { median: seconds(0.5), p99: seconds(0.99), samples: nanos.len() })
    }

    /// Rank 0's value.
    pub fn agree(&self, value: u64) -> Result<u64> {
        Ok(self.endpoint.allgather(&value)?[Rank(0).index()])
    }
}

/// How many samples of so many seconds fit in `span`; at least one.
fn fitting(span: Duration, seconds: f64) -> u64 {
    (span.as_secs_f64() / seconds.max(1e-9)).max(1.) as u64
}
