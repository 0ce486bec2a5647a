//! A rank's sites of each parity, in the order stored, and their neighbours.

use std::array::from_fn;

use super::Coords;
use super::kernel::Neighbors;
use super::partition::{HOPS, Partition};

/// The sites of one parity.
#[derive(Default)]
pub(super) struct Checkerboard {
    /// Those that need no ghost come first.
    pub sites: Vec<Coords>,
    pub bulk: usize,
    /// Into the other parity, and then the ghosts.
    pub neighbors: Vec<Neighbors>,
    /// For each axis and way, the sites that are another rank's ghosts that way.
    pub faces: [[Vec<u32>; 2]; 4],
}

impl Checkerboard {
    /// The even and the odd sites of a block. `first_ghost` gives where the ghosts of an axis and way
    /// begin.
    pub fn pair(
        partition: &Partition,
        first_ghost: impl Fn(usize, usize) -> usize,
    ) -> [Checkerboard; 2] {
        let Partition { local, origin, .. } = *partition;
        let site = |index: usize| -> Coords {
            from_fn(|axis| {
                origin[axis] + index / local[..axis].iter().product::<usize>() % local[axis]
            })
        };
        let in_order = || (0..local.iter().product()).map(site);
        let parity = |site: Coords| site.iter().sum::<usize>() % 2;

        let mut boards = <[Checkerboard; 2]>::default();
        let mut numbers = vec![0; in_order().len()];
        for at_edge in [false, true] {
            for board in &mut boards {
                board.bulk = board.sites.len();
            }
            let is_at_edge =
                |site| HOPS.iter().any(|&(axis, way)| partition.leaves(site, axis, way));
            for site in in_order().filter(|&site| is_at_edge(site) == at_edge) {
                let board = &mut boards[parity(site)];
                numbers[partition.index(site)] = board.sites.len() as u32;
                board.sites.push(site);
                board.neighbors.push(Neighbors::default());
            }
        }
        // Both sides of a face list its sites in this order, so the n-th is next to the n-th.
        for site in in_order() {
            let (number, others) =
                (numbers[partition.index(site)], boards[1 - parity(site)].sites.len());
            let board = &mut boards[parity(site)];
            for (axis, way) in HOPS {
                board.neighbors[number as usize][axis][way] = if partition.leaves(site, axis, way) {
                    let face = &mut board.faces[axis][1 - way];
                    face.push(number);
                    (others + first_ghost(axis, way) + face.len() - 1) as u32
                } else {
                    numbers[partition.index(partition.step(site, axis, way))]
                };
            }
        }
        boards
    }
}
