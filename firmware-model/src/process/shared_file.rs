//! Memory that the processes of a job share: a memfd, which peers open through `/proc`.
//!
//! The kernel lets only the same user do that, no name exists that could outlive the job, and the
//! owner need not take part, so a first transfer to a busy peer waits for nobody.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How another process on this host finds a memfd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FileAddress {
    /// The process that holds it open.
    pub pid: u32,
    /// Its descriptor there.
    pub fd: RawFd,
    /// The low bits of its inode number, in case the other two have been reused.
    pub inode: u32,
}

impl FileAddress {
    /// Where to open it.
    pub fn path(self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.fd)
    }
}

/// A mapping of a whole memfd. Untouched pages cost nothing.
#[derive(Debug)]
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// New zeroed memory, and the file that must stay open for as long as peers may look for it.
    pub fn create(name: &str, len: usize) -> io::Result<(SharedMemory, File, FileAddress)> {
        let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
        file.set_len(len as u64)?;
        let inode = file.metadata()?.ino() as u32;
        let address = FileAddress { pid: std::process::id(), fd: file.as_raw_fd(), inode };
        Ok((SharedMemory(MmapOptions::new().len(len).map_raw(&file)?), file, address))
    }

    /// Maps another process's memory. `NotFound` means that the process or the file is gone.
    pub fn open(address: FileAddress) -> io::Result<SharedMemory> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits())
            .open(address.path())?;
        let metadata = file.metadata()?;
        if metadata.ino() as u32 != address.inode || !metadata.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(SharedMemory(MmapOptions::new().len(metadata.len() as usize).map_raw(&file)?))
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The first of `len` bytes at `offset`.
    ///
    /// # Panics
    /// If they pass its end.
    #[inline(always)]
    pub fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.size()));
        // SAFETY: the offset is inside the mapping, which is not at address zero.
        unsafe { NonNull::new_unchecked(self.0.as_mut_ptr().add(offset)) }
    }
}
