//! Claims the next stretch of a ring while its writer has nothing else to do.
//!
//! The reader has had those lines since the last lap. If they are taken back beforehand, the next
//! message is written at the speed of local memory.

use crate::distance::LONGEST_WATCHED;
use crate::prefetch::{self, LINE};

/// More than this is a stream, which keeps the ring too full to claim any of it.
const LONGEST: usize = 96 << 10;

/// Few enough that a poll stays short.
const LINES_AT_A_TIME: usize = 8;

/// The reader's own prefetcher runs on into the stretch, and takes lines back.
const PASSES: u32 = 3;

/// A place in a ring whose size is a power of two.
#[derive(Clone, Copy, Default)]
pub(super) struct RingPlace {
    pub start: usize,
    pub mask: usize,
    pub offset: usize,
}

#[derive(Default)]
pub(super) struct Runway {
    next: RingPlace,
    /// Bytes written since the writer was last idle, and in the spell before.
    written: usize,
    written_before: usize,
    len: usize,
    claimed: usize,
    passes_left: u32,
    passes: u32,
}

impl Runway {
    /// A writer that shares its core is never idle.
    pub fn new(is_crowded: bool) -> Runway {
        Runway { passes: if is_crowded { 0 } else { PASSES }, ..Runway::default() }
    }

    /// `len` more bytes have been written, up to `next`.
    #[inline(always)]
    pub fn extend(&mut self, len: usize, next: RingPlace) {
        (self.next, self.passes_left) = (next, self.passes);
        self.written = self.written.wrapping_add(len);
    }

    /// The reader is still at work on the stretch.
    #[inline(always)]
    pub fn cancel(&mut self) {
        self.passes_left = 0;
    }

    #[inline(always)]
    pub fn idle(&mut self) {
        if self.passes_left > 0 {
            self.claim();
        }
    }

    #[inline(never)]
    fn claim(&mut self) {
        if self.written > 0 {
            // A message may go in two parts, with a wait between them.
            let len = self.written.max(self.written_before);
            let pays = (LONGEST_WATCHED + 1..=LONGEST).contains(&len);
            (self.len, self.claimed) = (if pays { len.min(self.next.mask / 4) } else { 0 }, 0);
            self.written_before = std::mem::take(&mut self.written);
        }
        let RingPlace { start, mask, offset } = self.next;
        let end = self.len.min(self.claimed + LINES_AT_A_TIME * LINE);
        for ahead in (self.claimed..end).step_by(LINE) {
            prefetch::for_writing(start + ((offset + ahead) & mask), 1);
        }
        self.claimed = end;
        if end == self.len {
            (self.claimed, self.passes_left) = (0, self.passes_left - 1);
        }
    }
}
