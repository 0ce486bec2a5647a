//! One pass over a trace, in memory that grows with its ranks and sites, and by 16 bytes with each
//! collective.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;
use toroid_rdma::trace::{
    Action, Call, CollectiveKind, Entry, Phase, Pins, Reader, Record, Site, Transfer, TransferKind,
};
use toroid_rdma::{Rank, Result};

use super::blocks::{Blocks, Nest, Progress};
use super::definitions::Definitions;
use super::imbalance::Arrivals;
use super::operation::Operation;
use super::summary::{Line, RankSummary, SizeClass, Summary, Totals, add};
use super::symbols::locate;
use super::traffic::Matrix;

/// The most ranks that a warning names.
const NAMED_RANKS: usize = 8;

#[derive(Clone, Default)]
struct RankState {
    /// Its sites' numbers among all ranks'.
    sites: Vec<u32>,
    nest: Nest<Progress>,
    has_opened: bool,
}

#[derive(Default)]
struct Tally {
    definitions: Vec<Definitions>,
    states: Vec<RankState>,
    ranks: Vec<RankSummary>,
    totals: Totals,
    sites: FxHashMap<Site, u32>,
    lines: FxHashMap<(u32, &'static str), Line>,
    /// By the power of two.
    sizes: Vec<u64>,
    matrix: Matrix,
    arrivals: Arrivals,
    blocks: Blocks,
    start: u64,
    end: u64,
}

impl Summary {
    /// Reads the trace at `path`, and looks up the source lines of its return addresses.
    pub fn of(path: &Path) -> Result<Summary> {
        Summary::read(&mut Reader::open(path)?, true)
    }

    /// The same with no [`lines`](Self::lines), which needs neither the program nor `addr2line`.
    pub fn without_lines(path: &Path) -> Result<Summary> {
        Summary::read(&mut Reader::open(path)?, false)
    }

    /// Reads to the end. Without `locates`, it has no lines.
    pub(crate) fn read(reader: &mut Reader, locates: bool) -> Result<Summary> {
        let ranks = reader.header().layout.ranks();
        let mut tally = Tally {
            definitions: vec![Definitions::default(); ranks.len()],
            states: vec![RankState::default(); ranks.len()],
            ranks: ranks.map(|rank| RankSummary { rank: rank.0, ..Default::default() }).collect(),
            sizes: vec![0; 64],
            ..Tally::default()
        };
        for entry in &mut *reader {
            tally.take(entry?);
        }
        if !locates {
            tally.sites.clear();
            tally.lines.clear();
        }
        Ok(tally.finish(reader))
    }
}

impl Tally {
    #[inline]
    fn take(&mut self, Entry { rank, record }: Entry) {
        let state = &mut self.states[rank.index()];
        match self.definitions[rank.index()].absorb(record) {
            Some(Record::Call(call)) => self.take_call(rank, &call),
            Some(Record::Site(site)) => {
                let fresh = self.sites.len() as u32;
                state.sites.push(*self.sites.entry(site).or_insert(fresh));
            }
            Some(Record::Block(block)) => state.nest.described = block,
            Some(Record::Pins(Pins { hits, misses, moves, evictions })) => {
                add(&mut self.totals.firehose_hits, hits);
                add(&mut self.totals.firehose_misses, misses);
                add(&mut self.totals.firehose_moves, moves);
                add(&mut self.totals.firehose_evictions, evictions);
            }
            _ => {}
        }
    }

