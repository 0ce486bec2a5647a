//! The bus from the card's side: DMA and interrupts.

use std::os::fd::RawFd;

use toroid_card::atomic::Update;
use toroid_card::inline::Inline;
use toroid_card::piece::Row;
use toroid_card::registers::Vector;
use toroid_card::ring::RingMemory;
use toroid_card::{Access, Iova, Status};

use crate::ContextCounters;

/// The bus refused an access: the range is not mapped, or not for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

impl From<Fault> for Status {
    fn from(_: Fault) -> Status {
        Status::Fault
    }
}

/// Where another process can find some of the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backing {
    /// What the rest means.
    pub home: Home,
    /// A memfd's descriptor in the host's process.
    pub fd: RawFd,
    /// The low bits of the file's inode number, which tell one use of `fd` from the next.
    pub inode: u32,
    /// The byte offset in the file.
    pub offset: u64,
}

/// What holds the memory of a [`Backing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// The file.
    File,
    /// A peer device. The file holds passports, and `offset` is a bus address.
    Peer,
    /// The process alone. There is no file, and `offset` is an address in it.
    Process,
}

/// What one context can do to its host. An access of no bytes to address 0 always succeeds.
pub trait Host {
    /// A ring in host memory.
    type Ring: RingMemory;

    /// The ring of `entries` entries at `start`, whose consumer keeps its count at `consumed`.
    fn ring(&self, start: Iova, entries: usize, consumed: Iova) -> Result<Self::Ring, Fault>;

    /// Whether the whole range is mapped for `access`.
    fn check(&self, start: Iova, len: u64, access: Access) -> Result<(), Fault>;

    /// Reads host memory.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    unsafe fn read(&self, from: Iova, to: *mut u8, len: usize) -> Result<(), Fault>;

    /// Writes host memory.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes.
    unsafe fn write(&self, to: Iova, from: *const u8, len: usize) -> Result<(), Fault>;

    /// [`write`](Self::write), for bytes that are in a nearby cache.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn write_shared(&self, to: Iova, from: *const u8, len: usize) -> Result<(), Fault> {
        // SAFETY: passed on from the caller.
        unsafe { self.write(to, from, len) }
    }

    /// Readable host memory itself, if this process can reach it. It is valid while it is mapped.
    fn lend(&self, _start: Iova, _len: usize) -> Option<std::ptr::NonNull<[u8]>> {
        None
    }

    /// Writes the first `len` of the bytes in `words`, or all of them if it has fewer.
    #[inline(always)]
    fn write_inline(&self, to: Iova, words: Inline, len: usize) -> Result<(), Fault> {
        // SAFETY: the length is limited to that of `words`.
        unsafe { self.write(to, words.as_ptr().cast(), len.min(size_of_val(&words))) }
    }

    /// Reads or writes the blocks of a row. Its first list counts from `base` in host memory, and
    /// its second from `own`.
    ///
    /// # Safety
    /// The second list's blocks are valid for the opposite access.
    unsafe fn copy_row(
        &self,
        base: Iova,
        access: Access,
        own: *mut u8,
        row: Row,
    ) -> Result<(), Fault> {
        (0..row.count).try_for_each(|turn| {
            let [at, own_at] = [0, 1].map(|side| row.starts[side] + turn * row.strides[side]);
            let (at, own) = (base.offset(at), own.wrapping_add(own_at as usize));
            // SAFETY: passed on from the caller.
            unsafe {
                match access {
                    Access::Read => self.read(at, own, row.block as usize),
                    Access::Write => self.write(at, own, row.block as usize),
                }
            }
        })
    }

    /// Applies an atomic to the word at `at`, and returns the old value. A read and then a write
    /// serve a card whose engines take turns; a host that others reach at the same time does more.
    fn update(&self, at: Iova, update: Update) -> Result<u64, Status> {
        update_by_copy(self, at, update)
    }

    /// The address that a peer device's driver knows a range by, if the host is this process.
    fn pointer(&self, _start: Iova, _len: u64, _access: Access) -> Result<*mut u8, Fault> {
        Err(Fault)
    }

    /// Writes an aligned count in one piece, visible after every earlier write.
    fn write_count(&self, to: Iova, count: u64) -> Result<(), Fault>;

    /// Where other processes can find the memory at `start`, if they can.
    fn backing(&self, _start: Iova) -> Option<Backing> {
        None
    }

    /// Arms the vectors whose bits are set.
    fn arm(&self, vectors: u64);

    /// Raises and disarms whichever vectors are armed.
    fn raise_armed(&self);

    /// Raises a vector, armed or not.
    fn raise(&self, vector: Vector);

    /// Where the context keeps its counters.
    fn counters(&self) -> &ContextCounters;
}

/// An atomic as a read and then a write.
pub(crate) fn update_by_copy<H: Host + ?Sized>(
    host: &H,
    at: Iova,
    update: Update,
) -> Result<u64, Status> {
    let (mut copy, len) = (0u64, update.width.min(8) as usize);
    if !at.0.is_multiple_of(update.width) {
        return Err(Status::Misaligned);
    }
    let word = (&raw mut copy).cast();
    // SAFETY: `copy` holds `len` bytes, and `apply` refuses a longer word.
    unsafe {
        host.read(at, word, len)?;
        let old = update.apply(word)?;
        host.write(at, word, len)?;
        Ok(old)
    }
}
