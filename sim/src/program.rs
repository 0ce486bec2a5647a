//! Small programs that repeat one exchange.

use std::rc::Rc;

use toroid_card::host::MAX_PAYLOAD;
use toroid_rdma::{Axis, Layout, Port, Rank};

use crate::error::ensure;
use crate::profile::{carried, packets};
use crate::{Collective, Nanos, Op, Profile, Result, Team, Workload};

/// Some hours of simulating.
const MAX_PACKETS: f64 = 2e10;

/// Each rank holds its schedule, which has steps for every other.
const MAX_ALL_TO_ALL_RANKS: u32 = 4096;

/// Refuses a simulation that would never end.
pub(crate) fn check_packets(all: f64) -> Result<()> {
    ensure!(
        all <= MAX_PACKETS,
        "that is {all:.1e} packets, and a simulation takes at most {MAX_PACKETS:e}"
    );
    Ok(())
}

/// What one iteration does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Rank 0 puts to its neighbour, which puts back.
    PingPong,
    /// Rank 0 puts to its neighbour, and does not wait.
    Bandwidth,
    /// Each rank puts a face to its six neighbours, and waits for both sets of events.
    Halo,
    /// The library's allreduce, of doubles.
    Allreduce,
    /// The library's all-to-all.
    AllToAll,
    /// The textbook all-to-all: in step `s`, put to the rank `s` ahead and wait for the one `s` behind.
    Pairwise,
}

/// A loop of computing and one exchange.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// What it does.
    pub exchange: Exchange,
    /// The length of a message, a face, a vector, or the block for one pair.
    pub bytes: u64,
    /// How often.
    pub iterations: u64,
    /// The computing in each iteration. It overlaps a halo exchange, and comes before the others.
    pub compute: Nanos,
}

impl Program {
    /// One iteration, with no computing.
    pub fn new(exchange: Exchange, bytes: u64) -> Program {
        Program { exchange, bytes, iterations: 1, compute: 0 }
    }

    /// The program on ranks whose neighbours are those of `layout`.
    pub fn on(self, layout: Layout) -> Result<impl Workload> {
        let size = layout.size();
        let (ranks, messages) = match self.exchange {
            Exchange::PingPong | Exchange::Bandwidth => (size.min(2), 1),
            Exchange::Halo => (size, 6),
            Exchange::Allreduce => (size, 2),
            Exchange::AllToAll | Exchange::Pairwise => {
                ensure!(
                    size <= MAX_ALL_TO_ALL_RANKS,
                    "an all-to-all is simulated on at most {MAX_ALL_TO_ALL_RANKS} ranks, not {size}"
                );
                (size, size)
            }
        };
        let all = [ranks.into(), messages.into(), packets(self.bytes), self.iterations];
        check_packets(all.map(|factor| factor as f64).iter().product())?;
        let neighbors =
            Axis::ALL.map(|axis| layout.neighbor(Rank(0), axis, 1).map_or(0, |it| it.0));
        let partner = neighbors.into_iter().find(|&rank| rank != 0).unwrap_or(1);
        let is_pair = matches!(self.exchange, Exchange::PingPong | Exchange::Bandwidth);
        ensure!(!is_pair || size > 1, "it takes two ranks, and the torus has one");
        let length = match self.exchange {
            Exchange::PingPong => 3,
            Exchange::Bandwidth | Exchange::Allreduce | Exchange::AllToAll => 2,
            Exchange::Halo => 19,
            Exchange::Pairwise => 2 * u64::from(size) - 1,
        };
        Ok(Running {
            program: self,
            layout,
            world: Team::world(layout),
            pair: is_pair.then_some([0, partner]),
            length,
            positions: vec![0; size as usize],
            taken: 0,
            total: f64::from(ranks) * length as f64 * self.iterations as f64,
        })
    }

    /// The least time in which the links across the middle of the torus carry one all-to-all.
    pub fn bisection_bound(self, profile: &Profile, layout: Layout) -> f64 {
        let (full, rest) =
            (self.bytes / MAX_PAYLOAD as u64, carried(self.bytes) as usize % MAX_PAYLOAD);
        let last = if rest > 0 || full == 0 { profile.frame_time(rest) } else { 0 };
        let block = full as f64 * profile.frame_time(MAX_PAYLOAD) as f64 + last as f64;
        let crossing = |k: u32| f64::from(k / 2) * f64::from(k.div_ceil(2)) / f64::from(2 * k);
        let busiest = layout.torus().dims().map(crossing).into_iter().fold(0., f64::max);
        busiest * f64::from(layout.size()) * f64::from(layout.ranks_per_node()) * block
    }
}

struct Running {
    program: Program,
    layout: Layout,
    world: Rc<Team>,
    /// The ranks that take part, unless all do.
    pair: Option<[u32; 2]>,
    /// The operations in one iteration.
    length: u64,
    positions: Vec<u64>,
    taken: u64,
    total: f64,
}

impl Running {
    /// Operation `step` of an iteration.
    fn op(&self, rank: u32, step: u64) -> Op {
        let Program { exchange, bytes, compute, .. } = self.program;
        let put = |to, completion| Op::Put { to, bytes, arrival: Some(0), completion };
        let arrival = |from| Op::AwaitArrival { from, tag: 0 };
        let other = self.pair.map_or(0, |pair| pair[usize::from(rank == 0)]);
        let neighbor = |face: u64| {
            let port = Port::ALL[face as usize];
            let steps = if port.is_plus() { 1 } else { -1 };
            self.layout.neighbor(Rank(rank), Axis::ALL[port.axis()], steps).map_or(rank, |it| it.0)
        };
        let size = u64::from(self.layout.size());
        let ahead = |steps: u64| ((u64::from(rank) + steps) % size) as u32;
        let collective = |call| Op::Collective(self.world.clone(), call);
        match (exchange, step) {
            (Exchange::Halo, 0..=5) => put(neighbor(step), Some(0)),
            (Exchange::Halo, 7..=12) => arrival(neighbor(step - 7)),
            (Exchange::Halo, 13..) => Op::AwaitCompletion { peer: neighbor(step - 13), tag: 0 },
            (Exchange::Halo, _) | (_, 0) => Op::Compute(compute),
            (Exchange::PingPong | Exchange::Bandwidth, _) if (rank == 0) == (step == 1) => {
                put(other, None)
            }
            (Exchange::PingPong | Exchange::Bandwidth, _) => arrival(other),
            (Exchange::Allreduce, _) => {
                collective(Collective::Reduce { count: bytes.div_ceil(8), width: 8, root: None })
            }
            (Exchange::AllToAll, _) => collective(Collective::AllToAll { each: bytes }),
            (Exchange::Pairwise, _) if step % 2 == 1 => put(ahead(step.div_ceil(2)), None),
            (Exchange::Pairwise, _) => arrival(ahead(size - step / 2)),
        }
    }
}

impl Workload for Running {
    fn next(&mut self, rank: u32, _now: Nanos) -> Result<Option<Op>> {
        let Some(&position) = self.positions.get(rank as usize) else { return Ok(None) };
        let takes_part = self.pair.is_none_or(|pair| pair.contains(&rank));
        if !takes_part || position / self.length >= self.program.iterations {
            return Ok(None);
        }
        self.positions[rank as usize] += 1;
        self.taken += 1;
        Ok(Some(self.op(rank, position % self.length)))
    }

    fn progress(&self) -> Option<f64> {
        Some(self.taken as f64 / self.total)
    }
}
