//! Groups of nodes, each with its own numbering, topology and messages.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use toroid_rdma::{Endpoint, Result, Team};

use super::arguments::Arguments;
use super::invalid;
use super::matching::{Address, Role};
use super::messenger::Messenger;
use super::pieces::Pieces;
use super::topology::{Topology, native};

/// Tells apart the messages between two nodes, which can be each other's neighbours twice over.
#[derive(Clone, Copy)]
pub enum Route {
    Addressed,
    Reduction,
    Along { axis: u8, forwards: bool },
}

pub struct Communicator {
    pub team: Team,
    /// No other communicator in the job has the same.
    context: u64,
    pub color: c_int,
    pub key: c_int,
    /// How many communicators its split made.
    pub colors: c_int,
    pub topology: OnceLock<Topology>,
}

impl Communicator {
    fn new(team: Team, context: u64, [color, key, colors]: [c_int; 3]) -> Communicator {
        Communicator { team, context, color, key, colors, topology: OnceLock::new() }
    }

    /// Those of the whole allocation, of this node's job within that, and the default.
    pub fn initial(endpoint: &Endpoint, arguments: &Arguments) -> Result<[Communicator; 3]> {
        let allocated = Communicator::new(endpoint.world().split(0, 0)?, 0, [0, 0, 1]);
        let (dims, map) = match arguments.native {
            true => native(endpoint.layout()),
            false => (arguments.geometry.clone(), arguments.allocated_map.clone()),
        };
        if !dims.is_empty() {
            allocated.declare(&dims, &map)?;
        }
        let (color, job_dims) = allocated.job_of(&arguments.jobs)?;
        let split = |parent: &Communicator, color| {
            parent.split(color, 0).map(|part| part.expect("the colour is not negative"))
        };
        let job = split(&allocated, color)?;
        if !dims.is_empty() && !job_dims.is_empty() {
            job.declare(&job_dims, &map)?;
        }
        let default = split(&job, 0)?;
        Ok([allocated, job, default])
    }

    /// This node's job and that job's shape, when the machine is cut into a grid of jobs.
    fn job_of(&self, jobs: &[c_int]) -> Result<(c_int, Vec<c_int>)> {
        if jobs.is_empty() {
            return Ok((0, Vec::new()));
        }
        let line = Topology::new(&[self.nodes()], &[], self.nodes(), self.node())?;
        let Topology { dims, coords, .. } = self.topology.get().unwrap_or(&line);
        if jobs.len() != dims.len() || dims.iter().zip(jobs).any(|(dim, &n)| n < 1 || dim % n != 0)
        {
            return Err(invalid(format_args!(
                "-qmp-job {jobs:?} does not divide the nodes {dims:?}"
            )));
        }
        let shape: Vec<_> = dims.iter().zip(jobs).map(|(dim, jobs)| dim / jobs).collect();
        let axes = (0..jobs.len()).rev();
        Ok((axes.fold(0, |job, axis| job * jobs[axis] + coords[axis] / shape[axis]), shape))
    }

    /// Every node calls it. Those of one colour are numbered by key, then by their old number.
    pub fn split(&self, color: c_int, key: c_int) -> Result<Option<Communicator>> {
        static SPLITS: AtomicU32 = AtomicU32::new(1);
        let team = self.team.split(color as u32, key)?;
        let rank = team.rank_of(team.index())?;
        let context = i64::from(rank.0) << 32 | i64::from(SPLITS.fetch_add(1, Relaxed));
        let all = self.team.allgather(&[color.into(), context])?;
        let colors: BTreeSet<_> =
            all.iter().map(|[color, _]| color).filter(|&&it| it >= 0).collect();
        let first = all.iter().find(|[other, _]| color >= 0 && *other == i64::from(color));
        let numbers = [color, key, colors.len() as c_int];
        Ok(first.map(|&[_, context]| Communicator::new(team, context as u64, numbers)))
    }

    pub fn node(&self) -> c_int {
        self.team.index() as c_int
    }

    pub fn nodes(&self) -> c_int {
        self.team.size() as c_int
    }

    /// Returns the topology that stays instead, if a different one is declared already.
    pub fn declare(&self, dims: &[c_int], map: &[c_int]) -> Result<Option<&Topology>> {
        let refused = self.topology.set(Topology::new(dims, map, self.nodes(), self.node())?).err();
        Ok(self.topology.get().filter(|&old| refused.is_some_and(|new| new != *old)))
    }

    pub fn address(&self, node: c_int, route: Route) -> Result<Address> {
        let route = match route {
            Route::Addressed => 0,
            Route::Reduction => 1,
            Route::Along { axis, forwards } => 2 + 2 * u64::from(axis) + u64::from(forwards),
        };
        Ok(Address { peer: self.team.rank_of(node as u32)?, label: self.context << 8 | route })
    }

    /// An allreduce for what a team cannot combine. `combine(mine, theirs)` is always given the
    /// part of the lower nodes first.
    pub fn reduce_with(
        &self,
        messenger: &Messenger,
        mine: &mut [u8],
        combine: impl Fn(&mut [u8], &mut [u8]),
    ) -> Result<()> {
        let transfer = |role, node, bytes: &mut [u8]| {
            let (address, pieces) =
                (self.address(node, Route::Reduction)?, Pieces::contiguous(bytes.len()));
            let message = [messenger.declare(role, address, bytes.as_mut_ptr(), pieces)?];
            // SAFETY: the bytes are borrowed until the wait ends.
            let outcome =
                unsafe { messenger.start(&message) }.and_then(|()| messenger.wait(&message));
            outcome.and(messenger.forget(&message))
        };
        // Aligned for any type of C's.
        let mut theirs = vec![0u128; mine.len().div_ceil(16)];
        let theirs = &mut zerocopy::IntoBytes::as_mut_bytes(&mut theirs[..])[..mine.len()];
        let (node, nodes) = (self.node(), self.nodes());
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < nodes) {
            if node & distance != 0 {
                transfer(Role::Send, node - distance, mine)?;
                break;
            }
            if node + distance < nodes {
                transfer(Role::Receive, node + distance, theirs)?;
                combine(mine, theirs);
            }
        }
        self.team.broadcast(mine, 0)
    }
}
