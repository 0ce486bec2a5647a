//! A context's buffer table as its peers see it, so that they can check a transfer and copy in
//! place without its help.
//!
//! A visitor writes the buffer's key to its occupancy word, reads the listing, copies, and clears
//! the word, with no fence. The owner clears the listing, fences every process with `membarrier`,
//! and waits until no word holds the key. It skips that for a buffer that nobody has visited.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use toroid_card::host::MAX_BUFFERS;
use toroid_card::{BufferKey, BufferKind};

use crate::{Backing, Home};

/// The bits of a listing's state that stand where a key has its slot.
const FLAGS: u64 = (1 << 24) - 1;
const KIND: u64 = 0b11;
const SHARED: u64 = 1 << 2;
const VISITED: u64 = 1 << 3;
const HOME_SHIFT: u32 = 8;

#[repr(C)]
pub(super) struct Listing {
    /// The key's generation and the flags above; zero while the slot is vacant.
    state: AtomicU64,
    len: AtomicU64,
    offset: AtomicU64,
    /// The memfd's inode above its descriptor.
    file: AtomicU64,
}

/// What a visitor learns of a buffer.
pub(super) struct Found {
    pub seal: Seal,
    pub kind: BufferKind,
    pub len: u64,
    pub backing: Option<Backing>,
}

/// Shows cheaply that a listing has not changed since it was read.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Seal {
    word: NonNull<AtomicU64>,
    state: u64,
}

impl Seal {
    /// The directory must still exist, and the caller's occupancy word hold the key.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        // SAFETY: the word is in a directory's listing.
        unsafe { self.word.as_ref() }.load(Acquire) == self.state
    }
}

fn file_word(backing: Backing) -> u64 {
    u64::from(backing.inode) << 32 | u64::from(backing.fd as u32)
}

#[derive(Clone, Copy)]
pub(super) struct Directory(NonNull<Listing>);

impl Directory {
    /// # Safety
    /// `listings` points at [`MAX_BUFFERS`] of them, which outlive the result.
    pub unsafe fn new(listings: NonNull<Listing>) -> Directory {
        Directory(listings)
    }

    #[inline(always)]
    fn listing(&self, key: BufferKey) -> Option<&Listing> {
        // SAFETY: see `new`.
        (key.slot() < MAX_BUFFERS).then(|| unsafe { self.0.add(key.slot() as usize).as_ref() })
    }

    pub fn publish(&self, key: BufferKey, kind: BufferKind, len: u64, backing: Option<Backing>) {
        let Some(listing) = self.listing(key) else { return };
        // A visitor that reads one of the new fields must not find the old state afterwards.
        listing.state.store(0, Relaxed);
        fence(Release);
        listing.len.store(len, Relaxed);
        listing.offset.store(backing.map_or(0, |backing| backing.offset), Relaxed);
        listing.file.store(backing.map_or(0, file_word), Relaxed);
        let flags = kind as u64 | backing.map_or(0, |at| SHARED | (at.home as u64) << HOME_SHIFT);
        listing.state.store(key.into_bits() & !FLAGS | flags, Release);
    }

    /// Returns the buffer's home, if it has had a visitor.
    pub fn withdraw(&self, key: BufferKey) -> Option<Home> {
        let listing = self.listing(key).filter(|it| describes(it.state.load(Relaxed), key))?;
        let state = listing.state.swap(0, AcqRel);
        (state & VISITED != 0).then(|| home_in(state))
    }

    /// The caller's occupancy word already holds `key`.
    #[inline(always)]
    pub fn visit(&self, key: BufferKey) -> Option<Found> {
        let listing = self.listing(key)?;
        let mut state = listing.state.load(Acquire);
        if state & (SHARED | VISITED) == SHARED {
            state = listing.first_visit(key);
        }
        let [len, offset, file] =
            [&listing.len, &listing.offset, &listing.file].map(|field| field.load(Relaxed));
        fence(Acquire);
        (describes(state, key) && listing.state.load(Relaxed) == state).then(|| Found {
            seal: Seal { word: (&listing.state).into(), state },
            kind: BufferKind::from_bits((state & KIND) as u8),
            len,
            backing: (state & SHARED != 0).then(|| Backing {
                home: home_in(state),
                fd: file as i32,
                inode: (file >> 32) as u32,
                offset,
            }),
        })
    }
}

impl Listing {
    #[cold]
    fn first_visit(&self, key: BufferKey) -> u64 {
        let mark = |state| describes(state, key).then_some(state | VISITED);
        self.state.fetch_update(AcqRel, Acquire, mark).map_or(0, |state| state | VISITED)
    }
}

fn home_in(state: u64) -> Home {
    let is_it = |home: &Home| *home as u64 == (state & FLAGS) >> HOME_SHIFT;
    [Home::Peer, Home::Process].into_iter().find(is_it).unwrap_or(Home::File)
}

#[inline(always)]
fn describes(state: u64, key: BufferKey) -> bool {
    (state ^ key.into_bits()) & !FLAGS == 0
}
