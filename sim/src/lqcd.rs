//! One Wilson Dslash on GPUs: single precision, even/odd, with spin-projected halos.
//!
//! Each GPU computes its boundary, puts it, computes its bulk, and waits for both sets of events.
//! Faces between the GPUs of one node cost nothing.

use serde::Serialize;
use toroid_card::Torus;
use toroid_rdma::schedule::Grid;

use crate::error::ensure;
use crate::profile::packets;
use crate::program::check_packets;
use crate::{Error, Machine, Nanos, Noise, Op, Profile, Progress, Result};

/// Half of the sites, at 1,320 each.
const FLOPS_PER_SITE: f64 = 660.;

/// Half of a face's sites, at six complex floats each.
const BYTES_PER_FACE_SITE: u64 = 24;

const MAX_EXTENT: u32 = 4096;
const MAX_GPUS_PER_NODE: u32 = 16;

/// A lattice cut up among the GPUs of a torus.
#[derive(Clone, Copy, Debug)]
pub struct Dslash {
    /// The sites of one GPU, in x, y, z and t.
    local: [u32; 4],
    /// How many GPUs there are along each, and how many of those share a node.
    grid: [u32; 4],
    block: [u32; 4],
    /// The directions that lie along x, along y, and along z, where the last runs fastest.
    order: [usize; 4],
    torus: Torus,
}

/// What one Dslash needs, and what it gets.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// How many nodes there are.
    pub nodes: u32,
    /// How many GPUs each has.
    pub gpus_per_node: u32,
    /// Their shape.
    pub torus: String,
    /// The sites of one GPU.
    pub local_lattice: [u32; 4],
    /// What a node sends.
    pub messages: u64,
    /// The longest of them.
    pub message_bytes: u64,
    /// Their sum.
    pub bytes_per_node: u64,
    /// The arithmetic alone.
    pub compute_ns: Nanos,
    /// The rate at which a node must send to be done in that time.
    pub needed_gb_per_s: f64,
    /// The prediction.
    pub dslash_ns: Nanos,
    /// The first time over the second.
    pub efficiency: f64,
    /// What limits it.
    pub bottleneck: String,
}

/// Divides `extents` by `parts`, one prime at a time, each from the longest extent that `fits`.
/// Returns the divisors.
fn divide(extents: [u32; 4], parts: u32, fits: impl Fn(u32, u32) -> bool) -> Option<[u32; 4]> {
    let mut divisors = [1; 4];
    for &prime in Grid::factored(parts).extents().iter().rev() {
        let left = |axis: &usize| extents[*axis] / divisors[*axis];
        let axis = (0..4).filter(|axis| fits(left(axis), prime)).max_by_key(left)?;
        divisors[axis] *= prime;
    }
    Some(divisors)
}

