//! Memory that stays registered, so that allocating and freeing it for every message is cheap.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use toroid_rdma::{Buffer, BufferId, Endpoint, Permission, Result};

/// Freed blocks are kept up to this many bytes in all.
const SPARE_BYTES: usize = 256 << 20;
const SMALLEST: usize = 4096;

/// A buffer that peers may put into. The pool knows it until it is discarded.
pub struct Block {
    pub buffer: Buffer,
    pub id: BufferId,
}

#[derive(Default)]
pub struct Pool {
    /// The end and the id of every block, by its start.
    blocks: BTreeMap<usize, (usize, BufferId)>,
    /// By length, the warmest last.
    spare: FxHashMap<usize, Vec<Block>>,
    spare_bytes: usize,
}

impl Pool {
    /// At least `len` bytes, aligned to a page.
    pub fn take(&mut self, endpoint: &Endpoint, len: usize) -> Result<Block> {
        // Eight lengths to an octave waste at most an eighth.
        let step = SMALLEST.max(1 << len.max(1).ilog2() >> 3);
        let len = len.max(1).checked_next_multiple_of(step).unwrap_or(len);
        if let Some(block) = self.spare.get_mut(&len).and_then(Vec::pop) {
            self.spare_bytes -= len;
            return Ok(block);
        }
        let buffer = endpoint.alloc(len)?;
        let id = endpoint.register(&buffer, Permission::ReadWrite)?;
        let start = buffer.as_ptr().addr();
        self.blocks.insert(start, (start + len, id));
        Ok(Block { buffer, id })
    }

    pub fn give(&mut self, endpoint: &Endpoint, block: Block) {
        let len = block.buffer.len();
        if len > SPARE_BYTES {
            return self.discard(endpoint, block);
        }
        if self.spare_bytes + len > SPARE_BYTES {
            // Otherwise lengths that are no longer asked for would crowd out the rest.
            let stale = std::mem::take(&mut self.spare).into_values().flatten();
            stale.for_each(|block| self.discard(endpoint, block));
            self.spare_bytes = 0;
        }
        self.spare_bytes += len;
        self.spare.entry(len).or_default().push(block);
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
