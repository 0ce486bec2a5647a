//! Keeps the local side of transfers pinned for the next, where that is provably safe.
//!
//! That is memory in an arena, which an entry keeps mapped, and memory that the watcher watches.
//! Anything else is pinned for one transfer. A short source is not pinned at all, but copied.

mod staging;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use toroid_card::bus::HostRange;
use toroid_card::{Access, ContextBus, Iova};

use super::account::{Account, Pin, Share};
use super::maps::OwnMap;
use super::watcher::{Area, Watcher};
use super::{Arena, Heap, Local, PinReport, page_size};
use crate::{ErrorKind, Result};
use staging::Staging;

/// The longest range that is pinned for one descriptor, however large the budget.
const LONGEST_PIN: u64 = 64 << 20;

/// Overlapping entries are pinned again as one, up to this length.
const LONGEST_MERGE: usize = 1 << 20;

/// Memory that cannot be watched is looked at again after this many transfers from such memory.
const RECHECK_PERIOD: u32 = 4096;

struct Entry {
    pages: Range<usize>,
    address: Iova,
    pin: Cell<Option<Pin>>,
    /// `None` if the memory is watched, or the cache's own.
    arena: Option<Arc<Arena>>,
    is_cached: Cell<bool>,
    was_used: Cell<bool>,
    leases: Cell<u32>,
}

/// Keeps an entry pinned until it is dropped.
pub(crate) struct Lease(Rc<Entry>);

// SAFETY: a cache and its leases are all in one endpoint's state, which one lock guards.
unsafe impl Send for Lease {}
// SAFETY: as for a lease.
unsafe impl Send for Cache {}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.0.leases.set(self.0.leases.get() - 1);
    }
}

pub(super) struct Cache {
    account: Arc<Account>,
    heap: Arc<Heap>,
    watcher: Option<&'static Watcher>,
    page_shift: u32,
    longest: usize,
    staging: Staging,
    /// By address. They do not overlap.
    entries: BTreeMap<usize, Rc<Entry>>,
    /// The entry last found for a page, by a hash of its number. It may since have left the cache.
    recent: Vec<Option<Rc<Entry>>>,
    /// Out of the cache, and pinned until their transfers have finished.
    retiring: Vec<Rc<Entry>>,
    /// Where the search for a victim goes on from.
    hand: usize,
    bytes: u64,
    arenas: Vec<Arc<Arena>>,
    mappings: Vec<Area>,
    unwatched_uses: u32,
    changes_seen: u64,
    appeals_heard: u64,
    counts: PinReport,
}

impl Cache {
    pub fn new(account: Arc<Account>, heap: Arc<Heap>) -> Cache {
        let watcher = account.watcher;
        let longest =
            ((account.capacity(Share::Local) / 4).min(LONGEST_PIN) as usize).max(page_size());
        Cache {
            longest,
            staging: Staging::default(),
            account,
            heap,
            watcher,
            page_shift: page_size().ilog2(),
            entries: BTreeMap::new(),
            recent: vec![None; 1024],
            retiring: Vec::new(),
            hand: 0,
            bytes: 0,
            arenas: Vec::new(),
            mappings: Vec::new(),
            unwatched_uses: 0,
            changes_seen: watcher.map_or(0, Watcher::changes),
            appeals_heard: 0,
            counts: PinReport::default(),
        }
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// The longest range that [`map`](Self::map) should be given. Several are pinned at a time.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Pins `local` unless it is pinned. `None` if there is no room until transfers have finished.
    ///
    /// # Safety
    /// As for [`Maps::map`](super::Maps::map).
    pub unsafe fn map(
        &mut self,
        bus: &mut impl ContextBus,
        local: Local<'_>,
        access: Access,
    ) -> Result<Option<(Iova, OwnMap)>> {
        let bytes = local.start.addr()..local.start.addr() + local.len;
        if let Some(entry) = self.find(&bytes)
            && (entry.arena.is_some() || self.is_current(bus, &bytes) && entry.is_cached.get())
        {
            self.counts.local_hits += 1;
            entry.was_used.set(true);
            return Ok(Some(lease(entry, bytes.start)));
        }
        // SAFETY: passed on from the caller.
        let mapped = unsafe { self.miss(bus, local, access) }?;
        self.counts.local_misses += u64::from(mapped.is_some());
        Ok(mapped)
    }

    /// Unpins what has gone, and what another endpoint needs the room of.
    pub fn tend(&mut self, bus: &mut impl ContextBus) {
        self.catch_up();
        while let Some(index) = self.arenas.iter().position(|arena| arena.is_released()) {
            let HostRange { start, len, .. } = self.arenas.swap_remove(index).range();
            self.counts.invalidations += self.withdraw(start.addr()..start.addr() + len);
            // An old entry among these would keep the arena mapped.
            self.recent.fill(None);
        }
        if self.account.is_wanted(Share::Local, &mut self.appeals_heard) {
            self.counts.evictions += self.withdraw(0..usize::MAX);
        }
        self.unpin_retired(bus);
        self.account.post(&mut self.counts);
    }

    #[inline]
    fn find(&mut self, bytes: &Range<usize>) -> Option<Rc<Entry>> {
        let holds = |entry: &&Rc<Entry>| {
            entry.is_cached.get()
                && entry.pages.start <= bytes.start
                && bytes.end <= entry.pages.end
        };
        let hash = ((bytes.start >> self.page_shift) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - self.recent.len().ilog2())) as usize;
        if let Some(entry) = self.recent[slot].as_ref().filter(holds) {
            return Some(entry.clone());
        }
        let (_, entry) = self.entries.range(..=bytes.start).next_back()?;
        Some(self.recent[slot].insert(Some(entry).filter(holds)?.clone()).clone())
    }

