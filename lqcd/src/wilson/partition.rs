//! How a lattice is divided among the ranks.

use std::array::from_fn;

use toroid_rdma::{Block, Error, ErrorKind, Lattice, Layout, Rank, Result};

use super::Coords;

/// A rank's sites and ghosts are numbered in 32 bits.
const MAX_SITES: usize = 1 << 28;

/// Each axis and way: 0 is ahead, and 1 behind.
pub const HOPS: [(usize, usize); 8] =
    [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)];

/// One rank's block of a lattice.
#[derive(Clone, Copy, Debug)]
pub struct Partition {
    lattice: Coords,
    /// The block's extents, which every rank's has.
    pub local: Coords,
    /// Its first site.
    pub origin: Coords,
}

impl Partition {
    /// The block that a halo plan would give. The lattice's extents are even; a block's need not be.
    pub fn new(layout: Layout, rank: Rank, lattice: Coords) -> Result<Partition> {
        let name = lattice.map(|extent| extent.to_string()).join("x");
        let refuse = |why| Error::new(ErrorKind::Invalid, format!("the lattice {name} {why}"));
        if lattice.iter().any(|&extent| extent == 0 || extent % 2 == 1) {
            return Err(refuse("has no even and odd sites: each extent must be 2, 4, 6..."));
        }
        let sites = lattice.iter().fold(1usize, |sites, &extent| sites.saturating_mul(extent));
        if lattice.into_iter().chain([sites / layout.size() as usize]).any(|it| it > MAX_SITES) {
            return Err(refuse("has more than 2^28 sites for each rank, or along an axis"));
        }
        let whole = Lattice::new(&lattice.map(|extent| extent as u32), 1);
        let Block { extents, origin, .. } = whole.block(layout, rank)?;
        let coords = |numbers: Vec<u32>| from_fn(|axis| numbers[axis] as usize);
        Ok(Partition { lattice, local: coords(extents), origin: coords(origin) })
    }

    /// The first site of the next block.
    pub(super) fn neighbor(&self, axis: usize, way: usize) -> Coords {
        self.moved(self.origin, axis, way, self.local[axis])
    }

    /// How many sites of one parity a face across `axis` has at most, or 0 if that is not cut.
    pub(super) fn face_len(&self, axis: usize) -> usize {
        let sites = self.local.iter().product::<usize>() / self.local[axis];
        if self.local[axis] == self.lattice[axis] { 0 } else { sites.div_ceil(2) }
    }

    pub(super) fn step(&self, site: Coords, axis: usize, way: usize) -> Coords {
        self.moved(site, axis, way, 1)
    }

    fn moved(&self, mut site: Coords, axis: usize, way: usize, steps: usize) -> Coords {
        let extent = self.lattice[axis];
        site[axis] = (site[axis] + [steps, extent - steps][way]) % extent;
        site
    }

    /// Where a site comes among its block's, with x fastest.
    pub(super) fn index(&self, site: Coords) -> usize {
        (0..4).rev().fold(0, |index, axis| index * self.local[axis] + site[axis] % self.local[axis])
    }

    /// Whether a step leads to another block.
    pub(super) fn leaves(&self, site: Coords, axis: usize, way: usize) -> bool {
        self.step(site, axis, way)[axis] / self.local[axis] != site[axis] / self.local[axis]
    }
}
