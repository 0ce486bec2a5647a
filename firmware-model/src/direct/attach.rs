//! Reading a peer's private memory through the kernel, by cross-memory attach.
//!
//! Two copies through a ring are quicker while both ranks run. Where ranks outnumber cores they
//! seldom do, and this needs nothing of the owner.

use std::io::IoSliceMut;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::process::FileAddress;

/// Fewer bytes do not pay for the system calls.
pub(super) const SHORTEST: u64 = 64 << 10;

/// The kernel refuses, and will go on refusing.
#[derive(PartialEq)]
pub(super) struct Denied;

/// Fills `to` from address `from` in the process that holds `panel`. Returns whether it could.
///
/// # Safety
/// `to` is writable, and not referenced.
pub(super) unsafe fn read(
    panel: FileAddress,
    from: usize,
    mut to: NonNull<[u8]>,
) -> Result<bool, Denied> {
    let remote = RemoteIoVec { base: from, len: to.len() };
    // SAFETY: passed on from the caller. Only the kernel uses the slice.
    let local = IoSliceMut::new(unsafe { to.as_mut() });
    // The owner may have died, and another process taken its number.
    let is_owner =
        || std::fs::metadata(panel.path()).is_ok_and(|it| it.ino() as u32 == panel.inode);
    match process_vm_readv(Pid::from_raw(panel.pid as i32), &mut [local], &[remote]) {
        Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => Err(Denied),
        read => Ok(read == Ok(remote.len) && is_owner()),
    }
}
