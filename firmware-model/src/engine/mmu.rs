//! The MMU: which extents of a context's paged buffers are present, and at which bus addresses.

use std::collections::BTreeMap;
use std::ops::Range;

use toroid_card::{BufferKey, Iova, Status};

#[derive(Default)]
pub(super) struct Mmu {
    /// By slot and first offset: where each ends, and the address of its first byte.
    extents: BTreeMap<(u32, u64), (u64, Iova)>,
}

impl Mmu {
    pub fn map(&mut self, key: BufferKey, bytes: Range<u64>, address: Iova) {
        self.invalidate(key, bytes.clone());
        self.extents.insert((key.slot(), bytes.start), (bytes.end, address));
    }

    /// Removes every extent that overlaps `bytes`.
    pub fn invalidate(&mut self, key: BufferKey, bytes: Range<u64>) {
        let slot = key.slot();
        while let Some((&place, &(end, _))) =
            self.extents.range((slot, 0)..(slot, bytes.end)).next_back()
            && end > bytes.start
        {
            self.extents.remove(&place);
        }
    }

    /// The address of `len` bytes that are within their buffer, if one extent holds them all.
    #[inline(never)]
    pub fn translate(&self, key: BufferKey, offset: u64, len: u64) -> Result<Iova, Status> {
        match self.extents.range((key.slot(), 0)..=(key.slot(), offset)).next_back() {
            _ if len == 0 => Ok(Iova(0)),
            Some((&(_, start), &(end, address))) if offset + len <= end => {
                Ok(address.offset(offset - start))
            }
            _ => Err(Status::NotPresent),
        }
    }
}
