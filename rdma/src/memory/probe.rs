//! Checks memory that is about to be exposed, so that a peer's transfer cannot crash its owner.

use std::sync::atomic::AtomicU32;

use rustix::thread::futex::{self, WakeOp, WakeOpCmp};
use toroid_card::Access;

use super::mapping::Mapping;
use crate::error::error;
use crate::{Error, Result};

/// No kernel has smaller pages.
const PAGE: usize = 4096;

/// Fails unless all of the range, which is not empty, is mapped and allows `access`.
pub(crate) fn probe(start: *mut u8, len: usize, access: Access) -> Result<()> {
    let refusal =
        |cause: &str| error!(Invalid, "cannot register {len} bytes at {start:p}: {cause}");
    let unmapped = || refusal("not all are mapped");
    let end = start.addr().checked_add(len).ok_or_else(unmapped)?;
    // Touching one page is quicker than looking its mapping up.
    if start.addr() / PAGE == (end - 1) / PAGE && !traps(start, access) {
        return Ok(());
    }
    let mappings = Mapping::covering(start.addr()..end)
        .map_err(Error::during("look up the memory in /proc/self/maps"))?;
    mappings.last().filter(|last| end <= last.range.end).ok_or_else(unmapped)?;
    for Mapping { range, is_readable, is_writable, is_anonymous } in mappings {
        if !is_readable && !is_writable {
            return Err(refusal("not all are readable"));
        }
        if access == Access::Write && !is_writable {
            return Err(refusal("not all are writable; use read-only"));
        }
        if !is_anonymous && traps(start.with_addr(end.min(range.end) - 1), access) {
            return Err(refusal("some lie beyond the end of their file"));
        }
    }
    Ok(())
}

/// Whether the CPU would trap at a byte.
fn traps(byte: *mut u8, access: Access) -> bool {
    // SAFETY: the word is aligned, and only the kernel looks at it.
    let word = unsafe { AtomicU32::from_ptr(byte.map_addr(|address| address & !3).cast()) };
    // The kernel reads the word, or atomically adds 0 to it.
    let (flags, other) = (futex::Flags::PRIVATE, AtomicU32::new(0));
    let touched = match access {
        Access::Read => futex::cmp_requeue(word, flags, 0, 0, &other, 0),
        Access::Write => {
            futex::wake_op(&other, flags, 0, 0, word, WakeOp::Add, WakeOpCmp::Lt, 0, 0)
        }
    };
    touched == Err(rustix::io::Errno::FAULT)
}
