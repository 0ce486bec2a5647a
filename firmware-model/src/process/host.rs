//! DMA within one process, through a table that plays the IOMMU.
//!
//! A bus address is the number of a map and an offset into it, so translating, mapping and
//! unmapping each take a few instructions, and maps may overlap.

pub(super) mod peers;

use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toroid_card::atomic::Update;
use toroid_card::bus::HostRange;
use toroid_card::host::INLINE_BYTES;
use toroid_card::inline::{self, Inline};
use toroid_card::piece::Row;
use toroid_card::registers::Vector;
use toroid_card::ring::{ENTRY_BYTES, Mapped};
use toroid_card::{Access, BusError, Iova, Status, copy, copy_shared};

use super::{Panel, PanelHeader};
use crate::host::update_by_copy;
use crate::{Backing, ContextCounters, Fault, Home, Host, peer};

const OFFSET_BITS: u32 = 42;
const MAX_MAPS: usize = 1 << (64 - OFFSET_BITS);

#[derive(Clone, Copy)]
struct Map {
    start: *mut u8,
    readable: u64,
    writable: u64,
    file: Option<(RawFd, u32)>,
}

const UNMAPPED: Map = Map { start: ptr::dangling_mut(), readable: 0, writable: 0, file: None };

pub(super) struct ProcessHost {
    /// Map 0 is always empty.
    maps: Vec<Map>,
    vacant: Vec<u32>,
    header: NonNull<PanelHeader>,
    panel: Arc<Panel>,
    peers: Box<peers::PeerMaps>,
}

// SAFETY: the pointers are to memory of the process, not of a thread.
unsafe impl Send for ProcessHost {}

impl ProcessHost {
    pub fn new(panel: Arc<Panel>) -> ProcessHost {
        ProcessHost {
            maps: vec![UNMAPPED],
            vacant: Vec::new(),
            header: panel.header().into(),
            panel,
            peers: Box::default(),
        }
    }

    pub fn panel(&self) -> &Arc<Panel> {
        &self.panel
    }

    /// # Safety
    /// As for [`ContextBus::dma_map`](toroid_card::ContextBus::dma_map).
    #[inline(always)]
    pub unsafe fn map(&mut self, range: HostRange) -> Result<Iova, BusError> {
        let len = range.len as u64;
        let number = match self.vacant.last() {
            Some(&number) if len >> OFFSET_BITS == 0 => number,
            _ => self.make_room(len)?,
        };
        self.maps[number as usize] = Map {
            start: range.start,
            readable: len,
            writable: if range.access == Access::Write { len } else { 0 },
            file: range.file.map(identify).transpose()?,
        };
        self.vacant.pop();
        Ok(Iova(u64::from(number) << OFFSET_BITS))
    }

    #[cold]
    fn make_room(&mut self, len: u64) -> Result<u32, BusError> {
        if len >> OFFSET_BITS != 0 || self.maps.len() == MAX_MAPS {
            return Err(BusError::Exhausted(format!(
                "the modelled card maps {MAX_MAPS} ranges of up to 4 TiB each, and cannot add one \
                 of {len} bytes: use fewer or shorter ones"
            )));
        }
        let number = self.maps.len() as u32;
        self.maps.push(UNMAPPED);
        self.vacant.push(number);
        Ok(number)
    }

    #[inline(always)]
    pub fn unmap(&mut self, address: Iova) {
        let number = (address.0 >> OFFSET_BITS) as usize;
        if let Some(map) = self.maps.get_mut(number).filter(|map| map.readable > 0) {
            *map = UNMAPPED;
            self.vacant.push(number as u32);
        } else {
            self.unmap_peer(number as u32);
        }
    }

    #[inline(always)]
    fn split(&self, address: Iova) -> Result<(&Map, u64), Fault> {
        let map = self.maps.get((address.0 >> OFFSET_BITS) as usize).ok_or(Fault)?;
        Ok((map, address.0 & ((1 << OFFSET_BITS) - 1)))
    }

    #[inline(always)]
    fn translate(&self, address: Iova, len: u64, access: Access) -> Result<*mut u8, Fault> {
        let (map, offset) = self.split(address)?;
        let size = if access == Access::Write { map.writable } else { map.readable };
        match offset.checked_add(len) {
            Some(end) if end <= size => Ok(map.start.wrapping_add(offset as usize)),
            _ => Err(Fault),
        }
    }

