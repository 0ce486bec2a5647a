//! Checks memory that is about to be exposed, so that a peer's transfer cannot crash its owner.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use nix::sys::mman::{MsFlags, msync};
use rustix::thread::futex::{self, WakeOp, WakeOpCmp};
use toroid_card::Access;

use super::page_size;
use crate::Result;
use crate::error::error;

/// Fails unless all of the range is mapped, and both of its ends allow `access`.
pub(crate) fn probe(start: *mut u8, len: usize, access: Access) -> Result<()> {
    let page_of =
        |byte: *mut u8| NonNull::new(byte.map_addr(|address| address & !(page_size() - 1)));
    let unmapped =
        || error!(Invalid, "cannot register {len} bytes at {start:p}: not all are mapped");
    let end = start.addr().checked_add(len).ok_or_else(unmapped)?;
    let first = page_of(start).ok_or_else(unmapped)?;
    // SAFETY: an asynchronous msync only walks the mappings.
    unsafe { msync(first.cast(), end - first.addr().get(), MsFlags::MS_ASYNC) }
        .map_err(|_| unmapped())?;
    let same_page = end - first.addr().get() <= page_size();
    for byte in [start, start.wrapping_add(len - 1)].into_iter().take(if same_page { 1 } else { 2 })
    {
        // SAFETY: the word is aligned and mapped, and only the kernel looks at it.
        let word = unsafe { AtomicU32::from_ptr(byte.map_addr(|address| address & !3).cast()) };
        // The kernel reads the word, or atomically adds 0 to it, and fails where the CPU would trap.
        let (flags, other) = (futex::Flags::PRIVATE, AtomicU32::new(0));
        let touched = match access {
            Access::Read => futex::cmp_requeue(word, flags, 0, 0, &other, 0),
            Access::Write => {
                futex::wake_op(&other, flags, 0, 0, word, WakeOp::Add, WakeOpCmp::Lt, 0, 0)
            }
        };
        if touched == Err(rustix::io::Errno::FAULT) {
            let need = if access == Access::Read { "readable" } else { "writable; use read-only" };
            return Err(error!(
                Invalid,
                "cannot register {len} bytes at {start:p}: they are not {need}"
            ));
        }
    }
    Ok(())
}
