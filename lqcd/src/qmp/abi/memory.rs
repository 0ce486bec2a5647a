//! Allocations, and descriptions of where a message lies.

use std::ffi::{c_int, c_void};
use std::ptr;

use toroid_rdma::{Error, ErrorKind, foreign};

use super::boxes::{Boxed, boxed};
use super::machine::MESSENGER;
use super::status::Outcome;
use super::{array, natural, required};
use crate::qmp::invalid;
use crate::qmp::pieces::{Pieces, Run};
use crate::qmp::pool::Block;

/// A `QMP_mem_t`.
struct Allocation {
    start: *mut u8,
    block: Option<Box<Block>>,
    /// Stands in for the block before QMP is initialized.
    _plain: Vec<u8>,
}

/// What a `QMP_msgmem_t` points to.
pub struct Region {
    pub base: *mut u8,
    pub pieces: Pieces,
}

boxed!(Allocation, Region);

#[inline(always)]
fn allocate(len: usize, alignment: usize) -> Outcome<Allocation> {
    let alignment = alignment.max(1);
    let aligned = |start: *mut u8| start.map_addr(|at| at.next_multiple_of(alignment));
    let Ok(messenger) = MESSENGER.get() else {
        let mut plain = Vec::new();
        let reserved = plain.try_reserve_exact(len.saturating_add(alignment));
        reserved.map_err(|error| Error::new(ErrorKind::NoMemory, error))?;
        return Ok(Allocation { start: aligned(plain.as_mut_ptr()), block: None, _plain: plain });
    };
    let slack = if 4096usize.is_multiple_of(alignment) { 0 } else { alignment };
    let block = messenger.allocate(len.saturating_add(slack))?;
    Ok(Allocation { start: aligned(block.buffer.as_ptr()), block: Some(block), _plain: Vec::new() })
}

#[inline(always)]
fn region(base: *mut u8, runs: &[Run]) -> Outcome<Region> {
    let pieces = Pieces::new(runs).ok_or_else(|| invalid("the message is longer than memory"))?;
    if foreign::find(base).is_some() {
        return Err(
            invalid("the message is in a GPU's memory, and QMP takes only the host's").into()
        );
    }
    Ok(Region { base, pieces })
}

export! {
    fn QMP_allocate_memory(len: usize) -> Option<Box<Allocation>> {
        allocate(len, 64)
    }

    fn QMP_allocate_aligned_memory(
        len: usize,
        alignment: usize,
        _flags: c_int,
    ) -> Option<Box<Allocation>> {
        allocate(len, alignment)
    }

    fn QMP_get_memory_pointer(memory: Option<&Allocation>) -> *const c_void {
        Ok(required(memory, "the memory")?.start.cast_const().cast())
    }

    fn QMP_free_memory(memory: Option<Box<Allocation>>) -> () {
        let Some(mut memory) = memory else { return Ok(()) };
        if let (Some(block), Ok(messenger)) = (memory.block.take(), MESSENGER.get()) {
            messenger.free(block);
        }
        memory.free();
        Ok(())
    }

    fn QMP_declare_msgmem(base: *mut u8, len: usize) -> Option<Box<Region>> {
        region(base, &[Run { offset: 0, len, count: 1, stride: 0 }])
    }

    fn QMP_declare_strided_msgmem(
        base: *mut u8,
        len: usize,
        count: c_int,
        stride: isize,
    ) -> Option<Box<Region>> {
        region(base, &[Run { offset: 0, len, count: natural(count, "nblocks")?, stride }])
    }

    fn QMP_declare_strided_array_msgmem(
        bases: *const *mut u8,
        lens: *const usize,
        counts: *const c_int,
        strides: *const isize,
        runs: c_int,
    ) -> Option<Box<Region>> {
        let runs = natural(runs, "the count")?;
        // SAFETY: the caller's arrays.
        let (bases, lens, counts, strides) = unsafe {
            (
                array(bases, runs, "base")?,
                array(lens, runs, "blksize")?,
                array(counts, runs, "nblocks")?,
                array(strides, runs, "stride")?,
            )
        };
        let base = bases.first().copied().unwrap_or(ptr::null_mut());
        let run = |i: usize| {
            let offset = bases[i].addr().wrapping_sub(base.addr()) as isize;
            Ok(Run {
                offset,
                len: lens[i],
                count: natural(counts[i], "nblocks")?,
                stride: strides[i],
            })
        };
        region(base, &(0..runs).map(run).collect::<Outcome<Vec<_>>>()?)
    }

    fn QMP_declare_indexed_msgmem(
        base: *mut u8,
        lens: *const c_int,
        indices: *const c_int,
        element: c_int,
        runs: c_int,
    ) -> Option<Box<Region>> {
        let (element, runs) = (natural(element, "elemsize")?, natural(runs, "the count")?);
        // SAFETY: the caller's arrays.
        let (lens, indices) =
            unsafe { (array(lens, runs, "blocklen")?, array(indices, runs, "index")?) };
        let run = |(&len, &index): (&c_int, &c_int)| {
            let len = natural(len, "blocklen")? * element;
            Ok(Run { offset: index as isize * element as isize, len, count: 1, stride: 0 })
        };
        region(base, &lens.iter().zip(indices).map(run).collect::<Outcome<Vec<_>>>()?)
    }

    fn QMP_free_msgmem(region: Option<Box<Region>>) -> () {
        region.into_iter().for_each(Boxed::free);
        Ok(())
    }
}
