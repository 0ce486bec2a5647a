//! Memory that stays registered, so that allocating and freeing it for every message is cheap.

use std::collections::BTreeMap;

use toroid_rdma::{Buffer, BufferId, Endpoint, Permission, Result};

/// Freed blocks are kept up to this many bytes in all.
const SPARE_BYTES: usize = 256 << 20;
const PAGE: usize = 4096;

/// A buffer that peers may put into. The pool knows it until it is discarded.
pub struct Block {
    pub buffer: Buffer,
    pub id: BufferId,
}

#[derive(Default)]
pub struct Pool {
    /// The end and the id of every block, by its start.
    blocks: BTreeMap<usize, (usize, BufferId)>,
    /// By the [`class`] of their length, the warmest last.
    #[allow(clippy::vec_box, reason = "a block changes hands too often to be copied")]
    spare: Vec<Vec<Box<Block>>>,
    spare_bytes: usize,
}

/// The number of the shortest class of blocks that hold `len` bytes, and their length. Eight to an
/// octave waste at most an eighth.
#[inline(always)]
fn class(len: usize) -> (usize, usize) {
    let last_page = len.saturating_sub(1) / PAGE;
    let octave = (last_page | 8).ilog2() - 3;
    let steps = last_page >> octave;
    (8 * octave as usize + steps, ((steps + 1) << octave).saturating_mul(PAGE))
}

impl Pool {
    /// At least `len` bytes, aligned to a page.
    #[inline(always)]
    pub fn take(&mut self, endpoint: &Endpoint, len: usize) -> Result<Box<Block>> {
        let (class, len) = class(len);
        let Some(block) = self.spare.get_mut(class).and_then(Vec::pop) else {
            return self.make(endpoint, len);
        };
        self.spare_bytes -= len;
        Ok(block)
    }

    #[cold]
    fn make(&mut self, endpoint: &Endpoint, len: usize) -> Result<Box<Block>> {
        let buffer = endpoint.alloc(len)?;
        let id = endpoint.register(&buffer, Permission::ReadWrite)?;
        let start = buffer.as_ptr().addr();
        self.blocks.insert(start, (start + len, id));
        Ok(Box::new(Block { buffer, id }))
    }

    #[inline(always)]
    pub fn give(&mut self, endpoint: &Endpoint, block: Box<Block>) {
        let (class, len) = class(block.buffer.len());
        if len > SPARE_BYTES {
            return self.discard(endpoint, *block);
        }
        if self.spare_bytes + len > SPARE_BYTES {
            // Otherwise lengths that are no longer asked for would crowd out the rest.
            self.discard_spares(endpoint);
        }
        if self.spare.len() <= class {
            self.spare.resize_with(class + 1, Vec::new);
        }
        self.spare_bytes += len;
        self.spare[class].push(block);
    }

    #[cold]
    fn discard_spares(&mut self, endpoint: &Endpoint) {
        let stale = std::mem::take(&mut self.spare).into_iter().flatten();
        stale.for_each(|block| self.discard(endpoint, *block));
        self.spare_bytes = 0;
    }

    /// Frees a block for good, so that no late put can reach its next user.
    pub fn discard(&mut self, endpoint: &Endpoint, block: Block) {
        self.blocks.remove(&block.buffer.as_ptr().addr());
        // If this fails, the endpoint keeps the memory until its own end.
        let _ = endpoint.unregister(block.id);
    }

    /// The block that holds all of a range, and the range's offset in it.
    pub fn find(&self, start: *const u8, len: usize) -> Option<(BufferId, u64)> {
        let (first, &(end, id)) = self.blocks.range(..=start.addr()).next_back()?;
        (start.addr().checked_add(len)? <= end).then(|| (id, (start.addr() - first) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_has_the_class_of_the_block_that_holds_it() {
        let edges = (0..40).flat_map(|bit| (8..16).map(move |step| step << bit));
        for len in edges.flat_map(|edge: usize| [edge - 1, edge, edge + 1]).chain([0]) {
            let (number, room) = class(len);
            assert!((len..=len + PAGE.max(len / 8)).contains(&room), "{len} in {room}");
            assert_eq!(class(room), (number, room));
            assert_eq!(class(room + 1).0, number + 1);
        }
        assert_eq!(class(usize::MAX).1, usize::MAX);
    }
}
