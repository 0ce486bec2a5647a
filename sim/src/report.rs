//! A prediction in words, and as a page.

use toroid_card::Port;

use crate::page::{HeatMap, Page};
use crate::plot::{Chart, Scale};
use crate::prediction::node_name;
use crate::units::show_time;
use crate::{Machine, Prediction};

/// A page shows at most this many nodes: as many planes of a larger torus as that allows.
const MAX_NODES_SHOWN: u32 = 4096;
const MAX_PLANES_SHOWN: u32 = 16;
const BUSIEST_LINKS: usize = 10;
const LATENCY_BINS: u64 = 60;

/// A share as a percentage.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100. * share)
}

impl Machine {
    /// Its shape and what disturbs it, in one line.
    pub fn conditions(&self) -> String {
        let (ranks, torus, seed) = (self.placement.len(), self.torus, self.seed);
        let plural = if ranks == 1 { "" } else { "s" };
        let mut words = format!("{ranks} rank{plural} on {torus}, seed {seed}");
        words.extend(self.faults.iter().map(|fault| format!(", fault {fault}")));
        words.extend(self.noise.iter().map(|noise| format!(", noise: {}", noise.summary())));
        words + if self.avoids_deadlock { "" } else { ", no deadlock avoidance" }
    }
}

impl Prediction {
    /// The main figures, each after its name.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let [mean, median, tail] =
            [self.mean_latency_ns, self.median_latency_ns as f64, self.p99_latency_ns as f64]
                .map(show_time);
        let latency = match self.latencies.len() {
            0 => "no message was measured".into(),
            _ => format!("mean {mean}, median {median}, 99th percentile {tail}"),
        };
        let [average, peak] = [self.mean_link_use, self.peak_link_use].map(percent);
        let mut facts = vec![
            ("Outcome", self.outcome.to_string()),
            ("Bottleneck", self.bottleneck.clone()),
            ("Simulated time", show_time(self.simulated_ns as f64)),
            (
                "Packets",
                format!("{}, of {:.3} hops on average", self.delivered_packets, self.mean_hops),
            ),
            ("Latency", latency),
            ("Accepted load", format!("{:.4}", self.accepted_load)),
            ("Link use", format!("mean {average}, busiest {peak}")),
        ];
        let rare = [("Retries", self.retries), ("Unreachable packets", self.unreachable_packets)];
        facts.extend(
            rare.into_iter().filter(|it| it.1 > 0).map(|(name, it)| (name, it.to_string())),
        );
        facts
    }

    /// Link use over time, and the distribution of the latencies.
    pub fn charts(&self) -> [Chart; 2] {
        let (unit, size) = time_unit(self.simulated_ns);
        let (x, y) =
            ((Scale::Linear, &*format!("Time ({unit})")), (Scale::Linear, "Links in use (%)"));
        let mut over_time = Chart::new("Link use over time", x, y);
        for port in self.ports() {
            // A frame counts when it starts, so an interval shorter than one passes its excess on.
            let (mut shown, links) = (0., f64::from(self.torus.node_count()));
            let points = self.timeline.windows(2).map(|two| {
                let [(start, _), (end, busy)] = [two[0], two[1]];
                let room = (end - start) as f64 * links;
                let used = (busy[port.index()] as f64 - shown).min(room);
                shown += used;
                ((start + end) as f64 / 2. / size, 100. * used / room)
            });
            over_time = over_time.curve(&port.to_string(), points);
        }

        let (unit, size) = time_unit(self.latencies.max());
        let (x, y) =
            ((Scale::Linear, &*format!("Latency ({unit})")), (Scale::Linear, "Messages (%)"));
        let (step, mut bins) =
            (self.latencies.max() / LATENCY_BINS + 1, [0; LATENCY_BINS as usize]);
        for values in self.latencies.iter_recorded() {
            bins[(values.value_iterated_to() / step) as usize] += values.count_at_value();
        }
        let bars = (0..).zip(bins).flat_map(|(bin, count): (u64, u64)| {
            let share = 100. * count as f64 / self.latencies.len().max(1) as f64;
            [(bin, 0.), (bin, share), (bin + 1, share), (bin + 1, 0.)]
        });
        let bars = bars.map(|(edge, share)| ((edge * step) as f64 / size, share));
        [over_time, Chart::new("Latency distribution", x, y).curve("", bars)]
    }

    fn ports(&self) -> impl Iterator<Item = Port> {
        Port::ALL.into_iter().filter(|port| self.torus.dims()[port.axis()] > 1)
    }

    /// Adds its charts, its links and the profile of `machine` to a page.
    pub fn illustrate(&self, machine: &Machine, page: &mut Page) {
        page.charts(&self.charts());
        self.map_links(page);
        let mut links: Vec<_> = self.cabled_links().collect();
        links.sort_by_key(|(.., link)| std::cmp::Reverse(link.busy_ns));
        let rows = links.into_iter().take(BUSIEST_LINKS).map(|(node, port, link)| {
            let name = format!("link {}:{port}", node_name(self.torus, node));
            let counts =
                [link.packets, link.bytes, link.stalls, link.retries].map(|it| it.to_string());
            [&[name, percent(self.share(link.busy_ns))], &counts[..]].concat()
        });
        page.heading("The busiest links")
            .table(&["Link", "In use", "Packets", "Bytes", "Stalls", "Retries"], rows);
        page.heading("The profile").table(&["Key", "Value", "Basis"], machine.profile.settings());
    }

    fn map_links(&self, page: &mut Page) {
        let [width, height, depth] = self.torus.dims();
        let node = |x: usize, y: usize, z: u32| {
            self.torus.node_at([x as u32, y as u32, z]).expect("it is inside")
        };
        let nodes_of = |z| {
            (0..height as usize).flat_map(move |y| (0..width as usize).map(move |x| node(x, y, z)))
        };
        let mut planes: Vec<_> = (0..depth).collect();
        let peak = |z: &u32| {
            nodes_of(*z).flat_map(|at| Port::ALL.map(|port| self.link(at, port).busy_ns)).max()
        };
        planes.sort_by_cached_key(|z| std::cmp::Reverse(peak(z)));
        planes.truncate((MAX_NODES_SHOWN / (width * height)).clamp(1, MAX_PLANES_SHOWN) as usize);
        planes.sort_unstable();
        page.heading("Link use on the torus").paragraph(&format!(
            "A row for each direction, and a square for {}. x runs across and y down. Point at a link for its figures.",
            match planes.len() {
                count if count == depth as usize => "each plane".into(),
                count => format!("each of the {count} planes with the busiest links"),
            }
        ));
        page.legend("Share of the time in use", &percent(self.peak_link_use));
        for port in self.ports() {
            let in_use = |at| self.share(self.link(at, port).busy_ns);
            let map = |&z: &u32| HeatMap {
                caption: format!("{port}, z = {z}"),
                width: width as usize,
                values: nodes_of(z).map(in_use).collect(),
            };
            let pixels = (1140 / planes.len() - 10).clamp(48, 200);
            let maps: Vec<_> = planes.iter().map(map).collect();
            page.heat_maps(&maps, self.peak_link_use, pixels, |plane, x, y| {
                let at = node(x, y, planes[plane]);
                format!("{}:{port} {}", node_name(self.torus, at), percent(in_use(at)))
            });
        }
    }
}

fn time_unit(longest: u64) -> (&'static str, f64) {
    let units = [("s", 1e9), ("ms", 1e6)];
    units.into_iter().find(|(_, size)| longest as f64 >= 2. * size).unwrap_or(("us", 1e3))
}
