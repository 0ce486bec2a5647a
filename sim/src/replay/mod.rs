//! Runs a traced program again, on a simulated machine.

mod program;
mod regression;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use toroid_rdma::trace::{Action, Block, Call, Reader, Record, Streams};
use toroid_rdma::{Node, Rank, Torus};

use crate::error::ensure;
use crate::trace::{BlockSummary, Nest, RankSummary, Summary, printable};
use crate::{Machine, Nanos, Op, Profile, Result, Workload};
use program::{Names, Program};
pub use regression::{Fit, Model, Size};

/// A trace as a [`Workload`]. It streams the file, and holds one chunk of it for each rank.
pub struct Replay {
    summary: Summary,
    streams: Streams,
    ranks: Vec<RankState>,
    names: Names,
    fits: Vec<Fit>,
    sizes: Vec<Size>,
    /// The simulated time in each block.
    elapsed: BTreeMap<String, Nanos>,
    calls: u64,
}

#[derive(Default)]
struct RankState {
    program: Program,
    /// The next call, which has been looked at. Its computing may have been done.
    ahead: Option<Call>,
    nest: Nest<Entered>,
}

struct Entered {
    at: Nanos,
    /// A model has stood in for its computing.
    is_modelled: bool,
}

/// The mean time from a marked block's beginning to its end.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BlockTime {
    /// The block.
    pub name: String,
    /// Over all ranks.
    pub count: u64,
    /// In the traced run.
    pub measured_ns: f64,
    /// In the replay.
    pub predicted_ns: f64,
}

impl Replay {
    /// Checks the whole trace at `path`, and gets ready to replay it.
    pub fn open(path: &Path) -> Result<Replay> {
        toroid_rdma::trace::check_rereadable(path, "a replay")?;
        let mut reader = Reader::open(path)?;
        let summary = Summary::read(&mut reader, false)?;
        Ok(Replay {
            ranks: summary.by_rank.iter().map(|_| RankState::default()).collect(),
            summary,
            streams: reader.by_rank(),
            names: Names::default(),
            fits: Vec::new(),
            sizes: Vec::new(),
            elapsed: BTreeMap::new(),
            calls: 0,
        })
    }

    /// What was measured in the traced run, but for its source lines.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// A machine of the shape that the job ran on, with each rank where it was.
    pub fn machine(&self, profile: Profile) -> Machine {
        let (_, placement) = self.place(None, None).expect("a job fits its own torus");
        Machine { placement, ..Machine::new(profile, self.summary.layout) }
    }

    /// A torus and each rank's node: in rank order if either number is given, and otherwise as the
    /// job ran. With no `per_node`, the ranks share nodes only as they must.
    pub fn place(&self, torus: Option<Torus>, per_node: Option<u32>) -> Result<(Torus, Vec<Node>)> {
        let Summary { layout, ranks, ref by_rank, .. } = self.summary;
        let is_as_run = torus.is_none_or(|torus| torus == layout.torus()) && per_node.is_none();
        let torus = match (torus, per_node) {
            (None, Some(per_node)) => Torus::balanced(ranks.div_ceil(per_node.max(1)))
                .map_err(toroid_rdma::Error::from)?,
            _ => torus.unwrap_or(layout.torus()),
        };
        let fewest = ranks.div_ceil(torus.node_count());
        let per_node = per_node.unwrap_or(fewest);
        ensure!(
            per_node >= fewest,
            "the trace has {ranks} ranks, too many for {torus} at {per_node} a node"
        );
        let node = |it: &RankSummary| {
            it.node.filter(|_| is_as_run).unwrap_or(Node((it.rank / per_node) as u16))
        };
        Ok((torus, by_rank.iter().map(node).collect()))
    }

