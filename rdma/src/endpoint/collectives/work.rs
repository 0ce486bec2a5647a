//! One member's memory in a collective, and which way its bytes go: through the
//! card's block, by the board, by shelves, or by a schedule of puts.

use std::ops::Range;

use toroid_card::copy;
use toroid_card::host::INLINE_BYTES;

use super::{Call, Session, Team};
use crate::Result;
use crate::schedule::{self, BLOCK_BYTES, Schedule};

/// Beyond this, two members are quicker by shelves, which copy less.
const PAIR_BLOCK_BYTES: u64 = 2048;

/// One member's memory in one collective.
pub(super) struct Work {
    pub call: Call,
    /// Bytes that the output starts with, and their place in it.
    pub own: (*const u8, Range<usize>),
    /// For a schedule that has an input area.
    pub input: Option<*const u8>,
    /// `None` if this member does not want the result.
    pub output: Option<*mut u8>,
    /// The length of the output, and of the input.
    pub len: usize,
}

impl Work {
    /// # Safety
    /// `output` is writable for `len` bytes.
    #[inline]
    pub unsafe fn seed(&self, output: *mut u8) {
        let (source, place) = &self.own;
        if !place.is_empty() && *source != output.wrapping_add(place.start) {
            // SAFETY: the place is within the output.
            unsafe { copy(*source, output.add(place.start), place.len()) };
        }
    }

    /// # Safety
    /// `result` is readable for `len` bytes.
    #[inline]
    pub unsafe fn deliver(&self, result: *const u8) {
        if let Some(output) = self.output.filter(|&output| self.len > 0 && result != output) {
            // SAFETY: the output is as long.
            unsafe { copy(result, output, self.len) };
        }
    }
}

impl Team {
    /// # Safety
    /// The pointers in `work` are valid for what it says.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn perform(
        &self,
        work: Work,
        schedule: impl FnOnce() -> Schedule,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.traced(work.call, || unsafe { self.session()?.perform(work, schedule) })
    }
}

impl Session<'_> {
    /// # Safety
    /// The pointers in `work` are valid for what it says.
    #[inline]
    pub unsafe fn perform(
        &mut self,
        work: Work,
        schedule: impl FnOnce() -> Schedule,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match work.is_foreign() {
                true => self.perform_on_copies(work, schedule()),
                false => self.perform_on_host(work, schedule),
            }
        }
    }

    /// # Safety
    /// As for [`perform`](Self::perform), and the pointers are to host memory.
    #[inline]
    pub unsafe fn perform_on_host(
        &mut self,
        work: Work,
        schedule: impl FnOnce() -> Schedule,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.suits_board(&work) {
                true => self.perform_in_run(&work, |it| it.perform_together(&work, schedule)),
                false => self.perform_together(&work, schedule),
            }
        }
    }

    /// # Safety
    /// As for [`perform_on_host`](Self::perform_on_host).
    #[inline]
    unsafe fn perform_together(
        &mut self,
        work: &Work,
        schedule: impl FnOnce() -> Schedule,
    ) -> Result<()> {
        let call = work.call;
        let in_block = match work.input {
            Some(_) => schedule::all_to_all_in_block(self.team.size(), call.len),
            None => work.len as u64,
        };
        // SAFETY: passed on from the caller.
        unsafe {
            if in_block <= INLINE_BYTES as u64 {
                return self.perform_in_block(work, in_block as usize);
            }
            let is_short = in_block <= BLOCK_BYTES as u64;
            let needs_block = is_short && call.reduces();
            let suits_block = is_short && (self.team.size() > 2 || in_block <= PAIR_BLOCK_BYTES);
            if !(needs_block || suits_block) && self.has_shelves(call)? {
                self.perform_on_shelves(work)
            } else if is_short && self.has_value(call)? {
                self.perform_in_block(work, in_block as usize)
            } else if needs_block {
                self.reduce_inline(work)
            } else {
                self.run(work, &schedule())
            }
        }
    }
}
