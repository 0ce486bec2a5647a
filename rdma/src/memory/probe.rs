//! Checks memory that is about to be exposed, so that a peer's transfer cannot crash its owner.

use nix::errno::Errno;
use nix::libc;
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
    // No reference may point there, so the call is a raw one.
    let (word, own) = (byte.map_addr(|address| address & !3), &mut 0u32);
    let own = std::ptr::from_mut(own).cast::<u8>();
    // The kernel reads the first word, or atomically adds 0 to the second.
    let (op, [first, second], operand) = match access {
        Access::Read => (libc::FUTEX_CMP_REQUEUE, [word, own], 0),
        Access::Write => {
            let add = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_LT, 0);
            (libc::FUTEX_WAKE_OP, [own, word], add)
        }
    };
    let op = op | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks both addresses, and changes neither word.
    let touched = unsafe { libc::syscall(libc::SYS_futex, first, op, 0, 0usize, second, operand) };
    Errno::result(touched) == Err(Errno::EFAULT)
}