    #[inline(always)]
    fn words(&self, address: Iova, len: usize) -> Result<NonNull<u8>, Fault> {
        let start = self.translate(address, len as u64, Access::Write)?;
        NonNull::new(start).filter(|start| start.cast::<u64>().is_aligned()).ok_or(Fault)
    }

    #[inline(always)]
    fn header(&self) -> &PanelHeader {
        // SAFETY: it is in `self.panel`.
        unsafe { self.header.as_ref() }
    }
}

#[cold]
fn identify(fd: RawFd) -> Result<(RawFd, u32), BusError> {
    // SAFETY: a mapped range keeps its file open.
    let status = nix::sys::stat::fstat(unsafe { BorrowedFd::borrow_raw(fd) });
    Ok((fd, status.map_err(BusError::during("identify shared memory"))?.st_ino as u32))
}

/// Copies `count` blocks from the first start and stride to the second.
///
/// # Safety
/// As for [`ptr::copy`], for each block.
#[inline]
unsafe fn copy_blocks(ends: [(*mut u8, usize); 2], block: usize, count: usize) {
    let [(from, from_stride), (to, to_stride)] = ends;
    let nth = |i: usize| (from.wrapping_add(i * from_stride), to.wrapping_add(i * to_stride));
    let blocks = (0..count).map(nth);
    // The distance from a block to its copy changes evenly, so the first and the last bound it.
    let [first, last] = [nth(0), nth(count.saturating_sub(1))]
        .map(|(from, to)| to.addr().wrapping_sub(from.addr()) as isize);
    let are_apart = first.min(last) >= block as isize || first.max(last) <= -(block as isize);
    // A short block is two moves that may overlap, which is quicker than a call.
    macro_rules! in_halves {
        ($half:literal) => {
            for (from, to) in blocks {
                from.copy_to(to, $half);
                from.add(block - $half).copy_to(to.add(block - $half), $half);
            }
        };
    }
    // SAFETY: every access lies within a block.
    unsafe {
        match block {
            4..8 if are_apart => in_halves!(4),
            8..16 if are_apart => in_halves!(8),
            16..=32 if are_apart => in_halves!(16),
            33..=64 if are_apart => in_halves!(32),
            65..=128 if are_apart => in_halves!(64),
            _ => blocks.for_each(|(from, to)| copy(from, to, block)),
        }
    }
}

impl Host for ProcessHost {
    type Ring = Mapped;

    fn ring(&self, start: Iova, entries: usize, consumed: Iova) -> Result<Mapped, Fault> {
        let (entries, consumed) =
            (self.words(start, entries * ENTRY_BYTES)?, self.words(consumed, 8)?);
        // SAFETY: by `map`'s contract the memory is valid while a register points at it.
        Ok(unsafe { Mapped::new(entries, consumed) })
    }

    #[inline(always)]
    fn check(&self, start: Iova, len: u64, access: Access) -> Result<(), Fault> {
        self.pointer(start, len, access).map(drop)
    }

    #[inline(always)]
    fn pointer(&self, start: Iova, len: u64, access: Access) -> Result<*mut u8, Fault> {
        self.translate(start, len, access).or_else(|_| self.on_peer(start, len))
    }

    #[inline(always)]
    unsafe fn read(&self, from: Iova, to: *mut u8, len: usize) -> Result<(), Fault> {
        let Ok(from) = self.translate(from, len as u64, Access::Read) else {
            // SAFETY: passed on from the caller.
            return unsafe { self.read_peer(from, to, len) };
        };
        // SAFETY: `map`'s caller vouches for one range, and this one's for the other.
        unsafe { copy_shared(from, to, len) };
        Ok(())
    }

    #[inline(always)]
    unsafe fn write(&self, to: Iova, from: *const u8, len: usize) -> Result<(), Fault> {
        let Ok(to) = self.translate(to, len as u64, Access::Write) else {
            // SAFETY: passed on from the caller.
            return unsafe { self.write_peer(to, from, len) };
        };
        // SAFETY: as in `read`.
        unsafe { copy(from, to, len) };
        Ok(())
    }

