//! Gives local memory a bus address.
//!
//! An arena is mapped once and for all, and a registration for as long as it lasts, if the budget
//! has room. The local side of a transfer goes through the cache of pins. Where there is no budget
//! and the bus maps addresses, not pages, a few wide windows serve all transfers instead.

pub(super) mod foreign;

use std::sync::Arc;

use toroid_card::bus::HostRange;
use toroid_card::{Access, ContextBus, Iova};

use super::cache::{Cache, Lease};
use super::{Account, Arena, Heap, Owner, Pin, PinReport, Share, Slice};
use crate::error::error;
use crate::fabric::AnyContext;
use crate::{ErrorKind, Result};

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

/// A map that lasts only as long as its user.
pub(crate) enum OwnMap {
    /// One that no budget counts.
    Free(Iova, usize),
    Pinned(Box<Pin>),
    Cached(#[allow(dead_code, reason = "kept for its drop")] Lease),
    Foreign(#[allow(dead_code, reason = "kept for its drop")] Box<dyn Send>),
}

/// What must be kept for as long as the card may touch some memory.
#[derive(Default)]
pub(crate) struct Hold {
    pub own_map: Option<OwnMap>,
    pub owner: Option<Arc<Owner>>,
}

impl Hold {
    #[inline(always)]
    pub fn release(self, bus: &mut impl ContextBus) {
        match self.own_map {
            Some(OwnMap::Free(address, len)) => bus.dma_unmap(address, len),
            Some(OwnMap::Pinned(pin)) => pin.release(bus),
            Some(OwnMap::Foreign(slot)) => drop(slot),
            Some(OwnMap::Cached(_)) | None => {}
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

/// What one context has mapped.
pub(crate) struct Maps {
    /// The arena or window that a transfer last used.
    latest: Span,
    windows: Vec<Span>,
    /// In order of address.
    arenas: Vec<(Span, Arc<Arena>, OwnMap)>,
    /// There is one if, and only if, there is a budget.
    cache: Option<Box<Cache>>,
    /// Not yet added to the account's.
    counts: PinReport,
    lacked_room: bool,
    pub foreign: Box<foreign::Foreign>,
}

impl Maps {
    pub fn new(account: Option<Arc<Account>>, heap: &Arc<Heap>) -> Maps {
        Maps {
            latest: Span::default(),
            windows: Vec::new(),
            arenas: Vec::new(),
            cache: account.map(|account| Box::new(Cache::new(account, heap.clone()))),
            counts: PinReport::default(),
            lacked_room: false,
            foreign: foreign::Foreign::new(heap),
        }
    }

    pub fn account(&self) -> Option<&Arc<Account>> {
        self.cache.as_ref().map(|cache| cache.account())
    }

    #[inline(always)]
    pub fn counts(&mut self) -> &mut PinReport {
        &mut self.counts
    }

    /// Whether a transfer has had to wait for room since the last call.
    pub fn take_shortage(&mut self) -> bool {
        std::mem::take(&mut self.lacked_room)
    }

    /// The most of `local` that one descriptor may point at.
    #[inline]
    pub fn longest(&self, local: Local<'_>) -> usize {
        if let Some(longest) = self.longest_foreign(local) {
            return longest;
        }
        let longest = self.cache.as_ref().map_or(usize::MAX, |cache| cache.longest());
        if local.len > longest && self.find(local).is_some() { usize::MAX } else { longest }
    }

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
        let after = self.arenas.partition_point(|(span, ..)| span.start <= local.start.addr());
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
            let span = if self.cache.is_none() && bus.maps_addresses() {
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

    /// The bus address of a transfer's memory, and what keeps it mapped. It fails as `Busy` if the
    /// budget has no room until other transfers have finished, or the memory must be cut up.
    ///
    /// # Safety
    /// The memory is valid for `access`, and unreferenced, for as long as the card is pointed at it.
    #[inline(always)]
    pub unsafe fn map(
        &mut self,
        bus: &mut AnyContext,
        local: Local<'_>,
        access: Access,
    ) -> Result<(Iova, Option<OwnMap>)> {
        if let Some(allocation) = self.foreign_at(local) {
            // SAFETY: passed on from the caller.
            return unsafe { self.map_foreign(bus, (allocation, local), access) };
        }
        match self.find_for_transfer(bus, local) {
            Some(address) => Ok((address, None)),
            None if access == Access::Read
                && local.len > 0
                && let Some(cache) = &mut self.cache
                // SAFETY: passed on from the caller.
                && let Some((address, map)) = unsafe { cache.stage(bus, local) } =>
            {
                Ok((address, Some(map)))
            }
            // SAFETY: passed on from the caller.
            None => unsafe { self.map_anew(bus, local, access) },
        }
    }

    /// # Safety
    /// As for [`map`](Self::map).
    unsafe fn map_anew(
        &mut self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
        access: Access,
    ) -> Result<(Iova, Option<OwnMap>)> {
        // SAFETY: passed on from the caller.
        let mapped = unsafe {
            match &mut self.cache {
                Some(cache) if local.len > cache.longest() => None,
                Some(cache) if local.len > 0 => {
                    cache.map(bus, local, access)?.map(|(address, map)| (address, Some(map)))
                }
                _ => self.map_whole(bus, local, access, Share::Local)?,
            }
        };
        self.lacked_room |= mapped.is_none();
        mapped.ok_or_else(|| error!(Busy, "no room to pin"))
    }

    /// The same for memory that stays mapped for long, if its share of the budget has room.
    ///
    /// # Safety
    /// As for [`map`](Self::map).
    pub unsafe fn map_whole(
        &self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
        access: Access,
        share: Share,
    ) -> Result<Option<(Iova, Option<OwnMap>)>> {
        let Local { start, len, .. } = local;
        if let Some(address) = if len == 0 { Some(Iova(0)) } else { self.find(local) } {
            return Ok(Some((address, None)));
        }
        // SAFETY: passed on from the caller.
        let mapped =
            unsafe { self.map_range(bus, HostRange { start, len, access, file: None }, share) };
        Ok(mapped?.map(|(address, map)| (address, Some(map))))
    }

    /// The same for memory that the card cannot do without.
    ///
    /// # Safety
    /// As for [`map`](Self::map).
    pub unsafe fn map_essential(
        &self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
        access: Access,
    ) -> Result<(Iova, Option<OwnMap>)> {
        // SAFETY: passed on from the caller.
        let mapped = unsafe { self.map_whole(bus, local, access, Share::Essential) }?;
        mapped.ok_or_else(|| self.account().expect("only a budget refuses").overdrawn(local.len))
    }

    /// # Safety
    /// As for [`ContextBus::dma_map`].
    unsafe fn map_range(
        &self,
        bus: &mut impl ContextBus,
        range: HostRange,
        share: Share,
    ) -> Result<Option<(Iova, OwnMap)>> {
        let Some(account) = self.account() else {
            // SAFETY: passed on from the caller.
            let address = unsafe { bus.dma_map(range) }?;
            return Ok(Some((address, OwnMap::Free(address, range.len))));
        };
        // SAFETY: passed on from the caller.
        match unsafe { account.pin(bus, share, range) } {
            // The system may have less room than the account knows of.
            Err(error) if share == Share::Whole && error.kind() == ErrorKind::NoMemory => Ok(None),
            pin => Ok(pin?.map(|pin| (pin.address, OwnMap::Pinned(Box::new(pin))))),
        }
    }

    /// Maps an arena, unless it is mapped. One that there is no room for is left out, and its
    /// memory is then mapped piece by piece like any other.
    pub fn adopt(&mut self, bus: &mut impl ContextBus, arena: &Arc<Arena>) {
        let range = arena.range();
        let start = range.start.addr();
        let place = |maps: &Maps| maps.arenas.binary_search_by_key(&start, |(span, ..)| span.start);
        if place(self).is_ok() {
            return;
        }
        self.tend(bus);
        // SAFETY: the arena is kept while it is mapped, and `map`'s callers vouch for each use.
        if let Ok(Some((address, map))) = unsafe { self.map_range(bus, range, Share::Whole) } {
            let span = Span { start, len: range.len, address };
            self.arenas.insert(place(self).unwrap_err(), (span, arena.clone(), map));
        }
    }

    /// Unmaps memory that has gone, and brings the account's counts up to date.
    pub fn tend(&mut self, bus: &mut impl ContextBus) {
        for (.., map) in self.arenas.extract_if(.., |(_, arena, _)| arena.is_released()) {
            Hold { own_map: Some(map), owner: None }.release(bus);
            self.latest = Span::default();
        }
        if let Some(cache) = &mut self.cache {
            cache.tend(bus);
            cache.account().post(&mut self.counts);
        }
    }
}
