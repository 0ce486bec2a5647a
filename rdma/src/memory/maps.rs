//! Gives local memory a bus address.
//!
//! An arena is mapped once and for all. Any other memory is mapped for one transfer or one
//! registration, so a map can never be stale. A bus that maps addresses, not pages, needs only a
//! few wide windows for the local side of all transfers.

use std::sync::Arc;

use toroid_card::bus::HostRange;
use toroid_card::{Access, ContextBus, Iova};

use super::{Arena, Owner, Slice};
use crate::Result;

/// The size and alignment of a window.
const WINDOW: usize = 1 << 41;

/// The local side of a transfer or a registration.
#[derive(Clone, Copy)]
pub(crate) struct Local<'a> {
    pub start: *mut u8,
    pub len: usize,
    /// `None` if the caller has promised to keep the memory valid.
    pub owner: Option<&'a Arc<Owner>>,
}

impl Local<'_> {
    #[inline(always)]
    pub fn raw(start: *const u8, len: usize) -> Local<'static> {
        Local { start: start.cast_mut(), len, owner: None }
    }
}

impl<'a> From<Slice<'a>> for Local<'a> {
    #[inline(always)]
    fn from(slice: Slice<'a>) -> Local<'a> {
        Local { start: slice.start.as_ptr(), len: slice.len, owner: Some(slice.owner) }
    }
}

/// What must be kept for as long as the card may touch some memory.
#[derive(Default)]
pub(crate) struct Hold {
    pub own_map: Option<(Iova, usize)>,
    pub owner: Option<Arc<Owner>>,
}

impl Hold {
    #[inline(always)]
    pub fn release(self, bus: &mut impl ContextBus) {
        if let Some((address, len)) = self.own_map {
            bus.dma_unmap(address, len);
        }
        drop(self.owner);
    }
}

#[derive(Clone, Copy, Default)]
struct Span {
    start: usize,
    len: usize,
    address: Iova,
}

impl Span {
    #[inline(always)]
    fn translate(&self, local: Local<'_>) -> Option<Iova> {
        let offset = local.start.addr().wrapping_sub(self.start);
        (offset < self.len && local.len <= self.len - offset)
            .then(|| self.address.offset(offset as u64))
    }
}

/// The arenas that one context has mapped.
#[derive(Default)]
pub(crate) struct Maps {
    /// The arena or window that a transfer last used.
    latest: Span,
    windows: Vec<Span>,
    /// In order of address.
    arenas: Vec<(Span, Arc<Arena>)>,
}

impl Maps {
    /// The bus address of `local`, if it lies where the last transfer's memory did.
    #[inline(always)]
    pub fn find_in_latest(&self, local: Local<'_>) -> Option<Iova> {
        self.latest.translate(local)
    }

    /// The bus address of `local`, if it lies in a mapped arena.
    pub fn find(&self, local: Local<'_>) -> Option<Iova> {
        self.arena_at(local)?.translate(local)
    }

    fn arena_at(&self, local: Local<'_>) -> Option<Span> {
        let after = self.arenas.partition_point(|(span, _)| span.start <= local.start.addr());
        Some(self.arenas[after.checked_sub(1)?].0)
    }

    /// The bus address of a transfer's memory, if it needs no map of its own.
    #[inline(always)]
    pub fn find_for_transfer(
        &mut self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
    ) -> Option<Iova> {
        self.find_in_latest(local).or_else(|| {
            let span = if bus.maps_addresses() {
                self.window_at(bus, local)
            } else {
                self.arena_at(local)
            }?;
            span.translate(local).inspect(|_| self.latest = span)
        })
    }

    fn window_at(&mut self, bus: &mut impl ContextBus, local: Local<'_>) -> Option<Span> {
        let start = local.start.addr() & !(WINDOW - 1);
        self.windows.iter().find(|window| window.start == start).copied().or_else(|| {
            let first = std::ptr::with_exposed_provenance_mut(start);
            // SAFETY: the card is pointed only at parts that a transfer's maker has vouched for.
            let address = unsafe {
                bus.dma_map(HostRange {
                    start: first,
                    len: WINDOW,
                    access: Access::Write,
                    file: None,
                })
            };
            self.windows.push(Span { start, len: WINDOW, address: address.ok()? });
            self.windows.last().copied()
        })
    }

    /// The bus address of `local`, and the map that was made for it alone, if one was.
    ///
    /// # Safety
    /// The memory is valid for `access`, and unreferenced, for as long as the card is pointed at it.
    #[inline(always)]
    pub unsafe fn map(
        &mut self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
        access: Access,
    ) -> Result<(Iova, Option<(Iova, usize)>)> {
        let Local { start, len, .. } = local;
        if len == 0 {
            return Ok((Iova(0), None));
        }
        if let Some(address) = self.find(local) {
            return Ok((address, None));
        }
        // SAFETY: passed on from the caller.
        let address = unsafe { bus.dma_map(HostRange { start, len, access, file: None }) }?;
        Ok((address, Some((address, len))))
    }

    /// Maps an arena, unless it is mapped. One that the bus has no room for is left out, and its
    /// memory is then mapped piece by piece like any other.
    pub fn adopt(&mut self, bus: &mut impl ContextBus, arena: &Arc<Arena>) {
        let range = arena.range();
        let start = range.start.addr();
        let Err(place) = self.arenas.binary_search_by_key(&start, |(span, _)| span.start) else {
            return;
        };
        // SAFETY: the arena is kept while it is mapped, and `map`'s callers vouch for each use.
        if let Ok(address) = unsafe { bus.dma_map(range) } {
            self.arenas.insert(place, (Span { start, len: range.len, address }, arena.clone()));
        }
        self.drop_released(bus);
    }

    pub fn drop_released(&mut self, bus: &mut impl ContextBus) {
        for (span, _) in self.arenas.extract_if(.., |(_, arena)| arena.is_released()) {
            bus.dma_unmap(span.address, span.len);
            self.latest = Span::default();
        }
    }
}