    #[inline]
    fn take_call(&mut self, rank: Rank, call: &Call) {
        let (state, own) = (&mut self.states[rank.index()], &mut self.ranks[rank.index()]);
        let definitions = &self.definitions[rank.index()];
        self.totals.events += 1;
        add(&mut own.computing_ns, call.computed);
        self.matrix.count(rank, call.action);
        self.blocks.follow(&mut state.nest, call);
        if !std::mem::replace(&mut state.has_opened, true) {
            self.start = self.start.max(call.end);
        }
        // Closing waits for the launcher.
        if call.action != Action::Close {
            self.end = self.end.max(call.end);
        }
        let Some(Operation { name, bytes, waits }) = Operation::of(call.action, definitions) else {
            return;
        };
        let (took, length) = (call.end - call.begin, bytes.unwrap_or(0));
        add(if waits { &mut own.waiting_ns } else { &mut own.posting_ns }, took);
        let mut firehose_misses = 0;
        match call.action {
            Action::Transfer(transfer) if !transfer.internal => {
                self.totals.count(transfer);
                self.sizes[length.next_power_of_two().ilog2() as usize] += 1;
                firehose_misses = transfer.missed.into();
            }
            Action::Collective(collective) => {
                let kind = collective.kind;
                if matches!(kind, CollectiveKind::Barrier | CollectiveKind::BarrierWait) {
                    add(&mut own.barrier_wait_ns, took);
                }
                if kind != CollectiveKind::BarrierWait {
                    self.totals.collectives += 1;
                }
                // A root that is many broadcasts ahead would have one lead counted as often.
                if !matches!(kind, CollectiveKind::BarrierWait | CollectiveKind::Broadcast) {
                    self.arrivals.note(rank, call, definitions.team(collective));
                }
            }
            Action::Exchange(Phase::Start, _) => {
                self.totals.exchanges += 1;
                add(&mut self.totals.exchange_bytes, length);
            }
            Action::Idle => add(&mut own.idle_ns, took),
            _ => {}
        }
        own.firehose_misses += firehose_misses;
        self.lines.entry((state.sites[call.site as usize], name)).or_default().merge(&Line {
            calls: 1,
            bytes: length,
            min_bytes: bytes,
            max_bytes: bytes,
            time_ns: took,
            max_ns: took,
            firehose_misses,
            ..Line::default()
        });
    }

    fn finish(mut self, reader: &Reader) -> Summary {
        for (own, info) in self.ranks.iter_mut().zip(reader.ranks()) {
            (own.node, own.finished) = (info.node, info.is_finished());
        }
        self.arrivals.settle(&mut self.ranks);
        let mut warnings = losses(reader, &self.ranks);
        let complete = warnings.is_empty();

        let mut sites: Vec<_> = self.sites.into_iter().collect();
        sites.sort_unstable_by_key(|(_, number)| *number);
        let sites: Vec<_> = sites.into_iter().map(|(site, _)| site).collect();
        let places = locate(&sites, &mut warnings);
        let mut merged = BTreeMap::<_, Line>::new();
        for ((site, operation), line) in &self.lines {
            merged.entry((&places[*site as usize], *operation)).or_default().merge(line);
        }
        let named = |((source, operation), line): ((&String, _), _)| Line {
            source: source.clone(),
            operation,
            ..line
        };
        let mut lines: Vec<_> = merged.into_iter().map(named).collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.time_ns));

        let sizes = (0..).zip(self.sizes).filter(|&(_, transfers)| transfers > 0);
        let header = reader.header();
        Summary {
            layout: header.layout,
            torus: header.layout.torus().to_string(),
            ranks: header.layout.size(),
            hosts: header.hosts,
            complete,
            elapsed_ns: self.end.saturating_sub(self.start),
            totals: self.totals,
            lines,
            sizes: sizes
                .map(|(bit, transfers)| SizeClass { up_to_bytes: 1 << bit, transfers })
                .collect(),
            by_rank: self.ranks,
            blocks: self.blocks.finish(),
            traffic: self.matrix.into_flows(&self.definitions),
            warnings,
            places: sites.into_iter().zip(places).collect(),
        }
    }
}

impl Totals {
    fn count(&mut self, Transfer { kind, bytes, .. }: Transfer) {
        let (count, total) = match kind {
            TransferKind::Put => (&mut self.puts, &mut self.put_bytes),
            TransferKind::Get => (&mut self.gets, &mut self.get_bytes),
            TransferKind::Send => (&mut self.sends, &mut self.send_bytes),
            TransferKind::Atomic => (&mut self.atomics, &mut 0),
        };
        *count += 1;
        add(total, bytes);
    }
}

/// In what ways the trace ends early.
fn losses(reader: &Reader, ranks: &[RankSummary]) -> Vec<String> {
    let cut = reader.cut().map(|(path, len)| {
        format!("{} is cut short at byte {len}, and is read up to there", path.display())
    });
    let unfinished: Vec<_> = ranks.iter().filter(|it| !it.finished).map(|it| it.rank).collect();
    let names: Vec<_> = unfinished.iter().take(NAMED_RANKS).map(u32::to_string).collect();
    let ending = "the trace is cut off before";
    let killed = match (names.join(", "), unfinished.len()) {
        (_, 0) => None,
        (name, 1) => Some(format!("{ending} rank {name} finalized")),
        (names, ..=NAMED_RANKS) => Some(format!("{ending} ranks {names} finalized")),
        (names, all) => {
            Some(format!("{ending} ranks {names} and {} more finalized", all - NAMED_RANKS))
        }
    };
    cut.into_iter().chain(killed).collect()
}