    /// Whether an entry for the bytes can be believed, after dropping those that cannot.
    fn is_current(&mut self, bus: &mut impl ContextBus, bytes: &Range<usize>) -> bool {
        let is_watched = self.watcher.is_some_and(|it| it.vouches_for(pages_of(bytes)));
        self.catch_up();
        self.unpin_retired(bus);
        is_watched
    }

    fn catch_up(&mut self) {
        let (Some(watcher), mut seen) = (self.watcher, self.changes_seen) else { return };
        watcher.catch_up(&mut seen, |changed| {
            self.mappings.retain(|mapping| !overlap(&mapping.range, &changed));
            self.counts.invalidations += self.withdraw(changed);
        });
        self.changes_seen = seen;
    }

    /// # Safety
    /// As for [`map`](Self::map).
    #[inline(never)]
    unsafe fn miss(
        &mut self,
        bus: &mut impl ContextBus,
        Local { start, len, .. }: Local<'_>,
        access: Access,
    ) -> Result<Option<(Iova, OwnMap)>> {
        let pages = pages_of(&(start.addr()..start.addr() + len));
        let arena = self.heap.arena_around(pages.start, pages.len());
        if arena.is_some() || self.watch(&pages) && self.is_current(bus, &pages) {
            let pages = self.with_overlaps(pages, arena.is_some());
            self.withdraw(pages.clone());
            // An entry serves both directions. Memory that refuses that is pinned as asked, below.
            let (first, access) = (start.with_addr(pages.start), Access::Write);
            let range = HostRange { start: first, len: pages.len(), access, file: None };
            // SAFETY: the card is only pointed at bytes that a caller vouches for.
            match unsafe { self.pin(bus, range) } {
                Ok(None) => return Ok(None),
                Ok(Some(pin)) => {
                    return Ok(Some(lease(self.insert(pages, pin, arena), start.addr())));
                }
                Err(_) => {}
            }
        }
        // SAFETY: passed on from the caller.
        let pin = unsafe { self.pin(bus, HostRange { start, len, access, file: None }) }?;
        Ok(pin.map(|pin| (pin.address, OwnMap::Pinned(Box::new(pin)))))
    }

    /// Has the pages watched. Returns whether they all are.
    fn watch(&mut self, pages: &Range<usize>) -> bool {
        self.catch_up();
        let mut next = pages.start;
        while next < pages.end {
            let known = self.mappings.iter().rposition(|mapping| mapping.range.contains(&next));
            let Some(index) = known.or_else(|| {
                self.mappings.push(self.watcher?.watch(next)?);
                Some(self.mappings.len() - 1)
            }) else {
                return false;
            };
            if !self.mappings[index].is_watched {
                self.unwatched_uses = (self.unwatched_uses + 1) % RECHECK_PERIOD;
                if self.unwatched_uses == 0 {
                    self.mappings.retain(|mapping| mapping.is_watched);
                }
                return false;
            }
            next = self.mappings[index].range.end;
        }
        true
    }