    /// Has each block that has a fit take the time that it predicts, at the block's beginning. It is
    /// for the block's recorded parameters, unless `sizes` has others.
    pub fn predict_blocks(&mut self, fits: Vec<Fit>, sizes: Vec<Size>) -> Result<()> {
        for size in &sizes {
            size.predict(&fits)?;
            let is_marked = self.summary.blocks.iter().any(|block| block.name == size.name);
            ensure!(is_marked, "the trace has no block `{}`", size.name);
        }
        let mut is_used = fits.is_empty();
        for block in &self.summary.blocks {
            let Some(fit) = fits.iter().find(|fit| fit.name == block.name) else { continue };
            is_used = true;
            if sizes.iter().all(|size| size.name != block.name) {
                block.samples.iter().try_for_each(|it| fit.predict(&it.parameters).map(drop))?;
            }
        }
        ensure!(is_used, "the trace marks none of the blocks that were fitted");
        (self.fits, self.sizes) = (fits, sizes);
        Ok(())
    }

    /// The time in each block, once the replay has run.
    pub fn blocks(&self) -> Vec<BlockTime> {
        let time = |block: &BlockSummary| BlockTime {
            name: block.name.clone(),
            count: block.count,
            measured_ns: block.elapsed_ns as f64 / block.count as f64,
            predicted_ns: *self.elapsed.get(&block.name).unwrap_or(&0) as f64 / block.count as f64,
        };
        self.summary.blocks.iter().map(time).collect()
    }

    fn next_call(&mut self, rank: Rank) -> Result<Option<Call>> {
        let state = &mut self.ranks[rank.index()];
        while state.ahead.is_none()
            && let Some(record) = self.streams.next(rank)?
        {
            match state.program.definitions.absorb(record) {
                Some(Record::Call(call)) => {
                    (state.ahead, self.calls) = (Some(call), self.calls + 1)
                }
                Some(Record::Block(block)) => state.nest.described = block,
                _ => {}
            }
        }
        Ok(state.ahead.take())
    }

    fn predict(&self, Block { name, parameters }: &Block) -> Option<f64> {
        let fit = self.fits.iter().find(|fit| fit.name == *name)?;
        let size = self.sizes.iter().rfind(|size| size.name == *name);
        fit.model.predict(size.map_or(parameters, |size| &size.parameters))
    }

    /// Takes the computing before a call or, when that is over, the call.
    fn advance(&mut self, rank: Rank, call: Call, now: Nanos) -> Result<()> {
        let state = &mut self.ranks[rank.index()];
        if call.computed > 0 {
            if !state.nest.open.last().is_some_and(|(_, entered)| entered.is_modelled) {
                state.program.compute(call.computed);
            }
            state.ahead = Some(Call { computed: 0, ..call });
            return Ok(());
        }
        state.program.add(&mut self.names, call.endpoint, call.action);
        match call.action {
            Action::Enter => {
                let time = self.predict(&self.ranks[rank.index()].nest.described);
                let state = &mut self.ranks[rank.index()];
                state.nest.enter(Entered { at: now, is_modelled: time.is_some() });
                state.program.compute(time.unwrap_or(0.) as Nanos);
            }
            Action::Leave if let Some((block, entered)) = state.nest.open.pop() => {
                let total = self.elapsed.entry(printable(&block.name)).or_default();
                *total = total.saturating_add(now - entered.at);
            }
            Action::Transfer(_) => self.join_message(rank)?,
            _ => {}
        }
        Ok(())
    }

    /// A message is found when its last put has landed, so that put carries the news.
    fn join_message(&mut self, rank: Rank) -> Result<()> {
        let next = self.next_call(rank)?;
        let RankState { program, ahead, .. } = &mut self.ranks[rank.index()];
        *ahead = next.filter(|next| match next.action {
            Action::Sent(peer) => !program.end_message(&mut self.names, next.endpoint, peer.0),
            _ => true,
        });
        Ok(())
    }
}

impl Workload for Replay {
    fn next(&mut self, rank: u32, now: Nanos) -> Result<Option<Op>> {
        while let Some(state) = self.ranks.get_mut(rank as usize) {
            if let Some(op) = state.program.ops.pop_front() {
                return Ok(Some(op));
            }
            let Some(call) = self.next_call(Rank(rank))? else { break };
            self.advance(Rank(rank), call, now)?;
        }
        Ok(None)
    }

    fn progress(&self) -> Option<f64> {
        Some((self.calls as f64 / self.summary.totals.events.max(1) as f64).min(1.))
    }
}
