//! What the ranks do: for each, a stream of operations that the simulator pulls as it needs them.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use toroid_rdma::Layout;
use toroid_rdma::schedule::{self, BLOCK_BYTES, Grid, Schedule};

use crate::{Nanos, Result};

/// Pairs a wait with what it waits for. Notices with one tag from one rank are counted, and each
/// wait takes one, so a single tag will do for transfers that are awaited in order.
pub type Tag = u64;

/// The programs of all ranks.
pub trait Workload {
    /// What `rank` does next, having finished its last operation at `now`. After `None` it is not
    /// asked again. An error ends the simulation.
    fn next(&mut self, rank: u32, now: Nanos) -> Result<Option<Op>>;

    /// The share of all operations that have been handed out, if it is known.
    fn progress(&self) -> Option<f64> {
        None
    }
}

/// An iterator for each rank.
impl<I: Iterator<Item = Op>> Workload for Vec<I> {
    fn next(&mut self, rank: u32, _now: Nanos) -> Result<Option<Op>> {
        Ok(self.get_mut(rank as usize).and_then(Iterator::next))
    }
}

/// One thing that a rank does. Transfers cost it the profile's `host.post` and do not block; each
/// wait costs `host.poll`.
#[derive(Clone, Debug)]
pub enum Op {
    /// Keeps its core busy. Noise makes it longer.
    Compute(Nanos),
    /// A put, or a send that finds a buffer.
    Put {
        /// The target.
        to: u32,
        /// Any number.
        bytes: u64,
        /// Tells the target once the bytes are there.
        arrival: Option<Tag>,
        /// Tells this rank of that, which takes an answer across the network.
        completion: Option<Tag>,
    },
    /// A put of a halo exchange. The rank goes on, and posts it once an arrival has come from its
    /// target, between two operations or while it waits.
    GatedPut {
        /// The target.
        to: u32,
        /// Any number.
        bytes: u64,
        /// The tag of that arrival.
        gate: Tag,
        /// That of its own arrival, and of its completion.
        tag: Tag,
    },
    /// A get, or an atomic operation that fetches.
    Get {
        /// The target.
        from: u32,
        /// Any number.
        bytes: u64,
        /// Tells the target once the bytes have been read.
        arrival: Option<Tag>,
        /// Tells this rank once they are here.
        completion: Option<Tag>,
    },
    /// Waits for the `arrival` of another rank's transfer.
    AwaitArrival {
        /// The rank that started it.
        from: u32,
        /// Its tag.
        tag: Tag,
    },
    /// Waits for the `completion` of one of its own.
    AwaitCompletion {
        /// The target.
        peer: u32,
        /// Its tag.
        tag: Tag,
    },
    /// Waits until its transfers with one rank, or with all, have finished.
    Flush(Option<u32>),
    /// Does its part in a collective, as the library would.
    Collective(Rc<Team>, Collective),
}

/// A collective call. Roots are members, and lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Collective {
    Barrier,
    /// The first half of a barrier, which does not wait.
    BarrierNotify,
    /// The second half.
    BarrierWait,
    Broadcast {
        bytes: u64,
        root: u32,
    },
    /// Of `count` numbers of `width` bytes. With no root it is an allreduce.
    Reduce {
        count: u64,
        width: u64,
        root: Option<u32>,
    },
    Allgather {
        each: u64,
    },
    AllToAll {
        each: u64,
    },
}

impl Collective {
    /// The library's puts and waits for `member`, unless the cards' collective blocks do all of it.
    pub(crate) fn schedule(self, grid: &Grid, member: u32) -> Option<Schedule> {
        let (size, is_long) = (grid.size(), |in_block| in_block > BLOCK_BYTES as u64);
        Some(match self {
            Collective::Broadcast { bytes, root } if is_long(bytes) => {
                schedule::broadcast(grid, member, bytes, root)
            }
            Collective::Reduce { count, width, root } if is_long(count * width) => match root {
                Some(root) => schedule::reduce(grid, member, count, width, root),
                None => schedule::allreduce(grid, member, count, width),
            },
            Collective::Allgather { each } if is_long(each * u64::from(size)) => {
                schedule::allgather(grid, member, each)
            }
            Collective::AllToAll { each } if is_long(schedule::all_to_all_in_block(size, each)) => {
                schedule::all_to_all(grid, member, each)
            }
            _ => return None,
        })
    }
}

/// Ranks that make collective calls together.
#[derive(Debug)]
pub struct Team {
    pub(crate) id: u64,
    pub(crate) grid: Grid,
    pub(crate) last_rank: u32,
    /// Each member's rank, and the reverse. `None` for the whole job in rank order.
    ranks: Option<(Vec<u32>, FxHashMap<u32, u32>)>,
}

impl Team {
    /// All ranks of a job that has this layout, wherever they are placed. Its id is 0.
    pub fn world(layout: Layout) -> Rc<Team> {
        Rc::new(Team { id: 0, grid: layout.into(), last_rank: layout.size() - 1, ranks: None })
    }

    /// A team that a split has made of these ranks, in order. `id` tells it from all others.
    pub fn of(id: u64, ranks: Vec<u32>) -> Rc<Team> {
        let grid = Grid::factored(ranks.len() as u32);
        Team::in_grid(id, ranks, grid)
    }

    /// The same in a given grid, which has as many members.
    pub(crate) fn in_grid(id: u64, ranks: Vec<u32>, grid: Grid) -> Rc<Team> {
        let members = ranks.iter().copied().zip(0..);
        let (members, last_rank) = (members.collect(), ranks.iter().copied().max().unwrap_or(0));
        Rc::new(Team { id, grid, last_rank, ranks: Some((ranks, members)) })
    }

    /// How many members it has.
    pub fn size(&self) -> u32 {
        self.grid.size()
    }

    pub(crate) fn rank(&self, member: u32) -> u32 {
        self.ranks.as_ref().map_or(member, |(ranks, _)| ranks[member as usize])
    }

    pub(crate) fn member(&self, rank: u32) -> Option<u32> {
        match &self.ranks {
            Some((_, members)) => members.get(&rank).copied(),
            None => (rank < self.size()).then_some(rank),
        }
    }
}
