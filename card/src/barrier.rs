//! Memory barriers that order the CPU against a device, not only against other CPUs.
//!
//! On x86-64, write-back and uncached memory are already ordered as needed, so only the compiler
//! is restrained. On AArch64 a device sits in the outer shareable domain, which the `dmb ish`
//! behind Rust's own fences does not cover.

#[cfg(target_arch = "aarch64")]
macro_rules! barrier {
    ($arm:literal) => {
        // SAFETY: a barrier changes no register and no memory.
        unsafe { std::arch::asm!($arm, options(nostack, preserves_flags)) }
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! barrier {
    ($arm:literal) => {
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::AcqRel)
    };
}

/// Earlier reads and writes of DMA memory happen before a later write that hands it over.
#[inline(always)]
pub fn before_handing_over() {
    barrier!("dmb osh");
}

/// A read that found DMA memory handed over happens before later accesses to that memory.
#[inline(always)]
pub fn after_taking_over() {
    barrier!("dmb oshld");
}

/// Earlier writes to DMA memory are visible to the card before a later register write reaches it.
#[inline(always)]
pub fn before_register_write() {
    barrier!("dmb oshst");
}