    #[inline(always)]
    unsafe fn write_shared(&self, to: Iova, from: *const u8, len: usize) -> Result<(), Fault> {
        // SAFETY: as in `read`.
        unsafe {
            match self.translate(to, len as u64, Access::Write) {
                Ok(to) => copy_shared(from, to, len),
                Err(Fault) => self.write_peer(to, from, len)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn lend(&self, start: Iova, len: usize) -> Option<NonNull<[u8]>> {
        let start = self.translate(start, len as u64, Access::Read).ok()?;
        Some(NonNull::slice_from_raw_parts(NonNull::new(start)?, len))
    }

    #[inline(always)]
    fn write_inline(&self, to: Iova, words: Inline, len: usize) -> Result<(), Fault> {
        let len = len.min(INLINE_BYTES);
        let Ok(to) = self.translate(to, len as u64, Access::Write) else {
            return self.write_peer_inline(to, len, (words[0], words[1]), (words[2], words[3]));
        };
        // SAFETY: the range is mapped, and no longer than `words`.
        unsafe { inline::store(to, words, len) };
        Ok(())
    }

    #[inline(always)]
    fn write_count(&self, to: Iova, count: u64) -> Result<(), Fault> {
        // SAFETY: the word is mapped and aligned, and the host reads it atomically.
        unsafe { self.words(to, 8)?.cast::<AtomicU64>().as_ref() }.store(count, Ordering::Release);
        Ok(())
    }

    #[inline]
    unsafe fn copy_row(
        &self,
        base: Iova,
        access: Access,
        own: *mut u8,
        row: Row,
    ) -> Result<(), Fault> {
        let (start, [span, _]) = (base.offset(row.starts[0]), row.spans());
        let on_host = self.translate(start, span, access);
        let mut ends = [
            (on_host.or_else(|_| self.on_peer(start, span))?, row.strides[0] as usize),
            (own.wrapping_add(row.starts[1] as usize), row.strides[1] as usize),
        ];
        if access == Access::Write {
            ends.reverse();
        }
        if on_host.is_err() {
            // SAFETY: as below.
            return unsafe { peer::copy_blocks(ends, row.block as usize, row.count as usize) };
        }
        // SAFETY: `map`'s caller vouches for one end, and this one's for the other.
        unsafe { copy_blocks(ends, row.block as usize, row.count as usize) };
        Ok(())
    }

    fn update(&self, at: Iova, update: Update) -> Result<u64, Status> {
        let Ok(word) = self.translate(at, update.width, Access::Write) else {
            // No other engine updates a word on a peer device in place.
            return self.on_peer(at, update.width).map(|_| update_by_copy(self, at, update))?;
        };
        // SAFETY: the word is mapped for writing.
        unsafe { update.apply(word) }
    }

    fn backing(&self, start: Iova) -> Option<Backing> {
        let (map, offset) = self.split(start).ok()?;
        match map.file {
            Some((fd, inode)) => Some(Backing { home: Home::File, fd, inode, offset }),
            None if map.readable > 0 => {
                let offset = map.start.expose_provenance() as u64 + offset;
                Some(Backing { home: Home::Process, fd: -1, inode: 0, offset })
            }
            None => self.peer_backing(start),
        }
    }

    fn arm(&self, vectors: u64) {
        self.header().signals.arm(vectors);
    }

    #[inline(always)]
    fn raise_armed(&self) {
        self.header().signals.raise_armed();
    }

    fn raise(&self, vector: Vector) {
        self.header().signals.raise(vector);
    }

    #[inline(always)]
    fn counters(&self) -> &ContextCounters {
        &self.header().counters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_may_overlap_its_own_copy() {
        let original: Vec<u8> = (0..2000u32).map(|at| (at % 251) as u8).collect();
        for block in 1..140 {
            for (to, stride) in [(301, 300), (297, 300), (0, 449), (0, 601), (600, 150)] {
                let (mut expected, mut bytes) = (original.clone(), original.clone());
                for turn in 0..3 {
                    let from = 300 + 300 * turn;
                    expected.copy_within(from..from + block, to + stride * turn);
                }
                let start = bytes.as_mut_ptr();
                // SAFETY: every block is within the bytes.
                unsafe { copy_blocks([(start.add(300), 300), (start.add(to), stride)], block, 3) };
                assert!(bytes == expected, "{block} bytes to {to}, {stride} apart");
            }
        }
    }
}
