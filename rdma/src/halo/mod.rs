//! Lattices: which block of one a rank holds, and which bytes its halo exchange moves.
//!
//! It is geometry alone. [`Exchange`] moves the bytes.

mod mapping;

use toroid_card::piece::Piece;

use crate::error::error;
use crate::{Endpoint, Exchange, Layout, Rank, Result, Routes, Slice};
use mapping::Mapping;

/// The most dimensions of a lattice.
pub const MAX_DIMS: usize = 5;

/// A field on a lattice that is shared out among all the ranks of a job.
///
/// ```
/// use toroid_rdma::{Endpoint, Lattice};
///
/// let endpoint = Endpoint::init()?;
/// let lattice = Lattice::new(&[8, 8, 8, 16], size_of::<f64>());
/// let block = lattice.block(endpoint.layout(), endpoint.rank())?;
/// let field = endpoint.alloc(block.bytes)?;
/// let mut halo = endpoint.halo(&lattice, &field)?;
///
/// field.write(block.offset(&[0, 1, 2, 3]), &1.5f64);
/// halo.start()?;
/// // The bulk would be computed here.
/// halo.wait()?;
/// assert_eq!(field.load::<f64>(block.offset(&[8, 1, 2, 3])), 1.5);
/// # Ok::<(), toroid_rdma::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lattice {
    /// The sites of the whole lattice in each dimension. The first is fastest in memory.
    pub extents: Vec<u32>,
    /// The bytes at a site.
    pub element: usize,
    /// The layers of ghosts on both sides of each dimension.
    pub depth: [u32; MAX_DIMS],
    /// The dimensions that do not wrap round. Ghosts beyond their ends are never written.
    pub open: [bool; MAX_DIMS],
    /// Whether edges and corners are exchanged as well as faces.
    pub corners: bool,
    /// The ranks along each dimension, numbered with the first fastest. `None` fits the torus.
    pub ranks: Option<Vec<u32>>,
}

/// One rank's part of a [`Lattice`]. In memory it is an array of its sites with its ghosts round it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Its sites in each dimension, without ghosts.
    pub extents: Vec<u32>,
    /// Where its first site is in the lattice.
    pub origin: Vec<u32>,
    /// The bytes from one site to the next in each dimension.
    pub strides: Vec<usize>,
    /// The byte offset of its first site.
    pub first: usize,
    /// The length of the array.
    pub bytes: usize,
    /// What its exchange moves.
    pub routes: Routes,
}

impl Block {
    /// The byte offset of a site, counted from the block's first. Ghosts lie below 0 and from the
    /// extents up.
    #[inline]
    pub fn offset(&self, site: &[i32]) -> usize {
        let steps =
            site.iter().zip(&self.strides).map(|(&at, &stride)| at as isize * stride as isize);
        self.first.wrapping_add_signed(steps.sum())
    }
}

impl Lattice {
    /// A periodic lattice with one layer of ghosts on its faces.
    pub fn new(extents: &[u32], element: usize) -> Lattice {
        let (depth, open) = ([1; MAX_DIMS], [false; MAX_DIMS]);
        Lattice { extents: extents.into(), element, depth, open, corners: false, ranks: None }
    }

    /// The block of `rank`. A lattice that does not divide is refused, with shapes that would.
    pub fn block(&self, layout: Layout, rank: Rank) -> Result<Block> {
        let (dims, element) = (self.extents.len(), self.element);
        if !(1..=MAX_DIMS).contains(&dims) || self.extents.contains(&0) || element == 0 {
            let extents = self.extents.clone();
            return Err(error!(
                Invalid,
                "a lattice has 1 to {MAX_DIMS} dimensions and no size of zero: this one has {dims} \
                 dimensions, the extents {extents:?} and an element of {element} bytes"
            ));
        }
        layout.place(rank)?;
        let mapping = Mapping::new(self, layout)?;
        // A split that the program gives counts ranks; one that follows the torus counts places.
        let torus = if self.ranks.is_some() { layout.unseated() } else { layout };
        let (node, index) = torus.place(rank)?;
        let (grid, place) = (mapping.grid(), mapping.place(Rank(torus.seat(node, index))));
        let extents: Vec<_> = (0..dims).map(|d| self.extents[d] / grid[d]).collect();
        let (mut strides, mut bytes) = (Vec::new(), element);
        for (&extent, depth) in extents.iter().zip(self.depth) {
            strides.push(bytes);
            let longer = bytes.checked_mul(extent as usize + 2 * depth as usize);
            bytes = longer.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| {
                error!(Invalid, "a block of this lattice has more bytes than an address can count")
            })?;
        }
        let mut block = Block {
            origin: (0..dims).map(|d| place[d] * extents[d]).collect(),
            first: (0..dims).map(|d| self.depth[d] as usize * strides[d]).sum(),
            routes: Routes::default(),
            extents,
            strides,
            bytes,
        };
        // Both ends list the directions in one order, so their pieces match.
        for number in 0..3u32.pow(dims as u32) {
            let way: Vec<_> =
                (0..dims as u32).map(|d| i64::from(number / 3u32.pow(d) % 3) - 1).collect();
            let crossed = way.iter().filter(|&&step| step != 0).count();
            if crossed == 1 || crossed > 1 && self.corners {
                let neighbor = |sign: i64| {
                    let there = (0..dims).map(|d| {
                        let at = i64::from(place[d]) + sign * way[d];
                        let wrapped = at.rem_euclid(grid[d].into());
                        (at == wrapped || !self.open[d]).then_some(wrapped as u32)
                    });
                    Some(torus.rank_in(mapping.rank_at(&there.collect::<Option<Vec<_>>>()?).0).0)
                };
                let (boundary, ghosts) =
                    (self.slab(&block, &way, false), self.slab(&block, &way, true));
                block.routes.sends.extend(neighbor(1).map(|to| (to, boundary)));
                block.routes.receives.extend(neighbor(-1).map(|from| (from, ghosts)));
            }
        }
        Ok(block)
    }

    /// The sites that travel in direction `way`: where they leave, or the `ghosts` where they land.
    fn slab(&self, block: &Block, way: &[i64], ghosts: bool) -> Piece {
        (0..way.len()).fold(Piece::new(0, self.element as u64), |mut piece, d| {
            let (extent, depth) = (u64::from(block.extents[d]), u64::from(self.depth[d]));
            let (from, count) = match (way[d], ghosts) {
                (0, _) => (depth, extent),
                (1, false) => (extent, depth),
                (1, true) => (0, depth),
                (_, false) => (depth, depth),
                (_, true) => (extent + depth, depth),
            };
            piece.start += from * block.strides[d] as u64;
            piece.repeat(count as u32, block.strides[d] as u64)
        })
    }
}

impl Endpoint {
    /// Plans the halo exchange of `field`, which holds this rank's [`Block`]. Every rank calls it.
    #[track_caller]
    pub fn halo<'a>(&self, lattice: &Lattice, field: impl Into<Slice<'a>>) -> Result<Exchange> {
        self.world().exchange(field, &lattice.block(self.layout(), self.rank())?.routes)
    }
}
