//! Gives local memory a bus address.
//!
//! An arena is mapped once and for all. Any other memory is mapped for one transfer or one
//! registration, so a map can never be stale.

use std::sync::Arc;

use toroid_card::bus::HostRange;
use toroid_card::{Access, ContextBus, Iova};

use super::{Arena, Owner, Slice};
use crate::Result;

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
    latest: Span,
    /// In order of address.
    arenas: Vec<(Span, Arc<Arena>)>,
}

impl Maps {
    /// The bus address of `local`, if it lies in the arena that [`find`](Self::find) last found.
    #[inline(always)]
    pub fn find_in_latest(&self, local: Local<'_>) -> Option<Iova> {
        self.latest.translate(local)
    }

    /// The bus address of `local`, if it lies in a mapped arena.
    #[inline(always)]
    pub fn find(&mut self, local: Local<'_>) -> Option<Iova> {
        self.latest.translate(local).or_else(|| {
            let after = self.arenas.partition_point(|(span, _)| span.start <= local.start.addr());
            let span = self.arenas.get(after.checked_sub(1)?)?.0;
            span.translate(local).inspect(|_| self.latest = span)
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
