//! A trace in figures. Times are measured, in nanoseconds.

use serde::Serialize;
use toroid_rdma::trace::Site;
use toroid_rdma::{Layout, Node};

use super::{BlockSummary, Flow};

/// All that is reported of a trace. Its serialised form is what `toroid trace --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The torus that the job ran on, and its number of ranks.
    #[serde(skip)]
    pub layout: Layout,
    /// That torus, in words.
    pub torus: String,
    /// How many ranks there were.
    pub ranks: u32,
    /// How many hosts.
    pub hosts: u32,
    /// Whether every rank finalized and the file is whole.
    pub complete: bool,
    /// From when the last rank had opened an endpoint until the last call returned.
    pub elapsed_ns: u64,
    /// Over all ranks.
    #[serde(flatten)]
    pub totals: Totals,
    /// Each kind of call at each place, with the longest in all first.
    pub lines: Vec<Line>,
    /// The lengths of the program's transfers, by powers of two.
    pub sizes: Vec<SizeClass>,
    /// In rank order.
    pub by_rank: Vec<RankSummary>,
    /// In order of their names.
    pub blocks: Vec<BlockSummary>,
    /// In order of `from`, then `to`: the program's transfers, its exchanges, and the collectives
    /// that are too long for the cards' collective blocks.
    pub traffic: Vec<Flow>,
    /// What is missing, and why.
    pub warnings: Vec<String>,
    /// Each site, and its place in words.
    #[serde(skip)]
    pub(super) places: Vec<(Site, String)>,
}

/// The transfers here are the program's own: those inside a collective or an exchange are not. MPI's
/// and QMP's are, with their headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub struct Totals {
    /// Every call that was recorded.
    pub events: u64,
    pub puts: u64,
    pub put_bytes: u64,
    pub gets: u64,
    pub get_bytes: u64,
    pub sends: u64,
    pub send_bytes: u64,
    pub atomics: u64,
    /// Each member's call counts.
    pub collectives: u64,
    pub exchanges: u64,
    pub exchange_bytes: u64,
    /// These four are of endpoints that were finalized, and include the library's transfers.
    pub firehose_hits: u64,
    pub firehose_misses: u64,
    pub firehose_moves: u64,
    pub firehose_evictions: u64,
}

/// One kind of call at one place, over all ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Line {
    /// A file and a line, or failing that an address.
    pub source: String,
    /// Such as `put` or `barrier`.
    pub operation: &'static str,
    /// How many.
    pub calls: u64,
    /// What they moved.
    pub bytes: u64,
    /// The least that one did, if they move anything.
    pub min_bytes: Option<u64>,
    /// The most.
    pub max_bytes: Option<u64>,
    /// The time inside them.
    pub time_ns: u64,
    /// That of the longest.
    pub max_ns: u64,
    /// Transfers that could not go at once, for want of a firehose.
    pub firehose_misses: u64,
}

impl Line {
    /// Adds the calls of another.
    #[inline]
    pub(super) fn merge(&mut self, other: &Line) {
        self.calls += other.calls;
        add(&mut self.bytes, other.bytes);
        self.min_bytes = self.min_bytes.into_iter().chain(other.min_bytes).min();
        self.max_bytes = self.max_bytes.max(other.max_bytes);
        add(&mut self.time_ns, other.time_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.firehose_misses += other.firehose_misses;
    }
}

/// The transfers that are longer than those of the class before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SizeClass {
    /// The longest that it could hold.
    pub up_to_bytes: u64,
    /// How many.
    pub transfers: u64,
}

/// Where one rank's time went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RankSummary {
    /// Which.
    pub rank: u32,
    /// Where it ran, if it recorded anything.
    #[serde(skip)]
    pub node: Option<Node>,
    /// Whether it finalized.
    pub finished: bool,
    /// On a core, between calls.
    pub computing_ns: u64,
    /// In calls that start something.
    pub posting_ns: u64,
    /// In calls that wait.
    pub waiting_ns: u64,
    /// The part of that in barriers.
    pub barrier_wait_ns: u64,
    /// The part in polls that found nothing, and that no event followed at once.
    pub idle_ns: u64,
    /// How long before the last member it reached collectives other than broadcasts, in all.
    pub imbalance_ns: u64,
    /// How often it was that last member.
    pub last_arrivals: u64,
    /// As in [`Line`].
    pub firehose_misses: u64,
}

/// A trace may claim any amounts.
#[inline]
pub(super) fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}
