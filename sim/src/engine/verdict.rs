//! The figures at the end of a run, how it ended, and what held it back.

use toroid_card::{Node, Port};
use toroid_firmware_model::router::WaitCycle;

use super::Engine;
use crate::prediction::{LinkUse, node_name};
use crate::{Nanos, Outcome, Prediction};

/// A part that is busy for less than this share of the time is not what limits a program.
const BUSY: f64 = 0.5;

/// A saturated network whose busiest part is below this share is limited by its buffers.
const FULL: f64 = 0.85;

impl Engine<'_> {
    pub(super) fn verdict(mut self) -> Prediction {
        let (torus, tally) = (self.machine.torus, &self.tally);
        let last_frame =
            self.sites.iter().flat_map(|site| site.links).map(|link| link.free_at).max();
        let end = tally.end.max(last_frame.unwrap_or(0));
        let measured =
            if self.sources.is_some() { tally.window.end - tally.window.start } else { end };
        let links: Vec<_> =
            torus.nodes().map(|node| Port::ALL.map(|it| self.link_use(node, it))).collect();
        let mean = |sum: f64, count: u64| sum / count.max(1) as f64;
        let mut prediction = Prediction {
            outcome: Outcome::Converged,
            bottleneck: String::new(),
            simulated_ns: end,
            delivered_packets: tally.packets,
            delivered_bytes: tally.bytes,
            packet_hops: tally.hops,
            mean_hops: mean(tally.hops as f64, tally.packets),
            mean_latency_ns: mean(tally.latency_sum as f64, tally.latencies.len()),
            median_latency_ns: tally.latency_at(0.5),
            p99_latency_ns: tally.latency_at(0.99),
            accepted_load: mean(tally.accepted as f64, measured) / f64::from(torus.node_count()),
            control_packets: tally.control_packets,
            unreachable_packets: self.damage.as_ref().map_or(0, |damage| damage.unreachable),
            retries: links.iter().flatten().map(|link| link.retries).sum(),
            mean_link_use: 0.,
            peak_link_use: 0.,
            torus,
            links,
            ranks: self.ranks.iter().map(|rank| rank.time).collect(),
            latencies: tally.latencies.clone(),
            timeline: std::mem::take(&mut self.tally.timeline),
        };
        prediction.timeline.retain(|(time, _)| *time <= end);
        let uses: Vec<_> =
            prediction.cabled_links().map(|(.., it)| prediction.share(it.busy_ns)).collect();
        prediction.mean_link_use =
            mean(uses.iter().fold(0., |sum, it| sum + it), uses.len() as u64);
        prediction.peak_link_use = uses.into_iter().fold(0., f64::max);
        (prediction.outcome, prediction.bottleneck) = match self.deadlock() {
            Some(cause) => (Outcome::Deadlocked, cause),
            None => self.limit(&prediction),
        };
        prediction
    }

    fn link_use(&self, node: Node, port: Port) -> LinkUse {
        let site = &self.sites[usize::from(node.0)];
        let link = site.links[port.index()];
        LinkUse {
            packets: link.packets.into(),
            bytes: link.bytes,
            stalls: site.switch.stalls(port),
            retries: self.damage.as_ref().map_or(0, |damage| damage.retries(node, port)),
            busy_ns: link.busy,
        }
    }

    fn cut(&self) -> Option<String> {
        let (from, to) = self.damage.as_ref()?.cut?;
        let [from, to] = [from, to].map(|node| node_name(self.machine.torus, node));
        Some(format!("failed links leave no way from node {from} to node {to}"))
    }

    /// What still waits, now that nothing more will happen.
    fn deadlock(&self) -> Option<String> {
        if self.sites.iter().any(|site| !site.switch.is_empty()) {
            let switch_at = |node: Node| &self.sites[usize::from(node.0)].switch;
            let cycle = WaitCycle::find(self.machine.torus, switch_at);
            return Some(cycle.expect("only a cycle keeps a packet in a switch").to_string());
        }
        let mut stuck = self.ranks.iter().enumerate().filter_map(|(at, it)| Some((at, it.wait?)));
        let waiting = stuck.next().map(|(rank, wait)| match stuck.count() {
            0 => format!("rank {rank} waits for {wait}"),
            1 => format!("rank {rank} waits for {wait}, and another rank waits too"),
            others => format!("rank {rank} waits for {wait}, and {others} other ranks wait too"),
        });
        match self.cut().filter(|_| self.sources.is_none()) {
            Some(cut) => Some(waiting.map_or(cut.clone(), |waiting| format!("{cut}: {waiting}"))),
            None => waiting,
        }
    }

    /// Whether clearly fewer packets arrived than were due, or any one source fell far behind.
    fn is_saturated(&self) -> bool {
        let Some(sources) = &self.sources else { return false };
        let window = &self.tally.window;
        let length = (window.end - window.start) as f64;
        let due = length / sources.gap * self.sites.len() as f64;
        let shortfall = due - self.tally.disposed as f64;
        shortfall > (0.01 * due).max(4. * due.sqrt())
            || window.end as f64 - sources.first_unsent() > 0.1 * length
    }

    /// The part that was in use for longest, and for how long.
    fn busiest(&self, prediction: &Prediction) -> (Nanos, String) {
        let torus = self.machine.torus;
        let name = |node| node_name(torus, node);
        let cards = || torus.nodes().map(|node| (node, &self.sites[usize::from(node.0)].card));
        let links =
            prediction.cabled_links().map(|(node, port, link)| (link.busy_ns, (node, port)));
        let cores = prediction.ranks.iter().map(|it| it.finished_ns - it.waiting_ns).zip(0u32..);
        let parts = [
            first_most(links)
                .map(|(time, (node, port))| (time, format!("link {}:{port}", name(node)))),
            first_most(cards().map(|(node, card)| (card.reading, node)))
                .map(|(time, node)| (time, format!("PCIe from the host of node {}", name(node)))),
            first_most(cards().map(|(node, card)| (card.writing, node)))
                .map(|(time, node)| (time, format!("PCIe to the host of node {}", name(node)))),
            first_most(cores).map(|(time, rank)| (time, format!("the core of rank {rank}"))),
        ];
        first_most(parts.into_iter().flatten()).expect("a torus has a card")
    }

    fn limit(&self, prediction: &Prediction) -> (Outcome, String) {
        let (time, part) = self.busiest(prediction);
        let (share, is_saturated) = (prediction.share(time), self.is_saturated());
        let busiest = format!("{part}, busy {:.0}% of the time", 100. * share);
        let words = match self.sources {
            Some(_) if is_saturated && share < FULL => {
                format!(
                    "full buffers, which hold up the packets behind them; the busiest part is {busiest}"
                )
            }
            Some(_) if !is_saturated => format!("none at this load; the busiest part is {busiest}"),
            None if share < BUSY => format!("latency and queues; the busiest part is {busiest}"),
            _ => busiest,
        };
        let outcome = if is_saturated { Outcome::Saturated } else { Outcome::Converged };
        (outcome, self.cut().map_or(words.clone(), |cut| format!("{words}; {cut}")))
    }
}

/// The first of those with the longest time.
fn first_most<T>(parts: impl Iterator<Item = (Nanos, T)>) -> Option<(Nanos, T)> {
    parts.min_by_key(|(time, _)| std::cmp::Reverse(*time))
}