    /// The pages and the entries that they overlap, unless that is too much to pin as one.
    fn with_overlaps(&self, pages: Range<usize>, in_arena: bool) -> Range<usize> {
        let alike = self.overlapping(&pages).filter(|entry| entry.arena.is_some() == in_arena);
        let all = alike.fold(pages.clone(), |all, entry| {
            all.start.min(entry.pages.start)..all.end.max(entry.pages.end)
        });
        if all.len() <= self.longest().min(LONGEST_MERGE) { all } else { pages }
    }

    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Rc<Entry>> {
        let below = self.entries.range(..range.end).rev().map(|(_, entry)| entry);
        below.take_while(|entry| overlap(&entry.pages, range))
    }

    /// Evicts until the range fits, also where it is the system that refuses it.
    ///
    /// # Safety
    /// As for [`ContextBus::dma_map`].
    unsafe fn pin(&mut self, bus: &mut impl ContextBus, range: HostRange) -> Result<Option<Pin>> {
        loop {
            self.unpin_retired(bus);
            // SAFETY: passed on from the caller.
            let outcome = unsafe { self.account.pin(bus, Share::Local, range) };
            match &outcome {
                Ok(None) => self.account.appeal(Share::Local, self.bytes, &mut self.appeals_heard),
                Err(error) if error.kind() == ErrorKind::NoMemory => {}
                _ => return outcome,
            }
            let Some(victim) = self.find_victim() else { return outcome };
            self.counts.evictions += self.withdraw(victim);
        }
    }

    /// Goes round the entries, sparing once those that have been used since it last passed.
    fn find_victim(&mut self) -> Option<Range<usize>> {
        let round = self.entries.range(self.hand..).chain(self.entries.range(..self.hand));
        let mut idle = round.clone().chain(round).filter(|(_, entry)| entry.leases.get() == 0);
        let (_, victim) = idle.find(|(_, entry)| !entry.was_used.replace(false))?;
        self.hand = victim.pages.end;
        Some(victim.pages.clone())
    }

    fn insert(&mut self, pages: Range<usize>, pin: Pin, arena: Option<Arc<Arena>>) -> Rc<Entry> {
        if let Some(arena) = &arena
            && !self.arenas.iter().any(|known| Arc::ptr_eq(known, arena))
        {
            self.arenas.push(arena.clone());
        }
        self.bytes += pages.len() as u64;
        let entry = Rc::new(Entry {
            pages,
            address: pin.address,
            pin: Cell::new(Some(pin)),
            arena,
            is_cached: Cell::new(true),
            was_used: Cell::new(false),
            leases: Cell::new(0),
        });
        self.entries.insert(entry.pages.start, entry.clone());
        if 2 * self.entries.len() > self.recent.len() {
            self.recent = vec![None; 2 * self.recent.len()];
        }
        entry
    }

    /// Takes the entries that overlap a range out of the cache, and returns how many there were.
    fn withdraw(&mut self, range: Range<usize>) -> u64 {
        let gone: Vec<_> = self.overlapping(&range).cloned().collect();
        for entry in &gone {
            entry.is_cached.set(false);
            self.entries.remove(&entry.pages.start);
        }
        let count = gone.len() as u64;
        self.retiring.extend(gone);
        count
    }

    #[inline]
    fn unpin_retired(&mut self, bus: &mut impl ContextBus) {
        if self.retiring.is_empty() {
            return;
        }
        for entry in self.retiring.extract_if(.., |entry| entry.leases.get() == 0) {
            self.bytes -= entry.pages.len() as u64;
            entry.pin.take().expect("an entry retires once").release(bus);
        }
    }
}

fn lease(entry: Rc<Entry>, start: usize) -> (Iova, OwnMap) {
    entry.leases.set(entry.leases.get() + 1);
    (entry.address.offset((start - entry.pages.start) as u64), OwnMap::Cached(Lease(entry)))
}

fn pages_of(bytes: &Range<usize>) -> Range<usize> {
    let within = page_size() - 1;
    bytes.start & !within..(bytes.end + within) & !within
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}
