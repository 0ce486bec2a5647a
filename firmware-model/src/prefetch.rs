//! Hints that start moving cache lines between cores early. Any address will do.

/// The size of a cache line.
pub(crate) const LINE: usize = 64;

/// Beyond this many bytes a copy streams, and hints only get in its way.
pub(crate) const WORTHWHILE: usize = 2048;

macro_rules! hint {
    ($(#[$about:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$about])*
        #[inline(always)]
        pub fn $name(start: usize, len: usize) {
            for index in 0..len.div_ceil(LINE) {
                let line = start.wrapping_add(index * LINE);
                // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!($x86, in(reg) line, options(nostack, readonly, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!($arm, in(reg) line, options(nostack, readonly, preserves_flags));
                }
            }
        }
    };
}

hint!(
    /// The bytes will soon be written.
    for_writing, "prefetchw [{}]", "prfm pstl1keep, [{}]"
);
hint!(
    /// The bytes will soon be read.
    for_reading, "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
);
