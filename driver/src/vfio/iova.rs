//! Hands out bus addresses: a buddy allocator, so that each block is aligned to its size and the
//! IOMMU can use huge pages in it.

use std::collections::BTreeSet;
use std::ops::Range;

/// `1 << order` addresses from `start`, which is a multiple of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block {
    order: u32,
    pub start: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Allocator {
    /// Smallest first.
    free: BTreeSet<Block>,
}

impl Allocator {
    /// No block will straddle two of the ranges, which do not touch.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Allocator {
        let mut free = BTreeSet::new();
        for Range { mut start, end } in ranges {
            while start < end {
                let order = start.trailing_zeros().min((end - start).ilog2());
                free.insert(Block { order, start });
                start += 1 << order;
            }
        }
        Allocator { free }
    }

    pub fn allocate(&mut self, len: u64) -> Option<Block> {
        let order = len.checked_next_power_of_two()?.ilog2();
        let found = *self.free.range(Block { order, start: 0 }..).next()?;
        self.free.remove(&found);
        let upper_half = |order| Block { order, start: found.start + (1 << order) };
        self.free.extend((order..found.order).map(upper_half));
        Some(Block { order, start: found.start })
    }

    pub fn free(&mut self, Block { mut order, mut start }: Block) {
        while self.free.remove(&Block { order, start: start ^ 1 << order }) {
            (start, order) = (start & !(1 << order), order + 1);
        }
        self.free.insert(Block { order, start });
    }

    /// The most that [`allocate`](Self::allocate) would give.
    pub fn largest(&self) -> u64 {
        self.free.last().map_or(0, |block| 1 << block.order)
    }
}
