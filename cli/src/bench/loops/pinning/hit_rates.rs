//! How often Firehose hits in two programs that make many small puts, from a cold start.

use anyhow::{Result, ensure};
use toroid_rdma::{BufferId, Endpoint};
use zerocopy::IntoBytes;

use super::{BUDGET, SILENT, Window};
use crate::bench::benchmark::{Benchmark, Column, Scale};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "hit-rates",
    title: "Firehose hit rates",
    method: "Cannon's matrix product and a bitonic sort by four workers, dealt to the ranks in turn.\n\
             Each number goes in a put of its own, first touches count, and the results are checked.\n\
             The working set is what all workers receive into. A rank may pin 8 MiB.",
    by_default: false,
    fewest_ranks: 2,
    scale: Scale::WorkingSet,
    sizes: "1M:4M",
    largest: 32 << 20,
    columns: &[
        Column::new("cannon_puts", "Cannon puts", 0),
        Column::new("cannon_hit_percent", "Cannon hits (%)", 3).drawn_as("Cannon"),
        Column::new("bitonic_puts", "Bitonic puts", 0),
        Column::new("bitonic_hit_percent", "Bitonic hits (%)", 3).drawn_as("bitonic"),
    ],
    quantity: "Hits (%)",
    measure: |_, set| Ok([count(set, cannon)?, count(set, bitonic)?].concat()),
};

const WORKERS: usize = 4;

/// The workers' inboxes, each of `words` numbers.
struct Exchange {
    endpoint: Endpoint,
    window: Window,
    windows: Vec<BufferId>,
    words: usize,
}

/// Runs a program, and returns its puts and the percentage of them that hit.
fn count(set: usize, program: fn(&Exchange) -> Result<()>) -> Result<Vec<f64>> {
    let (endpoint, window) = (Endpoint::init_with_pin_limit(BUDGET as u64)?, Window::new(set));
    let (windows, words) = (window.share(&endpoint)?, (set / WORKERS / size_of::<u64>()).max(2));
    let exchange = Exchange { endpoint, window, windows, words };
    program(&exchange)?;
    let report = exchange.endpoint.pin_report().unwrap_or_default();
    let all = exchange.endpoint.allgather(&[report.hits, report.misses])?;
    exchange.endpoint.finalize()?;
    let [hits, misses] = [0, 1].map(|at| all.iter().map(|counts| counts[at]).sum::<u64>() as f64);
    Ok(vec![hits + misses, 100. * hits / (hits + misses)])
}

impl Exchange {
    fn own_workers(&self) -> impl Iterator<Item = usize> + use<> {
        (self.endpoint.rank().index()..WORKERS).step_by(self.windows.len())
    }

    /// Each of this rank's workers gives its numbers to another, and gets as many from one.
    fn pass(&self, numbers: &[Vec<u64>], to: impl Fn(usize) -> usize) -> Result<Vec<Vec<u64>>> {
        let inbox = |worker: usize| worker / self.windows.len() * self.words * size_of::<u64>();
        for (worker, numbers) in self.own_workers().zip(numbers) {
            let (id, start) = (self.windows[to(worker) % self.windows.len()], inbox(to(worker)));
            for (offset, number) in (start as u64..).step_by(size_of::<u64>()).zip(numbers) {
                self.endpoint.put(number.as_bytes(), id, offset, SILENT)?;
            }
            self.endpoint.flush()?;
        }
        self.endpoint.barrier()?;
        let mut received = numbers.to_vec();
        for (worker, numbers) in self.own_workers().zip(&mut received) {
            self.window.memory.read(self.window.start + inbox(worker), &mut numbers[..]);
        }
        self.endpoint.barrier()?;
        Ok(received)
    }
}

/// Worker `2 * row + column` has one block of each matrix. The arithmetic wraps.
fn cannon(exchange: &Exchange) -> Result<()> {
    let n = exchange.words.isqrt();
    let element = |matrix: u64, row: usize, column: usize| {
        fastrand::Rng::with_seed(matrix << 60 | (2 * n * row + column) as u64).u64(..)
    };
    let blocks = |matrix| -> Vec<Vec<u64>> {
        let at = |worker: usize, i: usize| {
            element(matrix, worker / 2 * n + i / n, worker % 2 * n + i % n)
        };
        exchange.own_workers().map(|worker| (0..n * n).map(|i| at(worker, i)).collect()).collect()
    };
    // Row `r` of A first moves `r` places along, and column `c` of B moves `c` places up.
    let mut a = exchange.pass(&blocks(0), |worker| worker ^ (worker / 2))?;
    let mut b = exchange.pass(&blocks(1), |worker| worker ^ (worker % 2 * 2))?;
    let mut c = vec![vec![0u64; n * n]; a.len()];
    for _ in 0..2 {
        for ((a, b), c) in a.iter().zip(&b).zip(&mut c) {
            for (at, a) in a.iter().enumerate() {
                let sums = c[at / n * n..][..n].iter_mut().zip(&b[at % n * n..]);
                sums.for_each(|(c, b)| *c = c.wrapping_add(a.wrapping_mul(*b)));
            }
        }
        a = exchange.pass(&a, |worker| worker ^ 1)?;
        b = exchange.pass(&b, |worker| worker ^ 2)?;
    }
    for (worker, c) in exchange.own_workers().zip(c) {
        for i in 0..n {
            let (row, column) = (worker / 2 * n + i, worker % 2 * n + i);
            let terms = (0..2 * n).map(|k| element(0, row, k).wrapping_mul(element(1, k, column)));
            ensure!(c[i * n + i] == terms.fold(0, u64::wrapping_add), "the product is wrong");
        }
    }
    Ok(())
}

fn bitonic(exchange: &Exchange) -> Result<()> {
    let words = exchange.words;
    let mut all: Vec<u64> = (0..(WORKERS * words) as u64).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    let mut keys: Vec<_> =
        exchange.own_workers().map(|w| all[w * words..][..words].to_vec()).collect();
    for (stage, distance) in [(2, 1), (4, 2), (4, 1)] {
        let theirs = exchange.pass(&keys, |worker| worker ^ distance)?;
        for ((worker, keys), theirs) in exchange.own_workers().zip(&mut keys).zip(theirs) {
            keys.extend(theirs);
            keys.sort();
            let keeps_low = (worker & stage == 0) == (worker & distance == 0);
            keys.drain(if keeps_low { words..2 * words } else { 0..words });
        }
    }
    for (worker, keys) in exchange.own_workers().zip(keys) {
        let sorted = (worker * words..(worker + 1) * words).map(|key| key as u64);
        ensure!(keys.into_iter().eq(sorted), "the keys are not sorted");
    }
    Ok(())
}
