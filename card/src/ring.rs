//! The one ring protocol: a single producer, a single consumer, 64-byte entries and a phase bit.
//!
//! Descriptor rings, event rings and the model's cables all use it.

use std::borrow::Borrow;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::barrier;
use crate::host::{MAX_RING_ENTRIES, ORIGIN};

/// An entry as words. Bit 0 of the first is the phase, which the ring sets and clears itself.
pub type Entry = [u64; 8];

/// The size of an [`Entry`].
pub const ENTRY_BYTES: usize = size_of::<Entry>();

/// The memory that the two ends of a ring share. Accesses are unordered unless fenced.
pub trait RingMemory {
    /// Reads one word of an entry.
    fn load(&self, slot: usize, word: usize) -> u64;
    /// Writes one word of an entry.
    fn store(&self, slot: usize, word: usize, value: u64);
    /// Reads the count of entries consumed.
    fn load_consumed(&self) -> u64;
    /// Writes the count of entries consumed.
    fn store_consumed(&self, count: u64);

    /// Writes every word of an entry but the first.
    #[inline(always)]
    fn store_body(&self, slot: usize, entry: &Entry) {
        (1..8).for_each(|word| self.store(slot, word, entry[word]));
    }

    /// Reads an entry that has been published.
    #[inline(always)]
    fn load_body(&self, slot: usize) -> impl Borrow<Entry> {
        std::array::from_fn::<_, 8, _>(|word| self.load(slot, word))
    }

    /// An `Acquire` or `Release` fence against the other end, which may be a device.
    #[inline(always)]
    fn fence(&self, ordering: Ordering) {
        match ordering {
            Ordering::Acquire => barrier::after_taking_over(),
            _ => barrier::before_handing_over(),
        }
    }
}

/// Where one end of a ring stands.
#[derive(Debug)]
// Were `count` and `slot` adjacent, the compiler would step them through a vector register.
#[repr(C)]
struct Cursor {
    count: u64,
    /// 1 on the first lap, so that zeroed memory is an empty ring.
    phase: u64,
    slot: usize,
    entries: usize,
}

impl Cursor {
    fn new(entries: usize) -> Cursor {
        assert!(entries.is_power_of_two() && entries <= MAX_RING_ENTRIES);
        Cursor { count: ORIGIN, slot: 0, phase: 1, entries }
    }

    fn seek(&mut self, count: u64) {
        let (passed, entries) = (count.wrapping_sub(ORIGIN), self.entries as u64);
        (self.count, self.slot) = (count, (passed % entries) as usize);
        self.phase = !(passed / entries) & 1;
    }

    #[inline(always)]
    fn advance(&mut self) -> u64 {
        self.count = self.count.wrapping_add(1);
        self.slot += 1;
        if self.slot == self.entries {
            std::hint::cold_path();
            (self.slot, self.phase) = (0, self.phase ^ 1);
        }
        self.count
    }
}

/// The end of a ring that writes entries.
#[derive(Debug)]
pub struct Producer<M> {
    memory: M,
    cursor: Cursor,
    /// The count at which the ring was full, when last looked at.
    full_at: u64,
}

impl<M: RingMemory> Producer<M> {
    /// Starts on zeroed entries, with a consumed count of [`ORIGIN`].
    ///
    /// # Panics
    /// Unless `entries` is a power of two up to [`MAX_RING_ENTRIES`].
    pub fn new(memory: M, entries: usize) -> Self {
        let cursor = Cursor::new(entries);
        Producer { memory, full_at: cursor.count.wrapping_add(entries as u64), cursor }
    }

    /// Whether [`push`](Self::push) may be called. Reads the consumer's count only when it must.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        if self.cursor.count != self.full_at {
            return true;
        }
        std::hint::cold_path();
        self.full_at = self.memory.load_consumed().wrapping_add(self.cursor.entries as u64);
        self.memory.fence(Ordering::Acquire);
        self.cursor.count != self.full_at
    }

    /// Publishes an entry whose phase bit is clear. The ring must have room.
    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        debug_assert!(self.cursor.count != self.full_at && entry[0] & 1 == 0);
        let (slot, phase) = (self.cursor.slot, self.cursor.phase);
        self.memory.store_body(slot, &entry);
        self.memory.fence(Ordering::Release);
        self.memory.store(slot, 0, entry[0] | phase);
        self.cursor.advance();
    }

    /// Passes the entries that another producer has pushed in this one's place. Returns whether
    /// there were any.
    pub fn catch_up(&mut self) -> bool {
        let (before, consumed) = (self.cursor.count, self.memory.load_consumed());
        self.memory.fence(Ordering::Acquire);
        if reached(consumed, before) {
            self.cursor.seek(consumed);
        }
        self.full_at = consumed.wrapping_add(self.cursor.entries as u64);
        while self.cursor.count != self.full_at
            && (self.memory.load(self.cursor.slot, 0) ^ self.cursor.phase) & 1 == 0
        {
            self.cursor.advance();
        }
        self.cursor.count != before
    }

    /// Entries pushed, counted from [`ORIGIN`].
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.cursor.count
    }

    /// The memory, and the slot in it that the next entry will take.
    #[inline(always)]
    pub fn next_slot(&self) -> (&M, usize) {
        (&self.memory, self.cursor.slot)
    }
}