impl Dslash {
    /// Gives each GPU a block as near to a hypercube as can be, with even extents.
    pub fn new(lattice: [u32; 4], nodes: u32, gpus_per_node: u32) -> Result<Dslash> {
        let is_fit = |extent: &u32| (2..=MAX_EXTENT).contains(extent) && extent.is_multiple_of(2);
        ensure!(lattice.iter().all(is_fit), "a lattice's extents are even, from 2 to {MAX_EXTENT}");
        ensure!(
            (1..=MAX_GPUS_PER_NODE).contains(&gpus_per_node),
            "a node has 1 to {MAX_GPUS_PER_NODE} GPUs"
        );
        let shape = |dims| Torus::new(dims).map_err(|cause| Error(cause.to_string()));
        let gpus = shape([nodes, 1, 1])?.node_count() * gpus_per_node;
        let grid = divide(lattice, gpus, |extent, prime| extent.is_multiple_of(2 * prime))
            .ok_or_else(|| {
                Error(format!("the lattice does not divide into {gpus} blocks of even extents"))
            })?;
        let block =
            divide(grid, gpus_per_node, u32::is_multiple_of).expect("it divides their product");
        // The two directions with the fewest nodes share an axis, which keeps the long hops short.
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&mu| std::cmp::Reverse(grid[mu] / block[mu]));
        let [x, y, outer, inner] = order.map(|mu| grid[mu] / block[mu]);
        let local = [0, 1, 2, 3].map(|mu| lattice[mu] / grid[mu]);
        Ok(Dslash { local, grid, block, order, torus: shape([x, y, outer * inner])? })
    }

    fn stride(&self, mu: usize) -> u32 {
        self.grid[..mu].iter().product()
    }

    fn coord(&self, gpu: u32, mu: usize) -> u32 {
        gpu / self.stride(mu) % self.grid[mu]
    }

    fn node(&self, gpu: u32) -> toroid_card::Node {
        let [x, y, outer, inner] = self.order.map(|mu| self.coord(gpu, mu) / self.block[mu]);
        let coords = [x, y, outer * (self.grid[self.order[3]] / self.block[self.order[3]]) + inner];
        self.torus.node_at(coords).expect("the torus has a node for each block")
    }

    fn sites(&self) -> u64 {
        self.local.iter().map(|&extent| u64::from(extent)).product()
    }

    /// The GPU and the bytes of each face that leaves the node.
    fn faces(&self, gpu: u32) -> impl Iterator<Item = (u32, u64)> {
        let faces =
            (0..4).flat_map(|mu| [(mu, 1), (mu, self.grid[mu] - 1)]).map(move |(mu, steps)| {
                let (here, stride) = (self.coord(gpu, mu), self.stride(mu));
                let other = gpu - here * stride + (here + steps) % self.grid[mu] * stride;
                (other, BYTES_PER_FACE_SITE * self.sites() / u64::from(self.local[mu]))
            });
        faces.filter(move |&(other, _)| self.node(other) != self.node(gpu))
    }

    /// The bytes of each face that a node sends. All nodes are alike.
    fn sent(&self) -> Vec<u64> {
        let at_first = (0..self.grid.iter().product()).filter(|&gpu| self.node(gpu).0 == 0);
        at_first.flat_map(|gpu| self.faces(gpu)).map(|(_, bytes)| bytes).collect()
    }

    /// Refuses cuts that together have too many packets to simulate.
    pub fn check_size(cuts: &[Dslash]) -> Result<()> {
        let of_cut = |cut: &Dslash| {
            cut.sent().into_iter().map(packets).sum::<u64>() as f64
                * f64::from(cut.torus.node_count())
        };
        check_packets(cuts.iter().map(of_cut).sum())
    }

    /// Simulates it on GPUs that sustain `gflops`.
    pub fn predict(
        &self,
        gflops: f64,
        profile: &Profile,
        (noise, seed): (Option<&Noise>, u64),
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Row> {
        ensure!((0.1..=1e6).contains(&gflops), "a GPU does 0.1 to a million Gflop/s, not {gflops}");
        Dslash::check_size(&[*self])?;
        let compute = FLOPS_PER_SITE * self.sites() as f64 / gflops;
        let cut = (0..4).filter(|&mu| self.grid[mu] > 1);
        let bulk = cut.fold(compute, |time, mu| time * (1. - 2. / f64::from(self.local[mu])));
        let (compute_ns, bulk) = ((compute.round() as Nanos).max(1), bulk.round() as Nanos);
        let program = |gpu| {
            let put = |(to, bytes)| Op::Put { to, bytes, arrival: Some(0), completion: Some(0) };
            let waits = |(peer, _)| {
                [Op::AwaitArrival { from: peer, tag: 0 }, Op::AwaitCompletion { peer, tag: 0 }]
            };
            let first =
                [Op::Compute(compute_ns - bulk)].into_iter().chain(self.faces(gpu).map(put));
            first.chain([Op::Compute(bulk)]).chain(self.faces(gpu).flat_map(waits))
        };
        let gpus = 0..self.grid.iter().product();
        let placement: Vec<_> = gpus.clone().map(|gpu| self.node(gpu)).collect();
        let sent = self.sent();
        let machine = Machine::new(profile.clone(), self.torus.into());
        let machine = Machine { placement, noise: noise.cloned(), seed, ..machine };
        let prediction = machine.run(&mut gpus.map(program).collect::<Vec<_>>(), progress)?;
        let bytes_per_node = sent.iter().sum();
        Ok(Row {
            nodes: self.torus.node_count(),
            gpus_per_node: self.block.iter().product(),
            torus: self.torus.to_string(),
            local_lattice: self.local,
            messages: sent.len() as u64,
            message_bytes: sent.iter().copied().max().unwrap_or(0),
            bytes_per_node,
            compute_ns,
            needed_gb_per_s: bytes_per_node as f64 / compute_ns as f64,
            dslash_ns: prediction.simulated_ns,
            efficiency: compute_ns as f64 / prediction.simulated_ns as f64,
            bottleneck: prediction.bottleneck,
        })
    }
}
