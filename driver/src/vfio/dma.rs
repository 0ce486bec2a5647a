//! One process's DMA maps, within its share of the IOMMU.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::libc::{EFAULT, ENOMEM, ENOSPC};
use toroid_card::bus::{DmaBudget, HostRange};
use toroid_card::{Access, BusError, Iova};

use super::Share;
use super::iommu::{Geometry, Iommu};
use super::iova::{Allocator, Block};

/// One map, which [`AddressSpace::unmap`] must be given back.
#[derive(Debug)]
pub(super) struct Map {
    /// That of the first byte asked for.
    pub address: Iova,
    pages: Range<u64>,
    block: Block,
}

pub(super) struct AddressSpace<I> {
    pub iommu: I,
    geometry: Geometry,
    /// This share's part of the container's entries.
    entries: u32,
    /// And of its addresses.
    span: u64,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    addresses: Allocator,
    bytes: u64,
    entries: u32,
}

impl Geometry {
    /// A share's slice of each range. Page 0 is left out, so that a null address always faults.
    fn windows(&self, share: Share) -> impl Iterator<Item = Range<u64>> {
        let page = self.page_bytes;
        let slice = move |range: &Range<u64>| {
            let first = range.start.max(1).div_ceil(page);
            let pages = share.of((range.end / page).saturating_sub(first));
            (!pages.is_empty()).then(|| (first + pages.start) * page..(first + pages.end) * page)
        };
        self.ranges.iter().filter_map(slice)
    }

    /// What one entry in the page table's second level covers.
    fn huge_page_bytes(&self) -> u64 {
        self.page_bytes * (self.page_bytes / size_of::<u64>() as u64)
    }
}

impl<I: Iommu> AddressSpace<I> {
    pub fn new(iommu: I, share: Share) -> Result<Self, BusError> {
        let geometry = iommu.geometry().map_err(BusError::during("learn the IOMMU's limits"))?;
        let addresses = Allocator::new(geometry.windows(share));
        Ok(AddressSpace {
            iommu,
            entries: geometry.entries / share.count,
            span: geometry.windows(share).map(|window| window.end - window.start).sum(),
            geometry,
            ledger: Mutex::new(Ledger { addresses, bytes: 0, entries: 0 }),
        })
    }

    /// # Safety
    /// As for [`ContextBus::dma_map`](toroid_card::ContextBus::dma_map).
    pub unsafe fn map(&self, range: HostRange) -> Result<Map, BusError> {
        let (page, huge) = (self.geometry.page_bytes, self.geometry.huge_page_bytes());
        let refused = |cause| {
            BusError::during(&format!("map {} bytes at {:p} for the card", range.len, range.start))(
                cause,
            )
        };
        let first_byte = range.start.expose_provenance() as u64;
        let end = first_byte
            .checked_add(range.len as u64)
            .and_then(|end| end.checked_next_multiple_of(page));
        let host = first_byte - first_byte % page;
        let len = end.ok_or_else(|| refused(io::Error::from_raw_os_error(EFAULT)))? - host;
        // The IOMMU uses a huge page only where both addresses are aligned alike.
        let skew = if len >= huge { host % huge } else { 0 };

        let mut ledger = self.ledger();
        if ledger.entries >= self.entries {
            return Err(self.out_of_entries(&ledger));
        }
        let block = ledger.addresses.allocate(skew + len).ok_or_else(|| {
            BusError::Exhausted(format!(
                "cannot map {len} bytes for the card: the longest free run of this rank's IOMMU \
                 addresses has {}: map less at once, or put fewer ranks on the card",
                ledger.addresses.largest()
            ))
        })?;
        let pages = block.start + skew..block.start + skew + len;
        // SAFETY: passed on from the caller. The card is never pointed at the rest of the pages.
        let pin = |access| unsafe { self.iommu.map(pages.clone(), host, access) };
        let pinned = match range.access {
            Access::Read if !self.geometry.read_pins_are_coherent => {
                pin(Access::Write).or_else(|_| pin(Access::Read))
            }
            access => pin(access),
        };
        if let Err(cause) = pinned {
            ledger.addresses.free(block);
            return Err(match (cause.raw_os_error(), self.iommu.pin_limit()) {
                (Some(ENOSPC), _) => self.out_of_entries(&ledger),
                (Some(ENOMEM), Some(limit)) => BusError::Exhausted(format!(
                    "cannot pin {len} more bytes for the card: this rank would need {} KiB, and \
                     its memlock limit is {} KiB: raise it with `ulimit -l unlimited`, as \
                     `toroid doctor` explains",
                    (ledger.bytes + len) >> 10,
                    limit >> 10
                )),
                _ => refused(cause),
            });
        }
        ledger.bytes += len;
        ledger.entries += 1;
        Ok(Map { address: Iova(pages.start + first_byte % page), pages, block })
    }

    pub fn unmap(&self, map: Map) {
        // Pages that will not go stay pinned, so their addresses stay taken and counted.
        if self.iommu.unmap(map.pages.clone()).is_ok() {
            let mut ledger = self.ledger();
            ledger.addresses.free(map.block);
            ledger.bytes -= map.pages.end - map.pages.start;
            ledger.entries -= 1;
        }
    }

    /// Removes all that the holder of another share has mapped.
    pub fn clear(&self, share: Share) -> io::Result<()> {
        self.geometry.windows(share).try_for_each(|window| self.iommu.unmap(window))
    }

    pub fn budget(&self) -> DmaBudget {
        let ledger = self.ledger();
        DmaBudget {
            page_bytes: self.geometry.page_bytes as usize,
            bytes: self.iommu.pin_limit().unwrap_or(u64::MAX).min(self.span),
            bytes_used: ledger.bytes,
            entries: self.entries,
            entries_used: ledger.entries,
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn out_of_entries(&self, ledger: &Ledger) -> BusError {
        BusError::Exhausted(format!(
            "this rank needs {} DMA maps, and may have {} of the card's {}: register fewer, larger \
             buffers, or write a higher limit to \
             /sys/module/vfio_iommu_type1/parameters/dma_entry_limit",
            ledger.entries + 1,
            self.entries,
            self.geometry.entries
        ))
    }
}

#[cfg(test)]
mod tests;