/// The end of a ring that reads entries.
#[derive(Debug)]
pub struct Consumer<M> {
    memory: M,
    cursor: Cursor,
}

impl<M: RingMemory> Consumer<M> {
    /// The counterpart of [`Producer::new`].
    pub fn new(memory: M, entries: usize) -> Self {
        Consumer { memory, cursor: Cursor::new(entries) }
    }

    /// The first word of the oldest entry, phase bit and all, if there is one.
    #[inline(always)]
    pub fn first_word(&self) -> Option<u64> {
        let first = self.memory.load(self.cursor.slot, 0);
        ((first ^ self.cursor.phase) & 1 == 0).then_some(first)
    }

    /// Whether an entry is waiting.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.first_word().is_some()
    }

    /// Whether the entry so many after the oldest, fewer than a lap, is waiting too.
    #[inline(always)]
    pub fn is_ready_ahead(&self, entries: usize) -> bool {
        let (slot, lap) = (self.cursor.slot + entries, self.cursor.entries);
        let phase = self.cursor.phase ^ u64::from(slot >= lap);
        (self.memory.load(slot & (lap - 1), 0) ^ phase) & 1 == 0
    }

    /// The memory, and the slot in it that the oldest entry has or will take.
    #[inline(always)]
    pub fn next_slot(&self) -> (&M, usize) {
        (&self.memory, self.cursor.slot)
    }

    /// The oldest entry, phase bit and all, in place if the memory allows. There must be one.
    #[inline(always)]
    pub fn front(&self) -> impl Borrow<Entry> {
        debug_assert!(self.is_ready());
        self.memory.fence(Ordering::Acquire);
        self.memory.load_body(self.cursor.slot)
    }

    /// A copy of the oldest entry, with its phase bit clear. It stays in the ring.
    #[inline(always)]
    pub fn peek(&self) -> Option<Entry> {
        self.first_word()?;
        let mut entry = *self.front().borrow();
        entry[0] &= !1;
        Some(entry)
    }

    /// Gives the slot of the entry that [`peek`](Self::peek) returned back to the producer.
    #[inline(always)]
    pub fn advance(&mut self) {
        let count = self.cursor.advance();
        self.memory.fence(Ordering::Release);
        self.memory.store_consumed(count);
    }

    /// Takes the oldest entry.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.peek()?;
        self.advance();
        Some(entry)
    }

    /// Passes the entries that another consumer has given back in this one's place.
    pub fn catch_up(&mut self) {
        self.cursor.seek(self.memory.load_consumed());
    }

    /// Entries consumed, counted from [`ORIGIN`].
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.cursor.count
    }
}

/// Whether a wrapping `count` has got as far as `mark`.
#[inline(always)]
pub fn reached(count: u64, mark: u64) -> bool {
    count.wrapping_sub(mark) as i64 >= 0
}

/// A ring in this process's address space.
#[derive(Clone, Copy, Debug)]
pub struct Mapped {
    entries: NonNull<[AtomicU64; 8]>,
    consumed: NonNull<AtomicU64>,
}

// SAFETY: it only points at atomics, which `new` requires to outlive it.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// Both pointers are 8-byte aligned and stay valid while this is used, and `entries` covers
    /// every slot that is named to it. Nothing else accesses that memory but atomically or by DMA.
    pub unsafe fn new(entries: NonNull<u8>, consumed: NonNull<u8>) -> Mapped {
        Mapped { entries: entries.cast(), consumed: consumed.cast() }
    }

    /// Where a slot is, for prefetching.
    #[inline(always)]
    pub fn address(&self, slot: usize) -> *const u8 {
        self.entries.as_ptr().wrapping_add(slot).cast()
    }

    #[inline(always)]
    fn entry(&self, slot: usize) -> &[AtomicU64; 8] {
        // SAFETY: see `new`.
        unsafe { self.entries.add(slot).as_ref() }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        // SAFETY: see `new`.
        unsafe { self.consumed.as_ref() }
    }
}

impl RingMemory for Mapped {
    #[inline(always)]
    fn load(&self, slot: usize, word: usize) -> u64 {
        self.entry(slot)[word].load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn store(&self, slot: usize, word: usize, value: u64) {
        self.entry(slot)[word].store(value, Ordering::Relaxed);
    }

    #[inline(always)]
    fn store_body(&self, slot: usize, entry: &Entry) {
        let words = self.entry(slot);
        (1..8).for_each(|word| words[word].store(entry[word], Ordering::Relaxed));
    }

    #[inline(always)]
    fn load_body(&self, slot: usize) -> impl Borrow<Entry> {
        // SAFETY: the phase bit gave this end the slot, so nothing writes it meanwhile. A
        // reference lets the compiler read each word where it is needed, or not at all.
        unsafe { self.entries.add(slot).cast::<Entry>().as_ref() }
    }

    #[inline(always)]
    fn load_consumed(&self) -> u64 {
        self.consumed().load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn store_consumed(&self, count: u64) {
        self.consumed().store(count, Ordering::Relaxed);
    }
}
