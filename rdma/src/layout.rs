//! Which rank is where on the torus.

use std::fmt;

use toroid_card::host::MAX_PEERS;
use toroid_card::{Node, Torus};

use crate::Result;
use crate::error::error;

/// A process of the job, numbered from 0 as its launcher numbers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl Rank {
    /// The rank as an index into what [`allgather`](crate::Endpoint::allgather) returns.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A dimension of the torus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    /// The three, each at its own index.
    pub const ALL: [Axis; 3] = [Axis::X, Axis::Y, Axis::Z];
}

/// A torus with the same number of ranks on each node. They are numbered node by node, unless the
/// job has placed them: by host, by a map or by the cables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    torus: Torus,
    ranks_per_node: u32,
    seating: Option<&'static Seating>,
}

/// Each rank's seat, and the reverse. Seats are numbered node by node.
#[derive(Debug, PartialEq, Eq)]
struct Seating {
    seats: Vec<u32>,
    ranks: Vec<Rank>,
}

impl Layout {
    /// At most 2^20 ranks in all.
    pub fn new(torus: Torus, ranks_per_node: u32) -> Result<Layout> {
        match torus.node_count().checked_mul(ranks_per_node) {
            Some(1..=MAX_PEERS) => Ok(Layout { torus, ranks_per_node, seating: None }),
            _ => Err(error!(
                Invalid,
                "a job has 1 to {MAX_PEERS} ranks, and {torus} with {ranks_per_node} a node does not"
            )),
        }
    }

    /// The torus.
    pub fn torus(self) -> Torus {
        self.torus
    }

    /// How many ranks share each card.
    pub fn ranks_per_node(self) -> u32 {
        self.ranks_per_node
    }

    /// How many ranks there are.
    pub fn size(self) -> u32 {
        self.torus.node_count() * self.ranks_per_node
    }

    /// Every rank, in order.
    pub fn ranks(self) -> impl ExactSizeIterator<Item = Rank> + Clone {
        (0..self.size()).map(Rank)
    }

    /// A rank's node, and its index among the ranks there.
    pub fn place(self, rank: Rank) -> Result<(Node, u32)> {
        let size = self.size();
        if rank.0 >= size {
            return Err(error!(Invalid, "there is no rank {rank} in a job of {size}"));
        }
        let seat = self.seating.map_or(rank.0, |seating| seating.seats[rank.index()]);
        Ok((Node((seat / self.ranks_per_node) as u16), seat % self.ranks_per_node))
    }

    /// The coordinates of a rank's node.
    pub fn coords(self, rank: Rank) -> Result<[u32; 3]> {
        Ok(self.torus.coords(self.place(rank)?.0))
    }

    /// The rank with the given index on the node at `coords`.
    pub fn rank_at(self, coords: [u32; 3], index: u32) -> Result<Rank> {
        let Layout { torus, ranks_per_node, .. } = self;
        let node = torus.node_at(coords).filter(|_| index < ranks_per_node).ok_or_else(|| {
            error!(
                Invalid,
                "there is no rank {index} at {coords:?} in {torus} with {ranks_per_node} a node"
            )
        })?;
        Ok(self.rank_on(node, index))
    }

    /// The rank with the same index on the node `steps` away along `axis`, wrapping round.
    pub fn neighbor(self, rank: Rank, axis: Axis, steps: i32) -> Result<Rank> {
        let (node, index) = self.place(rank)?;
        Ok(self.rank_on(self.torus.shifted(node, axis as usize, steps), index))
    }

    pub(crate) fn rank_on(self, node: Node, index: u32) -> Rank {
        self.rank_in(self.seat(node, index))
    }

    pub(crate) fn rank_in(self, seat: u32) -> Rank {
        self.seating.map_or(Rank(seat), |seating| seating.ranks[seat as usize])
    }

    pub(crate) fn seat(self, node: Node, index: u32) -> u32 {
        u32::from(node.0) * self.ranks_per_node + index
    }

    /// The same torus with the ranks numbered node by node.
    pub(crate) fn unseated(self) -> Layout {
        Layout { seating: None, ..self }
    }

    /// The same torus with each rank in the given seat, which no other has. The table is kept for
    /// the life of the process, as its job is, so that a layout stays `Copy`.
    pub(crate) fn seated(self, seats: Vec<u32>) -> Layout {
        if seats.iter().copied().eq(0..self.size()) {
            return self.unseated();
        }
        let mut ranks: Vec<_> = self.ranks().collect();
        ranks.sort_by_key(|rank| seats[rank.index()]);
        Layout { seating: Some(Box::leak(Box::new(Seating { seats, ranks }))), ..self }
    }
}

impl From<Torus> for Layout {
    /// One rank on each node.
    fn from(torus: Torus) -> Layout {
        Layout { torus, ranks_per_node: 1, seating: None }
    }
}
