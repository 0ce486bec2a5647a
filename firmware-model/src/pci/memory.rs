//! The guest's memory, as its IOMMU lets one card see it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use toroid_card::{Access, Iova};

use crate::Fault;

/// Bus addresses that are contiguous in one of the guest's files.
#[derive(Clone)]
struct Piece {
    end: u64,
    file: Arc<MmapRaw>,
    offset: u64,
    access: Access,
}

#[derive(Default)]
pub(super) struct GuestMemory {
    pub is_bus_master: bool,
    /// By first address.
    pieces: BTreeMap<u64, Piece>,
    /// By device, inode and length. A map comes page by page, each with a descriptor of its own.
    files: BTreeMap<[u64; 3], Weak<MmapRaw>>,
}

impl GuestMemory {
    /// Replaces whatever was at those addresses.
    pub fn map(
        &mut self,
        start: u64,
        len: u64,
        access: Access,
        file: &File,
        offset: u64,
    ) -> io::Result<()> {
        self.unmap(start, len);
        let status = file.metadata()?;
        let fits = offset.checked_add(len).is_some_and(|end| end <= status.len());
        let end = start
            .checked_add(len)
            .filter(|_| fits && len > 0)
            .ok_or(io::ErrorKind::InvalidInput)?;
        let identity = [status.dev(), status.ino(), status.len()];
        let file = match self.files.get(&identity).and_then(Weak::upgrade) {
            Some(mapped) => mapped,
            None => {
                let mapped = Arc::new(MmapOptions::new().len(status.len() as usize).map_raw(file)?);
                self.files.retain(|_, file| file.strong_count() > 0);
                self.files.insert(identity, Arc::downgrade(&mapped));
                mapped
            }
        };
        self.pieces.insert(start, Piece { end, file, offset, access });
        Ok(())
    }

    /// The range may cut pieces, and may pass the end of the address space.
    pub fn unmap(&mut self, start: u64, len: u64) {
        let end = start.saturating_add(len);
        self.cut(start);
        self.cut(end);
        while let Some((&first, _)) = self.pieces.range(start..end).next() {
            self.pieces.remove(&first);
        }
    }

    fn cut(&mut self, at: u64) {
        if let Some((first, piece)) = self.pieces.range_mut(..at).next_back()
            && piece.end > at
        {
            let rest = Piece { offset: piece.offset + (at - first), ..piece.clone() };
            piece.end = at;
            self.pieces.insert(at, rest);
        }
    }

    /// Gives `visit` each contiguous part of the range in turn, until one is refused: its pointer,
    /// how far into the range it is, and its length.
    pub fn walk(
        &self,
        Iova(start): Iova,
        len: u64,
        access: Access,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) -> Result<(), Fault> {
        let (mut at, end) = (start, start.checked_add(len).ok_or(Fault)?);
        while at < end {
            let (first, piece) = self.pieces.range(..=at).next_back().ok_or(Fault)?;
            let allowed = self.is_bus_master && [access, Access::Write].contains(&piece.access);
            if piece.end <= at || !allowed {
                return Err(Fault);
            }
            let (place, next) = (piece.offset + (at - first), piece.end.min(end));
            let pointer = piece.file.as_mut_ptr().wrapping_add(place as usize);
            visit(pointer, (at - start) as usize, (next - at) as usize);
            at = next;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::process::SharedMemory;

    const SPAN: u64 = 48;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn maps_and_unmaps_that_do_not_match_leave_each_byte_as_last_told(
            steps in prop::collection::vec((0..SPAN, 1..SPAN, any::<Option<(u8, bool)>>()), 1..20),
        ) {
            let (_, file, _) = SharedMemory::create("guest", 4096).unwrap();
            let mut memory = GuestMemory { is_bus_master: true, ..GuestMemory::default() };
            let mut expected = [None; 2 * SPAN as usize];
            for (start, len, target) in steps {
                let target = target.map(|(offset, writable)| (u64::from(offset), writable));
                match target {
                    Some((offset, true)) => memory.map(start, len, Access::Write, &file, offset).unwrap(),
                    Some((offset, false)) => memory.map(start, len, Access::Read, &file, offset).unwrap(),
                    None => memory.unmap(start, len),
                }
                for at in 0..len {
                    expected[(start + at) as usize] = target.map(|(offset, writable)| (offset + at, writable));
                }
            }
            for (start, access) in (0..SPAN).flat_map(|at| [(at, Access::Read), (at, Access::Write)]) {
                let mut reached = Vec::new();
                // The file is mapped at a multiple of its length.
                let note = |pointer: *mut u8, _, len| reached.extend((0..len).map(|at| (pointer.addr() + at) as u64 % 4096));
                let outcome = memory.walk(Iova(start), 5, access, note).map(|()| reached);
                let allowed = |byte: &Option<(u64, bool)>| byte.filter(|byte| byte.1 || access == Access::Read).map(|byte| byte.0);
                let wanted: Option<Vec<_>> = expected[start as usize..][..5].iter().map(allowed).collect();
                prop_assert_eq!(outcome.ok(), wanted);
            }
            prop_assert!(memory.map(0, 2, Access::Read, &file, 4095).is_err());
            memory.unmap(1, u64::MAX);
            prop_assert!(memory.pieces.is_empty());
        }
    }
}
