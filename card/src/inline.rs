//! Payloads that ride inside a descriptor or a packet header.
//!
//! They move a word at a time, through registers: a call to `memcpy`, or reading back as words
//! what was stored as bytes, would cost more than the rest of a small put.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use crate::host::INLINE_BYTES;

/// Up to [`INLINE_BYTES`] bytes, first byte lowest, zero beyond their length.
pub type Inline = [u64; INLINE_BYTES / 8];

/// The length that an `inline_len` field stands for.
#[inline(always)]
pub const fn length(field: u8) -> u64 {
    if (field as usize) < INLINE_BYTES { field as u64 } else { INLINE_BYTES as u64 }
}

/// Reads `len` bytes and no more.
///
/// # Safety
/// `from` is readable for `len` bytes, and `len` is at most [`INLINE_BYTES`].
#[inline(always)]
pub unsafe fn load(from: *const u8, len: usize) -> Inline {
    // SAFETY: every read ends at or before `len`.
    unsafe {
        let word = |at: usize| from.add(at).cast::<u64>().read_unaligned();
        let half = |at: usize| u64::from(from.add(at).cast::<u32>().read_unaligned());
        let byte = |at: usize| u64::from(from.add(at).read()) << (8 * at);
        if len == 8 {
            [word(0), 0, 0, 0]
        } else if len > 8 {
            // The last word may overlap the one before, and is shifted down to its own bytes.
            let last = word(len - 8) >> (8 * (len.wrapping_neg() % 8));
            match len {
                ..=16 => [word(0), last, 0, 0],
                17..=24 => [word(0), word(8), last, 0],
                _ => [word(0), word(8), word(16), last],
            }
        } else if len >= 4 {
            [half(0) | half(len - 4) << (8 * (len - 4)), 0, 0, 0]
        } else if len > 0 {
            [byte(0) | byte(len / 2) | byte(len - 1), 0, 0, 0]
        } else {
            [0; 4]
        }
    }
}

/// Writes the first `len` bytes of `words` and no more. Of whole words the first goes last, so that
/// its reader may poll it.
///
/// # Safety
/// `to` is writable for `len` bytes, and `len` is at most [`INLINE_BYTES`].
#[inline(always)]
pub unsafe fn store(to: *mut u8, words: Inline, len: usize) {
    // SAFETY: every write ends at or before `len`.
    unsafe {
        let word = |at: usize, value: u64| to.add(at).cast::<u64>().write_unaligned(value);
        let half =
            |at: usize| to.add(at).cast::<u32>().write_unaligned((words[0] >> (8 * at)) as u32);
        let byte = |at: usize| to.add(at).write((words[0] >> (8 * at)) as u8);
        // The last word goes first, so that the whole ones mend what it overlaps.
        let last = |value: u64| word(len - 8, value << (8 * (len.wrapping_neg() % 8)));
        let first = || {
            fence(Release);
            word(0, words[0]);
        };
        if len == 8 {
            first();
        } else if len > 24 {
            last(words[3]);
            (1..3).for_each(|index| word(8 * index, words[index]));
            first();
        } else if len > 16 {
            last(words[2]);
            word(8, words[1]);
            first();
        } else if len > 8 {
            last(words[1]);
            first();
        } else if len >= 4 {
            half(0);
            half(len - 4);
        } else if len > 0 {
            byte(0);
            byte(len / 2);
            byte(len - 1);
        }
    }
}
