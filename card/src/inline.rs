//! Payloads that ride inside a descriptor or a packet header.
//!
//! They move a word at a time, through registers: a call to `memcpy`, or reading back as words
//! what was stored as bytes, would cost more than the rest of a small put.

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
    let word = |at: usize| {
        // SAFETY: every read below ends at or before `len`.
        unsafe {
            match len - at {
                8.. => from.add(at).cast::<u64>().read_unaligned(),
                left @ 4.. => {
                    let half = |at| u64::from(from.add(at).cast::<u32>().read_unaligned());
                    half(at) | half(len - 4) << (8 * (left - 4))
                }
                0 => 0,
                left => {
                    let byte = |i: usize| u64::from(from.add(at + i).read()) << (8 * i);
                    byte(0) | byte(left / 2) | byte(left - 1)
                }
            }
        }
    };
    match len {
        8 => [word(0), 0, 0, 0],
        ..8 => [word(0), 0, 0, 0],
        9..=16 => [word(0), word(8), 0, 0],
        17..=24 => [word(0), word(8), word(16), 0],
        _ => [word(0), word(8), word(16), word(24)],
    }
}

/// Writes `len` bytes and no more.
///
/// # Safety
/// `to` is writable for `len` bytes, and `len` is at most [`INLINE_BYTES`].
#[inline(always)]
pub unsafe fn store(to: *mut u8, words: Inline, len: usize) {
    let put = |at: usize, word: u64| {
        // SAFETY: every write below ends at or before `len`.
        unsafe {
            match len - at {
                8.. => to.add(at).cast::<u64>().write_unaligned(word),
                left @ 4.. => {
                    to.add(at).cast::<u32>().write_unaligned(word as u32);
                    to.add(len - 4)
                        .cast::<u32>()
                        .write_unaligned((word >> (8 * (left - 4))) as u32);
                }
                0 => {}
                left => {
                    for i in [0, left / 2, left - 1] {
                        to.add(at + i).write((word >> (8 * i)) as u8);
                    }
                }
            }
        }
    };
    if len == 8 {
        return put(0, words[0]);
    }
    put(0, words[0]);
    if len > 8 {
        put(8, words[1]);
        if len > 16 {
            put(16, words[2]);
            if len > 24 {
                put(24, words[3]);
            }
        }
    }
}
