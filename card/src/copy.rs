//! The copy that moves payloads, around the places where the C library's is slow.

use std::ptr;
use std::sync::LazyLock;

/// glibc copies more than a few megabytes past the cache, from where a peer is slow to read.
const LONG_CHUNK: usize = 256 << 10;

/// glibc copies up to this many bytes through vector registers, and more with `rep movsb`.
const SHORT_CHUNK: usize = 2 << 10;

/// A longer transfer has left the caches by the time that it comes round again.
pub const CACHED_BYTES: usize = 1 << 20;

/// On AMD Zen 3, `rep movsb` takes up to twice as long as vector moves over lines that another core
/// is working on. On Zen 5 it is the quicker.
static PREFERS_VECTORS: LazyLock<bool> = LazyLock::new(is_zen_3);

#[cfg(target_arch = "x86_64")]
fn is_zen_3() -> bool {
    let signature = std::arch::x86_64::__cpuid(1).eax;
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    // Zen 4 has the same family.
    family == 0x19 && !is_x86_feature_detected!("avx512f")
}

#[cfg(not(target_arch = "x86_64"))]
fn is_zen_3() -> bool {
    false
}

/// Copies `len` bytes. The ranges may overlap.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        if len <= SHORT_CHUNK { ptr::copy(from, to, len) } else { in_chunks(from, to, len, false) }
    }
}

/// [`copy`] for bytes that a nearby core has just written, or into lines that any will soon read.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy_shared(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        if len <= SHORT_CHUNK { ptr::copy(from, to, len) } else { in_chunks(from, to, len, true) }
    }
}

#[inline(never)]
unsafe fn in_chunks(from: *const u8, to: *mut u8, len: usize, is_shared: bool) {
    // On AMD Zen 3, `rep movsb` takes three to six times as long if the destination is just
    // ahead of the source within a page, as a buffer from malloc is of an aligned one.
    let is_just_ahead = (1..64).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
    let chunk = match from.addr().abs_diff(to.addr()) < len {
        true => len,
        false if is_just_ahead || is_shared && len <= CACHED_BYTES && *PREFERS_VECTORS => {
            SHORT_CHUNK
        }
        false => LONG_CHUNK,
    };
    let mut at = 0;
    while at < len {
        // SAFETY: each chunk lies within the ranges that the caller vouches for.
        unsafe { ptr::copy(from.add(at), to.add(at), chunk.min(len - at)) };
        at += chunk;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_moves_what_memmove_does_at_every_distance() {
        let original: Vec<u8> = (0..700_000u32).map(|at| (at % 251) as u8).collect();
        for len in [0, 1, SHORT_CHUNK, SHORT_CHUNK + 1, 5000, LONG_CHUNK + 3] {
            for (from, to) in [(0, 1), (9, 2), (0, 80 * 4096), (0, 80 * 4096 + 16), (400_001, 7)] {
                let mut expected = original.clone();
                expected.copy_within(from..from + len, to);
                for copy in [copy, copy_shared] {
                    let mut bytes = original.clone();
                    let start = bytes.as_mut_ptr();
                    // SAFETY: both ranges are inside the vector.
                    unsafe { copy(start.add(from), start.add(to), len) };
                    assert!(bytes == expected, "{len} bytes from {from} to {to}");
                }
            }
        }
    }
}
