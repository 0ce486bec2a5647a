//! Carves zeroed, page-aligned blocks from a few arenas, with no system call once they exist.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use super::{Arena, page_size};
use crate::Result;
use crate::error::error;
use crate::thread::lock;

/// Arenas double from here. A card pins an arena whole, so the first is small.
const FIRST_ARENA: usize = 1 << 20;
const LARGEST_ARENA: usize = 1 << 30;

/// A block this large has an arena to itself, whose pages go back to the system with it.
const OWN_ARENA: usize = 64 << 20;

pub(crate) struct Heap(Mutex<State>);

#[derive(Default)]
struct State {
    huge_pages: bool,
    /// By address.
    arenas: BTreeMap<usize, Carving>,
    shared_bytes: usize,
    /// The free runs: their lengths by address, and their addresses by length.
    runs: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

struct Carving {
    arena: Arc<Arena>,
    /// Bytes from this address on have never been handed out, and so are zero.
    fresh_from: usize,
}

/// An allocation, which is freed when dropped.
pub(crate) struct Block {
    pub start: NonNull<u8>,
    pub arena: Arc<Arena>,
    len: usize,
    heap: Arc<Heap>,
}

impl Heap {
    /// With `huge_pages`, large arenas use those that the host has set aside.
    pub fn new(huge_pages: bool) -> Heap {
        Heap(Mutex::new(State { huge_pages, ..State::default() }))
    }

    pub fn allocate(self: &Arc<Heap>, wanted: usize) -> Result<Block> {
        let len = wanted.max(1).checked_next_multiple_of(page_size());
        let len = len.ok_or_else(|| error!(NoMemory, "cannot allocate {wanted} bytes"))?;
        let mut state = lock(&self.0);
        let address = state.carve(len)?;
        let carving = state.carving_at(address).expect("a block lies in an arena");
        let used_before = carving.fresh_from.saturating_sub(address).min(len);
        carving.fresh_from = carving.fresh_from.max(address + len);
        let arena = carving.arena.clone();
        drop(state);
        let start = NonNull::new(arena.range().start.with_addr(address)).expect("mapped above 0");
        // SAFETY: the block is in the arena, and nobody else has it.
        unsafe { start.write_bytes(0, used_before) };
        Ok(Block { start, arena, len, heap: self.clone() })
    }

    /// The arena that holds all of `len` bytes at `address`.
    pub fn arena_around(&self, address: usize, len: usize) -> Option<Arc<Arena>> {
        let arena = lock(&self.0).carving_at(address)?.arena.clone();
        let range = arena.range();
        (len <= range.start.addr() + range.len - address).then_some(arena)
    }
}

impl State {
    fn carving_at(&mut self, address: usize) -> Option<&mut Carving> {
        let (start, carving) = self.arenas.range_mut(..=address).next_back()?;
        (address - start < carving.arena.range().len).then_some(carving)
    }

    fn carve(&mut self, len: usize) -> Result<usize> {
        if len >= OWN_ARENA {
            return self.add_arena(len);
        }
        let (run, address) = match self.by_length.range((len, 0)..).next() {
            Some(&(run, address)) => (self.take_run(address, run), address),
            None => {
                let size = self.shared_bytes.clamp(FIRST_ARENA, LARGEST_ARENA).max(len);
                let address = self.add_arena(size)?;
                self.shared_bytes += size;
                (size, address)
            }
        };
        if run > len {
            self.add_run(address + len, run - len);
        }
        Ok(address)
    }

    fn add_arena(&mut self, len: usize) -> Result<usize> {
        let arena = Arc::new(Arena::new(len, self.huge_pages)?);
        let address = arena.range().start.addr();
        self.arenas.insert(address, Carving { arena, fresh_from: address });
        Ok(address)
    }

    fn add_run(&mut self, address: usize, len: usize) {
        self.runs.insert(address, len);
        self.by_length.insert((len, address));
    }

    fn take_run(&mut self, address: usize, len: usize) -> usize {
        self.runs.remove(&address);
        self.by_length.remove(&(len, address));
        len
    }

    /// Two arenas may lie end to end, but their runs are in different files and never merge.
    fn free(&mut self, mut address: usize, mut len: usize) {
        let end = address + len;
        if let Some(&after) = self.runs.get(&end).filter(|_| !self.arenas.contains_key(&end)) {
            len += self.take_run(end, after);
        }
        if let Some((&start, &before)) = self.runs.range(..address).next_back()
            && start + before == address
            && !self.arenas.contains_key(&address)
        {
            len += self.take_run(start, before);
            address = start;
        }
        self.add_run(address, len);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let address = self.start.addr().get();
        if self.len < OWN_ARENA {
            lock(&self.heap.0).free(address, self.len);
        } else {
            lock(&self.heap.0).arenas.remove(&address);
            self.arena.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pages(block: &Block) -> impl Iterator<Item = NonNull<u8>> {
        // SAFETY: the offsets are inside the block.
        (0..block.len).step_by(page_size()).map(|offset| unsafe { block.start.add(offset) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_are_zeroed_and_apart_and_merge_when_freed(
            steps in prop::collection::vec((0usize..700_000, any::<Option<prop::sample::Index>>()), 1..40),
        ) {
            let heap = Arc::new(Heap::new(false));
            let mut live = Vec::new();
            for (mark, (len, victim)) in (1u8..).zip(steps) {
                let block = heap.allocate(len).unwrap();
                let arena = block.arena.range();
                prop_assert!(block.len >= len && block.start.addr().get().is_multiple_of(page_size()));
                prop_assert!(block.start.addr().get() + block.len <= arena.start.addr() + arena.len);
                // SAFETY: the block is this test's.
                prop_assert!(pages(&block).all(|page| unsafe { page.replace(mark) } == 0), "not zeroed");
                live.push((mark, block));
                if let Some(victim) = victim {
                    let (mark, block) = live.swap_remove(victim.index(live.len()));
                    // SAFETY: as above.
                    prop_assert!(pages(&block).all(|page| unsafe { page.read() } == mark), "overlapped");
                }
            }
            drop(live);
            let state = lock(&heap.0);
            prop_assert_eq!(state.runs.len(), state.arenas.len());
        }
    }
}
