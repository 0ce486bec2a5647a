//! A logical torus of nodes, and how to choose one for a lattice.

use std::ffi::c_int;

use toroid_rdma::{Layout, Result};

use super::invalid;

/// A message's label has room for this many axes.
const MAX_AXES: usize = 127;

#[derive(Debug, PartialEq, Eq)]
pub struct Topology {
    pub dims: Vec<c_int>,
    /// This node's.
    pub coords: Vec<c_int>,
    /// How far apart the numbers of neighbours along each axis are.
    strides: Vec<c_int>,
}

impl Topology {
    /// `map` lists the axes from the fastest to the slowest; if it is empty, they are in order.
    pub fn new(dims: &[c_int], map: &[c_int], nodes: c_int, node: c_int) -> Result<Topology> {
        let count = dims.iter().try_fold(1, |count: c_int, &dim| count.checked_mul(dim.max(0)));
        if count != Some(nodes) {
            return Err(invalid(format_args!(
                "a topology of {dims:?} does not hold {nodes} nodes"
            )));
        }
        if dims.len() > MAX_AXES {
            return Err(invalid(format_args!("a topology has at most {MAX_AXES} dimensions")));
        }
        let in_order: Vec<_> = (0..dims.len() as c_int).collect();
        let map = if map.is_empty() { &in_order } else { map };
        if map.len() != dims.len() || !in_order.iter().all(|axis| map.contains(axis)) {
            return Err(invalid(format_args!(
                "the map {map:?} is no order of the axes {in_order:?}"
            )));
        }
        let (mut strides, mut stride) = (vec![0; dims.len()], 1);
        for &axis in map {
            strides[axis as usize] = stride;
            stride *= dims[axis as usize];
        }
        let mut topology = Topology { dims: dims.into(), coords: Vec::new(), strides };
        topology.coords = topology.coords_of(node).collect();
        Ok(topology)
    }

    pub fn coords_of(&self, node: c_int) -> impl Iterator<Item = c_int> {
        self.dims.iter().zip(&self.strides).map(move |(dim, stride)| node / stride % dim)
    }

    /// Coordinates wrap round.
    pub fn node_at(&self, coords: impl IntoIterator<Item = c_int>) -> c_int {
        let axes = coords.into_iter().zip(&self.dims).zip(&self.strides);
        axes.map(|((coord, &dim), stride)| coord.rem_euclid(dim) * stride).sum()
    }

    pub fn neighbor(&self, axis: c_int, step: c_int) -> Result<c_int> {
        if !(0..self.dims.len() as c_int).contains(&axis) {
            return Err(invalid(format_args!("a topology of {:?} has no axis {axis}", self.dims)));
        }
        Ok(self.node_at((0..).zip(&self.coords).map(|(i, at)| at + step * c_int::from(i == axis))))
    }

    /// Each node's share of a lattice, which may have more dimensions than the topology.
    pub fn share_of(&self, lattice: &[c_int]) -> Result<Vec<c_int>> {
        let parts = || lattice.iter().zip(self.dims.iter().chain(std::iter::repeat(&1)));
        if lattice.len() < self.dims.len() || parts().any(|(&len, dim)| len < 1 || len % dim != 0) {
            let dims = &self.dims;
            return Err(invalid(format_args!(
                "a topology of {dims:?} does not divide {lattice:?}"
            )));
        }
        Ok(parts().map(|(len, dim)| len / dim).collect())
    }
}

/// The dimensions and the map of the torus itself: x, y, z, and the ranks of one node.
pub fn native(layout: Layout) -> (Vec<c_int>, Vec<c_int>) {
    let dims = layout.torus().dims().into_iter().chain([layout.ranks_per_node()]);
    (dims.map(|dim| dim as c_int).collect(), vec![3, 0, 1, 2])
}

/// Gives each prime factor of `nodes`, largest first, to the longest edge that it divides. Among
/// equals it prefers an axis that is cut already, which keeps the neighbours few, then the last.
pub fn dims_for(lattice: &[c_int], nodes: c_int) -> Result<Vec<c_int>> {
    let (mut primes, mut rest) = (Vec::new(), nodes);
    while let Some(prime) = (2..=rest).find(|factor| rest % factor == 0) {
        primes.push(prime);
        rest /= prime;
    }
    let mut dims = vec![1; lattice.len()];
    for prime in primes.into_iter().rev() {
        let edge = |axis: usize| lattice[axis] / dims[axis];
        let axis = (0..lattice.len())
            .filter(|&axis| edge(axis) > 0 && edge(axis) % prime == 0)
            .rev()
            .min_by_key(|&axis| (-edge(axis), dims[axis] == 1))
            .ok_or_else(|| invalid(format_args!("{nodes} nodes do not divide {lattice:?}")))?;
        dims[axis] *= prime;
    }
    Ok(dims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_coordinate_is_fastest_unless_a_map_says_otherwise() {
        assert_eq!(Topology::new(&[2, 1, 3], &[], 6, 3).unwrap().coords, [1, 0, 1]);
        let mapped = Topology::new(&[2, 1, 3], &[2, 0, 1], 6, 3).unwrap();
        assert_eq!(mapped.coords, [1, 0, 0]);
        assert_eq!([mapped.neighbor(2, -1).unwrap(), mapped.neighbor(1, 1).unwrap()], [5, 3]);
    }

    #[test]
    fn a_wrong_count_or_map_is_refused() {
        for (dims, map) in [([2, 2], [0, 1]), ([-2, -3], [0, 1]), ([2, 3], [1, 1])] {
            assert!(Topology::new(&dims, &map, 6, 0).is_err(), "{dims:?} {map:?}");
        }
    }

    #[test]
    fn a_lattice_is_cut_along_its_longest_edges() {
        assert_eq!(dims_for(&[8, 8, 8, 16], 4).unwrap(), [1, 1, 1, 4]);
        assert_eq!(dims_for(&[8, 8, 8, 8], 4).unwrap(), [1, 1, 2, 2]);
        assert_eq!(dims_for(&[12, 8, 8, 8], 6).unwrap(), [3, 1, 1, 2]);
        assert!(dims_for(&[8, 8, 8, 8], 3).is_err());
    }
}
