//! The built-in patterns, and sweeps of them over load or size.

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use toroid_rdma::Layout;
use toroid_sim::plot::{Chart, Scale};
use toroid_sim::profile::Fabric;
use toroid_sim::program::{Exchange, Program};
use toroid_sim::report::percent;
use toroid_sim::traffic::{Destinations, Traffic};
use toroid_sim::units::{TIME, show_time};
use toroid_sim::{Machine, Nanos, Outcome, Prediction};

use super::loads::Loads;
use super::meter::Meter;
use super::study::{Figure, Run, Study};
use crate::bench::sizes::Sizes;

const DEFAULT_LOAD: f64 = 0.2;

#[derive(Clone, Copy, ValueEnum)]
pub enum Pattern {
    /// Packets at --load to any node, the sender included
    Uniform,
    /// Packets at --load to the node ceil(k/2) - 1 further in each dimension
    Tornado,
    /// Packets at --load to the node one further in each dimension
    #[value(alias = "neighbour")]
    Neighbor,
    /// Packets at --load from x to k - 1 - x in each dimension
    Bitcomp,
    /// Packets at --load to node 0,0,0
    Hotspot,
    /// Puts of --bytes back and forth between two neighbours. The latency is one way
    Pingpong,
    /// A stream of puts of --bytes to a neighbour
    Bandwidth,
    /// Six faces of --bytes from every rank to its neighbours
    Halo,
    /// The library's allreduce of --bytes of doubles
    Allreduce,
    /// The library's all-to-all of --bytes a pair, beside pairwise exchange
    Alltoall,
}

impl Pattern {
    pub fn has_ranks(self) -> bool {
        use Pattern::*;
        !matches!(self, Uniform | Tornado | Neighbor | Bitcomp | Hotspot)
    }
}

#[derive(clap::Args)]
#[group(id = "patterns")]
pub struct Args {
    /// What the nodes do
    #[arg(long, value_enum, ignore_case = true)]
    pub pattern: Option<Pattern>,
    /// What each node offers, in units of one link's rate: a number, a list such as 0.1,0.3, or
    /// FIRST:LAST:STEP [default: 0.2]
    #[arg(long, value_name = "LIST", allow_negative_numbers = true)]
    load: Option<Loads>,
    /// About how many packets to measure at each load [default: 500000]
    #[arg(long, value_name = "N")]
    packets: Option<u64>,
    /// The length of a packet, message, face, vector or block: a size, a list such as 8,4K,1M, or a
    /// doubling range such as 8:1M [default: 8 for pingpong and allreduce, 1M for bandwidth, or 4K]
    #[arg(long, value_name = "LIST")]
    bytes: Option<Sizes>,
    /// How often to repeat the exchange [default: 1 for alltoall, or 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// How long each rank computes in each iteration, such as 500us
    #[arg(long, value_name = "TIME", value_parser = |text: &str| TIME.parse(text))]
    compute: Option<f64>,
}

impl Args {
    pub fn study(&self, pattern: Pattern, machine: Machine, layout: Layout) -> Result<Study> {
        let name =
            pattern.to_possible_value().context("the pattern has no name")?.get_name().to_owned();
        let offer = |destinations| self.offer(&name, destinations, &machine);
        let repeat =
            |exchange, bytes| self.repeat(&name, Program::new(exchange, bytes), &machine, layout);
        let (mut runs, charts) = match pattern {
            Pattern::Uniform => offer(Destinations::Uniform),
            Pattern::Tornado => offer(Destinations::Tornado),
            Pattern::Neighbor => offer(Destinations::Neighbor),
            Pattern::Bitcomp => offer(Destinations::Bitcomp),
            Pattern::Hotspot => offer(Destinations::Hotspot),
            Pattern::Pingpong => repeat(Exchange::PingPong, 8),
            Pattern::Bandwidth => repeat(Exchange::Bandwidth, 1 << 20),
            Pattern::Halo => repeat(Exchange::Halo, 4096),
            Pattern::Allreduce => repeat(Exchange::Allreduce, 8),
            Pattern::Alltoall => repeat(Exchange::AllToAll, 4096),
        }?;
        runs.iter_mut().for_each(|run| run.figures.push(Figure::hidden("pattern", &*name)));
        Ok(Study { title: name, machine, runs, charts })
    }

    fn sizes_or(&self, default: u64) -> Vec<u64> {
        self.bytes
            .as_ref()
            .map_or(vec![default], |sizes| sizes.0.iter().map(|&it| it as u64).collect())
    }

