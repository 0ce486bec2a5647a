//! Which rank holds which block: the axes of the torus, laid along the dimensions of a lattice.

use super::{Lattice, MAX_DIMS};
use crate::error::error;
use crate::schedule::Grid;
use crate::{Error, Layout, Rank, Result, Torus};

/// Ranks along each dimension.
type Split = [u32; MAX_DIMS];

/// A rank's number as digits, the fastest first. Each has a radix, and a dimension that it counts
/// along.
#[derive(Clone)]
pub(super) struct Mapping(Vec<(u32, usize)>);

impl Mapping {
    /// Each axis gets a dimension of its own where it can, so that neighbours are one hop apart,
    /// and then the blocks have the least surface. Failing that, any split of the ranks will do.
    pub fn new(lattice: &Lattice, layout: Layout) -> Result<Mapping> {
        if let Some(ranks) = &lattice.ranks {
            return Mapping::given(lattice, ranks, layout.size());
        }
        let mut whole_axes = splits(lattice, layout.ranks_per_node());
        let node_digits = lattice.extents.len();
        for extent in layout.torus().dims().into_iter().filter(|&extent| extent > 1) {
            let along = |mapping: &Mapping, d| Mapping([&mapping.0[..], &[(extent, d)]].concat());
            whole_axes = (whole_axes.iter())
                .flat_map(|mapping| (0..node_digits).map(|d| along(mapping, d)))
                .filter(|mapping| mapping.fits(lattice))
                .collect();
        }
        let choices =
            if whole_axes.is_empty() { splits(lattice, layout.size()) } else { whole_axes };
        let cost = |mapping: &Mapping| {
            let (axes, grid) = (&mapping.0[node_digits..], mapping.grid());
            let shared = (0..axes.len()).filter(|&i| axes[..i].iter().any(|it| it.1 == axes[i].1));
            // The share of a block that crosses to other ranks, in fixed point.
            let surface = (0..node_digits).filter(|&d| grid[d] > 1).map(|d| {
                (u128::from(lattice.depth[d]) << 64) / u128::from(lattice.extents[d] / grid[d])
            });
            // Of equals, the one that cuts the slow dimensions has the longest blocks to copy.
            (shared.count(), surface.sum::<u128>(), grid)
        };
        choices.into_iter().min_by_key(cost).ok_or_else(|| refusal(lattice, layout))
    }

    fn given(lattice: &Lattice, ranks: &[u32], size: u32) -> Result<Mapping> {
        let mapping = Mapping(ranks.iter().copied().zip(0..).collect());
        if ranks.len() == lattice.extents.len()
            && ranks.iter().try_fold(1u32, |all, &count| all.checked_mul(count)) == Some(size)
            && !ranks.contains(&0)
            && mapping.fits(lattice)
        {
            return Ok(mapping);
        }
        let fitting = splits(lattice, size).into_iter().take(4);
        let fitting: Vec<_> =
            fitting.map(|it| shape(&it.grid()[..lattice.extents.len()])).collect();
        let cure = if fitting.is_empty() { "no split".to_owned() } else { fitting.join(" or ") };
        let (extents, ranks) = (shape(&lattice.extents), shape(ranks));
        Err(error!(
            Invalid,
            "{size} ranks cannot split the lattice {extents} as {ranks}: {cure} would work"
        ))
    }

    pub fn grid(&self) -> Split {
        let mut grid = [1; MAX_DIMS];
        self.0.iter().for_each(|&(radix, d)| grid[d] *= radix);
        grid
    }

    fn fits(&self, lattice: &Lattice) -> bool {
        (0..lattice.extents.len()).zip(self.grid()).all(|(d, ranks)| divides(lattice, d, ranks))
    }

    /// Where a rank's block is among the blocks.
    pub fn place(&self, rank: Rank) -> Split {
        let (mut place, mut weights, mut rest) = ([0; MAX_DIMS], [1; MAX_DIMS], rank.0);
        for &(radix, d) in &self.0 {
            place[d] += rest % radix * weights[d];
            (weights[d], rest) = (weights[d] * radix, rest / radix);
        }
        place
    }

    pub fn rank_at(&self, place: &[u32]) -> Rank {
        let (mut rest, mut rank, mut weight) = (place.to_vec(), 0, 1);
        for &(radix, d) in &self.0 {
            rank += rest[d] % radix * weight;
            (weight, rest[d]) = (weight * radix, rest[d] / radix);
        }
        Rank(rank)
    }
}

/// Whether so many ranks get equal shares of dimension `d`, no thinner than the ghosts.
fn divides(lattice: &Lattice, d: usize, ranks: u32) -> bool {
    lattice.extents[d].is_multiple_of(ranks) && lattice.extents[d] / ranks >= lattice.depth[d]
}

/// Every way that `ranks` can split the lattice, with one digit for each dimension.
fn splits(lattice: &Lattice, ranks: u32) -> Vec<Mapping> {
    let divisors: Vec<_> = (1..=ranks).filter(|&it| ranks.is_multiple_of(it)).collect();
    let mut partial = vec![(Vec::new(), ranks)];
    for d in 0..lattice.extents.len() {
        let mut longer = Vec::new();
        for (digits, left) in partial {
            let usable =
                divisors.iter().filter(|&&it| left.is_multiple_of(it) && divides(lattice, d, it));
            longer.extend(usable.map(|&it| ([&digits[..], &[(it, d)]].concat(), left / it)));
        }
        partial = longer;
    }
    partial.into_iter().filter(|(_, left)| *left == 1).map(|(digits, _)| Mapping(digits)).collect()
}

/// Names the nearest lattice that this job would take, and the nearest jobs that take this lattice.
fn refusal(lattice: &Lattice, layout: Layout) -> Error {
    let (size, dims) = (layout.size(), lattice.extents.len());
    let padded = |d: usize, ranks: u64| {
        u64::from(lattice.extents[d]).div_ceil(ranks).max(lattice.depth[d].into()) * ranks
    };
    let mut grid = [1; MAX_DIMS];
    for factor in Grid::factored(size).extents().iter().rev().map(|&it| u64::from(it)) {
        let growth = |&d: &usize| {
            (u128::from(padded(d, grid[d] * factor)) << 32) / u128::from(padded(d, grid[d]))
        };
        grid[(0..dims).rev().min_by_key(growth).unwrap_or(0)] *= factor;
    }
    let larger: Vec<_> = (0..dims).map(|d| padded(d, grid[d])).collect();
    let per_node = layout.ranks_per_node();
    let works = |&nodes: &u32| {
        let ranks = u64::from(nodes * per_node);
        let sites =
            lattice.extents.iter().fold(1, |rest, &extent| rest * u64::from(extent) % ranks);
        sites == 0 && !splits(lattice, nodes * per_node).is_empty()
    };
    let nodes = layout.torus().node_count();
    let nearest = [(1..nodes).rev().find(works), (nodes..4 * nodes).find(works)];
    let tori = nearest.into_iter().flatten().flat_map(Torus::balanced);
    let tori: String = tori.map(|torus| format!(", or the torus {torus}")).collect();
    let (extents, larger, torus) = (shape(&lattice.extents), shape(&larger), layout.torus());
    error!(
        Invalid,
        "the lattice {extents} does not divide into equal blocks, no thinner than their ghosts, among \
         the {size} ranks of the torus {torus}: the lattice {larger} would work{tori}"
    )
}

fn shape(extents: &[impl ToString]) -> String {
    extents.iter().map(ToString::to_string).collect::<Vec<_>>().join("x")
}
