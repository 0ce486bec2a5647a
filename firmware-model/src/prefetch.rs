//! Hints that start moving a cache line between cores early. Any address will do.

/// The line will soon be written.
#[inline(always)]
pub(crate) fn for_writing(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