    fn offer(
        &self,
        name: &str,
        destinations: Destinations,
        machine: &Machine,
    ) -> Result<(Vec<Run>, Vec<Chart>)> {
        let is_loop = self.iterations.is_some() || self.compute.is_some();
        ensure!(!is_loop, "{name} takes --load and --packets, not --iterations or --compute");
        let usual = Traffic::new(destinations, DEFAULT_LOAD);
        let usual = Traffic { packets: self.packets.unwrap_or(usual.packets), ..usual };
        let loads = self.load.clone().map_or(vec![usual.load], |loads| loads.0);
        let sizes = self.sizes_or(usual.bytes);
        ensure!(
            loads.len() == 1 || sizes.len() == 1,
            "sweep over --load or over --bytes, not both"
        );
        let all = loads
            .iter()
            .flat_map(|&load| sizes.iter().map(move |&bytes| Traffic { load, bytes, ..usual }));
        all.clone().try_for_each(|traffic| traffic.check(machine))?;

        let bound = destinations.channel_bound(machine.torus);
        let (mut meter, mut runs) = (Meter::new(all.clone().count()), Vec::new());
        for traffic in all {
            let figures = vec![
                Figure::new("offered_load", traffic.load, "Offered load", traffic.load.to_string()),
                Figure::new("bytes", traffic.bytes, "Bytes", traffic.bytes.to_string()),
                Figure::new(
                    "channel_bound",
                    bound,
                    "Channel-load bound",
                    bound.map_or("none".into(), |it| format!("{it:.4}")),
                ),
            ];
            runs.push(Run { figures, prediction: machine.offer(&traffic, &mut meter.next_run())? });
        }
        let (key, x) = match sizes.len() {
            1 => ("offered_load", (Scale::Linear, "Offered load (link rates a node)")),
            _ => ("bytes", (Scale::Binary, "Payload (bytes)")),
        };
        let charts = vec![
            Chart::new("Throughput", x, (Scale::Linear, "Accepted load"))
                .curve("Accepted", curve(&runs, key, |run| Some(run.prediction.accepted_load)))
                .curve("Channel-load bound", curve(&runs, key, |_| bound)),
            Chart::new("Latency", x, (Scale::Decimal, "Latency (us)"))
                .curve("Mean", curve(&runs, key, |run| Some(run.prediction.mean_latency_ns / 1e3)))
                .curve(
                    "99th percentile",
                    curve(&runs, key, |run| Some(run.prediction.p99_latency_ns as f64 / 1e3)),
                ),
        ];
        Ok((runs, charts))
    }

    fn repeat(
        &self,
        name: &str,
        usual: Program,
        machine: &Machine,
        layout: Layout,
    ) -> Result<(Vec<Run>, Vec<Chart>)> {
        let is_offer = self.load.is_some() || self.packets.is_some();
        ensure!(!is_offer, "{name} takes --bytes and --iterations, not --load or --packets");
        let has_rival = usual.exchange == Exchange::AllToAll;
        let iterations = self.iterations.unwrap_or(if has_rival { 1 } else { 10 });
        let usual =
            Program { iterations, compute: self.compute.unwrap_or(0.).round() as Nanos, ..usual };
        let all: Vec<_> = self
            .sizes_or(usual.bytes)
            .into_iter()
            .map(|bytes| Program { bytes, ..usual })
            .collect();
        all.iter().try_for_each(|program| program.on(layout).map(drop))?;

        let (mut meter, mut runs) =
            (Meter::new(all.len() * (1 + usize::from(has_rival))), Vec::new());
        let mut run =
            |program: Program| machine.run(&mut program.on(layout)?, &mut meter.next_run());
        for program in all {
            let prediction = run(program)?;
            let rival = has_rival
                .then(|| run(Program { exchange: Exchange::Pairwise, ..program }))
                .transpose()?;
            runs.push(Run {
                figures: loop_figures(program, &prediction, rival, machine, layout),
                prediction,
            });
        }
        let x = (Scale::Binary, "Size (bytes)");
        let line =
            |key, unit: f64| curve(&runs, "bytes", move |run| Some(number(run, key)? / unit));
        let times = Chart::new("Time", x, (Scale::Decimal, "Time (us)"));
        let times = match usual.exchange {
            Exchange::PingPong => times.curve("One way", line("iteration_ns", 2e3)),
            Exchange::AllToAll => times
                .curve("The library", line("iteration_ns", 1e3))
                .curve("Pairwise exchange", line("pairwise_ns", 1e3))
                .curve("Bisection bound", line("bisection_bound_ns", 1e3)),
            _ => times.curve("An iteration", line("iteration_ns", 1e3)),
        };
        let rates = Chart::new("Bandwidth", x, (Scale::Linear, "GB/s from each sender"))
            .curve("", line("gb_per_s", 1.));
        Ok((runs, vec![times, rates]))
    }
}

fn loop_figures(
    program: Program,
    prediction: &Prediction,
    rival: Option<Prediction>,
    machine: &Machine,
    layout: Layout,
) -> Vec<Figure> {
    let Program { exchange, bytes, iterations, .. } = program;
    // A loop that never ends has no time.
    let each = |it: &Prediction| {
        (it.outcome == Outcome::Converged).then(|| it.simulated_ns as f64 / iterations as f64)
    };
    let figure = |key, name, value: Option<f64>, show: fn(f64) -> String| {
        Figure::new(key, value, name, value.map_or("none".into(), show))
    };
    let time = each(prediction);
    let senders = if matches!(exchange, Exchange::PingPong | Exchange::Bandwidth) {
        1
    } else {
        layout.size()
    };
    let sent = prediction.delivered_bytes as f64 / iterations as f64 / f64::from(senders);
    let mut figures = vec![
        Figure::new("bytes", bytes, "Bytes", bytes.to_string()),
        Figure::new("iterations", iterations, "Iterations", iterations.to_string()),
        figure("iteration_ns", "An iteration", time, show_time),
        figure("gb_per_s", "GB/s a sender", time.map(|time| sent / time), |rate| {
            format!("{rate:.3}")
        }),
    ];
    if let Some(rival) = rival {
        let bound = (machine.profile.fabric == Fabric::Card)
            .then(|| program.bisection_bound(&machine.profile, layout));
        figures.extend([
            figure("bisection_bound_ns", "Bisection bound", bound, show_time),
            figure(
                "share_of_bound",
                "Share of bound",
                bound.zip(time).map(|(bound, time)| bound / time),
                percent,
            ),
            figure("pairwise_ns", "Pairwise exchange", each(&rival), show_time),
        ]);
    }
    figures
}

fn number(run: &Run, key: &str) -> Option<f64> {
    run.figures.iter().find(|figure| figure.key == key)?.value.as_f64()
}

/// `y` against the figure `key`.
fn curve(runs: &[Run], key: &str, y: impl Fn(&Run) -> Option<f64>) -> Vec<(f64, f64)> {
    runs.iter().filter_map(|run| number(run, key).zip(y(run))).collect()
}
